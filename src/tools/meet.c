/* SPDX-License-Identifier: BSD-2-Clause */
/* The socket through which a tool finds its counterpart on another host. */
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "src/tools/tool.h"

#define CONNECT_SECONDS 10
#define KEEPALIVE_SECONDS 5

static struct addrinfo *resolve(const char *place, bool passive)
{
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM,
				  .ai_flags = passive ? AI_PASSIVE : 0 };
	const char *colon = strrchr(place, ':');
	bool bracketed = *place == '[';
	struct addrinfo *found;
	char host[NI_MAXHOST];
	int ret;

	if (!colon && !passive)
		tool_die("--connect takes HOST:PORT, not \"%s\"", place);
	snprintf(host, sizeof(host), "%.*s", colon ? (int)(colon - place) - 2 * bracketed : 0,
		 place + bracketed);
	ret = getaddrinfo(*host ? host : NULL, colon ? colon + 1 : place, &hints, &found);
	if (ret)
		tool_die("cannot resolve %s: %s", place, gai_strerror(ret));
	return found;
}

static int listen_at(int fd, const struct addrinfo *at)
{
	return setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) ||
	       bind(fd, at->ai_addr, at->ai_addrlen) || listen(fd, 1);
}

/* The two sides may be started in either order, so a refused connection is tried again. */
static int open_socket(const char *place, bool passive)
{
	struct addrinfo *found = resolve(place, passive);
	double deadline = tool_now() + CONNECT_SECONDS;
	int err = 0;

	do {
		for (struct addrinfo *at = found; at; at = at->ai_next) {
			int fd = socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

			if (fd >= 0 && !(passive ? listen_at(fd, at) :
						   connect(fd, at->ai_addr, at->ai_addrlen))) {
				freeaddrinfo(found);
				return fd;
			}
			err = errno;
			if (fd >= 0)
				close(fd);
		}
	} while (err == ECONNREFUSED && tool_now() < deadline && !usleep(50000));
	tool_die("cannot %s %s: %s", passive ? "listen on" : "connect to", place, strerror(err));
}

static int tune(int fd)
{
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	/* A receive from anyone waits for ever, so this socket must notice a host that has gone. */
	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){ KEEPALIVE_SECONDS }, sizeof(int));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){ KEEPALIVE_SECONDS }, sizeof(int));
	return fd;
}

int tool_listen(const char *place)
{
	return open_socket(place, true);
}

int tool_accept(int listener)
{
	int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

	if (fd < 0)
		tool_die("cannot accept a connection: %s", strerror(errno));
	return tune(fd);
}

int tool_connect(const char *place)
{
	return tune(open_socket(place, false));
}
