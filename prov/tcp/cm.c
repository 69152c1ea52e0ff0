/* SPDX-License-Identifier: BSD-2-Clause */
/* What the tcp link adds for FI_EP_MSG. */
#include "prov/tcp/tcp.h"

static int start_listening(struct weft_link *link)
{
	int ret = weft_listener_start(&tcp_of(link)->listener);

	return ret ? weft_refuse(&link->log, -ret, "cannot listen: %s", weft_strerror(ret)) : 0;
}

static int connect_from(struct weft_link *link, const union weft_addr *from,
			const union weft_addr *to, struct weft_channel **channel)
{
	union weft_sockaddr source = { .addr = *from };

	/* An address has lost its scope on the way here. */
	if (source.any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&source.in6.sin6_addr) &&
	    weft_net_find_local(&(union weft_sockaddr){ .addr = *from }, &weft_tcp_iface, &source))
		return -FI_EADDRNOTAVAIL;
	return tcp_dial(tcp_of(link), &source, true, to, channel);
}

static void release(struct weft_channel *channel)
{
	struct tcp_conn *conn = tcp_conn_of(channel);

	tcp_unlist_hot(conn);
	weft_timer_stop(channel->link->loop, &conn->retry);
	weft_list_remove(&conn->unconfirmed);
	weft_loop_watch(channel->link->loop, &conn->watch, 0);
	conn->hot = false;
}

static int adopt(struct weft_link *link, struct weft_channel *channel)
{
	channel->link = link;
	return weft_loop_watch(link->loop, &tcp_conn_of(channel)->watch, EPOLLIN);
}

static void shut_down(struct weft_channel *channel)
{
	shutdown(tcp_conn_of(channel)->watch.fd, SHUT_WR);
}

static void read_name(struct weft_channel *channel, bool own, union weft_addr *name)
{
	int fd = tcp_conn_of(channel)->watch.fd;
	union weft_sockaddr sa = { 0 };
	socklen_t len = sizeof(sa);

	if (!(own ? getsockname(fd, &sa.any, &len) : getpeername(fd, &sa.any, &len)))
		weft_addr_import(weft_sockaddr_format_of(&sa), name, &sa, len);
	else if (errno != ENOTCONN)
		weft_log_errno(&channel->link->log, own ? "getsockname" : "getpeername");
}

static void names(struct weft_channel *channel, union weft_addr *own, union weft_addr *peer)
{
	read_name(channel, true, own);
	read_name(channel, false, peer);
}

const struct weft_link_cm_ops tcp_cm_ops = {
	.listen = start_listening,
	.connect_from = connect_from,
	.release = release,
	.adopt = adopt,
	.shutdown = shut_down,
	.names = names,
};
