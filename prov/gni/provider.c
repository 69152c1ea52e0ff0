/* SPDX-License-Identifier: BSD-2-Clause */
/* The gni provider: the engine, held to the gni link. */
#include <arpa/inet.h>
#include <stdio.h>

#include "prov/gni/gni.h"

#define SCHEME "fi_gni://"

static const char *normalize(union weft_addr *addr)
{
	const struct gni_addr *gni = (const struct gni_addr *)addr;

	if (gni->mark != GNI_ADDR_MARK || !gni->id || gni->id > GNI_ID_MAX)
		return "it is not a gni address";
	return gni->version == GNI_PROTOCOL ? NULL : "it is from another version of Weft";
}

static void print(const union weft_addr *addr, char *text)
{
	const struct gni_addr *gni = (const struct gni_addr *)addr;

	snprintf(text, WEFT_ADDR_TEXT_MAX, SCHEME "%u:%u", gni->nic, gni->id);
}

/* Read a decimal that ends in @stop. Return what follows that, or NULL. */
static const char *read_number(const char *text, char stop, uint32_t *value)
{
	size_t digits = strspn(text, "0123456789");
	unsigned long long number = strtoull(text, NULL, 10);

	*value = (uint32_t)number;
	return digits && text[digits] == stop && number <= UINT32_MAX ? text + digits + 1 : NULL;
}

static bool is_this_host(const char *node)
{
	struct in_addr ip;

	return !node || !strcmp(node, "localhost") ||
	       (inet_pton(AF_INET, node, &ip) == 1 && ntohl(ip.s_addr) >> 24 == IN_LOOPBACKNET);
}

static int resolve(struct weft_query *query, union weft_addr *addr)
{
	struct gni_addr *gni = (struct gni_addr *)addr;
	const char *node = query->node, *id = query->service;
	uint32_t cpu;

	*gni = (struct gni_addr){ GNI_ADDR_MARK, GNI_PROTOCOL, 0, 0 };
	if (is_this_host(node)) {
		GNI_CdmGetNicAddress(GNI_DEVICE, &gni->nic, &cpu);
	} else {
		const char *rest =
			strncmp(node, SCHEME, strlen(SCHEME)) != 0 ?
				NULL :
				read_number(node + strlen(SCHEME), id ? '\0' : ':', &gni->nic);

		id = id && rest ? id : rest;
	}
	if (!id || !read_number(id, '\0', &gni->id) || normalize(addr))
		return weft_query_decline(query,
					  "a gni address is " SCHEME "NIC:ID, or has its ID as the "
					  "service. An ID is from 1 to %d",
					  GNI_ID_MAX);
	return 0;
}

static const struct weft_addr_format format = {
	.size = sizeof(format),
	.len = sizeof(struct gni_addr),
	.normalize = normalize,
	.print = print,
	.resolve = resolve,
};

static const struct weft_addr_format *addr_format(const struct fi_info *info)
{
	return &format;
}

/* The NIC keeps no order among posts, or between them and messages. */
static void describe(struct fi_info *info)
{
	weft_engine_describe(info);
	info->tx_attr->msg_order = info->rx_attr->msg_order = FI_ORDER_SAS;
	info->tx_attr->rma_iov_limit = 1;
	info->ep_attr->protocol = FI_PROTO_GNI;
	info->ep_attr->max_order_raw_size = 0;
	info->ep_attr->max_order_war_size = 0;
	info->ep_attr->max_order_waw_size = 0;
	info->domain_attr->mr_iov_limit = 1;
}

/* The NIC reaches a region by itself only if the key is ours. The second offer is for the rest. */
static int offer(struct weft_query *query, struct fi_info **offers)
{
	static const int mr_modes[] = { FI_MR_PROV_KEY | FI_MR_ALLOCATED, 0 };
	const char *fault = gni_device_fault();

	if (fault)
		return weft_query_decline(query, "%s", fault);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(mr_modes); i++, offers = &(*offers)->next) {
		int ret = weft_local_offer(query, "gni", &format, describe, offers);

		if (ret)
			return ret;
		(*offers)->caps |= FI_REMOTE_COMM;
		(*offers)->domain_attr->caps |= FI_REMOTE_COMM;
		(*offers)->domain_attr->mr_mode = mr_modes[i];
	}
	return 0;
}

extern const struct weft_provider weft_gni_provider;
const struct weft_provider weft_gni_provider = {
	.size = sizeof(struct weft_provider),
	.name = "gni",
	.settings = gni_setting_list,
	.link = &gni_link,
	.offer = offer,
	.addr_format = addr_format,
	.endpoint = weft_engine_endpoint,
};
