/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A wire's life, and the choice of what goes out next. Control frames join the queue of frames at
 * once. Operations start, and one piece of bulk data is added, only when that queue is empty, so no
 * reply waits behind much data, or behind a send that lacks credit.
 */
#include "src/engine/wire/request.h"

#define BATCH_FRAMES 256
/* Refills of the queue in one flush. After that, input and other peers have their turn. */
#define ROUNDS_MAX 16

void wire_init(struct wire *wire, struct wire_ep *ep)
{
	wire->ep = ep;
	wire->out.rx_count = 1;
	weft_list_init(&wire->requests.queued);
	weft_list_init(&wire->requests.frames);
	weft_list_init(&wire->requests.bulk);
	weft_list_init(&wire->requests.deferred);
	weft_list_init(&wire->requests.waiting);
	weft_list_init(&wire->requests.unacked);
	weft_list_init(&wire->requests.settling);
	weft_list_init(&wire->requests.lending);
	weft_list_init(&wire->credit.starved);
	weft_list_init(&wire->due);
}

void wire_set_channel(struct wire *wire, struct route *route, struct weft_channel *channel)
{
	wire->route = route;
	wire->link = route->link->ops;
	wire->send = wire->link->frames ? wire->link->frames->send : NULL;
	wire->channel = channel;
	if (channel)
		channel->owner = wire;
}

void wire_settle_counts(struct wire *wire)
{
	for (size_t tagged = 0; tagged < 2; tagged++) {
		struct traffic_counter *fast = &wire->sent_fast[tagged];

		if (!fast->messages)
			continue;
		wire->route->sent[TRAFFIC_EAGER + tagged].messages += fast->messages;
		wire->route->sent[TRAFFIC_EAGER + tagged].bytes += fast->bytes;
		wire->sent.messages += fast->messages;
		wire->sent.bytes += fast->bytes;
		*fast = (struct traffic_counter){ 0 };
	}
}

static void end_channel(struct wire *wire)
{
	wire_settle_counts(wire);
	if (wire->channel) {
		operation_end_settled(wire);
		wire->link->disconnect(wire->channel);
	}
	wire->channel = NULL;
	wire->fast_limit = 0;
	wire->partial_len = 0;
	free(wire->partial);
	wire->partial = NULL;
}

/* The sends that the link has settled complete, as they would have if nothing were borrowed. */
void wire_lose_channel(struct wire *wire)
{
	struct weft_list *lists[] = ALL_LISTS(wire->requests);

	weft_list_for_each(node, &wire->requests.settling)
		request_reclaim(request_of(node));
	wire->resend->peer_timeout = wire->channel->peer_timeout;
	resend_lose_channel(wire->resend);
	end_channel(wire);
	wire->out.blocked = true;
	weft_list_for_each(node, &wire->requests.settling)
		request_of(node)->settled_at = UINT64_MAX;
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(lists); i++)
		weft_list_for_each(node, lists[i])
			if (request_of(node)->kind->lose_channel)
				request_of(node)->kind->lose_channel(request_of(node));
}

void wire_disconnect(struct wire *wire)
{
	if (wire->resend &&
	    output_is_owed(wire)) /* An inject counts as sent before it is written. */
		wire->resend->promised = UINT64_MAX;
	resend_stop(wire);
	end_channel(wire);
	weft_list_for_each(node, &wire->requests.frames) {
		if (request_of(node)->kind == &control_kind) {
			weft_list_unlink(node);
			request_free(request_of(node));
		}
	}
	credit_close(wire);
	weft_timer_stop(wire_loop(wire), &wire->patience);
	wire->generation = 0;
	output_forget_held(wire);
	wire->out.offset = 0;
	wire->out.rx_index = 0;
	wire->out.acks_due = 0;
	wire->out.blocked = false;
}

void wire_resume_deferred(struct wire *wire)
{
	while (!weft_list_empty(&wire->requests.deferred)) {
		struct request *request = request_of(weft_list_pop(&wire->requests.deferred));

		request->kind->resume(request);
	}
}

static void add_replies(struct wire *wire)
{
	struct output *out = &wire->out;

	/* With no frame before it, an acknowledgement needs no request. */
	if (out->acks_due && wire->send && weft_list_empty(&wire->requests.frames) &&
	    wire->send(wire->channel, FRAME_ACK, out->acks_due, 0, NULL, 0))
		out->acks_due = 0;
	if (out->acks_due &&
	    output_control(wire, (struct frame){ FRAME_ACK, out->acks_due, 0 }, NULL))
		out->acks_due = 0;
	if (wire->credit.refill_due)
		wire->ep->handlers->refill(wire);
}

static bool advance(struct request *request)
{
	if (request->state != REQUEST_QUEUED ||
	    operation_of(request)->rx_index < request->wire->out.rx_count)
		return request->kind->advance(request);
	operation_dequeue(operation_of(request));
	request_fail(request, FI_EINVAL, "it has no receive context of that number");
	return true;
}

/* Return whether any operation left the queue. One that fails, or is copied, makes no frame. */
static bool start_operations(struct wire *wire)
{
	size_t started = 0, bytes = 0;

	weft_list_for_each(node, &wire->requests.queued) {
		size_t len = request_of(node)->len, limit = wire->credit.our_eager_limit;

		if (started == BATCH_FRAMES || bytes >= wire->link->piece_max ||
		    !advance(request_of(node)))
			break;
		started++;
		/* A longer operation begins with a short frame, which may share a write. */
		bytes += len <= limit ? len : wire->link->gather ? 0 : limit;
	}
	return started;
}

static void add_piece(struct wire *wire)
{
	struct request *request;

	if (weft_list_empty(&wire->requests.bulk))
		return;
	if (wire->out.bulk_must_yield) {
		wire->out.bulk_must_yield = false;
		return;
	}
	request = request_of(weft_list_pop(&wire->requests.bulk));
	wire->ep->steps++;
	request->kind->next_piece(request);
}

bool wire_has_reached_host(struct wire *wire)
{
	if (!wire->channel || wire->out.blocked || wire->channel->silent_since)
		return false;
	wire->channel->expendable = 0;
	return !wire->link->flushed || wire->link->flushed(wire->channel);
}

bool wire_has_output(const struct wire *wire)
{
	const struct requests *requests = &wire->requests;

	return !weft_list_empty(&requests->frames) || !weft_list_empty(&requests->bulk) ||
	       (!weft_list_empty(&requests->queued) && !wire->credit.our_blocked.cost) ||
	       wire->out.acks_due || wire->credit.refill_due;
}

static WEFT_NOINLINE void flush_resend(struct wire *wire)
{
	resend_flush(wire);
	operation_end_settled(wire);
	if (wire->has_news || wire->phase == WIRE_FAILED ||
	    (wire->resend->is_parked && wire_has_output(wire)))
		wire_schedule(wire);
}

void wire_flush(struct wire *wire)
{
	struct requests *requests = &wire->requests;
	bool is_open = wire->phase == WIRE_OPEN, more;
	struct output *out = &wire->out;

	out->short_of_memory = false;
	if (!out->blocked) /* Else later replies will cover these, and memory stays bounded. */
		add_replies(wire);
	if (!weft_list_empty(&requests->frames))
		output_drain(wire);
	if (!weft_list_empty(&requests->settling))
		operation_end_settled(wire);
	more = is_open && !(weft_list_empty(&requests->queued) && weft_list_empty(&requests->bulk));
	for (int round = 0; more && !out->blocked && round < ROUNDS_MAX; round++) {
		more = start_operations(wire);
		add_piece(wire);
		more |= !weft_list_empty(&requests->frames);
		output_drain(wire);
	}
	weft_list_remove(&wire->due);
	if (wire->resend)
		flush_resend(wire);
	if (!weft_list_empty(&requests->deferred) || out->short_of_memory ||
	    (!out->blocked && (more || out->acks_due || wire->credit.refill_due ||
			       (is_open && !weft_list_empty(&requests->bulk)))))
		wire_schedule(wire);
	wire->fast_limit = 0;
	if (is_open && wire->send && !out->blocked && !out->unreported &&
	    weft_list_empty(&requests->queued) && !out->rx_index && !requests->ordering)
		wire->fast_limit =
			weft_min(wire->link->frames->send_max, wire->credit.our_eager_limit) + 1;
}
