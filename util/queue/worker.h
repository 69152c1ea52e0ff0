/* SPDX-License-Identifier: BSD-2-Clause */
/* A worker is an endpoint as its queues see it: something to make progress on, and to arm. */
#ifndef WEFT_UTIL_QUEUE_WORKER_H
#define WEFT_UTIL_QUEUE_WORKER_H

#include "util/base/loop.h"
#include "util/queue/queue.h"

struct weft_mr;
struct weft_wait;

struct weft_worker {
	void *arg; /* For the functions here, which are called under the lock. */
	void (*progress)(void *arg);
	bool armed; /* A thread may be asleep, and relies on the provider to stay armed. */
	bool enabled;
	bool retired; /* See weft_domain_retire_worker(). */
	struct weft_lock *lock;
	struct weft_loop loop;
	int (*arm)(void *arg);		     /* Optional. */
	struct weft_progress_domain *domain; /* NULL for a passive endpoint. */
	struct weft_member_list waits;	     /* The wait objects that watch the loop. */
	/* Optional: @index has left the address vector, and may come to mean another peer. */
	void (*forget)(void *arg, fi_addr_t index);
	/* With an address vector: the vector has begun to keep user ids. */
	void (*reconfigure)(struct weft_worker *worker);
	/* Optional: a region is being closed, so never touch the region or its memory again. */
	void (*revoke)(void *arg, const struct weft_mr *region);
	size_t uncounted_regions; /* Peers' devices reach so many without telling the provider. */
};

void weft_worker_rearm(struct weft_worker *worker);

/*
 * Progress disarms the provider, and an operation may leave work that no descriptor announces. If
 * another thread is asleep, arm the provider again, or wake that thread. The caller holds the lock.
 */
static inline void weft_worker_keep_armed(struct weft_worker *worker)
{
	if (weft_unlikely(worker->armed))
		weft_worker_rearm(worker);
}

static inline void weft_worker_progress_locked(struct weft_worker *worker)
{
	worker->progress(worker->arg);
	weft_worker_keep_armed(worker);
}

/* These take the worker's lock. */
void weft_worker_enable(struct weft_worker *worker);
void weft_worker_progress(struct weft_worker *worker);
int weft_worker_arm(struct weft_worker *worker);
int weft_worker_add_wait(struct weft_worker *worker, struct weft_wait *wait);
void weft_worker_remove_wait(struct weft_worker *worker, struct weft_wait *wait);

#endif
