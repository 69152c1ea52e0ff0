/* SPDX-License-Identifier: BSD-2-Clause */
/* Connections whose sockets are reset while both ranks live. */
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "test/fabric/hard/hard.h"

#define ROUNDS 40
#define RESUME_CASE(function, ...)                                                      \
	TRANSFER_CASE(function, .adjust = need_tcp, .types = ON_RDM, .weft_only = true, \
		      .one_host = true, .setting = "FI_WEFT_LINKS=tcp", __VA_ARGS__)

static const size_t sizes[] = { 8, 600, 20 * KIB, 200 * KIB, RENDEZVOUS_SIZE };

static struct request *start(struct rig *rig, struct request *request)
{
	request->op = (struct op){ 0 };
	return request_post(rig, request);
}

/* Wait for a request, and reset the sockets after a few of the polls. */
static void await_amid_resets(struct rig *rig, struct request *request)
{
	for (int polls = 0; !request->op.done; polls++) {
		if (polls < 20 && !rig_draw(rig, 8))
			reset_connections();
		rig_poll(rig);
	}
	request_await(rig, request);
}

static void trade_messages(struct rig *rig, struct request *send, struct request *recv, size_t len,
			   uint64_t seed)
{
	send->local.iov[0].iov_len = recv->local.iov[0].iov_len = len;
	tool_pattern_fill(send->local.iov[0].iov_base, len, seed + (uint64_t)rig->rank);
	start(rig, recv);
	start(rig, send);
	await_amid_resets(rig, send);
	memset(send->local.iov[0].iov_base, 0, len); /* A replay must not need it any more. */
	await_amid_resets(rig, recv);
	require_equal(recv->op.result.len, len);
	require_pattern(recv->local.iov[0].iov_base, len, seed + (uint64_t)peer_rank(rig));
}

RESUME_CASE(every_operation_takes_effect_once, .caps = ONE_SIDED)
{
	struct window counter = window_open(rig, WORD, REMOTE_ACCESS);
	struct window window = window_open(rig, RENDEZVOUS_SIZE, REMOTE_ACCESS);
	struct request *add = request_word(rig, FETCH, 1, counter.peer);
	char *out = local_alloc(rig, RENDEZVOUS_SIZE), *in = local_alloc(rig, RENDEZVOUS_SIZE);
	struct request *send = request_new(rig, SEND, out, RENDEZVOUS_SIZE, NOWHERE);
	struct request *recv = request_new(rig, RECV, in, RENDEZVOUS_SIZE, NOWHERE);

	for (uint64_t round = 0; round < ROUNDS; round++) {
		size_t len = sizes[round % COUNT(sizes)];

		trade_messages(rig, send, recv, len, 2 * round);
		await_amid_resets(rig, start(rig, add));
		require_equal(*words(&add->result), round);
		reset_connections();
		tool_pattern_fill(out, len, round);
		await_amid_resets(rig, start(rig, request_new(rig, WRITE, out, len, window.peer)));
		await_amid_resets(rig, start(rig, request_new(rig, READ, in, len, window.peer)));
		require_pattern(in, len, round);
	}
	rig_meet(rig);
	require_equal(*(uint64_t *)counter.bytes, ROUNDS);
	require(rig_stat(rig, "connections.resumed") >= ROUNDS / 2);
}

RESUME_CASE(a_reset_when_idle_spares_a_directed_receive, .caps = FI_DIRECTED_RECV)
{
	uint64_t *word = local_alloc(rig, WORD);
	struct op op = { 0 };

	rig_warm_up(rig);
	if (!rig->rank)
		post(rig, fi_recv(rig->ep, word, WORD, local_desc(word), rig->peer, &op));
	rig_meet(rig);
	if (rig->rank)
		require(reset_connections());
	eventually(rig, rig_stat(rig, "connections.resumed"));
	require(!op.done);
	rig_meet(rig);
	if (rig->rank)
		rig_send(rig, &(uint64_t){ 7 }, WORD, 0);
	else
		await(rig, &op, 0);
	require_equal(*word, rig->rank ? 0 : 7);
}

/* The reset drops the message in the receiver's kernel, which has acknowledged it. */
RESUME_CASE(a_close_delivers_what_a_reset_has_dropped, .no_thread = true)
{
	const size_t len = 8 * KIB;
	char *bytes = local_pattern(rig, len, (uint64_t)rig->rank);

	rig_warm_up(rig);
	rig_meet(rig);
	rig_meet_quietly(rig);
	if (rig->rank)
		rig_send(rig, bytes, len, 0);
	rig_meet_quietly(rig);
	if (!rig->rank)
		require(reset_connections());
	rig_meet_quietly(rig);
	if (rig->rank) {
		rig_close_endpoint(rig);
		return;
	}
	require_equal(rig_recv(rig, bytes, len, 0), len);
	require_pattern(bytes, len, 1);
	require(rig_stat(rig, "connections.resumed"));
}

/* If the sender were gone, its kernel would answer any write by dropping what it still holds. */
RESUME_CASE(exit_waits_for_what_its_socket_holds, .no_thread = true)
{
	const uint64_t count = 24;
	char *bytes = local_alloc(rig, KIB);

	if (SANITIZED || strchr(rig->provider, '_'))
		check_skip("it is for the tcp link, and leaves objects open");
	if (!rig->rank)
		narrow_listeners();
	rig_meet_quietly(rig);
	if (rig->rank) /* It is to be rank 0 that accepts. */
		rig_send(rig, NULL, 0, 0);
	else
		rig_recv(rig, NULL, 0, 0);
	settle(rig);
	rig_meet_quietly(rig);
	for (uint64_t i = 0; rig->rank && i < count; i++) {
		tool_pattern_fill(bytes, KIB, i);
		rig_send(rig, bytes, KIB, 0);
	}
	rig_meet_quietly(rig);
	if (rig->rank)
		exit(0);
	usleep(20000);
	require_ok(fi_inject(rig->ep, NULL, 0, rig->peer));
	for (uint64_t i = 0; i < count; i++) {
		struct request *recv =
			request_post(rig, request_new(rig, RECV, bytes, KIB, NOWHERE));

		eventually(rig, recv->op.done);
		require_pattern(bytes, KIB, i);
	}
}

/* MPIs register all memory, and free a window once its readers have said by another way that they
 * are done. */
RESUME_CASE(memory_that_was_read_may_go_before_its_region, .caps = FI_RMA, .no_thread = true)
{
	const size_t len = 200 * KIB;
	char *bytes = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct window window = window_over(rig, bytes, len, REMOTE_ACCESS);
	char *copy = local_alloc(rig, len);

	if (strchr(rig->provider, '_'))
		check_skip("it is for the tcp link alone");
	tool_pattern_fill(bytes, len, 1);
	rig_warm_up(rig);
	rig_meet(rig);
	if (rig->rank) {
		request_run(rig, request_new(rig, READ, copy, len, window.peer));
		require_pattern(copy, len, 1);
		rig_tell(rig, 0, 0);
		rig_meet_quietly(rig);
		return;
	}
	while (!rig_stat(rig, "tcp.received.read.bytes"))
		rig_poll(rig);
	while (poll(&(struct pollfd){ rig->sides[1], POLLIN, 0 }, 1, 100) != 1)
		rig_poll(rig);
	require(rig_hear(rig, 1, NULL));
	require_ok(munmap(bytes, len));
	rig_idle(rig, QUIET_SECONDS);
	region_close(rig, window.mr);
	rig_meet_quietly(rig);
}
