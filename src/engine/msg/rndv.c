/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Rendezvous. The sender sends an RTS, and the data stays with it until a receive matches. If the
 * RTS has a remote key, the receiver has its link read the data, and sends a FIN. Otherwise, or if
 * that read fails, it sends a CTS, and the sender streams the data in frames.
 *
 *   sender    rts_kind, until a FIN ends it or a CTS makes it stream_kind
 *   receiver  recv_kind: deferred, copying, then the FIN; or the CTS, then awaiting data
 */
#include "src/engine/msg/flow.h"
#include "src/engine/msg/send.h"

/* The sender. */

static void complete_rndv_send(struct request *request, const struct weft_error *error)
{
	wire_conceal(request->wire, &send_of(request)->exposed, false);
	operation_complete(request, error);
}

static void await_match(struct request *request)
{
	request_move(request, REQUEST_AWAITS_MATCH);
}

/* The receiver's read then fails, and it sends a CTS. */
static bool detach_rts(struct request *request)
{
	wire_conceal(request->wire, &send_of(request)->exposed, true);
	return operation_detach(request);
}

static const struct request_kind rts_kind = {
	.role = ROLE_OPERATION,
	.written = await_match,
	.detach = detach_rts,
	.complete = complete_rndv_send,
};

void rndv_start(struct send *send)
{
	struct request *request = &send->op.request;
	size_t len = sizeof(struct rts);
	struct wire *wire = request->wire;
	struct weft_exposure exposure = { .iov = request->data,
					  .iov_count = request->data_count,
					  .revocable = request->portal->role ==
						       WEFT_ROLE_TX_CONTEXT,
					  .rkey = request_body(request) + len,
					  .rkey_max = WEFT_RKEY_MAX };
	int rkey_len = -1;

	operation_start(&send->op, &rts_kind);
	send->exposed = NULL;
	if (!request_take_id(request)) {
		request_end(request, &(struct weft_error){ .err = FI_ENOMEM });
		return;
	}
	memcpy(request_body(request), &(struct rts){ request->len, request->id }, len);
	if (wire->link->memory && request->len)
		rkey_len = wire->link->memory->expose(wire->channel, &exposure);
	send->exposed = exposure.handle;
	if (exposure.revocable && rkey_len > 0 && !exposure.handle) /* It could not be revoked. */
		rkey_len = -1;
	len += rkey_len < 0 ? 0 : (size_t)rkey_len;
	output_frame(request,
		     operation_frame(&send->op, FRAME_RTS | (rkey_len < 0 ? 0 : FRAME_HAS_RKEY),
				     len),
		     len);
	credit_spend(wire, len);
	count_message(wire->route->sent, TRAFFIC_RENDEZVOUS, request->frame.control, request->len);
}

const struct iovec *rndv_exposed(struct weft_channel *channel, uint64_t id, size_t *count)
{
	struct request *request = request_find(channel->owner, id, REQUEST_AWAITS_MATCH);

	if (!request)
		return NULL;
	*count = request->data_count;
	return request->data;
}

void rndv_on_fin(struct wire *wire, const struct frame *frame, const void *payload)
{
	struct request *request = request_find(wire, frame->word0, REQUEST_AWAITS_MATCH);

	if (!request) {
		wire_violation(wire, "its FIN answers no RTS");
		return;
	}
	weft_list_unlink(&request->node);
	request_end(request, NULL);
}

static void send_rndv_piece(struct request *request)
{
	size_t left = request->len - request->offset;
	size_t len = weft_min(left, request->wire->link->piece_max);
	uint32_t flags = FRAME_DATA | (len == left ? send_ack_flag(operation_of(request)) : 0);

	output_frame(request,
		     (struct frame){ frame_control(flags, len), request->remote_id,
				     request->offset },
		     0);
}

static void piece_written(struct request *request)
{
	if (request->offset < request->len)
		request_move(request, REQUEST_STREAMING);
	else
		send_written(request);
}

static const struct request_kind stream_kind = {
	.role = ROLE_OPERATION,
	.shows_len = true,
	.ends_when_written = true,
	.next_piece = send_rndv_piece,
	.written = piece_written,
	.detach = operation_detach,
	.complete = complete_rndv_send,
};

void rndv_on_cts(struct wire *wire, const struct frame *frame, const void *payload)
{
	struct request *request = request_find(wire, frame->word0, REQUEST_AWAITS_MATCH);

	if (!request || !frame->word1 || frame->word1 > request->len ||
	    frame_len(frame->control) != sizeof(request->remote_id)) {
		wire_violation(wire, "its CTS answers no RTS");
		return;
	}
	memcpy(&request->remote_id, payload, sizeof(request->remote_id));
	peer_of(wire)->msg->sends_cts = true;
	request->kind = &stream_kind;
	request->len = frame->word1;
	weft_list_unlink(&request->node);
	request_move(request, REQUEST_STREAMING);
	wire_schedule(wire);
}

/* The receiver. */

struct rndv_recv {
	struct request request;
	struct receive *receive; /* NULL if the message is declined, or the context has closed. */
	struct envelope envelope;
	struct request_copy copy;
	uint8_t rkey[WEFT_RKEY_MAX];
};

_Static_assert(sizeof(struct rndv_recv) <= REQUEST_SIZE, "a rendezvous must fit in a request");

static struct rndv_recv *rndv_recv_of(struct request *request)
{
	return weft_container_of(request, struct rndv_recv, request);
}

static void end_receive(struct request *request, const struct weft_error *error)
{
	struct rndv_recv *recv = rndv_recv_of(request);

	if (recv->receive)
		receive_end(recv->receive, &recv->envelope, error);
	recv->receive = NULL;
}

static void send_rndv_fin(struct request *request)
{
	end_receive(request, NULL);
	request_trace(request, "done");
	request->kind = &control_kind;
	output_frame(request, (struct frame){ FRAME_FIN, request->remote_id, 0 }, 0);
}

static void send_cts(struct request *request)
{
	memcpy(request_body(request), &request->id, sizeof(request->id));
	output_frame(request,
		     (struct frame){ frame_control(FRAME_CTS, sizeof(request->id)),
				     request->remote_id, request->len },
		     sizeof(request->id));
}

/* input_on_data() places the pieces, and ends the request with the last. */
static void await_data(struct request *request)
{
	struct receive *receive = rndv_recv_of(request)->receive;

	request->data = receive ? receive->iov : NULL;
	request->data_count = receive ? receive->iov_count : 0;
	request_move(request, REQUEST_AWAITS_DATA);
}

static void start_read(struct request *request)
{
	struct rndv_recv *recv = rndv_recv_of(request);
	struct wire *wire = request->wire;

	if (!recv->receive)
		send_rndv_fin(request);
	else if (wire->link->memory->copy(wire->channel, &recv->copy.copy))
		send_cts(request);
	else
		request_move(request, REQUEST_COPYING);
}

static void end_read(struct request *request, int err)
{
	weft_list_unlink(&request->node);
	if (err) {
		send_cts(request);
	} else {
		traffic_count(&request->wire->route->copied, request->len);
		send_rndv_fin(request);
	}
}

static bool detach_receive(struct request *request)
{
	if (request->state == REQUEST_COPYING)
		return false;
	end_receive(request, &(struct weft_error){ .err = FI_ECANCELED });
	return true;
}

static const struct request_kind recv_kind = {
	.role = ROLE_RECEIVE,
	.shows_len = true,
	.written = await_data,
	.resume = start_read,
	.copied = end_read,
	.detach = detach_receive,
	.complete = end_receive,
};

bool rndv_accept(const struct envelope *envelope, const void *payload, struct receive *receive)
{
	size_t rkey_len = frame_len(envelope->control) - sizeof(struct rts);
	struct wire *wire = &envelope->peer->wire;
	struct rndv_recv *recv = request_new(wire, &recv_kind);
	struct request *request;
	struct rts rts;

	if (!recv)
		return false;
	request = &recv->request;
	if (!request_take_id(request)) {
		request_free(request);
		return false;
	}
	memcpy(&rts, payload, sizeof(rts));
	request->remote_id = rts.id;
	request->len = receive ? weft_min(receive->len, envelope->len) : 0;
	request->portal = envelope->rx->context.portal;
	request->tag_or_key = envelope->tag;
	recv->receive = receive;
	recv->envelope = *envelope;
	if (!request->len) {
		send_rndv_fin(request);
	} else if (envelope->control & FRAME_HAS_RKEY && wire->link->memory) {
		memcpy(recv->rkey, (const char *)payload + sizeof(rts), rkey_len);
		recv->copy.request = request;
		recv->copy.copy = (struct weft_copy){ .iov = receive->iov,
						      .iov_count = receive->iov_count,
						      .len = request->len,
						      .rkey = recv->rkey,
						      .rkey_len = rkey_len,
						      .id = rts.id };
		request_move(request, REQUEST_DEFERRED);
	} else {
		send_cts(request);
	}
	wire_schedule(wire);
	return true;
}

void rndv_on_rts(struct wire *wire, const struct frame *frame, const void *payload)
{
	struct envelope envelope = envelope_of(peer_of(wire), frame, 0);
	size_t len = frame_len(frame->control);
	struct receive *receive;

	if (len < sizeof(struct rts) || len > BODY_MAX) {
		wire_violation(wire, "its RTS has a wrong length");
		return;
	}
	memcpy(&envelope.len, (const char *)payload + offsetof(struct rts, len),
	       sizeof(envelope.len));
	receive = receive_take(&envelope);
	if (!receive) {
		unexpected_add(&envelope, payload);
	} else if (!rndv_accept(&envelope, payload, receive)) {
		receive_end(receive, &envelope, &(struct weft_error){ .err = FI_ENOMEM });
		wire_fail(wire, FI_ENOMEM, "no memory to answer its RTS");
	}
	count_message(wire->route->received, TRAFFIC_RENDEZVOUS, frame->control, envelope.len);
	credit_charge(wire, len);
	flow_consider_growth(peer_of(wire), envelope.len);
}
