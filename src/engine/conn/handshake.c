/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The handshake, as far as FI_EP_RDM and FI_EP_MSG share it. The initiator says hello, and nothing
 * else travels until it is welcomed, so an attempt can fail, lose a crossing or move to another
 * link without losing data. A goodbye is the last frame of an endpoint that closes in good order.
 */
#include <inttypes.h>

#include <weft/descriptor.h>

#include "src/engine/conn/steps.h"

/* A firewall may drop an upgrade's port. The named link has just worked, so that is soon taken. */
#define UPGRADE_TIMEOUT (500 * WEFT_MSEC)

static uint64_t half_timeout(const struct peer *peer)
{
	uint64_t timeout = peer->wire.ep->timeout;

	if (upgrade_is_on(peer, peer->wire.route->link))
		timeout = weft_min(timeout, UPGRADE_TIMEOUT);
	return timeout / 2;
}

/*
 * Once its host has the hello, a peer that does not answer is only busy. Until then the timeout
 * runs in two halves, so that the link has its time to ask the host even after a long absence.
 */
static void check_hello(struct weft_timer *timer)
{
	struct peer *peer = peer_of_timer(timer);
	struct wire *wire = &peer->wire;

	if (conn_state(peer) != CONN_CONNECTING)
		return;
	if (wire->out.blocked && peer->conn.attempt.was_blocked)
		wire_fail(wire, FI_ETIMEDOUT, NULL);
	else if (!weft_list_empty(&wire->requests.frames))
		conn_start_timer(peer, half_timeout(peer), check_hello);
	peer->conn.attempt.was_blocked = wire->out.blocked;
}

void conn_greet(struct peer *peer, struct frame hello, const void *payload)
{
	conn_set_state(peer, CONN_CONNECTING);
	peer->conn.attempt.was_blocked = false;
	conn_start_timer(peer, half_timeout(peer), check_hello);
	if (output_control(&peer->wire, hello, payload))
		auth_hold_hello(peer);
	else
		wire_fail(&peer->wire, FI_ENOMEM, NULL);
	if (conn_state(peer) == CONN_CONNECTING)
		wire_flush(&peer->wire);
}

uint8_t *conn_write_greeting_tail(const struct conn_ep *ep, uint8_t *room)
{
	uint16_t rx_count = (uint16_t)ep->rx_count;

	room = mempcpy(room, &rx_count, sizeof(rx_count));
	room = mempcpy(room, &(struct origin){ ep->rank.rank, ep->pid }, sizeof(struct origin));
	return room + shard_list_write(ep, room);
}

static void on_greeting(struct peer *peer, const struct frame *frame, const void *payload)
{
	const struct conn_ops *ops = peer_ep(peer)->ops;
	bool initiates = conn_state(peer) == CONN_CONNECTING;
	enum frame_type type = frame_type(frame->control);

	if (initiates && !weft_list_empty(&peer->wire.requests.frames))
		wire_violation(&peer->wire, "it answered before it had heard the greeting");
	else if (!initiates && type != ops->hello &&
		 !((type == FRAME_RESUME || type == FRAME_INQUIRY) &&
		   ep_is_addressed(peer_ep(peer))))
		conn_refuse(peer, EPROTOTYPE, NULL, 0);
	else
		ops->on_greeting(peer, frame, payload);
}

void conn_on_closing_acceptor(struct wire *wire)
{
	peer_of(wire)->said_goodbye = true;
	wire_fail(wire, FI_ECONNREFUSED, NULL);
}

static bool is_expected(const struct peer *peer, enum frame_type type)
{
	if (conn_state(peer) == CONN_CANDIDATE)
		return type == FRAME_SWITCH;
	if (type == FRAME_WELCOME || type == FRAME_INQUIRY)
		return conn_state(peer) == CONN_CONNECTING ?
			       peer_ep(peer)->is_inquirer == (type == FRAME_INQUIRY) :
			       type == FRAME_INQUIRY;
	return type == FRAME_CHALLENGE || type == FRAME_PROOF ||
	       (conn_state(peer) == CONN_CONNECTING ? type == FRAME_REFUSE :
						      frame_is_first_greeting(type));
}

void conn_on_handshake(struct wire *wire, const struct frame *frame, const void *payload)
{
	struct peer *peer = peer_of(wire);
	enum frame_type type = frame_type(frame->control);
	bool initiates = conn_state(peer) == CONN_CONNECTING;

	if (frame->word0 >> 32 != WIRE_MAGIC || !is_expected(peer, type)) {
		wire_violation(wire, "it does not speak Weft's protocol");
	} else if (frame->word0 != WIRE_GREETING) {
		weft_log_warn(&wire->ep->ep->log,
			      "a peer has version %" PRIu32
			      " of Weft's protocol, and this is version %d",
			      (uint32_t)frame->word0, WIRE_VERSION);
		if (initiates)
			wire_fail(wire, EPROTONOSUPPORT,
				  "it has another version of Weft's protocol");
		else
			conn_refuse(peer, EPROTONOSUPPORT, NULL, 0);
	} else if (!payload) {
		wire_violation(wire, "its greeting is malformed");
	} else if (type == FRAME_REFUSE && frame->word1 == FI_EAGAIN) {
		wire_fail(wire, FI_EAGAIN, NULL);
	} else if (type == FRAME_REFUSE && frame->word1 == FI_EMFILE) {
		wire_fail(wire, FI_EMFILE, WEFT_PEER_AT_LIMIT);
	} else if (type == FRAME_REFUSE && frame->word1 == ESHUTDOWN) {
		conn_on_closing_acceptor(wire);
	} else if (type == FRAME_SWITCH) {
		peer_ep(peer)->ops->on_greeting(peer, frame, payload);
	} else if (auth_screen(peer, frame, payload)) {
		on_greeting(peer, frame, payload);
	}
}

void conn_on_goodbye(struct wire *wire, const struct frame *frame, const void *payload)
{
	peer_of(wire)->said_goodbye = true;
	peer_of(wire)->identity->said_goodbye = true;
	wire_fail(wire, FI_ECONNRESET, NULL);
}
