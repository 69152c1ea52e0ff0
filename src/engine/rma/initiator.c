/* SPDX-License-Identifier: BSD-2-Clause */
/* RMA and atomics at the initiator: describing an operation, and choosing its way as it starts. */
#include "src/engine/rma/initiator.h"
#include "util/info/info.h"

static WEFT_INLINE enum rma_opcode opcode_of(const struct weft_op *posted)
{
	if (posted->flags & FI_RMA)
		return posted->flags & FI_READ ? RMA_READ : RMA_WRITE;
	if (posted->flags & FI_WRITE)
		return RMA_ATOMIC;
	return posted->access->op >= FI_CSWAP && posted->access->op <= FI_MSWAP ? RMA_COMPARE :
										  RMA_FETCH;
}

static WEFT_INLINE struct rma_header header_for(const struct weft_op *posted,
						enum rma_opcode opcode, uint64_t id)
{
	const struct weft_access *access = posted->access;

	return (struct rma_header){
		.len = access->range_count ? access->ranges->len : 0,
		.id = id,
		.opcode = opcode,
		.range_count = (uint8_t)access->range_count,
		.datatype = opcode >= RMA_ATOMIC ? (uint8_t)access->datatype : 0,
		.op = opcode >= RMA_ATOMIC ? (uint8_t)access->op : 0,
	};
}

static bool may_start(const struct rma_op *rma)
{
	return operation_is_in_order(&rma->op) &&
	       rma_peer_of(rma)->unanswered + rma->load <= RMA_LOAD_MAX &&
	       (!(rma->op.flags & FI_REMOTE_CQ_DATA) || operation_has_credit(&rma->op, 0));
}

static bool start_rma(struct request *request)
{
	struct rma_op *rma = rma_op_of(request);
	int ret;

	if (!may_start(rma) || !output_select_rx(request->wire, rma->op.rx_index))
		return false;
	ret = zcopy_try_cached(rma, true);
	if (ret == -FI_EAGAIN)
		return false;
	operation_dequeue(&rma->op);
	if (ret != -FI_ENOSYS) {
		zcopy_started(rma, ret);
		return true;
	}
	rma_start(rma, zcopy_is_worth_rkey(rma) ? &zcopy_kind : &framed_kind);
	request_move(request, REQUEST_HOLDS_QUEUE);
	return request->kind->advance(request);
}

static const struct request_kind new_rma_kind = {
	.role = ROLE_OPERATION,
	.advance = start_rma,
	.complete = operation_complete,
};

static void add_to_body(struct rma_op *rma, const void *bytes, size_t len)
{
	weft_copy(request_body(&rma->op.request) + rma->body_len, bytes, len);
	rma->body_len += len;
}

static void write_header(struct rma_op *rma, const struct weft_op *posted)
{
	const struct weft_access *access = posted->access;
	struct fi_rma_iov first = access->range_count ? access->ranges[0] :
							(struct fi_rma_iov){ 0 };
	struct rma_header header = header_for(posted, rma->opcode, rma->op.request.id);

	rma->op.request.tag_or_key = first.key;
	rma->op.data_or_addr = first.addr;
	rma->op.request.len = rma_data_len(rma->opcode, header.op, posted->len);
	rma->body_len = 0;
	add_to_body(rma, &header, sizeof(header));
	if (posted->flags & FI_REMOTE_CQ_DATA)
		add_to_body(rma, &posted->data, sizeof(posted->data));
	if (access->range_count > 1)
		add_to_body(rma, access->ranges + 1, (access->range_count - 1) * sizeof(first));
}

/* Data that fits goes into the body. A fetch needs its list for the results, so it keeps a copy. */
static bool place_data(struct rma_op *rma, const struct weft_op *posted)
{
	struct request *request = &rma->op.request;
	uint8_t *room = request_body(request) + rma->body_len;
	size_t len = request->len;

	if (len <= BODY_MAX - rma->body_len) {
		rma->body_len += len;
		request->len = 0;
	} else if (!rma->awaits_result) {
		return true;
	} else if (!(room = request_own_data(request, len))) {
		return false;
	}
	copy_from_user(room, posted->iov, posted->iov_count, 0, weft_min(len, posted->len));
	if (rma->opcode == RMA_COMPARE)
		copy_from_user(room + posted->len, posted->access->compare,
			       posted->access->compare_count, 0, posted->len);
	return true;
}

struct operation *rma_op_new(struct peer *peer, const struct weft_op *posted)
{
	struct rma_op *rma = request_new(&peer->wire, &new_rma_kind);
	enum rma_opcode opcode = opcode_of(posted);
	bool fetches = opcode >= RMA_FETCH;

	if (!rma)
		return NULL;
	rma_init(rma, posted, opcode);
	rma->awaits_result = rma_has_result(opcode);
	rma->header_sent = false;
	rma->zcopy.step = ZCOPY_AWAITS_RKEY;
	rma->zcopy.is_cached = false;
	rma->zcopy.owes_fin = true;
	rma->zcopy.rkey = NULL;
	rma->op.iov_count = fetches ? posted->access->result_count : posted->iov_count;
	weft_copy(rma->op.iov, fetches ? posted->access->result : posted->iov,
		  rma->op.iov_count * sizeof(struct iovec));
	/* The target reads a long range bit by bit, while it goes on with what comes after. */
	rma->op.orders_later_ops = opcode == RMA_READ && posted->len > RMA_SHORT &&
				   weft_portal_info(posted->portal)->tx_attr->msg_order &
					   WEFT_ORDERS_AFTER_READ;
	if (!rma->awaits_result || request_take_id(&rma->op.request)) {
		write_header(rma, posted);
		if (place_data(rma, posted))
			return &rma->op;
	}
	request_free(&rma->op.request);
	return NULL;
}

/* Return 0 if the link's device has taken the inject, or -FI_ENOSYS if it is to go in a frame. */
static int inject_by_device(struct rma_op *rma)
{
	struct wire *wire = rma->op.request.wire;
	int ret = operation_keep_copy(&rma->op) ? zcopy_try_cached(rma, false) : -FI_ENOMEM;

	if (!ret || ret == -FI_EOPNOTSUPP) {
		zcopy_started(rma, ret);
		return 0;
	}
	wire_flush(wire); /* A request for the remote key may have been queued. */
	return ret == -FI_ENOSYS && (wire->out.blocked || !may_start(rma)) ? -FI_EAGAIN : ret;
}

int rma_op_inject(struct operation *op)
{
	struct rma_op *rma = rma_op_of(&op->request);
	int ret = !may_start(rma)		    ? -FI_EAGAIN :
		  op->request.wire->ep->region_link ? inject_by_device(rma) :
						      -FI_ENOSYS;

	if (ret && ret != -FI_ENOSYS)
		request_free(&op->request);
	if (ret != -FI_ENOSYS)
		return ret;
	if (op->request.len > RMA_SHORT)
		return framed_inject_long(rma);
	if (!operation_inject(op, FRAME_RMA, rma->body_len))
		return -FI_EAGAIN;
	rma_start(rma, &framed_kind);
	request_move(&op->request, REQUEST_AWAITS_ACK);
	return 0;
}
