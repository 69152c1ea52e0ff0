/* SPDX-License-Identifier: BSD-2-Clause */
/* Peers that die, leave, come back or make no sense. */
#include <errno.h>
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "test/fabric/check.h"

#define LONG_TRANSFER (256 * MIB)

static void await_failure(struct rig *rig, struct op *op, uint64_t direction)
{
	require(rig_wait(rig, op) > 0);
	require_equal(op->result.flags & (FI_SEND | FI_RECV | FI_TAGGED), direction | FI_TAGGED);
	require(strstr(op->cause, "peer fi_"));
}

CHECK_CASE(death_fails_what_waits_for_the_peer, .no_thread = true, .caps = FI_DIRECTED_RECV,
	   .ranks = 3, .weft_only = true)
{
	struct op large = { 0 }, delivered = { 0 }, directed = { 0 }, anyone = { 0 };
	char *buf = rig_alloc(rig, 8 * MIB);

	rig_warm_up(rig);
	if (rig->rank == 1) {
		rig_tell(rig, 0, 0);
		rig_hear(rig, 0, NULL);
		check_die();
	}
	if (rig->rank == 2) {
		require(rig_hear(rig, 0, NULL));
		rig_send(rig, "ok", 2, 1);
		return;
	}
	require(rig_hear(rig, 1, NULL));
	require_ok(rig_tsendmsg(rig, buf, 8, 1, &delivered, FI_DELIVERY_COMPLETE));
	require_ok(rig_tsendmsg(rig, buf, 8 * MIB, 1, &large, FI_DELIVERY_COMPLETE));
	post(rig, fi_trecv(rig->ep, NULL, 0, NULL, rig->peer, 1, 0, &directed));
	require_ok(rig_trecvmsg(rig, rig_alloc(rig, 2), 2, 1, &anyone, 0));
	rig_tell(rig, 1, 0);
	await_failure(rig, &delivered, FI_SEND);
	await_failure(rig, &large, FI_SEND);
	await_failure(rig, &directed, FI_RECV);
	require(!anyone.done);
	rig_tell(rig, 2, 0);
	await(rig, &anyone, 0);
}

static void require_peer_is_gone(struct rig *rig)
{
	struct op send = { 0 };

	require_ok(rig_tsendmsg(rig, "x", 1, 1, &send, 0));
	await_failure(rig, &send, FI_SEND);
	require_equal(send.result.err, FI_ECONNREFUSED);
	require_equal(retry(rig, fi_tinject(rig->ep, "x", 1, rig->peer, 1)), -FI_ECONNREFUSED);
}

CHECK_CASE(operations_after_a_death_fail, .caps = FI_DIRECTED_RECV, .weft_only = true)
{
	rig_warm_up(rig);
	if (rig->rank)
		check_die();
	for (int i = 0; i < 2; i++) { /* The first may be posted before the death is noticed. */
		struct op directed = { 0 };

		post(rig, fi_trecv(rig->ep, NULL, 0, NULL, rig->peer, 1, 0, &directed));
		await_failure(rig, &directed, FI_RECV);
	}
	require(!rig_hear(rig, 1, NULL));
	usleep(20000); /* A dying process closes its descriptors one by one. */
	require_peer_is_gone(rig);
}

CHECK_CASE(peer_that_was_never_there, .caps = FI_DIRECTED_RECV, .weft_only = true,
	   .setting = "FI_WEFT_TIMEOUT_MS=100")
{
	struct op directed = { 0 };

	if (rig->rank)
		rig_close_endpoint(rig);
	rig_meet(rig);
	if (rig->rank)
		return;
	require_peer_is_gone(rig);
	post(rig, fi_trecv(rig->ep, NULL, 0, NULL, rig->peer, 1, 0, &directed));
	await_failure(rig, &directed, FI_RECV);
}

/* Start a transfer from rank 0. The two poll in turn, so it is far from over when this returns. */
static char *begin_long_transfer(struct rig *rig, struct op *op)
{
	char *buf = rig_alloc(rig, LONG_TRANSFER);
	uint64_t begun = 0;

	if (!rig->rank)
		memset(buf, 1, LONG_TRANSFER);
	require_ok(rig->rank ? rig_trecvmsg(rig, buf, LONG_TRANSFER, 1, op, 0) :
			       rig_tsendmsg(rig, buf, LONG_TRANSFER, 1, op, FI_DELIVERY_COMPLETE));
	while (!begun) {
		require(!rig->rank || rig_hear(rig, 0, NULL));
		rig_poll(rig);
		begun = rig->rank && (buf[0] || buf[LONG_TRANSFER - 1]);
		rig_tell(rig, !rig->rank, begun);
		require(rig->rank || rig_hear(rig, 1, &begun));
	}
	return buf;
}

static void die_in_mid_transfer(struct rig *rig, int victim)
{
	struct op op = { 0 };

	begin_long_transfer(rig, &op);
	if (rig->rank == victim)
		check_die();
	require(!rig->rank || !rig_hear(rig, 0, NULL));
	await_failure(rig, &op, rig->rank ? FI_RECV : FI_SEND);
}

CHECK_CASE(sender_dies_in_mid_transfer, .no_thread = true, .weft_only = true)
{
	die_in_mid_transfer(rig, 0);
}

CHECK_CASE(receiver_dies_in_mid_transfer, .no_thread = true, .weft_only = true)
{
	die_in_mid_transfer(rig, 1);
}

CHECK_CASE(dead_peers_messages_are_kept_or_reported, .weft_only = true)
{
	char *buf = rig_pattern(rig, 8 * MIB, rig->rank ? 0 : 1);
	struct op op = { 0 };

	if (!rig->rank) {
		require_ok(rig_tsendmsg(rig, buf, 8 * MIB, 1, &op, 0));
		rig_send(rig, buf, 100, 2);
		rig_meet(rig);
		check_die();
	}
	rig_await_arrival(rig, 2);
	rig_meet(rig);
	require(!rig_hear(rig, 0, NULL));
	rig_idle(rig, 0.05);
	require_equal(rig_recv(rig, buf, 100, 2), 100);
	require_pattern(buf, 100, 1);
	require_ok(rig_trecvmsg(rig, buf, 8 * MIB, 1, &op, 0));
	await_failure(rig, &op, FI_RECV);
}

CHECK_CASE(closed_receiver_gets_its_buffer_back, .no_thread = true, .weft_only = true)
{
	const size_t len = LONG_TRANSFER;
	struct op op = { 0 };
	char *buf = begin_long_transfer(rig, &op);

	if (!rig->rank) {
		await_failure(rig, &op, FI_SEND);
		rig_tell(rig, 1, 0);
		return;
	}
	usleep(1000); /* For the sender to get to work. */
	rig_close_endpoint(rig);
	for (size_t end = len; end; end -= 4 * KIB) /* The sender writes from the back. */
		buf[end - 1] = 2;
	require(rig_hear(rig, 0, NULL));
	for (size_t end = len; end; end -= 4 * KIB)
		require_equal(buf[end - 1], 2);
}

CHECK_CASE(restarted_peer_is_reached_again, .weft_only = true, .types = ON_RDM)
{
	for (int life = 0; life < 3; life++) {
		rig_warm_up(rig);
		if (rig->rank) {
			rig_close_endpoint(rig);
			rig_reopen_endpoint(rig);
		}
		rig_meet(rig);
		rig_idle(rig, 0.02);
	}
	if (!rig->rank)
		require_equal(rig_stat(rig, ".connections"), 3);
}

CHECK_CASE(live_owners_name_is_refused, .weft_only = true, .ranks = 1)
{
	struct fi_info *info = fi_dupinfo(rig->info);
	struct fid_ep *ep;

	require(info);
	free(info->src_addr);
	info->src_addr = rig->names[0];
	info->src_addrlen = rig->name_len;
	require_equal(fi_endpoint(rig->domain, info, &ep, NULL), -FI_EADDRINUSE);
	info->src_addr = NULL;
	fi_freeinfo(info);
}

/* Have the kernel refuse this process's cross-process copies, as containers often do. */
static void forbid_copies(void)
{
	refuse_calls(SYS_process_vm_readv, SYS_process_vm_writev, EPERM);
}

static void carry_large(struct rig *rig, uint64_t seed)
{
	const size_t len = 24 * MIB;
	char *buf = rig_pattern(rig, len, rig->rank ? 0 : seed);

	if (rig->rank)
		require_equal(rig_recv(rig, buf, len, 1), len);
	else
		rig_send(rig, buf, len, 1);
	require_pattern(buf, len, seed);
}

/* The sender stays away at first, so that the receiver tries to copy by itself. */
static void leave_large(struct rig *rig, uint64_t seed)
{
	const size_t len = 24 * MIB;
	struct op op = { 0 };

	if (rig->rank) {
		carry_large(rig, seed);
		return;
	}
	require_ok(rig_tsendmsg(rig, rig_pattern(rig, len, seed), len, 1, &op, 0));
	usleep(200000);
	await(rig, &op, 0);
}

/* First it works, then the sender is refused, then the receiver too. */
CHECK_CASE(refused_copies_fall_back, PORTABLE)
{
	uint64_t copied;

	if (rig_is_gni(rig))
		check_skip("gni makes no cross-process copy, and the model of Aries nothing else");
	carry_large(rig, 1);
	if (!rig->rank)
		forbid_copies();
	carry_large(rig, 2);
	carry_large(rig, 3);
	copied = check_on_weft() ? rig_stat(rig, "copied.messages") : 0;
	if (rig->rank)
		forbid_copies();
	leave_large(rig, 4);
	carry_large(rig, 5);
	if (check_on_weft() && !strcmp(rig_link(rig), "shm"))
		require_equal(rig_stat(rig, "copied.messages"), copied);
}

CHECK_CASE(receiver_finishes_a_copy_alone, .weft_only = true)
{
	const size_t len = 24 * MIB;
	char *buf = rig_pattern(rig, len, rig->rank ? 0 : 1);
	struct op op = { 0 };

	if (strcmp(rig_link(rig), "shm") != 0)
		check_skip("%s has no cross-process copy", rig_link(rig));
	carry_large(rig, 1);
	if (rig->rank && !rig_stat(rig, "copied.messages"))
		check_skip("this host refuses cross-process copies");
	if (rig->rank) {
		require_equal(rig_recv(rig, buf, len, 1), len);
		require_pattern(buf, len, 1);
		rig_tell(rig, 0, 0);
	} else {
		require_ok(rig_tsendmsg(rig, buf, len, 1, &op, 0));
		require(rig_hear(rig, 1, NULL));
		await(rig, &op, 0);
	}
}

CHECK_CASE(strangers_that_send_junk_are_dropped, .weft_only = true)
{
	static const size_t junk_sizes[] = { 2000, 100000 };
	struct sockaddr_storage server;
	int fds[COUNT(junk_sizes)] = { 0 };

	if (rig->info->addr_format != FI_SOCKADDR_IN && rig->info->addr_format != FI_SOCKADDR_IN6)
		check_skip("its addresses are not socket addresses");
	if (rig_needs_acks(rig) || rig_copies_by_device(rig) || strstr(rig->provider, "udp"))
		check_skip("it has no listening socket to connect to");
	memcpy(&server, rig->names[1], sizeof(server));
	for (size_t i = 0; !rig->rank && i < COUNT(fds); i++) {
		fds[i] = socket(server.ss_family, SOCK_STREAM, 0);
		require_ok(connect(fds[i], (struct sockaddr *)&server, sizeof(server)));
		tool_send(fds[i], rig_pattern(rig, junk_sizes[i], i), junk_sizes[i]);
	}
	rig_warm_up(rig);
	for (size_t i = 0; !rig->rank && i < COUNT(fds); i++) {
		require(recv(fds[i], &(char){ 0 }, 1, 0) <= 0);
		close(fds[i]);
	}
	while (rig->pep && !rig_has_news(rig, 0)) /* A listener is driven through its EQ. */
		require(!rig_next_event(rig, &(struct event){ 0 }, 5));
	rig_meet(rig);
	rig_warm_up(rig);
}

CHECK_CASE(transmit_to_a_closed_endpoint_is_no_success, .no_thread = true, .weft_only = true)
{
	struct op op = { 0 };

	rig_warm_up(rig);
	if (rig->rank) {
		require(rig_hear(rig, 0, NULL));
		rig_close_endpoint(rig);
		rig_tell(rig, 0, 0);
		return;
	}
	rig_tell(rig, 1, 0);
	require(rig_hear(rig, 1, NULL));
	require_ok(rig_tsendmsg(rig, "x", 1, 1, &op, FI_TRANSMIT_COMPLETE));
	await_failure(rig, &op, FI_SEND);
}

/* Were it taken for a peer that has yet to start, this would outlast the case's deadline. */
CHECK_CASE(dead_peer_that_only_sent_is_remembered, .caps = FI_DIRECTED_RECV, .weft_only = true,
	   .seconds = 10)
{
	struct op op = { 0 };

	if (rig->rank) {
		rig_send(rig, NULL, 0, 1);
		check_die();
	}
	rig_recv(rig, NULL, 0, 1);
	rig_idle(rig, 0.1);
	post(rig, fi_trecv(rig->ep, NULL, 0, NULL, rig->peer, 1, 0, &op));
	await_failure(rig, &op, FI_RECV);
}
