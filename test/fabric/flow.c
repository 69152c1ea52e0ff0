/* SPDX-License-Identifier: BSD-2-Clause */
/* Unexpected messages in bulk: the wanted one is found, memory is bounded, and nothing is lost. */
#include <unistd.h>

#include <rdma/fi_rma.h>

#include "test/fabric/check.h"

#define UNWANTED 100000
#define WANTED_TAG UINT32_MAX

/* The messages are windows on one buffer, so that each has a payload of its own at no cost. */
static void bury_the_wanted(struct rig *rig, size_t len, bool inject)
{
	const size_t count = rig->check->variant ? (size_t)rig->check->variant : UNWANTED;
	char *source = rig_pattern(rig, len + count, 1), *buf = rig_alloc(rig, len);
	struct op *sends = rig->rank || inject ? NULL : rig_alloc(rig, count * sizeof(*sends));

	if (!rig->rank) {
		for (size_t i = 0; i < count; i++)
			post(rig, inject ? fi_tinject(rig->ep, source + i, len, rig->peer, i) :
					   fi_tsend(rig->ep, source + i, len, NULL, rig->peer, i,
						    &sends[i]));
		rig_send(rig, NULL, 0, WANTED_TAG);
		for (size_t i = 0; sends && i < count; i++)
			await(rig, &sends[i], 0);
		return;
	}
	rig_recv(rig, NULL, 0, WANTED_TAG);
	if (check_on_weft()) {
		require_equal(rig_stat(rig, "unexpected.messages"), count);
		require(rig_stat(rig, "unexpected.peak.bytes") < 128 * MIB);
	}
	for (size_t i = count; i--;) {
		require_equal(rig_recv(rig, buf, len, i), len);
		require(!memcmp(buf, source + i, len));
	}
}

CHECK_CASE(wanted_behind_3000_tiny, .variant = 3000, .seconds = 20, PORTABLE)
{
	bury_the_wanted(rig, 8, true);
}

CHECK_CASE(wanted_behind_100000_tiny, .weft_only = true)
{
	bury_the_wanted(rig, 8, true);
	require(rig_stat(rig, "unexpected.peak.bytes") < (size_t)UNWANTED * 256);
}

CHECK_CASE(wanted_behind_100000_full_injects, .weft_only = true)
{
	bury_the_wanted(rig, rig->info->tx_attr->inject_size, true);
}

CHECK_CASE(wanted_behind_100000_of_8_kib, .weft_only = true, .seconds = 60)
{
	bury_the_wanted(rig, 8 * KIB, false);
	/* They would have gone eagerly, but for the budget. */
	require(!rig->rank || rig_stat(rig, "received.rendezvous.messages") > UNWANTED / 2);
}

CHECK_CASE(many_posted_receives_matched_in_reverse, .weft_only = true)
{
	struct op *ops = rig_alloc(rig, UNWANTED * sizeof(*ops));
	uint64_t *numbers = rig_alloc(rig, UNWANTED * sizeof(*numbers));

	for (size_t i = 0; rig->rank && i < UNWANTED; i++)
		post(rig, fi_trecv(rig->ep, &numbers[i], sizeof(*numbers), NULL, FI_ADDR_UNSPEC, i,
				   UINT64_C(1) << 60, &ops[i]));
	rig_meet(rig);
	for (uint64_t i = UNWANTED; i--;) {
		if (rig->rank) {
			await(rig, &ops[i], 0);
			require_equal(numbers[i], i);
		} else {
			post(rig, fi_tinject(rig->ep, &i, sizeof(i), rig->peer, i));
		}
	}
}

/* Send until the endpoint has said -FI_EAGAIN for a while. Return how many were accepted. */
static size_t flood(struct rig *rig, const char *source, size_t len, struct op *sends, size_t limit)
{
	size_t count = 0;

	for (double last = tool_now(); tool_now() < last + 0.5; rig_poll(rig)) {
		ssize_t ret = sends ? fi_tsend(rig->ep, source + count, len, NULL, rig->peer, 1,
					       &sends[count]) :
				      fi_tinject(rig->ep, source + count, len, rig->peer, 1);

		if (ret == -FI_EAGAIN)
			continue;
		require_ok(ret);
		require(++count < limit);
		last = tool_now();
	}
	return count;
}

static void hold_back_a_flood(struct rig *rig, size_t len, bool inject)
{
	const size_t limit = 40000;
	char *source = rig_pattern(rig, len + limit, 1), *buf = rig_alloc(rig, len);
	struct op *sends = inject ? NULL : rig_alloc(rig, limit * sizeof(*sends));
	uint64_t count = rig->rank == 1 ? flood(rig, source, len, sends, limit) : 0;

	rig_meet(rig);
	/* The flood has used up the cap, which must not stop a peer whose messages are wanted. */
	for (size_t i = 0; i < 1000 && rig->rank != 1; i++) {
		if (rig->rank)
			rig_send(rig, source, len, 2);
		else
			rig_recv(rig, buf, len, 2);
	}
	if (rig->rank == 1) {
		rig_tell(rig, 0, count);
		for (size_t i = 0; sends && i < count; i++)
			await(rig, &sends[i], 0);
	} else if (!rig->rank) {
		require(rig_hear(rig, 1, &count));
		require(rig_stat(rig, "unexpected.peak.bytes") > MIB / 2);
		for (size_t i = 0; i < count; i++) {
			require_equal(rig_recv(rig, buf, len, 1), len);
			require(!memcmp(buf, source + i, len));
		}
		require(rig_stat(rig, "unexpected.peak.bytes") < MIB + 128 * KIB);
	}
}

CHECK_CASE(flood_of_injects_is_held_back, .weft_only = true, .ranks = 3,
	   .setting = "FI_WEFT_UNEXPECTED_MAX=1M")
{
	hold_back_a_flood(rig, 500, true);
}

CHECK_CASE(flood_of_sends_is_held_back, .weft_only = true, .ranks = 3,
	   .setting = "FI_WEFT_UNEXPECTED_MAX=1M")
{
	hold_back_a_flood(rig, 3000, false);
}

CHECK_CASE(unmatched_large_send_blocks_nothing, PORTABLE)
{
	size_t len = 32 * MIB;
	char *large = rig_pattern(rig, len, rig->rank ? 0 : 1), *buf = rig_alloc(rig, MIB);
	struct op op = { 0 };

	if (!rig->rank)
		require_ok(rig_tsendmsg(rig, large, len, 1, &op, 0));
	for (size_t size = 1; size <= MIB; size *= 32) {
		if (rig->rank)
			require_equal(rig_recv(rig, buf, size, 2), size);
		else
			rig_send(rig, buf, size, 2);
	}
	if (rig->rank)
		require_ok(rig_trecvmsg(rig, large, len, 1, &op, 0));
	await(rig, &op, 0);
	require_pattern(large, len, 1);
}

CHECK_CASE(unmatched_large_send_blocks_no_rma_and_no_other_peer, .caps = FI_RMA, .ranks = 3,
	   .weft_only = true)
{
	const size_t len = 32 * MIB;
	char *large = rig_alloc(rig, len), *buf = rig_pattern(rig, MIB, (uint64_t)rig->rank);
	struct op op = { 0 }, read = { 0 };
	struct fid_mr *mr;

	require_ok(fi_mr_reg(rig->domain, buf, MIB, FI_REMOTE_READ, 0, 1, 0, &mr, NULL));
	rig_keep(rig, mr);
	rig_meet(rig);
	if (!rig->rank) {
		require_ok(rig_tsendmsg(rig, large, len, 1, &op, 0));
		post(rig, fi_read(rig->ep, buf, MIB, NULL, rig->peer, 0, 1, &read));
		await(rig, &read, 0);
		rig->peer = rig->addrs[2];
		rig_send(rig, buf, MIB, 2);
	} else if (rig->rank == 2) {
		rig_recv(rig, buf, MIB, 2);
		require_pattern(buf, MIB, 1);
	}
	rig_meet(rig);
	if (rig->rank == 1)
		require_equal(rig_recv(rig, large, len, 1), len);
	else if (!rig->rank)
		await(rig, &op, 0);
}

CHECK_CASE(small_messages_overtake_a_long_transfer, .weft_only = true,
	   .setting = "FI_SHM_DISABLE_CMA=1")
{
	size_t len = 256 * MIB;
	char *large = rig_alloc(rig, len);
	struct op op = { 0 };

	if (rig->rank) {
		rig_await_arrival(rig, 1);
		require_ok(rig_trecvmsg(rig, large, len, 1, &op, 0));
		rig_send(rig, NULL, 0, 2);
		rig_recv(rig, NULL, 0, 3);
		require(!op.done);
	} else {
		require_ok(rig_tsendmsg(rig, large, len, 1, &op, 0));
		rig_recv(rig, NULL, 0, 2);
		post(rig, fi_tinject(rig->ep, NULL, 0, rig->peer, 3));
	}
	await(rig, &op, 0);
}

/* Receives of a new shape have the stored messages indexed again, and that takes memory too. */
CHECK_CASE(searching_a_flood_stays_within_the_cap, .weft_only = true,
	   .setting = "FI_WEFT_UNEXPECTED_MAX=8M")
{
	struct op *misses = rig_alloc(rig, 8 * sizeof(*misses));
	size_t before;

	if (rig->rank)
		flood(rig, rig_alloc(rig, MIB), 8, NULL, MIB / 2);
	rig_meet(rig);
	before = rig_heap_bytes();
	for (size_t i = 0; i < 8 && !rig->rank; i++)
		post(rig, fi_trecv(rig->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 2, UINT64_C(4) << i,
				   &misses[i]));
	require(rig_heap_bytes() - before < 4 * MIB);
	require(rig_stat(rig, "unexpected.peak.bytes") < 8 * MIB + 64 * KIB);
}

CHECK_CASE(steady_traffic_does_not_shut_out_a_new_peer, .weft_only = true, .ranks = 3)
{
	struct op newcomer = { 0 };

	rig_warm_up(rig);
	if (rig->rank == 2) {
		require(rig_hear(rig, 0, NULL));
		rig_send(rig, NULL, 0, 2);
	} else if (rig->rank == 1) {
		while (!rig_has_news(rig, 0))
			fi_tinject(rig->ep, NULL, 0, rig->peer, 1);
		require(rig_hear(rig, 0, NULL));
	} else {
		require_ok(rig_trecvmsg(rig, NULL, 0, 2, &newcomer, 0));
		for (int i = 0; i < 100000; i++) /* A quick phase, and then a slow one. */
			fi_cq_read(rig->cq, NULL, 0);
		rig_tell(rig, 2, 0);
		for (int calls = 0; !newcomer.done; calls++) {
			require(calls < 100);
			usleep(10000);
			rig_poll(rig);
		}
		rig_tell(rig, 1, 0);
	}
}
