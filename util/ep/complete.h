/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_UTIL_EP_COMPLETE_H
#define WEFT_UTIL_EP_COMPLETE_H

#include "util/base/probe.h"
#include "util/ep/portal.h"
#include "util/queue/cq.h"

/*
 * The fast path of weft_portal_complete(): the success of something sent, with an entry and no
 * counter. For anything else, return false with nothing done.
 */
static WEFT_INLINE bool weft_portal_try_complete(struct weft_portal *portal,
						 const struct weft_completion *completion)
{
	uint64_t flags = completion->entry.flags;
	struct weft_completion *slot;

	if (weft_unlikely(!(flags & WEFT_OUTBOUND) || portal->muted || !portal->tx.cq ||
			  (flags & (FI_COMPLETION | WEFT_OP_WORK)) != FI_COMPLETION ||
			  weft_portal_counter(portal, flags) ||
			  !(slot = weft_cq_append(portal->tx.cq))))
		return false;
	WEFT_PROBE(complete, flags, completion->entry.op_context, 0);
	/* Given a whole structure, gcc may clear it first with a slow string instruction. */
	slot->entry.op_context = completion->entry.op_context;
	slot->entry.flags = flags & WEFT_SHOWN_FLAGS & ~FI_REMOTE_CQ_DATA;
	slot->entry.len = completion->entry.len;
	slot->entry.buf = completion->entry.buf;
	slot->entry.data = completion->entry.data;
	slot->entry.tag = completion->entry.tag;
	slot->source = completion->source;
	return true;
}

#endif
