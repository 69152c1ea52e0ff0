/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_EP_RDM at the initiator: trying each link in turn, and what follows when all have failed. */
#include "src/engine/conn/resume.h"
#include "util/info/compat.h"

/* A device's atomics and the CPU's must not meet, so such a device reaches even this endpoint. */
static bool takes_self_link(const struct peer *peer)
{
	const struct weft_shards *shards = peer->wire.ep->ep->shards;
	const union weft_addr *own = &peer_ep(peer)->name;

	return !peer->wire.ep->region_link && same_address(&peer->addr, own) &&
	       same_address(&peer->identity->addr, shards ? shards->names : own) &&
	       (peer == peer->identity) == same_address(&peer->identity->addr, own);
}

/*
 * Tell whether the receives that are directed at a peer which cannot be reached stay posted. If
 * nothing was ever found at its address, it may as well have closed in good order as have died.
 */
static bool keeps_receives(struct peer *peer, int err)
{
	char text[WEFT_ERR_DATA_MAX];

	if (peer->said_goodbye)
		return true;
	if (peer->was_up || peer->presumed_dead || err != FI_ECONNREFUSED)
		return false;
	peer_explain(&peer->wire, err, "it has ended, or not started", text);
	if (peer->directed)
		peer_notice(peer_ep(peer), &peer_ep(peer)->told.absent, "a receive waits for %s",
			    text);
	return true;
}

/* An MPI ends the job at such an error without showing its text, and an inject has no entry. */
static void tell_of_limit(struct peer *peer, const char *why)
{
	char text[WEFT_ERR_DATA_MAX];

	peer_explain(&peer->wire, FI_EMFILE, why, text);
	peer_notice(peer_ep(peer), &peer_ep(peer)->told.at_limit, "cannot connect to %s", text);
}

static void give_up(struct peer *peer, int err, const char *why)
{
	conn_note_failure(peer, err, why);
	peer->wire.route = NULL;
	resume_end(peer);
	/* A peer that was never up may not have started yet, and receives are in no hurry. */
	if (!conn_has_sends(peer) && !peer->was_up && !peer->said_goodbye &&
	    weft_now() - peer->conn.attempt.watched_since < peer->wire.ep->timeout) {
		conn_back_off(peer, CONN_WATCHED);
		return;
	}
	conn_set_state(peer, CONN_IDLE);
	peer->conn.attempt.waited = 0;
	if (err == FI_EMFILE)
		tell_of_limit(peer, why);
	else
		peer->presumed_dead |= conn_has_sends(peer);
	if (conn_has_sends(peer) || !keeps_receives(peer, err))
		conn_fail_operations(peer, err, why, true);
	wire_schedule(&peer->wire);
}

/*
 * From the first try of a link that resumes, every hello has the same terms. So a peer whose
 * welcome was lost knows the next hello for the same connection. Return 0 or -FI_ENOMEM.
 */
static int prepare_to_resume(struct peer *peer, struct route *route, const union weft_addr *address)
{
	struct resume *resume = peer->conn.resume;
	uint64_t token;

	if (!resume) {
		weft_random(&token, sizeof(token));
		resume = resume_new(peer, token, true);
		if (!resume)
			return -FI_ENOMEM;
		resume->withholds_credit = conn_plan_credit(peer);
	}
	resume->current = path_named(resume, route, address);
	if (!resume->current)
		return -FI_ENOMEM;
	if (route->link->is_last)
		search_beside(resume);
	else
		search_stop(resume);
	return 0;
}

static int open_channel(struct peer *peer, struct route *route)
{
	union weft_addr part = { 0 }, list[WEFT_ADDRESSES_MAX];
	struct weft_channel *channel;
	int ret;

	if (upgrade_is_on(peer, route->link))
		upgrade_address(peer, route->link, &part);
	else if (paths_unpack(route, &peer->addr, list))
		part = list[0];
	if (weft_is_zero(&part, sizeof(part)))
		return -FI_EADDRNOTAVAIL;
	wire_set_channel(&peer->wire, route, NULL);
	ret = route->link->ops->resumes ? prepare_to_resume(peer, route, &part) : 0;
	if (!ret)
		ret = auth_check_target(peer, route->link, &part);
	if (!ret)
		ret = route->link->ops->connect(route->link, &part, &channel);
	if (!ret)
		wire_set_channel(&peer->wire, route, channel);
	return ret;
}

static void say_inquiry(struct peer *speaker, const struct peer *peer)
{
	conn_greet(speaker,
		   (struct frame){ frame_control(FRAME_INQUIRY, peer_ep(peer)->format->len),
				   WIRE_GREETING, peer->conn.inquiry->flags },
		   &peer->addr);
}

/* Say @peer's hello on the channel of @speaker, which is that peer or a candidate for it. */
static void say_hello(struct peer *speaker, struct peer *peer, uint32_t flags)
{
	const struct resume *resume = peer->conn.resume;
	struct conn_ep *ep = peer_ep(peer);
	uint8_t payload[HELLO_MAX], *end = payload;

	if (peer->conn.inquiry) {
		say_inquiry(speaker, peer);
		return;
	}
	if (speaker->wire.link->resumes) {
		peer->wire.credit.withheld = resume->withholds_credit;
		flags |= FRAME_RESUMES | (resume->withholds_credit ? FRAME_NO_CREDIT : 0);
		end = mempcpy(end, &(struct resume_terms){ resume->token, resume->serial, 0 },
			      sizeof(struct resume_terms));
	} else {
		flags |= conn_plan_credit(peer);
	}
	end = mempcpy(end, &ep->name, ep->format->len);
	end = mempcpy(end, &peer->addr, ep->format->len);
	end = conn_write_greeting_tail(ep, end);
	conn_greet(speaker,
		   (struct frame){ frame_control(FRAME_HELLO | flags, (size_t)(end - payload)),
				   WIRE_GREETING, ep->incarnation },
		   payload);
}

void connect_greet(struct peer *candidate)
{
	say_hello(candidate, candidate->conn.candidate.of->peer, 0);
}

/* Tell whether a descriptor is worth waiting for. */
static bool awaits_room(struct peer *peer)
{
	return weft_now() - peer->conn.attempt.since < peer->wire.ep->timeout &&
	       park_make_room(peer);
}

/* Try the routes from @route on. If none is left, @err and @why are the failure before. */
static void try_routes(struct peer *peer, struct route *route, int err, const char *why)
{
	struct conn_ep *ep = peer_ep(peer);
	bool self = takes_self_link(peer);

	for (; route < ep->wires.routes + (self ? 1 : ep->wires.route_count); route++) {
		int ret = open_channel(peer, route);

		if (ret == -FI_EAGAIN || (ret == -FI_EMFILE && awaits_room(peer))) {
			conn_back_off(peer, CONN_BACKING_OFF);
			return;
		}
		if (!ret && self) {
			peer->wire.out.rx_count = ep->rx_count;
			conn_establish(peer, &(struct frame){ .word1 = ep->incarnation });
			shard_learn_own(peer);
			return;
		}
		if (!ret) {
			say_hello(peer, peer, upgrade_hello_flags(peer));
			return;
		}
		if (peer->conn.resume && peer->conn.resume->current &&
		    peer->conn.resume->current->route == route)
			peer->conn.resume->current->outcome = (struct path_outcome){ -ret, NULL };
		if (ret != -FI_EADDRNOTAVAIL || peer->wire.route == route) {
			err = -ret;
			why = err == FI_EACCES ? "it is another user's" NEEDS_KEY : NULL;
		}
	}
	if (peer->conn.resume && !peer->said_goodbye &&
	    search_take_over(peer->conn.resume, err, why))
		conn_set_state(peer, CONN_CONNECTING);
	else
		give_up(peer, err, why);
}

void connect_next(struct peer *peer)
{
	struct route *route = peer->wire.route;

	if (!takes_self_link(peer) && peer_is_firewalled(peer)) {
		conn_set_state(peer, CONN_IDLE);
		if (conn_has_sends(peer))
			conn_fail_operations(peer, WEFT_EFIREWALLADDR,
					     "it is behind a firewall, and has not connected",
					     false);
		wire_schedule(&peer->wire);
		return;
	}
	if (!route) { /* This is a new attempt, and not a retry on the same link. */
		route = peer->wire.ep->routes + !takes_self_link(peer);
		resume_end(peer);
		peer->conn.attempt.was_reset = false;
		peer->conn.attempt.was_crossed = false;
		peer->conn.attempt.was_redirected = false;
		peer->conn.attempt.since = weft_now();
	}
	try_routes(peer, route, FI_EHOSTUNREACH, "it has none of this endpoint's links");
}

void conn_start(struct peer *peer)
{
	if (conn_state(peer) != CONN_IDLE && conn_state(peer) != CONN_WATCHED)
		return;
	conn_stop_timer(peer);
	peer->wire.route = NULL;
	peer->conn.attempt.waited = 0;
	connect_next(peer);
}

void conn_watch(struct peer *peer)
{
	if (conn_state(peer) != CONN_IDLE || peer->said_goodbye)
		return;
	peer->wire.route = NULL;
	peer->conn.attempt.waited = 0;
	peer->conn.attempt.watched_since = weft_now();
	conn_set_state(peer, CONN_CONNECT_DUE);
	wire_schedule(&peer->wire);
}

void connect_recover(struct peer *peer, enum conn_state was)
{
	const struct resume *resume = peer->conn.resume;
	const struct wire *wire = &peer->wire;
	struct conn_ep *ep = peer_ep(peer);
	/* Something was sent, or a gap before this connection has not been told of yet. */
	bool at_stake = wire->out.unreported ||
			((uint64_t)wire->credit.ours != wire->credit.received &&
			 (!resume || resume->resend.promised > resume->resend.confirmed));
	bool told;

	if (was == CONN_CONNECTING) {
		bool starts_over = wire->failure.err == REDIRECTED;

		peer->conn.attempt.was_reset = false;
		try_routes(peer, (starts_over ? ep->wires.routes : wire->route) + 1,
			   wire->failure.err, wire->failure.why);
		return;
	}
	conn_note_failure(peer, wire->failure.err, wire->failure.why);
	resume_end(peer);
	/* The error of one context of a scalable endpoint tells the others nothing. */
	told = conn_fail_operations(peer, wire->failure.err, wire->failure.why, true) &&
	       ep->first_rx->portal->role == WEFT_ROLE_ENDPOINT;
	peer->may_have_lost = at_stake && !told;
	ep->handlers->on_departure(peer);
}
