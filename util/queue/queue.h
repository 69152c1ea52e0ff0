/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * util/queue: completion queues, event queues and counters, the progress that reading them makes,
 * and waiting on them. This header has the part of a domain that they all share.
 *
 * Locks are taken in this order: the member list of a wait object, a poll set or a domain; the
 * member list of a progress set; the lock for firing triggers; a worker's lock; and last, one at a
 * time, any other. A domain's biased lock comes after a wait object's member list.
 */
#ifndef WEFT_UTIL_QUEUE_QUEUE_H
#define WEFT_UTIL_QUEUE_QUEUE_H

#include "util/base/members.h"
#include "util/object/object.h"
#include "util/queue/trigger.h"

struct weft_progress_domain {
	struct weft_triggers triggers;
	struct weft_object *object; /* The domain's, and so the parent of its CQs and counters. */
	struct weft_biased_lock *biased; /* The domain's, or NULL. */
	uint32_t version;		 /* The API version that the application asked for. */
	bool cqs_are_domain_wide;	 /* See weft_progress_set_cover_domain(). */
	struct weft_lock lock;		 /* For the two lists. */
	struct weft_member_list workers; /* Of the enabled endpoints. */
	struct weft_member_list
		wide_sets; /* The progress sets that have every one of the workers. */
	struct weft_progress_thread *thread; /* For FI_PROGRESS_AUTO, or NULL. */
};

/* Hold off data calls under FI_THREAD_DOMAIN, whose fast paths check less. @domain may be NULL. */
static inline void weft_exclude_data_calls(struct weft_progress_domain *domain)
{
	if (domain && domain->biased)
		weft_lock(&domain->lock);
}

static inline void weft_admit_data_calls(struct weft_progress_domain *domain)
{
	if (domain && domain->biased)
		weft_unlock(&domain->lock);
}

/* A domain that has no thread may be stopped too. */
int weft_progress_thread_start(struct weft_progress_domain *domain);
void weft_progress_thread_stop(struct weft_progress_domain *domain);

/* fi_poll_open(), fi_wait_open() and fi_trywait(). */
int weft_poll_open(struct weft_progress_domain *domain, struct fi_poll_attr *attr,
		   struct fid_poll **fid);
int weft_wait_set_open(struct weft_object *fabric, struct fi_wait_attr *attr,
		       struct fid_wait **fid);
int weft_trywait(const struct weft_log *log, struct fid **fids, int count);

#endif
