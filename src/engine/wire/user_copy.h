/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Every copy that the engine makes to or from an application's buffer goes through this pair. Links
 * that are handed such a buffer, and the arithmetic of atomics, reach it by themselves.
 */
#ifndef WEFT_ENGINE_WIRE_USER_COPY_H
#define WEFT_ENGINE_WIRE_USER_COPY_H

#include <weft/iov.h>

/* Copy @len bytes into a list from @offset on. What runs past the list's end is dropped. */
static inline void copy_to_user(const struct iovec *iov, size_t count, size_t offset,
				const void *bytes, size_t len)
{
	if (weft_likely(count && !offset && len <= iov->iov_len))
		weft_copy(iov->iov_base, bytes, len);
	else
		weft_iov_scatter(iov, count, offset, bytes, len);
}

/* Copy up to @len bytes out of a list, from @offset on. */
static inline void copy_from_user(void *bytes, const struct iovec *iov, size_t count, size_t offset,
				  size_t len)
{
	if (weft_likely(count && !offset && len <= iov->iov_len))
		weft_copy(bytes, iov->iov_base, len);
	else
		weft_iov_gather(bytes, iov, count, offset, len);
}

#endif
