/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>

#include "util/ep/triggered.h"
#include "util/queue/cntr.h"

static struct weft_triggered *listed(struct weft_list *node)
{
	return weft_container_of(node, struct weft_triggered, trigger.all);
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

/* Copy descriptors only under FI_MR_LOCAL. Otherwise @desc may be anything, and is not read. */
static void *const *keep_descriptors(const struct weft_op *op, void **room, void *const *desc,
				     size_t count)
{
	if (!desc || !(weft_portal_info(op->portal)->domain_attr->mr_mode & FI_MR_LOCAL))
		return NULL;
	return memcpy(room, desc, count * sizeof(*desc));
}

static struct weft_triggered *copy_operation(const struct weft_op *op, bool with_data)
{
	struct weft_triggered *kept = calloc(1, sizeof(*kept) + (with_data ? 2 * op->len : 0));

	if (!kept)
		return NULL;
	kept->op = *op;
	kept->op.flags = (op->flags & ~(FI_TRIGGER | FI_MORE)) | WEFT_OP_FIRED;
	kept->op.iov = kept->iov;
	weft_copy(kept->iov, op->iov, op->iov_count * sizeof(*op->iov));
	kept->op.desc = keep_descriptors(op, kept->desc, op->desc, op->iov_count);
	if (op->access) {
		kept->access = *op->access;
		kept->access.result_desc = keep_descriptors(
			op, kept->result_desc, op->access->result_desc, op->access->result_count);
		kept->op.access = &kept->access;
	}
	if (with_data) {
		keep_bytes(kept->iov, &kept->op.iov_count, kept->injected, op->len);
		keep_bytes(kept->access.compare, &kept->access.compare_count,
			   kept->injected + op->len, op->len);
	}
	return kept;
}

/* Post the operation, or end it with @err. Deferred work is freed as it completes, maybe here. */
static void post_or_fail(struct weft_triggered *kept, int err)
{
	struct weft_op op = kept->op;
	struct weft_ep *ep = op.portal->ep;
	bool is_work = kept->trigger.work;

	if (is_work)
		op.context = kept;
	weft_ep_lock(ep);
	if (!err)
		err = -(op.flags & FI_RECV ? ep->ops.recv : ep->ops.send)(ep->impl, &op);
	if (err && op.flags & WEFT_OP_SHARED && !op.portal->rx.cq && ep->first_member)
		op.portal = ep->first_member(ep->impl, op.portal);
	if (err)
		weft_portal_complete(op.portal,
				     &(struct weft_completion){ { .op_context = op.context,
								  .flags = op.flags,
								  .tag = op.tag },
								FI_ADDR_NOTAVAIL },
				     &(struct weft_error){ .err = err });
	weft_ep_unlock(ep);
	if (!is_work)
		weft_trigger_discard(&kept->trigger);
}

static void fire(struct weft_trigger *trigger)
{
	post_or_fail(weft_container_of(trigger, struct weft_triggered, trigger), 0);
}

int weft_triggered_add(struct weft_triggers *triggers, const struct weft_op *op)
{
	const struct fi_triggered_context *context = op->context;
	const struct weft_log *log = &op->portal->ep->data_log;
	const struct weft_work_mark *mark;
	struct weft_triggered *kept;
	struct weft_cntr *cntr;

	if (!(op->portal->ep->offered.caps & FI_TRIGGER))
		return weft_refuse(log, FI_EOPNOTSUPP, "the provider does not offer [FI_TRIGGER]");
	mark = context && (int)context->event_type == WEFT_TRIGGER_WORK ? op->context : NULL;
	if (!mark && (!context || context->event_type != FI_TRIGGER_THRESHOLD))
		return weft_refuse(log, FI_EINVAL,
				   "FI_TRIGGER needs a context of FI_TRIGGER_THRESHOLD");
	cntr = weft_cntr_of((struct fid *)context->trigger.threshold.cntr);
	if (!cntr || &cntr->set.domain->triggers != triggers)
		return weft_refuse(log, FI_EINVAL,
				   "a trigger needs a counter of the endpoint's domain");
	kept = copy_operation(op, op->flags & FI_INJECT && !mark);
	if (!kept)
		return -FI_ENOMEM;
	kept->trigger.fire = fire;
	kept->trigger.awaited = cntr;
	kept->trigger.threshold = context->trigger.threshold.threshold;
	if (mark) {
		kept->trigger.work = mark->work;
		kept->trigger.moved = weft_cntr_of((struct fid *)mark->work->completion_cntr);
		kept->op.context = mark->user_context;
		kept->op.flags &= ~FI_COMPLETION;
		kept->op.flags |= WEFT_OP_WORK | (mark->user_flags & FI_COMPLETION);
	}
	weft_triggers_add(triggers, &kept->trigger);
	return 0;
}

bool weft_triggered_cancel(struct weft_triggers *triggers, struct weft_portal *portal,
			   void *context)
{
	struct weft_triggered *found = NULL;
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
		fired = found->trigger.fired;
		found->trigger.fired = true; /* So that no other thread flushes the work. */
		weft_trigger_stop_waiting(&found->trigger);
	}
	weft_unlock(&triggers->lock);
	if (fired) { /* The provider has the trigger as the context, and only compares it. */
		weft_ep_lock(ep);
		ep->ops.cancel(ep->impl, portal, found);
		weft_ep_unlock(ep);
	} else if (found) {
		post_or_fail(found, FI_ECANCELED);
	}
	weft_unlock(&triggers->firing);
	return found;
}

void weft_triggered_drop(struct weft_triggers *triggers, struct weft_portal *portal, bool fired_too)
{
	if (!triggers->count)
		return;
	weft_lock(&triggers->firing);
	weft_lock(&triggers->lock);
	weft_list_for_each(node, &triggers->all)
		if (listed(node)->op.portal == portal &&
		    (fired_too || !listed(node)->trigger.fired))
			weft_trigger_free(&listed(node)->trigger);
	weft_unlock(&triggers->lock);
	weft_unlock(&triggers->firing);
}
