/* SPDX-License-Identifier: BSD-2-Clause */
/* Ending requests: one by one, or all of them when their wire fails or their context closes. */
#include <inttypes.h>

#include "src/engine/wire/request.h"

void *request_own_data(struct request *request, size_t len)
{
	request->own_data = (struct iovec){ malloc(len ? len : 1), len };
	request->data = &request->own_data;
	request->data_count = 1;
	return request->own_data.iov_base;
}

void request_free(struct request *request)
{
	request_release(request);
}

void request_log(const struct request *request, const char *end)
{
	static const char *const states[] = {
		[REQUEST_QUEUED] = "queued",
		[REQUEST_HOLDS_QUEUE] = "holding the queue",
		[REQUEST_SENDING] = "sending",
		[REQUEST_STREAMING] = "streaming",
		[REQUEST_DEFERRED] = "about to copy",
		[REQUEST_COPYING] = "reading or writing its memory",
		[REQUEST_AWAITS_MATCH] = "awaiting its receive",
		[REQUEST_AWAITS_DATA] = "awaiting data",
		[REQUEST_AWAITS_ACK] = "awaiting acknowledgement",
		[REQUEST_SETTLING] = "awaiting the link",
		[REQUEST_LENDING] = "awaiting a receipt",
	};
	const struct wire_ep *ep = request->wire->ep;
	char cause[WEFT_ERR_DATA_MAX];

	if (request->kind->role == ROLE_ENGINE)
		return;
	ep->handlers->explain(request->wire, 0, end ? end : states[request->state], cause);
	weft_log_debug(&ep->ep->data_log, "%s %p, tag or key %#" PRIx64 ", %zu of %zu bytes, %s",
		       request->kind->role == ROLE_RECEIVE ? "receive" : "request",
		       (const void *)request, request->tag_or_key,
		       weft_min(request->offset, request->len), request->len, cause);
}

void request_end(struct request *request, const struct weft_error *error)
{
	request->wire->ep->steps += request->kind->role != ROLE_ENGINE;
	request_end_as(request, request->kind, error);
}

void request_fail(struct request *request, int err, const char *why)
{
	const struct wire_ep *ep = request->wire->ep;
	char cause[WEFT_ERR_DATA_MAX];

	ep->handlers->explain(request->wire, err, why, cause);
	weft_log_warn(&ep->ep->data_log, "%s", cause);
	request_end(request, &(struct weft_error){ .err = err, .cause = cause });
}

void wire_fail(struct wire *wire, int err, const char *why)
{
	if (wire->phase == WIRE_FAILED)
		return;
	wire->failure.err = err;
	wire->failure.why = why;
	wire->phase = WIRE_FAILED;
	wire->fast_limit = 0;
	wire_schedule(wire);
}

/* A long inject's entry has no context, so it does not say which peer has lost a message. */
static bool tells_of_loss(struct request *request)
{
	if (request->kind->role != ROLE_OPERATION)
		return request->kind->role != ROLE_ENGINE && request->portal;
	return request->portal && (operation_of(request)->context ||
				   ~operation_of(request)->flags & (FI_SEND | FI_INJECT));
}

unsigned int request_fail_all(struct wire *wire, const struct weft_error *error, bool all)
{
	struct weft_list *lists[] = ALL_LISTS(wire->requests);
	unsigned int roles = 0;

	for (size_t i = all ? 0 : WEFT_ARRAY_SIZE(lists) - 1; i < WEFT_ARRAY_SIZE(lists); i++) {
		while (!weft_list_empty(lists[i])) {
			struct request *request = request_of(weft_list_pop(lists[i]));

			if (tells_of_loss(request))
				roles |= 1U << request->kind->role;
			request_end(request, error);
		}
	}
	wire->requests.queued_count = 0;
	if (all)
		wire->sink = (struct sink){ 0 };
	return roles;
}

static bool detach(struct request *request)
{
	struct sink *sink = &request->wire->sink;

	if (request->state == REQUEST_QUEUED) {
		operation_dequeue(operation_of(request));
		request_end(request, &(struct weft_error){ .err = FI_ECANCELED });
		return true;
	}
	if (sink->owner == request)
		sink->iov_count = 0;
	request_reclaim(request);
	if (!request->kind->detach || !request->kind->detach(request))
		return false;
	request->portal = NULL;
	if (request->state == REQUEST_AWAITS_DATA)
		request->data_count = 0;
	return true;
}

bool request_detach_all(struct wire *wire, const struct weft_portal *portal)
{
	struct weft_list *lists[] = ALL_LISTS(wire->requests);
	bool all = true;

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(lists); i++)
		weft_list_for_each(node, lists[i])
			if (request_of(node)->kind->role != ROLE_ENGINE &&
			    request_of(node)->portal == portal)
				all &= detach(request_of(node));
	return all;
}
