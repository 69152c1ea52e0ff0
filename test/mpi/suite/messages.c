/* SPDX-License-Identifier: BSD-2-Clause */
/* Two-sided and collective calls. */
#include <stdlib.h>
#include <string.h>

#include "test/mpi/suite/suite.h"

#define QUEUED 5000

static const int protocol_sizes[] = { 0, 8, 100, 1024, 1500, 5000, 40000, 200000, 3000000 };

static void receive_intact(int len, int sender, int tag, int number)
{
	MPI_Status status;

	MPI_Recv(in, LARGEST + 1, MPI_BYTE, sender, tag, WORLD, &status);
	require(count_of(&status) == len && is_intact(in, len, sender, number));
}

static void ping_pong_at_every_size(void)
{
	for (int power = 1; power <= LARGEST; power *= 2) {
		for (int len = power - 1; len <= power + 1; len++) {
			if (rank % 2)
				receive_intact(len, partner, 1, len);
			MPI_Send(outgoing(out, len, len), len, MPI_BYTE, partner, 1, WORLD);
			if (!(rank % 2))
				receive_intact(len, partner, 1, len);
		}
	}
}

static void every_pair_and_self_at_once(void)
{
	for (int step = 0; step < ranks; step++) {
		int to = (rank + step) % ranks, from = (rank + ranks - step) % ranks;

		for (int i = 0; i < COUNT(protocol_sizes); i++) {
			int len = protocol_sizes[i];
			MPI_Request request;

			/* An MPI may keep a rank's messages to itself from the fabric. */
			MPI_Isend((step ? outgoing : filled)(out, len, i), len, MPI_BYTE, to, 2,
				  WORLD, &request);
			receive_intact(len, from, 2, i);
			MPI_Wait(&request, MPI_STATUS_IGNORE);
		}
	}
}

static void synchronous_sends_wait_for_their_receive(void)
{
	for (int i = 0; i < COUNT(protocol_sizes); i++) {
		int len = protocol_sizes[i], done;
		MPI_Request request;

		if (rank % 2) {
			MPI_Probe(partner, 3, WORLD, MPI_STATUS_IGNORE);
			MPI_Sendrecv(NULL, 0, MPI_BYTE, partner, 4, NULL, 0, MPI_BYTE, partner, 4,
				     WORLD, MPI_STATUS_IGNORE);
			receive_intact(len, partner, 3, i);
			continue;
		}
		MPI_Issend(outgoing(out, len, i), len, MPI_BYTE, partner, 3, WORLD, &request);
		MPI_Recv(NULL, 0, MPI_BYTE, partner, 4, WORLD, MPI_STATUS_IGNORE);
		MPI_Test(&request, &done, MPI_STATUS_IGNORE);
		require(!done);
		MPI_Send(NULL, 0, MPI_BYTE, partner, 4, WORLD);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
	}
}

static void wildcards_keep_each_senders_order(void)
{
	int *next = calloc((size_t)ranks, sizeof(*next));

	require(next);
	for (int i = 0; rank && i < 100; i++) {
		int len = protocol_sizes[i % COUNT(protocol_sizes)];

		MPI_Send(outgoing(out, len, i), len, MPI_BYTE, 0, i, WORLD);
	}
	for (int i = 0; !rank && i < 100 * (ranks - 1); i++) {
		MPI_Status status;

		MPI_Recv(in, LARGEST, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
		require(status.MPI_TAG == next[status.MPI_SOURCE]++);
		require(count_of(&status) ==
			protocol_sizes[status.MPI_TAG % COUNT(protocol_sizes)]);
		require(is_intact(in, count_of(&status), status.MPI_SOURCE, status.MPI_TAG));
	}
	free(next);
}

static void probes_and_matched_probes(void)
{
	for (int i = 0; i < COUNT(protocol_sizes); i++) {
		int len = protocol_sizes[i], found;
		MPI_Request requests[2];
		MPI_Message message;
		MPI_Status status;

		MPI_Isend(outgoing(out, len, 1), len, MPI_BYTE, partner, 5, WORLD, &requests[0]);
		MPI_Isend(outgoing(out + len, len, 2), len, MPI_BYTE, partner, 5, WORLD,
			  &requests[1]);
		MPI_Probe(MPI_ANY_SOURCE, 5, WORLD, &status);
		require(status.MPI_SOURCE == partner && count_of(&status) == len);
		MPI_Iprobe(partner, 6, WORLD, &found, &status);
		require(!found);
		MPI_Mprobe(partner, MPI_ANY_TAG, WORLD, &message, &status);
		require(status.MPI_TAG == 5 && count_of(&status) == len);
		/* The first is claimed, so this gets the second. */
		receive_intact(len, partner, 5, 2);
		MPI_Mrecv(in, len, MPI_BYTE, &message, &status);
		require(status.MPI_SOURCE == partner && is_intact(in, len, partner, 1));
		MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
	}
}

static void cancelled_receives_take_nothing(void)
{
	for (int directed = 0; directed < 2; directed++) {
		MPI_Request request;
		MPI_Status status;
		int cancelled;

		MPI_Irecv(in, 8, MPI_BYTE, directed ? partner : MPI_ANY_SOURCE, 7, WORLD, &request);
		MPI_Cancel(&request);
		MPI_Wait(&request, &status);
		MPI_Test_cancelled(&status, &cancelled);
		require(cancelled);
	}
	MPI_Barrier(WORLD);
	MPI_Send(outgoing(out, 8, 0), 8, MPI_BYTE, partner, 7, WORLD);
	receive_intact(8, partner, 7, 0);
}

static void truncation_is_an_error_and_no_more(void)
{
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	for (int i = 1; i < COUNT(protocol_sizes); i++) {
		int len = protocol_sizes[i], class;

		if (rank % 2) {
			filled(in + len / 2, 64, 0);
			MPI_Error_class(MPI_Recv(in, len / 2, MPI_BYTE, partner, 8, WORLD,
						 MPI_STATUS_IGNORE),
					&class);
			require(class == MPI_ERR_TRUNCATE && is_intact(in + len / 2, 64, rank, 0));
			receive_intact(len, partner, 8, 2);
		} else {
			for (int number = 1; number <= 2; number++)
				require(!MPI_Send(outgoing(out, len, number), len, MPI_BYTE,
						  partner, 8, WORLD));
		}
	}
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static int queued_len(int number)
{
	return number % 3 ? 16 : 3000;
}

static void thousands_of_queued_sends(void)
{
	static MPI_Request requests[QUEUED];

	for (int i = 0; i < QUEUED; i++)
		MPI_Isend(outgoing(out + 3000L * i, queued_len(i), i), queued_len(i), MPI_BYTE,
			  partner, i, WORLD, &requests[i]);
	MPI_Barrier(WORLD);
	for (int i = QUEUED; i--;)
		receive_intact(queued_len(i), partner, i, i);
	MPI_Waitall(QUEUED, requests, MPI_STATUSES_IGNORE);
}

static void collectives(void)
{
	long long *numbers = (void *)out, *sums = (void *)in;

	for (int count = 1; count <= 1 << 18; count *= 64) {
		int len = count * (int)sizeof(*numbers), root = count % ranks;

		for (int i = 0; i < count; i++)
			numbers[i] = (long long)i * (rank + 1);
		MPI_Allreduce(numbers, sums, count, MPI_LONG_LONG, MPI_SUM, WORLD);
		for (int i = 0; i < count; i++)
			require(sums[i] == (long long)i * ranks * (ranks + 1) / 2);

		filled(out, len, count);
		MPI_Allgather(out, len, MPI_BYTE, in, len, MPI_BYTE, WORLD);
		for (int from = 0; from < ranks; from++)
			require(is_intact(in + (long)from * len, len, from, count));
		MPI_Bcast(out, len, MPI_BYTE, root, WORLD);
		require(is_intact(out, len, root, count));

		for (int to = 0; to < ranks; to++)
			filled(out + (long)to * len, len, to);
		MPI_Alltoall(out, len, MPI_BYTE, in, len, MPI_BYTE, WORLD);
		for (int from = 0; from < ranks; from++)
			require(is_intact(in + (long)from * len, len, from, rank));
	}
}

/* Every other block goes out, and lands in every third. */
static void derived_datatypes(void)
{
	static const int shapes[][2] = { { 2, 3 }, { 4, 40000 }, { 9, 100 }, { 5000, 24 } };

	for (int i = 0; i < COUNT(shapes); i++) {
		int blocks = shapes[i][0], len = shapes[i][1];
		MPI_Datatype sparse = strided(blocks, len, 2), sparser = strided(blocks, len, 3);

		for (int block = 0; block < blocks; block++)
			outgoing(out + 2L * block * len, len, block);
		memset(in, 0, 3UL * (size_t)(blocks * len));
		MPI_Sendrecv(out, 1, sparse, partner, 9, in, 1, sparser, partner, 9, WORLD,
			     MPI_STATUS_IGNORE);
		require(holds_blocks(in, blocks, len, 3, partner));
		MPI_Type_free(&sparse);
		MPI_Type_free(&sparser);
	}
}

/* Each rank hears from every other through receives that name no source. */
static void wildcards_hear_every_rank(void)
{
	MPI_Request sends[RANKS_MAX];
	unsigned int heard = 1U << rank;
	const int len = 1000;

	for (int step = 1; step < ranks; step++)
		MPI_Isend(outgoing(out + step * len, len, 0), len, MPI_BYTE, (rank + step) % ranks,
			  10, WORLD, &sends[step - 1]);
	for (int step = 1; step < ranks; step++) {
		MPI_Status status;

		MPI_Recv(in, len, MPI_BYTE, MPI_ANY_SOURCE, 10, WORLD, &status);
		require(is_intact(in, len, status.MPI_SOURCE, 0));
		heard |= 1U << status.MPI_SOURCE;
	}
	require(heard == (1U << ranks) - 1);
	for (int step = 1; step < ranks; step++)
		MPI_Wait(&sends[step - 1], MPI_STATUS_IGNORE);
}

const struct test_case message_cases[] = {
	CASE(every_pair_and_self_at_once),
	CASE(ping_pong_at_every_size),
	CASE(synchronous_sends_wait_for_their_receive),
	CASE(wildcards_hear_every_rank),
	CASE(wildcards_keep_each_senders_order),
	CASE(probes_and_matched_probes),
	CASE(cancelled_receives_take_nothing),
	CASE(truncation_is_an_error_and_no_more),
	CASE(thousands_of_queued_sends),
	CASE(derived_datatypes),
	CASE(collectives),
	{ 0 },
};
