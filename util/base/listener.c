/* SPDX-License-Identifier: BSD-2-Clause */
#include <limits.h>
#include <netinet/in.h>
#include <poll.h>

#include "util/base/base.h"
#include "util/base/loop.h"

#define ACCEPTS_PER_RUN 64
#define LAST_BATCHES 1024 /* A flood of connections must not hold up a close. */
#define REST (100 * WEFT_MSEC)
#define SHORT_REST (200 * WEFT_USEC) /* Until a descriptor that is about to come free has. */

static void listen_again(struct weft_timer *timer)
{
	struct weft_listener *listener = weft_container_of(timer, struct weft_listener, rest);

	if (weft_loop_watch(listener->loop, &listener->watch, EPOLLIN))
		weft_timer_start(listener->loop, timer, REST);
}

/* The socket stays readable, so stop watching it for a while, or spin. */
static void rest(struct weft_listener *listener, uint64_t time)
{
	weft_loop_watch(listener->loop, &listener->watch, 0);
	weft_timer_start(listener->loop, &listener->rest, time);
}

static void accept_or_refuse_some(struct weft_watch *watch, uint32_t events);

static struct weft_refusing_listener *as_refusing(struct weft_listener *listener)
{
	return listener->watch.ready == accept_or_refuse_some ?
		       weft_container_of(listener, struct weft_refusing_listener, base) :
		       NULL;
}

/* Accept or refuse one connection. Return 0 or -errno. */
static int accept_one(struct weft_listener *listener)
{
	struct weft_refusing_listener *refusing = as_refusing(listener);
	int fd = weft_accept(listener->watch.fd), ret;
	const void *refusal;

	if (fd >= 0) {
		listener->accepted(listener, fd);
		return 0;
	}
	if (errno != EMFILE || !refusing)
		return -errno;
	/* The kernel looks for a number before it looks for a connection. */
	if (!poll(&(struct pollfd){ listener->watch.fd, POLLIN, 0 }, 1, 0))
		return -EAGAIN;
	refusal = refusing->at_limit ? refusing->at_limit(refusing) : refusing->refusal;
	if (!refusal) {
		rest(listener, SHORT_REST);
		return -EAGAIN;
	}
	ret = weft_reserve_refuse(listener->watch.fd, refusal, refusing->refusal_len);
	if (!ret && refusal == refusing->refusal)
		weft_log_warn(listener->loop->log, "refused a peer: %s%s", weft_strerror(EMFILE),
			      weft_error_advice(EMFILE));
	return ret;
}

/* Return whether more connections may be queued. */
static bool accept_batch(struct weft_listener *listener)
{
	weft_loop_expect(listener->loop);
	for (int i = 0; i < ACCEPTS_PER_RUN; i++) {
		int err = -accept_one(listener);

		if (err == EAGAIN)
			return false;
		if (err && err != ECONNABORTED && err != EINTR) {
			errno = err;
			weft_log_errno(listener->loop->log, "accept");
			rest(listener, REST);
			return false;
		}
	}
	return true;
}

static void accept_some(struct weft_watch *watch, uint32_t events)
{
	accept_batch(weft_container_of(watch, struct weft_listener, watch));
}

static void accept_or_refuse_some(struct weft_watch *watch, uint32_t events)
{
	weft_reserve_refill();
	accept_some(watch, events);
}

int weft_listener_refuse_at_limit(struct weft_refusing_listener *listener, const void *refusal,
				  size_t len)
{
	int ret = weft_reserve_hold();

	if (ret)
		return ret;
	listener->refusal = refusal;
	listener->refusal_len = len;
	listener->base.watch.ready = accept_or_refuse_some;
	return 0;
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

void weft_listener_accept_all(struct weft_listener *listener)
{
	for (int i = 0; i < LAST_BATCHES && listener->watch.events && accept_batch(listener); i++)
		;
}

static void accept_the_last(struct weft_timer *timer)
{
	struct weft_listener *listener = weft_container_of(timer, struct weft_listener, rest);

	weft_loop_watch(listener->loop, &listener->watch, EPOLLIN); /* It may have been resting. */
	weft_listener_accept_all(listener);
	shutdown(listener->watch.fd, SHUT_RDWR);
	weft_timer_stop(listener->loop, timer);
	weft_loop_watch(listener->loop, &listener->watch, 0);
}

/*
 * Shutting down a TCP listener resets the queued connections, which their initiators take for a
 * death once their first bytes are acknowledged. So new ones are first kept out, by asking for more
 * hops than a packet has left; a socket filter would need privilege. The shutdown comes straight
 * after the last accept, to leave no time to a handshake that was under way.
 */
void weft_listener_stop(struct weft_listener *listener)
{
	int family = 0, fd = listener->watch.fd;

	getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){ sizeof(family) });
	if (family == AF_UNIX)
		shutdown(fd, SHUT_RD);
	else if (family == AF_INET6)
		setsockopt(fd, IPPROTO_IPV6, IPV6_MINHOPCOUNT, &(int){ UINT8_MAX }, sizeof(int));
	else
		setsockopt(fd, IPPROTO_IP, IP_MINTTL, &(int){ UINT8_MAX }, sizeof(int));
	listener->rest.fire = accept_the_last;
	weft_timer_start(listener->loop, &listener->rest, 0);
}

void weft_listener_close(struct weft_listener *listener)
{
	weft_timer_stop(listener->loop, &listener->rest);
	if (listener->watch.fd >= 0) /* A forked child's copy must accept nothing. */
		shutdown(listener->watch.fd, SHUT_RDWR);
	weft_loop_close_watch(listener->loop, &listener->watch);
	if (as_refusing(listener))
		weft_reserve_release();
	listener->watch.ready = NULL;
}
