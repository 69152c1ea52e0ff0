/* SPDX-License-Identifier: BSD-2-Clause */
/* When a thread that polls in vain yields, on a model of the clock and of the scheduler. */
#include <sys/resource.h>

#include "test/unit/unit.h"
#include "util/base/idle.h"
#include "util/base/loop.h"

/* Later headers mark poll sets as deprecated. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define POLL_TIME 20
#define BRIEF_TURN (3 * WEFT_USEC)
#define TIME_SLICE (3 * WEFT_MSEC)

static uint64_t now = WEFT_SEC, yields, switches;
static uint64_t others_run; /* For so long in each yield. */
static struct weft_idle at_first;

int __wrap_clock_gettime(clockid_t id, struct timespec *time);
int __wrap_sched_yield(void);
int __wrap_getrusage(int who, struct rusage *usage);

int __wrap_clock_gettime(clockid_t id, struct timespec *time)
{
	now += POLL_TIME;
	*time = weft_timespec(now);
	return 0;
}

/* As under some hypervisors, the system call alone takes as long as a switch might. */
int __wrap_sched_yield(void)
{
	now += WEFT_USEC + others_run;
	switches += !!others_run;
	yields++;
	return 0;
}

int __wrap_getrusage(int who, struct rusage *usage)
{
	usage->ru_nivcsw = (long)switches;
	return 0;
}

static int start_afresh(void **state)
{
	weft_idle = at_first;
	weft_sharing.ranks_per_cpu = 1;
	weft_sharing.caller_yields = false;
	others_run = yields = switches = 0;
	return 0;
}

/* Return how many yields there were. */
static uint64_t wait_for(uint64_t time)
{
	uint64_t before = yields;

	for (uint64_t end = now + time; now < end; now += POLL_TIME)
		weft_idle_poll(false);
	weft_idle_end();
	return yields - before;
}

static uint64_t time_to_a_yield(void)
{
	uint64_t start = now, before = yields;

	for (; yields == before; now += POLL_TIME)
		weft_idle_poll(false);
	weft_idle_end();
	return now - start - WEFT_USEC - others_run;
}

static void join_waiting_threads(void)
{
	others_run = BRIEF_TURN;
	for (int i = 0; i < 200; i++)
		time_to_a_yield();
}

static void short_waits_and_computing_never_yield(void **state)
{
	for (int i = 0; i < 10000; i++)
		wait_for(10 * WEFT_USEC);
	for (int i = 0; i < 10000; i++, now += 5 * WEFT_USEC)
		weft_idle_poll(false);
	assert_int_equal(yields, 0);
}

static void a_thread_follows_whether_its_cpu_is_shared(void **state)
{
	for (int i = 0; i < 2; i++) {
		join_waiting_threads();
		assert_in_range(time_to_a_yield(), 0, WEFT_USEC);
		others_run = 0;
		wait_for(100 * WEFT_MSEC);
		assert_in_range(time_to_a_yield(), 300 * WEFT_USEC, 500 * WEFT_USEC);
	}
}

/* The caller may be at work all the while, on an MPI's own shared memory. */
static void an_endless_wait_keeps_most_of_its_time(void **state)
{
	join_waiting_threads();
	assert_in_range(wait_for(WEFT_SEC) * BRIEF_TURN, 100 * WEFT_MSEC, 200 * WEFT_MSEC);
}

static void little_is_lost_to_a_thread_that_computes(void **state)
{
	join_waiting_threads();
	others_run = TIME_SLICE;
	assert_in_range(wait_for(WEFT_SEC) * TIME_SLICE, TIME_SLICE, 50 * WEFT_MSEC);
	assert_in_range(wait_for(WEFT_SEC) * TIME_SLICE, TIME_SLICE, 10 * WEFT_MSEC);
}

static void pauses_that_began_apart_end_together(void **state)
{
	uint64_t start = now, ends[2];

	others_run = TIME_SLICE;
	for (size_t i = 0; i < 2; i++) {
		weft_idle = at_first;
		now = start + i * 7 * WEFT_MSEC;
		wait_for(start + WEFT_SEC - now);
		ends[i] = now;
		ends[i] += time_to_a_yield();
	}
	assert_in_range(ends[1], ends[0] - 10 * WEFT_USEC, ends[0] + 10 * WEFT_USEC);
}

static void many_brief_turns_are_no_time_slice(void **state)
{
	others_run = TIME_SLICE;
	weft_sharing.ranks_per_cpu = 64;
	assert_in_range(wait_for(100 * TIME_SLICE), 95, 100);
}

static void there_is_no_pause_where_the_caller_yields(void **state)
{
	others_run = TIME_SLICE;
	weft_sharing.caller_yields = true;
	assert_in_range(wait_for(100 * TIME_SLICE), 95, 100);
}

/* These pass through calls of the API. */
#define assert_yields(condition)                                \
	do {                                                    \
		uint64_t before = yields;                       \
                                                                \
		for (int n = 0; n < 100; n++, now += POLL_TIME) \
			assert_true(condition);                 \
		assert_int_not_equal(yields, before);           \
	} while (0)

static void each_kind_of_poll_yields(void **state)
{
	struct fi_cq_entry entry;
	struct fid_cntr *cntr;
	struct fid_poll *poll;
	struct crowd crowd;
	struct fid_eq *eq;

	crowd_open(&crowd, "shm", 1);
	assert_ok(fi_cntr_open(crowd.fixture.domain, NULL, &cntr, NULL));
	assert_ok(fi_poll_open(crowd.fixture.domain, NULL, &poll));
	assert_ok(fi_eq_open(crowd.fixture.fabric, &(struct fi_eq_attr){ 0 }, &eq, NULL));
	join_waiting_threads();
	for (int i = 0; i < 5; i++) /* The thread comes to own the lock, and has the fast path. */
		assert_yields(fi_cq_read(crowd.cq, &entry, 1) == -FI_EAGAIN);
	assert_yields(fi_cq_read(crowd.cq, NULL, 0) == -FI_EAGAIN);
	assert_yields(fi_eq_read(eq, NULL, NULL, 0, 0) == -FI_EAGAIN);
	assert_yields(!fi_cntr_read(cntr));
	assert_yields(!fi_poll(poll, NULL, 0));
	assert_ok(fi_close(&eq->fid) | fi_close(&poll->fid) | fi_close(&cntr->fid));
	crowd_close(&crowd);
}

/* Open MPI polls an idle CQ in turn with its busy one. */
static void polls_in_vain_between_transfers_do_not_yield(void **state)
{
	struct crowd busy, idle;
	char byte = 0;

	crowd_open(&busy, "shm", 2);
	crowd_open(&idle, "shm", 1);
	assert_ok(fi_tsend(busy.eps[1], &byte, 1, NULL, 0, 0, NULL));
	crowd_complete(&busy, 1);
	join_waiting_threads();
	yields = 0;
	for (int i = 0; i < 2000; i++, now += 200) {
		if (i % 40 < 20) {
			assert_ok(fi_tinject(busy.eps[1], &byte, 1, 0, 0));
		} else {
			assert_ok(
				fi_trecv(busy.eps[0], &byte, 1, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
			crowd_complete(&busy, 1);
		}
		assert_returns(fi_cq_read(idle.cq, NULL, 0), -FI_EAGAIN);
	}
	assert_int_equal(yields, 0);
	crowd_close(&idle);
	crowd_close(&busy);
}

/* Nothing drives the receiver, so the connection is never made. */
static void a_post_that_is_turned_away_yields(void **state)
{
	struct crowd sender, receiver;
	fi_addr_t addr;

	crowd_open(&sender, "shm", 1);
	crowd_open(&receiver, "shm", 1);
	assert_int_equal(fi_av_insert(sender.av, &receiver.name, 1, &addr, 0, NULL), 1);
	for (uint64_t end = now + WEFT_MSEC; now < end && !yields; now += POLL_TIME)
		fi_tinject(sender.eps[0], "", 1, addr, 0);
	assert_int_not_equal(yields, 0);
	crowd_close(&receiver);
	crowd_close(&sender);
}

/* A layer polls the provider below it with the endpoint's lock held. */
static void only_the_outer_call_of_a_layer_counts(void **state)
{
	struct crowd crowd;

	crowd_open(&crowd, "udp;ofi_rxd", 1);
	weft_idle_end();
	assert_returns(fi_cq_read(crowd.cq, NULL, 0), -FI_EAGAIN);
	assert_int_equal(weft_idle.polls, 1);
	crowd_close(&crowd);
}

#define TEST(function) cmocka_unit_test_setup(function, start_afresh)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(short_waits_and_computing_never_yield),
		TEST(a_thread_follows_whether_its_cpu_is_shared),
		TEST(an_endless_wait_keeps_most_of_its_time),
		TEST(little_is_lost_to_a_thread_that_computes),
		TEST(pauses_that_began_apart_end_together),
		TEST(many_brief_turns_are_no_time_slice),
		TEST(there_is_no_pause_where_the_caller_yields),
		TEST(each_kind_of_poll_yields),
		TEST(polls_in_vain_between_transfers_do_not_yield),
		TEST(a_post_that_is_turned_away_yields),
		TEST(only_the_outer_call_of_a_layer_counts),
	};

	at_first = weft_idle;
	setenv("FI_WEFT_PROGRESS_THREAD", "no", 1);
	return cmocka_run_group_tests_name("idle", tests, NULL, NULL);
}
