/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What wakes the progress thread for one endpoint. While the application makes progress calls, it
 * keeps pushing a timer back, and the thread sleeps. Once the timer expires, the application is
 * away, and the thread watches the endpoint's loop until the application's next call.
 *
 * Context: under the endpoint's lock, unless a comment says otherwise.
 */
#ifndef WEFT_UTIL_QUEUE_WATCHDOG_H
#define WEFT_UTIL_QUEUE_WATCHDOG_H

#include <stdatomic.h>

#include "util/base/loop.h"

/* The thread is woken so long after something is held back. Waking takes a little more. */
#define WEFT_HOLD_TIME (80 * WEFT_USEC)
#define WEFT_PROMPT_RELEASES 16

/* Where the thread sleeps: an epoll set with the two sources of each open watchdog. */
struct weft_watchdog_set {
	int epoll_fd;
	atomic_size_t count;
	atomic_bool is_prompt;	/* The thread will come in time, so work may be held back for it. */
	atomic_bool is_exiting; /* The thread serves only the endpoints that need it. */
	bool is_inherited;	/* By a forked child: the set and the timers are the parent's. */
};

/* A descriptor in that set, which its events point to. */
struct weft_watchdog_source {
	struct weft_watchdog *dog;
	int fd;
};

struct weft_watchdog {
	bool holds;	  /* Work is held back, since held_at. */
	bool awaits_poll; /* There has been a burst since the last progress call. */
	bool is_short;	  /* The timer was last set for such work, and may outlast it. */
	bool is_timed;	  /* That timer is for the work that is held now. */
	bool is_away;
	unsigned int prompt_releases; /* In a row: the application itself did that work in time. */
	uint64_t held_at, timed_at;
	bool is_unused; /* The provider may set this while the endpoint knows of no peer. */
	unsigned int unused_periods; /* In a row, for which such an endpoint was polled. */
	_Atomic uint64_t due;	     /* Of the timer, or WEFT_NEVER. */
	atomic_bool is_watching; /* Apart from the flags above, which gcc may load as one word. */
	struct weft_watchdog_set *set; /* NULL unless the watchdog is open. */
	struct weft_watchdog_source timer, loop;
};

/* Return 0, or a negative errno, logged. */
int weft_watchdog_open(struct weft_watchdog *dog, struct weft_watchdog_set *set,
		       const struct weft_loop *loop);
/* Take it out of the set, which needs no lock. Close it once the thread has no event of it left. */
void weft_watchdog_detach(struct weft_watchdog *dog);
void weft_watchdog_close(struct weft_watchdog *dog);

static inline bool weft_watchdog_may_hold(const struct weft_watchdog *dog)
{
	return dog->set && dog->set->is_prompt;
}

/* Tell whether the application has polled straight after each of its latest bursts. */
static inline bool weft_watchdog_trusts(const struct weft_watchdog *dog)
{
	return dog->prompt_releases == WEFT_PROMPT_RELEASES;
}

/* A burst is under way at @now. The next progress call shows whether it is polled after. */
static inline void weft_watchdog_note_burst(struct weft_watchdog *dog, uint64_t now)
{
	dog->held_at = dog->holds ? dog->held_at : now;
	dog->awaits_poll = true;
}

/* The application has made progress at @now. */
void weft_watchdog_feed(struct weft_watchdog *dog, uint64_t now);
/* Start the timer anew: the application was away, or has just enabled the endpoint. */
void weft_watchdog_resume(struct weft_watchdog *dog);
/*
 * Work is held back at @now, and the thread is to do it within WEFT_HOLD_TIME. Unless it
 * @is_urgent, an application that has lately done such work in time itself is trusted until it is
 * found away.
 */
void weft_watchdog_hold(struct weft_watchdog *dog, uint64_t now, bool is_urgent);
/* What is held back is about to be done at @now. If that is late, the application loses trust. */
void weft_watchdog_note_delay(struct weft_watchdog *dog, uint64_t now);
/* A post has done all that was held back, if there was any, at @now. Its burst may go on. */
void weft_watchdog_catch_up(struct weft_watchdog *dog, uint64_t now);
void weft_watchdog_release_held(struct weft_watchdog *dog);

/* A progress call does all that was held back. */
static inline void weft_watchdog_release(struct weft_watchdog *dog)
{
	if (weft_unlikely(dog->awaits_poll || dog->is_short))
		weft_watchdog_release_held(dog);
}

/* The rest is for the thread. The application is away, and the turn will do what it has held. */
void weft_watchdog_begin_turn(struct weft_watchdog *dog);
/* From now on, wake for the loop, and at @due. */
void weft_watchdog_take_over(struct weft_watchdog *dog, uint64_t due);
/* The timer has expired, but has been set again since. Context: without the lock. */
void weft_watchdog_clear(struct weft_watchdog *dog);
/*
 * Wake only at @due, unless the application has changed the timer since it was at @seen.
 * Context: without the lock.
 */
void weft_watchdog_postpone(struct weft_watchdog *dog, uint64_t seen, uint64_t due);

#endif
