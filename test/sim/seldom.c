/* SPDX-License-Identifier: BSD-2-Clause */
/* The layers, with a process that computes for longer than any deadline between its calls. */
#include "test/sim/sim.h"

#define PAUSE (2 * TIMEOUT)
#define CALLS_MAX 200

static const char *const stacks[] = { "sim;ofi_rxm", "sim;ofi_rxd", "sim;ofi_rxm;ofi_mrail",
				      "sim;ofi_rxd;ofi_mrail" };

static void start_both(void)
{
	model.host_count = 2;
	node_start(0, false);
	node_start(1, false);
}

static void await_seldom(const struct op *op)
{
	for (size_t i = 0; i < CALLS_MAX && !op->ended; i++)
		run_for(PAUSE);
	require(op->ended, "on %s this never ends: %s", model.provider, op_describe(op));
	require(!op->err, "on %s this fails: %s", model.provider, model.cause);
}

/* @seldom has a bit for each host. */
static void make_contact(const char *stack, size_t seldom, bool has_key)
{
	model_start(1, stack, strstr(stack, "mrail") ? RAILS_MAX : 0);
	if (strstr(stack,
		   "rxd")) /* Without the thread, it cannot tell a busy peer from a silent host. */
		set_variable("FI_WEFT_TIMEOUT_MS", "%d", (int)(4 * PAUSE / WEFT_MSEC));
	if (has_key)
		set_variable("FI_WEFT_AUTH_KEY", "key");
	start_both();
	for (size_t host = 0; host < 2; host++)
		model.hosts[host]->pause = seldom >> host & 1 ? PAUSE : 0;
	await_seldom(post_send(model.hosts[0], 1, 8, FI_MSG | FI_COMPLETION, 0));
	model.hosts[0]->pause = model.hosts[1]->pause = 0;
	model_end();
}

static void first_contact_is_made_however_seldom_either_calls(void)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(stacks); i++)
		for (size_t seldom = 1; seldom <= 3; seldom++)
			for (int has_key = 0; has_key < 2; has_key++)
				make_contact(stacks[i], seldom, has_key);
}

static void the_thread_serves_a_host_that_computes_past_every_deadline(void)
{
	for (uint64_t seed = 1; seed <= 200; seed++) {
		const char *stack = stacks[seed % WEFT_ARRAY_SIZE(stacks)];
		size_t computing = draw(2);
		struct op *ops[2];

		model_start(seed, stack, strstr(stack, "mrail") ? RAILS_MAX : 0);
		set_variable("FI_WEFT_PROGRESS_THREAD", "yes");
		network.loss = 10;
		start_both();
		ops[1] = post_receive(model.hosts[1], 0, 1 << 20, FI_TAGGED, 0, 0);
		ops[0] = post_send(model.hosts[0], 1, 1 << 20, FI_TAGGED | FI_COMPLETION, 0);
		model.hosts[computing]->is_computing = true;
		model.hosts[computing]->stopped_until = clock_now + PAUSE;
		run_for(PAUSE / 2);
		require(ops[!computing]->ended && !ops[!computing]->err, "on %s this waits: %s",
			stack, op_describe(ops[!computing]));
		await_seldom(ops[computing]);
		model_end();
	}
}

/* The probes that pile up between two calls must not keep the data from being read. */
static void rxd_reads_all_that_came_since_its_last_call(void)
{
	model_start(1, "sim;ofi_rxd", 0);
	network.receives = 1;
	network.backlog = 1024;
	set_variable("FI_WEFT_TIMEOUT_MS", "%d", (int)(2 * PAUSE / WEFT_MSEC));
	start_both();
	require(!case_send(0, 1), "the first send fails");
	model.hosts[1]->pause = PAUSE;
	for (int i = 0; i < 4; i++)
		await_seldom(post_send(model.hosts[0], 1, 8, FI_MSG | FI_COMPLETION, 0));
	model.hosts[1]->pause = 0;
	model_end();
}

/* The other rails end first, when host 0 closes. */
static void mrail_awaits_a_rail_that_ends_late(void)
{
	for (size_t rail = 0; rail < RAILS_MAX; rail++) {
		model_start(1, "sim;ofi_rxm;ofi_mrail", RAILS_MAX);
		set_variable("FI_OFI_MRAIL_CONFIG", "-1:round-robin");
		start_both();
		require(!case_send(0, 1), "the first send fails");
		run_for(WEFT_SEC);
		model.hosts[1]->stopped_until = clock_now + WEFT_MSEC;
		interface_silence(1, rail, clock_now + TIMEOUT / 2);
		while (post_send(model.hosts[0], 1, 8, FI_MSG, 0))
			;
		node_close(model.hosts[0]);
		ending_run();
		model_end();
	}
}

/* Host 1 then takes the end for an orderly one, so its receive stays. */
static void close_beside_a_busy_peer(const char *stack, uint64_t seed)
{
	struct op *receive;
	uint64_t began;

	case_start(seed, stack);
	network.loss = 10;
	require(!case_send(1, 0), "the first send fails");
	receive = post_receive(model.hosts[1], 0, 8, FI_TAGGED, 0, 0);
	model.hosts[1]->stopped_until = clock_now + PAUSE;
	run_for(WEFT_MSEC);
	while (!strstr(stack, "rxd") && post_send(model.hosts[0], 1, 8, FI_MSG, 0))
		;
	began = clock_now;
	node_close(model.hosts[0]);
	require(clock_now - began < WEFT_SEC, "on %s the close waits", stack);
	run_for(2 * PAUSE);
	require(!receive->ended, "on %s the close is taken for a death", stack);
	model_end();
}

static void a_goodbye_needs_no_call_of_the_peer(void)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(stacks); i++)
		for (uint64_t seed = 1; seed <= 30; seed++)
			close_beside_a_busy_peer(stacks[i], seed);
}

/* The loser of a crossing may read its refusal and the winner's hello in one call. */
static void both_call_first_in_step(void)
{
	for (uint64_t seed = 1; seed <= 200; seed++) {
		struct op *sends[2];

		case_start(seed, stacks[seed % WEFT_ARRAY_SIZE(stacks)]);
		model.hosts[0]->pause = draw_scale(100 * WEFT_USEC, 10 * WEFT_MSEC);
		for (size_t host = 0; host < 2; host++)
			sends[host] =
				post_send(model.hosts[host], !host, 8, FI_MSG | FI_COMPLETION, 0);
		run_for(WEFT_SEC);
		require(sends[0]->ended && !sends[0]->err && sends[1]->ended && !sends[1]->err,
			"on %s they refuse each other", model.provider);
		model.hosts[0]->pause = 0;
		model_end();
	}
}

/* Host 1 hangs up within a call that only polls, and may have answers that do not fit the stream.
 */
static void a_layer_hangs_up_without_waiting(void)
{
	for (uint64_t seed = 1; seed <= 1000; seed++) {
		case_start(seed, "sim;ofi_rxm");
		require(!case_send(0, 1), "the first send fails");
		network.capacity = draw_scale(4096, 16384);
		model.len_max = 100000;
		for (size_t i = 0; i < 16; i++) {
			size_t from = draw(2);

			post_access(model.hosts[from], !from, FI_RMA | FI_WRITE);
			run_for(draw_scale(1, 100 * WEFT_USEC));
		}
		run_for(draw_scale(1, WEFT_MSEC));
		node_close(model.hosts[0]);
		model_end();
	}
}

const struct sim_case seldom_cases[] = {
	CASE(first_contact_is_made_however_seldom_either_calls),
	CASE(the_thread_serves_a_host_that_computes_past_every_deadline),
	CASE(rxd_reads_all_that_came_since_its_last_call),
	CASE(mrail_awaits_a_rail_that_ends_late),
	CASE(a_goodbye_needs_no_call_of_the_peer),
	CASE(both_call_first_in_step),
	CASE(a_layer_hangs_up_without_waiting),
	{ NULL, NULL },
};
