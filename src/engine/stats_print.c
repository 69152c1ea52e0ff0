/* SPDX-License-Identifier: BSD-2-Clause */
/* What FI_WEFT_STATS prints as an endpoint closes. docs/providers.md shows the forms. */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "src/engine/engine.h"
#include "util/base/text.h"

/* The start of each line, which names the process. With the columns, a line has at most 100. */
#define LABEL_MAX 32
#define COLUMNS "%s %-*s %5s %7s %5s %8s %5s %7s %5s %7s %5s\n"

struct cell {
	char text[24];
};

/* @value as it is up to @exact_max, and above that to three digits, in powers of @base. */
static struct cell cell_of(uint64_t value, uint64_t exact_max, double base)
{
	const char *unit = "KMGTPE";
	double scaled = (double)value / base;
	struct cell cell;
	unsigned int tenths;

	for (; scaled >= 999.5; unit++)
		scaled /= base;
	/* Whole numbers only, since %f would follow the application's locale. */
	tenths = (unsigned int)(scaled * 10 + 0.5);
	if (value <= exact_max)
		snprintf(cell.text, sizeof(cell.text), "%" PRIu64, value);
	else if (tenths < 1000)
		snprintf(cell.text, sizeof(cell.text), "%u.%u%c", tenths / 10, tenths % 10, *unit);
	else
		snprintf(cell.text, sizeof(cell.text), "%u%c", (unsigned int)(scaled + 0.5), *unit);
	return cell;
}

static struct cell count_cell(uint64_t count)
{
	return cell_of(count, 9999999, 1000);
}

static struct cell bytes_cell(uint64_t bytes)
{
	return cell_of(bytes, 9999, 1024);
}

static struct traffic_counter total(const struct traffic_counter *counters, enum traffic first,
				    enum traffic end)
{
	struct traffic_counter sum = { 0 };

	for (size_t i = first; i < end; i++) {
		sum.messages += counters[i].messages;
		sum.bytes += counters[i].bytes;
	}
	return sum;
}

static bool was_used(const struct route *route)
{
	return route->connections || total(route->sent, 0, TRAFFIC_COUNT).messages ||
	       total(route->received, 0, TRAFFIC_COUNT).messages;
}

static void add_row(struct weft_text *text, const char *label, int link_width,
		    const struct route *route)
{
	struct traffic_counter sent = total(route->sent, 0, TRAFFIC_WRITE),
			       received = total(route->received, 0, TRAFFIC_WRITE),
			       out = total(route->sent, TRAFFIC_WRITE, TRAFFIC_COUNT),
			       in = total(route->received, TRAFFIC_WRITE, TRAFFIC_COUNT);

	weft_text_add(text, COLUMNS, label, link_width, route->link->ops->name,
		      cell_of(route->connections, 99999, 1000).text, count_cell(sent.messages).text,
		      bytes_cell(sent.bytes).text, count_cell(received.messages).text,
		      bytes_cell(received.bytes).text, count_cell(out.messages).text,
		      bytes_cell(out.bytes).text, count_cell(in.messages).text,
		      bytes_cell(in.bytes).text);
}

static int find_rank(void)
{
	struct weft_rank rank;

	weft_rank_read(&rank, getenv);
	return rank.rank;
}

/* Hosts differ at the end of the first part of their names, so a label keeps that end. */
static void add_label(struct weft_text *label, const char *process, const char *host)
{
	int len = (int)strcspn(host, "."), room;

	weft_text_add(label, "weft: %s on ", process);
	room = LABEL_MAX - 1 - (int)label->used;
	if (len > room)
		weft_text_add(label, "*%.*s:", room - 1, host + len - (room - 1));
	else
		weft_text_add(label, "%.*s:", len, host);
}

static void add_table(struct weft_text *text, const struct weft_portal *portal)
{
	char host[HOST_NAME_MAX + 1] = "", process[32], label_buf[LABEL_MAX + 1];
	struct weft_text label = weft_text_start(label_buf, sizeof(label_buf));
	size_t count, link_width = 0;
	const struct route *routes = stats_routes(portal, &count);
	int rank = find_rank();
	bool has_rank = rank >= 0;

	for (size_t i = 0; i < count; i++)
		if (was_used(&routes[i]))
			link_width = weft_max(link_width, strlen(routes[i].link->ops->name));
	if (!link_width)
		return;
	link_width = weft_max(link_width, strlen("link"));
	gethostname(host, sizeof(host) - 1);
	snprintf(process, sizeof(process), "%s %d", has_rank ? "rank" : "pid",
		 has_rank ? rank : getpid());
	add_label(&label, process, host);

	weft_text_add(text, "weft: %s on %s: provider %s", process, host, portal->ep->log.provider);
	if (has_rank)
		weft_text_add(text, ", pid %d", getpid());
	weft_text_add(text, "\n" COLUMNS, label.buf, (int)link_width, "link", "conns", "sent",
		      "bytes", "received", "bytes", "RMA-out", "bytes", "RMA-in", "bytes");
	for (size_t i = 0; i < count; i++)
		if (was_used(&routes[i]))
			add_row(text, label.buf, (int)link_width, &routes[i]);
}

static void add_statistic(const char *name, uint64_t value, void *text)
{
	if (value)
		weft_text_add(text, " %s=%" PRIu64, name, value);
}

/* It is one write, so that the lines of ranks that share a file or a pipe stay together. */
void stats_print(struct weft_portal *portal)
{
	char buf[8192];
	struct weft_text text = weft_text_start(buf, sizeof(buf) - 1);

	add_table(&text, portal);
	if (engine_of(portal->ep->impl)->prints_stats == STATS_ALL) {
		weft_text_add(&text, "weft:%d:%s:stats:", getpid(), portal->ep->log.provider);
		stats_visit(portal, add_statistic, &text);
		buf[text.used++] = '\n';
	}
	if (text.used)
		(void)!write(STDERR_FILENO, buf, text.used);
}
