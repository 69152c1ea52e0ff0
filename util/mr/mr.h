/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * util/mr: memory regions, the cache of a device's registrations, and atomic operations on
 * registered memory. This header has a domain's regions, and how a peer's operation finds them.
 */
#ifndef WEFT_UTIL_MR_MR_H
#define WEFT_UTIL_MR_MR_H

#include <weft/ep.h>
#include <weft/provider.h>

#include "util/base/hash.h"
#include "util/queue/worker.h"

/* The regions of a domain. The domain sets every member. */
struct weft_regions {
	struct weft_lock lock;
	struct weft_hash by_key;
	struct weft_progress_domain *progress;
	const struct weft_domain_ops *device; /* If set, the device keeps the keys. */
	void *device_state;
	struct weft_eq *eq; /* Optional: the queue for FI_MR_COMPLETE. */
	size_t iov_limit;
	bool provider_keys, virtual_addresses;
	bool is_pinnable; /* Weft picks the keys, and pages stay: a NIC may use a region. */
	/* Return the worker of an endpoint, or NULL for any other fid. */
	struct weft_worker *(*worker_of)(struct fid *fid);
};

/* The members are mr.c's. */
struct weft_mr {
	struct fid_mr fid;
	struct weft_object object;
	struct weft_regions *regions;
	struct weft_hash_node node;
	bool keyed;	      /* The region is in the table of keys, since peers may reach it. */
	bool expects_counter; /* It was registered with FI_RMA_EVENT. */
	bool is_uncounted;    /* Peers' devices reach it without telling this process. */
	bool sparse; /* Parts of the region are not mapped, so each range is probed first. */
	uint64_t access;
	uint64_t base; /* The address by which peers know the first byte. */
	size_t len;
	struct weft_cntr *_Atomic read_counter, *_Atomic write_counter;
	size_t iov_count;
	struct iovec iov[];
};

/* fi_mr_regattr(), which reads no member of @attr after the context; and FI_MAP_RAW_MR. */
int weft_mr_open(struct weft_regions *regions, const struct fi_mr_attr *attr, uint64_t flags,
		 struct fid_mr **fid);
int weft_mr_map_raw(const struct weft_log *log, const struct fi_mr_map_raw *map);

/* The registered memory that one RMA or atomic operation of a peer covers. */
struct weft_mr_target {
	size_t region_count, iov_count;
	struct weft_mr *regions[WEFT_RANGES_MAX]; /* No region is listed twice. */
	struct iovec iov[WEFT_RANGES_MAX * WEFT_IOV_MAX];
};

/**
 * weft_mr_target_find() - Check a peer's keys and ranges against a domain's regions.
 *
 * @rights is FI_REMOTE_READ, FI_REMOTE_WRITE or both. @target is valid until the endpoint's revoke
 * operation names one of its regions.
 * Context: under the lock of @worker, the endpoint.
 * Return: 0, or -FI_ENOKEY, -FI_EACCES or -FI_EFAULT, not logged.
 */
int weft_mr_target_find(struct weft_regions *regions, struct weft_worker *worker,
			const struct fi_rma_iov *ranges, size_t count, uint64_t rights,
			struct weft_mr_target *target);

static inline bool weft_mr_holds(const struct weft_mr *mr, uint64_t addr, size_t len)
{
	uint64_t offset = addr - mr->base;

	return addr >= mr->base && offset <= mr->len && len <= mr->len - offset;
}

/*
 * The fast path of weft_mr_target_find(): return where a range lies, if @worker has lately reached
 * its region, all is well, and there is nothing to probe or to count. Else return NULL.
 */
static WEFT_INLINE void *weft_mr_find_plain(const struct weft_worker *worker, uint64_t key,
					    uint64_t addr, size_t len, uint64_t rights)
{
	const struct weft_mr *mr = worker->recent_regions[key % WEFT_RECENT_REGIONS];

	if (weft_unlikely(!mr || mr->fid.key != key || rights & ~mr->access || mr->iov_count != 1 ||
			  mr->sparse || mr->read_counter || mr->write_counter ||
			  !weft_mr_holds(mr, addr, len)))
		return NULL;
	return (char *)mr->iov->iov_base + (addr - mr->base);
}

/* Move the regions' counters for a finished operation, under the endpoint's lock. */
void weft_mr_target_count(const struct weft_mr_target *target, uint64_t rights);
bool weft_mr_target_counts_reads(const struct weft_mr_target *target);

struct weft_mr_view {
	const struct weft_mr *region;
	struct iovec memory;
	uint64_t base, rights;
	bool is_counted; /* Else no counter can be bound to the region from now on. */
};

#define WEFT_TOO_LATE_TO_COUNT \
	"peers' devices reach this memory unseen: bind the counter first, or ask for FI_RMA_EVENT"

/*
 * Describe a region so that a device can register it, under the lock of an endpoint that counts
 * peers' operations if @ep_counts. Return 0, -FI_ENOKEY, or -FI_ENOSYS if a device can never use
 * the region that has this key.
 */
int weft_mr_view(struct weft_regions *regions, uint64_t key, bool ep_counts,
		 struct weft_mr_view *view);

#endif
