/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The send window, loss and congestion. A datagram is lost once one that was sent after it is known
 * to have come, and each acknowledgement names the latest. Silence only brings a short probe, whose
 * reply tells the same: under manual progress it mostly means that the peer is busy, and resending
 * would fill its socket.
 *
 * The congestion window doubles in each round trip until the first loss, and then grows by one
 * datagram. A loss cuts it to seven tenths, once in a round trip.
 */
#include "prov/rxd/rxd.h"

#define FIRST_CWND 10 /* In datagrams of the greatest size. */
#define LEAST_CWND 4
#define FIRST_ROUND_TRIP WEFT_MSEC
#define WAIT_MIN (150 * WEFT_USEC)
#define WAIT_MAX (400 * WEFT_MSEC)

/* Return a stamp that is later than any that the connection has used. */
static uint64_t next_stamp(struct rxd_conn *conn, uint64_t now)
{
	return conn->last_stamp = weft_max(conn->last_stamp + 1, now);
}

void rxd_greet(struct rxd_conn *conn, enum rxd_type type, uint64_t stamp)
{
	struct rxd *rxd = rxd_of_conn(conn);
	struct rxd_greeting greeting = { conn->base.id, rxd->datagram_max, rxd->name };
	struct rxd_head head = {
		.id = conn->peer_id, .stamp = stamp, .ack = conn->next_in, .type = type
	};

	rxd_send_once(rxd, conn->route->addr, head, &greeting, sizeof(greeting));
}

void rxd_probe(struct rxd_conn *conn, uint64_t now)
{
	rxd_of_conn(conn)->probes += conn->base.state == WEFT_CONN_OPEN;
	rxd_greet(conn, RXD_PROBE, next_stamp(conn, now));
}

bool rxd_awaits_reply(const struct rxd_conn *conn)
{
	return conn->base.state == WEFT_CONN_CONNECTING ||
	       (conn->base.state == WEFT_CONN_OPEN &&
		conn->base.channel.settled != conn->base.channel.taken);
}

/*
 * The wait doubles with every second probe, since on a bad path half of them may go unanswered.
 * The timer is left to run, and looks at the time when it fires.
 */
void rxd_await_reply(struct rxd_conn *conn, uint64_t now)
{
	uint64_t wait = conn->round_trip ? conn->round_trip + 4 * conn->deviation :
					   FIRST_ROUND_TRIP;

	wait = weft_min((wait + WAIT_MIN) << weft_min(conn->backoff / 2, 12), WAIT_MAX);
	conn->probe_due = now + wait;
	if (!conn->timer.due || conn->timer.due > conn->probe_due + WAIT_MIN)
		weft_timer_start(conn->base.channel.link->loop, &conn->timer, wait);
}

static void on_timer(struct weft_timer *timer)
{
	struct rxd_conn *conn = weft_container_of(timer, struct rxd_conn, timer);
	uint64_t now = weft_now();

	if (!rxd_awaits_reply(conn))
		return;
	if (now < conn->probe_due) {
		weft_timer_start(conn->base.channel.link->loop, timer, conn->probe_due - now);
		return;
	}
	conn->backoff++;
	rxd_probe(conn, now);
	rxd_await_reply(conn, now);
}

void rxd_send_init(struct rxd_conn *conn)
{
	weft_list_init(&conn->unacked);
	conn->timer.fire = on_timer;
	conn->ssthresh = RXD_SEND_WINDOW_BYTES;
}

void rxd_set_datagram_max(struct rxd_conn *conn, size_t len)
{
	conn->payload_max = len - sizeof(struct rxd_head);
	conn->cwnd = FIRST_CWND * conn->payload_max;
}

static bool transmit(struct rxd_conn *conn, struct rxd_packet *packet, uint64_t now, bool more)
{
	struct rxd *rxd = rxd_of_conn(conn);
	uint64_t before = packet->head.stamp;
	bool again = before;

	packet->head.id = conn->peer_id;
	packet->head.stamp = next_stamp(conn, now);
	packet->head.ack = conn->next_in;
	packet->head.flags |= again ? RXD_URGENT : 0;
	if (!rxd_packet_send(rxd, packet, conn->route->addr, more)) {
		packet->head.stamp = before;
		return false;
	}
	rxd->sent++;
	rxd->resent += again;
	packet->due = false;
	conn->due_count--;
	conn->in_flight += packet->len;
	if (!conn->early_count && !conn->doubled && conn->ack_due > now) {
		conn->ack_due = 0;
		conn->unacked_in = 0;
	}
	return true;
}

/* New datagrams are last in the list, so the search for the first that is due starts there. */
static struct weft_list *first_due(struct rxd_conn *conn)
{
	struct weft_list *node = &conn->unacked;

	for (size_t left = conn->due_count; left; left -= rxd_packet_of(node)->due)
		node = node->prev;
	return node;
}

static void send_due(struct rxd_conn *conn, uint64_t now)
{
	if (conn->base.state != WEFT_CONN_OPEN)
		return;
	for (struct weft_list *node = first_due(conn);
	     conn->due_count && conn->in_flight < conn->cwnd; node = node->next) {
		struct rxd_packet *packet = rxd_packet_of(node);
		bool fills = conn->in_flight + packet->len >= conn->cwnd;

		if (!packet->due)
			continue;
		if (!packet->busy && fills)
			packet->head.flags |= RXD_URGENT;
		if (packet->busy || !transmit(conn, packet, now, !fills && conn->due_count > 1)) {
			weft_conn_schedule(&conn->base);
			return;
		}
	}
}

static bool has_room(const struct rxd_conn *conn, size_t unsent)
{
	return conn->base.channel.taken - conn->base.channel.settled < RXD_SEND_WINDOW &&
	       conn->queued + conn->payload_max <= RXD_SEND_WINDOW_BYTES &&
	       conn->in_flight + unsent < conn->cwnd;
}

/* What is taken goes at once, but for a hello, which waits for the answer to the connect. */
size_t rxd_write(struct weft_channel *channel, const struct iovec *iov, size_t count)
{
	struct rxd_conn *conn = rxd_conn_of(channel);
	size_t total = weft_iov_len(iov, count), done = 0;
	bool may_take = conn->base.state == WEFT_CONN_CONNECTING ||
			(conn->base.state == WEFT_CONN_OPEN && !conn->due_count);
	bool was_idle = !rxd_awaits_reply(conn);
	struct rxd_packet *packet = NULL;
	uint64_t now = weft_now();

	for (; may_take && done < total && has_room(conn, done); done += packet->len) {
		packet = rxd_packet_get(rxd_of(channel->link),
					weft_min(total - done, conn->payload_max));
		if (!packet) {
			weft_conn_schedule(&conn->base);
			break;
		}
		weft_iov_gather(packet->payload, iov, count, done, packet->len);
		packet->payload_check = rxd_check(packet->payload, packet->len, 0);
		packet->head =
			(struct rxd_head){ .number = (uint32_t)channel->taken++, .type = RXD_DATA };
		packet->offset = conn->written;
		conn->written += packet->len;
		packet->due = true;
		weft_list_append(&conn->unacked, &packet->node);
		conn->due_count++;
		conn->queued += packet->len;
	}
	conn->blocked |= done < total;
	if (packet && (channel->awaited || done < total))
		packet->head.flags = RXD_URGENT;
	send_due(conn, now);
	if (was_idle && done)
		rxd_await_reply(conn, now);
	return done;
}

bool rxd_flushed(struct weft_channel *channel)
{
	struct rxd_conn *conn = rxd_conn_of(channel);

	if (!rxd_awaits_reply(conn) || weft_list_empty(&conn->unacked))
		return conn->base.state != WEFT_CONN_CONNECTING;
	return conn->base.state == WEFT_CONN_OPEN &&
	       conn->written - rxd_packet_of(conn->unacked.next)->offset <= channel->expendable;
}

void rxd_repeat(struct rxd_conn *conn)
{
	weft_list_for_each(node, &conn->unacked) {
		struct rxd_packet *packet = rxd_packet_of(node);
		struct rxd_head head = packet->head;

		head.id = conn->peer_id;
		head.ack = conn->next_in;
		rxd_send_once(rxd_of_conn(conn), conn->route->addr, head, packet->payload,
			      packet->len);
	}
}

/* A peer that was busy for a while says little of the path. */
static void measure(struct rxd_conn *conn, uint64_t sample)
{
	uint64_t old = conn->round_trip ? conn->round_trip : FIRST_ROUND_TRIP;

	sample = weft_min(sample, 4 * old);
	old = conn->round_trip ? old : sample;
	conn->deviation = (3 * conn->deviation + (sample > old ? sample - old : old - sample)) / 4;
	conn->round_trip = (7 * old + sample) / 8 + 1;
}

static void arrived(struct rxd_conn *conn, struct rxd_packet *packet, bool was_full)
{
	if (packet->due)
		conn->due_count--;
	else
		conn->in_flight -= packet->len;
	if (was_full && conn->cwnd < RXD_SEND_WINDOW_BYTES)
		conn->cwnd += conn->cwnd < conn->ssthresh ?
				      packet->len :
				      packet->len * conn->payload_max / conn->cwnd + 1;
	conn->queued -= packet->len;
	weft_list_unlink(&packet->node);
	rxd_packet_put(packet);
}

static void lost(struct rxd_conn *conn, struct rxd_packet *packet)
{
	packet->due = true;
	conn->due_count++;
	conn->in_flight -= packet->len;
	if (packet->head.stamp <= conn->last_cut)
		return;
	conn->last_cut = conn->last_stamp;
	conn->cwnd = weft_max(conn->cwnd / 10 * 7, LEAST_CWND * conn->payload_max);
	conn->ssthresh = conn->cwnd;
}

/* A datagram that came twice was resent too soon, so the path reorders. */
static void read_report(struct rxd_conn *conn, const struct rxd_packet *report, bool was_full)
{
	if (report->head.flags & RXD_DOUBLED)
		conn->tolerance = weft_min(2 * conn->tolerance + WEFT_USEC, conn->round_trip);
	weft_list_for_each(node, &conn->unacked) {
		struct rxd_packet *packet = rxd_packet_of(node);
		uint32_t lead = packet->head.number - report->head.ack;

		if (lead / 8 < report->len && report->payload[lead / 8] >> lead % 8 & 1 && lead)
			arrived(conn, packet, was_full);
		else if (!packet->due && packet->head.stamp + conn->tolerance < report->head.stamp)
			lost(conn, packet);
	}
}

void rxd_on_ack(struct rxd_conn *conn, const struct rxd_packet *packet, uint64_t now)
{
	struct weft_channel *channel = &conn->base.channel;
	uint32_t advance = packet->head.ack - (uint32_t)channel->settled;
	bool was_full = conn->blocked || 2 * conn->in_flight >= conn->cwnd;
	bool is_report = packet->head.type == RXD_ACK || packet->head.type == RXD_ACCEPT;

	if (advance > channel->taken - channel->settled) /* A later one has overtaken it. */
		return;
	channel->settled += advance;
	if (advance || !rxd_awaits_reply(conn)) /* A path may carry probes, and no long datagram. */
		rxd_end_silence(conn);
	while (!weft_list_empty(&conn->unacked) &&
	       (int32_t)(rxd_packet_of(conn->unacked.next)->head.number - packet->head.ack) < 0)
		arrived(conn, rxd_packet_of(conn->unacked.next), was_full);
	if (is_report && packet->head.stamp > conn->last_echo && packet->head.stamp <= now) {
		conn->last_echo = packet->head.stamp;
		measure(conn, now - packet->head.stamp);
	}
	if (packet->head.type == RXD_ACK)
		read_report(conn, packet, was_full);
	if (!advance && !is_report)
		return;
	conn->backoff = 0;
	if (rxd_awaits_reply(conn))
		rxd_await_reply(conn, now);
	if (advance)
		weft_channel_ready(channel);
	if (conn->due_count || conn->blocked)
		weft_conn_schedule(&conn->base);
}

void rxd_resume(struct rxd_conn *conn, uint64_t now)
{
	if (conn->due_count)
		send_due(conn, now);
	if (conn->blocked && !conn->due_count && has_room(conn, 0)) {
		conn->blocked = false;
		weft_channel_ready(&conn->base.channel);
	}
}
