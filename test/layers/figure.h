/* SPDX-License-Identifier: BSD-2-Clause */
/* One of an endpoint's statistics, by its whole name. */
#ifndef WEFT_TEST_FIGURE_H
#define WEFT_TEST_FIGURE_H

#include <stdbool.h>
#include <string.h>

#include <weft/stats.h>

struct figure {
	const char *name;
	uint64_t value;
	bool found;
};

static inline void figure_note(const char *name, uint64_t value, void *arg)
{
	struct figure *figure = arg;

	if (!strcmp(name, figure->name))
		*figure = (struct figure){ figure->name, value, true };
}

static inline struct figure figure_read(struct fid_ep *ep, const char *name)
{
	struct figure figure = { .name = name };
	struct weft_stats_ops *stats;

	if (!fi_open_ops(&ep->fid, WEFT_STATS_OPS, 0, (void **)&stats, NULL))
		stats->read(ep, figure_note, &figure);
	return figure;
}

#endif
