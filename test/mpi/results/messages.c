/* SPDX-License-Identifier: BSD-2-Clause */
/* Programs of two-sided and collective calls, for two ranks. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "test/mpi/results/results.h"

#define GRAPHS 50
#define FLOOD_LEN 1000
#define LONG_LEN 600000

static char out[LONG_LEN], in[LONG_LEN];

/* MPICH probes any source and then receives any source, with messages to itself among them. */
static void graphs(void)
{
	int edges[] = { (rank + ranks - 1) % ranks, rank, (rank + 1) % ranks }, degree = 3;
	int weights[] = { 1, 1, 1 }, wrong = 0;

	for (int i = 0; i < GRAPHS; i++) {
		int sources, destinations, weighted;
		MPI_Comm ring;

		MPI_Dist_graph_create(WORLD, 1, &rank, &degree, edges, weights, MPI_INFO_NULL, 0,
				      &ring);
		MPI_Dist_graph_neighbors_count(ring, &sources, &destinations, &weighted);
		wrong += sources != degree || destinations != degree;
		MPI_Comm_free(&ring);
	}
	result("%d wrong", wrong);
}

/* Rank 1 is in MPI_Finalize, or past it, while rank 0 still has a receive directed at it. */
static void cancel_after_the_peer_ends(void)
{
	int done = 0, cancelled;
	MPI_Request request;
	MPI_Status status;

	if (rank) {
		MPI_Barrier(WORLD);
		return;
	}
	MPI_Irecv(in, 8, MPI_BYTE, 1, 0, WORLD, &request);
	MPI_Barrier(WORLD);
	for (int i = 0; i < 300 && !done; i++) {
		MPI_Test(&request, &done, &status);
		usleep(1000);
	}
	if (!done)
		MPI_Cancel(&request);
	MPI_Wait(&request, &status);
	MPI_Test_cancelled(&status, &cancelled);
	result("cancelled %d", cancelled);
}

/* Rank 0 first waits for the message that rank 1 sends last. The argument counts the others. */
static void flood(void)
{
	long count = strtol(argument, NULL, 10), in_order = 0;
	long *numbers = calloc((size_t)count + FLOOD_LEN, sizeof(*numbers));
	MPI_Request *requests = calloc((size_t)count, sizeof(MPI_Request));

	if (rank == 1) {
		for (long i = 0; i < count; i++) {
			numbers[i] = i;
			MPI_Isend(&numbers[i], FLOOD_LEN, MPI_BYTE, 0, 1, WORLD, &requests[i]);
		}
		MPI_Send(NULL, 0, MPI_BYTE, 0, 2, WORLD);
		for (long i = 0; i < count; i++)
			MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
	} else if (!rank) {
		MPI_Recv(NULL, 0, MPI_BYTE, 1, 2, WORLD, MPI_STATUS_IGNORE);
		for (long i = 0; i < count; i++) {
			MPI_Recv(numbers, FLOOD_LEN, MPI_BYTE, 1, 1, WORLD, MPI_STATUS_IGNORE);
			in_order += numbers[0] == i;
		}
		result("%ld in order", in_order);
	}
	free(requests);
	free(numbers);
}

static void matched_receive_of_a_synchronous_send(void)
{
	for (int len = 8; len < LONG_LEN; len *= 180) {
		MPI_Message message;

		memset(out, len % 100, (size_t)len);
		if (rank) {
			MPI_Ssend(out, len, MPI_BYTE, 0, 3, WORLD);
			continue;
		}
		MPI_Mprobe(1, 3, WORLD, &message, MPI_STATUS_IGNORE);
		MPI_Mrecv(in, len, MPI_BYTE, &message, MPI_STATUS_IGNORE);
		result("%d bytes, intact %d", len, !memcmp(in, out, (size_t)len));
	}
	MPI_Barrier(WORLD);
}

/* Whether the cancel succeeds is the MPI's choice. The message must arrive if it does not. */
static void cancel_a_send_of(int len, int posts_first)
{
	MPI_Request send, receive;
	MPI_Status status;
	int cancelled;

	if (posts_first)
		MPI_Irecv(in, len, MPI_BYTE, !rank, 4, WORLD, &receive);
	MPI_Barrier(WORLD);
	MPI_Isend(out, len, MPI_BYTE, !rank, 4, WORLD, &send);
	MPI_Cancel(&send);
	MPI_Wait(&send, &status);
	MPI_Test_cancelled(&status, &cancelled);
	if (cancelled)
		MPI_Isend(out, len, MPI_BYTE, !rank, 4, WORLD, &send);
	if (!posts_first)
		MPI_Irecv(in, len, MPI_BYTE, !rank, 4, WORLD, &receive);
	MPI_Wait(&receive, MPI_STATUS_IGNORE);
	MPI_Wait(&send, MPI_STATUS_IGNORE);
}

/* A receive that has matched may not fail, as it would if the fabric were asked to cancel. */
static void cancel_a_send(void)
{
	cancel_a_send_of(8, 0);
	cancel_a_send_of(LONG_LEN, 1);
	result("ended");
}

static MPI_Datatype at_address_of(int *value)
{
	MPI_Datatype type;
	MPI_Aint address;

	MPI_Get_address(value, &address);
	MPI_Type_create_hindexed_block(1, 1, &address, MPI_INT, &type);
	MPI_Type_commit(&type);
	return type;
}

/* Contiguous types whose data does not start at the buffer's address. */
static void absolute_addresses(void)
{
	int sent[2] = { 10 + rank, 20 + rank }, got[2] = { 0 }, ones[2] = { 1, 1 },
	    zeros[2] = { 0 };
	MPI_Datatype from[2], to[2];

	for (int i = 0; i < 2; i++) {
		from[i] = at_address_of(&sent[i]);
		to[i] = at_address_of(&got[i]);
	}
	MPI_Sendrecv(MPI_BOTTOM, 1, from[0], !rank, 7, MPI_BOTTOM, 1, to[0], !rank, 7, WORLD,
		     MPI_STATUS_IGNORE);
	result("exchanged %d", got[0]);
	MPI_Alltoallw(MPI_BOTTOM, ones, zeros, from, MPI_BOTTOM, ones, zeros, to, WORLD);
	result("all to all %d %d", got[0], got[1]);
	for (int i = 0; i < 2; i++) {
		MPI_Type_free(&from[i]);
		MPI_Type_free(&to[i]);
	}
}

static void persistent_send_with_an_offset(void)
{
	int sent[] = { 1, 2, 3 }, got[3] = { 0 }, offset = 2;
	MPI_Request request;
	MPI_Datatype third;

	MPI_Type_create_indexed_block(1, 1, &offset, MPI_INT, &third);
	MPI_Type_commit(&third);
	MPI_Send_init(sent, 1, third, !rank, 9, WORLD, &request);
	MPI_Start(&request);
	MPI_Recv(got, 1, third, !rank, 9, WORLD, MPI_STATUS_IGNORE);
	for (int done = 0; !done;)
		MPI_Test(&request, &done, MPI_STATUS_IGNORE);
	result("%d %d %d", got[0], got[1], got[2]);
	MPI_Request_free(&request);
	MPI_Type_free(&third);
}

/* Rank 1 makes no MPI call until rank 0 has left MPI_Send(), and said so by making the file. */
static void short_send_to_a_busy_rank(void)
{
	int value = 7, naps = 0;

	if (rank)
		unlink(argument);
	MPI_Barrier(WORLD);
	MPI_Barrier(WORLD);
	if (!rank) {
		usleep(50000);
		MPI_Send(&value, 1, MPI_INT, 1, 10, WORLD);
		close(creat(argument, 0600));
		return;
	}
	while (access(argument, F_OK) && ++naps < 500)
		usleep(10000);
	MPI_Recv(&value, 1, MPI_INT, 0, 10, WORLD, MPI_STATUS_IGNORE);
	result("the sender %s", naps < 500 ? "went on" : "waited");
}

/* After a long and fast wait, rank 1 polls seldom, and must still see each long message at once. */
static void seldom_polls(void)
{
	static char message[1 << 16];
	int found = 0, late = 0;

	for (int i = 0; i < 6; i++) {
		if (!rank) {
			MPI_Recv(NULL, 0, MPI_BYTE, 1, 11, WORLD, MPI_STATUS_IGNORE);
			MPI_Send(message, sizeof(message), MPI_BYTE, 1, 12, WORLD);
			continue;
		}
		for (int polls = 0; polls < 10000 + i; polls++)
			MPI_Iprobe(0, 12, WORLD, &found, MPI_STATUS_IGNORE);
		for (int polls = 0; polls < 8; polls++) {
			usleep(10000);
			MPI_Iprobe(0, 12, WORLD, &found, MPI_STATUS_IGNORE);
		}
		MPI_Send(NULL, 0, MPI_BYTE, 0, 11, WORLD);
		usleep(100000);
		for (int polls = 0; polls < 2; polls++)
			MPI_Iprobe(0, 12, WORLD, &found, MPI_STATUS_IGNORE);
		late += !found;
		MPI_Recv(message, sizeof(message), MPI_BYTE, 0, 12, WORLD, MPI_STATUS_IGNORE);
	}
	result("%s", late > 2 ? "late" : "prompt"); /* A busy machine may delay a sender. */
}

static void burst_of_8_kib(void)
{
	enum { MESSAGES = 1500, WORDS = 8192 / sizeof(int) };
	static MPI_Request requests[MESSAGES];
	static int words[MESSAGES + WORDS];
	int wrong = 0;

	for (int i = 0; i < MESSAGES + WORDS; i++)
		words[i] = i;
	if (rank)
		usleep(100000);
	for (int i = 0; i < MESSAGES; i++) {
		if (rank) {
			MPI_Recv(words, WORDS, MPI_INT, 0, 14, WORLD, MPI_STATUS_IGNORE);
			wrong += words[0] != i || words[WORDS - 1] != i + WORDS - 1;
		} else {
			MPI_Isend(words + i, WORDS, MPI_INT, 1, 14, WORLD, &requests[i]);
		}
	}
	MPI_Waitall(rank ? 0 : MESSAGES, requests, MPI_STATUSES_IGNORE);
	result("%d wrong", wrong);
}

static void partitioned(void)
{
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
	int values[2] = { 0 };
	MPI_Request request;

	if (rank)
		MPI_Precv_init(values, 2, 1, MPI_INT, 0, 13, WORLD, MPI_INFO_NULL, &request);
	else
		MPI_Psend_init(values, 2, 1, MPI_INT, 1, 13, WORLD, MPI_INFO_NULL, &request);
	MPI_Start(&request);
	for (int i = 0; !rank && i < 2; i++) {
		values[i] = 5 + i;
		MPI_Pready(i, request);
	}
	for (int done = 0; !done;)
		MPI_Test(&request, &done, MPI_STATUS_IGNORE);
	result("%d %d", values[0], values[1]);
	MPI_Request_free(&request);
#endif
}

const struct program message_programs[] = {
	PROGRAM(graphs),
	PROGRAM(cancel_after_the_peer_ends),
	PROGRAM(flood),
	PROGRAM(matched_receive_of_a_synchronous_send),
	PROGRAM(cancel_a_send),
	PROGRAM(absolute_addresses),
	PROGRAM(persistent_send_with_an_offset),
	PROGRAM(short_send_to_a_busy_rank),
	PROGRAM(seldom_polls),
	PROGRAM(burst_of_8_kib),
	PROGRAM(partitioned),
	{ 0 },
};
