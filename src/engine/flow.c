/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Flow control. A channel is always read, since the wanted message may be behind unwanted ones, so
 * memory is bounded by credit. The receiver gives each peer a window, refills it when half is used,
 * and says with it how long an eager message may be.
 *
 * Windows grow with use while memory is free. Past a quarter of the cap, peers that have messages
 * stored are told to use rendezvous, so that only their offers pile up. At the cap they get no
 * more credit, and the others get the base window. A sender that lacks credit says what for, so a
 * message that is wanted passes even then. cap.c watches over those that stay held back.
 */
#include "src/engine/engine.h"

#define WINDOW_MAX ((size_t)4 << 20)
/* A message this short costs no more to store than its offer would. */
#define EAGER_UNDER_PRESSURE 64

static size_t beyond_base(size_t window)
{
	return window > BASE_WINDOW ? window - BASE_WINDOW : 0;
}

/* No message may cost more than half a window, or its sender could wait for a refill in vain. */
static size_t largest_in(size_t window)
{
	return window / 2 - FRAME_COST;
}

static void set_window(struct peer *peer, size_t window)
{
	peer->engine->lent += beyond_base(window) - beyond_base(peer->window);
	peer->window = window;
	peer->refill_below = (int64_t)window / 2;
}

static void request_grant(struct peer *peer)
{
	weft_list_remove(&peer->starved);
	peer->credit_due = true;
	peer_schedule(peer);
}

uint32_t flow_plan_start(struct peer *peer)
{
	/* A call's flag would be lost as its channel moves to the hub. */
	peer->gets_no_credit = cap_shuts_out(peer) && (peer->named || peer->state != PEER_DIALLING);
	return peer->gets_no_credit ? FRAME_NO_CREDIT : 0;
}

void flow_open(struct peer *peer, struct frame greeting)
{
	set_window(peer, BASE_WINDOW);
	peer->credit = greeting.control & FRAME_NO_CREDIT ? 0 : BASE_WINDOW;
	peer->credit_given = (uint64_t)peer->credit;
	peer->allowance = peer->gets_no_credit ? 0 : BASE_WINDOW;
	peer->held_at_pass = SIZE_MAX;
	peer->eager_limit = weft_min(largest_in(BASE_WINDOW), peer->link->eager_max);
	peer->granted_limit = largest_in(BASE_WINDOW);
	request_grant(peer);
}

void flow_close(struct peer *peer)
{
	set_window(peer, 0);
	weft_list_remove(&peer->starved);
	peer->credit_due = false;
	peer->blocked_here.cost = 0;
	peer->blocked_there.cost = 0;
}

/* The window that the peer should have now. 0 holds it back. */
static size_t plan_window(const struct peer *peer)
{
	const struct engine *engine = peer->engine;
	size_t taken = cap_used(engine) + engine->lent - beyond_base(peer->window);
	size_t spare = engine->held_max > taken ? engine->held_max - taken : 0;

	if (cap_shuts_out(peer))
		return 0;
	if (cap_used(engine) >= engine->held_max)
		return peer->held > BASE_WINDOW / 2 ? 0 : BASE_WINDOW - peer->held;
	return weft_min(weft_min(4 * peer->window, WINDOW_MAX), BASE_WINDOW + spare / 16);
}

static size_t plan_limit(const struct peer *peer, size_t window)
{
	const struct engine *engine = peer->engine;

	return peer->held && cap_used(engine) > engine->held_max / 4 ? EAGER_UNDER_PRESSURE :
								       largest_in(window);
}

void flow_run_low(struct peer *peer)
{
	if (peer->allowance < 0)
		peer_violates(peer, "it sent more than its credit");
	else if (weft_list_empty(&peer->starved))
		request_grant(peer);
}

static bool give_credit(struct peer *peer, size_t allowance, size_t limit)
{
	size_t more = allowance - weft_min(allowance, (size_t)peer->allowance);
	struct frame frame = { FRAME_CREDIT, more,
			       peer->engine->timeout / WEFT_MSEC << 32 | limit };

	if (!output_control(peer, frame, NULL))
		return false;
	peer->allowance += (int64_t)more;
	peer->granted_limit = limit;
	peer->blocked_there.cost = 0;
	return true;
}

/* Let one wanted message through. If the last was stored after all, it must be taken first. */
static void pass(struct peer *peer)
{
	if (peer->held > peer->held_at_pass ||
	    !give_credit(peer, peer->blocked_there.cost, peer->granted_limit))
		return;
	peer->held_at_pass = peer->held;
	peer->engine->stall.drained = true;
}

static bool is_held_back(const struct peer *peer)
{
	return peer->blocked_there.cost && peer->state == PEER_CONNECTED;
}

static bool has_receive_for(struct peer *peer, const struct blocked_send *send)
{
	struct engine *engine = peer->engine;
	struct station *station = send->rx_index < engine->station_count ?
					  &engine->stations[send->rx_index] :
					  peer->station;

	return !(send->flags & FRAME_HAS_DATA) &&
	       match_find_receive(&station->inbox->posted[!!(send->flags & FRAME_TAGGED)],
				  send->tag, peer->key);
}

bool flow_reconsider(struct peer *peer)
{
	if (plan_window(peer)) {
		request_grant(peer);
		return false;
	}
	if (is_held_back(peer) && has_receive_for(peer, &peer->blocked_there))
		pass(peer);
	return is_held_back(peer);
}

void flow_grant(struct peer *peer)
{
	size_t window = plan_window(peer);

	if (!window) {
		weft_list_add_once(&peer->engine->starved, &peer->starved);
		peer->credit_due = false;
		if (flow_reconsider(peer))
			cap_watch(peer->engine);
	} else if (give_credit(peer, window, plan_limit(peer, window))) {
		if (window > peer->window && peer->link->reserve)
			peer->link->reserve(peer->channel, window);
		set_window(peer, window);
		peer->held_at_pass = SIZE_MAX;
		peer->credit_due = false;
	}
}

void flow_tell_blocked(const struct transfer *transfer, size_t len)
{
	struct peer *peer = transfer->peer;
	uint64_t flags = transfer->send.flags;
	struct blocked_send send = { len + FRAME_COST, transfer->send.word0,
				     flags & (FI_RMA | FI_ATOMIC) ?
					     FRAME_HAS_DATA :
					     frame_flags_of(flags & FI_TAGGED),
				     (uint32_t)transfer->send.rx_index };

	if (weft_list_empty(&peer->wire) && memcmp(&send, &peer->blocked_here, sizeof(send)) != 0 &&
	    output_control(peer,
			   (struct frame){ FRAME_BLOCKED | send.flags, send.tag,
					   (uint64_t)send.rx_index << 32 | send.cost },
			   NULL))
		peer->blocked_here = send;
}

/* Mostly the credit that it lacks is on its way. */
void flow_on_blocked(struct peer *peer, struct frame frame)
{
	size_t cost = (uint32_t)frame.word1;

	if (cost > WINDOW_MAX / 2) {
		peer_violates(peer, "it asked for more credit than a message costs");
	} else if ((int64_t)cost > peer->allowance) {
		peer->blocked_there = (struct blocked_send){ cost, frame.word0, frame.control,
							     (uint32_t)(frame.word1 >> 32) };
		request_grant(peer);
	}
}

void flow_on_miss(struct engine *engine, const struct weft_op *op, const struct peer *source)
{
	weft_list_for_each(node, &engine->starved) {
		struct peer *peer = weft_container_of(node, struct peer, starved);
		const struct blocked_send *send = &peer->blocked_there;

		if (!is_held_back(peer) || (source && source->key != peer->key))
			continue;
		engine->stall.peek_waits |= !!(op->flags & FI_PEEK);
		if ((send->flags & (FRAME_TAGGED | FRAME_HAS_DATA)) ==
			    frame_flags_of(op->flags & FI_TAGGED) &&
		    match_takes(op->tag, op->ignore, NULL, send->tag, NULL))
			pass(peer);
	}
}

/* An offer uses little credit, so by itself it would never earn the window to go eagerly. */
void flow_consider_growth(struct peer *peer, size_t len)
{
	size_t window;

	if (len <= peer->granted_limit || len > peer->link->eager_max)
		return;
	window = plan_window(peer);
	if (window && plan_limit(peer, window) > peer->granted_limit)
		request_grant(peer);
}

void flow_relieve(struct peer *peer)
{
	struct engine *engine = peer->engine;

	if (cap_used(engine) < engine->held_max && !cap_shuts_out(peer)) {
		weft_list_for_each(node, &engine->starved)
			request_grant(weft_container_of(node, struct peer, starved));
	} else if (!weft_list_empty(&peer->starved) && plan_window(peer)) {
		request_grant(peer);
	}
}

void flow_on_credit(struct peer *peer, struct frame frame)
{
	if (frame.word0 > WINDOW_MAX || peer->credit + (int64_t)frame.word0 > (int64_t)WINDOW_MAX) {
		peer_violates(peer, "it gave more credit than a window holds");
		return;
	}
	peer->credit += (int64_t)frame.word0;
	peer->credit_given += frame.word0;
	peer->eager_limit = weft_min((uint32_t)frame.word1, peer->link->eager_max);
	peer->channel->peer_timeout = (frame.word1 >> 32) * WEFT_MSEC;
	peer->blocked_here.cost = 0;
	peer_schedule(peer);
}
