/* SPDX-License-Identifier: BSD-2-Clause */
/* Faults that schedules have found. What a seed draws changes with the code, so these are spelt
 * out. */
#include "test/sim/sim.h"

#define PASSES 8 /* Allocations that a case lets through, at most, before one fails. */

static void start_two_hosts(void)
{
	model.host_count = 2;
	node_start(0, false);
	node_start(1, false);
}

void case_start(uint64_t seed, const char *stack)
{
	model_start(seed, stack, strstr(stack, "mrail") ? RAILS_MAX : 0);
	start_two_hosts();
}

static struct op *last_op(void)
{
	return model.ops[model.op_count - 1].ended ? NULL : &model.ops[model.op_count - 1];
}

int case_wait(void)
{
	run_until(last_op, "this never ends");
	return model.ops[model.op_count - 1].err;
}

int case_send(size_t from, size_t to)
{
	require(post_send(model.hosts[from], to, 8, FI_MSG | FI_COMPLETION, 0),
		"a send is refused");
	return case_wait();
}

static void silence_host_1(void)
{
	interface_silence(1, 0, NEVER);
	trouble_add(ANY_HOST, ANY_HOST, MAY_FAIL | MAY_LOSE);
}

static void run_out(size_t passes, size_t failures)
{
	model.hosts[0]->process.passes_left = passes;
	model.hosts[0]->process.failures_left = failures;
}

static void end_by_the_model(void)
{
	run_for(WEFT_MSEC);
	run_out(0, 0);
	ending_run();
	model_end();
}

static void a_receive_from_a_silent_host_fails_after_one_timeout(void)
{
	uint64_t began;

	case_start(1, "sim");
	silence_host_1();
	began = clock_now;
	post_receive(model.hosts[0], 1, 8, FI_MSG, 0, 0);
	require(case_wait() == FI_ETIMEDOUT && clock_now - began < 2 * TIMEOUT, "it took too long");
	model_end();
}

static void a_peer_that_missed_the_end_takes_a_new_call(void)
{
	case_start(1, "sim;ofi_rxd");
	require(!case_send(0, 1), "the first send fails");
	run_for(WEFT_SEC);
	silence_host_1();
	require(case_send(0, 1) == FI_ETIMEDOUT, "a send gets through the silence");
	interface_silence(1, 0, 0);
	require(!case_send(0, 1), "the next send fails: %s", model.cause);
	model_end();
}

/* Host 0 refuses the new host 1 until its next probe, which is seldom by then. */
static void a_lost_refusal_is_sent_again(void)
{
	for (uint64_t seed = 1; seed <= 100; seed++) {
		case_start(seed, "sim;ofi_rxd");
		require(!case_send(0, 1), "the first send fails");
		silence_host_1();
		node_kill(model.hosts[1]);
		post_send(model.hosts[0], 1, 8, FI_MSG | FI_COMPLETION, 0);
		run_for(2 * WEFT_SEC + draw(WEFT_SEC));
		interface_silence(1, 0, 0);
		node_start(1, false);
		network.loss = 20;
		require(!case_send(1, 0), "its send fails: %s", model.cause);
		model_end();
	}
}

static void kill_host_1_behind_late_refusals(uint64_t seed)
{
	case_start(seed, "sim;ofi_rxd");
	network.has_icmp = true;
	network.lateness = 50;
	node_kill(model.hosts[1]);
}

static void a_late_refusal_spares_the_successor(void)
{
	for (uint64_t seed = 1; seed <= 200; seed++) {
		struct op *receive;

		kill_host_1_behind_late_refusals(seed);
		require(case_send(0, 1) == FI_ECONNREFUSED, "the dead host takes a send");
		network.lateness = 0;
		node_start(1, false);
		require(!case_send(1, 0), "its send fails: %s", model.cause);
		receive = post_receive(model.hosts[0], 1, 8, FI_TAGGED, 0, 0);
		run_for(WEFT_SEC);
		require(!receive->ended && node_figure(model.hosts[0], "rxd.connections") == 1,
			"the successor is taken for dead");
		model_end();
	}
}

/* Host 1 starts between two tries of one call, and its answer passes the first one's refusal. */
static void a_late_refusal_spares_the_call_that_was_answered(void)
{
	for (uint64_t seed = 1; seed <= 200; seed++) {
		struct op *receive;

		kill_host_1_behind_late_refusals(seed);
		post_send(model.hosts[0], 1, 8, FI_MSG | FI_COMPLETION, 0);
		run_for(WEFT_MSEC);
		network.lateness = 0;
		node_start(1, false);
		if (!model.ops[0].ended && !case_wait()) {
			receive = post_receive(model.hosts[0], 1, 8, FI_TAGGED, 0, 0);
			run_for(WEFT_SEC);
			require(!receive->ended, "the peer is taken for dead");
		}
		model_end();
	}
}

static void send_burst(size_t from, size_t count, size_t len)
{
	while (count--)
		post_send(model.hosts[from], 0, len, FI_MSG | FI_COMPLETION, 0);
	run_for(10 * WEFT_MSEC);
}

/* Host 1's completed sends fill the cap, and hold host 2 back. Host 1 is then cut off. */
static void a_peer_that_was_cut_off_keeps_its_messages(void)
{
	model_start(1, "sim", 0);
	set_variable("FI_WEFT_UNEXPECTED_MAX", "64K");
	start_two_hosts();
	model.host_count = 3;
	node_start(2, false);
	send_burst(1, 30, 4000);
	interface_silence(1, 0, clock_now + 2 * TIMEOUT);
	streams_sever(1, 0);
	trouble_add(ANY_HOST, ANY_HOST, MAY_FAIL);
	post_send(model.hosts[0], 1, 8, FI_MSG | FI_COMPLETION | FI_DELIVERY_COMPLETE, 0);
	send_burst(2, 60, 4000);
	run_for(3 * TIMEOUT);
	end_by_the_model();
}

static void a_buffer_without_memory_leaves_the_message_unreported(void)
{
	for (size_t i = 0; i < 4 * PASSES; i++) {
		case_start(i, "sim");
		post_send(model.hosts[1], 0, 8, FI_MSG | FI_COMPLETION | FI_MATCH_COMPLETE, 0);
		run_for(WEFT_SEC);
		run_out(i % PASSES, 1);
		post_receive(model.hosts[0], ANY_HOST, 1000, FI_MSG | FI_MULTI_RECV, 0, 0);
		end_by_the_model();
	}
}

static void an_inject_to_itself_is_told_of_a_gap(void)
{
	case_start(1, "sim");
	require(post_send(model.hosts[0], 0, 8, FI_MSG, 0), "the first inject is refused");
	run_out(0, PASSES);
	run_for(WEFT_MSEC);
	run_out(0, 0);
	require(!post_send(model.hosts[0], 0, 9, FI_MSG, 0), "the second follows a lost one");
	end_by_the_model();
}

static void a_gap_outlasts_a_connection_that_nobody_sent_on(void)
{
	model_start(1, "sim", 0);
	network.takes_frames = true; /* Such a link does not resume. */
	start_two_hosts();
	trouble_add(ANY_HOST, ANY_HOST, MAY_FAIL | MAY_LOSE);
	require(!case_send(1, 0), "the first send fails");
	require(post_send(model.hosts[1], 0, 9, FI_MSG, 0), "an inject is refused");
	for (int i = 0; i < 2; i++) {
		require(stream_reset(0, 1), "there is no connection");
		run_for(TIMEOUT);
		require(i || !case_send(0, 1), "host 0 cannot call: %s", model.cause);
		run_for(WEFT_MSEC);
	}
	require(case_send(1, 0) == FI_ECONNRESET, "a send follows a lost one");
	end_by_the_model();
}

static void rxd_without_memory_blames_no_route(void)
{
	for (size_t passes = 0; passes < 2 * PASSES; passes++) {
		case_start(1, "sim;ofi_rxd");
		run_out(passes, 2);
		post_send(model.hosts[0], 1, 8, FI_MSG | FI_COMPLETION, 0);
		end_by_the_model();
	}
}

/* The first of them is long enough to fill a batch by itself. */
static void a_send_without_memory_holds_up_no_other(void)
{
	for (size_t passes = 0; passes < 2 * PASSES; passes++) {
		model_start(1, "sim", 0);
		network.gathers = true;
		network.eager_max = 8192;
		network.piece_max = 8192;
		start_two_hosts();
		require(!case_send(0, 1), "the first send fails");
		run_for(WEFT_SEC);
		for (int i = 0; i < 2; i++)
			post_send(model.hosts[0], 1, 20000, FI_MSG | FI_COMPLETION | FI_MORE, 0);
		run_out(passes, 1);
		end_by_the_model();
	}
}

static void stop(size_t host, uint64_t time)
{
	model.hosts[host]->stopped_until = clock_now + time;
}

static void a_caller_that_was_stopped_blames_no_peer(void)
{
	for (uint64_t seed = 1; seed <= 50; seed++) {
		model_start(seed, "sim;ofi_rxm", 0);
		network.cuts_writes = true;
		network.is_polled = true;
		start_two_hosts();
		post_send(model.hosts[0], 1, 8, FI_MSG | FI_COMPLETION, 0);
		for (uint64_t i = draw(20); i; i--) { /* So that its loop is not due on waking. */
			node_enter(model.hosts[0]);
			fi_cq_read(model.hosts[0]->cq, NULL, 0);
		}
		stop(0, TIMEOUT + WEFT_SEC);
		stop(1, 2 * TIMEOUT);
		require(!case_wait(), "its send fails: %s", model.cause);
		model_end();
	}
}

/* It stops at each moment of its call, until the peer has dropped it as a stranger. */
static void a_watcher_that_was_stopped_calls_again(void)
{
	for (uint64_t seed = 1; seed <= 50; seed++) {
		case_start(seed, "sim");
		post_receive(model.hosts[0], 1, 8, FI_MSG, 0, 0);
		run_for(WEFT_SEC + seed * WEFT_USEC);
		stop(0, 2 * TIMEOUT);
		run_for(3 * TIMEOUT);
		require(last_op(), "its receive fails: %s", model.cause);
		model_end();
	}
}

/* Return whether the send had ended by itself, after so many steps of both hosts. */
static bool cancel_after(const char *stack, uint64_t seed, size_t steps)
{
	const size_t len = 70000; /* The receiver reads so much by itself. */
	struct op *send;
	bool had_ended;

	case_start(seed, stack);
	require(!case_send(0, 1), "the first send fails");
	post_receive(model.hosts[1], 0, len, FI_TAGGED, 1, 0);
	send = post_send(model.hosts[0], 1, len, FI_TAGGED | FI_COMPLETION, 1);
	while (steps--)
		run_step(clock_now + network.delay_max);
	had_ended = send->ended;
	model.hosts[1]->stopped_until = clock_now + WEFT_SEC;
	cancel(send);
	run_for(WEFT_SEC / 2);
	require(send->ended, "the cancel waits for a stopped peer");
	end_by_the_model();
	return had_ended;
}

/* Schedules seldom cancel in the few steps in which the ticket is taken. */
static void a_cancel_meets_a_read_at_every_step(void)
{
	for (uint64_t seed = 1; seed <= 4; seed++)
		for (size_t steps = 0;
		     !cancel_after(seed % 2 ? "sim;ofi_rxm" : "sim;ofi_mrail", seed, steps);
		     steps++)
			;
}

const struct sim_case found_cases[] = {
	CASE(a_receive_from_a_silent_host_fails_after_one_timeout),
	CASE(a_peer_that_missed_the_end_takes_a_new_call),
	CASE(a_lost_refusal_is_sent_again),
	CASE(a_late_refusal_spares_the_successor),
	CASE(a_peer_that_was_cut_off_keeps_its_messages),
	CASE(a_late_refusal_spares_the_call_that_was_answered),
	CASE(a_buffer_without_memory_leaves_the_message_unreported),
	CASE(an_inject_to_itself_is_told_of_a_gap),
	CASE(a_gap_outlasts_a_connection_that_nobody_sent_on),
	CASE(rxd_without_memory_blames_no_route),
	CASE(a_send_without_memory_holds_up_no_other),
	CASE(a_caller_that_was_stopped_blames_no_peer),
	CASE(a_watcher_that_was_stopped_calls_again),
	CASE(a_cancel_meets_a_read_at_every_step),
	{ NULL, NULL },
};
