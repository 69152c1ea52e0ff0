/* SPDX-License-Identifier: BSD-2-Clause */
/* util/post: each form of transfer is checked here, and handed to the provider as a weft_op. */
#ifndef WEFT_UTIL_POST_H
#define WEFT_UTIL_POST_H

#include "util/base/idle.h"
#include "util/ep/portal.h"

/* What any transmit call that takes flags heeds. */
#define WEFT_TX_FLAGS (FI_REMOTE_CQ_DATA | FI_MORE | FI_FENCE | FI_TRIGGER | WEFT_TX_DEFAULTS)

/* On every transmit call but the injects. weft_post_transmit() puts the side's implied flags for
 * it. */
#define WEFT_MAY_REPORT (UINT64_C(1) << 63)

/* The arguments for a list of one buffer. */
#define WEFT_ONE(buf, len) &(struct iovec){ (void *)(buf), len }, 1

static inline const struct weft_log *weft_post_log(struct fid_ep *fid)
{
	return &weft_handle_of(fid)->portal->ep->data_log;
}

/* The flags of a call that takes the defaults. */
static inline uint64_t weft_tx_defaults(struct fid_ep *fid)
{
	return weft_handle_of(fid)->tx_flags | WEFT_MAY_REPORT;
}

/*
 * Check the descriptor and the flags of a call whose name ends in "msg". Only the flags in @heeded
 * stay in *@flags. Of the others, those in @ignored are no fault.
 */
static inline int weft_check_call(struct fid_ep *fid, const char *call, const void *msg,
				  uint64_t *flags, uint64_t heeded, uint64_t ignored)
{
	uint64_t given = *flags;

	if (weft_unlikely(!msg))
		return weft_refuse_null(weft_post_log(fid), call, "msg");
	*flags &= heeded;
	return weft_check_flags(weft_post_log(fid), call, given, heeded | ignored);
}

/* weft_check_call() for a transmit call, which heeds WEFT_TX_FLAGS and @more. */
static inline int weft_check_tx_call(struct fid_ep *fid, const char *call, const void *msg,
				     uint64_t *flags, uint64_t more)
{
	return weft_check_call(fid, call, msg, flags, WEFT_TX_FLAGS | more, WEFT_HARMLESS_FLAGS);
}

int weft_check_buffer_list(const struct weft_log *log, const struct iovec *iov, size_t count,
			   size_t limit, size_t *len);
int weft_check_range_list(struct fid_ep *fid, const void *ranges, size_t count);

/* Check a list of buffers, and sum its length. */
static WEFT_INLINE int weft_check_buffers(const struct weft_log *log, const struct iovec *iov,
					  size_t count, size_t limit, size_t *len)
{
	if (weft_unlikely(count && (count > 1 || !limit || !iov || !iov->iov_base)))
		return weft_check_buffer_list(log, iov, count, limit, len);
	*len = count ? iov->iov_len : 0;
	return 0;
}

/* Check that a list of remote ranges is not too long, and not NULL. */
static WEFT_INLINE int weft_check_range_count(struct fid_ep *fid, const void *ranges, size_t count)
{
	return weft_likely(count == 1 && ranges) ? 0 : weft_check_range_list(fid, ranges, count);
}

static WEFT_INLINE bool weft_side_allows(const struct weft_side *side, uint64_t flags)
{
	return !(flags & (WEFT_KINDS | WEFT_DIRECTIONS) & ~side->caps);
}

/* Add the bindings' and the sticky flags. Read the side's caps first: a binding stores them last.
 */
static WEFT_INLINE uint64_t weft_settle_tx_flags(struct fid_ep *fid, uint64_t flags)
{
	if (flags & WEFT_MAY_REPORT)
		flags = (flags & ~WEFT_MAY_REPORT) | weft_handle_of(fid)->portal->tx.implied;
	return flags | (weft_handle_of(fid)->tx_flags & WEFT_TX_STICKY);
}

/* Post an operation whose buffers are checked, at once or when its trigger says. */
ssize_t weft_post_transmit(struct fid_ep *fid, struct weft_op *op);
ssize_t weft_post_receive(struct fid_ep *fid, struct weft_op *op);

/* An RMA or atomic operation of the usual shape: one range, and one buffer of each kind it has. */
struct weft_short_access {
	uint64_t flags; /* As a weft_op's, and with no fence, trigger or CQ data. */
	size_t len;	/* Of the range and of each buffer. Never 0. */
	fi_addr_t peer; /* Not checked. */
	uint64_t addr, key;
	const void *data, *compare; /* NULL if it has no such buffer, */
	void *result;		    /* and so is this one. */
	uint8_t datatype, op;	    /* 0 for a read or a write. */
	struct weft_portal *portal;
	void *context;
};

/*
 * The fast path: offer an access whose buffers and operation are valid to the provider. If anything
 * is amiss or has to wait, return false with nothing done, for weft_post_transmit() to see to it.
 */
static WEFT_INLINE bool weft_post_short(struct fid_ep *fid, struct weft_short_access *access)
{
	struct weft_portal *portal = weft_handle_of(fid)->portal;
	uint64_t flags = access->flags;
	struct weft_ep *ep = portal->ep;
	bool started;

	if (!weft_side_allows(&portal->tx, flags) || access->len - 1 >= portal->short_max)
		return false;
	flags = weft_settle_tx_flags(fid, flags);
	if (flags & (WEFT_TX_STICKY | FI_REMOTE_CQ_DATA | ep->offered.tx_refused) ||
	    (flags & FI_INJECT && access->len > weft_portal_info(portal)->tx_attr->inject_size))
		return false;
	access->flags = flags;
	access->portal = portal;
	weft_ep_lock(ep);
	started = portal->try_short(ep->impl, access);
	weft_ep_unlock(ep);
	if (started)
		weft_idle_end();
	return started;
}

/* The tables of the transfer calls. weft_transfer_ops has them all, for weft_fabric_open(). */
extern const struct fid_ep weft_transfer_ops;
extern const struct fi_ops_msg weft_msg_ops;
extern const struct fi_ops_tagged weft_tagged_ops;
extern const struct fi_ops_rma weft_rma_ops;
extern const struct fi_ops_atomic weft_atomic_ops;

#endif
