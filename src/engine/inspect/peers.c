/* SPDX-License-Identifier: BSD-2-Clause */
/* The peers in a snapshot, and the paths on which they could not be reached. */
#include <stdio.h>

#include "src/engine/conn/resume.h"
#include "src/engine/inspect/inspect.h"
#include "src/engine/msg/flow.h"
#include "src/engine/rma/rma.h"

/* Enough to tell who has just gone. A report wants all, for their traffic. */
#define DEPARTED_KEPT 16

static uint8_t link_index(const struct wire_ep *ep, const struct weft_link_ops *ops)
{
	for (size_t i = 0; i < ep->route_count; i++)
		if (ep->routes[i].link->ops == ops)
			return (uint8_t)i;
	return UINT8_MAX;
}

/* Return how many socket addresses of a route the peer's address has. */
static size_t list_sockets(const struct peer *peer, const struct route *route,
			   union weft_addr list[WEFT_ADDRESSES_MAX])
{
	size_t count = route_unpack(&route->place, &peer->addr, list);

	return count && !route->link->ops->shares_memory &&
			       is_socket(&(union weft_sockaddr){ .addr = *list }) ?
		       count :
		       0;
}

static enum snapshot_peer_state state_of(const struct peer *peer, uint64_t *since)
{
	const struct wire *wire = &peer->wire;

	*since = peer->conn.last_failure.at;
	switch (conn_state(peer)) {
	case CONN_ESTABLISHED:
	case CONN_CLOSING:
		if (!wire->resend || (peer->conn.resume->search.goal != SEARCH_LOST &&
				      peer->conn.resume->search.goal != SEARCH_SPARE))
			return PEER_CONNECTED;
		*since = wire->channel && wire->channel->silent_since ?
				 wire->channel->silent_since :
				 peer->conn.resume->search.since;
		return PEER_RESUMING;
	case CONN_IDLE:
	case CONN_FAILING:
		return peer->said_goodbye	   ? PEER_CLOSED :
		       peer->conn.last_failure.err ? PEER_FAILED :
						     PEER_IDLE;
	default:
		*since = weft_max(peer->conn.attempt.since, 1);
		if (!conn_has_sends(peer) && peer->conn.attempt.watched_since)
			*since = peer->conn.attempt.watched_since;
		return PEER_CONNECTING;
	}
}

static uint8_t flags_of(struct peer *peer)
{
	const struct wire *wire = &peer->wire;
	bool is_held = !weft_list_empty(&wire->credit.starved) && wire->credit.their_blocked.cost;

	if (conn_state(peer) == CONN_CLOSING)
		return PEER_DELAYS_CLOSE;
	if (!conn_is_up(peer))
		return 0;
	return (wire->credit.our_blocked.cost ? PEER_LACKS_CREDIT : 0) |
	       (wire->out.blocked && wire->channel ? PEER_LINK_IS_FULL : 0) |
	       (peer->rma->unanswered >= RMA_LOAD_MAX ? PEER_AT_RMA_LIMIT : 0) |
	       (!is_held		   ? 0 :
		flow_cq_is_backed_up(peer) ? PEER_HELD_FOR_CQ :
					     PEER_HELD_FOR_MEMORY);
}

static uint32_t count_sends(const struct peer *peer)
{
	const struct requests *requests = &peer->wire.requests;

	return (uint32_t)(requests->queued_count + requests->under_way + peer->conn.inject_waits);
}

/* The record's since is left as a time on the clock. */
static void describe(struct snapshot_peer *record, struct peer *peer)
{
	const struct wire *wire = &peer->wire;
	union weft_addr list[WEFT_ADDRESSES_MAX];

	*record = (struct snapshot_peer){
		.name = *peer_name(peer),
		.incarnation = peer->incarnation,
		.sent = wire->sent.messages,
		.sent_bytes = wire->sent.bytes - wire->read_bytes,
		.read_bytes = wire->read_bytes,
		.unexpected_bytes = peer->msg->held,
		.receives = (uint32_t)peer->directed,
		.sends = count_sends(peer),
		.rank = peer_rank(peer),
		.pid = peer->origin.pid,
		.flags = flags_of(peer),
		.link = link_index(wire->ep, wire->link),
	};
	record->state = state_of(peer, &record->since);
	if (wire->ep->route_count &&
	    list_sockets(peer, &wire->ep->routes[wire->ep->route_count - 1], list))
		memcpy(record->socket, list, sizeof(record->socket));
}

static void add_path(struct draft *draft, const struct route *route, const void *socket,
		     struct path_outcome outcome)
{
	struct snapshot_path *path = &draft->paths[draft->head->path_count];
	const struct conn_ep *ep = route->link->ep->impl;

	if (draft->head->path_count == SNAPSHOT_PATHS_MAX) {
		draft->head->flags |= SNAPSHOT_IS_PARTIAL;
		return;
	}
	draft->head->path_count++;
	*path = (struct snapshot_path){ .peer = draft->head->peer_count,
					.err = outcome.err,
					.link = link_index(&ep->wires, route->link->ops) };
	memcpy(path->socket, socket, sizeof(path->socket));
	snprintf(path->why, sizeof(path->why), "%s", outcome.why ? outcome.why : "");
}

static void add_paths(struct draft *draft, struct peer *peer, const struct snapshot_peer *record)
{
	struct path_outcome outcome = { peer->conn.last_failure.err, peer->conn.last_failure.why };
	const struct route *route = peer->wire.ep->routes + record->link;

	if (!peer->conn.resume) {
		if (wire_has_reached_host(&peer->wire))
			outcome = (struct path_outcome){ 0 };
		else if (!outcome.err)
			outcome.err = FI_ETIMEDOUT;
		if (record->link != UINT8_MAX)
			add_path(draft, route, record->socket, outcome);
		return;
	}
	weft_list_for_each(node, &peer->conn.resume->paths)
		if (search_outcome(peer->conn.resume, path_of(node), &outcome))
			add_path(draft, path_of(node)->route, path_of(node)->address, outcome);
}

/* The others stand for a channel in its handshake. */
static bool is_real(const struct peer *peer)
{
	return peer->named || peer->connections || (!ep_is_addressed(peer_ep(peer)) && peer->rx);
}

static bool is_involved(const struct peer *peer)
{
	const struct wire *wire = &peer->wire;

	return peer->directed || count_sends(peer) || peer->msg->held || wire->sink.left ||
	       !weft_list_empty(&wire->requests.waiting) || wire->credit.our_blocked.cost ||
	       wire->credit.their_blocked.cost || wire->out.blocked || !conn_is_up(peer) ||
	       peer->index == peer_ep(peer)->msg->last_miss.source;
}

static bool has_room(struct draft *draft)
{
	if (draft->head->peer_count < SNAPSHOT_PEERS_MAX)
		return true;
	draft->head->flags |= SNAPSHOT_IS_PARTIAL;
	return false;
}

static void add_peer(struct draft *draft, struct peer *peer)
{
	struct snapshot_peer *record = &draft->peers[draft->head->peer_count];

	if (!has_room(draft))
		return;
	describe(record, peer);
	if (record->state == PEER_CONNECTING || record->state == PEER_RESUMING ||
	    (record->state == PEER_FAILED && !peer->was_up))
		add_paths(draft, peer, record);
	peer->snapshot_index = draft->head->peer_count++;
}

void peers_add(struct draft *draft, struct inspect_ep *ep, bool all)
{
	struct snapshot_head *head = draft->head;

	weft_list_for_each(node, &ep->conn->peers) {
		struct peer *peer = peer_in_list(node);

		peer->snapshot_index = NO_PEER;
		head->receives += peer->directed;
		head->sends += count_sends(peer);
		if (is_real(peer) && is_involved(peer))
			add_peer(draft, peer);
	}
	for (struct weft_list *at = ep->conn->peers.next; all && at != &ep->conn->peers;
	     at = at->next)
		if (is_real(peer_in_list(at)) && peer_in_list(at)->snapshot_index == NO_PEER)
			add_peer(draft, peer_in_list(at));
	for (size_t i = 0; i < weft_min(ep->departed.count, ep->departed.room) && has_room(draft);
	     i++)
		draft->peers[head->peer_count++] = ep->departed.peers[i];
	for (struct snapshot_peer *at = draft->peers; at < draft->peers + head->peer_count; at++)
		at->since = at->state == PEER_IDLE || at->state == PEER_CONNECTED ?
				    0 :
				    head->now - weft_min(at->since, head->now);
}

void peers_keep_departed(struct inspect_ep *ep, struct peer *peer)
{
	size_t most = ep->is_reported ? SNAPSHOT_PEERS_MAX : DEPARTED_KEPT;

	if (!peer->connections || !ep_is_addressed(ep->conn) || ep->conn->closing)
		return;
	if (ep->departed.count == ep->departed.room && ep->departed.room < most) {
		size_t room = weft_max(2 * ep->departed.room, DEPARTED_KEPT);
		void *peers = reallocarray(ep->departed.peers, room, sizeof(struct snapshot_peer));

		if (!peers)
			return;
		ep->departed.peers = peers;
		ep->departed.room = room;
	}
	describe(&ep->departed.peers[ep->departed.count++ % ep->departed.room], peer);
}
