/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * crowd WORK...: a job for more ranks than cores. For each work it prints the microseconds of one
 * step, and at the end its libfabric. With no work it only starts, does an all-to-all and ends.
 */
#include <mpi.h>
#include <stdlib.h>

#include "test/mpi/fixed_work.h"
#include "test/mpi/loaded.h"

#define WORLD MPI_COMM_WORLD
#define HALO 32768
/* Integers for each rank in an all-to-all. MPIs relay short blocks, and then connect few pairs. */
#define SHORT_BLOCK 64
#define LONG_BLOCK 1024
#define ROUNDS 10
#define SECONDS 0.3

static int rank, ranks, next, previous, *blocks;
static char out[HALO], in[HALO];
static long counters[2];
static MPI_Win window = MPI_WIN_NULL;

static void require(int holds, const char *what)
{
	if (holds)
		return;
	fprintf(stderr, "crowd: rank %d: %s\n", rank, what);
	MPI_Abort(WORLD, 1);
	abort();
}

static void all_to_all(int len)
{
	int *received = blocks + ranks * len;

	for (int i = 0; i < ranks * len; i++)
		blocks[i] = rank * ranks + i / len;
	MPI_Alltoall(blocks, len, MPI_INT, received, len, MPI_INT, WORLD);
	for (int i = 0; i < ranks * len; i++)
		require(received[i] == i / len * ranks + rank, "a block is wrong");
}

static void messages(void)
{
	MPI_Sendrecv(out, HALO, MPI_BYTE, next, 0, in, HALO, MPI_BYTE, previous, 0, WORLD,
		     MPI_STATUS_IGNORE);
	all_to_all(SHORT_BLOCK);
}

static void computing(void)
{
	fixed_work(1);
	messages();
}

/* An application's own loop around a call that does not block. */
static void tests(void)
{
	MPI_Request request;

	MPI_Ibarrier(WORLD, &request);
	for (int done = 0; !done;)
		MPI_Test(&request, &done, MPI_STATUS_IGNORE);
}

static void probes(void)
{
	MPI_Request request;

	MPI_Isend(out, 1, MPI_BYTE, next, 1, WORLD, &request);
	MPI_Probe(previous, 1, WORLD, MPI_STATUS_IGNORE);
	MPI_Recv(in, 1, MPI_BYTE, previous, 1, WORLD, MPI_STATUS_IGNORE);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void fences(void)
{
	static long step;

	step++;
	MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
	MPI_Put(&step, 1, MPI_LONG, next, 0, 1, MPI_LONG, window);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
	require(counters[0] == step, "a put is lost");
}

/* All ranks contend for the lock of one, and then each takes its neighbour's. */
static void locks(void)
{
	for (int i = 0; i < 2; i++) {
		int target = i ? next : 0;
		long value;

		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window);
		MPI_Get(&value, 1, MPI_LONG, target, 1, 1, MPI_LONG, window);
		MPI_Win_flush(target, window);
		value++;
		MPI_Put(&value, 1, MPI_LONG, target, 1, 1, MPI_LONG, window);
		MPI_Win_unlock(target, window);
	}
}

static void accumulates(void)
{
	long one = 1, before;

	MPI_Win_lock_all(0, window);
	MPI_Fetch_and_op(&one, &before, MPI_LONG, 0, 1, MPI_SUM, window);
	MPI_Accumulate(&one, 1, MPI_LONG, next, 1, 1, MPI_LONG, MPI_SUM, window);
	MPI_Win_unlock_all(window);
}

static const struct work {
	const char *name;
	void (*step)(void);
	int has_window;
} works[] = { { "messages", messages, 0 },
	      { "computing", computing, 0 },
	      { "tests", tests, 0 },
	      { "probes", probes, 0 },
	      { "fences", fences, 1 },
	      { "locks", locks, 1 },
	      { "accumulates", accumulates, 1 },
	      { 0 } };

static void measure(const char *name)
{
	const struct work *work = works;
	double start, seconds = 0;
	int steps = 0;

	while (work->name && strcmp(work->name, name) != 0)
		work++;
	require(work->name != NULL, "there is no such work");
	if (work->has_window && window == MPI_WIN_NULL)
		MPI_Win_create(counters, sizeof(counters), sizeof(*counters), MPI_INFO_NULL, WORLD,
			       &window);
	work->step(); /* The first makes the connections. */
	MPI_Barrier(WORLD);
	for (start = MPI_Wtime(); seconds < SECONDS; steps += ROUNDS) {
		for (int i = 0; i < ROUNDS; i++)
			work->step();
		seconds = MPI_Wtime() - start;
		MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, WORLD);
	}
	if (!rank)
		printf("figure %s %g\n", name, seconds / steps * 1e6);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	next = (rank + 1) % ranks;
	previous = (rank + ranks - 1) % ranks;
	blocks = calloc(2 * (size_t)ranks, LONG_BLOCK * sizeof(*blocks));
	require(blocks != NULL, "there is no memory");
	all_to_all(LONG_BLOCK);
	for (int i = 1; i < argc; i++)
		measure(argv[i]);
	if (window != MPI_WIN_NULL)
		MPI_Win_free(&window);
	if (!rank)
		printf("library %s\n", loaded_libfabric());
	MPI_Finalize();
	return 0;
}
