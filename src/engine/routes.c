/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's links: opening them in order of preference, and closing them. */
#include <weft/net.h>

#include "src/engine/engine.h"

static void list_pollers(struct engine *engine)
{
	const struct wire_ep *wires = &engine->conn.wires;
	struct poller *poller = engine->pollers;

	for (size_t i = 0; i < wires->route_count; i++) {
		struct weft_link *link = wires->routes[i].link;

		if (link->ops->polling)
			*poller++ = (struct poller){ link, link->ops->polling->poll };
	}
	poller->link = NULL;
}

/* Open a link as the next route. @name holds the wish, and gets the link's address. */
static int open_link(struct engine *engine, const struct weft_route *wish, bool is_last,
		     union weft_addr *name, struct weft_link **link)
{
	struct wire_ep *wires = &engine->conn.wires;
	struct job_key key = auth_key_under(&engine->conn, wires->ep->info);
	const struct weft_link shape = {
		.ops = wish->link,
		.upper = &engine_upper_ops,
		.lower = wish->lower,
		.is_alone = is_last && wires->route_count <= 1,
		.is_last = is_last,
		.is_private = engine->conn.is_private,
		.is_everywhere = wish->is_everywhere,
		.is_resumed = ep_is_addressed(&engine->conn) || wires->ep->fabric->object.is_lower,
		.at_limit = ep_is_addressed(&engine->conn) ? park_at_limit : NULL,
		.may_start_thread = wires->ep->worker.wants_thread,
		.ep = wires->ep,
		.loop = &wires->ep->worker.loop,
		.encryption = engine->encryption,
		.job_key = { key.words[0], key.words[1] },
		.timeout = wires->timeout
	};
	int ret = weft_link_open(&shape, name, link);

	if (ret)
		return ret;
	if ((*link)->ops->memory && (*link)->ops->memory->regions)
		wires->region_link = *link;
	wires->routes[wires->route_count++] = (struct route){ .link = *link, .place = *wish };
	list_pollers(engine);
	return 0;
}

/* The link's own address is first in @list. */
static void pack_addresses(union weft_addr *name, const struct weft_route *route,
			   struct weft_link *link, union weft_addr list[WEFT_ADDRESSES_MAX])
{
	union weft_addr all[WEFT_ADDRESSES_MAX] = { 0 };
	size_t count = 1, listed = link->ops->addresses ? link->ops->addresses(link, all) : 0;

	for (size_t i = 0; i < listed && count < WEFT_ADDRESSES_MAX; i++)
		if (memcmp(all[i].bytes, list->bytes, sizeof(list->bytes)) != 0)
			list[count++] = all[i];
	route->pack(name, list, count);
}

/* Open a link that has a part of the endpoint's address. */
static int open_named(struct engine *engine, const struct weft_route *wish, bool is_last)
{
	struct conn_ep *conn = &engine->conn;
	union weft_addr list[WEFT_ADDRESSES_MAX];
	struct weft_link *link;
	int ret;

	if (wish->offset + wish->len > conn->format->len)
		return weft_refuse(&conn->wires.ep->log, FI_EINVAL,
				   "cannot use a link: its part lies outside the address");
	/* FI_EP_MSG passes over a link that cannot carry it. A faulty table is refused below. */
	if (conn->wires.ep->kind != WEFT_EP_ADDRESSED && wish->link &&
	    wish->link->abi == WEFT_LINK_ABI && !wish->link->cm)
		return 0;
	route_unpack(wish, &conn->name, list);
	ret = open_link(engine, wish, is_last, list, &link);
	if (!ret && wish->pack)
		pack_addresses(&conn->name, wish, link, list);
	else if (!ret)
		memcpy(conn->name.bytes + wish->offset, list, wish->len);
	return ret;
}

/* The endpoint does without an upgrade that does not open. The link has logged why. */
static void open_upgrades(struct engine *engine, const struct engine_links *links)
{
	struct upgrades *upgrades = &engine->conn.upgrades;
	union weft_sockaddr socket = { .addr = engine->conn.name };
	union weft_addr local = { 0 };

	if (links->local_upgrade &&
	    !open_link(engine, &(struct weft_route){ .link = links->local_upgrade }, false, &local,
		       &upgrades->local))
		memcpy(upgrades->redirect.local, &local, sizeof(upgrades->redirect.local));
	weft_sockaddr_set_port(&socket, 0);
	if (links->socket_upgrade &&
	    !open_link(engine, &(struct weft_route){ .link = links->socket_upgrade }, false,
		       &socket.addr, &upgrades->socket))
		upgrades->redirect.port = weft_sockaddr_port(&socket);
}

int routes_open(struct engine *engine, const struct engine_links *links)
{
	struct weft_route self = { .link = &self_link, .len = engine->conn.format->len };
	int ret;

	if (links->count > WEFT_ROUTES_MAX)
		return weft_refuse(&engine->conn.wires.ep->log, FI_EINVAL,
				   "an endpoint takes at most %d links", WEFT_ROUTES_MAX);
	ret = open_named(engine, &self, false);
	if (!ret)
		open_upgrades(engine, links);
	for (size_t i = 0; i < links->count && !ret; i++)
		ret = open_named(engine, &links->routes[i], i + 1 == links->count);
	return ret;
}

void routes_close(struct engine *engine)
{
	for (size_t i = 0; i < engine->conn.wires.route_count; i++)
		weft_link_close(engine->conn.wires.routes[i].link);
}

/* No peer has a route yet, so the routes may move. The address keeps the link's part. */
void routes_drop_shared_memory(void *impl)
{
	struct conn_ep *conn = impl;
	struct wire_ep *wires = &conn->wires;
	size_t kept = 0;

	for (size_t i = 0; i < wires->route_count; i++) {
		struct weft_link *link = wires->routes[i].link;

		if (!link->ops->shares_memory) {
			wires->routes[kept++] = wires->routes[i];
			continue;
		}
		if (link == conn->upgrades.local)
			conn->upgrades.local = NULL;
		weft_link_close(link);
	}
	wires->route_count = kept;
	list_pollers(engine_of(impl));
}
