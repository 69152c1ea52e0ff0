/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Endpoints in containers, or behind address translation, can have one socket address. A caller
 * whose name is taken, by this endpoint or by a connected peer, gets a stand-in for it. That helps
 * only an application that learns its callers' names from FI_SOURCE_ERR. Any other would answer the
 * wrong peer, so there the caller is refused.
 */
#include "src/engine/conn/steps.h"

/* A peer that has restarted has its name back within this time, as its old connection ends. */
#define RESTART_TIME (250 * WEFT_MSEC)
/* A caller that is refused tries again at least once a second. */
#define DISPUTE_MAX (3 * WEFT_SEC)

/* Tell whether @holder has stayed connected while another endpoint has been asking for its name. */
static bool keeps_its_name(struct peer *holder, uint64_t incarnation)
{
	uint64_t now = weft_now();

	if (!holder || !conn_is_up(holder) || holder->incarnation == incarnation)
		return false;
	if (now - holder->conn.disputed_since > DISPUTE_MAX)
		holder->conn.disputed_since = now;
	return now - holder->conn.disputed_since >= RESTART_TIME;
}

int namesake_resolve(struct conn_ep *ep, union weft_addr *name, uint64_t incarnation,
		     bool has_shards)
{
	bool has_ours = same_address(name, &ep->name) && incarnation != ep->incarnation;
	union weft_sockaddr stand_in = { .addr = *name };
	const struct peer *known;

	/* The hellos of its other shards would have the name, and not the incarnation. */
	if (has_shards || !(ep->wires.ep->info->caps & FI_SOURCE_ERR) || !ep_has_socket_names(ep))
		return has_ours ? FI_EADDRINUSE : 0;
	weft_sockaddr_make_stand_in(&stand_in, incarnation);
	known = peer_find(ep, &stand_in.addr);
	if (has_ours || (known && known->incarnation == incarnation) ||
	    keeps_its_name(peer_find(ep, name), incarnation))
		*name = stand_in.addr;
	return 0;
}
