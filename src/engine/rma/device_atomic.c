/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Atomics that the link's device carries out under a cached remote key. A device's atomics are not
 * atomic against the target's CPU. So the device takes every operation on aligned elements of 4 or
 * 8 bytes, one element at a time: by one command if it has that, else by compare-and-swap.
 */
#include "src/engine/rma/initiator.h"
#include "util/mr/atomic.h"

bool device_atomic_fits(const struct rma_header *header, uint64_t addr)
{
	size_t size = weft_atomic_size(header->datatype);

	return (size == 4 || size == 8) && !(addr % size);
}

/* The operation as it is meant, on the element at the request's offset. */
static struct weft_word next_word(const struct rma_op *rma)
{
	const struct request *request = &rma->op.request;
	struct rma_header header = rma_header_of(rma);
	struct weft_word word = { header.datatype, header.op, 0, 0, 0 };
	size_t size = weft_min(weft_atomic_size(header.datatype), sizeof(word.operand));

	copy_from_user(&word.operand, request->data, request->data_count, request->offset, size);
	copy_from_user(&word.comparand, request->data, request->data_count,
		       rma->span + request->offset, size);
	return word;
}

/* What the operation makes of an element that holds @old. */
static uint64_t outcome(const struct rma_op *rma, uint64_t old)
{
	struct weft_word word = next_word(rma);
	size_t size = weft_atomic_size(word.datatype);

	weft_atomic_apply(word.datatype, word.op, &(struct iovec){ &old, size }, 1, size,
			  &word.operand, &word.comparand, NULL);
	return old;
}

int device_atomic_try(struct rma_op *rma)
{
	struct wire *wire = rma->op.request.wire;
	const struct weft_link_region_ops *device = wire->link->memory->regions;
	struct rma_op **swapping = &rma_peer_of(rma)->swapping;
	struct weft_copy *copy = &rma->zcopy.copy.copy;
	struct weft_word *word = &rma->zcopy.word;

	copy->len = weft_atomic_size(rma_header_of(rma).datatype);
	if (*swapping != rma) {
		int ret;

		*word = next_word(rma);
		ret = device->atomic(wire->channel, copy, word);
		if (ret != -FI_EOPNOTSUPP)
			return ret;
		/* One at a time, or N on one word would spoil each other's tries N * N times. */
		if (*swapping)
			return -FI_EAGAIN;
		*swapping = rma;
	}
	/* The last result is the best guess at what the element holds. */
	*word = (struct weft_word){ copy->len == 4 ? FI_UINT32 : FI_UINT64, FI_CSWAP,
				    outcome(rma, word->result), word->result, 0 };
	return device->atomic(wire->channel, copy, word);
}

bool device_atomic_take(struct rma_op *rma)
{
	const struct weft_word *word = &rma->zcopy.word;
	struct weft_copy *copy = &rma->zcopy.copy.copy;
	struct request *request = &rma->op.request;

	if (rma_peer_of(rma)->swapping == rma && word->result != word->comparand &&
	    outcome(rma, word->result) != word->result)
		return false;
	if (rma->awaits_result)
		copy_to_user(rma->op.iov, rma->op.iov_count, request->offset, &word->result,
			     copy->len);
	request->offset += copy->len;
	copy->offset += copy->len;
	return request->offset == rma->span;
}
