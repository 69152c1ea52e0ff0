/* SPDX-License-Identifier: BSD-2-Clause */
/* The layers, with a process that computes for longer than any deadline between its calls. */
#include "test/sim/sim.h"

#define PAUSE (2 * TIMEOUT)
#define CALLS_MAX 200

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

/* The probes that pile up between two calls must not keep the data from being read. */
static void rxd_reads_all_that_came_since_its_last_call(void)
{
	model_start(1, "sim;ofi_rxd", 0);
	network.receives = 1;
	network.backlog = 1024;
	set_variable("FI_OFI_RXD_TIMEOUT_MS", "%d", (int)(2 * PAUSE / WEFT_MSEC));
	start_both();
	require(!case_send(0, 1), "the first send fails");
	model.hosts[1]->pause = PAUSE;
	for (int i = 0; i < 4; i++)
		await_seldom(post_send(model.hosts[0], 1, 8, FI_MSG | FI_COMPLETION, 0));
	model.hosts[1]->pause = 0;
	model_end();
}

/* Host 0 uses up its credit on every rail, so it cannot say that it closes in good order. */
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

const struct sim_case seldom_cases[] = {
	CASE(rxd_reads_all_that_came_since_its_last_call),
	CASE(mrail_awaits_a_rail_that_ends_late),
	{ NULL, NULL },
};
