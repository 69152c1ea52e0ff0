/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The greetings of FI_EP_RDM. A pair of peers has one connection. If both connect at once, the one
 * with the greater name wins. A hello from a peer that is still connected is refused for now:
 * either it is a leftover of such a crossing, or the peer has restarted and the old channel is
 * about to report its end. A hello that comes again because its welcome was lost is welcomed again.
 */
#include "src/engine/conn/resume.h"

static void refuse(struct peer *accepted, int err)
{
	conn_refuse(accepted, err, NULL, 0);
}

/*
 * Move an accepted channel to @peer, with any proof that has yet to go. The nameless peer that had
 * it gets in exchange any channel that @peer was connecting on, to end it.
 */
static void adopt(struct peer *peer, struct peer *accepted)
{
	struct wire *to = &peer->wire, *from = &accepted->wire;
	struct weft_channel *channel = from->channel;
	struct route *route = from->route;

	wire_set_channel(from, to->channel ? to->route : route, to->channel);
	conn_unlist(accepted);
	candidate_drop(accepted);
	to->channel = NULL;
	conn_disconnect(peer);
	wire_set_channel(to, route, channel);
	output_move(from, to);
}

/* What a hello or a welcome says, but for the addresses in a hello. */
struct greeting {
	struct frame frame;
	bool resumes;
	struct resume_terms terms;
	const uint8_t *names;
	uint16_t rx_count;
	struct origin origin;
	struct peer_shards shards;
};

static bool read_greeting(const struct peer *peer, const struct frame *frame,
			  const uint8_t *payload, size_t names_len, struct greeting *greeting)
{
	size_t terms_len = frame->control & FRAME_RESUMES ? sizeof(greeting->terms) : 0;
	size_t end = terms_len + names_len + sizeof(greeting->rx_count) + sizeof(greeting->origin);

	if (frame_len(frame->control) < end)
		return false;
	greeting->frame = *frame;
	greeting->resumes = terms_len && peer->wire.link->resumes;
	greeting->terms = (struct resume_terms){ 0 };
	weft_copy(&greeting->terms, payload, terms_len);
	greeting->names = payload + terms_len;
	memcpy(&greeting->rx_count, greeting->names + names_len, sizeof(greeting->rx_count));
	memcpy(&greeting->origin, payload + end - sizeof(greeting->origin),
	       sizeof(greeting->origin));
	return shard_list_read(peer_ep(peer), payload + end, frame_len(frame->control) - end,
			       &greeting->shards);
}

/* Return the length of the payload. @resume may be NULL. */
static size_t write_welcome(const struct conn_ep *ep, const struct resume *resume, uint8_t *payload)
{
	uint8_t *end = payload;

	if (resume)
		end = mempcpy(end,
			      &(struct resume_terms){ resume->token, resume->serial,
						      resume->proposed + 1 },
			      sizeof(struct resume_terms));
	end = mempcpy(end, &ep->name, ep->format->len);
	return (size_t)(conn_write_greeting_tail(ep, end) - payload);
}

static void welcome(struct peer *peer, const struct greeting *hello)
{
	uint8_t payload[HELLO_MAX];

	resume_end(peer);
	if (hello->resumes && !resume_new(peer, hello->terms.token, false)) {
		conn_set_state(peer, peer->named ? CONN_CONNECTING : CONN_UNAUTHENTICATED);
		wire_fail(&peer->wire, FI_ENOMEM, "no memory to welcome it");
		return;
	}
	peer->wire.out.rx_count = hello->rx_count;
	peer->origin = hello->origin;
	conn_welcome(peer, &hello->frame, hello->resumes ? FRAME_RESUMES : 0, payload,
		     write_welcome(peer_ep(peer), peer->conn.resume, payload));
	if (hello->resumes)
		resume_begin(peer, NULL, hello->terms);
	shard_learn(peer, &hello->shards);
}

/* If the old channel has ended unheard, as by a reboot, only a write shows it. */
static void refuse_for_now(struct peer *accepted, struct peer *peer)
{
	if (peer->wire.resend && peer->wire.channel && peer->wire.channel->silent_since)
		resume_break(peer->conn.resume, FI_ETIMEDOUT, NULL);
	else if (conn_is_up(peer) && !peer->wire.out.blocked)
		output_control(&peer->wire, (struct frame){ FRAME_ACK, 0, 0 }, NULL);
	refuse(accepted, FI_EALREADY);
}

/* The hello may also be a leftover from another path, while the first has been welcomed. */
static void welcome_again(struct peer *accepted, struct resume *resume)
{
	struct wire *wire = &resume->peer->wire;
	uint32_t flags = FRAME_RESUMES | (wire->credit.withheld ? FRAME_NO_CREDIT : 0);
	uint8_t payload[HELLO_MAX];
	size_t len = write_welcome(peer_ep(accepted), resume, payload);

	if (wire->channel || !wire->resend || wire->phase == WIRE_FAILED ||
	    wire->resend->received || wire->resend->confirmed)
		refuse_for_now(accepted, resume->peer);
	else if (output_control(&accepted->wire,
				(struct frame){ frame_control(FRAME_WELCOME | flags, len),
						WIRE_GREETING, peer_ep(accepted)->incarnation },
				payload))
		resume_again(resume, accepted);
	else
		wire_fail(&accepted->wire, FI_ENOMEM, NULL);
}

/* Tell whether the peer may have taken a hello of ours, and so count itself connected. */
static bool may_be_welcomed(const struct peer *peer)
{
	struct resume *resume = peer->conn.resume;

	if (conn_hello_is_out(peer) || !resume)
		return conn_hello_is_out(peer);
	weft_list_for_each(node, &resume->candidates)
		if (conn_hello_is_out(candidate_at(node)))
			return true;
	return resume->is_in_doubt && conn_state(peer) != CONN_IDLE;
}

/* Tell whether the hello was made after its sender had left the connection that we still hold. */
static bool has_left(const struct peer *peer, const struct greeting *hello)
{
	return hello->frame.word1 != peer->incarnation ||
	       (hello->resumes &&
		(int32_t)(hello->terms.serial - peer->conn.resume->peer_serial) > 0);
}

static void admit(struct peer *accepted, struct peer *peer, bool by_alias,
		  const struct greeting *hello)
{
	struct conn_ep *ep = peer_ep(peer);
	bool we_win = memcmp(ep->name.bytes, peer->addr.bytes, ep->format->len) > 0;
	bool is_taken = peer->conn.state == CONN_ESTABLISHED;
	bool is_same = hello->frame.word1 == peer->incarnation;
	bool has_alias = conn_is_up(peer) && peer->conn.came_by_alias && is_same;

	if (peer->wire.resend && peer->wire.resend->is_parked && !is_same) {
		/* Only a dial tells whether the peer has restarted, or another has its name. */
		peer->conn.resume->park.needs_channel = true;
		resume_schedule(peer->conn.resume);
		refuse(accepted, FI_EALREADY);
	} else if (peer->wire.resend && !peer->wire.channel && has_left(peer, hello) &&
		   (is_same || !peer->conn.resume->park.needs_channel) &&
		   (!is_same || by_alias == peer->conn.came_by_alias)) {
		wire_fail(&peer->wire, FI_ECONNRESET, NULL);
		refuse(accepted, FI_EALREADY);
	} else if (has_alias || (by_alias && ((is_taken ? is_same : may_be_welcomed(peer)) ||
					      same_address(&peer->addr, &ep->name)))) {
		/* The initiator cannot know that it has us twice, so it gets a second connection.
		 */
		conn_unlist(accepted);
		accepted->addr = peer->addr;
		peer_share_identity(accepted, peer);
		welcome(accepted, hello);
	} else if (is_taken || (we_win && may_be_welcomed(peer))) {
		refuse_for_now(accepted, peer);
	} else {
		adopt(peer, accepted);
		welcome(peer, hello);
		peer->conn.came_by_alias = by_alias;
	}
}

static void on_hello(struct peer *accepted, const struct frame *frame, const uint8_t *payload)
{
	struct conn_ep *ep = peer_ep(accepted);
	const struct weft_addr_format *format = ep->format;
	union weft_addr initiator, target;
	bool by_alias, is_self;
	struct greeting hello;
	struct resume *resume;
	struct peer *peer;
	int err;

	if (!read_greeting(accepted, frame, payload, 2 * format->len, &hello) ||
	    weft_addr_import(format, &initiator, hello.names, format->len) ||
	    weft_addr_import(format, &target, hello.names + format->len, format->len)) {
		refuse(accepted, EAFNOSUPPORT);
		return;
	}
	by_alias = !same_address(&target, &ep->name);
	is_self = same_address(&initiator, &ep->name);
	if (!ep_answers_to(ep, &target) || (!by_alias && is_self && !ep->wires.region_link)) {
		refuse(accepted, FI_ECONNREFUSED);
		return;
	}
	resume = hello.resumes ? resume_find(ep, hello.terms.token, false) : NULL;
	if (resume && resume->peer->incarnation == frame->word1) {
		welcome_again(accepted, resume);
		return;
	}
	err = ep->closing ? ESHUTDOWN : auth_check_caller(accepted, &initiator, by_alias);
	if (err) {
		refuse(accepted, err == FI_EMFILE && park_make_room(accepted) ? FI_EAGAIN : err);
		return;
	}
	if (frame->control & FRAME_UPGRADES && !is_self &&
	    upgrade_redirect(accepted, &initiator, &target))
		return;
	err = namesake_resolve(ep, &initiator, frame->word1, hello.shards.count != 1);
	if (err) {
		refuse(accepted, err);
		return;
	}
	peer = peer_named(ep, hello.shards.count ? &initiator : hello.shards.names);
	if (peer && !hello.shards.count)
		peer = peer_of_identity(ep, &initiator, peer);
	if (peer)
		admit(accepted, peer, by_alias || is_self, &hello);
	else
		wire_fail(&accepted->wire, FI_ENOMEM, NULL);
}

static void on_refusal(struct wire *wire, uint64_t err)
{
	if (err == EPROTOTYPE)
		wire_fail(wire, FI_ECONNREFUSED, "it is a passive endpoint of FI_EP_MSG");
	else if (err == FI_EALREADY)
		wire_fail(wire, FI_EALREADY,
			  "it is connected to another endpoint with this address");
	else if (err == FI_EADDRINUSE)
		wire_fail(wire, FI_EADDRINUSE, "it has this endpoint's own address and port");
	else if (err == FI_EACCES)
		wire_fail(wire, FI_EACCES,
			  "it takes only its own user, by its whole address" NEEDS_KEY);
	else if (err == EAFNOSUPPORT)
		wire_fail(wire, FI_ECONNREFUSED, "it uses another provider or address family");
	else
		wire_fail(wire, FI_ECONNREFUSED, "another endpoint has that address now");
}

/* A port that a shard had may pass to another endpoint, and the reverse. */
static bool has_its_identity(const struct peer *peer, const struct peer_shards *shards)
{
	return peer->identity == peer ?
		       shards->count :
		       !shards->count && same_address(shards->names, peer_name(peer->identity));
}

/* @speaker is the peer, or a candidate for it. */
static void on_welcome(struct peer *speaker, const struct frame *frame, const void *payload)
{
	const struct candidate candidate = speaker->conn.candidate;
	struct peer *peer = candidate.of ? candidate.of->peer : speaker;
	const struct weft_addr_format *format = peer_ep(peer)->format;
	struct greeting welcome;
	union weft_addr name;

	if (!read_greeting(speaker, frame, payload, format->len, &welcome) ||
	    weft_addr_import(format, &name, welcome.names, format->len)) {
		wire_violation(&speaker->wire, "its greeting is malformed");
		return;
	}
	if (upgrade_has_strayed(speaker, frame) || !has_its_identity(peer, &welcome.shards)) {
		on_refusal(&speaker->wire, FI_ECONNREFUSED);
		return;
	}
	if (!peer_learn_name(peer, &name)) {
		wire_fail(&speaker->wire, FI_ENOMEM, NULL);
		return;
	}
	if (speaker != peer)
		adopt(peer, speaker);
	peer->wire.out.rx_count = welcome.rx_count;
	peer->origin = welcome.origin;
	conn_establish(peer, frame);
	if (welcome.resumes) {
		peer_ep(peer)->first_path_loses = candidate.of &&
						  candidate.path != candidate.of->current;
		resume_begin(peer, candidate.of ? candidate.path : peer->conn.resume->current,
			     welcome.terms);
	} else {
		resume_end(peer);
	}
	shard_learn(peer, &welcome.shards);
}

static void on_greeting(struct peer *peer, const struct frame *frame, const void *payload)
{
	const struct resume *resume = peer->conn.candidate.of;

	if (frame_type(frame->control) == FRAME_INQUIRY)
		inquiry_on_frame(peer, frame, payload);
	else if (frame_type(frame->control) == FRAME_RESUME ||
		 (resume && resume->peer->wire.resend))
		resume_on_greeting(peer, frame, payload);
	else if (frame_type(frame->control) == FRAME_HELLO)
		on_hello(peer, frame, payload);
	else if (frame_type(frame->control) == FRAME_WELCOME)
		on_welcome(peer, frame, payload);
	else if (frame->word1 == REDIRECTED && !resume)
		upgrade_on_redirect(peer, payload, frame_len(frame->control));
	else
		on_refusal(&peer->wire, frame->word1);
}

const struct conn_ops rdm_conn_ops = {
	.hello = FRAME_HELLO,
	.connect = connect_next,
	.on_greeting = on_greeting,
	.recover = connect_recover,
};
