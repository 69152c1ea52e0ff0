/* SPDX-License-Identifier: BSD-2-Clause */
/* First contact, with its events in many orders. One rank has both ends, and draws whose turn it
 * is.
 */
#include "test/fabric/hard/hard.h"

#define MESSAGES 6

struct side {
	struct end end;
	fi_addr_t peer;
	uint64_t sent, out[MESSAGES], in[MESSAGES];
	struct op sends[MESSAGES], receives[MESSAGES];
};

static void open_sides(struct rig *rig, struct side *sides)
{
	for (int i = 0; i < 2; i++) {
		sides[i] = (struct side){ .end = end_open(rig) };
		for (size_t k = 0; k < MESSAGES; k++)
			require_ok(fi_trecv(sides[i].end.ep, &sides[i].in[k], WORD, NULL,
					    FI_ADDR_UNSPEC, 1, 0, &sides[i].receives[k]));
	}
	for (int i = 0; i < 2; i++)
		sides[i].peer = rig_insert_name(rig, rig->av, sides[!i].end.name);
}

static void take_turn(struct rig *rig, struct side *side)
{
	size_t move = rig_draw(rig, 4), next = side->sent;
	ssize_t ret;

	if (move > 1 || next == MESSAGES) {
		rig_read(rig, side->end.cq, 0);
		return;
	}
	side->out[next] = next + 1;
	ret = move ? fi_tinject(side->end.ep, &side->out[next], WORD, side->peer, 1) :
		     fi_tsend(side->end.ep, &side->out[next], WORD, NULL, side->peer, 1,
			      &side->sends[next]);
	require(!ret || ret == -FI_EAGAIN);
	side->sends[next].done = !ret && move;
	side->sent += !ret;
}

static bool is_done(const struct side *side)
{
	for (size_t k = 0; k < MESSAGES; k++) {
		if (!side->sends[k].done || !side->receives[k].done)
			return false;
		require(!side->sends[k].result.err && !side->receives[k].result.err);
		require_equal(side->in[k], k + 1);
	}
	return true;
}

#define BOTH_ENDS .ranks = 1, .types = ON_RDM, .no_endpoint = true, .setting = "FI_WEFT_LINGER_MS=0"

CHECK_CASE(both_send_first_in_any_order, BOTH_ENDS, .seconds = 90, PORTABLE)
{
	for (int round = 0; round < 60; round++) {
		struct side sides[2];

		open_sides(rig, sides);
		while (!is_done(&sides[0]) || !is_done(&sides[1]))
			take_turn(rig, &sides[rig_draw(rig, 2)]);
		for (int i = 0; i < 2; i++)
			end_close(&sides[i].end);
		for (int i = 0; i < 2; i++)
			require_ok(fi_av_remove(rig->av, &sides[i].peer, 1, 0));
	}
}

/* The one that stays sees each of its sends end, and nothing is left of either. */
CHECK_CASE(one_closes_at_any_step, BOTH_ENDS, .weft_only = true)
{
	size_t descriptors = 0;

	for (int turns = 0; turns < 40; turns++) {
		struct side sides[2];

		open_sides(rig, sides);
		for (int turn = 0; turn < turns; turn++)
			take_turn(rig, &sides[rig_draw(rig, 2)]);
		end_close(&sides[1].end);
		for (size_t k = 0; k < sides[0].sent; k++)
			while (!sides[0].sends[k].done)
				rig_read(rig, sides[0].end.cq, 0);
		end_close(&sides[0].end);
		for (int i = 0; i < 2; i++)
			require_ok(fi_av_remove(rig->av, &sides[i].peer, 1, 0));
		descriptors = turns ? descriptors : rig_count_entries("/proc/self/fd");
	}
	require_equal(rig_count_entries("/proc/self/fd"), descriptors);
}
