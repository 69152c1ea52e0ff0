/* SPDX-License-Identifier: BSD-2-Clause */
/* First contact between processes that compute for longer than the timeout. */
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "test/fabric/hard/hard.h"

#define BUSY .setting = "FI_WEFT_LINKS=tcp", .one_host = true, .weft_only = true
#define CALLERS 6

static void shorten_timeout(struct rig *rig)
{
	setenv("FI_WEFT_TIMEOUT_MS", "100", 1);
}

static void take_key(struct rig *rig)
{
	shorten_timeout(rig);
	setenv("FI_WEFT_AUTH_KEY", "a key for both", 1);
}

/* Rank 0 sends first. Those in @slow_ranks compute for longer than the timeout after each poll. */
static void meet_slowly(struct rig *rig, unsigned int slow_ranks)
{
	struct op op = { 0 };

	require_ok(rig->rank ? rig_trecvmsg(rig, NULL, 0, 1, &op, 0) :
			       rig_tsendmsg(rig, NULL, 0, 1, &op, 0));
	for (rig_poll(rig); !op.done; rig_poll(rig))
		usleep(slow_ranks >> rig->rank & 1 ? 120000 : 100);
	require_equal(op.result.err, 0);
}

CHECK_CASE(a_slow_caller_proves_its_key, BUSY, .types = ON_RDM, .adjust = take_key)
{
	meet_slowly(rig, 1);
}

CHECK_CASE(a_slow_callee_proves_its_key, BUSY, .types = ON_RDM, .adjust = take_key)
{
	meet_slowly(rig, 2);
}

static void shorten_queue(int listener)
{
	require_ok(listen(listener, 1));
}

CHECK_CASE(a_full_accept_queue_fails_nobody, .no_thread = true, BUSY, .types = ON_RDM,
	   .adjust = shorten_timeout)
{
	struct op ops[CALLERS] = { 0 };
	struct end ends[CALLERS];
	size_t done = 0;
	double start;

	if (rig_is_gni(rig))
		check_skip("Aries has no accept queue");
	rig_watch_log();
	if (rig->rank)
		for_each_listener(shorten_queue);
	rig_meet_quietly(rig);
	if (rig->rank) {
		usleep(600000);
		for (size_t i = 0; i < CALLERS; i++)
			rig_recv(rig, NULL, 0, 1);
		return;
	}
	for (size_t i = 0; i < CALLERS; i++) {
		ends[i] = end_open(rig);
		require_ok(fi_tsend(ends[i].ep, NULL, 0, NULL, rig->peer, 1, &ops[i]));
	}
	start = tool_now();
	for (size_t i = 0; done < CALLERS; i = (i + 1) % CALLERS) {
		done += rig_read(rig, ends[i].cq, 0) != -FI_EAGAIN;
		require_equal(ops[i].result.err, 0);
		if (!i && tool_now() < start + 0.4) /* At first the callers are slow too. */
			usleep(60000);
	}
	if (!rig_is_local(rig) && !(rig_needs_acks(rig) && strcmp(rig_link(rig), "rxd") != 0))
		require_said("its host answers");
	for (size_t i = 0; i < CALLERS; i++)
		end_close(&ends[i]);
}

CHECK_CASE(a_full_accept_queue_fails_no_connect, .no_thread = true, BUSY, .types = ON_MSG,
	   .no_endpoint = true, .adjust = shorten_timeout)
{
	int fds[2] = { -1, -1 };

	rig_watch_log();
	if (rig->rank)
		for_each_listener(shorten_queue);
	rig_meet_quietly(rig);
	for (size_t i = 0; !rig->rank && i < COUNT(fds); i++)
		fds[i] = connect_plainly(rig);
	rig_meet_quietly(rig);
	if (rig->rank)
		usleep(500000);
	rig_open_endpoint(rig, rig->info);
	if (!rig->rank) {
		require_ok(fi_connect(rig->ep, rig->names[1], "data", 4));
		rig_expect(rig, FI_CONNECTED, &rig->ep->fid);
	} else {
		struct event request = rig_expect(rig, FI_CONNREQ, NULL);

		require(request.len >= 4 && !memcmp(request.data, "data", 4));
		rig_close_endpoint(rig);
		rig_open_endpoint(rig, request.info);
		require_ok(fi_accept(rig->ep, NULL, 0));
		rig_expect(rig, FI_CONNECTED, &rig->ep->fid);
		fi_freeinfo(request.info);
	}
	rig_ping_pong(rig, 8, 1);
	for (size_t i = 0; !rig->rank && i < COUNT(fds); i++)
		close(fds[i]);
}

/* Silent ones fill the room for those that are overdue, and then the real caller stalls too. */
CHECK_CASE(overdue_channels_are_bounded, BUSY, .types = ON_RDM, .adjust = take_key)
{
	const size_t limit = 160, silent = 50;
	size_t before = rig_count_entries("/proc/self/fd");
	int *fds = rig_alloc(rig, silent * sizeof(*fds));

	if (strcmp(rig->provider, "tcp") != 0)
		check_skip("it needs a plain socket to reach the engine");
	if (rig->rank)
		require_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit, limit }));
	for (size_t i = 0; !rig->rank && i < silent; i++)
		fds[i] = connect_plainly(rig);
	rig_meet(rig);
	rig_idle(rig, 0.2);
	require(!rig->rank || rig_count_entries("/proc/self/fd") <= before + limit / 8);
	rig_meet(rig);
	meet_slowly(rig, 1);
	for (size_t i = 0; !rig->rank && i < silent; i++)
		close(fds[i]);
}
