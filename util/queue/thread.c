/* SPDX-License-Identifier: BSD-2-Clause */
/* The progress thread's life. It sleeps in one epoll set, which has each endpoint's watchdog. */
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/base/base.h"
#include "util/queue/background.h"

#define BATCH 16
#define SHORTEST_SLICE (100 * WEFT_USEC)
#define EXIT_WAIT_SECONDS 1

const struct weft_setting weft_progress_thread_setting = {
	.name = "FI_WEFT_PROGRESS_THREAD",
	.type = WEFT_SETTING_BOOL,
	.fallback = 1,
	.help = "Let a thread move transfers while the application computes. FI_PROGRESS_AUTO has the thread all the same.",
};

struct progress_thread {
	pthread_t id;
	struct weft_watchdog_set set;
	int stop_fd;
	uint64_t removals;
	atomic_bool stopping;
};

/* The thread holds this during its turns, so no turn meets a fork, or a worker that leaves. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct progress_thread *_Atomic running;
static atomic_bool has_exited;

/*
 * From Linux 6.12 on, a thread that asks for a short time slice may preempt a computing one as it
 * wakes, where it would otherwise wait for milliseconds. Its share of the CPU stays the same.
 */
static void ask_for_short_slices(void)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime, deadline, period;
	} attr = { 0 };

	if (syscall(SYS_sched_getattr, 0, &attr, sizeof(attr), 0) || attr.policy != SCHED_OTHER)
		return;
	attr.runtime = SHORTEST_SLICE;
	syscall(SYS_sched_setattr, 0, &attr, 0);
}

static void *run(void *arg)
{
	struct progress_thread *thread = arg;
	struct epoll_event events[BATCH];
	uint64_t removals = 0;

	ask_for_short_slices();
	prctl(PR_SET_TIMERSLACK, 1);
	while (!thread->stopping) {
		int count = epoll_wait(thread->set.epoll_fd, events, BATCH, -1);

		if (count < 0 && errno != EINTR) /* The application has closed the descriptor. */
			break;
		pthread_mutex_lock(&mutex);
		/* After a removal an event may name a freed worker. The others will come again. */
		for (int i = 0; i < count && removals == thread->removals && !thread->stopping; i++)
			weft_turns_take(&events[i]);
		removals = thread->removals;
		pthread_mutex_unlock(&mutex);
	}
	return NULL;
}

static void before_fork(void)
{
	pthread_mutex_lock(&mutex);
}

static void in_parent(void)
{
	pthread_mutex_unlock(&mutex);
}

static void in_child(void)
{
	if (running) {
		running->set.is_inherited = true;
		running->set.is_prompt = false;
	}
	running = NULL;
	pthread_mutex_unlock(&mutex);
}

/*
 * Buffers that are still posted may be on the stack of main(), or in objects that are about to be
 * destroyed. exit() may come from a signal handler, inside any call, so no wait here is endless.
 */
static void begin_exit(void)
{
	struct progress_thread *thread;

	if (!weft_mutex_lock_within(&mutex, EXIT_WAIT_SECONDS * WEFT_SEC))
		return;
	thread = running;
	if (thread) {
		thread->set.is_prompt = false;
		thread->set.is_exiting = true;
	}
	pthread_mutex_unlock(&mutex);
}

/* A turn takes the process's locks, so fork() must wait for it first: the last handler does. */
static void register_handlers(void)
{
	weft_watch_for_fork();
	pthread_atfork(before_fork, in_parent, in_child);
	atexit(begin_exit);
}

static void thread_free(struct progress_thread *thread)
{
	if (thread->stop_fd >= 0)
		close(thread->stop_fd);
	if (thread->set.epoll_fd >= 0)
		close(thread->set.epoll_fd);
	free(thread);
}

static int launch(struct progress_thread *thread)
{
	int policy = sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;

	/* Under a real-time policy, which it inherits, the thread preempts no busy one. */
	thread->set.is_prompt = policy != SCHED_FIFO && policy != SCHED_RR;
	thread->stop_fd = -1;
	if ((thread->set.epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
	    (thread->stop_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
	    epoll_ctl(thread->set.epoll_fd, EPOLL_CTL_ADD, thread->stop_fd,
		      &(struct epoll_event){ .events = EPOLLIN }))
		return errno;
	weft_lock_prepare_for_threads();
	return weft_thread_start(&thread->id, "weft-progress", run, thread);
}

static int start(const struct weft_log *log)
{
	struct progress_thread *thread = calloc(1, sizeof(*thread));
	int err = !thread ? ENOMEM : launch(thread);

	if (!err) {
		running = thread;
		return 0;
	}
	if (thread)
		thread_free(thread);
	return weft_refuse(log, err == EAGAIN ? FI_ENOMEM : err,
			   "cannot start the progress thread: %s", weft_strerror(err));
}

static void ask_to_stop(struct progress_thread *thread)
{
	thread->set.is_prompt = false;
	thread->stopping = true;
	eventfd_write(thread->stop_fd, 1);
}

/* Let go of the mutex, and end the thread if it has no worker left. */
static void unlock_and_reap(void)
{
	struct progress_thread *thread = running;
	bool ends = thread && !thread->set.count && atomic_exchange(&running, NULL);

	pthread_mutex_unlock(&mutex);
	if (!ends)
		return;
	ask_to_stop(thread);
	pthread_join(thread->id, NULL);
	thread_free(thread);
}

static int enlist(struct weft_worker *worker)
{
	int ret = running ? 0 : start(worker->loop.log);
	struct progress_thread *thread = running;

	if (ret || !thread)
		return ret ? ret : -FI_ESHUTDOWN;
	return weft_turns_start(worker, &thread->set);
}

int weft_progress_thread_add(struct weft_worker *worker)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int ret;

	if (has_exited)
		return weft_refuse(worker->loop.log, FI_ESHUTDOWN,
				   "no progress thread starts in a process that exits");
	pthread_once(&once, register_handlers);
	pthread_mutex_lock(&mutex);
	ret = worker->thread_users ? 0 : enlist(worker);
	worker->thread_users += !ret;
	unlock_and_reap();
	return ret;
}

void weft_progress_thread_remove(struct weft_worker *worker)
{
	pthread_mutex_lock(&mutex);
	if (!--worker->thread_users) {
		struct progress_thread *thread =
			weft_container_of(worker->watchdog.set, struct progress_thread, set);

		weft_turns_stop(worker);
		thread->removals++;
	}
	unlock_and_reap();
}

/* The thread must not outlive its code. */
__attribute__((destructor)) static void stop_at_exit(void)
{
	struct progress_thread *thread = atomic_exchange(&running, NULL);
	struct timespec end;

	has_exited = true;
	if (!thread)
		return;
	ask_to_stop(thread);
	clock_gettime(CLOCK_REALTIME, &end);
	end.tv_sec += EXIT_WAIT_SECONDS;
	pthread_timedjoin_np(thread->id, NULL, &end);
}
