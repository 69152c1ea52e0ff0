/* SPDX-License-Identifier: BSD-2-Clause */
/* When a completion is reported, and when not. */
#include <unistd.h>

#include "test/fabric/check.h"

#define QUIET_SECONDS 0.05
CHECK_CASE(a_small_queue_is_no_limit, .rdm_caps = FI_SOURCE, .cq_size = 64, .weft_only = true)
{
	const size_t count = 6400;
	struct op *ops = rig_alloc(rig, count * sizeof(*ops));
	char *bytes = rig_alloc(rig, count);
	uint64_t before;

	rig_warm_up(rig);
	before = rig->completions;
	/* Every hundredth message does not fit, so errors fall among the successes. */
	for (size_t i = 0; i < count; i++)
		require_ok(rig->rank ? fi_trecv(rig->ep, &bytes[i], i % 100 != 99, NULL, 0, 1, 0,
						&ops[i]) :
				       fi_tsend(rig->ep, "x", 1, NULL, rig->peer, 1, &ops[i]));
	while (rig->rank && rig_stat(rig, "received.eager.bytes") < count)
		fi_cq_read(rig->cq, NULL, 0);
	for (size_t i = 0; i < count; i++) {
		await(rig, &ops[i], rig->rank && i % 100 == 99 ? FI_ETRUNC : 0);
		if (!rig->rank) /* No order is promised between the ends of sends. */
			continue;
		require_equal(ops[i].sequence, before + i + 1);
		require(!rig->av || ops[i].result.err || ops[i].source == rig->peer);
	}
}

CHECK_CASE(selective_reports_what_is_asked_and_all_errors, .bind_flags = FI_SELECTIVE_COMPLETION,
	   .weft_only = true)
{
	for (size_t i = 0; i < COUNT(protocol_sizes); i++) {
		size_t len = protocol_sizes[i];
		char *buf = rig_pattern(rig, len, rig->rank ? 0 : len),
		     *spare = rig_alloc(rig, len);
		struct op *silent = rig_alloc(rig, sizeof(*silent)), cut = { 0 };

		if (rig->rank) {
			post(rig, fi_trecv(rig->ep, buf, len, NULL, FI_ADDR_UNSPEC, 1, 0, silent));
			require_ok(rig_trecvmsg(rig, spare, len - 1, 2, &cut, 0));
			await(rig, &cut, FI_ETRUNC);
			rig_recv(rig, spare, len, 3);
			require_pattern(buf, len, len);
		} else {
			post(rig, fi_tsend(rig->ep, buf, len, NULL, rig->peer, 1, silent));
			require_ok(rig_tsendmsg(rig, buf, len, 2, NULL, 0));
			rig_send(rig, buf, len, 3);
		}
		rig_meet(rig);
		require(!silent->done);
	}
}

CHECK_CASE(selective_reports_a_cancellation_but_no_success, .untagged = true,
	   .bind_flags = FI_SELECTIVE_COMPLETION)
{
	struct op *silent = rig_alloc(rig, sizeof(*silent)), cancelled = { 0 };

	require_ok((rig->rank ? rig_trecvmsg(rig, NULL, 0, 0, silent, 0) :
				rig_tsendmsg(rig, NULL, 0, 0, silent, 0)));
	rig_warm_up(rig);
	require_ok(rig_trecvmsg(rig, NULL, 0, 0, &cancelled, 0));
	require_offered(fi_cancel(&rig->ep->fid, &cancelled));
	await(rig, &cancelled, FI_ECANCELED);
	require(!silent->done && (cancelled.result.flags & FI_RECV));
}

CHECK_CASE(default_flags_complete_a_selective_send, .bind_flags = FI_SELECTIVE_COMPLETION,
	   .op_flags = FI_COMPLETION)
{
	for (int i = 0; i < 3; i++) {
		struct op op = { 0 };

		if (rig->rank) {
			rig_recv(rig, NULL, 0, 1);
		} else {
			post(rig, fi_tsenddata(rig->ep, NULL, 0, NULL, 1, rig->peer, 1, &op));
			await(rig, &op, 0);
		}
	}
}

/* Rank 1 posts a receive and stops calling. Until it calls again, rank 0's send must not end. */
static void deliver_to_a_sleeper(struct rig *rig, size_t len, uint64_t flags)
{
	char *buf = rig_pattern(rig, len, rig->rank ? 0 : len);
	struct op op = { 0 };

	if (rig->rank) {
		require_ok(rig_trecvmsg(rig, buf, len, 1, &op, 0));
		rig_tell(rig, 0, 0);
		require(rig_hear(rig, 0, NULL));
		while (!rig_has_news(rig, 0))
			fi_cq_read(rig->cq, NULL, 0);
		require_pattern(buf, len, len);
		require(rig_hear(rig, 0, NULL));
		await(rig, &op, 0);
		return;
	}
	require(rig_hear(rig, 1, NULL));
	if (flags)
		require_ok(rig_tsendmsg(rig, buf, len, 1, &op, flags));
	else
		post(rig, fi_tsend(rig->ep, buf, len, NULL, rig->peer, 1, &op));
	rig_idle(rig, QUIET_SECONDS);
	require(!op.done);
	rig_tell(rig, 1, 0);
	await(rig, &op, 0);
	rig_tell(rig, 1, 0);
}

CHECK_CASE(delivery_waits_for_the_target, .no_thread = true, .op_flags = FI_DELIVERY_COMPLETE)
{
	rig_warm_up(rig);
	for (size_t i = 0; i < COUNT(protocol_sizes); i++)
		deliver_to_a_sleeper(rig, protocol_sizes[i], 0);
	deliver_to_a_sleeper(rig, 8, FI_DELIVERY_COMPLETE | FI_INJECT);
}

CHECK_CASE(transmit_on_a_network_waits_for_the_target, .no_thread = true, .weft_only = true)
{
	struct op op = { 0 };

	rig_warm_up(rig);
	if (!rig_is_local(rig) && strcmp(rig_link(rig), "shm") != 0) {
		deliver_to_a_sleeper(rig, 8, FI_TRANSMIT_COMPLETE);
	} else if (rig->rank) { /* On one host it is with the peer, and outlives its sender. */
		require(!rig_hear(rig, 0, NULL));
		require_equal(rig_recv(rig, rig_alloc(rig, 8), 8, 1), 8);
	} else {
		require_ok(rig_tsendmsg(rig, "12345678", 8, 1, &op, FI_TRANSMIT_COMPLETE));
		await(rig, &op, 0);
		check_die();
	}
}

CHECK_CASE(match_waits_for_a_receive, .op_flags = FI_MATCH_COMPLETE)
{
	static const size_t sizes[] = { 0, 8, 5000, MIB };

	for (size_t i = 0; i < COUNT(sizes); i++) {
		char *buf = rig_pattern(rig, sizes[i], rig->rank ? 0 : 1);
		struct op op = { 0 };

		if (rig->rank) {
			rig_await_arrival(rig, i);
			rig_meet(rig);
			require_equal(rig_recv(rig, buf, sizes[i], i), sizes[i]);
			require_pattern(buf, sizes[i], 1);
			continue;
		}
		require_ok(rig_tsendmsg(rig, buf, sizes[i], i, &op,
					FI_MATCH_COMPLETE | (sizes[i] == 8 ? FI_INJECT : 0)));
		if (sizes[i] == 8)
			memset(buf, 0, sizes[i]);
		rig_idle(rig, QUIET_SECONDS);
		require(!op.done);
		rig_meet(rig);
		await(rig, &op, 0);
	}
}

/* Rank 0 injects all that the link takes while rank 1 makes no call. Both return the count. */
static uint64_t fill_the_link(struct rig *rig, char *buf, size_t len)
{
	uint64_t count = 0;

	for (int i = 0; i < 8; i++) { /* Traffic first, so that flow control allows much. */
		if (rig->rank)
			rig_recv(rig, buf, 60 * KIB, 2);
		else
			rig_send(rig, buf, 60 * KIB, 2);
	}
	rig_warm_up(rig);
	if (rig->rank) {
		rig_tell(rig, 0, 0);
		require(rig_hear(rig, 0, &count));
		return count;
	}
	require(rig_hear(rig, 1, NULL));
	do
		tool_pattern_fill(buf, len, count);
	while (!fi_tinject(rig->ep, buf, len, rig->peer, 1) && ++count);
	require(count > 0);
	rig_tell(rig, 1, count);
	return count;
}

static void empty_the_link(struct rig *rig, char *buf, size_t len, uint64_t count)
{
	for (uint64_t i = 0; i < count; i++) {
		require_equal(rig_recv(rig, buf, len, 1), len);
		require_pattern(buf, len, i);
	}
}

/* MPI_Send returns on an inject, and its caller may not call again for an hour. */
CHECK_CASE(accepted_injects_need_no_more_progress, .weft_only = true)
{
	size_t len = rig->info->tx_attr->inject_size;
	char *buf = rig_alloc(rig, 60 * KIB + len);
	uint64_t count = fill_the_link(rig, buf, len);

	if (rig->rank) {
		empty_the_link(rig, buf, len, count);
		rig_tell(rig, 0, 0);
	} else {
		require(rig_hear(rig, 1, NULL));
	}
}

/* A kernel that gets input for a closed socket drops what that socket had yet to send. */
static void close_behind_injects(struct rig *rig)
{
	size_t len = rig->info->tx_attr->inject_size;
	char *buf = rig_alloc(rig, 60 * KIB + len);
	uint64_t count = fill_the_link(rig, buf, len);

	if (rig->rank) {
		usleep(100000);
		fi_tinject(rig->ep, buf, 1, rig->peer, 9);
		empty_the_link(rig, buf, len, count);
	} else {
		rig_close_endpoint(rig);
	}
}

CHECK_CASE(accepted_injects_survive_a_close, .weft_only = true)
{
	close_behind_injects(rig);
}

static void hint_long_injects(struct fi_info *hints)
{
	hints->tx_attr->inject_size = 16 * KIB;
}

/* The link has only a part of the last one. */
CHECK_CASE(accepted_long_injects_survive_a_close, .hint = hint_long_injects, .weft_only = true)
{
	close_behind_injects(rig);
}

CHECK_CASE(first_send_is_queued_for_a_busy_peer, .weft_only = true, .types = ON_RDM,
	   .setting = "FI_WEFT_TIMEOUT_MS=200")
{
	struct op op = { 0 };

	if (rig->rank) {
		require(rig_hear(rig, 0, NULL));
		require_equal(rig_recv(rig, rig_alloc(rig, 3), 3, 1), 3);
		return;
	}
	require_ok(fi_tsend(rig->ep, "abc", 3, NULL, rig->peer, 1, &op));
	rig_idle(rig,
		 0.6); /* Three deadlines, which are for silent hosts and not for busy peers. */
	require(!op.result.err);
	rig_tell(rig, 1, 0);
	await(rig, &op, 0);
}

CHECK_CASE(completed_sends_survive_a_close, .weft_only = true)
{
	const size_t count = rig_needs_credit(rig) ? 4 : 20, len = 1000;
	char *buf = rig_alloc(rig, len);

	rig_warm_up(rig);
	while (rig->rank && rig_needs_acks(rig) && !rig_has_news(rig, 0))
		rig_poll(rig);
	require(!rig->rank || rig_hear(rig, 0, NULL));
	for (size_t i = 0; i < count; i++) {
		if (rig->rank) {
			require_equal(rig_recv(rig, buf, len, 1), len);
			require_pattern(buf, len, i);
		} else {
			tool_pattern_fill(buf, len, i);
			rig_send(rig, buf, len, 1);
		}
	}
	if (!rig->rank) {
		rig_close_endpoint(rig);
		rig_tell(rig, 1, 0);
	}
}
