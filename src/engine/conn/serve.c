/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The service. What a link's call upwards leads to, such as a reply or the end of a failed channel,
 * needs a call of the link. So the handlers only schedule the wire, and its work is done here.
 * Only the answer to a short RMA operation may go sooner: see rma/fast.c.
 */
#include "src/engine/conn/resume.h"

/* How long to keep trying a peer that accepts and resets, which a crowded one may do. */
#define RESET_PATIENCE (250 * WEFT_MSEC)

/* Tell whether the same link is to be tried again, after a failed handshake. */
static bool should_retry(struct peer *peer, int err)
{
	uint64_t timeout = peer->wire.ep->timeout, *waited = &peer->conn.attempt.waited;
	bool *was_reset = &peer->conn.attempt.was_reset;
	bool *was_crossed = &peer->conn.attempt.was_crossed;
	char text[WEFT_ERR_DATA_MAX];

	/* Patience runs from the first reset, or from the first such refusal. */
	if ((err == FI_ECONNRESET && !*was_reset) || (err == FI_EALREADY && !*was_crossed))
		*waited = 0;
	*was_crossed |= err == FI_EALREADY;
	*was_reset = err == FI_ECONNRESET || (*was_reset && err != FI_EAGAIN);
	if (err == FI_EAGAIN && weft_now() - peer->conn.attempt.since >= timeout) {
		if (peer->wire.ep->ep->kind == WEFT_EP_HUB &&
		    peer->wire.ep->ep->fabric->object.is_lower)
			return false; /* The layer knows whether a connection waits for this to
					 resume. */
		peer_explain(&peer->wire, err,
			     "it is busy with many handshakes, or a firewall drops its port", text);
		peer_notice(peer_ep(peer), &peer_ep(peer)->told.not_accepting,
			    "its host answers, so still connecting to %s", text);
	}
	return err == FI_EAGAIN || (err == FI_ECONNRESET && *waited < RESET_PATIENCE) ||
	       (err == FI_EALREADY && *waited < 2 * timeout);
}

void conn_recover(struct peer *peer)
{
	const struct weft_channel *channel = peer->wire.channel;
	enum conn_state was = peer->conn.state;
	int err = peer->wire.failure.err;

	if (was == CONN_UNAUTHENTICATED || was == CONN_REFUSING) {
		accept_recover(peer);
		return;
	}
	if (peer->conn.candidate.of || was == CONN_RETIRED) {
		if (peer->conn.candidate.of)
			search_on_failure(peer);
		conn_disconnect(peer);
		return;
	}
	if (was == CONN_CONNECTING && channel && peer->conn.resume && peer->conn.resume->current)
		peer->conn.resume->current->outcome =
			(struct path_outcome){ err, peer->wire.failure.why };
	/* Without a last receipt, a peer that closes would try to resume. */
	if (peer->wire.resend && peer->said_goodbye)
		resend_write_receipt(&peer->wire, FRAME_RECEIPT);
	/* An endpoint that closes refuses each channel that it can see, and its host resets the
	 * rest. */
	peer->presumed_dead |= was == CONN_CONNECTING && err == FI_ECONNRESET &&
			       !(channel && channel->never_taken);
	conn_disconnect(peer);
	if (was == CONN_CONNECTING && channel && should_retry(peer, err))
		conn_back_off(peer, CONN_BACKING_OFF);
	else
		peer_ep(peer)->ops->recover(peer, was);
}

void conn_drop(struct peer *peer)
{
	candidate_unlist(peer);
	conn_disconnect(peer);
	resume_end(peer);
	conn_fail_operations(peer, FI_ECANCELED, NULL, true);
}

void conn_try_shutdown(struct peer *peer)
{
	if (!weft_list_empty(&peer->wire.requests.frames) || peer->wire.out.acks_due)
		return;
	peer->conn.closing.owes_shutdown = false;
	peer->wire.link->cm->shutdown(peer->wire.channel);
}

static void write_out(struct wire *wire)
{
	if (!weft_list_empty(&wire->requests.deferred))
		wire_resume_deferred(wire);
	wire_flush(wire);
}

/* A peer that is not connected may be freed here. */
static WEFT_NOINLINE void serve_unconnected(struct peer *peer)
{
	struct wire *wire = &peer->wire;

	if (conn_state(peer) == CONN_FAILING)
		conn_recover(peer);
	if (conn_state(peer) == CONN_CONNECT_DUE)
		peer_ep(peer)->ops->connect(peer);
	if (wire->channel && conn_state(peer) != CONN_FAILING)
		write_out(wire);
	if (peer->conn.resume && conn_state(peer) == CONN_IDLE)
		resume_end(peer);
	else if (peer->conn.resume && conn_state(peer) != CONN_FAILING)
		resume_serve(peer);
	if (peer->conn.closing.owes_shutdown && conn_state(peer) == CONN_CLOSING)
		conn_try_shutdown(peer);
	/* An initiator that missed its refusal would take the channel's end for a failure. */
	if (conn_state(peer) == CONN_REFUSING && wire->channel &&
	    weft_list_empty(&wire->requests.frames) &&
	    wire->channel->settled == wire->channel->taken)
		conn_disconnect(peer);
	if (conn_state(peer) != CONN_IDLE || peer->users || peer->directed)
		return;
	if (peer->named && peer->identity != peer) {
		if (!shard_must_stay(peer))
			peer_free(peer);
		return;
	}
	/* If the application has its address, remember that it was up: it is not merely late. */
	if (peer->named && peer->was_up && peer_find_index(peer) != FI_ADDR_NOTAVAIL)
		return;
	if (!peer->named || !peer->may_have_lost || gap_remember(peer))
		peer_free(peer);
}

void conn_serve(struct peer *peer)
{
	if (peer->wire.resend && conn_is_up(peer))
		resume_serve(peer);
	if (weft_likely(conn_is_up(peer)))
		write_out(&peer->wire);
	else
		serve_unconnected(peer);
}

/* A wire that is scheduled again meanwhile waits for the next call. */
void conn_serve_all(struct conn_ep *ep)
{
	struct weft_list due;

	weft_list_take(&due, &ep->wires.due);
	while (!weft_list_empty(&due))
		conn_serve(weft_container_of(weft_list_pop(&due), struct peer, wire.due));
}

void conn_poll_self(struct conn_ep *ep)
{
	struct weft_link *self = ep->wires.routes[0].link;

	while (ep_is_addressed(ep) && self->polled) {
		self->ops->polling->poll(self);
		conn_serve_all(ep);
		weft_worker_keep_armed(&ep->wires.ep->worker);
	}
}
