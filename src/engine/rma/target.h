/* SPDX-License-Identifier: BSD-2-Clause */
/* A peer's RMA operation at its target, as target.c and expose.c share it. */
#ifndef WEFT_ENGINE_RMA_TARGET_H
#define WEFT_ENGINE_RMA_TARGET_H

#include "src/engine/rma/rma.h"
#include "util/mr/atomic.h"
#include "util/mr/mr.h"

struct target_op {
	struct peer *peer;
	struct weft_portal *portal; /* That of the rx context which it came for. */
	struct rma_header header;
	bool has_cq_data;
	uint64_t cq_data;
	size_t len, data_len; /* Of all its ranges, and of the data that goes with it. */
	uint64_t rights;
	int err; /* Why it is refused. Its memory is then empty. */
	struct weft_mr_target memory;
};

/* An operation that outlasts its first frame is kept on a list, so that it can be cut off. */
struct long_op {
	struct weft_list node;
	struct target_op op;
	struct request *reply; /* Of a read that is being streamed. */
	size_t arrived;
	bool awaits_fin;       /* The initiator has asked for a remote key. */
	void *exposed;	       /* The link's handle for that key. */
	struct iovec operands; /* An atomic waits for all of its data, in these bytes. */
	uint8_t bytes[];
};

/* Tell whether a peer's header names an atomic operation that can cover @len bytes. */
static inline bool target_atomic_is_valid(const struct rma_header *header, size_t len)
{
	return header->opcode <= RMA_COMPARE && len <= WEFT_ATOMIC_MAX &&
	       weft_atomic_is_valid(header->datatype, header->op,
				    (enum weft_atomic_form)(header->opcode - RMA_ATOMIC)) &&
	       !(len & (weft_atomic_size(header->datatype) - 1));
}

/*
 * Read and check the header of a frame. @payload is left with only the data. Return false if that
 * makes no sense, which fails the peer; a mere refusal is left in @op.
 */
bool target_admit(struct target_op *op, struct wire *wire, const struct frame *frame,
		  struct iovec *payload);
/* Carry out and answer an operation. An atomic's @data is at hand, and a write's is in place. */
void target_finish(const struct target_op *op, const uint8_t *data);
/* Queue the result of a short operation with one range, which the link has not taken at once. */
WEFT_COLD void target_queue_result(struct peer *peer, const struct rma_header *header,
				   const void *bytes);
/* Tell the application of an operation that is done, and have it acknowledged. */
void target_acknowledge(const struct target_op *op);
/* These two have failed the peer if they return NULL. A reply is on no list. */
struct request *target_reply_new(struct peer *peer, size_t load);
struct long_op *target_long_op_new(const struct target_op *op, size_t operand_len);
/* Refuse the rest of the long operations that reach @region, or with NULL any. */
void target_cut_off(struct rma_ep *ep, const struct weft_mr *region);

#endif
