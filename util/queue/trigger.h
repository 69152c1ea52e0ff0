/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Triggered operations and deferred work. Each waits on a counter until its threshold. A counter
 * moves under an endpoint's lock, so that only makes them due, and they are fired once the call
 * that moved it has let go of its locks.
 */
#ifndef WEFT_UTIL_TRIGGER_H
#define WEFT_UTIL_TRIGGER_H

#include <stdatomic.h>

#include <rdma/fi_trigger.h>

#include <weft/ep.h>
#include <weft/list.h>

#include "util/base/lock.h"

struct weft_cntr;
struct weft_domain;

/* A domain's. */
struct weft_triggers {
	atomic_bool any_due;
	atomic_size_t count;
	struct weft_lock
		firing;	       /* Held while any is fired or dropped, which keeps them in order. */
	struct weft_lock lock; /* For the lists, also the counters'. */
	struct weft_list all, due;
};

struct weft_trigger {
	struct weft_list all, queue; /* A counter's list or the due ones, until it is fired. */
	struct weft_triggers *owner;
	uint64_t threshold;
	struct weft_cntr *awaited;     /* NULL once it is due. */
	struct fi_deferred_work *work; /* NULL for a triggered operation. */
	struct weft_cntr *moved;       /* Work's completion counter, or the one that it changes. */
	bool fired;		       /* Work stays until its completion. */

	struct weft_op op; /* Its portal is NULL for work on a counter. */
	struct weft_access access;
	struct iovec iov[WEFT_IOV_MAX];
	void *desc[WEFT_IOV_MAX], *result_desc[WEFT_IOV_MAX];
	char injected[];
};

/* What deferred work posts as its context, to be known from a triggered operation. */
struct weft_work_mark {
	struct fi_triggered_context context;
	struct fi_deferred_work *work;
	void *user_context;
	uint64_t user_flags;
};

#define WEFT_TRIGGER_WORK 0x57656674

/* trigger.c */
void weft_triggers_init(struct weft_triggers *triggers, struct weft_biased_lock *biased);
/* Keep a checked operation that has FI_TRIGGER. Errors are logged. */
int weft_triggers_add(struct weft_triggers *triggers, const struct weft_op *op);
/* Take a trigger whose threshold, awaited and moved are set, and hold those counters. */
void weft_triggers_enter(struct weft_triggers *triggers, struct weft_trigger *trigger);
/* Free a trigger: under the lock, or taking it. */
void weft_trigger_free(struct weft_trigger *trigger);
void weft_trigger_discard(struct weft_trigger *trigger);
/* Make due what a counter has reached. */
void weft_triggers_collect(struct weft_cntr *cntr);
void weft_triggers_fire_due(struct weft_triggers *triggers);
/* End with FI_ECANCELED an operation of @portal that has this context. Return whether one was. */
bool weft_triggers_cancel(struct weft_triggers *triggers, struct weft_portal *portal,
			  void *context);
/* Forget what a closing portal has waiting. With @fired_too, the provider has let go of the rest.
 */
void weft_triggers_drop(struct weft_triggers *triggers, struct weft_portal *portal, bool fired_too);

/* The caller holds no endpoint's lock. */
static inline void weft_triggers_fire(struct weft_triggers *triggers)
{
	if (weft_unlikely(triggers->any_due))
		weft_triggers_fire_due(triggers);
}

/* work.c: the domain's commands, whose errors are logged. */
int weft_work_queue(struct weft_domain *domain, struct fi_deferred_work *work);
int weft_work_cancel(struct weft_domain *domain, const struct fi_deferred_work *work);
int weft_work_flush(struct weft_domain *domain, void *which);
/* For the context of an operation with WEFT_OP_WORK. @counted has been moved for it, or is NULL. */
void *weft_work_context(const struct weft_trigger *trigger);
void weft_work_end(struct weft_trigger *trigger, bool failed, const struct weft_cntr *counted);

#endif
