/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The sender's side of a rendezvous. It sends an RTS, and the data stays here until a receive
 * matches. The send is of rts_kind until a FIN ends it, or a CTS makes it stream_kind.
 *
 * A cancel is followed by a CANCEL, which the receiver answers by a FIN unless it has sent one. So
 * the request stays until a FIN, to keep its id and its ticket, though it has been reported.
 */
#include "src/engine/msg/send.h"
#include "src/engine/msg/ticket.h"

static const struct weft_error cancelled = { .err = FI_ECANCELED };

static void conceal(struct request *request)
{
	wire_conceal(request->wire, &send_of(request)->exposed);
}

static void complete_rndv_send(struct request *request, const struct weft_error *error)
{
	conceal(request);
	ticket_release(request->wire, send_of(request)->ticket);
	operation_complete(request, error);
}

static void await_match(struct request *request)
{
	request_move(request, REQUEST_AWAITS_MATCH);
}

static void send_cancel(struct request *request)
{
	const struct operation *op = operation_of(request);
	struct frame frame = { FRAME_CANCEL | frame_flags_of(op->flags & FI_TAGGED), request->id,
			       op->rx_index };

	if (!output_control(request->wire, frame, NULL))
		wire_fail(request->wire, FI_ENOMEM, "no memory to cancel a send");
}

static enum ticket_fate revoke_ticket(struct request *request)
{
	if (!(request->frame.control & FRAME_HAS_RKEY))
		return TICKET_REVOKED;
	return ticket_revoke(request->wire, send_of(request)->ticket, request->id);
}

/* Tell whether the peer's access can be ended while it may be copying. */
static bool can_cut_off(const struct send *send)
{
	const struct wire *wire = send->op.request.wire;

	return send->has_lost_key || tickets_are_shared(wire) ||
	       (send->exposed && !wire->link->memory->is_fragile);
}

static void cancel_rts(struct request *request)
{
	struct operation *op = operation_of(request);
	enum ticket_fate fate;

	if (request->state == REQUEST_SENDING && output_withdraw(request)) {
		credit_refund(request->wire, frame_len(request->frame.control));
		request_end(request, &cancelled);
		return;
	}
	fate = revoke_ticket(request);
	if (fate != TICKET_TAKEN)
		send_cancel(request);
	if (fate != TICKET_CONTESTED) {
		conceal(request);
		operation_report(op, fate == TICKET_TAKEN ? NULL : &cancelled);
	} else if (can_cut_off(send_of(request))) {
		conceal(request);
		operation_await_outcome(op);
	}
}

/* The receiver's copy then fails, and it sends a CTS. */
static bool detach_rts(struct request *request)
{
	revoke_ticket(request);
	conceal(request);
	return operation_of(request)->is_cancelled || operation_detach(request);
}

/* The receiver sends a CTS, unless it has all the data. Its ticket no longer tells which. */
static void lose_key(struct request *request)
{
	struct operation *op = operation_of(request);

	conceal(request);
	send_of(request)->ticket = (struct ticket){ 0 };
	send_of(request)->has_lost_key = true;
	if (op->is_cancelled && op->give_up_at == UINT64_MAX && request->portal)
		operation_await_outcome(op);
}

static const struct request_kind rts_kind = {
	.role = ROLE_OPERATION,
	.lose_channel = lose_key,
	.written = await_match,
	.detach = detach_rts,
	.cancel = cancel_rts,
	.complete = complete_rndv_send,
};

/* A ticket costs a round trip, or a cache line's, so only a send that can be taken back has one. */
static bool needs_ticket(const struct wire *wire, bool may_close)
{
	return tickets_exist(wire) && (may_close || !wire->ep->ep->offered.has_final_sends);
}

/* Put a remote key behind the RTS, and return its length; or an error to have the data streamed. */
static int expose(struct send *send)
{
	struct request *request = &send->op.request;
	struct wire *wire = request->wire;
	struct weft_exposure exposure = { .iov = request->data,
					  .iov_count = request->data_count,
					  .rkey = request_body(request) + sizeof(struct rts),
					  .rkey_max = WEFT_RKEY_MAX };
	/* A context that closes takes its buffers back at once. */
	bool may_close = request->portal->role == WEFT_ROLE_TX_CONTEXT;
	int len;

	if (!wire->link->memory || !request->len || (may_close && wire->link->memory->is_fragile))
		return -FI_EOPNOTSUPP;
	exposure.has_ticket = needs_ticket(wire, may_close);
	len = wire->link->memory->expose(wire->channel, &exposure);
	send->exposed = exposure.handle;
	if (len < 0 || (may_close && !can_cut_off(send)) ||
	    (exposure.has_ticket && !(send->ticket = ticket_issue(wire, request->id)).number)) {
		conceal(request);
		return -FI_EOPNOTSUPP;
	}
	return len;
}

void rndv_start(struct send *send)
{
	struct request *request = &send->op.request;
	size_t len = sizeof(struct rts);
	struct wire *wire = request->wire;
	int rkey_len;

	operation_start(&send->op, &rts_kind);
	send->exposed = NULL;
	send->has_lost_key = false;
	send->ticket = (struct ticket){ 0 };
	if (!request_take_id(request)) {
		request_end(request, &(struct weft_error){ .err = FI_ENOMEM });
		return;
	}
	rkey_len = expose(send);
	memcpy(request_body(request),
	       &(struct rts){ request->len, request->id, send->ticket.number, wire->generation },
	       len);
	len += rkey_len < 0 ? 0 : (size_t)rkey_len;
	output_frame(request,
		     operation_frame(&send->op, FRAME_RTS | (rkey_len < 0 ? 0 : FRAME_HAS_RKEY),
				     len),
		     len);
	credit_spend(wire, len);
	count_sent(wire, TRAFFIC_RENDEZVOUS, request->frame.control, request->len);
}

const struct iovec *rndv_exposed(struct weft_channel *channel, uint64_t id, size_t *count)
{
	struct request *request = request_find(channel->owner, id, REQUEST_AWAITS_MATCH);

	if (!request || operation_of(request)->is_cancelled)
		return NULL;
	*count = request->data_count;
	return request->data;
}

void rndv_on_fin(struct wire *wire, const struct frame *frame, const void *payload)
{
	struct request *request = request_find(wire, frame->word0, REQUEST_AWAITS_MATCH);

	if (!request || (frame->word1 && !operation_of(request)->is_cancelled)) {
		wire_violation(wire, "its FIN answers no RTS");
		return;
	}
	weft_list_unlink(&request->node);
	request_end(request, frame->word1 ? &cancelled : NULL);
}

static void send_rndv_piece(struct request *request)
{
	size_t left = request->len - request->offset;
	size_t most = weft_min(request->wire->link->piece_max, FRAME_LEN_MAX - 1); /* And a seal. */
	size_t len = weft_min(left, most);
	uint32_t flags = FRAME_DATA | (len == left ? send_ack_flag(operation_of(request)) : 0);

	output_frame(request,
		     (struct frame){ frame_control(flags, len), request->remote_id,
				     request->offset },
		     0);
	if (len && len == left)
		output_seal(request);
}

static void piece_written(struct request *request)
{
	if (request->offset < request->len)
		request_move(request, REQUEST_STREAMING);
	else
		send_written(request);
}

/* The receive cannot succeed until the last piece has come whole, with its seal intact. */
static void cancel_stream(struct request *request)
{
	bool is_last = request->offset + request->piece >= request->len;

	conceal(request);
	if (request->state == REQUEST_STREAMING) {
		weft_list_unlink(&request->node);
		await_match(request);
	} else if (request->state == REQUEST_SENDING && output_withdraw(request)) {
		await_match(request);
	} else if (request->state != REQUEST_SENDING ||
		   (is_last && !(request->frame.control & FRAME_SEALED))) {
		operation_await_outcome(operation_of(request));
		return;
	} else if (!output_void(request)) {
		return;
	}
	request->kind = &rts_kind;
	send_cancel(request);
	operation_report(operation_of(request), &cancelled);
}

static const struct request_kind stream_kind = {
	.role = ROLE_OPERATION,
	.shows_len = true,
	.ends_when_written = true,
	.next_piece = send_rndv_piece,
	.written = piece_written,
	.lose_channel = lose_key,
	.detach = operation_detach,
	.cancel = cancel_stream,
	.complete = complete_rndv_send,
};

void rndv_on_cts(struct wire *wire, const struct frame *frame, const void *payload)
{
	struct request *request = request_find(wire, frame->word0, REQUEST_AWAITS_MATCH);

	if (!request || (!frame->word1 && request->len) || frame->word1 > request->len ||
	    frame_len(frame->control) != sizeof(request->remote_id)) {
		wire_violation(wire, "its CTS answers no RTS");
		return;
	}
	if (operation_of(request)->is_cancelled) { /* The receiver has given up its copy. */
		conceal(request);
		operation_report(operation_of(request), &cancelled);
		return;
	}
	memcpy(&request->remote_id, payload, sizeof(request->remote_id));
	peer_of(wire)->msg->sends_cts |= request->len > 0;
	request->kind = &stream_kind;
	request->len = frame->word1;
	weft_list_unlink(&request->node);
	request_move(request, REQUEST_STREAMING);
	wire_schedule(wire);
}
