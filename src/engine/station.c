/* SPDX-License-Identifier: BSD-2-Clause */
/* Stations, the inboxes that they own or share, and what the engine does as portals come and go. */
#include "src/engine/recv.h"
#include "util/av/av.h"

#define RECEIVES_KEPT 4096

void station_init(struct station *station, struct engine *engine, struct weft_portal *portal)
{
	struct inbox *inbox = &station->own;

	station->inbox = inbox;
	station->engine = engine;
	station->portal = portal;
	weft_list_init(&station->member);
	weft_list_init(&inbox->members);
	for (size_t i = 0; i < 2; i++) {
		match_init(&inbox->posted[i]);
		match_init(&inbox->stored[i]);
		inbox->stored[i].key_total = &engine->stored_keys;
		weft_pool_init(&inbox->receive_pools[i],
			       sizeof(struct receive) +
				       (i ? WEFT_IOV_MAX : 1) * sizeof(struct iovec),
			       RECEIVES_KEPT);
	}
	match_init(&inbox->claimed);
	inbox->claimed.key_total = &engine->stored_keys;
}

/* A directed receive outlives the endpoint that watched its peer. Another takes over, if any. */
static void pass_watch(struct receive *receive, struct station *heir)
{
	struct peer *old = receive->source;

	old->directed--;
	receive->source = heir->engine->stations ? peer_named(heir->engine, &old->addr) : NULL;
	if (!receive->source)
		return;
	receive->source->directed++;
	if (receive->source->state == PEER_IDLE)
		connect_watch(receive->source);
	weft_worker_keep_armed(&heir->engine->ep->worker);
}

/* Do so for the receives that a station's engine watches: those for @peer, or with NULL all. */
static void pass_watches(struct station *station, const struct peer *peer, struct station *heir)
{
	for (size_t tagged = 0; station->engine->stations && tagged < 2; tagged++) {
		weft_list_for_each(node, &station->inbox->posted[tagged].entries) {
			struct receive *receive = receive_of(match_entry_of(node));

			if (receive->source && receive->source->engine == station->engine &&
			    (!peer || receive->source == peer))
				pass_watch(receive, heir);
		}
	}
}

static void leave_shared(struct station *station)
{
	struct station *shared = weft_container_of(station->inbox, struct station, own);

	weft_list_remove(&station->member);
	pass_watches(station, NULL, station_or_member(shared));
}

/* The peer's last message may lie unread at another endpoint that fills the same inbox. */
void station_fail_directed(struct station *station, struct peer *peer,
			   const struct weft_error *error)
{
	weft_list_for_each(node, &station->inbox->members) {
		struct station *other = weft_container_of(node, struct station, member);
		struct peer *twin = peer_find(other->engine, &peer->addr);

		if (twin && twin->state == PEER_CONNECTED) {
			pass_watches(station, peer, other);
			return;
		}
	}
	recv_fail_posted(station, peer, error);
}

struct weft_portal *station_first_member(void *impl, struct weft_portal *portal)
{
	return station_or_member(portal->state)->portal;
}

void station_stop(struct station *station)
{
	if (station->inbox == &station->own)
		recv_fail_posted(station, NULL, &cancelled);
	else
		leave_shared(station);
}

void station_fini(struct station *station)
{
	store_clear(station);
	for (size_t i = 0; i < 2; i++) {
		match_fini(&station->own.posted[i]);
		match_fini(&station->own.stored[i]);
		weft_pool_fini(&station->own.receive_pools[i]);
	}
	match_fini(&station->own.claimed);
}

int station_open_portal(void *impl, struct weft_portal *portal)
{
	struct engine *engine = impl;
	struct station *station;

	if (portal->role == WEFT_ROLE_CONNECTED && !engine->route_count)
		return weft_refuse(&engine->ep->log, FI_ENOSYS, "no link carries FI_EP_MSG");
	station = calloc(1, sizeof(*station));
	if (!station)
		return -FI_ENOMEM;
	station_init(station, engine, portal);
	station->route.link = engine->links[0];
	portal->state = station;
	return 0;
}

void station_configure(void *impl, struct weft_portal *portal)
{
	struct engine *engine = impl;
	struct station *station;

	engine->was_configured = true;
	if (engine->stations && portal->rx.present)
		portal->state = &engine->stations[portal - engine->ep->receivers];
	station = portal->state;
	if (portal->shared_rx && station->inbox == &station->own) {
		station->inbox = ((struct station *)portal->shared_rx->state)->inbox;
		weft_list_append(&station->inbox->members, &station->member);
	}
	if (!engine->stations)
		return;
	engine->trusts_indices = !engine->ep->av->share;
	quick_install(engine, portal);
}

/* A context's station stays, and keeps the messages that come for it. */
static void close_context(struct engine *engine, struct weft_portal *portal)
{
	stats_keep_overflow(engine, portal);
	if (portal->state)
		station_stop(portal->state);
	abandon_portal(engine, portal);
}

void station_close_portal(void *impl, struct weft_portal *portal)
{
	struct station *station = portal->state;
	struct engine *engine = impl;

	if (engine->stations) {
		close_context(engine, portal);
		return;
	}
	if (engine->prints_stats && portal->role == WEFT_ROLE_CONNECTED)
		stats_print(portal);
	call_hang_up(station);
	station_stop(station);
	station_fini(station);
	if (station->peer)
		peer_free(station->peer);
	free(station->request);
	free(station);
	call_await_orphans(engine);
}

void station_on_steer(struct peer *peer, uint64_t index)
{
	if (index < peer->engine->station_count)
		peer->station = &peer->engine->stations[index];
	else
		peer_violates(peer, "it named a receive context that is not there");
}
