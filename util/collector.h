/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What completion queues and event queues have in common: endpoints to drive, and a way to wait.
 *
 * Locks are taken in this order: a wait object's roster, a collector's roster, an endpoint, and
 * last the queue itself or an address vector.
 */
#ifndef WEFT_UTIL_COLLECTOR_H
#define WEFT_UTIL_COLLECTOR_H

#include "util/object.h"
#include "util/roster.h"

struct weft_ep;
struct weft_wait;

struct weft_collector {
	struct weft_roster endpoints;
	struct weft_wait *wait; /* Its own or a wait set's; NULL for FI_WAIT_NONE. */
	enum fi_wait_obj wait_obj;
	bool (*has_entries)(struct weft_collector *collector);
	struct weft_object object;
};

/* Set has_entries and initialise the object first: from here on a wait set may use them. */
int weft_collector_init(struct weft_collector *collector, enum fi_wait_obj wait_obj,
			struct fid_wait *wait_set, bool threaded);
/* All of fi_close() but freeing the memory. Return 0, or -FI_EBUSY with nothing changed. */
int weft_collector_close(struct weft_collector *collector, const char *what);

/* Have reads drive @ep, and sleepers wake for it. Either may be repeated. */
int weft_collector_attach(struct weft_collector *collector, struct weft_ep *ep);
void weft_collector_detach(struct weft_collector *collector, struct weft_ep *ep);

void weft_collector_progress(struct weft_collector *collector);
/* Return 0 if any new work for its endpoints will make the wait object ready, or -FI_EAGAIN. */
int weft_collector_arm(struct weft_collector *collector);

/* fi_control() of a fid that holds a collector. */
int weft_collector_control(struct fid *fid, int command, void *arg);

/* A blocking read: weft_wait_for(), with the checks and results that the sread calls have. */
ssize_t weft_collector_read(struct weft_collector *collector, int timeout,
			    ssize_t (*attempt)(void *arg), bool (*ready)(void *arg), void *arg);

/* The collector in a fid of the util layer, or NULL if it has none. */
struct weft_collector *weft_collector_of(struct fid *fid);

#endif
