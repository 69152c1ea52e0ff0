/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Moving a connection to a new channel. Either side may dial, and a channel proves the job key as a
 * first one does. Since several may come up at once, one side, the leader, chooses among them:
 *
 *   dialler   --- RESUME (token) --->   acceptor
 *             <-- WELCOME -----------
 *
 *   leader    --- SWITCH (generation, bytes received) --->   follower
 *             <-- SWITCH (generation, bytes received) ----
 *
 * Each side ends its old channel before its SWITCH, so that the count in it is final. The replay
 * follows. The leader is the connection's acceptor.
 */
#include <stdio.h>

#include <weft/net.h>

#include "src/engine/conn/resume.h"

#define CANDIDATES_MAX 64
#define SWITCH_PATIENCE_MIN WEFT_SEC
#define IDLE_MIN (10 * WEFT_MSEC)
#define IN_VAIN_MAX 8

static void take_handshake(struct resume *resume, struct wire *from)
{
	struct iovec handshake = output_take_bytes(from);

	if (handshake.iov_base)
		resend_set_handshake(&resume->resend, handshake);
	else
		wire_fail(&resume->peer->wire, FI_ENOMEM, "no memory to answer it");
}

/* The wire has a channel from @dialled, or from the peer, whose handshake began at @began. */
static bool settle_on(struct resume *resume, struct path *dialled, const struct route *old_route,
		      uint64_t began)
{
	bool has_moved = paths_note_channel(resume, dialled, old_route);

	weft_list_for_each(node, &resume->candidates)
		candidate_drop(candidate_at(node));
	search_stop(resume);
	search_plan_better(resume, true);
	resume->down.err = 0;
	resume->switch_patience = SWITCH_PATIENCE_MIN;
	resume->resend.used_at = weft_now();
	resume->resend.is_parked = false;
	resume->doubted_until = 0;
	resume->park = (struct park){ .least_idle = weft_max(2 * (resume->resend.used_at - began),
							     IDLE_MIN) };
	if (resume->peer->conn.state == CONN_ESTABLISHED)
		paths_announce(resume);
	return has_moved;
}

void resume_begin(struct peer *peer, struct path *dialled, struct resume_terms theirs)
{
	struct resume *resume = peer->conn.resume;
	struct wire *wire = &peer->wire;

	resume->peer_serial = theirs.serial;
	wire->generation = resume->proposed = resume->is_initiator ? theirs.generation : 1;
	resend_start(wire, &resume->resend);
	take_handshake(resume, wire);
	settle_on(resume, dialled, wire->route, dialled ? peer->conn.attempt.since : weft_now());
}

static void tell_of_resume(struct resume *resume, bool has_moved)
{
	const struct wire *wire = &resume->peer->wire;
	char host[WEFT_ADDR_TEXT_MAX] = "another link", what[WEFT_ADDR_TEXT_MAX + 32];
	struct conn_ep *ep = peer_ep(resume->peer);
	union weft_sockaddr sa = { 0 };
	char text[WEFT_ERR_DATA_MAX];

	conn_probe(resume->peer, has_moved ? "moved" : "resumed");
	ep->resumed++;
	ep->moved += has_moved;
	memcpy(&sa, resume->current ? resume->current->address : resume->peer_host,
	       WEFT_ADDRESS_SIZE);
	if (is_socket(&sa))
		weft_sockaddr_format_of(&sa)->print(&sa.addr, host);
	snprintf(what, sizeof(what), "the connection has %s %s",
		 has_moved ? "moved to" : "resumed at", host);
	peer_explain(wire, 0, what, text);
	weft_log_write(&wire->ep->ep->log, has_moved ? FI_LOG_WARN : FI_LOG_INFO, __func__,
		       __LINE__, "%s", text);
}

/* Each channel brings a list of paths, so the peer gets further on any that works. */
static void note_progress(struct resume *resume, uint64_t received_by_peer)
{
	if (resume->in_vain.since && received_by_peer == resume->in_vain.position) {
		resume->in_vain.count++;
		return;
	}
	resume->in_vain.count = 0;
	resume->in_vain.since = weft_now();
	resume->in_vain.position = received_by_peer;
}

/* Give a wire that has no channel the candidate's, with what the handshake has yet to write. */
static void adopt(struct resume *resume, struct peer *candidate, uint32_t generation,
		  uint64_t received_by_peer)
{
	struct wire *wire = &resume->peer->wire, *from = &candidate->wire;
	struct candidate was = candidate->conn.candidate;
	const struct route *old_route = wire->route;

	take_handshake(resume, from);
	wire_set_channel(wire, from->route, from->channel);
	from->channel = NULL;
	candidate_drop(candidate);
	wire->generation = resume->proposed = generation;
	wire->out.blocked = false;
	wire->channel->closing = resume->peer->conn.state == CONN_CLOSING;
	wire->route->connections += wire->route != old_route;
	resume->peer->conn.inject_waits = false;
	resend_rewind(&resume->resend, received_by_peer);
	note_progress(resume, received_by_peer);
	tell_of_resume(resume, settle_on(resume, was.path, old_route, was.began));
	wire_schedule(wire);
}

void resume_again(struct resume *resume, struct peer *accepted)
{
	conn_unlist(accepted);
	candidate_add(resume, accepted, NULL);
	adopt(resume, accepted, resume->proposed + 1, 0);
}

static void await_switch(struct peer *candidate, uint32_t generation)
{
	conn_stop_timer(candidate);
	conn_set_state(candidate, CONN_CANDIDATE);

	candidate->conn.candidate.generation = generation;
	candidate->conn.candidate.answered = weft_now();
	search_wake(candidate->conn.candidate.of);
}

static size_t count_candidates(struct resume *resume)
{
	size_t count = 0;

	weft_list_for_each(node, &resume->candidates)
		count++;
	return count;
}

/* Return 0, or the code to refuse the request with. An initiator may still await its welcome. */
static int check_request(const struct peer *accepted, struct resume *resume,
			 const struct resume_request *request, uint64_t incarnation)
{
	if (request->incarnation != peer_ep(accepted)->incarnation || !accepted->wire.link->resumes)
		return FI_ECONNREFUSED;
	if (!resume)
		return NO_CONNECTION;
	if (!resume->peer->wire.resend || count_candidates(resume) >= CANDIDATES_MAX)
		return FI_EAGAIN;
	return resume->peer->incarnation != incarnation ||
			       conn_state(resume->peer) == CONN_FAILING ?
		       NO_CONNECTION :
		       0;
}

static void on_request(struct peer *accepted, const struct frame *frame, const void *payload)
{
	struct resume_request request;
	struct resume *resume;
	int err;

	if (frame_len(frame->control) != sizeof(request)) {
		wire_violation(&accepted->wire, "its request to resume is malformed");
		return;
	}
	memcpy(&request, payload, sizeof(request));
	resume = resume_find(peer_ep(accepted), request.token, !request.is_initiator);
	err = check_request(accepted, resume, &request, frame->word1);
	if (err) {
		conn_refuse(accepted, err, NULL, 0);
	} else if (!output_control(&accepted->wire,
				   (struct frame){ FRAME_WELCOME, WIRE_GREETING,
						   request.incarnation },
				   NULL)) {
		wire_fail(&accepted->wire, FI_ENOMEM, NULL);
	} else {
		conn_unlist(accepted);
		candidate_add(resume, accepted, NULL);
		await_switch(accepted, request.generation);
	}
}

/* The follower must first end its old channel, which a link's call upwards may not do. */
static void on_switch(struct peer *peer, const struct frame *frame, const void *payload)
{
	struct candidate *candidate = &peer->conn.candidate;
	struct resume *resume = candidate->of;
	uint32_t generation = 0;

	if (frame_len(frame->control) == sizeof(generation))
		memcpy(&generation, payload, sizeof(generation));
	if (!generation || candidate->is_chosen == resume->is_initiator ||
	    (candidate->is_chosen && generation != candidate->generation)) {
		wire_violation(&peer->wire, "it has switched channels out of turn");
	} else if (candidate->is_chosen) {
		adopt(resume, peer, generation, frame->word1);
	} else {
		candidate->is_chosen = true;
		candidate->generation = generation;
		candidate->received = frame->word1;
		resume_schedule(resume);
	}
}

void resume_on_greeting(struct peer *peer, const struct frame *frame, const void *payload)
{
	enum frame_type type = frame_type(frame->control);
	const struct resume *resume = peer->conn.candidate.of;

	if (type == FRAME_RESUME)
		on_request(peer, frame, payload);
	else if (conn_state(resume->peer) == CONN_FAILING)
		candidate_drop(peer);
	else if (type == FRAME_SWITCH)
		on_switch(peer, frame, payload);
	else if (type == FRAME_WELCOME && frame->word1 == resume->peer->incarnation)
		await_switch(peer, 0);
	else
		wire_fail(&peer->wire,
			  type == FRAME_REFUSE && frame->word1 == NO_CONNECTION ? NO_CONNECTION :
										  FI_ECONNREFUSED,
			  NULL);
}

static void ask_to_resume(struct peer *candidate)
{
	const struct resume *resume = candidate->conn.candidate.of;
	struct resume_request request = { resume->token, resume->peer->incarnation,
					  resume->peer->wire.generation, resume->is_initiator };

	conn_greet(candidate,
		   (struct frame){ frame_control(FRAME_RESUME, sizeof(request)), WIRE_GREETING,
				   peer_ep(candidate)->incarnation },
		   &request);
}

void resume_break(struct resume *resume, int err, const char *why)
{
	if (resume->down.err)
		return;
	resume->down.err = err;
	resume->down.why = why;
	resume_schedule(resume);
}

static void end_channel(struct resume *resume)
{
	conn_probe(resume->peer, "without a channel");
	wire_lose_channel(&resume->peer->wire);
	peer_ep(resume->peer)->handlers->on_lose_channel(resume->peer);
}

static void lose_channel(struct resume *resume)
{
	struct wire *wire = &resume->peer->wire;
	uint64_t now = weft_now(), silent_since = wire->channel->silent_since;

	end_channel(resume);
	if (resume->in_vain.count >= IN_VAIN_MAX &&
	    resume->resend.confirmed == resume->in_vain.position &&
	    now - resume->in_vain.since >= wire->ep->timeout)
		wire_fail(wire, FI_ECONNRESET,
			  "each new channel to it breaks before any data passes");
	else
		search_start(resume, SEARCH_LOST, silent_since ? silent_since : now);
}

static bool say_switch(struct resume *resume, struct peer *candidate)
{
	uint32_t generation = candidate->conn.candidate.generation;
	struct frame frame = { frame_control(FRAME_SWITCH, sizeof(generation)), WIRE_GREETING, 0 };

	if (resume->peer->wire.channel)
		lose_channel(resume);
	if (conn_state(resume->peer) == CONN_FAILING)
		return false;
	frame.word1 = resend_received(&resume->resend);
	if (output_control(&candidate->wire, frame, &generation))
		return true;
	wire_fail(&candidate->wire, FI_ENOMEM, NULL);
	return false;
}

static struct peer *find_candidate(struct resume *resume, bool is_chosen)
{
	weft_list_for_each(node, &resume->candidates)
		if (conn_state(candidate_at(node)) == CONN_CANDIDATE &&
		    candidate_at(node)->conn.candidate.is_chosen == is_chosen)
			return candidate_at(node);
	return NULL;
}

/* A choice that goes unanswered may be on a path that has just died, so another gets its turn. */
static void lead(struct resume *resume)
{
	const struct wire *wire = &resume->peer->wire;
	struct peer *chosen = find_candidate(resume, true), *next;

	/* The follower has dialled these before it took the present channel. */
	while ((next = find_candidate(resume, false)) && wire->channel &&
	       !next->conn.candidate.path && next->conn.candidate.generation != wire->generation)
		candidate_drop(next);
	if (!next)
		return;
	if (chosen) {
		if (weft_now() < next->conn.candidate.answered + resume->switch_patience)
			return;
		resume->switch_patience *= 2;
		candidate_drop(chosen);
	}
	next->conn.candidate.is_chosen = true;
	next->conn.candidate.generation = ++resume->proposed;
	next->conn.candidate.answered = weft_now();
	if (say_switch(resume, next))
		wire_flush(&next->wire);
}

static void follow(struct resume *resume)
{
	for (struct peer *chosen; (chosen = find_candidate(resume, true));) {
		const struct candidate *candidate = &chosen->conn.candidate;

		if (candidate->generation > resume->peer->wire.generation &&
		    say_switch(resume, chosen))
			adopt(resume, chosen, candidate->generation, candidate->received);
		else
			candidate_drop(chosen);
	}
}

static void watch_channel(struct resume *resume)
{
	const struct weft_channel *channel = resume->peer->wire.channel;
	enum search_goal goal = resume->search.goal;

	if (park_is_due(resume)) {
		search_stop(resume);
		end_channel(resume);
		park_begin(resume);
	} else if (resume->down.err) {
		lose_channel(resume);
	} else if (channel->silent_since) {
		if (goal != SEARCH_SPARE)
			search_start(resume, SEARCH_SPARE, channel->silent_since);
	} else if (goal == SEARCH_SPARE) {
		search_stop(resume);
	} else if (resume->better.due && goal == SEARCH_NONE && conn_is_up(resume->peer) &&
		   wire_loop(&resume->peer->wire)->last_run >= resume->better.due) {
		search_start(resume, SEARCH_BETTER, 0);
	}
}

void resume_serve(struct peer *peer)
{
	struct resume *resume = peer->conn.resume;
	struct wire *wire = &peer->wire;

	wire->has_news = false;
	if (!wire->resend) {
		resume->search.is_due |= wire->channel && wire->channel->silent_since;
		search_serve(resume, connect_greet);
		return;
	}
	if (wire->channel)
		watch_channel(resume);
	if (wire->resend->is_parked && park_is_over(resume))
		search_start(resume, SEARCH_LOST, weft_now());
	if (!weft_list_empty(&resume->candidates) && conn_state(peer) != CONN_FAILING)
		(resume->is_initiator ? follow : lead)(resume);
	if (conn_state(peer) != CONN_FAILING)
		search_serve(resume, ask_to_resume);
}

/* Bad memory or a broken protocol would end the next channel in the same way. */
void conn_on_down(struct weft_channel *channel, int err)
{
	struct peer *peer = peer_of(channel->owner);
	struct resume *resume = peer->conn.resume ? peer->conn.resume : peer->conn.candidate.of;

	if (peer->wire.resend && err != -FI_EFAULT && err != -EPROTO) {
		resume_break(resume, -err, channel->why);
	} else if (err == -ESHUTDOWN && conn_state(peer) == CONN_CONNECTING) {
		conn_on_closing_acceptor(&peer->wire);
	} else {
		if (resume && err != -FI_ECONNREFUSED && err != -FI_EAGAIN)
			resume->is_in_doubt |= conn_hello_is_out(peer);
		/* A host that answers but takes no connection may have a firewall that drops the
		 * port. */
		wire_fail(&peer->wire,
			  err == -FI_EAGAIN && peer->conn.candidate.of ? FI_EBUSY : -err,
			  channel->why);
	}
}
