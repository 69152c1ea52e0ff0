/* SPDX-License-Identifier: BSD-2-Clause */
/* Receives: posting, peeking, claiming, discarding, cancelling and ending them. */
#include "src/engine/recv.h"
#include "util/av/av.h"

void recv_report(const struct envelope *envelope, struct fi_cq_tagged_entry entry,
		 const struct weft_error *error)
{
	struct station *station = envelope->station;
	struct peer *peer = envelope->peer;
	struct weft_completion completion = { entry, peer ? recv_source(peer) : FI_ADDR_NOTAVAIL };

	if (station->portal->role == WEFT_ROLE_SHARED_RX && station->portal->muted)
		return;
	if (!station->portal->rx.cq) /* A shared context, and no message has named an endpoint. */
		station = station_or_member(station);
	completion.entry.flags |= recv_data_flag(envelope->control);
	completion.entry.data = envelope->data;
	completion.entry.tag = envelope->tag;
	if (error || !peer || entry.flags & FI_PEEK)
		weft_portal_complete(station->portal, &completion, error);
	else
		weft_portal_complete_from(station->portal, &completion, &peer->addr);
}

static void report_op(const struct weft_op *op, const struct envelope *envelope,
		      const struct weft_error *error)
{
	recv_report(envelope,
		    (struct fi_cq_tagged_entry){ op->context, op->flags, envelope->len, NULL, 0,
						 0 },
		    error);
}

static void receive_free(struct station *station, struct receive *receive)
{
	weft_pool_put(recv_pool(station->inbox, receive->iov_count), receive);
}

void recv_end(struct receive *receive, const struct envelope *envelope,
	      const struct weft_error *error)
{
	size_t len = error ? 0 : weft_min(receive->len, envelope->len);
	struct weft_error truncated = { .err = FI_ETRUNC, .olen = envelope->len - len };
	struct fi_cq_tagged_entry entry = { receive->context, receive->flags, len, NULL, 0, 0 };

	if (!error && truncated.olen)
		error = &truncated;
	if (receive->flags & FI_MULTI_RECV)
		multi_end_part(receive, envelope, entry, error);
	else
		recv_report(envelope, entry, error);
	receive_free(envelope->station, receive);
}

static void withdraw(struct station *station, struct match_queue *posted, struct receive *receive,
		     const struct weft_error *error)
{
	struct envelope envelope = { .peer = receive->source,
				     .station = station,
				     .tag = receive->match.tag };

	if (receive->flags & FI_MULTI_RECV) {
		multi_retire(receive, station, error);
	} else {
		recv_dequeue(posted, receive);
		recv_end(receive, &envelope, error);
	}
	if (envelope.peer)
		peer_schedule(envelope.peer); /* Nothing may need it now. */
}

void recv_fail_posted(struct station *station, struct peer *peer, const struct weft_error *error)
{
	for (size_t tagged = 0; tagged < 2; tagged++) {
		struct match_queue *posted = &station->inbox->posted[tagged];

		weft_list_for_each(node, &posted->entries) {
			struct receive *receive = receive_of(match_entry_of(node));

			if (peer && !peer->directed)
				return;
			if (!peer || receive->source == peer)
				withdraw(station, posted, receive, error);
		}
	}
}

/* Search from both ends at once: programs cancel their oldest receives, or their newest. */
static struct receive *find_by_context(struct match_queue *posted, const void *context)
{
	struct weft_list *front = posted->entries.next, *back = posted->entries.prev;

	for (; front != &posted->entries; front = front->next, back = back->prev) {
		if (receive_of(match_entry_of(front))->context == context)
			return receive_of(match_entry_of(front));
		if (receive_of(match_entry_of(back))->context == context)
			return receive_of(match_entry_of(back));
		if (front == back || front->next == back)
			break;
	}
	return NULL;
}

void recv_cancel(void *impl, struct weft_portal *portal, void *context)
{
	struct station *station = portal->state;

	for (size_t tagged = 0; station && tagged < 2; tagged++) {
		struct match_queue *posted = &station->inbox->posted[tagged];
		struct receive *receive = find_by_context(posted, context);

		if (receive) {
			withdraw(station, posted, receive,
				 &(struct weft_error){ .err = FI_ECANCELED });
			return;
		}
	}
}

struct receive *recv_take(const struct envelope *envelope)
{
	struct inbox *inbox = envelope->station->inbox;
	struct match_queue *posted = &inbox->posted[!!(envelope->control & FRAME_TAGGED)];
	struct receive *receive = NULL;
	struct match_entry *entry;

	while (!receive &&
	       (entry = match_find_receive(posted, envelope->tag, envelope->peer->key))) {
		receive = receive_of(entry);
		if (receive->flags & FI_MULTI_RECV)
			receive = multi_take_part(receive, envelope);
		else
			recv_dequeue(posted, receive);
	}
	return receive;
}

void recv_on_message(const struct envelope *envelope, const void *payload)
{
	struct peer *peer = envelope->peer;
	struct receive *receive = recv_take(envelope);
	struct sink *sink = &peer->sink;

	if (receive && payload) {
		weft_iov_scatter(receive->iov, receive->iov_count, 0, payload, envelope->len);
		recv_end(receive, envelope, NULL);
	} else if (receive) {
		sink->receive = receive;
		input_begin_sink(peer, receive->iov, receive->iov_count, 0);
	} else if (payload) {
		store_add(envelope, payload);
	} else if ((sink->stored = store_add(envelope, NULL))) {
		sink->stored_iov = (struct iovec){ sink->stored->payload, envelope->len };
		input_begin_sink(peer, &sink->stored_iov, 1, 0);
	}
	tally_message(peer->route->received, TRAFFIC_EAGER, envelope->control, envelope->len);
	flow_charge(peer, envelope->len);
}

static struct receive *receive_new(struct station *station, const struct weft_op *op)
{
	struct receive *receive = weft_pool_get(recv_pool(station->inbox, op->iov_count));

	if (!receive)
		return NULL;
	receive->context = op->context;
	receive->flags = op->flags;
	receive->len = op->len;
	receive->iov_count = op->iov_count;
	receive->iov[0] = (struct iovec){ 0 };
	weft_copy(receive->iov, op->iov, op->iov_count * sizeof(*op->iov));
	return receive;
}

/* A stored message may still be arriving. Then the rest of it goes to @receive, or nowhere. */
static void take_eager(struct stored *stored, struct receive *receive)
{
	struct peer *peer = stored->envelope.peer;
	bool arriving = peer->sink.stored == stored;

	if (receive)
		weft_iov_scatter(receive->iov, receive->iov_count, 0, stored->payload,
				 arriving ? peer->sink.offset : stored->envelope.len);
	if (arriving) {
		peer->sink.stored = NULL;
		peer->sink.receive = receive;
		input_begin_sink(peer, receive ? receive->iov : NULL,
				 receive ? receive->iov_count : 0, peer->sink.offset);
	} else if (receive) {
		recv_end(receive, &stored->envelope, NULL);
	}
}

/* The rest of this message was still with the sender when the connection broke. */
static void take_lost(struct stored *stored, struct receive *receive)
{
	char cause[WEFT_ERR_DATA_MAX];

	if (!receive)
		return;
	peer_explain(stored->envelope.peer, FI_ECONNRESET, "it went away in mid-message", cause);
	recv_end(receive, &stored->envelope,
		 &(struct weft_error){ .err = FI_ECONNRESET, .cause = cause });
}

/*
 * Give a stored message to @receive, or with NULL discard it and report that for @op. Without
 * memory, return false with nothing changed.
 */
static bool give_stored(struct match_queue *queue, struct stored *stored, struct receive *receive,
			const struct weft_op *op)
{
	struct envelope *envelope = &stored->envelope;
	struct engine *engine = envelope->peer->engine;
	bool offered = frame_kind(envelope->control) == FRAME_OFFER;
	bool connected = envelope->peer->state == PEER_CONNECTED &&
			 envelope->connection == envelope->peer->connections;
	bool serve = offered || !weft_list_empty(&engine->starved);

	if (!envelope->connection || (offered && !connected))
		take_lost(stored, receive);
	else if (!offered)
		take_eager(stored, receive);
	else if (!rendezvous_accept(envelope, stored->payload, receive))
		return false;
	if (!receive)
		report_op(op, envelope, NULL);
	match_remove(queue, &stored->match);
	store_free(stored);
	if (serve) /* The sender waits, and the application may not call again for a long time. */
		engine_serve(engine);
	if (engine->ep != op->portal->ep)
		weft_worker_keep_armed(&engine->ep->worker);
	return true;
}

static int take_stored(struct station *station, struct match_queue *queue, struct stored *stored,
		       const struct weft_op *op)
{
	struct receive *receive = op->flags & FI_DISCARD ? NULL : receive_new(station, op);

	if (!receive && !(op->flags & FI_DISCARD))
		return -FI_ENOMEM;
	if (give_stored(queue, stored, receive, op))
		return 0;
	if (receive)
		receive_free(station, receive);
	return -FI_ENOMEM;
}

/* Misses fill the CQ, and reading a CQ that is not empty makes little progress. */
static void tell_engine_of_miss(struct engine *engine, const struct weft_op *op,
				const struct peer *source)
{
	if (weft_unlikely(!weft_list_empty(&engine->starved))) {
		flow_on_miss(engine, op, source);
		engine_serve(engine);
		weft_worker_keep_armed(&engine->ep->worker);
	}
	if (op->flags & FI_PEEK)
		weft_worker_progress_locked(&engine->ep->worker);
}

/* A receive or a peek has found no message. That concerns each endpoint that fills the inbox. */
static void tell_of_miss(struct station *station, const struct weft_op *op,
			 const struct peer *source)
{
	tell_engine_of_miss(station->engine, op, source);
	weft_list_for_each(node, &station->own.members) {
		struct engine *engine = weft_container_of(node, struct station, member)->engine;

		if (engine != station->engine)
			tell_engine_of_miss(engine, op, source);
	}
}

/*
 * MPICH's collectives probe any source until one has a message, and then receive from any source.
 * A rank's messages to itself bypass OFI, win that receive, and are found by the probe only after a
 * miss has made MPICH poll. So each such loop starts with a miss. A program's own probes have the
 * lowest bit of the context clear.
 */
static bool must_miss(struct station *station, const struct weft_op *op, const struct peer *source)
{
	const uint64_t mpich_tag_format = UINT64_C(0xc000007fffffff), collective = UINT64_C(1)
										   << 31;

	return !source && op->tag & collective && op->tag != station->missed_tag &&
	       weft_portal_info(op->portal)->ep_attr->mem_tag_format == mpich_tag_format;
}

/* It reports what earlier progress has brought, and what an endpoint has sent to itself. */
static int peek(struct station *station, const struct weft_op *op, struct peer *source)
{
	struct match_queue *queue = &station->inbox->stored[true];
	struct stored *stored;

	self_deliver(station->engine);
	weft_list_for_each(node, &station->own.members)
		self_deliver(weft_container_of(node, struct station, member)->engine);
	stored = must_miss(station, op, source) ? NULL : store_find(station, op, source);
	station->missed_tag = stored ? 0 : op->tag;
	if (!stored) {
		report_op(op, &(struct envelope){ .station = station, .tag = op->tag },
			  &(struct weft_error){ .err = FI_ENOMSG });
		tell_of_miss(station, op, source);
		return 0;
	}
	if (op->flags & FI_DISCARD)
		return take_stored(station, queue, stored, op);
	if (op->flags & FI_CLAIM) {
		match_remove(queue, &stored->match);
		match_append(&station->inbox->claimed, &stored->match, (uintptr_t)op->context, 0,
			     NULL);
	}
	report_op(op, &stored->envelope, NULL);
	return 0;
}

/* By the context alone: Open MPI passes address 0 here, whoever the sender was. */
static int take_claimed(struct station *station, const struct weft_op *op)
{
	struct match_queue *claimed = &station->inbox->claimed;
	struct match_entry *entry = match_find_message(claimed, (uintptr_t)op->context, 0, NULL);

	if (!entry)
		return weft_refuse(&op->portal->ep->data_log, FI_EINVAL,
				   "FI_CLAIM: no message was claimed with this context");
	return take_stored(station, claimed, weft_container_of(entry, struct stored, match), op);
}

/* A new multi-receive buffer takes the stored messages in order, until it is full. */
static void fill_buffer(struct station *station, struct receive *buffer, const struct weft_op *op)
{
	struct multi *multi = buffer->multi;
	struct stored *stored;

	multi_hold(multi);
	while (multi_is_posted(multi) && (stored = store_find(station, op, buffer->source))) {
		struct envelope envelope = stored->envelope;
		struct receive *part = multi_take_part(buffer, &envelope);

		if (!part || give_stored(&station->inbox->stored[false], stored, part, op))
			continue;
		/* The message stays, and no later one may get there first. */
		if (multi_is_posted(multi))
			multi_retire(buffer, station, &(struct weft_error){ .err = FI_ENOMEM });
		receive_free(station, part);
		multi_put(multi, station);
	}
	if (station->ended && multi_is_posted(multi))
		multi_retire(buffer, station, &(struct weft_error){ .err = FI_ECANCELED });
	multi_put(multi, station);
}

static int enqueue(struct station *station, const struct weft_op *op, struct peer *source)
{
	struct receive *receive = receive_new(station, op);
	bool multi = op->flags & FI_MULTI_RECV;

	if (!receive)
		return -FI_ENOMEM;
	if (multi && !multi_open(receive, op->portal->min_multi_recv)) {
		receive_free(station, receive);
		return -FI_ENOMEM;
	}
	recv_enqueue(&station->inbox->posted[!!(op->flags & FI_TAGGED)], receive, op->tag,
		     op->ignore, source);
	if (source && source->state == PEER_IDLE)
		connect_watch(source);
	if (multi)
		fill_buffer(station, receive, op);
	tell_of_miss(station, op, source);
	if (source && source->state == PEER_DIAL_DUE) {
		struct engine *engine = source->engine;

		engine_serve(engine);
		weft_worker_keep_armed(&engine->ep->worker);
	}
	return 0;
}

/* On a shared context, the first of its endpoints knows the address, and watches over the peer. */
static int find_source(struct station *station, fi_addr_t addr, struct peer **source)
{
	struct engine *engine = station_or_member(station)->engine;

	if (!engine->stations)
		return weft_refuse(
			&engine->ep->data_log, FI_ENOAV,
			"a directed receive needs an enabled endpoint on the shared context");
	weft_av_split(engine->ep->av, &addr);
	return peer_at(engine, addr, source);
}

int recv_post(void *impl, const struct weft_op *op)
{
	struct station *station = op->portal->state;
	struct peer *source = NULL;
	struct stored *stored;
	int ret;

	if ((op->flags & (FI_CLAIM | FI_PEEK)) == FI_CLAIM)
		return take_claimed(station, op);
	ret = op->addr == FI_ADDR_UNSPEC ? 0 : find_source(station, op->addr, &source);
	if (ret)
		return ret;
	if (op->flags & FI_PEEK)
		return peek(station, op, source);
	stored = store_find(station, op, source);
	if (!stored && station->ended)
		return weft_refuse(&op->portal->ep->data_log, FI_ENOTCONN,
				   "the connection has ended");
	if (!stored || op->flags & FI_MULTI_RECV)
		return enqueue(station, op, source);
	return take_stored(station, &station->inbox->stored[!!(op->flags & FI_TAGGED)], stored, op);
}
