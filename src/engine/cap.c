/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The cap on unexpected messages, while it holds senders back. That is as it should be if the
 * receiver is draining them, or wants nothing. But if it waits for a message that is behind the
 * flood, only more memory ends the deadlock: so the default cap grows, and any other stall is told.
 *
 * Messages outlive their senders. The default cap leaves out those of the departed peer that left
 * most, and what dead peers left beyond that gives way to the living.
 */
#include "src/engine/engine.h"
#include "util/base/base.h"

#define CHECK_INTERVAL (100 * WEFT_MSEC)
#define RECHECK_INTERVAL WEFT_MSEC /* After making room, which may not be enough. */
#define PATIENCE WEFT_SEC	   /* Where the signs of a deadlock are weaker. */
#define NOTICE_AWAITED (2 * WEFT_SEC)
#define NOTICE_IDLE (10 * WEFT_SEC)
/* Every process of a node may take a step before any sees the others' memory go. */
#define STEPS_AT_ONCE 512
#define STEP_MIN ((size_t)256 << 10)
#define STEP_MAX ((size_t)16 << 20)
/* One peer's flood passes the cap by its last credit. That alone must not shut others out. */
#define DEPARTED_SLACK ((size_t)4 * BASE_WINDOW)

static size_t exempt_held(const struct engine *engine)
{
	return engine->exempt ? engine->exempt->held : 0;
}

size_t cap_used(const struct engine *engine)
{
	return store_memory(engine) - exempt_held(engine);
}

static bool is_backed_up(const struct engine *engine, const struct station *station)
{
	struct weft_cq *cq = station && station->portal ? station->portal->rx.cq : NULL;

	return cq && weft_cq_overflow(cq) >= engine->held_base / FRAME_COST;
}

/* No receive bounds the entries that peers' CQ data makes. */
static bool cq_is_backed_up(const struct peer *peer)
{
	const struct engine *engine = peer->engine;

	if (!engine->takes_cq_data)
		return false;
	for (size_t i = 0; i < engine->station_count; i++)
		if (is_backed_up(engine, &engine->stations[i]))
			return true;
	return !engine->stations && is_backed_up(engine, peer->station);
}

/* Only a receive that names a peer lets it add to what departed ones have left past the base. */
static bool departed_shut_out(const struct peer *peer)
{
	const struct engine *engine = peer->engine;

	return engine->departed_held - exempt_held(engine) >=
	       (peer->identity->directed ? engine->held_max : engine->held_base) + DEPARTED_SLACK;
}

bool cap_shuts_out(const struct peer *peer)
{
	return departed_shut_out(peer) || cq_is_backed_up(peer);
}

/* The cap follows at half the pace, so that senders get some of what is freed. */
void cap_relax(struct engine *engine, size_t len)
{
	engine->held_max = weft_max(engine->held_base, weft_min(engine->held_max - len / 2,
								cap_used(engine) + STEP_MAX));
}

static uint64_t messages_on(const struct route *route)
{
	uint64_t count = 0;

	for (size_t i = TRAFFIC_EAGER; i < TRAFFIC_WRITE; i++)
		count += route->received[i].messages;
	return count;
}

/* From the statistics, so that matching itself pays nothing. */
static uint64_t count_matches(struct engine *engine)
{
	uint64_t count = 0;

	for (size_t i = 0; i < engine->route_count; i++)
		count += messages_on(&engine->routes[i]);
	if (!engine->stations)
		weft_list_for_each(node, &engine->peers)
			count += peer_of(node)->route ? messages_on(peer_of(node)->route) : 0;
	return count - engine->stored_count;
}

/* On a shared context, a receive's source may be another endpoint's record of the peer. */
static bool takes_any_source(const struct engine *engine, struct inbox *inbox)
{
	for (size_t tagged = 0; tagged < 2; tagged++) {
		weft_list_for_each(node, &inbox->posted[tagged].entries) {
			const struct receive *receive =
				weft_container_of(node, struct receive, match.node);

			if (!receive->source || receive->source->engine != engine)
				return true;
		}
	}
	return false;
}

/* Tell whether a receive is directed at a peer that is held back. */
static bool is_named(struct engine *engine)
{
	weft_list_for_each(node, &engine->starved) {
		const struct peer *peer = weft_container_of(node, struct peer, starved);

		if (peer->blocked_there.cost && peer->identity->directed)
			return true;
	}
	return false;
}

/*
 * Tell whether the application waits for something else that a held-back peer could bring. Peers
 * that each send a flood before they receive wait only on their sends.
 */
static bool is_awaited(struct engine *engine, bool sends_count)
{
	bool room_helps = false, sends_wait = false;

	weft_list_for_each(node, &engine->peers) {
		struct peer *peer = peer_of(node);
		bool held_back = peer->blocked_there.cost && !departed_shut_out(peer);

		if (held_back && !engine->station_count &&
		    takes_any_source(engine, peer->station->inbox))
			return true;
		room_helps |= held_back;
		sends_wait |= peer->blocked_here.cost || (held_back && peer->under_way);
	}
	for (size_t i = 0; room_helps && i < engine->station_count; i++)
		if (takes_any_source(engine, engine->stations[i].inbox))
			return true;
	return room_helps && (engine->stall.peek_waits || (sends_count && sends_wait));
}

/* It stops at half of what it has and what is free, so neighbours that grow too leave some. */
static bool grow(struct engine *engine)
{
	size_t available = engine->cap_is_set ? 0 : weft_memory_available();
	size_t step = weft_min(weft_max(available / STEPS_AT_ONCE, STEP_MIN), STEP_MAX);

	if (store_memory(engine) + 2 * step > available)
		return false;
	engine->held_max = weft_max(engine->held_max, cap_used(engine)) + step;
	return true;
}

static void tell_of_stall(struct engine *engine, bool backed_up, bool awaited)
{
	if (backed_up)
		engine_notice(
			engine, NOTICE_CQ_DATA,
			"senders are held back until the receive CQ is read: FI_WEFT_UNEXPECTED_MAX allows %zu unread entries",
			engine->held_base / FRAME_COST);
	else
		engine_notice(
			engine, NOTICE_CAP,
			"senders are held back until receives are posted: %zu unexpected messages take %zu KiB, which is %s",
			engine->stored_count, store_memory(engine) >> 10,
			awaited && !engine->cap_is_set ?
				"half of the memory that this process can have" :
				"all that FI_WEFT_UNEXPECTED_MAX allows");
}

/* Other peers' traffic, such as a heartbeat, must not hide a deadlock from a directed receive. */
static bool needs_room(struct engine *engine, uint64_t now)
{
	struct stall *stall = &engine->stall;
	uint64_t matches = count_matches(engine);
	bool quiet = matches == stall->matches, patient, needs;

	if (stall->drained)
		stall->since = now;
	patient = stall->made_room || now - stall->since >= PATIENCE;
	needs = !stall->drained && (((quiet || patient) && is_named(engine)) ||
				    (quiet && is_awaited(engine, patient)));
	stall->made_room &= needs;
	stall->matches = matches;
	stall->drained = false;
	stall->peek_waits = false;
	return needs;
}

static bool make_room(struct engine *engine, bool backed_up, uint64_t now)
{
	struct stall *stall = &engine->stall;
	bool awaited = needs_room(engine, now) && !backed_up;

	if (stall->departed_changed)
		stall->departed_since = now;
	stall->departed_changed = false;
	if (awaited && grow(engine))
		return true;
	if (!backed_up && now - stall->departed_since >= PATIENCE &&
	    store_drop_dead(engine, engine->held_base / 4, engine->held_base / 8)) {
		engine_notice(
			engine, NOTICE_DROPPED,
			"dropping unexpected messages of peers that died, to keep within FI_WEFT_UNEXPECTED_MAX");
		stall->departed_changed = false;
		stall->matches = count_matches(engine);
		return true;
	}
	if (now - stall->since >= (awaited ? NOTICE_AWAITED : NOTICE_IDLE))
		tell_of_stall(engine, backed_up, awaited);
	return false;
}

/* Return a peer that is still held back, or NULL. */
static struct peer *reconsider_all(struct engine *engine)
{
	struct peer *held_back = NULL;

	weft_list_for_each(node, &engine->starved) {
		struct peer *peer = weft_container_of(node, struct peer, starved);

		held_back = flow_reconsider(peer) ? peer : held_back;
	}
	return held_back;
}

static void check_stall(struct weft_timer *timer)
{
	struct engine *engine = weft_container_of(timer, struct engine, stall.timer);
	struct peer *held_back = reconsider_all(engine);
	bool made_room = held_back && make_room(engine, cq_is_backed_up(held_back), weft_now());

	engine->stall.made_room |= made_room;
	if (made_room ? reconsider_all(engine) : held_back)
		weft_timer_start(&engine->ep->worker.loop, timer,
				 made_room ? RECHECK_INTERVAL : CHECK_INTERVAL);
}

void cap_watch(struct engine *engine)
{
	struct stall *stall = &engine->stall;

	if (stall->timer.due)
		return;
	stall->made_room &= !stall->drained;
	if (!stall->made_room)
		stall->matches = count_matches(engine);
	stall->drained = false;
	stall->since = weft_now();
	stall->timer.fire = check_stall;
	weft_timer_start(&engine->ep->worker.loop, &stall->timer,
			 stall->made_room ? RECHECK_INTERVAL : CHECK_INTERVAL);
}
