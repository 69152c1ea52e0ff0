/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A turn of the progress thread on one endpoint: make progress, and arm the endpoint as a sleeping
 * application would. The thread waits only briefly for the lock, since it has other endpoints too.
 */
#include "util/queue/background.h"

/* An application that comes back waits for the turn to end. */
#define TURN_TIME (50 * WEFT_USEC)
#define ROUNDS_MAX 64
#define LOCK_PATIENCE (300 * WEFT_USEC)
#define RETRY_MIN (20 * WEFT_USEC)
#define RETRY_MAX (2 * WEFT_MSEC)
/* An application that sleeps on the endpoint is woken too, and gets so long to do the work. */
#define HEAD_START WEFT_MSEC

/* Return when the next turn is due, if no descriptor turns ready before. */
static uint64_t make_progress(struct weft_worker *worker, uint64_t start)
{
	for (int round = 0; round < ROUNDS_MAX; round++) {
		worker->progress(worker->arg);
		worker->armed = true;
		if (!worker->arm || !worker->arm(worker->arg))
			return weft_loop_prepare_to_sleep(&worker->loop);
		if (weft_now() - start >= TURN_TIME)
			break;
	}
	return start;
}

static void take_turn(struct weft_worker *worker, uint64_t seen, uint64_t now)
{
	struct weft_watchdog *dog = &worker->watchdog;

	if (!weft_shared_trylock(&worker->lock, LOCK_PATIENCE)) {
		worker->retry = weft_min(weft_max(2 * worker->retry, RETRY_MIN), RETRY_MAX);
		weft_watchdog_postpone(dog, seen, weft_now() + worker->retry);
		return;
	}
	worker->retry = 0;
	if (!worker->enabled ||
	    (dog->set->is_exiting && !worker->is_automatic && !worker->is_shard)) {
		weft_watchdog_postpone(dog, dog->due, WEFT_NEVER);
		weft_worker_unlock(worker);
		return;
	}
	/* The application has come back while the thread waited for the lock. */
	if (!dog->is_away && dog->due > weft_now()) {
		weft_worker_unlock(worker);
		return;
	}
	if (!dog->is_away) {
		worker->had_head_start = false;
	} else if (!worker->had_head_start && weft_worker_is_awaited(worker)) {
		worker->had_head_start = true;
		weft_watchdog_postpone(dog, dog->due, now + HEAD_START);
		weft_worker_unlock(worker);
		return;
	}
	weft_turn_taker = weft_thread_self();
	weft_watchdog_begin_turn(dog);
	weft_watchdog_take_over(dog, make_progress(worker, weft_now()));
	weft_worker_unlock(worker);
	if (worker->domain)
		weft_triggers_fire(&worker->domain->triggers);
	weft_turn_taker = 0;
}

struct weft_worker *weft_turns_worker(const struct epoll_event *event)
{
	const struct weft_watchdog_source *source = event->data.ptr;

	return weft_container_of(source->dog, struct weft_worker, watchdog);
}

void weft_turns_take(const struct epoll_event *event)
{
	struct weft_worker *worker = weft_turns_worker(event);
	struct weft_watchdog *dog = &worker->watchdog;
	uint64_t due = dog->due, now = weft_now();
	bool is_timer = event->data.ptr == &dog->timer;

	if (is_timer ? due <= now : dog->is_watching)
		take_turn(worker, due, now);
	else if (is_timer)
		weft_watchdog_clear(dog);
}

int weft_turns_start(struct weft_worker *worker, struct weft_watchdog_set *set)
{
	int ret;

	weft_worker_lock(worker);
	ret = weft_watchdog_open(&worker->watchdog, set, &worker->loop);
	weft_worker_unlock(worker);
	return ret;
}

void weft_turns_stop(struct weft_worker *worker)
{
	weft_worker_lock(worker);
	weft_watchdog_close(&worker->watchdog);
	weft_worker_keep_armed(worker); /* The thread may have had the timers of a sleeper. */
	weft_worker_unlock(worker);
}
