/* SPDX-License-Identifier: BSD-2-Clause */
#include "util/queue/worker.h"
#include "util/queue/wait.h"

void weft_worker_progress(struct weft_worker *worker)
{
	weft_lock(worker->lock);
	if (worker->enabled)
		weft_worker_progress_locked(worker);
	weft_unlock(worker->lock);
}

static void wake_sleepers(struct weft_worker *worker)
{
	for (size_t i = 0; i < worker->waits.count; i++)
		weft_wait_notify(worker->waits.members[i]);
}

void weft_worker_enable(struct weft_worker *worker)
{
	weft_lock(worker->lock);
	worker->enabled = true;
	wake_sleepers(worker); /* The sleepers have not armed this worker. */
	weft_unlock(worker->lock);
}

static int arm_locked(struct weft_worker *worker)
{
	int ret = worker->arm ? worker->arm(worker->arg) : 0;

	worker->armed = true;
	return ret ? ret : weft_loop_arm(&worker->loop);
}

int weft_worker_arm(struct weft_worker *worker)
{
	int ret;

	weft_lock(worker->lock);
	ret = worker->enabled ? arm_locked(worker) : 0;
	weft_unlock(worker->lock);
	return ret;
}

void weft_worker_rearm(struct weft_worker *worker)
{
	worker->armed = false;
	for (size_t i = 0; i < worker->waits.count; i++) {
		if (weft_wait_is_watched(worker->waits.members[i])) {
			if (arm_locked(worker))
				wake_sleepers(worker);
			return;
		}
	}
}

int weft_worker_add_wait(struct weft_worker *worker, struct weft_wait *wait)
{
	int ret;

	weft_lock(worker->lock);
	ret = weft_loop_allow_sleep(&worker->loop);
	if (!ret)
		ret = weft_member_list_add(&worker->waits, wait);
	if (!ret && (ret = weft_watch_set_add_subset(&wait->watched, &worker->loop.watched)))
		weft_member_list_remove(&worker->waits, wait);
	if (!ret && worker->enabled) /* A thread asleep on @wait has not armed this worker. */
		weft_wait_notify(wait);
	weft_unlock(worker->lock);
	return ret;
}

void weft_worker_remove_wait(struct weft_worker *worker, struct weft_wait *wait)
{
	weft_lock(worker->lock);
	weft_member_list_remove(&worker->waits, wait);
	weft_watch_set_remove_subset(&wait->watched, &worker->loop.watched);
	weft_unlock(worker->lock);
}
