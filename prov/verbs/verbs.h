/* SPDX-License-Identifier: BSD-2-Clause */
/* The verbs provider's devices, domains and regions. Errors are logged, unless noted. */
#ifndef WEFT_PROV_VERBS_H
#define WEFT_PROV_VERBS_H

#include <stdatomic.h>

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <weft/cache.h>
#include <weft/descriptor.h>
#include <weft/ep.h>
#include <weft/net.h>

#define VERBS_NAME "verbs"
#define VERBS_SIGNAL_INTERVAL 32 /* One request in so many is signalled, to free the queue. */
/* Send-queue slots past the application's: for that interval, one split read, and the marker. */
#define VERBS_SPARE_SLOTS (VERBS_SIGNAL_INTERVAL + WEFT_IOV_MAX + 1)

/* One port of an adapter, and what it can do. It lasts as long as the process. */
struct verbs_device {
	struct verbs_device *next;
	char name[IBV_SYSFS_NAME_MAX];
	uint8_t port;
	bool is_iwarp;
	bool is_siw; /* It flushes within the call that fails a queue pair, and never later. */
	bool is_rxe;
	bool has_windows, has_atomics;
	uint32_t max_msg_size, inline_size, mtu;
	uint32_t tx_depth, rx_depth, max_cqe;
	uint32_t sges, read_sges;
	uint8_t inbound_reads, outbound_reads;
	size_t max_qp, max_srq, max_mr;
};

struct verbs_domain {
	const struct verbs_device *device;
	union weft_sockaddr address; /* One of the device's, with no port. */
	struct ibv_context *context; /* The domain's own, so its asynchronous events are too. */
	struct ibv_pd *pd;
	struct weft_cache *cache;
	atomic_uint_least64_t registrations;
};

/* What a descriptor points to. An empty region has no registration. */
struct verbs_region {
	struct verbs_domain *domain;
	uintptr_t base;
	size_t len;
	uint32_t lkey;
	bool writable, bindable;
	const struct weft_registration *local;	/* It may be cached, so no peer gets its key. */
	const struct weft_registration *remote; /* Exactly the range and the rights asked for. */
	atomic_size_t windows;			/* How many memory windows are bound to it. */
};

/* device.c */
extern const struct weft_log verbs_log;
/*
 * Find the port behind an interface's address, or for a wildcard behind one of @name, which is an
 * interface or a device. @sa becomes that address, with no port.
 * Return 0, or -FI_ENODEV, -FI_ENETDOWN with @device set, or another error. Few are logged.
 */
int verbs_device_find(const char *name, union weft_sockaddr *sa,
		      const struct verbs_device **device);
bool verbs_device_has(const struct verbs_device *device, const struct rdma_cm_id *id);
bool verbs_port_is_up(struct ibv_context *context, uint8_t port);
/* Warn that the device refused to make @what, with the cause in errno. Return a negative error. */
int verbs_refused(const char *what, size_t amount, const char *unit);
/* Have reads of a descriptor not block, and an exec close it. */
int verbs_unblock(int fd);

/* domain.c */
extern const struct weft_domain_ops verbs_domain_ops;
/* Register the provider's own memory, without the cache. Return NULL with errno set on failure. */
struct ibv_mr *verbs_register(struct verbs_domain *domain, void *base, size_t len,
			      unsigned int access);
/*
 * Turn a list of buffers into one for the device, which has no empty entries and at most
 * max_msg_size bytes. Return its length, or -FI_EINVAL if a descriptor does not cover its buffer.
 */
int verbs_gather(const struct verbs_domain *domain, const struct iovec *iov, void *const *desc,
		 size_t count, bool written, struct ibv_sge *sges);

static inline struct ibv_mr *verbs_region_mr(const struct verbs_region *region)
{
	return (region->local ? region->local : region->remote)->handle;
}

static inline bool verbs_region_has(const struct verbs_region *region, const void *buf, size_t len)
{
	size_t offset = (uintptr_t)buf - region->base;

	return offset <= region->len && len <= region->len - offset;
}

/* A forked child's copy of the channel would keep its connections up after this process's death. */
static inline struct rdma_event_channel *verbs_events_open(void)
{
	struct rdma_event_channel *events =
		weft_with_descriptors(rdma_create_event_channel(), NULL);

	if (events)
		weft_drop_at_fork(events->fd, true);
	return events;
}

static inline void verbs_events_close(struct rdma_event_channel *events)
{
	weft_drop_at_fork(events->fd, false);
	rdma_destroy_event_channel(events);
}

#endif
