/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_UTIL_EQ_H
#define WEFT_UTIL_EQ_H

#include "util/queue/progress_set.h"

struct weft_eq {
	struct fid_eq fid;
	struct weft_progress_set set;
	struct weft_lock lock;
	struct weft_list events; /* And errors, in the order written. */
	uint32_t version;
	struct weft_error_data last_error_data;
};

int weft_eq_open(struct weft_object *parent, uint32_t version, struct fi_eq_attr *attr,
		 struct fid_eq **fid, void *context);

/* The queue in @fid, or NULL if @fid is NULL or another kind of object. */
struct weft_eq *weft_eq_of(struct fid *fid);

/* Store the queue in @fid at *@place, which must have no other, and hold it. Errors are logged. */
int weft_eq_bind(struct weft_eq **place, struct fid *fid, const struct weft_log *log);
/* Release a queue that was bound. @eq may be NULL. */
void weft_eq_unbind(struct weft_eq *eq);

/*
 * Reserve memory for any one event, or return NULL. Reserve while the call that leads to the event
 * can still fail, so that no event is ever lost. If no event comes, free() the memory.
 */
struct eq_event *weft_eq_reserve(void);

/* Pushing uses up @room, from weft_eq_reserve(), and takes only the queue's own lock. */
void weft_eq_push(struct weft_eq *eq, struct eq_event *room, uint32_t type,
		  const struct fi_eq_entry *entry);
void weft_eq_push_error(struct weft_eq *eq, struct eq_event *room, const struct fi_eq_entry *entry,
			const struct weft_error *error);
/* The event owns @info, which may be NULL. */
void weft_eq_push_cm(struct weft_eq *eq, struct eq_event *room, uint32_t type, struct fid *fid,
		     struct fi_info *info, const void *data, size_t len);
/* Queue an event for a new object. Without memory, close the object and return -FI_ENOMEM. */
int weft_eq_announce(struct weft_eq *eq, uint32_t type, struct fid *fid);
/* Remove the events about an object that is being closed. @eq may be NULL. */
void weft_eq_forget(struct weft_eq *eq, const struct fid *fid);

#endif
