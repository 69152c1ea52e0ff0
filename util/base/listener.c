/* SPDX-License-Identifier: BSD-2-Clause */
#include <limits.h>
#include <linux/filter.h>
#include <netinet/in.h>

#include "util/base/base.h"
#include "util/base/loop.h"

#define ACCEPTS_PER_RUN 64
#define REST (100 * WEFT_MSEC)

static void listen_again(struct weft_timer *timer)
{
	struct weft_listener *listener = weft_container_of(timer, struct weft_listener, rest);

	if (weft_loop_watch(listener->loop, &listener->watch, EPOLLIN))
		weft_timer_start(listener->loop, timer, REST);
}

static void accept_some(struct weft_watch *watch, uint32_t events)
{
	struct weft_listener *listener = weft_container_of(watch, struct weft_listener, watch);

	weft_loop_expect(listener->loop);
	for (int i = 0; i < ACCEPTS_PER_RUN; i++) {
		int fd = weft_accept(watch->fd);

		if (fd >= 0) {
			listener->accepted(listener, fd);
		} else if (errno == EAGAIN) {
			return;
		} else if (errno != ECONNABORTED && errno != EINTR) {
			/* The socket stays readable, so stop watching it for a while, or spin. */
			weft_log_errno(listener->loop->log, "accept");
			weft_loop_watch(listener->loop, watch, 0);
			weft_timer_start(listener->loop, &listener->rest, REST);
			return;
		}
	}
}

int weft_listener_bind(struct weft_listener *listener, struct weft_loop *loop, int type,
		       const struct sockaddr *addr, socklen_t len)
{
	int fd = weft_socket(addr->sa_family, type);
	int on = 1, ret;

	if (fd < 0)
		return -errno;
	listener->loop = loop;
	listener->watch = (struct weft_watch){ .fd = fd, .ready = accept_some };
	listener->rest.fire = listen_again;
	/* A server that restarts must get its port back while old connections time out. */
	if (!setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) &&
	    (addr->sa_family != AF_INET6 ||
	     !setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof(on))) &&
	    !bind(fd, addr, len))
		return 0;
	ret = -errno;
	weft_listener_close(listener);
	return ret;
}

int weft_listener_start(struct weft_listener *listener)
{
	if (listen(listener->watch.fd, INT_MAX))
		return -errno;
	return weft_loop_watch(listener->loop, &listener->watch, EPOLLIN);
}

int weft_listener_open(struct weft_listener *listener, struct weft_loop *loop, int type,
		       const struct sockaddr *addr, socklen_t len)
{
	int ret = weft_listener_bind(listener, loop, type, addr, len);

	if (!ret && (ret = weft_listener_start(listener)))
		weft_listener_close(listener);
	return ret;
}

/* Shutting down a TCP listener would reset the queued connections, so a filter drops new ones. */
void weft_listener_stop(struct weft_listener *listener)
{
	struct sock_fprog program = { 1, &(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 0) };
	int family = 0, fd = listener->watch.fd;

	getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){ sizeof(family) });
	if (family == AF_UNIX)
		shutdown(fd, SHUT_RD);
	else
		setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program));
}

void weft_listener_close(struct weft_listener *listener)
{
	weft_timer_stop(listener->loop, &listener->rest);
	if (listener->watch.fd >= 0) /* A forked child's copy must accept nothing. */
		shutdown(listener->watch.fd, SHUT_RDWR);
	weft_loop_close_watch(listener->loop, &listener->watch);
}
