/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_UTIL_EP_H
#define WEFT_UTIL_EP_H

#include <rdma/fi_tagged.h>

#include <weft/ep.h>

#include "util/domain.h"
#include "util/loop.h"

#define WEFT_COMPLETION_LEVELS \
	(FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)

/* The flags of an operation that its completion shows. */
#define WEFT_SHOWN_FLAGS (FI_MSG | FI_TAGGED | FI_SEND | FI_RECV | FI_REMOTE_CQ_DATA)

/* The sending or the receiving half of an endpoint. */
struct weft_side {
	struct weft_cq *cq;
	uint64_t defaults; /* The op_flags, and FI_COMPLETION where the binding implies it. */
	uint64_t implied;  /* FI_COMPLETION, unless the CQ was bound selectively. */
	uint64_t op_flags;
	uint64_t caps; /* FI_MSG and FI_TAGGED, where they may be used now. */
	size_t iov_limit;
};

struct weft_ep {
	struct fid_ep fid;
	void *impl;
	void (*progress)(void *impl);
	bool armed; /* Somebody may be asleep, and counts on the provider to stay armed. */
	bool enabled;
	struct weft_side tx, rx;
	struct weft_lock lock;
	struct weft_loop loop;

	struct weft_ep_ops ops;
	struct weft_object object;
	struct weft_log data_log;
	struct weft_domain *domain;
	struct fi_info *info;
	struct weft_av *av;
	struct weft_eq *eq;
};

static inline struct weft_ep *weft_ep_of(struct fid_ep *fid)
{
	return weft_container_of(fid, struct weft_ep, fid);
}

int weft_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
		 void *context);

/*
 * Progress disarms the provider, and an operation may leave work that no descriptor announces.
 * If another thread sleeps meanwhile, arm the endpoint again for it, or wake it.
 */
void weft_ep_rearm(struct weft_ep *ep);

static inline void weft_ep_unlock(struct weft_ep *ep)
{
	if (weft_unlikely(ep->armed))
		weft_ep_rearm(ep);
	weft_unlock(&ep->lock);
}

/* The caller holds the lock, or knows that none is needed. */
static inline void weft_ep_progress_locked(struct weft_ep *ep)
{
	ep->progress(ep->impl);
	if (weft_unlikely(ep->armed))
		weft_ep_rearm(ep);
}

/* These take the endpoint's lock. */
void weft_ep_progress(struct weft_ep *ep);
int weft_ep_arm(struct weft_ep *ep);
void weft_ep_forget(struct weft_ep *ep, fi_addr_t index);

/* Every form of send and receive, checked and passed to the provider as a weft_op. */
extern const struct fi_ops_msg weft_ep_msg_ops;
extern const struct fi_ops_tagged weft_ep_tagged_ops;

/* Give an endpoint the tables of the interfaces that no provider offers. */
void weft_ep_set_absent_ops(struct fid_ep *fid);

#endif
