/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Writing long payloads into the bulk area. Between cores that share a cache, plain stores are
 * best. Between others, handing dirty lines over can be five times as slow as going through memory.
 * Which holds depends on the machine and on where the two run just now, so both ways are timed now
 * and then.
 */
#include "prov/shm/shm.h"

#ifdef __SSE2__
#include <emmintrin.h>

#define TRIAL_EVERY 512
#define TRIAL_EVERY_AT_FIRST 32
#define LEANING_MAX 2 /* So that one disturbed trial changes nothing. */

static void stream(char *to, const char *from, size_t len)
{
	size_t at = weft_min(-(uintptr_t)to % SHM_LINE, len);

	weft_copy(to, from, at);
	for (; at + SHM_LINE <= len; at += SHM_LINE) {
		const __m128i *in = (const void *)(from + at);
		__m128i *out = (void *)(to + at);

#pragma GCC unroll 4
		for (size_t i = 0; i < SHM_LINE / sizeof(*in); i++)
			_mm_stream_si128(out + i, _mm_loadu_si128(in + i));
	}
	weft_copy(to + at, from + at, len - at);
}

static void stream_list(char *to, const struct iovec *iov, size_t offset, size_t len)
{
	for (; len; iov++) {
		size_t skip = weft_min(offset, iov->iov_len),
		       part = weft_min(iov->iov_len - skip, len);

		if (part)
			stream(to, (char *)iov->iov_base + skip, part);
		offset -= skip;
		to += part;
		len -= part;
	}
	_mm_sfence(); /* Or the stamp could overtake them. */
}

/*
 * The receiver of streamed lines pays for reading memory, so that way has to win clearly. It has to
 * win by more while it is in use, since plain stores then find no line near, and seem slow.
 */
static WEFT_COLD void try_a_way(struct shm_copier *copier, bool streams, void *to,
				const struct iovec *iov, size_t count, size_t offset, size_t len)
{
	uint64_t start = weft_now();
	uint32_t cost;

	if (streams)
		stream_list(to, iov, offset, len);
	else
		weft_iov_gather(to, iov, count, offset, len);
	_mm_mfence();
	cost = (uint32_t)((weft_now() - start) * 1024 / len);
	if (!streams)
		copier->cached_cost = cost;
	else if (2 * copier->cached_cost > (copier->leaning > 0 ? 5 : 3) * cost)
		copier->leaning += copier->leaning < LEANING_MAX;
	else
		copier->leaning -= copier->leaning > 1 - LEANING_MAX;
}
#endif

void shm_copy_in(struct shm_copier *copier, void *to, const struct iovec *iov, size_t count,
		 size_t offset, size_t len)
{
#ifdef __SSE2__
	if (len >= SHM_STREAM_MIN) {
		uint32_t left = ~++copier->copies;

		left %= copier->copies < TRIAL_EVERY ? TRIAL_EVERY_AT_FIRST : TRIAL_EVERY;
		if (left < 2) {
			try_a_way(copier, !left, to, iov, count, offset, len);
			return;
		}
		if (copier->leaning > 0) {
			stream_list(to, iov, offset, len);
			return;
		}
	}
#endif
	weft_iov_gather(to, iov, count, offset, len);
}
