/* SPDX-License-Identifier: BSD-2-Clause */
/* What the engine offers. */
#include <limits.h>

#include "src/engine/engine.h"
#include "util/compat.h"

#define PLENTY 65536
#define ADDRESSED_CAPS \
	(FI_DIRECTED_RECV | FI_SOURCE | FI_SOURCE_ERR | FI_NAMED_RX_CTX | FI_SHARED_AV)
/* A channel keeps the order of all that it carries. */
#define ORDERS                                                                                     \
	(FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS | FI_ORDER_WAR | FI_ORDER_WAW | FI_ORDER_WAS | \
	 FI_ORDER_SAR | FI_ORDER_SAW | FI_ORDER_SAS | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW |        \
	 FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW |         \
	 FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)

static void describe_domain(struct fi_domain_attr *attr)
{
	*attr = (struct fi_domain_attr){
		.threading = FI_THREAD_SAFE,
		.control_progress = FI_PROGRESS_AUTO, /* Every control call finishes in place. */
		.data_progress = FI_PROGRESS_MANUAL,
		.resource_mgmt = FI_RM_ENABLED,
		.mr_key_size = sizeof(uint64_t),
		.cq_data_size = sizeof(uint64_t),
		.cq_cnt = PLENTY,
		.ep_cnt = PLENTY,
		.tx_ctx_cnt = PLENTY,
		.rx_ctx_cnt = PLENTY,
		.max_ep_tx_ctx = CONTEXTS_MAX,
		.max_ep_rx_ctx = CONTEXTS_MAX,
		.max_ep_stx_ctx = PLENTY,
		.max_ep_srx_ctx = PLENTY,
		.cntr_cnt = PLENTY,
		.mr_iov_limit = WEFT_IOV_MAX,
		.caps = FI_LOCAL_COMM | FI_REMOTE_COMM | FI_SHARED_AV,
		.max_err_data = WEFT_ERR_DATA_MAX,
		.mr_cnt = (size_t)1 << 24,
	};
	weft_domain_attr_tail(attr)->max_cntr_value = UINT64_MAX;
	weft_domain_attr_tail(attr)->max_err_cntr_value = UINT64_MAX;
}

void weft_engine_describe(struct fi_info *info)
{
	info->caps = WEFT_KINDS | WEFT_DIRECTIONS | FI_MULTI_RECV | FI_RMA_EVENT | FI_TRIGGER |
		     FI_FENCE | FI_LOCAL_COMM | FI_REMOTE_COMM | ADDRESSED_CAPS;
	*info->tx_attr = (struct fi_tx_attr){
		.op_flags = WEFT_TX_DEFAULTS,
		.msg_order = ORDERS,
		.inject_size = INJECT_MAX,
		.size = BACKLOG_MAX,
		.iov_limit = WEFT_IOV_MAX,
		.rma_iov_limit = WEFT_RANGES_MAX,
	};
	*info->rx_attr = (struct fi_rx_attr){
		.op_flags = WEFT_RX_DEFAULTS,
		.msg_order = ORDERS,
		.size = (size_t)1 << 24,
		.iov_limit = WEFT_IOV_MAX,
	};
	*info->ep_attr = (struct fi_ep_attr){
		.type = FI_EP_RDM,
		.protocol_version = WIRE_VERSION,
		.max_msg_size = SSIZE_MAX,
		.max_order_raw_size = SIZE_MAX,
		.max_order_war_size = SIZE_MAX,
		.max_order_waw_size = SIZE_MAX,
		.mem_tag_format = UINT64_C(0xaaaaaaaaaaaaaaaa),
		.tx_ctx_cnt = 1,
		.rx_ctx_cnt = 1,
	};
	describe_domain(info->domain_attr);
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
