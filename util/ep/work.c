/* SPDX-License-Identifier: BSD-2-Clause */
/* Deferred work. A transfer goes through its usual call and checks, as a triggered operation. */
#include <stdlib.h>

#include "util/ep/triggered.h"
#include "util/queue/cntr.h"

/* Post a copy of a descriptor, with the mark in place of its context. */
#define POST(call, descriptor, ...)                                                        \
	__extension__({                                                                    \
		__typeof__((descriptor)->msg) msg = (descriptor)->msg;                     \
                                                                                           \
		mark.user_context = msg.context;                                           \
		mark.user_flags = (descriptor)->flags;                                     \
		msg.context = &mark;                                                       \
		call((descriptor)->ep, &msg, ##__VA_ARGS__, mark.user_flags | FI_TRIGGER); \
	})

static ssize_t queue_transfer(struct weft_domain *domain, struct fi_deferred_work *work)
{
	struct weft_work_mark mark = {
		.context = { (enum fi_trigger_event)WEFT_TRIGGER_WORK,
			     .trigger.threshold = { work->triggering_cntr, work->threshold } },
		.work = work,
	};
	/* Every kind of descriptor starts with its endpoint. */
	struct weft_portal *portal = weft_portal_of((struct fid *)work->op.msg->ep);
	struct fi_op_compare_atomic *compare = work->op.compare_atomic;
	struct fi_op_fetch_atomic *fetch = work->op.fetch_atomic;
	const struct weft_log *log = &domain->object.log;

	if (!portal || portal->ep->domain != domain)
		return weft_refuse(log, FI_EINVAL,
				   "deferred work needs an endpoint of this domain");
	switch (work->op_type) {
	case FI_OP_RECV:
		if (work->op.msg->flags & FI_MULTI_RECV)
			return weft_refuse(log, FI_ENOSYS,
					   "deferred work cannot have FI_MULTI_RECV");
		return POST(fi_recvmsg, work->op.msg);
	case FI_OP_SEND:
		return POST(fi_sendmsg, work->op.msg);
	case FI_OP_TRECV:
		if (work->op.tagged->flags & FI_CLAIM)
			return weft_refuse(log, FI_ENOSYS, "deferred work cannot have FI_CLAIM");
		return POST(fi_trecvmsg, work->op.tagged);
	case FI_OP_TSEND:
		return POST(fi_tsendmsg, work->op.tagged);
	case FI_OP_READ:
		return POST(fi_readmsg, work->op.rma);
	case FI_OP_WRITE:
		return POST(fi_writemsg, work->op.rma);
	case FI_OP_ATOMIC:
		return POST(fi_atomicmsg, work->op.atomic);
	case FI_OP_FETCH_ATOMIC:
		return POST(fi_fetch_atomicmsg, fetch, fetch->fetch.msg_iov, NULL,
			    fetch->fetch.iov_count);
	default:
		return POST(fi_compare_atomicmsg, compare, compare->compare.msg_iov, NULL,
			    compare->compare.iov_count, compare->fetch.msg_iov, NULL,
			    compare->fetch.iov_count);
	}
}

/* Progress on any endpoint may move a counter of deferred work, so the counter drives them all. */
static int use_counter(struct weft_domain *domain, struct fid_cntr *fid)
{
	struct weft_cntr *cntr = weft_cntr_of((struct fid *)fid);

	if (!cntr || cntr->set.domain != &domain->progress)
		return weft_refuse(&domain->object.log, FI_EINVAL,
				   "deferred work needs counters of this domain");
	return weft_progress_set_cover_domain(&cntr->set);
}

static void change_counter(struct weft_trigger *trigger)
{
	bool add = trigger->work->op_type == FI_OP_CNTR_ADD;

	(add ? weft_cntr_add : weft_cntr_set)(trigger->moved, WEFT_SUCCESSES,
					      trigger->work->op.cntr->value);
	weft_trigger_discard(trigger);
}

static int queue_change(struct weft_domain *domain, struct fi_deferred_work *work)
{
	struct weft_triggered *kept;
	int ret;

	if (work->completion_cntr)
		return weft_refuse(&domain->object.log, FI_EINVAL,
				   "work on a counter has no completion counter");
	ret = use_counter(domain, work->op.cntr->cntr);
	if (ret)
		return ret;
	kept = calloc(1, sizeof(*kept));
	if (!kept)
		return -FI_ENOMEM;
	kept->trigger.fire = change_counter;
	kept->trigger.work = work;
	kept->trigger.threshold = work->threshold;
	kept->trigger.awaited = weft_cntr_of(&work->triggering_cntr->fid);
	kept->trigger.moved = weft_cntr_of(&work->op.cntr->cntr->fid);
	weft_triggers_add(&domain->progress.triggers, &kept->trigger);
	weft_triggers_fire(&domain->progress.triggers);
	return 0;
}

int weft_work_queue(struct weft_domain *domain, struct fi_deferred_work *work)
{
	const struct weft_log *log = &domain->object.log;
	int ret;

	if (!work || !work->op.msg)
		return weft_refuse_null(log, "FI_QUEUE_WORK", "the work or its operation");
	if ((unsigned int)work->op_type > FI_OP_CNTR_ADD)
		return weft_refuse(log, FI_ENOSYS, "%d is not a type of deferred work",
				   work->op_type);
	ret = use_counter(domain, work->triggering_cntr);
	if (ret)
		return ret;
	if (work->op_type == FI_OP_CNTR_SET || work->op_type == FI_OP_CNTR_ADD)
		return queue_change(domain, work);
	ret = work->completion_cntr ? use_counter(domain, work->completion_cntr) : 0;
	return ret ? ret : (int)queue_transfer(domain, work);
}

/* Drop unfired work, only @work or only that awaiting @cntr if those are set. Return how many. */
static size_t drop_work(struct weft_triggers *triggers, const struct fi_deferred_work *work,
			const struct fid_cntr *cntr)
{
	size_t dropped = 0;

	weft_lock(&triggers->lock);
	weft_list_for_each(node, &triggers->all) {
		struct weft_trigger *trigger = weft_container_of(node, struct weft_trigger, all);

		if (!trigger->work || trigger->fired || (work && trigger->work != work) ||
		    (cntr && trigger->work->triggering_cntr != cntr))
			continue;
		weft_trigger_free(trigger);
		dropped++;
	}
	weft_unlock(&triggers->lock);
	return dropped;
}

int weft_work_cancel(struct weft_domain *domain, const struct fi_deferred_work *work)
{
	if (!work)
		return weft_refuse_null(&domain->object.log, "FI_CANCEL_WORK", "the work");
	if (!drop_work(&domain->progress.triggers, work, NULL))
		return weft_refuse(&domain->object.log, FI_ENOENT,
				   "that work is not queued, or has begun");
	return 0;
}

/* fi_trigger(3) does not say how a counter is named, so accept its fid or an fi_deferred_work. */
int weft_work_flush(struct weft_domain *domain, void *which)
{
	bool bare = !which || weft_cntr_of(which);

	drop_work(&domain->progress.triggers, NULL,
		  bare ? which : ((struct fi_deferred_work *)which)->triggering_cntr);
	return 0;
}
