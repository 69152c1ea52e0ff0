/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * RMA operations in frames, at the initiator. The target answers every one, so that a bad key is an
 * error here even for an inject. Long data follows its header in pieces, and the operation holds
 * the queue until the last has gone, which keeps every order.
 */
#include "src/engine/rma/initiator.h"

/* This may be a retry, and another operation's FIN may have selected another rx context since. */
bool rma_send_header(struct rma_op *rma, enum frame_type type)
{
	struct request *request = &rma->op.request;

	rma->header_sent = output_select_rx(request->wire, rma->op.rx_index) &&
			   output_control(request->wire,
					  operation_frame(&rma->op, type, rma->body_len),
					  request_body(request));
	return rma->header_sent;
}

static bool framed_advance(struct request *request)
{
	struct rma_op *rma = rma_op_of(request);
	size_t left = request->len - request->offset;
	size_t piece = weft_min(left, request->wire->link->piece_max);

	if (request->len <= RMA_SHORT) {
		weft_list_unlink(&request->node);
		output_frame(request, operation_frame(&rma->op, FRAME_RMA, rma->body_len + left),
			     rma->body_len);
		return true;
	}
	if (!rma->header_sent && !rma_send_header(rma, FRAME_RMA))
		return false;
	weft_list_unlink(&request->node);
	output_frame(request, (struct frame){ frame_control(FRAME_RMA_DATA, piece), 0, 0 }, 0);
	return piece == left;
}

static void framed_written(struct request *request)
{
	struct rma_op *rma = rma_op_of(request);

	if (request->offset < request->len) {
		request_move(request, REQUEST_HOLDS_QUEUE);
	} else if (rma->awaits_result) {
		request->offset = 0;
		request->len = rma->span;
		request->data = rma->op.iov;
		request->data_count = rma->op.iov_count;
		request_move(request, REQUEST_AWAITS_DATA);
	} else {
		request_move(request, REQUEST_AWAITS_ACK);
	}
}

static void framed_complete(struct request *request, const struct weft_error *error)
{
	peer_of(request->wire)->rma->unanswered -= rma_op_of(request)->load;
	operation_end(operation_of(request), error);
}

const struct request_kind framed_kind = {
	.role = ROLE_OPERATION,
	.shows_len = true,
	.advance = framed_advance,
	.written = framed_written,
	.detach = operation_detach,
	.complete = framed_complete,
};

int framed_inject_long(struct rma_op *rma)
{
	struct request *request = &rma->op.request;

	if (!rma_send_header(rma, FRAME_RMA)) {
		request_free(request);
		return -FI_ENOMEM;
	}
	rma_start(rma, &framed_kind);
	output_frame(request, (struct frame){ frame_control(FRAME_RMA_DATA, request->len), 0, 0 },
		     0);
	operation_inject_frames(request->wire);
	return 0;
}

/* A long result comes in FRAME_DATA instead, which the wire places by itself. */
WEFT_FLATTEN void framed_on_result(struct wire *wire, const struct frame *frame,
				   const void *payload)
{
	struct request *request = request_find(wire, frame->word0, REQUEST_AWAITS_DATA);
	size_t len = frame_len(frame->control);

	if (!request || request->kind != &framed_kind || len != (frame->word1 ? 0 : request->len)) {
		wire_violation(wire, "it sent a result that was not asked for");
		return;
	}
	copy_to_user(request->data, request->data_count, 0, payload, len);
	weft_list_unlink(&request->node);
	if (weft_unlikely(frame->word1))
		operation_answered(request, frame->word1);
	else
		request_end_as(request, &framed_kind, NULL);
}
