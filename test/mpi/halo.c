/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Two ranks exchange halos with both neighbours, and compute before they wait. Rank 0 prints the
 * microseconds of a step, for each kind of exchange.
 */
#include <stdint.h>

#include "src/tools/pattern.h"
#include "test/mpi/busy.h"
#include "test/mpi/fixed_work.h"
#include "test/mpi/loaded.h"

#define SMALL 2048
#define LARGE (2 << 20)
#define STEPS 40
#define WARM_UP 4

/* The ranks swap their amounts of computing at each step. */
static const struct exchange {
	const char *name;
	int len, units[2];
} exchanges[] = {
	{ "small", SMALL, { 4, 4 } },
	{ "large", LARGE, { 4, 4 } },
	{ "small-unequal", SMALL, { 1, 7 } },
	{ "large-unequal", LARGE, { 1, 7 } },
};

static char out[2][LARGE], in[2][LARGE];
static int rank;

static void step(const struct exchange *exchange, int number)
{
	MPI_Request requests[4];
	MPI_Status statuses[4];

	for (int side = 0; side < 2; side++)
		MPI_Irecv(in[side], exchange->len, MPI_BYTE, !rank, side, WORLD, &requests[side]);
	for (int side = 0; side < 2; side++)
		MPI_Isend(out[side], exchange->len, MPI_BYTE, !rank, side, WORLD,
			  &requests[2 + side]);
	fixed_work(exchange->units[(rank + number) % 2]);
	MPI_Waitall(4, requests, statuses);
}

static void time_exchange(const struct exchange *exchange)
{
	size_t len = (size_t)exchange->len;
	double start, milliseconds;

	for (int number = 0; number < WARM_UP; number++)
		step(exchange, number);
	for (int side = 0; side < 2; side++) {
		tool_pattern_fill(out[side], len, 1 + 2 * (uint64_t)rank + (uint64_t)side);
		memset(in[side], 0, len);
	}
	MPI_Barrier(WORLD);
	start = now();
	for (int number = 0; number < STEPS; number++)
		step(exchange, number);
	MPI_Barrier(WORLD);
	milliseconds = now() - start;
	for (int side = 0; side < 2; side++)
		if (tool_pattern_check(in[side], len, 1 + 2 * (uint64_t)!rank + (uint64_t)side) !=
		    len)
			fail(exchange->name, "left wrong data");
	if (!rank)
		printf("figure %s %g\n", exchange->name, 1000 * milliseconds / STEPS);
}

int main(void)
{
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(WORLD, &rank);
	require_two_bound_ranks();
	for (size_t i = 0; i < sizeof(exchanges) / sizeof(*exchanges); i++)
		time_exchange(&exchanges[i]);
	if (!rank)
		printf("library %s\n", loaded_libfabric());
	MPI_Finalize();
	return 0;
}
