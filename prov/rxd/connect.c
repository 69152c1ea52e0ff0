/* SPDX-License-Identifier: BSD-2-Clause */
/* A connection's life: connecting, probes, and its end. */
#include <search.h>
#include <stdlib.h>

#include "prov/rxd/rxd.h"

/* A close carries the last acknowledgement, and nobody is left to repeat it. */
#define CLOSE_COPIES 3
#define IDLE_BACKOFF_MAX 8
#define SILENT_CHECKS 3 /* By this check a probe has gone unanswered. */
#define REFUSAL_DELAY_MAX (600 * WEFT_MSEC)

static int compare_names(const void *a, const void *b)
{
	return memcmp(a, b, WEFT_ADDR_MAX);
}

static struct rxd_route *route_find(struct rxd *rxd, const union weft_addr *name)
{
	struct rxd_route **found = tfind(name, &rxd->routes, compare_names);

	return found ? *found : NULL;
}

static void route_free_if_idle(struct rxd *rxd, struct rxd_route *route)
{
	if (!weft_list_empty(&route->conns))
		return;
	fi_av_remove(rxd->av, &route->addr, 1, 0);
	tdelete(route, &rxd->routes, compare_names);
	free(route);
}

static int route_get(struct rxd *rxd, const union weft_addr *name, struct rxd_route **out)
{
	struct rxd_route *route = *out = route_find(rxd, name);
	int err = 0;

	if (route)
		return 0;
	route = calloc(1, sizeof(*route));
	if (!route)
		return -FI_ENOMEM;
	route->name = *name;
	weft_list_init(&route->conns);
	/* Not every provider has the flag, so it is used only to learn a cause. */
	if (fi_av_insert(rxd->av, name, 1, &route->addr, 0, NULL) != 1 &&
	    fi_av_insert(rxd->av, name, 1, &route->addr, FI_SYNC_ERR, &err) != 1) {
		free(route);
		return abs(err) == FI_ENOMEM ? -FI_ENOMEM : -FI_EHOSTUNREACH;
	}
	if (!tsearch(route, &rxd->routes, compare_names)) {
		route_free_if_idle(rxd, route);
		return -FI_ENOMEM;
	}
	*out = route;
	return 0;
}

static int conn_open(struct rxd *rxd, const union weft_addr *name, enum weft_conn_state state,
		     struct rxd_conn **out)
{
	struct rxd_conn *conn = *out = calloc(1, sizeof(*conn));
	int ret;

	if (!conn)
		return -FI_ENOMEM;
	weft_conn_add(&rxd->conns, &conn->base, state);
	if ((ret = weft_conn_add_id(&conn->base)) || (ret = route_get(rxd, name, &conn->route))) {
		weft_conn_remove(&conn->base);
		free(conn);
		return ret;
	}
	rxd->link.polled = true;
	rxd_send_init(conn);
	rxd_set_datagram_max(conn, RXD_DATAGRAM_MIN);
	weft_list_append(&conn->route->conns, &conn->on_route);
	return 0;
}

int rxd_connect(struct weft_link *link, const union weft_addr *addr, struct weft_channel **channel)
{
	struct rxd_conn *conn;
	int ret = conn_open(rxd_of(link), addr, WEFT_CONN_CONNECTING, &conn);

	if (ret)
		return ret;
	rxd_probe(conn, weft_now());
	rxd_await_reply(conn, weft_now());
	*channel = &conn->base.channel;
	return 0;
}

/* If RXD_CLOSE is lost, the peer's next probe brings a reset. */
void rxd_disconnect(struct weft_channel *channel)
{
	struct rxd_conn *conn = rxd_conn_of(channel);
	struct rxd *rxd = rxd_of(channel->link);
	struct rxd_head head = { .id = conn->peer_id, .ack = conn->next_in, .type = RXD_CLOSE };

	/* Only the peer's progress could acknowledge the goodbye, so a close hardly waits. */
	for (int i = 1; i < CLOSE_COPIES && conn->base.state == WEFT_CONN_OPEN && channel->closing;
	     i++)
		rxd_repeat(conn);
	for (int i = 0; i < CLOSE_COPIES && conn->is_proven && conn->base.error != FI_ECONNRESET;
	     i++)
		rxd_send_once(rxd, conn->route->addr, head, NULL, 0);
	while (!weft_list_empty(&conn->unacked))
		rxd_packet_put(rxd_packet_of(weft_list_pop(&conn->unacked)));
	rxd_drop_early(conn);
	weft_timer_stop(channel->link->loop, &conn->timer);
	weft_list_unlink(&conn->on_route);
	route_free_if_idle(rxd, conn->route);
	weft_conn_remove(&conn->base);
	free(conn);
}

/*
 * A refusal names only an address, and may come late. So for a new connection it may answer what
 * was sent before the peer had that address. If the peer is gone, later probes are refused too.
 */
static void on_refusal(struct rxd_conn *conn)
{
	if (weft_now() - conn->opened_at >= REFUSAL_DELAY_MAX)
		weft_conn_fail(&conn->base, FI_ECONNRESET, NULL);
}

void rxd_on_unreachable(struct rxd *rxd, const union weft_addr *name, int err)
{
	struct rxd_route *route = route_find(rxd, name);
	bool was_connecting = false;

	if (!route)
		return;
	weft_list_for_each(node, &route->conns) {
		struct rxd_conn *conn = weft_container_of(node, struct rxd_conn, on_route);

		if (conn->base.state == WEFT_CONN_CONNECTING) {
			weft_conn_fail(&conn->base, err, NULL);
			was_connecting = true;
		}
	}
	/* A route may come back, but a port that has closed has lost our connections. */
	if (err != FI_ECONNREFUSED || was_connecting)
		return;
	weft_list_for_each(node, &route->conns)
		on_refusal(weft_container_of(node, struct rxd_conn, on_route));
}

/*
 * Nothing tells of a peer that is killed while nobody waits for it, but its host refuses a probe.
 * Silence ends nothing here, and only spaces the probes, which a busy peer's socket must hold.
 */
static void probe_if_long_idle(struct rxd_conn *conn, uint64_t now)
{
	if (conn->base.state != WEFT_CONN_OPEN || !conn->is_proven ||
	    ++conn->idle_checks * RXD_CHECK_INTERVAL < conn->base.channel.link->timeout / 2
							       << conn->idle_backoff)
		return;
	conn->idle_checks = 0;
	conn->idle_backoff += conn->idle_backoff < IDLE_BACKOFF_MAX;
	rxd_probe(conn, now);
}

/* A parent link can tell a silent path from a busy peer, by comparing this one with others. */
static void tell_of_silence(struct rxd_conn *conn, uint64_t now)
{
	struct weft_channel *channel = &conn->base.channel;

	if (conn->silence < SILENT_CHECKS || channel->silent_since || !channel->link->parent)
		return;
	channel->silent_since = now - (SILENT_CHECKS - 1) * RXD_CHECK_INTERVAL;
	weft_channel_ready(channel);
}

/* The deadline counts probes that went unanswered, so our own time away does not shorten it. */
void rxd_check_peer(struct weft_conn *base, uint64_t now)
{
	struct rxd_conn *conn = rxd_conn_of(&base->channel);
	bool resends = rxd_awaits_reply(conn);

	if (base->state > WEFT_CONN_OPEN || !(resends || weft_channel_is_needed(&base->channel))) {
		rxd_end_silence(conn);
		probe_if_long_idle(conn, now);
	} else if (conn->silence++ * RXD_CHECK_INTERVAL > base->channel.link->timeout) {
		weft_conn_fail(base, FI_ETIMEDOUT,
			       "it has not answered, or taken data, within FI_WEFT_TIMEOUT_MS");
	} else if (!resends && (conn->silence > 1 || base->channel.link->parent)) {
		/* Under a parent, the engine needs most of a second to confirm a death. */
		rxd_probe(conn, now);
	}
	tell_of_silence(conn, now);
}

static void reset(struct rxd *rxd, const struct rxd_greeting *greeting)
{
	struct rxd_route *route;

	if (route_get(rxd, &greeting->name, &route))
		return;
	rxd_send_once(rxd, route->addr, (struct rxd_head){ .id = greeting->id, .type = RXD_RESET },
		      NULL, 0);
	route_free_if_idle(rxd, route);
}

static void establish(struct rxd_conn *conn, const struct rxd_greeting *greeting)
{
	weft_conn_set_state(&conn->base, WEFT_CONN_OPEN);
	conn->opened_at = weft_now();
	rxd_end_silence(conn);
	conn->peer_id = greeting->id;
	rxd_set_datagram_max(conn,
			     weft_min(greeting->datagram_max, rxd_of_conn(conn)->datagram_max));
}

static struct rxd_conn *conn_of_request(struct rxd *rxd, const struct rxd_greeting *greeting)
{
	struct rxd_route *route = route_find(rxd, &greeting->name);

	if (!route)
		return NULL;
	weft_list_for_each(node, &route->conns)
		if (weft_container_of(node, struct rxd_conn, on_route)->peer_id == greeting->id)
			return weft_container_of(node, struct rxd_conn, on_route);
	return NULL;
}

/* A connect request comes again if our answer was lost, or if we could not take the request. */
static void on_request(struct rxd *rxd, const struct rxd_greeting *greeting, uint64_t stamp)
{
	struct rxd_conn *conn = conn_of_request(rxd, greeting);

	if (!conn) {
		if (conn_open(rxd, &greeting->name, WEFT_CONN_ACCEPTING, &conn))
			return;
		if (weft_channel_accept(&conn->base.channel)) {
			rxd_disconnect(&conn->base.channel);
			return;
		}
		establish(conn, greeting);
	}
	rxd_greet(conn, RXD_ACCEPT, stamp);
}

/* Return whether the greeting made sense. */
static bool on_greeting(struct rxd *rxd, struct rxd_conn *conn, const struct rxd_packet *packet,
			uint64_t now)
{
	const struct rxd_head *head = &packet->head;
	struct rxd_greeting greeting;

	if (packet->len < sizeof(greeting))
		return false;
	memcpy(&greeting, packet->payload, sizeof(greeting));
	if (!greeting.id || greeting.datagram_max < RXD_DATAGRAM_MIN)
		return false;
	if (head->version != RXD_VERSION) {
		weft_log_warn(&rxd->link.log,
			      "a peer has version %d of ofi_rxd's protocol, and this is version %d",
			      head->version, RXD_VERSION);
		reset(rxd, &greeting);
	} else if (head->id && !conn) {
		reset(rxd, &greeting);
	} else if (!conn) {
		on_request(rxd, &greeting, head->stamp);
	} else if (conn->base.state == WEFT_CONN_CONNECTING) {
		establish(conn, &greeting);
		weft_conn_schedule(&conn->base);
	} else if (greeting.id != conn->peer_id) {
		reset(rxd, &greeting); /* A late copy of our request has opened a second one. */
		return false;
	} else if (head->type == RXD_PROBE) {
		conn->echo = weft_max(conn->echo, head->stamp);
		rxd_owe_ack(conn, now);
	}
	return true;
}

void rxd_on_packet(struct rxd *rxd, const struct rxd_packet *packet, uint64_t now)
{
	const struct rxd_head *head = &packet->head;
	struct rxd_conn *conn = weft_ids_find(&rxd->conns.ids, head->id);
	bool is_greeting = head->type == RXD_PROBE || head->type == RXD_ACCEPT;

	if (is_greeting ? !on_greeting(rxd, conn, packet, now) : !conn) {
		rxd->dropped++;
		return;
	}
	if (!conn || conn->base.state == WEFT_CONN_DOWN)
		return;
	conn->is_proven = conn->peer_id;
	conn->idle_checks = 0;
	conn->idle_backoff = 0;
	if (head->version != RXD_VERSION) {
		weft_conn_fail(&conn->base, EPROTONOSUPPORT,
			       "it has another version of ofi_rxd's protocol");
		return;
	}
	if (head->type != RXD_RESET && conn->peer_id)
		rxd_on_ack(conn, packet, now);
	if (head->type == RXD_DATA && conn->peer_id)
		rxd_on_data(conn, packet, now);
	if (head->type == RXD_RESET || head->type == RXD_CLOSE)
		weft_conn_fail(&conn->base, FI_ECONNRESET, NULL);
}
