/* SPDX-License-Identifier: BSD-2-Clause */
/* A worker is an endpoint as its queues see it: something to make progress on, and to arm. */
#ifndef WEFT_UTIL_QUEUE_WORKER_H
#define WEFT_UTIL_QUEUE_WORKER_H

#include "util/base/shared_lock.h"
#include "util/queue/queue.h"
#include "util/queue/watchdog.h"

#define WEFT_RECENT_REGIONS 8

struct weft_mr;
struct weft_wait;

struct weft_worker {
	void *arg; /* For the functions here, which are called under the lock. */
	void (*progress)(void *arg);
	bool armed; /* A thread may be asleep, and relies on the provider to stay armed. */
	bool enabled;
	bool retired;		      /* See weft_domain_retire_worker(). */
	struct weft_shared_lock lock; /* It is also that of the endpoint's CQs. */
	uint64_t calls;		      /* The application's progress calls. */
	struct weft_watchdog watchdog;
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
	/* By key, the regions that peers have reached, which spares the domain's lock. */
	struct weft_mr *recent_regions[WEFT_RECENT_REGIONS];

	bool wants_thread; /* The provider asks for the progress thread under manual progress. */
	bool is_automatic; /* The application has asked for FI_PROGRESS_AUTO. */
	bool is_shard;	   /* Peers may need it while the application calls only another. */
	struct weft_lock
		thread_lock; /* For joining and leaving the thread. It comes before the lock. */
	size_t thread_users;
	/* These two are the thread's own. */
	uint64_t retry; /* How long the thread last waited for the lock to be free. */
	bool had_head_start;
};

/* The progress thread's id while it takes a turn, and otherwise 0. */
extern _Atomic uintptr_t weft_turn_taker;

static WEFT_INLINE void weft_worker_lock(struct weft_worker *worker)
{
	weft_shared_lock(&worker->lock);
}

static WEFT_INLINE void weft_worker_unlock(struct weft_worker *worker)
{
	weft_shared_unlock(&worker->lock);
}

/* The caller holds the lock for the calls from here to weft_worker_enable(). */

/* Tell whether the caller is the progress thread, at work for an application that is away. */
static inline bool weft_worker_is_in_background(const struct weft_worker *worker)
{
	return weft_unlikely(worker->watchdog.is_away) && weft_turn_taker == weft_thread_self();
}

/* Tell whether a thread of the application may be asleep until the worker has events. */
bool weft_worker_is_awaited(const struct weft_worker *worker);

/* Arm the provider and the loop. Return false if any new work will now make the loop ready. */
bool weft_worker_cannot_sleep(struct weft_worker *worker);

void weft_worker_rearm(struct weft_worker *worker);

/*
 * Progress disarms the provider, and an operation may leave work that no descriptor announces. If
 * another thread is asleep, arm the provider again, or wake that thread. If that is the progress
 * thread, it learns here that the application is back.
 */
static inline void weft_worker_keep_armed(struct weft_worker *worker)
{
	if (weft_unlikely(worker->armed))
		weft_worker_rearm(worker);
}

static inline void weft_worker_progress_locked(struct weft_worker *worker)
{
	worker->calls++;
	worker->progress(worker->arg);
	weft_worker_keep_armed(worker);
}

/* These take the worker's lock. */
void weft_worker_enable(struct weft_worker *worker);
int weft_worker_add_wait(struct weft_worker *worker, struct weft_wait *wait);
void weft_worker_remove_wait(struct weft_worker *worker, struct weft_wait *wait);

#endif
