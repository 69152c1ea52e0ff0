/* SPDX-License-Identifier: BSD-2-Clause */
/* The receiver's side of the eager protocol. A message is one frame, and is placed as it arrives.
 */
#include "src/engine/msg/recv.h"
#include "util/queue/cq.h"

static void account(const struct envelope *envelope)
{
	struct wire *wire = &envelope->peer->wire;

	count_received(wire, TRAFFIC_EAGER, envelope->control, envelope->len);
	credit_charge(wire, envelope->len);
}

void eager_on_message(struct wire *wire, const struct frame *frame, const void *payload)
{
	struct envelope envelope = envelope_of(peer_of(wire), frame, frame_len(frame->control));
	struct receive *receive;

	if (!frame_unseal(frame->control, payload, &envelope.len))
		return;
	receive = receive_take(&envelope);
	if (receive) {
		copy_to_user(receive->iov, receive->iov_count, 0, payload, envelope.len);
		receive_end(receive, &envelope, NULL);
	} else {
		unexpected_add(&envelope, payload);
	}
	account(&envelope);
	wire_acknowledge_if_asked(wire, frame->control);
}

/* Forget the arriving message, and end any receive that has it. Return whether one did. */
static bool end_arrival(struct msg_peer *state, const struct weft_error *error)
{
	struct receive *receive = state->arriving.receive;

	state->arriving.receive = NULL;
	state->arriving.unexpected = NULL;
	if (receive)
		receive_end(receive, &state->arriving.envelope, error);
	return receive;
}

static void on_arrived(struct wire *wire, void *owner, size_t len)
{
	struct msg_peer *state = owner;

	if (wire->sink.is_void && state->arriving.unexpected)
		unexpected_cancel(state->arriving.unexpected);
	if (wire->sink.is_void && state->arriving.receive) {
		receive_end_cancelled(state->arriving.receive, &state->arriving.envelope);
		state->arriving.receive = NULL;
	}
	end_arrival(state, NULL);
}

/* Have the arriving message go to @receive from @offset on, or with NULL nowhere. */
static void sink_into(struct peer *peer, struct receive *receive, size_t offset)
{
	peer->msg->arriving.unexpected = NULL;
	peer->msg->arriving.receive = receive;
	input_set_sink(&peer->wire, receive ? receive->iov : NULL, receive ? receive->iov_count : 0,
		       offset, on_arrived, peer->msg);
}

void eager_on_head(struct wire *wire, const struct frame *frame)
{
	struct msg_peer *state = peer_of(wire)->msg;
	struct envelope *envelope = &state->arriving.envelope;
	struct receive *receive;

	*envelope = envelope_of(peer_of(wire), frame, frame_data_len(frame->control));
	if (wire->credit.theirs < (int64_t)envelope->len) {
		wire_violation(wire, "it sent more than its credit");
		return;
	}
	receive = receive_take(envelope);
	if (receive) {
		sink_into(peer_of(wire), receive, 0);
	} else if ((state->arriving.unexpected = unexpected_add(envelope, NULL))) {
		state->arriving.room =
			(struct iovec){ state->arriving.unexpected->payload, envelope->len };
		input_set_sink(wire, &state->arriving.room, 1, 0, on_arrived, state);
	}
	account(envelope);
}

void eager_take(struct unexpected *unexpected, struct receive *receive)
{
	struct peer *peer = unexpected->envelope.peer;
	bool arriving = peer->msg->arriving.unexpected == unexpected;
	size_t len = arriving ? peer->wire.sink.offset : unexpected->envelope.len;

	if (receive)
		copy_to_user(receive->iov, receive->iov_count, 0, unexpected->payload, len);
	if (arriving)
		sink_into(peer, receive, len);
	else if (receive)
		receive_end(receive, &unexpected->envelope, NULL);
}

bool eager_cut_short(struct peer *peer, const struct weft_error *error)
{
	/* An unexpected message keeps its place, so that whoever wants it learns of the loss. */
	if (peer->msg->arriving.unexpected)
		peer->msg->arriving.unexpected->envelope.connection = 0;
	return end_arrival(peer->msg, error);
}

void eager_detach(struct peer *peer, const struct weft_portal *portal)
{
	struct msg_peer *state = peer->msg;

	if (!state->arriving.receive || state->arriving.envelope.rx->context.portal != portal)
		return;
	end_arrival(state, &(struct weft_error){ .err = FI_ECANCELED });
	sink_into(peer, NULL, 0);
}

/* Tell whether the allocator or flow control has work to do. */
static WEFT_INLINE bool would_call(const struct peer *peer, struct match_queues *queues, size_t len)
{
	return !receive_pool(queues, 1)->room ||
	       peer->wire.credit.theirs - credit_cost(len) < peer->wire.credit.refill_below;
}

/*
 * The fast path: a plain message for a posted buffer that holds it. With @calls_nothing it takes
 * only what needs no call before the copy, which spares it a stack frame.
 */
static WEFT_INLINE bool receive_plain(struct peer *peer, struct frame frame, const void *payload,
				      size_t len, bool calls_nothing)
{
	/* With a shared receive context these are empty, so it saves following a pointer. */
	struct match_queues *queues = &msg_rx_of(peer->rx)->own;
	struct match_queue *posted = frame.control & FRAME_TAGGED ? &queues->posted[1] :
								    &queues->posted[0];
	struct match_entry *entry =
		calls_nothing ? match_walk_receives(posted, frame.word0, peer->match_id) :
				match_find_receive(posted, frame.word0, peer->match_id);
	fi_addr_t source = FI_ADDR_NOTAVAIL;
	struct weft_completion *completion;
	struct receive *receive;
	void *buf;

	if (weft_unlikely(!entry))
		return false;
	receive = receive_of(entry);
	if (weft_unlikely(len >= receive->plain_limit ||
			  (calls_nothing && would_call(peer, queues, len))))
		return false;
	if (calls_nothing && peer_ep(peer)->shows_source) {
		source = peer->identity->index;
		if (weft_unlikely(source == FI_ADDR_NOTAVAIL || !peer_ep(peer)->trusts_indices))
			return false;
	}
	completion = weft_cq_append(peer->rx->portal->fast_rx_cq);
	if (weft_unlikely(!completion))
		return false;
	WEFT_PROBE(match, frame.word0, len, 0);
	WEFT_PROBE(complete, receive->flags, receive->context, 0);
	/* Given a whole structure, gcc may clear it first with a slow string instruction. */
	completion->entry.op_context = receive->context;
	completion->entry.flags = (receive->flags & WEFT_SHOWN_FLAGS) | cq_data_flag(frame.control);
	completion->entry.len = len;
	completion->entry.buf = NULL;
	completion->entry.data = frame.word1;
	completion->entry.tag = frame.word0;
	buf = receive->iov[0].iov_base;
	if (calls_nothing) {
		completion->source = source;
		weft_list_unlink(&entry->node);
		if (receive->source)
			receive->source->directed--;
		weft_pool_keep(receive_pool(queues, 1), receive);
		peer->wire.credit.theirs -= credit_cost(len);
	} else {
		completion->source = peer_source(peer);
		receive_dequeue(posted, receive);
		weft_pool_put(receive_pool(queues, 1), receive);
		credit_charge(&peer->wire, len);
	}
	count_received(&peer->wire, TRAFFIC_EAGER, frame.control, len);
	copy_to_user(&(struct iovec){ buf, len }, 1, 0, payload, len);
	return true;
}

static WEFT_NOINLINE void deliver_plain(struct wire *wire, uint32_t control, uint64_t tag,
					uint64_t data, const void *payload, size_t len)
{
	if (!receive_plain(peer_of(wire), (struct frame){ control, tag, data }, payload, len,
			   false))
		eager_on_message(wire, &(struct frame){ control, tag, data }, payload);
}

void deliver_eager_or_dispatch(struct weft_channel *channel, uint32_t control, uint64_t word0,
			       uint64_t word1, const void *payload, size_t len)
{
	struct wire *wire = channel->owner;
	bool is_plain = (control & ~(FRAME_TAGGED | FRAME_HAS_CQ_DATA)) ==
			(len << FRAME_LEN_SHIFT | FRAME_MESSAGE);

	if (weft_unlikely(!is_plain || wire->phase != WIRE_OPEN || wire->sink.left))
		input_dispatch(wire->channel, control, word0, word1, payload, len);
	else if (!receive_plain(peer_of(wire), (struct frame){ control, word0, word1 }, payload,
				len, true))
		deliver_plain(wire, control, word0, word1, payload, len);
}
