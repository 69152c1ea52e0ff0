/* SPDX-License-Identifier: BSD-2-Clause */
/* A connection's life: connecting, accepting and ending, and what FI_EP_MSG adds to those. */
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#include "prov/tcp/tcp.h"

#define SYN_TRIES_MAX 127

const struct weft_setting weft_tcp_iface = {
	.name = "FI_TCP_IFACE",
	.help = "The interfaces to use, or with a leading ^ those to avoid. Unset: the best.",
};

void tcp_disconnect(struct weft_channel *channel)
{
	struct tcp_conn *conn = tcp_conn_of(channel);

	tcp_unlist_hot(conn);
	weft_timer_stop(channel->link->loop, &conn->retry);
	weft_list_remove(&conn->unconfirmed);
	weft_loop_close_watch(channel->link->loop, &conn->probe);
	shutdown(conn->watch.fd, SHUT_WR); /* A forked child may hold the socket too. */
	weft_loop_close_watch(channel->link->loop, &conn->watch);
	tcp_free_encryption(conn);
	free(conn);
}

/*
 * A site chooses its congestion control for its networks. A connection within the host crosses
 * none, and pacing, as by BBR, only holds it back. Reno does not pace, and any user may choose it.
 */
static void spare_pacing(int fd, const union weft_sockaddr *peer)
{
	union weft_sockaddr own = { 0 };

	if (!getsockname(fd, &own.any, &(socklen_t){ sizeof(own) }) &&
	    weft_sockaddr_same_host(&own, peer))
		setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
}

/* This owns @fd, even if it fails. */
static int conn_open(struct tcp *tcp, int fd, struct weft_channel **channel)
{
	struct tcp_conn *conn = calloc(1, sizeof(*conn));
	int ret;

	if (!conn) {
		close(fd);
		return weft_refuse(&tcp->link.log, FI_ENOMEM, "no memory for a connection");
	}
	conn->channel.link = &tcp->link;
	conn->watch = (struct weft_watch){ .fd = fd, .ready = tcp_socket_ready };
	conn->probe.fd = -1;
	weft_list_init(&conn->unconfirmed);
	if (setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) ||
	    tcp_keep_alive(fd, tcp->link.timeout))
		ret = weft_log_errno(&tcp->link.log, "setsockopt");
	else
		ret = weft_loop_watch(tcp->link.loop, &conn->watch, EPOLLIN);
	if (ret)
		tcp_disconnect(&conn->channel);
	else
		*channel = &conn->channel;
	return ret;
}

void tcp_accept(struct tcp *tcp, int fd)
{
	union weft_sockaddr peer = { 0 };
	struct weft_channel *channel;

	if (!getpeername(fd, &peer.any, &(socklen_t){ sizeof(peer) }))
		spare_pacing(fd, &peer);
	if (!conn_open(tcp, fd, &channel) && weft_channel_accept(channel))
		tcp_disconnect(channel);
}

/* With no port, leave the choice to connect(). A named port may be a passive endpoint's too. */
static int bind_source(int fd, union weft_sockaddr source)
{
	if (weft_sockaddr_port(&source))
		setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
	else
		setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){ 1 }, sizeof(int));
	return bind(fd, &source.any, weft_sockaddr_len(&source));
}

int tcp_start_connect(struct tcp *tcp, const union weft_sockaddr *source, bool bound,
		      const union weft_addr *addr, struct weft_channel **channel)
{
	union weft_sockaddr peer = tcp_with_scope(addr, source);
	bool alike = peer.any.sa_family == source->any.sa_family;
	int fd = weft_socket(peer.any.sa_family, SOCK_STREAM), ret;

	if (fd < 0)
		return weft_log_errno(&tcp->link.log, "socket");
	/* The deadline is ours. The kernel's could pass while this process makes no call. */
	setsockopt(fd, IPPROTO_TCP, TCP_SYNCNT, &(int){ SYN_TRIES_MAX }, sizeof(int));
	if ((alike && bound && bind_source(fd, *source)) ||
	    (connect(fd, &peer.any, weft_sockaddr_len(&peer)) && errno != EINPROGRESS)) {
		/* EINVAL is how the kernel says that loopback leads nowhere else. */
		ret = errno == EINVAL ? -FI_ENETUNREACH : -errno;
		close(fd);
		return ret;
	}
	spare_pacing(fd, &peer);
	ret = conn_open(tcp, fd, channel);
	if (!ret)
		tcp_conn_of(*channel)->target = peer;
	return ret;
}

static int start_listening(struct weft_link *link)
{
	int ret = weft_listener_start(&tcp_of(link)->listeners->socket.base);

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
	return tcp_start_connect(tcp_of(link), &source, true, to, channel);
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
	if (channel->is_encrypted && !tcp_prepare_scratch(tcp_of(link)))
		return weft_refuse(&link->log, FI_ENOMEM, "no memory to accept a peer");
	return weft_loop_watch(link->loop, &tcp_conn_of(channel)->watch, EPOLLIN);
}

static void shut_down(struct weft_channel *channel)
{
	struct tcp_conn *conn = tcp_conn_of(channel);

	conn->owes_shutdown = conn->backlog.iov_len;
	if (!conn->owes_shutdown)
		shutdown(conn->watch.fd, SHUT_WR);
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

void tcp_names(struct weft_channel *channel, union weft_addr *own, union weft_addr *peer)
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
};
