/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Cached remote keys. A device's handle for a region is longer than the region's key, so an
 * initiator asks the target what a key stands for, and keeps the answer. A target exposes regions
 * only under keys of its own choosing, which never come back, so a stale entry can fail but never
 * reach the wrong memory.
 */
#include "src/engine/rma/initiator.h"

#define RKEYS_MAX 256 /* For each peer. The least recently used goes first. */

static struct cached_rkey *rkey_of(struct weft_list *node)
{
	return weft_container_of(node, struct cached_rkey, node);
}

static struct cached_rkey *known(struct rma_peer *state, uint64_t mr_key)
{
	weft_list_for_each(node, &state->rkeys.list)
		if (rkey_of(node)->mr_key == mr_key)
			return rkey_of(node);
	return NULL;
}

void rkey_release(struct cached_rkey *rkey)
{
	if (rkey && !--rkey->users)
		free(rkey);
}

static void drop(struct rma_peer *state, struct cached_rkey *rkey)
{
	weft_list_unlink(&rkey->node);
	state->rkeys.count--;
	rkey_release(rkey);
}

/* One request is out at a time, and has a load of 1. */
static void ask(struct peer *peer, uint64_t mr_key)
{
	struct frame frame = { FRAME_RKEY_REQUEST | FRAME_CACHED, mr_key, 0 };
	struct rma_peer *state = peer->rma;
	struct cached_rkey *rkey;

	if (state->rkeys.asked || state->unanswered == RMA_LOAD_MAX)
		return;
	rkey = malloc(sizeof(*rkey));
	if (!rkey || !output_control(&peer->wire, frame, NULL)) {
		free(rkey);
		peer->wire.out.short_of_memory = true;
		return;
	}
	rkey->mr_key = mr_key;
	rkey->users = 1;
	state->rkeys.asked = rkey;
	state->unanswered++;
}

struct cached_rkey *rkey_find(struct peer *peer, uint64_t mr_key)
{
	struct cached_rkey *rkey = known(peer->rma, mr_key);

	if (!rkey) {
		ask(peer, mr_key);
		return NULL;
	}
	weft_list_unlink(&rkey->node);
	weft_list_append(peer->rma->rkeys.list.next, &rkey->node);
	return rkey;
}

void rkey_forget(struct peer *peer, uint64_t mr_key)
{
	struct cached_rkey *rkey = known(peer->rma, mr_key);

	if (rkey)
		drop(peer->rma, rkey);
}

void rkey_forget_all(struct peer *peer)
{
	struct rma_peer *state = peer->rma;

	weft_list_for_each(node, &state->rkeys.list)
		drop(state, rkey_of(node));
	state->unanswered -= !!state->rkeys.asked;
	free(state->rkeys.asked);
	state->rkeys.asked = NULL;
}

bool rkey_learn(struct peer *peer, const struct frame *frame, const uint8_t *payload)
{
	size_t len = frame_len(frame->control), fixed = sizeof(struct region_terms);
	struct rma_peer *state = peer->rma;
	struct cached_rkey *rkey = state->rkeys.asked;

	if (!rkey || rkey->mr_key != frame->word0 || frame->word1 > INT16_MAX || len < fixed ||
	    len - fixed > WEFT_RKEY_MAX)
		return false;
	rkey->err = (int)frame->word1;
	rkey->len = len - fixed;
	memcpy(&rkey->terms, payload, fixed);
	memcpy(rkey->bytes, payload + fixed, rkey->len);
	if (state->rkeys.count++ == RKEYS_MAX)
		drop(state, rkey_of(state->rkeys.list.prev));
	weft_list_append(state->rkeys.list.next, &rkey->node);
	state->rkeys.asked = NULL;
	state->unanswered--;
	return true;
}
