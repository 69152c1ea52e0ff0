/* SPDX-License-Identifier: BSD-2-Clause */
/* The chooser, on times that the test makes up. */
#include <weft/chooser.h>

#include "test/unit/unit.h"

static const struct weft_chooser_policy policy = { .handicaps = { 1100, 1100 } };

/* Return how many of @count copies went by the second method, if each method takes so long. */
static size_t run(struct weft_chooser *chooser, size_t count, uint64_t first, uint64_t second)
{
	size_t by_second = 0;

	for (size_t i = 0; i < count; i++) {
		bool method = weft_chooser_pick(chooser);
		uint64_t time = (method ? second : first) *
				(i % 7 == 6 ? 10 : 1); /* A disturbance. */

		by_second += method;
		weft_chooser_learn(chooser, &policy,
				   (struct weft_chooser_sample){ method, false, 1 << 20, time });
	}
	return by_second;
}

static void the_choice_settles_in_six_copies_and_the_other_is_seldom_tried(void **state)
{
	for (int winner = 0; winner < 2; winner++) {
		struct weft_chooser chooser = { 0 };
		uint64_t second = winner ? 30000 : 120000;
		size_t by_second;

		run(&chooser, 6, 60000, second);
		assert_int_equal(chooser.method, winner);
		by_second = run(&chooser, 2000, 60000, second);
		assert_in_range(winner ? 2000 - by_second : by_second, 3, 20);
	}
}

static void a_change_of_speed_is_followed_within_a_few_copies(void **state)
{
	struct weft_chooser chooser = { 0 };

	run(&chooser, 100, 60000, 120000);
	run(&chooser, 5, 300000, 120000);
	assert_true(chooser.method);
	run(&chooser, 100, 300000, 120000);
	run(&chooser, 5, 20000, 60000);
	assert_false(chooser.method);
}

static void a_change_in_the_unused_method_is_found_too(void **state)
{
	struct weft_chooser chooser = { 0 };

	run(&chooser, 100, 60000, 120000);
	assert_in_range(run(&chooser, 2000, 60000, 30000), 1600, 1999);
}

static void a_speed_that_keeps_changing_brings_few_trials(void **state)
{
	struct weft_chooser chooser = { 0 };
	size_t by_second = 0;

	for (int i = 0; i < 500; i++)
		by_second += run(&chooser, 4, i % 2 ? 10000 : 40000, 120000);
	assert_in_range(by_second, 3, 60);
}

static void a_steady_sample_is_a_whole_trial_and_a_stale_one_is_dropped(void **state)
{
	struct weft_chooser chooser = { 0 };

	weft_chooser_learn(&chooser, &policy, (struct weft_chooser_sample){ false, true, 1, 200 });
	weft_chooser_learn(&chooser, &policy, (struct weft_chooser_sample){ false, true, 1, 900 });
	assert_true(weft_chooser_pick(&chooser) && !chooser.method);
	weft_chooser_learn(&chooser, &policy, (struct weft_chooser_sample){ true, true, 1, 100 });
	assert_true(chooser.method);
}

static void untimed_copies_lead_to_trials_too(void **state)
{
	static const struct weft_chooser_policy wary = { .handicaps = { 1500, 400 } };
	static const struct {
		uint64_t times[2];
		bool winner;
	} phases[] = { { { 140, 100 }, false },
		       { { 300, 100 }, true },
		       { { 260, 100 }, true },
		       { { 140, 100 }, false } };
	struct weft_chooser chooser = { 0 };

	for (size_t phase = 0; phase < WEFT_ARRAY_SIZE(phases); phase++) {
		size_t timed = 0;

		for (int i = 0; i < 4000; i++) {
			bool method = weft_chooser_pick(&chooser);

			if (weft_chooser_skip(&chooser))
				continue;
			weft_chooser_learn(&chooser, &wary,
					   (struct weft_chooser_sample){
						   method, false, 1024,
						   phases[phase].times[method] });
			timed++;
		}
		assert_int_equal(chooser.method, phases[phase].winner);
		assert_in_range(timed, 8, 120);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_choice_settles_in_six_copies_and_the_other_is_seldom_tried),
		cmocka_unit_test(a_change_of_speed_is_followed_within_a_few_copies),
		cmocka_unit_test(a_change_in_the_unused_method_is_found_too),
		cmocka_unit_test(a_speed_that_keeps_changing_brings_few_trials),
		cmocka_unit_test(a_steady_sample_is_a_whole_trial_and_a_stale_one_is_dropped),
		cmocka_unit_test(untimed_copies_lead_to_trials_too),
	};

	return cmocka_run_group_tests_name("chooser", tests, NULL, NULL);
}
