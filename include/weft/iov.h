/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Copying to, from and between gather lists.
 *
 * Context: any. These functions touch only their arguments, and cannot fail.
 */
#ifndef WEFT_IOV_H
#define WEFT_IOV_H

#include <string.h>
#include <sys/uio.h>

#include <weft/base.h>

#define WEFT_IOV_MAX 8 /* Entries in an operation's gather list. */

/**
 * weft_iov_slice() - Describe bytes [@offset, @offset + @len) of a gather list.
 *
 * @slice needs room for @count entries, or WEFT_IOV_MAX if that is less. Empty entries are left
 * out, and the slice ends early if the list or that room does.
 * Return: the number of entries written.
 */
WEFT_API size_t weft_iov_slice(struct iovec *slice, const struct iovec *iov, size_t count,
			       size_t offset, size_t len);

/** weft_iov_scatter() - Copy @len bytes into a list from @offset on, dropping any excess. */
WEFT_API void weft_iov_scatter(const struct iovec *iov, size_t count, size_t offset,
			       const void *bytes, size_t len);

/** weft_iov_gather() - Copy up to @len bytes out of a list, from @offset on. */
WEFT_API void weft_iov_gather(void *bytes, const struct iovec *iov, size_t count, size_t offset,
			      size_t len);

/** weft_iov_len() - Sum the lengths of a list that is known not to overflow. */
static inline size_t weft_iov_len(const struct iovec *iov, size_t count)
{
	size_t len = 0;

	for (size_t i = 0; i < count; i++)
		len += iov[i].iov_len;
	return len;
}

/** weft_copy_ends() - Copy @len bytes, from @width to twice that, as two overlapping moves. */
static WEFT_INLINE void weft_copy_ends(char *to, const char *from, size_t len, size_t width)
{
	memcpy(to, from, width);
	memcpy(to + len - width, from + len - width, width);
}

/** weft_copy() - memcpy(), without a call up to 48 bytes. With @len 0 the pointers may be NULL. */
static WEFT_INLINE void weft_copy(void *dest, const void *source, size_t len)
{
	char *to = (char *)dest;
	const char *from = (const char *)source;

	if (len <= 16) {
		if (len >= 8) {
			weft_copy_ends(to, from, len, 8);
		} else if (len >= 4) {
			weft_copy_ends(to, from, len, 4);
		} else if (len) {
			to[len / 2] = from[len / 2];
			weft_copy_ends(to, from, len, 1);
		}
	} else if (len <= 48) {
		if (len > 32)
			memcpy(to + 16, from + 16, 16);
		weft_copy_ends(to, from, len, 16);
	} else {
		memcpy(to, from, len);
	}
}

#endif
