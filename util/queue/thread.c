/* SPDX-License-Identifier: BSD-2-Clause */
/* The progress thread's life. It sleeps in one epoll set, which has each endpoint's watchdog. */
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <weft/descriptor.h>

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
	ino_t network; /* Its namespace, in which it makes the sockets of every endpoint. */
	atomic_bool stopping;
	/* The rest is under the mutex. */
	size_t workers;
	uint64_t removals;
	struct weft_worker *serving; /* Whose turn is under way, or NULL. */
};

/*
 * No lock is taken under this one, and it is not held during a turn: the provider under a layer may
 * open and close endpoints of ours from within any call.
 */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static size_t forks; /* That wait for a turn to end. No other begins meanwhile. */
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

/* After a removal an event may name a freed worker. Those of the others will come again. */
static void take_turns(struct progress_thread *thread, const struct epoll_event *events, int count,
		       uint64_t *removals)
{
	pthread_mutex_lock(&mutex);
	for (int i = 0; i < count; i++) {
		while (forks)
			pthread_cond_wait(&changed, &mutex);
		if (thread->stopping || *removals != thread->removals)
			break;
		thread->serving = weft_turns_worker(&events[i]);
		pthread_mutex_unlock(&mutex);
		weft_turns_take(&events[i]);
		pthread_mutex_lock(&mutex);
		thread->serving = NULL;
		pthread_cond_broadcast(&changed);
	}
	*removals = thread->removals;
	pthread_mutex_unlock(&mutex);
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
		take_turns(thread, events, count, &removals);
	}
	return NULL;
}

/* A log callback may fork or exit from within the turn. */
static bool is_in_a_turn(const struct progress_thread *thread)
{
	return thread && thread->serving && !pthread_equal(thread->id, pthread_self());
}

/* The child of a single-threaded program finds no lock taken. */
static void before_fork(void)
{
	pthread_mutex_lock(&mutex);
	forks++;
	while (is_in_a_turn(running))
		pthread_cond_wait(&changed, &mutex);
}

static void in_parent(void)
{
	forks--;
	pthread_cond_broadcast(&changed);
	pthread_mutex_unlock(&mutex);
}

static void in_child(void)
{
	if (running) {
		running->set.is_inherited = true;
		running->set.is_prompt = false;
	}
	running = NULL;
	forks = 0;
	changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	pthread_mutex_unlock(&mutex);
}

static struct timespec exit_deadline(void)
{
	struct timespec end;

	clock_gettime(CLOCK_REALTIME, &end);
	end.tv_sec += EXIT_WAIT_SECONDS;
	return end;
}

/*
 * Buffers that are still posted may be on the stack of main(), or in objects that are about to be
 * destroyed. exit() may come from a signal handler, inside any call, so no wait here is endless.
 */
static void begin_exit(void)
{
	struct timespec end = exit_deadline();
	struct progress_thread *thread;

	if (pthread_mutex_timedlock(&mutex, &end))
		return;
	thread = running;
	if (thread) {
		thread->set.is_prompt = false;
		thread->set.is_exiting = true;
	}
	if (is_in_a_turn(thread))
		pthread_cond_timedwait(&changed, &mutex, &end);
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
	if (!thread)
		return;
	if (thread->stop_fd >= 0)
		close(thread->stop_fd);
	if (thread->set.epoll_fd >= 0)
		close(thread->set.epoll_fd);
	free(thread);
}

/* Return the inode of the caller's network namespace, or 0 if it cannot be told. */
static ino_t own_network(void)
{
	struct stat status;

	return stat("/proc/thread-self/ns/net", &status) ? 0 : status.st_ino;
}

static bool is_in_other_network(const struct progress_thread *thread)
{
	ino_t own = own_network();

	return own && thread->network && own != thread->network;
}

static int launch(struct progress_thread *thread)
{
	int policy = sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;

	/* Under a real-time policy, which it inherits, the thread preempts no busy one. */
	thread->set.is_prompt = policy != SCHED_FIFO && policy != SCHED_RR;
	thread->network = own_network();
	thread->stop_fd = -1;
	thread->set.epoll_fd = weft_lasting_descriptor(epoll_create1(EPOLL_CLOEXEC));
	if (thread->set.epoll_fd < 0)
		return errno;
	thread->stop_fd = weft_lasting_descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (thread->stop_fd < 0 || epoll_ctl(thread->set.epoll_fd, EPOLL_CTL_ADD, thread->stop_fd,
					     &(struct epoll_event){ .events = EPOLLIN }))
		return errno;
	weft_lock_prepare_for_threads();
	return weft_thread_start(&thread->id, "weft-progress", 0, run, thread);
}

/* Return the running thread, with one more worker counted; or NULL, and an errno in @err. */
static struct progress_thread *hold_thread(int *err)
{
	struct progress_thread *thread;

	pthread_mutex_lock(&mutex);
	thread = running;
	*err = has_exited ? ESHUTDOWN : 0;
	if (!thread && !*err) {
		thread = calloc(1, sizeof(*thread));
		*err = thread ? launch(thread) : ENOMEM;
		if (*err)
			thread_free(thread);
		else
			running = thread;
	}
	if (!*err)
		thread->workers++;
	pthread_mutex_unlock(&mutex);
	return *err ? NULL : thread;
}

static void ask_to_stop(struct progress_thread *thread)
{
	thread->set.is_prompt = false;
	thread->stopping = true;
	eventfd_write(thread->stop_fd, 1);
}

/* The thread of a parent process, or one that exit() has stopped, is not running. */
static void release_thread(struct progress_thread *thread)
{
	struct progress_thread *expected = thread;
	bool ends;

	pthread_mutex_lock(&mutex);
	ends = !--thread->workers && atomic_compare_exchange_strong(&running, &expected, NULL);
	pthread_mutex_unlock(&mutex);
	if (!ends)
		return;
	ask_to_stop(thread);
	pthread_join(thread->id, NULL);
	thread_free(thread);
}

/* Return once no turn on @worker is under way, or will come from an event fetched so far. */
static void await_last_turn(struct progress_thread *thread, const struct weft_worker *worker)
{
	pthread_mutex_lock(&mutex);
	thread->removals++;
	while (thread == running && thread->serving == worker)
		pthread_cond_wait(&changed, &mutex);
	pthread_mutex_unlock(&mutex);
}

static int enlist(struct weft_worker *worker)
{
	int ret;
	struct progress_thread *thread = hold_thread(&ret);

	if (!thread)
		return weft_refuse(worker->loop.log, ret == EAGAIN ? FI_ENOMEM : ret,
				   "cannot start the progress thread: %s", weft_strerror(ret));
	if (is_in_other_network(thread))
		ret = weft_refuse(worker->loop.log, FI_ENOSYS,
				  "the progress thread is in another network namespace");
	else
		ret = weft_turns_start(worker, &thread->set);
	if (ret)
		release_thread(thread);
	return ret;
}

static void unlist(struct weft_worker *worker)
{
	struct progress_thread *thread =
		weft_container_of(worker->watchdog.set, struct progress_thread, set);

	weft_watchdog_detach(&worker->watchdog);
	await_last_turn(thread, worker);
	weft_turns_stop(worker);
	release_thread(thread);
}

int weft_progress_thread_add(struct weft_worker *worker)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int ret;

	pthread_once(&once, register_handlers);
	weft_lock(&worker->thread_lock);
	ret = worker->thread_users ? 0 : enlist(worker);
	worker->thread_users += !ret;
	weft_unlock(&worker->thread_lock);
	return ret;
}

void weft_progress_thread_remove(struct weft_worker *worker)
{
	weft_lock(&worker->thread_lock);
	if (!--worker->thread_users)
		unlist(worker);
	weft_unlock(&worker->thread_lock);
}

/* The thread must not outlive its code. */
__attribute__((destructor)) static void stop_at_exit(void)
{
	struct progress_thread *thread = atomic_exchange(&running, NULL);
	struct timespec end = exit_deadline();

	has_exited = true;
	if (!thread)
		return;
	ask_to_stop(thread);
	pthread_timedjoin_np(thread->id, NULL, &end);
}
