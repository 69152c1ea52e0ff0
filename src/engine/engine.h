/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The engine: reliable-datagram semantics on any link. This folder opens and closes an endpoint,
 * takes the application's calls, and makes progress. It joins the layers below it:
 *
 *   inspect/      snapshots of all the rest, for weft-top.
 *   msg/   rma/   messages, and RMA and atomics. Neither knows the other.
 *   conn/         peers and their connections.
 *   wire/         frames, requests and credit, on one channel.
 *
 * Calls go down only. handlers.c has the tables through which a lower layer reaches a higher one.
 */
#ifndef WEFT_ENGINE_ENGINE_H
#define WEFT_ENGINE_ENGINE_H

#include "src/engine/inspect/inspect.h"
#include "src/engine/msg/msg.h"
#include "src/engine/rma/rma.h"

/* The values of FI_WEFT_STATS. */
enum stats_form { STATS_NONE, STATS_TABLE, STATS_ALL };

struct engine {
	struct conn_ep conn;
	/* The links that can be polled, close together for the progress call. A NULL link ends
	 * them. */
	struct poller {
		struct weft_link *link;
		bool (*poll)(struct weft_link *link);
	} pollers[WEFT_ROUTES_MAX + 2];
	struct msg_ep msg;
	struct rma_ep rma;
	struct inspect_ep inspect;

	/* Under a layer, the layer's is used in place of the engine's own. */
	struct weft_encryption *encryption, own_encryption;

	uint64_t retries, postponed;
	size_t overflow_peak;
	enum stats_form prints_stats;
	bool was_configured;
};

/* The util layer's calls have the engine's struct conn_ep as their impl. */
static inline struct engine *engine_of(void *impl)
{
	return weft_container_of(impl, struct engine, conn);
}

/* The links that an endpoint is to have. */
struct engine_links {
	const struct weft_route *routes;
	size_t count;
	bool is_private; /* See weft_engine_open_private(). */
	/* Optional, beside one route with socket addresses: see struct upgrades. */
	const struct weft_link_ops *local_upgrade, *socket_upgrade;
};

/* engine.c: as weft_engine_open(). */
int engine_open(struct weft_ep *ep, const struct engine_links *links);

/* encryption.c. After an error too, encryption_close() releases what was made. */
int encryption_open(struct engine *engine);
void encryption_close(struct engine *engine);

/* routes.c. After an error too, routes_close() releases what was opened. */
int routes_open(struct engine *engine, const struct engine_links *links);
void routes_close(struct engine *engine);
void routes_drop_shared_memory(void *impl);

/* handlers.c */
extern const struct weft_upper_ops engine_upper_ops;
extern const struct wire_handlers engine_wire_handlers;
extern const struct conn_handlers engine_conn_handlers;
extern const size_t engine_peer_size;

/* post.c: take a send or an RMA operation. */
int engine_post(void *impl, const struct weft_op *posted);

/* portal.c */
int engine_open_portal(void *impl, struct weft_portal *portal);
void engine_configure_portal(void *impl, struct weft_portal *portal);
void engine_close_portal(void *impl, struct weft_portal *portal);

/* inquiries.c: from when the endpoint is enabled. The open may be repeated. */
void inspect_open(struct engine *engine);
/* Call the first while the endpoint is still whole. It goes on answering until the second. */
void inspect_begin_close(struct engine *engine);
void inspect_close(struct engine *engine);
/* Open INQUIRY_OPS, or else UNLISTED_OPS. Return NULL if it is too late. */
const void *inquiry_extension(struct engine *engine, bool is_inquirer);

/* self.c and settings.c */
extern const struct weft_link_ops self_link;
int settings_read(struct engine *engine);

/* stats.c */
/* Return the @count routes whose traffic is @portal's. */
const struct route *stats_routes(const struct weft_portal *portal, size_t *count);
void stats_visit(struct weft_portal *portal, weft_stats_visit *visit, void *arg);
extern const struct weft_stats_ops stats_ops;
/* Remember the high-water mark of the queues of a context that closes. */
void stats_keep_overflow(struct engine *engine, const struct weft_portal *portal);

/* stats_print.c */
void stats_print(struct weft_portal *portal);

#endif
