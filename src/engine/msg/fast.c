/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The fast path: entry points for the commonest calls. Each handles only the case in which all is
 * well and nothing has to wait. For anything else, errors included, it has changed nothing and
 * passes the call to the general form.
 */
#include "src/engine/msg/recv.h"
#include "util/queue/cq.h"

/* The bits of a portal's fast_calls. Those of the tagged calls follow those of the untagged. */
enum { FAST_RECV = 1, FAST_INJECT = 2, FAST_SEND = 4, FAST_TAGGED_SHIFT = 3 };

/* The fast paths are never installed on an alias, so the handle is the portal's own. */
static WEFT_INLINE struct weft_portal *portal_of(struct fid_ep *fid)
{
	return weft_container_of(fid, struct weft_portal, handle.fid);
}

static WEFT_INLINE bool is_fast(struct fid_ep *fid, unsigned int call, uint64_t flags)
{
	return weft_likely(portal_of(fid)->fast_calls &
			   call << (flags & FI_TAGGED ? FAST_TAGGED_SHIFT : 0));
}

static WEFT_INLINE bool send_frame(struct fid_ep *fid, uint64_t flags, const void *buf, size_t len,
				   fi_addr_t addr, uint64_t tag, uint64_t data)
{
	struct peer *peer = shard_known_at(portal_of(fid)->impl, addr);

	if (weft_unlikely(!peer || len >= peer->wire.fast_limit ||
			  !credit_allows(&peer->wire, len) || (!buf && len)))
		return false;
	WEFT_PROBE(post, flags | FI_SEND, len, tag);
	if (weft_unlikely(!peer->wire.send(
		    peer->wire.channel, frame_control(FRAME_MESSAGE | frame_flags_of(flags), len),
		    tag, data, buf, len)))
		return false;
	credit_spend(&peer->wire, len);
	wire_count_fast(&peer->wire, flags & FI_TAGGED, len);
	weft_idle_end();
	return true;
}

static WEFT_INLINE bool try_inject(struct fid_ep *fid, uint64_t flags, const void *buf, size_t len,
				   fi_addr_t addr, uint64_t tag, uint64_t data)
{
	return is_fast(fid, FAST_INJECT, flags) && weft_likely(len <= INJECT_SHORT) &&
	       send_frame(fid, flags, buf, len, addr, tag, data);
}

static WEFT_INLINE void complete_send(struct fid_ep *fid, uint64_t flags, void *context)
{
	struct weft_completion done = { .entry = { .op_context = context,
						   .flags = flags | FI_SEND },
					.source = FI_ADDR_NOTAVAIL };
	struct weft_cq *cq = portal_of(fid)->tx.cq;
	struct weft_completion *slot = weft_cq_append(cq);

	WEFT_PROBE(complete, flags | FI_SEND, context, 0);
	if (weft_likely(slot))
		*slot = done;
	else
		weft_cq_push(cq, &(struct weft_completion){ done.entry, done.source });
}

static WEFT_INLINE bool try_send(struct fid_ep *fid, uint64_t flags, const void *buf, size_t len,
				 fi_addr_t addr, uint64_t tag, uint64_t data, void *context)
{
	if (!is_fast(fid, FAST_SEND, flags) || !send_frame(fid, flags, buf, len, addr, tag, data))
		return false;
	complete_send(fid, flags & ~FI_REMOTE_CQ_DATA, context);
	return true;
}

static WEFT_INLINE bool try_recv(struct fid_ep *fid, uint64_t flags, void *buf, size_t len,
				 fi_addr_t addr, uint64_t tag, uint64_t ignore, void *context)
{
	struct msg_rx *rx = portal_of(fid)->state;
	struct conn_ep *ep = portal_of(fid)->impl;
	bool tagged = flags & FI_TAGGED;
	struct peer *source = NULL;
	struct match_queues *queues;
	struct receive *receive;
	struct weft_pool *pool;

	if (!is_fast(fid, FAST_RECV, flags))
		return false;
	if (addr != FI_ADDR_UNSPEC && ep->directs) {
		source = peer_known_at(ep, addr & ep->index_mask);
		/* A link that is armed for another thread's sleep may not be watching the peer. */
		if (weft_unlikely(!source || !conn_is_up(source) ||
				  portal_of(fid)->ep->worker.armed))
			return false;
	}
	queues = &rx->own;
	pool = receive_pool(queues, 1);
	if (weft_unlikely(!match_empty(&queues->unexpected[tagged]) || !pool->kept ||
			  (!buf && len)))
		return false;
	WEFT_PROBE(post, flags | FI_RECV, len, tag);
	receive = weft_pool_reuse(pool);
	receive->context = context;
	receive->flags = flags | rx->fast_flags;
	receive->len = len;
	receive->plain_limit = (len + 1) & rx->fast_plain_mask;
	receive->iov_count = 1;
	receive->iov[0] = (struct iovec){ buf, len };
	receive_enqueue(&queues->posted[tagged], receive, tag, ignore, source);
	return true;
}

#define LIST(...) __VA_ARGS__

/*
 * Define fast_KIND_CALL, which makes the @attempt under the endpoint's lock. The lock's owner needs
 * no call for that, so the way by the mutex is a function apart.
 */
#define ENTRY_POINT(kind, call, parameters, arguments, attempt)                                  \
	static WEFT_NOINLINE ssize_t locked_##kind##_##call(struct fid_ep *fid, LIST parameters) \
	{                                                                                        \
		bool done;                                                                       \
                                                                                                 \
		weft_ep_lock(portal_of(fid)->ep);                                                \
		done = attempt;                                                                  \
		weft_worker_unlock(&portal_of(fid)->ep->worker);                                 \
		return done ? 0 : weft_##kind##_ops.call(fid, LIST arguments);                   \
	}                                                                                        \
                                                                                                 \
	static ssize_t fast_##kind##_##call(struct fid_ep *fid, LIST parameters)                 \
	{                                                                                        \
		atomic_bool *mark;                                                               \
		bool done;                                                                       \
                                                                                                 \
		if (!weft_shared_lock_enter(&portal_of(fid)->ep->worker.lock, &mark))            \
			return locked_##kind##_##call(fid, LIST arguments);                      \
		done = attempt;                                                                  \
		weft_lock_leave(mark);                                                           \
		return done ? 0 : weft_##kind##_ops.call(fid, LIST arguments);                   \
	}

/* clang-format off */
ENTRY_POINT(msg, recv, (void *buf, size_t len, void *desc, fi_addr_t addr, void *context),
	    (buf, len, desc, addr, context),
	    try_recv(fid, FI_MSG, buf, len, addr, 0, 0, context))

ENTRY_POINT(msg, send, (const void *buf, size_t len, void *desc, fi_addr_t addr, void *context),
	    (buf, len, desc, addr, context),
	    try_send(fid, FI_MSG, buf, len, addr, 0, 0, context))

ENTRY_POINT(msg, inject, (const void *buf, size_t len, fi_addr_t addr),
	    (buf, len, addr),
	    try_inject(fid, FI_MSG, buf, len, addr, 0, 0))

ENTRY_POINT(tagged, recv, (void *buf, size_t len, void *desc, fi_addr_t addr, uint64_t tag,
			   uint64_t ignore, void *context),
	    (buf, len, desc, addr, tag, ignore, context),
	    try_recv(fid, FI_TAGGED, buf, len, addr, tag, ignore, context))

ENTRY_POINT(tagged, send, (const void *buf, size_t len, void *desc, fi_addr_t addr, uint64_t tag,
			   void *context),
	    (buf, len, desc, addr, tag, context),
	    try_send(fid, FI_TAGGED, buf, len, addr, tag, 0, context))

ENTRY_POINT(tagged, senddata, (const void *buf, size_t len, void *desc, uint64_t data,
			       fi_addr_t addr, uint64_t tag, void *context),
	    (buf, len, desc, data, addr, tag, context),
	    try_send(fid, FI_TAGGED | FI_REMOTE_CQ_DATA, buf, len, addr, tag, data, context))

ENTRY_POINT(tagged, inject, (const void *buf, size_t len, fi_addr_t addr, uint64_t tag),
	    (buf, len, addr, tag),
	    try_inject(fid, FI_TAGGED, buf, len, addr, tag, 0))

ENTRY_POINT(tagged, injectdata, (const void *buf, size_t len, uint64_t data, fi_addr_t addr,
				 uint64_t tag),
	    (buf, len, data, addr, tag),
	    try_inject(fid, FI_TAGGED | FI_REMOTE_CQ_DATA, buf, len, addr, tag, data))
/* clang-format on */

/* Tell whether every frame that a link takes whole is transmit-complete. */
static bool sends_arrive(const struct wire_ep *ep)
{
	for (size_t i = 0; i < ep->route_count; i++)
		if (ep->routes[i].link->ops->frames && !ep->routes[i].link->ops->arrives)
			return false;
	return true;
}

static void fill_tables(struct weft_portal *portal)
{
	portal->msg_ops = weft_msg_ops;
	portal->msg_ops.recv = fast_msg_recv;
	portal->msg_ops.send = fast_msg_send;
	portal->msg_ops.inject = fast_msg_inject;
	portal->tagged_ops = weft_tagged_ops;
	portal->tagged_ops.recv = fast_tagged_recv;
	portal->tagged_ops.send = fast_tagged_send;
	portal->tagged_ops.senddata = fast_tagged_senddata;
	portal->tagged_ops.inject = fast_tagged_inject;
	portal->tagged_ops.injectdata = fast_tagged_injectdata;
	portal->handle.fid.msg = &portal->msg_ops;
	portal->handle.fid.tagged = &portal->tagged_ops;
}

/* The bits of @call for the kinds of message among @caps. */
static unsigned int calls_for(unsigned int call, uint64_t caps)
{
	return (caps & FI_MSG ? call : 0) | (caps & FI_TAGGED ? call << FAST_TAGGED_SHIFT : 0);
}

/* What the endpoint's attributes settle is decided here, so that a call looks at one bit. */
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

	if (!ep->trusts_indices)
		return;
	if (receives) {
		struct msg_rx *rx = portal->state;

		rx->fast_flags = FI_RECV | (portal->handle.rx_flags & ~FI_MULTI_RECV) |
				 portal->rx.implied;
		rx->fast_plain_mask = receive_is_plain(rx->fast_flags) ? SIZE_MAX : 0;
	}
	if (portal->handle.rx_flags & FI_MULTI_RECV)
		receives &= ~FI_MSG;
	portal->fast_calls = (uint8_t)(calls_for(FAST_RECV, receives) |
				       calls_for(FAST_INJECT, injects) |
				       calls_for(FAST_SEND, sends));
	if (portal->handle.fid.msg != &portal->msg_ops)
		fill_tables(portal);
}
