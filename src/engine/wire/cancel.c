/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Cancelling an operation without the peer's help. Its kind knows how far it has
 * come. If the peer cannot receive it any more, it is reported at once, and what is left of its
 * request goes on unreported. If the peer may have received it, only the peer knows the outcome. A
 * peer that makes progress soon tells it; without that, the operation is reported as FI_EINTR.
 */
#include "src/engine/wire/request.h"
#include "util/base/list_ends.h"

#define PATIENCE (100 * WEFT_MSEC)

static bool is_named(struct request *request, const struct weft_portal *portal, const void *context)
{
	const struct operation *op = operation_of(request);

	return request->kind->cancel && request->portal == portal && op->context == context &&
	       !op->is_cancelled;
}

/* Programs cancel their operations oldest first or newest first, so this looks from both ends. */
static struct request *find_in(struct weft_list *list, const struct weft_portal *portal,
			       const void *context)
{
	struct weft_list_ends ends = weft_list_ends_of(list);

	for (struct weft_list *node; (node = weft_list_ends_next(&ends));)
		if (is_named(request_of(node), portal, context))
			return request_of(node);
	return NULL;
}

bool operation_cancel(struct wire *wire, const struct weft_portal *portal, const void *context)
{
	struct weft_list *lists[] = ALL_LISTS(wire->requests);
	struct request *request = NULL;

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(lists) && !request; i++)
		request = find_in(lists[i], portal, context);
	if (!request)
		return false;
	operation_of(request)->is_cancelled = true;
	operation_of(request)->give_up_at = UINT64_MAX;
	/* The next service ends all that has started on a wire that has failed. */
	if (request->state == REQUEST_QUEUED || wire->phase == WIRE_OPEN)
		request->kind->cancel(request);
	wire_schedule(wire);
	return true;
}

static void give_up(struct operation *op)
{
	struct wire *wire = op->request.wire;
	char cause[WEFT_ERR_DATA_MAX];

	if (!op->request.kind->detach(&op->request)) {
		wire_fail(wire, FI_ENOMEM, "no memory to keep the rest of a cancelled send");
		return;
	}
	wire->ep->handlers->explain(
		wire, FI_EINTR, "it does not answer, and may receive the cancelled send", cause);
	weft_log_warn(&wire->ep->ep->data_log, "%s", cause);
	operation_report(op, &(struct weft_error){ .err = FI_EINTR, .cause = cause });
}

static void give_up_overdue(struct weft_timer *timer)
{
	struct wire *wire = weft_container_of(timer, struct wire, patience);
	struct weft_list *lists[] = ALL_LISTS(wire->requests);
	uint64_t now = weft_now(), next = UINT64_MAX;

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(lists); i++) {
		weft_list_for_each(node, lists[i]) {
			struct operation *op = operation_of(request_of(node));

			if (!op->request.kind->cancel || !op->request.portal || !op->is_cancelled)
				continue;
			if (op->give_up_at <= now)
				give_up(op);
			else
				next = weft_min(next, op->give_up_at);
		}
	}
	/* Many cancels in a row share few walks through the lists. */
	if (next != UINT64_MAX)
		weft_timer_start(wire_loop(wire), timer, weft_max(next - now, PATIENCE / 10));
}

void operation_await_outcome(struct operation *op)
{
	struct wire *wire = op->request.wire;

	op->give_up_at = weft_now() + PATIENCE;
	wire->patience.fire = give_up_overdue;
	if (!wire->patience.due)
		weft_timer_start(wire_loop(wire), &wire->patience, PATIENCE);
}
