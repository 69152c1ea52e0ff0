/* SPDX-License-Identifier: BSD-2-Clause */
/* A send, as send.c and rndv.c share it. */
#ifndef WEFT_ENGINE_MSG_SEND_H
#define WEFT_ENGINE_MSG_SEND_H

#include "src/engine/msg/recv.h"

struct send {
	struct operation op;
	bool by_rendezvous; /* However short it is. */
	/* The rest is for a rendezvous. */
	struct ticket ticket;
	bool has_lost_key; /* The channel that its remote key was for has ended. */
	void *exposed;	   /* The link's handle, while the peer may copy. */
};

_Static_assert(sizeof(struct send) <= REQUEST_SIZE, "a send must fit in a request");

static inline struct send *send_of(struct request *request)
{
	return weft_container_of(request, struct send, op.request);
}

/* Return FRAME_WANTS_ACK if the send's completion level needs word from the peer. */
static inline uint32_t send_ack_flag(const struct operation *op)
{
	uint64_t levels = op->request.wire->link->arrives ? 0 : FI_TRANSMIT_COMPLETE;

	return op->flags & (FI_DELIVERY_COMPLETE | levels) ? FRAME_WANTS_ACK : 0;
}

/* The link has the last of a send's data. */
static inline void send_written(struct request *request)
{
	bool acked = request->frame.control & FRAME_WANTS_ACK;

	if (!acked)
		output_promise(request->wire);
	operation_finish(operation_of(request), acked);
}

/* rndv.c: start a send that is on no list with an RTS. */
void rndv_start(struct send *send);

#endif
