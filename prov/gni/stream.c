/* SPDX-License-Identifier: BSD-2-Clause */
/* A channel's bytes, in SMSG messages. uGNI keeps the credits, and tells of none that return. */
#include "prov/gni/gni.h"

#define ARRIVALS_PER_POLL 256
/* An event may come before its message can be read, so a mailbox is polled for a while. */
#define HOT_POLLS 16
#define HOT_TIME WEFT_MSEC

enum tag { TAG_DATA, TAG_GOODBYE };

static struct gni_message *message_of(struct weft_list *node)
{
	return weft_container_of(node, struct gni_message, node);
}

static struct gni_message *message_take(struct gni *gni)
{
	struct gni_message *message;

	if (!weft_list_empty(&gni->spare_messages))
		return message_of(weft_list_pop(&gni->spare_messages));
	if (gni->message_count == gni->settings.tx_cq_size || !(message = malloc(sizeof(*message))))
		return NULL;
	message->conn = NULL;
	message->id = weft_ids_add(&gni->messages, message);
	gni->message_count += !!message->id;
	if (message->id)
		return message;
	free(message);
	return NULL;
}

static void message_give(struct gni *gni, struct gni_message *message)
{
	message->conn = NULL;
	weft_list_append(gni->spare_messages.next, &message->node);
}

static bool send_message(struct gni_conn *conn, struct gni_message *message, enum tag tag)
{
	struct gni *gni = gni_of_conn(conn);
	gni_return_t rc = GNI_SmsgSendWTag(conn->datagram.ep, &message->len, sizeof(message->len),
					   message->payload, (uint32_t)message->len,
					   message->id & WEFT_ID_INDEX_MASK, tag);

	if (rc != GNI_RC_SUCCESS) {
		if (!gni_is_busy(rc))
			weft_conn_fail(&conn->base, -gni_check(gni, "GNI_SmsgSendWTag", rc), NULL);
		return false;
	}
	message->conn = conn;
	message->done = false;
	weft_list_append(&conn->sending, &message->node);
	conn->in_flight++;
	conn->has_sent = true;
	gni->sent++;
	gni->worked_at = gni->now;
	return true;
}

/* The engine takes a hello that cannot be written for a dead host, so the first write is kept. */
size_t gni_write(struct weft_channel *channel, const struct iovec *iov, size_t count)
{
	struct gni_conn *conn = gni_conn_of(channel);
	size_t len = weft_iov_len(iov, count), taken = 0;
	struct gni *gni = gni_of(channel->link);
	struct gni_message *message;

	while (taken < len && conn->base.state <= WEFT_CONN_OPEN && !conn->held &&
	       (message = message_take(gni))) {
		message->len = weft_min(len - taken, GNI_PAYLOAD_MAX);
		weft_iov_gather(message->payload, iov, count, taken, message->len);
		if (conn->base.state == WEFT_CONN_CONNECTING) {
			conn->held = message;
		} else if (!send_message(conn, message, TAG_DATA)) {
			message_give(gni, message);
			break;
		}
		taken += message->len;
		channel->taken++;
	}
	if (taken < len) {
		gni->stalls++;
		conn->owes_ready = true;
		weft_conn_schedule(&conn->base);
	}
	return taken;
}

bool gni_flushed(struct weft_channel *channel)
{
	return channel->settled == channel->taken ||
	       gni_conn_of(channel)->base.state > WEFT_CONN_OPEN;
}

/* Events come in any order. Nothing is settled from a failed message on. */
void gni_on_sent(struct gni *gni, uint32_t id, bool failed)
{
	struct gni_message *message = weft_ids_at(&gni->messages, id);
	struct gni_conn *conn = message ? message->conn : NULL;

	if (!conn)
		return;
	conn->in_flight--;
	message->done = !failed;
	if (failed)
		weft_conn_fail(&conn->base, FI_ECONNRESET, NULL);
	while (!weft_list_empty(&conn->sending) && message_of(conn->sending.next)->done) {
		message_give(gni, message_of(weft_list_pop(&conn->sending)));
		conn->base.channel.settled++;
		conn->owes_ready = true;
	}
	weft_conn_schedule(&conn->base);
}

void gni_poll_mailbox(struct gni_conn *conn)
{
	conn->polls_left = conn->has_mailbox ? HOT_POLLS : 0;
	conn->hot_until = gni_of_conn(conn)->now + HOT_TIME;
	weft_conn_schedule(&conn->base);
}

/* An overrun loses events, but no messages: until the CQ is empty, every mailbox is polled. */
bool gni_read_arrivals(struct gni *gni)
{
	gni_return_t rc = GNI_RC_SUCCESS;
	struct gni_conn *conn;
	int count;

	for (count = 0; count < ARRIVALS_PER_POLL; count++) {
		gni_cq_entry_t event;

		rc = GNI_CqGetEvent(gni->rx_cq, &event);
		if (rc == GNI_RC_NOT_DONE)
			break;
		if (rc != GNI_RC_SUCCESS || GNI_CQ_OVERRUN(event)) {
			gni->overrun = true;
			gni->overruns++;
		} else if ((conn = weft_ids_at(&gni->conns.ids, GNI_CQ_GET_INST_ID(event)))) {
			gni_poll_mailbox(conn);
		}
	}
	if (gni->overrun)
		weft_list_for_each(node, &gni->conns.all)
			gni_poll_mailbox(gni_conn_at(node));
	gni->overrun &= rc != GNI_RC_NOT_DONE;
	return count;
}

/* Return whether there was a message. */
static bool receive(struct gni_conn *conn)
{
	uint8_t tag = GNI_SMSG_ANY_TAG;
	void *message;
	gni_return_t rc = GNI_SmsgGetNextWTag(conn->datagram.ep, &message, &tag);
	uint64_t len;

	if (rc != GNI_RC_SUCCESS) {
		if (rc != GNI_RC_NOT_DONE)
			weft_conn_fail(&conn->base, FI_ECONNRESET, "its mailbox is broken");
		return false;
	}
	memcpy(&len, message, sizeof(len));
	if (tag != TAG_DATA || len > GNI_PAYLOAD_MAX) {
		if (tag == TAG_GOODBYE)
			weft_conn_fail(&conn->base, FI_ECONNRESET, NULL);
		else
			weft_conn_fail(&conn->base, EPROTO, "it sent a malformed message");
		conn->has_mailbox = false;
		conn->polls_left = 0;
		return false;
	}
	weft_channel_feed(&conn->base.channel, (uint8_t *)message + sizeof(len), len);
	GNI_SmsgRelease(conn->datagram.ep);
	return true;
}

void gni_serve_stream(struct gni_conn *conn)
{
	struct gni *gni = gni_of_conn(conn);
	size_t count = 0;

	while (conn->polls_left && count < GNI_CREDITS && receive(conn))
		count++;
	/* Once the time is over, a process that polls seldom takes its remaining polls at once. */
	while (!count && conn->polls_left && gni->now > conn->hot_until && --conn->polls_left)
		count += receive(conn);
	if (count) {
		gni->worked_at = gni->now;
		gni_poll_mailbox(conn);
	} else if (conn->polls_left > 1) {
		conn->polls_left--;
	}
	if (conn->held && conn->base.state == WEFT_CONN_OPEN &&
	    send_message(conn, conn->held, TAG_DATA))
		conn->held = NULL;
	if (conn->owes_ready && !conn->held) {
		conn->owes_ready = false;
		weft_channel_ready(&conn->base.channel);
	}
	if (conn->polls_left || conn->held)
		weft_conn_schedule(&conn->base);
}

/* If there is no credit for the goodbye, the peer learns of the end from the liveness word. */
void gni_say_goodbye(struct gni_conn *conn)
{
	struct gni *gni = gni_of_conn(conn);
	struct gni_message *message = message_take(gni);

	if (!message)
		return;
	message->len = 0;
	if (!send_message(conn, message, TAG_GOODBYE))
		message_give(gni, message);
}

void gni_free_messages(struct gni_conn *conn)
{
	struct gni *gni = gni_of_conn(conn);

	while (!weft_list_empty(&conn->sending))
		message_give(gni, message_of(weft_list_pop(&conn->sending)));
	if (conn->held)
		message_give(gni, conn->held);
}
