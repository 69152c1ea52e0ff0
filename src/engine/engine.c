/* SPDX-License-Identifier: BSD-2-Clause */
/* The engine as an endpoint's provider: opening, progress and closing. */
#include "src/engine/engine.h"

#define REQUESTS_KEPT 512

/* If no link asks for patience, the loop runs on each call, unless all messages come by polling. */
static WEFT_NOINLINE void run_loop(struct wire_ep *wires)
{
	bool polls = false, watches = false;
	uint32_t patience = UINT32_MAX;

	for (size_t i = 0; i < wires->route_count; i++) {
		const struct weft_link *link = wires->routes[i].link;

		if (link->polled && link->patience)
			patience = (uint32_t)weft_min(patience, link->patience);
		polls |= link->polled && i;
		watches |= !link->polled && i && wires->routes[i].connections;
	}
	weft_loop_run(&wires->ep->worker.loop,
		      patience == UINT32_MAX && (watches || !polls) ? 1 : patience);
}

static void engine_progress(void *impl)
{
	struct engine *engine = engine_of(impl);
	struct wire_ep *wires = &engine->conn.wires;
	bool worked = false;

	wires->progress_calls++;
	if (weft_unlikely(!weft_list_empty(&wires->due)))
		conn_serve_all(impl);
	for (const struct poller *poller = engine->pollers; poller->link; poller++)
		if (poller->link->polled)
			worked |= poller->poll(poller->link);
	if (weft_unlikely(weft_loop_due(&wires->ep->worker.loop, !worked)))
		run_loop(wires);
	/* Replies go now: the application may not call again. */
	if (weft_unlikely(!weft_list_empty(&wires->due)))
		conn_serve_all(impl);
}

static int engine_arm(void *impl)
{
	struct engine *engine = engine_of(impl);
	struct wire_ep *wires = &engine->conn.wires;

	weft_list_for_each(node, &wires->due) {
		if (!weft_container_of(node, struct wire, due)->out.short_of_memory)
			return -FI_EAGAIN;
		weft_loop_nap(&wires->ep->worker.loop);
	}
	for (const struct poller *poller = engine->pollers; poller->link; poller++)
		if (poller->link->ops->polling->arm(poller->link))
			return -FI_EAGAIN;
	return 0;
}

static void engine_getname(void *impl, union weft_addr *name)
{
	*name = ((struct conn_ep *)impl)->name;
}

static void engine_free(struct engine *engine)
{
	struct wire_ep *wires = &engine->conn.wires;

	unexpected_fini(&engine->msg);
	for (size_t i = 0; i < wires->route_count; i++)
		weft_link_close(wires->routes[i].link);
	weft_pool_fini(&wires->request_pool);
	weft_ids_close(&wires->request_ids);
	weft_hash_clear(&engine->conn.by_address);
	free(engine->conn.table);
	free(engine->msg.rx);
	free(engine);
}

static void engine_close(void *impl)
{
	struct engine *engine = engine_of(impl);
	struct conn_ep *ep = impl;

	if (engine->prints_stats && ep_is_addressed(ep) && engine->was_configured)
		stats_print(ep->first_rx->portal);
	linger_unlist(ep);
	ep->closing = true;
	ep->shows_source = false;
	for (size_t i = 0; i < ep->rx_count; i++)
		msg_rx_stop(&engine->msg.rx[i]);
	rma_revoke(ep, NULL);
	linger_and_say_goodbye(ep);
	weft_list_for_each(node, &ep->peers)
		conn_drop(peer_in_list(node));
	for (size_t i = 0; i < ep->rx_count; i++)
		msg_rx_fini(&engine->msg.rx[i]);
	weft_list_for_each(node, &ep->peers)
		peer_free(peer_in_list(node));
	engine_free(engine);
}

static const struct weft_ep_ops engine_ops = {
	.size = sizeof(struct weft_ep_ops),
	.send = engine_post,
	.recv = msg_post_recv,
	.cancel = msg_cancel,
	.getname = engine_getname,
	.progress = engine_progress,
	.close = engine_close,
	.arm = engine_arm,
	.extension = stats_extension,
	.open_portal = engine_open_portal,
	.close_portal = engine_close_portal,
	.cm = &cm_ops,
};

static int open_route(struct engine *engine, const struct weft_route *wish, bool is_alone)
{
	struct wire_ep *wires = &engine->conn.wires;
	struct poller *poller = engine->pollers;
	const struct weft_link shape = { .ops = wish->link,
					 .upper = &engine_upper_ops,
					 .lower = wish->lower,
					 .is_alone = is_alone,
					 .is_private = engine->conn.is_private,
					 .ep = wires->ep,
					 .loop = &wires->ep->worker.loop,
					 .timeout = wires->timeout };
	union weft_addr part = { 0 };
	struct weft_link *link;
	int ret;

	if (wish->offset + wish->len > engine->conn.format->len)
		return weft_refuse(&wires->ep->log, FI_EINVAL,
				   "cannot use a link: its part lies outside the address");
	/* FI_EP_MSG passes over a link that cannot carry it. A faulty table is refused below. */
	if (wires->ep->kind != WEFT_EP_ADDRESSED && wish->link &&
	    wish->link->abi == WEFT_LINK_ABI && !wish->link->cm)
		return 0;
	memcpy(&part, engine->conn.name.bytes + wish->offset, wish->len);
	ret = weft_link_open(&shape, &part, &link);
	if (ret)
		return ret;
	memcpy(engine->conn.name.bytes + wish->offset, &part, wish->len);
	if (link->ops->memory && link->ops->memory->regions)
		wires->region_link = link;
	while (poller->link)
		poller++;
	if (link->ops->polling)
		*poller = (struct poller){ link, link->ops->polling->poll };
	wires->routes[wires->route_count++] =
		(struct route){ .link = link, .offset = wish->offset, .len = wish->len };
	return 0;
}

static void engine_init(struct engine *engine, struct weft_ep *ep)
{
	struct conn_ep *conn = &engine->conn;

	conn->wires.ep = ep;
	conn->wires.handlers = &engine_wire_handlers;
	conn->wires.traces = weft_log_enabled(&ep->data_log, FI_LOG_DEBUG);
	weft_list_init(&conn->wires.due);
	weft_list_init(&conn->wires.starved);
	weft_pool_init(&conn->wires.request_pool, REQUEST_SIZE, REQUESTS_KEPT);

	conn->handlers = &engine_conn_handlers;
	conn->ops = ep->kind == WEFT_EP_ADDRESSED ? &rdm_conn_ops : &cm_conn_ops;
	conn->msg = &engine->msg;
	conn->rma = &engine->rma;
	conn->format = ep->notation.format;
	conn->shows_source = ep->kind == WEFT_EP_ADDRESSED && ep->info->caps & FI_SOURCE;
	conn->directs = ep->info->caps & FI_DIRECTED_RECV;
	weft_copy(&conn->name, ep->info->src_addr,
		  weft_min(ep->info->src_addrlen, conn->format->len));
	weft_random(&conn->incarnation, sizeof(conn->incarnation));
	weft_list_init(&conn->peers);
	weft_list_init(&conn->unauthenticated);
	weft_list_init(&conn->overdue);
	weft_hash_init(&conn->by_address);

	engine->msg.conn = conn;
	engine->msg.peer_size = engine_peer_size;
	unexpected_init(&engine->msg);
	rma_ep_init(&engine->rma);
}

static int open_rx_contexts(struct conn_ep *conn, struct weft_ep *ep)
{
	struct msg_rx *rx = conn->msg->rx = calloc(ep->receiver_count, sizeof(*rx));

	if (!rx)
		return -FI_ENOMEM;
	conn->first_rx = &rx->context;
	conn->rx_count = ep->receiver_count;
	for (size_t i = 0; i < conn->rx_count; i++)
		msg_rx_init(&rx[i], conn, &ep->receivers[i]);
	return 0;
}

static int engine_open(struct weft_ep *ep, const struct weft_route *routes, size_t count,
		       bool is_private)
{
	struct weft_route self = { &self_link, 0, ep->notation.format->len, NULL };
	struct engine *engine;
	int ret;

	if (count > WEFT_ROUTES_MAX)
		return weft_refuse(&ep->log, FI_EINVAL, "an endpoint takes at most %d links",
				   WEFT_ROUTES_MAX);
	engine = calloc(1, sizeof(*engine));
	if (!engine)
		return -FI_ENOMEM;
	engine_init(engine, ep);
	engine->conn.is_private = is_private;
	ret = settings_read(engine);
	if (!ret && ep->receiver_count)
		ret = open_rx_contexts(&engine->conn, ep);
	if (!ret)
		ret = open_route(engine, &self, false);
	for (size_t i = 0; i < count && !ret; i++)
		ret = open_route(engine, &routes[i], count == 1);
	if (ret) {
		engine_free(engine);
		return ret;
	}
	engine->conn.format->normalize(&engine->conn.name);
	weft_ep_attach(ep, &engine_ops, &engine->conn);
	ep->configure = engine_configure_portal;
	ep->first_member = msg_first_member;
	ep->worker.forget = peer_forget_index;
	ep->worker.revoke = rma_revoke;
	linger_enlist(&engine->conn);
	return 0;
}

int weft_engine_open(struct weft_ep *ep, const struct weft_route *routes, size_t count)
{
	return engine_open(ep, routes, count, false);
}

int weft_engine_open_private(struct weft_ep *ep, const struct weft_route *routes, size_t count)
{
	return engine_open(ep, routes, count, true);
}

int weft_engine_endpoint(struct weft_ep *ep)
{
	const struct weft_provider *provider = ep->fabric->provider;
	struct weft_route route = { provider->link, 0, ep->notation.format->len, provider->lower };

	return weft_engine_open(ep, &route, 1);
}
