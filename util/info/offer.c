/* SPDX-License-Identifier: BSD-2-Clause */
/* Making a provider's offers, and checking those that it has made. */
#include <weft/ep.h>

#include "util/info/info.h"

#define SHARED_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM | FI_SHARED_AV | FI_AV_USER_ID)

static void describe_domain(struct fi_domain_attr *attr)
{
	*attr = (struct fi_domain_attr){
		.threading = FI_THREAD_SAFE,
		.control_progress = FI_PROGRESS_AUTO, /* Every control call finishes in place. */
		.data_progress = FI_PROGRESS_MANUAL,
		.resource_mgmt = FI_RM_ENABLED,
		.mr_key_size = sizeof(uint64_t),
		.cq_cnt = WEFT_PLENTY,
		.ep_cnt = WEFT_PLENTY,
		.tx_ctx_cnt = WEFT_PLENTY,
		.rx_ctx_cnt = WEFT_PLENTY,
		.max_ep_tx_ctx = 1,
		.max_ep_rx_ctx = 1,
		.cntr_cnt = WEFT_PLENTY,
		.mr_iov_limit = WEFT_IOV_MAX,
		.caps = SHARED_CAPS,
		.max_err_data = WEFT_ERR_DATA_MAX,
		.mr_cnt = (size_t)1 << 24,
	};
	weft_domain_attr_tail(attr)->max_cntr_value = UINT64_MAX;
	weft_domain_attr_tail(attr)->max_err_cntr_value = UINT64_MAX;
}

void weft_info_describe(struct fi_info *info, size_t max_msg_size)
{
	info->caps = FI_MSG | FI_SEND | FI_RECV | FI_SOURCE | FI_SOURCE_ERR | SHARED_CAPS;
	*info->tx_attr = (struct fi_tx_attr){
		.op_flags = FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE,
		.inject_size = max_msg_size,
		.size = WEFT_PLENTY,
		.iov_limit = WEFT_IOV_MAX,
	};
	*info->rx_attr = (struct fi_rx_attr){
		.op_flags = FI_COMPLETION,
		.size = (size_t)1 << 24,
		.iov_limit = WEFT_IOV_MAX,
	};
	*info->ep_attr = (struct fi_ep_attr){
		.type = FI_EP_DGRAM,
		.max_msg_size = max_msg_size,
		.tx_ctx_cnt = 1,
		.rx_ctx_cnt = 1,
	};
	describe_domain(info->domain_attr);
}

int weft_local_offer(struct weft_query *query, const char *name,
		     const struct weft_addr_format *format, void (*describe)(struct fi_info *info),
		     struct fi_info **offers)
{
	const void *src = query->src, *dest = query->dest;
	union weft_addr named = { 0 };
	int ret = weft_query_check_addresses(query, format);

	if (ret)
		return ret;
	if (query->node || query->service) {
		ret = format->resolve ? format->resolve(query, &named) :
					weft_query_decline(query, "its addresses have no names");
		if (!ret)
			*(query->flags & FI_SOURCE ? &src : &dest) = &named;
		else if (query->service && strcmp(query->service, "0") != 0)
			return ret;
	}
	*offers = weft_info_alloc();
	if (!*offers)
		return -FI_ENOMEM;
	describe(*offers);
	(*offers)->caps &= ~FI_REMOTE_COMM;
	(*offers)->domain_attr->caps &= ~FI_REMOTE_COMM;
	return weft_info_locate(*offers, name, name, src, dest, format->len);
}

const char *weft_offer_fault(const struct weft_provider *provider, const struct fi_info *offer)
{
	const struct weft_addr_format *format = provider->addr_format(offer);
	const struct weft_domain_ops *device = provider->domain;

	if (!offer->fabric_attr->name || !offer->domain_attr->name)
		return "it has no fabric or domain name";
	if (!format || format->size < WEFT_SIZE_THROUGH(struct weft_addr_format, resolve) ||
	    !format->normalize || !format->print)
		return "its address format lacks its size, normalize or print";
	if (!format->len || format->len > WEFT_ADDR_MAX)
		return "its addresses are empty, or longer than WEFT_ADDR_MAX";
	if (weft_max(offer->tx_attr->iov_limit, offer->rx_attr->iov_limit) > WEFT_IOV_MAX ||
	    offer->tx_attr->rma_iov_limit > WEFT_RANGES_MAX)
		return "its lists are longer than WEFT_IOV_MAX or WEFT_RANGES_MAX";
	if (device && (device->size < WEFT_SIZE_THROUGH(struct weft_domain_ops, atomic_count) ||
		       !device->open || !device->close || !device->open_region ||
		       !device->close_region || offer->domain_attr->mr_iov_limit > 1))
		return "its weft_domain_ops lacks its size or an operation, or mr_iov_limit is not 1";
	return NULL;
}

struct weft_offered weft_offered_by(const struct fi_info *offer)
{
	return (struct weft_offered){
		.caps = offer->caps,
		.tx_refused = (WEFT_COMPLETION_LEVELS & ~offer->tx_attr->op_flags) |
			      ((FI_FENCE | FI_MULTICAST) & ~offer->caps) |
			      (offer->domain_attr->cq_data_size ? 0 : FI_REMOTE_CQ_DATA),
		.rx_refused = FI_MULTI_RECV & ~offer->caps,
	};
}
