/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The job key. A caller that has one sends a challenge in place of its greeting, and gets one back.
 * Each side then sends a proof, which is a keyed hash of its role and both challenges, and so is
 * good for no other connection. The caller's comes first, so a stranger that calls gets nothing to
 * test guesses against. Its greeting goes with its proof, so all this adds one round trip.
 */
#include "src/engine/engine.h"
#include "src/engine/process.h"
#include "util/info/auth.h"

/* What a refusal with FI_EKEYREJECTED carries. */
enum mismatch { OTHER_KEY, CALLER_LACKS, CALLED_LACKS };

const struct weft_setting weft_key_setting = {
	.name = "FI_WEFT_AUTH_KEY",
	.help = "The job key of endpoints that have no auth_key. Only those with the same one may talk.",
};

static struct job_key digest(const void *bytes, size_t len)
{
	return (struct job_key){ { weft_siphash((uint64_t[]){ WIRE_MAGIC, 0 }, bytes, len),
				   weft_siphash((uint64_t[]){ WIRE_MAGIC, 1 }, bytes, len) },
				 true };
}

/* Under a layer, it is the layer's engine that has the key. */
void key_init(struct engine *engine)
{
	const char *text = weft_setting_text(&weft_key_setting);

	if (text && !engine->ep->fabric->is_lower)
		engine->default_key = digest(text, strlen(text));
}

static struct job_key key_of(const struct peer *peer)
{
	const struct weft_ep *ep = peer->engine->ep;
	struct iovec key = weft_ep_auth_key(
		ep->kind == WEFT_EP_HUB ? weft_portal_info(peer->station->portal) : ep->info,
		ep->domain);

	return key.iov_len ? digest(key.iov_base, key.iov_len) : peer->engine->default_key;
}

bool key_is_set(const struct peer *peer)
{
	return key_of(peer).is_set;
}

static uint64_t proof(const struct peer *peer, bool of_caller)
{
	uint64_t facts[] = { of_caller, peer->trial.challenges[0], peer->trial.challenges[1] };

	return weft_siphash(key_of(peer).words, facts, sizeof(facts));
}

static bool say(struct peer *peer, enum frame_kind kind, uint64_t word)
{
	bool queued = output_control(peer, (struct frame){ kind, WIRE_GREETING, word }, NULL);

	if (!queued)
		peer_fail(peer, FI_ENOMEM, NULL);
	return queued;
}

static void challenge(struct peer *peer, bool as_caller)
{
	uint64_t *own = &peer->trial.challenges[!as_caller];

	weft_random(own, sizeof(*own));
	peer->trial.step = as_caller ? TRIAL_AWAITS_CHALLENGE : TRIAL_AWAITS_PROOF;
	say(peer, FRAME_CHALLENGE, *own);
}

void key_hold_greeting(struct peer *peer)
{
	if (!key_is_set(peer))
		return;
	peer->trial.greeting = transfer_of(weft_list_pop(&peer->wire));
	challenge(peer, true);
}

void key_forget(struct peer *peer)
{
	if (peer->trial.greeting)
		transfer_free(peer->trial.greeting);
	peer->trial = (struct trial){ 0 };
}

static void refuse(struct peer *stranger, enum mismatch mismatch)
{
	static const char *const faults[] = { "another job key", "no job key",
					      "a job key, and this endpoint has none" };

	weft_log_warn(&stranger->engine->ep->log, "refused a caller: it has %s", faults[mismatch]);
	connect_refuse(stranger, FI_EKEYREJECTED, &(uint8_t){ (uint8_t)mismatch }, 1);
}

static bool screen_caller(struct peer *stranger, struct frame frame)
{
	enum frame_kind kind = frame_kind(frame.control);
	struct trial *trial = &stranger->trial;
	bool has_key = key_is_set(stranger);

	if (kind == FRAME_HELLO || kind == FRAME_CALL) {
		if (!has_key || trial->step == TRIAL_PASSED)
			return true;
		refuse(stranger, CALLER_LACKS);
	} else if (!has_key) {
		refuse(stranger, CALLED_LACKS);
	} else if (kind == FRAME_CHALLENGE && trial->step == TRIAL_NONE) {
		trial->challenges[0] = frame.word1;
		challenge(stranger, false);
	} else if (kind == FRAME_PROOF && trial->step == TRIAL_AWAITS_PROOF &&
		   frame.word1 == proof(stranger, true)) {
		trial->step = TRIAL_PASSED;
		say(stranger, FRAME_PROOF, proof(stranger, false));
	} else {
		refuse(stranger, OTHER_KEY);
	}
	return false;
}

static void on_refusal(struct peer *peer, struct frame frame, const uint8_t *payload)
{
#define WHERE ": give both one FI_WEFT_AUTH_KEY or auth_key, or weft-run and one ~/.config/weft/key"
	uint8_t mismatch = frame_len(frame.control) ? *payload : OTHER_KEY;

	peer_fail(peer, FI_EKEYREJECTED,
		  mismatch == CALLER_LACKS ? "it has a job key, and this endpoint has none" WHERE :
		  mismatch == CALLED_LACKS ? "it has no job key, and this endpoint has one" WHERE :
					     "it has another job key" WHERE);
}

static bool screen_answer(struct peer *peer, struct frame frame, const void *payload)
{
	enum frame_kind kind = frame_kind(frame.control);
	struct trial *trial = &peer->trial;

	if (kind == FRAME_REFUSE && frame.word1 == FI_EKEYREJECTED) {
		on_refusal(peer, frame, payload);
	} else if (kind == FRAME_CHALLENGE && trial->step == TRIAL_AWAITS_CHALLENGE) {
		trial->challenges[1] = frame.word1;
		trial->step = TRIAL_AWAITS_PROOF;
		if (!say(peer, FRAME_PROOF, proof(peer, true)))
			return false;
		weft_list_append(&peer->wire, &trial->greeting->node);
		trial->greeting = NULL;
	} else if (kind == FRAME_PROOF && trial->step == TRIAL_AWAITS_PROOF &&
		   frame.word1 == proof(peer, false)) {
		trial->step = TRIAL_PASSED;
	} else if (trial->step != TRIAL_NONE && trial->step != TRIAL_PASSED) {
		peer_fail(peer, FI_EKEYREJECTED, "it did not prove that it has the job key");
	} else if (kind == FRAME_WELCOME || kind == FRAME_REFUSE) {
		return true;
	} else {
		peer_violates(peer, "its greeting is malformed");
	}
	return false;
}

bool key_screen(struct peer *peer, struct frame frame, const void *payload)
{
	return peer->state == PEER_DIALLING ? screen_answer(peer, frame, payload) :
					      screen_caller(peer, frame);
}
