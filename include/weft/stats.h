/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint's statistics, for applications. The header needs no Weft library at link time:
 *
 *	struct weft_stats_ops *stats;
 *
 *	if (!fi_open_ops(&ep->fid, WEFT_STATS_OPS, 0, (void **)&stats, NULL))
 *		stats->read(ep, print_one, NULL);
 *
 * Only endpoints on the engine, and verbs' connected endpoints, have this extension.
 */
#ifndef WEFT_STATS_H
#define WEFT_STATS_H

#include <rdma/fi_endpoint.h>

#define WEFT_STATS_OPS "weft_stats"

/* @name, such as "shm.sent.eager.messages", is borrowed for the call. */
typedef void weft_stats_visit(const char *name, uint64_t value, void *arg);

struct weft_stats_ops {
	size_t size;
	/*
	 * Visit every counter. This counts as a call on @ep for threading, and @visit must not use
	 * the endpoint.
	 */
	void (*read)(struct fid_ep *ep, weft_stats_visit *visit, void *arg);
};

#endif
