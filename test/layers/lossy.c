/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * lossy: FI_EP_DGRAM on loopback's UDP, which mistreats what it sends. FI_LOSSY_DROP, _DOUBLE,
 * _DELAY, _REORDER and _DAMAGE are percentages, each drawn on its own from FI_LOSSY_SEED.
 * FI_LOSSY_SIZE is the longest datagram. It never reports a peer as unreachable.
 */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

#include <weft/datagram.h>
#include <weft/list.h>
#include <weft/net.h>
#include <weft/plugin.h>

#include "lossy.h"

#define DELAY_MAX (3 * WEFT_MSEC)
#define READS_PER_TURN 32

enum knob { DROP, DOUBLE, DELAY, REORDER, DAMAGE, SEED, SIZE, KNOBS };

#define PERCENTAGE(what)                                                        \
	{                                                                       \
		"FI_LOSSY_" #what, WEFT_SETTING_INT, 0, 0, 100, "A percentage." \
	}

static const struct weft_setting knobs[KNOBS] = {
	PERCENTAGE(DROP),
	PERCENTAGE(DOUBLE),
	PERCENTAGE(DELAY),
	PERCENTAGE(REORDER),
	PERCENTAGE(DAMAGE),
	{ "FI_LOSSY_SEED", WEFT_SETTING_INT, 1, 0, UINT32_MAX, "The seed." },
	{ "FI_LOSSY_SIZE", WEFT_SETTING_SIZE, LOSSY_SIZE_MAX, 1, LOSSY_SIZE_MAX, "In bytes." },
};

struct endpoint {
	struct weft_ep *ep;
	struct weft_watch watch;
	union weft_sockaddr name;
	uint64_t values[KNOBS], state;
	struct weft_list delayed, passed_over;
};

/* A datagram that goes when its timer fires, or if it is passed over, behind the next that goes. */
struct held {
	struct weft_list node;
	struct weft_timer timer;
	struct endpoint *endpoint;
	struct lossy_datagram datagram;
	uint8_t bytes[];
};

static uint64_t draw(struct endpoint *endpoint, uint64_t bound)
{
	endpoint->state = endpoint->state * UINT64_C(6364136223846793005) + 1;
	return (endpoint->state >> 33) % bound;
}

static bool strikes(struct endpoint *endpoint, enum knob fault)
{
	return endpoint->values[fault] && draw(endpoint, 100) < endpoint->values[fault];
}

/* What the kernel refuses is one more loss. */
static void transmit(struct endpoint *endpoint, const struct lossy_datagram *datagram)
{
	sendto(endpoint->watch.fd, datagram->bytes, datagram->len, 0, &datagram->to.any,
	       weft_sockaddr_len(&datagram->to));
}

static void release(struct weft_timer *timer)
{
	struct held *held = weft_container_of(timer, struct held, timer);

	transmit(held->endpoint, &held->datagram);
	weft_timer_stop(weft_ep_loop(held->endpoint->ep), timer);
	weft_list_unlink(&held->node);
	free(held);
}

static void release_all(struct weft_list *list)
{
	weft_list_for_each(node, list)
		release(&weft_container_of(node, struct held, node)->timer);
}

static void mistreat(struct endpoint *endpoint, const struct lossy_datagram *datagram)
{
	bool damage = datagram->len && strikes(endpoint, DAMAGE), delay = strikes(endpoint, DELAY);
	bool reorder = strikes(endpoint, REORDER);
	struct held *held = damage || delay || reorder ? malloc(sizeof(*held) + datagram->len) :
							 NULL;

	if (!held) {
		transmit(endpoint, datagram);
		release_all(&endpoint->passed_over);
		return;
	}
	*held = (struct held){ .timer.fire = release, .endpoint = endpoint, .datagram = *datagram };
	held->datagram.bytes = memcpy(held->bytes, datagram->bytes, datagram->len);
	if (damage && draw(endpoint, 4))
		held->bytes[draw(endpoint, datagram->len)] ^= (uint8_t)(1 << draw(endpoint, 8));
	else if (damage)
		held->datagram.len = draw(endpoint, datagram->len);
	weft_list_append(delay ? &endpoint->delayed : &endpoint->passed_over, &held->node);
	weft_timer_start(weft_ep_loop(endpoint->ep), &held->timer, draw(endpoint, DELAY_MAX));
	if (!delay && !reorder)
		release(&held->timer);
}

static int send_datagram(void *impl, const struct weft_op *op)
{
	struct weft_completion done = { { .op_context = op->context, .flags = op->flags },
					FI_ADDR_NOTAVAIL };
	struct lossy_datagram datagram = { .bytes = op->iov_count ? op->iov->iov_base : "",
					   .len = op->len };
	struct endpoint *endpoint = impl;
	int ret = weft_ep_peer(endpoint->ep, op->addr, &datagram.to.addr);

	if (ret)
		return ret;
	if ((!lossy_tap || lossy_tap(&datagram)) && !strikes(endpoint, DROP))
		for (int copies = 1 + strikes(endpoint, DOUBLE); copies; copies--)
			mistreat(endpoint, &datagram);
	weft_portal_complete(op->portal, &done, NULL);
	return 0;
}

static void progress(void *impl)
{
	struct endpoint *endpoint = impl;
	struct msghdr message = { 0 };
	ssize_t len;

	if (!weft_list_empty(&endpoint->delayed) || !weft_list_empty(&endpoint->passed_over))
		weft_ep_run_loop(endpoint->ep);
	for (int i = 0; i < READS_PER_TURN &&
			weft_ep_posted(endpoint->ep, &message.msg_iov, &message.msg_iovlen, 1) &&
			(len = recvmsg(endpoint->watch.fd, &message, MSG_TRUNC)) >= 0;
	     i++)
		weft_ep_received(endpoint->ep, (size_t)len, NULL);
}

static int arm(void *impl)
{
	struct endpoint *endpoint = impl;

	return weft_loop_watch(weft_ep_loop(endpoint->ep), &endpoint->watch, EPOLLIN);
}

static void getname(void *impl, union weft_addr *name)
{
	*name = ((struct endpoint *)impl)->name.addr;
}

/* What is held is on its way, and outlives its sender. */
static void close_endpoint(void *impl)
{
	struct endpoint *endpoint = impl;

	release_all(&endpoint->passed_over);
	release_all(&endpoint->delayed);
	weft_loop_close_watch(weft_ep_loop(endpoint->ep), &endpoint->watch);
	free(endpoint);
}

static const struct weft_ep_ops ops = { .size = sizeof(ops),
					.send = send_datagram,
					.getname = getname,
					.progress = progress,
					.close = close_endpoint,
					.arm = arm };

static int open_endpoint(struct weft_ep *ep)
{
	static atomic_uint opened; /* Each of a process's endpoints has a fate of its own. */
	struct endpoint *endpoint = calloc(1, sizeof(*endpoint));
	union weft_sockaddr *name;
	int fd, ret = 0;

	if (!endpoint)
		return -FI_ENOMEM;
	endpoint->ep = ep;
	weft_list_init(&endpoint->delayed);
	weft_list_init(&endpoint->passed_over);
	for (int i = 0; i < KNOBS && !ret; i++)
		ret = weft_setting_number(&knobs[i], &endpoint->values[i]);
	endpoint->state = (endpoint->values[SEED] << 32 | opened++) * UINT64_C(0x9e3779b97f4a7c15);
	name = &endpoint->name;
	weft_ep_wish(ep, &name->addr);
	fd = socket(name->any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	endpoint->watch.fd = fd;
	if (!ret &&
	    (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){ 8 << 20 }, sizeof(int)) ||
	     bind(fd, &name->any, weft_sockaddr_len(name)) ||
	     getsockname(fd, &name->any, &(socklen_t){ sizeof(*name) })))
		ret = weft_log_errno(weft_ep_log(ep), "opening a socket");
	if (ret)
		close_endpoint(endpoint);
	else
		weft_ep_attach(ep, &ops, endpoint);
	return ret;
}

static void describe(struct fi_info *info)
{
	uint64_t size;

	weft_setting_number(&knobs[SIZE], &size);
	weft_info_describe(info, size);
	info->caps &= ~(FI_SOURCE | FI_SOURCE_ERR);
	info->tx_attr->iov_limit = 1;
}

static int offer(struct weft_query *query, struct fi_info **offers)
{
	struct weft_query local = { .node = "127.0.0.1", .service = "0", .flags = FI_SOURCE };
	bool named = query->node || query->src || query->dest;

	return weft_net_offer(named ? query : &local, &(struct weft_setting){ .name = "" },
			      describe, offers);
}

static const struct weft_provider provider = { .size = sizeof(provider),
					       .name = "lossy",
					       .offer = offer,
					       .addr_format = weft_sockaddr_format,
					       .endpoint = open_endpoint,
					       .version = FI_VERSION(1, 0) };

WEFT_PLUGIN(&provider)
