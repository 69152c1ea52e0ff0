/* SPDX-License-Identifier: BSD-2-Clause */
#include <weft/iov.h>

/* Return the part of @entry that lies in a range, and move the range past the entry. */
static struct iovec clip(const struct iovec *entry, size_t *offset, size_t *len)
{
	size_t skip = weft_min(*offset, entry->iov_len);
	size_t take = weft_min(*len, entry->iov_len - skip);

	*offset -= skip;
	*len -= take;
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): a region of all memory starts at NULL. */
	return (struct iovec){ take ? (void *)((uintptr_t)entry->iov_base + skip) : NULL, take };
}

size_t weft_iov_slice(struct iovec *slice, const struct iovec *iov, size_t count, size_t offset,
		      size_t len)
{
	size_t used = 0;

	for (size_t i = 0; i < count && len && used < WEFT_IOV_MAX; i++) {
		struct iovec part = clip(&iov[i], &offset, &len);

		if (part.iov_len)
			slice[used++] = part;
	}
	return used;
}

void weft_iov_scatter(const struct iovec *iov, size_t count, size_t offset, const void *bytes,
		      size_t len)
{
	for (size_t i = 0; i < count && len; i++) {
		struct iovec part = clip(&iov[i], &offset, &len);

		weft_copy(part.iov_base, bytes, part.iov_len);
		bytes = (const char *)bytes + part.iov_len;
	}
}

void weft_iov_gather(void *bytes, const struct iovec *iov, size_t count, size_t offset, size_t len)
{
	for (size_t i = 0; i < count && len; i++) {
		struct iovec part = clip(&iov[i], &offset, &len);

		weft_copy(bytes, part.iov_base, part.iov_len);
		bytes = (char *)bytes + part.iov_len;
	}
}
