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

void store_free(struct stored *stored)
{
	struct peer *peer = stored->envelope.peer;
	struct engine *engine = peer->engine;
	size_t len = payload_len(&stored->envelope);
	struct weft_pool *pool = pool_for(engine, len);

	peer->held -= cost_of(pool, len);
	engine->held -= cost_of(pool, len);
	engine->stored_count--;
	if (pool)
		weft_pool_put(pool, stored);
	else
		free(stored);
	if (!weft_list_empty(&engine->starved))
		flow_relieve(peer);
	peer_release(peer);
}

void store_clear(struct station *station)
{
	struct inbox *inbox = station->inbox;
	struct match_queue *queues[] = { &inbox->stored[0], &inbox->stored[1], &inbox->claimed };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(queues); i++) {
		weft_list_for_each(node, &queues[i]->entries) {
			struct stored *stored = weft_container_of(node, struct stored, match.node);

			if (stored->envelope.station != station)
				continue;
			match_remove(queues[i], &stored->match);
			store_free(stored);
		}
	}
}
