/* SPDX-License-Identifier: BSD-2-Clause */
/* The arithmetic of atomic operations, on this CPU. Any thread may call. */
#ifndef WEFT_UTIL_ATOMIC_H
#define WEFT_UTIL_ATOMIC_H

#include <pthread.h>

#include <rdma/fi_atomic.h>

#include <weft/iov.h>

#define WEFT_ATOMIC_MAX 16384 /* Bytes of the target that one atomic operation covers. */

enum weft_atomic_form { WEFT_ATOMIC_PLAIN, WEFT_ATOMIC_FETCH, WEFT_ATOMIC_COMPARE };

/* @datatype and @op may be any numbers, such as those that a peer sent. */
bool weft_atomic_is_valid(unsigned int datatype, unsigned int op, enum weft_atomic_form form);

/* The size of a valid datatype. */
size_t weft_atomic_size(unsigned int datatype);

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
