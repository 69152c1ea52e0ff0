/* SPDX-License-Identifier: BSD-2-Clause */
/* The engine's part in inspection, and the extension by which weft-top asks other hosts. */
#include "src/engine/engine.h"
#include "src/engine/process.h"

#define EXIT_PATIENCE (100 * WEFT_MSEC)

void (*_Atomic weft_engine_on_reported)(void);

void inspect_open(struct engine *engine)
{
	struct inspect_ep *ep = &engine->inspect;
	const struct weft_ep *weft_ep = engine->conn.wires.ep;
	void (*on_reported)(void) = weft_engine_on_reported;

	if (ep->activity.enabled_at || ep->is_unlisted || weft_ep->fabric->object.is_lower)
		return;
	activity_start(ep);
	inspect_listen(ep);
	ep->is_reported = weft_setting_text(&weft_report_setting) && on_reported;
	if (ep->is_reported)
		on_reported();
}

static void keep_final_snapshot(struct conn_ep *conn)
{
	struct inspect_ep *ep = &engine_of(conn)->inspect;

	if (ep->is_reported)
		final_keep(ep);
	ep->is_reported = false;
}

void inspect_begin_close(struct engine *engine)
{
	keep_final_snapshot(&engine->conn);
}

void inspect_close(struct engine *engine)
{
	inspect_stop_listening(&engine->inspect);
	free(engine->inspect.departed.peers);
}

void weft_engine_take_final_snapshots(void (*visit)(struct iovec snapshot, void *arg), void *arg)
{
	linger_visit_endpoints(keep_final_snapshot, EXIT_PATIENCE);
	final_take_all(visit, arg);
}

/* Return the peer, which an inquiry keeps from being freed; or NULL. */
static struct peer *peer_at_name(struct conn_ep *ep, const union weft_addr *name)
{
	union weft_addr addr;

	return weft_addr_import(ep->format, &addr, name, sizeof(*name)) ? NULL :
									  peer_named(ep, &addr);
}

static int ask(struct fid_ep *fid, const union weft_addr *name, uint32_t flags)
{
	struct weft_ep *ep = weft_handle_of(fid)->portal->ep;
	struct peer *peer;
	int ret;

	weft_ep_lock(ep);
	peer = peer_at_name(ep->impl, name);
	ret = peer ? inquiry_start(peer, flags) : -FI_EINVAL;
	weft_ep_unlock(ep);
	return ret;
}

static int collect(struct fid_ep *fid, const union weft_addr *name, struct iovec *answer)
{
	struct weft_ep *ep = weft_handle_of(fid)->portal->ep;
	struct peer *peer;
	int ret;

	weft_ep_lock(ep);
	peer = peer_at_name(ep->impl, name);
	ret = peer ? inquiry_collect(peer, answer) : -FI_EINVAL;
	weft_ep_unlock(ep);
	return ret;
}

const void *inquiry_extension(struct engine *engine, bool is_inquirer)
{
	static const struct inquiry_ops ops = { ask, collect };

	if (engine->was_configured || !ep_is_addressed(&engine->conn))
		return NULL;
	engine->conn.is_inquirer = is_inquirer;
	engine->inspect.is_unlisted = true;
	engine->prints_stats = STATS_NONE;
	return &ops;
}
