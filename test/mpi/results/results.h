/* SPDX-License-Identifier: BSD-2-Clause */
/* Programs whose results a test compares, between a job under weft-run and a job without Weft. */
#ifndef WEFT_TEST_MPI_RESULTS_H
#define WEFT_TEST_MPI_RESULTS_H

#include <mpi.h>

#define WORLD MPI_COMM_WORLD

struct program {
	const char *name;
	void (*run)(void);
};

// clang-format off
#define PROGRAM(function) { #function, function }
// clang-format on

/* Each ends with an empty program. */
extern const struct program message_programs[], window_programs[], job_programs[];

extern int rank, ranks;
extern char *executable, *argument;

/* Print a line "result RANK PROGRAM: ...". */
__attribute__((format(printf, 1, 2))) void result(const char *format, ...);
int class_of(int error);

#endif
