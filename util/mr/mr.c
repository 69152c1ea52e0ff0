/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory regions: a domain's table of keys, and the ranges and rights that each stands for. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/ep/portal.h"
#include "util/info/compat.h"
#include "util/mr/element_lock.h"
#include "util/mr/mr.h"
#include "util/queue/cntr.h"
#include "util/queue/eq.h"

#define ACCESS_BITS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
/* Capability bits are often passed along with the rights. They mean nothing here. */
#define HARMLESS_ACCESS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_COLLECTIVE)

/* MADV_POPULATE_*, which older headers lack. */
#define POPULATE_READ 22
#define POPULATE_WRITE 23
/* No memory is this long, so such a region is a stretch of the address space. */
#define SPARSE_LEN ((size_t)1 << 46)

struct weft_mr {
	struct fid_mr fid;
	struct weft_object object;
	struct weft_domain *domain;
	struct weft_hash_node node;
	bool keyed;  /* It is in the table, since peers may reach it. */
	bool sparse; /* Parts of it are not mapped, so each access is tried first. */
	uint64_t access;
	uint64_t base; /* The address by which peers know its first byte. */
	size_t len;
	struct weft_cntr *_Atomic read_counter, *_Atomic write_counter;
	size_t iov_count;
	struct iovec iov[];
};

static struct weft_mr *find_key(struct weft_domain *domain, uint64_t key)
{
	uint64_t hash = weft_hash_word(key);

	weft_hash_for_each(node, &domain->regions, hash)
		if (weft_container_of(node, struct weft_mr, node)->fid.key == key)
			return weft_container_of(node, struct weft_mr, node);
	return NULL;
}

/* Ask the kernel whether the access would fault. Before Linux 5.14 it tells only what is mapped. */
static WEFT_COLD bool would_fault(const struct iovec *iov, uint64_t rights)
{
	int advice = rights & FI_REMOTE_WRITE ? POPULATE_WRITE : POPULATE_READ;
	size_t before = (uintptr_t)iov->iov_base % (size_t)getpagesize();
	char *page = (char *)iov->iov_base - before;

	weft_element_forget_mappings();
	if (!madvise(page, before + iov->iov_len, advice))
		return false;
	return !madvise(NULL, 0, advice) || msync(page, before + iov->iov_len, MS_ASYNC);
}

static int add_to_reach(struct weft_reach *reach, struct weft_mr *mr,
			const struct fi_rma_iov *range, uint64_t rights)
{
	size_t i = 0, first = reach->iov_count;
	uint64_t offset;

	if (!mr)
		return -FI_ENOKEY;
	if (rights & ~mr->access)
		return -FI_EACCES;
	offset = range->addr - mr->base;
	if (range->addr < mr->base || offset > mr->len || range->len > mr->len - offset)
		return -FI_EFAULT;
	if (weft_likely(mr->iov_count == 1 && range->len))
		reach->iov[reach->iov_count++] =
			(struct iovec){ (char *)mr->iov->iov_base + offset, range->len };
	else
		reach->iov_count += weft_iov_slice(reach->iov + reach->iov_count, mr->iov,
						   mr->iov_count, offset, range->len);
	for (; weft_unlikely(mr->sparse) && first < reach->iov_count; first++)
		if (would_fault(&reach->iov[first], rights))
			return -FI_EFAULT;
	while (i < reach->region_count && reach->regions[i] != mr)
		i++;
	if (i == reach->region_count)
		reach->regions[reach->region_count++] = mr;
	return 0;
}

int weft_reach_find(struct weft_ep *ep, const struct fi_rma_iov *ranges, size_t count,
		    uint64_t rights, struct weft_reach *reach)
{
	struct weft_domain *domain = ep->domain;
	int ret = 0;

	reach->region_count = 0;
	reach->iov_count = 0;
	weft_lock(&domain->mr_lock);
	for (size_t i = 0; i < count && !ret; i++)
		ret = add_to_reach(reach, find_key(domain, ranges[i].key), &ranges[i], rights);
	weft_unlock(&domain->mr_lock);
	return ret;
}

int weft_mr_view(struct weft_domain *domain, uint64_t key, struct weft_mr_view *view)
{
	const struct weft_mr *mr;
	int ret;

	if (!domain->mr_is_pinnable)
		return -FI_ENOSYS;
	weft_lock(&domain->mr_lock);
	mr = find_key(domain, key);
	ret = !mr ? -FI_ENOKEY : mr->iov_count != 1 || !mr->len ? -FI_ENOSYS : 0;
	if (!ret)
		*view = (struct weft_mr_view){ mr, mr->iov[0], mr->base, mr->access,
					       mr->read_counter || mr->write_counter };
	weft_unlock(&domain->mr_lock);
	return ret;
}

void weft_reach_count(const struct weft_reach *reach, uint64_t rights)
{
	for (size_t i = 0; i < reach->region_count; i++) {
		struct weft_cntr *reads = reach->regions[i]->read_counter;
		struct weft_cntr *writes = reach->regions[i]->write_counter;

		if (writes && rights & FI_REMOTE_WRITE)
			weft_cntr_add(writes, WEFT_SUCCESSES, 1);
		if (reads && rights & FI_REMOTE_READ &&
		    !(reads == writes && rights & FI_REMOTE_WRITE))
			weft_cntr_add(reads, WEFT_SUCCESSES, 1);
	}
}

static int take_key(struct weft_mr *mr, uint64_t requested)
{
	struct weft_domain *domain = mr->domain;
	uint64_t key = requested;
	int ret = 0;

	weft_element_forget_mappings();
	weft_lock(&domain->mr_lock);
	if (domain->mr_provider_keys) {
		/* Random, so that the key of a closed region does not come back. */
		do
			weft_random(&key, sizeof(key));
		while (key == FI_KEY_NOTAVAIL || find_key(domain, key));
	}
	if (key == FI_KEY_NOTAVAIL)
		ret = weft_refuse(&mr->object.log, FI_EKEYREJECTED, "FI_KEY_NOTAVAIL is not a key");
	else if (find_key(domain, key))
		ret = weft_refuse(&mr->object.log, FI_ENOKEY, "the key 0x%" PRIx64 " is in use",
				  key);
	else
		weft_hash_insert(&domain->regions, &mr->node, weft_hash_word(key));
	mr->fid.key = key;
	weft_unlock(&domain->mr_lock);
	return ret;
}

/* An access that has found the key holds its endpoint's lock, so none outlasts this. */
static void revoke_key(struct weft_mr *mr)
{
	struct weft_domain *domain = mr->domain;

	weft_lock(&domain->mr_lock);
	weft_hash_remove(&domain->regions, &mr->node);
	weft_unlock(&domain->mr_lock);
	weft_lock(&domain->roster_lock);
	for (size_t i = 0; i < domain->endpoints.count; i++)
		weft_ep_revoke(domain->endpoints.members[i], mr);
	weft_unlock(&domain->roster_lock);
}

static struct weft_mr *mr_from(struct fid *fid)
{
	return weft_container_of(fid, struct weft_mr, fid.fid);
}

static int mr_close(struct fid *fid)
{
	struct weft_mr *mr = mr_from(fid);
	const struct weft_domain_ops *device = mr->domain->device;
	int ret = device ? device->close_region(mr->domain->state, mr->fid.mem_desc) : 0;

	if (ret)
		return ret;
	if (mr->keyed)
		revoke_key(mr);
	if (mr->domain->announces_regions)
		weft_eq_forget(mr->domain->eq, fid);
	weft_cntr_release(mr->read_counter);
	weft_cntr_release(mr->write_counter);
	weft_object_fini(&mr->object);
	free(mr);
	return 0;
}

static int bind_counter(struct weft_mr *mr, struct weft_cntr *cntr, uint64_t flags)
{
	const struct weft_log *log = &mr->object.log;
	int ret;

	if (!flags || flags & ~(FI_REMOTE_READ | FI_REMOTE_WRITE))
		return weft_refuse(log, FI_EBADFLAGS,
				   "a region's counter takes FI_REMOTE_WRITE and FI_REMOTE_READ");
	if (mr->domain->device)
		return weft_refuse(log, FI_ENOSYS, "the device does not count a peer's accesses");
	if (cntr->domain != mr->domain)
		return weft_refuse_foreign(log);
	if ((flags & FI_REMOTE_READ && mr->read_counter) ||
	    (flags & FI_REMOTE_WRITE && mr->write_counter))
		return weft_refuse(log, FI_EINVAL, "a counter is bound for that already");
	ret = weft_domain_add_driver(mr->domain, &cntr->collector);
	if (!ret && flags & FI_REMOTE_READ) {
		weft_cntr_hold(cntr);
		mr->read_counter = cntr;
	}
	if (!ret && flags & FI_REMOTE_WRITE) {
		weft_cntr_hold(cntr);
		mr->write_counter = cntr;
	}
	return ret;
}

/* Every endpoint of the domain reaches a region, so binding one changes nothing. */
static int mr_bind(struct fid *fid, struct fid *bound, uint64_t flags)
{
	struct weft_portal *portal = weft_portal_of(bound);
	struct weft_cntr *cntr = weft_cntr_of(bound);
	struct weft_mr *mr = mr_from(fid);

	if (cntr)
		return bind_counter(mr, cntr, flags);
	if (!portal)
		return weft_refuse(&mr->object.log, FI_EINVAL,
				   "a region takes a counter or an endpoint");
	return portal->ep->domain == mr->domain ? 0 : weft_refuse_foreign(&mr->object.log);
}

static int get_raw_key(struct weft_mr *mr, const struct fi_mr_raw_attr *attr)
{
	size_t room = attr && attr->key_size ? *attr->key_size : 0;

	if (!attr || !attr->key_size || (room && (!attr->raw_key || !attr->base_addr)))
		return weft_refuse_null(&mr->object.log, "fi_mr_raw_attr", "an argument");
	if (weft_check_flags(&mr->object.log, "fi_mr_raw_attr", attr->flags, 0))
		return -FI_EBADFLAGS;
	*attr->key_size = sizeof(mr->fid.key);
	if (room < sizeof(mr->fid.key))
		return -FI_ETOOSMALL;
	memcpy(attr->raw_key, &mr->fid.key, sizeof(mr->fid.key));
	*attr->base_addr = mr->base;
	return 0;
}

int weft_mr_map_raw(struct weft_domain *domain, const struct fi_mr_map_raw *map)
{
	if (!map || !map->raw_key || !map->key || map->key_size != sizeof(*map->key))
		return weft_refuse(
			&domain->object.log, FI_EINVAL,
			"fi_mr_map_raw needs a raw key of 8 bytes, and a place for the key");
	if (weft_check_flags(&domain->object.log, "fi_mr_map_raw", map->flags, 0))
		return -FI_EBADFLAGS;
	memcpy(map->key, map->raw_key, sizeof(*map->key));
	return 0;
}

static int mr_control(struct fid *fid, int command, void *arg)
{
	if (command == FI_GET_RAW_MR)
		return get_raw_key(mr_from(fid), arg);
	if (command == FI_REFRESH && mr_from(fid)->domain->device)
		return weft_refuse(&mr_from(fid)->object.log, FI_ENOSYS,
				   "fi_mr_refresh: a device's region keeps the pages that it has");
	/* A region is live from the start, and ours pin nothing. */
	return command == FI_ENABLE || command == FI_REFRESH ? 0 : (int)weft_no_control();
}

static const struct fi_ops fid_ops = { WEFT_FID_OPS(mr_close), .bind = mr_bind,
				       .control = mr_control };

static int check_ranges(struct weft_domain *domain, const struct iovec *iov, size_t count)
{
	const struct weft_log *log = &domain->object.log;
	size_t limit = domain->info->domain_attr->mr_iov_limit, total = 0;

	if (count > limit)
		return weft_refuse(log, FI_EINVAL,
				   "a region of %zu buffers is past mr_iov_limit, %zu", count,
				   limit);
	if (count && !iov)
		return weft_refuse_null(log, "fi_mr_regv", "iov");
	for (size_t i = 0; i < count; i++)
		if (iov[i].iov_len > UINTPTR_MAX - (uintptr_t)iov[i].iov_base ||
		    __builtin_add_overflow(total, iov[i].iov_len, &total))
			return weft_refuse(log, FI_EINVAL, "a region runs past the end of memory");
	return 0;
}

static int mr_regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
		   uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **mr_fid,
		   void *context)
{
	struct weft_domain *domain = weft_container_of(fid, struct weft_domain, fid.fid);
	const struct weft_log *log = &domain->object.log;
	struct weft_mr *mr;
	int ret = weft_check_flags(log, "fi_mr_reg", flags, FI_RMA_EVENT);

	if (ret)
		return ret;
	if (!mr_fid)
		return weft_refuse_null(log, "fi_mr_reg", "mr");
	if (offset || access & ~(ACCESS_BITS | HARMLESS_ACCESS))
		return weft_refuse(log, FI_EINVAL, "fi_mr_reg: %s",
				   offset ? "offset must be 0" : "access has unknown bits");
	ret = check_ranges(domain, iov, count);
	if (ret)
		return ret;
	mr = calloc(1, sizeof(*mr) + count * sizeof(*iov));
	if (!mr)
		return -FI_ENOMEM;
	weft_object_init(&mr->object, &domain->object, FI_LOG_MR);
	mr->domain = domain;
	mr->access = access;
	mr->iov_count = count;
	for (size_t i = 0; i < count; i++)
		mr->iov[i] = iov[i];
	mr->len = weft_iov_len(iov, count);
	mr->sparse = mr->len >= SPARSE_LEN || (count && iov->iov_len && !iov->iov_base);
	mr->base = domain->mr_virtual_addresses && count ? (uintptr_t)iov->iov_base : 0;
	mr->fid.mem_desc = mr;
	mr->fid.key = requested_key;
	mr->keyed = !domain->device && access & (FI_REMOTE_READ | FI_REMOTE_WRITE);
	if (domain->device)
		ret = domain->device->open_region(domain->state, count ? iov->iov_base : NULL,
						  mr->len, access & ACCESS_BITS, &mr->fid.mem_desc,
						  &mr->fid.key);
	else if (mr->keyed)
		ret = take_key(mr, requested_key);
	if (ret) {
		free(mr);
		return ret;
	}
	weft_object_publish(&mr->object, &mr->fid.fid, FI_CLASS_MR, &fid_ops, context);
	*mr_fid = &mr->fid;
	return domain->announces_regions ?
		       weft_eq_announce(domain->eq, FI_MR_COMPLETE, &mr->fid.fid) :
		       0;
}

static int mr_reg(struct fid *fid, const void *buf, size_t len, uint64_t access, uint64_t offset,
		  uint64_t requested_key, uint64_t flags, struct fid_mr **mr, void *context)
{
	return mr_regv(fid, &(struct iovec){ (void *)buf, len }, 1, access, offset, requested_key,
		       flags, mr, context);
}

/* The members after the auth key mean something only with FI_HMEM, which is not offered. */
static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **mr)
{
	struct weft_domain *domain = weft_container_of(fid, struct weft_domain, fid.fid);

	if (!attr)
		return weft_refuse_null(&domain->object.log, "fi_mr_regattr", "attr");
	if (domain->fabric->version >= FI_VERSION(1, 5) && attr->auth_key_size)
		return weft_refuse(&domain->object.log, FI_EINVAL,
				   "a region cannot have an authorization key");
	return mr_regv(fid, attr->mr_iov, attr->iov_count, attr->access, attr->offset,
		       attr->requested_key, flags, mr, attr->context);
}

const struct fi_ops_mr weft_mr_ops = {
	.size = sizeof(struct fi_ops_mr),
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
};
