/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_UTIL_EQ_H
#define WEFT_UTIL_EQ_H

#include <weft/list.h>

#include "util/collector.h"

struct weft_eq {
	struct fid_eq fid;
	struct weft_collector collector;
	struct weft_lock lock;
	struct weft_list events;
	bool writable;
};

int weft_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **fid,
		 void *context);

/* The queue in @fid, or NULL if that is NULL or anything else. */
struct weft_eq *weft_eq_of(struct fid *fid);

/* Store the queue in @fid at *@place, which must be empty, and hold it. Errors are logged. */
int weft_eq_bind(struct weft_eq **place, struct fid *fid, const struct weft_log *log);
/* Let go of a queue that was bound, or of NULL. */
void weft_eq_unbind(struct weft_eq *eq);

#endif
