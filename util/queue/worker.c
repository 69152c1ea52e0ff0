/* SPDX-License-Identifier: BSD-2-Clause */
#include "util/queue/worker.h"
#include "util/queue/wait.h"

_Atomic uintptr_t weft_turn_taker;

static void wake_sleepers(struct weft_worker *worker)
{
	for (size_t i = 0; i < worker->waits.count; i++)
		weft_wait_notify(worker->waits.members[i]);
}

void weft_worker_enable(struct weft_worker *worker)
{
	weft_worker_lock(worker);
	worker->enabled = true;
	if (worker->watchdog.set)
		weft_watchdog_resume(&worker->watchdog);
	wake_sleepers(worker); /* The sleepers have not armed this worker. */
	weft_worker_unlock(worker);
}

bool weft_worker_cannot_sleep(struct weft_worker *worker)
{
	worker->armed = true;
	return (worker->arm && worker->arm(worker->arg)) || weft_loop_arm(&worker->loop);
}

bool weft_worker_is_awaited(const struct weft_worker *worker)
{
	for (size_t i = 0; i < worker->waits.count; i++)
		if (weft_wait_is_watched(worker->waits.members[i]))
			return true;
	return false;
}

void weft_worker_rearm(struct weft_worker *worker)
{
	/* A trigger has fired in the background, and may have left work for another turn. */
	if (weft_worker_is_in_background(worker)) {
		weft_watchdog_take_over(&worker->watchdog, weft_now());
		return;
	}
	worker->armed = false;
	if (worker->watchdog.is_away)
		weft_watchdog_resume(&worker->watchdog);
	if (weft_worker_is_awaited(worker) && weft_worker_cannot_sleep(worker))
		wake_sleepers(worker);
}

int weft_worker_add_wait(struct weft_worker *worker, struct weft_wait *wait)
{
	int ret;

	weft_worker_lock(worker);
	ret = weft_loop_allow_sleep(&worker->loop);
	if (!ret)
		ret = weft_member_list_add(&worker->waits, wait);
	if (!ret && (ret = weft_watch_set_add_subset(&wait->watched, &worker->loop.watched)))
		weft_member_list_remove(&worker->waits, wait);
	if (!ret && worker->enabled) /* A thread asleep on @wait has not armed this worker. */
		weft_wait_notify(wait);
	weft_worker_unlock(worker);
	return ret;
}

void weft_worker_remove_wait(struct weft_worker *worker, struct weft_wait *wait)
{
	weft_worker_lock(worker);
	weft_member_list_remove(&worker->waits, wait);
	weft_watch_set_remove_subset(&wait->watched, &worker->loop.watched);
	weft_worker_unlock(worker);
}
