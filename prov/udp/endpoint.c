/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint: opening it, polling its sockets, and sleeping on them. */
#include <stdlib.h>

#include <weft/descriptor.h>

#include "prov/udp/udp.h"

#define POLLS_AWAKE 32 /* They cost more than it does to watch the sockets again. */

const struct weft_setting weft_udp_iface = {
	.name = "FI_UDP_IFACE",
	.help = "The interfaces to use, or with a leading ^ those to avoid. Unset: the best.",
};

static struct udp_socket *socket_of(struct weft_list *node)
{
	return weft_container_of(node, struct udp_socket, node);
}

/* A watched socket costs the kernel a wake-up call for each datagram, in and out. */
static void stop_watching(struct udp *udp)
{
	weft_list_for_each(node, &udp->sockets)
		weft_loop_watch(weft_ep_loop(udp->ep), &socket_of(node)->watch, 0);
}

/* The sockets are read directly, and the loop is only for sleeping. */
static void progress(void *impl)
{
	struct udp *udp = impl;

	if (udp->polls_left && !--udp->polls_left)
		stop_watching(udp);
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

	udp->polls_left = POLLS_AWAKE;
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

	/* A forked child may hold the socket too. Once connected to itself, it refuses peers. */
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
		return udp_refuse_address(udp->ep, &wish, ret);
	udp->wildcard = weft_sockaddr_is_wildcard(&wish);
	udp->iface =
		weft_with_descriptors(if_nametoindex(weft_ep_info(udp->ep)->domain_attr->name), 0);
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
