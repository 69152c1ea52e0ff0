/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Closing in good order. A send that was reported done, or the answer to what a peer has had done
 * here, may be lost if the link is closed too soon. So a close waits for as long as that peer
 * lives, and then says goodbye, by which the peer tells it from a death.
 */
#include <unistd.h>

#include "src/engine/engine.h"
#include "util/base/base.h"

#define NAP_MIN (200 * WEFT_USEC)
#define NAP_MAX (10 * WEFT_MSEC)
/* A link has sent a goodbye once by then. To wait for more would be to wait for a busy peer. */
#define GOODBYE_WAIT (50 * WEFT_MSEC)
/* But a kernel acknowledges by itself, so there it is worth two resends. */
#define SOCKET_GOODBYE_WAIT WEFT_SEC
#define HELP_AFTER (100 * WEFT_MSEC)
#define LONG_WAIT (10 * WEFT_SEC)

/* The engines that applications have opened. A forked child also finds its parent's here. */
static struct weft_list engines = { &engines, &engines };

void linger_enlist(struct engine *engine)
{
	weft_list_init(&engine->in_process);
	engine->pid = getpid();
	if (engine->ep->fabric->is_lower)
		return;
	weft_process_lock(WEFT_LOCK_ENGINES);
	weft_list_append(&engines, &engine->in_process);
	weft_process_unlock(WEFT_LOCK_ENGINES);
}

void linger_unlist(struct engine *engine)
{
	if (engine->ep->fabric->is_lower)
		return;
	weft_process_lock(WEFT_LOCK_ENGINES);
	weft_list_remove(&engine->in_process);
	weft_process_unlock(WEFT_LOCK_ENGINES);
}

/*
 * The peer may be another endpoint of this process, or be waiting in a close of its own for one.
 * No other thread need be there to drive that. One whose lock is taken is being driven.
 */
static void drive_other_engines(const struct engine *closing)
{
	pid_t pid = getpid();

	weft_process_lock(WEFT_LOCK_ENGINES);
	weft_list_for_each(node, &engines) {
		struct engine *engine = weft_container_of(node, struct engine, in_process);

		if (engine == closing || engine->pid != pid ||
		    !weft_trylock(engine->ep->worker.lock))
			continue;
		if (engine->ep->worker.enabled && engine->ep->impl == engine)
			weft_worker_progress_locked(&engine->ep->worker);
		weft_unlock(engine->ep->worker.lock);
	}
	weft_process_unlock(WEFT_LOCK_ENGINES);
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
	peer_explain(peer, 0, "it makes no progress", text);
	engine_notice(
		engine, NOTICE_LINGERING,
		"a close waits until its data has been taken by %s (FI_WEFT_LINGER_MS limits the wait)",
		text);
	return true;
}

void linger_nap(struct engine *engine, uint64_t since)
{
	uint64_t waited = weft_now() - since;
	uint64_t nap = weft_min(weft_max(waited / 100, NAP_MIN), NAP_MAX);

	weft_unlock(engine->ep->worker.lock); /* Other endpoints may share it. */
	if (waited >= HELP_AFTER && !engine->ep->fabric->is_lower)
		drive_other_engines(engine);
	nanosleep(&(struct timespec){ .tv_nsec = (long)nap }, NULL);
	weft_lock(engine->ep->worker.lock);
	weft_loop_expect(&engine->ep->worker.loop);
	weft_worker_progress_locked(&engine->ep->worker);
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
	uint64_t wait = GOODBYE_WAIT;

	if (!peer->goodbye_since) {
		if (linger_is_owed(peer) && linger_may_wait(peer, since))
			return true;
		if (peer->engine->ep->kind != WEFT_EP_ADDRESSED)
			return false;
		say_goodbye(peer);
	}
	if (!weft_list_empty(&peer->wire) && peer->owed_goodbye) {
		peer->goodbye_since = weft_now();
		return linger_may_wait(peer, since);
	}
	if (peer->owed_goodbye) {
		peer->channel->expendable = 0;
		wait = peer->link->host_acks ? SOCKET_GOODBYE_WAIT : wait;
	}
	return weft_now() - peer->goodbye_since < weft_min(wait, peer->engine->linger) &&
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
	weft_timer_stop(&peer->engine->ep->worker.loop, &peer->timer);
	flow_close(peer);
	/* With an operation cut off half way, the close is not in good order. */
	peer->owed_goodbye = !greeted && !peer->under_way;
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
	for (size_t i = 0; i < engine->route_count; i++)
		if (engine->links[i]->ops->stop_accepting)
			engine->links[i]->ops->stop_accepting(engine->links[i]);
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
