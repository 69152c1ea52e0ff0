/* SPDX-License-Identifier: BSD-2-Clause */
/* The provider's part of an endpoint: opening, progress, sleep and closing. */
#ifndef WEFT_UTIL_EP_H
#define WEFT_UTIL_EP_H

#include <weft/ep.h>
#include <weft/list.h>

#include "util/base/loop.h"
#include "util/base/pool.h"
#include "util/ep/domain.h"

struct weft_mr;
struct weft_wait;

/* Operations that only the engine has a use for. */
struct weft_ep_hooks {
	/* A portal was enabled, or its default flags changed after that. */
	void (*configure)(void *impl, struct weft_portal *portal);
	/* @index was removed from the address vector, and may come to mean another peer. */
	void (*forget)(void *impl, fi_addr_t index);
	/* A region is being closed: never touch it or its memory again. */
	void (*revoke)(void *impl, const struct weft_mr *region);
	/* With shared receive contexts: the first endpoint that fills @portal, or else @portal. */
	struct weft_portal *(*first_member)(void *impl, struct weft_portal *portal);
};

struct weft_ep {
	void *impl;
	void (*progress)(void *impl);
	bool armed; /* Somebody may be asleep, and counts on the provider to stay armed. */
	bool enabled;
	bool retired;		/* See weft_domain_retire_endpoint(). */
	struct weft_lock *lock; /* Its own, or with a shared receive context the hub's. */
	struct weft_loop loop;

	struct weft_ep_ops ops;
	const struct weft_ep_hooks *hooks; /* Or NULL. */
	enum weft_ep_kind kind;
	struct weft_log log, data_log;
	struct weft_fabric *fabric;
	struct weft_domain *domain; /* NULL for a passive one. */
	struct fi_info *info;
	struct weft_offered offered;
	struct weft_notation notation;
	struct weft_av *av;
	struct weft_roster waits; /* The wait objects that may sleep on it. */
	struct weft_lock own_lock;

	/* Where peers' messages and accesses go, open or not. A hub has none. */
	struct weft_portal *receivers;
	size_t receiver_count;

	struct weft_list posted; /* Receives, if the provider keeps none. */
	struct weft_pool posted_pool;
	struct weft_list groups; /* That it has joined. */
	uint32_t joins;
	bool reports_unreachable;
};

/*
 * Have the provider bring an endpoint to life. Set its kind, fabric, domain, notation, offered
 * and receivers in @shape, and its info, which this takes even if it fails. Errors are logged.
 */
int weft_ep_open(const struct weft_ep *shape, struct weft_ep **ep);
/* Give an endpoint that is not enabled another address. After an error it is unchanged. */
int weft_ep_rename(struct weft_ep *ep, const union weft_addr *name);
/* This may be repeated. */
int weft_ep_enable(struct weft_ep *ep);
/* No collector may be attached for its portals. */
void weft_ep_close(struct weft_ep *ep);
/* Find or make the domain's hub, which is enabled, and lasts as long as the domain. */
int weft_ep_hub(struct weft_domain *domain, struct weft_ep **hub);

/* The most private data in a connect, an accept or a reject. */
size_t weft_ep_cm_data_size(const struct weft_ep *ep);

void weft_ep_rearm(struct weft_ep *ep);

/*
 * Progress disarms the provider, and an operation may leave work that no descriptor announces.
 * If another thread sleeps meanwhile, arm the endpoint again for it, or wake it.
 */
static inline void weft_ep_settle(struct weft_ep *ep)
{
	if (weft_unlikely(ep->armed))
		weft_ep_rearm(ep);
}

static inline void weft_ep_unlock(struct weft_ep *ep)
{
	weft_ep_settle(ep);
	weft_unlock(ep->lock);
}

/* The caller holds the lock. */
static inline void weft_ep_progress_locked(struct weft_ep *ep)
{
	ep->progress(ep->impl);
	weft_ep_settle(ep);
}

/* These take the endpoint's lock. */
void weft_ep_progress(struct weft_ep *ep);
int weft_ep_arm(struct weft_ep *ep);
void weft_ep_forget(struct weft_ep *ep, fi_addr_t index);
void weft_ep_revoke(struct weft_ep *ep, const struct weft_mr *region);
int weft_ep_add_wait(struct weft_ep *ep, struct weft_wait *wait);
void weft_ep_remove_wait(struct weft_ep *ep, struct weft_wait *wait);

/* multicast.c: copy out the address of a group, if @index is one that may be sent to. */
bool weft_group_get(struct weft_ep *ep, fi_addr_t index, union weft_addr *addr);

/* datagram.c: the posted receives. Add and cancel stand in for the provider's operations. */
void weft_posted_init(struct weft_ep *ep);
int weft_posted_add(void *impl, const struct weft_op *op);
void weft_posted_cancel(void *impl, struct weft_portal *portal, void *context);
void weft_posted_drop(struct weft_ep *ep, const struct weft_portal *portal);

#endif
