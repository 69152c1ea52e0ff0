/* SPDX-License-Identifier: BSD-2-Clause */
/* Communicators come and go, and keep their messages apart. */
#include "test/mpi/suite/suite.h"

#define LEN 2000
#define ALIVE 12
#define ROUNDS 25

static void exchange(MPI_Comm comm, int peer, int number)
{
	MPI_Sendrecv(outgoing(out, LEN, number), LEN, MPI_BYTE, peer, 0, in, LEN, MPI_BYTE,
		     MPI_ANY_SOURCE, MPI_ANY_TAG, comm, MPI_STATUS_IGNORE);
	require(is_intact(in, LEN, partner, number));
}

/* The same source and tag on each, received in the other order. */
static void each_has_its_own_messages(void)
{
	MPI_Request requests[ALIVE];
	MPI_Comm comms[ALIVE];

	for (int i = 0; i < ALIVE; i++) {
		MPI_Comm_dup(WORLD, &comms[i]);
		MPI_Isend(outgoing(out + i * LEN, LEN, i), LEN, MPI_BYTE, partner, 0, comms[i],
			  &requests[i]);
	}
	for (int i = ALIVE; i--;) {
		MPI_Recv(in, LEN, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, comms[i],
			 MPI_STATUS_IGNORE);
		require(is_intact(in, LEN, partner, i));
	}
	for (int i = 0; i < ALIVE; i++) {
		MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
		MPI_Comm_free(&comms[i]);
	}
}

/* A freed communicator's number is soon another's, in which the ranks have other places. */
static void churn(void)
{
	for (int round = 0; round < ROUNDS; round++) {
		MPI_Request request;
		MPI_Comm comm;

		MPI_Comm_idup(WORLD, &comm, &request);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		exchange(comm, partner, 2 * round);
		MPI_Comm_free(&comm);

		MPI_Comm_split(WORLD, rank / 2, -rank, &comm);
		exchange(comm, rank % 2, 2 * round + 1);
		MPI_Comm_free(&comm);
	}
}

static void between_two_groups(void)
{
	MPI_Comm half, between, merged;
	int sum;

	MPI_Comm_split(WORLD, rank % 2, rank, &half);
	MPI_Intercomm_create(half, 0, WORLD, !(rank % 2), 11, &between);
	exchange(between, rank / 2, 0);
	MPI_Intercomm_merge(between, rank % 2, &merged);
	MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, merged);
	require(sum == ranks * (ranks - 1) / 2);
	MPI_Comm_free(&merged);
	MPI_Comm_free(&between);
	MPI_Comm_free(&half);
}

const struct test_case communicator_cases[] = {
	CASE(each_has_its_own_messages),
	CASE(churn),
	CASE(between_two_groups),
	{ 0 },
};
