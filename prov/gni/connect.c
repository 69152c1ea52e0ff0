/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A connection's life. The initiator sends a request until it has a reply, and each describes its
 * sender's mailbox. The engine settles crossing connects, so here each one is accepted.
 */
#include "prov/gni/gni.h"

#define DATAGRAMS_PER_POLL 16

/*
 * uGNI cannot cancel a transfer, but the NIC ends each in its own time, even one to a dead peer. So
 * a transfer on the application's memory is waited for, however long. If the CQ has failed nothing
 * will tell of its end, and the link's timeout has to do.
 */
static void await_copies(struct gni *gni, struct gni_conn *conn)
{
	uint64_t since = weft_now();

	while (conn->copies_in_flight &&
	       (!conn->cq_failed_at || weft_now() - conn->cq_failed_at < gni->link.timeout)) {
		gni_collect(gni);
		if (conn->copies_in_flight)
			gni_nap(since);
	}
}

/* Messages and probes in flight use only the link's memory, so gni_free_closed() waits for them. */
void gni_disconnect(struct weft_channel *channel)
{
	struct gni_conn *conn = gni_conn_of(channel);
	struct gni *gni = gni_of(channel->link);

	if (conn->liveness)
		*conn->liveness = 0;
	if (conn->base.state == WEFT_CONN_OPEN)
		gni_say_goodbye(conn);
	weft_conn_remove(&conn->base);
	weft_list_append(&gni->closed, &conn->base.node);
	gni_cancel_datagram(gni, &conn->datagram);
	await_copies(gni, conn);
	gni_free_jobs(conn);
	gni_free_closed(gni);
}

void gni_free_closed(struct gni *gni)
{
	weft_list_for_each(node, &gni->closed) {
		struct gni_conn *conn = gni_conn_at(node);

		if (conn->in_flight)
			continue;
		gni_free_jobs(conn);
		gni_free_messages(conn);
		if (conn->datagram.ep)
			GNI_EpDestroy(conn->datagram.ep);
		gni_mailbox_retire(conn);
		weft_list_unlink(node);
		free(conn);
	}
}

/* Open a connection as its initiator, or with the id of a request as its acceptor. */
static int conn_open(struct gni *gni, struct gni_addr peer, uint64_t request_id,
		     struct gni_conn **out)
{
	struct gni_conn *conn = calloc(1, sizeof(*conn));
	int ret;

	if (!conn)
		return -FI_ENOMEM;
	weft_conn_add(&gni->conns, &conn->base,
		      request_id ? WEFT_CONN_ACCEPTING : WEFT_CONN_CONNECTING);
	ret = weft_conn_add_id(&conn->base);
	conn->peer = peer;
	conn->greet_at = 1;
	conn->datagram.conn = conn;
	conn->datagram.out = (struct gni_greeting){ GNI_ADDR_MARK, GNI_PROTOCOL,
						    request_id ? GNI_REPLY : GNI_REQUEST,
						    .id = request_id ? request_id : conn->base.id,
						    .index = conn->base.id & WEFT_ID_INDEX_MASK };
	weft_list_init(&conn->sending);
	weft_list_init(&conn->queued);
	weft_list_init(&conn->ended);
	if (!ret)
		ret = gni_check(gni, "GNI_EpCreate",
				GNI_EpCreate(gni->nic, gni->tx_cq, &conn->datagram.ep));
	if (!ret)
		ret = gni_check(gni, "GNI_EpBind",
				GNI_EpBind(conn->datagram.ep, peer.nic, peer.id));
	if (ret || (ret = gni_mailbox_take(conn))) {
		gni_disconnect(&conn->base.channel);
		return ret;
	}
	gni->worked_at = weft_now();
	weft_conn_schedule(&conn->base);
	*out = conn;
	return 0;
}

int gni_connect(struct weft_link *link, const union weft_addr *addr, struct weft_channel **channel)
{
	struct gni_conn *conn;
	int ret = conn_open(gni_of(link), *(const struct gni_addr *)addr, 0, &conn);

	if (ret)
		return ret;
	gni_greet(conn);
	*channel = &conn->base.channel;
	return 0;
}

static bool is_with(const struct gni_conn *conn, struct gni_addr peer)
{
	return conn->peer.nic == peer.nic && conn->peer.id == peer.id;
}

/* A request that cannot be taken now will come again, as does one whose reply was lost. */
static void on_request(struct gni *gni, const struct gni_greeting *request, struct gni_addr from)
{
	struct gni_conn *conn;

	weft_list_for_each(node, &gni->conns.all) {
		conn = gni_conn_at(node);
		if (conn->datagram.out.id == request->id && conn->datagram.out.kind == GNI_REPLY &&
		    is_with(conn, from)) {
			conn->greet_at = 1;
			weft_conn_schedule(&conn->base);
			return;
		}
	}
	if (conn_open(gni, from, request->id, &conn))
		return;
	if (gni_mailbox_pair(conn, request) || weft_channel_accept(&conn->base.channel))
		gni_disconnect(&conn->base.channel);
	else
		weft_conn_set_state(&conn->base, WEFT_CONN_OPEN);
}

static void on_reply(struct gni *gni, const struct gni_greeting *reply, struct gni_addr from)
{
	struct gni_conn *conn = weft_ids_find(&gni->conns.ids, reply->id);
	int ret;

	if (!conn || conn->base.state != WEFT_CONN_CONNECTING || !is_with(conn, from))
		return;
	ret = gni_mailbox_pair(conn, reply);
	if (ret) {
		weft_conn_fail(&conn->base, -ret, "its mailbox cannot be used");
		return;
	}
	weft_conn_set_state(&conn->base, WEFT_CONN_OPEN);
	conn->greet_at = 0;
	gni_poll_mailbox(conn); /* An arrival may have come before the reply. */
}

static void on_greeting(struct gni *gni, const struct gni_greeting *greeting, struct gni_addr from)
{
	if (greeting->mark != GNI_ADDR_MARK || greeting->version != GNI_PROTOCOL)
		weft_log_warn(&gni->link.log,
			      "dropped a datagram from %u:%u, which is not this version of Weft",
			      from.nic, from.id);
	else if (greeting->kind == GNI_REQUEST && greeting->id)
		on_request(gni, greeting, from);
	else if (greeting->kind == GNI_REPLY)
		on_reply(gni, greeting, from);
}

bool gni_read_datagrams(struct gni *gni)
{
	uint64_t id;
	int count = 0;

	for (; count < DATAGRAMS_PER_POLL && GNI_PostDataProbeById(gni->nic, &id) == GNI_RC_SUCCESS;
	     count++) {
		struct gni_datagram *datagram = gni_pointer(id);
		struct gni_addr from = { GNI_ADDR_MARK, GNI_PROTOCOL, 0, 0 };

		if (gni_end_datagram(gni, datagram, &from))
			on_greeting(gni, &datagram->in, from);
	}
	gni_post_wildcards(gni);
	return count;
}
