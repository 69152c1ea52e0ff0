/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_wait() and fi_trywait(), which wait for several queues and counters at once. */
#include "util/queue/cntr.h"
#include "util/queue/cq.h"
#include "util/queue/eq.h"
#include "util/queue/wait.h"

struct weft_progress_set *weft_progress_set_of(struct fid *fid)
{
	struct weft_cntr *cntr = weft_cntr_of(fid);
	struct weft_cq *cq = weft_cq_of(fid);
	struct weft_eq *eq = weft_eq_of(fid);

	if (cq)
		return &cq->set;
	if (cntr)
		return &cntr->set;
	return eq ? &eq->set : NULL;
}

static bool has_events(struct weft_progress_set *set)
{
	return set->has_events(set, WEFT_OBSERVER_PEEK);
}

static bool take_events(struct weft_progress_set *set)
{
	return set->has_events(set, WEFT_OBSERVER_WAIT);
}

static bool progress_and_look(struct weft_progress_set *set)
{
	weft_progress_set_run(set);
	return take_events(set);
}

static int try_one(struct weft_wait *wait)
{
	if (wait->kind == FI_WAIT_YIELD)
		return weft_refuse(&wait->object.log, FI_EINVAL, "FI_WAIT_YIELD has no descriptor");
	if (!wait->sleepers)
		weft_wait_clear(wait);
	wait->armed = true;
	if (weft_wait_any_set(wait, weft_progress_set_cannot_sleep))
		return -FI_EAGAIN;
	return weft_wait_any_set(wait, take_events) ? -FI_EAGAIN : 0;
}

int weft_trywait(const struct weft_log *log, struct fid **fids, int count)
{
	int ret = 0;

	if (count < 0 || (count && !fids))
		return weft_refuse(log, FI_EINVAL,
				   "fi_trywait: fids is NULL, or count is negative");
	for (int i = 0; i < count && !ret; i++) {
		struct weft_progress_set *set = weft_progress_set_of(fids[i]);
		struct weft_wait *wait = set ? set->wait : weft_wait_set_of(fids[i]);

		if (!wait)
			return weft_refuse(log, FI_EINVAL, "fi_trywait: fid %d has no wait object",
					   i);
		ret = try_one(wait);
	}
	return ret;
}

static ssize_t set_attempt(void *wait)
{
	return weft_wait_any_set(wait, progress_and_look) ? 0 : -FI_EAGAIN;
}

static bool set_ready(void *wait)
{
	return weft_wait_any_set(wait, has_events);
}

static int set_wait(struct fid_wait *fid, int timeout)
{
	struct weft_wait *wait = weft_container_of(fid, struct weft_wait, fid);

	return (int)weft_wait_for(wait, timeout, true, set_attempt, set_ready, wait);
}

static const struct fi_ops_wait set_ops = { .size = sizeof(set_ops), .wait = set_wait };

int weft_wait_set_open(struct weft_object *parent, struct fi_wait_attr *attr, struct fid_wait **fid)
{
	struct weft_wait *wait;
	int ret;

	if (!attr || !fid)
		return weft_refuse_null(&parent->log, "fi_wait_open", "attr or waitset");
	if (attr->flags)
		return weft_refuse(&parent->log, FI_EINVAL, "fi_wait_open: flags must be 0");
	ret = weft_wait_create(parent, attr->wait_obj, &wait);
	if (ret)
		return ret;
	wait->fid.ops = (struct fi_ops_wait *)&set_ops;
	weft_object_publish(&wait->object, &wait->fid.fid, FI_CLASS_WAIT, &weft_wait_set_fid_ops,
			    NULL);
	*fid = &wait->fid;
	return 0;
}
