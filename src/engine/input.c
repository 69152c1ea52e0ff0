/* SPDX-License-Identifier: BSD-2-Clause */
/* Input: cutting a channel's bytes into frames, checking them, and passing each to its protocol. */
#include "src/engine/recv.h"

static bool is_heard(const struct peer *peer)
{
	return peer->state == PEER_CONNECTED || peer->state == PEER_DIALLING ||
	       peer->state == PEER_STRANGER;
}

static void acknowledge(struct peer *peer, uint32_t control)
{
	if (!(control & FRAME_WANTS_ACK) || peer->state != PEER_CONNECTED)
		return;
	peer->acks_due++;
	peer_schedule(peer);
}

void input_begin_sink(struct peer *peer, const struct iovec *iov, size_t count, size_t offset)
{
	peer->sink.iov = iov;
	peer->sink.iov_count = count;
	peer->sink.offset = offset;
}

static void advance_sink(struct peer *peer, size_t len)
{
	struct sink *sink = &peer->sink;

	sink->offset += len;
	sink->left -= len;
	if (sink->left)
		return;
	if (sink->receive)
		recv_end(sink->receive, &sink->envelope, NULL);
	else if (sink->transfer)
		rendezvous_on_piece(sink->transfer, sink->envelope.len);
	else if (sink->access)
		target_end_piece(sink->access, sink->envelope.len);
	sink->access = NULL;
	sink->receive = NULL;
	sink->stored = NULL;
	sink->transfer = NULL;
	acknowledge(peer, sink->envelope.control);
}

/* Return how many of the bytes belonged to the frame. */
static size_t fill_sink(struct peer *peer, const void *bytes, size_t len)
{
	struct sink *sink = &peer->sink;

	len = weft_min(len, sink->left);
	weft_iov_scatter(sink->iov, sink->iov_count, sink->offset, bytes, len);
	advance_sink(peer, len);
	return len;
}

/* Begin a frame whose payload goes through the sink. */
static void begin_long_frame(struct peer *peer, struct frame frame)
{
	size_t len = frame_len(frame.control);

	peer->sink.envelope = envelope_of(peer, frame, len);
	peer->sink.left = len;
	if (frame_kind(frame.control) == FRAME_DATA)
		rendezvous_on_data(peer, frame);
	else if (frame_kind(frame.control) == FRAME_PIECE)
		target_begin_piece(peer, len);
	else if (frame_kind(frame.control) != FRAME_MESSAGE || frame.control & FRAME_SEALED)
		peer_violates(peer, "a frame is too long for its kind");
	else if (peer->allowance < (int64_t)len)
		peer_violates(peer, "it sent more than its credit");
	else
		recv_on_message(&peer->sink.envelope, NULL);
}

/* Take any seal off the length of a message or an access. Return false if that voids it. */
static bool unseal(uint32_t control, const uint8_t *payload, size_t *len)
{
	return !(control & FRAME_SEALED) || (*len && payload[--*len]);
}

static WEFT_NOINLINE void on_message(struct peer *peer, struct frame frame, const uint8_t *payload)
{
	struct envelope envelope = envelope_of(peer, frame, frame_len(frame.control));

	if (!unseal(frame.control, payload, &envelope.len))
		return;
	recv_on_message(&envelope, payload);
	acknowledge(peer, frame.control);
}

static void on_access(struct peer *peer, struct frame frame, const uint8_t *payload)
{
	size_t len = frame_len(frame.control);

	if (unseal(frame.control, payload, &len))
		target_on_request(peer, frame, payload, len);
}

static WEFT_INLINE void on_frame(struct peer *peer, struct frame frame, const void *payload)
{
	if (peer->state != PEER_CONNECTED) {
		if (is_heard(peer))
			connect_on_frame(peer, frame, payload);
		return;
	}
	if (peer->sink.left) {
		peer_violates(peer, "a frame began inside another");
		return;
	}
	switch (frame_kind(frame.control)) {
	case FRAME_MESSAGE:
		on_message(peer, frame, payload);
		break;
	case FRAME_ACCESS:
		on_access(peer, frame, payload);
		break;
	case FRAME_RESULT:
		access_on_result(peer, frame, payload);
		break;
	case FRAME_WINDOW:
		place_on_window(peer, frame, payload);
		break;
	case FRAME_PLACED:
		target_on_placed(peer, frame.word0);
		break;
	case FRAME_LOOKUP:
		lease_on_question(peer, frame.word0);
		break;
	case FRAME_LEASE:
		lease_on_answer(peer, frame, payload);
		break;
	case FRAME_NOTICE:
		target_on_request(peer, frame, payload, frame_len(frame.control));
		break;
	case FRAME_STEER:
		station_on_steer(peer, frame.word0);
		break;
	case FRAME_OFFER:
		rendezvous_on_offer(peer, frame, payload);
		break;
	case FRAME_ASK:
		rendezvous_on_ask(peer, frame, payload);
		break;
	case FRAME_DATA:
	case FRAME_PIECE:
		begin_long_frame(peer, frame);
		if (peer->state == PEER_CONNECTED)
			fill_sink(peer, payload, peer->sink.left);
		break;
	case FRAME_TAKEN:
		rendezvous_on_taken(peer, frame);
		break;
	case FRAME_ACK:
		output_on_ack(peer, frame);
		break;
	case FRAME_CREDIT:
		flow_on_credit(peer, frame);
		break;
	case FRAME_BLOCKED:
		flow_on_blocked(peer, frame);
		break;
	case FRAME_GOODBYE:
		peer_on_goodbye(peer);
		break;
	default:
		peer_violates(peer, "a frame is of no known kind");
	}
}

static WEFT_INLINE bool is_plain(const struct peer *peer, uint32_t control, size_t len)
{
	return (control & ~(FRAME_TAGGED | FRAME_HAS_DATA)) ==
		       (len << FRAME_LEN_SHIFT | FRAME_MESSAGE) &&
	       peer->state == PEER_CONNECTED && !peer->sink.left;
}

static WEFT_NOINLINE void deliver_message(struct peer *peer, uint32_t control, uint64_t tag,
					  uint64_t data, const void *payload, size_t len)
{
	struct frame frame = { control, tag, data };

	if (!recv_plain(peer, frame, payload, len, false))
		on_message(peer, frame, payload);
}

static WEFT_NOINLINE void deliver_other(struct peer *peer, uint32_t control, uint64_t word0,
					uint64_t word1, const void *payload, size_t len)
{
	if (weft_unlikely(len != frame_len(control)))
		peer_violates(peer, "a frame's length is wrong");
	else
		on_frame(peer, (struct frame){ control, word0, word1 }, payload);
}

void upper_deliver(struct weft_channel *channel, uint32_t control, uint64_t word0, uint64_t word1,
		   const void *payload, size_t len)
{
	struct peer *peer = channel->owner;

	if (weft_unlikely(!is_plain(peer, control, len)))
		deliver_other(peer, control, word0, word1, payload, len);
	else if (!recv_plain(peer, (struct frame){ control, word0, word1 }, payload, len, true))
		deliver_message(peer, control, word0, word1, payload, len);
}

/* How many bytes must be at hand before a frame is looked at. */
static size_t needed_for(struct frame frame)
{
	size_t len = frame_len(frame.control);

	return FRAME_HEAD_SIZE + (len <= FRAME_WHOLE_MAX ? len : 0);
}

static void take_frame(struct peer *peer, struct frame frame, const uint8_t *head)
{
	size_t len = frame_len(frame.control);

	if (len <= FRAME_WHOLE_MAX)
		upper_deliver(peer->channel, frame.control, frame.word0, frame.word1,
			      head + FRAME_HEAD_SIZE, len);
	else if (peer->state == PEER_CONNECTED)
		begin_long_frame(peer, frame);
	else
		connect_on_frame(peer, frame, NULL);
}

/* Put a frame together from bytes that come apart. Return how many of these it took. */
static size_t stash(struct peer *peer, const uint8_t *bytes, size_t len)
{
	bool has_head = peer->stash_len >= FRAME_HEAD_SIZE;
	size_t needed = has_head ? needed_for(frame_unpack(peer->stash)) : FRAME_HEAD_SIZE;
	struct frame frame;

	len = weft_min(len, needed - peer->stash_len);
	memcpy(peer->stash + peer->stash_len, bytes, len);
	peer->stash_len += len;
	if (peer->stash_len < FRAME_HEAD_SIZE)
		return len;
	frame = frame_unpack(peer->stash);
	if (peer->stash_len == needed_for(frame)) {
		peer->stash_len = 0;
		take_frame(peer, frame, peer->stash);
	}
	return len;
}

static size_t take_some(struct peer *peer, const uint8_t *bytes, size_t len)
{
	struct frame frame;

	if (peer->sink.left)
		return fill_sink(peer, bytes, len);
	if (peer->stash_len || len < FRAME_HEAD_SIZE)
		return stash(peer, bytes, len);
	frame = frame_unpack(bytes);
	if (len < needed_for(frame))
		return stash(peer, bytes, len);
	take_frame(peer, frame, bytes);
	return needed_for(frame);
}

void upper_feed(struct weft_channel *channel, const void *bytes, size_t len)
{
	/* A hello gives the channel a new owner. */
	for (size_t at = 0; at < len && is_heard(channel->owner);)
		at += take_some(channel->owner, (const uint8_t *)bytes + at, len - at);
}

size_t upper_sink(struct weft_channel *channel, struct iovec *iov)
{
	struct peer *peer = channel->owner;
	struct sink *sink;

	if (peer->state != PEER_CONNECTED || !peer->sink.left)
		return 0;
	sink = &peer->sink;
	return weft_iov_slice(iov, sink->iov, sink->iov_count, sink->offset, sink->left);
}

void upper_sunk(struct weft_channel *channel, size_t len)
{
	if (len)
		advance_sink(channel->owner, len);
}
