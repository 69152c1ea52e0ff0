/* SPDX-License-Identifier: BSD-2-Clause */
/* The tcp provider: the engine, held to the tcp link, with plain socket addresses. */
#include "prov/tcp/tcp.h"

/* Programs select tcp by this protocol number. The bytes on the wire are Weft's own. */
static void describe(struct fi_info *info)
{
	weft_engine_describe(info);
	info->ep_attr->protocol = FI_PROTO_XNET;
}

static int offer(struct weft_query *query, struct fi_info **offers)
{
	uint64_t low, high;
	int ret = tcp_port_range(&low, &high);

	return ret ? ret : weft_net_offer(query, &weft_tcp_iface, describe, offers);
}

static const struct weft_setting *const settings[] = { &weft_tcp_iface, &weft_tcp_port_low,
						       &weft_tcp_port_high, NULL };

extern const struct weft_provider weft_tcp_provider;
const struct weft_provider weft_tcp_provider = {
	.size = sizeof(struct weft_provider),
	.name = "tcp",
	.settings = settings,
	.link = &weft_tcp_link,
	.offer = offer,
	.addr_format = weft_sockaddr_format,
	.endpoint = weft_engine_endpoint,
};
