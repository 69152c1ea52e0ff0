/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>

#include "util/ep/portal.h"
#include "util/queue/cntr.h"

static struct weft_trigger *queued(struct weft_list *node)
{
	return weft_container_of(node, struct weft_trigger, queue);
}

static struct weft_trigger *listed(struct weft_list *node)
{
	return weft_container_of(node, struct weft_trigger, all);
}

void weft_triggers_init(struct weft_triggers *triggers, struct weft_biased_lock *biased)
{
	weft_lock_init(&triggers->firing, biased);
	weft_lock_init(&triggers->lock, biased);
	weft_list_init(&triggers->all);
	weft_list_init(&triggers->due);
}

static void stop_waiting(struct weft_trigger *trigger)
{
	weft_list_remove(&trigger->queue);
	if (trigger->awaited)
		trigger->awaited->waiting_count--;
	weft_cntr_release(trigger->awaited);
	trigger->awaited = NULL;
}

void weft_trigger_free(struct weft_trigger *trigger)
{
	stop_waiting(trigger);
	weft_list_unlink(&trigger->all);
	weft_cntr_release(trigger->moved);
	trigger->owner->count--;
	free(trigger);
}

static struct weft_trigger *first_reached(struct weft_list *waiting, uint64_t value)
{
	if (weft_list_empty(waiting) || queued(waiting->next)->threshold > value)
		return NULL;
	return queued(waiting->next);
}

/* An operation waits for successes. Work waits for errors too, as fi_trigger(3) says. */
static void collect_locked(struct weft_cntr *cntr)
{
	uint64_t successes = cntr->counts[WEFT_SUCCESSES],
		 all = successes + cntr->counts[WEFT_ERRORS];

	for (;;) {
		struct weft_trigger *next = first_reached(&cntr->waiting[0], successes);
		struct weft_trigger *work = first_reached(&cntr->waiting[1], all);

		if (!next || (work && work->threshold < next->threshold))
			next = work;
		if (!next)
			return;
		stop_waiting(next);
		weft_list_append(&next->owner->due, &next->queue);
		next->owner->any_due = true;
	}
}

void weft_triggers_collect(struct weft_cntr *cntr)
{
	weft_lock(&cntr->domain->triggers.lock);
	collect_locked(cntr);
	weft_unlock(&cntr->domain->triggers.lock);
}

void weft_triggers_enter(struct weft_triggers *triggers, struct weft_trigger *trigger)
{
	struct weft_cntr *cntr = trigger->awaited;
	struct weft_list *waiting = &cntr->waiting[!!trigger->work], *before = waiting;

	trigger->owner = triggers;
	weft_cntr_hold(cntr);
	weft_cntr_hold(trigger->moved);
	weft_lock(&triggers->lock);
	while (before->prev != waiting && queued(before->prev)->threshold > trigger->threshold)
		before = before->prev;
	weft_list_append(before, &trigger->queue);
	weft_list_append(&triggers->all, &trigger->all);
	triggers->count++;
	cntr->waiting_count++; /* Before the counts are read: whoever moves them later sees this. */
	collect_locked(cntr);
	weft_unlock(&triggers->lock);
}

/* Replace a list with a copy of its first @len bytes at @room. */
static void keep_bytes(struct iovec *iov, size_t *count, char *room, size_t len)
{
	if (!*count)
		return;
	weft_iov_gather(room, iov, *count, 0, len);
	iov[0] = (struct iovec){ room, len };
	*count = 1;
}

/* A provider that needs none is given whatever the caller had at hand. */
static void *const *keep_descriptors(const struct weft_op *op, void **room, void *const *desc,
				     size_t count)
{
	if (!desc || !(weft_portal_info(op->portal)->domain_attr->mr_mode & FI_MR_LOCAL))
		return NULL;
	return memcpy(room, desc, count * sizeof(*desc));
}

static struct weft_trigger *copy_operation(const struct weft_op *op, bool with_data)
{
	struct weft_trigger *trigger = calloc(1, sizeof(*trigger) + (with_data ? 2 * op->len : 0));

	if (!trigger)
		return NULL;
	trigger->op = *op;
	trigger->op.flags = (op->flags & ~(FI_TRIGGER | FI_MORE)) | WEFT_OP_FIRED;
	trigger->op.iov = trigger->iov;
	weft_copy(trigger->iov, op->iov, op->iov_count * sizeof(*op->iov));
	trigger->op.desc = keep_descriptors(op, trigger->desc, op->desc, op->iov_count);
	if (op->access) {
		trigger->access = *op->access;
		trigger->access.result_desc = keep_descriptors(op, trigger->result_desc,
							       op->access->result_desc,
							       op->access->result_count);
		trigger->op.access = &trigger->access;
	}
	if (with_data) {
		keep_bytes(trigger->iov, &trigger->op.iov_count, trigger->injected, op->len);
		keep_bytes(trigger->access.compare, &trigger->access.compare_count,
			   trigger->injected + op->len, op->len);
	}
	return trigger;
}

int weft_triggers_add(struct weft_triggers *triggers, const struct weft_op *op)
{
	const struct fi_triggered_context *context = op->context;
	const struct weft_log *log = &op->portal->ep->data_log;
	const struct weft_work_mark *mark;
	struct weft_trigger *trigger;
	struct weft_cntr *cntr;

	if (!(weft_portal_info(op->portal)->caps & FI_TRIGGER))
		return weft_refuse(log, FI_EOPNOTSUPP,
				   "the endpoint was opened without [FI_TRIGGER]");
	mark = context && (int)context->event_type == WEFT_TRIGGER_WORK ? op->context : NULL;
	if (!mark && (!context || context->event_type != FI_TRIGGER_THRESHOLD))
		return weft_refuse(log, FI_EINVAL,
				   "FI_TRIGGER needs a context of FI_TRIGGER_THRESHOLD");
	cntr = weft_cntr_of((struct fid *)context->trigger.threshold.cntr);
	if (!cntr || &cntr->domain->triggers != triggers)
		return weft_refuse(log, FI_EINVAL,
				   "a trigger needs a counter of the endpoint's domain");
	trigger = copy_operation(op, op->flags & FI_INJECT && !mark);
	if (!trigger)
		return -FI_ENOMEM;
	trigger->awaited = cntr;
	trigger->threshold = context->trigger.threshold.threshold;
	if (mark) {
		trigger->work = mark->work;
		trigger->moved = weft_cntr_of((struct fid *)mark->work->completion_cntr);
		trigger->op.context = mark->user_context;
		trigger->op.flags &= ~FI_COMPLETION;
		trigger->op.flags |= WEFT_OP_WORK | (mark->user_flags & FI_COMPLETION);
	}
	weft_triggers_enter(triggers, trigger);
	return 0;
}

void weft_trigger_discard(struct weft_trigger *trigger)
{
	struct weft_triggers *triggers = trigger->owner;

	weft_lock(&triggers->lock);
	weft_trigger_free(trigger);
	weft_unlock(&triggers->lock);
}

/* Post the operation, or with @err end it. Work is freed by its completion, which may be at once.
 */
static void dispose(struct weft_trigger *trigger, int err)
{
	struct weft_op op = trigger->op;
	struct weft_ep *ep = op.portal->ep;
	bool is_work = trigger->work;

	if (is_work)
		op.context = trigger;
	weft_lock(ep->lock);
	if (!err)
		err = -(op.flags & FI_RECV ? ep->ops.recv : ep->ops.send)(ep->impl, &op);
	if (err && op.flags & WEFT_OP_SHARED && !op.portal->rx.cq && ep->hooks)
		op.portal = ep->hooks->first_member(ep->impl, op.portal);
	if (err)
		weft_portal_complete(op.portal,
				     &(struct weft_completion){ { .op_context = op.context,
								  .flags = op.flags,
								  .tag = op.tag },
								FI_ADDR_NOTAVAIL },
				     &(struct weft_error){ .err = err });
	weft_ep_unlock(ep);
	if (!is_work)
		weft_trigger_discard(trigger);
}

static void change_counter(struct weft_trigger *trigger)
{
	bool add = trigger->work->op_type == FI_OP_CNTR_ADD;

	(add ? weft_cntr_add : weft_cntr_set)(trigger->moved, WEFT_SUCCESSES,
					      trigger->work->op.cntr->value);
	weft_trigger_discard(trigger);
}

static struct weft_trigger *take_due(struct weft_triggers *triggers)
{
	struct weft_trigger *trigger = NULL;

	weft_lock(&triggers->lock);
	if (weft_list_empty(&triggers->due)) {
		triggers->any_due = false;
	} else {
		trigger = queued(weft_list_pop(&triggers->due));
		trigger->fired = true;
	}
	weft_unlock(&triggers->lock);
	return trigger;
}

void weft_triggers_fire_due(struct weft_triggers *triggers)
{
	weft_lock(&triggers->firing);
	for (struct weft_trigger *trigger; (trigger = take_due(triggers));) {
		if (trigger->op.portal)
			dispose(trigger, 0);
		else
			change_counter(trigger);
	}
	weft_unlock(&triggers->firing);
}

bool weft_triggers_cancel(struct weft_triggers *triggers, struct weft_portal *portal, void *context)
{
	struct weft_trigger *found = NULL;
	struct weft_ep *ep = portal->ep;
	bool fired = false;

	if (!triggers->count)
		return false;
	weft_lock(&triggers->firing);
	weft_lock(&triggers->lock);
	weft_list_for_each(node, &triggers->all)
		if (!found && listed(node)->op.portal == portal &&
		    listed(node)->op.context == context)
			found = listed(node);
	if (found) {
		fired = found->fired;
		found->fired = true; /* So that no other thread flushes it. */
		stop_waiting(found);
	}
	weft_unlock(&triggers->lock);
	if (fired) { /* The provider knows work by its trigger, which this only compares. */
		weft_lock(ep->lock);
		ep->ops.cancel(ep->impl, portal, found);
		weft_ep_unlock(ep);
	} else if (found) {
		dispose(found, FI_ECANCELED);
	}
	weft_unlock(&triggers->firing);
	return found;
}

void weft_triggers_drop(struct weft_triggers *triggers, struct weft_portal *portal, bool fired_too)
{
	if (!triggers->count)
		return;
	weft_lock(&triggers->firing);
	weft_lock(&triggers->lock);
	weft_list_for_each(node, &triggers->all)
		if (listed(node)->op.portal == portal && (fired_too || !listed(node)->fired))
			weft_trigger_free(listed(node));
	weft_unlock(&triggers->lock);
	weft_unlock(&triggers->firing);
}
