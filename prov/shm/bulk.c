/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Writing long payloads into the bulk area. Between cores that share a cache, plain stores are
 * best. Between others, handing dirty lines over can be five times as slow as going through memory.
 * Which case holds depends on the machine and on where the two run just now, so plain and
 * non-temporal stores are both timed now and then.
 */
#include "prov/shm/shm.h"

#ifdef __SSE2__
#include <emmintrin.h>

/*
 * The receiver of non-temporal stores pays for reading memory, so they have to win by 1.5 times.
 * While they are in use it is 2.5 times, since plain stores then find no line near, and seem slow.
 */
static const struct weft_chooser_policy policy = { .interval = 32,
						   .trial_samples = 2,
						   .handicaps = { 1500, 400 } };

static void store_non_temporal(char *to, const char *from, size_t len)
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

static void store_list(char *to, const struct iovec *iov, size_t offset, size_t len)
{
	for (; len; iov++) {
		size_t skip = weft_min(offset, iov->iov_len),
		       part = weft_min(iov->iov_len - skip, len);

		if (part)
			store_non_temporal(to, (char *)iov->iov_base + skip, part);
		offset -= skip;
		to += part;
		len -= part;
	}
	_mm_sfence(); /* Otherwise the slot's stamp could overtake these stores. */
}

static WEFT_COLD void copy_timed(struct weft_chooser *chooser, void *to, const struct iovec *iov,
				 size_t count, size_t offset, size_t len)
{
	bool non_temporal = weft_chooser_pick(chooser, &policy);
	uint64_t start = weft_now();

	if (non_temporal)
		store_list(to, iov, offset, len);
	else
		weft_iov_gather(to, iov, count, offset, len);
	_mm_mfence();
	weft_chooser_learn(chooser, &policy, non_temporal, len, weft_now() - start);
}
#endif

void shm_copy_in(struct weft_chooser *chooser, void *to, const struct iovec *iov, size_t count,
		 size_t offset, size_t len)
{
#ifdef __SSE2__
	if (len >= SHM_NON_TEMPORAL_MIN && !weft_chooser_skip(chooser, &policy))
		copy_timed(chooser, to, iov, count, offset, len);
	else if (len >= SHM_NON_TEMPORAL_MIN && chooser->method)
		store_list(to, iov, offset, len);
	else
#endif
		weft_iov_gather(to, iov, count, offset, len);
}
