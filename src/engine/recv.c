/* SPDX-License-Identifier: BSD-2-Clause */
/* Receives: posting, peeking, claiming, discarding, cancelling and ending them. */
#include "src/engine/recv.h"

static void report(struct engine *engine, void *context, uint64_t flags,
		   const struct envelope *envelope, size_t len, const struct weft_error *error)
{
	struct weft_completion completion = {
		.entry = { .op_context = context,
			   .flags = flags,
			   .len = len,
			   .tag = envelope->tag },
		.source = envelope->peer ? recv_source(envelope->peer) : FI_ADDR_NOTAVAIL,
	};

	completion.entry.flags |= recv_data_flag(envelope->control);
	completion.entry.data = envelope->data;
	if (!engine->closing)
		weft_ep_complete(engine->ep, &completion, error);
}

void recv_end(struct receive *receive, const struct envelope *envelope,
	      const struct weft_error *error)
{
	struct engine *engine = envelope->peer->engine;
	size_t len = error ? 0 : weft_min(receive->len, envelope->len);
	struct weft_error truncated = { .err = FI_ETRUNC, .olen = envelope->len - len };

	if (!error && truncated.olen)
		error = &truncated;
	report(engine, receive->context, receive->flags, envelope, len, error);
	weft_pool_put(recv_pool(engine, receive->iov_count), receive);
}

static void withdraw(struct engine *engine, struct match_queue *posted, struct receive *receive,
		     const struct weft_error *error)
{
	struct envelope envelope = { .peer = (struct peer *)receive->match.source,
				     .tag = receive->match.tag };

	recv_dequeue(posted, receive);
	report(engine, receive->context, receive->flags, &envelope, 0, error);
	weft_pool_put(recv_pool(engine, receive->iov_count), receive);
	if (envelope.peer)
		peer_schedule(envelope.peer); /* Nothing may need it now. */
}

void recv_fail_posted(struct engine *engine, struct peer *peer, const struct weft_error *error)
{
	for (size_t tagged = 0; tagged < 2; tagged++) {
		struct match_queue *posted = &engine->posted[tagged];

		weft_list_for_each(node, &posted->entries) {
			if (peer && !peer->directed)
				return;
			if (!peer || match_entry_of(node)->source == peer)
				withdraw(engine, posted, receive_of(match_entry_of(node)), error);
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

void recv_cancel(void *impl, void *context)
{
	struct engine *engine = impl;

	for (size_t tagged = 0; tagged < 2; tagged++) {
		struct receive *receive = find_by_context(&engine->posted[tagged], context);

		if (receive) {
			withdraw(engine, &engine->posted[tagged], receive,
				 &(struct weft_error){ .err = FI_ECANCELED });
			return;
		}
	}
}

void recv_on_message(const struct envelope *envelope, const void *payload)
{
	struct peer *peer = envelope->peer;
	struct receive *receive = recv_take(peer, envelope->control, envelope->tag);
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
	tally_add(&peer->route->received[PROTOCOL_EAGER], envelope->len);
	flow_charge(peer, envelope->len);
}

static struct receive *receive_new(struct engine *engine, const struct weft_op *op)
{
	struct receive *receive = weft_pool_get(recv_pool(engine, op->iov_count));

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

/* Give a stored message to a receive, or discard it. Without memory, nothing changes. */
static int take_stored(struct engine *engine, struct match_queue *queue, struct stored *stored,
		       const struct weft_op *op)
{
	struct envelope *envelope = &stored->envelope;
	struct receive *receive = op->flags & FI_DISCARD ? NULL : receive_new(engine, op);
	bool offered = frame_kind(envelope->control) == FRAME_OFFER;
	bool connected = envelope->peer->state == PEER_CONNECTED &&
			 envelope->connection == envelope->peer->connections;
	bool serve = offered || !weft_list_empty(&engine->starved);

	if (!receive && !(op->flags & FI_DISCARD))
		return -FI_ENOMEM;
	if (!envelope->connection || (offered && !connected)) {
		take_lost(stored, receive);
	} else if (!offered) {
		take_eager(stored, receive);
	} else if (!rendezvous_accept(envelope, stored->payload, receive)) {
		if (receive)
			weft_pool_put(recv_pool(engine, receive->iov_count), receive);
		return -FI_ENOMEM;
	}
	if (!receive)
		report(engine, op->context, op->flags, envelope, envelope->len, NULL);
	match_remove(queue, &stored->match);
	store_free(stored);
	if (serve) /* The sender waits, and the application may not call again for a long time. */
		engine_serve(engine);
	return 0;
}

static struct stored *stored_of(struct match_entry *entry)
{
	return weft_container_of(entry, struct stored, match);
}

static int peek(struct engine *engine, const struct weft_op *op, struct peer *source)
{
	struct match_queue *queue = &engine->stored[true];
	struct match_entry *entry = store_find(engine, true, op, source);

	if (!entry) {
		/* Misses fill the CQ, and reading a CQ that is not empty makes no progress. */
		weft_ep_progress_locked(engine->ep);
		entry = store_find(engine, true, op, source);
	}
	if (!entry) {
		report(engine, op->context, op->flags, &(struct envelope){ .tag = op->tag }, 0,
		       &(struct weft_error){ .err = FI_ENOMSG });
		return 0;
	}
	if (op->flags & FI_DISCARD)
		return take_stored(engine, queue, stored_of(entry), op);
	if (op->flags & FI_CLAIM) {
		match_remove(queue, entry);
		match_append(&engine->claimed, entry, (uintptr_t)op->context, 0, NULL);
	}
	report(engine, op->context, op->flags, &stored_of(entry)->envelope,
	       stored_of(entry)->envelope.len, NULL);
	return 0;
}

/* By the context alone: Open MPI passes address 0 here, whoever the sender was. */
static int take_claimed(struct engine *engine, const struct weft_op *op)
{
	struct match_entry *entry =
		match_find_message(&engine->claimed, (uintptr_t)op->context, 0, NULL);

	if (!entry)
		return weft_refuse(&engine->ep->data_log, FI_EINVAL,
				   "FI_CLAIM: no message was claimed with this context");
	return take_stored(engine, &engine->claimed, stored_of(entry), op);
}

int recv_post(void *impl, const struct weft_op *op)
{
	struct engine *engine = impl;
	bool tagged = op->flags & FI_TAGGED;
	struct peer *source = NULL;
	struct match_entry *entry;
	struct receive *receive;
	int ret;

	if ((op->flags & (FI_CLAIM | FI_PEEK)) == FI_CLAIM)
		return take_claimed(engine, op);
	ret = op->addr == FI_ADDR_UNSPEC ? 0 : peer_at(engine, op->addr, &source);
	if (ret)
		return ret;
	if (op->flags & FI_PEEK)
		return peek(engine, op, source);
	entry = store_find(engine, tagged, op, source);
	if (entry)
		return take_stored(engine, &engine->stored[tagged], stored_of(entry), op);
	receive = receive_new(engine, op);
	if (!receive)
		return -FI_ENOMEM;
	recv_enqueue(&engine->posted[tagged], receive, op->tag, op->ignore, source);
	if (source && source->state == PEER_IDLE)
		connect_watch(source);
	return 0;
}
