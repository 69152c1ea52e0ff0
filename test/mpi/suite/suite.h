/* SPDX-License-Identifier: BSD-2-Clause */
/* What the cases of the MPI suite share. Every rank runs each case, and checks every payload. */
#ifndef WEFT_TEST_MPI_SUITE_H
#define WEFT_TEST_MPI_SUITE_H

#include <mpi.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define WORLD MPI_COMM_WORLD
#define RANKS_MAX 8
#define LARGEST (16 << 20)
#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define require(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

struct test_case {
	const char *name;
	void (*run)(void);
};

// clang-format off
#define CASE(function) { #function, function }
// clang-format on

/* Each ends with an empty case. */
extern const struct test_case message_cases[], communicator_cases[], transfer_cases[],
	accumulate_cases[], thread_cases[];

extern int rank, ranks, partner;
extern char *out, *in; /* Of LARGEST + 1 bytes each. */

/* The payload that this rank has moved, for the test to hold against Weft's statistics. */
extern atomic_llong bytes_sent, bytes_put, bytes_got;

_Noreturn void fail(const char *file, int line, const char *condition);

/* Fill @buf as payload @number of this rank. outgoing() also counts it as sent. */
void *filled(void *buf, int len, int number);
void *outgoing(void *buf, int len, int number);
bool is_intact(const void *buf, int len, int sender, int number);
bool is_zero(const char *buf, int len);
int count_of(MPI_Status *status);

/* A committed type of @blocks runs of @len bytes, which start @spacing lengths apart. */
MPI_Datatype strided(int blocks, int len, int spacing);
/* Whether block n of that layout is payload n of @sender, with only zeros between. */
bool holds_blocks(const char *buf, int blocks, int len, int spacing, int sender);

/* A window over all ranks, which starts as zeros. Rank r's part is at displacement start[r]. */
struct window {
	MPI_Win win;
	char *memory;
	MPI_Aint start[RANKS_MAX];
};

/* Choose the kind that window_open() makes, by its name. Return: whether there is such a kind. */
bool window_choose_kind(const char *name);
void window_open(struct window *window, int len, MPI_Info info);
void window_close(struct window *window);

#endif
