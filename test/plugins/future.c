/* SPDX-License-Identifier: BSD-2-Clause */
/* future PLUGIN: be a host of a later version, whose structures are 64 bytes longer than 2.6's. */
#include <dlfcn.h>
#include <malloc.h>
#include <stdio.h>

#include <rdma/providers/fi_prov.h>

uint32_t fi_version(void)
{
	return FI_VERSION(9, 0);
}

static int has_room(const void *part, size_t size)
{
	return malloc_usable_size((void *)part) >= size + 64;
}

int main(int argc, char **argv)
{
	void *plugin = argc > 1 ? dlopen(argv[1], RTLD_NOW) : NULL;
	struct fi_provider *(*ini)(void);
	struct fi_info *info;

	*(void **)&ini = plugin ? dlsym(plugin, "fi_prov_ini") : NULL;
	if (!ini || ini()->getinfo(FI_VERSION(1, 17), NULL, NULL, 0, NULL, &info))
		return 1;
	printf("%s has room: %d\n", info->domain_attr->name,
	       has_room(info, sizeof(*info)) && has_room(info->tx_attr, sizeof(*info->tx_attr)) &&
		       has_room(info->rx_attr, sizeof(*info->rx_attr)) &&
		       has_room(info->ep_attr, sizeof(*info->ep_attr)) &&
		       has_room(info->domain_attr, 256) &&
		       has_room(info->fabric_attr, sizeof(*info->fabric_attr)));
	return 0;
}
