/* SPDX-License-Identifier: BSD-2-Clause */
/* The tables through which links, wires and connections reach the layers above them. */
#include "src/engine/engine.h"
#include "src/engine/process.h"

atomic_bool weft_engine_has_connected;

static void on_ready(struct weft_channel *channel)
{
	struct wire *wire = channel->owner;

	wire->out.blocked = false;
	wire_schedule(wire);
}

static void on_copied(struct weft_channel *channel, struct weft_copy *copy, int err)
{
	struct request *request = weft_container_of(copy, struct request_copy, copy)->request;

	request->wire->ep->steps++;
	wire_schedule(channel->owner);
	request->kind->copied(request, err);
}

static bool is_needed(struct weft_channel *channel)
{
	const struct wire *wire = channel->owner;
	const struct weft_list *starved = &wire->credit.starved;
	const struct peer *peer = peer_of(wire);

	/* If a starved peer is dead, its messages give way to those of the other starved ones. */
	return starved->next != starved->prev || conn_state(peer) == CONN_CONNECTING ||
	       conn_state(peer) == CONN_CANDIDATE || conn_state(peer) == CONN_CLOSING ||
	       peer_is_awaited(peer) || rma_is_arriving(peer) || wire->requests.under_way ||
	       wire->requests.queued_count || wire->sink.left || wire->out.blocked ||
	       !weft_list_empty(&wire->requests.waiting);
}

const struct weft_upper_ops engine_upper_ops = {
	.accept = conn_accept,
	.feed = input_feed,
	.deliver = deliver_eager_or_dispatch,
	.sink = input_sink,
	.sunk = input_sunk,
	.ready = on_ready,
	.down = conn_on_down,
	.is_needed = is_needed,
	.copied = on_copied,
	.exposed = rndv_exposed,
};

const struct wire_handlers engine_wire_handlers = {
	.on_frame = {
		[FRAME_MESSAGE] = eager_on_message,
		[FRAME_RTS] = rndv_on_rts,
		[FRAME_CTS] = rndv_on_cts,
		[FRAME_DATA] = input_through_sink,
		[FRAME_FIN] = rndv_on_fin,
		[FRAME_ACK] = operation_on_ack,
		[FRAME_CREDIT] = credit_on_credit,
		[FRAME_RX_CONTEXT] = msg_on_rx_context,
		[FRAME_RMA] = rma_fast_on_rma,
		[FRAME_RMA_DATA] = input_through_sink,
		[FRAME_RESULT] = framed_on_result,
		[FRAME_RKEY] = zcopy_on_rkey,
		[FRAME_RMA_FIN] = expose_on_fin,
		[FRAME_RKEY_REQUEST] = expose_on_rkey_request,
		[FRAME_BLOCKED] = credit_on_blocked,
		[FRAME_GOODBYE] = conn_on_goodbye,
		[FRAME_CANCEL] = rndv_on_cancel,
		[FRAME_TICKETS] = ticket_on_keys,
		[FRAME_RECEIPT] = resend_on_receipt,
		[FRAME_PARK] = park_on_frame,
		[FRAME_PATHS] = paths_on_list,
	},
	.on_head = {
		[FRAME_MESSAGE] = eager_on_head,
		[FRAME_DATA] = input_on_data,
		[FRAME_RMA_DATA] = target_on_data,
	},
	.on_handshake = conn_on_handshake,
	.refill = msg_refill,
	.explain = peer_explain,
};

/* A peer and each protocol's state for it are one allocation. */
struct whole_peer {
	struct peer peer;
	struct rma_peer rma;
	struct msg_peer msg;
};

const size_t engine_peer_size = sizeof(struct whole_peer);

static struct peer *alloc_peer(void)
{
	struct whole_peer *whole = calloc(1, sizeof(*whole));

	if (!whole)
		return NULL;
	whole->peer.msg = &whole->msg;
	whole->peer.rma = &whole->rma;
	rma_peer_init(&whole->rma);
	return &whole->peer;
}

static void on_connect(struct peer *peer, bool restarted)
{
	weft_engine_has_connected = true;
	msg_on_connect(peer, restarted);
}

static void on_lose_channel(struct peer *peer)
{
	expose_lose_channel(peer);
	ticket_forget_all(peer);
}

static void on_disconnect(struct peer *peer)
{
	target_drop_arriving(peer);
	rkey_forget_all(peer);
	ticket_forget_all(peer);
}

static void on_free(struct peer *peer)
{
	peers_keep_departed(&engine_of(peer_ep(peer))->inspect, peer);
	alias_forget(peer);
}

static struct iovec take_snapshot(struct conn_ep *ep, uint32_t flags)
{
	return snapshot_take(&engine_of(ep)->inspect, flags);
}

const struct conn_handlers engine_conn_handlers = {
	.alloc_peer = alloc_peer,
	.withholds_credit = flow_shuts_out,
	.on_connect = on_connect,
	.on_established = alias_on_established,
	.on_free = on_free,
	.on_lose_channel = on_lose_channel,
	.on_disconnect = on_disconnect,
	.fail_receives = msg_fail_receives,
	.on_departure = msg_on_departure,
	.cancel_receives = msg_cancel_receives,
	.take_snapshot = take_snapshot,
};
