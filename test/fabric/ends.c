/* SPDX-License-Identifier: BSD-2-Clause */
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "test/fabric/ends.h"

void enter_own_network(void)
{
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	int fd;

	if (unshare(CLONE_NEWNET | CLONE_NEWIPC) &&
	    unshare(CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWIPC))
		check_skip("this user may not make a network namespace");
	fd = socket(AF_INET, SOCK_DGRAM, 0);
	require_ok(ioctl(fd, SIOCSIFFLAGS, &loopback));
	close(fd);
	unsetenv("FI_TCP_IFACE");
}

struct end open_end_on(struct rig *rig, const char *node, const char *service, uint64_t flags,
		       struct fid_ep *srx)
{
	struct fi_info *hints = fi_allocinfo();
	size_t len = ADDR_ROOM;
	struct end end = { 0 };

	require(hints);
	hints->caps = rig->info->caps;
	hints->addr_format = rig->info->addr_format;
	hints->ep_attr->rx_ctx_cnt = srx ? FI_SHARED_CONTEXT : 0;
	hints->fabric_attr->prov_name = strdup(rig->provider);
	require_ok(fi_getinfo(TOOL_API_VERSION, node, service, flags, hints, &end.info));
	fi_freeinfo(hints);
	require_ok(fi_endpoint(rig->domain, end.info, &end.ep, NULL));
	require_ok(fi_ep_bind(end.ep, &rig->av->fid, 0));
	require_ok(fi_ep_bind(end.ep, &rig->cq->fid, FI_TRANSMIT | FI_RECV));
	if (srx)
		require_ok(fi_ep_bind(end.ep, &srx->fid, 0));
	require_ok(fi_enable(end.ep));
	require_ok(fi_getname(&end.ep->fid, end.name, &len));
	return end;
}

void close_end(struct end *end)
{
	require_ok(fi_close(&end->ep->fid));
	fi_freeinfo(end->info);
}
