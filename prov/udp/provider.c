/* SPDX-License-Identifier: BSD-2-Clause */
/* The udp provider: FI_EP_DGRAM, on the util layer alone. */
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <weft/descriptor.h>

#include "prov/udp/udp.h"

#define PAYLOAD_MAX 65507
#define IPV4_HEADERS 28
#define IPV6_HEADERS 48
#define MTU_MIN 68

static void describe(struct fi_info *info)
{
	weft_info_describe(info, PAYLOAD_MAX);
	info->caps |= FI_MULTICAST;
	info->tx_attr->op_flags |= FI_MULTICAST;
	info->ep_attr->protocol = FI_PROTO_UDP;
}

/* A longer datagram would go in fragments, and be lost with any one of them. */
static int fit_to_mtu(struct fi_info *offer, int fd)
{
	size_t headers = offer->addr_format == FI_SOCKADDR_IN6 ? IPV6_HEADERS : IPV4_HEADERS;
	struct ifreq request = { 0 };

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", offer->domain_attr->name);
	if (ioctl(fd, SIOCGIFMTU, &request) && errno != ENODEV) /* ENODEV: it has just gone. */
		return -errno;
	if (request.ifr_mtu < MTU_MIN)
		request.ifr_mtu = MTU_MIN;
	offer->ep_attr->max_msg_size = weft_min((size_t)request.ifr_mtu - headers, PAYLOAD_MAX);
	offer->tx_attr->inject_size = offer->ep_attr->max_msg_size;
	return 0;
}

static int offer(struct weft_query *query, struct fi_info **offers)
{
	int ret = weft_net_offer(query, &weft_udp_iface, describe, offers), fd;

	if (ret)
		return ret;
	fd = weft_with_descriptors(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), -1);
	if (fd < 0)
		return -errno;
	for (struct fi_info *at = *offers; at && !ret; at = at->next)
		ret = fit_to_mtu(at, fd);
	close(fd);
	return ret;
}

static const struct weft_setting *const settings[] = { &weft_udp_iface, NULL };

extern const struct weft_provider weft_udp_provider;
const struct weft_provider weft_udp_provider = {
	.size = sizeof(struct weft_provider),
	.name = "udp",
	.settings = settings,
	.offer = offer,
	.addr_format = weft_sockaddr_format,
	.endpoint = udp_endpoint,
};
