/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Flow control: how much credit each peer gets. wire/credit.c keeps the counts.
 *
 * Quotas grow with use while memory is free. Once unexpected messages take a quarter of their cap,
 * the peers that have some are told to use rendezvous, so that only RTSs pile up. At the cap those
 * peers get no more credit, and the others get the base. A sender that lacks credit says what for,
 * so a message that is wanted passes even then. stall.c watches over the peers that stay held back.
 *
 * Messages outlive their senders. The default cap leaves out those of the departed peer that left
 * the most.
 */
#include "src/engine/msg/flow.h"
#include "util/queue/cq.h"

/* A message this short costs no more to keep than its RTS would. */
#define EAGER_UNDER_PRESSURE 64
/* One peer's flood passes the cap by its last credit. That alone must not shut others out. */
#define DEPARTED_SLACK ((size_t)4 * CREDIT_BASE)

static size_t exempt_held(const struct msg_ep *ep)
{
	return ep->exempt ? ep->exempt->msg->held : 0;
}

size_t flow_used(const struct msg_ep *ep)
{
	return unexpected_memory(ep) - exempt_held(ep);
}

static bool is_backed_up(const struct msg_ep *ep, const struct rx_context *rx)
{
	struct weft_cq *cq = rx && rx->portal ? rx->portal->rx.cq : NULL;

	return cq && cq->spilled >= ep->base_cap / FRAME_COST;
}

/* No receive bounds the CQ entries that peers make with CQ data, so credit does. */
bool flow_cq_is_backed_up(const struct peer *peer)
{
	const struct msg_ep *ep = peer_ep(peer)->msg;

	if (!peer->wire.ep->takes_cq_data)
		return false;
	for (size_t i = 0; i < ep->conn->rx_count; i++)
		if (is_backed_up(ep, &ep->rx[i].context))
			return true;
	return !ep->rx && is_backed_up(ep, peer->rx);
}

/* Once departed peers have left more than the base cap, only a peer that a receive names may add.
 */
bool flow_departed_shut_out(const struct peer *peer)
{
	const struct msg_ep *ep = peer_ep(peer)->msg;

	return ep->departed_held - exempt_held(ep) >=
	       (peer_is_awaited(peer) ? ep->cap : ep->base_cap) + DEPARTED_SLACK;
}

bool flow_shuts_out(const struct peer *peer)
{
	return flow_departed_shut_out(peer) || flow_cq_is_backed_up(peer);
}

/* The quota that the peer should have now. 0 holds it back. */
static size_t plan_quota(const struct peer *peer)
{
	const struct msg_ep *ep = peer_ep(peer)->msg;
	size_t quota = peer->wire.credit.quota, held = peer->msg->held;
	size_t taken = flow_used(ep) + peer->wire.ep->extra_quota - credit_beyond_base(quota);
	size_t spare = ep->cap > taken ? ep->cap - taken : 0;

	if (flow_shuts_out(peer))
		return 0;
	if (flow_used(ep) >= ep->cap) {
		/* Only a long inject costs more than half of the base. */
		size_t least = weft_max(CREDIT_BASE / 2, peer->wire.credit.their_blocked.cost);

		return held + least > CREDIT_BASE ? 0 : CREDIT_BASE - held;
	}
	return weft_min(weft_min(4 * quota, CREDIT_MAX), CREDIT_BASE + spare / 16);
}

static size_t plan_eager_limit(const struct peer *peer, size_t quota)
{
	const struct msg_ep *ep = peer_ep(peer)->msg;

	return peer->msg->held && flow_used(ep) > ep->cap / 4 ? EAGER_UNDER_PRESSURE :
								credit_eager_limit(quota);
}

/* Let one wanted message through. If the last such became unexpected, it must be taken first. */
static void pass(struct peer *peer)
{
	const struct credit *credit = &peer->wire.credit;

	if (peer->msg->held > peer->msg->held_at_pass ||
	    !credit_give(&peer->wire, credit->their_blocked.cost, credit->their_eager_limit))
		return;
	peer->msg->held_at_pass = peer->msg->held;
	peer_ep(peer)->msg->stall.drained = true;
}

static bool is_held_back(const struct peer *peer)
{
	return peer->wire.credit.their_blocked.cost && conn_is_up(peer);
}

static bool has_receive_for(struct peer *peer, const struct blocked_send *send)
{
	struct msg_rx *rx = msg_rx_named(peer, send->rx_index);

	return !(send->flags & FRAME_HAS_CQ_DATA) &&
	       match_find_receive(&rx->queues->posted[!!(send->flags & FRAME_TAGGED)], send->tag,
				  peer->match_id);
}

bool flow_reconsider(struct peer *peer)
{
	if (plan_quota(peer)) {
		credit_request_refill(&peer->wire);
		return false;
	}
	if (is_held_back(peer) && has_receive_for(peer, &peer->wire.credit.their_blocked))
		pass(peer);
	return is_held_back(peer);
}

bool flow_refill(struct peer *peer)
{
	size_t quota = plan_quota(peer);

	if (!quota) {
		credit_starve(&peer->wire);
		return flow_reconsider(peer);
	}
	if (credit_refill(&peer->wire, quota, plan_eager_limit(peer, quota)))
		peer->msg->held_at_pass = SIZE_MAX;
	return false;
}

void flow_on_miss(struct conn_ep *ep, const struct weft_op *op, const struct peer *source)
{
	weft_list_for_each(node, &ep->wires.starved) {
		struct peer *peer = starved_peer(node);
		const struct blocked_send *send = &peer->wire.credit.their_blocked;

		if (!is_held_back(peer) || (source && source->match_id != peer->match_id))
			continue;
		ep->msg->stall.peek_waits |= !!(op->flags & FI_PEEK);
		if ((send->flags & (FRAME_TAGGED | FRAME_HAS_CQ_DATA)) ==
			    frame_flags_of(op->flags & FI_TAGGED) &&
		    match_takes(op->tag, op->ignore, NULL, send->tag, NULL))
			pass(peer);
	}
}

/* An RTS uses little credit, so by itself it would never earn the quota to go eagerly. */
void flow_consider_growth(struct peer *peer, size_t len)
{
	size_t limit = peer->wire.credit.their_eager_limit, quota;

	if (len <= limit || len > peer->wire.link->eager_max)
		return;
	quota = plan_quota(peer);
	if (quota && plan_eager_limit(peer, quota) > limit)
		credit_request_refill(&peer->wire);
}

void flow_relieve(struct peer *peer)
{
	const struct msg_ep *ep = peer_ep(peer)->msg;

	if (flow_used(ep) < ep->cap && !flow_shuts_out(peer)) {
		weft_list_for_each(node, &peer->wire.ep->starved)
			credit_request_refill(&starved_peer(node)->wire);
	} else if (!weft_list_empty(&peer->wire.credit.starved) && plan_quota(peer)) {
		credit_request_refill(&peer->wire);
	}
}
