/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Rendezvous. The sender offers a message, and the data stays with it until a receive matches.
 * Then the receiver has the link copy it through the sender's window and says that it is taken,
 * or asks for it to be streamed.
 */
#include "src/engine/recv.h"

static void fail_for_memory(struct transfer *transfer)
{
	transfer_end(transfer, &(struct weft_error){ .err = FI_ENOMEM });
}

void rendezvous_offer(struct transfer *transfer)
{
	struct peer *peer = transfer->peer;
	uint8_t *body = transfer->head + FRAME_HEAD_SIZE;
	uint32_t flags = FRAME_OFFER | frame_flags_of(transfer->send.flags);
	size_t len = sizeof(struct offer);
	const struct weft_portal *portal = transfer->send.portal;
	struct weft_exposure exposure = { .iov = transfer->data,
					  .revocable = portal &&
						       portal->role == WEFT_ROLE_TX_CONTEXT,
					  .iov_count = transfer->data_count,
					  .rkey = body + len,
					  .rkey_max = WEFT_RKEY_MAX };
	int window_len = -1;

	if (!transfer_take_id(transfer)) {
		fail_for_memory(transfer);
		return;
	}
	memcpy(body, &(struct offer){ transfer->len, transfer->id }, len);
	if (peer->link->memory && transfer->len)
		window_len = peer->link->memory->expose(peer->channel, &exposure);
	transfer->exposed = exposure.handle;
	if (window_len >= 0) {
		flags |= FRAME_HAS_WINDOW;
		len += (size_t)window_len;
	}
	output_frame(transfer,
		     (struct frame){ frame_control(flags, len), transfer->send.word0,
				     transfer->send.word1 },
		     NULL, len);
	flow_spend(peer, len);
	tally_message(peer->route->sent, TRAFFIC_RENDEZVOUS, flags, transfer->len);
}

const struct iovec *upper_exposed(struct weft_channel *channel, uint64_t id, size_t *count)
{
	struct transfer *transfer = transfer_find(channel->owner, id, STAGE_OFFERED);

	if (!transfer)
		return NULL;
	*count = transfer->data_count;
	return transfer->data;
}

void rendezvous_on_ask(struct peer *peer, struct frame frame, const void *payload)
{
	struct transfer *transfer = transfer_find(peer, frame.word0, STAGE_OFFERED);

	if (!transfer || !frame.word1 || frame.word1 > transfer->len ||
	    frame_len(frame.control) != sizeof(transfer->remote_id)) {
		peer_violates(peer, "it asked for what was not offered");
		return;
	}
	memcpy(&transfer->remote_id, payload, sizeof(transfer->remote_id));
	peer->streams_offers = true;
	transfer->len = frame.word1;
	transfer->stage = STAGE_STREAMING;
	weft_list_unlink(&transfer->node);
	weft_list_append(&peer->bulk, &transfer->node);
	peer_schedule(peer);
}

void rendezvous_next_piece(struct transfer *transfer)
{
	size_t left = transfer->len - transfer->offset;
	size_t len = weft_min(left, transfer->peer->link->piece_max);
	uint32_t flags = FRAME_DATA;

	if (len == left && send_needs_ack(transfer->peer, transfer->send.flags))
		flags |= FRAME_WANTS_ACK;
	output_frame(transfer,
		     (struct frame){ frame_control(flags, len), transfer->remote_id,
				     transfer->offset },
		     NULL, 0);
}

void rendezvous_on_taken(struct peer *peer, struct frame frame)
{
	struct transfer *transfer = transfer_find(peer, frame.word0, STAGE_OFFERED);

	if (!transfer) {
		peer_violates(peer, "it took what was not offered");
		return;
	}
	weft_list_unlink(&transfer->node);
	transfer_end(transfer, NULL);
}

/* End the receive, if there is one, and use its transfer to tell the sender. */
static void say_taken(struct transfer *transfer)
{
	if (transfer->recv.receive)
		recv_end(transfer->recv.receive, &transfer->recv.envelope, NULL);
	transfer_trace(transfer, "done");
	transfer->stage = STAGE_CONTROL;
	output_frame(transfer, (struct frame){ FRAME_TAKEN, transfer->remote_id, 0 }, NULL, 0);
}

static void ask(struct transfer *transfer)
{
	struct frame frame = { frame_control(FRAME_ASK, sizeof(transfer->id)), transfer->remote_id,
			       transfer->len };

	transfer->stage = STAGE_ASKING;
	output_frame(transfer, frame, &transfer->id, sizeof(transfer->id));
}

bool rendezvous_accept(const struct envelope *envelope, const void *payload,
		       struct receive *receive)
{
	struct peer *peer = envelope->peer;
	struct transfer *transfer = transfer_new(peer, STAGE_TO_COPY);
	size_t window_len = frame_len(envelope->control) - sizeof(struct offer);
	struct offer offer;

	if (!transfer)
		return false;
	if (!transfer_take_id(transfer)) {
		transfer_free(transfer);
		return false;
	}
	memcpy(&offer, payload, sizeof(offer));
	transfer->remote_id = offer.id;
	transfer->len = receive ? weft_min(receive->len, envelope->len) : 0;
	transfer->recv.receive = receive;
	transfer->recv.envelope = *envelope;
	if (!transfer->len) {
		say_taken(transfer);
	} else if (envelope->control & FRAME_HAS_WINDOW && peer->link->memory) {
		memcpy(transfer->head, (const char *)payload + sizeof(offer), window_len);
		transfer->link_copy = (struct weft_copy){ .iov = receive->iov,
							  .iov_count = receive->iov_count,
							  .len = transfer->len,
							  .rkey = transfer->head,
							  .rkey_len = window_len,
							  .id = offer.id };
		weft_list_append(&peer->copies, &transfer->node);
	} else {
		ask(transfer);
	}
	peer_schedule(peer);
	return true;
}

void rendezvous_on_offer(struct peer *peer, struct frame frame, const void *payload)
{
	size_t len = frame_len(frame.control);
	struct envelope envelope = envelope_of(peer, frame, 0);
	struct receive *receive;

	if (len < sizeof(struct offer) || len > sizeof(struct offer) + WEFT_RKEY_MAX) {
		peer_violates(peer, "an offer's length is wrong");
		return;
	}
	memcpy(&envelope.len, (const char *)payload + offsetof(struct offer, len),
	       sizeof(envelope.len));
	receive = recv_take(&envelope);
	if (!receive) {
		store_add(&envelope, payload);
	} else if (!rendezvous_accept(&envelope, payload, receive)) {
		recv_end(receive, &envelope, &(struct weft_error){ .err = FI_ENOMEM });
		peer_fail(peer, FI_ENOMEM, "no memory to take its offer");
	}
	tally_message(peer->route->received, TRAFFIC_RENDEZVOUS, frame.control, envelope.len);
	flow_charge(peer, len);
	flow_consider_growth(peer, envelope.len);
}

void rendezvous_start_copies(struct peer *peer)
{
	while (!weft_list_empty(&peer->copies)) {
		struct transfer *transfer = transfer_of(weft_list_pop(&peer->copies));

		if (transfer->stage == STAGE_DIRECT) {
			direct_resume(transfer);
			continue;
		}
		if (!transfer->recv.receive) {
			say_taken(transfer);
			continue;
		}
		if (peer->link->memory->copy(peer->channel, &transfer->link_copy)) {
			ask(transfer);
			continue;
		}
		transfer->stage = STAGE_COPYING;
		transfer_trace(transfer, NULL);
		weft_list_append(&peer->waiting, &transfer->node);
	}
}

void upper_copied(struct weft_channel *channel, struct weft_copy *copy, int err)
{
	struct transfer *transfer = weft_container_of(copy, struct transfer, link_copy);
	struct peer *peer = channel->owner;

	if (transfer->stage == STAGE_DIRECT) {
		direct_on_copied(transfer, err);
		return;
	}
	if (transfer->stage == STAGE_ACCESSING) {
		place_on_copied(transfer, err);
		return;
	}
	weft_list_unlink(&transfer->node);
	if (err) {
		ask(transfer);
	} else {
		tally_add(&peer->route->copied, transfer->len);
		say_taken(transfer);
	}
	peer_schedule(peer);
}

void rendezvous_on_data(struct peer *peer, struct frame frame)
{
	struct transfer *transfer = transfer_find(peer, frame.word0, STAGE_ASKED);
	size_t len = frame_len(frame.control);

	if (!transfer) /* A long result comes in the same way. */
		transfer = transfer_find(peer, frame.word0, STAGE_AWAITING);
	if (!transfer || !len || frame.word1 != transfer->offset ||
	    len > transfer->len - transfer->offset) {
		peer_violates(peer, "it sent data that was not asked for");
		return;
	}
	peer->sink.transfer = transfer;
	if (transfer->stage == STAGE_AWAITING)
		input_begin_sink(peer, transfer->send.iov, transfer->send.iov_count,
				 transfer->offset);
	else if (transfer->recv.receive)
		input_begin_sink(peer, transfer->recv.receive->iov,
				 transfer->recv.receive->iov_count, transfer->offset);
	else
		input_begin_sink(peer, NULL, 0, 0);
}

void rendezvous_on_piece(struct transfer *transfer, size_t len)
{
	transfer->offset += len;
	if (transfer->offset < transfer->len)
		return;
	weft_list_unlink(&transfer->node);
	transfer_end(transfer, NULL);
}
