/* SPDX-License-Identifier: BSD-2-Clause */
/* Blocking: a waiter really sleeps, drives every kind of work, and misses no wake-up. */
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "test/fabric/check.h"

#define THREADS 3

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

CHECK_CASE(a_waiter_sleeps, .wait_obj = FI_WAIT_FD)
{
	double before;

	rig_warm_up(rig);
	if (!rig->rank) {
		usleep(500000);
		rig_send(rig, NULL, 0, 1);
		return;
	}
	before = rig_cpu_seconds();
	rig_recv(rig, NULL, 0, 1);
	require(rig_cpu_seconds() - before < 0.025);
}

CHECK_CASE(trywait_and_poll_miss_nothing, .wait_obj = FI_WAIT_FD)
{
	struct pollfd wait = { .events = POLLIN };
	struct fid *fid = &rig->cq->fid;

	require_ok(fi_control(fid, FI_GETWAIT, &wait.fd));
	for (int turn = 0; turn < 40000; turn++) {
		struct op op = { 0 };

		require_ok(turn % 2 == rig->rank ? rig_tsendmsg(rig, NULL, 0, 1, &op, 0) :
						   rig_trecvmsg(rig, NULL, 0, 1, &op, 0));
		while (!op.done) {
			if (!fi_trywait(rig->fabric, &fid, 1))
				require_equal(poll(&wait, 1, -1), 1);
			rig_poll(rig);
		}
	}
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

struct player {
	struct rig *rig;
	uint64_t tag;
	struct fi_context2 context;
	atomic_bool done;
};

/* Any thread may read any thread's completion, and then wakes the others to tell them. */
static void finish(struct player *self)
{
	while (!atomic_exchange(&self->done, false)) {
		struct fi_cq_tagged_entry entry;
		ssize_t ret = fi_cq_sread(self->rig->cq, &entry, 1, NULL, 20);
		struct player *owner;

		if (ret == -FI_EAGAIN)
			continue;
		require_equal(ret, 1);
		owner = (void *)((char *)entry.op_context - offsetof(struct player, context));
		owner->done = true;
		if (owner != self)
			require_ok(fi_cq_signal(self->rig->cq));
	}
}

static void *play(void *arg)
{
	struct player *self = arg;
	struct rig *rig = self->rig;
	char *buf = malloc(2 * MIB);

	require(buf);
	for (size_t turn = 0; turn < 400; turn++) {
		size_t len = protocol_sizes[turn / 2 % 7];
		bool sending = turn % 2 == (size_t)rig->rank;

		tool_pattern_fill(buf, len, sending ? turn + self->tag : 0);
		require_ok(sending ? fi_tsend(rig->ep, buf, len, NULL, rig->peer, self->tag,
					      &self->context) :
				     fi_trecv(rig->ep, buf, len, NULL, rig->peer, self->tag, 0,
					      &self->context));
		finish(self);
		require_pattern(buf, len, turn + self->tag);
	}
	free(buf);
	return NULL;
}

CHECK_CASE(threads_share_an_endpoint, .rdm_caps = FI_DIRECTED_RECV, .wait_obj = FI_WAIT_UNSPEC,
	   .threaded = true, .weft_only = true)
{
	struct player players[THREADS] = { 0 };
	pthread_t threads[THREADS];

	for (size_t i = 0; i < THREADS; i++) {
		players[i].rig = rig;
		players[i].tag = 1000 * (i + 1);
		require_ok(pthread_create(&threads[i], NULL, play, &players[i]));
	}
	for (size_t i = 0; i < THREADS; i++)
		require_ok(pthread_join(threads[i], NULL));
}

CHECK_CASE(a_blocked_sender_sleeps, .wait_obj = FI_WAIT_UNSPEC, .weft_only = true,
	   .setting = "FI_SHM_DISABLE_CMA=1")
{
	const size_t len = 64 * MIB;
	char *buf = rig_alloc(rig, len);
	struct fi_cq_tagged_entry entry;
	struct op op = { 0 };
	double before;

	rig_ping_pong(rig, 8, 200);
	if (rig->rank) {
		rig_await_arrival(rig, 1);
		require_ok(rig_trecvmsg(rig, buf, len, 1, &op, 0));
		require(rig_hear(rig, 0, NULL));
	} else {
		require_ok(rig_tsendmsg(rig, buf, len, 1, &op, 0));
		rig_idle(rig, 0.1);
		before = rig_cpu_seconds();
		require_equal(fi_cq_sread(rig->cq, &entry, 1, NULL, 400), -FI_EAGAIN);
		require(rig_cpu_seconds() - before < 0.025);
		rig_tell(rig, 1, 0);
	}
	await(rig, &op, 0);
}
