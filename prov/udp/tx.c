/* SPDX-License-Identifier: BSD-2-Clause */
/* Sending: at once, or under FI_MORE in batches. A send is complete when the kernel has it. */
#include "prov/udp/udp.h"

#define TRIES_MAX 8

static struct msghdr message_of(const union weft_sockaddr *to, const struct iovec *iov,
				size_t count)
{
	return (struct msghdr){ .msg_name = (void *)to,
				.msg_namelen = weft_sockaddr_len(to),
				.msg_iov = (struct iovec *)iov,
				.msg_iovlen = count };
}

static bool try_one(int fd, const struct msghdr *message)
{
	const struct iovec *iov = message->msg_iov;

	if (message->msg_iovlen != 1)
		return sendmsg(fd, message, 0) >= 0;
	return sendto(fd, iov->iov_base, iov->iov_len, 0,
		      (const struct sockaddr *)message->msg_name, message->msg_namelen) >= 0;
}

static WEFT_COLD int refuse_send(struct udp *udp, const union weft_sockaddr *to, int err)
{
	char text[WEFT_ADDR_TEXT_MAX];

	err = err == EINVAL ? FI_ENETUNREACH : err; /* Loopback leads nowhere else. */
	weft_sockaddr_format_of(to)->print(&to->addr, text);
	return weft_refuse(weft_ep_log(udp->ep), err, "cannot send to %s: %s", text,
			   weft_strerror(err));
}

/*
 * The kernel fails a send, unsent, to tell of an earlier one's fate, and may have no entry to show
 * for it. So an error is this datagram's own only if it comes twice with nothing else to blame.
 */
static int send_one(struct udp *udp, const struct msghdr *message)
{
	int suspect = 0;

	for (int i = 0; i < TRIES_MAX; i++) {
		int err = try_one(udp->own.watch.fd, message) ? 0 : errno;

		if (!err || err == EPERM) /* What a firewall drops is lost, as on the way. */
			return 0;
		udp->starved = err == ENOBUFS || err == ENOMEM;
		if (err == EAGAIN || udp->starved)
			break;
		if (udp_take_errors(udp))
			suspect = 0;
		else if (err == suspect && err != ECONNREFUSED)
			return refuse_send(udp, message->msg_name, err);
		else
			suspect = err;
	}
	return -FI_EAGAIN;
}

static void complete(struct weft_portal *portal, void *context, uint64_t flags, int ret)
{
	struct weft_completion done = { { .op_context = context, .flags = flags },
					FI_ADDR_NOTAVAIL };

	weft_portal_complete(portal, &done, ret ? &(struct weft_error){ .err = -ret } : NULL);
}

static void complete_held(const struct udp_send *held, int ret)
{
	complete(held->portal, held->context, held->flags, ret);
}

void udp_flush(struct udp *udp)
{
	struct mmsghdr messages[UDP_BATCH];
	size_t count = udp->held_count, done = 0;

	for (size_t i = 0; i < count; i++)
		messages[i].msg_hdr =
			message_of(&udp->held[i].to, udp->held[i].iov, udp->held[i].iov_count);
	while (done < count) {
		int ret = sendmmsg(udp->own.watch.fd, messages + done, (unsigned int)(count - done),
				   0);

		for (; ret > 0; ret--)
			complete_held(&udp->held[done++], 0);
		if (done == count)
			break;
		/* A batch that ends early does not say why, so the next goes alone. */
		udp_take_errors(udp);
		ret = send_one(udp, &messages[done].msg_hdr);
		if (ret == -FI_EAGAIN)
			break;
		complete_held(&udp->held[done++], ret);
	}
	udp->held_count = count - done;
	udp->blocked = udp->held_count;
	memmove(udp->held, udp->held + done, udp->held_count * sizeof(*udp->held));
}

static void hold(struct udp *udp, const struct weft_op *op, const union weft_sockaddr *to)
{
	struct udp_send *held = &udp->held[udp->held_count++];

	held->portal = op->portal;
	held->context = op->context;
	held->flags = op->flags;
	held->to = *to;
	held->iov_count = op->iov_count;
	weft_copy(held->iov, op->iov, op->iov_count * sizeof(*op->iov));
	if (!(op->flags & FI_MORE) || udp->held_count == UDP_BATCH)
		udp_flush(udp);
}

int udp_send(void *impl, const struct weft_op *op)
{
	bool inject = op->flags & FI_INJECT;
	struct udp *udp = impl;
	union weft_sockaddr to;
	struct msghdr message;
	int ret = weft_ep_peer(udp->ep, op->addr, &to.addr);

	if (ret)
		return ret;
	udp_add_scope(udp, &to);
	if (udp->held_count && (inject || udp->blocked)) {
		udp_flush(udp);
		if (udp->blocked)
			return -FI_EAGAIN;
	}
	if (!inject && (udp->held_count || op->flags & FI_MORE)) {
		hold(udp, op, &to);
		return 0;
	}
	message = message_of(&to, op->iov, op->iov_count);
	ret = send_one(udp, &message);
	if (!ret)
		complete(op->portal, op->context, op->flags, 0);
	return ret;
}
