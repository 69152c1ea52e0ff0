/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_tostr(). The layout is the one that scripts parse in the output of fi_info -v. */
#include <string.h>

#include "src/core/registry.h"
#include "util/info/names.h"

#define SHOWN(structure, member, type) WEFT_FIELD(struct structure, member, type, FREE)

static const struct weft_field fabric_fields[] = {
	SHOWN(fi_fabric_attr, prov_version, FI_TYPE_VERSION),
	SHOWN(fi_fabric_attr, api_version, FI_TYPE_VERSION),
	{ 0 },
};

static const struct weft_field av_fields[] = {
	SHOWN(fi_av_attr, type, FI_TYPE_AV_TYPE),
	SHOWN(fi_av_attr, rx_ctx_bits, WEFT_TYPE_DECIMAL),
	SHOWN(fi_av_attr, count, WEFT_TYPE_DECIMAL),
	SHOWN(fi_av_attr, ep_per_node, WEFT_TYPE_DECIMAL),
	SHOWN(fi_av_attr, flags, WEFT_TYPE_HEX),
	{ 0 },
};

static const struct weft_field cq_fields[] = {
	SHOWN(fi_cq_attr, size, WEFT_TYPE_DECIMAL),
	SHOWN(fi_cq_attr, flags, FI_TYPE_OP_FLAGS),
	SHOWN(fi_cq_attr, format, FI_TYPE_CQ_FORMAT),
	SHOWN(fi_cq_attr, wait_obj, WEFT_TYPE_WAIT_OBJ),
	SHOWN(fi_cq_attr, signaling_vector, WEFT_TYPE_DECIMAL),
	SHOWN(fi_cq_attr, wait_cond, WEFT_TYPE_CQ_WAIT_COND),
	{ 0 },
};

static const struct weft_field mr_fields[] = {
	SHOWN(fi_mr_attr, iov_count, WEFT_TYPE_DECIMAL),
	SHOWN(fi_mr_attr, access, FI_TYPE_CQ_EVENT_FLAGS),
	SHOWN(fi_mr_attr, offset, WEFT_TYPE_HEX),
	SHOWN(fi_mr_attr, requested_key, WEFT_TYPE_HEX),
	SHOWN(fi_mr_attr, auth_key_size, WEFT_TYPE_DECIMAL),
	SHOWN(fi_mr_attr, iface, FI_TYPE_HMEM_IFACE),
	{ 0 },
};

static const struct weft_field cntr_fields[] = {
	SHOWN(fi_cntr_attr, events, WEFT_TYPE_CNTR_EVENTS),
	SHOWN(fi_cntr_attr, wait_obj, WEFT_TYPE_WAIT_OBJ),
	SHOWN(fi_cntr_attr, flags, WEFT_TYPE_HEX),
	{ 0 },
};

static const struct weft_field error_fields[] = {
	SHOWN(fi_cq_err_entry, op_context, WEFT_TYPE_HEX),
	SHOWN(fi_cq_err_entry, flags, FI_TYPE_CQ_EVENT_FLAGS),
	SHOWN(fi_cq_err_entry, len, WEFT_TYPE_DECIMAL),
	SHOWN(fi_cq_err_entry, buf, WEFT_TYPE_HEX),
	SHOWN(fi_cq_err_entry, data, WEFT_TYPE_DECIMAL),
	SHOWN(fi_cq_err_entry, tag, WEFT_TYPE_HEX),
	SHOWN(fi_cq_err_entry, olen, WEFT_TYPE_DECIMAL),
	SHOWN(fi_cq_err_entry, err, WEFT_TYPE_DECIMAL),
	SHOWN(fi_cq_err_entry, prov_errno, WEFT_TYPE_DECIMAL),
	SHOWN(fi_cq_err_entry, err_data_size, WEFT_TYPE_DECIMAL),
	{ 0 },
};

/*
 * fi_tostr() has one symbol version, so nothing gives the size of its argument. Only the members
 * that API 1.17 has are read.
 */
static const struct {
	const char *title;
	const struct weft_field *fields;
} structures[WEFT_TYPE_COUNT] = {
	[FI_TYPE_TX_ATTR] = { "fi_tx_attr", weft_tx_fields },
	[FI_TYPE_RX_ATTR] = { "fi_rx_attr", weft_rx_fields },
	[FI_TYPE_EP_ATTR] = { "fi_ep_attr", weft_ep_fields },
	[FI_TYPE_DOMAIN_ATTR] = { "fi_domain_attr", weft_domain_fields },
	[FI_TYPE_FABRIC_ATTR] = { "fi_fabric_attr", fabric_fields },
	[WEFT_TYPE_AV_ATTR] = { "fi_av_attr", av_fields },
	[WEFT_TYPE_CQ_ATTR] = { "fi_cq_attr", cq_fields },
	[WEFT_TYPE_MR_ATTR] = { "fi_mr_attr", mr_fields },
	[WEFT_TYPE_CNTR_ATTR] = { "fi_cntr_attr", cntr_fields },
	[WEFT_TYPE_CQ_ERR_ENTRY] = { "fi_cq_err_entry", error_fields },
};

static void add_label(struct weft_text *text, int depth, const char *label)
{
	weft_text_add(text, "%*s%s:", 4 * depth, "", label);
}

static void add_string(struct weft_text *text, int depth, const char *label, const char *value)
{
	add_label(text, depth, label);
	weft_text_add(text, " %s\n", value ? value : "(null)");
}

static void add_fields(struct weft_text *text, int depth, const struct weft_field *field,
		       const void *data)
{
	for (; field->name; field++) {
		uint64_t value = weft_field_get(field, data);

		add_label(text, depth, field->name);
		if (field->type == WEFT_TYPE_DECIMAL && field->size == sizeof(int))
			weft_text_add(text, " %d\n", (int)value);
		else
			weft_text_add(text, weft_name_is_flags(field->type) ? " [ %s ]\n" : " %s\n",
				      weft_name(field->type, value));
	}
}

static void add_structure(struct weft_text *text, int depth, int type, const void *data)
{
	const struct fi_domain_attr *domain = data;
	const struct fi_fabric_attr *fabric = data;

	add_label(text, depth++, structures[type].title);
	weft_text_add(text, data ? "\n" : " (null)\n");
	if (!data)
		return;
	if (type == FI_TYPE_DOMAIN_ATTR) {
		add_string(text, depth, "domain",
			   weft_name(WEFT_TYPE_HEX, (uintptr_t)domain->domain));
		add_string(text, depth, "name", domain->name);
	} else if (type == FI_TYPE_FABRIC_ATTR) {
		add_string(text, depth, "name", fabric->name);
		add_string(text, depth, "prov_name", fabric->prov_name);
	} else if (type == WEFT_TYPE_AV_ATTR) {
		add_string(text, depth, "name", ((const struct fi_av_attr *)data)->name);
	}
	add_fields(text, depth, structures[type].fields, data);
}

/* Every format begins with a mark of its own, so the first one that accepts the bytes is right. */
static void add_address(struct weft_text *text, const char *label, const struct fi_info *info,
			const void *bytes, size_t len)
{
	char buf[WEFT_ADDR_TEXT_MAX];
	struct weft_text raw = weft_text_start(buf, sizeof(buf));
	union weft_addr addr;

	if (bytes && info->addr_format == FI_ADDR_STR)
		weft_text_add(&raw, "%.*s", (int)weft_min(len, sizeof(buf)), (const char *)bytes);
	for (const struct weft_provider *const *at = weft_builtins; *at && bytes && !*buf; at++)
		if (!weft_addr_import((*at)->addr_format(info), &addr, bytes, len))
			(*at)->addr_format(info)->print(&addr, buf);
	if (bytes && !*buf)
		for (size_t i = 0; i < weft_min(len, sizeof(buf)); i++)
			weft_text_add(&raw, "%02x", ((const uint8_t *)bytes)[i]);
	add_string(text, 1, label, bytes ? buf : NULL);
}

static void add_fid(struct weft_text *text, const struct fid *fid)
{
	if (FI_CHECK_OP(fid->ops, struct fi_ops, tostr)) {
		fid->ops->tostr(fid, text->buf + text->used, text->size - text->used);
		text->used = strnlen(text->buf, text->size - 1);
	} else {
		weft_text_add(text, "%s: %p\n", weft_name(WEFT_TYPE_CLASS, fid->fclass),
			      (const void *)fid);
	}
}

static void add_info(struct weft_text *text, const struct fi_info *info)
{
	weft_text_add(text, "fi_info:\n");
	add_fields(text, 1, weft_info_fields, info);
	add_address(text, "src_addr", info, info->src_addr, info->src_addrlen);
	add_address(text, "dest_addr", info, info->dest_addr, info->dest_addrlen);
	weft_text_add(text, "    handle: %p\n", (void *)info->handle);
	add_structure(text, 1, FI_TYPE_TX_ATTR, info->tx_attr);
	add_structure(text, 1, FI_TYPE_RX_ATTR, info->rx_attr);
	add_structure(text, 1, FI_TYPE_EP_ATTR, info->ep_attr);
	add_structure(text, 1, FI_TYPE_DOMAIN_ATTR, info->domain_attr);
	add_structure(text, 1, FI_TYPE_FABRIC_ATTR, info->fabric_attr);
	if (info->nic)
		add_fid(text, &info->nic->fid);
	else
		weft_text_add(text, "    nic: (nil)\n");
}

char *weft_core_tostr(char *buf, size_t len, const void *data, int type)
{
	struct weft_text text;

	if (!buf || !len || (!data && type != FI_TYPE_VERSION))
		return NULL;
	text = weft_text_start(buf, len);
	if (type < 0 || type > WEFT_TYPE_WAIT_OBJ)
		weft_text_add(&text, "Unknown type");
	else if (type == FI_TYPE_VERSION)
		weft_text_add(&text, "%s (Weft %s)", weft_name(type, WEFT_API_VERSION),
			      PACKAGE_VERSION);
	else if (type == FI_TYPE_INFO)
		add_info(&text, data);
	else if (type == FI_TYPE_FID)
		add_fid(&text, data);
	else if (structures[type].title)
		add_structure(&text, 0, type, data);
	else if (weft_name_is_flags(type) && type != FI_TYPE_MR_MODE)
		weft_name_add(&text, type, *(const uint64_t *)data);
	else
		weft_name_add(&text, type, *(const uint32_t *)data);
	return buf;
}
