/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>

#include "util/queue/cntr.h"
#include "util/queue/wait.h"

static const struct fi_ops fid_ops;

static struct weft_cntr *cntr_from(struct fid_cntr *fid)
{
	return weft_container_of(fid, struct weft_cntr, fid);
}

/* A plain store, where only the value itself matters. */
static void note(_Atomic uint64_t *place, uint64_t value)
{
	atomic_store_explicit(place, value, memory_order_relaxed);
}

static void move(struct weft_cntr *cntr, enum weft_count which, uint64_t value, bool add)
{
	weft_lock(&cntr->lock);
	value += add ? cntr->counts[which] : 0;
	if (cntr->set.wait) /* A full barrier: either a sleeper sees the count, or it is seen. */
		cntr->counts[which] = value;
	else
		atomic_store_explicit(&cntr->counts[which], value, memory_order_release);
	weft_unlock(&cntr->lock);
	if (cntr->waiting_count)
		weft_triggers_collect(cntr);
	weft_wait_notify(cntr->set.wait);
}

void weft_cntr_add(struct weft_cntr *cntr, enum weft_count which, uint64_t value)
{
	move(cntr, which, value, true);
}

void weft_cntr_set(struct weft_cntr *cntr, enum weft_count which, uint64_t value)
{
	move(cntr, which, value, false);
}

static bool has_events(struct weft_progress_set *set, enum weft_observer observer)
{
	struct weft_cntr *cntr = weft_container_of(set, struct weft_cntr, set);
	_Atomic uint64_t *known = observer == WEFT_OBSERVER_POLL ? cntr->polled : cntr->seen;
	bool changed = false;

	for (size_t i = 0; i < WEFT_COUNTS; i++) {
		uint64_t count = cntr->counts[i];

		changed |= count != known[i];
		if (observer != WEFT_OBSERVER_PEEK)
			note(&known[i], count);
	}
	return changed;
}

static uint64_t look(struct weft_cntr *cntr, enum weft_count which)
{
	uint64_t count = cntr->counts[which];

	note(&cntr->seen[which], count);
	return count;
}

static uint64_t cntr_read(struct fid_cntr *fid)
{
	struct weft_cntr *cntr = cntr_from(fid);
	uint64_t seen = cntr->seen[WEFT_SUCCESSES], count;

	weft_progress_set_run(&cntr->set);
	count = look(cntr, WEFT_SUCCESSES);
	if (count == seen)
		weft_idle_poll(cntr->set.object.is_lower);
	else
		weft_idle_end();
	return count;
}

static uint64_t cntr_readerr(struct fid_cntr *fid)
{
	struct weft_cntr *cntr = cntr_from(fid);

	weft_progress_set_run(&cntr->set);
	note(&cntr->reported_errors, look(cntr, WEFT_ERRORS));
	return cntr->reported_errors;
}

/* The application's own change is no event for a poll set. */
static int change(struct fid_cntr *fid, enum weft_count which, uint64_t value, bool add)
{
	struct weft_cntr *cntr = cntr_from(fid);

	move(cntr, which, value, add);
	note(&cntr->polled[which], cntr->counts[which]);
	weft_triggers_fire(&cntr->set.domain->triggers);
	return 0;
}

static int cntr_add(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, WEFT_SUCCESSES, value, true);
}

static int cntr_set(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, WEFT_SUCCESSES, value, false);
}

static int cntr_adderr(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, WEFT_ERRORS, value, true);
}

static int cntr_seterr(struct fid_cntr *fid, uint64_t value)
{
	note(&cntr_from(fid)->reported_errors, value);
	return change(fid, WEFT_ERRORS, value, false);
}

struct blocking_wait {
	struct weft_cntr *cntr;
	uint64_t threshold, errors;
};

static bool wait_ready(void *arg)
{
	struct blocking_wait *wait = arg;

	return wait->cntr->counts[WEFT_SUCCESSES] >= wait->threshold ||
	       wait->cntr->counts[WEFT_ERRORS] != wait->errors;
}

static ssize_t wait_attempt(void *arg)
{
	struct blocking_wait *wait = arg;
	struct weft_cntr *cntr = wait->cntr;

	if (weft_progress_set_is_due(&cntr->set, wait_ready(wait)))
		weft_progress_set_run(&cntr->set);
	if (look(cntr, WEFT_SUCCESSES) >= wait->threshold)
		return 0;
	if (cntr->counts[WEFT_ERRORS] == wait->errors)
		return -FI_EAGAIN;
	note(&cntr->reported_errors, look(cntr, WEFT_ERRORS));
	return -FI_EAVAIL;
}

/* An earlier error that was never reported ends the wait too: it may be the awaited operation's. */
static int cntr_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct weft_cntr *cntr = cntr_from(fid);
	struct blocking_wait wait = { cntr, threshold, cntr->reported_errors };

	/* fi_cntr(3) has no return for a signal. */
	return (int)weft_wait_for(weft_progress_set_own_wait(&cntr->set), timeout, false,
				  wait_attempt, wait_ready, &wait);
}

/* A counter has no flags to set. */
static int cntr_control(struct fid *fid, int command, void *arg)
{
	const struct weft_log *log = &weft_cntr_of(fid)->set.object.log;

	if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG)
		return weft_progress_set_control(&weft_cntr_of(fid)->set, command, arg);
	if (!arg)
		return weft_refuse_null(log, "fi_control", "arg");
	if (command == FI_GETOPSFLAG)
		*(uint64_t *)arg = 0;
	return weft_check_flags(log, "a counter", *(uint64_t *)arg, 0);
}

static int cntr_close(struct fid *fid)
{
	struct weft_cntr *cntr = weft_cntr_of(fid);
	int ret;

	/* Deferred work holds a counter just after moving it. Progress waits for the release. */
	if (cntr->set.domain->triggers.count)
		weft_progress_set_run(&cntr->set);
	ret = weft_progress_set_close(&cntr->set, "counter");
	if (!ret)
		free(cntr);
	return ret;
}

static const struct fi_ops fid_ops = { WEFT_FID_OPS(cntr_close), WEFT_NO_BIND,
				       .control = cntr_control };

static const struct fi_ops_cntr cntr_ops = {
	.size = sizeof(struct fi_ops_cntr),
	.read = cntr_read,
	.readerr = cntr_readerr,
	.add = cntr_add,
	.set = cntr_set,
	.wait = cntr_wait,
	.adderr = cntr_adderr,
	.seterr = cntr_seterr,
};

struct weft_cntr *weft_cntr_of(struct fid *fid)
{
	return fid && fid->ops == &fid_ops ? weft_container_of(fid, struct weft_cntr, fid.fid) :
					     NULL;
}

int weft_cntr_open(struct weft_progress_domain *domain, struct fi_cntr_attr *attr,
		   struct fid_cntr **fid, void *context)
{
	const struct weft_log *log = &domain->object->log;
	struct fi_cntr_attr defaults = { 0 };
	struct weft_cntr *cntr;
	int ret;

	attr = attr ? attr : &defaults;
	if (!fid)
		return weft_refuse_null(log, "fi_cntr_open", "cntr");
	if (attr->flags || attr->events != FI_CNTR_EVENTS_COMP)
		return weft_refuse(log, FI_EINVAL,
				   "fi_cntr_open: flags must be 0, and events FI_CNTR_EVENTS_COMP");
	cntr = calloc(1, sizeof(*cntr));
	if (!cntr)
		return -FI_ENOMEM;
	cntr->set.has_events = has_events;
	cntr->set.domain = domain;
	weft_list_init(&cntr->waiting[0]);
	weft_list_init(&cntr->waiting[1]);
	weft_object_init(&cntr->set.object, domain->object, FI_LOG_CNTR);
	ret = weft_progress_set_init(&cntr->set, attr->wait_obj, attr->wait_set);
	if (ret) {
		free(cntr);
		return ret;
	}
	cntr->fid.ops = (struct fi_ops_cntr *)&cntr_ops;
	weft_object_publish(&cntr->set.object, &cntr->fid.fid, FI_CLASS_CNTR, &fid_ops, context);
	*fid = &cntr->fid;
	return 0;
}
