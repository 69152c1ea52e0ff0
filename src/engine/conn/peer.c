/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Peers. One is made when the application first names it, or when it connects to us, which may be
 * before its address is inserted. It is freed once it has no channel and nothing refers to it.
 */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "src/engine/conn/steps.h"
#include "util/av/av.h"
#include "util/base/log.h"

struct peer *peer_new(struct conn_ep *ep)
{
	struct peer *peer = ep->handlers->alloc_peer();

	if (!peer)
		return NULL;
	peer->identity = peer;
	peer->match_id = peer;
	peer->rx = ep->first_rx;
	peer->index = FI_ADDR_NOTAVAIL;
	wire_init(&peer->wire, &ep->wires);
	weft_list_init(&peer->conn.unauthenticated.node);
	weft_list_init(&peer->records);
	weft_list_append(&ep->peers, &peer->node);
	return peer;
}

static void drop_alias(struct peer *peer)
{
	if (peer->alias)
		weft_list_remove(&peer->alias->node);
	free(peer->alias);
	peer->alias = NULL;
}

bool peer_learn_name(struct peer *peer, const union weft_addr *name)
{
	drop_alias(peer);
	if (peer->identity != peer || same_address(name, &peer->addr))
		return true;
	peer->alias = malloc(sizeof(*peer->alias));
	if (!peer->alias)
		return false;
	*peer->alias = (struct peer_alias){ .peer = peer, .name = *name };
	weft_list_append(&peer_ep(peer)->aliases, &peer->alias->node);
	return true;
}

void peer_drop_inquiry(struct peer *peer)
{
	if (peer->conn.inquiry)
		free(peer->conn.inquiry->answer.iov_base);
	free(peer->conn.inquiry);
	peer->conn.inquiry = NULL;
}

void peer_free(struct peer *peer)
{
	struct conn_ep *ep = peer_ep(peer);

	ep->handlers->on_free(peer);
	drop_alias(peer);
	peer_drop_inquiry(peer);
	if (peer->named)
		weft_hash_remove(&ep->by_address, &peer->by_address);
	conn_stop_timer(peer);
	weft_list_remove(&peer->wire.due);
	weft_list_remove(&peer->node);
	if (peer->identity != peer && !ep->closing)
		peer_release(peer->identity);
	free(peer);
}

void peer_release(struct peer *peer)
{
	if (!--peer->users && conn_state(peer) == CONN_IDLE)
		wire_schedule(&peer->wire);
}

static struct peer *find(struct conn_ep *ep, const union weft_addr *addr,
			 const struct peer *identity)
{
	weft_hash_for_each(node, &ep->by_address, weft_hash_bytes(addr, ep->format->len, 0)) {
		struct peer *peer = weft_container_of(node, struct peer, by_address);

		if (same_address(&peer->addr, addr) &&
		    peer->identity == (identity ? identity : peer))
			return peer;
	}
	return NULL;
}

struct peer *peer_find(struct conn_ep *ep, const union weft_addr *addr)
{
	return find(ep, addr, NULL);
}

void peer_share_identity(struct peer *peer, struct peer *other)
{
	peer->identity = other->identity;
	peer->match_id = other->match_id;
	peer->identity->users++;
}

/* Each endpoint on a shared receive context has its own record, and all must match alike. */
const void *peer_own_match_id(const struct peer *peer)
{
	const struct conn_ep *ep = peer_ep(peer);

	if (!ep->first_rx->is_shared)
		return peer;
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	return (void *)(uintptr_t)(weft_hash_bytes(&peer->addr, ep->format->len, 0) | 1);
}

struct peer *peer_of_identity(struct conn_ep *ep, const union weft_addr *addr,
			      struct peer *identity)
{
	struct peer *peer = find(ep, addr, identity);
	uint64_t hash;

	if (peer || !(peer = peer_new(ep)))
		return peer;
	hash = weft_hash_bytes(addr, ep->format->len, 0);
	peer->addr = *addr;
	peer->named = true;
	peer->match_id = peer_own_match_id(peer);
	if (identity)
		peer_share_identity(peer, identity);
	weft_hash_insert(&ep->by_address, &peer->by_address, hash);
	wire_schedule(&peer->wire); /* The service frees it, should the caller fail to use it. */
	return peer;
}

struct peer *peer_named(struct conn_ep *ep, const union weft_addr *addr)
{
	return peer_of_identity(ep, addr, NULL);
}

static bool set_index(struct peer *peer, fi_addr_t index)
{
	struct conn_ep *ep = peer_ep(peer);

	if (index >= ep->table_len) {
		size_t len = weft_max(index + 1, 2 * ep->table_len);
		struct peer **table = calloc(len, sizeof(struct peer *));

		if (!table)
			return false;
		weft_copy(table, ep->table, ep->table_len * sizeof(struct peer *));
		free(ep->table);
		ep->table = table;
		ep->table_len = len;
	}
	if (peer->index == index)
		return true;
	/* Another thread is removing an old address, or another process has. */
	peer_forget_index(ep, peer->index);
	peer_forget_index(ep, index);
	ep->table[index] = peer;
	peer->index = index;
	peer->users++;
	return true;
}

int peer_at(struct conn_ep *ep, fi_addr_t index, struct peer **peer)
{
	union weft_addr addr;

	if ((*peer = peer_known_at(ep, index)) && ep->trusts_indices)
		return 0;
	if (weft_av_get(ep->wires.ep->av, index, &addr))
		return weft_refuse(&ep->wires.ep->data_log, FI_EINVAL,
				   "%" PRIu64 " is not in the address vector", index);
	*peer = peer_named(ep, &addr);
	return *peer && set_index(*peer, index) ? 0 : -FI_ENOMEM;
}

fi_addr_t peer_find_index(struct peer *peer)
{
	fi_addr_t index = weft_av_find(peer->wire.ep->ep->av, &peer->addr);

	if (index != FI_ADDR_NOTAVAIL)
		set_index(peer, index); /* Without memory, it is looked up again next time. */
	return index;
}

fi_addr_t peer_find_source(struct peer *peer)
{
	fi_addr_t index = peer_find_index(peer);

	for (struct peer *other = peer_next_record(peer);
	     other != peer && index == FI_ADDR_NOTAVAIL; other = peer_next_record(other))
		index = weft_av_find(peer->wire.ep->ep->av, &other->addr);
	return index;
}

bool peer_is_awaited(const struct peer *peer)
{
	peer_for_each_record(record, peer->identity)
		if (record->directed)
			return true;
	return false;
}

void peer_settle_all_counts(struct conn_ep *ep)
{
	if (ep_is_addressed(ep)) /* A hub has no fast path. */
		weft_list_for_each(node, &ep->peers)
			wire_settle_counts(&peer_in_list(node)->wire);
}

/* The connection stays: the peer may still send, and transfers under way finish. */
void peer_forget_index(void *impl, fi_addr_t index)
{
	struct conn_ep *ep = impl;
	struct peer *peer = peer_known_at(ep, index);

	if (!peer)
		return;
	ep->table[index] = NULL;
	peer->index = FI_ADDR_NOTAVAIL;
	peer_release(peer);
}

bool peer_is_firewalled(struct peer *peer)
{
	struct weft_av *av = peer->wire.ep->ep->av;
	const union weft_sockaddr sa = { .addr = peer->identity->addr };

	return (ep_has_socket_names(peer_ep(peer)) && weft_sockaddr_is_stand_in(&sa)) ||
	       (av && weft_av_is_firewalled(av, &sa.addr));
}

void peer_explain(const struct wire *wire, int err, const char *why, char *text)
{
	const struct peer *peer = peer_of(wire);
	char name[WEFT_ADDR_TEXT_MAX] = "unknown";

	if (!why && err == FI_EMFILE)
		why = "this process is at its hard limit on descriptors (ulimit -n)";
	if (!why && peer->said_goodbye)
		why = "it has closed its endpoint";
	if (!weft_is_zero(&peer->addr, sizeof(peer->addr)))
		peer_ep(peer)->format->print(&peer->identity->addr, name);
	name[strcspn(name, "?")] = '\0'; /* Further fields would leave no room for the cause. */
	snprintf(text, WEFT_ERR_DATA_MAX, "peer %.112s (%s): %s", name,
		 wire->link ? wire->link->name : "no link", why ? why : weft_strerror(err));
}

void peer_notice(struct conn_ep *ep, bool *told, const char *format, ...)
{
	char text[768];
	va_list args;

	if (*told)
		return;
	*told = true;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	weft_log_emit(&ep->wires.ep->log, FI_LOG_WARN, __func__, __LINE__, text);
}
