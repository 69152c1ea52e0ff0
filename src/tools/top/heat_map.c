/* SPDX-License-Identifier: BSD-2-Clause */
/* Who sent how much to whom, as SVG. It has numbers only, and no text of any process. */
#include <math.h>

#include "src/tools/top/top.h"

#define CELLS_MAX 256 /* On a side. In a larger job, neighbouring ranks share a row. */
#define LABELLED_MAX 8
#define TITLED_MAX 32
#define SHADES 9
#define SIDE 512.0
#define MARGIN 56.0
#define PAIRS_SHOWN 8

/* The style sheet has a colour for each shade. */
struct map {
	const char *noun;
	size_t processes, share, side; /* A row has a share of the processes. */
	double *bytes;		       /* By the sender's row, and then the receiver's. */
	double least, most;	       /* Of the cells that are not empty. */
};

static size_t place_of(const struct process *process)
{
	return process->job->launch->size > 0 ? (size_t)process->rank : process->index;
}

static void add(struct map *map, const struct process *from, const struct process *to,
		uint64_t bytes)
{
	if (place_of(from) < map->processes && place_of(to) < map->processes)
		map->bytes[place_of(from) / map->share * map->side + place_of(to) / map->share] +=
			(double)bytes;
}

static void add_process(struct map *map, const struct process *process)
{
	for_each_known(endpoint, process) {
		const struct snapshot *snapshot = &endpoint->now;

		for (size_t i = 0; i < snapshot->head->peer_count; i++) {
			const struct process *other = snapshot->processes[i];

			if (!other || other->job != process->job)
				continue;
			add(map, process, other, snapshot->peers[i].sent_bytes);
			add(map, other, process, snapshot->peers[i].read_bytes);
		}
	}
}

static struct map map_of(const struct job *job)
{
	bool has_size = job->launch->size > 0;
	struct map map = { .noun = job->launch->rank >= 0 ? "rank" : "process",
			   .processes = has_size ? (size_t)job->launch->size : job->processes.count,
			   .least = INFINITY };

	map.share = (map.processes + CELLS_MAX - 1) / CELLS_MAX;
	map.side = (map.processes + map.share - 1) / map.share;
	map.bytes = scratch(map.side * map.side, sizeof(*map.bytes));
	for_each(at, job->processes.members, job->processes.count)
		add_process(&map, *at);
	for_each(cell, map.bytes, map.side * map.side) {
		map.most = fmax(map.most, *cell);
		map.least = *cell ? fmin(map.least, *cell) : map.least;
	}
	/* Small differences are to look small, and a few bytes are not to use up the scale. */
	map.least = fmax(fmin(map.least, map.most / 4), map.most / 1024);
	return map;
}

/* The scale is logarithmic. An empty cell has -1. */
static int shade_of(const struct map *map, double bytes)
{
	return bytes ? (int)fmin(SHADES * log(fmax(bytes / map->least, 1)) /
					 log(map->most / map->least),
				 SHADES - 1) :
		       -1;
}

static const char *row_text(const struct map *map, size_t row)
{
	size_t first = row * map->share, last = weft_min(first + map->share, map->processes) - 1;

	return first == last ? text_of("%zu", first) : text_of("%zu-%zu", first, last);
}

/* One path for a shade, with one rectangle for each run of cells. */
static void draw_shade(FILE *page, const struct map *map, int shade)
{
	fprintf(page, "<path class=\"s%d\" d=\"", shade);
	for (size_t row = 0; row < map->side; row++) {
		const double *cells = map->bytes + row * map->side;

		for (size_t at = 0, end; at < map->side; at = end + 1) {
			for (end = at; end < map->side && shade_of(map, cells[end]) == shade;)
				end++;
			if (end > at)
				fprintf(page, "M%zu %zuh%zuv1H%zuz", at, row, end - at, at);
		}
	}
	fputs("\"/>\n", page);
}

static void draw_cell(FILE *page, const struct map *map, size_t row, size_t column)
{
	double size = SIDE / (double)map->side, bytes = map->bytes[row * map->side + column];
	double x = MARGIN + (double)column * size, y = MARGIN + (double)row * size;

	if (map->side <= LABELLED_MAX && bytes)
		fprintf(page, "<text class=\"%s\" x=\"%.1f\" y=\"%.1f\">%s</text>",
			shade_of(map, bytes) > SHADES / 2 ? "light" : "dark", x + size / 2,
			y + size / 2, bytes_text(bytes));
	fprintf(page,
		"<rect class=\"cell\" x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\">"
		"<title>%zu to %zu: %s</title></rect>\n",
		x, y, size, size, row, column, bytes_text(bytes));
}

static void draw_axes(FILE *page, const struct map *map)
{
	size_t stride = 1;

	while (map->side > 16 * stride)
		stride *= 2;
	stride *= map->processes > 1000 ? 2 : 1;
	for (size_t i = 0; i < map->side; i += stride) {
		double at = MARGIN + ((double)i + 0.5) * SIDE / (double)map->side;

		fprintf(page, "<text x=\"%.1f\" y=\"%.1f\">%zu</text>", at, MARGIN - 12,
			i * map->share);
		fprintf(page, "<text x=\"%.1f\" y=\"%.1f\">%zu</text>\n", MARGIN - 18, at,
			i * map->share);
	}
	fprintf(page, "<text x=\"%.0f\" y=\"12\">to %s</text>", MARGIN + SIDE / 2, map->noun);
	fprintf(page, "<text transform=\"translate(10 %.0f) rotate(-90)\">from %s</text>\n",
		MARGIN + SIDE / 2, map->noun);
}

static void draw_scale(FILE *page, const struct map *map)
{
	double width = SIDE / SHADES, top = MARGIN + SIDE + 14;

	for (int shade = 0; shade < SHADES; shade++)
		fprintf(page,
			"<rect class=\"s%d\" x=\"%.1f\" y=\"%.0f\" width=\"%.1f\" height=\"12\"/>",
			shade, MARGIN + shade * width, top, width + 0.1);
	for (int shade = 0; shade <= SHADES; shade += 3)
		fprintf(page, "<text x=\"%.1f\" y=\"%.0f\">%s</text>\n", MARGIN + shade * width,
			top + 26,
			bytes_text(map->least *
				   pow(map->most / map->least, (double)shade / SHADES)));
}

/* This empties the cells that it lists. */
static void list_busiest(FILE *page, struct map *map)
{
	fputs("<table><caption>The busiest pairs</caption>\n"
	      "<tr><th>From<th>To<th>Bytes\n",
	      page);
	for (size_t shown = 0; shown < PAIRS_SHOWN; shown++) {
		size_t best = 0;

		for (size_t i = 0; i < map->side * map->side; i++)
			best = map->bytes[i] > map->bytes[best] ? i : best;
		if (!map->bytes[best])
			break;
		fprintf(page, "<tr><td>%s<td>%s<td>%s\n", row_text(map, best / map->side),
			row_text(map, best % map->side), bytes_text(map->bytes[best]));
		map->bytes[best] = 0;
	}
	fputs("</table>\n", page);
}

void write_heat_map(FILE *page, const struct job *job)
{
	struct map map = map_of(job);

	if (!map.most) {
		fputs("<p>No bytes went through Weft.</p>\n", page);
		return;
	}
	fprintf(page,
		"<div class=\"beside\"><svg class=\"map\" viewBox=\"0 0 %.0f %.0f\" role=\"img\" "
		"aria-label=\"Bytes from each %s to each other\">\n"
		"<g transform=\"translate(%.0f %.0f) scale(%f)\" shape-rendering=\"crispEdges\">"
		"<rect class=\"empty\" width=\"%zu\" height=\"%zu\"/>\n",
		SIDE + MARGIN + 32, SIDE + MARGIN + 52, map.noun, MARGIN, MARGIN,
		SIDE / (double)map.side, map.side, map.side);
	for (int shade = 0; shade < SHADES; shade++)
		draw_shade(page, &map, shade);
	fputs("</g>\n", page);
	for (size_t i = 0; map.side <= TITLED_MAX && i < map.side * map.side; i++)
		draw_cell(page, &map, i / map.side, i % map.side);
	draw_axes(page, &map);
	draw_scale(page, &map);
	fputs("</svg>\n", page);
	list_busiest(page, &map);
	fputs("</div>\n", page);
}
