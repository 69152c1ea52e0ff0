/* SPDX-License-Identifier: BSD-2-Clause */
#include <sys/timerfd.h>
#include <unistd.h>

#include <weft/descriptor.h>

#include "util/queue/watchdog.h"

/* The application is away after between half of this and all of it. */
#define AWAY_TIME (2 * WEFT_MSEC)
/* One round of progress over very many endpoints must not look like an absence. */
#define AWAY_TIME_EACH (20 * WEFT_USEC)
/*
 * Setting the timer takes 1 to 2% of a virtual CPU. An MPI that keeps a host's traffic to itself
 * polls an endpoint that it never uses, so after so many periods, those become longer.
 */
#define UNUSED_PERIODS 32
#define UNUSED_FACTOR 4
#define HOLD_MARGIN (20 * WEFT_USEC)

/* Nor must the turns of the other ranks that share the CPU. */
static uint64_t away_time(const struct weft_watchdog *dog)
{
	return weft_max(AWAY_TIME, AWAY_TIME_EACH * dog->set->count) * weft_sharing.ranks_per_cpu;
}

/* The thread also sets the timer without the lock, so whoever is last checks for a change. */
static void program(struct weft_watchdog *dog)
{
	uint64_t due;

	if (dog->set->is_inherited)
		return;
	do {
		struct itimerspec when = { 0 };

		due = dog->due;
		if (due != WEFT_NEVER)
			when.it_value = weft_timespec(due);
		timerfd_settime(dog->timer.fd, TFD_TIMER_ABSTIME, &when, NULL);
	} while (due != dog->due);
}

static void set_timer(struct weft_watchdog *dog, uint64_t due, bool is_short)
{
	dog->is_short = is_short;
	dog->due = due;
	program(dog);
}

static int control(struct weft_watchdog *dog, int command, struct weft_watchdog_source *source,
		   uint32_t events)
{
	if (dog->set->is_inherited)
		return 0;
	return epoll_ctl(dog->set->epoll_fd, command, source->fd,
			 &(struct epoll_event){ .events = events, .data.ptr = source });
}

/* The loop stays in the set, since a change cannot fail and costs less than an addition. */
static void watch_loop(struct weft_watchdog *dog, bool wanted)
{
	if (dog->is_watching == wanted)
		return;
	dog->is_watching = wanted;
	control(dog, EPOLL_CTL_MOD, &dog->loop, wanted ? EPOLLIN : 0);
}

int weft_watchdog_open(struct weft_watchdog *dog, struct weft_watchdog_set *set,
		       const struct weft_loop *loop)
{
	int ret;

	dog->loop = (struct weft_watchdog_source){ dog, loop->epoll_fd };
	dog->timer.dog = dog;
	dog->timer.fd = weft_lasting_descriptor(
		timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
	if (dog->timer.fd < 0)
		return weft_log_errno(loop->log, "timerfd_create");
	dog->set = set;
	set->count++;
	/* Neither can have an event yet. */
	if (control(dog, EPOLL_CTL_ADD, &dog->timer, EPOLLIN) ||
	    control(dog, EPOLL_CTL_ADD, &dog->loop, 0)) {
		ret = weft_log_errno(loop->log, "epoll_ctl");
		weft_watchdog_detach(dog);
		weft_watchdog_close(dog);
		return ret;
	}
	weft_watchdog_resume(dog);
	return 0;
}

void weft_watchdog_detach(struct weft_watchdog *dog)
{
	control(dog, EPOLL_CTL_DEL, &dog->timer, 0);
	control(dog, EPOLL_CTL_DEL, &dog->loop, 0);
}

void weft_watchdog_close(struct weft_watchdog *dog)
{
	close(dog->timer.fd);
	dog->set->count--;
	*dog = (struct weft_watchdog){ 0 };
}

/* Peers that wait for each other lose less if all set their timers at the same times. */
void weft_watchdog_feed(struct weft_watchdog *dog, uint64_t now)
{
	uint64_t period;

	if (!dog->set || dog->is_away || dog->is_short)
		return;
	if (!dog->is_unused)
		dog->unused_periods = 0;
	period = away_time(dog) / 2 * (dog->unused_periods == UNUSED_PERIODS ? UNUSED_FACTOR : 1);
	if (dog->due > now + period && dog->due <= now + 2 * period)
		return;
	dog->unused_periods += dog->is_unused && dog->unused_periods < UNUSED_PERIODS;
	set_timer(dog, now - now % period + 2 * period, false);
}

void weft_watchdog_resume(struct weft_watchdog *dog)
{
	dog->is_away = false;
	watch_loop(dog, false);
	if (!dog->is_short)
		set_timer(dog, weft_now() + away_time(dog), false);
}

/* Setting a timer is dear, so one that suits is left, and serves several bursts. */
void weft_watchdog_hold(struct weft_watchdog *dog, uint64_t now, bool is_urgent)
{
	weft_watchdog_note_burst(dog, now);
	dog->holds = true;
	if (dog->is_timed || (!is_urgent && weft_watchdog_trusts(dog)))
		return;
	dog->is_timed = true;
	dog->timed_at = now;
	if (!dog->is_short || dog->due < now + HOLD_MARGIN || dog->due > now + WEFT_HOLD_TIME)
		set_timer(dog, now + WEFT_HOLD_TIME, true);
}

void weft_watchdog_note_delay(struct weft_watchdog *dog, uint64_t now)
{
	if (now - dog->held_at > WEFT_HOLD_TIME)
		dog->prompt_releases = 0;
}

void weft_watchdog_catch_up(struct weft_watchdog *dog, uint64_t now)
{
	dog->holds = false;
	dog->is_timed = false;
	dog->held_at = now;
	if (dog->is_short && dog->due < now + HOLD_MARGIN / 2) {
		/* While bursts follow closely, this setting will serve the next one too. */
		bool is_short = now - dog->timed_at < WEFT_HOLD_TIME / 2;

		set_timer(dog, now + (is_short ? WEFT_HOLD_TIME : away_time(dog)), is_short);
	}
}

void weft_watchdog_release_held(struct weft_watchdog *dog)
{
	uint64_t now = weft_now();

	if (dog->awaits_poll) {
		dog->prompt_releases += !weft_watchdog_trusts(dog);
		weft_watchdog_note_delay(dog, now);
	}
	dog->awaits_poll = false;
	weft_watchdog_catch_up(dog, now);
}

void weft_watchdog_begin_turn(struct weft_watchdog *dog)
{
	dog->prompt_releases = dog->awaits_poll ? 0 : dog->prompt_releases;
	dog->awaits_poll = false;
	dog->holds = false;
	dog->is_short = false;
	dog->is_timed = false;
	dog->is_away = true;
}

void weft_watchdog_take_over(struct weft_watchdog *dog, uint64_t due)
{
	weft_watchdog_begin_turn(dog);
	watch_loop(dog, true);
	if (due != dog->due || due <= weft_now())
		set_timer(dog, due, false);
}

void weft_watchdog_clear(struct weft_watchdog *dog)
{
	program(dog);
}

void weft_watchdog_postpone(struct weft_watchdog *dog, uint64_t seen, uint64_t due)
{
	watch_loop(dog, false);
	atomic_compare_exchange_strong(&dog->due, &seen, due);
	program(dog);
}
