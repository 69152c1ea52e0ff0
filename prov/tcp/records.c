/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The stream of an encrypted channel. Many records share one write or read of the socket.
 *
 * A record that has been sealed cannot be taken back, and a program may make no call after an
 * inject. So only as much is sealed as the socket has room for. Should the kernel take less all the
 * same, the rest goes to the backlog, and the write is not settled until that has gone.
 */
#include <linux/sock_diag.h>

#include "prov/tcp/tcp.h"

#define SINK_MIN 512 /* Less is quicker to copy than to unseal by itself. */
#define PACKET_CHARGE 2048

/* At least what the kernel counts against the socket's buffer for a write of @len bytes. */
static size_t charge_for(size_t len)
{
	return len + len / 8 + PACKET_CHARGE;
}

/*
 * Return how many of @len bytes the socket will take. That is 0 only with under a quarter of its
 * buffer free, and the kernel calls it writable only with a third, so a wait for room never spins.
 */
static size_t claim_room(struct tcp_conn *conn, size_t len)
{
	uint32_t info[SK_MEMINFO_VARS], size;
	size_t *room = &conn->tls.room;

	if (*room < charge_for(len)) {
		if (getsockopt(conn->watch.fd, SOL_SOCKET, SO_MEMINFO, info,
			       &(socklen_t){ sizeof(info) }))
			return len;
		size = info[SK_MEMINFO_SNDBUF];
		*room = size - weft_min(size, info[SK_MEMINFO_WMEM_QUEUED]);
		if (*room < charge_for(len))
			len = *room < size / 4 ? 0 : weft_min(len, *room / 4 * 3);
	}
	*room -= weft_min(*room, charge_for(len));
	return len;
}

/* A record is of use only whole, so a promised byte makes up to a record after it promised too. */
static void note_promises(struct tcp_conn *conn)
{
	size_t expendable = conn->channel.expendable;

	if (expendable >= conn->tls.expendable_data)
		return;
	conn->tls.expendable_data = expendable;
	conn->tls.expendable = expendable - weft_min(expendable, TLS_RECORD_MAX);
}

size_t tcp_records_expendable(struct tcp_conn *conn)
{
	note_promises(conn);
	return conn->tls.expendable;
}

/* Seal and send @len bytes of @iov from @offset on. Return false if the channel has failed. */
static bool send_batch(struct tcp_conn *conn, const struct iovec *iov, size_t count, size_t offset,
		       size_t len)
{
	struct tcp_scratch *scratch = tcp_of(conn->channel.link)->scratch;
	struct tls_buffers buffers = { .out = scratch->out, .out_max = sizeof(scratch->out) };

	while (len) {
		size_t record_len = weft_min(len, TLS_RECORD_MAX);
		const uint8_t *data = scratch->record;

		for (; offset >= iov->iov_len; iov++, count--)
			offset -= iov->iov_len;
		if (iov->iov_len - offset >= record_len)
			data = (const uint8_t *)iov->iov_base + offset;
		else
			weft_iov_gather(scratch->record, iov, count, offset, record_len);
		if (!conn->tls.ops->seal(conn->tls.session, &buffers, data, record_len)) {
			tcp_fail(conn, FI_ECONNABORTED, "OpenSSL failed to encrypt");
			return false;
		}
		offset += record_len;
		len -= record_len;
	}
	tcp_send_all(conn, buffers.out, buffers.out_len);
	return !conn->error;
}

size_t tcp_records_write(struct tcp_conn *conn, const struct iovec *iov, size_t count)
{
	size_t total = weft_iov_len(iov, count), done = 0;

	note_promises(conn);
	while (done < total && !conn->backlog.iov_len && !conn->error) {
		size_t len = claim_room(conn, weft_min(total - done, TCP_BATCH));

		if (!len)
			tcp_await_room(conn);
		if (!len || !send_batch(conn, iov, count, done, len))
			break;
		done += len;
	}
	conn->tls.expendable_data += done;
	conn->channel.taken += done && conn->backlog.iov_len;
	return done;
}

void tcp_records_send_first(struct tcp_conn *conn)
{
	struct iovec *first = &conn->tls.first_bytes;

	for (size_t done = 0; done < first->iov_len && !conn->error; done += TCP_BATCH)
		send_batch(conn, first, 1, done, weft_min(first->iov_len - done, TCP_BATCH));
	conn->tls.expendable_data = first->iov_len;
	tcp_bytes_free(first);
}

bool tcp_records_read(struct tcp_conn *conn, const uint8_t *bytes, size_t len)
{
	struct tls_buffers buffers = { .in = bytes, .in_len = len };
	struct weft_channel *channel = &conn->channel;
	uint8_t *buffer = tcp_of(channel->link)->buffer;

	for (bool any = false;; any = true) {
		struct iovec iov[WEFT_IOV_MAX];
		bool direct = weft_channel_sink(channel, iov) && iov->iov_len >= SINK_MIN;
		ssize_t got = conn->tls.ops->unseal(conn->tls.session, &buffers,
						    direct ? iov->iov_base : buffer,
						    direct ? iov->iov_len : TCP_READ_AHEAD);

		if (got < 0) {
			tcp_fail(conn, FI_ECONNABORTED,
				 "an encrypted record was changed on its way from the peer");
			weft_log_warn(&channel->link->log, "%s", channel->why);
		}
		if (got <= 0)
			return any;
		if (direct)
			weft_channel_sunk(channel, (size_t)got);
		else
			weft_channel_feed(channel, buffer, (size_t)got);
	}
}
