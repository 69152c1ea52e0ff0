/* SPDX-License-Identifier: BSD-2-Clause */
/* What a CQ, an EQ and a counter share: the workers that reading it drives, and a wait object. */
#ifndef WEFT_UTIL_QUEUE_PROGRESS_SET_H
#define WEFT_UTIL_QUEUE_PROGRESS_SET_H

#include "util/queue/worker.h"

/* Who asks whether there are events. A counter's event is a change that the asker has not seen. */
enum weft_observer {
	WEFT_OBSERVER_PEEK, /* As WEFT_OBSERVER_WAIT, but the event is not marked as seen. */
	WEFT_OBSERVER_WAIT,
	WEFT_OBSERVER_POLL,
};

struct weft_progress_set {
	struct weft_member_list workers;
	/* Only a CQ has this lock. It shares it with its workers, and it then covers their list. */
	struct weft_shared_lock shared;
	struct weft_wait *wait; /* The set's own or a wait set's; NULL for FI_WAIT_NONE. */
	enum fi_wait_obj wait_obj;
	struct weft_progress_domain *domain; /* NULL for an event queue. */
	bool (*has_events)(struct weft_progress_set *set, enum weft_observer observer);
	struct weft_object object;
	atomic_uint reads_with_events; /* In a row: see weft_progress_set_is_due(). */
	atomic_long coarse_time;
};

/* Set domain, has_events and object first: a wait set may use them from here on. */
int weft_progress_set_init(struct weft_progress_set *set, enum fi_wait_obj wait_obj,
			   struct fid_wait *wait_set);
void weft_progress_set_fini(struct weft_progress_set *set);

/* All of fi_close() but freeing the memory. Return 0, or -FI_EBUSY with nothing changed. */
int weft_progress_set_close(struct weft_progress_set *set, const char *what);

/* Have reads drive @worker, and sleeping threads wake for it. Each attach needs a detach. */
int weft_progress_set_attach(struct weft_progress_set *set, struct weft_worker *worker);
void weft_progress_set_detach(struct weft_progress_set *set, struct weft_worker *worker);

/*
 * Attach every worker that the domain has or will have. This is for a layer's CQ, and counters that
 * any endpoint may move, through a region or deferred work. It may be repeated.
 */
int weft_progress_set_cover_domain(struct weft_progress_set *set);

/* A worker leaves in two steps: retiring detaches it from the sets that cover the domain. */
int weft_domain_add_worker(struct weft_progress_domain *domain, struct weft_worker *worker);
void weft_domain_retire_worker(struct weft_progress_domain *domain, struct weft_worker *worker);
void weft_domain_remove_worker(struct weft_progress_domain *domain, struct weft_worker *worker);

bool weft_progress_set_clock_has_ticked(struct weft_progress_set *set);

/*
 * Tell whether a read is to make progress. As a rule, a read that finds events need not. But a loop
 * that sends and reads one completion always finds one, and must still learn of a peer's death. So
 * from the fourth such read in a row, there is progress at each tick of the coarse clock.
 */
static WEFT_INLINE bool weft_progress_set_is_due(struct weft_progress_set *set, bool has_events)
{
	unsigned int reads = atomic_load_explicit(&set->reads_with_events, memory_order_relaxed);

	if (has_events && reads == 3)
		return weft_progress_set_clock_has_ticked(set);
	atomic_store_explicit(&set->reads_with_events, has_events ? reads + 1 : 0,
			      memory_order_relaxed);
	return !has_events;
}

/* Make progress on the workers of a CQ, whose lock the caller holds. */
static WEFT_INLINE void weft_progress_set_run_locked(struct weft_progress_set *set)
{
	for (size_t i = 0; i < set->workers.count; i++) {
		struct weft_worker *worker = set->workers.members[i];

		if (weft_likely(worker->enabled))
			weft_worker_progress_locked(worker);
	}
}

void weft_progress_set_run(struct weft_progress_set *set);

/* Arm the workers. Return false if any new work for them will now make the wait object ready. */
bool weft_progress_set_cannot_sleep(struct weft_progress_set *set);

/* fi_control() with FI_GETWAIT or FI_GETWAITOBJ. */
int weft_progress_set_control(struct weft_progress_set *set, int command, void *arg);

/* The wait object for a blocking call on the set, or NULL, with which weft_wait_for() spins. */
struct weft_wait *weft_progress_set_own_wait(struct weft_progress_set *set);

/* A blocking read: weft_wait_for(), with the results that the sread calls have. */
ssize_t weft_progress_set_read(struct weft_progress_set *set, int timeout,
			       ssize_t (*attempt)(void *arg), bool (*ready)(void *arg), void *arg);

/* The progress set of a CQ, an EQ or a counter, or NULL for any other fid. */
struct weft_progress_set *weft_progress_set_of(struct fid *fid);

#endif
