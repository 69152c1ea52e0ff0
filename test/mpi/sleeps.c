/* SPDX-License-Identifier: BSD-2-Clause */
/* An empty job, which takes the MPI's calls of sleep() and counts them. Link it with -rdynamic. */
#include <mpi.h>
#include <unistd.h>

#include "test/mpi/loaded.h"

static unsigned int slept;

unsigned int sleep(unsigned int seconds)
{
	slept += seconds;
	return 0;
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	printf("library %s\n", loaded_libfabric());
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Finalize();
	printf("slept %u\n", slept);
	return 0;
}
