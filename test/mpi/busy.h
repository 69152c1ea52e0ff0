/* SPDX-License-Identifier: BSD-2-Clause */
/* What the programs that overlap transfers with computing share. */
#ifndef WEFT_TEST_MPI_BUSY_H
#define WEFT_TEST_MPI_BUSY_H

#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define WORLD MPI_COMM_WORLD
#define require(condition) ((condition) ? (void)0 : fail(#condition, "does not hold"))

/* This makes no MPI call. The launcher ends the other ranks. */
static inline _Noreturn void fail(const char *subject, const char *fault)
{
	fprintf(stderr, "%s %s\n", subject, fault);
	_Exit(1);
}

/* In milliseconds. MPI_Wtime() would be an MPI call. */
static inline double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

/* Keep the CPU busy for so many milliseconds of wall time. */
static inline void compute(double milliseconds)
{
	for (double end = now() + milliseconds; now() < end;)
		;
}

/* A library's threads inherit the binding, so they find no idle CPU. */
static inline void require_two_bound_ranks(void)
{
	int ranks, own = sched_getcpu(), cpus[2];
	cpu_set_t allowed;

	MPI_Comm_size(WORLD, &ranks);
	require(ranks == 2 && !sched_getaffinity(0, sizeof(allowed), &allowed));
	MPI_Allgather(&own, 1, MPI_INT, cpus, 1, MPI_INT, WORLD);
	require(CPU_COUNT(&allowed) == 1 && cpus[0] != cpus[1]);
}

#endif
