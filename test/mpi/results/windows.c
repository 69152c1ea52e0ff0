/* SPDX-License-Identifier: BSD-2-Clause */
/* Programs of one-sided calls. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "test/mpi/results/results.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define ROUNDS 2000
#define NUMBERS 64 /* More than Open MPI accumulates by atomics. */

/* A window whose first number is @value. The argument is "allocate", or an info key to set. */
static int64_t *open_window(MPI_Win *win, int64_t value)
{
	static int64_t created[NUMBERS];
	int64_t *memory = created;
	MPI_Info info;

	MPI_Info_create(&info);
	if (argument && !strcmp(argument, "allocate")) {
		MPI_Win_allocate(sizeof(created), 1, info, WORLD, &memory, win);
	} else {
		if (argument)
			MPI_Info_set(info, argument, "true");
		MPI_Win_create(memory, sizeof(created), 1, info, WORLD, win);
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

/* Each operation on one element, which an MPI may do as an atomic of the network. */
static void single_accumulates(void)
{
	const MPI_Op ops[] = { MPI_SUM, MPI_PROD, MPI_MIN,  MPI_MAX, MPI_REPLACE, MPI_BAND,
			       MPI_BOR, MPI_BXOR, MPI_LAND, MPI_LOR, MPI_LXOR };
	const MPI_Datatype types[] = { MPI_INT64_T, MPI_UINT64_T, MPI_INT32_T, MPI_UINT32_T };
	const int64_t start = 0x700000006, operand = -5;
	int next = (rank + 1) % ranks, wrong = 0;
	MPI_Win win;
	int64_t *memory = open_window(&win, start);

	for (size_t i = 0; i < 2 * COUNT(ops) * COUNT(types); i++) {
		MPI_Op op = ops[i / 2 % COUNT(ops)];
		MPI_Datatype type = types[i / 2 / COUNT(ops)];
		int64_t expected = start, fetched = start;
		int size;

		MPI_Type_size(type, &size);
		if (op == MPI_REPLACE)
			memcpy(&expected, &operand, (size_t)size);
		else
			MPI_Reduce_local(&operand, &expected, 1, type, op);
		*memory = start;
		MPI_Win_fence(0, win);
		if (i % 2) {
			memset(&fetched, 0, (size_t)size);
			MPI_Fetch_and_op(&operand, &fetched, type, next, 0, op, win);
		} else {
			MPI_Accumulate(&operand, 1, type, next, 0, 1, type, op, win);
		}
		MPI_Win_fence(0, win);
		wrong += *memory != expected || fetched != start;
	}
	result("%d wrong", wrong);
	MPI_Win_free(&win);
}

/* All ranks count in rank 0's number, among operations that must leave the count as it is. */
static void mixed_accumulates(void)
{
	const int64_t one = 1, negative = -1, high_bit = INT64_C(1) << 40, zeros[NUMBERS] = { 0 };
	MPI_Win win;
	int64_t *memory = open_window(&win, 0), fetched;

	MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
	MPI_Win_lock_all(0, win);
	for (int i = 0; i < ROUNDS; i++) {
		MPI_Fetch_and_op(&one, &fetched, MPI_INT64_T, 0, 0, MPI_SUM, win);
		MPI_Accumulate(&negative, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, MPI_MAX, win);
		MPI_Accumulate(&one, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, MPI_SUM, win);
		MPI_Win_flush(0, win);
		MPI_Fetch_and_op(&high_bit, &fetched, MPI_INT64_T, 0, 0, MPI_BXOR, win);
		if (!argument) /* acc_single_intrinsic promises that there is no such call. */
			MPI_Accumulate(zeros, NUMBERS, MPI_INT64_T, 0, 0, NUMBERS, MPI_INT64_T,
				       MPI_SUM, win);
		MPI_Win_flush(0, win);
	}
	MPI_Win_unlock_all(win);
	MPI_Barrier(WORLD);
	MPI_Win_fence(0, win);
	if (!rank)
		result("%lld lost", (long long)2 * ROUNDS * ranks - *memory);
	MPI_Win_free(&win);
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

/* Open MPI's shared-memory btl maps a segment of each peer that it serves, and is then polled. */
static void segments_beside_a_window(void)
{
	FILE *maps;
	char line[4096];
	int count = 0;

	accumulated(7, MPI_SUM, 1);
	maps = fopen("/proc/self/maps", "r");
	if (!maps)
		return;
	while (fgets(line, sizeof(line), maps))
		count += strstr(line, "/vader_segment.") || strstr(line, "/sm_segment.");
	fclose(maps);
	result("%s", count > 1 ? "the peers' too" : "no peer's");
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
	PROGRAM(single_accumulates),
	PROGRAM(mixed_accumulates),
	PROGRAM(compare_and_swap),
	PROGRAM(query_an_allocated_window),
	PROGRAM(segments_beside_a_window),
	PROGRAM(node),
	{ 0 },
};
