/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's statistics, by the names that docs/providers.md gives. */
#include <stdio.h>

#include <weft/stats.h>

#include "src/engine/engine.h"
#include "util/queue/cq.h"

struct visitor {
	weft_stats_visit *visit;
	void *arg;
	const char *link; /* The one that is being shown. */
};

static void show(const struct visitor *visitor, const char *group, const char *what,
		 const char *unit, uint64_t value)
{
	char name[96];

	snprintf(name, sizeof(name), "%s.%s%s", group, what, unit);
	visitor->visit(name, value, visitor->arg);
}

static void show_counter(const struct visitor *visitor, const char *group, const char *what,
			 struct traffic_counter counter)
{
	show(visitor, group, what, ".messages", counter.messages);
	show(visitor, group, what, ".bytes", counter.bytes);
}

static struct traffic_counter sum(struct traffic_counter a, struct traffic_counter b)
{
	return (struct traffic_counter){ a.messages + b.messages, a.bytes + b.bytes };
}

/* Messages are shown twice: by protocol, and by operation. */
static void show_traffic(const struct visitor *visitor, const char *link, const char *direction,
			 const struct traffic_counter *counters)
{
	const struct traffic_counter *eager = &counters[TRAFFIC_EAGER],
				     *rendezvous = &counters[TRAFFIC_RENDEZVOUS];
	char group[48];

	snprintf(group, sizeof(group), "%s.%s", link, direction);
	show_counter(visitor, group, "eager", sum(eager[0], eager[1]));
	show_counter(visitor, group, "rendezvous", sum(rendezvous[0], rendezvous[1]));
	show_counter(visitor, group, "untagged", sum(eager[0], rendezvous[0]));
	show_counter(visitor, group, "tagged", sum(eager[1], rendezvous[1]));
	show_counter(visitor, group, "write", counters[TRAFFIC_WRITE]);
	show_counter(visitor, group, "read", counters[TRAFFIC_READ]);
	show_counter(visitor, group, "atomic", counters[TRAFFIC_ATOMIC]);
}

static void show_link_statistic(const char *name, uint64_t value, void *visitor)
{
	show(visitor, ((struct visitor *)visitor)->link, name, "", value);
}

static void show_route(struct visitor *visitor, const struct route *route)
{
	const char *link = visitor->link = route->link->ops->name;

	show(visitor, link, "connections", "", route->connections);
	show_traffic(visitor, link, "sent", route->sent);
	show_traffic(visitor, link, "received", route->received);
	show_counter(visitor, link, "copied", route->copied);
	if (route->link->ops->statistics)
		route->link->ops->statistics(route->link, show_link_statistic, visitor);
}

static size_t overflow_peak(const struct engine *engine, const struct weft_portal *portal)
{
	size_t tx = portal->tx.cq ? portal->tx.cq->spilled_peak : 0;
	size_t rx = portal->rx.cq ? portal->rx.cq->spilled_peak : 0;

	return weft_max(engine->overflow_peak, weft_max(tx, rx));
}

const struct route *stats_routes(const struct weft_portal *portal, size_t *count)
{
	struct conn_ep *ep = portal->ep->impl;

	peer_settle_all_counts(ep);
	if (portal->role == WEFT_ROLE_CONNECTED) {
		*count = 1;
		return &((struct rx_context *)portal->state)->cm.route;
	}
	*count = ep_is_addressed(ep) ? ep->wires.route_count : 0;
	return ep->wires.routes;
}

static void show_encryption(const struct visitor *visitor, const struct weft_portal *portal)
{
	struct weft_encryption counts = *engine_of(portal->ep->impl)->encryption;

	if (portal->role == WEFT_ROLE_CONNECTED) {
		const struct rx_context *rx = portal->state;

		counts.encrypted = rx->cm.is_encrypted;
		counts.unencrypted = rx->cm.route.connections - counts.encrypted;
	}
	show(visitor, "channels", "encrypted", "", counts.encrypted);
	show(visitor, "channels", "unencrypted", "", counts.unencrypted);
}

void stats_visit(struct weft_portal *portal, weft_stats_visit *visit, void *arg)
{
	const struct engine *engine = engine_of(portal->ep->impl);
	struct visitor visitor = { visit, arg, NULL };
	size_t count;
	const struct route *routes = stats_routes(portal, &count);

	for (size_t i = 0; i < count; i++)
		show_route(&visitor, &routes[i]);
	show(&visitor, "connections", "resumed", "", engine->conn.resumed);
	show(&visitor, "connections", "moved", "", engine->conn.moved);
	show(&visitor, "connections", "parked", "", engine->conn.parked);
	show_encryption(&visitor, portal);
	show(&visitor, "unexpected", "messages", "", engine->msg.count);
	show(&visitor, "unexpected", "peak", ".messages", engine->msg.count_peak);
	show(&visitor, "unexpected", "peak", ".bytes", engine->msg.held_peak);
	show(&visitor, "overflow", "peak", ".completions", overflow_peak(engine, portal));
	show(&visitor, "send", "retries", "", engine->retries);
	show(&visitor, "send", "postponed", "", engine->postponed);
	show(&visitor, "access", "refused", "", engine->rma.refusals);
}

void stats_keep_overflow(struct engine *engine, const struct weft_portal *portal)
{
	engine->overflow_peak = overflow_peak(engine, portal);
}

static void read_stats(struct fid_ep *fid, weft_stats_visit *visit, void *arg)
{
	struct weft_portal *portal = weft_handle_of(fid)->portal;

	weft_worker_lock(&portal->ep->worker);
	stats_visit(portal, visit, arg);
	weft_worker_unlock(&portal->ep->worker);
}

const struct weft_stats_ops stats_ops = { sizeof(stats_ops), read_stats };
