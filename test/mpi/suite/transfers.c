/* SPDX-License-Identifier: BSD-2-Clause */
/* Puts and gets, under each kind of synchronisation. */
#include <string.h>

#include "test/mpi/suite/suite.h"

#define OFFSET 13 /* So that nothing is aligned, and the bytes around can be watched. */
#define WINDOW_LEN (2 << 20)
#define TURNS 10

static const int sizes[] = { 1, 8, 1000, 1025, 5000, 70000, 300000, 2000000 };

static void put(struct window *window, int len, int number)
{
	MPI_Put(filled(out, len, number), len, MPI_BYTE, partner, window->start[partner] + OFFSET,
		len, MPI_BYTE, window->win);
	bytes_put += len;
}

static void get(struct window *window, int len)
{
	memset(in, 0, (size_t)len);
	MPI_Get(in, len, MPI_BYTE, partner, window->start[partner] + OFFSET, len, MPI_BYTE,
		window->win);
	bytes_got += len;
}

/* Sizes only grow, so what follows the payload has never been written. */
static bool has_arrived(const struct window *window, int len, int number)
{
	return is_zero(window->memory, OFFSET) &&
	       is_intact(window->memory + OFFSET, len, partner, number) &&
	       is_zero(window->memory + OFFSET + len, 64);
}

static void fence(void)
{
	struct window window;

	window_open(&window, WINDOW_LEN, MPI_INFO_NULL);
	MPI_Win_fence(MPI_MODE_NOPRECEDE, window.win);
	for (int i = 0; i < COUNT(sizes); i++) {
		put(&window, sizes[i], i);
		MPI_Win_fence(0, window.win);
		require(has_arrived(&window, sizes[i], i));
		get(&window, sizes[i]);
		MPI_Win_fence(0, window.win);
		require(is_intact(in, sizes[i], rank, i));
	}
	window_close(&window);
}

static void post_start_complete_wait(void)
{
	MPI_Group world, other;
	struct window window;

	MPI_Comm_group(WORLD, &world);
	MPI_Group_incl(world, 1, &partner, &other);
	window_open(&window, WINDOW_LEN, MPI_INFO_NULL);
	for (int step = 0; step < 2 * COUNT(sizes); step++) {
		int i = step / 2;

		MPI_Win_post(other, 0, window.win);
		MPI_Win_start(other, 0, window.win);
		if (step % 2)
			get(&window, sizes[i]);
		else
			put(&window, sizes[i], i);
		MPI_Win_complete(window.win);
		MPI_Win_wait(window.win);
		require(step % 2 ? is_intact(in, sizes[i], rank, i) :
				   has_arrived(&window, sizes[i], i));
	}
	window_close(&window);
	MPI_Group_free(&other);
	MPI_Group_free(&world);
}

/* After a flush, a message that follows must find the data in place. */
static void lock_all_and_flush(void)
{
	struct window window;

	window_open(&window, WINDOW_LEN, MPI_INFO_NULL);
	MPI_Win_lock_all(0, window.win);
	for (int i = 0; i < COUNT(sizes); i++) {
		put(&window, sizes[i], i);
		MPI_Win_flush_local(partner, window.win);
		memset(out, 0, (size_t)sizes[i]);
		MPI_Win_flush(partner, window.win);
		MPI_Barrier(WORLD);
		MPI_Win_sync(window.win);
		require(has_arrived(&window, sizes[i], i));
		get(&window, sizes[i]);
		MPI_Win_flush_all(window.win);
		require(is_intact(in, sizes[i], rank, i));
		MPI_Barrier(WORLD);
	}
	MPI_Win_unlock_all(window.win);
	window_close(&window);
}

/* Every rank reads, adds and writes back. Without exclusion, some turns would be lost. */
static void exclusive_locks(void)
{
	struct window window;
	int turns;

	window_open(&window, sizeof(turns), MPI_INFO_NULL);
	for (int turn = 0; turn <= TURNS; turn++) {
		if (turn == TURNS)
			MPI_Barrier(WORLD);
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window.win);
		MPI_Get(&turns, 1, MPI_INT, 0, window.start[0], 1, MPI_INT, window.win);
		MPI_Win_flush(0, window.win);
		if (turn < TURNS) {
			turns++;
			MPI_Put(&turns, 1, MPI_INT, 0, window.start[0], 1, MPI_INT, window.win);
		}
		MPI_Win_unlock(0, window.win);
	}
	require(turns == TURNS * ranks);
	window_close(&window);
}

static void requests(void)
{
	struct window window;

	window_open(&window, WINDOW_LEN, MPI_INFO_NULL);
	MPI_Win_lock(MPI_LOCK_SHARED, partner, 0, window.win);
	for (int i = 0; i < COUNT(sizes); i++) {
		MPI_Aint at = window.start[partner];
		MPI_Request request;
		int len = sizes[i];

		MPI_Rput(filled(out, len, i), len, MPI_BYTE, partner, at, len, MPI_BYTE, window.win,
			 &request);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		memset(out, 0, (size_t)len);
		MPI_Win_flush(partner, window.win);
		MPI_Rget(in, len, MPI_BYTE, partner, at, len, MPI_BYTE, window.win, &request);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		require(is_intact(in, len, rank, i));
	}
	MPI_Win_unlock(partner, window.win);
	window_close(&window);
}

static void thousands_of_puts_in_one_epoch(void)
{
	const int puts = 3000, len = 24;
	struct window window;

	window_open(&window, 2 * puts * len, MPI_INFO_NULL);
	MPI_Win_fence(0, window.win);
	for (int i = 0; i < puts; i++)
		MPI_Put(filled(out + i * len, len, i), len, MPI_BYTE, partner,
			window.start[partner] + 2 * i * len, len, MPI_BYTE, window.win);
	bytes_put += puts * len;
	MPI_Win_fence(0, window.win);
	require(holds_blocks(window.memory, puts, len, 2, partner));
	window_close(&window);
}

/* Every other block goes to every third, and comes back to every other. */
static void derived_datatypes(void)
{
	static const int shapes[][2] = { { 2, 3 }, { 4, 40000 }, { 9, 100 }, { 1000, 24 } };

	for (int i = 0; i < COUNT(shapes); i++) {
		int blocks = shapes[i][0], len = shapes[i][1];
		MPI_Datatype here = strided(blocks, len, 2), there = strided(blocks, len, 3);
		struct window window;

		window_open(&window, 3 * blocks * len, MPI_INFO_NULL);
		for (int block = 0; block < blocks; block++)
			filled(out + 2L * block * len, len, block);
		memset(in, 0, 2UL * (size_t)(blocks * len));
		MPI_Win_fence(0, window.win);
		MPI_Put(out, 1, here, partner, window.start[partner], 1, there, window.win);
		MPI_Win_fence(0, window.win);
		require(holds_blocks(window.memory, blocks, len, 3, partner));
		MPI_Get(in, 1, here, partner, window.start[partner], 1, there, window.win);
		MPI_Win_fence(0, window.win);
		require(holds_blocks(in, blocks, len, 2, rank));
		window_close(&window);
		MPI_Type_free(&here);
		MPI_Type_free(&there);
	}
}

/* Its ranks load and store, so no fabric has a part in it. It must only go on working. */
static void a_shared_window(void)
{
	int place, places, unit, *mine, *next, world_ranks[RANKS_MAX];
	MPI_Aint len;
	MPI_Comm node;
	MPI_Win win;

	MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
	MPI_Comm_rank(node, &place);
	MPI_Comm_size(node, &places);
	MPI_Allgather(&rank, 1, MPI_INT, world_ranks, 1, MPI_INT, node);
	MPI_Win_allocate_shared(sizeof(*mine), 1, MPI_INFO_NULL, node, &mine, &win);
	MPI_Win_shared_query(win, (place + 1) % places, &len, &unit, &next);
	MPI_Win_fence(0, win);
	*mine = 100 + rank;
	MPI_Win_fence(0, win);
	require(*next == 100 + world_ranks[(place + 1) % places]);
	MPI_Win_free(&win);
	MPI_Comm_free(&node);
}

const struct test_case transfer_cases[] = {
	CASE(fence),
	CASE(post_start_complete_wait),
	CASE(lock_all_and_flush),
	CASE(exclusive_locks),
	CASE(requests),
	CASE(thousands_of_puts_in_one_epoch),
	CASE(derived_datatypes),
	CASE(a_shared_window),
	{ 0 },
};
