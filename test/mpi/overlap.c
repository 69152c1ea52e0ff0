/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * overlap ROUNDS STEP...: a rank waits for a transfer, while the next rank makes no MPI call.
 *
 * With 0 rounds it is a test, on an even number of ranks in a ring. The even ranks wait, and then
 * the odd ones. A busy rank computes until its neighbour's step is complete.
 *
 * Otherwise rank 0 prints its wait in milliseconds: in each round once while rank 1 waits in MPI,
 * and once while rank 1 computes for 300 ms.
 */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <unistd.h>

#include "src/tools/pattern.h"
#include "test/mpi/busy.h"
#include "test/mpi/loaded.h"

#define MIB (1 << 20)
#define LARGEST (4 * MIB)
#define MESSAGES_MAX 10
#define COMPUTE_MS 300
#define LIMIT_MS 10000
#define TRAFFIC_ROUNDS 1000

/* What the waiting rank does. */
enum action { RECEIVE, SEND, GET, PUT };
/* What the other rank does, once it has started its part of the step. */
enum meanwhile { WAITS_IN_MPI, COMPUTES, COMPUTES_UNTIL_DONE };

static const struct step {
	const char *name;
	enum action action;
	int messages, len;
} steps[] = {
	{ "short-sends", RECEIVE, MESSAGES_MAX, 2048 },
	{ "long-send", RECEIVE, 1, LARGEST },
	{ "long-receive", SEND, 1, LARGEST },
	{ "get", GET, 1, 8 },
	{ "put", PUT, 1, MIB },
};

/* One for each rank, in memory that all share, so that ranks can signal without MPI. */
static struct signals {
	atomic_uint left_mpi, completed; /* The last turn in which the rank has done so. */
} * signals;

static int rank, ranks;
static unsigned int turn;
static char *buffer, *exposed;
static MPI_Win window;
static MPI_Request requests[MESSAGES_MAX];
static long long bytes[PUT + 1];

static void share_signals(void)
{
	size_t size = (size_t)ranks * sizeof(*signals);
	char path[4096];
	int fd = -1;

	snprintf(path, sizeof(path), "%s/overlap.XXXXXX", getenv("TMPDIR") ?: "/tmp");
	if (!rank)
		require((fd = mkstemp(path)) >= 0 && !ftruncate(fd, (off_t)size));
	MPI_Bcast(path, sizeof(path), MPI_CHAR, 0, WORLD);
	if (rank)
		fd = open(path, O_RDWR);
	signals = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	require(signals != MAP_FAILED && !close(fd));
	MPI_Barrier(WORLD);
	if (!rank)
		unlink(path);
}

static void start_messages(const struct step *step, bool sends, int peer)
{
	for (int i = 0; i < step->messages; i++) {
		char *buf = buffer + i * step->len;

		if (sends)
			MPI_Isend(buf, step->len, MPI_BYTE, peer, i, WORLD, &requests[i]);
		else
			MPI_Irecv(buf, step->len, MPI_BYTE, peer, i, WORLD, &requests[i]);
	}
	bytes[sends ? SEND : RECEIVE] += step->messages * step->len;
}

static void await_messages(const struct step *step)
{
	MPI_Status statuses[MESSAGES_MAX];

	MPI_Waitall(step->messages, requests, statuses);
}

static double wait_for_step(const struct step *step, int peer)
{
	double start;

	while (signals[peer].left_mpi != turn)
		MPI_Iprobe(peer, MESSAGES_MAX, WORLD, &(int){ 0 }, MPI_STATUS_IGNORE);
	start = now();
	if (step->action < GET) {
		start_messages(step, step->action == SEND, peer);
		await_messages(step);
	} else {
		if (step->action == GET)
			MPI_Get(buffer, step->len, MPI_BYTE, peer, 0, step->len, MPI_BYTE, window);
		else
			MPI_Put(buffer, step->len, MPI_BYTE, peer, 0, step->len, MPI_BYTE, window);
		MPI_Win_flush(peer, window);
		bytes[step->action] += step->len;
	}
	signals[rank].completed = turn;
	return now() - start;
}

static void serve_step(const struct step *step, int peer, enum meanwhile meanwhile)
{
	double limit = now() + LIMIT_MS;

	if (step->action < GET)
		start_messages(step, step->action == RECEIVE, peer);
	signals[rank].left_mpi = turn;
	if (meanwhile == COMPUTES)
		compute(COMPUTE_MS);
	while (meanwhile == COMPUTES_UNTIL_DONE && signals[peer].completed != turn)
		if (now() > limit)
			fail(step->name, "did not complete while the other rank computed");
	if (step->action < GET)
		await_messages(step);
}

/* The ranks of the given parity wait. Return: the milliseconds that this rank waited. */
static double take_turn(const struct step *step, int parity, enum meanwhile meanwhile)
{
	bool waits = rank % 2 == parity;
	bool is_source = waits == (step->action == SEND || step->action == PUT);
	int peer = (rank + (waits ? 1 : ranks - 1)) % ranks;
	char *data = !waits && step->action >= GET ? exposed : buffer;
	size_t len = (size_t)step->messages * (size_t)step->len;
	uint64_t seed = (uint64_t)++turn << 32 | (unsigned int)(is_source ? rank : peer);
	double milliseconds = 0;

	tool_pattern_fill(data, len, is_source ? seed : 0);
	MPI_Win_sync(window);
	/* A library may adapt to a program that polls, so a timed step follows a busy spell. */
	for (int i = meanwhile == COMPUTES_UNTIL_DONE ? 1 : TRAFFIC_ROUNDS; i; i--)
		MPI_Barrier(WORLD);
	if (waits)
		milliseconds = wait_for_step(step, peer);
	else
		serve_step(step, peer, meanwhile);
	MPI_Barrier(WORLD);
	MPI_Win_sync(window);
	if (tool_pattern_check(data, len, seed) != len)
		fail(step->name, "left wrong data");
	return milliseconds;
}

static void time_step(const struct step *step, long rounds)
{
	take_turn(step, 0, WAITS_IN_MPI); /* It makes the connections. */
	while (rounds--) {
		double own = take_turn(step, 0, WAITS_IN_MPI), wait = take_turn(step, 0, COMPUTES);

		if (!rank)
			dprintf(STDOUT_FILENO, "figure %s.own %g\nfigure %s %g\n", step->name, own,
				step->name, wait);
	}
}

static void test_step(const struct step *step)
{
	take_turn(step, 0, COMPUTES_UNTIL_DONE);
	take_turn(step, 1, COMPUTES_UNTIL_DONE);
	if (!rank)
		dprintf(STDOUT_FILENO, "done %s\n", step->name);
}

static const struct step *find_step(const char *name)
{
	for (size_t i = 0; i < sizeof(steps) / sizeof(*steps); i++)
		if (!strcmp(steps[i].name, name))
			return &steps[i];
	fail(name, "is not a step");
}

int main(int argc, char **argv)
{
	long rounds = argc > 2 ? strtol(argv[1], NULL, 10) : -1;

	MPI_Init(NULL, NULL);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	buffer = malloc((size_t)LARGEST);
	exposed = malloc(MIB);
	require(rounds >= 0 && ranks % 2 == 0 && buffer && exposed);
	if (rounds)
		require_two_bound_ranks();
	share_signals();
	/* An allocated window would be shared memory, whatever the transport. */
	MPI_Win_create(exposed, MIB, 1, MPI_INFO_NULL, WORLD, &window);
	MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
	for (int i = 2; i < argc; i++)
		if (rounds)
			time_step(find_step(argv[i]), rounds);
		else
			test_step(find_step(argv[i]));
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
	if (!rounds)
		dprintf(STDOUT_FILENO, "rank %d pid %d sent %lld put %lld got %lld on %s\n", rank,
			getpid(), bytes[SEND], bytes[PUT], bytes[GET], loaded_libfabric());
	else if (!rank)
		dprintf(STDOUT_FILENO, "library %s\n", loaded_libfabric());
	MPI_Finalize();
	free(buffer);
	free(exposed);
	return 0;
}
