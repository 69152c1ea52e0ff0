/* SPDX-License-Identifier: BSD-2-Clause */
/* What sends and RMA operations share: credit, injects, acknowledgements and the completion. */
#include "src/engine/wire/request.h"

bool operation_has_credit(const struct operation *op, size_t len)
{
	uint32_t flags = op->flags & (FI_RMA | FI_ATOMIC) ? FRAME_HAS_CQ_DATA :
							    frame_flags_of(op->flags & FI_TAGGED);

	if (credit_allows(op->request.wire, len))
		return true;
	credit_tell_blocked(op->request.wire,
			    (struct blocked_send){ len + FRAME_COST, op->request.tag_or_key, flags,
						   (uint32_t)op->rx_index });
	return false;
}

/* The copy has the whole length, so that offsets hold, but only what has yet to go is filled. */
static bool copy_data(struct operation *op)
{
	struct request *request = &op->request;
	struct iovec copy = { malloc(request->len + 1), request->len };

	if (!copy.iov_base)
		return false;
	copy_from_user((char *)copy.iov_base + request->offset, request->data, request->data_count,
		       request->offset, request->len - request->offset);
	request->own_data = copy;
	request->data = &request->own_data;
	request->data_count = 1;
	return true;
}

bool operation_keep_copy(struct operation *op)
{
	return op->request.offset == op->request.len || op->request.data != op->iov ||
	       copy_data(op);
}

/*
 * A stream may take only part of an inject, and the rest would then wait for a call that may never
 * come. So the frame ends in a seal. If it is cut short, the caller is told to try again, and the
 * frame is finished with zeros, which void it. @bytes has room for the head and the seal.
 */
static bool write_sealed(struct operation *op, uint32_t type_and_flags, uint8_t *bytes, size_t len)
{
	static const uint8_t zeros[FRAME_WHOLE_MAX];
	static const struct iovec all_zeros = { (void *)zeros, sizeof(zeros) };
	struct frame frame = operation_frame(op, type_and_flags | FRAME_SEALED, len + 1);
	struct iovec iov = { bytes, FRAME_HEAD_SIZE + len + 1 };
	struct request *request = &op->request;
	struct weft_channel *channel = request->wire->channel;
	size_t taken;

	frame_pack(bytes, frame);
	bytes[iov.iov_len - 1] = 1;
	channel->message_len = request->len;
	channel->awaited = op->flags & FI_COMPLETION;
	taken = request->wire->resend ? resend_write(request->wire, &iov, 1, NULL) :
					request->wire->link->write(channel, &iov, 1);
	channel->awaited = false;
	channel->expendable += taken;
	if (taken == iov.iov_len)
		output_promise(request->wire);
	if (taken && taken < iov.iov_len) {
		request->kind = &control_kind;
		request->data = &all_zeros;
		request->data_count = 1;
		request->seal = 0;
		output_frame(request, frame, 0);
		request->wire->out.offset = taken;
	}
	return taken == iov.iov_len;
}

bool operation_inject(struct operation *op, uint32_t type_and_flags, size_t body_len)
{
	uint8_t bytes[FRAME_HEAD_SIZE + FRAME_WHOLE_MAX], *payload = bytes + FRAME_HEAD_SIZE;
	struct request *request = &op->request;
	size_t len = body_len + request->len;
	struct frame frame = operation_frame(op, type_and_flags, len);
	struct wire *wire = request->wire;
	uint8_t *held = op->is_held ? output_hold(wire, frame) : NULL;
	bool went;

	payload = held ? held : payload;
	if (request->len > INJECT_SHORT) {
		payload = request->data->iov_base;
	} else {
		weft_copy(payload, request_body(request), body_len);
		copy_from_user(payload + body_len, request->data, request->data_count, 0,
			       request->len);
	}
	if (held)
		return true;
	went = wire->send ? wire->send(wire->channel, frame.control, frame.word0, frame.word1,
				       payload, len) :
			    write_sealed(op, type_and_flags, bytes, len);
	wire->out.blocked = !went;
	wire->out.bulk_must_yield = !went;
	if (went)
		return true;
	wire->fast_limit = 0;
	if (request->kind != &control_kind)
		request_free(request);
	return false;
}

void operation_inject_frames(struct wire *wire)
{
	weft_list_for_each(node, &wire->requests.frames)
		request_of(node)->is_owed = true;
	output_drain(wire);
	weft_list_for_each(node, &wire->requests.frames)
		if (request_of(node)->kind->role == ROLE_OPERATION &&
		    !operation_keep_copy(operation_of(request_of(node))))
			wire_fail(wire, FI_ENOMEM, "no memory for the rest of an inject");
	wire_schedule(wire);
}

void operation_finish(struct operation *op, bool acked)
{
	struct weft_channel *channel = op->request.wire->channel;

	op->request.settled_at = channel->taken;
	/* With nothing to wait for, an application can only guess when its buffer is free. */
	if (op->request.lender.newest && !acked && !(op->flags & FI_COMPLETION))
		request_reclaim(&op->request);
	if (acked)
		request_move(&op->request, REQUEST_AWAITS_ACK);
	else if (channel->settled != channel->taken || op->request.wire->out.held ||
		 op->request.lender.newest ||
		 !weft_list_empty(&op->request.wire->requests.settling))
		request_move(&op->request, REQUEST_SETTLING);
	else
		request_end(&op->request, NULL);
}

void operation_end_settled(struct wire *wire)
{
	struct weft_list *settling = &wire->requests.settling;

	while (!weft_list_empty(settling) && !wire->out.held && wire->channel &&
	       request_of(settling->next)->settled_at <= wire->channel->settled &&
	       !request_of(settling->next)->lender.newest)
		request_end(request_of(weft_list_pop(settling)), NULL);
}

static WEFT_COLD void end_refused(struct request *request, uint64_t err)
{
	static const struct {
		int err;
		const char *why;
	} refusals[] = {
		{ FI_ENOKEY, "it has no region with that key" },
		{ FI_EFAULT, "the range lies outside its region, or its memory" },
		{ FI_EACCES, "its region, or its endpoint, does not allow that access" },
		{ FI_ENOCQ, "it has no receive CQ for the CQ data" },
		{ FI_EREMOTEIO, "it refused the operation" },
	};
	size_t i = 0;

	while (i + 1 < WEFT_ARRAY_SIZE(refusals) && (uint64_t)refusals[i].err != err)
		i++;
	request_fail(request, refusals[i].err, refusals[i].why);
}

void operation_answered(struct request *request, uint64_t err)
{
	if (weft_unlikely(err))
		end_refused(request, err);
	else
		request_end_as(request, request->kind, NULL);
}

WEFT_FLATTEN void operation_on_ack(struct wire *wire, const struct frame *frame,
				   const void *payload)
{
	for (uint64_t left = frame->word0; left; left--) {
		if (weft_list_empty(&wire->requests.unacked)) {
			wire_violation(wire, "it acknowledged more than was sent");
			return;
		}
		operation_answered(request_of(weft_list_pop(&wire->requests.unacked)),
				   left == 1 ? frame->word1 : 0);
	}
}

/* The operation goes on unreported: data that has yet to go is copied, and a result is dropped. */
bool operation_detach(struct request *request)
{
	enum request_state state = request->state;
	bool may_send = state != REQUEST_AWAITS_DATA && state != REQUEST_AWAITS_ACK &&
			state != REQUEST_SETTLING;

	if (may_send && !operation_keep_copy(operation_of(request)))
		return false;
	operation_of(request)->iov_count = 0;
	return true;
}

void operation_write_entry(struct operation *op, const struct weft_error *error)
{
	if (op->request.portal)
		weft_portal_complete(op->request.portal, OPERATION_ENTRY(op), error);
}

void operation_report(struct operation *op, const struct weft_error *error)
{
	request_reclaim(&op->request);
	operation_write_entry(op, error);
	op->request.portal = NULL;
}

void operation_complete(struct request *request, const struct weft_error *error)
{
	operation_end(operation_of(request), error);
}
