/* SPDX-License-Identifier: BSD-2-Clause */
/* A plugin whose one answer has no attributes but its fabric's, which is named by $FABRIC. */
#include <stdlib.h>

#include <rdma/fabric.h>
#include <rdma/providers/fi_prov.h>

static int getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		   const struct fi_info *hints, struct fi_info **info)
{
	const char *name = getenv("FABRIC");
	struct fi_fabric_attr fabric = { .name = (char *)name };

	*info = fi_dupinfo(&(struct fi_info){ .fabric_attr = &fabric });
	return 0;
}

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	return -FI_ENOSYS;
}

struct fi_provider *fi_prov_ini(void);
struct fi_provider *fi_prov_ini(void)
{
	static struct fi_provider provider = { .version = FI_VERSION(3, 4),
					       .fi_version = FI_VERSION(1, 17),
					       .name = "odd",
					       .getinfo = getinfo,
					       .fabric = open_fabric };

	return &provider;
}
