/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdio.h>

#include <weft/iov.h>

#include "util/queue/queue.h"

/* How err_data that is text begins. Other err_data is an address, which never begins so. */
#define CAUSE_PREFIX "weft: "

void weft_error_data_keep(struct weft_error_data *data, const struct weft_error *error)
{
	data->is_text = error->cause;
	if (error->cause) {
		snprintf(data->bytes, sizeof(data->bytes), CAUSE_PREFIX "%s", error->cause);
		data->size = strlen(data->bytes) + 1;
	} else {
		data->size = weft_min(error->data_size, sizeof(data->bytes));
		weft_copy(data->bytes, error->data, data->size);
	}
}

void weft_error_data_give(struct weft_error_data *data, uint32_t version, void **err_data,
			  size_t *err_data_size)
{
	bool sized = version >= FI_VERSION(1, 5);
	size_t size = data->size;

	/* An entry that is used again still points to the queue's own buffer. */
	if (sized && *err_data_size && *err_data && *err_data != data->bytes) {
		char *buf = *err_data;

		size = weft_min(size, *err_data_size);
		weft_copy(buf, data->bytes, size);
		if (data->is_text)
			buf[size - 1] = '\0';
	} else {
		*err_data = size ? data->bytes : NULL;
	}
	if (sized)
		*err_data_size = size;
}

const char *weft_error_describe(int prov_errno, const void *err_data, char *buf, size_t len)
{
	const char *text = weft_strerror(prov_errno);

	if (weft_error_is_plain(prov_errno) || prov_errno == WEFT_REJECTED)
		err_data = NULL;
	if (err_data && !strncmp(err_data, CAUSE_PREFIX, strlen(CAUSE_PREFIX)))
		text = err_data;
	if (!buf || !len)
		return text;
	snprintf(buf, len, "%s", text);
	return buf;
}
