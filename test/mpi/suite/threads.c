/* SPDX-License-Identifier: BSD-2-Clause */
/* Several threads of each rank in MPI at once. These cases need --multiple. */
#include <pthread.h>

#include "test/mpi/suite/suite.h"

#define THREADS 3
#define ROUNDS 8
#define SHARE 300000 /* Each thread's part of a buffer or a window. */

static const int sizes[] = { 8, 1500, 40000, SHARE };
static MPI_Comm comms[THREADS];
static struct window window;
static atomic_int seen[THREADS * ROUNDS];

struct worker {
	pthread_t thread;
	void (*round)(int thread, int number, int len);
	int index;
};

static void *work(void *arg)
{
	const struct worker *worker = arg;

	for (int i = 0; i < ROUNDS; i++)
		worker->round(worker->index, worker->index * ROUNDS + i, sizes[i % COUNT(sizes)]);
	return NULL;
}

/* Each thread calls @round ROUNDS times, with a number that no other call has. */
static void in_threads(void (*round)(int thread, int number, int len))
{
	struct worker workers[THREADS];
	int level;

	MPI_Query_thread(&level);
	require(level == MPI_THREAD_MULTIPLE);
	for (int i = 0; i < THREADS; i++) {
		workers[i] = (struct worker){ .round = round, .index = i };
		require(!pthread_create(&workers[i].thread, NULL, work, &workers[i]));
	}
	for (int i = 0; i < THREADS; i++)
		pthread_join(workers[i].thread, NULL);
}

static void exchange_by_tag(int thread, int number, int len)
{
	char *mine = in + thread * SHARE;

	MPI_Sendrecv(outgoing(out + thread * SHARE, len, number), len, MPI_BYTE, partner, thread,
		     mine, len, MPI_BYTE, partner, thread, WORLD, MPI_STATUS_IGNORE);
	require(is_intact(mine, len, partner, number));
}

static void messages_on_one_communicator(void)
{
	in_threads(exchange_by_tag);
}

static void claim_any(int thread, int number, int len)
{
	char *mine = in + thread * SHARE;
	MPI_Request request;
	MPI_Message message;
	MPI_Status status;

	MPI_Isend(outgoing(out + thread * SHARE, len, number), len, MPI_BYTE, partner, number,
		  WORLD, &request);
	MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &message, &status);
	MPI_Mrecv(mine, SHARE, MPI_BYTE, &message, &status);
	require(status.MPI_TAG < COUNT(seen) && !seen[status.MPI_TAG]++);
	require(is_intact(mine, count_of(&status), partner, status.MPI_TAG));
	MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void each_message_goes_to_one_prober(void)
{
	in_threads(claim_any);
}

static void reduce_on_a_copy(int thread, int number, int len)
{
	MPI_Comm copy;
	int sum;

	MPI_Comm_dup(comms[thread], &copy);
	MPI_Allreduce(&number, &sum, 1, MPI_INT, MPI_SUM, copy);
	require(sum == number * ranks);
	MPI_Comm_free(&copy);
}

static void communicators_of_their_own(void)
{
	for (int i = 0; i < THREADS; i++)
		MPI_Comm_dup(WORLD, &comms[i]);
	in_threads(reduce_on_a_copy);
	for (int i = 0; i < THREADS; i++)
		MPI_Comm_free(&comms[i]);
}

/* The window starts with a counter, and then has a share for each thread. */
static void put_get_and_count(int thread, int number, int len)
{
	MPI_Aint counter = window.start[partner], at = counter + 8 + thread * SHARE;
	char *mine = in + thread * SHARE;
	int64_t one = 1, before;

	MPI_Put(filled(out + thread * SHARE, len, number), len, MPI_BYTE, partner, at, len,
		MPI_BYTE, window.win);
	MPI_Win_flush(partner, window.win);
	MPI_Get(mine, len, MPI_BYTE, partner, at, len, MPI_BYTE, window.win);
	MPI_Fetch_and_op(&one, &before, MPI_INT64_T, partner, counter, MPI_SUM, window.win);
	MPI_Win_flush(partner, window.win);
	require(is_intact(mine, len, rank, number) && before < THREADS * ROUNDS);
	bytes_put += len;
	bytes_got += len;
}

static void one_window(void)
{
	window_open(&window, 8 + THREADS * SHARE, MPI_INFO_NULL);
	MPI_Win_lock_all(0, window.win);
	in_threads(put_get_and_count);
	MPI_Barrier(WORLD);
	MPI_Win_sync(window.win);
	require(*(int64_t *)(void *)window.memory == THREADS * ROUNDS);
	MPI_Win_unlock_all(window.win);
	window_close(&window);
}

const struct test_case thread_cases[] = {
	CASE(messages_on_one_communicator),
	CASE(each_message_goes_to_one_prober),
	CASE(communicators_of_their_own),
	CASE(one_window),
	{ 0 },
};
