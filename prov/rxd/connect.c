/* SPDX-License-Identifier: BSD-2-Clause */
/* A channel's life: the call, probes, and its end. */
#include <search.h>
#include <stdlib.h>

#include "prov/rxd/rxd.h"

/* A peer that is waited for is probed this often, so that its host can say when it has gone. */
#define SWEEP (250 * WEFT_MSEC)
/* A close carries the last acknowledgement, and nobody is left to repeat it. */
#define CLOSE_COPIES 3
#define IDLE_BACKOFF_MAX 8
#define REFUSAL_DELAY_MAX (600 * WEFT_MSEC)

static struct rxd_conn *listed(struct weft_list *node)
{
	return weft_container_of(node, struct rxd_conn, all);
}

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

static int conn_open(struct rxd *rxd, const union weft_addr *name, struct rxd_conn **out)
{
	struct rxd_conn *conn = calloc(1, sizeof(*conn));
	int ret = -FI_ENOMEM;

	if (conn && (conn->token = weft_ids_add_random(&rxd->ids, conn)))
		ret = route_get(rxd, name, &conn->route);
	if (ret) {
		weft_ids_remove(&rxd->ids, conn ? conn->token : 0);
		free(conn);
		return ret;
	}
	conn->channel.link = &rxd->link;
	rxd_send_init(conn);
	rxd_set_datagram_max(conn, RXD_DATAGRAM_MIN);
	weft_list_init(&conn->due);
	weft_list_append(&rxd->conns, &conn->all);
	weft_list_append(&conn->route->conns, &conn->on_route);
	if (!rxd->sweep.due)
		weft_timer_start(rxd->link.loop, &rxd->sweep, SWEEP);
	*out = conn;
	return 0;
}

static void hail(struct rxd_conn *conn, enum rxd_type type, uint64_t stamp)
{
	struct rxd *rxd = rxd_of(conn->channel.link);
	struct rxd_hail hail = { conn->token, rxd->datagram_max, rxd->name };
	struct rxd_head head = {
		.token = conn->peer_token, .stamp = stamp, .ack = conn->next_in, .type = type
	};

	rxd_send_once(rxd, conn->route->addr, head, &hail, sizeof(hail));
}

void rxd_probe(struct rxd_conn *conn, uint64_t now)
{
	rxd_of(conn->channel.link)->probes += conn->state == RXD_OPEN;
	hail(conn, RXD_HAIL, rxd_stamp(conn, now));
}

int rxd_connect(struct weft_link *link, const union weft_addr *addr, struct weft_channel **channel)
{
	struct rxd_conn *conn;
	int ret = conn_open(rxd_of(link), addr, &conn);

	if (ret)
		return ret;
	rxd_probe(conn, weft_now());
	rxd_await_reply(conn, weft_now());
	*channel = &conn->channel;
	return 0;
}

/* Without the notice, the peer's next probe brings a reset. */
void rxd_disconnect(struct weft_channel *channel)
{
	struct rxd_conn *conn = rxd_conn_of(channel);
	struct rxd *rxd = rxd_of(channel->link);
	struct rxd_head head = { .token = conn->peer_token,
				 .ack = conn->next_in,
				 .type = RXD_CLOSE };

	/* Only a call of the peer could acknowledge the goodbye, so a close hardly waits for that.
	 */
	for (int i = 1; i < CLOSE_COPIES && conn->state == RXD_OPEN && channel->closing; i++)
		rxd_repeat(conn);
	for (int i = 0; i < CLOSE_COPIES && conn->is_proven && conn->error != FI_ECONNRESET; i++)
		rxd_send_once(rxd, conn->route->addr, head, NULL, 0);
	if (conn->error == FI_ECONNREFUSED ||
	    (conn->error == FI_ECONNRESET && !weft_list_empty(&conn->unacked)))
		rxd->absences[rxd->absence_count++ % RXD_ABSENCES] =
			(struct rxd_absence){ conn->route->name, weft_now() + REFUSAL_DELAY_MAX };
	while (!weft_list_empty(&conn->unacked))
		rxd_packet_put(rxd_packet_of(weft_list_pop(&conn->unacked)));
	rxd_drop_early(conn);
	weft_timer_stop(channel->link->loop, &conn->timer);
	weft_ids_remove(&rxd->ids, conn->token);
	weft_list_unlink(&conn->on_route);
	route_free_if_idle(rxd, conn->route);
	weft_list_remove(&conn->due);
	weft_list_remove(&conn->all);
	free(conn);
}

void rxd_fail(struct rxd_conn *conn, int err, const char *why)
{
	struct rxd *rxd = rxd_of(conn->channel.link);

	if (conn->state > RXD_OPEN)
		return;
	conn->drains_before = rxd->drains;
	rxd->owes_drain = true;
	conn->state = RXD_ENDING;
	conn->error = err;
	conn->channel.why = why;
	rxd_schedule(conn);
}

/* A refusal names no channel, so it may be meant for an earlier one. Probes will draw another. */
static bool may_be_stale(const struct rxd *rxd, const union weft_addr *name)
{
	uint64_t now = weft_now();

	for (size_t i = 0; i < RXD_ABSENCES; i++)
		if (now < rxd->absences[i].until && !compare_names(&rxd->absences[i].name, name))
			return true;
	return false;
}

/* One of the earlier tries of a call may have been refused. If not, the probe is refused too. */
static void on_refusal_when_open(struct rxd_conn *conn)
{
	uint64_t now = weft_now();

	if (conn->state == RXD_OPEN && conn->unanswered_calls &&
	    now - conn->answered_at < REFUSAL_DELAY_MAX) {
		conn->unanswered_calls--;
		rxd_probe(conn, now);
	} else {
		rxd_fail(conn, FI_ECONNRESET, NULL);
	}
}

void rxd_on_unreachable(struct rxd *rxd, const union weft_addr *name, int err)
{
	struct rxd_route *route = route_find(rxd, name);
	bool was_calling = false;

	if (!route)
		return;
	weft_list_for_each(node, &route->conns) {
		struct rxd_conn *conn = weft_container_of(node, struct rxd_conn, on_route);

		if (conn->state == RXD_CALLING) {
			rxd_fail(conn, err, NULL);
			was_calling = true;
		}
	}
	/* A route may come back, but a port that has closed has lost our channels. */
	if (err != FI_ECONNREFUSED || was_calling || may_be_stale(rxd, name))
		return;
	weft_list_for_each(node, &route->conns)
		on_refusal_when_open(weft_container_of(node, struct rxd_conn, on_route));
}

/*
 * Nothing tells of a peer that is killed while nobody waits for it, but its host refuses a probe.
 * Silence ends nothing here. It only spaces the probes, which a busy peer's socket must hold.
 */
static void probe_if_long_idle(struct rxd_conn *conn, uint64_t now)
{
	if (conn->state != RXD_OPEN || !conn->is_proven ||
	    ++conn->idle_sweeps * SWEEP < conn->channel.link->timeout / 2 << conn->idle_backoff)
		return;
	conn->idle_sweeps = 0;
	conn->idle_backoff += conn->idle_backoff < IDLE_BACKOFF_MAX;
	rxd_probe(conn, now);
}

/* The deadline counts probes that went unanswered, so our own time away does not shorten it. */
void rxd_sweep(struct weft_timer *timer)
{
	struct rxd *rxd = weft_container_of(timer, struct rxd, sweep);
	uint64_t now = weft_now();

	weft_list_for_each(node, &rxd->conns) {
		struct rxd_conn *conn = listed(node);
		bool resends = rxd_awaits_reply(conn);

		if (conn->state > RXD_OPEN ||
		    !(resends || weft_channel_is_needed(&conn->channel))) {
			conn->silence = 0;
			probe_if_long_idle(conn, now);
		} else if (conn->silence++ * SWEEP > rxd->deadline) {
			rxd_fail(
				conn, FI_ETIMEDOUT,
				"it has not answered, or taken data, within FI_OFI_RXD_TIMEOUT_MS");
		} else if (!resends && conn->silence > 1) {
			rxd_probe(conn, now);
		}
	}
	if (!weft_list_empty(&rxd->conns))
		weft_timer_start(rxd->link.loop, timer, SWEEP);
}

static void reset(struct rxd *rxd, const struct rxd_hail *hail)
{
	struct rxd_route *route;

	if (route_get(rxd, &hail->name, &route))
		return;
	rxd_send_once(rxd, route->addr,
		      (struct rxd_head){ .token = hail->token, .type = RXD_RESET }, NULL, 0);
	route_free_if_idle(rxd, route);
}

static void establish(struct rxd_conn *conn, const struct rxd_hail *hail)
{
	conn->state = RXD_OPEN;
	conn->silence = 0;
	conn->peer_token = hail->token;
	rxd_set_datagram_max(conn, weft_min(hail->datagram_max,
					    rxd_of(conn->channel.link)->datagram_max));
}

static struct rxd_conn *conn_of_call(struct rxd *rxd, const struct rxd_hail *call)
{
	struct rxd_route *route = route_find(rxd, &call->name);

	if (!route)
		return NULL;
	weft_list_for_each(node, &route->conns)
		if (weft_container_of(node, struct rxd_conn, on_route)->peer_token == call->token)
			return weft_container_of(node, struct rxd_conn, on_route);
	return NULL;
}

/* A call comes again if our answer was lost, or if we could not take it and gave none. */
static void on_call(struct rxd *rxd, const struct rxd_hail *call, uint64_t stamp)
{
	struct rxd_conn *conn = conn_of_call(rxd, call);

	if (!conn) {
		if (conn_open(rxd, &call->name, &conn))
			return;
		if (weft_channel_accept(&conn->channel)) {
			rxd_disconnect(&conn->channel);
			return;
		}
		establish(conn, call);
	}
	hail(conn, RXD_ANSWER, stamp);
}

/* Return whether it made sense. */
static bool on_hail(struct rxd *rxd, struct rxd_conn *conn, const struct rxd_packet *packet,
		    uint64_t now)
{
	const struct rxd_head *head = &packet->head;
	struct rxd_hail hail;

	if (packet->len < sizeof(hail))
		return false;
	memcpy(&hail, packet->payload, sizeof(hail));
	if (!hail.token || hail.datagram_max < RXD_DATAGRAM_MIN)
		return false;
	if (head->version != RXD_VERSION) {
		weft_log_warn(&rxd->link.log,
			      "a peer has version %d of ofi_rxd's protocol, and this is version %d",
			      head->version, RXD_VERSION);
		reset(rxd, &hail);
	} else if (head->token && !conn) {
		reset(rxd, &hail);
	} else if (!conn) {
		on_call(rxd, &hail, head->stamp);
	} else if (conn->state == RXD_CALLING) {
		conn->unanswered_calls = conn->backoff;
		conn->answered_at = now;
		establish(conn, &hail);
		rxd_schedule(conn);
	} else if (hail.token != conn->peer_token) {
		reset(rxd, &hail); /* A late copy of our call has opened another. */
		return false;
	} else if (head->type == RXD_HAIL) {
		conn->echo = weft_max(conn->echo, head->stamp);
		rxd_owe_ack(conn, now);
	}
	return true;
}

void rxd_on_packet(struct rxd *rxd, const struct rxd_packet *packet, uint64_t now)
{
	const struct rxd_head *head = &packet->head;
	struct rxd_conn *conn = weft_ids_find(&rxd->ids, head->token);
	bool is_hail = head->type == RXD_HAIL || head->type == RXD_ANSWER;

	if (is_hail ? !on_hail(rxd, conn, packet, now) : !conn) {
		rxd->dropped++;
		return;
	}
	if (!conn || conn->state == RXD_DOWN)
		return;
	conn->is_proven = conn->peer_token;
	conn->idle_sweeps = 0;
	conn->idle_backoff = 0;
	if (head->version != RXD_VERSION) {
		rxd_fail(conn, EPROTONOSUPPORT, "it has another version of ofi_rxd's protocol");
		return;
	}
	if (head->type != RXD_RESET && conn->peer_token)
		rxd_on_ack(conn, packet, now);
	if (head->type == RXD_DATA && conn->peer_token)
		rxd_on_data(conn, packet, now);
	if (head->type == RXD_RESET || head->type == RXD_CLOSE)
		rxd_fail(conn, FI_ECONNRESET, NULL);
}
