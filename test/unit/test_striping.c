/* SPDX-License-Identifier: BSD-2-Clause */
/* How mrail shares long copies among its rails, on a model of the clock and of two rails. */
#include "prov/mrail/mrail.h"
#include "test/unit/unit.h"
#include "util/base/loop.h"

#define RAILS 2
#define MESSAGE ((size_t)4 << 20)
#define QUEUE_MAX 16
#define TIME_SLICE (4 * WEFT_MSEC)

/* A rail copies its chunks one after another, and reports those that are done when it is polled. */
static struct rail {
	struct weft_channel channel;
	struct mrail_lane lane;
	uint64_t gigabits, free_at;
	struct {
		struct weft_copy *copy;
		uint64_t done_at;
	} queue[QUEUE_MAX];
	size_t begun, reported;
} rails[RAILS];

static struct mrail mrail;
static struct mrail_bundle bundle;
static uint64_t now = WEFT_SEC;
static bool is_copied;

int __wrap_clock_gettime(clockid_t id, struct timespec *time);

int __wrap_clock_gettime(clockid_t id, struct timespec *time)
{
	now += 20;
	*time = weft_timespec(now);
	return 0;
}

static int begin_copy(struct weft_channel *channel, struct weft_copy *copy)
{
	struct rail *rail = weft_container_of(channel, struct rail, channel);

	assert_true(rail->begun - rail->reported < QUEUE_MAX);
	rail->free_at = weft_max(rail->free_at, now) + 8 * copy->len / rail->gigabits;
	rail->queue[rail->begun % QUEUE_MAX].copy = copy;
	rail->queue[rail->begun++ % QUEUE_MAX].done_at = rail->free_at;
	return 0;
}

static void on_copied(struct weft_channel *channel, struct weft_copy *copy, int err)
{
	assert_ok(err);
	is_copied = true;
}

static void open_rails(uint64_t first_gigabits, uint64_t second_gigabits)
{
	static const struct weft_link_memory_ops memory = { .copy = begin_copy };
	static const struct weft_link_ops ops = { .memory = &memory };
	static const struct weft_upper_ops upper = { .copied = on_copied };
	static struct weft_link lower = { .ops = &ops, .parent = &mrail.link };

	mrail = (struct mrail){ .link.upper = &upper, .rail_count = RAILS };
	mrail.config.rules[0].policy = MRAIL_STRIPING;
	weft_list_init(&mrail.conns.due);
	bundle = (struct mrail_bundle){
		.base = { .channel.link = &mrail.link,
			  .conns = &mrail.conns,
			  .state = WEFT_CONN_OPEN },
		.lane_count = RAILS,
	};
	weft_list_init(&bundle.base.due);
	weft_list_init(&bundle.jobs);
	weft_list_init(&bundle.chunks);
	for (size_t i = 0; i < RAILS; i++) {
		rails[i] = (struct rail){
			.channel = { .link = &lower, .owner = &rails[i].lane },
			.lane = { .channel = &rails[i].channel, .bundle = &bundle, .rail = i },
			.gigabits = i ? second_gigabits : first_gigabits,
		};
		bundle.lanes[i] = &rails[i].lane;
	}
}

static void poll_rails(void)
{
	for (struct rail *rail = rails; rail < rails + RAILS; rail++)
		while (rail->reported < rail->begun &&
		       rail->queue[rail->reported % QUEUE_MAX].done_at <= now)
			mrail_on_copied(&rail->channel,
					rail->queue[rail->reported++ % QUEUE_MAX].copy, 0);
	if (weft_list_empty(&bundle.base.due))
		return;
	weft_list_remove(&bundle.base.due);
	mrail_serve_copies(&bundle);
}

/* Copy messages, with a poll at each @interval. Return the second rail's share, in percent. */
static uint64_t share_of_second(size_t messages, uint64_t interval)
{
	static char buf[MESSAGE];
	struct iovec iov = { buf, MESSAGE };
	struct weft_copy copy = {
		.iov = &iov, .iov_count = 1, .len = MESSAGE, .rkey = "12", .rkey_len = RAILS
	};

	memset(mrail.copied, 0, sizeof(mrail.copied));
	for (size_t i = 0; i < messages; i++) {
		is_copied = false;
		assert_ok(mrail_copy(&bundle.base.channel, &copy));
		while (!is_copied) {
			now += interval;
			poll_rails();
		}
	}
	assert_int_equal(mrail.copied[0] + mrail.copied[1], messages * MESSAGE);
	return 100 * mrail.copied[1] / (messages * MESSAGE);
}

static void equal_rails_share_alike(void **state)
{
	for (uint64_t gigabits = 1; gigabits <= 1000; gigabits *= 10) {
		open_rails(gigabits, gigabits);
		assert_in_range(share_of_second(20, WEFT_USEC), 45, 55);
	}
}

static void a_slow_rail_is_given_less(void **state)
{
	open_rails(100, 25);
	assert_in_range(share_of_second(50, WEFT_USEC), 12, 25);
	open_rails(100, 1);
	assert_in_range(share_of_second(200, WEFT_USEC), 0, 5);
}

/* Several chunks then end in one poll, and none of them has taken no time. */
static void a_process_that_seldom_runs_starves_no_rail(void **state)
{
	open_rails(1, 25);
	share_of_second(1, TIME_SLICE);
	rails[0].gigabits = 25;
	share_of_second(20, TIME_SLICE);
	assert_in_range(share_of_second(20, TIME_SLICE), 25, 75);
}

static void a_rail_that_was_slow_wins_its_share_back(void **state)
{
	for (uint64_t gigabits = 25; gigabits <= 1600; gigabits *= 4) {
		open_rails(gigabits, 1);
		share_of_second(20, WEFT_USEC);
		rails[1].gigabits = gigabits;
		share_of_second(100, WEFT_USEC);
		assert_in_range(share_of_second(20, WEFT_USEC), 45, 55);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(equal_rails_share_alike),
		cmocka_unit_test(a_slow_rail_is_given_less),
		cmocka_unit_test(a_process_that_seldom_runs_starves_no_rail),
		cmocka_unit_test(a_rail_that_was_slow_wins_its_share_back),
	};

	return cmocka_run_group_tests_name("striping", tests, NULL, NULL);
}
