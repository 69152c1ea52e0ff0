/* SPDX-License-Identifier: BSD-2-Clause */
/* The end of an operation: its CQ entry, and then its counters. */
#include "util/ep/complete.h"
#include "util/av/av.h"
#include "util/ep/triggered.h"
#include "util/queue/cntr.h"

static void push(struct weft_portal *portal, struct weft_completion *completion,
		 const struct weft_error *error)
{
	uint64_t flags = completion->entry.flags;
	struct weft_cq *cq = flags & WEFT_OUTBOUND ? portal->tx.cq : portal->rx.cq;

	completion->entry.flags &= WEFT_SHOWN_FLAGS &
				   ~(flags & WEFT_OUTBOUND ? FI_REMOTE_CQ_DATA : 0);
	if (completion->source != FI_ADDR_NOTAVAIL && weft_av_has_user_ids(portal->ep->av))
		completion->source = weft_av_user_id(portal->ep->av, completion->source);
	if (cq && error)
		weft_cq_push_error(cq, completion, error);
	else if (cq)
		weft_cq_push(cq, completion);
	else if (error)
		weft_log_warn(&portal->ep->data_log, "an operation that has no CQ has failed: %s",
			      error->cause ? error->cause : weft_strerror(error->err));
}

static void end(struct weft_portal *portal, const struct weft_completion *completion,
		const struct weft_error *error, enum weft_count count)
{
	struct weft_completion shown = *completion;
	uint64_t flags = shown.entry.flags;
	struct weft_triggered *work = flags & WEFT_OP_WORK ? shown.entry.op_context : NULL;
	struct weft_cntr *counter;

	/* A shared receive is not the closing endpoint's to drop. */
	if (portal->muted && !(flags & WEFT_OP_SHARED))
		return;
	if ((flags & (WEFT_OP_SHARED | WEFT_OP_WORK)) == WEFT_OP_SHARED)
		flags |= portal->rx.implied;
	counter = flags & (FI_PEEK | FI_DISCARD) ? NULL : weft_portal_counter(portal, flags);
	if (work) {
		shown.entry.op_context = work->op.context;
		counter = flags & FI_COMPLETION ? counter : NULL;
	}
	WEFT_PROBE(complete, flags, shown.entry.op_context, error ? error->err : 0);
	if (error || flags & (FI_COMPLETION | FI_MULTI_RECV))
		push(portal, &shown, error);
	if (counter)
		weft_cntr_add(counter, count, 1);
	if (work && work->trigger.moved && work->trigger.moved != counter)
		weft_cntr_add(work->trigger.moved, count, 1);
	if (work)
		weft_trigger_discard(&work->trigger);
}

void weft_portal_complete(struct weft_portal *portal, const struct weft_completion *completion,
			  const struct weft_error *error)
{
	if (error || !weft_portal_try_complete(portal, completion))
		end(portal, completion, error, error ? WEFT_ERRORS : WEFT_SUCCESSES);
}

void weft_portal_complete_from(struct weft_portal *portal, const struct weft_completion *completion,
			       const union weft_addr *sender)
{
	struct weft_error unknown = { .err = FI_EADDRNOTAVAIL };
	char name[WEFT_ADDR_TEXT_MAX];

	if (completion->source != FI_ADDR_NOTAVAIL ||
	    !(weft_portal_info(portal)->caps & FI_SOURCE_ERR)) {
		end(portal, completion, NULL, WEFT_SUCCESSES);
		return;
	}
	unknown.data = name;
	unknown.data_size = weft_notation_write(portal->ep->notation, sender, name, sizeof(name));
	end(portal, completion, &unknown, WEFT_SUCCESSES); /* The data has arrived all the same. */
}
