/* SPDX-License-Identifier: BSD-2-Clause */
/* A peer's packets vanish, as when its host loses power. Each wait ends at the deadline. */
#include <linux/filter.h>
#include <sys/socket.h>
#include <unistd.h>

#include "test/fabric/hard/hard.h"

#define SILENT                                                                         \
	.setting = "FI_WEFT_LINKS=tcp", .adjust = shorten_deadlines, .one_host = true, \
	.weft_only = true, .seconds = 15

static void shorten_deadlines(struct rig *rig)
{
	setenv("FI_WEFT_TIMEOUT_MS", "200", 1);
	setenv("FI_OFI_RXD_TIMEOUT_MS", "500", 1);
	setenv("FI_WEFT_LINGER_MS", "50", 1);
}

static void drop_all_input(void)
{
	struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
	struct sock_fprog program = { 1, &drop };
	size_t found = 0;

	for (int fd = 3; fd < 256; fd++) {
		int family = 0;

		getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){ sizeof(family) });
		if (family != AF_INET && family != AF_INET6)
			continue;
		if (setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program)))
			check_skip("this host does not let a socket drop its packets");
		/* Or its own kernel would give up first, and say so. */
		require_ok(setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 0 }, sizeof(int)));
		found++;
	}
	if (!found)
		check_skip("it has no network sockets");
}

/* Only rank 0 returns. Rank 1 makes no further call, and lives until it is told. */
static void silence_rank_1(struct rig *rig)
{
	rig_meet_quietly(rig);
	if (rig->rank)
		drop_all_input();
	rig_meet_quietly(rig);
	if (rig->rank) {
		rig_hear(rig, 0, NULL);
		check_die();
	}
}

/* The end of a connection under a layer has no cause, so there the error may be either. */
static void require_timeout(const struct rig *rig, int err)
{
	if (err != FI_ECONNRESET || !rig_needs_credit(rig))
		require_equal(err, FI_ETIMEDOUT);
}

static void await_timeout(struct rig *rig, struct op *op)
{
	require_timeout(rig, rig_wait(rig, op));
	require(strstr(op->cause, "peer fi_"));
	rig_tell(rig, 1, 0);
}

CHECK_CASE(a_first_send_times_out, SILENT, .types = ON_RDM, .wait_obj = FI_WAIT_UNSPEC)
{
	struct op op = { 0 };

	silence_rank_1(rig);
	require_ok(rig_tsendmsg(rig, NULL, 0, 1, &op, 0));
	await_timeout(rig, &op);
}

/* The caller only spins, and reads no queue. */
CHECK_CASE(a_first_inject_is_not_put_off_for_ever, SILENT, .types = ON_RDM)
{
	ssize_t ret;

	silence_rank_1(rig);
	while ((ret = fi_tinject(rig->ep, NULL, 0, rig->peer, 1)) == -FI_EAGAIN)
		usleep(100);
	require_equal(ret, -FI_ETIMEDOUT);
	rig_tell(rig, 1, 0);
}

CHECK_CASE(later_injects_are_not_put_off_for_ever, SILENT)
{
	ssize_t ret;

	rig_warm_up(rig);
	silence_rank_1(rig);
	while (!(ret = fi_tinject(rig->ep, NULL, 0, rig->peer, 1)) || ret == -FI_EAGAIN)
		if (ret)
			usleep(100);
	if (rig->av || ret != -FI_ENOTCONN)
		require_timeout(rig, (int)-ret);
	rig_tell(rig, 1, 0);
}

CHECK_CASE(a_call_times_out, SILENT, .types = ON_MSG, .no_endpoint = true)
{
	struct event event;

	silence_rank_1(rig);
	rig_open_endpoint(rig, rig->info);
	require_ok(fi_connect(rig->ep, rig->names[1], NULL, 0));
	while (!rig_next_event(rig, &event, -1))
		;
	require_equal(event.err, FI_ETIMEDOUT);
	rig_tell(rig, 1, 0);
}

TRANSFER_CASE(transfers_under_way_time_out, SILENT, .caps = ONE_SIDED, .wait_obj = FI_WAIT_UNSPEC)
{
	static const enum verb verbs[] = { SEND, READ, FETCH, WRITE };
	struct window window = window_open(rig, RENDEZVOUS_SIZE, REMOTE_ACCESS);
	struct request *requests[COUNT(verbs)];

	rig_warm_up(rig);
	silence_rank_1(rig);
	for (size_t i = 0; i < COUNT(verbs); i++) {
		size_t len = verbs[i] == FETCH ? WORD : window.len;

		requests[i] = request_new(rig, verbs[i], local_alloc(rig, len), len, window.peer);
		request_post(rig, requests[i]);
	}
	for (size_t i = 1; i < COUNT(verbs); i++)
		require_timeout(rig, rig_wait(rig, &requests[i]->op));
	await_timeout(rig, &requests[0]->op);
}

/* Its host has acknowledged all that was sent, so only a probe can tell. */
CHECK_CASE(an_idle_wait_times_out, SILENT, .rdm_caps = FI_DIRECTED_RECV, .wait_obj = FI_WAIT_UNSPEC)
{
	struct op offered = { 0 }, directed = { 0 };

	rig_warm_up(rig);
	if (!rig->rank) {
		post(rig, fi_trecv(rig->ep, NULL, 0, NULL, rig->peer, 1, 0, &directed));
		require_ok(rig_tsendmsg(rig, rig_alloc(rig, MIB), MIB, 1, &offered, 0));
	}
	rig_idle(rig, 0.1);
	silence_rank_1(rig);
	require(rig_wait(rig, &directed));
	await_timeout(rig, &offered);
}

CHECK_CASE(a_close_does_not_wait_for_ever, SILENT)
{
	rig_warm_up(rig);
	silence_rank_1(rig);
	post(rig, fi_tinject(rig->ep, NULL, 0, rig->peer, 1));
	rig_close_endpoint(rig);
	rig_tell(rig, 1, 0);
}
