/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_UTIL_EQ_H
#define WEFT_UTIL_EQ_H

#include <weft/list.h>

#include "util/queue/error_data.h"
#include "util/queue/progress_set.h"

struct weft_eq {
	struct fid_eq fid;
	struct weft_progress_set set;
	struct weft_lock lock;
	struct weft_list events; /* And errors, in the order written. */
	bool writable;
	uint32_t version;
	struct weft_error_data last_error_data;
};

int weft_eq_open(struct weft_object *parent, uint32_t version, struct fi_eq_attr *attr,
		 struct fid_eq **fid, void *context);

/* The queue in @fid, or NULL if that is NULL or anything else. */
struct weft_eq *weft_eq_of(struct fid *fid);

/* Store the queue in @fid at *@place, which must be empty, and hold it. Errors are logged. */
int weft_eq_bind(struct weft_eq **place, struct fid *fid, const struct weft_log *log);
/* Let go of a queue that was bound, or of NULL. */
void weft_eq_unbind(struct weft_eq *eq);

/*
 * Memory for any one event, or NULL. It is taken while the call that leads to the event can still
 * fail, so that none is ever lost. If no event comes, free() it.
 */
struct eq_event *weft_eq_reserve(void);

/* These use up @room, and take only the queue's own lock. */
void weft_eq_push(struct weft_eq *eq, struct eq_event *room, uint32_t type,
		  const struct fi_eq_entry *entry);
void weft_eq_push_error(struct weft_eq *eq, struct eq_event *room, const struct fi_eq_entry *entry,
			const struct weft_error *error);
/* This takes @info, which may be NULL. */
void weft_eq_push_cm(struct weft_eq *eq, struct eq_event *room, uint32_t type, struct fid *fid,
		     struct fi_info *info, const void *data, size_t len);
/* Tell of a new object. Without memory, close it and return -FI_ENOMEM. */
int weft_eq_announce(struct weft_eq *eq, uint32_t type, struct fid *fid);
/* Remove the events about an object that is being closed. @eq may be NULL. */
void weft_eq_forget(struct weft_eq *eq, const struct fid *fid);

#endif
