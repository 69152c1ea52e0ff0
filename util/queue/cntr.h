/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_UTIL_CNTR_H
#define WEFT_UTIL_CNTR_H

#include "util/queue/progress_set.h"

enum weft_count { WEFT_SUCCESSES, WEFT_ERRORS, WEFT_COUNTS };

struct weft_cntr {
	struct fid_cntr fid;
	_Atomic uint64_t counts[WEFT_COUNTS];
	struct weft_lock lock; /* For changing the counts, which are read without it. */
	struct weft_progress_set set;
	/* The counts as the application, and as a poll set, last saw them. */
	_Atomic uint64_t seen[WEFT_COUNTS], polled[WEFT_COUNTS];
	_Atomic uint64_t reported_errors; /* The error count as last reported or set. */

	/* Under the lock of the domain's triggers, by threshold: operations, then deferred work. */
	struct weft_list waiting[2];
	atomic_size_t waiting_count;
};

int weft_cntr_open(struct weft_progress_domain *domain, struct fi_cntr_attr *attr,
		   struct fid_cntr **fid, void *context);

/* The counter in @fid, or NULL if @fid is NULL or another kind of object. */
struct weft_cntr *weft_cntr_of(struct fid *fid);

/*
 * The caller may hold any lock but that of the triggers, and must later fire the triggers that fall
 * due.
 */
void weft_cntr_add(struct weft_cntr *cntr, enum weft_count which, uint64_t value);
void weft_cntr_set(struct weft_cntr *cntr, enum weft_count which, uint64_t value);

/* Hold a counter, or release it. @cntr may be NULL. */
static inline void weft_cntr_hold(struct weft_cntr *cntr)
{
	if (cntr)
		weft_object_hold(&cntr->set.object);
}

static inline void weft_cntr_release(struct weft_cntr *cntr)
{
	if (cntr)
		weft_object_release(&cntr->set.object);
}

#endif
