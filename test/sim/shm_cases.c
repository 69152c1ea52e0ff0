/* SPDX-License-Identifier: BSD-2-Clause */
/* Cases for shm: faults that schedules have found, and promises of time, which they do not judge.
 */
#include "test/sim/sim.h"

#define SEND (FI_MSG | FI_COMPLETION)

/* How peers reach each other's memory, which a seed's low bits choose. */
enum { BY_PROC, BY_ASKING, BY_MAILBOX, BY_PROC_WITH_THREADS, WAYS };

static void start_hosts(uint64_t seed, size_t count, size_t file_size_max)
{
	model_start(seed, "shm", 0);
	machine.file_size_max = file_size_max;
	machine.hides_proc = seed % WAYS == BY_ASKING;
	machine.second_network = seed % WAYS == BY_MAILBOX ? 0xaaa : 0;
	set_variable("FI_WEFT_PROGRESS_THREAD", "%d", seed % WAYS >= BY_MAILBOX);
	model.host_count = count;
	for (size_t host = 0; host < count; host++)
		node_start(host, false);
}

static void end_by_the_model(void)
{
	for (size_t host = 0; host < model.host_count; host++)
		model.hosts[host]->stopped_until = 0;
	ending_run();
	model_end();
}

static void run_alone(size_t host)
{
	model.hosts[host]->stopped_until = 0;
	run_for(5 * WEFT_MSEC);
	model.hosts[host]->stopped_until = NEVER;
}

static void require_end_within(const struct op *op, uint64_t time)
{
	for (uint64_t end = clock_now + time; !op->ended; run_step(end))
		require(clock_now < end, "this takes too long: %s", op_describe(op));
}

/* One has long found the other's backlog full. As it gets through, the other calls too. */
static void a_crossing_after_a_long_wait_fails_nothing(void)
{
	for (uint64_t seed = 0; seed < 32; seed++) {
		size_t slow = seed / WAYS % 2;
		struct op *sends[2];

		start_hosts(seed, 3, SIZE_MAX);
		machine.backlog = 1;
		model.hosts[slow]->stopped_until = clock_now + 3 * TIMEOUT;
		model.hosts[slow]->pause = 2 * WEFT_SEC;
		post_send(model.hosts[2], slow, 8, SEND, 0);
		sends[0] = post_send(model.hosts[!slow], slow, 8, SEND, 0);
		run_for(WEFT_SEC);
		node_kill(model.hosts[2]);
		for (size_t calls = 0; calls <= seed / 8; calls++) {
			run_for(WEFT_SEC);
			run_for(weft_max(model.hosts[slow]->stopped_until, clock_now) - clock_now);
		}
		sends[1] = post_send(model.hosts[slow], !slow, 8, SEND, 0);
		model.hosts[!slow]->stopped_until = clock_now + WEFT_MSEC;
		run_for(WEFT_SEC);
		model.hosts[slow]->pause = 0;
		for (size_t i = 0; i < 2; i++)
			require_end_within(sends[i], TIMEOUT);
		end_by_the_model();
	}
}

/*
 * Host 1 lacks the memory to act on a hello, and finds no room for its refusal. Its own mailbox is
 * full when the hello is repeated.
 */
static void a_hello_is_repeated_until_the_mailbox_takes_it(void)
{
	struct op *send;

	start_hosts(BY_MAILBOX, 4, SIZE_MAX);
	run_for(WEFT_SEC);
	machine.backlog = 1;
	for (size_t host = 0; host < model.host_count; host++)
		model.hosts[host]->stopped_until = NEVER;
	send = post_send(model.hosts[0], 1, 8, SEND, 0);
	post_send(model.hosts[3], 0, 8, SEND, 0);
	model.hosts[1]->process.passes_left = 0;
	model.hosts[1]->process.failures_left = 1;
	run_alone(1);
	for (size_t host = 0; host < model.host_count; host++)
		model.hosts[host]->stopped_until = 0;
	model.hosts[1]->stopped_until = clock_now + 2300 * WEFT_MSEC;
	post_send(model.hosts[2], 1, 8, SEND, 0);
	require_end_within(send, 3 * WEFT_SEC);
	end_by_the_model();
}

/* The caller loses a crossing, and uses its pair block for another peer. The winner then closes. */
static void a_late_farewell_spares_the_next_user_of_a_pair_block(void)
{
	for (size_t caller = 0; caller < 2; caller++) {
		size_t winner = !caller, other = winner + 2, next = winner + 4;
		struct op *send;

		start_hosts(BY_MAILBOX, 6, SIZE_MAX);
		for (size_t host = 0; host < model.host_count; host++)
			model.hosts[host]->stopped_until = NEVER;
		post_send(model.hosts[caller], winner, 8, SEND, 0);
		post_send(model.hosts[winner], caller, 8, SEND, 0);
		run_alone(caller);
		machine.backlog = 1;
		post_send(model.hosts[other], caller, 8, SEND, 0); /* It keeps the answer out. */
		run_alone(winner);
		run_alone(caller);
		send = post_send(model.hosts[caller], next, 8, SEND, 0);
		node_close(model.hosts[winner]);
		run_alone(caller);
		model.hosts[caller]->stopped_until = model.hosts[next]->stopped_until = 0;
		require_end_within(send, WEFT_SEC);
		end_by_the_model();
	}
}

static void first_contact_with_a_sleeper_waits_for_no_timer(void)
{
	for (uint64_t seed = 0; seed < 200; seed++) {
		start_hosts(seed, 2, SIZE_MAX);
		run_for(draw_scale(0, WEFT_SEC));
		require_end_within(post_send(model.hosts[0], 1, 8, SEND | FI_DELIVERY_COMPLETE, 0),
				   5 * WEFT_MSEC);
		model_end();
	}
}

/* The receive or the send may come before the death or after, and after any time of quiet. */
static void a_death_is_noticed_within_a_second(void)
{
	for (uint64_t seed = 0; seed < 400; seed++) {
		bool dies_first = chance(50);
		struct op *op;

		start_hosts(seed, 2, SIZE_MAX);
		for (size_t left = PICK(1, 20); left; left--)
			require(!case_send(seed / WAYS % 2, !(seed / WAYS % 2)), "a send fails");
		run_for(WEFT_MSEC + draw_scale(0, 20 * WEFT_SEC));
		if (dies_first)
			node_kill(model.hosts[1]);
		op = chance(50) ? post_receive(model.hosts[0], 1, 8, FI_TAGGED, 0, 0) :
				  post_send(model.hosts[0], 1, 8, SEND | FI_MATCH_COMPLETE, 0);
		if (!dies_first) {
			run_for(draw_scale(0, 20 * WEFT_SEC));
			node_kill(model.hosts[1]);
		}
		require_end_within(op, WEFT_SEC);
		require(op->err, "%s succeeds", op_describe(op));
		model_end();
	}
}

static void peers_that_stop_with_the_whole_pool_hold_up_no_other(void)
{
	for (uint64_t seed = 0; seed < 24; seed++) {
		size_t last = HOSTS_MAX - 1;

		start_hosts(seed, HOSTS_MAX, PICK(1, 2, 64) << 20);
		for (size_t host = 1; host <= last; host++)
			require(!case_send(0, host), "a send fails");
		for (size_t host = 1; host < last; host++) {
			model.hosts[host]->stopped_until = NEVER;
			for (size_t i = 0; i < 3; i++)
				post_send(model.hosts[0], host, 32000 >> 2 * i, SEND, 0);
			run_for(draw(2 * WEFT_MSEC));
		}
		for (size_t i = 0; i < 8; i++)
			require_end_within(post_send(model.hosts[0], last, 32000,
						     SEND | FI_DELIVERY_COMPLETE, 0),
					   100 * WEFT_MSEC);
		end_by_the_model();
	}
}

/* No schedule posts enough to take every slot. */
static void a_sender_that_fills_its_slots_sleeps_and_is_woken(void)
{
	for (uint64_t seed = 0; seed < 4; seed++) {
		struct op *last = NULL;

		start_hosts(seed, 2, SIZE_MAX);
		post_receive(model.hosts[1], 0, 65536, FI_MSG | FI_MULTI_RECV, 0, 0);
		require(!case_send(0, 1), "a send fails");
		run_for(WEFT_SEC);
		model.hosts[1]->stopped_until = clock_now + WEFT_SEC;
		for (size_t i = 0; i < 600; i++)
			last = post_send(model.hosts[0], 1, 8, SEND, 0);
		run_for(WEFT_SEC - WEFT_MSEC);
		require(!last->ended, "the ring has taken all");
		require_end_within(last, 5 * WEFT_MSEC);
		model_end();
	}
}

static size_t steps_left;
static struct op *long_send;

/* At the chosen step, the process that is not in the middle of it gives the transfer up. */
static void give_up_at_step(void)
{
	struct node *other = model.hosts[model.hosts[0]->process.is_suspended];

	if (steps_left--)
		return;
	machine.preemption = 0;
	if (chance(25))
		node_kill(other);
	else if (chance(50) || other != long_send->node)
		node_close(other);
	else
		cancel(long_send);
	run_for(WEFT_MSEC);
}

static void a_transfer_is_given_up_at_each_step_of_the_other_end(void)
{
	for (uint64_t seed = 0; seed < 800; seed++) {
		start_hosts(seed, 2, SIZE_MAX);
		for (size_t left = PICK(0, 1, 10); left; left--)
			require(!case_send(0, 1), "a send fails");
		steps_left = draw(24);
		process_preempt = give_up_at_step;
		machine.preemption = 100;
		for (size_t left = PICK(1, 3); left; left--) {
			post_receive(model.hosts[1], 0, 100000, FI_TAGGED, 0, 0);
			long_send =
				post_send(model.hosts[0], 1, 100000, FI_TAGGED | FI_COMPLETION, 0);
		}
		run_for(WEFT_SEC);
		machine.preemption = 0;
		end_by_the_model();
	}
}

const struct sim_case shm_cases[] = {
	CASE(a_crossing_after_a_long_wait_fails_nothing),
	CASE(a_hello_is_repeated_until_the_mailbox_takes_it),
	CASE(a_late_farewell_spares_the_next_user_of_a_pair_block),
	CASE(first_contact_with_a_sleeper_waits_for_no_timer),
	CASE(a_death_is_noticed_within_a_second),
	CASE(peers_that_stop_with_the_whole_pool_hold_up_no_other),
	CASE(a_sender_that_fills_its_slots_sleeps_and_is_woken),
	CASE(a_transfer_is_given_up_at_each_step_of_the_other_end),
	{ NULL, NULL },
};
