/* SPDX-License-Identifier: BSD-2-Clause */
/* The engine as an endpoint's provider: opening, progress and closing. */
#include <stdarg.h>
#include <stdio.h>

#include "src/engine/engine.h"
#include "util/base/log.h"

#define TRANSFERS_KEPT 512
#define STORE_BYTES_KEPT 32768

/* A peer that asks for service again meanwhile waits for the next call. */
WEFT_NOINLINE void engine_serve(struct engine *engine)
{
	struct weft_list due;

	weft_list_take(&due, &engine->todo);
	while (!weft_list_empty(&due))
		peer_serve(weft_container_of(weft_list_pop(&due), struct peer, todo));
}

/* If no link asks for patience, the loop runs on each call, unless all messages come by polling. */
static WEFT_NOINLINE void run_loop(struct engine *engine)
{
	bool polls = false, watches = false;
	uint32_t patience = UINT32_MAX;

	for (size_t i = 0; i < engine->route_count; i++) {
		const struct weft_link *link = engine->links[i];

		if (link->polled && link->patience)
			patience = (uint32_t)weft_min(patience, link->patience);
		polls |= link->polled && i;
		watches |= !link->polled && i && engine->routes[i].connections;
	}
	weft_loop_run(&engine->ep->worker.loop,
		      patience == UINT32_MAX && (watches || !polls) ? 1 : patience);
}

static void engine_progress(void *impl)
{
	struct engine *engine = impl;
	bool worked = false;

	engine->progress_calls++;
	if (weft_unlikely(!weft_list_empty(&engine->todo)))
		engine_serve(engine);
	for (size_t i = 0; i < engine->route_count; i++)
		if (engine->links[i]->polled)
			worked |= engine->links[i]->ops->polling->poll(engine->links[i]);
	if (weft_unlikely(weft_loop_due(&engine->ep->worker.loop, !worked)))
		run_loop(engine);
	/* Replies go now: the application may not call again. */
	if (weft_unlikely(!weft_list_empty(&engine->todo)))
		engine_serve(engine);
}

static int engine_arm(void *impl)
{
	struct engine *engine = impl;

	weft_list_for_each(node, &engine->todo) {
		if (!weft_container_of(node, struct peer, todo)->short_of_memory)
			return -FI_EAGAIN;
		weft_loop_nap(&engine->ep->worker.loop);
	}
	for (size_t i = 0; i < engine->route_count; i++)
		if (engine->links[i]->ops->polling &&
		    engine->links[i]->ops->polling->arm(engine->links[i]))
			return -FI_EAGAIN;
	return 0;
}

static void engine_getname(void *impl, union weft_addr *name)
{
	*name = ((struct engine *)impl)->name;
}

void engine_notice(struct engine *engine, enum notice notice, const char *format, ...)
{
	char text[768];
	va_list args;

	if (engine->noticed & 1U << notice)
		return;
	engine->noticed |= 1U << notice;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	weft_log_emit(&engine->ep->log, FI_LOG_WARN, __func__, __LINE__, text);
}

static void engine_free(struct engine *engine)
{
	for (size_t i = 0; i < engine->route_count; i++)
		weft_link_close(engine->links[i]);
	for (size_t i = 0; i < STORE_POOLS; i++)
		weft_pool_fini(&engine->store_pools[i]);
	weft_pool_fini(&engine->transfer_pool);
	weft_hash_clear(&engine->by_address);
	free(engine->ids);
	free(engine->table);
	free(engine->stations);
	free(engine);
}

static void engine_close(void *impl)
{
	struct engine *engine = impl;

	if (engine->prints_stats && engine->stations && engine->was_configured)
		stats_print(engine->stations->portal);
	linger_unlist(engine);
	engine->closing = true;
	engine->shows_source = false;
	for (size_t i = 0; i < engine->station_count; i++)
		station_stop(&engine->stations[i]);
	target_revoke(engine, NULL);
	linger_and_say_goodbye(engine);
	weft_list_for_each(node, &engine->peers)
		peer_drop(peer_of(node));
	for (size_t i = 0; i < engine->station_count; i++)
		station_fini(&engine->stations[i]);
	weft_list_for_each(node, &engine->peers)
		peer_free(peer_of(node));
	weft_timer_stop(&engine->ep->worker.loop, &engine->stall.timer);
	engine_free(engine);
}

static const struct weft_ep_ops engine_ops = {
	.size = sizeof(struct weft_ep_ops),
	.send = send_post,
	.recv = recv_post,
	.cancel = recv_cancel,
	.getname = engine_getname,
	.progress = engine_progress,
	.close = engine_close,
	.arm = engine_arm,
	.extension = stats_extension,
	.open_portal = station_open_portal,
	.close_portal = station_close_portal,
	.cm = &call_ops,
};

static const struct weft_ep_hooks engine_hooks = {
	.configure = station_configure,
	.forget = peer_forget_index,
	.revoke = target_revoke,
	.first_member = station_first_member,
};

static const struct weft_upper_ops upper_ops = {
	upper_accept, upper_feed, upper_deliver,   upper_sink,	 upper_sunk,
	upper_ready,  upper_down, upper_is_needed, upper_copied, upper_exposed,
};

static int open_route(struct engine *engine, const struct weft_route *wish, bool is_alone)
{
	const struct weft_link shape = { .ops = wish->link,
					 .upper = &upper_ops,
					 .lower = wish->lower,
					 .is_alone = is_alone,
					 .is_private = engine->is_private,
					 .ep = engine->ep,
					 .loop = &engine->ep->worker.loop,
					 .timeout = engine->timeout };
	union weft_addr part = { 0 };
	struct weft_link *link;
	int ret;

	if (wish->offset + wish->len > engine->format->len)
		return weft_refuse(&engine->ep->log, FI_EINVAL,
				   "cannot use a link: its part lies outside the address");
	if (engine->ep->kind != WEFT_EP_ADDRESSED && wish->link &&
	    wish->link->abi == WEFT_LINK_ABI && !wish->link->cm)
		return 0;
	memcpy(&part, engine->name.bytes + wish->offset, wish->len);
	ret = weft_link_open(&shape, &part, &link);
	if (ret)
		return ret;
	memcpy(engine->name.bytes + wish->offset, &part, wish->len);
	if (link_lends(link->ops))
		engine->lender = link;
	engine->sends_arrive &= !link->ops->frames || link->ops->arrives;
	engine->links[engine->route_count] = link;
	engine->routes[engine->route_count++] =
		(struct route){ .link = link, .offset = wish->offset, .len = wish->len };
	return 0;
}

static void engine_init(struct engine *engine, struct weft_ep *ep)
{
	engine->ep = ep;
	engine->format = ep->notation.format;
	engine->shows_source = ep->kind == WEFT_EP_ADDRESSED && ep->info->caps & FI_SOURCE;
	engine->directs = ep->info->caps & FI_DIRECTED_RECV;
	engine->sends_arrive = true;
	engine->traces = weft_log_enabled(&ep->data_log, FI_LOG_DEBUG);
	weft_copy(&engine->name, ep->info->src_addr,
		  weft_min(ep->info->src_addrlen, engine->format->len));
	weft_random(&engine->incarnation, sizeof(engine->incarnation));
	weft_list_init(&engine->todo);
	weft_list_init(&engine->peers);
	weft_list_init(&engine->strangers);
	weft_list_init(&engine->overdue);
	weft_list_init(&engine->starved);
	weft_list_init(&engine->accesses);
	weft_list_init(&engine->loans);
	weft_hash_init(&engine->by_address);
	for (size_t i = 0; i < STORE_POOLS; i++) {
		size_t size = sizeof(struct stored) + i * STORE_STEP;

		weft_pool_init(&engine->store_pools[i], size, STORE_BYTES_KEPT / size);
	}
	weft_pool_init(&engine->transfer_pool, sizeof(struct transfer), TRANSFERS_KEPT);
}

static int open_stations(struct engine *engine)
{
	engine->stations = calloc(engine->ep->receiver_count, sizeof(*engine->stations));
	if (!engine->stations)
		return -FI_ENOMEM;
	for (size_t *i = &engine->station_count; *i < engine->ep->receiver_count; ++*i)
		station_init(&engine->stations[*i], engine, &engine->ep->receivers[*i]);
	return 0;
}

static int engine_open(struct weft_ep *ep, const struct weft_route *routes, size_t count,
		       bool is_private)
{
	struct engine *engine;
	int ret;

	if (count > WEFT_ROUTES_MAX)
		return weft_refuse(&ep->log, FI_EINVAL, "an endpoint takes at most %d links",
				   WEFT_ROUTES_MAX);
	engine = calloc(1, sizeof(*engine));
	if (!engine)
		return -FI_ENOMEM;
	engine_init(engine, ep);
	engine->is_private = is_private;
	ret = settings_read(engine);
	if (!ret && ep->receiver_count)
		ret = open_stations(engine);
	if (!ret)
		ret = open_route(engine,
				 &(struct weft_route){ &self_link, 0, engine->format->len, NULL },
				 false);
	for (size_t i = 0; i < count && !ret; i++)
		ret = open_route(engine, &routes[i], count == 1);
	if (ret) {
		engine_free(engine);
		return ret;
	}
	engine->format->normalize(&engine->name);
	weft_ep_attach(ep, &engine_ops, engine);
	ep->hooks = &engine_hooks;
	linger_enlist(engine);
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
