/* SPDX-License-Identifier: BSD-2-Clause */
/* Reading datagrams straight into the posted receives. MSG_TRUNC gives their whole lengths. */
#include "prov/udp/udp.h"

/* Each returns how many datagrams it got, or -1 with errno. */

static int read_batch(struct udp *udp, int fd)
{
	union weft_sockaddr senders[UDP_BATCH];
	struct mmsghdr messages[UDP_BATCH];
	struct iovec *lists[UDP_BATCH];
	size_t counts[UDP_BATCH], posted = weft_ep_posted(udp->ep, lists, counts, UDP_BATCH);
	int got;

	for (size_t i = 0; i < posted; i++)
		messages[i].msg_hdr = (struct msghdr){ .msg_name = &senders[i],
						       .msg_namelen = sizeof(senders[i]),
						       .msg_iov = lists[i],
						       .msg_iovlen = counts[i] };
	got = recvmmsg(fd, messages, (unsigned int)posted, MSG_TRUNC, NULL);
	for (int i = 0; i < got; i++)
		weft_ep_received(udp->ep, messages[i].msg_len, &senders[i].addr);
	return got;
}

/* The cheapest call, for a socket that is likely empty. */
static int read_one(struct udp *udp, int fd)
{
	union weft_sockaddr sender;
	struct iovec *iov;
	size_t count;
	ssize_t len;

	weft_ep_posted(udp->ep, &iov, &count, 1);
	if (count != 1)
		return read_batch(udp, fd);
	len = recvfrom(fd, iov->iov_base, iov->iov_len, MSG_TRUNC, &sender.any,
		       &(socklen_t){ sizeof(sender) });
	if (len < 0)
		return -1;
	weft_ep_received(udp->ep, (size_t)len, &sender.addr);
	return 1;
}

/* An error is about an earlier send, and must not make a socket seem empty. */
void udp_receive(struct udp *udp, struct udp_socket *sock)
{
	for (int tries = 0; tries < 2; tries++) {
		int got = (sock->busy ? read_batch : read_one)(udp, sock->watch.fd);

		sock->busy = got > 0;
		if (got >= 0 || errno == EAGAIN)
			return;
		if (errno == EFAULT) {
			weft_log_errno(weft_ep_log(udp->ep), "reading into a posted buffer");
			return;
		}
		udp_take_errors(udp);
	}
}
