/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Flow control. A channel is always read, since the wanted message may be behind unwanted ones, so
 * memory is bounded by credit. The receiver gives each peer a window, refills it when half is used,
 * and says with it how long an eager message may be.
 *
 * Windows grow with use while memory is free. Past a quarter of the cap, peers that have messages
 * stored are told to use rendezvous, so that only their offers pile up. At the cap they get no
 * more credit, and the others get the base window.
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

void flow_open(struct peer *peer)
{
	set_window(peer, BASE_WINDOW);
	peer->credit = BASE_WINDOW;
	peer->credit_given = BASE_WINDOW;
	peer->allowance = BASE_WINDOW;
	peer->eager_limit = weft_min(largest_in(BASE_WINDOW), peer->link->eager_max);
	peer->granted_limit = largest_in(BASE_WINDOW);
	request_grant(peer);
}

void flow_close(struct peer *peer)
{
	set_window(peer, 0);
	weft_list_remove(&peer->starved);
	peer->credit_due = false;
}

/* The window that the peer should have now. 0 holds it back. */
static size_t plan_window(const struct peer *peer)
{
	const struct engine *engine = peer->engine;
	size_t taken = store_memory(engine) + engine->lent - beyond_base(peer->window);
	size_t spare = engine->held_max > taken ? engine->held_max - taken : 0;

	if (store_memory(engine) >= engine->held_max)
		return peer->held > BASE_WINDOW / 2 ? 0 : BASE_WINDOW - peer->held;
	return weft_min(weft_min(4 * peer->window, WINDOW_MAX), BASE_WINDOW + spare / 16);
}

static size_t plan_limit(const struct peer *peer, size_t window)
{
	const struct engine *engine = peer->engine;

	return peer->held && engine->held > engine->held_max / 4 ? EAGER_UNDER_PRESSURE :
								   largest_in(window);
}

void flow_run_low(struct peer *peer)
{
	if (peer->allowance < 0)
		peer_violates(peer, "it sent more than its credit");
	else if (weft_list_empty(&peer->starved))
		request_grant(peer);
}

void flow_grant(struct peer *peer)
{
	size_t window = plan_window(peer), more;
	struct frame frame = { .control = FRAME_CREDIT };

	if (!window) {
		weft_list_add_once(&peer->engine->starved, &peer->starved);
		peer->credit_due = false;
		return;
	}
	more = window > (size_t)peer->allowance ? window - (size_t)peer->allowance : 0;
	frame.word0 = more;
	frame.word1 = plan_limit(peer, window);
	if (!output_control(peer, frame, NULL))
		return;
	set_window(peer, window);
	peer->allowance += (int64_t)more;
	peer->granted_limit = frame.word1;
	peer->credit_due = false;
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

	if (store_memory(engine) < engine->held_max) {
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
	peer->eager_limit = weft_min(frame.word1, peer->link->eager_max);
	peer_schedule(peer);
}
