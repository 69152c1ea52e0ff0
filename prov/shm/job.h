/* SPDX-License-Identifier: BSD-2-Clause */
/* What both ends of a cross-process copy know of a job, and how they reach each other's memory. */
#ifndef WEFT_SHM_JOB_H
#define WEFT_SHM_JOB_H

#include "prov/shm/shm.h"

#define CHUNK_MIN ((size_t)16 << 10)
#define CHUNK_MAX ((size_t)512 << 10)
#define CHUNKS_MAX 0xffffffU
#define TWO_COPY_CHUNK_MAX ((size_t)64 << 10)
/* How long either side waits for the other to go on with a two-copy job. */
#define TWO_COPY_PATIENCE (50 * WEFT_USEC)

/* A job's claims: chunks from front up to back are free. */
struct claims {
	uint32_t front, back;
	uint16_t generation;
};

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
