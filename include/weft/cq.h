/* SPDX-License-Identifier: BSD-2-Clause */
/* The completion queue that every provider reports through. */
#ifndef WEFT_CQ_H
#define WEFT_CQ_H

#include <rdma/fi_eq.h>

#include <weft/base.h>

/* The most error data that an entry keeps. */
#define WEFT_ERR_DATA_MAX 256

struct weft_cq;

struct weft_completion {
	struct fi_cq_tagged_entry entry;
	fi_addr_t source; /* FI_ADDR_NOTAVAIL unless the endpoint has FI_SOURCE. */
};

/* What an error adds to a completion or an event. */
struct weft_error {
	int err; /* A positive FI_E* code. */
	size_t olen;
	const char *cause; /* Optional: becomes the err_data, and the text of fi_cq_strerror(). */
	const void *data;  /* Optional: err_data of another kind, when there is no cause. */
	size_t data_size;
};

/**
 * weft_cq_push() - Queue a successful completion, and wake whoever waits.
 *
 * Entries are read in the order pushed; a full ring spills to the overflow list. If that list can
 * no longer grow, the reader gets FI_EOVERRUN after the last entry that was kept.
 * Context: any; takes the queue's own lock, which is a leaf. @completion is copied.
 */
WEFT_API void weft_cq_push(struct weft_cq *cq, const struct weft_completion *completion);

/** weft_cq_push_error() - As weft_cq_push(), for a failure. All of @error is copied. */
WEFT_API void weft_cq_push_error(struct weft_cq *cq, const struct weft_completion *completion,
				 const struct weft_error *error);

#endif
