/* SPDX-License-Identifier: BSD-2-Clause */
/* The engine as an endpoint's provider: opening, progress and closing. */
#include "src/engine/engine.h"

#define REQUESTS_KEPT 512
/* The progress thread notices an application that slows down, so few calls need to ask a clock. */
#define CALLS_PER_CLOCK 32

/* The loop runs on each call only if messages may come through it, and no link asks for patience.
 */
static WEFT_NOINLINE void run_loop(struct conn_ep *ep)
{
	struct wire_ep *wires = &ep->wires;
	struct weft_worker *worker = &wires->ep->worker;
	bool watches = false;
	uint32_t patience = UINT32_MAX;

	for (size_t i = 0; i < wires->route_count; i++) {
		const struct weft_link *link = wires->routes[i].link;

		if (link->polled && link->patience)
			patience = (uint32_t)weft_min(patience, link->patience);
		watches |= !link->polled && i && wires->routes[i].connections;
	}
	weft_loop_run(&worker->loop, patience == UINT32_MAX && watches ? 1 : patience);
	activity_tick(&engine_of(ep)->inspect, worker->loop.last_run);
	worker->watchdog.is_unused = weft_list_empty(&ep->peers);
	weft_watchdog_feed(&worker->watchdog, worker->loop.last_run);
	worker->loop.clock_mask = weft_watchdog_may_hold(&worker->watchdog) ? CALLS_PER_CLOCK - 1 :
									      0;
}

static void engine_progress(void *impl)
{
	struct engine *engine = engine_of(impl);
	struct wire_ep *wires = &engine->conn.wires;
	bool worked = false;

	weft_watchdog_release(&wires->ep->worker.watchdog);
	if (weft_unlikely(!weft_list_empty(&wires->due)))
		conn_serve_all(impl);
	for (const struct poller *poller = engine->pollers; poller->link; poller++)
		if (poller->link->polled)
			worked |= poller->poll(poller->link);
	if (weft_unlikely(weft_loop_due(&wires->ep->worker.loop, !worked)))
		run_loop(impl);
	/* Replies go now: the application may not call again. */
	if (weft_unlikely(!weft_list_empty(&wires->due)))
		conn_serve_all(impl);
}

static int engine_arm(void *impl)
{
	struct engine *engine = engine_of(impl);
	struct wire_ep *wires = &engine->conn.wires;

	activity_sample(&engine->inspect, weft_now());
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

	inspect_close(engine);
	unexpected_fini(&engine->msg);
	routes_close(engine);
	encryption_close(engine);
	weft_pool_fini(&wires->request_pool);
	kept_pools_fini(&wires->kept_pools);
	weft_ids_close(&wires->request_ids);
	weft_hash_clear(&engine->conn.by_token);
	free(engine->conn.gaps.marks);
	weft_timer_stop(&wires->ep->worker.loop, &engine->conn.headroom.timer);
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
	inspect_begin_close(engine);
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

static const void *engine_extension(void *impl, const char *name)
{
	if (!strcmp(name, INQUIRY_OPS) || !strcmp(name, UNLISTED_OPS))
		return inquiry_extension(engine_of(impl), !strcmp(name, INQUIRY_OPS));
	return strcmp(name, WEFT_STATS_OPS) ? NULL : &stats_ops;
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
	.extension = engine_extension,
	.open_portal = engine_open_portal,
	.close_portal = engine_close_portal,
	.cm = &cm_ops,
};

static void engine_init(struct engine *engine, struct weft_ep *ep)
{
	struct conn_ep *conn = &engine->conn;

	conn->wires.ep = ep;
	conn->wires.handlers = &engine_wire_handlers;
	conn->wires.traces = weft_log_enabled(&ep->data_log, FI_LOG_DEBUG);
	weft_list_init(&conn->wires.due);
	weft_list_init(&conn->wires.starved);
	weft_pool_init(&conn->wires.request_pool, REQUEST_SIZE, REQUESTS_KEPT);
	kept_pools_init(&conn->wires.kept_pools);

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
	weft_list_init(&conn->aliases);
	weft_list_init(&conn->unauthenticated);
	weft_list_init(&conn->overdue);
	weft_hash_init(&conn->by_address);
	weft_hash_init(&conn->by_token);

	engine->msg.conn = conn;
	engine->msg.peer_size = engine_peer_size;
	unexpected_init(&engine->msg);
	rma_ep_init(&engine->rma);
	engine->inspect.conn = conn;
	weft_rank_read(&conn->rank, getenv);
}

/* Nothing has been posted or has come, so this may be repeated with fewer receivers. */
static void init_rx_contexts(void *impl)
{
	struct conn_ep *conn = impl;

	conn->first_rx = &conn->msg->rx->context;
	conn->rx_count = conn->wires.ep->receiver_count;
	for (size_t i = 0; i < conn->rx_count; i++)
		msg_rx_init(&conn->msg->rx[i], conn, weft_ep_receiver(conn->wires.ep, i));
}

static int open_rx_contexts(struct conn_ep *conn, struct weft_ep *ep)
{
	conn->msg->rx = calloc(ep->receiver_count, sizeof(*conn->msg->rx));
	if (!conn->msg->rx)
		return -FI_ENOMEM;
	init_rx_contexts(conn);
	return 0;
}

static bool can_be_shard(const struct wire_ep *wires)
{
	for (size_t i = 0; i < wires->route_count; i++)
		if (!wires->routes[i].link->is_repeatable)
			return false;
	return wires->ep->worker.wants_thread;
}

int engine_open(struct weft_ep *ep, const struct engine_links *links)
{
	struct engine *engine = calloc(1, sizeof(*engine));
	int ret;

	if (!engine)
		return -FI_ENOMEM;
	engine_init(engine, ep);
	engine->conn.is_private = links->is_private;
	ret = settings_read(engine);
	if (!ret)
		ret = encryption_open(engine);
	if (!ret && ep->receiver_count)
		ret = open_rx_contexts(&engine->conn, ep);
	if (!ret)
		ret = routes_open(engine, links);
	if (ret) {
		engine_free(engine);
		return ret;
	}
	engine->conn.format->normalize(&engine->conn.name);
	weft_ep_attach(ep, &engine_ops, &engine->conn);
	ep->configure = engine_configure_portal;
	ep->drop_shared_memory = routes_drop_shared_memory;
	ep->become_shard = can_be_shard(&engine->conn.wires) ? init_rx_contexts : NULL;
	ep->first_member = msg_first_member;
	/* The engine feeds the watchdog itself, as it runs the loop. */
	ep->worker.arg = &engine->conn;
	ep->worker.progress = engine_progress;
	ep->worker.arm = engine_arm;
	ep->worker.forget = peer_forget_index;
	ep->worker.revoke = rma_revoke;
	linger_enlist(&engine->conn);
	return 0;
}

int weft_engine_open(struct weft_ep *ep, const struct weft_route *routes, size_t count)
{
	return engine_open(ep, &(struct engine_links){ .routes = routes, .count = count });
}

int weft_engine_open_private(struct weft_ep *ep, const struct weft_route *routes, size_t count)
{
	return engine_open(ep, &(struct engine_links){
				       .routes = routes, .count = count, .is_private = true });
}

int weft_engine_endpoint(struct weft_ep *ep)
{
	const struct weft_provider *provider = ep->fabric->provider;
	struct weft_route route = { .link = provider->link,
				    .len = ep->notation.format->len,
				    .lower = provider->lower };

	return weft_engine_open(ep, &route, 1);
}
