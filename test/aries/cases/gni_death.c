/* SPDX-License-Identifier: BSD-2-Clause */
/* Nothing tells of a peer's death on Aries, so the link must look for it. */
#include <unistd.h>

#include "test/aries/cases/cases.h"

/* Rank 1 dies only after rank 0 has probed it for its last send. */
static void kill_idle_rank_1(struct rig *rig)
{
	rig_warm_up(rig);
	rig_idle(rig, 0.25);
	rig_meet_quietly(rig);
	if (rig->rank)
		check_die();
	require(!rig_hear(rig, 1, NULL));
}

GNI_CASE(an_idle_peer_that_dies_is_forgotten, .setting = "FI_WEFT_TIMEOUT_MS=400")
{
	struct op op = { 0 };

	kill_idle_rank_1(rig);
	rig_idle(rig, 0.5);
	/* On the old connection it would be FI_ECONNRESET. */
	require_ok(rig_tsendmsg(rig, NULL, 0, 1, &op, FI_COMPLETION));
	await(rig, &op, FI_ECONNREFUSED);
}

GNI_CASE(a_process_that_calls_seldom_learns_of_a_death, .rdm_caps = FI_DIRECTED_RECV)
{
	struct op op = { 0 };

	kill_idle_rank_1(rig);
	post(rig, fi_recv(rig->ep, NULL, 0, NULL, rig->peer, &op));
	for (int calls = 0; !op.done; calls++) {
		require(calls < 10);
		usleep(110000);
		rig_poll(rig);
	}
	require_equal(op.result.err, FI_ECONNRESET);
}
