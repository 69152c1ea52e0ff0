/* SPDX-License-Identifier: BSD-2-Clause */
/* The datagram endpoint: its offer, its operations, opening and closing. */
#include <stdlib.h>

#include "prov/verbs/datagram.h"

#define PROTOCOL_WEFT_UD (1U << 31 | 'U')

void verbs_datagram_describe(struct fi_info *info, const struct verbs_device *device)
{
	weft_info_describe(info, device->mtu - sizeof(struct datagram_head));
	info->ep_attr->protocol = PROTOCOL_WEFT_UD;
	info->domain_attr->mr_iov_limit = 1;
	info->domain_attr->mr_cnt = device->max_mr;
}

static void progress(void *impl)
{
	struct datagram *datagram = impl;

	weft_ep_pace_loop(datagram->ep, !datagram_poll(datagram));
	datagram_flush(datagram);
}

static int arm(void *impl)
{
	return datagram_queue_arm(impl);
}

static void getname(void *impl, union weft_addr *name)
{
	const union weft_sockaddr *own = &((struct datagram *)impl)->name;

	weft_addr_import(weft_sockaddr_format_of(own), name, own, sizeof(*own));
}

static int report_unreachable(void *impl, bool wanted)
{
	((struct datagram *)impl)->reports = wanted;
	return 0;
}

static void close_endpoint(void *impl)
{
	datagram_queue_close(impl);
	datagram_peers_close(impl);
	free(impl);
}

static const struct weft_ep_ops ops = {
	.size = sizeof(ops),
	.send = datagram_send,
	.getname = getname,
	.progress = progress,
	.close = close_endpoint,
	.arm = arm,
	.report_unreachable = report_unreachable,
};

int verbs_datagram_endpoint(struct weft_ep *ep)
{
	struct datagram *datagram = calloc(1, sizeof(*datagram));
	int ret;

	if (!datagram)
		return -FI_ENOMEM;
	datagram->ep = ep;
	datagram->domain = weft_ep_domain(ep);
	weft_list_init(&datagram->ready);
	ret = datagram_bind(datagram);
	if (ret || (ret = datagram_queue_open(datagram)) || (ret = datagram_listen(datagram)))
		close_endpoint(datagram);
	else
		weft_ep_attach(ep, &ops, datagram);
	return ret;
}
