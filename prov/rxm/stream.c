/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Messages and credit. Every message carries the credit that its sender owes. The last credit is
 * kept for a message that carries nothing else, so two sides that have both run out can go on. The
 * one before it is kept for the goodbye, so that a close need not wait for a busy peer.
 */
#include "prov/rxm/rxm.h"

/* A write up to this size may be an inject of the application's, which must not wait below. */
#define SHORT_WRITE (WEFT_SEND_MIN + 64)
#define INJECT_PIECE_MIN 512

static size_t credit_for_data(const struct rxm_conn *conn)
{
	size_t kept = conn->base.channel.closing ? 1 : 2;

	return conn->credit > kept ? conn->credit - kept : 0;
}

static struct rxm_buffer *buffer_get(struct rxm *rxm, enum rxm_kind kind, struct rxm_conn *conn)
{
	void *desc;
	struct rxm_buffer *buffer = weft_buffers_get(&rxm->buffers, &desc);

	if (!buffer)
		return NULL;
	buffer->op.kind = kind;
	buffer->op.conn = conn;
	buffer->desc = desc;
	buffer->bytes = buffer->payload;
	buffer->len = 0;
	buffer->head.flags = 0;
	return buffer;
}

static void buffer_put(struct rxm *rxm, struct rxm_buffer *buffer)
{
	weft_buffers_put(&rxm->buffers, buffer, buffer->desc);
}

void rxm_release(struct rxm *rxm, struct weft_list *buffers)
{
	while (!weft_list_empty(buffers))
		buffer_put(rxm, rxm_buffer_of(weft_list_pop(buffers)));
}

size_t rxm_receives_needed(const struct rxm *rxm, const struct rxm_queue *queue, size_t more)
{
	size_t first_credit = queue->users * RXM_CREDIT_MIN;

	if (rxm->lower.info->domain_attr->resource_mgmt != FI_RM_ENABLED)
		return queue->reserved + more;
	return queue->reserved + more - first_credit + weft_min(first_credit, RXM_IDLE_RECEIVES);
}

bool rxm_post_receives(struct rxm *rxm, struct rxm_queue *queue, struct rxm_conn *conn)
{
	while (queue->posted < rxm_receives_needed(rxm, queue, 0)) {
		struct rxm_buffer *buffer =
			buffer_get(rxm, RXM_RECEIVE, queue == &rxm->shared ? NULL : conn);

		if (!buffer)
			return false;
		if (fi_recv(queue->ep, &buffer->head, sizeof(buffer->head) + RXM_PAYLOAD_MAX,
			    buffer->desc, FI_ADDR_UNSPEC, &buffer->op)) {
			buffer_put(rxm, buffer);
			return false;
		}
		weft_list_append(&queue->buffers, &buffer->op.node);
		queue->posted++;
		rxm->buffers_posted++;
	}
	return true;
}

/* A short message goes at once or not at all, with a completion or without. */
static ssize_t post(struct rxm_conn *conn, struct rxm_buffer *buffer, size_t len, bool inject)
{
	struct iovec iov = { &buffer->head, len };
	struct fi_msg msg = { &iov, &buffer->desc, 1, FI_ADDR_UNSPEC, &buffer->op, 0 };

	if (conn->peer_ring.slots && len <= conn->peer_ring.slot_size)
		return rxm_ring_write(conn, buffer, len, inject);
	if (inject)
		return fi_inject(conn->ep, &buffer->head, len, FI_ADDR_UNSPEC);
	if (len <= rxm_of_conn(conn)->lower.info->tx_attr->inject_size)
		return fi_sendmsg(conn->ep, &msg, FI_INJECT | FI_COMPLETION);
	return fi_send(conn->ep, &buffer->head, len, buffer->desc, FI_ADDR_UNSPEC, &buffer->op);
}

/*
 * Return whether the message went. The buffer is then no longer the caller's. An inject leaves a
 * credit for the message that rxm_flushed() sends after it.
 */
static bool transmit(struct rxm_conn *conn, struct rxm_buffer *buffer, bool may_inject)
{
	struct rxm *rxm = rxm_of_conn(conn);
	size_t len = sizeof(buffer->head) + buffer->len;
	bool inject = may_inject && credit_for_data(conn) > 1 &&
		      len <= rxm->lower.info->tx_attr->inject_size;
	size_t credit = rxm_post_receives(rxm, conn->queue, conn) ? conn->owed : 0;
	ssize_t ret;

	buffer->head = (struct rxm_head){ conn->peer_id, conn->next_out, (uint16_t)credit,
					  buffer->head.flags };
	if (buffer->len && credit_for_data(conn) == 1)
		buffer->head.flags |= RXM_STARVED;
	ret = post(conn, buffer, len, inject);
	if (ret == -FI_EAGAIN &&
	    conn->base.channel.may_queue) { /* Or a sleeper would keep trying. */
		inject = false;
		ret = fi_send(conn->ep, &buffer->head, len, buffer->desc, FI_ADDR_UNSPEC,
			      &buffer->op);
	}
	if (ret == -FI_EAGAIN)
		weft_conn_schedule(&conn->base);
	else if (ret)
		weft_conn_fail(&conn->base, (int)-ret, NULL);
	if (ret)
		return false;
	rxm->messages++;
	conn->next_out++;
	conn->credit--;
	conn->owed -= credit;
	conn->unconfirmed = inject;
	buffer->mark = conn->base.channel.taken++;
	if (inject)
		buffer_put(rxm, buffer);
	else
		weft_list_append(&conn->sending, &buffer->op.node);
	if (weft_list_empty(&conn->sending))
		conn->base.channel.settled = conn->base.channel.taken;
	return true;
}

/* Send @len bytes of a list, from @offset on. Return whether they went. */
static bool send_part(struct rxm_conn *conn, const struct iovec *iov, size_t count, size_t offset,
		      size_t len, bool may_inject)
{
	struct rxm *rxm = rxm_of_conn(conn);
	struct rxm_buffer *buffer = buffer_get(rxm, RXM_SEND, conn);

	if (!buffer) {
		weft_conn_schedule(&conn->base);
		return false;
	}
	buffer->len = len;
	weft_iov_gather(buffer->payload, iov, count, offset, len);
	if (transmit(conn, buffer, may_inject))
		return true;
	buffer_put(rxm, buffer);
	return false;
}

/* A hello is taken at once: the lower provider knows better when to give a connect up. */
static size_t hold(struct rxm_conn *conn, const struct iovec *iov, size_t count, size_t len)
{
	struct rxm_buffer *held = conn->held;

	if (!held)
		held = conn->held = buffer_get(rxm_of_conn(conn), RXM_SEND, conn);
	if (!held || held->len + len > SHORT_WRITE)
		return 0;
	weft_iov_gather(held->payload + held->len, iov, count, 0, len);
	held->len += len;
	return len;
}

size_t rxm_write(struct weft_channel *channel, const struct iovec *iov, size_t count)
{
	struct rxm_conn *conn = rxm_conn_of(channel);
	struct rxm *rxm = rxm_of(channel->link);
	size_t inject_size = rxm->lower.info->tx_attr->inject_size;
	size_t total = weft_iov_len(iov, count), done = 0, most = RXM_PAYLOAD_MAX;

	if (total <= SHORT_WRITE && !channel->awaited && inject_size >= INJECT_PIECE_MIN)
		most = inject_size - sizeof(struct rxm_head);
	if (conn->base.state == WEFT_CONN_CONNECTING)
		done = hold(conn, iov, count, total);
	while (done < total && conn->base.state == WEFT_CONN_OPEN && !conn->held &&
	       credit_for_data(conn)) {
		size_t len = weft_min(total - done, weft_min(most, RXM_PAYLOAD_MAX));

		if (!send_part(conn, iov, count, done, len, true))
			break;
		done += len;
	}
	/* The lower provider may hold sends until it makes progress. */
	if (channel->has_long_inject)
		fi_cq_read(rxm->lower.cq, NULL, 0);
	conn->blocked |= done < total;
	rxm->stalls += done < total && !credit_for_data(conn);
	return done;
}

/* Closing may drop what has not completed, so an inject is followed by a send that does. */
bool rxm_flushed(struct weft_channel *channel)
{
	struct rxm_conn *conn = rxm_conn_of(channel);

	if (conn->base.state == WEFT_CONN_OPEN && conn->unconfirmed)
		send_part(conn, NULL, 0, 0, 0, false);
	return conn->base.state > WEFT_CONN_OPEN ||
	       (!conn->held && !conn->unconfirmed && weft_list_empty(&conn->sending));
}

void rxm_on_sent(struct rxm_buffer *buffer, int err)
{
	struct rxm_conn *conn = buffer->op.conn;

	weft_list_unlink(&buffer->op.node);
	buffer_put(rxm_of_conn(conn), buffer);
	if (err)
		weft_conn_fail(&conn->base, err, NULL);
	conn->lost_send |= err;
	if (conn->lost_send || conn->base.state > WEFT_CONN_ENDING)
		return;
	conn->base.channel.settled = weft_list_empty(&conn->sending) ?
					     conn->base.channel.taken :
					     rxm_buffer_of(conn->sending.next)->mark;
	weft_channel_ready(&conn->base.channel);
}

static bool owes_much(const struct rxm_conn *conn)
{
	return conn->owed + 1 >= conn->credit_limit / 2;
}

static void announce_ring(struct rxm_conn *conn)
{
	struct rxm *rxm = rxm_of_conn(conn);
	struct rxm_buffer *buffer = credit_for_data(conn) ? buffer_get(rxm, RXM_SEND, conn) : NULL;

	if (!buffer)
		return;
	buffer->head.flags = RXM_RING;
	buffer->len = sizeof(conn->ring->place);
	memcpy(buffer->payload, &conn->ring->place, buffer->len);
	conn->ring->announced = transmit(conn, buffer, true);
	if (!conn->ring->announced)
		buffer_put(rxm, buffer);
}

void rxm_serve_stream(struct rxm_conn *conn)
{
	struct rxm *rxm = rxm_of_conn(conn);

	if (conn->held && !transmit(conn, conn->held, true))
		return;
	conn->held = NULL;
	if (conn->ring && !conn->ring->announced)
		announce_ring(conn);
	if (!rxm_post_receives(rxm, conn->queue, conn))
		weft_conn_schedule(&conn->base);
	else if (owes_much(conn) && conn->credit)
		rxm->credit_messages += send_part(conn, NULL, 0, 0, 0, true);
	if (conn->blocked && credit_for_data(conn)) {
		conn->blocked = false;
		weft_channel_ready(&conn->base.channel);
	}
}

static void raise_credit_limit(struct rxm_conn *conn)
{
	struct rxm *rxm = rxm_of_conn(conn);
	bool may_have_ring = conn->ring || (rxm->ring_slots && conn->next_in < RXM_BUSY_AFTER);

	if (2 * conn->credit_limit > (may_have_ring ? rxm->ring_slots : RXM_CREDIT_MAX) ||
	    rxm_receives_needed(rxm, conn->queue, conn->credit_limit) >
		    rxm->lower.info->rx_attr->size)
		return;
	conn->queue->reserved += conn->credit_limit;
	conn->owed += conn->credit_limit;
	conn->credit_limit *= 2;
}

static void take(struct rxm_conn *conn, struct rxm_buffer *buffer)
{
	conn->next_in++;
	conn->owed++;
	conn->credit += buffer->head.credit;
	rxm_ring_consider(conn);
	if (buffer->head.flags & RXM_STARVED)
		raise_credit_limit(conn);
	if (!(buffer->head.flags & RXM_RING))
		weft_channel_feed(&conn->base.channel, buffer->bytes, buffer->len);
	else if (buffer->len == sizeof(conn->peer_ring) && rxm_of_conn(conn)->lower.has_immediates)
		memcpy(&conn->peer_ring, buffer->bytes, sizeof(conn->peer_ring));
	buffer_put(rxm_of_conn(conn), buffer);
}

static uint32_t lead_of(const struct rxm_conn *conn, struct weft_list *node)
{
	return rxm_buffer_of(node)->head.number - conn->next_in;
}

/* Queue a message by its number. Return false if the peer had no right to send it. */
static bool put_in_order(struct rxm_conn *conn, struct rxm_buffer *buffer)
{
	uint32_t lead = lead_of(conn, &buffer->op.node);
	struct weft_list *before = conn->early.next;

	while (before != &conn->early && lead_of(conn, before) < lead)
		before = before->next;
	if (lead >= conn->credit_limit - conn->owed || buffer->head.credit > RXM_CREDIT_MAX ||
	    (before != &conn->early && lead_of(conn, before) == lead))
		return false;
	weft_list_append(before, &buffer->op.node);
	return true;
}

void rxm_on_received(struct rxm *rxm, struct rxm_buffer *buffer, size_t len, int err)
{
	struct rxm_conn *conn = buffer->op.conn;
	bool whole = !err && len >= sizeof(buffer->head) &&
		     len <= sizeof(buffer->head) + RXM_PAYLOAD_MAX;

	weft_list_unlink(&buffer->op.node);
	(conn ? conn->queue : &rxm->shared)->posted--;
	rxm->buffers_posted--;
	rxm->shared_messages += !conn && whole && buffer->bytes == buffer->payload;
	buffer->len = len - sizeof(buffer->head);
	if (!conn && whole)
		conn = weft_ids_find(&rxm->conns.ids, buffer->head.id);
	if (!conn || conn->base.state > WEFT_CONN_ENDING || !whole || !put_in_order(conn, buffer)) {
		buffer_put(rxm, buffer);
		/* Why a connect has failed is for its event to say. */
		if (conn && !(err == FI_ECANCELED && conn->base.state == WEFT_CONN_CONNECTING))
			weft_conn_fail(
				&conn->base, err ? err : EPROTO,
				err ? NULL :
				      "it sent a malformed message, or more than its credit");
		if (rxm->shared.ep)
			rxm_post_receives(rxm, &rxm->shared, NULL);
		return;
	}
	while (!weft_list_empty(&conn->early) && !lead_of(conn, conn->early.next))
		take(conn, rxm_buffer_of(weft_list_pop(&conn->early)));
	if (conn->blocked || owes_much(conn))
		weft_conn_schedule(&conn->base);
	/* A message that waits for a receive may be the one that brings credit back. */
	if (conn->queue->users * RXM_CREDIT_MIN > RXM_IDLE_RECEIVES)
		rxm_post_receives(rxm, conn->queue, conn);
}
