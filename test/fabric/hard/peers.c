/* SPDX-License-Identifier: BSD-2-Clause */
/* Further peers: endpoints within a rank, and processes that take a rank's place in turn. */
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/fabric/hard/hard.h"

#define END_TAG 0xe0d

struct end end_open(struct rig *rig)
{
	struct end end = { .cq = rig_new_cq(rig, FI_WAIT_NONE) };

	end.ep = rig_new_endpoint(rig, rig->info, end.cq);
	require_ok(fi_enable(end.ep));
	require_ok(fi_getname(&end.ep->fid, end.name, &(size_t){ ADDR_ROOM }));
	return end;
}

void end_close(struct end *end)
{
	require_closed(end->ep);
	require_closed(end->cq);
}

void end_calls(struct rig *rig, const struct end *end, fi_addr_t own)
{
	struct op send = { 0 }, receive = { 0 };
	ssize_t ret = -FI_EAGAIN;

	require_ok(rig_trecvmsg(rig, NULL, 0, END_TAG, &receive, 0));
	for (double give_up = tool_now() + PATIENCE * rig->slowness; !send.done || !receive.done;) {
		if (ret == -FI_EAGAIN)
			ret = fi_tsend(end->ep, NULL, 0, NULL, own, END_TAG, &send);
		require(!ret || ret == -FI_EAGAIN);
		if (tool_now() > give_up)
			check_fail(__FILE__, __LINE__, "a sound peer's message does not arrive");
		rig_poll(rig);
		if (!send.done || !receive.done)
			rig_read(rig, end->cq, 0);
	}
	require(!send.result.err && !receive.result.err);
}

void need_descriptors(size_t count)
{
	struct rlimit limit;

	require_ok(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = limit.rlim_max;
	if (limit.rlim_max < count || setrlimit(RLIMIT_NOFILE, &limit))
		check_skip("it needs ulimit -n to allow %zu descriptors", count);
}

void become_process_1(struct rig *rig)
{
	int status;
	pid_t pid;

	if (unshare(CLONE_NEWPID))
		check_skip("this user may not make a PID namespace");
	pid = fork();
	require(pid >= 0);
	if (!pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		return;
	}
	if (rig->ranks > 1)
		close(rig->sides[!rig->rank]);
	require_equal(waitpid(pid, &status, 0), pid);
	require_equal(status, 0);
	_exit(0);
}

static _Noreturn void live(const struct rig *parent, void (*life)(struct rig *rig, size_t number),
			   size_t number)
{
	struct rig rig = { .check = parent->check,
			   .provider = parent->provider,
			   .type = parent->type,
			   .rank = 1,
			   .ranks = 2,
			   .apart = parent->apart,
			   .slowness = parent->slowness,
			   .sides = { parent->sides[0] } };

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	rig_open(&rig);
	life(&rig, number);
	life_end();
}

void life_run(struct rig *rig, void (*life)(struct rig *rig, size_t number), size_t number)
{
	int status;
	pid_t pid;

	if (!rig->rank) { /* This answers the other's rig_open(). */
		if (rig->type == FI_EP_MSG)
			rig_swap_names(rig, NULL);
		rig_meet_quietly(rig);
		life(rig, number);
		return;
	}
	pid = fork();
	require(pid >= 0);
	if (!pid)
		live(rig, life, number);
	require_equal(waitpid(pid, &status, 0), pid);
	require_equal(status, SIGKILL);
	rig_tell(rig, 0, 0);
}

void life_join(struct rig *rig)
{
	if (rig->type == FI_EP_MSG) {
		if (rig->ep)
			rig_close_endpoint(rig);
		rig_connect(rig);
		return;
	}
	if (!rig->ep)
		rig_open_endpoint(rig, rig->info);
	rig_swap_names(rig, &rig->ep->fid);
	rig_insert(rig, !rig->rank);
	rig_meet_quietly(rig);
}

void life_end(void)
{
	raise(SIGKILL);
	abort();
}

void life_await_end(struct rig *rig)
{
	require(rig_hear(rig, 1, NULL));
}
