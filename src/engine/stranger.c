/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Channels that have not proved themselves. A real peer may compute for hours between the steps of
 * its handshake, so they are bounded in number and not in time. One that has to make room is told
 * to connect again.
 */
#include <sys/resource.h>

#include "src/engine/engine.h"

#define STRANGERS_MAX 4096
/* Those that are older than the timeout may have one in so many of the process's descriptors. */
#define OVERDUE_SHARE 8

static struct peer *stranger_of(struct weft_list *node)
{
	return weft_container_of(node, struct peer, stranger);
}

void stranger_unlist(struct peer *peer)
{
	peer->engine->stranger_count -= !weft_list_empty(&peer->stranger);
	peer->engine->overdue_count -= peer->overdue;
	peer->overdue = false;
	weft_list_remove(&peer->stranger);
}

/* @err is FI_EAGAIN to make room, or ESHUTDOWN for a goodbye. */
static void dismiss(struct peer *stranger, int err)
{
	stranger_unlist(stranger);
	peer_fail(stranger, err, err == FI_EAGAIN ? "too many callers are waiting" : NULL);
}

int upper_accept(struct weft_channel *channel)
{
	struct engine *engine = channel->link->ep->impl;
	struct route *route = engine->routes;
	struct peer *peer;

	peer = peer_new(engine);
	if (!peer)
		return weft_refuse(&engine->ep->log, FI_ENOMEM, "no memory for a caller");
	if (engine->stranger_count >= STRANGERS_MAX)
		dismiss(stranger_of(engine->strangers.next), FI_EAGAIN);
	while (route->link != channel->link)
		route++;
	connect_use_channel(peer, route, channel);
	peer->state = PEER_STRANGER;
	weft_list_append(&engine->strangers, &peer->stranger);
	engine->stranger_count++;
	weft_timer_start(&engine->ep->worker.loop, &peer->timer, engine->timeout);
	if (engine->closing)
		dismiss(peer, ESHUTDOWN);
	return 0;
}

/* One that has begun its proof stays, or slow peers could push each other out for ever. */
void stranger_on_timeout(struct peer *peer)
{
	struct engine *engine = peer->engine;
	struct rlimit limit = { .rlim_cur = STRANGERS_MAX };

	if (weft_list_empty(&peer->stranger))
		return;
	weft_list_unlink(&peer->stranger);
	weft_list_append(&engine->overdue, &peer->stranger);
	peer->overdue = true;
	getrlimit(RLIMIT_NOFILE, &limit);
	if (++engine->overdue_count <= weft_min(limit.rlim_cur, STRANGERS_MAX) / OVERDUE_SHARE)
		return;
	weft_list_for_each(node, &engine->overdue) {
		if (stranger_of(node)->trial.step == TRIAL_NONE || stranger_of(node) == peer) {
			dismiss(stranger_of(node), FI_EAGAIN);
			return;
		}
	}
}

void stranger_recover(struct peer *peer)
{
	int err = peer->failure.err;

	if (peer->failure.state == PEER_STRANGER && (err == FI_EAGAIN || err == ESHUTDOWN)) {
		connect_refuse(peer, err, NULL, 0);
		output_flush(peer);
	}
	peer_disconnect(peer);
	if (peer->failure.why)
		weft_log_info(&peer->engine->ep->log, "dropped a caller: %s", peer->failure.why);
}

/* The loop accepts those that wait in the kernel, who would take a reset for a death. */
void stranger_dismiss_all(struct engine *engine)
{
	weft_list_for_each(node, &engine->strangers)
		dismiss(stranger_of(node), ESHUTDOWN);
	weft_list_for_each(node, &engine->overdue)
		dismiss(stranger_of(node), ESHUTDOWN);
	for (int round = 0; round < STRANGERS_MAX / 64; round++) {
		weft_loop_run(&engine->ep->worker.loop, 1);
		if (weft_list_empty(&engine->todo))
			return;
		engine_serve(engine);
	}
}

static bool is_known_port(const struct engine *engine, const union weft_addr *addr)
{
	return engine->format->may_be_alias(addr);
}

/* With a key, the peer has to prove that instead. */
static bool is_guarded(const struct peer *peer)
{
	return peer->engine->is_private && !key_is_set(peer) &&
	       !is_known_port(peer->engine, &peer->engine->name);
}

bool stranger_may_enter(struct peer *stranger, const union weft_addr *caller, bool by_alias)
{
	struct engine *engine = stranger->engine;

	if (!is_guarded(stranger))
		return true;
	if (by_alias) {
		weft_log_warn(&engine->ep->log,
			      "refused a caller that knows only this endpoint's host and port");
		return false;
	}
	/* A server that the program has named by its port may be another user's, and call back. */
	if (is_known_port(engine, caller) && engine->ep->av &&
	    weft_av_find(engine->ep->av, caller) != FI_ADDR_NOTAVAIL)
		return true;
	return !stranger->link->check_user ||
	       !stranger->link->check_user(stranger->route->link, stranger->channel, NULL);
}

int stranger_check_callee(struct peer *peer, struct weft_link *link, const union weft_addr *part)
{
	if (!link->ops->check_user || !is_guarded(peer) || is_known_port(peer->engine, &peer->addr))
		return 0;
	return link->ops->check_user(link, NULL, part);
}
