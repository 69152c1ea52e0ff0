/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * util/queue: completion queues, event queues and counters, the progress that reading them makes,
 * and waiting on them. This header has the part of a domain that they all share.
 *
 * Locks are taken in this order: a worker's thread_lock; the member list of a wait object, a
 * poll set or a domain; the member list of a counter or an EQ; the lock for firing triggers; a
 * worker's lock, which its CQs share; the lock of the triggers; and last, one at a time, any other.
 */
#ifndef WEFT_UTIL_QUEUE_QUEUE_H
#define WEFT_UTIL_QUEUE_QUEUE_H

#include <weft/cq.h>

#include "util/base/members.h"
#include "util/object/object.h"
#include "util/queue/trigger.h"

struct weft_progress_domain {
	struct weft_triggers triggers;
	struct weft_object *object; /* The domain's, and so the parent of its CQs and counters. */
	uint32_t version;	    /* The API version that the application asked for. */
	bool cqs_are_domain_wide;   /* See weft_progress_set_cover_domain(). */
	struct weft_lock lock;	    /* For the two lists. */
	struct weft_member_list workers;   /* Of the enabled endpoints. */
	struct weft_member_list wide_sets; /* The progress sets with every worker. */
};

/* fi_poll_open(), fi_wait_open() and fi_trywait(). */
int weft_poll_open(struct weft_progress_domain *domain, struct fi_poll_attr *attr,
		   struct fid_poll **fid);
int weft_wait_set_open(struct weft_object *fabric, struct fi_wait_attr *attr,
		       struct fid_wait **fid);
int weft_trywait(const struct weft_log *log, struct fid **fids, int count);

/* A prov_errno whose err_data is a peer's, and must never be taken for a cause. */
#define WEFT_REJECTED FI_ECONNREFUSED

/*
 * These errors seldom have a cause, so a caller's buffer may still hold an older cause. An entry
 * that does have a cause gives the positive code as its prov_errno.
 */
static inline bool weft_error_is_plain(int prov_errno)
{
	return prov_errno == -FI_ETRUNC || prov_errno == -FI_ENOMSG || prov_errno == -FI_ECANCELED;
}

/* The err_data of a CQ or EQ entry: kept as a copy, and handed out as the API version says. */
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
