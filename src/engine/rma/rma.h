/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * RMA and atomics. An operation travels in one of two ways. In frames (framed.c), the target
 * carries it out as it arrives (target.c), which keeps every order. Zero-copy (zcopy.c), the
 * initiator gets a remote key from the target (expose.c) and has its link copy. initiator.c
 * chooses. The usual short operations go in frames by a fast path at both ends (fast.c).
 */
#ifndef WEFT_ENGINE_RMA_RMA_H
#define WEFT_ENGINE_RMA_RMA_H

#include "src/engine/conn/conn.h"

struct rma_peer {
	size_t unanswered;	/* The load of our operations that the peer has not answered. */
	size_t replies_queued;	/* The load of the answers that we owe to the peer's. */
	uint64_t acked_in_call; /* The progress call in which an acknowledgement last went at once.
				 */
	struct long_op *arriving; /* The peer's operation whose data has yet to come, or NULL. */
	struct rma_op *swapping;  /* Our operation that the device does by compare-and-swap. */
	struct {
		struct weft_list list; /* The last used comes first. */
		size_t count;
		struct cached_rkey *asked; /* Room for the one that we have asked for, or NULL. */
	} rkeys;
};

struct rma_ep {
	struct weft_list long_ops; /* Peers' operations that outlast the frame that began them. */
	struct weft_list exposed;  /* Regions that the link's device lets peers reach. */
	uint64_t refusals;
};

static inline void rma_ep_init(struct rma_ep *ep)
{
	weft_list_init(&ep->long_ops);
	weft_list_init(&ep->exposed);
}

static inline void rma_peer_init(struct rma_peer *state)
{
	weft_list_init(&state->rkeys.list);
}

static inline bool rma_is_arriving(const struct peer *peer)
{
	return peer->rma->arriving;
}

static inline bool rma_has_result(enum rma_opcode opcode)
{
	return opcode != RMA_WRITE && opcode != RMA_ATOMIC;
}

static inline bool rma_only_reads(enum rma_opcode opcode, unsigned int op)
{
	return opcode == RMA_READ || (opcode == RMA_FETCH && op == FI_ATOMIC_READ);
}

static inline uint64_t rma_rights(enum rma_opcode opcode, unsigned int op)
{
	return (rma_has_result(opcode) ? FI_REMOTE_READ : 0) |
	       (rma_only_reads(opcode, op) ? 0 : FI_REMOTE_WRITE);
}

/* The data that goes with an operation on @len bytes of the target. */
static inline size_t rma_data_len(enum rma_opcode opcode, unsigned int op, size_t len)
{
	return rma_only_reads(opcode, op) ? 0 : opcode == RMA_COMPARE ? 2 * len : len;
}

/* An operation's load is 1, and 1 more for each KiB of results that the target may have to keep. */
static inline size_t rma_load(enum rma_opcode opcode, size_t len)
{
	return 1 + (opcode >= RMA_FETCH ? len / 1024 : 0);
}

static inline enum traffic rma_traffic(enum rma_opcode opcode)
{
	return TRAFFIC_WRITE + (enum traffic)weft_min(opcode, RMA_ATOMIC);
}

/* fast.c: give a portal the fast path, if it can have one. */
void rma_fast_install(struct conn_ep *ep, struct weft_portal *portal);
/* The handler of FRAME_RMA, which passes all but the usual operations on to target_on_rma(). */
frame_handler rma_fast_on_rma;

/* initiator.c */
/* Return an operation that is on no list, or NULL without memory. */
struct operation *rma_op_new(struct peer *peer, const struct weft_op *posted);
/* Start it now, or return an error such as -FI_EAGAIN. Either way it is disposed of. */
int rma_op_inject(struct operation *op);

/* framed.c, zcopy.c: the initiator's handlers. */
frame_handler framed_on_result, zcopy_on_rkey;

/* rkey_cache.c */
void rkey_forget_all(struct peer *peer);

/* target.c */
frame_handler target_on_rma;
void target_on_data(struct wire *wire, const struct frame *frame);
void target_drop_arriving(struct peer *peer);
/* A context closes: refuse the peer's arriving operation, if its CQ data is for that context. */
void target_detach(struct peer *peer, const struct weft_portal *portal);

/* expose.c */
frame_handler expose_on_rkey_request, expose_on_fin;
/* Take back the remote key of the peer's operation, which then goes on in frames. */
void expose_lose_channel(struct peer *peer);
/* A region closes, or with NULL all do: end peers' access to it at once. */
void rma_revoke(void *impl, const struct weft_mr *region);

#endif
