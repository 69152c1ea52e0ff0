/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Receives that the util layer keeps, for an endpoint whose table has no recv operation. They are
 * untagged, from any source, and filled in the order posted. The layer cancels and frees them.
 *
 * Context: every call here is made under the endpoint's lock, and none can fail.
 */
#ifndef WEFT_DATAGRAM_H
#define WEFT_DATAGRAM_H

#include <weft/ep.h>

/**
 * weft_ep_posted() - Describe the oldest receives, at most @max, without taking them.
 *
 * Receive i has @counts[i] buffers at @lists[i], which are good until the receive is filled or the
 * lock is released. Both arrays may be NULL, to count alone.
 * Return: how many receives there are, up to @max.
 */
WEFT_API size_t weft_ep_posted(struct weft_ep *ep, struct iovec **lists, size_t *counts,
			       size_t max);

/**
 * weft_ep_received() - Complete the oldest receive, which there must be, and which has its data.
 *
 * @len is the whole datagram's: more than the buffers hold is reported as FI_ETRUNC. @sender, which
 * need not be normalised, serves FI_SOURCE and FI_SOURCE_ERR. It may be NULL.
 */
WEFT_API void weft_ep_received(struct weft_ep *ep, size_t len, const union weft_addr *sender);

/**
 * weft_ep_unreachable() - Report that an earlier datagram to @peer could not be delivered.
 *
 * @err is a positive FI_E* code. <weft/options.h> describes the entry.
 */
WEFT_API void weft_ep_unreachable(struct weft_ep *ep, const union weft_addr *peer, int err);

#endif
