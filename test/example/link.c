/* SPDX-License-Identifier: BSD-2-Clause */
/* unix_link: a link on Unix stream sockets, of which the engine makes FI_EP_RDM. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include <weft/link.h>
#include <weft/plugin.h>

#include "name.h"

#define READS_PER_TURN 16

struct sockets {
	struct weft_link link;
	struct weft_listener listener;
	char buffer[65536]; /* For whichever connection is being read. */
};

struct connection {
	struct weft_channel channel;
	struct weft_watch watch;
};

static struct sockets *sockets_of(struct weft_link *link)
{
	return weft_container_of(link, struct sockets, link);
}

static struct connection *connection_of(struct weft_channel *channel)
{
	return weft_container_of(channel, struct connection, channel);
}

static void read_some(struct connection *connection)
{
	struct sockets *sockets = sockets_of(connection->channel.link);
	ssize_t got = sizeof(sockets->buffer);

	for (int i = 0; i < READS_PER_TURN && got == sizeof(sockets->buffer); i++) {
		got = recv(connection->watch.fd, sockets->buffer, sizeof(sockets->buffer), 0);
		if (got > 0)
			weft_channel_feed(&connection->channel, sockets->buffer, (size_t)got);
		else if (!got || (errno != EAGAIN && errno != EINTR))
			weft_channel_down(&connection->channel, got ? -errno : -FI_ECONNRESET);
	}
}

static void socket_ready(struct weft_watch *watch, uint32_t events)
{
	struct connection *connection = weft_container_of(watch, struct connection, watch);

	if (events & EPOLLOUT) {
		weft_loop_watch(connection->channel.link->loop, watch, EPOLLIN);
		weft_channel_ready(&connection->channel);
	}
	if (events & ~(uint32_t)EPOLLOUT)
		read_some(connection);
}

static size_t write_some(struct weft_channel *channel, const struct iovec *iov, size_t count)
{
	struct msghdr message = { .msg_iov = (struct iovec *)iov, .msg_iovlen = count };
	struct weft_watch *watch = &connection_of(channel)->watch;
	ssize_t sent = sendmsg(watch->fd, &message, MSG_NOSIGNAL);

	if (sent == (ssize_t)weft_iov_len(iov, count))
		return (size_t)sent;
	/* A write may not call up, so a failure is left for the next read to find. */
	if ((sent < 0 && errno != EAGAIN && errno != EINTR) ||
	    weft_loop_watch(channel->link->loop, watch, EPOLLIN | EPOLLOUT))
		shutdown(watch->fd, SHUT_RDWR);
	return sent < 0 ? 0 : (size_t)sent;
}

static void disconnect(struct weft_channel *channel)
{
	struct connection *connection = connection_of(channel);

	shutdown(connection->watch.fd, SHUT_RDWR); /* A forked child may hold the socket too. */
	weft_loop_close_watch(channel->link->loop, &connection->watch);
	free(connection);
}

/* An abstract socket has no permissions, and a peer may write to registered memory. */
static bool is_own_user(int fd)
{
	struct ucred peer;

	return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }) &&
	       peer.uid == geteuid();
}

/* This takes @fd, even if it fails. */
static int open_channel(struct weft_link *link, int fd, struct weft_channel **channel)
{
	struct connection *connection = calloc(1, sizeof(*connection));
	int ret;

	if (!connection) {
		close(fd);
		return -FI_ENOMEM;
	}
	connection->channel.link = link;
	connection->watch = (struct weft_watch){ .fd = fd, .ready = socket_ready };
	ret = is_own_user(fd) ? weft_loop_watch(link->loop, &connection->watch, EPOLLIN) :
				weft_refuse(&link->log, FI_EACCES, "the peer is another user's");
	if (ret)
		disconnect(&connection->channel);
	else
		*channel = &connection->channel;
	return ret;
}

static int connect_to(struct weft_link *link, const union weft_addr *addr,
		      struct weft_channel **channel)
{
	int fd = weft_socket(AF_UNIX, SOCK_STREAM), ret;
	struct name_socket peer = name_to_socket(addr);

	if (fd < 0)
		return weft_log_errno(&link->log, "socket");
	if (!connect(fd, (struct sockaddr *)&peer, sizeof(peer)))
		return open_channel(link, fd, channel);
	ret = -errno; /* A full backlog is -FI_EAGAIN, and the engine tries again. */
	close(fd);
	return ret;
}

static void accepted(struct weft_listener *listener, int fd)
{
	struct sockets *sockets = weft_container_of(listener, struct sockets, listener);
	struct weft_channel *channel;

	if (!open_channel(&sockets->link, fd, &channel) && weft_channel_accept(channel))
		disconnect(channel);
}

static int open_link(struct weft_link *link, union weft_addr *name)
{
	struct weft_listener *listener = &sockets_of(link)->listener;
	struct name_socket own;
	int ret;

	name_choose(name);
	own = name_to_socket(name);
	listener->accepted = accepted;
	ret = weft_listener_open(listener, link->loop, SOCK_STREAM, (struct sockaddr *)&own,
				 sizeof(own));
	if (ret)
		weft_log_warn(&link->log, "cannot listen on %s: %s", own.name, weft_strerror(ret));
	return ret;
}

static void close_link(struct weft_link *link)
{
	weft_listener_close(&sockets_of(link)->listener);
}

static const struct weft_link_ops link_ops = {
	.abi = WEFT_LINK_ABI,
	.name = "unix_link",
	.link_size = sizeof(struct sockets),
	.eager_max = 65536,
	.piece_max = 131072,
	.gather = true,
	.arrives = true, /* What is written is in the peer's socket. */
	.open = open_link,
	.close = close_link,
	.connect = connect_to,
	.disconnect = disconnect,
	.write = write_some,
};

static int offer(struct weft_query *query, struct fi_info **offers)
{
	return weft_local_offer(query, "unix", &name_format, weft_engine_describe, offers);
}

static const struct weft_provider provider = {
	.size = sizeof(provider),
	.name = "unix_link",
	.link = &link_ops,
	.offer = offer,
	.addr_format = name_format_of,
	.endpoint = weft_engine_endpoint,
	.version = FI_VERSION(1, 0),
};

WEFT_PLUGIN(&provider)
