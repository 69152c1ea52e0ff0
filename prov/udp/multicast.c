/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Groups. A socket hears only what is sent to its address and port, so each group that is received
 * from has a socket of its own, unless the endpoint's has the wildcard and the group's port.
 */
#include <stdlib.h>

#include "prov/udp/udp.h"

struct group {
	struct weft_list node;
	union weft_sockaddr addr;
	size_t joins; /* The joins share a socket, so that a datagram arrives once. */
	bool has_socket;
	struct udp_socket sock;
};

int udp_choose_multicast_iface(const struct udp *udp)
{
	struct ip_mreqn choice = { .imr_address = udp->name.in.sin_addr,
				   .imr_ifindex = (int)udp->iface };
	int fd = udp->own.watch.fd;

	if (udp_is_ipv6(udp) ? setsockopt(fd, IPPROTO_IPV6, IPV6_MULTICAST_IF, &udp->iface,
					  sizeof(udp->iface)) :
			       setsockopt(fd, IPPROTO_IP, IP_MULTICAST_IF, &choice, sizeof(choice)))
		return weft_log_errno(weft_ep_log(udp->ep), "choosing the interface for multicast");
	return 0;
}

static int change_membership(const struct udp *udp, const struct group *group, int change)
{
	struct group_req request = { .gr_interface = udp->iface };

	memcpy(&request.gr_group, &group->addr, weft_sockaddr_len(&group->addr));
	if (setsockopt((group->has_socket ? &group->sock : &udp->own)->watch.fd,
		       udp_is_ipv6(udp) ? IPPROTO_IPV6 : IPPROTO_IP, change, &request,
		       sizeof(request)))
		return weft_log_errno(weft_ep_log(udp->ep), "joining or leaving a group");
	return 0;
}

static int open_group(struct udp *udp, const union weft_sockaddr *addr, void **membership)
{
	struct group *group = calloc(1, sizeof(*group));
	int ret;

	if (!group)
		return -FI_ENOMEM;
	group->addr = *addr;
	group->joins = 1;
	group->has_socket = !udp->wildcard ||
			    weft_sockaddr_port(addr) != weft_sockaddr_port(&udp->name);
	ret = group->has_socket ? udp_socket_open(udp, &group->sock, addr, true) : 0;
	if (!ret && (ret = change_membership(udp, group, MCAST_JOIN_GROUP)) && group->has_socket)
		udp_socket_close(udp, &group->sock);
	if (ret) {
		free(group);
		return ret;
	}
	weft_list_append(&udp->groups, &group->node);
	*membership = group;
	return 0;
}

static bool is_group(const union weft_sockaddr *sa)
{
	return sa->any.sa_family == AF_INET6 ? IN6_IS_ADDR_MULTICAST(&sa->in6.sin6_addr) :
					       IN_MULTICAST(ntohl(sa->in.sin_addr.s_addr));
}

int udp_join(void *impl, const union weft_addr *addr, uint64_t directions, void **membership)
{
	union weft_sockaddr sa = { .addr = *addr };
	struct udp *udp = impl;

	if (!is_group(&sa) || !weft_sockaddr_port(&sa))
		return weft_refuse(weft_ep_log(udp->ep), FI_EINVAL,
				   "fi_join needs a multicast address, with a port");
	if (!(directions & FI_RECV)) /* Anyone may send to a group. */
		return 0;
	udp_add_scope(udp, &sa);
	weft_list_for_each(node, &udp->groups) {
		struct group *group = weft_container_of(node, struct group, node);

		if (!memcmp(group->addr.addr.bytes, sa.addr.bytes, sizeof(sa.addr.bytes))) {
			group->joins++;
			*membership = group;
			return 0;
		}
	}
	return open_group(udp, &sa, membership);
}

void udp_leave(void *impl, void *membership)
{
	struct group *group = membership;

	if (!group || --group->joins)
		return;
	change_membership(impl, group, MCAST_LEAVE_GROUP);
	if (group->has_socket)
		udp_socket_close(impl, &group->sock);
	weft_list_unlink(&group->node);
	free(group);
}
