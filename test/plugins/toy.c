/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A plugin as a vendor would write one, on libfabric's headers alone. It has a fabric and no more.
 * Definitions on the command line rename it, or break it in one way.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_errno.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#ifndef NAME
#define NAME "toy"
#endif
#ifndef MAJOR
#define MAJOR 3
#endif
#ifndef API
#define API FI_VERSION(1, 17)
#endif
#ifndef CAPS
#define CAPS FI_MSG
#endif
#ifndef ANSWER
#define ANSWER 0 /* What getinfo returns. */
#endif
#ifndef AT_START
#define AT_START /* A statement for fi_prov_ini. */
#endif

static struct fi_provider toy;

static int getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		   const struct fi_info *hints, struct fi_info **info)
{
	size_t depth = 0;
	char name[64];
	int fast = 0;

	if (ANSWER || (hints && hints->caps & ~(uint64_t)(CAPS)))
		return ANSWER ? ANSWER : -FI_ENODATA;
	*info = fi_allocinfo();
	if (!*info)
		return -FI_ENOMEM;
	fi_param_get_size_t(&toy, "depth", &depth);
	fi_param_get_bool(&toy, "fast", &fast);
	snprintf(name, sizeof(name), "depth-%zu-fast-%d", depth, fast);
	(*info)->caps = CAPS;
	(*info)->ep_attr->type = FI_EP_RDM;
	(*info)->fabric_attr->name = strdup("playground");
	(*info)->domain_attr->name = strdup(name);
	return 0;
}

static int close_fabric(struct fid *fid)
{
	free(fid);
	return 0;
}

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	static struct fi_ops ops = { .size = sizeof(ops), .close = close_fabric };
	uint64_t showtime = 0;

	*fabric = calloc(1, sizeof(**fabric));
	if (!*fabric)
		return -FI_ENOMEM;
	(*fabric)->fid = (struct fid){ FI_CLASS_FABRIC, context, &ops };
	FI_INFO(&toy, FI_LOG_FABRIC, "opened %s\n", attr->name);
	for (int i = 0; i < 3; i++)
		if (fi_log_ready(&toy, FI_LOG_WARN, FI_LOG_FABRIC, &showtime))
			fi_log(&toy, FI_LOG_WARN, FI_LOG_FABRIC, __func__, __LINE__, "nag %d\n", i);
	return 0;
}

static void cleanup(void)
{
	fprintf(stderr, "%s %d is cleaned up\n", NAME, MAJOR);
}

static struct fi_provider toy = { .version = FI_VERSION(MAJOR, 0),
				  .fi_version = API,
				  .name = NAME,
				  .getinfo = getinfo,
				  .fabric = open_fabric,
				  .cleanup = cleanup };

struct fi_provider *fi_prov_ini(void);
struct fi_provider *fi_prov_ini(void)
{
	fprintf(stderr, "%s %d is loaded\n", NAME, MAJOR);
	fi_param_define(&toy, "depth", FI_PARAM_SIZE_T, "How deep (default: %d)", 0);
	fi_param_define(&toy, "fast", FI_PARAM_BOOL, "Whether to hurry");
	AT_START;
	return &toy;
}
