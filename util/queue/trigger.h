/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Triggers wait for a counter to reach a threshold. A counter moves under a worker's lock, so that
 * only makes its triggers due. They fire once the call that moved the counter holds no lock.
 */
#ifndef WEFT_UTIL_QUEUE_TRIGGER_H
#define WEFT_UTIL_QUEUE_TRIGGER_H

#include <rdma/fi_trigger.h>

#include <weft/list.h>

#include "util/base/lock.h"

struct weft_cntr;

/* All the triggers of a domain. */
struct weft_triggers {
	atomic_bool any_due;
	atomic_size_t count;
	struct weft_lock firing; /* Held to fire or drop a trigger, which keeps them in order. */
	struct weft_lock lock;	 /* For these two lists, and for the counters' lists. */
	struct weft_list all, due;
};

/* This starts a block from malloc(), whose rest is for the fire function. */
struct weft_trigger {
	struct weft_list all, queue; /* queue: on a counter's list, then on the due list. */
	struct weft_triggers *owner;
	uint64_t threshold;
	struct weft_cntr *awaited;     /* NULL once the trigger is due. */
	struct fi_deferred_work *work; /* NULL for a triggered operation. */
	struct weft_cntr *moved;       /* The counter that deferred work moves. */
	bool fired; /* Deferred work stays listed from firing until its completion. */
	void (*fire)(struct weft_trigger *trigger); /* It frees the trigger, now or later. */
};

void weft_triggers_init(struct weft_triggers *triggers);

/* Take a trigger whose threshold, awaited, work, moved and fire are set, and hold its counters. */
void weft_triggers_add(struct weft_triggers *triggers, struct weft_trigger *trigger);

/* The caller holds the triggers' lock for the first two. Discarding takes the lock, and frees. */
void weft_trigger_stop_waiting(struct weft_trigger *trigger);
void weft_trigger_free(struct weft_trigger *trigger);
void weft_trigger_discard(struct weft_trigger *trigger);

/* Make due the triggers whose threshold @cntr has reached. */
void weft_triggers_collect(struct weft_cntr *cntr);

void weft_triggers_fire_due(struct weft_triggers *triggers);

/* The caller holds no worker's lock. */
static inline void weft_triggers_fire(struct weft_triggers *triggers)
{
	if (weft_unlikely(triggers->any_due))
		weft_triggers_fire_due(triggers);
}

#endif
