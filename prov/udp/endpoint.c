/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's sockets: opening, polling, and sleeping on them. */
#include <stdlib.h>
#include <unistd.h>

#include "prov/udp/udp.h"

#define BUFFER_BYTES (8 << 20) /* The kernel cuts this down to its own limit. */

static struct udp_socket *socket_of(struct weft_list *node)
{
	return weft_container_of(node, struct udp_socket, node);
}

static int set_option(const struct udp *udp, int fd, int level, int name, int value)
{
	if (setsockopt(fd, level, name, &value, sizeof(value)))
		return weft_log_errno(weft_ep_log(udp->ep), "setsockopt");
	return 0;
}

int udp_set_ip_option(const struct udp *udp, int fd, int ipv4_name, int ipv6_name, int value)
{
	return udp_is_ipv6(udp) ? set_option(udp, fd, IPPROTO_IPV6, ipv6_name, value) :
				  set_option(udp, fd, IPPROTO_IP, ipv4_name, value);
}

static int refuse_address(struct weft_ep *ep, const union weft_sockaddr *sa, int err)
{
	char text[WEFT_ADDR_TEXT_MAX];

	weft_sockaddr_format_of(sa)->print(&sa->addr, text);
	weft_log_warn(weft_ep_log(ep), "cannot bind to %s: %s", text, weft_strerror(err));
	return weft_log_negative(err);
}

static int set_up(struct udp *udp, int fd, const union weft_sockaddr *sa, bool shared)
{
	int ret = set_option(udp, fd, SOL_SOCKET, SO_RCVBUF, BUFFER_BYTES);

	ret = ret ? ret : set_option(udp, fd, SOL_SOCKET, SO_SNDBUF, BUFFER_BYTES);
	ret = ret ? ret : set_option(udp, fd, SOL_SOCKET, SO_REUSEADDR, shared);
	/* Or it would hear every group that anyone on this host has joined. */
	ret = ret ? ret : udp_set_ip_option(udp, fd, IP_MULTICAST_ALL, IPV6_MULTICAST_ALL, 0);
	if (!ret && udp_is_ipv6(udp))
		ret = set_option(udp, fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
	if (!ret && bind(fd, &sa->any, weft_sockaddr_len(sa)))
		ret = refuse_address(udp->ep, sa, -errno);
	return ret;
}

int udp_socket_open(struct udp *udp, struct udp_socket *sock, const union weft_sockaddr *sa,
		    bool shared)
{
	int fd = weft_socket(sa->any.sa_family, SOCK_DGRAM), ret;

	if (fd < 0)
		return weft_log_errno(weft_ep_log(udp->ep), "socket");
	ret = set_up(udp, fd, sa, shared);
	if (ret) {
		close(fd);
		return ret;
	}
	*sock = (struct udp_socket){ .watch.fd = fd };
	weft_list_append(&udp->sockets, &sock->node);
	return 0;
}

void udp_socket_close(struct udp *udp, struct udp_socket *sock)
{
	weft_list_unlink(&sock->node);
	weft_loop_close_watch(weft_ep_loop(udp->ep), &sock->watch);
}

/* The sockets are read directly, and the loop is only for sleeping. */
static void progress(void *impl)
{
	struct udp *udp = impl;

	if (udp->held_count)
		udp_flush(udp);
	weft_list_for_each(node, &udp->sockets) {
		if (weft_ep_posted(udp->ep, NULL, NULL, 1))
			udp_receive(udp, socket_of(node));
		else if (socket_of(node) == &udp->own) /* No read will come upon its errors. */
			udp_take_errors(udp);
	}
	/* With few receives, a busy socket must not take them all. */
	weft_list_append(&udp->sockets, weft_list_pop(&udp->sockets));
}

/* A datagram that no receive can take must not wake a sleeper. */
static int arm(void *impl)
{
	struct udp *udp = impl;
	uint32_t input = weft_ep_posted(udp->ep, NULL, NULL, 1) ? EPOLLIN : 0;
	uint32_t own = (udp->blocked && !udp->starved ? EPOLLOUT : 0) |
		       (udp->reports ? EPOLLERR : 0);

	if (udp->held_count && !udp->blocked)
		return -FI_EAGAIN;
	if (udp->blocked && udp->starved)
		weft_loop_nap(weft_ep_loop(udp->ep));
	weft_list_for_each(node, &udp->sockets) {
		struct udp_socket *sock = socket_of(node);

		if (weft_loop_watch(weft_ep_loop(udp->ep), &sock->watch,
				    input | (sock == &udp->own ? own : 0)))
			weft_loop_nap(weft_ep_loop(udp->ep));
	}
	return 0;
}

static void getname(void *impl, union weft_addr *name)
{
	const union weft_sockaddr *own = &((struct udp *)impl)->name;

	weft_addr_import(weft_sockaddr_format_of(own), name, own, sizeof(*own));
}

static void close_endpoint(void *impl)
{
	struct udp *udp = impl;

	/* A forked child may hold the socket too. Connected to itself, it refuses all others. */
	if (connect(udp->own.watch.fd, &udp->name.any, weft_sockaddr_len(&udp->name)))
		weft_log_debug(weft_ep_log(udp->ep), "its address has gone: %s",
			       weft_strerror(errno));
	udp_socket_close(udp, &udp->own);
	free(udp);
}

static const struct weft_ep_ops ops = {
	.size = sizeof(ops),
	.send = udp_send,
	.getname = getname,
	.progress = progress,
	.close = close_endpoint,
	.arm = arm,
	.join = udp_join,
	.leave = udp_leave,
	.report_unreachable = udp_report_unreachable,
};

static int open_own_socket(struct udp *udp)
{
	union weft_sockaddr wish, bound = { 0 };
	int ret;

	weft_ep_wish(udp->ep, &wish.addr);
	ret = weft_net_find_local(&wish, &weft_udp_iface, &udp->name);
	if (ret)
		return refuse_address(udp->ep, &wish, ret);
	udp->wildcard = weft_sockaddr_is_wildcard(&wish);
	udp->iface = if_nametoindex(weft_ep_info(udp->ep)->domain_attr->name);
	if (!udp->iface)
		return weft_log_errno(weft_ep_log(udp->ep), "if_nametoindex");
	ret = udp_socket_open(udp, &udp->own, udp->wildcard ? &wish : &udp->name, false);
	if (ret)
		return ret;
	if (getsockname(udp->own.watch.fd, &bound.any, &(socklen_t){ sizeof(bound) }))
		ret = weft_log_errno(weft_ep_log(udp->ep), "getsockname");
	else
		ret = udp_choose_multicast_iface(udp);
	if (ret)
		udp_socket_close(udp, &udp->own);
	else
		weft_sockaddr_set_port(&udp->name, weft_sockaddr_port(&bound));
	return ret;
}

int udp_endpoint(struct weft_ep *ep)
{
	struct udp *udp = calloc(1, sizeof(*udp));
	int ret;

	if (!udp)
		return -FI_ENOMEM;
	udp->ep = ep;
	weft_list_init(&udp->sockets);
	weft_list_init(&udp->groups);
	ret = open_own_socket(udp);
	if (ret)
		free(udp);
	else
		weft_ep_attach(ep, &ops, udp);
	return ret;
}
