/* SPDX-License-Identifier: BSD-2-Clause */
/* The clock, which moves only when it is told to, and the timers of the network. */
#include "test/sim/world/world.h"
#include "util/base/loop.h"

#define COARSE_STEP (4 * WEFT_MSEC)
#define SPIN_READINGS 2048 /* So many in a row wait for the clock, which then moves by itself. */

uint64_t clock_now;
void (*clock_nap)(uint64_t len);
static struct weft_loop kernel;
static size_t readings;

WRAP(int, clock_gettime, clockid_t clock, struct timespec *time)
{
	uint64_t shown = clock == CLOCK_MONOTONIC_COARSE ? clock_now - clock_now % COARSE_STEP :
							   clock_now;

	if (++readings == SPIN_READINGS)
		clock_advance(clock_now + WEFT_USEC);
	*time = weft_timespec(shown);
	return 0;
}

WRAP(int, nanosleep, const struct timespec *len, struct timespec *left)
{
	struct process *sleeper = current;

	current = NULL;
	sleeper->is_suspended = true;
	clock_nap((uint64_t)len->tv_sec * WEFT_SEC + (uint64_t)len->tv_nsec);
	sleeper->is_suspended = false;
	current = sleeper;
	return 0;
}

uint64_t real_time(clockid_t clock)
{
	struct timespec time;

	__real_clock_gettime(clock, &time);
	return (uint64_t)time.tv_sec * WEFT_SEC + (uint64_t)time.tv_nsec;
}

void clock_call(struct weft_timer *timer, uint64_t time)
{
	if (time != NEVER && (!timer->due || time < timer->due))
		weft_timer_start(&kernel, timer, time > clock_now ? time - clock_now : 0);
}

void clock_cancel(struct weft_timer *timer)
{
	weft_timer_stop(&kernel, timer);
}

uint64_t clock_next(void)
{
	return kernel.timers ? kernel.timers->due : NEVER;
}

void clock_advance(uint64_t time)
{
	readings = 0;
	while (clock_next() <= time) {
		struct weft_timer *timer = kernel.timers;

		clock_now = timer->due;
		clock_cancel(timer);
		timer->fire(timer);
	}
	clock_now = weft_max(clock_now, time);
}
