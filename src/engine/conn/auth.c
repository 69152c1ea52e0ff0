/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Who may connect: holders of the job key, or for a private endpoint without one, its own user.
 *
 * An initiator that has a key sends a challenge in place of its hello, and gets one back. Each side
 * then sends a proof, which is a keyed hash of its role and both challenges, and so is good for no
 * other connection. The initiator's proof comes first, so whoever merely connects gets nothing to
 * test guesses against. The hello goes with that proof, so all this adds one round trip.
 */
#include "src/engine/conn/steps.h"
#include "util/av/av.h"
#include "util/info/info.h"

/* What a refusal with FI_EKEYREJECTED carries. */
enum mismatch { OTHER_KEY, INITIATOR_LACKS, ACCEPTOR_LACKS };

struct job_key auth_digest(const void *bytes, size_t len)
{
	return (struct job_key){ { weft_siphash((uint64_t[]){ WIRE_MAGIC, 0 }, bytes, len),
				   weft_siphash((uint64_t[]){ WIRE_MAGIC, 1 }, bytes, len) },
				 true };
}

struct job_key auth_key_under(const struct conn_ep *ep, const struct fi_info *info)
{
	struct iovec key = weft_ep_auth_key(info, ep->wires.ep->domain);

	return key.iov_len ? auth_digest(key.iov_base, key.iov_len) : ep->default_key;
}

static struct job_key key_of(const struct peer *peer)
{
	const struct weft_ep *ep = peer->wire.ep->ep;

	return auth_key_under(peer_ep(peer), ep->kind == WEFT_EP_HUB ?
						     weft_portal_info(peer->rx->portal) :
						     ep->info);
}

bool auth_has_key(const struct peer *peer)
{
	return key_of(peer).is_set;
}

static uint64_t proof(const struct peer *peer, bool of_initiator)
{
	const uint64_t *challenges = peer->conn.auth.challenges;
	uint64_t facts[] = { of_initiator, challenges[0], challenges[1] };

	return weft_siphash(key_of(peer).words, facts, sizeof(facts));
}

static bool say(struct peer *peer, enum frame_type type, uint64_t word)
{
	bool queued =
		output_control(&peer->wire, (struct frame){ type, WIRE_GREETING, word }, NULL);

	if (!queued)
		wire_fail(&peer->wire, FI_ENOMEM, NULL);
	return queued;
}

static void challenge(struct peer *peer, bool as_initiator)
{
	uint64_t *own = &peer->conn.auth.challenges[!as_initiator];

	weft_random(own, sizeof(*own));
	peer->conn.auth.step = as_initiator ? AUTH_AWAITS_CHALLENGE : AUTH_AWAITS_PROOF;
	say(peer, FRAME_CHALLENGE, *own);
}

void auth_hold_hello(struct peer *peer)
{
	if (!auth_has_key(peer))
		return;
	peer->conn.auth.greeting = request_of(weft_list_pop(&peer->wire.requests.frames));
	challenge(peer, true);
}

static void refuse(struct peer *peer, enum mismatch mismatch)
{
	static const char *const faults[] = { "another job key", "no job key",
					      "a job key, and this endpoint has none" };

	weft_log_warn(&peer->wire.ep->ep->log, "refused a peer: it has %s", faults[mismatch]);
	conn_refuse(peer, FI_EKEYREJECTED, &(uint8_t){ (uint8_t)mismatch }, 1);
}

static bool screen_initiator(struct peer *peer, const struct frame *frame)
{
	enum frame_type type = frame_type(frame->control);
	struct auth *auth = &peer->conn.auth;
	bool has_key = auth_has_key(peer);

	if (frame_is_first_greeting(type)) {
		if (!has_key || auth->step == AUTH_PASSED)
			return true;
		refuse(peer, INITIATOR_LACKS);
	} else if (!has_key) {
		refuse(peer, ACCEPTOR_LACKS);
	} else if (type == FRAME_CHALLENGE && auth->step == AUTH_NONE) {
		auth->challenges[0] = frame->word1;
		challenge(peer, false);
	} else if (type == FRAME_PROOF && auth->step == AUTH_AWAITS_PROOF &&
		   frame->word1 == proof(peer, true)) {
		auth->step = AUTH_PASSED;
		say(peer, FRAME_PROOF, proof(peer, false));
	} else {
		refuse(peer, OTHER_KEY);
	}
	return false;
}

static const char *explain_mismatch(uint8_t mismatch)
{
	return mismatch == INITIATOR_LACKS ?
		       "it has a job key, and this endpoint has none" WEFT_SAME_KEY :
	       mismatch == ACCEPTOR_LACKS ?
		       "it has no job key, and this endpoint has one" WEFT_SAME_KEY :
		       "it has another job key" WEFT_SAME_KEY;
}

static bool screen_acceptor(struct peer *peer, const struct frame *frame, const uint8_t *payload)
{
	enum frame_type type = frame_type(frame->control);
	struct auth *auth = &peer->conn.auth;

	if (type == FRAME_REFUSE && frame->word1 == FI_EKEYREJECTED) {
		wire_fail(&peer->wire, FI_EKEYREJECTED,
			  explain_mismatch(frame_len(frame->control) ? *payload : OTHER_KEY));
	} else if (type == FRAME_CHALLENGE && auth->step == AUTH_AWAITS_CHALLENGE) {
		auth->challenges[1] = frame->word1;
		auth->step = AUTH_AWAITS_PROOF;
		if (!say(peer, FRAME_PROOF, proof(peer, true)))
			return false;
		request_move(auth->greeting, REQUEST_SENDING);
		auth->greeting = NULL;
	} else if (type == FRAME_PROOF && auth->step == AUTH_AWAITS_PROOF &&
		   frame->word1 == proof(peer, false)) {
		auth->step = AUTH_PASSED;
	} else if (auth->step != AUTH_NONE && auth->step != AUTH_PASSED) {
		wire_fail(&peer->wire, FI_EKEYREJECTED, "it did not prove that it has the job key");
	} else if (type == FRAME_WELCOME || type == FRAME_REFUSE || type == FRAME_INQUIRY) {
		return true;
	} else {
		wire_violation(&peer->wire, "its greeting is malformed");
	}
	return false;
}

bool auth_screen(struct peer *peer, const struct frame *frame, const void *payload)
{
	return conn_state(peer) == CONN_CONNECTING ? screen_acceptor(peer, frame, payload) :
						     screen_initiator(peer, frame);
}

/* Such an address has no random part: anyone may know it. */
static bool is_known_port(const struct conn_ep *ep, const union weft_addr *addr)
{
	return ep->format->may_be_alias(addr);
}

/* With a job key, the peer has to prove that instead of being this user's. */
static bool checks_user(const struct peer *peer)
{
	const struct conn_ep *ep = peer_ep(peer);

	return ep->is_private && !key_of(peer).is_set && !is_known_port(ep, &ep->name);
}

int auth_check_caller(struct peer *peer, const union weft_addr *initiator, bool by_alias)
{
	const struct weft_ep *ep = peer->wire.ep->ep;
	const struct wire *wire = &peer->wire;
	int ret;

	if (!checks_user(peer))
		return 0;
	if (by_alias) {
		weft_log_warn(&ep->log,
			      "refused a peer that knows only this endpoint's host and port");
		return FI_EACCES;
	}
	/* A server that the program named by its port may be another user's, and connect back. */
	if (is_known_port(peer_ep(peer), initiator) && ep->av &&
	    weft_av_find(ep->av, initiator) != FI_ADDR_NOTAVAIL)
		return 0;
	if (!wire->link->check_user)
		return 0;
	ret = -wire->link->check_user(wire->route->link, wire->channel, NULL);
	return !ret || ret == FI_EMFILE ? ret : FI_EACCES;
}

int auth_check_target(struct peer *peer, struct weft_link *link, const union weft_addr *part)
{
	if (!link->ops->check_user || !checks_user(peer) ||
	    is_known_port(peer_ep(peer), &peer->addr))
		return 0;
	return link->ops->check_user(link, NULL, part);
}
