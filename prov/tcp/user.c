/* SPDX-License-Identifier: BSD-2-Clause */
/* Asking the kernel whose socket is at the other end, when that is on this host. */
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <weft/descriptor.h>

#include "prov/tcp/tcp.h"

static void copy_host(void *to, const union weft_sockaddr *sa)
{
	if (sa->any.sa_family == AF_INET6)
		memcpy(to, &sa->in6.sin6_addr, sizeof(sa->in6.sin6_addr));
	else
		memcpy(to, &sa->in.sin_addr, sizeof(sa->in.sin_addr));
}

/* Find the socket at @at that is connected to @to, or else listens. Return 0 or -errno. */
static int find_socket(const union weft_sockaddr *at, const union weft_sockaddr *to,
		       struct inet_diag_msg *found)
{
	struct {
		struct nlmsghdr head;
		struct inet_diag_req_v2 body;
	} request = { { .nlmsg_len = sizeof(request),
			.nlmsg_type = SOCK_DIAG_BY_FAMILY,
			.nlmsg_flags = NLM_F_REQUEST },
		      { .sdiag_family = (uint8_t)at->any.sa_family,
			.sdiag_protocol = IPPROTO_TCP,
			.id = { .idiag_sport = at->in.sin_port,
				.idiag_dport = to->in.sin_port,
				.idiag_if = at->any.sa_family == AF_INET6 ? at->in6.sin6_scope_id :
									    0,
				.idiag_cookie = { INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE } } } };
	struct {
		struct nlmsghdr head;
		union {
			struct inet_diag_msg socket;
			int error;
		};
	} answer = { 0 };
	int fd, ret;

	fd = weft_with_descriptors(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG),
				   -1);
	if (fd < 0)
		return -errno;
	copy_host(request.body.id.idiag_src, at);
	copy_host(request.body.id.idiag_dst, to);
	if (send(fd, &request, sizeof(request), 0) < 0 ||
	    recv(fd, &answer, sizeof(answer), MSG_DONTWAIT) < 0)
		ret = -errno;
	else
		ret = answer.head.nlmsg_type == SOCK_DIAG_BY_FAMILY ?
			      0 :
			      weft_log_negative(answer.error);
	*found = answer.socket;
	close(fd);
	return ret;
}

int tcp_check_user(struct weft_link *link, struct weft_channel *channel,
		   const union weft_addr *addr)
{
	union weft_sockaddr own = tcp_of(link)->local, peer = { 0 };
	struct inet_diag_msg found = { 0 };
	int ret = 0;

	if (!channel) {
		peer = tcp_with_scope(addr, &own);
		own = peer;
		weft_sockaddr_set_port(&own, 0);
	} else if (getpeername(tcp_conn_of(channel)->watch.fd, &peer.any,
			       &(socklen_t){ sizeof(peer) }) ||
		   getsockname(tcp_conn_of(channel)->watch.fd, &own.any,
			       &(socklen_t){ sizeof(own) })) {
		return weft_log_errno(&link->log, "getpeername");
	}
	ret = weft_sockaddr_is_remote(&peer);
	if (!ret)
		ret = find_socket(&peer, &own, &found);
	if (ret > 0 || (ret == -ENOENT && !channel)) /* Nobody listens, as connecting will show. */
		return 0;
	/* A socket that has been closed has no owner any more. */
	if (!ret && (!found.idiag_inode || (channel && found.idiag_state == TCP_LISTEN)))
		ret = -ENOENT;
	if (ret)
		return weft_refuse(&link->log, ret == -EMFILE || ret == -ENOMEM ? -ret : FI_EACCES,
				   "cannot tell the user of a peer on this host (sock_diag): %s%s",
				   weft_strerror(ret), weft_error_advice(ret));
	if (found.idiag_uid != geteuid())
		return weft_refuse(&link->log, FI_EACCES,
				   "refused a peer of user %u: this endpoint has no job key",
				   found.idiag_uid);
	return 0;
}
