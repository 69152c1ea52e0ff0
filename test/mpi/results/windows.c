/* SPDX-License-Identifier: BSD-2-Clause */
/* Programs of one-sided calls. */
#include <stdint.h>
#include <string.h>

#include "test/mpi/results/results.h"

/* A window of one number on each rank. The argument is "allocate", or an info key to set. */
static int64_t *open_window(MPI_Win *win, int64_t value)
{
	static int64_t created;
	int64_t *memory = &created;
	MPI_Info info;

	MPI_Info_create(&info);
	if (argument && !strcmp(argument, "allocate")) {
		MPI_Win_allocate(sizeof(*memory), 1, info, WORLD, &memory, win);
	} else {
		if (argument)
			MPI_Info_set(info, argument, "true");
		MPI_Win_create(memory, sizeof(*memory), 1, info, WORLD, win);
	}
	MPI_Info_free(&info);
	*memory = value;
	MPI_Win_fence(0, *win);
	return memory;
}

static long long accumulated(int64_t target, MPI_Op op, int64_t operand)
{
	MPI_Win win;
	int64_t *memory = open_window(&win, target);

	MPI_Accumulate(&operand, 1, MPI_INT64_T, (rank + 1) % ranks, 0, 1, MPI_INT64_T, op, win);
	MPI_Win_fence(0, win);
	target = *memory;
	MPI_Win_free(&win);
	return target;
}

static void accumulates(void)
{
	result("min %lld", accumulated(7, MPI_MIN, -5));
	result("max %lld", accumulated(7, MPI_MAX, -5));
	result("replace %lld", accumulated(7, MPI_REPLACE, 5));
}

static void compare_and_swap(void)
{
	int64_t expected = 7, next = 100 + rank, found = 0, *memory;
	MPI_Win win;

	memory = open_window(&win, expected);
	MPI_Compare_and_swap(&next, &expected, &found, MPI_INT64_T, (rank + 1) % ranks, 0, win);
	MPI_Win_fence(0, win);
	result("found %lld, holds %lld", (long long)found, (long long)*memory);
	MPI_Win_free(&win);
}

/* MPI 4.1 lets a program ask for the address of a neighbour's part of any window. */
static void query_an_allocated_window(void)
{
	int64_t *next = NULL;
	MPI_Aint len = 0;
	MPI_Win win;
	int unit;

	argument = "allocate";
	open_window(&win, 100 + rank);
	MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
	if (MPI_Win_shared_query(win, (rank + 1) % ranks, &len, &unit, &next) || !len)
		result("no address");
	else
		result("the next holds %lld", (long long)*next);
	MPI_Win_fence(0, win);
	MPI_Win_free(&win);
}

static void node(void)
{
	int place, places, *mine;
	MPI_Comm comm;
	MPI_Win win;

	MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm);
	MPI_Comm_rank(comm, &place);
	MPI_Comm_size(comm, &places);
	result("%d of %d", place, places);
	MPI_Win_allocate_shared(sizeof(*mine), 1, MPI_INFO_NULL, places == ranks ? WORLD : comm,
				&mine, &win);
	*mine = 100 + rank;
	MPI_Win_fence(0, win);
	result("the first holds %d", mine[-place]);
	MPI_Win_fence(0, win);
	MPI_Win_free(&win);
	MPI_Comm_free(&comm);
}

const struct program window_programs[] = {
	PROGRAM(accumulates),
	PROGRAM(compare_and_swap),
	PROGRAM(query_an_allocated_window),
	PROGRAM(node),
	{ 0 },
};
