/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * At the hard limit on descriptors, the channel that has been idle longest is given up, and its
 * connection is parked: it resumes when either side has something to write. A FRAME_PARK asks the
 * peer to end the channel. To end it here could drop input that the peer takes for delivered.
 */
#include "src/engine/conn/resume.h"

/* After this, a peer that has not ended its channel is stopped, or cannot dial. */
#define ANSWER_TIME (2 * WEFT_SEC)
/* For one timeout after the limit was met, so many descriptors are left to the application. */
#define HEADROOM 16
#define TRIM_INTERVAL (50 * WEFT_MSEC)

/* Each side must be able to dial the other. A layer's channels have no descriptors of ours. */
static bool may_park(const struct peer *peer)
{
	const struct resume *resume = peer->conn.resume;

	return conn_is_up(peer) && peer->wire.resend && peer->wire.channel &&
	       peer->wire.link->host_acks && paths_can_dial(resume);
}

static bool is_idle(const struct resume *resume, uint64_t now)
{
	const struct wire *wire = &resume->peer->wire;

	return !wire_has_output(wire) && !wire->out.blocked && !resume->resend.replays &&
	       !wire->sink.left && resume->resend.used_at + resume->park.least_idle <= now;
}

static bool is_ending(const struct resume *resume, uint64_t now)
{
	return resume->park.chosen_at && now - resume->park.chosen_at < ANSWER_TIME;
}

struct room {
	struct resume *oldest; /* Of the idle ones that have not been chosen. */
	size_t held;	       /* Channels that take a descriptor, and have not been chosen. */
	bool is_near;	       /* A channel is about to end. */
	bool may_come;
};

/* The channel of @asker, which may be NULL, is no reason for hope. */
static struct room look_for_room(struct conn_ep *ep, const struct peer *asker)
{
	struct room room = { 0 };
	uint64_t now = weft_now();

	weft_list_for_each(node, &ep->peers) {
		const struct peer *peer = peer_in_list(node);
		struct resume *resume = peer->conn.resume;

		if (!peer->wire.channel || peer == asker)
			continue;
		room.held += peer->wire.link->host_acks && !(resume && is_ending(resume, now));
		if (!resume || !conn_is_up(peer) ||
		    resume->down.err) { /* A handshake or a close soon ends. */
			room.may_come |= peer->wire.link->host_acks &&
					 (resume || !conn_is_up(peer)) &&
					 !peer->conn.unauthenticated.overdue;
		} else if (resume->park.chosen_at) {
			room.is_near |= now - resume->park.chosen_at < resume->park.least_idle;
			room.may_come |= is_ending(resume, now);
		} else if (may_park(peer)) {
			room.may_come = true;
			if (is_idle(resume, now) &&
			    (!room.oldest || resume->resend.used_at < room.oldest->resend.used_at))
				room.oldest = resume;
		}
	}
	return room;
}

static void choose(struct resume *resume)
{
	resume->park.chosen_at = weft_now();
	resume_schedule(resume);
}

static void trim(struct weft_timer *timer)
{
	struct conn_ep *ep = weft_container_of(timer, struct conn_ep, headroom.timer);
	struct room room;

	if (weft_now() - ep->headroom.since >= ep->wires.timeout)
		return;
	while ((room = look_for_room(ep, NULL)).oldest && room.held + HEADROOM > ep->headroom.held)
		choose(room.oldest);
	weft_timer_start(wire_ep_loop(&ep->wires), timer, TRIM_INTERVAL);
}

/* An endpoint with few channels is not what has used the descriptors up. */
static struct room meet_limit(struct conn_ep *ep, const struct peer *asker)
{
	struct room room = look_for_room(ep, asker);

	if (room.held < 2 * HEADROOM)
		return room;
	ep->headroom.held = room.held;
	ep->headroom.since = weft_now();
	ep->headroom.timer.fire = trim;
	if (!ep->headroom.timer.due)
		weft_timer_start(wire_ep_loop(&ep->wires), &ep->headroom.timer, TRIM_INTERVAL);
	return room;
}

bool park_make_room(const struct peer *asker)
{
	struct room room = meet_limit(peer_ep(asker), asker);

	if (room.oldest)
		choose(room.oldest);
	return room.may_come;
}

/* A listener waits only for a channel that is about to end, or two could wait for each other. */
const void *park_at_limit(struct weft_link *link)
{
	struct room room = meet_limit(link->ep->impl, NULL);

	if (room.oldest && !room.is_near)
		choose(room.oldest);
	return room.oldest || room.is_near ? NULL : link_refusal(room.may_come);
}

bool park_is_due(struct resume *resume)
{
	struct wire *wire = &resume->peer->wire;

	if (resume->park.was_asked) {
		resend_write_receipt(wire, FRAME_RECEIPT);
		return true;
	}
	if (!resume->park.chosen_at)
		return false;
	if (!resume->park.has_asked) {
		resume->park.has_asked = resend_write_receipt(wire, FRAME_PARK);
		if (resume->park.has_asked)
			resume_doubt_channel(resume);
		else
			resume->park.chosen_at = 0;
	}
	return resume->down.err && is_ending(resume, weft_now());
}

static void look_in(struct weft_timer *timer)
{
	struct resume *resume = weft_container_of(timer, struct resume, search.timer);
	const struct peer *peer = resume->peer;

	resume->park.needs_channel = resume->is_initiator || peer_is_awaited(peer) ||
				     peer->wire.requests.under_way ||
				     peer->wire.requests.queued_count ||
				     !weft_list_empty(&peer->wire.requests.waiting);
	if (resume->park.needs_channel)
		resume_schedule(resume);
	else
		weft_timer_start(wire_loop(&resume->peer->wire), timer, peer->wire.ep->timeout / 2);
}

/*
 * Only a channel tells of a peer's death, so one is made now and then while anything waits for the
 * peer. The initiator does that in any case, since a firewall may let only its dials through.
 */
void park_begin(struct resume *resume)
{
	peer_ep(resume->peer)->parked += resume->park.has_asked;
	resume->park.needs_channel = resume->resend.confirmed < resume->resend.kept.end;
	resume->resend.is_parked = true;
	resume->search.timer.fire = look_in;
	weft_timer_start(wire_loop(&resume->peer->wire), &resume->search.timer,
			 resume->peer->wire.ep->timeout / 2);
}

bool park_is_over(struct resume *resume)
{
	resume->resend.is_parked = !resume->park.needs_channel &&
				   !resume->peer->conn.inject_waits &&
				   !wire_has_output(&resume->peer->wire);
	return !resume->resend.is_parked;
}

void park_on_frame(struct wire *wire, const struct frame *frame, const void *payload)
{
	if (!wire->resend) {
		wire_violation(wire, "it parked a connection that cannot resume");
		return;
	}
	resend_on_receipt(wire, frame, payload);
	peer_of(wire)->conn.resume->park.was_asked = paths_can_dial(peer_of(wire)->conn.resume);
	resume_schedule(peer_of(wire)->conn.resume);
}
