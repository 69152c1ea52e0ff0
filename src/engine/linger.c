/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Closing in good order. A send that was reported done, or the answer to what a peer has had done
 * here, may be lost if the link is closed too soon. So a close waits for as long as that peer
 * lives, and then says goodbye, by which the peer tells it from a death.
 */
#include <sys/auxv.h>
#include <unistd.h>

#include "src/engine/engine.h"

#define NAP_MIN (200 * WEFT_USEC)
#define NAP_MAX (10 * WEFT_MSEC)
/* A link has sent a goodbye once by then. To wait for more would be to wait for a busy peer. */
#define GOODBYE_WAIT (50 * WEFT_MSEC)
#define LONG_WAIT (10 * WEFT_SEC)

/* The upper half of an incarnation is alike for all the endpoints of a process. */
static uint64_t process_mark(void)
{
	uint64_t key[2];

	memcpy(key, (void *)getauxval(AT_RANDOM),
	       sizeof(key)); /* NOLINT(performance-no-int-to-ptr) */
	return weft_siphash(key, &(pid_t){ getpid() }, sizeof(pid_t)) >> 32;
}

uint64_t linger_draw_incarnation(void)
{
	uint32_t own;

	weft_random(&own, sizeof(own));
	return process_mark() << 32 | own;
}

bool linger_is_own_process(uint64_t incarnation)
{
	return incarnation >> 32 == process_mark();
}

static bool is_flushed(struct peer *peer)
{
	return !peer->link->flushed || peer->link->flushed(peer->channel);
}

bool linger_is_owed(struct peer *peer)
{
	weft_list_for_each(node, &peer->wire)
		if (frame_is_answer(transfer_of(node)->frame.control))
			return true;
	return peer->acks_due || !is_flushed(peer);
}

bool linger_may_wait(struct peer *peer, uint64_t since)
{
	struct engine *engine = peer->engine;
	uint64_t waited = weft_now() - since;
	char text[WEFT_ERR_DATA_MAX];

	if (waited >= engine->linger) {
		weft_log_warn(&engine->ep->log,
			      "closing with data that a peer has not taken (FI_WEFT_LINGER_MS)");
		return false;
	}
	if (waited < LONG_WAIT)
		return true;
	/* The thread that waits here may be the only one that could drive the other end. */
	if (engine->linger == UINT64_MAX && peer->channel && peer->channel->within_process) {
		engine_notice(
			engine, NOTICE_DATA_LEFT,
			"closing with data that another endpoint of this process has not taken");
		return false;
	}
	peer_explain(peer, 0, "it makes no progress", text);
	engine_notice(
		engine, NOTICE_LINGERING,
		"a close waits until its data has been taken by %s (FI_WEFT_LINGER_MS limits the wait)",
		text);
	return true;
}

void linger_nap(struct engine *engine, uint64_t since)
{
	uint64_t nap = weft_min(weft_max((weft_now() - since) / 100, NAP_MIN), NAP_MAX);

	weft_unlock(engine->ep->lock); /* Other endpoints may share it. */
	nanosleep(&(struct timespec){ .tv_nsec = (long)nap }, NULL);
	weft_lock(engine->ep->lock);
	weft_loop_expect(&engine->ep->loop);
	weft_ep_progress_locked(engine->ep);
}

static void say_goodbye(struct peer *peer)
{
	peer->goodbye_since = weft_now();
	if (output_control(peer, (struct frame){ .control = FRAME_GOODBYE }, NULL))
		output_flush(peer);
}

/* Take a closing peer's next step. Return whether to wait for it. */
static bool must_wait_for(struct peer *peer, uint64_t since)
{
	if (!peer->goodbye_since) {
		if (linger_is_owed(peer) && linger_may_wait(peer, since))
			return true;
		if (peer->engine->ep->kind != WEFT_EP_ADDRESSED)
			return false;
		say_goodbye(peer);
	}
	/* With an operation cut off, the close is not in good order, and no goodbye is owed. */
	if (!weft_list_empty(&peer->wire) && !peer->under_way && peer->connections) {
		peer->goodbye_since = weft_now();
		return linger_may_wait(peer, since);
	}
	return weft_now() - peer->goodbye_since < weft_min(GOODBYE_WAIT, peer->engine->linger) &&
	       !(weft_list_empty(&peer->wire) && is_flushed(peer));
}

static void begin_closing(struct peer *peer)
{
	/* One that has our whole hello may count itself connected. */
	bool greeted = peer->state == PEER_DIALLING && !peer->trial.greeting &&
		       weft_list_empty(&peer->wire);

	if (!greeted && (peer->state != PEER_CONNECTED || peer->route == peer->engine->routes)) {
		if (peer->state != PEER_CLOSING && peer->state != PEER_STRANGER)
			peer_drop(peer);
		return;
	}
	weft_timer_stop(&peer->engine->ep->loop, &peer->timer);
	flow_close(peer);
	peer->state = PEER_CLOSING;
	peer->channel->closing = true;
	peer->blocked = false;
	if (greeted)
		say_goodbye(peer);
	else
		output_flush(peer);
}

/* Input is read and dropped meanwhile, so two endpoints that close at once do not stall. */
void linger_and_say_goodbye(struct engine *engine)
{
	uint64_t since = weft_now();

	weft_list_for_each(node, &engine->peers)
		begin_closing(peer_of(node));
	stranger_dismiss_all(engine);
	for (;; linger_nap(engine, since)) {
		bool waits = false;

		weft_list_for_each(node, &engine->peers)
			if (peer_of(node)->state == PEER_CLOSING)
				waits |= must_wait_for(peer_of(node), since);
		if (!waits)
			return;
	}
}
