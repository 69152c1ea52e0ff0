/* SPDX-License-Identifier: BSD-2-Clause */
/* What both ends of a cross-process copy know of a job, and how they reach each other's memory. */
#ifndef WEFT_SHM_JOB_H
#define WEFT_SHM_JOB_H

#include "prov/shm/shm.h"

#define CHUNK_MIN ((size_t)16 << 10)
#define CHUNK_MAX ((size_t)1 << 20)
#define SHARED_CHUNK_MAX ((size_t)512 << 10) /* If both cores work on one job. */
#define CHUNKS_MAX 0xffffffU
#define TWO_COPY_CHUNK_MAX ((size_t)64 << 10)
/* After so many bytes of one job, the next has its turn, so no message waits for a longer one. */
#define QUANTUM ((size_t)256 << 10)
/* How long the receiver waits for the sender to go on with a two-copy job. */
#define TWO_COPY_PATIENCE (50 * WEFT_USEC)

_Static_assert(SHM_JOBS == 32, "a set of jobs is a uint32_t");

/* A job's claims: chunks from front up to back are free. */
struct claims {
	uint32_t front, back;
	uint16_t generation;
};

/* Return the first of @jobs from the number @from on, going round. There must be one. */
static inline uint32_t first_job_from(uint32_t jobs, uint32_t from)
{
	uint32_t later = jobs >> from << from;

	return (uint32_t)__builtin_ctz(later ? later : jobs);
}

/* Return the job whose turn it is. There must be one. */
static inline uint32_t round_robin_job(struct shm_round_robin *robin)
{
	return robin->current = first_job_from(robin->jobs, robin->current);
}

/*
 * So many bytes were copied for the current job. A copy across ends the turn, so that each core
 * keeps to its own part of every buffer, and finds that part in its cache if the buffer is used
 * again.
 */
static inline void round_robin_charge(struct shm_round_robin *robin, size_t len, bool is_across)
{
	robin->spent += len;
	if (robin->spent < QUANTUM && !is_across)
		return;
	robin->current = (robin->current + 1) % SHM_JOBS;
	robin->spent = 0;
}

static inline void round_robin_remove(struct shm_round_robin *robin, uint32_t job)
{
	robin->jobs &= ~(1U << job);
	if (job == robin->current)
		robin->spent = 0;
}

static inline uint64_t pack(struct claims claims)
{
	return (uint64_t)claims.generation << 48 | (uint64_t)claims.back << 24 | claims.front;
}

static inline struct claims unpack(uint64_t word)
{
	return (struct claims){ word & CHUNKS_MAX, word >> 24 & CHUNKS_MAX,
				(uint16_t)(word >> 48) };
}

#endif
