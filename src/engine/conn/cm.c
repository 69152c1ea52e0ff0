/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * FI_EP_MSG. A passive endpoint is an engine that only accepts channels, and holds each connection
 * request until the application answers. A domain's connected endpoints are the rx contexts of one
 * engine, its hub, each with one peer, so progress costs no more with thousands of them. Accepting
 * moves the channel from the one engine to the other. Either engine has a single link.
 */
#include "src/engine/conn/steps.h"

/* The codes of a refusal that only FI_EP_MSG has. */
#define REJECTED FI_ECONNABORTED
#define BACKLOG_FULL FI_EBUSY
#define RAN_OUT FI_ENOMEM
/* How long a connection that has ended here waits for the peer to end it too. */
#define ORPHAN_LIFE (10 * WEFT_SEC)

/* It is kept so that the connection can be tried again. */
struct connreq {
	union weft_addr from;
	size_t len;
	uint8_t data[];
};

static struct weft_link *link_of(const struct conn_ep *ep)
{
	return ep->wires.routes[0].link;
}

static int cm_listen(void *impl)
{
	return link_of(impl)->ops->cm->listen(link_of(impl));
}

static void on_connreq(struct peer *peer, const void *data, size_t len)
{
	union weft_addr own = peer_ep(peer)->name;
	int ret;

	peer->wire.link->names(peer->wire.channel, &own, &peer->addr);
	if (weft_is_zero(&peer->addr, sizeof(peer->addr))) {
		/* No endpoint could be opened with a request that has no address. */
		wire_fail(&peer->wire, FI_ECONNRESET, "it went away as it connected");
		return;
	}
	ret = weft_ep_announce_call(peer->wire.ep->ep, peer, &own, &peer->addr, data, len);
	if (ret) {
		conn_refuse(peer, ret == -FI_ECONNREFUSED ? BACKLOG_FULL : RAN_OUT, NULL, 0);
		return;
	}
	conn_stop_timer(peer);
	conn_unlist(peer);
	conn_set_state(peer, CONN_REQUESTED);
	peer->users++;
}

static void cm_reject(void *impl, void *connreq, const void *data, size_t len)
{
	if (conn_state(connreq) == CONN_REQUESTED)
		conn_refuse(connreq, REJECTED, data, len);
	peer_release(connreq);
	conn_serve_all(impl);
}

static void *cm_release(void *impl, void *connreq)
{
	struct peer *peer = connreq;
	struct weft_channel *channel = conn_state(peer) == CONN_REQUESTED ? peer->wire.channel :
									    NULL;

	if (channel) {
		peer->wire.link->cm->release(channel);
		peer->wire.channel = NULL;
	}
	conn_disconnect(peer);
	peer_free(peer);
	return channel;
}

static struct peer *give_peer(struct rx_context *rx, const union weft_addr *addr,
			      struct weft_channel *channel)
{
	struct peer *peer = rx->cm.peer = peer_new(rx->ep);

	if (!peer)
		return NULL;
	peer->addr = *addr;
	peer->rx = rx;
	peer->users++;
	wire_set_channel(&peer->wire, &rx->cm.route, channel);
	return peer;
}

/* After a failure here, fi_accept() finds the peer gone. */
static void cm_adopt(void *impl, struct weft_portal *portal, void *channel)
{
	struct rx_context *rx = portal->state;
	struct weft_link *link = link_of(impl);
	int ret = link->ops->cm->adopt(link, channel);

	if (!ret && give_peer(rx, &portal->connection.peer, channel)) {
		conn_set_state(rx->cm.peer, CONN_REQUESTED);
		return;
	}
	if (!ret)
		weft_log_warn(&link->ep->log, "no memory to accept a peer");
	link->ops->disconnect(channel);
}

static void stop_receiving(struct rx_context *rx)
{
	rx->cm.ended = true;
	if (!rx->is_shared)
		rx->ep->handlers->cancel_receives(rx);
}

static void report_failure(struct rx_context *rx, int err, const char *why)
{
	struct weft_ep *ep = rx->ep->wires.ep;
	char cause[WEFT_ERR_DATA_MAX];
	struct weft_error error = { .err = err, .cause = rx->cm.peer ? cause : weft_strerror(err) };

	if (rx->cm.peer) {
		peer_explain(&rx->cm.peer->wire, err, why, cause);
		/* A layer may only be trying a path, and tells of a failure itself. */
		weft_log_write(&ep->log, ep->fabric->object.is_lower ? FI_LOG_INFO : FI_LOG_WARN,
			       __func__, __LINE__, "cannot connect to %s", cause);
	}
	stop_receiving(rx);
	weft_portal_ended(rx->portal, &error);
}

static void send_connreq(struct peer *peer)
{
	const struct connreq *request = peer->rx->cm.request;
	struct route *route = &peer->rx->cm.route;
	struct weft_channel *channel;
	int ret = route->link->ops->cm->connect_from(route->link, &request->from, &peer->addr,
						     &channel);

	if (ret) {
		conn_set_state(peer, CONN_IDLE);
		report_failure(peer->rx, -ret, NULL);
		return;
	}
	channel->auth_key =
		weft_ep_auth_key(weft_portal_info(peer->rx->portal), peer->wire.ep->ep->domain);
	wire_set_channel(&peer->wire, route, channel);
	/* It gives credit: a flag that withheld it would be lost as the channel moves to the hub.
	 */
	conn_greet(peer,
		   (struct frame){ frame_control(FRAME_CONNREQ, request->len), WIRE_GREETING, 0 },
		   request->data);
}

static void cm_connect(void *impl, struct weft_portal *portal, const union weft_addr *from,
		       const union weft_addr *to, const void *data, size_t len)
{
	struct rx_context *rx = portal->state;
	struct connreq *request = rx->cm.request = malloc(sizeof(*request) + len);

	if (!request || !give_peer(rx, to, NULL)) {
		report_failure(rx, FI_ENOMEM, NULL);
		return;
	}
	*request = (struct connreq){ *from, len };
	weft_copy(request->data, data, len);
	rx->cm.peer->conn.attempt.since = weft_now();
	send_connreq(rx->cm.peer);
}

static void cm_accept(void *impl, struct weft_portal *portal, const void *data, size_t len)
{
	struct rx_context *rx = portal->state;
	struct peer *peer = rx->cm.peer;

	if (!peer || conn_state(peer) != CONN_REQUESTED) {
		report_failure(rx, FI_ECONNRESET, "it went away before it was accepted");
		return;
	}
	rx->cm.is_encrypted = peer->wire.channel->is_encrypted;
	weft_portal_connected(portal, NULL, 0);
	conn_welcome(peer, &(struct frame){ 0 }, 0, data, len);
	conn_serve(peer);
}

static void on_refusal(struct peer *peer, uint64_t code, const void *data, size_t len)
{
	const char *why = code == REJECTED     ? "it rejected the connection" :
			  code == BACKLOG_FULL ? "too many connection requests wait there" :
			  code == RAN_OUT      ? "it has run out of memory" :
						 "it is not a passive endpoint";

	if (code == REJECTED)
		weft_portal_ended(peer->rx->portal, &(struct weft_error){ .err = FI_ECONNREFUSED,
									  .data = data,
									  .data_size = len });
	wire_fail(&peer->wire, FI_ECONNREFUSED, why);
}

static void on_greeting(struct peer *peer, const struct frame *frame, const void *payload)
{
	size_t len = frame_len(frame->control);

	if (len > WEFT_CM_DATA_MAX) {
		wire_violation(&peer->wire, "its private data is too long");
	} else if (frame_type(frame->control) == FRAME_CONNREQ) {
		on_connreq(peer, payload, len);
	} else if (frame_type(frame->control) == FRAME_WELCOME) {
		peer->rx->cm.is_encrypted = peer->wire.channel->is_encrypted;
		conn_establish(peer, frame);
		weft_portal_connected(peer->rx->portal, payload, len);
	} else {
		on_refusal(peer, frame->word1, payload, len);
	}
}

static void recover(struct peer *peer, enum conn_state was)
{
	const struct wire *wire = &peer->wire;

	if (was == CONN_CONNECTING) {
		report_failure(peer->rx, wire->failure.err, wire->failure.why);
	} else if (was == CONN_ESTABLISHED) {
		conn_fail_operations(peer, wire->failure.err, wire->failure.why, true);
		peer_ep(peer)->handlers->on_departure(peer);
		stop_receiving(peer->rx);
		weft_portal_ended(peer->rx->portal, NULL);
	}
}

const struct conn_ops cm_conn_ops = {
	.hello = FRAME_CONNREQ,
	.connect = send_connreq,
	.on_greeting = on_greeting,
	.recover = recover,
};

/* A peer that is owed something is only busy. The link notices a dead one. */
static void check_orphan(struct weft_timer *timer)
{
	struct peer *orphan = peer_of_timer(timer);

	if (conn_state(orphan) == CONN_CLOSING && linger_is_owed(orphan))
		conn_start_timer(orphan, WEFT_SEC, check_orphan);
	else
		wire_fail(&orphan->wire, FI_ETIMEDOUT, NULL);
}

/*
 * What was reported sent must still arrive, and so must the answers to what the peer has had done
 * here. So the channel outlives its endpoint, as an orphan with a peer record of its own.
 */
static void leave_to_linger(struct peer *peer)
{
	struct conn_ep *ep = peer_ep(peer);
	struct peer *orphan = peer_new(ep);

	wire_flush(&peer->wire);
	if (!orphan)
		return;
	wire_set_channel(&orphan->wire, ep->wires.routes, peer->wire.channel);
	peer->wire.channel = NULL;
	orphan->addr = peer->addr;
	orphan->conn.closing.owes_shutdown = true;
	conn_set_state(orphan, CONN_CLOSING);
	conn_start_timer(orphan, weft_min(ep->linger, ORPHAN_LIFE), check_orphan);
	if (output_copy_owed(&peer->wire, &orphan->wire))
		conn_try_shutdown(orphan);
	else
		wire_fail(&orphan->wire, FI_ENOMEM, NULL);
}

/*
 * Find an orphan that still needs this process, but only if no endpoint has a peer. A layer closes
 * connections as it makes progress, and must not wait then; it closes its domain in the end.
 */
static struct peer *undriven_orphan(struct conn_ep *ep)
{
	if (ep->wires.ep->fabric->object.is_lower)
		return NULL;
	weft_list_for_each(node, &ep->peers)
		if (peer_in_list(node)->rx)
			return NULL;
	weft_list_for_each(node, &ep->peers) {
		struct peer *peer = peer_in_list(node);

		if (conn_state(peer) == CONN_CLOSING &&
		    (peer->conn.closing.owes_shutdown || linger_is_owed(peer)))
			return peer;
	}
	return NULL;
}

void cm_await_orphans(struct conn_ep *ep)
{
	uint64_t since = weft_now();

	for (struct peer *orphan; (orphan = undriven_orphan(ep)); linger_nap(ep, since))
		if (!linger_may_wait(orphan, since))
			wire_fail(&orphan->wire, FI_ETIMEDOUT, NULL);
}

void cm_shutdown(struct rx_context *rx)
{
	struct peer *peer = rx->cm.peer;

	if (peer && conn_state(peer) == CONN_REQUESTED) {
		conn_refuse(peer, REJECTED, NULL, 0);
		wire_flush(&peer->wire);
	} else if (peer && conn_is_up(peer)) {
		leave_to_linger(peer);
	}
	if (peer)
		conn_drop(peer);
	stop_receiving(rx);
}

static void shut_down_portal(void *impl, struct weft_portal *portal)
{
	cm_shutdown(portal->state);
}

static void cm_getname(void *impl, struct weft_portal *portal, union weft_addr *name)
{
	struct peer *peer = ((struct rx_context *)portal->state)->cm.peer;

	if (peer && peer->wire.channel)
		peer->wire.link->names(peer->wire.channel, name, &(union weft_addr){ 0 });
}

const struct weft_cm_ops cm_ops = {
	.size = sizeof(struct weft_cm_ops),
	.listen = cm_listen,
	.reject = cm_reject,
	.release = cm_release,
	.adopt = cm_adopt,
	.connect = cm_connect,
	.accept = cm_accept,
	.shutdown = shut_down_portal,
	.getname = cm_getname,
};
