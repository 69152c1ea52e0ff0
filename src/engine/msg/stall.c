/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Watching over senders that the cap on unexpected messages holds back. That is as it should be if
 * the receiver is draining their messages, or wants nothing. But if it waits for a message that is
 * behind the flood, only more memory ends the deadlock. So the default cap grows, what dead peers
 * have left gives way to the living, and any other stall is logged.
 */
#include "src/engine/msg/flow.h"
#include "util/base/base.h"

#define CHECK_INTERVAL (100 * WEFT_MSEC)
#define RECHECK_INTERVAL WEFT_MSEC /* After making room, which may not be enough. */
#define PATIENCE WEFT_SEC	   /* Where the signs of a deadlock are weaker. */
#define NOTICE_AWAITED (2 * WEFT_SEC)
#define NOTICE_IDLE (10 * WEFT_SEC)
/* Every process of a node may grow its cap by a step before any sees the others' memory go. */
#define STEPS_AT_ONCE 512
#define CAP_STEP_MIN ((size_t)256 << 10)

static uint64_t messages_on(const struct route *route)
{
	uint64_t count = 0;

	for (size_t i = TRAFFIC_EAGER; route && i < TRAFFIC_WRITE; i++)
		count += route->received[i].messages;
	return count;
}

/* This comes from the statistics, so that matching itself pays nothing. */
static uint64_t count_matches(struct msg_ep *ep)
{
	uint64_t count = 0;

	for (size_t i = 0; i < ep->conn->wires.route_count; i++)
		count += messages_on(&ep->conn->wires.routes[i]);
	if (!ep->rx)
		weft_list_for_each(node, &ep->conn->peers)
			count += messages_on(peer_in_list(node)->wire.route);
	return count - ep->count;
}

/* On a shared context, a receive's source may be another endpoint's record of the peer. */
static bool takes_any_source(const struct msg_ep *ep, struct msg_rx *rx)
{
	for (size_t tagged = 0; tagged < 2; tagged++) {
		weft_list_for_each(node, &rx->queues->posted[tagged].entries) {
			const struct peer *source = receive_of(match_entry_of(node))->source;

			if (!source || peer_ep(source) != ep->conn)
				return true;
		}
	}
	return false;
}

/* Tell whether a receive is directed at a peer that is held back. */
static bool is_named(struct msg_ep *ep)
{
	weft_list_for_each(node, &ep->conn->wires.starved) {
		const struct peer *peer = starved_peer(node);

		if (peer->wire.credit.their_blocked.cost && peer_is_awaited(peer))
			return true;
	}
	return false;
}

/* The application may wait for those sends at another shard, and make no call at this one. */
static bool shard_has_blocked_sends(const struct msg_ep *ep)
{
	const struct weft_shards *shards = ep->conn->wires.ep->shards;

	return shards && shards->blocked;
}

/*
 * Tell whether the application waits for something else that a held-back peer could bring. Peers
 * that each send a flood before they receive wait only on their sends.
 */
static bool is_awaited(struct msg_ep *ep, bool sends_count)
{
	bool room_helps = false, sends_wait = shard_has_blocked_sends(ep);

	weft_list_for_each(node, &ep->conn->peers) {
		struct peer *peer = peer_in_list(node);
		const struct wire *wire = &peer->wire;
		bool held_back = wire->credit.their_blocked.cost && !flow_departed_shut_out(peer);

		if (held_back && !ep->rx && takes_any_source(ep, msg_rx_of(peer->rx)))
			return true;
		room_helps |= held_back;
		sends_wait |= wire->credit.our_blocked.cost ||
			      (held_back && wire->requests.under_way);
	}
	for (size_t i = 0; room_helps && i < ep->conn->rx_count; i++)
		if (takes_any_source(ep, &ep->rx[i]))
			return true;
	return room_helps && (ep->stall.peek_waits || (sends_count && sends_wait));
}

/* The cap stops at half of what it holds and what is free, so neighbours that grow leave some. */
static bool grow(struct msg_ep *ep)
{
	size_t available = ep->cap_is_set ? 0 : weft_memory_available();
	size_t step = weft_min(weft_max(available / STEPS_AT_ONCE, CAP_STEP_MIN), CAP_STEP_MAX);

	if (unexpected_memory(ep) + 2 * step > available)
		return false;
	ep->cap = weft_max(ep->cap, flow_used(ep)) + step;
	return true;
}

static void tell_of_stall(struct msg_ep *ep, bool backed_up, bool awaited)
{
	if (backed_up)
		peer_notice(
			ep->conn, &ep->stall.told_of_cq_data,
			"senders are held back until the receive CQ is read: FI_WEFT_UNEXPECTED_MAX allows %zu unread entries",
			ep->base_cap / FRAME_COST);
	else
		peer_notice(
			ep->conn, &ep->stall.told_of_cap,
			"senders are held back until receives are posted: %zu unexpected messages take %zu KiB, which is %s",
			ep->count, unexpected_memory(ep) >> 10,
			awaited && !ep->cap_is_set ?
				"half of the memory that this process can have" :
				"all that FI_WEFT_UNEXPECTED_MAX allows");
}

/* Other peers' traffic, such as a heartbeat, must not hide a deadlock from a directed receive. */
static bool needs_room(struct msg_ep *ep, uint64_t now)
{
	struct stall *stall = &ep->stall;
	uint64_t matches = count_matches(ep);
	bool quiet = matches == stall->matches, patient, needs;

	if (stall->drained)
		stall->since = now;
	patient = stall->made_room || now - stall->since >= PATIENCE;
	needs = !stall->drained &&
		(((quiet || patient) && is_named(ep)) || (quiet && is_awaited(ep, patient)));
	stall->made_room &= needs;
	stall->matches = matches;
	stall->drained = false;
	stall->peek_waits = false;
	return needs;
}

static bool make_room(struct msg_ep *ep, bool backed_up, uint64_t now)
{
	struct stall *stall = &ep->stall;
	bool awaited = needs_room(ep, now) && !backed_up;

	if (stall->departed_changed)
		stall->departed_since = now;
	stall->departed_changed = false;
	if (awaited && grow(ep))
		return true;
	if (!backed_up && now - stall->departed_since >= PATIENCE &&
	    unexpected_drop_dead(ep, ep->base_cap / 4, ep->base_cap / 8)) {
		peer_notice(
			ep->conn, &stall->told_of_drop,
			"dropping unexpected messages of peers that died, to keep within FI_WEFT_UNEXPECTED_MAX");
		stall->departed_changed = false;
		stall->matches = count_matches(ep);
		return true;
	}
	if (now - stall->since >= (awaited ? NOTICE_AWAITED : NOTICE_IDLE))
		tell_of_stall(ep, backed_up, awaited);
	return false;
}

/* Return a peer that is still held back, or NULL. */
static struct peer *reconsider_all(struct msg_ep *ep)
{
	struct peer *held_back = NULL;

	weft_list_for_each(node, &ep->conn->wires.starved)
		if (flow_reconsider(starved_peer(node)))
			held_back = starved_peer(node);
	return held_back;
}

/* An application that computes is in no deadlock, however long its senders are held back. */
static bool is_computing(struct msg_ep *ep)
{
	const struct weft_worker *worker = &ep->conn->wires.ep->worker;
	bool has_called = worker->calls != ep->stall.calls;

	ep->stall.calls = worker->calls;
	return !has_called && !worker->is_automatic && !weft_worker_is_awaited(worker) &&
	       !shard_has_blocked_sends(ep);
}

static void check_stall(struct weft_timer *timer)
{
	struct msg_ep *ep = weft_container_of(timer, struct msg_ep, stall.timer);
	struct peer *held_back = reconsider_all(ep);
	bool made_room = held_back && !is_computing(ep) &&
			 make_room(ep, flow_cq_is_backed_up(held_back), weft_now());

	ep->stall.made_room |= made_room;
	if (made_room ? reconsider_all(ep) : held_back)
		weft_timer_start(&ep->conn->wires.ep->worker.loop, timer,
				 made_room ? RECHECK_INTERVAL : CHECK_INTERVAL);
}

void msg_refill(struct wire *wire)
{
	struct msg_ep *ep = peer_ep(peer_of(wire))->msg;
	struct stall *stall = &ep->stall;

	if (!flow_refill(peer_of(wire)) || stall->timer.due)
		return;
	stall->made_room &= !stall->drained;
	if (!stall->made_room)
		stall->matches = count_matches(ep);
	stall->drained = false;
	stall->since = weft_now();
	stall->timer.fire = check_stall;
	weft_timer_start(&ep->conn->wires.ep->worker.loop, &stall->timer,
			 stall->made_room ? RECHECK_INTERVAL : CHECK_INTERVAL);
}
