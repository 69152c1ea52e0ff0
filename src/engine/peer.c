/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Peers. One is made when the application first names it, or when it calls us, which may be before
 * its address is inserted. It is freed once it has no channel and nothing refers to it.
 */
#include <inttypes.h>
#include <stdio.h>

#include "src/engine/engine.h"
#include "util/av/av.h"

struct peer *peer_new(struct engine *engine)
{
	struct peer *peer = calloc(1, sizeof(*peer));

	if (!peer)
		return NULL;
	peer->engine = engine;
	peer->identity = peer;
	peer->key = peer;
	peer->station = engine->stations;
	peer->contexts = 1;
	peer->index = FI_ADDR_NOTAVAIL;
	peer->timer.fire = connect_timer;
	weft_list_init(&peer->wire);
	weft_list_init(&peer->sends);
	weft_list_init(&peer->bulk);
	weft_list_init(&peer->copies);
	weft_list_init(&peer->waiting);
	weft_list_init(&peer->unacked);
	weft_list_init(&peer->settling);
	weft_list_init(&peer->starved);
	weft_list_init(&peer->leases);
	weft_list_init(&peer->stranger);
	weft_list_init(&peer->todo);
	weft_list_append(&engine->peers, &peer->all);
	return peer;
}

void peer_free(struct peer *peer)
{
	struct engine *engine = peer->engine;

	if (peer->named)
		weft_hash_remove(&engine->by_address, &peer->by_address);
	weft_timer_stop(&engine->ep->worker.loop, &peer->timer);
	weft_list_remove(&peer->todo);
	weft_list_remove(&peer->all);
	if (peer->identity != peer && !engine->closing)
		peer_release(peer->identity);
	free(peer);
}

void peer_release(struct peer *peer)
{
	if (!--peer->users && peer->state == PEER_IDLE)
		peer_schedule(peer);
}

struct peer *peer_find(struct engine *engine, const union weft_addr *addr)
{
	uint64_t hash = weft_hash_bytes(addr, engine->format->len, 0);

	weft_hash_for_each(node, &engine->by_address, hash) {
		struct peer *peer = weft_container_of(node, struct peer, by_address);

		if (!memcmp(peer->addr.bytes, addr->bytes, sizeof(addr->bytes)))
			return peer;
	}
	return NULL;
}

struct peer *peer_named(struct engine *engine, const union weft_addr *addr)
{
	struct peer *peer = peer_find(engine, addr);
	uint64_t hash;

	if (peer)
		return peer;
	hash = weft_hash_bytes(addr, engine->format->len, 0);
	peer = peer_new(engine);
	if (!peer)
		return NULL;
	peer->addr = *addr;
	peer->named = true;
	/* Each endpoint that fills a shared inbox has a peer of its own, and all must match alike.
	 */
	if (engine->stations->inbox != &engine->stations->own)
		peer->key = (void *)(uintptr_t)(hash | 1); /* NOLINT(performance-no-int-to-ptr) */
	weft_hash_insert(&engine->by_address, &peer->by_address, hash);
	peer_schedule(peer); /* To be freed, should the caller fail to use it. */
	return peer;
}

static bool set_index(struct peer *peer, fi_addr_t index)
{
	struct engine *engine = peer->engine;

	if (index >= engine->table_len) {
		size_t len = weft_max(index + 1, 2 * engine->table_len);
		struct peer **table = calloc(len, sizeof(struct peer *));

		if (!table)
			return false;
		weft_copy(table, engine->table, engine->table_len * sizeof(struct peer *));
		free(engine->table);
		engine->table = table;
		engine->table_len = len;
	}
	if (peer->index == index)
		return true;
	/* Another thread is removing an old address, or another process has. */
	peer_forget_index(engine, peer->index);
	peer_forget_index(engine, index);
	engine->table[index] = peer;
	peer->index = index;
	peer->users++;
	return true;
}

int peer_at(struct engine *engine, fi_addr_t index, struct peer **peer)
{
	union weft_addr addr;

	if ((*peer = peer_known_at(engine, index)) && engine->trusts_indices)
		return 0;
	if (weft_av_get(engine->ep->av, index, &addr))
		return weft_refuse(&engine->ep->data_log, FI_EINVAL,
				   "%" PRIu64 " is not in the address vector", index);
	*peer = peer_named(engine, &addr);
	return *peer && set_index(*peer, index) ? 0 : -FI_ENOMEM;
}

fi_addr_t peer_find_index(struct peer *peer)
{
	fi_addr_t index = weft_av_find(peer->engine->ep->av, &peer->addr);

	if (index != FI_ADDR_NOTAVAIL)
		set_index(peer, index); /* Without memory, it is looked up again next time. */
	return index;
}

/* The connection stays: the peer may still send, and transfers under way finish. */
void peer_forget_index(void *impl, fi_addr_t index)
{
	struct engine *engine = impl;
	struct peer *peer = peer_known_at(engine, index);

	if (!peer)
		return;
	engine->table[index] = NULL;
	peer->index = FI_ADDR_NOTAVAIL;
	peer_release(peer);
}

void peer_explain(const struct peer *peer, int err, const char *why, char *text)
{
	char name[WEFT_ADDR_TEXT_MAX] = "unknown";

	if (!why && peer->said_goodbye)
		why = "it has closed its endpoint";
	if (!weft_is_zero(&peer->addr, sizeof(peer->addr)))
		peer->engine->format->print(&peer->addr, name);
	snprintf(text, WEFT_ERR_DATA_MAX, "peer %s (%s): %s", name,
		 peer->link ? peer->link->name : "no link", why ? why : weft_strerror(err));
}

void peer_fail(struct peer *peer, int err, const char *why)
{
	if (peer->state == PEER_FAILING)
		return;
	peer->failure.state = peer->state;
	peer->failure.err = err;
	peer->failure.why = why;
	peer->state = PEER_FAILING;
	peer->quick_limit = 0;
	peer_schedule(peer);
}

void upper_down(struct weft_channel *channel, int err)
{
	peer_fail(channel->owner, -err, channel->why);
}

bool upper_is_needed(struct weft_channel *channel)
{
	const struct peer *peer = channel->owner;

	/* If it is dead, its messages give way to those of the others that are held back. */
	if (!weft_list_empty(&peer->starved) && peer->starved.next != peer->starved.prev)
		return true;
	return peer->state == PEER_DIALLING || peer->state == PEER_CLOSING || peer->directed ||
	       peer->under_way || peer->send_count || peer->sink.left || peer->inflow ||
	       peer->blocked || !weft_list_empty(&peer->waiting);
}

void peer_disconnect(struct peer *peer)
{
	if (peer->channel) {
		output_end_settled(peer);
		peer->link->disconnect(peer->channel);
	}
	peer->channel = NULL;
	weft_timer_stop(&peer->engine->ep->worker.loop, &peer->timer);
	weft_list_for_each(node, &peer->wire) {
		if (transfer_of(node)->stage == STAGE_CONTROL) {
			weft_list_unlink(node);
			transfer_free(transfer_of(node));
		}
	}
	stranger_unlist(peer);
	target_drop_inflow(peer);
	key_forget(peer);
	lease_forget_all(peer);
	flow_close(peer);
	if (peer->engine->stations)
		peer->station = peer->engine->stations;
	peer->steered = 0;
	peer->state = PEER_IDLE;
	peer->quick_limit = 0;
	peer->wire_offset = 0;
	peer->stash_len = 0;
	peer->acks_due = 0;
	peer->blocked = false;
}

static void fail_sink(struct peer *peer, const struct weft_error *error)
{
	struct sink *sink = &peer->sink;

	if (sink->receive)
		recv_end(sink->receive, &sink->envelope, error);
	if (sink->stored) /* It keeps its place, so that whoever wants it learns of the loss. */
		sink->stored->envelope.connection = 0;
	*sink = (struct sink){ 0 };
}

bool peer_fail_operations(struct peer *peer, int err, const char *why, bool receives_too)
{
	struct weft_list *lists[] = TRANSFER_LISTS(peer);
	char cause[WEFT_ERR_DATA_MAX];
	struct weft_error error = { .err = err, .cause = cause };
	bool directed = peer->directed && !peer->said_goodbye;
	bool any = directed || peer->sink.receive || peer->inject_waits, sends = false;

	peer_explain(peer, err, why, cause);
	for (size_t i = receives_too ? 0 : WEFT_ARRAY_SIZE(lists) - 1; i < WEFT_ARRAY_SIZE(lists);
	     i++) {
		while (!weft_list_empty(lists[i])) {
			struct transfer *transfer = transfer_of(weft_list_pop(lists[i]));

			any |= transfer->stage >= STAGE_QUEUED;
			sends |= transfer_is_send(transfer);
			transfer_end(transfer, &error);
		}
	}
	peer->send_count = 0;
	if (receives_too)
		fail_sink(peer, &error);
	for (size_t i = 0; receives_too && directed && i < peer->engine->station_count; i++)
		station_fail_directed(&peer->engine->stations[i], peer, &error);
	/* A peer that leaves with nothing under way is no fault. */
	if (err != FI_ECANCELED)
		weft_log_write(&peer->engine->ep->log, any || why ? FI_LOG_WARN : FI_LOG_INFO,
			       __func__, __LINE__, "%s", cause);
	return sends;
}

void peer_drop(struct peer *peer)
{
	peer_disconnect(peer);
	peer_fail_operations(peer, FI_ECANCELED, NULL, true);
}

/* Receives that are directed at the peer stay posted: a program may mean to cancel them. */
void peer_on_goodbye(struct peer *peer)
{
	peer->said_goodbye = true;
	peer->identity->said_goodbye = true;
	peer_fail(peer, FI_ECONNRESET, NULL);
}

void peer_serve(struct peer *peer)
{
	if (peer->state == PEER_FAILING)
		connect_recover(peer);
	if (peer->state == PEER_DIAL_DUE)
		(peer->named ? connect_dial : call_dial)(peer);
	if (peer->channel && peer->state != PEER_FAILING) {
		if (!weft_list_empty(&peer->copies))
			rendezvous_start_copies(peer);
		output_flush(peer);
	}
	if (peer->hangs_up && peer->state == PEER_CLOSING)
		call_serve_orphan(peer);
	/* A caller that missed its refusal would take the end for a failure. */
	if (peer->state == PEER_REFUSED && peer->channel && weft_list_empty(&peer->wire) &&
	    peer->channel->settled == peer->channel->taken)
		peer_disconnect(peer);
	if (peer->state != PEER_IDLE || peer->users || peer->directed)
		return;
	/* If the application has its address, remember that it was up: it is not merely late. */
	if (!peer->named || !peer->connections || peer_find_index(peer) == FI_ADDR_NOTAVAIL)
		peer_free(peer);
}
