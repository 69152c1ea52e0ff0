/* SPDX-License-Identifier: BSD-2-Clause */
/* Clients leave a server that calls seldom, or is never idle, or never hears of their end. */
#include <unistd.h>

#include "test/fabric/hard/hard.h"

#define CLIENTS 64
#define BURST 100
#define PAUSE_US 250000 /* Between the calls of a server that computes. */

/* Make progress once, and leave the completions in the queue. */
static void call_once(struct fid_cq *cq)
{
	ssize_t ret = fi_cq_read(cq, NULL, 0);

	require(!ret || ret == -FI_EAGAIN);
}

/* Bursts earn a client more credit. */
static void send_bursts(struct rig *rig, const struct end *end)
{
	struct op op = { 0 };

	for (size_t i = 1; i < (size_t)4 * BURST; i++)
		while (fi_tinject(end->ep, NULL, 0, rig->peer, 0) == -FI_EAGAIN)
			rig_read(rig, end->cq, 0);
	require_ok(fi_tsend(end->ep, NULL, 0, NULL, rig->peer, 2, &op));
	while (!op.done)
		rig_read(rig, end->cq, 0);
	require_ok(op.result.err);
}

/* Over datagrams a close would wait for the server, but what is in its socket must arrive too. */
static void do_not_await_acks(struct rig *rig)
{
	if (rig_needs_acks(rig))
		setenv("FI_WEFT_LINGER_MS", "0", 1);
}

/* Rank 1 makes no call once the ranks have met. Return the count of injects after that. */
static uint64_t inject_and_close(struct rig *rig, size_t clients)
{
	size_t most = rig_is_gni(rig) ? 8 : BURST; /* With a full mailbox, the close would wait. */
	struct end ends[CLIENTS];
	uint64_t sent = 0;

	for (size_t i = 0; i < clients; i++) {
		ends[i] = end_open(rig);
		send_bursts(rig, &ends[i]);
	}
	rig_meet(rig);
	rig_meet_quietly(rig);
	for (size_t i = 0; i < clients; i++) {
		call_once(ends[i].cq);
		for (size_t k = 0; k < most && !fi_tinject(ends[i].ep, NULL, 0, rig->peer, 1); k++)
			sent++;
		end_close(&ends[i]);
	}
	return sent;
}

CHECK_CASE(last_messages_reach_a_server_that_calls_seldom, .types = ON_RDM, .weft_only = true,
	   .adjust = do_not_await_acks)
{
	size_t clients = rig_needs_acks(rig) ? 1 : CLIENTS / 4; /* A socket holds no more. */
	uint64_t sent = 0;

	if (!rig->rank) {
		rig_tell(rig, 1, inject_and_close(rig, clients));
		return;
	}
	for (size_t i = 0; i < clients; i++)
		rig_recv(rig, NULL, 0, 2);
	rig_meet(rig);
	rig_meet_quietly(rig);
	require(rig_hear(rig, 0, &sent) && sent >= clients);
	for (int i = 0; i < 3; i++) {
		call_once(rig->cq);
		usleep(PAUSE_US);
	}
	rig_idle(rig, 0.1 * rig->slowness);
	for (; sent; sent--) {
		struct op op = { 0 };

		require_ok(
			rig_trecvmsg(rig, NULL, 0, 1, &op, FI_PEEK | FI_DISCARD | FI_COMPLETION));
		await(rig, &op, 0);
	}
}

/* One client brings a message for each of the server's calls, while the others leave. */
CHECK_CASE(a_server_that_is_never_idle_forgets_its_clients, .ranks = 1, .types = ON_RDM,
	   .provider = "tcp;ofi_rxm", .weft_only = true)
{
	struct end steady = end_open(rig);
	uint64_t posted;

	end_calls(rig, &steady, rig->addrs[0]);
	posted = rig_stat(rig, "rxm.receives.posted");
	for (size_t i = 0; i < CLIENTS / 4; i++) {
		struct end end = end_open(rig);
		struct op op = { 0 };

		require_ok(fi_tsend(end.ep, NULL, 0, NULL, rig->addrs[0], 0, &op));
		for (int turns_left = 8; turns_left; turns_left -= op.done) {
			call_once(steady.cq);
			require_ok(fi_tinject(steady.ep, NULL, 0, rig->addrs[0], 1));
			usleep(300);
			call_once(rig->cq);
			if (op.done)
				continue;
			rig_read(rig, end.cq, 0);
			if (op.done)
				end_close(&end);
		}
	}
	require(rig_stat(rig, "rxm.receives.posted") <= 6 * posted);
	end_close(&steady);
}

/* The client is killed once all is acknowledged, so the server has nothing to send it. */
static void call_and_be_killed(struct rig *rig, size_t number)
{
	if (!rig->ep)
		rig_open_endpoint(rig, rig->info);
	rig_swap_names(rig, &rig->ep->fid);
	if (rig->rank) {
		rig_insert(rig, 0);
		rig_send(rig, NULL, 0, 0);
	} else {
		rig_recv(rig, NULL, 0, 0);
	}
	rig_idle(rig, 0.001);
	rig_meet(rig);
	if (!rig->rank)
		life_await_end(rig);
}

CHECK_CASE(killed_clients_do_not_pile_up, .types = ON_RDM, .no_endpoint = true, .weft_only = true,
	   .provider = "ofi_rxd", .setting = "FI_WEFT_TIMEOUT_MS=200")
{
	size_t limit = 0;

	if (SANITIZED)
		check_skip("a sanitizer keeps its own heap");
	for (size_t half = 0; half < 2; half++) {
		for (size_t i = 0; i < CLIENTS; i++)
			life_run(rig, call_and_be_killed, i);
		if (!rig->rank)
			rig_idle(rig, 0.4);
		if (!half)
			limit = rig_heap_bytes() + CLIENTS * KIB;
	}
	/* The probes come later on a busy host. */
	for (int rests = 0; !rig->rank && rig_heap_bytes() >= limit; rests++) {
		require(rests < 25);
		rig_idle(rig, 0.4);
	}
}
