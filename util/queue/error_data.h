/* SPDX-License-Identifier: BSD-2-Clause */
/* The err_data of CQ and EQ entries: kept as a copy, and handed out as the API version says. */
#ifndef WEFT_UTIL_ERROR_DATA_H
#define WEFT_UTIL_ERROR_DATA_H

#include <rdma/fi_errno.h>

#include <weft/cq.h>

/* A prov_errno whose err_data is a peer's, and must never be taken for a cause. */
#define WEFT_REJECTED FI_ECONNREFUSED

/*
 * These seldom have a cause, so a caller's buffer may still hold an older one. An entry that has
 * one gives the positive code as its prov_errno.
 */
static inline bool weft_error_is_plain(int prov_errno)
{
	return prov_errno == -FI_ETRUNC || prov_errno == -FI_ENOMSG || prov_errno == -FI_ECANCELED;
}

struct weft_error_data {
	size_t size;
	bool is_text;
	char bytes[WEFT_ERR_DATA_MAX];
};

void weft_error_data_keep(struct weft_error_data *data, const struct weft_error *error);

/*
 * Fill in the last two members of a caller's error entry. Unless the caller brought a buffer,
 * *@err_data points into @data, which must therefore last until the next read. Before API 1.5
 * there is no size member, and @err_data_size is not touched.
 */
void weft_error_data_give(struct weft_error_data *data, uint32_t version, void **err_data,
			  size_t *err_data_size);

/* fi_cq_strerror() and fi_eq_strerror(). */
const char *weft_error_describe(int prov_errno, const void *err_data, char *buf, size_t len);

#endif
