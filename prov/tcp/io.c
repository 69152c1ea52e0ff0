/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Asking epoll and then reading takes two calls, and a watched socket makes each delivery dearer.
 * So one or two busy sockets leave the loop and are read directly, until they fall idle.
 */
#include "prov/tcp/tcp.h"

#define READS_PER_TURN 16
#define SINK_MIN 4096 /* Less is not worth a scattered read. */
#define SINK_READ_AHEAD 256
#define READS_TO_POLL 4
#define TICK (10 * WEFT_MSEC)
#define PATIENCE 16
/* See would_alias(). */
#define ALIAS_LEN_MIN 16384
#define ALIAS_PERIOD 4096
#define ALIAS_RANGE 32

static void start_polling(struct tcp_conn *conn)
{
	struct tcp *tcp = tcp_of(conn->channel.link);

	if (conn->hot || tcp->hot_count == TCP_HOT_MAX || ++tcp->reads_awake < READS_TO_POLL)
		return;
	conn->hot = true;
	if (tcp_rewatch(conn)) {
		conn->hot = false;
		return;
	}
	if (!tcp->hot_count)
		weft_timer_start(tcp->link.loop, &tcp->tick, TICK);
	tcp->hot[tcp->hot_count++] = conn;
	tcp->link.polled = true;
	tcp->link.patience = PATIENCE;
}

void tcp_unlist_hot(struct tcp_conn *conn)
{
	struct tcp *tcp = tcp_of(conn->channel.link);

	for (size_t i = 0; i < tcp->hot_count; i++)
		if (tcp->hot[i] == conn)
			tcp->hot[i] = tcp->hot[--tcp->hot_count];
	tcp->link.polled = tcp->hot_count;
	if (!tcp->hot_count)
		weft_timer_stop(tcp->link.loop, &tcp->tick);
}

/* If the loop cannot take the socket back, it stays polled. */
static bool stop_polling(struct tcp_conn *conn)
{
	conn->hot = false;
	conn->hot = tcp_rewatch(conn);
	if (!conn->hot)
		tcp_unlist_hot(conn);
	return !conn->hot;
}

void tcp_tick(struct weft_timer *timer)
{
	struct tcp *tcp = weft_container_of(timer, struct tcp, tick);

	weft_timer_start(tcp->link.loop, timer, TICK);
	for (size_t i = tcp->hot_count; i--;) {
		struct tcp_conn *conn = tcp->hot[i];

		if (!conn->active)
			stop_polling(conn);
		conn->active = false;
	}
}

int tcp_arm(struct weft_link *link)
{
	struct tcp *tcp = tcp_of(link);

	tcp->reads_awake = 0;
	for (size_t i = tcp->hot_count; i--;)
		if (!stop_polling(tcp->hot[i]))
			weft_loop_nap(link->loop);
	return 0;
}

/* As read_once(), for a channel that is not known to be unencrypted. */
static WEFT_NOINLINE ssize_t read_for_tls(struct tcp_conn *conn, bool *more)
{
	struct tcp *tcp = tcp_of(conn->channel.link);
	uint8_t first[1024], *bytes = tcp->scratch ? tcp->scratch->in : first;
	size_t room = tcp->scratch ? sizeof(tcp->scratch->in) : sizeof(first);
	ssize_t got = recv(conn->watch.fd, bytes, room, 0);

	if (got > 0)
		tcp_negotiate_read(conn, bytes, (size_t)got);
	*more = got == (ssize_t)room || (got > 0 && conn->stage == TCP_FAILED);
	return got;
}

/* Read a socket once. Return the count as recv() does, and say whether the socket may hold more. */
static ssize_t read_once(struct tcp_conn *conn, bool *more)
{
	uint8_t *buffer = tcp_of(conn->channel.link)->buffer;
	struct iovec iov[WEFT_IOV_MAX + 1];
	struct msghdr message = { .msg_iov = iov };
	size_t direct, ahead = TCP_READ_AHEAD;
	ssize_t got;

	message.msg_iovlen = weft_channel_sink(&conn->channel, iov);
	direct = weft_iov_len(iov, message.msg_iovlen);
	if (direct < SINK_MIN) {
		/* After a frame that took several reads anyway, spare the next one a copy. */
		if (!direct && conn->run_len > TCP_READ_AHEAD)
			ahead = SINK_READ_AHEAD;
		direct = 0;
		got = recv(conn->watch.fd, buffer, ahead, 0);
	} else { /* What follows a long frame is likely another: take little more than its head. */
		ahead = SINK_READ_AHEAD;
		iov[message.msg_iovlen++] = (struct iovec){ buffer, ahead };
		got = recvmsg(conn->watch.fd, &message, 0);
	}
	*more = got == (ssize_t)(direct + ahead);
	if (got > 0) {
		conn->run_len = (message.msg_iovlen ? conn->run_len : 0) + (size_t)got;
		direct = weft_min(direct, (size_t)got);
		weft_channel_sunk(&conn->channel, direct);
		weft_channel_feed(&conn->channel, buffer, (size_t)got - direct);
	}
	return got;
}

/* Return whether anything came. */
static bool read_some(struct tcp_conn *conn)
{
	bool more = true, any = false;

	for (int i = 0; more && i < READS_PER_TURN; i++) {
		ssize_t got = weft_likely(conn->stage == TCP_PLAIN) ? read_once(conn, &more) :
								      read_for_tls(conn, &more);
		int err = got < 0 ? errno : FI_ECONNRESET;

		any |= got > 0;
		if (got > 0 || weft_errno_is_passing(err))
			continue;
		if (conn->error ? conn->error == ECONNRESET : got < 0 && err == ECONNRESET)
			conn->channel.never_taken = tcp_is_untouched(conn);
		err = conn->error ? conn->error : err;
		tcp_date_silence(conn, err);
		weft_channel_down(&conn->channel, err == EPIPE ? -FI_ECONNRESET : -err);
	}
	conn->active |= any;
	conn->was_heard |= any;
	return any;
}

bool tcp_poll(struct weft_link *link)
{
	struct tcp *tcp = tcp_of(link);
	bool worked = false;

	for (size_t i = 0; i < tcp->hot_count; i++)
		worked |= read_some(tcp->hot[i]);
	return worked;
}

void tcp_socket_ready(struct weft_watch *watch, uint32_t events)
{
	struct tcp_conn *conn = weft_container_of(watch, struct tcp_conn, watch);

	weft_loop_expect(conn->channel.link->loop);
	if (events & EPOLLOUT) {
		conn->blocked = false;
		tcp_rewatch(conn);
		tcp_on_room(conn);
	}
	if (events & ~(uint32_t)EPOLLOUT && read_some(conn))
		start_polling(conn);
}

/*
 * AMD's string copy is ten times as slow if, within a page, its target lies just past its source.
 * An idle socket copies a write to the start of a page, so a frame's head would cause that for
 * buffers as allocators give them. Padding before the head moves the target out of that range.
 */
static bool would_alias(const struct iovec *iov, size_t count)
{
	for (size_t i = 0, place = 0; i < count; place += iov[i++].iov_len) {
		if (iov[i].iov_len >= ALIAS_LEN_MIN)
			return (place - (uintptr_t)iov[i].iov_base - 1) % ALIAS_PERIOD <
			       ALIAS_RANGE;
		if (place >= WEFT_PADDING_SIZE)
			break;
	}
	return false;
}

/* Write the last @len bytes of the padding, and then @iov. Return how much of @iov was taken. */
static WEFT_NOINLINE size_t write_padded(struct weft_channel *channel, size_t len,
					 const struct iovec *iov, size_t count)
{
	struct iovec all[1 + WEFT_WRITE_IOV_MAX];
	size_t sent, padded;

	all[0] = (struct iovec){ (void *)(weft_link_padding() + WEFT_PADDING_SIZE - len), len };
	memcpy(all + 1, iov, count * sizeof(*iov));
	sent = tcp_send(tcp_conn_of(channel), all, 1 + count);
	padded = weft_min(sent, len);
	if (sent)
		tcp_conn_of(channel)->padding_left = len - padded;
	channel->expendable += padded;
	return sent - padded;
}

size_t tcp_write(struct weft_channel *channel, const struct iovec *iov, size_t count)
{
	struct tcp_conn *conn = tcp_conn_of(channel);
	size_t padding = conn->padding_left;

	if (weft_unlikely(conn->stage != TCP_PLAIN))
		return conn->stage == TCP_ENCRYPTED ? tcp_records_write(conn, iov, count) :
						      tcp_negotiate_write(conn, iov, count);
	if (!padding && channel->may_pad && would_alias(iov, count))
		padding = WEFT_PADDING_SIZE;
	return padding ? write_padded(channel, padding, iov, count) : tcp_send(conn, iov, count);
}

/* The kernel goes on sending after a close, but drops the rest as soon as the peer writes. */
bool tcp_flushed(struct weft_channel *channel)
{
	struct tcp_conn *conn = tcp_conn_of(channel);

	if (channel->is_encrypted)
		return tcp_unacknowledged(conn) + conn->backlog.iov_len <=
		       tcp_records_expendable(conn);
	return (conn->stage == TCP_HANDSHAKE ? conn->tls.first_bytes.iov_len :
					       tcp_unacknowledged(conn)) <= channel->expendable;
}
