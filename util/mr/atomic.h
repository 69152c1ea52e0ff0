/* SPDX-License-Identifier: BSD-2-Clause */
/* The arithmetic of atomic operations, on this CPU. Any thread may call. */
#ifndef WEFT_UTIL_ATOMIC_H
#define WEFT_UTIL_ATOMIC_H

#include <rdma/fi_atomic.h>

#include <weft/iov.h>

#define WEFT_ATOMIC_MAX 16384 /* Bytes of the target that one atomic operation covers. */

enum weft_atomic_form { WEFT_ATOMIC_PLAIN, WEFT_ATOMIC_FETCH, WEFT_ATOMIC_COMPARE };

/* Any numbers may be given, a peer's too. */
bool weft_atomic_is_valid(unsigned int datatype, unsigned int op, enum weft_atomic_form form);

/* The size of a valid datatype. */
size_t weft_atomic_size(unsigned int datatype);

/*
 * Apply a valid operation to each element in @len bytes of a list. The three arrays are as long,
 * may be unaligned, and are NULL where the operation has no use for them.
 *
 * An element that is aligned, and at most 8 bytes (16 on x86-64), is changed by an atomic
 * instruction. Any other is changed under a lock that this user's processes share.
 */
void weft_atomic_apply(unsigned int datatype, unsigned int op, const struct iovec *target,
		       size_t target_count, size_t len, const void *operands,
		       const void *comparands, void *results);

#endif
