/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory regions: a domain's table of keys, and the ranges and rights that each stands for. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/mr/atomic.h"
#include "util/mr/mr.h"
#include "util/queue/cntr.h"
#include "util/queue/eq.h"

#define ACCESS_BITS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
/* FI_HMEM_HOST_ALLOC and FI_HMEM_DEVICE_ONLY, which say nothing of the host's own memory. */
#define HMEM_HINTS (UINT64_C(3) << 45)

/* MADV_POPULATE_*, which older headers lack. */
#define POPULATE_READ 22
#define POPULATE_WRITE 23
/* No memory is this long, so such a region is a stretch of the address space. */
#define SPARSE_LEN ((size_t)1 << 46)

static struct weft_mr *find_key(struct weft_regions *regions, uint64_t key)
{
	uint64_t hash = weft_hash_word(key);

	weft_hash_for_each(node, &regions->by_key, hash)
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

static int add_range(struct weft_mr_target *target, struct weft_mr *mr,
		     const struct fi_rma_iov *range, uint64_t rights)
{
	size_t i = 0, first = target->iov_count;
	uint64_t offset;

	if (!mr)
		return -FI_ENOKEY;
	if (rights & ~mr->access)
		return -FI_EACCES;
	offset = range->addr - mr->base;
	if (!weft_mr_holds(mr, range->addr, range->len))
		return -FI_EFAULT;
	if (weft_likely(mr->iov_count == 1 && range->len))
		target->iov[target->iov_count++] =
			(struct iovec){ (char *)mr->iov->iov_base + offset, range->len };
	else
		target->iov_count += weft_iov_slice(target->iov + target->iov_count, mr->iov,
						    mr->iov_count, offset, range->len);
	for (; weft_unlikely(mr->sparse) && first < target->iov_count; first++)
		if (would_fault(&target->iov[first], rights))
			return -FI_EFAULT;
	while (i < target->region_count && target->regions[i] != mr)
		i++;
	if (i == target->region_count)
		target->regions[target->region_count++] = mr;
	return 0;
}

static struct weft_mr *find_recent(struct weft_regions *regions, struct weft_worker *worker,
				   uint64_t key)
{
	struct weft_mr **recent = &worker->recent_regions[key % WEFT_RECENT_REGIONS];

	if (weft_unlikely(!*recent || (*recent)->fid.key != key)) {
		weft_lock(&regions->lock);
		*recent = find_key(regions, key);
		weft_unlock(&regions->lock);
	}
	return *recent;
}

int weft_mr_target_find(struct weft_regions *regions, struct weft_worker *worker,
			const struct fi_rma_iov *ranges, size_t count, uint64_t rights,
			struct weft_mr_target *target)
{
	int ret = 0;

	target->region_count = 0;
	target->iov_count = 0;
	for (size_t i = 0; i < count && !ret; i++)
		ret = add_range(target, find_recent(regions, worker, ranges[i].key), &ranges[i],
				rights);
	return ret;
}

int weft_mr_view(struct weft_regions *regions, uint64_t key, bool ep_counts,
		 struct weft_mr_view *view)
{
	struct weft_mr *mr;
	int ret;

	if (!regions->is_pinnable)
		return -FI_ENOSYS;
	weft_lock(&regions->lock);
	mr = find_key(regions, key);
	ret = !mr ? -FI_ENOKEY : mr->iov_count != 1 || !mr->len ? -FI_ENOSYS : 0;
	if (!ret) {
		bool is_counted = ep_counts || mr->expects_counter || mr->read_counter ||
				  mr->write_counter;

		*view = (struct weft_mr_view){ mr, mr->iov[0], mr->base, mr->access, is_counted };
		mr->is_uncounted |= !is_counted;
	}
	weft_unlock(&regions->lock);
	return ret;
}

void weft_mr_target_count(const struct weft_mr_target *target, uint64_t rights)
{
	for (size_t i = 0; i < target->region_count; i++) {
		struct weft_cntr *reads = target->regions[i]->read_counter;
		struct weft_cntr *writes = target->regions[i]->write_counter;

		if (writes && rights & FI_REMOTE_WRITE)
			weft_cntr_add(writes, WEFT_SUCCESSES, 1);
		if (reads && rights & FI_REMOTE_READ &&
		    !(reads == writes && rights & FI_REMOTE_WRITE))
			weft_cntr_add(reads, WEFT_SUCCESSES, 1);
	}
}

bool weft_mr_target_counts_reads(const struct weft_mr_target *target)
{
	for (size_t i = 0; i < target->region_count; i++)
		if (target->regions[i]->read_counter)
			return true;
	return false;
}

static int take_key(struct weft_mr *mr, uint64_t requested)
{
	struct weft_regions *regions = mr->regions;
	uint64_t key = requested;
	int ret = 0;

	weft_element_forget_mappings();
	weft_lock(&regions->lock);
	if (regions->provider_keys) {
		/* Random, so that the key of a closed region does not come back. */
		do
			weft_random(&key, sizeof(key));
		while (key == FI_KEY_NOTAVAIL || find_key(regions, key));
	}
	if (key == FI_KEY_NOTAVAIL)
		ret = weft_refuse(&mr->object.log, FI_EKEYREJECTED, "FI_KEY_NOTAVAIL is not a key");
	else if (find_key(regions, key))
		ret = weft_refuse(&mr->object.log, FI_ENOKEY, "the key 0x%" PRIx64 " is in use",
				  key);
	else
		weft_hash_insert(&regions->by_key, &mr->node, weft_hash_word(key));
	mr->fid.key = key;
	weft_unlock(&regions->lock);
	return ret;
}

/* An operation that has found the key holds its endpoint's lock, so no operation outlasts this. */
static void revoke_key(struct weft_mr *mr)
{
	struct weft_regions *regions = mr->regions;

	weft_lock(&regions->lock);
	weft_hash_remove(&regions->by_key, &mr->node);
	weft_unlock(&regions->lock);
	weft_lock(&regions->progress->lock);
	for (size_t i = 0; i < regions->progress->workers.count; i++) {
		struct weft_worker *worker = regions->progress->workers.members[i];

		weft_worker_lock(worker);
		worker->recent_regions[mr->fid.key % WEFT_RECENT_REGIONS] = NULL;
		if (worker->enabled && worker->revoke)
			worker->revoke(worker->arg, mr);
		weft_worker_keep_armed(worker);
		weft_worker_unlock(worker);
	}
	weft_unlock(&regions->progress->lock);
}

static struct weft_mr *mr_from(struct fid *fid)
{
	return weft_container_of(fid, struct weft_mr, fid.fid);
}

static int mr_close(struct fid *fid)
{
	struct weft_mr *mr = mr_from(fid);
	const struct weft_domain_ops *device = mr->regions->device;
	int ret = device ? device->close_region(mr->regions->device_state, mr->fid.mem_desc) : 0;

	if (ret)
		return ret;
	if (mr->keyed)
		revoke_key(mr);
	weft_eq_forget(mr->regions->eq, fid);
	weft_cntr_release(mr->read_counter);
	weft_cntr_release(mr->write_counter);
	weft_object_fini(&mr->object);
	free(mr);
	return 0;
}

/* Under the lock of the regions. */
static int set_counters(struct weft_mr *mr, struct weft_cntr *cntr, uint64_t flags)
{
	bool reads = flags & FI_REMOTE_READ && mr->read_counter != cntr;
	bool writes = flags & FI_REMOTE_WRITE && mr->write_counter != cntr;

	if ((reads && mr->read_counter) || (writes && mr->write_counter))
		return weft_refuse(&mr->object.log, FI_EINVAL, "another counter is bound for that");
	if (mr->is_uncounted)
		return weft_refuse(&mr->object.log, FI_EOPBADSTATE, WEFT_TOO_LATE_TO_COUNT);
	if (reads) {
		weft_cntr_hold(cntr);
		mr->read_counter = cntr;
	}
	if (writes) {
		weft_cntr_hold(cntr);
		mr->write_counter = cntr;
	}
	return 0;
}

static int bind_counter(struct weft_mr *mr, struct weft_cntr *cntr, uint64_t flags)
{
	const struct weft_log *log = &mr->object.log;
	int ret;

	if (!(flags & (FI_REMOTE_READ | FI_REMOTE_WRITE)) || flags & ~WEFT_HARMLESS_FLAGS)
		return weft_refuse(log, FI_EBADFLAGS,
				   "a region's counter takes FI_REMOTE_WRITE and FI_REMOTE_READ");
	if (mr->regions->device)
		return weft_refuse(log, FI_ENOSYS,
				   "the device does not count a peer's RMA operations");
	if (cntr->set.domain != mr->regions->progress)
		return weft_refuse_foreign(log);
	ret = weft_progress_set_cover_domain(&cntr->set);
	if (ret)
		return ret;
	weft_lock(&mr->regions->lock);
	ret = set_counters(mr, cntr, flags);
	weft_unlock(&mr->regions->lock);
	return ret;
}

/* Every endpoint of the domain reaches a region, so binding an endpoint changes nothing. */
static int mr_bind(struct fid *fid, struct fid *bound, uint64_t flags)
{
	struct weft_mr *mr = mr_from(fid);
	struct weft_worker *worker = mr->regions->worker_of(bound);
	struct weft_cntr *cntr = weft_cntr_of(bound);

	if (cntr)
		return bind_counter(mr, cntr, flags);
	if (!worker)
		return weft_refuse(&mr->object.log, FI_EINVAL,
				   "a region takes a counter or an endpoint");
	return worker->domain == mr->regions->progress ? 0 : weft_refuse_foreign(&mr->object.log);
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

int weft_mr_map_raw(const struct weft_log *log, const struct fi_mr_map_raw *map)
{
	if (!map || !map->raw_key || !map->key || map->key_size != sizeof(*map->key))
		return weft_refuse(
			log, FI_EINVAL,
			"fi_mr_map_raw needs a raw key of 8 bytes, and a place for the key");
	if (weft_check_flags(log, "fi_mr_map_raw", map->flags, 0))
		return -FI_EBADFLAGS;
	memcpy(map->key, map->raw_key, sizeof(*map->key));
	return 0;
}

static int mr_control(struct fid *fid, int command, void *arg)
{
	if (command == FI_GET_RAW_MR)
		return get_raw_key(mr_from(fid), arg);
	if (command == FI_REFRESH && mr_from(fid)->regions->device)
		return weft_refuse(&mr_from(fid)->object.log, FI_ENOSYS,
				   "fi_mr_refresh: a device's region keeps the pages that it has");
	/* A region is enabled from the start, and without a device it pins nothing. */
	return command == FI_ENABLE || command == FI_REFRESH ? 0 : (int)weft_no_control();
}

static const struct fi_ops fid_ops = { WEFT_FID_OPS(mr_close), .bind = mr_bind,
				       .control = mr_control };

static int check_ranges(struct weft_regions *regions, const struct iovec *iov, size_t count)
{
	const struct weft_log *log = &regions->progress->object->log;
	size_t limit = regions->iov_limit, total = 0;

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

int weft_mr_open(struct weft_regions *regions, const struct fi_mr_attr *attr, uint64_t flags,
		 struct fid_mr **mr_fid)
{
	const struct iovec *iov = attr->mr_iov;
	size_t count = attr->iov_count;
	const struct weft_log *log = &regions->progress->object->log;
	struct weft_mr *mr;
	int ret = weft_check_flags(log, "fi_mr_reg", flags, WEFT_HARMLESS_FLAGS | HMEM_HINTS);

	if (ret)
		return ret;
	if (!mr_fid)
		return weft_refuse_null(log, "fi_mr_reg", "mr");
	if (attr->offset || attr->access & ~(WEFT_HARMLESS_FLAGS | FI_COLLECTIVE))
		return weft_refuse(log, FI_EINVAL, "fi_mr_reg: %s",
				   attr->offset ? "offset must be 0" : "access has unknown bits");
	ret = check_ranges(regions, iov, count);
	if (ret)
		return ret;
	mr = calloc(1, sizeof(*mr) + count * sizeof(*iov));
	if (!mr)
		return -FI_ENOMEM;
	weft_object_init(&mr->object, regions->progress->object, FI_LOG_MR);
	mr->regions = regions;
	mr->access = attr->access & ACCESS_BITS;
	mr->expects_counter = flags & FI_RMA_EVENT;
	mr->iov_count = count;
	for (size_t i = 0; i < count; i++)
		mr->iov[i] = iov[i];
	mr->len = weft_iov_len(iov, count);
	mr->sparse = mr->len >= SPARSE_LEN || (count && iov->iov_len && !iov->iov_base);
	mr->base = regions->virtual_addresses && count ? (uintptr_t)iov->iov_base : 0;
	mr->fid.mem_desc = mr;
	mr->fid.key = attr->requested_key;
	mr->keyed = !regions->device && mr->access & (FI_REMOTE_READ | FI_REMOTE_WRITE);
	if (regions->device)
		ret = regions->device->open_region(regions->device_state,
						   count ? iov->iov_base : NULL, mr->len,
						   mr->access, &mr->fid.mem_desc, &mr->fid.key);
	else if (mr->keyed)
		ret = take_key(mr, attr->requested_key);
	if (ret) {
		free(mr);
		return ret;
	}
	weft_object_publish(&mr->object, &mr->fid.fid, FI_CLASS_MR, &fid_ops, attr->context);
	*mr_fid = &mr->fid;
	return regions->eq ? weft_eq_announce(regions->eq, FI_MR_COMPLETE, &mr->fid.fid) : 0;
}
