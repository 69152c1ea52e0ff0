/* SPDX-License-Identifier: BSD-2-Clause */
/* A channel's bytes, in SMSG messages. uGNI keeps the credits, and tells of none that return. */
#include "prov/gni/gni.h"

#define ARRIVALS_PER_POLL 256
/* An event may come before its message can be read, so a mailbox is looked into for a while. */
#define HOT_LOOKS 16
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
	message->id = gni->message_count++;
	message->conn = NULL;
	return gni->messages[message->id] = message;
}

static void message_give(struct gni *gni, struct gni_message *message)
{
	message->conn = NULL;
	weft_list_append(gni->spare_messages.next, &message->node);
}

static bool send_message(struct gni_conn *conn, struct gni_message *message, enum tag tag)
{
	struct gni *gni = gni_of(conn->channel.link);
	gni_return_t rc = GNI_SmsgSendWTag(conn->swap.ep, &message->len, sizeof(message->len),
					   message->payload, (uint32_t)message->len, message->id,
					   tag);

	if (rc != GNI_RC_SUCCESS) {
		if (!gni_is_busy(rc))
			gni_fail(conn, -gni_check(gni, "GNI_SmsgSendWTag", rc), NULL);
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

	while (taken < len && conn->state <= GNI_OPEN && !conn->first &&
	       (message = message_take(gni))) {
		message->len = weft_min(len - taken, GNI_PAYLOAD_MAX);
		weft_iov_gather(message->payload, iov, count, taken, message->len);
		if (conn->state == GNI_CALLING) {
			conn->first = message;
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
		gni_schedule(conn);
	}
	return taken;
}

bool gni_flushed(struct weft_channel *channel)
{
	return channel->settled == channel->taken || gni_conn_of(channel)->state > GNI_OPEN;
}

/* Events come in any order. Nothing is settled from a failed message on. */
void gni_on_sent(struct gni *gni, uint32_t id, bool failed)
{
	struct gni_message *message = id < gni->message_count ? gni->messages[id] : NULL;
	struct gni_conn *conn = message ? message->conn : NULL;

	if (!conn)
		return;
	conn->in_flight--;
	message->done = !failed;
	if (failed)
		gni_fail(conn, FI_ECONNRESET, NULL);
	while (!weft_list_empty(&conn->sending) && message_of(conn->sending.next)->done) {
		message_give(gni, message_of(weft_list_pop(&conn->sending)));
		conn->channel.settled++;
		conn->owes_ready = true;
	}
	gni_schedule(conn);
}

void gni_warm(struct gni_conn *conn)
{
	conn->looks = conn->has_mailbox ? HOT_LOOKS : 0;
	conn->hot_until = gni_of(conn->channel.link)->now + HOT_TIME;
	gni_schedule(conn);
}

/* An overrun loses events, but no messages: until the CQ is empty, every mailbox is looked into. */
bool gni_read_arrivals(struct gni *gni)
{
	gni_return_t rc = GNI_RC_SUCCESS;
	int count;

	for (count = 0; count < ARRIVALS_PER_POLL; count++) {
		gni_cq_entry_t event;

		rc = GNI_CqGetEvent(gni->rx_cq, &event);
		if (rc == GNI_RC_NOT_DONE)
			break;
		if (rc != GNI_RC_SUCCESS || GNI_CQ_OVERRUN(event)) {
			gni->overrun = true;
			gni->overruns++;
		} else if (GNI_CQ_GET_INST_ID(event) < gni->conn_room &&
			   gni->conns[GNI_CQ_GET_INST_ID(event)]) {
			gni_warm(gni->conns[GNI_CQ_GET_INST_ID(event)]);
		}
	}
	for (size_t i = 0; gni->overrun && i < gni->conn_room; i++)
		if (gni->conns[i])
			gni_warm(gni->conns[i]);
	gni->overrun &= rc != GNI_RC_NOT_DONE;
	return count;
}

/* Return whether there was a message. */
static bool receive(struct gni_conn *conn)
{
	uint8_t tag = GNI_SMSG_ANY_TAG;
	void *message;
	gni_return_t rc = GNI_SmsgGetNextWTag(conn->swap.ep, &message, &tag);
	uint64_t len;

	if (rc != GNI_RC_SUCCESS) {
		if (rc != GNI_RC_NOT_DONE)
			gni_fail(conn, FI_ECONNRESET, "its mailbox is broken");
		return false;
	}
	memcpy(&len, message, sizeof(len));
	if (tag != TAG_DATA || len > GNI_PAYLOAD_MAX) {
		if (tag == TAG_GOODBYE)
			gni_fail(conn, FI_ECONNRESET, NULL);
		else
			gni_fail(conn, EPROTO, "it sent a malformed message");
		conn->has_mailbox = false;
		conn->looks = 0;
		return false;
	}
	weft_channel_feed(&conn->channel, (uint8_t *)message + sizeof(len), len);
	GNI_SmsgRelease(conn->swap.ep);
	return true;
}

bool gni_serve_stream(struct gni_conn *conn)
{
	struct gni *gni = gni_of(conn->channel.link);
	size_t count = 0;

	while (conn->looks && count < GNI_CREDITS && receive(conn))
		count++;
	/* Once the time is over, a process that calls seldom takes its remaining looks at once. */
	while (!count && conn->looks && gni->now > conn->hot_until && --conn->looks)
		count += receive(conn);
	if (count) {
		gni->worked_at = gni->now;
		gni_warm(conn);
	} else if (conn->looks > 1) {
		conn->looks--;
	}
	if (conn->first && conn->state == GNI_OPEN && send_message(conn, conn->first, TAG_DATA))
		conn->first = NULL;
	if (conn->owes_ready && !conn->first) {
		conn->owes_ready = false;
		weft_channel_ready(&conn->channel);
	}
	if (conn->looks || conn->first)
		gni_schedule(conn);
	return count;
}

/* Without credit for this, the peer learns of the end from the pulse. */
void gni_say_goodbye(struct gni_conn *conn)
{
	struct gni *gni = gni_of(conn->channel.link);
	struct gni_message *message = message_take(gni);

	if (!message)
		return;
	message->len = 0;
	if (!send_message(conn, message, TAG_GOODBYE))
		message_give(gni, message);
}

void gni_free_messages(struct gni_conn *conn)
{
	struct gni *gni = gni_of(conn->channel.link);

	while (!weft_list_empty(&conn->sending))
		message_give(gni, message_of(weft_list_pop(&conn->sending)));
	if (conn->first)
		message_give(gni, conn->first);
}
