/* SPDX-License-Identifier: BSD-2-Clause */
/* The queue of frames. A frame waits there, in its request, until the link has taken all of it. */
#include "src/engine/wire/request.h"

#define FRAME_IOV_MAX (WEFT_IOV_MAX + 2) /* The head, the data and a seal. */

#define HELD_BYTES_MAX 16384
/* To copy a frame up to this size costs less than its entries in a write, and lending its data. */
#define JOINED_FRAME_MAX (FRAME_HEAD_SIZE + INJECT_SHORT)
#define LONG_WRITE 131072

const struct request_kind control_kind = { .role = ROLE_ENGINE, .written = request_free };

void output_frame(struct request *request, struct frame frame, size_t body_len)
{
	request->frame = frame;
	request->packed_len = FRAME_HEAD_SIZE + body_len;
	request->piece = frame_len(frame.control) - body_len;
	request->is_owed = frame_is_answer(frame.control);
	frame_pack(request->packed, frame);
	request_move(request, REQUEST_SENDING);
	request->wire->fast_limit = 0;
}

void output_seal(struct request *request)
{
	if (output_goes_whole(request, request->piece))
		return;
	request->frame.control += frame_control(FRAME_SEALED, 1);
	frame_pack(request->packed, request->frame);
	request->piece++;
	request->seal = 1;
}

bool output_withdraw(struct request *request)
{
	const struct wire *wire = request->wire;

	if (wire->out.offset && wire->requests.frames.next == &request->node)
		return false;
	weft_list_unlink(&request->node);
	request->piece = 0;
	return true;
}

bool output_void(struct request *request)
{
	void *zeros = calloc(1, request->piece + 1);

	if (!zeros) {
		wire_fail(request->wire, FI_ENOMEM, "no memory to end a cancelled send");
		return false;
	}
	request_reclaim(request);
	free(request->own_data.iov_base);
	request->own_data = (struct iovec){ zeros, request->piece };
	request->data = &request->own_data;
	request->data_count = 1;
	request->offset = 0;
	request->seal = 0;
	return true;
}

void *output_room(struct request *request, size_t len)
{
	return len <= BODY_MAX ? request_body(request) : request_own_data(request, len);
}

void output_filled(struct request *request, struct frame frame)
{
	size_t len = frame_len(frame.control);

	output_frame(request, frame, len <= BODY_MAX ? len : 0);
}

bool output_control(struct wire *wire, struct frame frame, const void *body)
{
	struct request *request = request_new(wire, &control_kind);
	void *room = request ? output_room(request, frame_len(frame.control)) : NULL;

	if (room) {
		if (body)
			weft_copy(room, body, frame_len(frame.control));
		output_filled(request, frame);
	} else if (request) {
		request_free(request);
	}
	wire->out.short_of_memory |= !room;
	wire_schedule(wire);
	return room;
}

bool output_select_rx(struct wire *wire, size_t rx_index)
{
	if (weft_likely(wire->out.rx_index == rx_index))
		return true;
	if (!output_control(wire, (struct frame){ FRAME_RX_CONTEXT, rx_index, 0 }, NULL))
		return false;
	wire->out.rx_index = rx_index;
	return true;
}

void output_forget_held(struct wire *wire)
{
	if (wire->out.held)
		wire->ep->holding--;
	wire->out.held = NULL;
}

/* The link has the whole frame. */
static void retire(struct request *request)
{
	weft_list_unlink(&request->node);
	request->offset += request->piece;
	request->piece = 0;
	if (request == request->wire->out.held)
		output_forget_held(request->wire);
	if (request->is_owed)
		output_promise(request->wire);
	request->kind->written(request);
}

/* Describe a frame's bytes from @skip on, in at most FRAME_IOV_MAX entries. */
static size_t describe(struct request *request, size_t skip, struct iovec *iov)
{
	size_t count = 0, seal_len;

	if (skip < request->packed_len) {
		iov[count++] = (struct iovec){ request->packed + skip, request->packed_len - skip };
		skip = request->packed_len;
	}
	skip -= request->packed_len;
	if (!request->piece)
		return count;
	seal_len = frame_seal_len(request->frame.control);
	count += weft_iov_slice(iov + count, request->data, request->data_count,
				request->offset + skip, request->piece - seal_len - skip);
	if (seal_len)
		iov[count++] = (struct iovec){ &request->seal, seal_len };
	return count;
}

/* An inject's buffer goes back at once, and a control frame ends as it is written. */
static struct lender *lender_of(struct request *request)
{
	return request->kind->shows_len && !request->is_owed ? &request->lender : NULL;
}

/* One write in the making. */
struct batch {
	size_t count, joined_len;
	struct iovec iov[WEFT_WRITE_IOV_MAX - 1]; /* A receipt may go before them. */
	struct lender *lenders[WEFT_WRITE_IOV_MAX - 1];
};

/*
 * Add a copy of a frame that has not begun, in one entry with any copy before it. Return false if
 * the frame is not one to copy.
 */
static bool batch_join(struct batch *batch, const struct request *request)
{
	size_t len = request->packed_len + request->piece;
	uint8_t *room = request->wire->ep->joined + batch->joined_len;
	struct iovec *next = batch->iov + batch->count;

	if (len > JOINED_FRAME_MAX || len > JOINED_BYTES_MAX - batch->joined_len ||
	    request->frame.control & FRAME_SEALED || request->lender.may_be_gone)
		return false;
	weft_copy(room, request->packed, request->packed_len);
	if (request->piece)
		copy_from_user(room + request->packed_len, request->data, request->data_count,
			       request->offset, request->piece);
	if (batch->count && (uint8_t *)next[-1].iov_base + next[-1].iov_len == room) {
		next[-1].iov_len += len;
	} else {
		*next = (struct iovec){ room, len };
		batch->lenders[batch->count++] = NULL;
	}
	batch->joined_len += len;
	return true;
}

/* Add a frame's bytes from @skip on, where they are. */
static void batch_refer(struct batch *batch, struct request *request, size_t skip)
{
	size_t first = batch->count;

	batch->count += describe(request, skip, batch->iov + first);
	for (size_t i = first; i < batch->count; i++) /* The head is made anew. */
		batch->lenders[i] = i == first && skip < request->packed_len ? NULL :
									       lender_of(request);
}

/* Write up to @frames of the queue in one call. Return whether the link took them all. */
static bool write_frames(struct wire *wire, size_t frames)
{
	struct weft_list *queue = &wire->requests.frames;
	struct weft_channel *channel = wire->channel;
	size_t skip = wire->out.offset, wanted, taken;
	struct batch batch;

	batch.count = batch.joined_len = 0;
	channel->may_pad = !skip && wire->phase == WIRE_OPEN;
	channel->message_len = 0;
	weft_list_for_each(node, queue) {
		struct request *request = request_of(node);

		if (!frames-- || batch.count + FRAME_IOV_MAX > WEFT_ARRAY_SIZE(batch.iov))
			break;
		if (skip || !wire->link->gather || !batch_join(&batch, request))
			batch_refer(&batch, request, skip);
		if (request->kind->shows_len)
			channel->message_len = weft_max(channel->message_len, request->len);
		channel->awaited |= request->kind->ends_when_written;
		channel->has_long_inject |= request->is_owed &&
					    request->kind->role == ROLE_OPERATION;
		skip = 0;
	}
	wanted = weft_iov_len(batch.iov, batch.count);
	taken = wire->resend ? resend_write(wire, batch.iov, batch.count, batch.lenders) :
			       wire->link->write(channel, batch.iov, batch.count);
	channel->awaited = false;
	channel->has_long_inject = false;
	channel->may_pad = false;
	channel->expendable += taken;
	wire->out.offset += taken;
	/* A progress call that streams may take milliseconds, which is no absence. */
	if (taken >= LONG_WRITE && !wire_in_burst(wire))
		weft_watchdog_feed(&wire->ep->ep->worker.watchdog, weft_now());
	weft_list_for_each(node, queue) {
		size_t len = request_of(node)->packed_len + request_of(node)->piece;

		if (wire->out.offset < len)
			break;
		wire->out.offset -= len;
		retire(request_of(node));
	}
	return taken == wanted;
}

/* Give the first frame to a link that takes whole ones. Return whether it went. */
static bool send_frame(struct wire *wire)
{
	struct request *request = request_of(wire->requests.frames.next);
	const void *payload = request_body(request);
	struct frame frame = request->frame;
	size_t len = frame_len(frame.control);

	if (wire->out.offset || !request->packed_len || len > wire->link->frames->send_max ||
	    (request->piece &&
	     (request->data_count != 1 || request->piece != len || frame.control & FRAME_SEALED)))
		return write_frames(wire, 1);
	if (request->piece)
		payload = (char *)request->data->iov_base + request->offset;
	if (!wire->send(wire->channel, frame.control, frame.word0, frame.word1, payload, len))
		return false;
	retire(request);
	return true;
}

void output_drain(struct wire *wire)
{
	while (!wire->out.blocked && !weft_list_empty(&wire->requests.frames))
		wire->out.blocked = !(wire->send ? send_frame(wire) : write_frames(wire, SIZE_MAX));
}

bool output_is_owed(struct wire *wire)
{
	weft_list_for_each(node, &wire->requests.frames)
		if (request_of(node)->is_owed)
			return true;
	return wire->out.acks_due;
}

/* Queue room for @len bytes of the stream that are owed to the peer. NULL without memory. */
static struct request *queue_owed_bytes(struct wire *wire, size_t len)
{
	struct request *request = request_new(wire, &control_kind);

	if (!request)
		return NULL;
	if (!request_own_data(request, len)) {
		request_free(request);
		return NULL;
	}
	request->frame.control = 0;
	request->is_owed = true;
	request->packed_len = 0;
	request_move(request, REQUEST_SENDING);
	return request;
}

bool output_can_hold(const struct wire *wire)
{
	const struct weft_list *frames = &wire->requests.frames;
	const struct request *held = wire->out.held;

	if (wire->out.blocked || !weft_list_empty(&wire->requests.queued))
		return false;
	return !held ? weft_list_empty(frames) :
		       frames->prev == &held->node &&
			       held->piece + FRAME_HEAD_SIZE + FRAME_WHOLE_MAX <= HELD_BYTES_MAX;
}

uint8_t *output_hold(struct wire *wire, struct frame frame)
{
	struct request *held = wire->out.held;
	uint8_t *room;

	if (!held) {
		held = wire->out.held = queue_owed_bytes(wire, HELD_BYTES_MAX);
		if (!held)
			return NULL;
		wire->ep->holding++;
	}
	room = (uint8_t *)held->own_data.iov_base + held->piece;
	held->piece += FRAME_HEAD_SIZE + frame_len(frame.control);
	frame_pack(room, frame);
	wire_schedule(wire);
	return room + FRAME_HEAD_SIZE;
}

/* They are held only in an empty queue, so they are first. */
void output_write_held(struct wire *wire)
{
	wire->out.blocked = !wire->channel || !write_frames(wire, 1);
}

/* Queue a copy of a frame's bytes from @skip on. The copy is owed, whatever it holds. */
static bool copy_frame(struct request *request, size_t skip, struct wire *heir)
{
	struct iovec iov[FRAME_IOV_MAX];
	size_t count = describe(request, skip, iov), len = weft_iov_len(iov, count);
	struct request *copy = queue_owed_bytes(heir, len);

	if (!copy)
		return false;
	copy_from_user(copy->own_data.iov_base, iov, count, 0, len);
	copy->piece = len;
	return true;
}

/* A frame that has begun must be finished before an owed one can follow it. */
bool output_copy_owed(struct wire *wire, struct wire *heir)
{
	bool owes = output_is_owed(wire);
	size_t skip = wire->out.offset;

	weft_list_for_each(node, &wire->requests.frames) {
		if (owes && (skip || request_of(node)->is_owed) &&
		    !copy_frame(request_of(node), skip, heir))
			return false;
		skip = 0;
	}
	heir->out.acks_due = wire->out.acks_due;
	heir->out.blocked = wire->out.blocked;
	return true;
}

struct iovec output_take_bytes(struct wire *wire)
{
	struct weft_list *frames = &wire->requests.frames;
	struct iovec bytes = { 0 }, iov[FRAME_IOV_MAX];
	size_t most = 1;

	weft_list_for_each(node, frames)
		most += request_of(node)->packed_len + request_of(node)->piece;
	bytes.iov_base = malloc(most);
	while (bytes.iov_base && !weft_list_empty(frames)) {
		struct request *request = request_of(weft_list_pop(frames));
		size_t count = describe(request, wire->out.offset, iov);
		size_t len = weft_iov_len(iov, count);

		weft_iov_gather((uint8_t *)bytes.iov_base + bytes.iov_len, iov, count, 0, len);
		bytes.iov_len += len;
		wire->out.offset = 0;
		request_free(request);
	}
	return bytes;
}

void output_move(struct wire *wire, struct wire *heir)
{
	heir->out.offset = wire->out.offset;
	heir->out.blocked = wire->out.blocked;
	while (!weft_list_empty(&wire->requests.frames)) {
		struct request *request = request_of(weft_list_pop(&wire->requests.frames));

		request->wire = heir;
		request_move(request, REQUEST_SENDING);
	}
}
