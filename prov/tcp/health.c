/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A peer's kernel answers even while the peer computes, so silence there means that the host or
 * the path is gone. Keep-alive finds that on an idle connection. For one with output pending,
 * TCP_USER_TIMEOUT would do, but it also ends connections to a live peer that is not reading.
 */
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>

#include "prov/tcp/tcp.h"

#define PROBES 3
#define CHECKS 8 /* In each timeout. */
#define JIFFY_MAX (10 * WEFT_MSEC)
#define STATE_SYN_SENT 2
#define KEEPALIVE_SECONDS_MAX 32767

static int seconds_of(uint64_t time)
{
	return (int)weft_min(weft_max(time / WEFT_SEC, 1), KEEPALIVE_SECONDS_MAX);
}

static int idle_seconds(uint64_t timeout)
{
	return seconds_of(timeout / 2);
}

static int probe_seconds(uint64_t timeout)
{
	return seconds_of(timeout / 2 / PROBES);
}

int tcp_keep_alive(int fd, uint64_t timeout)
{
	return setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int)) ||
	       setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){ PROBES }, sizeof(int)) ||
	       setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){ idle_seconds(timeout) },
			  sizeof(int)) ||
	       setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){ probe_seconds(timeout) },
			  sizeof(int));
}

void tcp_end_with(struct tcp_conn *conn, int err)
{
	conn->error = err;
	shutdown(conn->watch.fd, SHUT_RDWR);
}

static size_t unacknowledged(const struct tcp_conn *conn)
{
	int len = 0;

	return ioctl(conn->watch.fd, SIOCOUTQ, &len) ? 0 : (size_t)len;
}

/* The kernel goes on sending after a close, but drops the rest as soon as the peer writes. */
bool tcp_flushed(struct weft_channel *channel)
{
	return unacknowledged(tcp_conn_of(channel)) <= channel->expendable;
}

static void schedule_check(struct tcp *tcp)
{
	if (!tcp->check.due && !weft_list_empty(&tcp->unconfirmed))
		weft_timer_start(tcp->link.loop, &tcp->check, tcp->link.timeout / CHECKS);
}

void tcp_await_confirmation(struct tcp_conn *conn)
{
	struct tcp *tcp = tcp_of(conn->channel.link);

	conn->unconfirmed_since = weft_now();
	weft_list_append(&tcp->unconfirmed, &conn->unconfirmed);
	schedule_check(tcp);
}

static bool read_info(const struct tcp_conn *conn, struct tcp_info *info)
{
	*info = (struct tcp_info){ 0 };
	return !getsockopt(conn->watch.fd, IPPROTO_TCP, TCP_INFO, info,
			   &(socklen_t){ sizeof(*info) });
}

bool tcp_is_untouched(const struct tcp_conn *conn)
{
	struct tcp_info info;

	return !conn->was_heard && read_info(conn, &info) && info.tcpi_bytes_acked <= 1; /* SYN */
}

/* The kernel's own tries have backed off by now, so a connection that is not made starts anew. */
static void probe_ended(struct weft_watch *watch, uint32_t events)
{
	struct tcp_conn *conn = weft_container_of(watch, struct tcp_conn, probe);
	struct tcp_info info;
	int err = 0;

	getsockopt(watch->fd, SOL_SOCKET, SO_ERROR, &err, &(socklen_t){ sizeof(err) });
	weft_loop_close_watch(conn->channel.link->loop, watch);
	if (err != ECONNREFUSED)
		return;
	conn->unconfirmed_since = weft_now();
	conn->probed_since = 0;
	if (read_info(conn, &info) && info.tcpi_state == STATE_SYN_SENT)
		weft_channel_down(&conn->channel, -FI_EAGAIN);
}

/*
 * A listener whose queue is full drops packets as a dead host does. Nothing listens on port 0, so
 * a host that lives answers there with a reset.
 */
static void probe_host(struct tcp_conn *conn)
{
	struct weft_loop *loop = conn->channel.link->loop;
	union weft_sockaddr host = conn->target;
	int fd = weft_socket(host.any.sa_family, SOCK_STREAM);

	conn->probe = (struct weft_watch){ .fd = fd, .ready = probe_ended };
	conn->probed_since = conn->probed_since ? conn->probed_since : weft_now();
	weft_sockaddr_set_port(&host, 0);
	if (fd >= 0 &&
	    ((connect(fd, &host.any, weft_sockaddr_len(&host)) && errno != EINPROGRESS) ||
	     weft_loop_watch(loop, &conn->probe, EPOLLOUT)))
		weft_loop_close_watch(loop, &conn->probe);
}

/*
 * Probes of a closed TCP window back off to two minutes. But the peer has nothing to send then, so
 * its own keep-alives come, at the pace of its timeout. A proxy may not pass them on, so until one
 * has come a probe must go unanswered too. Checks are counted in place of time: while this process
 * was away, its own TCP window may have been closed as well.
 */
static bool has_missed_keep_alives(struct tcp_conn *conn, const struct tcp_info *info, uint64_t now)
{
	uint64_t timeout = conn->channel.link->timeout, theirs = conn->channel.peer_timeout;
	uint64_t limit = (uint64_t)(idle_seconds(theirs) + PROBES * probe_seconds(theirs)) *
			 WEFT_SEC;
	uint64_t since_check = now - conn->checked_at;
	bool unanswered = conn->was_probing && info->tcpi_probes;

	conn->checked_at = now;
	conn->was_probing = info->tcpi_probes;
	if (info->tcpi_segs_in != conn->segments) { /* A keep-alive counts as no acknowledgement. */
		conn->gets_keep_alives |= info->tcpi_last_ack_recv * WEFT_MSEC >
					  since_check + JIFFY_MAX;
		conn->segments = info->tcpi_segs_in;
		conn->quiet_checks = 0;
		return false;
	}
	return ++conn->quiet_checks * (timeout / CHECKS) >= weft_max(limit, timeout) && theirs &&
	       conn->segments && (conn->gets_keep_alives || unanswered);
}

/* One probe of a closed window may be in flight to a healthy host. A second means no answer. */
static bool is_unanswered(const struct tcp_info *info, uint64_t timeout)
{
	return (info->tcpi_retransmits > 1 || info->tcpi_probes > 1) &&
	       info->tcpi_last_ack_recv * WEFT_MSEC >= timeout;
}

static bool is_silent(struct tcp_conn *conn, const struct tcp_info *info, uint64_t now)
{
	uint64_t timeout = conn->channel.link->timeout, quiet = now - conn->unconfirmed_since;

	if (has_missed_keep_alives(conn, info, now))
		return true;
	if (conn->target.any.sa_family && !conn->was_heard) {
		if (quiet >= timeout / 4 && conn->probe.fd < 0)
			probe_host(conn);
		/* The probe has its time, however late this process came to make it. */
		if (!conn->probed_since || now - conn->probed_since < timeout / 2)
			return false;
	}
	/* The engine has the deadline of a connection that is not made. */
	return info->tcpi_state != STATE_SYN_SENT && quiet >= timeout &&
	       is_unanswered(info, timeout);
}

void tcp_check_health(struct weft_timer *timer)
{
	struct tcp *tcp = weft_container_of(timer, struct tcp, check);
	uint64_t now = weft_now();

	weft_list_for_each(node, &tcp->unconfirmed) {
		struct tcp_conn *conn = weft_container_of(node, struct tcp_conn, unconfirmed);
		struct tcp_info info;

		if (!read_info(conn, &info) ||
		    (info.tcpi_state != STATE_SYN_SENT && !unacknowledged(conn))) {
			weft_loop_close_watch(tcp->link.loop, &conn->probe);
			weft_list_remove(node);
		} else if (is_silent(conn, &info, now)) {
			tcp_end_with(conn, FI_ETIMEDOUT);
		}
	}
	schedule_check(tcp);
}
