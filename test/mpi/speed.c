/* SPDX-License-Identifier: BSD-2-Clause */
/* The speed of MPI between two ranks, as one line of JSON. The demo runs it on each library. */
#include <mpi.h>
#include <stdlib.h>

#include "test/mpi/loaded.h"

#define WORLD MPI_COMM_WORLD
#define LARGE (1 << 20)
#define WINDOW_MAX 64
#define SECONDS 0.15

static char *out, *in;
static int rank;

static void ping_pong(int len, int window)
{
	if (!rank)
		MPI_Send(out, len, MPI_BYTE, 1, 0, WORLD);
	MPI_Recv(in, len, MPI_BYTE, !rank, 0, WORLD, MPI_STATUS_IGNORE);
	if (rank)
		MPI_Send(out, len, MPI_BYTE, 0, 0, WORLD);
}

static void stream(int len, int window)
{
	static MPI_Request requests[WINDOW_MAX];

	for (int i = 0; i < window; i++) {
		if (rank)
			MPI_Irecv(in, len, MPI_BYTE, 0, 0, WORLD, &requests[i]);
		else
			MPI_Isend(out, len, MPI_BYTE, 1, 0, WORLD, &requests[i]);
	}
	MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
	if (rank)
		MPI_Send(NULL, 0, MPI_BYTE, 0, 1, WORLD);
	else
		MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, WORLD, MPI_STATUS_IGNORE);
}

static void allreduce(int len, int window)
{
	MPI_Allreduce(out, in, len / (int)sizeof(double), MPI_DOUBLE, MPI_SUM, WORLD);
}

/* Seconds for one round, from the first of ever longer runs that lasts long enough. */
static double time_of(void (*round)(int len, int window), int len, int window)
{
	for (long rounds = 4;; rounds *= 2) {
		double seconds = MPI_Wtime();

		for (long i = 0; i < rounds; i++)
			round(len, window);
		seconds = MPI_Wtime() - seconds;
		MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, WORLD);
		if (seconds > SECONDS / 2 && rounds > 4)
			return seconds / (double)rounds;
	}
}

int main(int argc, char **argv)
{
	double latency, rate, bandwidth, reduction;
	int ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	out = malloc((size_t)2 * LARGE);
	if (ranks != 2 || !out) {
		fprintf(stderr, "this program needs two ranks\n");
		return MPI_Abort(WORLD, 1);
	}
	in = out + LARGE;
	for (size_t i = 0; i < (size_t)2 * LARGE / sizeof(double); i++)
		((double *)(void *)out)[i] = (double)i;
	latency = time_of(ping_pong, 8, 1) / 2 * 1e6;
	rate = WINDOW_MAX / time_of(stream, 8, WINDOW_MAX) / 1e6;
	bandwidth = 16.0 * LARGE / time_of(stream, LARGE, 16) / 1e9;
	reduction = time_of(allreduce, 8, 1) * 1e6;
	if (!rank)
		printf("{\"latency\": %g, \"rate\": %g, \"bandwidth\": %g, \"allreduce\": %g}\n%s\n",
		       latency, rate, bandwidth, reduction, loaded_libfabric());
	free(out);
	MPI_Finalize();
	return 0;
}
