/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_TEST_MPI_FIXED_WORK_H
#define WEFT_TEST_MPI_FIXED_WORK_H

#include <stdint.h>

/*
 * A unit is a chain of multiplications that takes about a millisecond. Unlike a spin on the clock,
 * it ends later by as much time as another thread takes from the CPU.
 */
static inline void fixed_work(int units)
{
	static volatile uint64_t state = 3;
	uint64_t value = state;

	for (long i = 750000L * units; i; i--)
		value = value * value + 1;
	state = value;
}

#endif
