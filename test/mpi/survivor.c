/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A job to break the network under. In each step two ranks swap numbered messages of many sizes,
 * sum a number, and check all of it. With --atomics they also count steps in each other's windows.
 *
 * Files in a directory steer it. Rank 0 writes the number of its last step to "step", sends nothing
 * while "pause" exists, and ends the job once "stop" does. Ranks sleep between polls, to spare
 * CPUs.
 */
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <unistd.h>

#include "src/tools/pattern.h"
#include "test/mpi/busy.h"
#include "test/mpi/loaded.h"

#define MESSAGES 6
#define LONGEST 600000

static const int sizes[MESSAGES] = { 8, 900, LONGEST, 40, 20000, 100000 };
static char out[MESSAGES][LONGEST], in[MESSAGES][LONGEST];
static int rank;

static void await(int count, MPI_Request *requests, MPI_Status *statuses)
{
	for (int done = 0; MPI_Testall(count, requests, &done, statuses), !done;)
		usleep(2000);
}

static uint64_t seed_of(long step, int message, int sender)
{
	return (uint64_t)((step * MESSAGES + message) * 2 + sender);
}

/* All messages have one tag, so one that is lost, repeated or overtaken fails the check. */
static void swap_messages(long step)
{
	MPI_Request requests[2 * MESSAGES + 1];
	MPI_Status statuses[2 * MESSAGES + 1];
	long own = step + rank, sum = 0;

	for (int i = 0; i < MESSAGES; i++) {
		tool_pattern_fill(out[i], (size_t)sizes[i], seed_of(step, i, rank));
		MPI_Irecv(in[i], LONGEST, MPI_BYTE, !rank, 0, WORLD, &requests[i]);
		MPI_Isend(out[i], sizes[i], MPI_BYTE, !rank, 0, WORLD, &requests[MESSAGES + i]);
	}
	MPI_Iallreduce(&own, &sum, 1, MPI_LONG, MPI_SUM, WORLD, &requests[MESSAGES + MESSAGES]);
	await(2 * MESSAGES + 1, requests, statuses);
	require(sum == 2 * step + 1);
	for (int i = 0, len; i < MESSAGES; i++) {
		MPI_Get_count(&statuses[i], MPI_BYTE, &len);
		require(len == sizes[i]);
		require(tool_pattern_check(in[i], (size_t)len, seed_of(step, i, !rank)) ==
			(size_t)len);
	}
}

static void count_step(MPI_Win window, long step)
{
	long one = 1, before = -1;
	MPI_Request request;
	MPI_Status status;

	MPI_Rget_accumulate(&one, 1, MPI_LONG, &before, 1, MPI_LONG, !rank, 0, 1, MPI_LONG, MPI_SUM,
			    window, &request);
	await(1, &request, &status);
	require(before == step);
}

/* During a pause, rank 1 has a receive posted that is directed at rank 0. */
static bool goes_on(void)
{
	MPI_Request request;
	MPI_Status status;
	int stops = 0;

	if (rank) {
		MPI_Irecv(&stops, 1, MPI_INT, 0, 1, WORLD, &request);
	} else {
		while (!access("pause", F_OK)) {
			close(creat("paused", 0644));
			usleep(10000);
		}
		stops = !access("stop", F_OK);
		MPI_Isend(&stops, 1, MPI_INT, 1, 1, WORLD, &request);
	}
	await(1, &request, &status);
	return !stops;
}

int main(int argc, char **argv)
{
	bool has_atomics = argc > 2 && !strcmp(argv[2], "--atomics");
	MPI_Win window = MPI_WIN_NULL;
	double longest = 0, last;
	long step, *counter;
	int ranks, fd;

	require(argc > 1 && !chdir(argv[1]));
	fd = open("step", O_WRONLY | O_CREAT, 0644);
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	require(ranks == 2);
	if (has_atomics) {
		MPI_Win_allocate(sizeof(*counter), 1, MPI_INFO_NULL, WORLD, &counter, &window);
		*counter = 0;
		MPI_Barrier(WORLD);
		MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
	}
	for (step = 0, last = now(); goes_on(); step++) {
		double took;
		char text[24];

		swap_messages(step);
		if (has_atomics)
			count_step(window, step);
		took = now() - last;
		last += took;
		longest = took > longest ? took : longest;
		snprintf(text, sizeof(text), "%-20ld\n", step + 1);
		require(rank || pwrite(fd, text, strlen(text), 0) > 0);
	}
	if (has_atomics) {
		MPI_Win_unlock_all(window);
		MPI_Win_free(&window);
	}
	printf("rank %d pid %d checked %ld steps, of which the longest took %.1f s, on %s\n", rank,
	       (int)getpid(), step, longest / 1000, loaded_libfabric());
	fflush(stdout);
	MPI_Finalize();
	return 0;
}
