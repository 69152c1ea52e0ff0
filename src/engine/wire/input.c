/* SPDX-License-Identifier: BSD-2-Clause */
/* Input: cutting a channel's bytes into frames, and passing each to the handler of its type. */
#include "src/engine/wire/request.h"

void input_set_sink(struct wire *wire, const struct iovec *iov, size_t count, size_t offset,
		    void (*on_full)(struct wire *wire, void *owner, size_t len), void *owner)
{
	wire->sink.iov = iov;
	wire->sink.iov_count = count;
	wire->sink.offset = offset;
	wire->sink.on_full = on_full;
	wire->sink.owner = owner;
}

static void forget_payload(struct wire *wire, void *owner, size_t len)
{
}

void input_drop_payload(struct wire *wire)
{
	input_set_sink(wire, NULL, 0, 0, forget_payload, NULL);
}

static void advance_sink(struct wire *wire, size_t len)
{
	struct sink *sink = &wire->sink;

	wire->ep->steps++;
	sink->offset += len;
	sink->left -= len;
	if (sink->left)
		return;
	sink->on_full(wire, sink->owner, frame_data_len(sink->control));
	sink->owner = NULL;
	if (!sink->is_void)
		wire_acknowledge_if_asked(wire, sink->control);
}

static size_t data_left(const struct sink *sink)
{
	return sink->left - frame_seal_len(sink->control);
}

/* Return how many of the bytes belonged to the frame. */
static size_t fill_sink(struct wire *wire, const void *bytes, size_t len)
{
	struct sink *sink = &wire->sink;
	size_t data_len = weft_min(len, data_left(sink));

	len = weft_min(len, sink->left);
	copy_to_user(sink->iov, sink->iov_count, sink->offset, bytes, data_len);
	sink->is_void = len > data_len && !((const uint8_t *)bytes)[data_len];
	advance_sink(wire, len);
	return len;
}

static void open_sink(struct wire *wire, const struct frame *frame)
{
	enum frame_type type = frame_type(frame->control);

	wire->sink.control = frame->control;
	wire->sink.left = frame_len(frame->control);
	wire->sink.is_void = false;
	if (frame->control & FRAME_SEALED && (!wire->sink.left || type == FRAME_RMA_DATA))
		wire_violation(wire, "a frame has a seal that it may not have");
	else if (wire->phase == WIRE_CLOSING)
		input_drop_payload(wire);
	else if (wire->ep->handlers->on_head[type])
		wire->ep->handlers->on_head[type](wire, frame);
	else
		wire_violation(wire, "a frame is too long for its kind");
}

void input_through_sink(struct wire *wire, const struct frame *frame, const void *payload)
{
	open_sink(wire, frame);
	if (wire->phase == WIRE_OPEN)
		fill_sink(wire, payload, wire->sink.left);
}

static void on_piece(struct wire *wire, void *owner, size_t len)
{
	struct request *request = owner;

	if (wire->sink.is_void) /* A CANCEL follows. */
		return;
	request->offset += len;
	if (request->offset < request->len)
		return;
	if (wire->sink.control & FRAME_WANTS_RECEIPT && wire->resend) {
		wire->resend->receipt_is_due = true;
		wire_schedule(wire);
	}
	weft_list_unlink(&request->node);
	request_end(request, NULL);
}

void input_on_data(struct wire *wire, const struct frame *frame)
{
	struct request *request = request_find(wire, frame->word0, REQUEST_AWAITS_DATA);
	size_t len = frame_data_len(frame->control);

	if (!request || (!len && request->len) || frame->word1 != request->offset ||
	    len > request->len - request->offset)
		wire_violation(wire, "it sent data that was not asked for");
	else
		input_set_sink(wire, request->data, request->data_count, request->offset, on_piece,
			       request);
}

void input_dispatch(struct weft_channel *channel, uint32_t control, uint64_t word0, uint64_t word1,
		    const void *payload, size_t len)
{
	struct wire *wire = channel->owner;
	frame_handler *handler = wire->ep->handlers->on_frame[frame_type(control)];
	struct frame frame = { control, word0, word1 };

	if (weft_unlikely(len != frame_len(control))) {
		wire_violation(wire, "a frame's length is wrong");
	} else if (weft_unlikely(wire->phase != WIRE_OPEN)) {
		if (wire->phase == WIRE_HANDSHAKE)
			wire->ep->handlers->on_handshake(wire, &frame, payload);
		else if (wire->phase == WIRE_CLOSING && frame_ends_wait(control))
			handler(wire, &frame, payload);
	} else if (weft_unlikely(wire->sink.left)) {
		wire_violation(wire, "a frame began inside another");
	} else if (weft_unlikely(!handler)) {
		wire_violation(wire, "a frame is of no known kind");
	} else {
		handler(wire, &frame, payload);
	}
}

/* How many bytes must be at hand before a frame is looked at. */
static size_t needed_for(struct frame frame)
{
	size_t len = frame_len(frame.control);

	return FRAME_HEAD_SIZE + (len <= FRAME_WHOLE_MAX ? len : 0);
}

/* A whole frame goes in as if the link had delivered it, so that messages take their fast path. */
static void take_frame(struct wire *wire, struct frame frame, const uint8_t *head)
{
	size_t len = frame_len(frame.control);

	if (len <= FRAME_WHOLE_MAX)
		wire->channel->link->upper->deliver(wire->channel, frame.control, frame.word0,
						    frame.word1, head + FRAME_HEAD_SIZE, len);
	else if (wire->phase != WIRE_HANDSHAKE)
		open_sink(wire, &frame);
	else
		wire->ep->handlers->on_handshake(wire, &frame, NULL);
}

/* Put a frame together from bytes that come apart. Return how many of these it took. */
static size_t reassemble(struct wire *wire, const uint8_t *bytes, size_t len)
{
	bool has_head = wire->partial_len >= FRAME_HEAD_SIZE;
	size_t needed = has_head ? needed_for(frame_unpack(wire->partial)) : FRAME_HEAD_SIZE;
	struct frame frame;

	if (!wire->partial && !(wire->partial = malloc(FRAME_HEAD_SIZE + FRAME_WHOLE_MAX))) {
		wire_fail(wire, FI_ENOMEM, "no memory to put a frame together");
		return len;
	}
	len = weft_min(len, needed - wire->partial_len);
	memcpy(wire->partial + wire->partial_len, bytes, len);
	wire->partial_len += len;
	if (wire->partial_len < FRAME_HEAD_SIZE)
		return len;
	frame = frame_unpack(wire->partial);
	if (wire->partial_len == needed_for(frame)) {
		wire->partial_len = 0;
		take_frame(wire, frame, wire->partial);
	}
	return len;
}

static size_t take_some(struct wire *wire, const uint8_t *bytes, size_t len)
{
	struct frame frame;

	if (wire->phase == WIRE_DEAF || wire->phase == WIRE_FAILED)
		return len;
	if (wire->sink.left)
		return fill_sink(wire, bytes, len);
	if (wire->partial_len || len < FRAME_HEAD_SIZE)
		return reassemble(wire, bytes, len);
	frame = frame_unpack(bytes);
	if (len < needed_for(frame))
		return reassemble(wire, bytes, len);
	take_frame(wire, frame, bytes);
	return needed_for(frame);
}

void input_feed(struct weft_channel *channel, const void *bytes, size_t len)
{
	struct resend *resend = NULL;

	/* The owner is read anew for each frame, since a handshake gives the channel another. */
	for (size_t at = 0, used; at < len; at += used) {
		struct wire *wire = channel->owner;

		resend = wire->resend;
		/* A hub's routes count nothing, since each connected endpoint has its own. */
		wire->ep->steps += wire->ep->ep->kind == WEFT_EP_HUB;
		used = take_some(wire, (const uint8_t *)bytes + at, len - at);
		if (resend)
			resend->received += used;
	}
	if (resend)
		resend_note_input(resend);
}

size_t input_sink(struct weft_channel *channel, struct iovec *iov)
{
	const struct wire *wire = channel->owner;
	const struct sink *sink = &wire->sink;

	if (wire->phase != WIRE_OPEN || !sink->left)
		return 0;
	return weft_iov_slice(iov, sink->iov, sink->iov_count, sink->offset, data_left(sink));
}

void input_sunk(struct weft_channel *channel, size_t len)
{
	struct wire *wire = channel->owner;

	if (!len)
		return;
	advance_sink(wire, len);
	if (wire->resend) {
		wire->resend->received += len;
		resend_note_input(wire->resend);
	}
}
