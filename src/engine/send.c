/* SPDX-License-Identifier: BSD-2-Clause */
/* Sends: accepting them, choosing their protocol, and the rules for injects. */
#include "src/engine/engine.h"

/* A longer frame is worth a write of its own. */
#define GATHER_LEN_MAX 4096
#define GATHER_COUNT_MAX 64

static struct transfer *send_new(struct peer *peer, const struct weft_op *op)
{
	struct transfer *transfer = transfer_new(peer, STAGE_QUEUED);

	if (!transfer)
		return NULL;
	transfer->len = op->len;
	transfer->send.flags = op->flags;
	transfer->send.tag = op->tag;
	transfer->send.data = op->data;
	transfer->send.context = op->context;
	transfer->send.iov_count = op->iov_count;
	weft_copy(transfer->send.iov, op->iov, op->iov_count * sizeof(*op->iov));
	return transfer;
}

static struct frame message_frame(const struct transfer *transfer, uint32_t flags, size_t len)
{
	flags |= FRAME_MESSAGE | frame_flags_of(transfer->send.flags);
	if (send_needs_ack(transfer->peer, transfer->send.flags))
		flags |= FRAME_WANTS_ACK;
	return (struct frame){ frame_control(flags, len), transfer->send.tag, transfer->send.data };
}

static void count_eager(struct peer *peer, size_t len)
{
	flow_spend(peer, len);
	tally_add(&peer->route->sent[PROTOCOL_EAGER], len);
}

bool send_begin(struct transfer *transfer)
{
	struct peer *peer = transfer->peer;
	size_t len = transfer->len;
	bool eager = len <= peer->eager_limit && !(transfer->send.flags & FI_MATCH_COMPLETE);
	/* The kernel takes one buffer faster than two, so a short message moves into the head. */
	size_t inlined =
		!peer->link->send && len <= sizeof(transfer->head) - FRAME_HEAD_SIZE ? len : 0;

	if (!flow_allows(peer, eager ? len : sizeof(struct offer) + WEFT_WINDOW_MAX))
		return false;
	weft_list_unlink(&transfer->node);
	peer->send_count--;
	if (!eager) {
		rendezvous_offer(transfer);
		return true;
	}
	transfer->stage = STAGE_EAGER;
	weft_iov_gather(transfer->head + FRAME_HEAD_SIZE, transfer->send.iov,
			transfer->send.iov_count, 0, inlined);
	output_frame(transfer, message_frame(transfer, 0, len), NULL, inlined);
	count_eager(peer, len);
	return true;
}

/*
 * A stream may take only part of an inject, and the rest would then wait for a call that may never
 * come. So the frame ends in a seal. If it is cut short, the caller is told to try again, and the
 * frame is finished with zeros, which void it.
 */
static bool write_sealed(struct transfer *transfer, uint8_t *bytes)
{
	static const uint8_t zeros[FRAME_WHOLE_MAX];
	struct peer *peer = transfer->peer;
	struct frame frame = message_frame(transfer, FRAME_SEALED, transfer->len + 1);
	struct iovec iov = { bytes, FRAME_HEAD_SIZE + transfer->len + 1 };
	size_t taken;

	frame_pack(bytes, frame);
	bytes[iov.iov_len - 1] = 1;
	taken = peer->link->write(peer->channel, &iov, 1);
	if (taken == iov.iov_len)
		return true;
	if (taken) {
		transfer->stage = STAGE_CONTROL;
		transfer->send.iov[0] = (struct iovec){ (void *)zeros, sizeof(zeros) };
		transfer->send.iov_count = 1;
		output_frame(transfer, frame, NULL, 0);
		peer->wire_offset = taken;
	}
	return false;
}

/* Hand an inject to the link whole, or not at all. This disposes of the transfer. */
static bool inject_now(struct transfer *transfer)
{
	uint8_t bytes[FRAME_HEAD_SIZE + FRAME_WHOLE_MAX], *payload = bytes + FRAME_HEAD_SIZE;
	struct peer *peer = transfer->peer;
	struct frame frame = message_frame(transfer, 0, transfer->len);

	weft_iov_gather(payload, transfer->send.iov, transfer->send.iov_count, 0, transfer->len);
	if (peer->link->send)
		peer->blocked = !peer->link->send(peer->channel, frame.control, frame.word0,
						  frame.word1, payload, transfer->len);
	else
		peer->blocked = !write_sealed(transfer, bytes);
	if (peer->blocked) {
		peer->quick_limit = 0;
		if (transfer->stage == STAGE_QUEUED)
			transfer_free(transfer);
		return false;
	}
	count_eager(peer, transfer->len);
	transfer->stage = STAGE_SENT;
	if (frame.control & FRAME_WANTS_ACK)
		weft_list_append(&peer->unacked, &transfer->node);
	else
		transfer_end(transfer, NULL);
	return true;
}

static int take_unreported(struct peer *peer)
{
	int err = peer->unreported;

	peer->unreported = 0;
	peer_schedule(peer);
	return -err;
}

static int try_inject(struct peer *peer, const struct weft_op *op)
{
	struct transfer *transfer;

	if (peer->unreported)
		return take_unreported(peer);
	if (peer->state != PEER_CONNECTED) {
		peer->inject_waits = true;
		connect_start(peer);
	}
	if (peer->state != PEER_CONNECTED)
		return -FI_EAGAIN;
	peer->bulk_must_yield = true;
	if (!weft_list_empty(&peer->sends) || !weft_list_empty(&peer->wire))
		output_flush(peer);
	if (peer->blocked || !weft_list_empty(&peer->sends) || !flow_allows(peer, op->len))
		return -FI_EAGAIN;
	transfer = send_new(peer, op);
	if (!transfer)
		return -FI_ENOMEM;
	peer->bulk_must_yield = !inject_now(transfer);
	return peer->bulk_must_yield ? -FI_EAGAIN : 0;
}

/* The buffer of a send that waits for its match may be wanted back at once. */
static bool keep_copy(struct transfer *transfer)
{
	void *bounce = malloc(transfer->len + 1);

	if (!bounce)
		return false;
	weft_iov_gather(bounce, transfer->send.iov, transfer->send.iov_count, 0, transfer->len);
	transfer->send.bounce = bounce;
	transfer->send.iov[0] = (struct iovec){ bounce, transfer->len };
	transfer->send.iov_count = 1;
	return true;
}

/* A send that owes an entry may wait for the progress call that the entry will need. */
static bool may_gather(const struct peer *peer, const struct weft_op *op)
{
	bool short_frame = op->len <= GATHER_LEN_MAX || op->len > peer->eager_limit; /* An offer. */

	return peer->link->gather && short_frame && op->flags & FI_COMPLETION &&
	       peer->send_count < GATHER_COUNT_MAX &&
	       (op->flags & FI_MORE || peer->burst == peer->engine->progress_calls);
}

static int try_queue(struct peer *peer, const struct weft_op *op)
{
	struct transfer *transfer;

	if (peer->unreported && peer->state == PEER_CONNECTED)
		return take_unreported(peer);
	if (peer->send_count >= BACKLOG_MAX)
		return -FI_EAGAIN;
	transfer = send_new(peer, op);
	if (!transfer)
		return -FI_ENOMEM;
	if (op->flags & FI_INJECT && !keep_copy(transfer)) {
		transfer_free(transfer);
		return -FI_ENOMEM;
	}
	weft_list_append(&peer->sends, &transfer->node);
	peer->send_count++;
	peer->quick_limit = 0;
	peer->unreported = 0;
	connect_start(peer);
	if (peer->state == PEER_CONNECTED && may_gather(peer, op))
		peer_schedule(peer);
	else if (peer->state == PEER_CONNECTED)
		output_flush(peer);
	peer->burst = peer->engine->progress_calls;
	return 0;
}

int send_post(void *impl, const struct weft_op *op)
{
	bool inject = (op->flags & (FI_INJECT | FI_MATCH_COMPLETE)) == FI_INJECT;
	struct engine *engine = impl;
	struct peer *peer;
	int ret = peer_at(engine, op->addr, &peer);

	if (ret)
		return ret;
	ret = inject ? try_inject(peer, op) : try_queue(peer, op);
	if (ret != -FI_EAGAIN)
		return ret;
	/* Callers spin on -FI_EAGAIN, and not all of them make progress in between. */
	weft_ep_progress_locked(engine->ep);
	ret = inject ? try_inject(peer, op) : try_queue(peer, op);
	engine->retries += ret == -FI_EAGAIN;
	return ret;
}
