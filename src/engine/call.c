/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * FI_EP_MSG. A passive endpoint is an engine that only takes calls, and holds each until the
 * application answers. A domain's connected endpoints are the stations of one engine, its hub, each
 * with one peer, so progress costs no more with thousands of them. Accepting moves the channel from
 * the one engine to the other. Either engine has a single link.
 */
#include "src/engine/engine.h"

/* The codes of a refusal that are not the engine's own. */
#define REJECTED FI_ECONNABORTED
#define BACKLOG_FULL FI_EBUSY
#define RAN_OUT FI_ENOMEM
/* How long a connection that has ended here waits for the peer to end it too. */
#define ORPHAN_LIFE (10 * WEFT_SEC)

static const struct weft_link_cm_ops *cm_of(const struct engine *engine)
{
	return engine->links[0]->ops->cm;
}

static int call_listen(void *impl)
{
	struct engine *engine = impl;

	return cm_of(engine)->listen(engine->links[0]);
}

static void on_call(struct peer *stranger, const void *data, size_t len)
{
	struct engine *engine = stranger->engine;
	union weft_addr own = engine->name;
	int ret;

	cm_of(engine)->names(stranger->channel, &own, &stranger->addr);
	if (weft_is_zero(&stranger->addr, sizeof(stranger->addr))) {
		/* No endpoint could be opened with a request that has no address. */
		peer_fail(stranger, FI_ECONNRESET, "it went away as it called");
		return;
	}
	ret = weft_ep_announce_call(engine->ep, stranger, &own, &stranger->addr, data, len);
	if (ret) {
		connect_refuse(stranger, ret == -FI_ECONNREFUSED ? BACKLOG_FULL : RAN_OUT, NULL, 0);
		return;
	}
	weft_timer_stop(&engine->ep->worker.loop, &stranger->timer);
	stranger_unlist(stranger);
	stranger->state = PEER_CALLER;
	stranger->users++;
}

static void call_reject(void *impl, void *call, const void *data, size_t len)
{
	struct peer *peer = call;

	if (peer->state == PEER_CALLER)
		connect_refuse(peer, REJECTED, data, len);
	peer_release(peer);
	engine_serve(impl);
}

static void *call_release(void *impl, void *call)
{
	struct peer *peer = call;
	struct weft_channel *channel = peer->state == PEER_CALLER ? peer->channel : NULL;

	if (channel) {
		cm_of(impl)->release(channel);
		peer->channel = NULL;
	}
	peer_disconnect(peer);
	peer_free(peer);
	return channel;
}

static struct peer *give_peer(struct station *station, const union weft_addr *addr)
{
	struct peer *peer = peer_new(station->engine);

	if (!peer)
		return NULL;
	peer->addr = *addr;
	peer->station = station;
	peer->users++;
	connect_use_channel(peer, &station->route, NULL);
	station->peer = peer;
	return peer;
}

/* After a failure here, fi_accept() finds the caller gone. */
static void call_adopt(void *impl, struct weft_portal *portal, void *channel)
{
	struct station *station = portal->state;
	struct engine *engine = impl;
	int ret = cm_of(engine)->adopt(engine->links[0], channel);

	if (ret || !give_peer(station, &portal->connection.peer)) {
		if (!ret)
			weft_log_warn(&engine->ep->log, "no memory for a caller");
		engine->links[0]->ops->disconnect(channel);
		return;
	}
	connect_use_channel(station->peer, &station->route, channel);
	station->peer->state = PEER_CALLER;
}

static void stop_receiving(struct station *station)
{
	station->ended = true;
	if (station->inbox == &station->own)
		recv_fail_posted(station, NULL, &cancelled);
}

static void report_failure(struct station *station, int err, const char *why)
{
	char cause[WEFT_ERR_DATA_MAX];

	if (station->peer) {
		peer_explain(station->peer, err, why, cause);
		weft_log_warn(&station->engine->ep->log, "cannot connect to %s", cause);
	}
	stop_receiving(station);
	weft_portal_ended(station->portal,
			  &(struct weft_error){ .err = err,
						.cause = station->peer ? cause :
									 weft_strerror(err) });
}

void call_dial(struct peer *peer)
{
	struct station *station = peer->station;
	const struct connect_request *request = station->request;
	struct weft_channel *channel;
	int ret =
		cm_of(peer->engine)
			->connect_from(station->route.link, &request->from, &peer->addr, &channel);

	if (ret) {
		peer->state = PEER_IDLE;
		report_failure(station, -ret, NULL);
		return;
	}
	connect_use_channel(peer, &station->route, channel);
	connect_greet(peer,
		      (struct frame){ frame_control(FRAME_CALL, request->len), WIRE_GREETING, 0 },
		      request->data);
}

static void call_connect(void *impl, struct weft_portal *portal, const union weft_addr *from,
			 const union weft_addr *to, const void *data, size_t len)
{
	struct station *station = portal->state;
	struct connect_request *request = station->request = malloc(sizeof(*request) + len);

	if (!request || !give_peer(station, to)) {
		report_failure(station, FI_ENOMEM, NULL);
		return;
	}
	*request = (struct connect_request){ *from, len };
	weft_copy(request->data, data, len);
	station->peer->dialling_since = weft_now();
	call_dial(station->peer);
}

static void call_accept(void *impl, struct weft_portal *portal, const void *data, size_t len)
{
	struct station *station = portal->state;
	struct peer *peer = station->peer;

	if (!peer || peer->state != PEER_CALLER) {
		report_failure(station, FI_ECONNRESET, "it went away before it was accepted");
		return;
	}
	weft_portal_connected(portal, NULL, 0);
	connect_welcome(peer, (struct frame){ 0 }, data, len);
	peer_serve(peer);
}

static void on_refusal(struct peer *peer, uint64_t code, const void *data, size_t len)
{
	const char *why = code == REJECTED     ? "it rejected the connection" :
			  code == BACKLOG_FULL ? "too many connection requests wait there" :
			  code == RAN_OUT      ? "it has run out of memory" :
						 "it is not a passive endpoint";

	if (code == REJECTED)
		weft_portal_ended(peer->station->portal,
				  &(struct weft_error){
					  .err = FI_ECONNREFUSED, .data = data, .data_size = len });
	peer_fail(peer, FI_ECONNREFUSED, why);
}

void call_on_frame(struct peer *peer, struct frame frame, const void *payload)
{
	size_t len = frame_len(frame.control);

	if (len > WEFT_CM_DATA_MAX) {
		peer_violates(peer, "its private data is too long");
	} else if (frame_kind(frame.control) == FRAME_CALL) {
		on_call(peer, payload, len);
	} else if (frame_kind(frame.control) == FRAME_WELCOME) {
		connect_establish(peer, frame);
		weft_portal_connected(peer->station->portal, payload, len);
	} else {
		on_refusal(peer, frame.word1, payload, len);
	}
}

void call_recover(struct peer *peer)
{
	if (peer->failure.state == PEER_DIALLING) {
		report_failure(peer->station, peer->failure.err, peer->failure.why);
	} else if (peer->failure.state == PEER_CONNECTED) {
		peer_fail_operations(peer, peer->failure.err, peer->failure.why, true);
		store_on_departure(peer);
		stop_receiving(peer->station);
		weft_portal_ended(peer->station->portal, NULL);
	}
}

void call_serve_orphan(struct peer *orphan)
{
	if (!weft_list_empty(&orphan->wire) || orphan->acks_due)
		return;
	orphan->hangs_up = false;
	cm_of(orphan->engine)->shutdown(orphan->channel);
}

/* A peer that is owed something is only busy. The link notices a dead one. */
static void check_orphan(struct weft_timer *timer)
{
	struct peer *orphan = weft_container_of(timer, struct peer, timer);

	if (orphan->state == PEER_CLOSING && linger_is_owed(orphan))
		weft_timer_start(&orphan->engine->ep->worker.loop, timer, WEFT_SEC);
	else
		peer_fail(orphan, FI_ETIMEDOUT, NULL);
}

/*
 * What was reported sent must still arrive, and so must the answers to what the peer has had done
 * here. So the channel lingers, with a peer of its own.
 */
static void leave_to_linger(struct peer *peer)
{
	struct engine *engine = peer->engine;
	struct peer *orphan = peer_new(engine);

	output_flush(peer);
	if (!orphan)
		return;
	connect_use_channel(orphan, engine->routes, peer->channel);
	peer->channel = NULL;
	orphan->state = PEER_CLOSING;
	orphan->addr = peer->addr;
	orphan->timer.fire = check_orphan;
	weft_timer_start(&engine->ep->worker.loop, &orphan->timer,
			 weft_min(engine->linger, ORPHAN_LIFE));
	orphan->hangs_up = true;
	if (output_bequeath(peer, orphan))
		call_serve_orphan(orphan);
	else
		peer_fail(orphan, FI_ENOMEM, NULL);
}

/*
 * Find an orphan that still needs this process, but only if no endpoint has a peer. A layer closes
 * connections as it makes progress, and must not wait then; it closes its domain in the end.
 */
static struct peer *undriven_orphan(struct engine *engine)
{
	if (engine->ep->fabric->is_lower)
		return NULL;
	weft_list_for_each(node, &engine->peers)
		if (peer_of(node)->station)
			return NULL;
	weft_list_for_each(node, &engine->peers) {
		struct peer *peer = peer_of(node);

		if (peer->state == PEER_CLOSING && (peer->hangs_up || linger_is_owed(peer)))
			return peer;
	}
	return NULL;
}

void call_await_orphans(struct engine *engine)
{
	uint64_t since = weft_now();

	for (struct peer *orphan; (orphan = undriven_orphan(engine)); linger_nap(engine, since))
		if (!linger_may_wait(orphan, since))
			peer_fail(orphan, FI_ETIMEDOUT, NULL);
}

void call_hang_up(struct station *station)
{
	struct peer *peer = station->peer;

	if (peer && peer->state == PEER_CALLER) {
		connect_refuse(peer, REJECTED, NULL, 0);
		output_flush(peer);
	} else if (peer && peer->state == PEER_CONNECTED) {
		leave_to_linger(peer);
	}
	if (peer)
		peer_drop(peer);
	stop_receiving(station);
}

static void call_shutdown(void *impl, struct weft_portal *portal)
{
	call_hang_up(portal->state);
}

static void call_getname(void *impl, struct weft_portal *portal, union weft_addr *name)
{
	struct peer *peer = ((struct station *)portal->state)->peer;

	if (peer && peer->channel)
		cm_of(impl)->names(peer->channel, name, &(union weft_addr){ 0 });
}

const struct weft_cm_ops call_ops = {
	.size = sizeof(struct weft_cm_ops),
	.listen = call_listen,
	.reject = call_reject,
	.release = call_release,
	.adopt = call_adopt,
	.connect = call_connect,
	.accept = call_accept,
	.shutdown = call_shutdown,
	.getname = call_getname,
};
