/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * At the hard limit on descriptors, the channel that has been idle longest is closed, and its
 * connection is parked: it resumes when either side has something to write. A FRAME_PARK tells the
 * peer that this is no break. If that frame is lost, the peer merely resumes at once.
 */
#include "src/engine/conn/resume.h"

/* Either side must be able to end the parking. */
static bool may_park(const struct peer *peer)
{
	const struct resume *resume = peer->conn.resume;

	return conn_is_up(peer) && peer->wire.resend && peer->wire.channel &&
	       peer->wire.link->host_acks && resume->they_can_dial && paths_can_dial(resume);
}

static bool is_idle(const struct resume *resume, uint64_t now)
{
	const struct wire *wire = &resume->peer->wire;

	return !wire_has_output(wire) && !wire->out.blocked && !resume->resend.replays &&
	       !wire->sink.left && resume->resend.used_at + resume->park.least_idle <= now;
}

bool park_make_room(struct conn_ep *ep)
{
	struct resume *oldest = NULL;
	uint64_t now = weft_now();
	bool may_come = false;

	weft_list_for_each(node, &ep->peers) {
		const struct peer *peer = peer_in_list(node);
		struct resume *resume = peer->conn.resume;

		/* A channel in its handshake, or one that closes, will be idle or gone before long.
		 */
		may_come |= peer->wire.channel && (resume || peer->conn.candidate.of) &&
			    !conn_is_up(peer);
		if (!may_park(peer))
			continue;
		may_come = true;
		if (!resume->park.is_chosen && is_idle(resume, now) &&
		    (!oldest || resume->resend.used_at < oldest->resend.used_at))
			oldest = resume;
	}
	if (oldest) {
		oldest->park.is_chosen = true;
		ep->parks_due++;
		resume_schedule(oldest);
	}
	return may_come;
}

const void *park_at_limit(struct weft_link *link)
{
	struct conn_ep *ep = link->ep->impl;
	uint64_t before = ep->parks_due;
	bool may_come = park_make_room(ep);

	return ep->parks_due != before ? NULL : link_refusal(may_come);
}

bool park_is_due(struct resume *resume)
{
	struct wire *wire = &resume->peer->wire;
	bool is_chosen = resume->park.is_chosen, was_asked = resume->park.was_asked;

	resume->park.is_chosen = resume->park.was_asked = false;
	if (was_asked || !is_chosen)
		return was_asked;
	if (resume->down.err || !may_park(resume->peer) || !is_idle(resume, weft_now()))
		return false;
	resume->resend.used_at = weft_now(); /* If it cannot be parked, another is tried first. */
	if (wire->link->flushed && !wire->link->flushed(wire->channel))
		return false;
	if (!resend_write_receipt(wire, FRAME_PARK))
		wire->out.blocked = true;
	resume->resend.parked_at = resume->resend.kept.end;
	resume->park.needs_channel = false;
	peer_ep(resume->peer)->parked++;
	return true;
}

static void look_in(struct weft_timer *timer)
{
	struct resume *resume = weft_container_of(timer, struct resume, search.timer);
	const struct peer *peer = resume->peer;

	resume->park.needs_channel = resume->is_initiator || peer->identity->directed ||
				     peer->wire.requests.under_way ||
				     peer->wire.requests.queued_count ||
				     !weft_list_empty(&peer->wire.requests.waiting);
	if (resume->park.needs_channel)
		resume_schedule(resume);
	else
		park_begin(resume);
}

/*
 * Only a channel tells of a peer's death, so one is made now and then while anything waits for the
 * peer. The initiator does that in any case, since a firewall may let only its dials through.
 */
void park_begin(struct resume *resume)
{
	resume->resend.is_parked = true;
	resume->search.timer.fire = look_in;
	weft_timer_start(resume_loop(resume), &resume->search.timer,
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
	struct resume *resume = peer_of(wire)->conn.resume;

	if (!wire->resend) {
		wire_violation(wire, "it parked a connection that cannot resume");
		return;
	}
	resend_on_receipt(wire, frame, payload);
	resume->park.was_asked = true;
	resume->park.needs_channel = wire->resend->confirmed < wire->resend->kept.end;
	resume_schedule(resume);
}
