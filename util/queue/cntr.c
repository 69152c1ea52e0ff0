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

static void announce(struct weft_cntr *cntr)
{
	if (cntr->waiting_count)
		weft_triggers_collect(cntr);
	weft_wait_notify(cntr->collector.wait);
}

void weft_cntr_add(struct weft_cntr *cntr, enum weft_count which, uint64_t value)
{
	if (!cntr->domain->biased || cntr->collector.wait)
		cntr->counts[which] += value;
	else
		note(&cntr->counts[which], cntr->counts[which] + value);
	announce(cntr);
}

void weft_cntr_set(struct weft_cntr *cntr, enum weft_count which, uint64_t value)
{
	cntr->counts[which] = value;
	announce(cntr);
}

void weft_cntr_hold(struct weft_cntr *cntr)
{
	if (cntr)
		weft_object_hold(&cntr->collector.object);
}

void weft_cntr_release(struct weft_cntr *cntr)
{
	if (cntr)
		weft_object_release(&cntr->collector.object);
}

static bool has_news(struct weft_collector *collector, enum weft_asker asker)
{
	struct weft_cntr *cntr = weft_container_of(collector, struct weft_cntr, collector);
	_Atomic uint64_t *known = asker == WEFT_ASK_POLLER ? cntr->polled : cntr->seen;
	bool changed = false;

	for (size_t i = 0; i < WEFT_COUNTS; i++) {
		uint64_t count = cntr->counts[i];

		changed |= count != known[i];
		if (asker != WEFT_ASK_AHEAD)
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
	weft_collector_poll(&cntr_from(fid)->collector);
	return look(cntr_from(fid), WEFT_SUCCESSES);
}

static uint64_t cntr_readerr(struct fid_cntr *fid)
{
	struct weft_cntr *cntr = cntr_from(fid);

	weft_collector_poll(&cntr->collector);
	note(&cntr->told_errors, look(cntr, WEFT_ERRORS));
	return cntr->told_errors;
}

/* The application's own change is no news to a poll set. */
static int change(struct fid_cntr *fid, enum weft_count which, uint64_t value, bool add)
{
	struct weft_cntr *cntr = cntr_from(fid);

	weft_domain_exclude(cntr->domain);
	(add ? weft_cntr_add : weft_cntr_set)(cntr, which, value);
	weft_domain_admit(cntr->domain);
	note(&cntr->polled[which], cntr->counts[which]);
	weft_triggers_fire(&cntr->domain->triggers);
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
	note(&cntr_from(fid)->told_errors, value);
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

	if (weft_collector_is_due(&cntr->collector, wait_ready(wait)))
		weft_collector_poll(&cntr->collector);
	if (look(cntr, WEFT_SUCCESSES) >= wait->threshold)
		return 0;
	if (cntr->counts[WEFT_ERRORS] == wait->errors)
		return -FI_EAGAIN;
	note(&cntr->told_errors, look(cntr, WEFT_ERRORS));
	return -FI_EAVAIL;
}

/* An error from before the call ends it too, unless it was told: it might be the awaited one. */
static int cntr_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct weft_cntr *cntr = cntr_from(fid);
	struct blocking_wait wait = { cntr, threshold, cntr->told_errors };
	uint64_t start = timeout > 0 ? weft_now() : 0;
	ssize_t ret = weft_collector_check_blocking(&cntr->collector);
	int left = timeout;

	if (ret)
		return (int)ret;
	/* fi_cntr(3) has no return for a signal. */
	while ((ret = weft_wait_for(cntr->collector.wait, left, wait_attempt, wait_ready, &wait)) ==
	       -FI_EINTR)
		if (timeout > 0)
			left = timeout -
			       (int)weft_min((weft_now() - start) / WEFT_MSEC, (size_t)timeout);
	return (int)ret;
}

/* A counter has no flags to set. */
static int cntr_control(struct fid *fid, int command, void *arg)
{
	const struct weft_log *log = &weft_cntr_of(fid)->collector.object.log;

	if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG)
		return weft_collector_control(fid, command, arg);
	if (!arg)
		return weft_refuse_null(log, "fi_control", "arg");
	if (command == FI_GETOPSFLAG)
		*(uint64_t *)arg = 0;
	return weft_check_flags(log, "a counter", *(uint64_t *)arg, 0);
}

static int cntr_close(struct fid *fid)
{
	struct weft_cntr *cntr = weft_container_of(fid, struct weft_cntr, fid.fid);
	int ret;

	/* Work holds a counter for a moment after moving it. Progress waits for that to pass. */
	if (cntr->domain->triggers.count)
		weft_collector_progress(&cntr->collector);
	ret = weft_object_check_idle(&cntr->collector.object, "counter");
	if (ret)
		return ret;
	weft_domain_remove_driver(cntr->domain, &cntr->collector);
	weft_collector_close(&cntr->collector, "counter");
	free(cntr);
	return 0;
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

int weft_cntr_open(struct fid_domain *domain_fid, struct fi_cntr_attr *attr, struct fid_cntr **fid,
		   void *context)
{
	struct weft_domain *domain = weft_domain_of(domain_fid);
	const struct weft_log *log = &domain->object.log;
	struct weft_cntr *cntr;
	int ret;

	if (!attr || !fid)
		return weft_refuse_null(log, "fi_cntr_open", "attr or cntr");
	if (attr->flags || attr->events != FI_CNTR_EVENTS_COMP)
		return weft_refuse(log, FI_EINVAL,
				   "fi_cntr_open: flags must be 0, and events FI_CNTR_EVENTS_COMP");
	cntr = calloc(1, sizeof(*cntr));
	if (!cntr)
		return -FI_ENOMEM;
	cntr->domain = domain;
	cntr->collector.has_news = has_news;
	cntr->collector.triggers = &domain->triggers;
	weft_list_init(&cntr->waiting[0]);
	weft_list_init(&cntr->waiting[1]);
	weft_object_init(&cntr->collector.object, &domain->object, FI_LOG_CNTR);
	ret = weft_collector_init(&cntr->collector, attr->wait_obj, attr->wait_set, domain->biased);
	if (ret) {
		free(cntr);
		return ret;
	}
	cntr->fid.ops = (struct fi_ops_cntr *)&cntr_ops;
	weft_object_publish(&cntr->collector.object, &cntr->fid.fid, FI_CLASS_CNTR, &fid_ops,
			    context);
	*fid = &cntr->fid;
	return 0;
}
