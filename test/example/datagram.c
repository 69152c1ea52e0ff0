/* SPDX-License-Identifier: BSD-2-Clause */
/* unix_dgram: FI_EP_DGRAM on Unix datagram sockets, with the util layer and no engine. */
#include <errno.h>
#include <stdlib.h>

#include <weft/datagram.h>
#include <weft/plugin.h>

#include "name.h"

#define MESSAGE_MAX 65536
#define READS_PER_TURN 16

struct endpoint {
	struct weft_ep *ep;
	struct weft_watch watch;
	union weft_addr name;
};

static int send_datagram(void *impl, const struct weft_op *op)
{
	struct weft_completion done = { { .op_context = op->context, .flags = op->flags },
					FI_ADDR_NOTAVAIL };
	struct endpoint *endpoint = impl;
	struct name_socket to;
	struct msghdr message = { .msg_name = &to,
				  .msg_namelen = sizeof(to),
				  .msg_iov = (struct iovec *)op->iov,
				  .msg_iovlen = op->iov_count };
	union weft_addr peer;
	int ret = weft_ep_peer(endpoint->ep, op->addr, &peer);

	if (ret)
		return ret;
	to = name_to_socket(&peer);
	/* A datagram to nobody is sent, and lost. */
	if (sendmsg(endpoint->watch.fd, &message, 0) < 0 && errno != ECONNREFUSED)
		return errno == EAGAIN ? -FI_EAGAIN :
					 weft_log_errno(weft_ep_log(endpoint->ep), "sendmsg");
	weft_portal_complete(op->portal, &done, NULL);
	return 0;
}

/* Fill the oldest receive. Return false if there is none, or nothing to fill it with. */
static bool receive_datagram(struct endpoint *endpoint)
{
	struct name_socket from = { 0 };
	struct msghdr message = { .msg_name = &from, .msg_namelen = sizeof(from) };
	union weft_addr sender = { 0 };
	ssize_t len;

	if (!weft_ep_posted(endpoint->ep, &message.msg_iov, &message.msg_iovlen, 1))
		return false;
	len = recvmsg(endpoint->watch.fd, &message, MSG_TRUNC);
	if (len < 0)
		return false;
	memcpy(sender.bytes, from.name, sizeof(from.name));
	weft_ep_received(endpoint->ep, (size_t)len,
			 message.msg_namelen == sizeof(from) && !from.nul ? &sender : NULL);
	return true;
}

static void progress(void *impl)
{
	for (int i = 0; i < READS_PER_TURN && receive_datagram(impl); i++)
		;
}

/* A datagram that no receive can take must not wake a sleeper, who could do nothing about it. */
static int arm(void *impl)
{
	struct endpoint *endpoint = impl;
	uint32_t events = weft_ep_posted(endpoint->ep, NULL, NULL, 1) ? EPOLLIN : 0;

	return weft_loop_watch(weft_ep_loop(endpoint->ep), &endpoint->watch, events) ? -FI_EAGAIN :
										       0;
}

static void getname(void *impl, union weft_addr *name)
{
	*name = ((struct endpoint *)impl)->name;
}

static void close_endpoint(void *impl)
{
	struct endpoint *endpoint = impl;

	weft_loop_close_watch(weft_ep_loop(endpoint->ep), &endpoint->watch);
	free(endpoint);
}

static const struct weft_ep_ops ops = {
	.size = sizeof(ops),
	.send = send_datagram,
	.getname = getname,
	.progress = progress,
	.close = close_endpoint,
	.arm = arm,
};

static int open_endpoint(struct weft_ep *ep)
{
	struct endpoint *endpoint = calloc(1, sizeof(*endpoint));
	struct name_socket own;
	int ret = 0;

	if (!endpoint)
		return -FI_ENOMEM;
	endpoint->ep = ep;
	weft_ep_wish(ep, &endpoint->name);
	name_choose(&endpoint->name);
	own = name_to_socket(&endpoint->name);
	endpoint->watch.fd = weft_socket(AF_UNIX, SOCK_DGRAM);
	if (endpoint->watch.fd < 0)
		ret = weft_log_errno(weft_ep_log(ep), "socket");
	else if (bind(endpoint->watch.fd, (struct sockaddr *)&own, sizeof(own)))
		ret = weft_log_errno(weft_ep_log(ep), "bind");
	if (ret)
		close_endpoint(endpoint);
	else
		weft_ep_attach(ep, &ops, endpoint);
	return ret;
}

static void describe(struct fi_info *info)
{
	weft_info_describe(info, MESSAGE_MAX);
}

static int offer(struct weft_query *query, struct fi_info **offers)
{
	return weft_local_offer(query, "unix", &name_format, describe, offers);
}

static const struct weft_provider provider = {
	.size = sizeof(provider),
	.name = "unix_dgram",
	.offer = offer,
	.addr_format = name_format_of,
	.endpoint = open_endpoint,
	.version = FI_VERSION(1, 0),
};

WEFT_PLUGIN(&provider)
