/* SPDX-License-Identifier: BSD-2-Clause */
/* How often progress calls run the loop, on a model of the clock whose coarse form stands still. */
#include <unistd.h>

#include "test/unit/unit.h"
#include "util/queue/watchdog.h"

#define CALL_TIME 20

static uint64_t now = WEFT_SEC, readings, runs, longest_gap;
static struct weft_loop loop;

static uint64_t coarse_now, coarse_readings;

int __wrap_clock_gettime(clockid_t id, struct timespec *time);

int __wrap_clock_gettime(clockid_t id, struct timespec *time)
{
	readings += id == CLOCK_MONOTONIC;
	coarse_readings += id != CLOCK_MONOTONIC;
	*time = weft_timespec(id == CLOCK_MONOTONIC ? now : coarse_now);
	return 0;
}

static void make_calls(size_t count)
{
	for (size_t i = 0; i < count; i++, now += CALL_TIME) {
		if (!weft_loop_due(&loop, true))
			continue;
		longest_gap = weft_max(longest_gap, now - loop.last_run);
		weft_loop_run(&loop, UINT32_MAX - 1);
		runs++;
	}
}

static int open_loop(void **state)
{
	int ret = weft_loop_init(&loop, NULL);

	make_calls(1);
	readings = runs = longest_gap = 0;
	return ret;
}

static int close_loop(void **state)
{
	weft_loop_fini(&loop);
	return 0;
}

static void a_spin_runs_it_every_100_us_and_seldom_reads_the_clock(void **state)
{
	make_calls(10 * WEFT_MSEC / CALL_TIME);
	assert_in_range(runs, 95, 105);
	assert_in_range(readings, runs, 2 * runs);
}

/* The progress thread takes an application for absent after 1 ms without a run. */
static void short_steps_of_computing_do_not_starve_it(void **state)
{
	for (size_t calls = 1; calls <= 100; calls++)
		for (int step = 0; step < 20; step++) {
			now += 300 * WEFT_USEC;
			make_calls(calls);
		}
	assert_in_range(longest_gap, 1, WEFT_MSEC);
	assert_in_range(runs, 1000, 4000);
}

static void a_masked_clock_is_read_seldom_and_still_notices_a_pause(void **state)
{
	uint64_t before;

	make_calls(10 * WEFT_MSEC / CALL_TIME);
	loop.clock_mask = 31;
	coarse_readings = 0;
	make_calls(32000);
	assert_in_range(coarse_readings, 500, 1500);
	for (before = runs; runs == before;)
		make_calls(1);
	coarse_now = now += 4 * WEFT_MSEC;
	make_calls(32);
	assert_true(runs > before + 1);
}

/* Return how often the timer is set in 100 ms of polling. */
static size_t count_settings(struct weft_watchdog *dog)
{
	size_t count = 0;

	for (int i = 0; i < 1000; i++) {
		uint64_t due = dog->due;

		weft_watchdog_feed(dog, now += 100 * WEFT_USEC);
		count += dog->due != due;
		assert_in_range(dog->due - now, WEFT_MSEC, (dog->is_unused ? 8 : 2) * WEFT_MSEC);
	}
	return count;
}

static void the_watchdog_of_an_endpoint_with_no_peer_is_set_less_often(void **state)
{
	struct weft_watchdog_set set = { .epoll_fd = epoll_create1(0) };
	struct weft_watchdog dog = { .is_unused = true };

	assert_int_equal(weft_watchdog_open(&dog, &set, &loop), 0);
	assert_in_range(count_settings(&dog), 45, 55);
	assert_in_range(count_settings(&dog), 24, 26);
	dog.is_unused = false;
	assert_in_range(count_settings(&dog), 99, 102);
	weft_watchdog_close(&dog);
	close(set.epoll_fd);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(
			a_spin_runs_it_every_100_us_and_seldom_reads_the_clock, open_loop,
			close_loop),
		cmocka_unit_test_setup_teardown(short_steps_of_computing_do_not_starve_it,
						open_loop, close_loop),
		cmocka_unit_test_setup_teardown(
			a_masked_clock_is_read_seldom_and_still_notices_a_pause, open_loop,
			close_loop),
		cmocka_unit_test_setup_teardown(
			the_watchdog_of_an_endpoint_with_no_peer_is_set_less_often, open_loop,
			close_loop),
	};

	return cmocka_run_group_tests_name("loop", tests, NULL, NULL);
}
