/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_UTIL_CQ_H
#define WEFT_UTIL_CQ_H

#include "util/base/pool.h"
#include "util/queue/progress_set.h"

/* Successes and errors share one sequence of slots, which is what keeps them in order. */
struct weft_cq_slot {
	struct weft_completion completion;
	int err;       /* 0 for a success. */
	bool detailed; /* The rest of the error is next on the error list. */
};

struct weft_cq {
	struct fid_cq fid;
	/* The entries lie in an array, from head to tail. An empty queue goes back to the start. */
	struct weft_cq_slot *head, *tail;
	/* weft_cq_append() stops here: at start + size, or at start if a push has more to do. */
	struct weft_cq_slot *limit;
	struct weft_cq_slot *start;
	size_t size, entry_size;
	struct weft_progress_set set;

	struct weft_list overflow;    /* Of chunks of slots. */
	size_t spilled, spilled_peak; /* The entries on that list, and the most that ever were. */
	struct weft_pool chunks;
	struct cq_chunk *reserve; /* Carries the queue over a failed allocation. */
	bool overrun;		  /* The reserve ran out too, and an entry was lost. */
	struct weft_list errors;
	struct weft_error_data last_error_data;

	atomic_uint signals;   /* How many fi_cq_signal() has given. */
	atomic_bool signalled; /* A signal has not ended a read yet. */
};

/* A queue that is never open, and so makes weft_cq_append() fail at no extra cost. */
extern struct weft_cq weft_no_cq;

int weft_cq_open(struct weft_progress_domain *domain, struct fi_cq_attr *attr, struct fid_cq **fid,
		 void *context);

/**
 * weft_cq_push() - Queue a successful completion, and wake whoever waits.
 *
 * Entries are read in the order pushed; a full array spills to the overflow list. If that list can
 * no longer grow, the reader gets FI_EOVERRUN after the last entry that was kept.
 * Context: under the lock of an endpoint that the queue is bound to. @completion is copied.
 */
void weft_cq_push(struct weft_cq *cq, const struct weft_completion *completion);

/** weft_cq_push_error() - As weft_cq_push(), for a failure. All of @error is copied. */
void weft_cq_push_error(struct weft_cq *cq, const struct weft_completion *completion,
			const struct weft_error *error);

/* The queue in @fid, or NULL if @fid is NULL or another kind of object. */
struct weft_cq *weft_cq_of(struct fid *fid);

/* The fast path of weft_cq_push(): return a successful entry to fill in, or NULL if it cannot. */
static WEFT_INLINE struct weft_completion *weft_cq_append(struct weft_cq *cq)
{
	struct weft_cq_slot *slot = cq->tail;

	if (weft_unlikely(slot >= cq->limit))
		return NULL;
	cq->tail = slot + 1;
	slot->err = 0;
	return &slot->completion;
}

#endif
