/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A peer's kernel answers even while the peer computes, so silence there means that the host or
 * the path is gone. Keep-alive finds that on an idle connection. For one with output pending,
 * TCP_USER_TIMEOUT would do, but it also ends connections to a live peer that is not reading.
 */
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include "prov/tcp/tcp.h"

#define PROBES 3
#define KEEPALIVE_SECONDS_MAX 32767

static int set_seconds(int fd, int option, uint64_t time)
{
	int seconds = (int)weft_min(weft_max(time / WEFT_SEC, 1), KEEPALIVE_SECONDS_MAX);

	return setsockopt(fd, IPPROTO_TCP, option, &seconds, sizeof(seconds));
}

int tcp_keep_alive(int fd, uint64_t timeout)
{
	return setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int)) ||
	       setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){ PROBES }, sizeof(int)) ||
	       set_seconds(fd, TCP_KEEPIDLE, timeout / 2) ||
	       set_seconds(fd, TCP_KEEPINTVL, timeout / 2 / PROBES);
}

bool tcp_flushed(struct weft_channel *channel)
{
	int pending = 0;

	return ioctl(tcp_conn_of(channel)->watch.fd, SIOCOUTQ, &pending) || !pending;
}

static void schedule_check(struct tcp *tcp)
{
	if (!tcp->check.due && !weft_list_empty(&tcp->unconfirmed))
		weft_timer_start(tcp->link.loop, &tcp->check, tcp->link.timeout / 8);
}

void tcp_await_confirmation(struct tcp_conn *conn)
{
	struct tcp *tcp = tcp_of(conn->channel.link);

	conn->unconfirmed_since = weft_now();
	weft_list_append(&tcp->unconfirmed, &conn->unconfirmed);
	schedule_check(tcp);
}

/* One probe of a closed window may be in flight to a healthy host. A second means no answer. */
static bool is_silent(const struct tcp_conn *conn, uint64_t timeout)
{
	struct tcp_info info;
	socklen_t len = sizeof(info);

	return weft_now() - conn->unconfirmed_since >= timeout &&
	       !getsockopt(conn->watch.fd, IPPROTO_TCP, TCP_INFO, &info, &len) &&
	       (info.tcpi_retransmits > 1 || info.tcpi_probes > 1) &&
	       info.tcpi_last_ack_recv * WEFT_MSEC >= timeout;
}

void tcp_check_health(struct weft_timer *timer)
{
	struct tcp *tcp = weft_container_of(timer, struct tcp, check);

	weft_list_for_each(node, &tcp->unconfirmed) {
		struct tcp_conn *conn = weft_container_of(node, struct tcp_conn, unconfirmed);

		if (tcp_flushed(&conn->channel)) {
			weft_list_remove(node);
		} else if (is_silent(conn, tcp->link.timeout)) {
			conn->error = FI_ETIMEDOUT; /* For the read side, after any input. */
			shutdown(conn->watch.fd, SHUT_RDWR);
		}
	}
	schedule_check(tcp);
}
