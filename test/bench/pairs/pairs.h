/* SPDX-License-Identifier: BSD-2-Clause */
/* A pair is a sender and a receiver in one process. Each library's file implements them. */
#ifndef WEFT_TEST_BENCH_PAIRS_H
#define WEFT_TEST_BENCH_PAIRS_H

#define PAIRS_MAX 2
#define PAIR_ROUND 64
#define PAIR_ALIGNMENT 256 /* So that no two pairs share a cache line, or a prefetched one. */

/* @arguments are the library's own, and end with NULL. Return: the library's path. */
const char *pairs_open(int count, char **arguments);
void pairs_close(int count);
/* Move PAIR_ROUND messages of 8 bytes, and check them. Only one thread uses each pair. */
void pair_do_round(int index);

#endif
