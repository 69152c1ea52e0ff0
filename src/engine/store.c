/* SPDX-License-Identifier: BSD-2-Clause */
/* Keeping the messages that no receive has taken, and counting what they cost. */
#include "src/engine/engine.h"

#define MALLOC_OVERHEAD 16

/* The payload of an offer is not its message, and that of a sealed frame is a byte longer. */
static size_t payload_len(const struct envelope *envelope)
{
	return frame_kind(envelope->control) == FRAME_OFFER ? frame_len(envelope->control) :
							      envelope->len;
}

static struct weft_pool *pool_for(struct engine *engine, size_t len)
{
	return len <= INJECT_MAX ? &engine->store_pools[(len + STORE_STEP - 1) / STORE_STEP] : NULL;
}

static size_t cost_of(const struct weft_pool *pool, size_t len)
{
	return (pool ? pool->size : sizeof(struct stored) + len) + MALLOC_OVERHEAD + MATCH_KEY_COST;
}

/* Each message has paid for one key of the index. Further keys count as they are made. */
size_t store_memory(const struct engine *engine)
{
	size_t unpaid = engine->stored_keys - weft_min(engine->stored_keys, engine->stored_count);

	return engine->held + unpaid * MATCH_KEY_COST;
}

static void note_peaks(struct engine *engine)
{
	engine->held_peak = weft_max(engine->held_peak, store_memory(engine));
	engine->stored_peak = weft_max(engine->stored_peak, engine->stored_count);
}

struct stored *store_find(struct station *station, const struct weft_op *op,
			  const struct peer *source)
{
	struct match_queue *queue = &station->inbox->stored[!!(op->flags & FI_TAGGED)];
	struct engine *engine = station->engine;
	struct match_entry *entry;
	size_t spare, allowed;

	if (match_empty(queue))
		return NULL;
	spare = engine->held_max - weft_min(engine->held_max, engine->held);
	allowed = engine->stored_count + spare / MATCH_KEY_COST;
	queue->key_limit = queue->key_count + allowed - weft_min(allowed, engine->stored_keys);
	entry = match_find_message(queue, op->tag, op->ignore, source ? source->key : NULL);
	note_peaks(engine);
	return entry ? weft_container_of(entry, struct stored, match) : NULL;
}

struct stored *store_add(const struct envelope *envelope, const void *payload)
{
	struct peer *peer = envelope->peer;
	struct engine *engine = peer->engine;
	size_t len = payload_len(envelope);
	struct weft_pool *pool = pool_for(engine, len);
	struct stored *stored = len <= INJECT_MAX ? weft_pool_get(pool) :
						    malloc(sizeof(*stored) + len);

	if (!stored) {
		peer_fail(peer, FI_ENOMEM, "no memory for an unexpected message");
		return NULL;
	}
	stored->envelope = *envelope;
	if (payload)
		weft_copy(stored->payload, payload, len);
	match_append(&envelope->station->inbox->stored[!!(envelope->control & FRAME_TAGGED)],
		     &stored->match, envelope->tag, 0, peer->key);
	peer->users++;
	peer->held += cost_of(pool, len);
	engine->held += cost_of(pool, len);
	engine->stored_count++;
	note_peaks(engine);
	return stored;
}

static void end_departure(struct peer *peer)
{
	struct engine *engine = peer->engine;

	engine->departed_held -= peer->held;
	engine->held -= sizeof(*peer);
	peer->held -= sizeof(*peer);
	peer->departed = false;
	if (engine->exempt == peer)
		engine->exempt = NULL;
}

/* Its own record now lasts only for its messages' sake, so that counts too. */
void store_on_departure(struct peer *peer)
{
	struct engine *engine = peer->engine;

	if (!peer->held || peer->departed)
		return;
	engine->stall.departed_changed |= !engine->departed_held;
	peer->departed = true;
	peer->may_live = peer->failure.err != FI_ECONNRESET && peer->failure.err != EPROTO;
	peer->held += sizeof(*peer);
	engine->held += sizeof(*peer);
	engine->departed_held += peer->held;
	if (!engine->cap_is_set && (!engine->exempt || engine->exempt->held < peer->held))
		engine->exempt = peer;
	flow_relieve(peer);
}

static struct stored *stored_of(struct weft_list *node)
{
	return weft_container_of(node, struct stored, match.node);
}

/* Untagged, tagged and claimed messages, in that order. */
static struct match_queue *queue_of(struct station *station, size_t index)
{
	return index < 2 ? &station->inbox->stored[index] : &station->inbox->claimed;
}

/* A new process at the address must not pay for the old one's messages. They get their own peer. */
static void hand_over(struct peer *peer, struct peer *old)
{
	struct engine *engine = peer->engine;

	for (size_t i = 0; i < 3 * engine->station_count; i++) {
		weft_list_for_each(node, &queue_of(&engine->stations[i / 3], i % 3)->entries) {
			if (stored_of(node)->envelope.peer != peer)
				continue;
			stored_of(node)->envelope.peer = old;
			old->users++;
		}
	}
	old->addr = peer->addr;
	old->identity = peer;
	old->key = peer->key;
	old->said_goodbye = peer->said_goodbye;
	old->departed = true;
	old->held = peer->held;
	peer->users -= old->users - 1;
	peer->departed = false;
	peer->held = 0;
	if (engine->exempt == peer)
		engine->exempt = old;
}

void store_on_return(struct peer *peer, bool restarted)
{
	struct peer *old = peer->departed && restarted ? peer_new(peer->engine) : NULL;

	if (old)
		hand_over(peer, old);
	else if (peer->departed)
		end_departure(peer);
}

void store_free(struct stored *stored)
{
	struct peer *peer = stored->envelope.peer;
	struct engine *engine = peer->engine;
	size_t len = payload_len(&stored->envelope);
	struct weft_pool *pool = pool_for(engine, len);
	size_t cost = cost_of(pool, len);

	peer->held -= cost;
	engine->held -= cost;
	if (weft_unlikely(peer->departed)) {
		engine->departed_held -= cost;
		engine->stall.departed_changed = true;
		if (peer->held == sizeof(*peer))
			end_departure(peer);
	}
	if (weft_unlikely(engine->held_max > engine->held_base))
		cap_relax(engine, cost);
	engine->stored_count--;
	if (pool)
		weft_pool_put(pool, stored);
	else
		free(stored);
	engine->stall.drained |= !weft_list_empty(&peer->starved);
	if (!weft_list_empty(&engine->starved))
		flow_relieve(peer);
	peer_release(peer);
}

void store_clear(struct station *station)
{
	for (size_t i = 0; i < 3; i++) {
		weft_list_for_each(node, &queue_of(station, i)->entries) {
			if (stored_of(node)->envelope.station != station)
				continue;
			match_remove(queue_of(station, i), &stored_of(node)->match);
			store_free(stored_of(node));
		}
	}
}

static bool may_drop_from(const struct peer *peer)
{
	return peer->departed && !peer->said_goodbye && !peer->may_live &&
	       peer != peer->engine->exempt;
}

/* The newest go first, so what stays of a peer's messages has no gap. */
bool store_drop_dead(struct engine *engine, size_t keep, size_t len)
{
	size_t dead = 0, before = engine->held;

	weft_list_for_each(node, &engine->peers)
		dead += may_drop_from(peer_of(node)) ? peer_of(node)->held : 0;
	for (size_t i = 0; dead > keep && i < 2 * engine->station_count; i++) {
		struct match_queue *queue = queue_of(&engine->stations[i / 2], i % 2);

		for (struct weft_list *node = queue->entries.prev, *prev;
		     node != &queue->entries && before - engine->held < len; node = prev) {
			struct peer *peer = stored_of(node)->envelope.peer;

			prev = node->prev;
			if (peer->engine != engine || !may_drop_from(peer))
				continue;
			match_remove(queue, &stored_of(node)->match);
			store_free(stored_of(node));
		}
	}
	return engine->held < before;
}
