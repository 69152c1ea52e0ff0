/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Accepted channels, until their hello is heard. Each has a nameless peer of its own. A real peer
 * may compute for hours between the steps of its handshake, so these channels are bounded in number
 * and not in time. One that has to make room is told to connect again.
 */
#include <sys/resource.h>

#include "src/engine/conn/steps.h"

/* Channels that are older than the timeout may have one in so many of the process's descriptors. */
#define OVERDUE_SHARE 8

static struct peer *peer_waiting_at(struct weft_list *node)
{
	return weft_container_of(node, struct peer, conn.unauthenticated.node);
}

/* @err is FI_EAGAIN to make room, or ESHUTDOWN for a goodbye. */
static void dismiss(struct peer *peer, int err)
{
	conn_unlist(peer);
	wire_fail(&peer->wire, err, err == FI_EAGAIN ? "too many handshakes are under way" : NULL);
}

/* A channel that has begun its proof stays, or slow peers could push each other out for ever. */
static void become_overdue(struct weft_timer *timer)
{
	struct rlimit limit = { .rlim_max = UNAUTHENTICATED_MAX };
	struct peer *peer = peer_of_timer(timer);
	struct weft_list *own = &peer->conn.unauthenticated.node;
	struct conn_ep *ep = peer_ep(peer);

	if (conn_state(peer) == CONN_FAILING || weft_list_empty(own))
		return;
	weft_list_unlink(own);
	weft_list_append(&ep->overdue, own);
	peer->conn.unauthenticated.overdue = true;
	getrlimit(RLIMIT_NOFILE, &limit);
	if (++ep->overdue_count <= weft_min(limit.rlim_max, UNAUTHENTICATED_MAX) / OVERDUE_SHARE)
		return;
	weft_list_for_each(node, &ep->overdue) {
		if (peer_waiting_at(node)->conn.auth.step == AUTH_NONE || node == own) {
			dismiss(peer_waiting_at(node), FI_EAGAIN);
			return;
		}
	}
}

int conn_accept(struct weft_channel *channel)
{
	struct conn_ep *ep = channel->link->ep->impl;
	struct route *route = ep->wires.routes;
	struct peer *peer = peer_new(ep);

	if (!peer)
		return weft_refuse(&ep->wires.ep->log, FI_ENOMEM, "no memory to accept a peer");
	if (ep->unauthenticated_count >= UNAUTHENTICATED_MAX)
		dismiss(peer_waiting_at(ep->unauthenticated.next), FI_EAGAIN);
	while (route->link != channel->link)
		route++;
	wire_set_channel(&peer->wire, route, channel);
	channel->has_challenge = auth_has_key(peer);
	conn_set_state(peer, CONN_UNAUTHENTICATED);
	weft_list_append(&ep->unauthenticated, &peer->conn.unauthenticated.node);
	ep->unauthenticated_count++;
	conn_start_timer(peer, ep->wires.timeout, become_overdue);
	if (ep->refuses_all)
		dismiss(peer, ESHUTDOWN);
	return 0;
}

void accept_recover(struct peer *peer)
{
	int err = peer->wire.failure.err;

	if (peer->conn.state == CONN_UNAUTHENTICATED && (err == FI_EAGAIN || err == ESHUTDOWN)) {
		conn_refuse(peer, err, NULL, 0);
		wire_flush(&peer->wire);
	}
	conn_disconnect(peer);
	if (peer->wire.failure.why)
		weft_log_info(&peer->wire.ep->ep->log, "dropped an unauthenticated channel: %s",
			      peer->wire.failure.why);
}

void accept_dismiss_all(struct conn_ep *ep)
{
	ep->refuses_all = true;
	weft_list_for_each(node, &ep->unauthenticated)
		dismiss(peer_waiting_at(node), ESHUTDOWN);
	weft_list_for_each(node, &ep->overdue)
		dismiss(peer_waiting_at(node), ESHUTDOWN);
}
