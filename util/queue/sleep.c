/* SPDX-License-Identifier: BSD-2-Clause */
/* Blocking calls: threads take turns between making progress and sleeping on a wait object. */
#include <sched.h>

#include "util/queue/progress_set.h"
#include "util/queue/wait.h"

bool weft_wait_any_set(struct weft_wait *wait, bool (*test)(struct weft_progress_set *set))
{
	bool found = false;

	weft_lock(&wait->sets.lock);
	for (size_t i = 0; i < wait->sets.count && !found; i++)
		found = test(wait->sets.members[i]);
	weft_unlock(&wait->sets.lock);
	return found;
}

/*
 * A signal must wake every thread, but the first to wake would clear the signal. So one thread
 * polls and clears, and then wakes the others. @seen is the count of awakenings from before the
 * caller last looked: if it has moved, there may be events.
 */
static int sleep_once(struct weft_wait *wait, uint64_t deadline, unsigned int seen)
{
	struct timespec end =
		weft_timespec(deadline == WEFT_NEVER ? weft_now() + 3600 * WEFT_SEC : deadline);
	int ret = 0;

	pthread_mutex_lock(&wait->mutex);
	if (wait->awakenings == seen && wait->polling) {
		pthread_cond_clockwait(&wait->woken, &wait->mutex, CLOCK_MONOTONIC, &end);
	} else if (wait->awakenings == seen) {
		wait->polling = true;
		pthread_mutex_unlock(&wait->mutex);
		if (!weft_wait_any_set(wait, weft_progress_set_cannot_sleep))
			ret = weft_wait_poll(wait, deadline);
		pthread_mutex_lock(&wait->mutex);
		wait->polling = false;
		wait->awakenings++;
		pthread_cond_broadcast(&wait->woken);
	}
	pthread_mutex_unlock(&wait->mutex);
	return ret;
}

ssize_t weft_wait_for(struct weft_wait *wait, int timeout, bool interruptible,
		      ssize_t (*attempt)(void *arg), bool (*ready)(void *arg), void *arg)
{
	ssize_t ret = attempt(arg);
	uint64_t deadline = WEFT_NEVER;

	if (ret == -FI_EAGAIN && timeout >= 0)
		deadline = weft_now() + (uint64_t)timeout * WEFT_MSEC;
	while (ret == -FI_EAGAIN) {
		unsigned int seen = wait ? wait->awakenings : 0;
		int interrupted = 0;

		if (deadline != WEFT_NEVER && weft_now() >= deadline)
			return -FI_ETIMEDOUT;
		if (!wait || wait->kind == FI_WAIT_YIELD) {
			sched_yield();
		} else {
			/* Count first: a later event signals, and ready() sees earlier ones. */
			wait->sleepers++;
			if (!ready(arg))
				interrupted = sleep_once(wait, deadline, seen);
			wait->sleepers--;
		}
		ret = attempt(arg);
		if (ret == -FI_EAGAIN && interrupted && interruptible)
			return interrupted;
	}
	return ret;
}

/* A sleeper on a wait set would take the wake-ups that are meant for the set's other members. */
struct weft_wait *weft_progress_set_own_wait(struct weft_progress_set *set)
{
	return set->wait_obj == FI_WAIT_SET ? NULL : set->wait;
}

ssize_t weft_progress_set_read(struct weft_progress_set *set, int timeout,
			       ssize_t (*attempt)(void *arg), bool (*ready)(void *arg), void *arg)
{
	ssize_t ret =
		weft_wait_for(weft_progress_set_own_wait(set), timeout, true, attempt, ready, arg);

	return ret == -FI_ETIMEDOUT || ret == -FI_EINTR ? -FI_EAGAIN : ret;
}
