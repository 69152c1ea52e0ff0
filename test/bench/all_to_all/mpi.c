/* SPDX-License-Identifier: BSD-2-Clause */
/* all_to_all SIZE COUNT BURST, as the ranks of an MPI job. */
#include <mpi.h>

#include "test/bench/all_to_all/job.h"
#include "test/mpi/loaded.h"

static struct job job;
static MPI_Request requests[JOB_SLOTS];

struct job job_start(char **arguments)
{
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
	MPI_Comm_size(MPI_COMM_WORLD, &job.ranks);
	for (size_t slot = 0; slot < JOB_SLOTS; slot++)
		requests[slot] = MPI_REQUEST_NULL;
	return job;
}

bool job_send(size_t slot, const void *buf, size_t len, int rank, int tag)
{
	MPI_Isend(buf, (int)len, MPI_BYTE, rank, tag, MPI_COMM_WORLD, &requests[slot]);
	return true;
}

bool job_recv(size_t slot, void *buf, size_t len, int rank, int tag)
{
	MPI_Irecv(buf, (int)len, MPI_BYTE, rank, tag, MPI_COMM_WORLD, &requests[slot]);
	return true;
}

size_t job_poll(size_t slots[JOB_SLOTS])
{
	int count, ended[JOB_SLOTS];

	MPI_Testsome(JOB_SLOTS, requests, &count, ended, MPI_STATUSES_IGNORE);
	if (count == MPI_UNDEFINED)
		return 0;
	for (int i = 0; i < count; i++)
		slots[i] = (size_t)ended[i];
	return (size_t)count;
}

uint64_t job_sum(uint64_t value)
{
	MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
	return value;
}

void job_end(uint64_t messages)
{
	if (!job.rank)
		printf("library %s\n", loaded_libfabric());
	MPI_Finalize();
}
