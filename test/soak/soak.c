/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The supervisor. Each second it stops or kills a worker. The first half are only ever stopped, and
 * in pauses, when all work has ended, they must use no more than they did in the first.
 */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/soak/soak.h"

#define SURVIVORS (WORKERS / 2)
#define SECONDS_PER_PAUSE 60

/*
 * A peer's ring and the further parts of its pool are mapped when traffic first needs them. Pools
 * keep some of what is freed, and that keeps parts of pages.
 */
static const size_t slack[USAGES] = {
	[MAPPINGS] = (size_t)4 * WORKERS, [HEAP] = MIB, [RESIDENT] = 4 * MIB
};
static const char *const usage_names[] = { "descriptors", "shared segments", "shared mappings",
					   "bytes of heap", "private resident bytes" };

static struct board *board;
static pid_t pids[WORKERS];
static size_t first_usage[SURVIVORS][USAGES];
static unsigned int pauses, kills, stops;

static void nap(size_t milliseconds)
{
	int status;
	pid_t pid;

	usleep((useconds_t)milliseconds * 1000);
	pid = waitpid(-1, &status, WNOHANG);
	if (pid)
		check_fail(__FILE__, __LINE__, "process %d ended with status %#x", pid, status);
}

static void start(const struct rig *rig, int index)
{
	struct place *place = &board->places[index];

	pids[index] = fork();
	require(pids[index] >= 0);
	if (!pids[index]) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		soak_work(rig, board, index);
	}
	for (double end = tool_now() + DEADLINE; place->named != place->life; nap(1))
		require(tool_now() < end);
}

/* Some are killed at work, and some once work for them has piled up. */
static void strike(struct rig *rig, unsigned int second)
{
	bool fatal = second % 3;
	int index = (int)(fatal ? SURVIVORS + kills % SURVIVORS : rig_draw(rig, WORKERS));

	board->victim = index;
	nap(15 + rig_draw(rig, 15));
	if (!fatal || rig_draw(rig, 2)) {
		require_ok(kill(pids[index], SIGSTOP));
		nap(rig_draw(rig, fatal ? 100 : 800));
	}
	if (fatal) {
		board->places[index].life++;
		require_ok(kill(pids[index], SIGKILL));
		require_equal(waitpid(pids[index], NULL, 0), pids[index]);
	} else {
		require_ok(kill(pids[index], SIGCONT));
	}
	board->victim = NOBODY;
	kills += fatal;
	stops += !fatal;
	if (fatal) {
		nap(rig_draw(rig, 2) * rig_draw(rig, 300));
		board->places[index].keeps_name = rig_draw(rig, 2);
		start(rig, index);
	}
}

/* A worker may not yet have seen the end of a dead peer's connection, so this is asked again. */
static bool is_flat(bool must_be)
{
	for (int i = 0; i < SURVIVORS && pauses > 1; i++) {
		for (int kind = 0; kind < (SANITIZED ? HEAP : USAGES); kind++) {
			size_t now = board->places[i].usage[kind], first = first_usage[i][kind];

			if (now > first + slack[kind] && must_be)
				check_fail(__FILE__, __LINE__, "worker %d grew from %zu to %zu %s",
					   i, first, now, usage_names[kind]);
			if (now > first + slack[kind])
				return false;
		}
	}
	return true;
}

static void pause_all(unsigned int second)
{
	double end = tool_now() + 2 * DEADLINE;
	size_t sums[USAGES] = { 0 };

	board->pause = ++pauses;
	for (int i = 0; i < WORKERS; i++)
		for (; board->places[i].settled != pauses; nap(10))
			require(tool_now() < end);
	for (end = tool_now() + 5; !is_flat(tool_now() > end);)
		nap(10);
	for (int i = 0; i < SURVIVORS; i++) {
		for (int kind = 0; kind < USAGES; kind++) {
			sums[kind] += board->places[i].usage[kind];
			if (pauses == 1)
				first_usage[i][kind] = board->places[i].usage[kind];
		}
	}
	printf("# after %u s the survivors have", second);
	for (int kind = 0; kind < USAGES; kind++)
		printf("%s %zu %s", kind ? "," : "", sums[kind], usage_names[kind]);
	puts("");
	fflush(stdout);
}

static void finish(void)
{
	uint64_t sums[TALLIES] = { 0 };
	int status;

	board->over = true;
	for (int i = 0; i < WORKERS; i++) {
		require_equal(waitpid(pids[i], &status, 0), pids[i]);
		require_ok(status);
		for (int kind = 0; kind < TALLIES; kind++)
			sums[kind] += board->places[i].tallies[kind];
	}
	printf("# %u kills, %u stops; %" PRIu64 " messages, %" PRIu64 " reads and writes, %" PRIu64
	       " atomics, %" PRIu64 " MiB; %" PRIu64 " operations failed with their peer\n",
	       kills, stops, sums[MESSAGES], sums[ACCESSES], sums[ATOMICS], sums[BYTES] / MIB,
	       sums[FAILURES]);
	for (int kind = 0; kind < TALLIES; kind++)
		require(sums[kind]);
}

static void soak(struct rig *rig)
{
	unsigned int seconds = (unsigned int)rig->check->variant;

	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	require(board != MAP_FAILED);
	board->victim = NOBODY;
	for (int i = 0; i < WORKERS; i++)
		board->places[i].life = 1;
	for (int i = 0; i < WORKERS; i++)
		start(rig, i);
	nap(500);
	for (unsigned int second = 0; second < seconds; second++) {
		double end;

		if (second % SECONDS_PER_PAUSE == 0)
			pause_all(second);
		board->pause = 0;
		end = tool_now() + 1;
		strike(rig, second);
		while (tool_now() < end)
			nap(10);
	}
	pause_all(seconds);
	finish();
}

#define SOAK(name, length)                                                                        \
	CHECK_CASE(name, .variant = (length), .seconds = 2 * (length) + 4 * DEADLINE, .ranks = 1, \
		   .no_endpoint = true, .types = ON_RDM, .weft_only = true,                       \
		   .caps = FI_RMA | FI_ATOMIC, .wait_obj = FI_WAIT_UNSPEC, .cq_size = 16)         \
	{                                                                                         \
		soak(rig);                                                                        \
	}

SOAK(briefly, 7)
SOAK(for_a_minute, 60)
SOAK(for_half_an_hour, 1800)
