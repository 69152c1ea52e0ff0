/* SPDX-License-Identifier: BSD-2-Clause */
/* Writes, atomics and messages on a NIC that is slow, fails, or overruns its queues. */
#include <time.h>

#include "test/aries/cases/cases.h"

#define SLOW 20000 /* Steps of the NIC. */
#define FLOOD 300

static struct request *fail_write(struct rig *rig, const struct target *target, size_t len,
				  unsigned int times)
{
	focus_on(target);
	aries()->inject((struct aries_fault){ len < THRESHOLD ? ARIES_FMA : ARIES_BTE,
					      ARIES_FAIL_DURING, .count = times,
					      .recoverable = true });
	return request_post(rig, request_new(rig, WRITE, rig_pattern(rig, len, times), len,
					     target->window.peer));
}

GNI_CASE(a_write_is_retried_to_the_limit_and_reported_once, .caps = FI_RMA)
{
	struct target target = target_open(rig, MIB);

	for (size_t len = KIB; rig->rank == 0 && len <= MIB; len *= KIB) {
		struct request *lost = fail_write(rig, &target, len, ATTEMPTS);

		await(rig, &lost->op, FI_ECANCELED);
		expect(strstr(lost->op.cause, "attempt 5 at a transfer failed: a packet was lost"));
		request_await(rig, fail_write(rig, &target, len, ATTEMPTS - 1));
		expect_posts(len == KIB ? ATTEMPTS : 0, len == KIB ? 0 : ATTEMPTS, 0);
	}
	rig_meet(rig);
	require_pattern(target.window.bytes, MIB, rig->rank ? ATTEMPTS - 1 : 1);
	expect_nothing_held(rig);
}

GNI_CASE(the_limit_is_a_setting, .caps = FI_RMA, .setting = "FI_GNI_MAX_ATTEMPTS=7")
{
	struct target target = target_open(rig, KIB);

	if (rig->rank == 0) {
		request_await(rig, fail_write(rig, &target, KIB, 6));
		await(rig, &fail_write(rig, &target, KIB, 7)->op, FI_ECANCELED);
	}
	rig_meet(rig);
}

GNI_CASE(an_atomic_is_never_replayed, .caps = ONE_SIDED)
{
	struct target target = target_open(rig, KIB);
	uint64_t before = *(uint64_t *)target.window.bytes;

	rig_meet(rig);
	if (rig->rank == 0) {
		struct request *sum = request_word(rig, FETCH, 1, target.window.peer);

		aries()->inject(
			(struct aries_fault){ ARIES_AMO, ARIES_REFUSE, .count = 2 * ATTEMPTS });
		aries()->inject((struct aries_fault){ ARIES_AMO, ARIES_FAIL_AFTER, .count = 1,
						      .recoverable = true });
		await(rig, &request_post(rig, sum)->op, FI_ECANCELED);
		expect(strstr(sum->op.cause, "may have taken effect"));
		expect_posts(0, 0, 1);
	}
	rig_meet(rig);
	require_equal(*(uint64_t *)target.window.bytes, before + (uint64_t)rig->rank);
	expect_nothing_held(rig);
}

static struct request *slow_write(struct rig *rig, const struct target *target, size_t len)
{
	aries()->inject((struct aries_fault){ ARIES_BTE, ARIES_DELAY, .count = 1, .delay = SLOW });
	return request_new(rig, WRITE, rig_pattern(rig, len, 2), len, target->window.peer);
}

GNI_CASE(cq_data_waits_for_a_slow_write, .caps = FI_RMA)
{
	struct target target = target_open(rig, MIB);

	journal_watch(rig, NULL);
	rig_meet(rig);
	if (rig->rank == 0) {
		struct request *write = slow_write(rig, &target, MIB);

		write->form = WITH_DATA;
		write->data = 9;
		request_run(rig, write);
		expect_posts(0, 1, 0);
	} else {
		eventually(rig, journal.count);
		require_pattern(target.window.bytes, MIB, 2);
		require_equal(journal.entries[0].data, 9);
	}
	rig_meet(rig);
}

GNI_CASE(only_a_fence_waits_for_a_slow_write, .caps = FI_RMA | FI_FENCE)
{
	struct target target = target_open(rig, MIB + WORD);

	if (rig->rank == 0) {
		struct place flag = beyond(target.window.peer, MIB);
		struct request *slow = request_post(rig, slow_write(rig, &target, MIB));
		struct request *quick = request_post(rig, request_word(rig, WRITE, 1, flag));
		struct request *fenced = request_word(rig, WRITE, 2, flag);

		fenced->flags = FI_FENCE;
		request_run(rig, fenced);
		require(quick->op.done && slow->op.done);
		require(quick->op.sequence < slow->op.sequence);
		require(slow->op.sequence < fenced->op.sequence);
	}
	rig_meet(rig);
}

GNI_CASE(an_overrun_loses_no_message, .ranks = 4, .reliable = true,
	 .setting = "FI_GNI_RX_CQ_SIZE=2")
{
	uint64_t next[RANKS_MAX] = { 0 }, message[2] = { (uint64_t)rig->rank };

	for (int round = 0; round < 20; round++) {
		if (rig->rank) {
			rig_send(rig, message, sizeof(message), 0);
			message[1]++;
		}
		if (round) /* Every sender's message is there before the receiver looks. */
			rig_meet_quietly(rig);
		for (int i = 1; rig->rank == 0 && i < rig->ranks; i++) {
			rig_recv(rig, message, sizeof(message), 0);
			require_equal(message[1], next[message[0]]++);
		}
		rig_idle(rig, 0.005); /* Until no mailbox is looked into without an event. */
		for (int polls = 0; polls < 32; polls++)
			rig_poll(rig);
		rig_meet_quietly(rig);
	}
	require(rig->rank || (aries_counters().overruns && rig_stat(rig, "gni.smsg.overruns")));
}

GNI_CASE(a_sender_waits_for_credit, .reliable = true)
{
	struct op *ops = rig_alloc(rig, FLOOD * sizeof(*ops));
	uint64_t *numbers = rig_alloc(rig, FLOOD * WORD);

	rig_warm_up(rig);
	rig_meet(rig);
	for (size_t i = 0; rig->rank == 0 && i < FLOOD; i++) {
		numbers[i] = i;
		require_ok(rig_tsendmsg(rig, &numbers[i], WORD, 0, &ops[i], 0));
	}
	require(rig->rank || rig_stat(rig, "gni.smsg.stalls"));
	rig_meet_quietly(rig);
	for (size_t i = 0; i < FLOOD; i++) {
		if (rig->rank)
			rig_recv(rig, &numbers[i], WORD, 0);
		else
			await(rig, &ops[i], 0);
		require_equal(numbers[i], i);
	}
	rig_meet(rig);
}

GNI_CASE(a_lost_message_is_an_error_and_the_next_connects_anew, .reliable = true)
{
	struct op op = { 0 };
	uint64_t value = 1;

	rig_warm_up(rig);
	rig_meet(rig);
	if (rig->rank == 0) {
		aries()->inject((struct aries_fault){ ARIES_SMSG, ARIES_FAIL_BEFORE, .count = 1 });
		require_ok(rig_tsendmsg(rig, &value, WORD, 0, &op, 0));
		await(rig, &op, FI_ECONNRESET);
		value = 2;
		rig_send(rig, &value, WORD, 0);
	} else {
		rig_recv(rig, &value, WORD, 0);
		require_equal(value, 2);
	}
	rig_meet(rig);
}

static void expect_no_objects(struct rig *rig)
{
	struct aries_counters counters = aries_counters();

	require_equal(counters.live_objects + counters.live_regions + counters.live_posts, 0);
	require_equal(counters.violations[6] + counters.violations[14], 0);
}

GNI_CASE(closing_waits_for_the_nic_and_leaves_nothing, .caps = FI_RMA, .finish = expect_no_objects)
{
	struct target target = target_open(rig, MIB);

	if (rig->rank == 0) {
		request_post(rig, slow_write(rig, &target, MIB));
		rig_close_endpoint(rig);
		expect_posts(0, 1, 0);
	}
	rig_meet_quietly(rig);
}

static void hint_impatience(struct fi_info *hints)
{
	hint_nic(hints);
	setenv("FI_WEFT_TIMEOUT_MS", "150", 1);
	setenv("FI_WEFT_LINGER_MS", "1", 1);
}

static double thread_seconds(void)
{
	struct timespec time;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* The model stalls so long a read for 500 ms before its last piece, which outlasts the timeout. */
CHECK_CASE(closing_sleeps_until_a_stalled_read_has_ended, .provider = "gni",
	   .hint = hint_impatience, .untagged = true, .caps = FI_RMA, .finish = expect_no_objects)
{
	struct target target = target_open(rig, 32 * MIB);

	if (rig->rank == 0) {
		double began;

		request_post(rig, request_new(rig, READ, rig_pattern(rig, 32 * MIB, 2), 32 * MIB,
					      target.window.peer));
		rig_idle(rig, 0.1);
		began = thread_seconds();
		rig_close_endpoint(rig);
		expect(thread_seconds() - began < 0.1);
		expect_posts(0, 1, 0);
	}
	rig_meet_quietly(rig);
}
