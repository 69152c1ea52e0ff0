/* SPDX-License-Identifier: BSD-2-Clause */
/* The writes that a burst takes on tcp. The kernel may join segments, so calls are counted. */
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>

#include <rdma/fi_tagged.h>

#include "test/unit/unit.h"

#define BURST 40
#define TRIES 15 /* Too few for the first of a burst to be held. */
#define HABIT_TRIES 20000

static atomic_size_t writes;

ssize_t __real_send(int fd, const void *buf, size_t len, int flags);
ssize_t __wrap_send(int fd, const void *buf, size_t len, int flags);
ssize_t __real_sendmsg(int fd, const struct msghdr *message, int flags);
ssize_t __wrap_sendmsg(int fd, const struct msghdr *message, int flags);

ssize_t __wrap_send(int fd, const void *buf, size_t len, int flags)
{
	writes++;
	return __real_send(fd, buf, len, flags);
}

ssize_t __wrap_sendmsg(int fd, const struct msghdr *message, int flags)
{
	writes++;
	return __real_sendmsg(fd, message, flags);
}

/* Return the writes of a whole burst, and in @at_once those that its first post made. */
static size_t burst(struct crowd *pair, size_t len, bool injects, size_t *at_once)
{
	static uint64_t word;
	size_t before;

	for (size_t i = 0; i < len; i++)
		assert_ok(fi_trecv(pair->eps[0], NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, &word));
	fi_cq_read(pair->cq, NULL, 0);
	before = writes;
	for (size_t i = 0; i < len; i++) {
		assert_ok(injects ? fi_tinject(pair->eps[1], NULL, 0, 0, 0) :
				    fi_tsend(pair->eps[1], NULL, 0, NULL, 0, 0, &word));
		*at_once = i ? *at_once : writes - before;
	}
	crowd_complete(pair, injects ? len : 2 * len);
	return writes - before;
}

/* A busy host can only break a burst up, so the best of a few counts. */
static size_t fewest_writes(const char *has_thread, bool injects)
{
	size_t fewest = SIZE_MAX, at_once;
	struct crowd pair;

	setenv("FI_WEFT_PROGRESS_THREAD", has_thread, 1);
	crowd_open(&pair, "tcp", 2);
	burst(&pair, BURST, false, &at_once);
	for (int i = 0; i < TRIES; i++) {
		fewest = weft_min(fewest, burst(&pair, BURST, injects, &at_once));
		assert_true(at_once);
	}
	crowd_close(&pair);
	return fewest;
}

static void the_first_goes_at_once_and_the_rest_share_a_write(void **state)
{
	assert_in_range(fewest_writes("yes", false), 2, 4);
	assert_in_range(fewest_writes("yes", true), 2, 4);
}

/* A busy host can only put the habit off. */
static void form_habit(struct crowd *pair)
{
	size_t at_once = 1;

	for (int i = 0; at_once && i < HABIT_TRIES; i++)
		burst(pair, 8, false, &at_once);
	assert_int_equal(at_once, 0);
}

static void after_many_long_bursts_the_first_send_is_held_too(void **state)
{
	struct crowd pair;
	size_t at_once;

	setenv("FI_WEFT_PROGRESS_THREAD", "yes", 1);
	crowd_open(&pair, "tcp", 2);
	burst(&pair, 1, false, &at_once);
	form_habit(&pair);
	burst(&pair, 1, true, &at_once);
	assert_true(at_once); /* The first inject is never held. */
	form_habit(&pair);
	burst(&pair, 1, false, &at_once);
	burst(&pair, 1, false, &at_once);
	assert_true(at_once); /* One lone send has ended the habit. */
	crowd_close(&pair);
}

static void without_the_thread_each_has_its_own(void **state)
{
	assert_true(fewest_writes("no", false) >= BURST);
	assert_true(fewest_writes("no", true) >= BURST);
}

/* The thread could not take the CPU from the application. */
static void so_it_has_under_a_real_time_policy(void **state)
{
	size_t fewest;

	if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 })) {
		print_message("this user may not take a real-time policy\n");
		skip();
	}
	fewest = fewest_writes("yes", true);
	assert_ok(sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){ 0 }));
	assert_true(fewest >= BURST);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_first_goes_at_once_and_the_rest_share_a_write),
		cmocka_unit_test(after_many_long_bursts_the_first_send_is_held_too),
		cmocka_unit_test(without_the_thread_each_has_its_own),
		cmocka_unit_test(so_it_has_under_a_real_time_policy),
	};

	return cmocka_run_group_tests_name("burst", tests, NULL, NULL);
}
