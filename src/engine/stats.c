/* SPDX-License-Identifier: BSD-2-Clause */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include <weft/stats.h>

#include "src/engine/engine.h"
#include "util/text.h"

struct visitor {
	weft_stats_visit *visit;
	void *arg;
};

static void show(const struct visitor *visitor, const char *group, const char *what,
		 const char *unit, uint64_t value)
{
	char name[96];

	snprintf(name, sizeof(name), "%s.%s%s", group, what, unit);
	visitor->visit(name, value, visitor->arg);
}

static void show_tally(const struct visitor *visitor, const struct route *route, const char *what,
		       const struct tally *tally)
{
	show(visitor, route->link->ops->name, what, ".messages", tally->messages);
	show(visitor, route->link->ops->name, what, ".bytes", tally->bytes);
}

static void read_stats(struct fid_ep *fid, weft_stats_visit *visit, void *arg)
{
	struct weft_ep *ep = weft_ep_of(fid);
	const struct engine *engine = ep->impl;
	struct visitor visitor = { visit, arg };

	weft_lock(&ep->lock);
	for (size_t i = 0; i < engine->route_count; i++) {
		const struct route *route = &engine->routes[i];

		show(&visitor, route->link->ops->name, "connections", "", route->connections);
		show_tally(&visitor, route, "sent.eager", &route->sent[PROTOCOL_EAGER]);
		show_tally(&visitor, route, "sent.rendezvous", &route->sent[PROTOCOL_RENDEZVOUS]);
		show_tally(&visitor, route, "received.eager", &route->received[PROTOCOL_EAGER]);
		show_tally(&visitor, route, "received.rendezvous",
			   &route->received[PROTOCOL_RENDEZVOUS]);
		show_tally(&visitor, route, "copied", &route->copied);
	}
	show(&visitor, "unexpected", "messages", "", engine->stored_count);
	show(&visitor, "unexpected", "peak", ".messages", engine->stored_peak);
	show(&visitor, "unexpected", "peak", ".bytes", engine->held_peak);
	show(&visitor, "send", "retries", "", engine->retries);
	weft_unlock(&ep->lock);
}

const void *stats_extension(void *impl, const char *name)
{
	static const struct weft_stats_ops ops = { sizeof(ops), read_stats };

	return strcmp(name, WEFT_STATS_OPS) ? NULL : &ops;
}

static void add_figure(const char *name, uint64_t value, void *text)
{
	if (value)
		weft_text_add(text, " %s=%" PRIu64, name, value);
}

void stats_print(struct engine *engine)
{
	char buf[4096];
	struct weft_text text = weft_text_start(buf, sizeof(buf) - 1);

	weft_text_add(&text, "weft:%d:%s:stats:", getpid(), engine->ep->object.log.provider);
	read_stats(&engine->ep->fid, add_figure, &text);
	buf[text.used++] = '\n';
	(void)!write(STDERR_FILENO, buf, text.used);
}
