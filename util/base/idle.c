/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * When to yield. No count of CPUs tells that, since ranks may be pinned or confined, and other
 * programs run too. So a thread goes by what its own yields did:
 *
 *   Nothing else ran.            The CPU is the thread's own, and it yields ever more seldom.
 *   Others ran, briefly.         They are waiting too, and the thread yields almost at once.
 *   Others ran for a time slice. They compute, and the thread has forfeited its share of the CPU,
 *                                while its peer may have been ready on another. Unless such yields
 *                                are rare among brief ones, it pauses, and only spins.
 */
#include <sched.h>
#include <sys/resource.h>

#include "util/base/idle.h"

#define POLL_TIME_MAX (2 * WEFT_USEC) /* A caller that takes longer computes between its polls. */
#define SWITCH_TIME_MIN WEFT_USEC     /* No other thread has run within a shorter yield. */
#define TIME_SLICE_MIN (700 * WEFT_USEC)
#define SPIN_MIN (WEFT_USEC / 2)
#define SPIN_MAX (400 * WEFT_USEC)
#define SPIN_BRIEF (16 * WEFT_USEC) /* It dwarfs a switch between threads. */
#define SPIN_STEP 64
#define SLICE_COST 16 /* In brief yields, some of which only let a kernel's thread run. */
#define SCORE_MAX (4 * SLICE_COST)
#define SCORE_MIN (-5 * SLICE_COST)
#define PAUSE_MIN (16 * WEFT_MSEC) /* It doubles with each SLICE_COST below zero. */
#define STRIDE_MIN 4
#define STRIDE_MAX 64

_Thread_local struct weft_idle weft_idle WEFT_IDLE_TLS = { .stride_mask = STRIDE_MAX - 1,
							   .spin = SPIN_BRIEF };

struct weft_sharing weft_sharing = { .ranks_per_cpu = 1 };

static bool has_switched(struct weft_idle *idle)
{
	uint32_t before = idle->switches;
	struct rusage usage;

	if (!getrusage(RUSAGE_THREAD, &usage))
		idle->switches = (uint32_t)usage.ru_nivcsw;
	return idle->switches != before;
}

/*
 * Threads that all pause look to each other as if they computed. So a pause ends at a multiple of
 * its length, on a clock that all processes share, and such threads start to yield again together.
 */
static uint64_t end_of_pause(uint64_t now, int score)
{
	uint64_t length = PAUSE_MIN << (-score / SLICE_COST);

	return now - now % length + length;
}

static void add_to_score(struct weft_idle *idle, int points)
{
	int score = idle->score + points;

	idle->score = (int8_t)(score < SCORE_MIN ? SCORE_MIN :
			       score > SCORE_MAX ? SCORE_MAX :
						   score);
}

/* Yield, and learn from that. Return the time from which the next spin counts. */
static uint64_t give_way(struct weft_idle *idle, uint64_t start)
{
	uint64_t now;
	bool is_brief;

	sched_yield();
	now = weft_now();
	if (now - start < SWITCH_TIME_MIN || !has_switched(idle)) {
		/* Slowly, since the scheduler may pass over others dozens of times in a row. */
		idle->spin = (uint32_t)weft_min(idle->spin + idle->spin / 32, SPIN_MAX);
		if (idle->spin == SPIN_MAX && idle->score > 0)
			add_to_score(idle, -1);
		return now;
	}
	is_brief = weft_sharing.caller_yields ||
		   now - start < weft_sharing.ranks_per_cpu * TIME_SLICE_MIN;
	add_to_score(idle, is_brief ? 1 : -SLICE_COST);
	/* In a wait that does not end, the caller may be at work through another transport. */
	idle->least_spin = (uint16_t)weft_min(idle->least_spin + SPIN_STEP, SPIN_BRIEF);
	idle->spin = (uint32_t)weft_max(idle->spin / 8, idle->least_spin);
	return is_brief || idle->score >= 0 ? now : end_of_pause(now, idle->score);
}

void weft_idle_check(void)
{
	struct weft_idle *idle = &weft_idle;
	uint32_t stride = idle->stride_mask + 1;
	bool begins_wait = idle->polls == stride;
	uint64_t now = weft_now();

	if (begins_wait)
		idle->least_spin = SPIN_MIN;
	if (begins_wait || now - idle->checked_at > stride * POLL_TIME_MAX) {
		idle->spinning_since = weft_max(idle->spinning_since, now);
	} else if (now >= idle->spinning_since + idle->spin) {
		idle->spinning_since = give_way(idle, now);
		now = weft_now();
	}
	idle->checked_at = now;
	idle->polls = idle->spin < SPIN_BRIEF && idle->spinning_since <= now ? STRIDE_MIN :
									       STRIDE_MAX;
	idle->stride_mask = (uint8_t)(idle->polls - 1);
}
