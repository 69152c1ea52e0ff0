/* SPDX-License-Identifier: BSD-2-Clause */
#include "util/ep/ep.h"
#include "util/queue/cntr.h"
#include "util/queue/cq.h"
#include "util/queue/eq.h"
#include "util/queue/wait.h"

int weft_collector_init(struct weft_collector *collector, enum fi_wait_obj wait_obj,
			struct fid_wait *wait_set, struct weft_biased_lock *biased)
{
	weft_lock_init(&collector->endpoints.lock, biased);
	collector->wait_obj = wait_obj;
	return wait_obj == FI_WAIT_NONE ? 0 : weft_wait_join(collector, wait_set);
}

int weft_collector_close(struct weft_collector *collector, const char *what)
{
	int ret = weft_object_check_idle(&collector->object, what);

	if (ret)
		return ret;
	if (collector->wait)
		weft_wait_leave(collector);
	weft_object_fini(&collector->object);
	return 0;
}

static bool can_sleep(const struct weft_collector *collector)
{
	return collector->wait && collector->wait->kind != FI_WAIT_YIELD;
}

int weft_collector_attach(struct weft_collector *collector, struct weft_ep *ep)
{
	int ret = weft_roster_add(&collector->endpoints, ep);

	if (!ret && can_sleep(collector) && (ret = weft_ep_add_wait(ep, collector->wait)))
		weft_roster_remove(&collector->endpoints, ep);
	return ret;
}

void weft_collector_detach(struct weft_collector *collector, struct weft_ep *ep)
{
	weft_roster_remove(&collector->endpoints, ep);
	if (can_sleep(collector))
		weft_ep_remove_wait(ep, collector->wait);
}

bool weft_collector_clock_has_ticked(struct weft_collector *collector)
{
	long now = weft_loop_coarse_time();

	if (now == atomic_load_explicit(&collector->coarse_time, memory_order_relaxed))
		return false;
	atomic_store_explicit(&collector->coarse_time, now, memory_order_relaxed);
	return true;
}

void weft_collector_progress(struct weft_collector *collector)
{
	struct weft_roster *endpoints = &collector->endpoints;

	weft_lock(&endpoints->lock);
	for (size_t i = 0; i < endpoints->count; i++) {
		struct weft_ep *ep = endpoints->members[i];

		weft_ep_progress(ep);
		/* An event queue has no domain, and only the roster keeps this one open. */
		if (weft_unlikely(!collector->triggers) && ep->domain)
			weft_triggers_fire(&ep->domain->triggers);
	}
	weft_unlock(&endpoints->lock);
	if (collector->triggers)
		weft_triggers_fire(collector->triggers);
}

void weft_collector_poll(struct weft_collector *collector)
{
	struct weft_biased_lock *biased = collector->endpoints.lock.biased;
	bool entered = weft_biased_enter(biased);

	weft_collector_progress(collector);
	if (entered)
		weft_biased_leave(biased);
}

int weft_collector_arm(struct weft_collector *collector)
{
	struct weft_roster *endpoints = &collector->endpoints;
	int ret = 0;

	weft_lock(&endpoints->lock);
	for (size_t i = 0; i < endpoints->count && !ret; i++)
		ret = weft_ep_arm(endpoints->members[i]);
	weft_unlock(&endpoints->lock);
	return ret;
}

int weft_collector_control(struct fid *fid, int command, void *arg)
{
	struct weft_collector *collector = weft_collector_of(fid);

	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return weft_refuse(&collector->object.log, FI_ENOSYS, "no such command: %d",
				   command);
	if (!collector->wait)
		return weft_refuse(&collector->object.log, FI_ENODATA,
				   "it was opened with no wait object");
	return weft_wait_control(collector->wait, command, arg);
}

int weft_collector_check_blocking(struct weft_collector *collector)
{
	if (collector->wait_obj != FI_WAIT_NONE && collector->wait_obj != FI_WAIT_SET)
		return 0;
	return weft_refuse(&collector->object.log, FI_EINVAL,
			   "a blocking call needs a wait object of the queue's or counter's own");
}

ssize_t weft_collector_read(struct weft_collector *collector, int timeout,
			    ssize_t (*attempt)(void *arg), bool (*ready)(void *arg), void *arg)
{
	ssize_t ret = weft_collector_check_blocking(collector);

	if (!ret)
		ret = weft_wait_for(collector->wait, timeout, attempt, ready, arg);
	return ret == -FI_ETIMEDOUT || ret == -FI_EINTR ? -FI_EAGAIN : ret;
}

struct weft_collector *weft_collector_of(struct fid *fid)
{
	struct weft_cntr *cntr = weft_cntr_of(fid);
	struct weft_cq *cq = weft_cq_of(fid);
	struct weft_eq *eq = weft_eq_of(fid);

	if (cq)
		return &cq->collector;
	if (cntr)
		return &cntr->collector;
	return eq ? &eq->collector : NULL;
}
