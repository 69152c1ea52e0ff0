/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The rails that are lost to each peer. The record outlives the peer's bundles, so that a loss and
 * a return are each told once, and so that a new bundle does not wait for a rail that is gone.
 */
#include <stdlib.h>

#include "prov/mrail/mrail.h"

#define LOSSES_MAX 4096 /* Peers. One that has died keeps its record until it is the oldest. */

struct loss {
	struct weft_list node;
	union weft_addr peer;
	unsigned int rails; /* A bit for each. */
};

static struct loss *loss_at(struct weft_list *node)
{
	return weft_container_of(node, struct loss, node);
}

static bool has_peer(const struct mrail_bundle *bundle, const union weft_addr *peer)
{
	return !memcmp(bundle->peer.bytes, peer->bytes, sizeof(peer->bytes));
}

static struct loss *loss_of(struct mrail_bundle *bundle)
{
	weft_list_for_each(node, &mrail_of_bundle(bundle)->losses)
		if (has_peer(bundle, &loss_at(node)->peer))
			return loss_at(node);
	return NULL;
}

static void loss_free(struct mrail *mrail, struct loss *loss)
{
	weft_list_unlink(&loss->node);
	mrail->loss_count--;
	free(loss);
}

static struct loss *loss_new(struct mrail_bundle *bundle)
{
	struct mrail *mrail = mrail_of_bundle(bundle);
	struct loss *loss = calloc(1, sizeof(*loss));

	if (!loss)
		return NULL;
	if (mrail->loss_count == LOSSES_MAX)
		loss_free(mrail, loss_at(mrail->losses.next));
	loss->peer = bundle->peer;
	weft_list_append(&mrail->losses, &loss->node);
	mrail->loss_count++;
	return loss;
}

static void tell(struct mrail_bundle *bundle, size_t rail, const char *news)
{
	struct weft_link *link = bundle->base.channel.link;
	char text[WEFT_ADDR_TEXT_MAX];

	weft_layer_addr_format(weft_ep_info(link->ep))->print(&bundle->peer, text);
	weft_log_warn(&link->log, "rail %zu (from 0) to %s %s", rail, text, news);
}

/* The peer may have resumed, with that rail, before the old bundle's end is known here. */
static bool has_returned(struct mrail_bundle *bundle, size_t rail)
{
	for (struct weft_list *node = bundle->base.node.next; node != &bundle->base.conns->all;
	     node = node->next)
		if (mrail_bundle_at(node)->base.state == WEFT_CONN_OPEN &&
		    mrail_has_rail(mrail_bundle_at(node), rail) &&
		    has_peer(mrail_bundle_at(node), &bundle->peer))
			return true;
	return false;
}

void mrail_note_loss(struct mrail_bundle *bundle, size_t rail)
{
	struct loss *loss = loss_of(bundle);

	if (loss ? loss->rails & 1U << rail : !(loss = loss_new(bundle)))
		return;
	loss->rails |= 1U << rail;
	mrail_of_bundle(bundle)->lost[rail]++;
	tell(bundle, rail, "is lost");
	if (has_returned(bundle, rail))
		mrail_note_return(bundle, rail);
}

void mrail_note_return(struct mrail_bundle *bundle, size_t rail)
{
	struct mrail *mrail = mrail_of_bundle(bundle);
	struct loss *loss = loss_of(bundle);

	if (!loss || !(loss->rails & 1U << rail))
		return;
	loss->rails &= ~(1U << rail);
	if (!loss->rails)
		loss_free(mrail, loss);
	mrail->returned[rail]++;
	tell(bundle, rail, "has returned");
}

bool mrail_expects_lane(struct mrail_bundle *bundle)
{
	const struct loss *loss = loss_of(bundle);

	for (size_t i = 0; i < mrail_of_bundle(bundle)->rail_count; i++)
		if (!mrail_has_rail(bundle, i) && !(loss && loss->rails & 1U << i))
			return true;
	return false;
}

void mrail_forget_losses(struct mrail *mrail)
{
	weft_list_for_each(node, &mrail->losses)
		loss_free(mrail, loss_at(node));
}
