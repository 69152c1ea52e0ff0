/* SPDX-License-Identifier: BSD-2-Clause */
/* A process's progress thread. It is never started: the scheduler gives it its turns. */
#include <unistd.h>

#include "test/sim/world/world.h"
#include "util/queue/background.h"

/* A process has one endpoint, which is added once. */
WRAP(int, weft_progress_thread_add, struct weft_worker *worker)
{
	struct weft_watchdog_set *set = &current->thread;
	int ret;

	set->epoll_fd = epoll_create1(0);
	if (set->epoll_fd < 0)
		return -FI_ENOMEM;
	set->is_prompt = true;
	ret = weft_turns_start(worker, set);
	if (ret)
		close(set->epoll_fd);
	return ret;
}

WRAP(void, weft_progress_thread_remove, struct weft_worker *worker)
{
	weft_watchdog_detach(&worker->watchdog);
	weft_turns_stop(worker);
	close(current->thread.epoll_fd);
}

uint64_t thread_due(const struct process *process)
{
	return process->thread.count ? descriptor_due(process->thread.epoll_fd) : NEVER;
}

void thread_take_turn(struct process *process)
{
	struct epoll_event events[2];
	int count;

	current = process;
	count = epoll_wait(process->thread.epoll_fd, events, WEFT_ARRAY_SIZE(events), 0);
	for (int i = 0; i < count; i++)
		weft_turns_take(&events[i]);
}
