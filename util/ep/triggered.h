/* SPDX-License-Identifier: BSD-2-Clause */
/* Triggered operations and deferred work: what the triggers of util/queue do as they fire. */
#ifndef WEFT_UTIL_EP_TRIGGERED_H
#define WEFT_UTIL_EP_TRIGGERED_H

#include "util/ep/portal.h"

struct weft_triggered {
	struct weft_trigger trigger;
	struct weft_op op; /* Its portal is NULL for work that only changes a counter. */
	struct weft_access access;
	struct iovec iov[WEFT_IOV_MAX];
	void *desc[WEFT_IOV_MAX], *result_desc[WEFT_IOV_MAX];
	char injected[];
};

/* The context with which deferred work is posted. Its event_type is WEFT_TRIGGER_WORK. */
struct weft_work_mark {
	struct fi_triggered_context context;
	struct fi_deferred_work *work;
	void *user_context;
	uint64_t user_flags;
};

#define WEFT_TRIGGER_WORK 0x57656674

/* Keep a checked operation that has FI_TRIGGER. Errors are logged. */
int weft_triggered_add(struct weft_triggers *triggers, const struct weft_op *op);

/* End with FI_ECANCELED an operation of @portal that has @context. Return whether there was one. */
bool weft_triggered_cancel(struct weft_triggers *triggers, struct weft_portal *portal,
			   void *context);

/* Drop the operations of a closing portal. Set @fired_too once the provider has dropped its own. */
void weft_triggered_drop(struct weft_triggers *triggers, struct weft_portal *portal,
			 bool fired_too);

/* work.c: the domain's fi_control() commands. Errors are logged. */
int weft_work_queue(struct weft_domain *domain, struct fi_deferred_work *work);
int weft_work_cancel(struct weft_domain *domain, const struct fi_deferred_work *work);
int weft_work_flush(struct weft_domain *domain, void *which);

#endif
