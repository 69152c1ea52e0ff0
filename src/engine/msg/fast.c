/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The fast path: entry points for the commonest calls, under FI_THREAD_DOMAIN. Each handles only
 * the case in which the caller owns the domain's lock, all is well and nothing has to wait. For
 * anything else, errors included, it has changed nothing and passes the call to the general form.
 */
#include "src/engine/msg/recv.h"
#include "util/queue/cq.h"

/* The fast paths are never installed on an alias, so the handle is the portal's own. */
static WEFT_INLINE struct weft_portal *portal_of(struct fid_ep *fid)
{
	return weft_container_of(fid, struct weft_portal, handle.fid);
}

static WEFT_INLINE bool enter(struct fid_ep *fid)
{
	return weft_biased_try(portal_of(fid)->biased);
}

/* Let go of the lock, and return @done. */
static WEFT_INLINE bool leave(struct fid_ep *fid, bool done)
{
	weft_biased_leave(portal_of(fid)->biased);
	return done;
}

static WEFT_INLINE bool send_frame(struct fid_ep *fid, uint64_t flags, const void *buf, size_t len,
				   fi_addr_t addr, uint64_t tag, uint64_t data)
{
	struct peer *peer = peer_known_at(portal_of(fid)->impl, addr);

	if (weft_unlikely(!peer || len >= peer->wire.fast_limit ||
			  !credit_allows(&peer->wire, len) || (!buf && len)))
		return false;
	if (weft_unlikely(!peer->wire.send(
		    peer->wire.channel, frame_control(FRAME_MESSAGE | frame_flags_of(flags), len),
		    tag, data, buf, len)))
		return false;
	credit_spend(&peer->wire, len);
	count_message(peer->wire.route->sent, TRAFFIC_EAGER, frame_flags_of(flags), len);
	return true;
}

static WEFT_INLINE bool try_inject(struct fid_ep *fid, uint64_t flags, const void *buf, size_t len,
				   fi_addr_t addr, uint64_t tag, uint64_t data)
{
	return weft_likely(len <= INJECT_SHORT) && enter(fid) &&
	       leave(fid, send_frame(fid, flags, buf, len, addr, tag, data));
}

static WEFT_INLINE void complete_send(struct fid_ep *fid, uint64_t flags, void *context)
{
	struct weft_completion done = { .entry = { .op_context = context,
						   .flags = flags | FI_SEND },
					.source = FI_ADDR_NOTAVAIL };
	struct weft_cq *cq = portal_of(fid)->tx.cq;
	struct weft_completion *slot = weft_cq_append(cq);

	if (weft_likely(slot))
		*slot = done;
	else
		weft_cq_push(cq, &(struct weft_completion){ done.entry, done.source });
}

static WEFT_INLINE bool try_send(struct fid_ep *fid, uint64_t flags, const void *buf, size_t len,
				 fi_addr_t addr, uint64_t tag, uint64_t data, void *context)
{
	if (!enter(fid))
		return false;
	if (!send_frame(fid, flags, buf, len, addr, tag, data))
		return leave(fid, false);
	complete_send(fid, flags & ~FI_REMOTE_CQ_DATA, context);
	return leave(fid, true);
}

static WEFT_INLINE bool post_receive(struct fid_ep *fid, uint64_t flags, void *buf, size_t len,
				     fi_addr_t addr, uint64_t tag, uint64_t ignore, void *context)
{
	struct msg_rx *rx = portal_of(fid)->state;
	struct conn_ep *ep = portal_of(fid)->impl;
	struct match_queues *queues = &rx->own;
	struct weft_pool *pool = receive_pool(queues, 1);
	bool tagged = flags & FI_TAGGED;
	struct peer *source = NULL;
	struct receive *receive;

	if (addr != FI_ADDR_UNSPEC && ep->directs) {
		source = peer_known_at(ep, addr);
		if (weft_unlikely(!source || !conn_is_up(source)))
			return false;
	}
	if (weft_unlikely(!match_empty(&queues->unexpected[tagged]) || !pool->kept ||
			  (!buf && len)))
		return false;
	receive = weft_pool_reuse(pool);
	receive->context = context;
	receive->flags = flags | rx->fast_flags;
	receive->len = len;
	receive->iov_count = 1;
	receive->iov[0] = (struct iovec){ buf, len };
	receive_enqueue(&queues->posted[tagged], receive, tag, ignore, source);
	return true;
}

static WEFT_INLINE bool try_recv(struct fid_ep *fid, uint64_t flags, void *buf, size_t len,
				 fi_addr_t addr, uint64_t tag, uint64_t ignore, void *context)
{
	return enter(fid) &&
	       leave(fid, post_receive(fid, flags, buf, len, addr, tag, ignore, context));
}

static ssize_t fast_msg_recv(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t addr,
			     void *context)
{
	if (try_recv(fid, FI_MSG, buf, len, addr, 0, 0, context))
		return 0;
	return weft_msg_ops.recv(fid, buf, len, desc, addr, context);
}

static ssize_t fast_msg_send(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			     fi_addr_t addr, void *context)
{
	if (try_send(fid, FI_MSG, buf, len, addr, 0, 0, context))
		return 0;
	return weft_msg_ops.send(fid, buf, len, desc, addr, context);
}

static ssize_t fast_msg_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t addr)
{
	if (try_inject(fid, FI_MSG, buf, len, addr, 0, 0))
		return 0;
	return weft_msg_ops.inject(fid, buf, len, addr);
}

static ssize_t fast_tagged_recv(struct fid_ep *fid, void *buf, size_t len, void *desc,
				fi_addr_t addr, uint64_t tag, uint64_t ignore, void *context)
{
	if (try_recv(fid, FI_TAGGED, buf, len, addr, tag, ignore, context))
		return 0;
	return weft_tagged_ops.recv(fid, buf, len, desc, addr, tag, ignore, context);
}

static ssize_t fast_tagged_send(struct fid_ep *fid, const void *buf, size_t len, void *desc,
				fi_addr_t addr, uint64_t tag, void *context)
{
	if (try_send(fid, FI_TAGGED, buf, len, addr, tag, 0, context))
		return 0;
	return weft_tagged_ops.send(fid, buf, len, desc, addr, tag, context);
}

static ssize_t fast_tagged_senddata(struct fid_ep *fid, const void *buf, size_t len, void *desc,
				    uint64_t data, fi_addr_t addr, uint64_t tag, void *context)
{
	if (try_send(fid, FI_TAGGED | FI_REMOTE_CQ_DATA, buf, len, addr, tag, data, context))
		return 0;
	return weft_tagged_ops.senddata(fid, buf, len, desc, data, addr, tag, context);
}

static ssize_t fast_tagged_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t addr,
				  uint64_t tag)
{
	if (try_inject(fid, FI_TAGGED, buf, len, addr, tag, 0))
		return 0;
	return weft_tagged_ops.inject(fid, buf, len, addr, tag);
}

static ssize_t fast_tagged_injectdata(struct fid_ep *fid, const void *buf, size_t len,
				      uint64_t data, fi_addr_t addr, uint64_t tag)
{
	if (try_inject(fid, FI_TAGGED | FI_REMOTE_CQ_DATA, buf, len, addr, tag, data))
		return 0;
	return weft_tagged_ops.injectdata(fid, buf, len, data, addr, tag);
}

/* Tell whether every frame that a link takes whole is transmit-complete. */
static bool sends_arrive(const struct wire_ep *ep)
{
	for (size_t i = 0; i < ep->route_count; i++)
		if (ep->routes[i].link->ops->frames && !ep->routes[i].link->ops->arrives)
			return false;
	return true;
}

/* What the endpoint's attributes settle is decided here, so that no call has to look. */
void fast_install(struct conn_ep *ep, struct weft_portal *portal)
{
	uint64_t weak_levels = FI_INJECT_COMPLETE |
			       (sends_arrive(&ep->wires) ? FI_TRANSMIT_COMPLETE : 0);
	uint64_t tx_flags = portal->handle.tx_flags | portal->tx.implied;
	bool may_send = portal->tx.caps & FI_SEND && !weft_portal_counter(portal, FI_SEND) &&
			!(tx_flags & WEFT_TX_STICKY);
	bool may_receive = portal->rx.caps & FI_RECV && !(portal->handle.rx_flags & FI_TRIGGER);
	uint64_t injects = may_send ? portal->tx.caps : 0;
	uint64_t sends = (tx_flags & ~weak_levels) == FI_COMPLETION ? injects : 0;
	uint64_t receives = may_receive ? portal->rx.caps : 0;

	if (!portal->biased || !ep->trusts_indices)
		return;
	if (receives)
		((struct msg_rx *)portal->state)->fast_flags =
			FI_RECV | (portal->handle.rx_flags & ~FI_MULTI_RECV) | portal->rx.implied;
	if (portal->handle.fid.msg != &portal->msg_ops) {
		portal->msg_ops = weft_msg_ops;
		portal->tagged_ops = weft_tagged_ops;
		portal->handle.fid.msg = &portal->msg_ops;
		portal->handle.fid.tagged = &portal->tagged_ops;
	}
	/* Another thread may be calling through the tables, so only a member that changes is
	 * stored. */
#define CHOOSE(kind, call, is_fast)                                                             \
	do {                                                                                    \
		__auto_type chosen = (is_fast) ? fast_##kind##_##call : weft_##kind##_ops.call; \
                                                                                                \
		if (portal->kind##_ops.call != chosen)                                          \
			__atomic_store_n(&portal->kind##_ops.call, chosen, __ATOMIC_RELAXED);   \
	} while (0)
	CHOOSE(msg, recv, receives & FI_MSG && !(portal->handle.rx_flags & FI_MULTI_RECV));
	CHOOSE(msg, inject, injects & FI_MSG);
	CHOOSE(msg, send, sends & FI_MSG);
	CHOOSE(tagged, recv, receives & FI_TAGGED);
	CHOOSE(tagged, inject, injects & FI_TAGGED);
	CHOOSE(tagged, injectdata, injects & FI_TAGGED);
	CHOOSE(tagged, send, sends & FI_TAGGED);
	CHOOSE(tagged, senddata, sends & FI_TAGGED);
}
