/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A connection's life. The caller sends a request until it has a reply, and each describes its
 * sender's mailbox. The engine settles crossing connects, so here every call is accepted.
 */
#include "prov/gni/gni.h"

void gni_fail(struct gni_conn *conn, int err, const char *why)
{
	if (conn->state > GNI_OPEN)
		return;
	conn->state = GNI_ENDING;
	conn->error = err;
	conn->channel.why = why;
	gni_warm(conn); /* Its end comes after its input. */
}

static bool take_index(struct gni *gni, struct gni_conn *conn)
{
	size_t index = gni->conn_count;

	if (gni->conn_count == gni->conn_room) {
		size_t room = weft_max(2 * gni->conn_room, 16);
		struct gni_conn **conns =
			room <= GNI_ID_MAX ? reallocarray(gni->conns, room, sizeof(void *)) : NULL;

		if (!conns)
			return false;
		memset(conns + index, 0, (room - index) * sizeof(void *));
		gni->conns = conns;
		gni->conn_room = room;
	}
	while (gni->conns[index])
		index = (index + 1) % gni->conn_room;
	gni->conns[index] = conn;
	gni->conn_count++;
	conn->index = (uint32_t)index;
	return true;
}

/* The NIC ends each transfer in its own time, even one to a dead peer. */
static bool await_events(struct gni *gni, struct gni_conn *conn)
{
	uint64_t deadline = weft_now() + gni->link.timeout;

	while (conn->in_flight && gni_collect(gni) >= 0 && weft_now() < deadline)
		;
	return !conn->in_flight;
}

void gni_disconnect(struct weft_channel *channel)
{
	struct gni_conn *conn = gni_conn_of(channel);
	struct gni *gni = gni_of(channel->link);

	if (conn->pulse)
		*conn->pulse = 0;
	if (conn->state == GNI_OPEN)
		gni_say_goodbye(conn);
	conn->state = GNI_DOWN;
	weft_list_remove(&conn->due);
	gni->conns[conn->index] = NULL;
	gni->conn_count--;
	gni_cancel_swap(gni, &conn->swap);
	if (!await_events(gni, conn)) { /* An event may yet name it, so it is never freed. */
		weft_log_warn(&gni->link.log, "the NIC has not finished %zu transfers to a peer",
			      conn->in_flight);
		return;
	}
	gni_free_jobs(conn);
	gni_free_messages(conn);
	if (conn->swap.ep)
		GNI_EpDestroy(conn->swap.ep);
	gni_mailbox_retire(conn);
	free(conn);
}

static int conn_open(struct gni *gni, struct gni_addr peer, enum gni_greeting_kind kind,
		     uint64_t token, struct gni_conn **out)
{
	struct gni_conn *conn = calloc(1, sizeof(*conn));
	int ret;

	if (!conn || !take_index(gni, conn)) {
		free(conn);
		return -FI_ENOMEM;
	}
	conn->channel.link = &gni->link;
	conn->peer = peer;
	conn->greet_at = 1;
	conn->swap.conn = conn;
	conn->swap.out = (struct gni_greeting){ GNI_ADDR_MARK, GNI_PROTOCOL, kind, .token = token,
						.index = conn->index };
	weft_list_init(&conn->due);
	weft_list_init(&conn->sending);
	weft_list_init(&conn->queued);
	weft_list_init(&conn->landed);
	ret = gni_check(gni, "GNI_EpCreate", GNI_EpCreate(gni->nic, gni->tx_cq, &conn->swap.ep));
	if (!ret)
		ret = gni_check(gni, "GNI_EpBind", GNI_EpBind(conn->swap.ep, peer.nic, peer.id));
	if (ret || (ret = gni_mailbox_take(conn))) {
		gni_disconnect(&conn->channel);
		return ret;
	}
	gni->worked_at = weft_now();
	gni_schedule(conn);
	*out = conn;
	return 0;
}

int gni_connect(struct weft_link *link, const union weft_addr *addr, struct weft_channel **channel)
{
	struct gni_conn *conn;
	uint64_t token;
	int ret;

	weft_random(&token, sizeof(token));
	ret = conn_open(gni_of(link), *(const struct gni_addr *)addr, GNI_REQUEST, token | 1,
			&conn);
	if (ret)
		return ret;
	gni_greet(conn);
	*channel = &conn->channel;
	return 0;
}

static struct gni_conn *conn_that_says(struct gni *gni, enum gni_greeting_kind kind, uint64_t token,
				       struct gni_addr peer)
{
	for (size_t i = 0; i < gni->conn_room; i++) {
		struct gni_conn *conn = gni->conns[i];

		if (conn && conn->swap.out.token == token && conn->swap.out.kind == kind &&
		    conn->peer.nic == peer.nic && conn->peer.id == peer.id)
			return conn;
	}
	return NULL;
}

/* One that cannot be taken now will come again. */
static void on_request(struct gni *gni, const struct gni_greeting *request, struct gni_addr from)
{
	struct gni_conn *conn = conn_that_says(gni, GNI_REPLY, request->token, from);

	if (conn) {
		conn->greet_at = 1;
		gni_schedule(conn);
	} else if (!conn_open(gni, from, GNI_REPLY, request->token, &conn)) {
		if (gni_mailbox_pair(conn, request) || weft_channel_accept(&conn->channel))
			gni_disconnect(&conn->channel);
		else
			conn->state = GNI_OPEN;
	}
}

static void on_reply(struct gni *gni, const struct gni_greeting *reply, struct gni_addr from)
{
	struct gni_conn *conn = conn_that_says(gni, GNI_REQUEST, reply->token, from);
	int ret;

	if (!conn || conn->state != GNI_CALLING)
		return;
	ret = gni_mailbox_pair(conn, reply);
	if (ret) {
		gni_fail(conn, -ret, "its mailbox cannot be used");
		return;
	}
	conn->state = GNI_OPEN;
	conn->greet_at = 0;
	gni_warm(conn); /* An arrival may have come before the reply. */
}

void gni_on_greeting(struct gni *gni, const struct gni_greeting *greeting, struct gni_addr from)
{
	if (greeting->mark != GNI_ADDR_MARK || greeting->version != GNI_PROTOCOL)
		weft_log_warn(&gni->link.log,
			      "dropped a datagram from %u:%u, which is not this version of Weft",
			      from.nic, from.id);
	else if (greeting->kind == GNI_REQUEST)
		on_request(gni, greeting, from);
	else if (greeting->kind == GNI_REPLY)
		on_reply(gni, greeting, from);
}
