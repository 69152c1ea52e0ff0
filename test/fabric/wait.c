/* SPDX-License-Identifier: BSD-2-Clause */
/* Blocking on a CQ: it drives every kind of work, misses no wake-up, and ends when told to. */
#include <unistd.h>

#include "test/fabric/check.h"

CHECK_CASE(blocking_reads_drive_every_protocol, .wait_obj = FI_WAIT_UNSPEC)
{
	rig_ping_pong(rig, 8, 20000);
	for (size_t i = 0; i < COUNT(protocol_sizes); i++)
		rig_ping_pong(rig, protocol_sizes[i], 10);
}

CHECK_CASE(blocking_reads_drive_a_stream, .wait_obj = FI_WAIT_UNSPEC,
	   .setting = "FI_SHM_DISABLE_CMA=1")
{
	rig_ping_pong(rig, 16 * MIB, 4);
}

CHECK_CASE(death_wakes_a_waiter, .caps = FI_DIRECTED_RECV, .wait_obj = FI_WAIT_UNSPEC,
	   .weft_only = true)
{
	struct op op = { 0 };

	rig_warm_up(rig);
	if (rig->rank) {
		usleep(100000);
		check_die();
	}
	post(rig, fi_trecv(rig->ep, NULL, 0, NULL, rig->peer, 1, 0, &op));
	await(rig, &op, FI_ECONNRESET);
}

CHECK_CASE(a_timer_wakes_a_waiter, .caps = FI_DIRECTED_RECV, .wait_obj = FI_WAIT_FD,
	   .weft_only = true, .setting = "FI_WEFT_TIMEOUT_MS=100")
{
	struct op op = { 0 };

	if (rig->rank)
		rig_close_endpoint(rig);
	rig_meet(rig);
	if (rig->rank)
		return;
	require_ok(rig_tsendmsg(rig, NULL, 0, 1, &op, 0)); /* So the receive ends at the timeout. */
	require(rig_wait(rig, &op));
	op = (struct op){ 0 };
	post(rig, fi_trecv(rig->ep, NULL, 0, NULL, rig->peer, 1, 0, &op));
	for (; !op.done; rig_poll(rig))
		rig_sleep_on(rig, &rig->cq->fid, FI_WAIT_FD, -1);
	require(op.result.err);
}

/* Each turn one rank's work races with the other's going to sleep, and no wait has a timeout. */
static void race_with_sleep(struct rig *rig, int turns)
{
	for (int turn = 0; turn < turns; turn++) {
		struct op op = { 0 };

		if (turn % 2 == rig->rank) {
			rig_await_receive(rig);
			post(rig, fi_inject(rig->ep, NULL, 0, rig->peer));
			continue;
		}
		require_ok(rig_trecvmsg(rig, NULL, 0, 0, &op, 0));
		for (; !op.done; rig_poll(rig))
			rig_sleep_on(rig, &rig->cq->fid, FI_WAIT_FD, -1);
		require_ok(op.result.err);
	}
}

CHECK_CASE(trywait_and_poll_miss_nothing, .wait_obj = FI_WAIT_FD, .untagged = true)
{
	race_with_sleep(rig, 20000);
}

CHECK_CASE(a_million_wake_ups, .wait_obj = FI_WAIT_FD, .untagged = true, .types = ON_RDM,
	   .seconds = 180)
{
	if (SANITIZED)
		check_skip("it takes too long under a sanitizer");
	race_with_sleep(rig, 1000000);
}

static void read_in_vain(struct rig *rig, int milliseconds)
{
	double start = tool_now();

	require_equal(rig_read(rig, rig->cq, milliseconds), -FI_EAGAIN);
	require(tool_now() - start > (milliseconds - 2) * 1e-3);
}

CHECK_CASE(a_blocked_sender_sleeps, .no_thread = true, .wait_obj = FI_WAIT_UNSPEC,
	   .weft_only = true, .setting = "FI_SHM_DISABLE_CMA=1")
{
	const size_t len = 64 * MIB;
	char *buf = rig_alloc(rig, len);
	struct op op = { 0 };

	rig_ping_pong(rig, 8, 200);
	if (rig->rank) {
		rig_await_arrival(rig, 1);
		require_ok(rig_trecvmsg(rig, buf, len, 1, &op, 0));
		require(rig_hear(rig, 0, NULL));
	} else {
		require_ok(rig_tsendmsg(rig, buf, len, 1, &op, 0));
		rig_idle(rig, 0.1);
		rig_require_rest(rig, read_in_vain);
		rig_tell(rig, 1, 0);
	}
	await(rig, &op, 0);
}

/* A connection and unexpected messages wake the reader, but give it nothing to return. */
CHECK_CASE(internal_work_does_not_end_a_read, .wait_obj = FI_WAIT_UNSPEC)
{
	struct op ops[10] = { 0 };

	if (rig->rank)
		read_in_vain(rig, 100);
	for (size_t i = 0; i < COUNT(ops); i++) {
		if (!rig->rank)
			rig_idle(rig, 0.005);
		require_ok((rig->rank ? rig_trecvmsg(rig, NULL, 0, 1, &ops[i], 0) :
					rig_tsendmsg(rig, NULL, 0, 1, &ops[i], 0)));
	}
	for (size_t i = 0; i < COUNT(ops); i++)
		await(rig, &ops[i], 0);
}

static struct op *cause_an_entry(struct rig *rig)
{
	struct op *op = rig_alloc(rig, sizeof(*op));

	require_ok(rig_trecvmsg(rig, NULL, 0, 1, op, 0));
	require_ok(fi_cancel(&rig->ep->fid, op));
	return op;
}

CHECK_CASE(a_signal_ends_one_read_of_an_empty_queue, .ranks = 1, .no_endpoint = true,
	   .weft_only = true)
{
	static const enum fi_wait_obj kinds[] = { FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_POLLFD,
						  FI_WAIT_YIELD };
	struct fi_cq_tagged_entry entry;

	for (size_t i = 0; i < COUNT(kinds); i++) {
		require_closed(rig->cq);
		rig->cq = rig_new_cq(rig, kinds[i]);
		rig_open_endpoint(rig, rig->info);
		require_ok(fi_cq_signal(rig->cq));
		cause_an_entry(rig);
		require_equal(rig_read(rig, rig->cq, -1), -FI_EAVAIL);
		require_equal(rig_read(rig, rig->cq, -1), -FI_EAGAIN);
		require_ok(fi_cq_signal(rig->cq));
		require_equal(fi_cq_sread(rig->cq, &entry, 1, NULL, 0), -FI_EAGAIN);
		read_in_vain(rig, 20); /* That signal did not outlive the read that timed out. */
		rig_close_endpoint(rig);
	}
}

CHECK_CASE(the_descriptor_follows_trywait, .ranks = 1, .untagged = true, .wait_obj = FI_WAIT_FD)
{
	struct fid *fid = &rig->cq->fid;

	for (int i = 0; i < 3; i++) {
		struct op *op;

		while (rig_sleep_on(rig, fid, FI_WAIT_FD, 0))
			rig_poll(rig);
		op = cause_an_entry(rig);
		require_equal(rig_poll_descriptors(fid, FI_WAIT_FD, 2000), 1);
		require_equal(fi_trywait(rig->fabric, &fid, 1), -FI_EAGAIN);
		await(rig, op, FI_ECANCELED);
	}
}

CHECK_CASE(a_descriptor_needs_a_wait_object, .ranks = 1, .weft_only = true)
{
	struct fid *fid = &rig->cq->fid;
	int fd;

	require_equal(fi_control(fid, FI_GETWAIT, &fd), -FI_ENODATA);
	require_equal(fi_control(fid, FI_GETWAITOBJ, &fd), -FI_ENODATA);
	require_equal(fi_control(fid, FI_BACKLOG, &fd), -FI_ENOSYS);
	require_equal(fi_trywait(rig->fabric, &fid, 1), -FI_EINVAL);
}
