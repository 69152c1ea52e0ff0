/* SPDX-License-Identifier: BSD-2-Clause */
/* Writing to a socket, and the backlog: bytes of the link's own making that it has not taken. */
#include <stdlib.h>

#include "prov/tcp/tcp.h"

static void write_again(struct weft_timer *timer)
{
	tcp_on_room(weft_container_of(timer, struct tcp_conn, retry));
}

void tcp_await_room(struct tcp_conn *conn)
{
	conn->blocked = true;
	if (!conn->error)
		conn->error = -tcp_rewatch(conn);
	if (conn->error)
		tcp_end_with(conn, conn->error);
	weft_loop_expect(conn->channel.link->loop);
}

size_t tcp_send(struct tcp_conn *conn, const struct iovec *iov, size_t count)
{
	struct msghdr message = { .msg_iov = (struct iovec *)iov, .msg_iovlen = count };
	struct weft_channel *channel = &conn->channel;
	ssize_t sent = count == 1 ?
			       send(conn->watch.fd, iov->iov_base, iov->iov_len, MSG_NOSIGNAL) :
			       sendmsg(conn->watch.fd, &message, MSG_NOSIGNAL);

	if (sent < 0 && !weft_errno_is_passing(errno) && !conn->error)
		conn->error = errno;
	if (sent < 0 && (errno == ENOMEM || errno == ENOBUFS)) { /* The socket stays writable. */
		conn->retry.fire = write_again;
		weft_timer_start(channel->link->loop, &conn->retry, WEFT_MSEC);
	} else if (sent != (ssize_t)weft_iov_len(iov, count)) {
		tcp_await_room(conn);
	}
	if (!conn->hot || conn->blocked)
		weft_loop_expect(channel->link->loop);
	if (weft_list_empty(&conn->unconfirmed))
		tcp_await_confirmation(conn);
	return sent < 0 ? 0 : (size_t)sent;
}

uint8_t *tcp_bytes_extend(struct tcp_conn *conn, struct iovec *bytes, size_t len)
{
	uint8_t *longer = realloc(bytes->iov_base, bytes->iov_len + len);

	if (!longer) {
		tcp_fail(conn, FI_ENOMEM, "no memory for bytes that wait to be sent");
		return NULL;
	}
	*bytes = (struct iovec){ longer, bytes->iov_len + len };
	return longer + bytes->iov_len - len;
}

void tcp_bytes_free(struct iovec *bytes)
{
	free(bytes->iov_base);
	*bytes = (struct iovec){ 0 };
}

void tcp_send_all(struct tcp_conn *conn, const void *bytes, size_t len)
{
	struct iovec iov = { (void *)bytes, len };
	size_t sent = len && !conn->backlog.iov_len ? tcp_send(conn, &iov, 1) : 0;
	uint8_t *rest = sent < len ? tcp_bytes_extend(conn, &conn->backlog, len - sent) : NULL;

	conn->tls.expendable += len;
	if (rest)
		memcpy(rest, (const uint8_t *)bytes + sent, len - sent);
}

void tcp_on_room(struct tcp_conn *conn)
{
	struct iovec *backlog = &conn->backlog;

	if (backlog->iov_len) {
		size_t sent = tcp_send(conn, backlog, 1);

		backlog->iov_len -= sent;
		memmove(backlog->iov_base, (uint8_t *)backlog->iov_base + sent, backlog->iov_len);
		if (backlog->iov_len)
			return;
		tcp_bytes_free(backlog);
		if (conn->owes_shutdown)
			shutdown(conn->watch.fd, SHUT_WR);
	}
	if (!conn->tls.first_bytes.iov_len && conn->stage != TCP_FAILED)
		conn->channel.settled = conn->channel.taken;
	weft_channel_ready(&conn->channel);
}

void tcp_fail(struct tcp_conn *conn, int err, const char *why)
{
	conn->stage = TCP_FAILED;
	conn->channel.why = why;
	tcp_end_with(conn, err);
}
