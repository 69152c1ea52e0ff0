/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What completion queues, event queues and counters have in common: endpoints to drive, and a way
 * to wait.
 *
 * Locks are taken in this order: the roster of a wait object, a poll set or a domain; a collector's
 * roster; the firing of triggers; an endpoint; and last, one at a time, any other. Where
 * a domain's locks are one biased lock, that follows a wait object's roster.
 */
#ifndef WEFT_UTIL_COLLECTOR_H
#define WEFT_UTIL_COLLECTOR_H

#include <stdatomic.h>

#include "util/base/members.h"
#include "util/object/object.h"

struct weft_ep;
struct weft_triggers;
struct weft_wait;

/* Who asks whether a collector has news. A queue's is its entries, and a counter's a change. */
enum weft_asker {
	WEFT_ASK_AHEAD, /* Only to know whether to ask as one of the others. */
	WEFT_ASK_WAITER,
	WEFT_ASK_POLLER,
};

struct weft_collector {
	struct weft_roster endpoints;
	struct weft_wait *wait; /* Its own or a wait set's; NULL for FI_WAIT_NONE. */
	enum fi_wait_obj wait_obj;
	struct weft_triggers *triggers; /* Its domain's, if it has one. */
	bool (*has_news)(struct weft_collector *collector, enum weft_asker asker);
	struct weft_object object;
	atomic_uint reads_with_news; /* In a row. These two are for weft_collector_is_due(). */
	atomic_long coarse_time;
};

/* Set has_news and initialise the object first: from here on a wait set may use them. */
int weft_collector_init(struct weft_collector *collector, enum fi_wait_obj wait_obj,
			struct fid_wait *wait_set, struct weft_biased_lock *biased);
/* All of fi_close() but freeing the memory. Return 0, or -FI_EBUSY with nothing changed. */
int weft_collector_close(struct weft_collector *collector, const char *what);

/* Have reads drive @ep, and sleepers wake for it. Each attach needs its detach. */
int weft_collector_attach(struct weft_collector *collector, struct weft_ep *ep);
void weft_collector_detach(struct weft_collector *collector, struct weft_ep *ep);

bool weft_collector_clock_has_ticked(struct weft_collector *collector);

/*
 * Tell whether a read is to make progress. One that has news need not, as a rule. But a loop that
 * sends and reads one completion always has news, and must still learn of a death. So from the
 * fourth such read in a row, there is progress at each tick of the coarse clock.
 */
static WEFT_INLINE bool weft_collector_is_due(struct weft_collector *collector, bool has_news)
{
	unsigned int reads =
		atomic_load_explicit(&collector->reads_with_news, memory_order_relaxed);

	if (has_news && reads == 3)
		return weft_collector_clock_has_ticked(collector);
	atomic_store_explicit(&collector->reads_with_news, has_news ? reads + 1 : 0,
			      memory_order_relaxed);
	return !has_news;
}

void weft_collector_progress(struct weft_collector *collector);
/* The same, from a call that FI_THREAD_DOMAIN has the application serialise. */
void weft_collector_poll(struct weft_collector *collector);
/* Return 0 if any new work for its endpoints will make the wait object ready, or -FI_EAGAIN. */
int weft_collector_arm(struct weft_collector *collector);

/* fi_control() of a fid that holds a collector. */
int weft_collector_control(struct fid *fid, int command, void *arg);

/* Return 0 if a call may block on the collector, or -FI_EINVAL, logged. */
int weft_collector_check_blocking(struct weft_collector *collector);

/* A blocking read: weft_wait_for(), with the checks and results that the sread calls have. */
ssize_t weft_collector_read(struct weft_collector *collector, int timeout,
			    ssize_t (*attempt)(void *arg), bool (*ready)(void *arg), void *arg);

/* The collector in a fid of the util layer, or NULL if it has none. */
struct weft_collector *weft_collector_of(struct fid *fid);

#endif
