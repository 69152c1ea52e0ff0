/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The receiver's side of a rendezvous. If the RTS has a remote key, the link reads the data, the
 * receiver takes the message's ticket, and a FIN ends both ends. Otherwise, or if either of those
 * fails, a CTS asks the sender to stream the data. A CANCEL fails the receive in any state.
 */
#include "src/engine/msg/flow.h"
#include "src/engine/msg/ticket.h"

/* The link's copies. A ticket that is not shared takes the last two. */
enum step { READ_DATA = 1, SET_TAKEN = 2, READ_REVOKED = 4 };

/* The request's body holds the remote key, until a CTS or a FIN takes its place. */
struct rndv_recv {
	struct request request;
	struct receive *receive; /* NULL if the message is declined, or the context has closed. */
	struct envelope envelope;
	uint32_t ticket;
	uint8_t steps_left, copies_under_way;
	bool has_read, has_failed, is_cancelled;
	uint64_t revoked; /* What READ_REVOKED has found. */
	struct iovec words[2];
	struct request_copy copies[2]; /* The second is for READ_REVOKED. */
};

_Static_assert(sizeof(struct rndv_recv) <= REQUEST_SIZE, "a rendezvous must fit in a request");

static struct rndv_recv *rndv_recv_of(struct request *request)
{
	return weft_container_of(request, struct rndv_recv, request);
}

/* A read that crossed with a cancel may have brought what the sender stored there afterwards. */
static void clear_what_was_read(struct rndv_recv *recv)
{
	static const uint8_t zeros[1024];
	size_t len = recv->has_read ? recv->request.len : 0;

	for (size_t at = 0; at < len; at += sizeof(zeros))
		copy_to_user(recv->receive->iov, recv->receive->iov_count, at, zeros,
			     weft_min(sizeof(zeros), len - at));
}

/* The connection may end before word of a cancel comes. */
static void end_receive(struct request *request, const struct weft_error *error)
{
	struct rndv_recv *recv = rndv_recv_of(request);

	if (recv->receive && error && error->err != FI_ECANCELED)
		clear_what_was_read(recv);
	if (recv->receive)
		receive_end(recv->receive, &recv->envelope, error);
	recv->receive = NULL;
}

static void fail_cancelled(struct rndv_recv *recv)
{
	if (!recv->receive)
		return;
	clear_what_was_read(recv);
	receive_end_cancelled(recv->receive, &recv->envelope);
	recv->receive = NULL;
}

static void send_rndv_fin(struct request *request)
{
	bool is_cancelled = rndv_recv_of(request)->is_cancelled;

	if (is_cancelled)
		fail_cancelled(rndv_recv_of(request));
	end_receive(request, NULL);
	request_trace(request, is_cancelled ? "failed" : "done");
	request->kind = &control_kind;
	output_frame(request, (struct frame){ FRAME_FIN, request->remote_id, is_cancelled }, 0);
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
	if (rndv_recv_of(request)->is_cancelled)
		send_rndv_fin(request);
	else
		request_move(request, REQUEST_AWAITS_DATA);
}

static struct weft_copy describe_step(struct rndv_recv *recv, enum step step)
{
	struct request *request = &recv->request;

	if (step == SET_TAKEN) {
		recv->words[0] = (struct iovec){ &request->remote_id, sizeof(request->remote_id) };
		return ticket_copy(request->wire, recv->ticket, TICKET_SET_TAKEN, &recv->words[0]);
	}
	if (step == READ_REVOKED) {
		recv->words[1] = (struct iovec){ &recv->revoked, sizeof(recv->revoked) };
		return ticket_copy(request->wire, recv->ticket, TICKET_READ_REVOKED,
				   &recv->words[1]);
	}
	return (struct weft_copy){ .iov = recv->receive->iov,
				   .iov_count = recv->receive->iov_count,
				   .len = request->len,
				   .rkey = request_body(request),
				   .rkey_len = frame_len(recv->envelope.control) -
					       sizeof(struct rts),
				   .id = request->remote_id };
}

static void start_step(struct rndv_recv *recv, enum step step)
{
	struct request_copy *copy = &recv->copies[step == READ_REVOKED];
	struct wire *wire = recv->request.wire;

	copy->request = &recv->request;
	copy->copy = describe_step(recv, step);
	recv->steps_left &= (uint8_t)~step;
	recv->has_read |= step == READ_DATA;
	recv->has_failed = wire->link->memory->copy(wire->channel, &copy->copy);
	recv->copies_under_way += !recv->has_failed;
}

/*
 * The ticket is taken after the read, so that a receiver that stops in the middle holds up no
 * cancel. On a fragile link it is taken first, since the read must never find its key dead.
 */
static void start_copies(struct rndv_recv *recv)
{
	const struct weft_link_memory_ops *memory = recv->request.wire->link->memory;

	if (recv->steps_left == READ_DATA ||
	    (recv->steps_left & READ_DATA && !memory->is_fragile)) {
		start_step(recv, READ_DATA);
	} else if (recv->steps_left & SET_TAKEN) {
		start_step(recv, SET_TAKEN);
		if (memory->keeps_order && !recv->has_failed)
			start_step(recv, READ_REVOKED);
	} else {
		start_step(recv, READ_REVOKED);
	}
}

static bool has_shared_ticket(const struct rndv_recv *recv)
{
	return recv->ticket && tickets_are_shared(recv->request.wire);
}

static void resume_copies(struct request *request)
{
	struct rndv_recv *recv = rndv_recv_of(request);

	if (!recv->receive) {
		send_rndv_fin(request);
		return;
	}
	if (!has_shared_ticket(recv) ||
	    !ticket_is_revoked(request->wire, recv->ticket, request->remote_id))
		start_copies(recv);
	if (recv->copies_under_way)
		request_move(request, REQUEST_COPYING);
	else
		send_cts(request);
}

/* A revoked ticket leads to a CTS too: its sender may only have moved the data. */
static void end_copy(struct request *request, int err)
{
	struct rndv_recv *recv = rndv_recv_of(request);

	recv->has_failed |= err != 0;
	if (--recv->copies_under_way)
		return;
	weft_list_unlink(&request->node);
	if (recv->is_cancelled) {
		send_rndv_fin(request);
	} else if (recv->has_failed || recv->revoked == request->remote_id ||
		   (has_shared_ticket(recv) &&
		    !ticket_take(request->wire, recv->ticket, request->remote_id))) {
		send_cts(request);
	} else if (recv->steps_left) {
		request_move(request, REQUEST_DEFERRED);
	} else {
		traffic_count(&request->wire->route->copied, request->len);
		send_rndv_fin(request);
	}
}

static void lose_copies(struct request *request)
{
	struct rndv_recv *recv = rndv_recv_of(request);

	if (request->state != REQUEST_DEFERRED && request->state != REQUEST_COPYING)
		return;
	weft_list_unlink(&request->node);
	if (recv->is_cancelled || !recv->receive)
		send_rndv_fin(request);
	else
		send_cts(request);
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
	.resume = resume_copies,
	.copied = end_copy,
	.lose_channel = lose_copies,
	.detach = detach_receive,
	.complete = end_receive,
};

static void plan_copies(struct rndv_recv *recv, uint32_t ticket, const void *rkey)
{
	struct request *request = &recv->request;

	weft_copy(request_body(request), rkey,
		  frame_len(recv->envelope.control) - sizeof(struct rts));
	recv->ticket = ticket;
	recv->steps_left = READ_DATA;
	if (ticket && !has_shared_ticket(recv))
		recv->steps_left |= SET_TAKEN | READ_REVOKED;
	recv->copies_under_way = 0;
	recv->revoked = ~request->remote_id;
	request_move(request, REQUEST_DEFERRED);
}

bool rndv_accept(const struct envelope *envelope, const void *payload, struct receive *receive)
{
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
	recv->has_read = false;
	recv->is_cancelled = false;
	/* An empty message is asked for too, as its receive must not succeed behind a cancel. */
	if (!receive || (!request->len && envelope->len))
		send_rndv_fin(request);
	else if (request->len && envelope->control & FRAME_HAS_RKEY && wire->link->memory &&
		 wire_has_channel_of(wire, rts.generation) && ticket_is_valid(wire, rts.ticket))
		plan_copies(recv, rts.ticket, (const char *)payload + sizeof(rts));
	else
		send_cts(request);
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
	count_received(wire, TRAFFIC_RENDEZVOUS, frame->control, envelope.len);
	credit_charge(wire, len);
	flow_consider_growth(peer_of(wire), envelope.len);
}

static struct request *find_matched(struct wire *wire, uint64_t id)
{
	struct weft_list *lists[] = { &wire->requests.deferred, &wire->requests.frames,
				      &wire->requests.waiting };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(lists); i++)
		weft_list_for_each(node, lists[i])
			if (request_of(node)->kind == &recv_kind &&
			    request_of(node)->remote_id == id)
				return request_of(node);
	return NULL;
}

/* A request whose copy or CTS is under way sends its FIN when that is over. */
static void cancel_matched(struct request *request)
{
	rndv_recv_of(request)->is_cancelled = true;
	if (request->state == REQUEST_COPYING || request->state == REQUEST_SENDING)
		return;
	weft_list_unlink(&request->node);
	send_rndv_fin(request);
	wire_schedule(request->wire);
}

/* If the message is nowhere, its FIN is on the way. */
void rndv_on_cancel(struct wire *wire, const struct frame *frame, const void *payload)
{
	struct peer *peer = peer_of(wire);
	struct request *request = find_matched(wire, frame->word0);
	struct unexpected *unexpected;

	if (request) {
		cancel_matched(request);
		return;
	}
	unexpected = unexpected_find_rts(msg_rx_named(peer, frame->word1), peer,
					 frame->control & FRAME_TAGGED, frame->word0);
	if (!unexpected)
		return;
	unexpected_cancel(unexpected);
	if (!output_control(wire, (struct frame){ FRAME_FIN, frame->word0, true }, NULL))
		wire_fail(wire, FI_ENOMEM, "no memory to answer its cancel");
}
