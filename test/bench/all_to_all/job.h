/* SPDX-License-Identifier: BSD-2-Clause */
/* What the all-to-all needs of OFI or of an MPI. A failure ends the program. */
#ifndef WEFT_TEST_BENCH_ALL_TO_ALL_JOB_H
#define WEFT_TEST_BENCH_ALL_TO_ALL_JOB_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A transfer under way has a slot, which is a number below this. */
#define JOB_SLOTS 256

struct job {
	int rank, ranks;
};

/* Start the ranks, and return in each. @arguments are those that follow main.c's own. */
struct job job_start(char **arguments);
/* These two return false if the transfer must be tried again. */
bool job_send(size_t slot, const void *buf, size_t len, int rank, int tag);
bool job_recv(size_t slot, void *buf, size_t len, int rank, int tag);
/* Return: how many transfers have ended, whose slots are then in @slots. */
size_t job_poll(size_t slots[JOB_SLOTS]);
/* Wait for all ranks, and return the sum of their values. */
uint64_t job_sum(uint64_t value);
/* Have rank 0 print what carried the @messages that each rank has sent, and close. */
void job_end(uint64_t messages);

#endif
