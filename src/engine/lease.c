/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Leases. A device's handle is longer than a key, so an initiator asks the owner what a key stands
 * for, and keeps the answer. The owner lends a region to its device once, until the region closes.
 * It lends only under keys of its own choosing, which never come back, so an old lease can fail but
 * never reach the wrong memory.
 */
#include "src/engine/engine.h"

#define LEASES_MAX 256 /* For each peer. The least recently used goes first. */

struct loan {
	struct weft_list node;
	const struct weft_mr *region;
	void *handle;
	size_t window_len;
	uint8_t window[WEFT_RKEY_MAX];
};

static struct lease *lease_of(struct weft_list *node)
{
	return weft_container_of(node, struct lease, node);
}

static struct lease *known(struct peer *peer, uint64_t key)
{
	weft_list_for_each(node, &peer->leases)
		if (lease_of(node)->key == key)
			return lease_of(node);
	return NULL;
}

static void drop(struct peer *peer, struct lease *lease)
{
	weft_list_unlink(&lease->node);
	peer->lease_count--;
	free(lease);
}

/* One question is out at a time, and counts as an access does. */
static void ask(struct peer *peer, uint64_t key)
{
	struct lease *lease;

	if (peer->asked || peer->access_load == ACCESS_WINDOW)
		return;
	lease = malloc(sizeof(*lease));
	if (!lease || !output_control(peer, (struct frame){ FRAME_LOOKUP, key, 0 }, NULL)) {
		free(lease);
		peer->short_of_memory = true;
		return;
	}
	lease->key = key;
	peer->asked = lease;
	peer->access_load++;
}

const struct lease *lease_find(struct peer *peer, uint64_t key)
{
	struct lease *lease = known(peer, key);

	if (!lease) {
		ask(peer, key);
		return NULL;
	}
	weft_list_unlink(&lease->node);
	weft_list_append(peer->leases.next, &lease->node);
	return lease;
}

void lease_forget(struct peer *peer, uint64_t key)
{
	struct lease *lease = known(peer, key);

	if (lease)
		drop(peer, lease);
}

void lease_forget_all(struct peer *peer)
{
	weft_list_for_each(node, &peer->leases)
		drop(peer, lease_of(node));
	peer->access_load -= !!peer->asked;
	free(peer->asked);
	peer->asked = NULL;
}

void lease_on_answer(struct peer *peer, struct frame frame, const uint8_t *payload)
{
	size_t len = frame_len(frame.control), fixed = sizeof(struct lease_terms);
	struct lease *lease = peer->asked;

	if (!lease || lease->key != frame.word0 || frame.word1 > INT16_MAX || len < fixed ||
	    len - fixed > WEFT_RKEY_MAX) {
		peer_violates(peer, "it sent a lease that was not asked for");
		return;
	}
	lease->err = (int)frame.word1;
	lease->window_len = len - fixed;
	memcpy(&lease->terms, payload, fixed);
	memcpy(lease->window, payload + fixed, lease->window_len);
	if (peer->lease_count++ == LEASES_MAX)
		drop(peer, lease_of(peer->leases.prev));
	weft_list_append(peer->leases.next, &lease->node);
	peer->asked = NULL;
	peer->access_load--;
	peer_schedule(peer);
}

static struct loan *loan_of(struct weft_list *node)
{
	return weft_container_of(node, struct loan, node);
}

static const struct loan *lend(struct engine *engine, const struct weft_mr_view *view)
{
	struct weft_exposure exposure = { .iov = &view->memory,
					  .iov_count = 1,
					  .writable = view->rights & FI_REMOTE_WRITE,
					  .rkey_max = WEFT_RKEY_MAX };
	struct loan *loan;
	int len;

	weft_list_for_each(node, &engine->loans)
		if (loan_of(node)->region == view->region)
			return loan_of(node);
	loan = malloc(sizeof(*loan));
	if (!loan)
		return NULL;
	exposure.rkey = loan->window;
	len = engine->lender->ops->memory->regions->expose_region(engine->lender, &exposure);
	if (len < 0) {
		free(loan);
		return NULL;
	}
	loan->region = view->region;
	loan->handle = exposure.handle;
	loan->window_len = (size_t)len;
	weft_list_append(&engine->loans, &loan->node);
	return loan;
}

static bool counts_accesses(const struct engine *engine)
{
	bool counts = engine->ep->info->caps & FI_RMA_EVENT;

	for (size_t i = 0; i < engine->station_count; i++)
		counts |= weft_portal_counter(engine->stations[i].portal, FI_REMOTE_READ) ||
			  weft_portal_counter(engine->stations[i].portal, FI_REMOTE_WRITE);
	return counts;
}

void lease_on_question(struct peer *peer, uint64_t key)
{
	struct engine *engine = peer->engine;
	uint64_t caps = engine->ep->info->caps;
	struct lease_terms terms = { 0 };
	const struct loan *loan = NULL;
	struct weft_mr_view view;
	struct transfer *reply;
	uint8_t *room;
	size_t len;
	int ret;

	if (peer->route->link != engine->lender) {
		peer_violates(peer, "it asked for a lease that its link cannot use");
		return;
	}
	reply = target_reply_new(peer, 1);
	if (!reply)
		return;
	ret = weft_mr_view(&engine->ep->domain->regions, key, &view);
	if (!ret) /* The device gets no more than this endpoint allows. */
		view.rights &=
			caps & (FI_RMA | FI_ATOMIC) ? caps & (FI_REMOTE_READ | FI_REMOTE_WRITE) : 0;
	if (!ret && view.rights && !(loan = lend(engine, &view)))
		ret = -FI_ENOMEM;
	if (!ret)
		terms = (struct lease_terms){ view.base,
					      view.memory.iov_len,
					      (uintptr_t)view.memory.iov_base,
					      view.rights,
					      caps,
					      view.is_counted || counts_accesses(engine) };
	len = sizeof(terms) + (loan ? loan->window_len : 0);
	room = output_room(reply, len);
	if (!room) {
		transfer_end(reply, NULL);
		peer_fail(peer, FI_ENOMEM, "no memory to answer it");
		return;
	}
	memcpy(room, &terms, sizeof(terms));
	if (loan)
		memcpy(room + sizeof(terms), loan->window, loan->window_len);
	output_filled(reply,
		      (struct frame){ frame_control(FRAME_LEASE, len), key, (uint64_t)-ret });
}

void lease_revoke(struct engine *engine, const struct weft_mr *region)
{
	weft_list_for_each(node, &engine->loans) {
		if (region && loan_of(node)->region != region)
			continue;
		engine->lender->ops->memory->conceal(engine->lender, loan_of(node)->handle, false);
		weft_list_unlink(node);
		free(loan_of(node));
	}
}
