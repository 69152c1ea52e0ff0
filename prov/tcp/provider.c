/* SPDX-License-Identifier: BSD-2-Clause */
/* The tcp provider: the engine, held to the tcp link, with plain socket addresses. */
#include "prov/tcp/tcp.h"

/* Programs select tcp by this protocol number. The bytes on the wire are Weft's own. */
static void describe(struct fi_info *info)
{
	weft_engine_describe(info);
	info->ep_attr->protocol = FI_PROTO_XNET;
}

static void describe_connected(struct fi_info *info)
{
	weft_engine_describe_connected(info);
	info->ep_attr->protocol = FI_PROTO_SOCK_TCP;
}

/* Each address is offered again for FI_EP_MSG, after all the others. */
static int add_connected(struct fi_info *offers)
{
	struct fi_info *last = offers, **end;

	while (last->next)
		last = last->next;
	end = &last->next;
	for (struct fi_info *at = offers; at && at != last->next;
	     at = at->next, end = &(*end)->next) {
		*end = weft_info_alloc();
		if (!*end)
			return -FI_ENOMEM;
		(*end)->addr_format = at->addr_format;
		describe_connected(*end);
		if (weft_info_locate(*end, at->fabric_attr->name, at->domain_attr->name,
				     at->src_addr, at->dest_addr, at->src_addrlen))
			return -FI_ENOMEM;
	}
	return 0;
}

static int offer(struct weft_query *query, struct fi_info **offers)
{
	uint64_t low, high;
	int ret = tcp_port_range(&low, &high);

	if (!ret)
		ret = weft_net_offer(query, &weft_tcp_iface, describe, offers);
	return ret ? ret : add_connected(*offers);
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
	.endpoint = weft_engine_endpoint_upgradable,
	.encrypts = true,
	.has_firewall_addr = true,
};
