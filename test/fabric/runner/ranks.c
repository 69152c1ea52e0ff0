/* SPDX-License-Identifier: BSD-2-Clause */
/* One run of a case: start this host's ranks, watch them under a deadline, and judge their ends. */
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/fabric/runner/runner.h"

struct run {
	const struct job *job;
	int count;
	int sides[RANKS_MAX][RANKS_MAX]; /* [a][b] is a's socket to b, if a is on this host. */
	pid_t pids[RANKS_MAX];		 /* 0 once it has ended. */
	struct outcome crash;
};

static void join_ranks(struct run *run, int a, int b)
{
	int fds[2];

	if (remote_has_rank(a) != remote_has_rank(b)) {
		*(remote_has_rank(a) ? &run->sides[b][a] : &run->sides[a][b]) = remote_new_side();
	} else if (!remote_has_rank(a)) {
		if (socketpair(AF_UNIX, SOCK_STREAM, 0, fds))
			tool_die("socketpair: %s", strerror(errno));
		run->sides[a][b] = fds[0];
		run->sides[b][a] = fds[1];
	}
}

/* A socket must end when its rank does, so nobody else may hold it. */
static void close_sides_but(const struct run *run, int rank)
{
	for (int a = 0; a < run->count; a++)
		for (int b = 0; b < run->count; b++)
			if (a != b && a != rank && !remote_has_rank(a))
				close(run->sides[a][b]);
}

static bool on_kit, on_weft;

bool check_on_kit(void)
{
	return on_kit;
}

bool check_on_weft(void)
{
	return on_weft;
}

static _Noreturn void be_rank(const struct run *run, int rank)
{
	const struct check_case *check = run->job->check;
	struct rig rig = { .check = check,
			   .provider = run->job->target.provider,
			   .type = run->job->target.type,
			   .rank = rank,
			   .ranks = run->count,
			   .slowness = run->job->timeout_scale > 1 ? run->job->timeout_scale : 1,
			   .apart = remote_exists() && run->count > 1 };

	verdict_become_rank(rank);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	close_sides_but(run, rank);
	memcpy(rig.sides, run->sides[rank], sizeof(rig.sides));
	if (run->job->namespaces)
		namespaces_enter(&rig, run->job->namespaces);
	on_kit = catalog_is_wefts(rig.provider);
	on_weft = on_kit && (rig.type != FI_EP_MSG || catalog_connects_with_tags(rig.provider));
	if (check->weft_only && on_kit && !on_weft)
		check_skip("this is a promise of Weft's engine, which the endpoint is not on");
	if ((check->weft_only || check->kit_only) && !on_kit &&
	    !(check->portable && run->job->promises))
		check_skip("this is a promise of Weft's, not of the API");
	if (check->one_host && rig.apart)
		check_skip("its ranks must be on one host");
	if (check->no_thread && run->job->namespaces & CLONE_NEWNET)
		check_skip("it needs ranks with no thread, which cannot meet from other networks");
	if (check->setting)
		putenv((char *)check->setting);
	if (check->no_thread)
		setenv("FI_WEFT_PROGRESS_THREAD", "no", 1);
	rig_open(&rig);
	check->run(&rig);
	rig_close(&rig);
	exit(0);
}

static void start(struct run *run)
{
	for (int a = 0; a < run->count; a++)
		for (int b = 0; b < a; b++)
			join_ranks(run, a, b);
	verdict_reset();
	fflush(NULL);
	for (int rank = 0; rank < run->count; rank++) {
		if (remote_has_rank(rank))
			continue;
		run->pids[rank] = fork();
		if (run->pids[rank] < 0)
			tool_die("fork: %s", strerror(errno));
		if (!run->pids[rank])
			be_rank(run, rank);
	}
	close_sides_but(run, -1);
}

/* Return whether the rank has ended. With @force it is made to. */
static bool reap(struct run *run, int rank, bool force)
{
	pid_t pid = run->pids[rank];
	int status = 0;

	if (pid && force)
		kill(pid, SIGKILL);
	if (pid && waitpid(pid, &status, force ? 0 : WNOHANG) <= 0)
		return false;
	run->pids[rank] = 0;
	if (!status || verdict_explains_end(rank) || run->crash.verdict ||
	    (force && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL))
		return true;
	run->crash.verdict = FAIL;
	snprintf(run->crash.why, sizeof(run->crash.why), "rank %d: %s", rank,
		 WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it exited with an error");
	verdict_add_place(rank, &run->crash);
	return true;
}

/* Wait until all have ended or the case is decided. Return false if the deadline comes first. */
static bool watch(struct run *run, double seconds)
{
	for (double deadline = tool_now() + seconds;; usleep(1000)) {
		bool over = true;

		for (int rank = 0; rank < run->count; rank++)
			over &= reap(run, rank, false);
		if (over || run->crash.verdict || verdict_first().verdict || remote_has_given_up())
			return true;
		if (tool_now() > deadline)
			return false;
	}
}

struct outcome ranks_run(const struct job *job)
{
	struct run run = { .job = job, .count = job->check->ranks };
	double seconds = job->check->seconds * job->timeout_scale;
	struct outcome outcome = { .verdict = PASS };

	start(&run);
	if (!watch(&run, seconds)) {
		outcome.verdict = FAIL;
		snprintf(outcome.why, sizeof(outcome.why), "it hung: not over after %g s", seconds);
		for (int rank = 0; rank < run.count; rank++)
			verdict_add_place(rank, &outcome);
	} else {
		outcome = verdict_first(); /* Before the kills, which make the rest fail. */
	}
	for (int rank = 0; rank < run.count; rank++)
		reap(&run, rank, true);
	return remote_agree(run.crash.verdict && outcome.verdict != SKIP ? &run.crash : &outcome);
}
