/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Matching for a peer that is known by several addresses. Each address has a record, with a
 * connection of its own. An alias is an address that led to an endpoint with another name. Records
 * that turn out to have one incarnation form a ring, and share one match id. A ring has at least
 * one alias, so an endpoint with no aliases does no work here. The endpoints of a shared receive
 * context have their records in common rings.
 */
#include "src/engine/msg/flow.h"

/* Go round the endpoints that fill the same match queues as @ep. */
static struct conn_ep *next_sharer(struct conn_ep *ep)
{
	struct msg_rx *rx = msg_rx_of(ep->first_rx);
	struct weft_list *next = rx->member.next;

	return member_of(next == &rx->queues->members ? next->next : next)->context.ep;
}

#define for_each_sharer(each, ep)                    \
	for (struct conn_ep * (each) = (ep); (each); \
	     (each) = next_sharer(each) == (ep) ? NULL : next_sharer(each))

static void rekey(struct match_queues *queues)
{
	for (size_t tagged = 0; tagged < 2; tagged++) {
		match_drop_index(&queues->posted[tagged]);
		match_drop_index(&queues->unexpected[tagged]);
		weft_list_for_each(node, &queues->posted[tagged].entries) {
			struct receive *receive = receive_of(match_entry_of(node));

			if (receive->source)
				receive->match.source = receive->source->match_id;
		}
		weft_list_for_each(node, &queues->unexpected[tagged].entries) {
			struct unexpected *unexpected = unexpected_of(match_entry_of(node));

			unexpected->match.source = unexpected->envelope.peer->match_id;
		}
	}
}

/* Match ids have changed. The messages that waited must match before any newer one can. */
static void match_anew(struct conn_ep *ep)
{
	for_each_sharer(each, ep)
		weft_list_for_each(node, &each->peers)
			peer_in_list(node)->match_id = peer_in_list(node)->identity->match_id;
	for (size_t i = 0; i < ep->rx_count; i++) {
		rekey(ep->msg->rx[i].queues);
		receive_match_unexpected(ep->msg->rx[i].queues);
	}
	for_each_sharer(each, ep) {
		weft_list_for_each(node, &each->wires.starved)
			flow_reconsider(starved_peer(node));
		if (each != ep)
			weft_worker_keep_armed(&each->wires.ep->worker);
	}
}

static void share_id_of(struct peer *peer)
{
	peer_for_each_record(record, peer)
		record->match_id = peer_own_match_id(peer);
}

static bool has_alias(const struct peer *peer, const struct peer_alias *alias)
{
	/* Only its other shards have connected, and each of those has an incarnation of its own. */
	if (!peer->connections)
		return peer->was_up &&
		       !memcmp(peer->addr.bytes, alias->name.bytes, sizeof(peer->addr));
	return peer->incarnation == alias->peer->incarnation;
}

/* Return whether the two were apart. */
static bool join(struct peer *peer, struct peer *to)
{
	peer_for_each_record(record, peer)
		if (record == to)
			return false;
	while (!weft_list_empty(&peer->records)) {
		struct weft_list *other = peer->records.next;

		weft_list_remove(other);
		weft_list_append(&to->records, other);
	}
	weft_list_append(&to->records, &peer->records);
	share_id_of(to);
	return true;
}

/* A process that restarts at a port may have a new name, of which one link's part is the same. */
static bool same_place(const struct conn_ep *ep, const union weft_addr *a, const union weft_addr *b)
{
	union weft_addr of_a[WEFT_ADDRESSES_MAX], of_b[WEFT_ADDRESSES_MAX];

	for (size_t i = 0; i < ep->wires.route_count; i++)
		if (route_unpack(&ep->wires.routes[i].place, a, of_a) &&
		    route_unpack(&ep->wires.routes[i].place, b, of_b) &&
		    !memcmp(of_a->bytes, of_b->bytes, sizeof(*of_a)))
			return true;
	return false;
}

/* A new process is at the place that @peer led to. Only a new connection tells if it still does. */
static void try_again(struct peer *peer, const struct conn_ep *running)
{
	if (conn_state(peer) != CONN_IDLE || !peer->said_goodbye)
		return;
	peer->said_goodbye = false;
	peer->was_up = false;
	if (peer->directed)
		conn_watch(peer);
	if (peer_ep(peer) != running)
		weft_worker_keep_armed(&peer->wire.ep->ep->worker);
}

void alias_forget(struct peer *peer)
{
	struct peer *rest = peer_next_record(peer);
	struct conn_ep *ep = peer_ep(peer);

	if (rest == peer)
		return;
	weft_list_remove(&peer->records);
	share_id_of(peer);
	share_id_of(rest);
	peer_for_each_record(record, rest) {
		if (peer_ep(record)->closing)
			continue;
		if (record->directed) /* Its receives may have relied on the other's connection. */
			conn_watch(record);
		if (ep->closing)
			ep = peer_ep(record);
	}
	if (!ep->closing)
		match_anew(ep);
	if (!ep->closing && ep != peer_ep(peer))
		weft_worker_keep_armed(&ep->wires.ep->worker);
}

/* One of the two has just connected at @running. Return whether their rings became one. */
static bool compare(struct peer *peer, struct peer_alias *alias, const struct conn_ep *running)
{
	if (peer && has_alias(peer, alias))
		return join(peer, alias->peer);
	if (peer && (peer->said_goodbye || alias->peer->said_goodbye) &&
	    same_place(peer_ep(peer), &peer->addr, &alias->name)) {
		try_again(peer, running);
		try_again(alias->peer, running);
	}
	return false;
}

void alias_on_established(struct peer *peer, bool restarted)
{
	struct conn_ep *own = peer_ep(peer);
	struct peer *first = peer->identity;
	bool joined = false;

	if (!first->named || own->closing)
		return;
	if (restarted && peer == first)
		alias_forget(first);
	for_each_sharer(ep, own) {
		if (first->alias)
			joined |= compare(peer_find(ep, &first->alias->name), first->alias, own);
		weft_list_for_each(node, &ep->aliases)
			joined |= compare(first, weft_container_of(node, struct peer_alias, node),
					  own);
	}
	if (joined)
		match_anew(own);
}
