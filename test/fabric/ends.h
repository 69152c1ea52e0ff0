/* SPDX-License-Identifier: BSD-2-Clause */
/* Endpoints at chosen hosts and ports. All are in one process, and share the rig's CQ and AV. */
#ifndef WEFT_CHECK_ENDS_H
#define WEFT_CHECK_ENDS_H

#include "test/fabric/check.h"

struct end {
	struct fi_info *info;
	struct fid_ep *ep;
	char name[ADDR_ROOM];
};

/* Move to a network namespace that has only loopback, or skip the case. */
void enter_own_network(void);
/* @node, @service and @flags are for fi_getinfo(). @srx is a shared receive context, or NULL. */
struct end open_end_on(struct rig *rig, const char *node, const char *service, uint64_t flags,
		       struct fid_ep *srx);
void close_end(struct end *end);

static inline struct end open_end(struct rig *rig, const char *node, const char *service,
				  uint64_t flags)
{
	return open_end_on(rig, node, service, flags, NULL);
}

#endif
