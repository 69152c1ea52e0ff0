/* SPDX-License-Identifier: BSD-2-Clause */
/* Accumulates, fetch-and-op and compare-and-swap. */
#include <string.h>

#include "test/mpi/suite/suite.h"

#define TICKETS 20
#define ELEMENTS 5
#define MANY 10000 /* More than one atomic of Weft's holds. */

/* MPICH sends accumulates as messages unless it is told which operations a window will see. */
static void open_for(struct window *window, int len, const char *operations)
{
	MPI_Info info;

	MPI_Info_create(&info);
	MPI_Info_set(info, "which_accumulate_ops", operations);
	window_open(window, len, info);
	MPI_Info_free(&info);
}

static void store(MPI_Datatype type, void *array, int index, int value)
{
	if (type == MPI_DOUBLE)
		((double *)array)[index] = value;
	else if (type == MPI_FLOAT)
		((float *)array)[index] = (float)value;
	else if (type == MPI_INT64_T)
		((int64_t *)array)[index] = value;
	else if (type == MPI_INT32_T)
		((int32_t *)array)[index] = value;
	else
		((int8_t *)array)[index] = (int8_t)value;
}

/* The MPI's own MPI_Reduce_local says what the target must hold afterwards. */
static void accumulate_once(struct window *window, MPI_Datatype type, MPI_Op op, bool fetching)
{
	static const int targets[ELEMENTS] = { 6, -3, 0, 5, 0 };
	static const int operands[ELEMENTS] = { 3, 7, -2, 0, 0 };
	int64_t before[ELEMENTS] = { 0 }, after[ELEMENTS] = { 0 };
	int64_t operand[ELEMENTS] = { 0 }, fetched[ELEMENTS] = { 0 };
	MPI_Aint at = window->start[partner];

	for (int i = 0; i < ELEMENTS; i++) {
		store(type, before, i, targets[i]);
		store(type, operand, i, operands[i]);
	}
	memcpy(window->memory, before, sizeof(before));
	memcpy(after, op == MPI_REPLACE ? operand : before, sizeof(after));
	if (op != MPI_REPLACE)
		MPI_Reduce_local(operand, after, ELEMENTS, type, op);
	MPI_Win_fence(0, window->win);
	if (fetching)
		MPI_Get_accumulate(operand, ELEMENTS, type, fetched, ELEMENTS, type, partner, at,
				   ELEMENTS, type, op, window->win);
	else
		MPI_Accumulate(operand, ELEMENTS, type, partner, at, ELEMENTS, type, op,
			       window->win);
	MPI_Win_fence(0, window->win);
	require(!memcmp(window->memory, after, sizeof(after)));
	require(!fetching || !memcmp(fetched, before, sizeof(before)));
}

static void every_operation(void)
{
	const MPI_Datatype types[] = { MPI_INT8_T, MPI_INT32_T, MPI_INT64_T, MPI_FLOAT,
				       MPI_DOUBLE };
	const int integer_types = 3;
	const struct {
		const char *name;
		MPI_Op op;
		bool only_integers;
	} ops[] = { { "sum", MPI_SUM, false },	       { "prod", MPI_PROD, false },
		    { "min", MPI_MIN, false },	       { "max", MPI_MAX, false },
		    { "replace", MPI_REPLACE, false }, { "band", MPI_BAND, true },
		    { "bor", MPI_BOR, true },	       { "bxor", MPI_BXOR, true },
		    { "land", MPI_LAND, true },	       { "lor", MPI_LOR, true },
		    { "lxor", MPI_LXOR, true } };

	for (int i = 0; i < COUNT(ops); i++) {
		struct window window;

		open_for(&window, ELEMENTS * sizeof(int64_t), ops[i].name);
		for (int t = 0; t < (ops[i].only_integers ? integer_types : COUNT(types)); t++)
			accumulate_once(&window, types[t], ops[i].op, (i + t) % 2);
		window_close(&window);
	}
}

/* All ranks add to one long array at once, and then to every other element of it. */
static void sums_from_all_ranks(void)
{
	int64_t *operand = (void *)out, *sums;
	MPI_Datatype every_other;
	struct window window;

	MPI_Type_vector(ELEMENTS, 1, 2, MPI_INT64_T, &every_other);
	MPI_Type_commit(&every_other);
	open_for(&window, MANY * sizeof(*sums), "sum");
	sums = (void *)window.memory;
	for (int i = 0; i < MANY; i++)
		operand[i] = (int64_t)(i + 1) * (rank + 1) << 20;
	MPI_Win_fence(0, window.win);
	MPI_Accumulate(operand, MANY, MPI_INT64_T, 0, window.start[0], MANY, MPI_INT64_T, MPI_SUM,
		       window.win);
	MPI_Accumulate(operand, ELEMENTS, MPI_INT64_T, 0, window.start[0], 1, every_other, MPI_SUM,
		       window.win);
	MPI_Win_fence(0, window.win);
	for (int i = 0; !rank && i < MANY; i++) {
		int64_t each = i + 1 + (i % 2 == 0 && i / 2 < ELEMENTS ? i / 2 + 1 : 0);

		require(sums[i] == each * ranks * (ranks + 1) / 2 << 20);
	}
	window_close(&window);
	MPI_Type_free(&every_other);
}

/* MPI orders one rank's accumulates to one place, with no flush between them. */
static void order_is_kept(void)
{
	int64_t values[TICKETS], seen[TICKETS];
	struct window window;

	open_for(&window, sizeof(*values), "replace,no_op");
	MPI_Win_lock(MPI_LOCK_SHARED, partner, 0, window.win);
	for (int i = 0; i < TICKETS; i++) {
		values[i] = 1000 + i;
		MPI_Accumulate(&values[i], 1, MPI_INT64_T, partner, window.start[partner], 1,
			       MPI_INT64_T, MPI_REPLACE, window.win);
		MPI_Fetch_and_op(NULL, &seen[i], MPI_INT64_T, partner, window.start[partner],
				 MPI_NO_OP, window.win);
	}
	MPI_Win_unlock(partner, window.win);
	require(!memcmp(values, seen, sizeof(seen)));
	window_close(&window);
}

/* Between them, the ranks must have drawn each ticket once. */
static void require_each_once(const int64_t tickets[TICKETS])
{
	int64_t all[RANKS_MAX * TICKETS];
	bool drawn[RANKS_MAX * TICKETS] = { 0 };

	MPI_Allgather(tickets, TICKETS, MPI_INT64_T, all, TICKETS, MPI_INT64_T, WORLD);
	for (int i = 0; i < ranks * TICKETS; i++) {
		require(all[i] >= 0 && all[i] < ranks * TICKETS && !drawn[all[i]]);
		drawn[all[i]] = true;
	}
}

static void fetch_and_op(void)
{
	int64_t one = 1, tickets[TICKETS];
	struct window window;

	open_for(&window, sizeof(one), "sum");
	MPI_Win_lock_all(0, window.win);
	for (int i = 0; i < TICKETS; i++) {
		MPI_Fetch_and_op(&one, &tickets[i], MPI_INT64_T, 0, window.start[0], MPI_SUM,
				 window.win);
		MPI_Win_flush(0, window.win);
	}
	MPI_Win_unlock_all(window.win);
	require_each_once(tickets);
	window_close(&window);
}

static void draw_by_swapping(MPI_Datatype type)
{
	int64_t tickets[TICKETS];
	struct window window;

	open_for(&window, sizeof(*tickets), "cswap");
	MPI_Win_lock_all(0, window.win);
	for (int drawn = 0, guess = 0; drawn < TICKETS; guess++) {
		int64_t expected = 0, next = 0, found = 0;

		require(guess < ranks * TICKETS);
		store(type, &expected, 0, guess);
		store(type, &next, 0, guess + 1);
		MPI_Compare_and_swap(&next, &expected, &found, type, 0, window.start[0],
				     window.win);
		MPI_Win_flush(0, window.win);
		if (found == expected)
			tickets[drawn++] = guess;
	}
	MPI_Win_unlock_all(window.win);
	require_each_once(tickets);
	window_close(&window);
}

static void compare_and_swap(void)
{
	draw_by_swapping(MPI_INT32_T);
	draw_by_swapping(MPI_INT64_T);
}

const struct test_case accumulate_cases[] = {
	CASE(every_operation), CASE(sums_from_all_ranks), CASE(order_is_kept),
	CASE(fetch_and_op),    CASE(compare_and_swap),	  { 0 },
};
