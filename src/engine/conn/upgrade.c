/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Upgrades: faster links that an endpoint's address, a socket address, has no room to name.
 *
 * A peer is always found on the link that the address names, so an endpoint with no upgrades is
 * served as before. If the hello there says that the initiator has upgrades too, the acceptor
 * refuses it with a redirect. The initiator then tries the links in order, and last the named one
 * again, with a hello that asks for nothing.
 */
#include "src/engine/conn/steps.h"
#include "util/info/net.h"

static bool has_upgrades(const struct conn_ep *ep)
{
	return ep->upgrades.local || ep->upgrades.socket;
}

bool upgrade_is_on(const struct peer *peer, const struct weft_link *link)
{
	return link == peer_ep(peer)->upgrades.local || link == peer_ep(peer)->upgrades.socket;
}

uint32_t upgrade_hello_flags(const struct peer *peer)
{
	return has_upgrades(peer_ep(peer)) && !peer->conn.attempt.was_redirected ? FRAME_UPGRADES :
										   0;
}

static bool is_on_this_host(const struct conn_ep *ep, const union weft_addr *addr)
{
	const union weft_sockaddr own = { .addr = ep->name }, other = { .addr = *addr };

	return weft_sockaddr_same_host(&own, &other) || !weft_sockaddr_is_remote(&other);
}

static bool is_loopback(const union weft_addr *addr)
{
	const union weft_sockaddr sa = { .addr = *addr };

	return sa.any.sa_family == AF_INET ? ntohl(sa.in.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET :
					     IN6_IS_ADDR_LOOPBACK(&sa.in6.sin6_addr);
}

bool upgrade_redirect(struct peer *accepted, const union weft_addr *initiator,
		      const union weft_addr *target)
{
	const struct conn_ep *ep = peer_ep(accepted);
	struct redirect redirect = ep->upgrades.redirect;
	bool is_near = is_on_this_host(ep, initiator), by_local = is_near && ep->upgrades.local;

	if (!by_local)
		memset(redirect.local, 0, sizeof(redirect.local));
	/* A router or a tunnel that forwards the named port does not forward this one. */
	if (redirect.port && (!is_on_this_host(ep, target) || (!is_near && is_loopback(target))))
		redirect.port = 0;
	if (!by_local && !redirect.port)
		return false;
	redirect.incarnation = ep->incarnation;
	conn_refuse(accepted, REDIRECTED, &redirect, sizeof(redirect));
	return true;
}

void upgrade_on_redirect(struct peer *peer, const void *payload, size_t len)
{
	if (!upgrade_hello_flags(peer) || len != sizeof(struct redirect)) {
		wire_violation(&peer->wire, "its redirect is malformed, or was not asked for");
		return;
	}
	memcpy(&peer->conn.attempt.redirect, payload, len);
	peer->conn.attempt.was_redirected = true;
	wire_fail(&peer->wire, REDIRECTED, NULL);
}

/* The redirect gives only a port, so it cannot send this endpoint to another host. */
void upgrade_address(const struct peer *peer, const struct weft_link *link, union weft_addr *part)
{
	const struct redirect *redirect = &peer->conn.attempt.redirect;
	union weft_sockaddr socket = { .addr = peer->addr };

	if (!peer->conn.attempt.was_redirected)
		return;
	weft_sockaddr_set_port(&socket, redirect->port);
	if (link == peer_ep(peer)->upgrades.local)
		memcpy(part, redirect->local, sizeof(redirect->local));
	else if (redirect->port)
		*part = socket.addr;
}

bool upgrade_has_strayed(const struct peer *peer, const struct frame *welcome)
{
	return upgrade_is_on(peer, peer->wire.route->link) &&
	       welcome->word1 != peer->conn.attempt.redirect.incarnation;
}
