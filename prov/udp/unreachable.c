/* SPDX-License-Identifier: BSD-2-Clause */
/* ICMP errors. The kernel keeps them from a socket that is not connected, unless it asks. */
#include <time.h>

#include <linux/errqueue.h>

#include "prov/udp/udp.h"

#define ERRORS_PER_TURN 64

/* Clear the error that would fail the next call, and keep a sleeper awake until then. */
static void clear_pending(const struct udp *udp)
{
	getsockopt(udp->own.watch.fd, SOL_SOCKET, SO_ERROR, &(int){ 0 },
		   &(socklen_t){ sizeof(int) });
}

int udp_report_unreachable(void *impl, bool wanted)
{
	struct udp *udp = impl;
	int ret = udp_set_ip_option(udp, udp->own.watch.fd, IP_RECVERR, IPV6_RECVERR, wanted);

	if (!ret)
		udp->reports = wanted;
	if (!udp->reports)
		clear_pending(udp);
	return ret;
}

/* Return the error that the network sent, or 0 for one of this host's own. */
static int remote_error(struct msghdr *message)
{
	for (struct cmsghdr *at = CMSG_FIRSTHDR(message); at; at = CMSG_NXTHDR(message, at)) {
		struct sock_extended_err error;

		if (!(at->cmsg_level == IPPROTO_IP && at->cmsg_type == IP_RECVERR) &&
		    !(at->cmsg_level == IPPROTO_IPV6 && at->cmsg_type == IPV6_RECVERR))
			continue;
		memcpy(&error, CMSG_DATA(at), sizeof(error));
		if (error.ee_origin == SO_EE_ORIGIN_ICMP || error.ee_origin == SO_EE_ORIGIN_ICMP6)
			return (int)error.ee_errno;
	}
	return 0;
}

bool udp_take_errors(struct udp *udp)
{
	bool any = false;

	for (int i = 0; udp->reports && i < ERRORS_PER_TURN; i++) {
		_Alignas(struct cmsghdr) char control[256];
		union weft_sockaddr to = { 0 };
		struct msghdr message = { .msg_name = &to,
					  .msg_namelen = sizeof(to),
					  .msg_control = control,
					  .msg_controllen = sizeof(control) };
		int err;

		if (recvmsg(udp->own.watch.fd, &message, MSG_ERRQUEUE) < 0) {
			clear_pending(udp); /* A full socket had no room for its entry. */
			break;
		}
		err = remote_error(&message);
		any |= err != 0;
		/* A path's lower MTU is no peer's absence. The kernel fragments from here on. */
		if (err && err != EMSGSIZE)
			weft_ep_unreachable(udp->ep, &to.addr, err);
	}
	return any;
}
