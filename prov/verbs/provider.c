/* SPDX-License-Identifier: BSD-2-Clause */
/* The verbs provider: its offers. */
#include <stdlib.h>

#include <weft/descriptor.h>

#include "prov/verbs/datagram.h"
#include "prov/verbs/msg.h"

#define NOT_CONNECTED (FI_SOURCE | FI_SOURCE_ERR | FI_SHARED_AV | FI_AV_USER_ID)
#define STRICT_ORDER 0x1ff /* FI_ORDER_STRICT, which newer headers warn of. */
/* A write or a send may overtake an earlier read. */
#define ORDERS                                                                                     \
	(FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS | FI_ORDER_WAW | FI_ORDER_WAS | FI_ORDER_SAW | \
	 FI_ORDER_SAS | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAW)
#define ATOMIC_ORDERS (FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAW)

static const struct weft_setting verbs_iface = {
	.name = "FI_VERBS_IFACE",
	.help = "The interfaces to use, or with a leading ^ those to avoid. Unset: the best.",
};

static void describe_domain(struct fi_domain_attr *attr, const struct verbs_device *device)
{
	attr->caps &= ~NOT_CONNECTED;
	attr->control_progress = FI_PROGRESS_MANUAL;
	/* iWARP does not retry a message that finds no receive. */
	attr->resource_mgmt = device->is_iwarp ? FI_RM_DISABLED : FI_RM_ENABLED;
	attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	attr->mr_iov_limit = 1;
	attr->mr_key_size = sizeof(uint32_t);
	attr->mr_cnt = device->max_mr;
	attr->ep_cnt = attr->tx_ctx_cnt = attr->rx_ctx_cnt = device->max_qp;
	attr->max_ep_srx_ctx = device->max_srq ? device->max_qp : 0;
}

static void describe(struct fi_info *info, const struct verbs_device *device)
{
	weft_info_describe(info, device->max_msg_size);
	info->caps &= ~NOT_CONNECTED;
	info->caps |= FI_RMA | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_FENCE |
		      (device->has_atomics ? FI_ATOMIC : 0);
	info->tx_attr->op_flags |= device->is_siw ? 0 : FI_DELIVERY_COMPLETE;
	info->tx_attr->msg_order = ORDERS | (device->has_atomics ? ATOMIC_ORDERS : 0);
	info->tx_attr->comp_order = STRICT_ORDER;
	info->tx_attr->inject_size = device->inline_size;
	info->tx_attr->size = device->tx_depth;
	info->tx_attr->iov_limit = device->sges;
	info->tx_attr->rma_iov_limit = 1;
	info->rx_attr->msg_order = info->tx_attr->msg_order;
	info->rx_attr->comp_order = STRICT_ORDER;
	info->rx_attr->size = device->rx_depth;
	info->rx_attr->iov_limit = device->sges;
	info->ep_attr->type = FI_EP_MSG;
	info->ep_attr->protocol = device->is_iwarp ? FI_PROTO_IWARP : FI_PROTO_RDMA_CM_IB_RC;
	info->ep_attr->protocol_version = 1;
	info->ep_attr->max_order_raw_size = device->max_msg_size;
	info->ep_attr->max_order_waw_size = device->max_msg_size;
	describe_domain(info->domain_attr, device);
}

static void describe_with_data(struct fi_info *info, const struct verbs_device *device)
{
	describe(info, device);
	info->mode = info->rx_attr->mode = FI_RX_CQ_DATA;
	info->domain_attr->cq_data_size = sizeof(uint32_t);
}

static int add_offer(struct fi_info ***end, const struct fi_info *place,
		     const struct verbs_device *device,
		     void (*fill)(struct fi_info *info, const struct verbs_device *device))
{
	struct fi_info *info = **end = weft_info_alloc();

	if (!info)
		return -FI_ENOMEM;
	*end = &info->next;
	fill(info, device);
	info->addr_format = place->addr_format;
	return weft_info_locate(info, place->fabric_attr->name, device->name, place->src_addr,
				place->dest_addr, place->src_addrlen);
}

/* CQ data uses up a receive, so those who do not allow for that get an offer without it. */
static int offer_at(struct weft_query *query, const struct fi_info *place, struct fi_info ***end)
{
	const char *iface = place->domain_attr->name;
	const struct verbs_device *device = NULL;
	union weft_sockaddr sa = { 0 };
	int ret;

	memcpy(&sa, place->src_addr, place->src_addrlen);
	ret = verbs_device_find(iface, &sa, &device);
	if (ret == -FI_ENETDOWN && device)
		weft_query_decline(query, "port %u of %s is down", device->port, device->name);
	else if (ret && ret != -FI_ENODEV)
		weft_query_decline(query, "the device of %s cannot be used: %s", iface,
				   weft_strerror(ret));
	if (ret)
		return 0;
	ret = device->is_iwarp ? 0 : add_offer(end, place, device, describe_with_data);
	ret = ret ? ret : add_offer(end, place, device, describe);
	return ret || device->is_iwarp ? ret :
					 add_offer(end, place, device, verbs_datagram_describe);
}

/* An interface whose port is down is often down itself, and so was never looked at. */
static int explain_none(struct weft_query *query, struct ibv_device **devices, bool any_iface)
{
	for (; *devices; devices++) {
		struct ibv_context *context =
			weft_with_descriptors(ibv_open_device(*devices), NULL);
		struct ibv_device_attr attr = { 0 };
		bool up = false;

		if (!context)
			return weft_query_decline(query, "%s cannot be opened: %s",
						  ibv_get_device_name(*devices),
						  weft_strerror(errno));
		ibv_query_device(context, &attr);
		for (uint8_t port = attr.phys_port_cnt; port && !up; port--)
			up = verbs_port_is_up(context, port);
		ibv_close_device(context);
		if (up)
			break;
		if (!devices[1])
			return weft_query_decline(query, "every RDMA port is down, as on %s",
						  ibv_get_device_name(*devices));
	}
	if (any_iface && !query->why[0])
		weft_query_decline(query,
				   "no interface that suits the addresses and %s "
				   "belongs to an RDMA device",
				   verbs_iface.name);
	return -FI_ENODATA;
}

static void describe_nothing(struct fi_info *info)
{
}

/* Tell whether the setting alone has chosen the interfaces, by listing those that it wants. */
static bool names_interfaces(const struct weft_query *query)
{
	return !weft_words_allow(weft_setting_text(&verbs_iface), "?") && !query->node &&
	       !query->service && !query->src && !query->dest;
}

static int offer(struct weft_query *query, struct fi_info **offers)
{
	struct ibv_device **devices = weft_with_descriptors(ibv_get_device_list(NULL), NULL);
	struct fi_info *places = NULL, **end = offers;
	int ret;

	if (!devices || !*devices) {
		if (devices)
			ibv_free_device_list(devices);
		return weft_query_decline(query, "this host has no RDMA device");
	}
	ret = weft_net_offer(query, &verbs_iface, describe_nothing, &places);
	for (struct fi_info *place = places; place && !ret; place = place->next)
		ret = offer_at(query, place, &end);
	if (!*offers && (!ret || ret == -FI_ENODATA))
		ret = explain_none(query, devices, places);
	if (ret == -FI_ENODATA && places && names_interfaces(query))
		ret = weft_setting_reject(
			&verbs_iface, "interfaces of an RDMA device that is up (%s)", query->why);
	weft_info_free(places);
	ibv_free_device_list(devices);
	return ret;
}

static int endpoint(struct weft_ep *ep)
{
	if (weft_ep_kind(ep) == WEFT_EP_ADDRESSED)
		return verbs_datagram_endpoint(ep);
	return weft_ep_kind(ep) == WEFT_EP_PASSIVE ? verbs_passive_open(ep) : verbs_hub_open(ep);
}

static const struct weft_setting *const settings[] = { &verbs_iface, &verbs_timeout, NULL };

extern const struct weft_provider weft_verbs_provider;
const struct weft_provider weft_verbs_provider = {
	.size = sizeof(struct weft_provider),
	.name = VERBS_NAME,
	.settings = settings,
	.offer = offer,
	.addr_format = weft_sockaddr_format,
	.endpoint = endpoint,
	.domain = &verbs_domain_ops,
};
