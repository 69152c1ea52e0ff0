/* SPDX-License-Identifier: BSD-2-Clause */
/* The writes that a burst takes on tcp. The kernel may join segments, so calls are counted. */
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>

#include <rdma/fi_tagged.h>

#include "test/unit/unit.h"

#define BURST 40
#define TRIES 20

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
static size_t burst(struct crowd *pair, bool injects, size_t *at_once)
{
	static uint64_t word;
	size_t before;

	for (size_t i = 0; i < BURST; i++)
		assert_ok(fi_trecv(pair->eps[0], NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, &word));
	fi_cq_read(pair->cq, NULL, 0);
	before = writes;
	for (size_t i = 0; i < BURST; i++) {
		assert_ok(injects ? fi_tinject(pair->eps[1], NULL, 0, 0, 0) :
				    fi_tsend(pair->eps[1], NULL, 0, NULL, 0, 0, &word));
		*at_once = i ? *at_once : writes - before;
	}
	crowd_complete(pair, injects ? BURST : 2 * BURST);
	return writes - before;
}

/* A busy host can only break a burst up, so the best of a few counts. */
static size_t fewest_writes(const char *has_thread, bool injects)
{
	size_t fewest = SIZE_MAX, at_once;
	struct crowd pair;

	setenv("FI_WEFT_PROGRESS_THREAD", has_thread, 1);
	crowd_open(&pair, "tcp", 2);
	burst(&pair, false, &at_once);
	for (int i = 0; i < TRIES; i++) {
		fewest = weft_min(fewest, burst(&pair, injects, &at_once));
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
		cmocka_unit_test(without_the_thread_each_has_its_own),
		cmocka_unit_test(so_it_has_under_a_real_time_policy),
	};

	return cmocka_run_group_tests_name("burst", tests, NULL, NULL);
}
