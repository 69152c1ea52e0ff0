/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_UTIL_LOOP_H
#define WEFT_UTIL_LOOP_H

#include <time.h>

#include <weft/loop.h>

#include "util/base/idle.h"
#include "util/base/watch_set.h"

#define WEFT_NEVER UINT64_MAX

struct weft_loop {
	/* Pacing: see weft_loop_due(). */
	uint32_t calls_left;	/* Until the clock is read. */
	uint32_t calls_spare;	/* From then until the next run. */
	uint32_t calls_allowed; /* From the last run until the next. */
	uint32_t stride;	/* The most calls between two readings of the clock. */
	uint32_t clock_mask;	/* The coarse clock is read if calls_left has none of these bits. */
	long coarse_time;
	uint64_t last_run, expect_until;
	bool expecting, was_idle;

	int epoll_fd;
	size_t watch_count;
	const struct weft_log *log;
	struct weft_timer *timers; /* A pairing heap. */
	struct weft_watch alarm;   /* A timerfd, once the endpoint may sleep. */
	uint64_t alarm_due;
	bool naps;
	struct epoll_event *batch; /* The events being handed out. */
	int batch_count;
	struct weft_watch_set watched;
};

int weft_loop_init(struct weft_loop *loop, const struct weft_log *log);
void weft_loop_fini(struct weft_loop *loop);
/* Watch a descriptor that is a mirror of @mirrored. The loop's own mirrors get what it holds. */
int weft_loop_watch_mirror(struct weft_loop *loop, struct weft_watch *watch,
			   struct weft_watch_set *mirrored);
void weft_loop_unwatch_mirror(struct weft_loop *loop, struct weft_watch *watch,
			      struct weft_watch_set *mirrored);
/* Make what weft_loop_arm() needs. */
int weft_loop_allow_sleep(struct weft_loop *loop);
/* Have the next progress call run the loop. Return when that is due, or WEFT_NEVER. */
uint64_t weft_loop_prepare_to_sleep(struct weft_loop *loop);

/* Have epoll_fd turn readable when the next timer is due. Return 0 or -FI_EAGAIN. */
int weft_loop_arm(struct weft_loop *loop);

/* Run callbacks. The next run is due in about 100 us, or after @patience calls if that is less. */
void weft_loop_run(struct weft_loop *loop, uint32_t patience);

static inline struct timespec weft_timespec(uint64_t time)
{
	return (struct timespec){ (time_t)(time / WEFT_SEC), (long)(time % WEFT_SEC) };
}

static inline long weft_loop_coarse_time(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	return now.tv_nsec;
}

/* The calls that were left have been made. Tell whether a run is due, or else allow more. */
bool weft_loop_check_pace(struct weft_loop *loop);

/*
 * A run is a system call, which costs as much as several on-node messages, and even the precise
 * clock is too dear to read on each progress call. So calls are counted, and the coarse clock
 * catches an application that has slowed down. A call that ends a wait reads no clock.
 */
static inline bool weft_loop_due(struct weft_loop *loop, bool idle)
{
	bool ends_wait = !idle && loop->was_idle;

	loop->was_idle = idle;
	if (!idle)
		weft_idle_end();
	return (!--loop->calls_left && weft_loop_check_pace(loop)) ||
	       (!(loop->calls_left & loop->clock_mask) && !ends_wait &&
		weft_loop_coarse_time() != loop->coarse_time);
}

#endif
