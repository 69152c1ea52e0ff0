/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening and closing the sockets of an endpoint and of its groups. */
#include <unistd.h>

#include "prov/udp/udp.h"

#define BUFFER_BYTES (8 << 20) /* The kernel cuts this down to its own limit. */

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

int udp_refuse_address(struct weft_ep *ep, const union weft_sockaddr *sa, int err)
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
	/* Otherwise the socket would hear every group that anyone on this host has joined. */
	ret = ret ? ret : udp_set_ip_option(udp, fd, IP_MULTICAST_ALL, IPV6_MULTICAST_ALL, 0);
	if (!ret && udp_is_ipv6(udp))
		ret = set_option(udp, fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
	if (!ret && bind(fd, &sa->any, weft_sockaddr_len(sa)))
		ret = udp_refuse_address(udp->ep, sa, -errno);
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
