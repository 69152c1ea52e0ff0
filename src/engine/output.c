/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Output. Frames that are made wait on the peer's wire list until the link has taken all of them.
 * Control frames join it at once, or skip it if it is empty. It is refilled from the queued sends
 * and with one piece of bulk data only when it is empty, so no reply waits behind much, or behind a
 * send that lacks credit.
 */
#include "src/engine/engine.h"

#define BATCH_FRAMES 64
/* Refills in one flush. After that, input and other peers have their turn. */
#define ROUNDS_MAX 16

/* An acknowledgement of nothing, with filler as its payload. */
#define PADDING_CONTROL (FRAME_ACK | (WEFT_PADDING_SIZE - FRAME_HEAD_SIZE) << FRAME_LEN_SHIFT)
#define LOW_BYTE (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 3 : 0)
const uint8_t weft_channel_padding[WEFT_PADDING_SIZE] = { [LOW_BYTE] = PADDING_CONTROL & 0xff,
							  [LOW_BYTE ^ 1] = PADDING_CONTROL >> 8 };

void output_frame(struct transfer *transfer, struct frame frame, const void *body, size_t body_len)
{
	struct peer *peer = transfer->peer;

	transfer->frame = frame;
	transfer->head_len = FRAME_HEAD_SIZE + body_len;
	transfer->piece = frame_len(frame.control) - body_len;
	transfer_trace(transfer, NULL);
	frame_pack(transfer->head, frame);
	if (body)
		weft_copy(transfer->head + FRAME_HEAD_SIZE, body, body_len);
	weft_list_append(&peer->wire, &transfer->node);
	peer->quick_limit = 0;
}

void *output_room(struct transfer *transfer, size_t len)
{
	return len <= BODY_MAX ? transfer->head + FRAME_HEAD_SIZE :
				 transfer_own_data(transfer, len);
}

void output_filled(struct transfer *transfer, struct frame frame)
{
	size_t len = frame_len(frame.control);

	output_frame(transfer, frame, NULL, len <= BODY_MAX ? len : 0);
}

bool output_control(struct peer *peer, struct frame frame, const void *body)
{
	struct transfer *transfer = transfer_new(peer, STAGE_CONTROL);
	void *room = transfer ? output_room(transfer, frame_len(frame.control)) : NULL;

	if (room) {
		if (body)
			weft_copy(room, body, frame_len(frame.control));
		output_filled(transfer, frame);
	} else if (transfer) {
		transfer_free(transfer);
	}
	peer->short_of_memory |= !room;
	peer_schedule(peer);
	return room;
}

void output_on_ack(struct peer *peer, struct frame frame)
{
	for (uint64_t left = frame.word0; left; left--) {
		if (weft_list_empty(&peer->unacked)) {
			peer_violates(peer, "it acknowledged more than was sent");
			return;
		}
		access_end(transfer_of(weft_list_pop(&peer->unacked)), left == 1 ? frame.word1 : 0);
	}
}

static void move(struct transfer *transfer, enum stage stage, struct weft_list *list)
{
	transfer->stage = stage;
	transfer_trace(transfer, NULL);
	weft_list_append(list, &transfer->node);
}

static void retire_access(struct transfer *transfer)
{
	struct peer *peer = transfer->peer;

	if (transfer->offset < transfer->len) {
		move(transfer, STAGE_ACCESSING, peer->sends.next);
	} else if (transfer->id && transfer->send.placing != PLACING_DONE) {
		transfer->offset = 0;
		transfer->len = transfer->send.span;
		move(transfer, STAGE_AWAITING, &peer->waiting);
	} else {
		move(transfer, STAGE_SENT, &peer->unacked);
	}
}

void output_await_settling(struct transfer *transfer)
{
	transfer->send.mark = transfer->peer->channel->taken;
	move(transfer, STAGE_SETTLING, &transfer->peer->settling);
}

void output_end_settled(struct peer *peer)
{
	while (!weft_list_empty(&peer->settling) &&
	       transfer_of(peer->settling.next)->send.mark <= peer->channel->settled)
		transfer_end(transfer_of(weft_list_pop(&peer->settling)), NULL);
}

/* Somebody counts on the bytes up to the end of this frame, so a close must wait for them. */
static void end_promised(struct transfer *transfer)
{
	struct peer *peer = transfer->peer;

	if (transfer->stage != STAGE_CONTROL || frame_is_answer(transfer->frame.control))
		peer->channel->expendable = peer->wire_offset;
	if (peer->channel->settled != peer->channel->taken && transfer_is_send(transfer))
		output_await_settling(transfer);
	else
		transfer_end(transfer, NULL);
}

/* The link has the whole frame. */
static void retire(struct transfer *transfer)
{
	enum stage stage = transfer->stage;
	struct peer *peer = transfer->peer;

	weft_list_unlink(&transfer->node);
	transfer->offset += transfer->piece;
	transfer->piece = 0;
	if (stage == STAGE_ACCESSING)
		retire_access(transfer);
	else if (stage == STAGE_OFFERING)
		move(transfer, STAGE_OFFERED, &peer->waiting);
	else if (stage == STAGE_ASKING)
		move(transfer, STAGE_ASKED, &peer->waiting);
	else if ((stage == STAGE_STREAMING || stage == STAGE_REPLYING) &&
		 transfer->offset < transfer->len)
		/* It goes on first: the receiver can use one whole message, but not two halves. */
		move(transfer, stage, peer->bulk.next);
	else if (stage == STAGE_DIRECT ||
		 (stage != STAGE_CONTROL && transfer->frame.control & FRAME_WANTS_ACK))
		move(transfer, STAGE_SENT, &peer->unacked);
	else
		end_promised(transfer);
}

/* Describe a frame's bytes from @skip on, in at most WEFT_IOV_MAX + 1 entries. */
static size_t describe(struct transfer *transfer, size_t skip, struct iovec *iov)
{
	size_t count = 0;

	if (skip < transfer->head_len) {
		iov[count++] = (struct iovec){ transfer->head + skip, transfer->head_len - skip };
		skip = transfer->head_len;
	}
	skip -= transfer->head_len;
	if (!transfer->piece)
		return count;
	return count + weft_iov_slice(iov + count, transfer->data, transfer->data_count,
				      transfer->offset + skip, transfer->piece - skip);
}

/* Queue a copy of a frame's bytes from @skip on. It counts as an answer, whatever it is. */
static bool copy_frame(struct transfer *transfer, size_t skip, struct peer *heir)
{
	struct transfer *copy = transfer_new(heir, STAGE_CONTROL);
	struct iovec iov[WEFT_IOV_MAX + 1];
	size_t count = describe(transfer, skip, iov), len = weft_iov_len(iov, count);

	if (!copy)
		return false;
	if (!transfer_own_data(copy, len)) {
		transfer_free(copy);
		return false;
	}
	weft_iov_gather(copy->copy.iov_base, iov, count, 0, len);
	copy->frame.control = FRAME_ACK;
	copy->head_len = 0;
	copy->piece = len;
	weft_list_append(&heir->wire, &copy->node);
	return true;
}

/* A frame that has begun must be finished before any answer can follow it. */
bool output_bequeath(struct peer *peer, struct peer *heir)
{
	size_t skip = peer->wire_offset;
	bool owes = peer->acks_due;

	weft_list_for_each(node, &peer->wire)
		owes |= frame_is_answer(transfer_of(node)->frame.control);
	weft_list_for_each(node, &peer->wire) {
		if (owes && (skip || frame_is_answer(transfer_of(node)->frame.control)) &&
		    !copy_frame(transfer_of(node), skip, heir))
			return false;
		skip = 0;
	}
	heir->acks_due = peer->acks_due;
	heir->blocked = peer->blocked;
	return true;
}

/* Write up to @frames of the wire in one call. Return whether the link took them all. */
static bool write_frames(struct peer *peer, size_t frames)
{
	struct iovec iov[WEFT_WRITE_IOV_MAX];
	size_t count = 0, skip = peer->wire_offset, wanted, taken;
	struct weft_channel *channel = peer->channel;

	channel->may_pad = !skip && peer->state == PEER_CONNECTED &&
			   transfer_of(peer->wire.next)->head_len;
	channel->message_len = 0;
	weft_list_for_each(node, &peer->wire) {
		enum stage stage = transfer_of(node)->stage;

		if (!frames-- || count + WEFT_IOV_MAX + 1 > WEFT_WRITE_IOV_MAX)
			break;
		count += describe(transfer_of(node), skip, iov + count);
		if (stage != STAGE_CONTROL && stage != STAGE_OFFERING)
			channel->message_len =
				weft_max(channel->message_len, transfer_of(node)->len);
		channel->awaited |= stage == STAGE_EAGER || stage == STAGE_STREAMING;
		skip = 0;
	}
	wanted = weft_iov_len(iov, count);
	taken = peer->link->write(channel, iov, count);
	channel->awaited = channel->may_pad = false;
	channel->expendable += taken;
	peer->wire_offset += taken;
	weft_list_for_each(node, &peer->wire) {
		size_t len = transfer_of(node)->head_len + transfer_of(node)->piece;

		if (peer->wire_offset < len)
			break;
		peer->wire_offset -= len;
		retire(transfer_of(node));
	}
	return taken == wanted;
}

/* Give the first frame to a link that takes whole ones. Return whether it went. */
static bool send_frame(struct peer *peer)
{
	struct transfer *transfer = transfer_of(peer->wire.next);
	struct frame frame = transfer->frame;
	const void *payload = transfer->head + FRAME_HEAD_SIZE;
	size_t len = frame_len(frame.control);

	if (peer->wire_offset || !transfer->head_len || len > peer->link->frames->send_max ||
	    (transfer->piece && (transfer->data_count != 1 || transfer->piece != len)))
		return write_frames(peer, 1);
	if (transfer->piece)
		payload = (char *)transfer->data->iov_base + transfer->offset;
	if (!peer->link->frames->send(peer->channel, frame.control, frame.word0, frame.word1,
				      payload, len))
		return false;
	retire(transfer);
	return true;
}

static void add_replies(struct peer *peer)
{
	/* With nothing before it, it needs no place on the wire. */
	if (peer->acks_due && peer->link->frames && weft_list_empty(&peer->wire) &&
	    peer->link->frames->send(peer->channel, FRAME_ACK, peer->acks_due, 0, NULL, 0))
		peer->acks_due = 0;
	if (peer->acks_due &&
	    output_control(peer, (struct frame){ FRAME_ACK, peer->acks_due, 0 }, NULL))
		peer->acks_due = 0;
	if (peer->credit_due)
		flow_grant(peer);
}

/* Return whether any send has begun. One that fails, or goes to the device, makes no frame. */
static bool begin_sends(struct peer *peer)
{
	size_t begun = 0, bytes = 0;

	weft_list_for_each(node, &peer->sends) {
		size_t len = weft_min(transfer_of(node)->len, peer->eager_limit);

		if (begun == BATCH_FRAMES || bytes >= peer->link->piece_max ||
		    !send_begin(transfer_of(node)))
			break;
		begun++;
		bytes += len;
	}
	return begun;
}

static void add_piece(struct peer *peer)
{
	if (weft_list_empty(&peer->bulk))
		return;
	/* An inject is never queued, so it needs a moment when the wire is empty. */
	if (peer->bulk_must_yield)
		peer->bulk_must_yield = false;
	else if (transfer_of(peer->bulk.next)->stage == STAGE_REPLYING)
		target_next_piece(transfer_of(weft_list_pop(&peer->bulk)));
	else
		rendezvous_next_piece(transfer_of(weft_list_pop(&peer->bulk)));
}

static void drain(struct peer *peer)
{
	while (!peer->blocked && !weft_list_empty(&peer->wire))
		peer->blocked =
			!(peer->link->frames ? send_frame(peer) : write_frames(peer, SIZE_MAX));
}

void output_flush(struct peer *peer)
{
	bool connected = peer->state == PEER_CONNECTED, more;

	peer->short_of_memory = false;
	if (!peer->blocked) /* Else later replies will cover these, and memory stays bounded. */
		add_replies(peer);
	drain(peer);
	output_end_settled(peer);
	more = connected && !(weft_list_empty(&peer->sends) && weft_list_empty(&peer->bulk));
	for (int round = 0; more && !peer->blocked && round < ROUNDS_MAX; round++) {
		more = begin_sends(peer);
		add_piece(peer);
		more |= !weft_list_empty(&peer->wire);
		drain(peer);
	}
	weft_list_remove(&peer->todo);
	if (!weft_list_empty(&peer->copies) || peer->short_of_memory ||
	    (!peer->blocked && (more || peer->acks_due || peer->credit_due ||
				(connected && !weft_list_empty(&peer->bulk)))))
		peer_schedule(peer);
	peer->quick_limit = 0;
	if (connected && peer->link->frames && !peer->blocked && !peer->unreported &&
	    weft_list_empty(&peer->sends) && !peer->steered && !peer->holding_back)
		peer->quick_limit = weft_min(peer->link->frames->send_max, peer->eager_limit) + 1;
}

void upper_ready(struct weft_channel *channel)
{
	struct peer *peer = channel->owner;

	peer->blocked = false;
	peer_schedule(peer);
}
