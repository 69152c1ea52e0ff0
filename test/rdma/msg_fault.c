/* SPDX-License-Identifier: BSD-2-Clause */
/* Each fault gives a clear error on the right queue, and harms no other connection. */
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "test/rdma/device.h"
#include "test/rdma/msg.h"

#define LEN 1000

static void require_traffic(struct rig *rig, struct fid_ep *ep)
{
	struct op *receive = op_new(rig), *send = op_new(rig);

	require_ok(fi_recv(ep, NULL, 0, NULL, 0, receive));
	rig_meet(rig);
	require_ok(fi_send(ep, NULL, 0, NULL, 0, send));
	await(rig, send, 0);
	await(rig, receive, 0);
}

static void require_one_shutdown(struct rig *rig)
{
	struct event event;

	rig_expect(rig, FI_SHUTDOWN, &rig->ep->fid);
	require(!rig_next_event(rig, &event, 20));
	require_equal(fi_inject(rig->ep, NULL, 0, 0), -FI_ENOTCONN);
	require_equal(fi_recv(rig->ep, NULL, 0, NULL, 0, NULL), -FI_ENOTCONN);
}

VERBS_CASE(a_bad_key_ends_its_connection_alone)
{
	struct fid_ep *other = rig_join(rig, rig->cq, NULL, &rig->peer);
	struct window window = window_open(rig, WORD, REMOTE_ACCESS);
	struct request *good = request_word(rig, WRITE, 1, window.peer);
	struct request *bad = request_word(rig, WRITE, 2, window.peer);
	struct request *later = request_word(rig, WRITE, 3, window.peer);
	struct request *receive = expect_word(rig);

	bad->ranges[0].key ^= 0x5eed;
	good->flags = later->flags = FI_TRANSMIT_COMPLETE;
	bad->flags = FI_TRANSMIT_COMPLETE | FI_MORE;
	rig_meet(rig);
	if (!rig->rank) {
		request_run(rig, good);
		request_post(rig, bad);
		request_post(rig, later);
		require(rig_wait(rig, &bad->op) == FI_EACCES ||
			(is_iwarp(rig) && bad->op.result.err));
		require_cause(&bad->op, "refused");
		require_equal(bad->op.result.flags, FI_RMA | FI_WRITE);
		require(rig_wait(rig, &later->op) == FI_ECANCELED ||
			(is_iwarp(rig) && later->op.result.err));
	}
	await(rig, &receive->op, FI_ECANCELED);
	require_one_shutdown(rig);
	require_equal(*(uint64_t *)window.bytes, rig->rank);
	require_traffic(rig, other);
}

VERBS_CASE(a_short_receive_ends_its_connection_alone)
{
	struct fid_ep *other = rig_join(rig, rig->cq, NULL, &rig->peer);
	struct request *send = request_new(rig, SEND, local_alloc(rig, LEN), LEN, NOWHERE);

	if (rig->rank) {
		struct request *first = expect_word(rig), *second = expect_word(rig);

		await(rig, &first->op, FI_ETRUNC);
		require_cause(&first->op, "longer than its receive");
		await(rig, &second->op, FI_ECANCELED);
	} else {
		send->flags = FI_TRANSMIT_COMPLETE;
		require(rig_wait(rig, &request_post(rig, send)->op) > 0);
		require_cause(&send->op, "refused");
	}
	require_one_shutdown(rig);
	require_traffic(rig, other);
}

/* The survivor's other connection is to itself. */
VERBS_CASE(a_killed_peer_fails_all_that_is_outstanding, .wait_obj = FI_WAIT_FD)
{
	struct request *receive = expect_word(rig), *send = request_word(rig, SEND, 0, NOWHERE);
	struct op *in = op_new(rig);
	struct fid_ep *near, *far;
	struct event request;

	if (!rig->rank) {
		require(rig_hear(rig, 1, NULL));
		check_die();
	}
	near = rig_keep(rig, rig_new_endpoint(rig, rig->info, rig->cq));
	require_ok(fi_connect(near, rig->names[1], NULL, 0));
	request = rig_expect(rig, FI_CONNREQ, NULL);
	far = rig_keep(rig, rig_new_endpoint(rig, request.info, rig->cq));
	fi_freeinfo(request.info);
	require_ok(fi_accept(far, NULL, 0));
	rig_expect(rig, FI_CONNECTED, NULL);
	rig_expect(rig, FI_CONNECTED, NULL);
	request_run(rig, request_word(rig, SEND, 0, NOWHERE));
	if (!is_iwarp(rig)) /* It has no receive for this one, which is tried again and again. */
		request_post(rig, send);
	rig_tell(rig, 0, 0);
	await(rig, &receive->op, FI_ECANCELED);
	require_cause(&receive->op, "the peer has");
	require(is_iwarp(rig) || rig_wait(rig, &send->op) == FI_ECONNRESET ||
		send->op.result.err == FI_ETIMEDOUT);
	require_one_shutdown(rig);
	require_ok(fi_recv(far, NULL, 0, NULL, 0, in));
	require_ok(fi_inject(near, NULL, 0, 0));
	await(rig, in, 0);
}

static void hint_shared(struct fi_info *hints)
{
	hint_mr_modes(hints);
	hints->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	hints->rx_attr->size = 2048;
}

HINTED_CASE(shared_receives_outlast_a_connection, hint_shared, .provider = "verbs",
	    .kit_only = true, .types = ON_MSG, .no_endpoint = true)
{
	struct op *first = op_new(rig), *second = op_new(rig), *unused = op_new(rig);
	struct fid_ep *shared, *doomed;
	size_t posted = 2;

	require_ok(fi_srx_context(rig->domain, rig->info->rx_attr, &shared, NULL));
	rig_keep(rig, shared);
	doomed = rig_join(rig, rig->cq, &shared->fid, &rig->peer);
	rig->ep = rig_join(rig, rig->cq, &shared->fid, &rig->peer);
	require_ok(fi_recv(shared, NULL, 0, NULL, 0, first));
	require_ok(fi_recv(shared, NULL, 0, NULL, 0, second));
	while (!fi_recv(shared, NULL, 0, NULL, 0, unused))
		posted++;
	require_equal(posted, 2048);
	rig_meet(rig);
	require_ok(fi_inject(doomed, NULL, 0, 0));
	await(rig, first, 0);
	settle(rig);
	rig_watch_log();
	if (rig->rank)
		rig_drop(rig, doomed);
	else
		rig_expect(rig, FI_SHUTDOWN, &doomed->fid);
	require_equal(fi_recv(rig->ep, NULL, 0, NULL, 0, NULL), -FI_EOPNOTSUPP);
	require_logged("shared context"); /* And so no word of a flush that did not come. */
	rig_meet(rig);
	require_ok(fi_inject(rig->ep, NULL, 0, 0));
	await(rig, second, 0);
	require_equal(rig_stat(rig, "verbs.received.shared"), 2);
	rig_meet(rig);
	rig->ep = NULL;
}

static void require_failure(struct rig *rig, int err, const char *part)
{
	struct event event;

	while (!rig_next_event(rig, &event, -1))
		;
	require_equal(event.err, err);
	require(event.fid == &rig->ep->fid && strstr(event.data, part));
}

VERBS_CASE(nobody_listening_cancels_the_receives, .no_endpoint = true)
{
	struct request *receive;

	if (rig->rank) {
		require_closed(rig->pep);
		rig->pep = NULL;
	}
	rig_meet(rig);
	if (rig->rank)
		return;
	rig_open_endpoint(rig, rig->info);
	receive = expect_word(rig);
	require_ok(fi_connect(rig->ep, rig->names[1], NULL, 0));
	require_failure(rig, FI_ECONNREFUSED, "nobody listens");
	await(rig, &receive->op, FI_ECANCELED);
}

VERBS_CASE(a_listener_that_never_answers_times_out, .no_endpoint = true,
	   .setting = "FI_VERBS_CONNECT_TIMEOUT_MS=300")
{
	if (rig->rank)
		return;
	rig_open_endpoint(rig, rig->info);
	require_ok(fi_connect(rig->ep, rig->names[1], NULL, 0));
	require_failure(rig, FI_ETIMEDOUT, "FI_VERBS_CONNECT_TIMEOUT_MS");
}

VERBS_CASE(a_caller_that_computes_between_its_calls_connects, .no_endpoint = true,
	   .setting = "FI_VERBS_CONNECT_TIMEOUT_MS=700")
{
	struct event event;

	if (rig->rank) {
		rig_connect(rig);
		return;
	}
	rig_open_endpoint(rig, rig->info);
	require_ok(fi_connect(rig->ep, rig->names[1], NULL, 0));
	do
		usleep(800000);
	while (!rig_next_event(rig, &event, 0));
	require_ok(event.err);
	require_equal(event.kind, FI_CONNECTED);
}

/* The busy peer answers the probes by its device alone. */
VERBS_CASE(a_receive_outlasts_a_busy_peer_but_not_a_silent_one, .seconds = 20,
	   .setting = "FI_WEFT_TIMEOUT_MS=600", .wait_obj = FI_WAIT_UNSPEC, .no_thread = true)
{
	struct request *receive = rig->rank ? NULL : expect_word(rig);

	if (receive) {
		rig_idle(rig, 1);
		require(!receive->op.done);
	}
	rig_meet_quietly(rig);
	if (!receive) {
		lose_the_device();
		rig_hear(rig, 0, NULL);
		check_die();
	}
	await(rig, &receive->op, FI_ECANCELED);
	require(is_iwarp(rig) || strstr(receive->op.cause, "does not answer"));
	require_one_shutdown(rig);
	rig_tell(rig, 1, 0);
}

/* The limit binds only a process without CAP_IPC_LOCK, so this one gives its capabilities up. */
VERBS_CASE(a_refused_registration_names_the_limit, .ranks = 1, .no_endpoint = true)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct none[2] = { 0 };
	char *buf = rig_alloc(rig, MIB);
	struct fid_mr *mr;

	require_ok(syscall(SYS_capset, &header, none));
	require_ok(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 64 * KIB, 64 * KIB }));
	rig_watch_log();
	require_equal(fi_mr_reg(rig->domain, buf, MIB, FI_RECV, 0, 0, 0, &mr, NULL), -FI_ENOMEM);
	require_logged("locked-memory limit (ulimit -l, RLIMIT_MEMLOCK) is 64 KiB");
	region_open(rig, buf, KIB, FI_RECV);
}
