/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Macros, the clock and random bytes: what every other Weft header builds on.
 *
 * Context: any thread, with any lock held. Nothing here can fail.
 */
#ifndef WEFT_BASE_H
#define WEFT_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <rdma/fabric.h>

#ifdef __cplusplus
#define WEFT_API extern "C" __attribute__((visibility("default")))
#else
#define WEFT_API __attribute__((visibility("default")))
#endif

#define WEFT_COLD __attribute__((cold, noinline))
#define WEFT_NOINLINE __attribute__((noinline))
#define WEFT_INLINE inline __attribute__((always_inline))
#define WEFT_FLATTEN __attribute__((flatten))
#define WEFT_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

#define weft_likely(condition) __builtin_expect(!!(condition), 1)
#define weft_unlikely(condition) __builtin_expect(!!(condition), 0)

#define WEFT_ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define weft_container_of(pointer, type, member) \
	((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define WEFT_USEC UINT64_C(1000)
#define WEFT_MSEC UINT64_C(1000000)
#define WEFT_SEC UINT64_C(1000000000)

/** weft_min() - Return the lesser of two sizes. */
static inline size_t weft_min(size_t a, size_t b)
{
	return a < b ? a : b;
}

/** weft_max() - Return the greater of two sizes. */
static inline size_t weft_max(size_t a, size_t b)
{
	return a > b ? a : b;
}

/** weft_is_zero() - Tell whether all @len bytes are 0. */
static inline bool weft_is_zero(const void *bytes, size_t len)
{
	while (len && !((const uint8_t *)bytes)[len - 1])
		len--;
	return !len;
}

/** weft_now() - Read the monotonic clock, in nanoseconds. */
WEFT_API uint64_t weft_now(void);

/** weft_random() - Fill @buf with bytes that no other process will draw or guess. */
WEFT_API void weft_random(void *buf, size_t len);

/** weft_path_beside_library() - Write the path of @name in libweft's directory, wherever that is.
 */
WEFT_API void weft_path_beside_library(const char *name, char *path, size_t size);

/** weft_hash_bytes() - Hash @len bytes, alike in every process. Not cryptographic. */
WEFT_API uint64_t weft_hash_bytes(const void *bytes, size_t len, uint64_t seed);

/** weft_siphash() - Hash @len bytes under a key, by SipHash-2-4. The hash gives neither away. */
WEFT_API uint64_t weft_siphash(const uint64_t key[2], const void *bytes, size_t len);

#endif
