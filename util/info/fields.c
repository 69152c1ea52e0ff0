/* SPDX-License-Identifier: BSD-2-Clause */
#include <string.h>

#include "util/info/compat.h"
#include "util/info/names.h"

#define INFO(member, type, rule) WEFT_FIELD(struct fi_info, member, type, rule)
#define TX(member, type, rule) WEFT_FIELD(struct fi_tx_attr, member, type, rule)
#define RX(member, type, rule) WEFT_FIELD(struct fi_rx_attr, member, type, rule)
#define EP(member, type, rule) WEFT_FIELD(struct fi_ep_attr, member, type, rule)
#define DOMAIN(member, type, rule) WEFT_FIELD(struct fi_domain_attr, member, type, rule)
#define TAIL(member, type, rule) WEFT_FIELD(struct weft_domain_attr_tail, member, type, rule)
#define LIMIT(kind, member) kind(member, WEFT_TYPE_DECIMAL, AT_MOST)

const struct weft_field weft_info_fields[] = {
	INFO(caps, FI_TYPE_CAPS, SUBSET),
	INFO(mode, FI_TYPE_MODE, FREE),
	INFO(addr_format, FI_TYPE_ADDR_FORMAT, FREE),
	INFO(src_addrlen, WEFT_TYPE_DECIMAL, FREE),
	INFO(dest_addrlen, WEFT_TYPE_DECIMAL, FREE),
	{ 0 },
};

const struct weft_field weft_tx_fields[] = {
	TX(caps, FI_TYPE_CAPS, FREE),
	TX(mode, FI_TYPE_MODE, FREE),
	TX(op_flags, FI_TYPE_OP_FLAGS, SUBSET),
	TX(msg_order, FI_TYPE_MSG_ORDER, SUBSET),
	TX(comp_order, WEFT_TYPE_COMP_ORDER, SUBSET),
	LIMIT(TX, inject_size),
	LIMIT(TX, size),
	LIMIT(TX, iov_limit),
	LIMIT(TX, rma_iov_limit),
	TX(tclass, WEFT_TYPE_HEX, FREE),
	{ 0 },
};

const struct weft_field weft_rx_fields[] = {
	RX(caps, FI_TYPE_CAPS, FREE),
	RX(mode, FI_TYPE_MODE, FREE),
	RX(op_flags, FI_TYPE_OP_FLAGS, FREE),
	RX(msg_order, FI_TYPE_MSG_ORDER, SUBSET),
	RX(comp_order, WEFT_TYPE_COMP_ORDER, SUBSET),
	RX(total_buffered_recv, WEFT_TYPE_DECIMAL, FREE),
	LIMIT(RX, size),
	LIMIT(RX, iov_limit),
	{ 0 },
};

const struct weft_field weft_ep_fields[] = {
	EP(type, FI_TYPE_EP_TYPE, FREE),
	EP(protocol, FI_TYPE_PROTOCOL, EQUAL),
	LIMIT(EP, protocol_version),
	EP(max_msg_size, WEFT_TYPE_DECIMAL, FREE),
	EP(msg_prefix_size, WEFT_TYPE_DECIMAL, FREE),
	LIMIT(EP, max_order_raw_size),
	LIMIT(EP, max_order_war_size),
	LIMIT(EP, max_order_waw_size),
	EP(mem_tag_format, WEFT_TYPE_HEX, CHOSEN),
	EP(tx_ctx_cnt, WEFT_TYPE_DECIMAL, FREE),
	EP(rx_ctx_cnt, WEFT_TYPE_DECIMAL, FREE),
	LIMIT(EP, auth_key_size),
	{ 0 },
};

/* The counts of CQs and contexts are optimal ones, not limits, and any key fits a longer field. */
const struct weft_field weft_domain_fields[] = {
	DOMAIN(threading, FI_TYPE_THREADING, CHOSEN),
	DOMAIN(control_progress, FI_TYPE_PROGRESS, CHOSEN),
	DOMAIN(data_progress, FI_TYPE_PROGRESS, CHOSEN),
	DOMAIN(resource_mgmt, WEFT_TYPE_RESOURCE_MGMT, CHOSEN),
	DOMAIN(av_type, FI_TYPE_AV_TYPE, CHOSEN),
	DOMAIN(mr_mode, FI_TYPE_MR_MODE, FREE),
	DOMAIN(mr_key_size, WEFT_TYPE_DECIMAL, FREE),
	LIMIT(DOMAIN, cq_data_size),
	DOMAIN(cq_cnt, WEFT_TYPE_DECIMAL, FREE),
	LIMIT(DOMAIN, ep_cnt),
	DOMAIN(tx_ctx_cnt, WEFT_TYPE_DECIMAL, FREE),
	DOMAIN(rx_ctx_cnt, WEFT_TYPE_DECIMAL, FREE),
	LIMIT(DOMAIN, max_ep_tx_ctx),
	LIMIT(DOMAIN, max_ep_rx_ctx),
	LIMIT(DOMAIN, max_ep_stx_ctx),
	LIMIT(DOMAIN, max_ep_srx_ctx),
	LIMIT(DOMAIN, cntr_cnt),
	LIMIT(DOMAIN, mr_iov_limit),
	DOMAIN(caps, FI_TYPE_CAPS, SUBSET),
	DOMAIN(mode, FI_TYPE_MODE, FREE),
	LIMIT(DOMAIN, auth_key_size),
	LIMIT(DOMAIN, max_err_data),
	LIMIT(DOMAIN, mr_cnt),
	DOMAIN(tclass, WEFT_TYPE_HEX, FREE),
	{ 0 },
};

const struct weft_field weft_domain_tail_fields[] = {
	LIMIT(TAIL, max_ep_auth_key),
	LIMIT(TAIL, max_group_id),
	LIMIT(TAIL, max_cntr_value),
	LIMIT(TAIL, max_err_cntr_value),
	{ 0 },
};

uint64_t weft_field_get(const struct weft_field *field, const void *structure)
{
	const char *member = (const char *)structure + field->offset;
	uint32_t narrow;
	uint64_t wide;

	if (field->size == sizeof(wide)) {
		memcpy(&wide, member, sizeof(wide));
		return wide;
	}
	memcpy(&narrow, member, sizeof(narrow));
	return narrow;
}
