/* SPDX-License-Identifier: BSD-2-Clause */
/* Rank 0 cancels its sends, and takes each buffer back as soon as the send has its entry. */
#include <netinet/in.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "test/fabric/hard/hard.h"

#define CANCELS .one_host = true, .weft_only = true
#define TAG 1
#define LAST_TAG 2
#define LONG_SIZE (9 * MIB + 3)
#define SCRIBBLE 0x5c
#define FLOOD 240
#define RACES 150

struct send {
	struct op op;
	char *buf;
	size_t len;
};

static void send_begin(struct rig *rig, struct send *send, size_t len, uint64_t seed,
		       uint64_t flags)
{
	*send = (struct send){ .len = len };
	send->buf = mmap(NULL, len + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	require(send->buf != MAP_FAILED);
	tool_pattern_fill(send->buf, len, seed);
	require_ok(rig_tsendmsg(rig, send->buf, len, TAG, &send->op, flags));
}

/* Return the send's error. Its buffer is overwritten, and stays mapped. */
static int send_cancel(struct rig *rig, struct send *send)
{
	require_ok(fi_cancel(&rig->ep->fid, &send->op));
	rig_wait(rig, &send->op);
	memset(send->buf, SCRIBBLE, send->len);
	require(send->op.result.flags & FI_SEND);
	return send->op.result.err;
}

static void send_unmap(struct send *send)
{
	require_ok(munmap(send->buf, send->len + 1));
}

/* After this, rank 1 has heard of every cancel. */
static void catch_up(struct rig *rig)
{
	if (rig->rank)
		rig_recv(rig, NULL, 0, LAST_TAG);
	else
		rig_send(rig, NULL, 0, LAST_TAG);
}

/* Nothing is left of what was cancelled, and the connection carries messages of every size. */
static void require_clean_end(struct rig *rig)
{
	struct op peek = { 0 };

	catch_up(rig);
	if (rig->rank && !rig->check->untagged) {
		require_ok(rig_trecvmsg(rig, NULL, 0, TAG, &peek, FI_PEEK));
		await(rig, &peek, FI_ENOMSG);
	}
	rig_meet(rig);
	for (size_t i = 0; i + 1 < COUNT(protocol_sizes); i++)
		rig_ping_pong(rig, protocol_sizes[i], 1);
}

/* Flow control then allows the longest eager messages. */
static void grow_credit(struct rig *rig)
{
	rig_warm_up(rig);
	rig_ping_pong(rig, 200 * KIB, 8);
}

static void require_no_scribble(const char *buf, size_t len)
{
	char scribble[16];

	require(!memmem(buf, len, memset(scribble, SCRIBBLE, sizeof(scribble)), sizeof(scribble)));
}

CHECK_CASE(a_long_send_needs_no_help_from_a_stopped_peer, CANCELS)
{
	const size_t lens[] = { LONG_SIZE, RENDEZVOUS_SIZE, 8, 0 };
	struct send send;
	pid_t pid;

	rig_warm_up(rig);
	pid = stop_rank_1(rig);
	for (size_t i = 0; !rig->rank && i < COUNT(lens); i++) {
		send_begin(rig, &send, lens[i], 7, lens[i] > 8 ? 0 : FI_MATCH_COMPLETE);
		rig_idle(rig, 0.005);
		require_equal(send_cancel(rig, &send), FI_ECANCELED);
		send_unmap(&send);
	}
	continue_rank_1(rig, pid);
	require_clean_end(rig);
}

CHECK_CASE(a_send_that_waits_for_its_connection, CANCELS, .types = ON_RDM)
{
	pid_t pid = stop_rank_1(rig);
	struct send send;

	for (size_t i = 0; !rig->rank && i < COUNT(protocol_sizes); i++) {
		send_begin(rig, &send, protocol_sizes[i], 7, 0);
		require_equal(send_cancel(rig, &send), FI_ECANCELED);
		send_unmap(&send);
	}
	continue_rank_1(rig, pid);
	require_clean_end(rig);
}

CHECK_CASE(a_match_that_crosses_fails_its_receive, CANCELS)
{
	char *buf = rig_alloc(rig, LONG_SIZE);

	rig_warm_up(rig);
	for (int round = 0; round < 3; round++) {
		size_t len = round == 2 ? 0 : LONG_SIZE;
		struct op op = { 0 };
		struct send send;
		pid_t pid;

		if (rig->rank)
			require_ok(rig_trecvmsg(rig, buf, LONG_SIZE, TAG, &op, 0));
		pid = stop_rank_1(rig);
		if (!rig->rank) {
			send_begin(rig, &send, len, 7, FI_MATCH_COMPLETE);
			rig_idle(rig, 0.005);
			require_equal(send_cancel(rig, &send), FI_ECANCELED);
			if (round)
				send_unmap(&send);
		}
		continue_rank_1(rig, pid);
		if (rig->rank) {
			await(rig, &op, FI_ENODATA);
			require(strstr(op.cause, "cancelled the message"));
			require_no_scribble(buf, LONG_SIZE);
		}
		rig_meet(rig);
	}
	require_clean_end(rig);
}

/* The receiver has matched, and has made so few calls that it cannot have all the data. */
CHECK_CASE(a_peer_that_stopped_in_mid_transfer, CANCELS, .no_thread = true)
{
	const size_t len = 40 * MIB;
	char *buf = rig_alloc(rig, len);
	struct op op = { 0 };
	struct send send;
	uint64_t copied;
	pid_t pid;

	if (rig_is_gni(rig) || strstr(rig->provider, "verbs"))
		check_skip("a device goes on reading while its process is stopped");
	rig_warm_up(rig);
	if (rig->rank)
		rig_await_arrival(rig, TAG);
	else
		send_begin(rig, &send, len, 7, 0);
	rig_meet(rig);
	rig_meet_quietly(rig);
	if (rig->rank) {
		require_ok(rig_trecvmsg(rig, buf, len, TAG, &op, 0));
		rig_poll(rig);
	}
	pid = stop_rank_1(rig);
	if (!rig->rank) {
		rig_poll(rig);
		rig_poll(rig);
		require_equal(send_cancel(rig, &send), FI_ECANCELED);
		require_ok(munmap(send.buf + len / 2, len / 2));
	}
	continue_rank_1(rig, pid);
	if (rig->rank) {
		await(rig, &op, FI_ENODATA);
		require_no_scribble(buf, len);
	}
	copied = rig_stat(rig, "copied.messages");
	require_clean_end(rig);
	if (!strcmp(rig_link(rig), "shm") && !getenv("FI_SHM_DISABLE_CMA"))
		require(rig_stat(rig, "copied.messages") > copied);
}

/* Every fifth send is kept. The others are cancelled, from the middle outwards. */
static size_t cancel_most(struct rig *rig, struct send *sends)
{
	size_t cancelled = 0;

	rig_idle(rig, 0.01);
	for (size_t turn = 0; turn < FLOOD; turn++) {
		size_t i = turn % 2 ? FLOOD / 2 + turn / 2 : FLOOD / 2 - 1 - turn / 2;

		if (i % 5 != 4)
			require_ok(fi_cancel(&rig->ep->fid, &sends[i].op));
	}
	for (size_t i = 0; i < FLOOD; i++) {
		int err = i % 5 != 4 ? send_cancel(rig, &sends[i]) : 0;

		require(!err || err == FI_ECANCELED || err == FI_EINTR);
		cancelled += err == FI_ECANCELED;
	}
	return cancelled;
}

/* The sends are in every state: written, half written, waiting for the link or for credit. */
static void flood_and_cancel(struct rig *rig, size_t len)
{
	struct send *sends = rig_alloc(rig, FLOOD * sizeof(*sends));
	char *buf = rig_alloc(rig, len);
	pid_t pid = stop_rank_1(rig);

	for (size_t i = 0; !rig->rank && i < FLOOD; i++)
		send_begin(rig, &sends[i], len, i, 0);
	if (!rig->rank)
		require(cancel_most(rig, sends) > FLOOD / 8);
	continue_rank_1(rig, pid);
	catch_up(rig);
	for (size_t i = 0; i < FLOOD; i++) {
		uint64_t err = rig->rank ? 0 : (uint64_t)sends[i].op.result.err;

		if (!rig->rank) {
			rig_tell(rig, 1, err);
			require(rig_wait(rig, &sends[i].op) == (int)err);
			send_unmap(&sends[i]);
			continue;
		}
		while (!rig_has_news(rig, 0))
			rig_poll(rig);
		require(rig_hear(rig, 0, &err));
		if (err == FI_ECANCELED)
			continue;
		require_equal(rig_recv(rig, buf, len, TAG), len);
		require_pattern(buf, len, i);
	}
	rig_meet(rig);
}

CHECK_CASE(the_rest_of_a_flood_keeps_its_order, CANCELS)
{
	const size_t lens[] = { 30 * KIB, 60 * KIB + 1, 200 * KIB, 600 * KIB };

	grow_credit(rig);
	for (size_t i = 0; i < COUNT(lens); i++)
		flood_and_cancel(rig, lens[i]);
	require_clean_end(rig);
}

static void narrow_sockets(void)
{
	for (int fd = 3; fd < 256; fd++) {
		int protocol = 0;

		getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){ sizeof(int) });
		if (protocol == IPPROTO_TCP)
			require_ok(setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){ 32768 },
					      sizeof(int)));
	}
}

/*
 * While rank 1 drops its packets, nothing leaves rank 0's socket, which holds only part of the
 * frame. The message has a receive, or with no @posts none.
 */
static void cancel_half_written(struct rig *rig, bool posts)
{
	enum { LEN = 200 * KIB + 1 };
	uint64_t eager = rig_stat(rig, "sent.eager.bytes");
	struct op op = { 0 };
	struct send send;

	if (rig->rank && posts)
		require_ok(rig_trecvmsg(rig, rig_alloc(rig, LEN), LEN, TAG, &op, 0));
	rig_warm_up(rig);
	rig_meet(rig);
	if (rig->rank)
		drop_input(true);
	rig_meet(rig);
	if (!rig->rank) {
		send_begin(rig, &send, LEN, 7, 0);
		rig_idle(rig, 0.005);
		require(rig_stat(rig, "sent.eager.bytes") >= eager + LEN);
		require_equal(send_cancel(rig, &send), FI_ECANCELED);
		send_unmap(&send);
	}
	rig_meet(rig);
	if (rig->rank)
		drop_input(false);
	if (rig->rank && posts)
		await(rig, &op, FI_ENODATA);
	require_clean_end(rig);
}

CHECK_CASE(an_eager_frame_that_is_half_written, CANCELS)
{
	if (strcmp(rig->provider, "tcp") != 0)
		check_skip("it is about tcp's link");
	grow_credit(rig);
	narrow_sockets();
	cancel_half_written(rig, false);
	cancel_half_written(rig, true);
}

/* The peer may have had it, so FI_ECANCELED would be no truer than a success. */
CHECK_CASE(a_send_that_has_left_is_interrupted, .no_thread = true, CANCELS)
{
	char buf[100];
	struct send send;
	pid_t pid;

	rig_warm_up(rig);
	pid = stop_rank_1(rig);
	if (!rig->rank) {
		send_begin(rig, &send, sizeof(buf), 7, FI_DELIVERY_COMPLETE);
		rig_idle(rig, 0.005);
		require_equal(send_cancel(rig, &send), FI_EINTR);
		require(strstr(send.op.cause, "may receive"));
		send_unmap(&send);
	}
	continue_rank_1(rig, pid);
	if (rig->rank) {
		require_equal(rig_recv(rig, buf, sizeof(buf), TAG), sizeof(buf));
		require_pattern(buf, sizeof(buf), 7);
	}
	require_clean_end(rig);
}

CHECK_CASE(a_claimed_message_fails_its_receive, CANCELS)
{
	char *buf = rig_alloc(rig, RENDEZVOUS_SIZE);
	struct op op = { 0 };
	struct send send;

	rig_warm_up(rig);
	if (rig->rank) {
		rig_await_arrival(rig, TAG);
		require_ok(rig_trecvmsg(rig, NULL, 0, TAG, &op, FI_PEEK | FI_CLAIM));
		await(rig, &op, 0);
	} else {
		send_begin(rig, &send, RENDEZVOUS_SIZE, 7, 0);
	}
	rig_meet(rig);
	if (!rig->rank)
		require_equal(send_cancel(rig, &send), FI_ECANCELED);
	catch_up(rig);
	if (rig->rank) {
		op.done = false;
		require_ok(rig_trecvmsg(rig, buf, RENDEZVOUS_SIZE, TAG, &op, FI_CLAIM));
		await(rig, &op, FI_ENODATA);
	}
	require_clean_end(rig);
}

CHECK_CASE(a_multi_receive_buffer_goes_on, .no_thread = true, CANCELS, .caps = FI_MULTI_RECV,
	   .untagged = true, .reliable = true)
{
	char *buf = rig_alloc(rig, RENDEZVOUS_SIZE + 100);
	struct op op = { 0 };
	struct send send;
	pid_t pid;

	rig_warm_up(rig);
	if (rig->rank)
		require_ok(rig_trecvmsg(rig, buf, RENDEZVOUS_SIZE + 100, 0, &op, FI_MULTI_RECV));
	pid = stop_rank_1(rig);
	if (!rig->rank) {
		send_begin(rig, &send, RENDEZVOUS_SIZE, 7, 0);
		rig_idle(rig, 0.005);
		require_equal(send_cancel(rig, &send), FI_ECANCELED);
	}
	continue_rank_1(rig, pid);
	if (rig->rank) {
		await(rig, &op, FI_ENODATA);
		require(!(op.result.flags & FI_MULTI_RECV));
		op.done = false;
	}
	rig_meet(rig);
	if (!rig->rank) {
		rig_send(rig, rig_pattern(rig, 100, 8), 100, 0);
		return;
	}
	await(rig, &op, 0);
	require(op.result.flags & FI_MULTI_RECV);
	require_pattern(op.result.buf, 100, 8);
}

CHECK_CASE(a_send_to_the_endpoint_itself, CANCELS, .ranks = 1)
{
	char *buf = rig_alloc(rig, RENDEZVOUS_SIZE);
	struct op op = { 0 };
	struct send send;

	rig->peer = rig->addrs[0];
	for (uint64_t seed = 0; seed < 2; seed++) {
		send_begin(rig, &send, RENDEZVOUS_SIZE, seed, 0);
		rig_await_arrival(rig, TAG);
		if (seed)
			break;
		require_equal(send_cancel(rig, &send), FI_ECANCELED);
		rig_idle(rig, 0.005);
	}
	require_ok(rig_trecvmsg(rig, buf, RENDEZVOUS_SIZE, TAG, &op, 0));
	await(rig, &op, 0);
	require_pattern(buf, RENDEZVOUS_SIZE, 1);
	require_equal(send_cancel(rig, &send), 0);
}

CHECK_CASE(it_holds_up_no_close, CANCELS, .types = ON_RDM, .seconds = 8)
{
	struct send send;
	pid_t pid;

	rig_warm_up(rig);
	pid = stop_rank_1(rig);
	if (!rig->rank) {
		send_begin(rig, &send, LONG_SIZE, 7, 0);
		require_equal(send_cancel(rig, &send), FI_ECANCELED);
		rig_close_endpoint(rig);
	}
	continue_rank_1(rig, pid);
}

/* Rank 0 cancels at a random moment, at which with @victim it has stopped rank 1. */
static int send_and_race(struct rig *rig, size_t len, uint64_t seed, pid_t victim, double delay)
{
	struct send send;
	int err;

	send_begin(rig, &send, len, seed, seed % 3 ? 0 : FI_DELIVERY_COMPLETE);
	for (double end = tool_now() + delay; tool_now() < end && !send.op.done;)
		rig_poll(rig);
	if (victim)
		require_ok(kill(victim, SIGSTOP));
	err = send_cancel(rig, &send);
	if (victim)
		require_ok(kill(victim, SIGCONT));
	rig_send(rig, NULL, 0, LAST_TAG);
	rig_tell(rig, 1, (uint64_t)err);
	rig_meet(rig);
	send_unmap(&send);
	return err;
}

static void receive_and_judge(struct rig *rig, char *buf, size_t len, uint64_t seed)
{
	struct op op = { 0 };
	uint64_t sent;
	int err;

	require_ok(rig_trecvmsg(rig, buf, len, TAG, &op, 0));
	rig_recv(rig, NULL, 0, LAST_TAG);
	while (!rig_has_news(rig, 0))
		rig_poll(rig);
	require(rig_hear(rig, 0, &sent));
	require_ok(fi_cancel(&rig->ep->fid, &op)); /* If the message has never matched it. */
	err = rig_wait(rig, &op);
	require(!sent || sent == FI_ECANCELED || sent == FI_EINTR);
	require(err ? sent && (err == FI_ENODATA || err == FI_ECANCELED) : sent != FI_ECANCELED);
	if (err)
		require_no_scribble(buf, len);
	else
		require_pattern(buf, len, seed);
	rig_meet(rig);
}

/* The delay follows the outcomes, so that the cancels gather where the transfer ends. */
static void race(struct rig *rig, bool stops)
{
	const size_t lens[] = { 20 * KIB, 100 * KIB, 300 * KIB, 2 * MIB + 1 };
	uint64_t pid = (uint64_t)getpid(), cancelled = 0;
	double delays[COUNT(lens)] = { 0 };
	char *buf = rig_alloc(rig, 2 * MIB + 1);

	if (stops && strstr(rig->provider, "verbs") && !rig_needs_acks(rig))
		check_skip("there, a send whose read has begun waits for the peer");
	if (stops && rig_is_gni(rig))
		check_skip("in the model of Aries, the peer's NIC would be stopped with it");
	grow_credit(rig);
	if (rig->rank)
		rig_tell(rig, 0, pid);
	else
		require(rig_hear(rig, 1, &pid));
	for (uint64_t seed = 0; seed < (stops ? RACES / 3 : RACES); seed++) {
		size_t len = lens[seed % COUNT(lens)];
		double *delay = &delays[seed % COUNT(lens)];
		int err;

		if (rig->rank) {
			receive_and_judge(rig, buf, len, seed);
			continue;
		}
		err = send_and_race(rig, len, seed, stops ? (pid_t)pid : 0, *delay);
		*delay = err ? *delay * 1.5 + 20e-6 : *delay * (double)rig_draw(rig, 100) / 100;
		cancelled += err == FI_ECANCELED;
	}
	require(rig->rank || cancelled);
	require_clean_end(rig);
}

CHECK_CASE(both_ends_agree_in_a_race, CANCELS)
{
	race(rig, false);
}

CHECK_CASE(both_ends_agree_wherever_the_peer_is_stopped, CANCELS)
{
	race(rig, true);
}

CHECK_CASE(both_ends_agree_when_the_data_is_streamed, CANCELS, .provider = "shm",
	   .setting = "FI_SHM_DISABLE_CMA=1")
{
	race(rig, true);
}
