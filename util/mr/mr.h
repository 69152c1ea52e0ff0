/* SPDX-License-Identifier: BSD-2-Clause */
/* Registered memory, as the target of an RMA or an atomic operation finds it. */
#ifndef WEFT_UTIL_MR_H
#define WEFT_UTIL_MR_H

#include <weft/ep.h>

/* The memory that one operation covers. */
struct weft_reach {
	size_t region_count, iov_count;
	struct weft_mr *regions[WEFT_RANGES_MAX]; /* Each once. */
	struct iovec iov[WEFT_RANGES_MAX * WEFT_IOV_MAX];
};

/**
 * weft_reach_find() - Check a peer's keys and ranges against the regions of @ep's domain.
 *
 * @rights is FI_REMOTE_READ, FI_REMOTE_WRITE or both. @reach is good until the endpoint's revoke
 * operation names one of its regions.
 * Context: under the endpoint's lock.
 * Return: 0, or -FI_ENOKEY, -FI_EACCES or -FI_EFAULT, not logged.
 */
int weft_reach_find(struct weft_ep *ep, const struct fi_rma_iov *ranges, size_t count,
		    uint64_t rights, struct weft_reach *reach);

/** weft_reach_count() - Move the regions' counters for a finished access. Context: as above. */
void weft_reach_count(const struct weft_reach *reach, uint64_t rights);

#endif
