/* SPDX-License-Identifier: BSD-2-Clause */
/* What the engine offers. */
#include <limits.h>

#include "src/engine/engine.h"

#define AUTH_KEY_MAX 4096
#define ADDRESSED_CAPS                                                                   \
	(FI_DIRECTED_RECV | FI_SOURCE | FI_SOURCE_ERR | FI_NAMED_RX_CTX | FI_SHARED_AV | \
	 FI_AV_USER_ID)
/* A channel keeps the order of all that it carries. */
#define ORDERS                                                                                     \
	(FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS | FI_ORDER_WAR | FI_ORDER_WAW | FI_ORDER_WAS | \
	 FI_ORDER_SAR | FI_ORDER_SAW | FI_ORDER_SAS | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW |        \
	 FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW |         \
	 FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)

void weft_engine_describe(struct fi_info *info)
{
	weft_info_describe(info, SSIZE_MAX);
	info->caps |= WEFT_KINDS | WEFT_DIRECTIONS | FI_MULTI_RECV | FI_RMA_EVENT | FI_TRIGGER |
		      FI_FENCE | ADDRESSED_CAPS;
	info->tx_attr->op_flags = WEFT_TX_DEFAULTS;
	info->tx_attr->msg_order = ORDERS;
	info->tx_attr->inject_size = INJECT_MAX;
	info->tx_attr->size = info->rx_attr->size;
	info->tx_attr->rma_iov_limit = WEFT_RANGES_MAX;
	info->rx_attr->op_flags = WEFT_RX_DEFAULTS;
	info->rx_attr->msg_order = ORDERS;
	info->ep_attr->type = FI_EP_RDM;
	info->ep_attr->protocol_version = WIRE_VERSION;
	info->ep_attr->max_order_raw_size = SIZE_MAX;
	info->ep_attr->max_order_war_size = SIZE_MAX;
	info->ep_attr->max_order_waw_size = SIZE_MAX;
	info->ep_attr->mem_tag_format = UINT64_C(0xaaaaaaaaaaaaaaaa);
	info->ep_attr->auth_key_size = AUTH_KEY_MAX;
	info->domain_attr->auth_key_size = AUTH_KEY_MAX;
	info->domain_attr->cq_data_size = sizeof(uint64_t);
	info->domain_attr->max_ep_tx_ctx = RX_CONTEXTS_MAX;
	info->domain_attr->max_ep_rx_ctx = RX_CONTEXTS_MAX;
	info->domain_attr->max_ep_stx_ctx = WEFT_PLENTY;
	info->domain_attr->max_ep_srx_ctx = WEFT_PLENTY;
}

void weft_engine_describe_connected(struct fi_info *info)
{
	weft_engine_describe(info);
	info->caps &= ~ADDRESSED_CAPS;
	info->ep_attr->type = FI_EP_MSG;
	info->domain_attr->caps &= ~ADDRESSED_CAPS;
	info->domain_attr->control_progress = FI_PROGRESS_MANUAL;
	info->domain_attr->max_ep_tx_ctx = 1;
	info->domain_attr->max_ep_rx_ctx = 1;
}
