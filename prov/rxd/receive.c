/* SPDX-License-Identifier: BSD-2-Clause */
/* Putting datagrams in order, and saying which have come. */
#include <stdlib.h>

#include "prov/rxd/rxd.h"

/* An acknowledgement waits this long for data that could carry it, or for this many datagrams. */
#define ACK_DELAY (50 * WEFT_USEC)
#define ACK_EVERY 16

void rxd_owe_ack(struct rxd_conn *conn, uint64_t due)
{
	if (!conn->ack_due || due < conn->ack_due)
		conn->ack_due = due;
	weft_conn_schedule(&conn->base);
}

void rxd_send_ack(struct rxd_conn *conn)
{
	struct rxd *rxd = rxd_of_conn(conn);
	struct rxd_head head = { .id = conn->peer_id,
				 .stamp = conn->echo,
				 .ack = conn->next_in,
				 .type = RXD_ACK,
				 .flags = conn->doubled ? RXD_DOUBLED : 0 };
	uint8_t bits[RXD_SEND_WINDOW / 8] = { 0 };

	for (uint32_t i = 0; conn->early_count && i < RXD_SEND_WINDOW; i++)
		if (conn->early[(conn->next_in + i) % RXD_SEND_WINDOW])
			bits[i / 8] |= (uint8_t)(1 << i % 8);
	if (!rxd_send_once(rxd, conn->route->addr, head, bits,
			   conn->early_count ? sizeof(bits) : 0))
		return;
	rxd->acks++;
	conn->ack_due = 0;
	conn->unacked_in = 0;
	conn->doubled = false;
}

/* A datagram that cannot be kept is treated as lost. */
static void keep_early(struct rxd_conn *conn, const struct rxd_packet *packet)
{
	struct rxd *rxd = rxd_of_conn(conn);
	struct rxd_early *early;

	if (!conn->early)
		conn->early = calloc(RXD_SEND_WINDOW, sizeof(struct rxd_early *));
	if (!conn->early || rxd->early_bytes + packet->len > RXD_EARLY_BYTES)
		return;
	early = malloc(sizeof(*early) + packet->len);
	if (!early)
		return;
	early->len = packet->len;
	memcpy(early->payload, packet->payload, packet->len);
	conn->early[packet->head.number % RXD_SEND_WINDOW] = early;
	conn->early_count++;
	rxd->early_bytes += packet->len;
	rxd->early++;
}

static void forget_early(struct rxd_conn *conn, uint32_t number)
{
	struct rxd_early **slot = &conn->early[number % RXD_SEND_WINDOW];

	conn->early_count--;
	rxd_of_conn(conn)->early_bytes -= (*slot)->len;
	free(*slot);
	*slot = NULL;
}

static void deliver(struct rxd_conn *conn, const struct rxd_packet *packet)
{
	const struct rxd_early *early;

	weft_channel_feed(&conn->base.channel, packet->payload, packet->len);
	conn->next_in++;
	while (conn->early_count && (early = conn->early[conn->next_in % RXD_SEND_WINDOW])) {
		weft_channel_feed(&conn->base.channel, early->payload, early->len);
		forget_early(conn, conn->next_in++);
	}
}

void rxd_on_data(struct rxd_conn *conn, const struct rxd_packet *packet, uint64_t now)
{
	uint32_t lead = packet->head.number - conn->next_in;
	bool at_once = packet->head.flags & RXD_URGENT || lead || conn->early_count ||
		       ++conn->unacked_in >= ACK_EVERY;

	conn->echo = weft_max(conn->echo, packet->head.stamp);
	if (!lead) {
		deliver(conn, packet);
	} else if (lead < RXD_SEND_WINDOW &&
		   !(conn->early && conn->early[packet->head.number % RXD_SEND_WINDOW])) {
		keep_early(conn, packet);
	} else {
		conn->doubled = true;
		rxd_of_conn(conn)->doubled++;
	}
	rxd_owe_ack(conn, at_once ? now : now + ACK_DELAY);
}

void rxd_drop_early(struct rxd_conn *conn)
{
	for (uint32_t i = 0; conn->early_count; i++)
		if (conn->early[i])
			forget_early(conn, i);
	free(conn->early);
}
