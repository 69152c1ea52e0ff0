/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory regions: a domain's table of keys, and the ranges and rights that each stands for. */
#include <inttypes.h>
#include <stdlib.h>

#include "util/compat.h"
#include "util/domain.h"

#define ACCESS_BITS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
/* Capability bits are often passed along with the rights. They mean nothing here. */
#define HARMLESS_ACCESS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_COLLECTIVE)

struct weft_mr {
	struct fid_mr fid;
	struct weft_object object;
	struct weft_domain *domain;
	struct weft_hash_node node;
	bool keyed; /* It is in the table, since peers may reach it. */
	uint64_t access;
	size_t iov_count;
	struct iovec iov[];
};

static bool key_in_use(struct weft_domain *domain, uint64_t key)
{
	uint64_t hash = weft_hash_word(key);

	weft_hash_for_each(node, &domain->regions, hash)
		if (weft_container_of(node, struct weft_mr, node)->fid.key == key)
			return true;
	return false;
}

static int take_key(struct weft_mr *mr, uint64_t requested)
{
	struct weft_domain *domain = mr->domain;
	uint64_t key = requested;
	int ret = 0;

	weft_lock(&domain->mr_lock);
	if (domain->mr_provider_keys) {
		/* Random, so that the key of a closed region does not come back. */
		do
			weft_random(&key, sizeof(key));
		while (key == FI_KEY_NOTAVAIL || key_in_use(domain, key));
	}
	if (key == FI_KEY_NOTAVAIL)
		ret = weft_refuse(&mr->object.log, FI_EKEYREJECTED, "FI_KEY_NOTAVAIL is not a key");
	else if (key_in_use(domain, key))
		ret = weft_refuse(&mr->object.log, FI_ENOKEY, "the key 0x%" PRIx64 " is in use",
				  key);
	else
		weft_hash_insert(&domain->regions, &mr->node, weft_hash_word(key));
	mr->fid.key = key;
	weft_unlock(&domain->mr_lock);
	return ret;
}

static int mr_close(struct fid *fid)
{
	struct weft_mr *mr = weft_container_of(fid, struct weft_mr, fid.fid);

	if (mr->keyed) {
		weft_lock(&mr->domain->mr_lock);
		weft_hash_remove(&mr->domain->regions, &mr->node);
		weft_unlock(&mr->domain->mr_lock);
	}
	weft_object_fini(&mr->object);
	free(mr);
	return 0;
}

/* A region is live from the start and pins nothing, so there is nothing to enable or refresh. */
static int mr_control(struct fid *fid, int command, void *arg)
{
	return command == FI_ENABLE || command == FI_REFRESH ? 0 : (int)weft_no_control();
}

static const struct fi_ops fid_ops = { WEFT_FID_OPS(mr_close), WEFT_NO_BIND,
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
	int ret = weft_check_flags(log, "fi_mr_reg", flags, 0);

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
	mr->fid.mem_desc = mr;
	mr->fid.key = requested_key;
	mr->keyed = access & (FI_REMOTE_READ | FI_REMOTE_WRITE);
	ret = mr->keyed ? take_key(mr, requested_key) : 0;
	if (ret) {
		free(mr);
		return ret;
	}
	weft_object_publish(&mr->object, &mr->fid.fid, FI_CLASS_MR, &fid_ops, context);
	*mr_fid = &mr->fid;
	return 0;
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
