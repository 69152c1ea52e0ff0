/* SPDX-License-Identifier: BSD-2-Clause */
/* The soak: a supervisor, its workers, and the board in shared memory on which they meet. */
#ifndef WEFT_TEST_SOAK_H
#define WEFT_TEST_SOAK_H

#include <stdatomic.h>

#include "test/fabric/check.h"

#define WORKERS 8
#define NOBODY (-1)
/* Seconds after which an operation or a message counts as lost. */
#define DEADLINE 20

enum usage { DESCRIPTORS, SEGMENTS, MAPPINGS, HEAP, RESIDENT, USAGES };
enum tally { MESSAGES, ACCESSES, ATOMICS, FAILURES, BYTES, TALLIES };

/* One process after another holds a place. Each is a life, counted from 1. */
struct place {
	atomic_uint life;  /* It moves before the kill. */
	atomic_uint named; /* The life that has this name. */
	char name[ADDR_ROOM];
	size_t name_len;
	bool keeps_name;
	_Atomic uint64_t awaits[WORKERS]; /* The tag of each sender's first message yet to come. */
	atomic_uint settled;		  /* The last pause in which all its work had ended. */
	atomic_size_t usage[USAGES];	  /* As it was then. */
	_Atomic uint64_t tallies[TALLIES];
};

struct board {
	struct place places[WORKERS];
	atomic_int victim; /* Work with it is not paced, so that its end comes in mid-transfer. */
	atomic_uint pause; /* Its number, or 0. */
	atomic_bool over;
};

_Noreturn void soak_work(const struct rig *model, struct board *board, int index);

#endif
