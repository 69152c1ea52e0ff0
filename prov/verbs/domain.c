/* SPDX-License-Identifier: BSD-2-Clause */
/* A domain's protection domain, and its regions. */
#include <stdlib.h>

#include <weft/descriptor.h>

#include "prov/verbs/verbs.h"

#define REMOTE_RIGHTS (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define BINDABLE FI_RMA /* A right of our own, for the cache. */

static struct ibv_mr *try_to_register(struct verbs_domain *domain, void *base, size_t len,
				      unsigned int access)
{
	struct ibv_mr *mr = ibv_reg_mr_iova2(domain->pd, base, len, (uintptr_t)base, access);

	if (mr)
		domain->registrations++;
	return mr;
}

struct ibv_mr *verbs_register(struct verbs_domain *domain, void *base, size_t len,
			      unsigned int access)
{
	struct ibv_mr *mr = try_to_register(domain, base, len, access);

	if (!mr)
		errno = -verbs_refused("a registration", len, "bytes");
	return mr;
}

/* An atomic returns what it found, so it takes both rights. */
static unsigned int device_rights(const struct verbs_device *device, uint64_t access)
{
	bool atomics = device->has_atomics && (access & REMOTE_RIGHTS) == REMOTE_RIGHTS;

	return (access & FI_RECV ? IBV_ACCESS_LOCAL_WRITE : 0) |
	       (access & FI_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
	       (access & FI_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0) |
	       (atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0) |
	       (access & BINDABLE ? IBV_ACCESS_MW_BIND : 0);
}

static int cache_register(void *state, struct weft_registration *registration)
{
	struct verbs_domain *domain = state;

	registration->handle = try_to_register(domain, registration->base, registration->len,
					       device_rights(domain->device, registration->access));
	return registration->handle ? 0 : weft_log_negative(-errno);
}

static void cache_deregister(void *state, struct weft_registration *registration)
{
	errno = ibv_dereg_mr(registration->handle);
	if (errno)
		weft_log_errno(&verbs_log, "ibv_dereg_mr");
}

static const struct weft_cache_ops cache_ops = { sizeof(cache_ops), cache_register,
						 cache_deregister };

static void close_domain(void *state)
{
	struct verbs_domain *domain = state;

	weft_cache_close(domain->cache);
	if (domain->pd)
		ibv_dealloc_pd(domain->pd);
	if (domain->context)
		ibv_close_device(domain->context);
	free(domain);
}

static struct ibv_context *open_context(const char *name)
{
	struct ibv_device **list = weft_with_descriptors(ibv_get_device_list(NULL), NULL);
	struct ibv_context *context = NULL;
	int err = ENODEV;

	for (size_t i = 0; list && list[i] && !context; i++) {
		if (strcmp(ibv_get_device_name(list[i]), name) != 0)
			continue;
		context = weft_with_descriptors(ibv_open_device(list[i]), NULL);
		err = errno;
	}
	if (list)
		ibv_free_device_list(list);
	errno = err;
	return context;
}

static int open_domain(const struct fi_info *info, void **state)
{
	struct verbs_domain *domain = calloc(1, sizeof(*domain));
	int ret;

	if (!domain)
		return -FI_ENOMEM;
	memcpy(&domain->address, info->src_addr, info->src_addrlen);
	ret = verbs_device_find(info->domain_attr->name, &domain->address, &domain->device);
	if (ret)
		weft_log_warn(&verbs_log, "cannot open %s: %s", info->domain_attr->name,
			      weft_strerror(ret));
	else if (!(domain->context = open_context(domain->device->name)))
		ret = weft_log_errno(&verbs_log, "ibv_open_device");
	else if (!(domain->pd = ibv_alloc_pd(domain->context)))
		ret = weft_log_errno(&verbs_log, "ibv_alloc_pd");
	else
		ret = weft_cache_open(&cache_ops, domain, &verbs_log, &domain->cache);
	if (ret)
		close_domain(domain);
	else
		*state = domain;
	return ret;
}

static int close_region(void *state, void *desc)
{
	struct verbs_region *region = desc;

	if (region->windows)
		return weft_refuse(&verbs_log, FI_EBUSY, "a window is still bound to the region");
	if (region->remote)
		weft_cache_put(region->domain->cache, region->remote);
	if (region->local)
		weft_cache_put(region->domain->cache, region->local);
	free(region);
	return 0;
}

static int get(struct verbs_region *region, void *base, uint64_t access,
	       const struct weft_registration **registration)
{
	struct weft_cache *cache = region->domain->cache;
	int ret;

	access |= region->writable ? FI_RECV : 0;
	ret = weft_cache_get(cache, base, region->len, access | (region->bindable ? BINDABLE : 0),
			     registration);
	/* For a memory window the kernel pins pages for writing, which read-only ones refuse. */
	if (ret == -FI_EFAULT && region->bindable && !region->writable) {
		region->bindable = false;
		ret = weft_cache_get(cache, base, region->len, access, registration);
	}
	errno = -ret;
	return ret ? verbs_refused("a registration", region->len, "bytes") : 0;
}

/*
 * On iWARP a read's data comes as the peer's write. That right must not go with a key that we tell,
 * nor outlive the region in the cache, since each read shows the peer its own key.
 */
static int pin(struct verbs_region *region, void *base, uint64_t access)
{
	bool is_sink = region->domain->device->is_iwarp && access & FI_READ;
	uint64_t rights = access & REMOTE_RIGHTS;
	int ret = rights ? get(region, base, rights, &region->remote) : 0;

	if (!ret && (!rights || (is_sink && !(rights & FI_REMOTE_WRITE))))
		ret = get(region, base, is_sink ? FI_REMOTE_WRITE : FI_SEND, &region->local);
	if (!ret)
		region->lkey = verbs_region_mr(region)->lkey;
	return ret;
}

static int open_region(void *state, void *base, size_t len, uint64_t access, void **desc,
		       uint64_t *key)
{
	struct verbs_region *region = calloc(1, sizeof(*region));
	int ret;

	if (!region)
		return -FI_ENOMEM;
	region->domain = state;
	region->base = (uintptr_t)base;
	region->len = len;
	region->writable = access & (FI_RECV | FI_READ | FI_REMOTE_WRITE);
	region->bindable = region->domain->device->has_windows;
	ret = len ? pin(region, base, access) : 0;
	if (ret) {
		close_region(state, region);
		return ret;
	}
	*desc = region;
	*key = region->remote ? ((struct ibv_mr *)region->remote->handle)->rkey : 0;
	return 0;
}

static size_t atomic_count(void *state, enum fi_datatype datatype, enum fi_op op, uint64_t form)
{
	return ((struct verbs_domain *)state)->device->has_atomics &&
	       (datatype == FI_UINT64 || datatype == FI_INT64) &&
	       (op == FI_SUM || op == FI_ATOMIC_READ || op == FI_CSWAP);
}

const struct weft_domain_ops verbs_domain_ops = {
	.size = sizeof(verbs_domain_ops),
	.open = open_domain,
	.close = close_domain,
	.open_region = open_region,
	.close_region = close_region,
	.atomic_count = atomic_count,
};

static const char *fault_of(const struct verbs_domain *domain, const struct verbs_region *region,
			    const struct iovec *iov, bool written)
{
	if (!region)
		return "has no descriptor (FI_MR_LOCAL)";
	if (region->domain != domain)
		return "has a descriptor of another domain";
	if (!verbs_region_has(region, iov->iov_base, iov->iov_len))
		return "is not within its descriptor's region";
	return written && !region->writable ? "is in a region with neither FI_RECV nor FI_READ" :
					      NULL;
}

int verbs_gather(const struct verbs_domain *domain, const struct iovec *iov, void *const *desc,
		 size_t count, bool written, struct ibv_sge *sges)
{
	size_t room = domain->device->max_msg_size;
	int used = 0;

	for (size_t i = 0; i < count; i++) {
		size_t len = weft_min(iov[i].iov_len, room);
		const struct verbs_region *region = desc ? desc[i] : NULL;
		const char *fault;

		if (!len) /* Some adapters take a length of 0 for 2 GiB. */
			continue;
		fault = fault_of(domain, region, &iov[i], written);
		if (weft_unlikely(fault))
			return weft_refuse(&verbs_log, FI_EINVAL, "buffer %zu, of %zu bytes, %s", i,
					   iov[i].iov_len, fault);
		sges[used++] =
			(struct ibv_sge){ (uintptr_t)iov[i].iov_base, (uint32_t)len, region->lkey };
		room -= len;
	}
	return used;
}
