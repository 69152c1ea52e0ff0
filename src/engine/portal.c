/* SPDX-License-Identifier: BSD-2-Clause */
/* What the engine does as portals come and go: contexts, and a hub's connected endpoints. */
#include "src/engine/engine.h"
#include "util/av/av.h"

int engine_open_portal(void *impl, struct weft_portal *portal)
{
	struct conn_ep *ep = impl;
	struct msg_rx *rx;

	if (portal->role == WEFT_ROLE_CONNECTED && !ep->wires.route_count)
		return weft_refuse(&ep->wires.ep->log, FI_ENOSYS, "no link carries FI_EP_MSG");
	rx = portal->state = calloc(1, sizeof(*rx));
	if (!rx)
		return -FI_ENOMEM;
	msg_rx_init(rx, ep, portal);
	rx->context.cm.route.link = ep->wires.routes[0].link;
	return 0;
}

void engine_configure_portal(void *impl, struct weft_portal *portal)
{
	struct conn_ep *ep = impl;
	const struct weft_av *av = portal->ep->av;
	struct msg_rx *rx;

	engine_of(ep)->was_configured = true;
	inspect_open(engine_of(ep));
	if (ep_is_addressed(ep) && portal->rx.present)
		portal->state = &ep->msg->rx[(size_t)(portal - portal->ep->receivers) /
					     weft_ep_stride(portal->ep)];
	rx = portal->state;
	if (portal->shared_rx && !rx->context.is_shared)
		msg_rx_share(rx, portal->shared_rx->state);
	if (!ep_is_addressed(ep))
		return;
	ep->trusts_indices = !av->share;
	ep->index_mask = UINT64_MAX >> av->rx_ctx_bits;
	ep->rx_shift = (64 - av->rx_ctx_bits) % 64;
	fast_install(ep, portal);
	rma_fast_install(ep, portal);
}

/* Return false if a request still needs a buffer of the portal's. */
static bool detach(struct peer *peer, const struct weft_portal *portal)
{
	bool done;

	eager_detach(peer, portal);
	done = request_detach_all(&peer->wire, portal);
	target_detach(peer, portal);
	wire_schedule(&peer->wire);
	return done;
}

/*
 * One context of a scalable endpoint closes. Its buffers must be let go at once, but the
 * connections are the other contexts' too. So what it has begun goes on unreported: data that is
 * going out is copied, and data that is coming in is dropped. A copy that a link has begun cannot
 * be stopped, so it is waited for, or else ends its connection. The rx context stays, and keeps
 * what comes for it.
 */
static void close_context(struct conn_ep *ep, struct weft_portal *portal)
{
	uint64_t since = weft_now();

	stats_keep_overflow(engine_of(ep), portal);
	if (portal->state)
		msg_rx_stop(portal->state);
	for (bool busy = true; busy;) {
		busy = false;
		weft_list_for_each(node, &ep->peers) {
			struct peer *peer = peer_in_list(node);

			if (detach(peer, portal))
				continue;
			busy = true;
			if (linger_may_wait(peer, since))
				continue;
			wire_fail(&peer->wire, FI_ECONNABORTED, "a context was closed in mid-copy");
			conn_recover(peer);
		}
		if (busy)
			linger_nap(ep, since);
	}
}

void engine_close_portal(void *impl, struct weft_portal *portal)
{
	struct msg_rx *rx = portal->state;
	struct conn_ep *ep = impl;

	if (ep_is_addressed(ep)) {
		close_context(ep, portal);
		return;
	}
	if (engine_of(ep)->prints_stats && portal->role == WEFT_ROLE_CONNECTED)
		stats_print(portal);
	cm_shutdown(&rx->context);
	snapshot_add_traffic(&engine_of(ep)->inspect.closed, &rx->context.cm.route);
	msg_rx_stop(rx);
	msg_rx_fini(rx);
	if (rx->context.cm.peer)
		peer_free(rx->context.cm.peer);
	free(rx->context.cm.request);
	free(rx);
	cm_await_orphans(ep);
}
