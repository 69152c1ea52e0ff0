/* SPDX-License-Identifier: BSD-2-Clause */
/* Sends and accesses: accepting them, when they may begin, and the rules for injects. */
#include "src/engine/engine.h"

/* So much is worth a write. */
#define GATHER_BYTES_MAX 65536
#define GATHER_COUNT_MAX 64

/* One copy beats two that overlap, once there are several messages to share out. */
static bool is_long_in_burst(const struct peer *peer, const struct weft_op *op)
{
	return peer->link && peer->link->burst_max && op->len > peer->link->burst_max &&
	       peer->burst == peer->engine->progress_calls && !peer->streams_offers;
}

static struct transfer *send_new(struct peer *peer, const struct weft_op *op)
{
	struct transfer *transfer = transfer_new(peer, STAGE_QUEUED);

	if (!transfer)
		return NULL;
	send_init(transfer, op);
	transfer->send.must_offer = op->flags & FI_MATCH_COMPLETE || is_long_in_burst(peer, op);
	weft_copy(transfer->send.iov, op->iov, op->iov_count * sizeof(*op->iov));
	if (!op->access || access_prepare(transfer, op))
		return transfer;
	transfer_free(transfer);
	return NULL;
}

static bool is_access(const struct transfer *transfer)
{
	return transfer->send.body_len;
}

/* The one frame of an eager message or a short access, with @len bytes of payload. */
static struct frame whole_frame(const struct transfer *transfer, uint32_t flags, size_t len)
{
	flags |= frame_flags_of(transfer->send.flags);
	if (is_access(transfer))
		flags |= FRAME_ACCESS;
	else if (send_needs_ack(transfer->peer, transfer->send.flags))
		flags |= FRAME_MESSAGE | FRAME_WANTS_ACK;
	else
		flags |= FRAME_MESSAGE;
	return (struct frame){ frame_control(flags, len), transfer->send.word0,
			       transfer->send.word1 };
}

static void count_eager(const struct transfer *transfer)
{
	flow_spend(transfer->peer, transfer->len);
	tally_message(transfer->peer->route->sent, TRAFFIC_EAGER,
		      frame_flags_of(transfer->send.flags), transfer->len);
}

/* Tell whether fences, orders and flow control let a transfer go, if it is to have @len bytes. */
static bool may_begin(const struct transfer *transfer, size_t len)
{
	const struct peer *peer = transfer->peer;

	if ((transfer->send.flags & FI_FENCE && peer->under_way) ||
	    (peer->holding_back && !transfer->send.holds_back))
		return false;
	if (is_access(transfer)) {
		if (peer->access_load + transfer->send.load > ACCESS_WINDOW)
			return false;
		if (!(transfer->send.flags & FI_REMOTE_CQ_DATA))
			return true;
		len = 0;
	}
	if (flow_allows(peer, len))
		return true;
	flow_tell_blocked(transfer, len);
	return false;
}

bool send_steer(struct peer *peer, size_t rx_index)
{
	if (weft_likely(peer->steered == rx_index))
		return true;
	if (!output_control(peer, (struct frame){ FRAME_STEER, rx_index, 0 }, NULL))
		return false;
	peer->steered = rx_index;
	return true;
}

static WEFT_COLD void fail_for_context(struct transfer *transfer)
{
	char cause[WEFT_ERR_DATA_MAX];

	peer_explain(transfer->peer, FI_EINVAL, "it has no receive context of that number", cause);
	transfer_end(transfer, &(struct weft_error){ .err = FI_EINVAL, .cause = cause });
}

static void begin_eager(struct transfer *transfer)
{
	size_t len = transfer->len;
	/* The kernel takes one buffer faster than two, so a short message moves into the head. */
	size_t inlined = !transfer->peer->link->frames && len <= BODY_MAX ? len : 0;

	transfer->stage = STAGE_EAGER;
	weft_iov_gather(transfer->head + FRAME_HEAD_SIZE, transfer->data, transfer->data_count, 0,
			inlined);
	output_frame(transfer, whole_frame(transfer, 0, len), NULL, inlined);
	count_eager(transfer);
}

static bool begin_access(struct transfer *transfer)
{
	struct peer *peer = transfer->peer;
	int ret = link_lends(peer->link) ? direct_start(transfer, true) : -FI_ENOSYS;

	if (ret == -FI_EAGAIN)
		return false;
	peer->send_count--;
	if (ret == -FI_ENOSYS) {
		access_open(transfer);
		return access_next_frames(transfer);
	}
	weft_list_unlink(&transfer->node);
	direct_open(transfer, ret);
	return true;
}

bool send_begin(struct transfer *transfer)
{
	struct peer *peer = transfer->peer;
	bool eager = transfer->len <= peer->eager_limit && !transfer->send.must_offer;
	bool lost = transfer->send.rx_index >= peer->contexts;

	if (transfer->stage == STAGE_ACCESSING)
		return access_next_frames(transfer);
	if (!lost && (!may_begin(transfer, eager ? transfer->len : BODY_MAX) ||
		      !send_steer(peer, transfer->send.rx_index)))
		return false;
	if (!lost && is_access(transfer))
		return begin_access(transfer);
	peer->send_count--;
	weft_list_unlink(&transfer->node);
	peer->under_way += !lost;
	if (lost) {
		fail_for_context(transfer);
	} else if (eager) {
		begin_eager(transfer);
	} else {
		transfer->stage = STAGE_OFFERING;
		rendezvous_offer(transfer);
	}
	return true;
}

/*
 * A stream may take only part of an inject, and the rest would then wait for a call that may never
 * come. So the frame ends in a seal. If it is cut short, the caller is told to try again, and the
 * frame is finished with zeros, which void it.
 */
static bool write_sealed(struct transfer *transfer, uint8_t *bytes, size_t len)
{
	static const uint8_t zeros[FRAME_WHOLE_MAX];
	static const struct iovec all_zeros = { (void *)zeros, sizeof(zeros) };
	struct peer *peer = transfer->peer;
	struct frame frame = whole_frame(transfer, FRAME_SEALED, len + 1);
	struct iovec iov = { bytes, FRAME_HEAD_SIZE + len + 1 };
	size_t taken;

	frame_pack(bytes, frame);
	bytes[iov.iov_len - 1] = 1;
	peer->channel->message_len = transfer->len;
	peer->channel->awaited = transfer->send.flags & FI_COMPLETION;
	taken = peer->link->write(peer->channel, &iov, 1);
	peer->channel->awaited = false;
	peer->channel->expendable = taken == iov.iov_len ? 0 : peer->channel->expendable + taken;
	if (taken == iov.iov_len)
		return true;
	if (taken) {
		transfer->stage = STAGE_CONTROL;
		transfer->data = &all_zeros;
		transfer->data_count = 1;
		output_frame(transfer, frame, NULL, 0);
		peer->wire_offset = taken;
	}
	return false;
}

/* Hand an inject to the link whole, or not at all. This disposes of the transfer. */
static bool inject_now(struct transfer *transfer)
{
	uint8_t bytes[FRAME_HEAD_SIZE + FRAME_WHOLE_MAX], *payload = bytes + FRAME_HEAD_SIZE;
	size_t body_len = transfer->send.body_len, len = body_len + transfer->len;
	struct frame frame = whole_frame(transfer, 0, len);
	struct peer *peer = transfer->peer;

	weft_copy(payload, transfer->head + FRAME_HEAD_SIZE, body_len);
	weft_iov_gather(payload + body_len, transfer->data, transfer->data_count, 0, transfer->len);
	if (peer->link->frames)
		peer->blocked = !peer->link->frames->send(peer->channel, frame.control, frame.word0,
							  frame.word1, payload, len);
	else
		peer->blocked = !write_sealed(transfer, bytes, len);
	if (peer->blocked) {
		peer->quick_limit = 0;
		if (transfer->stage == STAGE_QUEUED)
			transfer_free(transfer);
		return false;
	}
	if (is_access(transfer)) {
		access_open(transfer);
	} else {
		peer->under_way++;
		count_eager(transfer);
	}
	transfer->stage = STAGE_SENT;
	if (is_access(transfer) || frame.control & FRAME_WANTS_ACK)
		weft_list_append(&peer->unacked, &transfer->node);
	else if (transfer->send.flags & FI_COMPLETION &&
		 peer->channel->settled != peer->channel->taken)
		output_await_settling(transfer);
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

/* Return whether all that must go before an inject has gone. */
static bool clear_the_way(struct peer *peer, size_t rx_index)
{
	for (int step = 0; step < 2; step++) {
		if (step && !send_steer(peer, rx_index))
			return false;
		peer->bulk_must_yield = true;
		if (!weft_list_empty(&peer->sends) || !weft_list_empty(&peer->wire))
			output_flush(peer);
		if (peer->blocked || !weft_list_empty(&peer->sends))
			return false;
	}
	return true;
}

/* A send that has to wait may want its buffer back at once. */
static bool keep_copy(struct transfer *transfer, const struct weft_op *op)
{
	void *copy;

	if (!transfer->len || transfer->copy.iov_base)
		return true;
	copy = transfer_own_data(transfer, op->len);
	if (copy)
		weft_iov_gather(copy, op->iov, op->iov_count, 0, op->len);
	return copy;
}

/* Unless it returns -FI_ENOSYS, this disposes of the transfer. */
static int inject_directly(struct transfer *transfer, const struct weft_op *op)
{
	struct peer *peer = transfer->peer;
	int ret = keep_copy(transfer, op) ? direct_start(transfer, false) : -FI_ENOMEM;

	if (!ret || ret == -FI_EOPNOTSUPP) {
		direct_open(transfer, ret);
		return 0;
	}
	output_flush(peer); /* A question about the key may wait on the wire. */
	if (ret == -FI_ENOSYS && (peer->blocked || !may_begin(transfer, op->len)))
		ret = -FI_EAGAIN;
	if (ret != -FI_ENOSYS)
		transfer_free(transfer);
	return ret;
}

static int try_inject(struct peer *peer, const struct weft_op *op)
{
	struct transfer *transfer;
	int ret;

	if (peer->state != PEER_CONNECTED && !peer->unreported) {
		peer->inject_waits = true;
		connect_start(peer);
	}
	if (peer->unreported)
		return take_unreported(peer);
	if (peer->state != PEER_CONNECTED)
		return -FI_EAGAIN;
	if (op->rx_index >= peer->contexts)
		return weft_refuse(&peer->engine->ep->data_log, FI_EINVAL,
				   "the peer has no receive context %zu", op->rx_index);
	if (!clear_the_way(peer, op->rx_index))
		return -FI_EAGAIN;
	transfer = send_new(peer, op);
	if (!transfer)
		return -FI_ENOMEM;
	if (!may_begin(transfer, op->len)) {
		transfer_free(transfer);
		return -FI_EAGAIN;
	}
	if (op->access && link_lends(peer->link) &&
	    (ret = inject_directly(transfer, op)) != -FI_ENOSYS)
		return ret;
	peer->bulk_must_yield = !inject_now(transfer);
	return peer->bulk_must_yield ? -FI_EAGAIN : 0;
}

/* A send that owes an entry may wait for the progress call that the entry will need. */
static bool may_gather(const struct peer *peer, const struct weft_op *op)
{
	bool only_asks = op->access ? op->flags & FI_READ : op->len > peer->eager_limit;
	bool has_room = only_asks || op->len * peer->send_count < GATHER_BYTES_MAX;

	return peer->link->gather && has_room && op->flags & FI_COMPLETION &&
	       peer->send_count < GATHER_COUNT_MAX &&
	       (op->flags & FI_MORE || peer->burst == peer->engine->progress_calls);
}

static int try_queue(struct peer *peer, const struct weft_op *op)
{
	struct transfer *transfer;

	if (peer->unreported && peer->state == PEER_CONNECTED)
		return take_unreported(peer);
	if (peer->send_count >= BACKLOG_MAX && !(op->flags & WEFT_OP_FIRED))
		return -FI_EAGAIN;
	transfer = send_new(peer, op);
	if (!transfer)
		return -FI_ENOMEM;
	if (op->flags & FI_INJECT && !keep_copy(transfer, op)) {
		transfer_free(transfer);
		return -FI_ENOMEM;
	}
	transfer_trace(transfer, NULL);
	weft_list_append(&peer->sends, &transfer->node);
	peer->send_count++;
	peer->quick_limit = 0;
	peer->unreported = 0;
	connect_start(peer);
	if (peer->state == PEER_CONNECTED && may_gather(peer, op)) {
		peer_schedule(peer);
	} else {
		if (peer->state == PEER_CONNECTED)
			output_flush(peer);
		peer->engine->postponed += peer->send_count || peer->blocked;
	}
	peer->burst = peer->engine->progress_calls;
	return 0;
}

static int try_post(struct peer *peer, const struct weft_op *op)
{
	const uint64_t must_wait = FI_MATCH_COMPLETE | FI_READ | WEFT_OP_FIRED;

	/* A connected endpoint's peer has no name, and is never dialled for a send. */
	if (!peer || (!peer->named && peer->state != PEER_CONNECTED))
		return weft_refuse(&op->portal->ep->data_log, FI_ENOTCONN,
				   "the endpoint is not connected");
	return (op->flags & (FI_INJECT | must_wait)) == FI_INJECT ? try_inject(peer, op) :
								    try_queue(peer, op);
}

static WEFT_NOINLINE int post_in_turn(struct engine *engine, const struct weft_op *op)
{
	struct peer *peer;
	int ret = 0;

	if (engine->stations)
		ret = peer_at(engine, op->addr, &peer);
	else
		peer = ((struct station *)op->portal->state)->peer;
	if (ret || (ret = try_post(peer, op)) != -FI_EAGAIN)
		return ret;
	/* Callers spin on -FI_EAGAIN, and not all of them make progress in between. */
	peer->users++;
	weft_worker_progress_locked(&engine->ep->worker);
	ret = try_post(peer, op);
	peer_release(peer);
	engine->retries += ret == -FI_EAGAIN;
	return ret;
}

int send_post(void *impl, const struct weft_op *op)
{
	struct engine *engine = impl;
	struct peer *peer = op->access && engine->trusts_indices ? peer_known_at(engine, op->addr) :
								   NULL;

	return peer && access_try_at_once(peer, op) ? 0 : post_in_turn(engine, op);
}
