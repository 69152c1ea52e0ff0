/* SPDX-License-Identifier: BSD-2-Clause */
/* One endpoint of weft, rank 0's, with a peer on its host and one beyond. Rank 1 is the far one. */
#include "test/fabric/hard/hard.h"

#define KEY 1
#define TWO_PATHS                                                                               \
	.ranks = 3, .provider = "weft", .adjust = keep_rank_1_away, .wait_obj = FI_WAIT_UNSPEC, \
	.weft_only = true

static void keep_rank_1_away(struct rig *rig)
{
	if (rig->rank == 1 && !rig->apart)
		setenv("FI_WEFT_LINKS", "^shm", 1);
}

static void require_both_paths(struct rig *rig)
{
	require_equal(rig_stat(rig, rig->rank == 1 ? "tcp.connections" : "shm.connections"), 1);
	require_equal(rig_stat(rig, ".connections"), rig->rank ? 1 : 2);
}

/* Do all of it towards @rank, which does the same at once. Its window has a half for each peer. */
static void use_every_transfer(struct rig *rig, int rank, size_t len)
{
	struct place half = { rig->rank == 2 ? MIB : 0, KEY }, word = { 2 * MIB, KEY };
	char *source = rig_pattern(rig, len, len), *back = rig_alloc(rig, len);
	struct request *fetch;

	rig->peer = rig->addrs[rank];
	request_run(rig, request_new(rig, WRITE, source, len, half));
	request_run(rig, request_new(rig, READ, back, len, half));
	require_pattern(back, len, len);
	fetch = request_word(rig, FETCH, 1, word);
	request_run(rig, fetch);
	for (enum verb verb = SEND; verb <= TSEND; verb++) {
		struct request *receive =
			request_new(rig, verb + RECV, memset(back, 0, len), len, NOWHERE);

		request_post(rig, receive);
		request_run(rig, request_new(rig, verb, source, len, NOWHERE));
		request_await(rig, receive);
		require_pattern(back, len, len);
	}
}

CHECK_CASE(every_transfer_takes_its_peers_link, TWO_PATHS,
	   .caps = FI_MSG | ONE_SIDED | FI_DIRECTED_RECV)
{
	uint64_t *window = rig_alloc(rig, 2 * MIB + WORD), rounds = 6;
	struct fid_mr *mr;

	require_ok(fi_mr_reg(rig->domain, window, 2 * MIB + WORD, REMOTE_ACCESS, 0, KEY, 0, &mr,
			     NULL));
	rig_keep(rig, mr);
	rig_meet(rig);
	for (size_t i = 0; i < rounds; i++)
		for (int rank = 0; rank < rig->ranks; rank++)
			if (!rank != !rig->rank)
				use_every_transfer(rig, rank,
						   protocol_sizes[i] + i / 5 * 400 * KIB);
	rig_meet(rig);
	require_equal(window[2 * MIB / WORD], rig->rank ? rounds : 2 * rounds);
	require_both_paths(rig);
}

CHECK_CASE(one_wildcard_takes_one_of_two_arrivals, TWO_PATHS, .caps = FI_SOURCE)
{
	char *buf = rig_alloc(rig, MIB + 1);

	for (size_t round = 0; round < 42; round++) {
		size_t len = protocol_sizes[round % 7];
		struct op ops[2] = { 0 };

		if (rig->rank)
			tool_pattern_fill(buf, len, 3 * round + (size_t)rig->rank);
		else
			require_ok(rig_trecvmsg(rig, buf, len, 1, &ops[0], 0));
		rig_meet_quietly(rig);
		if (rig->rank) {
			rig_send(rig, buf, len, 1);
			continue;
		}
		for (int i = 0; i < 2; i++) {
			await(rig, &ops[i], 0);
			require_pattern(buf, len, 3 * round + ops[i].source);
			if (!i)
				require_ok(rig_trecvmsg(rig, buf, len, 1, &ops[1], 0));
		}
		require(ops[0].source != ops[1].source);
	}
	require_both_paths(rig);
}

static void outlive(struct rig *rig, int victim)
{
	struct op waiting = { 0 };

	if (rig->rank)
		rig_send(rig, NULL, 0, 1);
	for (int i = 0; !rig->rank && i < 2; i++)
		rig_recv(rig, NULL, 0, 1);
	rig_meet(rig);
	require_both_paths(rig);
	if (rig->rank == victim)
		check_die();
	if (!rig->rank) {
		post(rig, fi_trecv(rig->ep, NULL, 0, NULL, rig->addrs[victim], 1, 0, &waiting));
		require(rig_wait(rig, &waiting));
		rig->peer = rig->addrs[3 - victim];
		rig_send(rig, NULL, 0, 2);
	} else {
		rig_recv(rig, NULL, 0, 2);
	}
}

CHECK_CASE(a_far_death_wakes_a_waiter_and_spares_the_near, TWO_PATHS, .caps = FI_DIRECTED_RECV)
{
	outlive(rig, 1);
}

CHECK_CASE(a_near_death_wakes_a_waiter_and_spares_the_far, TWO_PATHS, .caps = FI_DIRECTED_RECV)
{
	outlive(rig, 2);
}
