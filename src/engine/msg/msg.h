/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Messages: matching, the eager and rendezvous protocols, and the bound on unexpected messages.
 *
 * A send starts in send.c, or if all is well in fast.c. A message arrives in eager.c, and an RTS in
 * rndv_recv.c. Either takes a posted receive (posted.c) or is kept as unexpected (unexpected.c),
 * where a later receive (recv.c) finds it.
 */
#ifndef WEFT_ENGINE_MSG_MSG_H
#define WEFT_ENGINE_MSG_MSG_H

#include "src/engine/conn/conn.h"
#include "src/engine/msg/match.h"

/* Unexpected messages up to INJECT_SHORT come from pools, in steps of this size. */
#define UNEXPECTED_STEP 32
#define UNEXPECTED_POOLS (INJECT_SHORT / UNEXPECTED_STEP + 1)

/* Each pair of queues is for untagged messages, and then for tagged ones. */
struct match_queues {
	struct weft_pool receive_pools[2]; /* For a receive with one buffer, and with a list. */
	struct match_queue posted[2], unexpected[2];
	struct match_queue
		claimed;	  /* Unexpected messages, with the claim's context as their tag. */
	struct weft_list members; /* Of a shared receive context: the rx contexts that fill it. */
};

/* An rx context, with its match queues. A portal that receives has this as its state. */
struct msg_rx {
	struct rx_context context;
	struct match_queues *queues; /* Its own, or those of its shared receive context. */
	uint64_t fast_flags;	     /* Of a receive that the fast path posts. */
	size_t fast_plain_mask;	     /* All ones, unless those flags rule a plain limit out. */
	struct match_queues own;
	uint64_t missed_tag; /* Of the last peek, or 0 if that found a message. */
	struct weft_list member;
};

/* What is known of a message that has begun to arrive. */
struct envelope {
	struct peer *peer;
	struct msg_rx *rx;
	uint64_t tag, data;
	size_t len;
	uint32_t control; /* Of the frame that brought it, or FRAME_CANCEL once it is cancelled. */
	uint32_t connection; /* The peer's count of connections then. 0 if it was cut short. */
};

/* What a send holds of a ticket: see ticket.h. */
struct ticket {
	uint16_t number;
	bool is_shared;
};

struct msg_peer {
	size_t held;	     /* Bytes that its unexpected messages take. */
	size_t held_at_pass; /* The same, when it last got credit for just one wanted message. */
	bool departed;	     /* Its messages have outlived their connection. */
	bool may_live;	     /* That connection ended for silence, or for a want of ours. */
	bool sends_cts;	     /* It has rendezvous data streamed, so a rendezvous saves no copy. */
	uint16_t shared_tickets;	 /* So many of the endpoint's are issued for it. */
	struct tickets *tickets;	 /* Ours, from the connection's first use of one. */
	struct ticket_keys *ticket_keys; /* The peer's, if it has sent them. */
	/* A long eager message that is arriving. It fills a receive, an unexpected one, or neither.
	 */
	struct {
		struct envelope envelope;
		struct receive *receive;
		struct unexpected *unexpected;
		struct iovec room; /* The latter's payload. */
	} arriving;
};

/* What stall.c knows while senders are held back. */
struct stall {
	struct weft_timer timer;
	uint64_t matches;	 /* Messages matched, at the last check. */
	uint64_t calls;		 /* The application's progress calls, likewise. */
	uint64_t since;		 /* Since then, no message of a starved peer has been taken. */
	uint64_t departed_since; /* Since then, no message of a departed peer has been taken. */
	bool drained, departed_changed; /* Such a message has been, since the last check. */
	bool made_room;			/* The stall has gone on although room was made. */
	bool peek_waits;
	bool told_of_cap, told_of_cq_data, told_of_drop;
};

/* A program that probes in a loop waits for this, as if it were a receive. */
struct missed_peek {
	uint64_t tag, ignore;
	fi_addr_t source;
	uint64_t call; /* The progress call that followed it, or 0 if the last peek found a message.
			*/
};

struct msg_ep {
	struct conn_ep *conn;
	struct msg_rx *rx; /* One for each receive context; NULL in a hub, whose own come and go. */
	struct weft_pool unexpected_pools[UNEXPECTED_POOLS];
	size_t peer_size; /* What a peer's record takes, with the state of all protocols. */

	/* Unexpected messages. "Held" is the bytes that they take, and the cap is on that. */
	size_t count, count_peak, index_keys;
	size_t held, held_peak, departed_held;
	size_t cap, base_cap; /* The cap now, and as it is set. Only the default cap grows. */
	bool cap_is_set;
	struct peer *exempt; /* The departed peer whose messages the default cap leaves out. */
	struct stall stall;
	struct missed_peek last_miss;
	uint64_t shared_tickets[WEFT_SHARED_TICKETS / 64]; /* A bit for each that is issued. */
};

static inline struct msg_rx *msg_rx_of(const struct rx_context *context)
{
	return weft_container_of(context, struct msg_rx, context);
}

/* The rx context that a peer's frame names by @index; if there is none, the one that it selected.
 */
static inline struct msg_rx *msg_rx_named(const struct peer *peer, uint64_t index)
{
	const struct conn_ep *ep = peer_ep(peer);

	return index < ep->rx_count ? &ep->msg->rx[index] : msg_rx_of(peer->rx);
}

/* rx.c: rx contexts. */
void msg_rx_init(struct msg_rx *rx, struct conn_ep *ep, struct weft_portal *portal);
/* From now on, take receives from those of a shared receive context. */
void msg_rx_share(struct msg_rx *rx, struct msg_rx *shared);
/* Drop its receives; and then, once no peer is connected to it, the rest. */
void msg_rx_stop(struct msg_rx *rx);
void msg_rx_fini(struct msg_rx *rx);
struct weft_portal *msg_first_member(void *impl, struct weft_portal *portal);
frame_handler msg_on_rx_context;
/* The handlers of the same names in struct conn_handlers. */
bool msg_fail_receives(struct peer *peer, const struct weft_error *error, bool directed);
void msg_cancel_receives(struct rx_context *rx);

/* send.c: return a send that is on no list, or NULL without memory. */
struct operation *msg_send_new(struct peer *peer, const struct weft_op *posted);
/* Send it whole now, or return -FI_EAGAIN. Either way it is disposed of. */
int msg_send_inject(struct operation *op);
/* Cancel a posted receive or a send. */
void msg_cancel(void *impl, struct weft_portal *portal, void *context);

/* recv.c */
int msg_post_recv(void *impl, const struct weft_op *op);

/* eager.c: every whole frame comes here first. All but plain messages go on to input_dispatch(). */
void deliver_eager_or_dispatch(struct weft_channel *channel, uint32_t control, uint64_t word0,
			       uint64_t word1, const void *payload, size_t len);
frame_handler eager_on_message;
void eager_on_head(struct wire *wire, const struct frame *frame);
/* A context closes: cancel its receive that a message of @peer is filling. */
void eager_detach(struct peer *peer, const struct weft_portal *portal);

/* rndv.c */
frame_handler rndv_on_cts, rndv_on_fin;
const struct iovec *rndv_exposed(struct weft_channel *channel, uint64_t id, size_t *count);

/* rndv_recv.c */
frame_handler rndv_on_rts, rndv_on_cancel;

/* ticket.c */
frame_handler ticket_on_keys;
/* The peer's channel has ended. */
void ticket_forget_all(struct peer *peer);

/* alias.c: the on_established and on_free of struct conn_handlers. */
void alias_on_established(struct peer *peer, bool restarted);
void alias_forget(struct peer *peer);

/* unexpected.c */
void unexpected_init(struct msg_ep *ep);
void unexpected_fini(struct msg_ep *ep);
void msg_on_connect(struct peer *peer, bool restarted);
void msg_on_departure(struct peer *peer);

/* flow.c: tell whether even a peer that has no unexpected messages is to get no credit. */
bool flow_shuts_out(const struct peer *peer);

/* stall.c: the refill of struct wire_handlers. */
void msg_refill(struct wire *wire);

/* fast.c: put the fast paths into a portal's tables, as far as its attributes allow. */
void fast_install(struct conn_ep *ep, struct weft_portal *portal);

#endif
