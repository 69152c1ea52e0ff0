/* SPDX-License-Identifier: BSD-2-Clause */
/* Allocating, copying and freeing fi_info. Callers swap members, so each member is one malloc. */
#include <stdlib.h>
#include <string.h>

#include "util/info/info.h"

struct layout {
	size_t info, tx, ep, domain, fabric;
};

static struct layout layout_of(enum weft_abi abi)
{
	struct layout sizes = {
		.info = abi < WEFT_ABI_1_2 ? offsetof(struct fi_info, nic) : sizeof(struct fi_info),
		.tx = abi < WEFT_ABI_1_3 ? offsetof(struct fi_tx_attr, tclass) :
					   sizeof(struct fi_tx_attr),
		.ep = sizeof(struct fi_ep_attr),
		.domain = WEFT_DOMAIN_ATTR_SIZE,
		.fabric = sizeof(struct fi_fabric_attr),
	};

	if (abi < WEFT_ABI_1_1) {
		sizes.ep = offsetof(struct fi_ep_attr, auth_key_size);
		sizes.domain = offsetof(struct fi_domain_attr, cntr_cnt);
		sizes.fabric = offsetof(struct fi_fabric_attr, api_version);
	} else if (abi < WEFT_ABI_1_3) {
		sizes.domain = offsetof(struct fi_domain_attr, tclass);
	} else if (abi < WEFT_ABI_1_7) {
		sizes.domain = WEFT_DOMAIN_ATTR_1_17;
	} else if (abi < WEFT_ABI_1_8) {
		sizes.domain = WEFT_DOMAIN_ATTR_1_17 +
			       offsetof(struct weft_domain_attr_tail, max_group_id);
	} else if (abi < WEFT_ABI_1_9) {
		sizes.domain = WEFT_DOMAIN_ATTR_1_17 +
			       offsetof(struct weft_domain_attr_tail, max_cntr_value);
	}
	return sizes;
}

/* Copy @len bytes to the start of @size zeroed ones. A failure sets *@failed. */
static void *widen(const void *from, size_t len, size_t size, bool *failed)
{
	void *to = from ? calloc(1, size ? size : 1) : NULL;

	if (to)
		memcpy(to, from, len);
	else if (from)
		*failed = true;
	return to;
}

static void *clone_bytes(const void *from, size_t len, bool *failed)
{
	return widen(from, len, len, failed);
}

static char *clone_text(const char *from, bool *failed)
{
	return from ? clone_bytes(from, strlen(from) + 1, failed) : NULL;
}

/* Replace each borrowed pointer in a shallow copy with a copy of its own, or with NULL. */
static bool deepen(struct fi_info *info, struct layout old)
{
	struct layout full = layout_of(WEFT_ABI_NEWEST);
	struct fid_nic *nic = info->nic;
	struct fi_domain_attr *domain;
	struct fi_fabric_attr *fabric;
	struct fi_ep_attr *ep;
	bool failed = false;

	info->src_addr = clone_bytes(info->src_addr, info->src_addrlen, &failed);
	info->dest_addr = clone_bytes(info->dest_addr, info->dest_addrlen, &failed);
	info->tx_attr = widen(info->tx_attr, old.tx, full.tx, &failed);
	info->rx_attr = clone_bytes(info->rx_attr, sizeof(*info->rx_attr), &failed);
	info->ep_attr = ep = widen(info->ep_attr, old.ep, full.ep, &failed);
	info->domain_attr = domain = widen(info->domain_attr, old.domain, full.domain, &failed);
	info->fabric_attr = fabric = widen(info->fabric_attr, old.fabric, full.fabric, &failed);
	if (ep)
		ep->auth_key = clone_bytes(ep->auth_key, ep->auth_key_size, &failed);
	if (domain) {
		domain->name = clone_text(domain->name, &failed);
		domain->auth_key = clone_bytes(domain->auth_key, domain->auth_key_size, &failed);
	}
	if (fabric) {
		fabric->name = clone_text(fabric->name, &failed);
		fabric->prov_name = clone_text(fabric->prov_name, &failed);
	}
	info->nic = NULL;
	if (nic && FI_CHECK_OP(nic->fid.ops, struct fi_ops, control)) {
		int ret = fi_control(&nic->fid, FI_DUP, &info->nic);

		failed |= ret && ret != -FI_ENOSYS;
	}
	return !failed;
}

struct fi_info *weft_core_info_copy(const struct fi_info *info, enum weft_abi abi)
{
	bool failed = false;
	struct fi_info *copy = widen(info, layout_of(abi).info, sizeof(*copy), &failed);

	if (!copy)
		return NULL;
	copy->next = NULL;
	if (deepen(copy, layout_of(abi)))
		return copy;
	weft_info_free(copy);
	return NULL;
}

struct fi_info *weft_info_copy_hints(const struct fi_info *hints, enum weft_abi abi)
{
	static uint64_t zeros[WEFT_DOMAIN_ATTR_SIZE / sizeof(uint64_t) + 1];
	struct fi_info whole = { 0 };
	void *none = zeros;

	memcpy(&whole, hints, layout_of(abi).info);
	whole.nic = NULL;
	whole.tx_attr = whole.tx_attr ? whole.tx_attr : none;
	whole.rx_attr = whole.rx_attr ? whole.rx_attr : none;
	whole.ep_attr = whole.ep_attr ? whole.ep_attr : none;
	whole.domain_attr = whole.domain_attr ? whole.domain_attr : none;
	whole.fabric_attr = whole.fabric_attr ? whole.fabric_attr : none;
	return weft_core_info_copy(&whole, abi);
}

struct fi_info *weft_info_alloc(void)
{
	return weft_info_copy_hints(&(struct fi_info){ 0 }, WEFT_ABI_NEWEST);
}

static void free_one(struct fi_info *info, enum weft_abi abi)
{
	if (info->ep_attr && abi >= WEFT_ABI_1_1)
		free(info->ep_attr->auth_key);
	if (info->domain_attr && abi >= WEFT_ABI_1_1)
		free(info->domain_attr->auth_key);
	if (info->domain_attr)
		free(info->domain_attr->name);
	if (info->fabric_attr) {
		free(info->fabric_attr->name);
		free(info->fabric_attr->prov_name);
	}
	if (abi >= WEFT_ABI_1_2 && info->nic &&
	    FI_CHECK_OP(info->nic->fid.ops, struct fi_ops, close))
		fi_close(&info->nic->fid);
	free(info->src_addr);
	free(info->dest_addr);
	free(info->tx_attr);
	free(info->rx_attr);
	free(info->ep_attr);
	free(info->domain_attr);
	free(info->fabric_attr);
	free(info);
}

void weft_core_info_free(struct fi_info *list, enum weft_abi abi)
{
	for (struct fi_info *next; list; list = next) {
		next = list->next;
		free_one(list, abi);
	}
}

void weft_info_free(struct fi_info *list)
{
	weft_core_info_free(list, WEFT_ABI_NEWEST);
}

int weft_info_locate(struct fi_info *info, const char *fabric, const char *domain, const void *src,
		     const void *dest, size_t len)
{
	bool failed = false;

	info->fabric_attr->name = clone_text(fabric, &failed);
	info->domain_attr->name = clone_text(domain, &failed);
	info->src_addr = clone_bytes(src, len, &failed);
	info->src_addrlen = src ? len : 0;
	info->dest_addr = clone_bytes(dest, len, &failed);
	info->dest_addrlen = dest ? len : 0;
	return failed ? -FI_ENOMEM : 0;
}
