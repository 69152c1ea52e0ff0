/* SPDX-License-Identifier: BSD-2-Clause */
/* Sends: the choice between eager and rendezvous, and the sender's side of the eager protocol. */
#include "src/engine/msg/send.h"

static void void_written(struct request *request)
{
	request_end(request, NULL);
}

/* The rest of a cancelled message's frame. Its receiver does not acknowledge it. */
static const struct request_kind void_kind = {
	.role = ROLE_OPERATION,
	.written = void_written,
	.complete = operation_complete,
};

/* A frame that has left, or that has begun and has no seal, cannot be kept from the peer. */
static void cancel_eager(struct request *request)
{
	const struct weft_error cancelled = { .err = FI_ECANCELED };
	bool is_sending = request->state == REQUEST_SENDING;

	if (is_sending && output_withdraw(request)) {
		credit_refund(request->wire, request->len);
		request_end(request, &cancelled);
	} else if (!is_sending || !(request->frame.control & FRAME_SEALED)) {
		operation_await_outcome(operation_of(request));
	} else if (output_void(request)) {
		request->kind = &void_kind;
		operation_report(operation_of(request), &cancelled);
	}
}

static const struct request_kind eager_kind = {
	.role = ROLE_OPERATION,
	.shows_len = true,
	.ends_when_written = true,
	.written = send_written,
	.detach = operation_detach,
	.cancel = cancel_eager,
	.complete = operation_complete,
};

static void start_eager(struct operation *op)
{
	struct wire *wire = op->request.wire;

	operation_start(op, &eager_kind);
	credit_spend(wire, op->request.len);
	count_sent(wire, TRAFFIC_EAGER, frame_flags_of(op->flags), op->request.len);
}

static bool start_send(struct request *request)
{
	struct operation *op = operation_of(request);
	struct wire *wire = request->wire;
	size_t len = request->len;
	bool eager = len <= wire->credit.our_eager_limit && !send_of(request)->by_rendezvous;
	/* The kernel takes one buffer faster than two, so a short message moves into the body. */
	size_t inlined = !wire->send && len <= BODY_MAX ? len : 0;

	if (!operation_is_in_order(op) || !operation_has_credit(op, eager ? len : BODY_MAX) ||
	    !output_select_rx(wire, op->rx_index))
		return false;
	operation_dequeue(op);
	if (!eager) {
		rndv_start(send_of(request));
		return true;
	}
	start_eager(op);
	copy_from_user(request_body(request), request->data, request->data_count, 0, inlined);
	output_frame(request, operation_frame(op, FRAME_MESSAGE | send_ack_flag(op), len), inlined);
	/* A seal would keep a shorter frame off the receiver's fast path. */
	if (len > FRAME_WHOLE_MAX)
		output_seal(request);
	return true;
}

static void cancel_queued(struct request *request)
{
	if (request->wire->requests.queued.next == &request->node)
		credit_tell_unblocked(request->wire);
	operation_dequeue(operation_of(request));
	request_end(request, &(struct weft_error){ .err = FI_ECANCELED });
}

static const struct request_kind new_send_kind = {
	.role = ROLE_OPERATION,
	.advance = start_send,
	.cancel = cancel_queued,
	.complete = operation_complete,
};

static bool is_better_copied(const struct peer *peer, size_t len)
{
	const struct wire *wire = &peer->wire;
	const struct weft_link_memory_ops *memory = conn_is_up(peer) ? wire->link->memory : NULL;

	return memory && memory->prefers_copy && len <= wire->credit.our_eager_limit &&
	       wire_in_burst(wire) && !peer->msg->sends_cts &&
	       memory->prefers_copy(wire->channel, len);
}

struct operation *msg_send_new(struct peer *peer, const struct weft_op *posted)
{
	struct send *send = request_new(&peer->wire, &new_send_kind);

	if (!send)
		return NULL;
	operation_init(&send->op, posted);
	send->op.request.tag_or_key = posted->tag;
	send->op.data_or_addr = posted->data;
	send->by_rendezvous = posted->flags & FI_MATCH_COMPLETE ||
			      is_better_copied(peer, posted->len);
	weft_copy(send->op.iov, posted->iov, posted->iov_count * sizeof(*posted->iov));
	return &send->op;
}

static bool cancel_send_to(struct peer *peer, const struct weft_portal *portal, void *context)
{
	if (!peer || !(peer->wire.requests.queued_count || peer->wire.requests.under_way) ||
	    !operation_cancel(&peer->wire, portal, context))
		return false;
	if (conn_is_up(peer)) /* The application may not call again for a long time. */
		wire_flush(&peer->wire);
	return true;
}

void msg_cancel(void *impl, struct weft_portal *portal, void *context)
{
	struct msg_rx *rx = portal->state;
	struct conn_ep *ep = impl;

	if ((rx && receive_cancel(rx, context)) || ep->wires.ep->offered.has_final_sends)
		return;
	if (rx && !ep_is_addressed(ep)) {
		cancel_send_to(rx->context.cm.peer, portal, context);
		return;
	}
	weft_list_for_each(node, &ep->peers)
		if (cancel_send_to(peer_in_list(node), portal, context))
			return;
}

int msg_send_inject(struct operation *op)
{
	uint32_t ack_flag = send_ack_flag(op);
	size_t len = op->request.len;

	if (!operation_is_in_order(op) || !operation_has_credit(op, len)) {
		request_free(&op->request);
		return -FI_EAGAIN;
	}
	if (len > INJECT_SHORT && !output_goes_whole(&op->request, len)) {
		start_eager(op);
		output_frame(&op->request, operation_frame(op, FRAME_MESSAGE | ack_flag, len), 0);
		operation_inject_frames(op->request.wire);
		return 0;
	}
	if (!operation_inject(op, FRAME_MESSAGE | ack_flag, 0))
		return -FI_EAGAIN;
	start_eager(op);
	if (ack_flag || op->flags & FI_COMPLETION ||
	    (op->is_held && weft_portal_is_counted(op->request.portal, op->flags)))
		operation_finish(op, ack_flag);
	else
		request_end(&op->request, NULL);
	return 0;
}
