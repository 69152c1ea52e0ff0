/* SPDX-License-Identifier: BSD-2-Clause */
/* An RMA operation at its initiator, as the files of this folder share it. */
#ifndef WEFT_ENGINE_RMA_INITIATOR_H
#define WEFT_ENGINE_RMA_INITIATOR_H

#include "src/engine/rma/rma.h"

/* What the peer has said of one of its regions. */
struct cached_rkey {
	struct weft_list node;
	size_t users;	 /* The cache, and the operations whose copies borrow the bytes. */
	uint64_t mr_key; /* The key by which the application names the region. */
	int err;	 /* FI_ENOSYS: the peer never exposes that region. */
	struct region_terms terms;
	size_t len;
	uint8_t bytes[WEFT_RKEY_MAX];
};

struct rma_op {
	struct operation op;
	enum rma_opcode opcode;
	bool awaits_result; /* Else an acknowledgement ends it. */
	bool header_sent;   /* The header has gone ahead, in a frame of its own. */
	size_t body_len;    /* The header that starts the request's body, and any data after it. */
	size_t span, load;  /* The bytes that it covers at the target, and its rma_load(). */
	struct {
		enum { ZCOPY_AWAITS_RKEY, ZCOPY_HAS_RKEY, ZCOPY_COPYING } step;
		bool is_cached, owes_fin;
		struct cached_rkey *rkey; /* NULL for one that is kept in the body. */
		struct request_copy copy;
		struct iovec in_body;  /* Its data, if that is in the request's body. */
		struct weft_word word; /* Of an atomic: the element that the device has. */
	} zcopy;
};

_Static_assert(sizeof(struct rma_op) <= REQUEST_SIZE, "an RMA operation must fit in a request");

static inline struct rma_op *rma_op_of(struct request *request)
{
	return weft_container_of(request, struct rma_op, op.request);
}

static inline struct rma_peer *rma_peer_of(const struct rma_op *rma)
{
	return peer_of(rma->op.request.wire)->rma;
}

static inline struct rma_header rma_header_of(const struct rma_op *rma)
{
	struct rma_header header;

	memcpy(&header, rma->op.request.packed + FRAME_HEAD_SIZE, sizeof(header));
	return header;
}

static WEFT_INLINE void rma_init(struct rma_op *rma, const struct weft_op *posted,
				 enum rma_opcode opcode)
{
	operation_init(&rma->op, posted);
	rma->opcode = opcode;
	rma->span = posted->len;
	rma->load = rma_load(opcode, posted->len);
}

/* Count an operation that is on no list as started, under its next kind. */
static WEFT_INLINE void rma_start(struct rma_op *rma, const struct request_kind *kind)
{
	struct wire *wire = rma->op.request.wire;

	operation_start(&rma->op, kind);
	if (rma->op.flags & FI_REMOTE_CQ_DATA)
		credit_spend(wire, 0);
	peer_of(wire)->rma->unanswered += rma->load;
	wire_count_sent(wire, rma_traffic(rma->opcode), rma->span);
}

/* framed.c */
extern const struct request_kind framed_kind;
/* Start an inject that is on no list, with its data in one piece. Else free it: -FI_ENOMEM. */
int framed_inject_long(struct rma_op *rma);
/* Queue the header alone, in a frame of @type. False without memory. */
bool rma_send_header(struct rma_op *rma, enum frame_type type);

/* zcopy.c */
extern const struct request_kind zcopy_kind;
/*
 * Start the link's copy under a cached remote key. Return -FI_ENOSYS if there can be no such key,
 * or -FI_EAGAIN if the operation must wait for one. Pass anything else to zcopy_started().
 */
int zcopy_try_cached(struct rma_op *rma, bool may_wait);
/* The operation must be on no list. */
void zcopy_started(struct rma_op *rma, int ret);
/* Tell whether an operation is worth a remote key of its own. */
bool zcopy_is_worth_rkey(const struct rma_op *rma);

/* device_atomic.c: have the device try the element at the request's offset. Return: as a copy. */
int device_atomic_try(struct rma_op *rma);
/* Take the result of one try. Return whether the last element is done. */
bool device_atomic_take(struct rma_op *rma);
/* Tell whether the device can do the operation at this address of the target. */
bool device_atomic_fits(const struct rma_header *header, uint64_t addr);

/* rkey_cache.c: with NULL, the peer is asked, and the wire scheduled once it has answered. */
struct cached_rkey *rkey_find(struct peer *peer, uint64_t mr_key);
void rkey_forget(struct peer *peer, uint64_t mr_key);
/* Drop one of its users. It may be NULL. */
void rkey_release(struct cached_rkey *rkey);
/* Keep the peer's answer. Return false if that was not asked for. */
bool rkey_learn(struct peer *peer, const struct frame *frame, const uint8_t *payload);

#endif
