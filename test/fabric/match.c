/* SPDX-License-Identifier: BSD-2-Clause */
/* Which receive takes which message: tags, sources, peeks, claims and cancellation. */
#include <unistd.h>

#include "test/fabric/check.h"

/* Elsewhere only one case is strict about stray flags, lest they hide what the others would find.
 */
#define require_flags(op, wanted) \
	require_equal((op)->result.flags &(check_on_weft() ? UINT64_MAX : (wanted)), wanted)

static void send_number(struct rig *rig, uint64_t number, uint64_t tag)
{
	rig_send(rig, &number, sizeof(number), tag);
}

static uint64_t recv_number(struct rig *rig, fi_addr_t source, uint64_t tag, uint64_t ignore,
			    struct op *op)
{
	uint64_t number = 0;

	*op = (struct op){ 0 };
	post(rig, fi_trecv(rig->ep, &number, sizeof(number), NULL, source, tag, ignore, op));
	await(rig, op, 0);
	return number;
}

CHECK_CASE(oldest_matching_receive_wins)
{
	static const struct {
		uint64_t tag, ignore, gets;
	} receives[] = { { 0x21, 0, 3 }, { 0x10, 0x0f, 0 }, { 0x12, 0, 2 }, { 0, UINT64_MAX, 1 } };
	static const uint64_t tags[] = { 0x12, 0x13, 0x12, 0x21 };
	struct op ops[COUNT(receives)] = { 0 };
	uint64_t got[COUNT(receives)] = { 0 };

	for (size_t i = 0; rig->rank && i < COUNT(receives); i++)
		post(rig, fi_trecv(rig->ep, &got[i], sizeof(got[i]), NULL, FI_ADDR_UNSPEC,
				   receives[i].tag, receives[i].ignore, &ops[i]));
	rig_meet(rig);
	for (size_t i = 0; !rig->rank && i < COUNT(tags); i++)
		send_number(rig, i, tags[i]);
	for (size_t i = 0; rig->rank && i < COUNT(receives); i++) {
		await(rig, &ops[i], 0);
		require_equal(got[i], receives[i].gets);
		require_equal(ops[i].result.tag, tags[receives[i].gets]);
	}
}

/* Each message comes while the only receive that could take it wrongly is the oldest. */
CHECK_CASE(tagged_and_untagged_never_meet, .caps = FI_MSG)
{
	struct op ops[3] = { 0 };
	uint64_t got[COUNT(ops)] = { 0 }, number = 1;

	for (size_t i = 0; rig->rank && i < COUNT(ops); i++)
		post(rig,
		     i ? fi_recv(rig->ep, &got[i], sizeof(number), NULL, FI_ADDR_UNSPEC, &ops[i]) :
			 fi_trecv(rig->ep, &got[i], sizeof(number), NULL, FI_ADDR_UNSPEC, 0,
				  UINT64_MAX, &ops[i]));
	rig_meet(rig);
	if (!rig->rank) {
		post(rig, fi_inject(rig->ep, &number, sizeof(number), rig->peer));
		send_number(rig, 2, 0);
		number = 3;
		post(rig, fi_inject(rig->ep, &number, sizeof(number), rig->peer));
		return;
	}
	for (size_t i = 0; i < COUNT(ops); i++)
		await(rig, &ops[i], 0);
	require(got[0] == 2 && got[1] == 1 && got[2] == 3);
}

/* The API lets a provider stall behind a message that has no receive. */
CHECK_CASE(a_tagged_receive_passes_an_untagged_message, .caps = FI_MSG, .weft_only = true)
{
	struct op untagged = { 0 }, tagged;
	uint64_t number = 1;

	if (!rig->rank) {
		post(rig, fi_inject(rig->ep, &number, sizeof(number), rig->peer));
		send_number(rig, 2, 0);
		return;
	}
	require_equal(recv_number(rig, FI_ADDR_UNSPEC, 0, UINT64_MAX, &tagged), 2);
	number = 0;
	post(rig, fi_recv(rig->ep, &number, sizeof(number), NULL, FI_ADDR_UNSPEC, &untagged));
	await(rig, &untagged, 0);
	require_equal(number, 1);
}

CHECK_CASE(directed_receives_and_sources, .caps = FI_DIRECTED_RECV | FI_SOURCE, .ranks = 3)
{
	struct op early = { 0 }, op;
	uint64_t number = 0;

	if (!rig->rank)
		post(rig,
		     fi_trecv(rig->ep, &number, sizeof(number), NULL, rig->addrs[2], 1, 0, &early));
	for (int turn = 1; turn < 3; turn++) {
		rig_meet(rig);
		for (uint64_t i = 0; rig->rank == turn && i < 2; i++)
			send_number(rig, 10 * (uint64_t)turn + i, 1);
		if (!rig->rank && turn == 1)
			rig_await_arrival(rig, 1);
	}
	if (rig->rank)
		return;
	await(rig, &early, 0);
	require_equal(number, 20);
	require_equal(early.source, rig->addrs[2]);
	require_equal(recv_number(rig, rig->addrs[2], 1, 0, &op), 21);
	require_equal(recv_number(rig, FI_ADDR_UNSPEC, 1, 0, &op), 10);
	require_equal(op.source, rig->addrs[1]);
	require_equal(recv_number(rig, rig->addrs[1], 1, 0, &op), 11);
}

CHECK_CASE(source_is_ignored_without_the_capability, .types = ON_RDM)
{
	struct op op;

	if (rig->info->caps & FI_DIRECTED_RECV)
		check_lacks("the provider grants FI_DIRECTED_RECV unasked");
	for (uint64_t i = 0; i < 3; i++) {
		if (rig->rank)
			require_equal(recv_number(rig, rig->addrs[1], 1, 0, &op), i);
		else
			send_number(rig, i, 1);
		rig_meet(rig);
	}
}

CHECK_CASE(message_before_its_sender_is_inserted, .caps = FI_DIRECTED_RECV | FI_SOURCE,
	   .no_insert = true, .weft_only = true)
{
	struct op op;

	if (!rig->rank) {
		rig_insert(rig, 1);
		for (uint64_t i = 0; i < 4; i++)
			send_number(rig, i, i / 3);
		return;
	}
	rig_await_arrival(rig, 1);
	require_equal(recv_number(rig, FI_ADDR_UNSPEC, 0, 0, &op), 0);
	require_equal(op.source, FI_ADDR_NOTAVAIL);
	rig_insert(rig, 0);
	require_equal(recv_number(rig, FI_ADDR_UNSPEC, 0, 0, &op), 1);
	require_equal(op.source, rig->peer);
	require_equal(recv_number(rig, rig->peer, 0, 1, &op), 2);
	require_equal(recv_number(rig, rig->peer, 0, 1, &op), 3);
}

CHECK_CASE(reused_index_inherits_nothing, .caps = FI_DIRECTED_RECV | FI_SOURCE, .ranks = 3,
	   .no_insert = true, .weft_only = true)
{
	struct op op;

	if (rig->rank) {
		rig_insert(rig, 0);
		send_number(rig, (uint64_t)rig->rank, (uint64_t)rig->rank);
		for (uint64_t i = 0; i < 5000; i++)
			require_equal(recv_number(rig, FI_ADDR_UNSPEC, 0, 0, &op),
				      2 * i + (uint64_t)rig->rank - 1);
		return;
	}
	rig_await_arrival(rig, 1);
	rig_await_arrival(rig, 2);
	for (uint64_t i = 0; i < 10000; i++) {
		int rank = 1 + (int)(i % 2);

		rig->peer = rig_insert(rig, rank);
		require_equal(rig->peer, 0);
		if (i == 1 ||
		    i == 2) /* The other rank's message is older, or is all that is left. */
			require_equal(recv_number(rig, 0, 0, UINT64_MAX, &op), rank);
		send_number(rig, i, 0);
		require_ok(fi_av_remove(rig->av, &rig->addrs[rank], 1, 0));
	}
}

CHECK_CASE(peek_misses_and_hits, .rdm_caps = FI_SOURCE)
{
	for (size_t i = 0; i < COUNT(protocol_sizes); i++) {
		size_t len = protocol_sizes[i];
		char *buf = rig_pattern(rig, len, rig->rank ? 0 : len);
		struct op miss = { 0 }, op = { 0 };

		if (!rig->rank) {
			require_ok(rig_tsendmsg(rig, buf, len, 7, &op, FI_REMOTE_CQ_DATA));
			await(rig, &op, 0);
			continue;
		}
		rig_await_arrival(rig, 7);
		require_ok(rig_trecvmsg(rig, NULL, 0, 8, &miss, FI_PEEK | FI_COMPLETION));
		await(rig, &miss, FI_ENOMSG);
		require_flags(&miss, FI_TAGGED | FI_RECV);
		require(miss.result.tag == 8 || !check_on_weft());
		require_ok(rig_trecvmsg(rig, NULL, 0, 7, &op, FI_PEEK | FI_COMPLETION));
		await(rig, &op, 0);
		require_flags(&op, FI_TAGGED | FI_RECV | (check_on_weft() ? FI_REMOTE_CQ_DATA : 0));
		require_equal(op.result.len, len);
		require_equal((uint32_t)op.result.data, ~7U);
		require(!rig->av || !check_on_weft() || op.source == rig->peer);
		require_equal(rig_recv(rig, buf, len, 7), len);
		require_pattern(buf, len, len);
	}
}

static void peek_at(struct rig *rig, struct op *op, uint64_t flags, size_t len)
{
	rig_await_arrival(rig, 1);
	require_ok(rig_trecvmsg(rig, NULL, 0, 1, op, FI_PEEK | FI_COMPLETION | flags));
	await(rig, op, 0);
	require_equal(op->result.len, len);
	op->done = false;
}

/* Of four alike: claim one, discard one, claim and discard one, and receive one. */
CHECK_CASE(claim_and_discard, .rdm_caps = FI_DIRECTED_RECV)
{
	for (size_t i = 0; i < COUNT(protocol_sizes); i++) {
		size_t len = protocol_sizes[i];
		struct iovec iov = { rig_alloc(rig, len), len };
		struct op ops[4] = { 0 };
		struct fi_msg_tagged claim = { &iov, NULL, 1, FI_ADDR_UNSPEC, 1, 0, &ops[0], 0 };

		for (size_t k = 0; !rig->rank && k < COUNT(ops); k++)
			require_ok(rig_tsendmsg(rig, rig_pattern(rig, len, k), len, 1, &ops[k], 0));
		for (size_t k = 0; !rig->rank && k < COUNT(ops); k++)
			await(rig, &ops[k], 0);
		if (!rig->rank)
			continue;
		peek_at(rig, &ops[0], FI_CLAIM, len);
		peek_at(rig, &ops[1], FI_DISCARD, len);
		peek_at(rig, &ops[2], FI_CLAIM, len);
		require_equal(rig_recv(rig, iov.iov_base, len, 1), len);
		require_pattern(iov.iov_base, len, 3);
		require_ok(rig_trecvmsg(rig, NULL, 0, 1, &ops[2], FI_CLAIM | FI_DISCARD));
		await(rig, &ops[2], 0);
		if (check_on_weft()) { /* There the context alone finds a claim. */
			claim.addr = rig->addrs[1];
			claim.tag = 99;
		}
		post(rig, fi_trecvmsg(rig->ep, &claim, FI_CLAIM));
		await(rig, &ops[0], 0);
		require_equal(ops[0].result.tag, 1);
		require_pattern(iov.iov_base, len, 0);
	}
}

CHECK_CASE(cancel_ends_only_that_receive, .caps = FI_MSG)
{
	struct op ops[3] = { 0 }, untagged = { 0 };
	uint64_t got[COUNT(ops)] = { 0 };

	if (!rig->rank) {
		rig_meet(rig);
		send_number(rig, 1, 4);
		send_number(rig, 2, 4);
		return;
	}
	for (size_t i = 0; i < COUNT(ops); i++)
		require_ok(rig_trecvmsg(rig, &got[i], sizeof(got[i]), 4, &ops[i], 0));
	post(rig, fi_recv(rig->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, &untagged));
	require_ok(fi_cancel(&rig->ep->fid, &ops[1]));
	require_ok(fi_cancel(&rig->ep->fid, &untagged));
	await(rig, &ops[1], FI_ECANCELED);
	require_flags(&ops[1], FI_RECV | FI_TAGGED);
	await(rig, &untagged, FI_ECANCELED);
	require_flags(&untagged, FI_RECV | FI_MSG);
	rig_meet(rig);
	await(rig, &ops[0], 0);
	await(rig, &ops[2], 0);
	require(got[0] == 1 && got[1] == 0 && got[2] == 2);
}

CHECK_CASE(cancel_racing_arrival_loses_nothing)
{
	char *buf = rig_alloc(rig, 2 * MIB);

	for (size_t i = 0; i < 700; i++) {
		size_t len = protocol_sizes[i % 7];
		struct op op = { 0 };

		if (!rig->rank) {
			tool_pattern_fill(buf, len, i);
			rig_send(rig, buf, len, 1);
			rig_recv(rig, NULL, 0, 2);
			continue;
		}
		require_ok(rig_trecvmsg(rig, buf, len, 1, &op, 0));
		for (size_t polls = i % 23; polls; polls--)
			rig_poll(rig);
		fi_cancel(&rig->ep->fid, &op);
		if (rig_wait(rig, &op) == FI_ECANCELED)
			rig_recv(rig, buf, len, 1);
		else
			require_equal(op.result.err, 0);
		require_pattern(buf, len, i);
		rig_send(rig, NULL, 0, 2);
	}
}

/* With a wait object the rig reads sources whatever the capabilities. */
CHECK_CASE(no_source_is_shown_without_the_capability, .wait_obj = FI_WAIT_UNSPEC)
{
	struct op op = { 0 };

	if (rig->info->caps & FI_SOURCE)
		check_lacks("the provider grants FI_SOURCE unasked");
	rig_warm_up(rig);
	require_ok(rig->rank ? rig_trecvmsg(rig, NULL, 0, 1, &op, 0) :
			       rig_tsendmsg(rig, NULL, 0, 1, &op, 0));
	await(rig, &op, 0);
	require_equal(op.source, FI_ADDR_NOTAVAIL);
}

/* An MPI relies on this where some messages bypass OFI. Misses alone must still find it. */
CHECK_CASE(a_peek_sees_only_what_earlier_progress_brought, .weft_only = true, .one_host = true)
{
	struct op *peeks = rig_alloc(rig, 1000 * sizeof(*peeks));

	rig_warm_up(rig);
	rig_meet_quietly(rig);
	if (rig->rank)
		post(rig, fi_tinject(rig->ep, NULL, 0, rig->peer, 1));
	rig_meet_quietly(rig);
	for (size_t i = 0; !rig->rank && i < 1000; i++) {
		require_ok(rig_trecvmsg(rig, NULL, 0, 1, &peeks[i], FI_PEEK | FI_COMPLETION));
		usleep(20);
	}
	if (rig->rank)
		return;
	await(rig, &peeks[999], 0);
	await(rig, &peeks[0], FI_ENOMSG);
}

CHECK_CASE(a_peek_sees_a_message_to_self_at_once, .weft_only = true, .ranks = 1)
{
	struct op peek = { 0 };

	if (rig_is_gni(rig))
		check_skip("its device carries such a message too");
	require_ok(fi_tinject(rig->ep, NULL, 0, rig->addrs[0], 1));
	require_ok(rig_trecvmsg(rig, NULL, 0, 1, &peek, FI_PEEK | FI_COMPLETION));
	await(rig, &peek, 0);
}
