/* SPDX-License-Identifier: BSD-2-Clause */
/* Keeping the messages that no receive has taken, and counting what they cost. */
#include "src/engine/msg/flow.h"
#include "util/base/list_ends.h"

#define MALLOC_OVERHEAD 16
#define POOL_BYTES_KEPT 32768

void unexpected_init(struct msg_ep *ep)
{
	for (size_t i = 0; i < UNEXPECTED_POOLS; i++) {
		size_t size = sizeof(struct unexpected) + i * UNEXPECTED_STEP;

		weft_pool_init(&ep->unexpected_pools[i], size, POOL_BYTES_KEPT / size);
	}
}

void unexpected_fini(struct msg_ep *ep)
{
	weft_timer_stop(&ep->conn->wires.ep->worker.loop, &ep->stall.timer);
	for (size_t i = 0; i < UNEXPECTED_POOLS; i++)
		weft_pool_fini(&ep->unexpected_pools[i]);
}

/* The payload of an RTS is not its message, and that of a sealed frame is a byte longer. */
static size_t payload_len(const struct envelope *envelope)
{
	return frame_type(envelope->control) == FRAME_MESSAGE ? envelope->len :
								frame_len(envelope->control);
}

static struct weft_pool *pool_for(struct msg_ep *ep, size_t len)
{
	size_t steps = (len + UNEXPECTED_STEP - 1) / UNEXPECTED_STEP;

	return len <= INJECT_SHORT ? &ep->unexpected_pools[steps] : NULL;
}

static size_t cost_of(const struct weft_pool *pool, size_t len)
{
	return (pool ? pool->size : sizeof(struct unexpected) + len) + MALLOC_OVERHEAD +
	       MATCH_KEY_COST;
}

static void note_peaks(struct msg_ep *ep)
{
	ep->held_peak = weft_max(ep->held_peak, unexpected_memory(ep));
	ep->count_peak = weft_max(ep->count_peak, ep->count);
}

struct unexpected *unexpected_find(struct msg_rx *rx, const struct weft_op *op,
				   const struct peer *source)
{
	struct match_queue *queue = &rx->queues->unexpected[!!(op->flags & FI_TAGGED)];
	struct msg_ep *ep = rx->context.ep->msg;
	struct match_entry *entry;
	size_t allowed;

	if (match_empty(queue))
		return NULL;
	/* The search may index the queue, but only within the cap. */
	allowed = ep->count + (ep->cap - weft_min(ep->cap, ep->held)) / MATCH_KEY_COST;
	queue->key_limit = queue->key_count + allowed - weft_min(allowed, ep->index_keys);
	entry = match_find_message(queue, op->tag, op->ignore, source ? source->match_id : NULL);
	note_peaks(ep);
	return entry ? unexpected_of(entry) : NULL;
}

/* Under manual progress, a program may count on a peek seeing only what its own calls brought. */
static bool is_hidden(const struct wire *wire)
{
	const struct weft_worker *worker = &wire->ep->ep->worker;

	return weft_worker_is_in_background(worker) && !worker->is_automatic &&
	       wire->route != wire->ep->routes;
}

struct unexpected *unexpected_add(const struct envelope *envelope, const void *payload)
{
	struct peer *peer = envelope->peer;
	struct msg_ep *ep = peer_ep(peer)->msg;
	size_t len = payload_len(envelope);
	struct weft_pool *pool = pool_for(ep, len);
	struct unexpected *unexpected = len <= INJECT_SHORT ? weft_pool_get(pool) :
							      malloc(sizeof(*unexpected) + len);

	if (!unexpected) {
		wire_fail(&peer->wire, FI_ENOMEM, "no memory for an unexpected message");
		return NULL;
	}
	unexpected->envelope = *envelope;
	unexpected->hidden_at = is_hidden(&peer->wire) ? peer->wire.ep->ep->worker.calls :
							 UINT64_MAX;
	if (payload)
		weft_copy(unexpected->payload, payload, len);
	match_append(&envelope->rx->queues->unexpected[!!(envelope->control & FRAME_TAGGED)],
		     &unexpected->match, envelope->tag, 0, peer->match_id);
	peer->users++;
	peer->msg->held += cost_of(pool, len);
	ep->held += cost_of(pool, len);
	ep->count++;
	note_peaks(ep);
	return unexpected;
}

static void end_departure(struct msg_ep *ep, struct peer *peer)
{
	ep->departed_held -= peer->msg->held;
	ep->held -= ep->peer_size;
	peer->msg->held -= ep->peer_size;
	peer->msg->departed = false;
	if (ep->exempt == peer)
		ep->exempt = NULL;
}

/* The peer's own record now lasts only for its messages' sake, so the record counts too. */
void msg_on_departure(struct peer *peer)
{
	struct msg_ep *ep = peer_ep(peer)->msg;
	struct msg_peer *state = peer->msg;
	int err = peer->wire.failure.err;

	if (!state->held || state->departed)
		return;
	ep->stall.departed_changed |= !ep->departed_held;
	state->departed = true;
	state->may_live = err != FI_ECONNRESET && err != EPROTO;
	state->held += ep->peer_size;
	ep->held += ep->peer_size;
	ep->departed_held += state->held;
	if (!ep->cap_is_set && (!ep->exempt || ep->exempt->msg->held < state->held))
		ep->exempt = peer;
	flow_relieve(peer);
}

static struct envelope *envelope_at(struct weft_list *node)
{
	return &unexpected_of(match_entry_of(node))->envelope;
}

/* Untagged, tagged and claimed messages, in that order. */
static struct match_queue *queue_of(struct msg_rx *rx, size_t index)
{
	return index < 2 ? &rx->queues->unexpected[index] : &rx->queues->claimed;
}

/* A new process at the address must not pay for the old one's messages, so those move to @old. */
static void hand_over(struct msg_ep *ep, struct peer *peer, struct peer *old)
{
	for (size_t i = 0; i < 3 * ep->conn->rx_count; i++) {
		weft_list_for_each(node, &queue_of(&ep->rx[i / 3], i % 3)->entries) {
			if (envelope_at(node)->peer != peer)
				continue;
			envelope_at(node)->peer = old;
			old->users++;
		}
	}
	old->addr = peer->addr;
	peer_share_identity(old, peer);
	old->said_goodbye = peer->said_goodbye;
	old->msg->departed = true;
	old->msg->held = peer->msg->held;
	peer->users -= old->users;
	peer->msg->departed = false;
	peer->msg->held = 0;
	if (ep->exempt == peer)
		ep->exempt = old;
}

void msg_on_connect(struct peer *peer, bool restarted)
{
	struct peer *old = peer->msg->departed && restarted ? peer_new(peer_ep(peer)) : NULL;

	if (old)
		hand_over(peer_ep(peer)->msg, peer, old);
	else if (peer->msg->departed)
		end_departure(peer_ep(peer)->msg, peer);
	peer->msg->held_at_pass = SIZE_MAX;
	peer->msg->sends_cts = false;
}

void unexpected_remove(struct match_queue *queue, struct unexpected *unexpected)
{
	struct peer *peer = unexpected->envelope.peer;
	struct msg_ep *ep = peer_ep(peer)->msg;
	size_t len = payload_len(&unexpected->envelope);
	struct weft_pool *pool = pool_for(ep, len);
	size_t cost = cost_of(pool, len);

	match_remove(queue, &unexpected->match);
	peer->msg->held -= cost;
	ep->held -= cost;
	if (weft_unlikely(peer->msg->departed)) {
		ep->departed_held -= cost;
		ep->stall.departed_changed = true;
		if (peer->msg->held == ep->peer_size)
			end_departure(ep, peer);
	}
	/* A cap that has grown follows at half the pace, so that senders get some of what is freed.
	 */
	if (weft_unlikely(ep->cap > ep->base_cap))
		ep->cap = weft_max(ep->base_cap,
				   weft_min(ep->cap - cost / 2, flow_used(ep) + CAP_STEP_MAX));
	ep->count--;
	if (pool)
		weft_pool_put(pool, unexpected);
	else
		free(unexpected);
	ep->stall.drained |= !weft_list_empty(&peer->wire.credit.starved);
	if (!weft_list_empty(&peer->wire.ep->starved))
		flow_relieve(peer);
	peer_release(peer);
}

static bool is_rts_of(struct weft_list *node, const struct peer *peer, uint64_t id)
{
	const struct unexpected *unexpected = unexpected_of(match_entry_of(node));
	const struct envelope *envelope = &unexpected->envelope;

	return envelope->peer == peer && envelope->connection == peer->connections &&
	       frame_type(envelope->control) == FRAME_RTS &&
	       !memcmp(unexpected->payload + offsetof(struct rts, id), &id, sizeof(id));
}

/* Search from both ends at once: programs cancel their oldest sends, or their newest. */
static struct weft_list *find_rts(struct weft_list *entries, const struct peer *peer, uint64_t id)
{
	struct weft_list_ends ends = weft_list_ends_of(entries);

	for (struct weft_list *node; (node = weft_list_ends_next(&ends));)
		if (is_rts_of(node, peer, id))
			return node;
	return NULL;
}

struct unexpected *unexpected_find_rts(struct msg_rx *rx, const struct peer *peer, bool tagged,
				       uint64_t id)
{
	struct weft_list *node = find_rts(&rx->queues->unexpected[tagged].entries, peer, id);

	if (!node)
		node = find_rts(&rx->queues->claimed.entries, peer, id);
	return node ? unexpected_of(match_entry_of(node)) : NULL;
}

void unexpected_cancel(struct unexpected *unexpected)
{
	struct envelope *envelope = &unexpected->envelope;
	struct match_queues *queues = envelope->rx->queues;
	uint32_t flags = envelope->control & (FRAME_TAGGED | FRAME_HAS_CQ_DATA);

	weft_list_for_each(node, &queues->claimed.entries) {
		if (node == &unexpected->match.node) {
			envelope->control =
				frame_control(FRAME_CANCEL | flags, payload_len(envelope));
			return;
		}
	}
	unexpected_remove(&queues->unexpected[!!(flags & FRAME_TAGGED)], unexpected);
}

void unexpected_clear(struct msg_rx *rx)
{
	for (size_t i = 0; i < 3; i++)
		weft_list_for_each(node, &queue_of(rx, i)->entries)
			if (envelope_at(node)->rx == rx)
				unexpected_remove(queue_of(rx, i),
						  unexpected_of(match_entry_of(node)));
}

static bool may_drop_from(const struct msg_ep *ep, const struct peer *peer)
{
	return peer_ep(peer) == ep->conn && peer->msg->departed && !peer->said_goodbye &&
	       !peer->msg->may_live && peer != ep->exempt;
}

/* The newest go first, so what stays of a peer's messages has no gap. */
bool unexpected_drop_dead(struct msg_ep *ep, size_t keep, size_t len)
{
	size_t dead = 0, before = ep->held;

	weft_list_for_each(node, &ep->conn->peers)
		dead += may_drop_from(ep, peer_in_list(node)) ? peer_in_list(node)->msg->held : 0;
	for (size_t i = 0; dead > keep && i < 2 * ep->conn->rx_count; i++) {
		struct match_queue *queue = queue_of(&ep->rx[i / 2], i % 2);

		for (struct weft_list *node = queue->entries.prev, *prev;
		     node != &queue->entries && before - ep->held < len; node = prev) {
			prev = node->prev;
			if (may_drop_from(ep, envelope_at(node)->peer))
				unexpected_remove(queue, unexpected_of(match_entry_of(node)));
		}
	}
	return ep->held < before;
}
