/* SPDX-License-Identifier: BSD-2-Clause */
/* Programs in which processes join a job, or leave it. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "test/mpi/results/results.h"

/* An executable that links to these calls is run in another way, so it is built apart. */
#ifdef WITH_FAULT_TOLERANCE
#include <mpi-ext.h>
#endif

static void exchange_and_part(MPI_Comm *others, int number)
{
	MPI_Sendrecv_replace(&number, 1, MPI_INT, 0, 0, 0, 0, *others, MPI_STATUS_IGNORE);
	result("heard %d", number);
	MPI_Comm_disconnect(others);
}

/* The argument is a FIFO, through which the port's name goes to the other job. */
static void accept_a_job(void)
{
	char port[MPI_MAX_PORT_NAME] = "";
	FILE *fifo = fopen(argument, "w");
	MPI_Comm others;

	MPI_Open_port(MPI_INFO_NULL, port);
	if (!fifo || fputs(port, fifo) < 0 || fclose(fifo))
		MPI_Abort(WORLD, 2);
	MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &others);
	exchange_and_part(&others, 1);
	MPI_Close_port(port);
}

static void connect_to_a_job(void)
{
	char port[MPI_MAX_PORT_NAME] = "";
	FILE *fifo = fopen(argument, "r");
	MPI_Comm others;

	if (!fifo || !fgets(port, sizeof(port), fifo) || fclose(fifo))
		MPI_Abort(WORLD, 2);
	MPI_Comm_connect(port, MPI_INFO_NULL, 0, WORLD, &others);
	exchange_and_part(&others, 2);
}

static void spawn(void)
{
	MPI_Comm others;

	MPI_Comm_get_parent(&others);
	if (others != MPI_COMM_NULL) {
		exchange_and_part(&others, 2);
		return;
	}
	MPI_Comm_spawn(executable, (char *[]){ "spawn", NULL }, 1, MPI_INFO_NULL, 0, WORLD, &others,
		       MPI_ERRCODES_IGNORE);
	exchange_and_part(&others, 1);
}

#ifdef WITH_FAULT_TOLERANCE
/* Rank 0 revokes a communicator in which the others wait for it. */
static void revoke_a_communicator(void)
{
	MPI_Comm comm;
	int error;

	MPI_Comm_dup(WORLD, &comm);
	MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
	MPI_Barrier(WORLD);
	if (!rank)
		MPIX_Comm_revoke(comm);
	error = MPI_Recv(NULL, 0, MPI_BYTE, !rank, 0, comm, MPI_STATUS_IGNORE);
	result("revoked %d", class_of(error) == MPIX_ERR_REVOKED);
	MPI_Barrier(WORLD);
	MPI_Comm_free(&comm);
}

static void revoke_on_every_rank(void)
{
	MPI_Comm comm;

	MPI_Comm_dup(WORLD, &comm);
	MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
	MPI_Barrier(WORLD);
	MPIX_Comm_revoke(comm);
	result("revoked %d", class_of(MPI_Barrier(comm)) == MPIX_ERR_REVOKED);
	MPI_Comm_free(&comm);
}

static void survive_a_death(void)
{
	int error, left = 1;
	MPI_Comm survivors;

	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	MPI_Alltoall(MPI_IN_PLACE, 0, MPI_INT, (int[8]){ 0 }, 1, MPI_INT, WORLD);
	MPI_Barrier(WORLD);
	if (rank == ranks - 1) {
		usleep(100000);
		raise(SIGKILL);
	}
	error = MPI_Recv(NULL, 0, MPI_BYTE, ranks - 1, 0, WORLD, MPI_STATUS_IGNORE);
	MPIX_Comm_shrink(WORLD, &survivors);
	MPI_Allreduce(MPI_IN_PLACE, &left, 1, MPI_INT, MPI_SUM, survivors);
	result("noticed %d, %d left", class_of(error) == MPIX_ERR_PROC_FAILED, left);
	MPI_Comm_free(&survivors);
}
#endif

const struct program job_programs[] = {
	PROGRAM(accept_a_job),
	PROGRAM(connect_to_a_job),
	PROGRAM(spawn),
#ifdef WITH_FAULT_TOLERANCE
	PROGRAM(revoke_a_communicator),
	PROGRAM(revoke_on_every_rank),
	PROGRAM(survive_a_death),
#endif
	{ 0 },
};
