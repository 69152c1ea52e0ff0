/* SPDX-License-Identifier: BSD-2-Clause */
/* A job for more ranks than cores. It prints the microseconds of one step, and its libfabric. */
#include <mpi.h>

#include "test/mpi/loaded.h"

#define WORLD MPI_COMM_WORLD
#define HALO 32768
#define SECONDS 1.0

int main(int argc, char **argv)
{
	static char out[HALO], in[HALO];
	double start = 0, seconds = 0;
	int rank, ranks, steps;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	for (steps = -2; steps < 2 || seconds < SECONDS; steps++) {
		if (steps <= 0) /* The first make the connections. */
			start = MPI_Wtime();
		MPI_Sendrecv(out, HALO, MPI_BYTE, (rank + 1) % ranks, 0, in, HALO, MPI_BYTE,
			     (rank + ranks - 1) % ranks, 0, WORLD, MPI_STATUS_IGNORE);
		MPI_Alltoall(out, 256, MPI_BYTE, in, 256, MPI_BYTE, WORLD);
		seconds = MPI_Wtime() - start;
		MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, WORLD);
	}
	if (!rank)
		printf("%g\n%s\n", seconds / steps * 1e6, loaded_libfabric());
	MPI_Finalize();
	return 0;
}
