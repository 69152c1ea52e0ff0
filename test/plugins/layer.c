/* SPDX-License-Identifier: BSD-2-Clause */
/* A plugin that lies over tcp, as ofi_rxm does, and adds nothing but its name. */
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_errno.h>
#include <rdma/providers/fi_prov.h>

#define CORE_PROVIDERS_ONLY (UINT64_C(1) << 59)

static int getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		   const struct fi_info *hints, struct fi_info **info)
{
	struct fi_info *below = fi_dupinfo(hints);
	int ret;

	if (!below)
		return -FI_ENOMEM;
	free(below->fabric_attr->prov_name);
	below->fabric_attr->prov_name = strdup("tcp;^ofi_veil");
	if (!hints) {
		below->mode = UINT64_MAX;
		below->domain_attr->mr_mode = ~3;
	}
	ret = fi_getinfo(version, node, service, flags | CORE_PROVIDERS_ONLY, below, info);
	fi_freeinfo(below);
	return ret;
}

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	struct fi_fabric_attr below = *attr;

	below.prov_name = "tcp";
	return fi_fabric(&below, fabric, context);
}

struct fi_provider *fi_prov_ini(void);
struct fi_provider *fi_prov_ini(void)
{
	static struct fi_provider layer = { .version = FI_VERSION(1, 0),
					    .fi_version = FI_VERSION(2, 6),
					    .name = "ofi_veil",
					    .getinfo = getinfo,
					    .fabric = open_fabric };

	return &layer;
}
