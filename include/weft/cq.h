/* SPDX-License-Identifier: BSD-2-Clause */
/* What a provider reports of an operation, through weft_portal_complete(). */
#ifndef WEFT_CQ_H
#define WEFT_CQ_H

#include <rdma/fi_eq.h>

#include <weft/base.h>

/* The most error data that an entry keeps. */
#define WEFT_ERR_DATA_MAX 256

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

#endif
