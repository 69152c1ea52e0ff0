/* SPDX-License-Identifier: BSD-2-Clause */
/* The arithmetic of atomic operations, on this CPU. Any thread may call. */
#ifndef WEFT_UTIL_ATOMIC_H
#define WEFT_UTIL_ATOMIC_H

#include <pthread.h>

#include <rdma/fi_atomic.h>

#include <weft/iov.h>

#include "util/info/compat.h"

#define WEFT_ATOMIC_MAX 16384 /* Bytes of the target that one atomic operation covers. */

enum weft_atomic_form { WEFT_ATOMIC_PLAIN, WEFT_ATOMIC_FETCH, WEFT_ATOMIC_COMPARE };

#define WEFT_DATATYPES (WEFT_FLOAT8_E5M2 + 1)

extern const struct weft_datatype {
	unsigned int size;
	unsigned int ops; /* A bit for each operation that it has. */
} weft_datatypes[WEFT_DATATYPES] __attribute__((visibility("hidden")));

/* @datatype and @op may be any numbers, such as those that a peer sent. */
static inline bool weft_atomic_is_valid(unsigned int datatype, unsigned int op,
					enum weft_atomic_form form)
{
	const unsigned int comparing = (2U << FI_MSWAP) - (1U << FI_CSWAP);
	unsigned int ops = form == WEFT_ATOMIC_COMPARE ? comparing : ~comparing;

	if (form == WEFT_ATOMIC_PLAIN)
		ops &= ~(1U << FI_ATOMIC_READ);
	return datatype < WEFT_DATATYPES && op <= WEFT_DIFF &&
	       (weft_datatypes[datatype].ops & ops) >> op & 1;
}

/* The size of a valid datatype. */
static inline size_t weft_atomic_size(unsigned int datatype)
{
	return weft_datatypes[datatype].size;
}

/*
 * Apply a valid operation to each element in @len bytes of a list. @operands, @comparands and
 * @results are as long, may be unaligned, and are NULL where the operation has no use for them.
 *
 * An element that is aligned, and at most 8 bytes (16 on x86-64), is changed by an atomic
 * instruction. Any other element is changed under a lock that this user's processes share.
 */
void weft_atomic_apply(unsigned int datatype, unsigned int op, const struct iovec *target,
		       size_t target_count, size_t len, const void *operands,
		       const void *comparands, void *results);

#define WEFT_APPLY_TO_WORD(bits)                                                                  \
	static WEFT_INLINE bool weft_atomic_apply_##bits(unsigned int op, uint##bits##_t *target, \
							 const void *operand,                     \
							 const void *comparand, void *result)     \
	{                                                                                         \
		uint##bits##_t value, old;                                                        \
                                                                                                  \
		if (!operand ||                                                                   \
		    (comparand ? op != FI_CSWAP : op != FI_SUM && op != FI_ATOMIC_WRITE))         \
			return false;                                                             \
		memcpy(&value, operand, sizeof(value));                                           \
		if (op == FI_SUM) {                                                               \
			old = __atomic_fetch_add(target, value, __ATOMIC_SEQ_CST);                \
		} else if (op == FI_ATOMIC_WRITE) {                                               \
			old = __atomic_exchange_n(target, value, __ATOMIC_SEQ_CST);               \
		} else {                                                                          \
			memcpy(&old, comparand, sizeof(old));                                     \
			__atomic_compare_exchange_n(target, &old, value, false, __ATOMIC_SEQ_CST, \
						    __ATOMIC_SEQ_CST);                            \
		}                                                                                 \
		if (result)                                                                       \
			memcpy(result, &old, sizeof(old));                                        \
		return true;                                                                      \
	}

/* Apply an operation to an aligned integer, or return false if that takes several instructions. */
WEFT_APPLY_TO_WORD(32)
WEFT_APPLY_TO_WORD(64)

/* weft_atomic_apply() on one buffer, with no call for the usual counters and locks. */
static WEFT_INLINE void weft_atomic_apply_to(unsigned int datatype, unsigned int op, void *target,
					     size_t len, const void *operands,
					     const void *comparands, void *results)
{
	if (len == 8 && !((uintptr_t)target % 8) &&
	    (datatype == FI_INT64 || datatype == FI_UINT64) &&
	    weft_atomic_apply_64(op, target, operands, comparands, results))
		return;
	if (len == 4 && !((uintptr_t)target % 4) &&
	    (datatype == FI_INT32 || datatype == FI_UINT32) &&
	    weft_atomic_apply_32(op, target, operands, comparands, results))
		return;
	weft_atomic_apply(datatype, op, &(struct iovec){ target, len }, 1, len, operands,
			  comparands, results);
}

/* element_lock.c: locks for the elements that no instruction can change atomically. */

/* Lock the element at @address against every process of this user that maps it. */
pthread_mutex_t *weft_element_lock(const void *address);
/* @lock is the result of weft_element_lock(), which may be NULL. */
void weft_element_unlock(pthread_mutex_t *lock);

/* Say that peers can now reach memory that may have been mapped since the last lock. */
void weft_element_forget_mappings(void);

/* minifloat.c: floating-point formats of 8 and 16 bits, all of which a double holds exactly. */

struct weft_minifloat {
	uint8_t exponent_bits, fraction_bits;
	/* If false, the top exponent holds numbers too, and only all ones is not a number. */
	bool has_infinity;
};

/* @bytes may be unaligned. */
double weft_minifloat_load(struct weft_minifloat format, const void *bytes);
/* Round to nearest, ties to even. What is too large becomes infinity, or else not a number. */
void weft_minifloat_store(struct weft_minifloat format, void *bytes, double value);

#endif
