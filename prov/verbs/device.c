/* SPDX-License-Identifier: BSD-2-Clause */
/* Finding the device behind an address, and learning its limits. */
#include <fcntl.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include <weft/descriptor.h>

#include "prov/verbs/verbs.h"

#define DEPTH_MAX 4096
#define INLINE_MAX 256 /* Every slot of a send queue grows with it. */
#define INLINE_STEP 16
#define READS_MAX 128 /* The connection manager carries a byte, and gives 255 a meaning. */
#define SIW_VENDOR 0x626d74
#define RXE_VENDOR 0xffffff

const struct weft_log verbs_log = { VERBS_NAME, FI_LOG_EP_CTRL };

static struct verbs_device *_Atomic known;

int verbs_refused(const char *what, size_t amount, const char *unit)
{
	int err = errno ? errno : ENOMEM;
	struct rlimit limit;
	char hint[128] = "";

	if ((err == ENOMEM || err == EPERM) && !getrlimit(RLIMIT_MEMLOCK, &limit) &&
	    limit.rlim_cur != RLIM_INFINITY)
		snprintf(hint, sizeof(hint),
			 "; the locked-memory limit (ulimit -l, RLIMIT_MEMLOCK) is %llu KiB",
			 (unsigned long long)limit.rlim_cur >> 10);
	return weft_log_negative(weft_refuse(&verbs_log, err == EPERM ? FI_ENOMEM : err,
					     "the device refuses %s of %zu %s: %s%s", what, amount,
					     unit, weft_strerror(err), hint));
}

int verbs_unblock(int fd)
{
	if (fcntl(fd, F_SETFL, O_NONBLOCK) || fcntl(fd, F_SETFD, FD_CLOEXEC))
		return weft_log_errno(&verbs_log, "fcntl");
	return 0;
}

bool verbs_port_is_up(struct ibv_context *context, uint8_t port)
{
	struct ibv_port_attr attr;

	return !ibv_query_port(context, port, &attr) &&
	       (attr.state == IBV_PORT_ACTIVE || attr.state == IBV_PORT_ACTIVE_DEFER);
}

bool verbs_device_has(const struct verbs_device *device, const struct rdma_cm_id *id)
{
	return id->verbs && id->port_num == device->port &&
	       !strcmp(ibv_get_device_name(id->verbs->device), device->name);
}

static uint32_t clamp(int value, size_t most)
{
	return (uint32_t)weft_min(value > 0 ? (size_t)value : 0, most);
}

static void read_limits(struct verbs_device *device, const struct ibv_device_attr *attr,
			const struct ibv_port_attr *port)
{
	uint32_t depth = clamp(attr->max_qp_wr, clamp(attr->max_cqe / 2, INT32_MAX));

	device->is_siw = attr->vendor_id == SIW_VENDOR;
	device->is_rxe = attr->vendor_id == RXE_VENDOR;
	device->has_windows = attr->max_mw > 0 &&
			      attr->device_cap_flags & (IBV_DEVICE_MEM_WINDOW_TYPE_2A |
							IBV_DEVICE_MEM_WINDOW_TYPE_2B);
	device->has_atomics = attr->atomic_cap != IBV_ATOMIC_NONE && !device->is_iwarp;
	device->max_msg_size = (uint32_t)weft_min(port->max_msg_sz, INT32_MAX);
	device->mtu = 128U << port->active_mtu;
	device->tx_depth = clamp((int)depth - VERBS_SPARE_SLOTS, DEPTH_MAX);
	device->rx_depth = (uint32_t)weft_min(depth, DEPTH_MAX);
	device->max_cqe = clamp(attr->max_cqe, INT32_MAX);
	device->sges = clamp(attr->max_sge, WEFT_IOV_MAX);
	device->max_srq = clamp(attr->max_srq, INT32_MAX);
	if (device->max_srq) {
		device->rx_depth = clamp(attr->max_srq_wr, device->rx_depth);
		device->sges = clamp(attr->max_srq_sge, device->sges);
	}
	device->read_sges = (uint32_t)weft_max(clamp(attr->max_sge_rd, device->sges), 1);
	device->inbound_reads = (uint8_t)clamp(attr->max_qp_rd_atom, READS_MAX);
	device->outbound_reads = (uint8_t)clamp(attr->max_qp_init_rd_atom, READS_MAX);
	device->max_qp = clamp(attr->max_qp, INT32_MAX);
	device->max_mr = clamp(attr->max_mr, INT32_MAX);
}

static bool can_make(struct ibv_pd *pd, struct ibv_cq *cq, const struct verbs_device *device,
		     uint32_t depth)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { depth, 1, device->sges, device->sges, device->inline_size },
		.qp_type = IBV_QPT_RC,
	};
	struct ibv_qp *qp = ibv_create_qp(pd, &attr);

	return qp && !ibv_destroy_qp(qp);
}

/* No attribute gives the inline limit, and max_qp_wr holds only for the smallest requests. */
static int probe(struct verbs_device *device, struct ibv_context *context)
{
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = pd ? ibv_create_cq(context, 2, NULL, NULL, 0) : NULL;
	int ret = 0;

	device->inline_size = INLINE_MAX;
	while (cq && device->inline_size && !can_make(pd, cq, device, 1))
		device->inline_size -= INLINE_STEP;
	while (cq && device->tx_depth &&
	       !can_make(pd, cq, device, device->tx_depth + VERBS_SPARE_SLOTS))
		device->tx_depth /= 2;
	if (!cq || !device->tx_depth)
		ret = verbs_refused("a queue", 1, "entry");
	if (cq)
		ibv_destroy_cq(cq);
	if (pd)
		ibv_dealloc_pd(pd);
	return ret;
}

static int examine(struct verbs_device *device, const struct rdma_cm_id *id)
{
	struct ibv_context *context =
		weft_with_descriptors(ibv_open_device(id->verbs->device), NULL);
	struct ibv_device_attr attr;
	struct ibv_port_attr port;
	int ret;

	if (!context)
		return weft_log_negative(-errno);
	snprintf(device->name, sizeof(device->name), "%s", ibv_get_device_name(context->device));
	device->port = id->port_num;
	device->is_iwarp = context->device->transport_type == IBV_TRANSPORT_IWARP;
	ret = -ibv_query_device(context, &attr);
	if (!ret)
		ret = -ibv_query_port(context, device->port, &port);
	if (!ret) {
		read_limits(device, &attr, &port);
		ret = probe(device, context);
	}
	ibv_close_device(context);
	return ret;
}

/* Threads that race may each add the device, which does no harm. */
static int look_up(const struct rdma_cm_id *id, const struct verbs_device **found)
{
	struct verbs_device *device = known;
	int ret;

	while (device && !verbs_device_has(device, id))
		device = device->next;
	if (!device) {
		device = calloc(1, sizeof(*device));
		ret = device ? examine(device, id) : -FI_ENOMEM;
		if (ret) {
			free(device);
			return ret;
		}
		device->next = known;
		while (!atomic_compare_exchange_weak(&known, &device->next, device))
			;
	}
	*found = device;
	return verbs_port_is_up(id->verbs, device->port) ? 0 : -FI_ENETDOWN;
}

/* The connection manager knows which port has an address, and tells whoever binds to it. */
static int find_by_address(union weft_sockaddr *sa, const struct verbs_device **device)
{
	struct rdma_cm_id *id;
	int ret;

	if (rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP))
		return weft_log_negative(-errno);
	weft_sockaddr_set_port(sa, 0);
	ret = rdma_bind_addr(id, &sa->any) || !id->verbs ? -FI_ENODEV : look_up(id, device);
	rdma_destroy_id(id);
	return ret;
}

/* A link-local address needs the scope that only the interface's own copy has. */
static bool stands_for(const union weft_sockaddr *own, const union weft_sockaddr *sa)
{
	if (weft_sockaddr_is_wildcard(sa))
		return true;
	return sa->any.sa_family == AF_INET ?
		       own->in.sin_addr.s_addr == sa->in.sin_addr.s_addr :
		       IN6_ARE_ADDR_EQUAL(&own->in6.sin6_addr, &sa->in6.sin6_addr);
}

int verbs_device_find(const char *name, union weft_sockaddr *sa, const struct verbs_device **device)
{
	bool any = weft_sockaddr_is_wildcard(sa);
	struct ifaddrs *list;
	int ret = -FI_ENODEV;

	if (!any && (sa->any.sa_family == AF_INET || !IN6_IS_ADDR_LINKLOCAL(&sa->in6.sin6_addr)))
		return find_by_address(sa, device);
	if (weft_with_descriptors(getifaddrs(&list), -1))
		return weft_log_negative(-errno);
	for (struct ifaddrs *at = list; at && ret == -FI_ENODEV; at = at->ifa_next) {
		union weft_sockaddr own = { .any.sa_family = sa->any.sa_family };

		if (!at->ifa_addr || at->ifa_addr->sa_family != sa->any.sa_family)
			continue;
		memcpy(&own, at->ifa_addr, weft_sockaddr_len(&own));
		if (!stands_for(&own, sa))
			continue;
		ret = find_by_address(&own, device);
		if (ret && ret != -FI_ENETDOWN)
			continue;
		if (any && strcmp(name, at->ifa_name) != 0 && strcmp(name, (*device)->name) != 0)
			ret = -FI_ENODEV;
		else
			*sa = own;
	}
	freeifaddrs(list);
	return ret;
}
