/* SPDX-License-Identifier: BSD-2-Clause */
#include <sys/timerfd.h>
#include <unistd.h>

#include <weft/descriptor.h>

#include "util/base/loop.h"

#define RUN_INTERVAL (100 * WEFT_USEC)
#define EXPECT_TIME (2 * WEFT_MSEC)
#define BATCH 64

int weft_loop_init(struct weft_loop *loop, const struct weft_log *log)
{
	*loop = (struct weft_loop){
		.calls_left = 1, .calls_allowed = 1, .stride = 1, .log = log, .alarm.fd = -1
	};
	weft_watch_set_init(&loop->watched);
	loop->epoll_fd = weft_lasting_descriptor(epoll_create1(EPOLL_CLOEXEC));
	return loop->epoll_fd < 0 ? weft_log_errno(log, "epoll_create1") : 0;
}

void weft_loop_fini(struct weft_loop *loop)
{
	weft_loop_close_watch(loop, &loop->alarm);
	weft_watch_set_fini(&loop->watched);
	close(loop->epoll_fd);
}

static int change_watch(struct weft_loop *loop, struct weft_watch *watch, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };

	if (!events) {
		epoll_ctl(loop->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
		for (int i = 0; i < loop->batch_count; i++)
			if (loop->batch[i].data.ptr == watch)
				loop->batch[i].data.ptr = NULL;
	} else if (epoll_ctl(loop->epoll_fd, watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD,
			     watch->fd, &event)) {
		return weft_log_errno(loop->log, "epoll_ctl");
	}
	loop->watch_count += (size_t)(!watch->events - !events);
	watch->events = events;
	return 0;
}

int weft_loop_watch(struct weft_loop *loop, struct weft_watch *watch, uint32_t events)
{
	int ret;

	if (events == watch->events)
		return 0;
	ret = weft_watch_set_put(&loop->watched, watch->fd, events);
	if (ret == -FI_ENOMEM)
		return weft_refuse(loop->log, FI_ENOMEM, "cannot watch a descriptor: %s",
				   weft_strerror(ret));
	if (!ret && (ret = change_watch(loop, watch, events)))
		weft_watch_set_put(&loop->watched, watch->fd, watch->events);
	return ret;
}

int weft_loop_watch_mirror(struct weft_loop *loop, struct weft_watch *watch,
			   struct weft_watch_set *mirrored)
{
	int ret = weft_watch_set_add_subset(&loop->watched, mirrored);

	if (!ret && (ret = change_watch(loop, watch, EPOLLIN)))
		weft_watch_set_remove_subset(&loop->watched, mirrored);
	return ret;
}

void weft_loop_unwatch_mirror(struct weft_loop *loop, struct weft_watch *watch,
			      struct weft_watch_set *mirrored)
{
	change_watch(loop, watch, 0);
	weft_watch_set_remove_subset(&loop->watched, mirrored);
}

void weft_loop_close_watch(struct weft_loop *loop, struct weft_watch *watch)
{
	if (watch->fd < 0)
		return;
	weft_loop_watch(loop, watch, 0);
	close(watch->fd);
	watch->fd = -1;
}

static void run_on_next_call(struct weft_loop *loop)
{
	loop->calls_allowed -= loop->calls_left - 1 + loop->calls_spare;
	loop->calls_left = 1;
	loop->calls_spare = 0;
}

void weft_loop_expect(struct weft_loop *loop)
{
	loop->expecting = true;
	run_on_next_call(loop);
}

void weft_loop_nap(struct weft_loop *loop)
{
	loop->naps = true;
}

static void start_stride(struct weft_loop *loop, uint32_t calls)
{
	loop->calls_left = (uint32_t)weft_min(calls, loop->stride);
	loop->calls_spare = calls - loop->calls_left;
}

bool weft_loop_check_pace(struct weft_loop *loop)
{
	if (!loop->calls_spare || weft_now() - loop->last_run >= RUN_INTERVAL)
		return true;
	loop->stride = (uint32_t)weft_min(2 * (uint64_t)loop->stride, loop->calls_allowed);
	start_stride(loop, loop->calls_spare);
	return false;
}

/*
 * An application that has paused may pause again after a few quick calls, so their pace is
 * trusted only step by step.
 */
static void set_pace(struct weft_loop *loop, uint64_t now, uint32_t patience)
{
	uint64_t calls = loop->calls_allowed - loop->calls_left - loop->calls_spare;

	if (loop->expecting)
		loop->expect_until = now + EXPECT_TIME;
	loop->expecting = false;
	if (now < loop->expect_until)
		patience = 1;
	if (patience > 1)
		calls = weft_min(calls * RUN_INTERVAL / (now - loop->last_run + 1), patience);
	loop->calls_allowed = patience > 1 && calls ? (uint32_t)calls : 1;
	if (now - loop->last_run > 2 * RUN_INTERVAL)
		loop->stride = 1;
	start_stride(loop, loop->calls_allowed);
	loop->last_run = now;
	loop->coarse_time = weft_loop_coarse_time();
}

/* Return whether more descriptors may be ready. */
static bool run_batch(struct weft_loop *loop)
{
	struct epoll_event batch[BATCH];
	bool full;

	loop->batch = batch;
	loop->batch_count = epoll_wait(loop->epoll_fd, batch, BATCH, 0);
	for (int i = 0; i < loop->batch_count; i++) {
		struct weft_watch *watch = batch[i].data.ptr;

		if (watch && watch->ready)
			watch->ready(watch, batch[i].events);
	}
	if (loop->batch_count > 0)
		weft_idle_end();
	full = loop->batch_count == BATCH;
	loop->batch = NULL;
	loop->batch_count = 0;
	return full;
}

static bool timer_is_due(const struct weft_loop *loop, uint64_t now)
{
	return loop->timers && loop->timers->due <= now;
}

void weft_loop_run(struct weft_loop *loop, uint32_t patience)
{
	uint64_t now = weft_now();
	bool more;

	set_pace(loop, now, patience);
	more = run_batch(loop);
	/* An answer that is waiting beats its deadline. epoll gives each descriptor in turn. */
	for (size_t left = loop->watch_count / BATCH; more && left && timer_is_due(loop, now);
	     left--)
		more = run_batch(loop);
	if (more)
		run_on_next_call(loop);
	while (timer_is_due(loop, now)) {
		struct weft_timer *timer = loop->timers;

		weft_timer_stop(loop, timer);
		if (timer->fire)
			timer->fire(timer);
	}
}

static int set_alarm(struct weft_loop *loop, uint64_t due)
{
	struct itimerspec when = { .it_value = weft_timespec(due) };

	if (timerfd_settime(loop->alarm.fd, TFD_TIMER_ABSTIME, &when, NULL))
		return -FI_EAGAIN;
	loop->alarm_due = due;
	return 0;
}

static void alarm_rang(struct weft_watch *watch, uint32_t events)
{
	set_alarm(weft_container_of(watch, struct weft_loop, alarm), 0);
}

int weft_loop_allow_sleep(struct weft_loop *loop)
{
	if (loop->alarm.fd < 0)
		loop->alarm.fd = weft_lasting_descriptor(
			timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
	if (loop->alarm.fd < 0)
		return weft_log_errno(loop->log, "timerfd_create");
	loop->alarm.ready = alarm_rang;
	return weft_loop_watch(loop, &loop->alarm, EPOLLIN);
}

uint64_t weft_loop_prepare_to_sleep(struct weft_loop *loop)
{
	uint64_t due = loop->timers ? loop->timers->due : WEFT_NEVER;

	if (loop->naps)
		due = weft_min(due, weft_now() + WEFT_MSEC);
	loop->naps = false;
	if (loop->alarm_due &&
	    loop->alarm_due <= weft_now()) /* A provider need not run the loop. */
		set_alarm(loop, 0);
	run_on_next_call(loop); /* Whatever ends the sleep must be seen at once. */
	return due;
}

int weft_loop_arm(struct weft_loop *loop)
{
	uint64_t due = weft_loop_prepare_to_sleep(loop);

	due = due == WEFT_NEVER ? 0 : due;
	return due == loop->alarm_due ? 0 : set_alarm(loop, due);
}
