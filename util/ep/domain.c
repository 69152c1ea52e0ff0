/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>
#include <string.h>

#include "util/av/av.h"
#include "util/ep/triggered.h"
#include "util/queue/cntr.h"
#include "util/queue/cq.h"
#include "util/queue/eq.h"

static struct weft_domain *domain_from(struct fid *fid)
{
	return weft_container_of(fid, struct weft_domain, fid.fid);
}

static void domain_free(struct weft_domain *domain)
{
	if (domain->regions.device)
		domain->regions.device->close(domain->regions.device_state);
	weft_hash_clear(&domain->regions.by_key);
	weft_info_free(domain->info);
	free(domain);
}

static int domain_close(struct fid *fid)
{
	struct weft_domain *domain = domain_from(fid);
	int ret = weft_object_check_idle(&domain->object, "domain");

	if (ret)
		return ret;
	if (domain->hub)
		weft_ep_close(domain->hub);
	weft_eq_unbind(domain->eq);
	weft_object_fini(&domain->object);
	domain_free(domain);
	return 0;
}

static int domain_bind(struct fid *fid, struct fid *bound, uint64_t flags)
{
	struct weft_domain *domain = domain_from(fid);
	/* FI_REG_MR has the bit of one of these. */
	int ret =
		weft_check_flags(&domain->object.log, "fi_domain_bind", flags, WEFT_HARMLESS_FLAGS);

	if (!ret)
		ret = weft_eq_bind(&domain->eq, bound, &domain->object.log);
	if (!ret && flags & WEFT_REG_MR)
		domain->regions.eq = domain->eq;
	return ret;
}

static int domain_control(struct fid *fid, int command, void *arg)
{
	struct weft_domain *domain = domain_from(fid);

	switch (command) {
	case FI_QUEUE_WORK:
		return weft_work_queue(domain, arg);
	case FI_CANCEL_WORK:
		return weft_work_cancel(domain, arg);
	case FI_FLUSH_WORK:
		return weft_work_flush(domain, arg);
	case FI_MAP_RAW_MR:
		return weft_mr_map_raw(&domain->object.log, arg);
	case FI_UNMAP_KEY: /* Mapping takes nothing. */
		return 0;
	default:
		return weft_refuse(&domain->object.log, FI_ENOSYS, "no such command: %d", command);
	}
}

static int open_av(struct fid_domain *fid, struct fi_av_attr *attr, struct fid_av **av,
		   void *context)
{
	struct weft_domain *domain = weft_domain_of(fid);

	return weft_av_open(&domain->progress, domain->info->domain_attr->name, domain->notation,
			    domain->fabric->provider->has_firewall_addr ? WEFT_FIREWALL_ADDR : 0,
			    attr, av, context);
}

static int open_cq(struct fid_domain *fid, struct fi_cq_attr *attr, struct fid_cq **cq,
		   void *context)
{
	return weft_cq_open(&weft_domain_of(fid)->progress, attr, cq, context);
}

static int open_cntr(struct fid_domain *fid, struct fi_cntr_attr *attr, struct fid_cntr **cntr,
		     void *context)
{
	return weft_cntr_open(&weft_domain_of(fid)->progress, attr, cntr, context);
}

static int open_poll(struct fid_domain *fid, struct fi_poll_attr *attr, struct fid_poll **set)
{
	return weft_poll_open(&weft_domain_of(fid)->progress, attr, set);
}

static int query_atomic(struct fid_domain *fid, enum fi_datatype datatype, enum fi_op op,
			struct fi_atomic_attr *attr, uint64_t flags)
{
	struct weft_domain *domain = weft_domain_of(fid);
	uint64_t form = flags & ~FI_TAGGED;
	size_t count;

	if (form && form != FI_FETCH_ATOMIC && form != FI_COMPARE_ATOMIC)
		return weft_refuse(
			&domain->object.log, FI_EBADFLAGS,
			"fi_query_atomic takes one of FI_FETCH_ATOMIC and FI_COMPARE_ATOMIC");
	if (flags & FI_TAGGED || !(domain->offered.caps & FI_ATOMIC))
		return -FI_EOPNOTSUPP;
	count = weft_domain_atomic_count(domain, datatype, op,
					 form == FI_COMPARE_ATOMIC ? WEFT_ATOMIC_COMPARE :
					 form			   ? WEFT_ATOMIC_FETCH :
								     WEFT_ATOMIC_PLAIN);
	if (count && attr)
		*attr = (struct fi_atomic_attr){ count, weft_atomic_size(datatype) };
	return count ? 0 : -FI_EOPNOTSUPP;
}

static int mr_regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
		   uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr, void *context)
{
	struct fi_mr_attr attr = { .mr_iov = iov,
				   .iov_count = count,
				   .access = access,
				   .offset = offset,
				   .requested_key = key,
				   .context = context };

	return weft_mr_open(&domain_from(fid)->regions, &attr, flags, mr);
}

static int mr_reg(struct fid *fid, const void *buf, size_t len, uint64_t access, uint64_t offset,
		  uint64_t key, uint64_t flags, struct fid_mr **mr, void *context)
{
	return mr_regv(fid, &(struct iovec){ (void *)buf, len }, 1, access, offset, key, flags, mr,
		       context);
}

/* The members after the auth key mean something only with FI_HMEM, which is not offered. */
static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **mr)
{
	struct weft_domain *domain = domain_from(fid);

	if (!attr)
		return weft_refuse_null(&domain->object.log, "fi_mr_regattr", "attr");
	if (domain->fabric->version >= FI_VERSION(1, 5) && attr->auth_key_size)
		return weft_refuse(&domain->object.log, FI_EINVAL,
				   "a region cannot have an authorization key");
	return weft_mr_open(&domain->regions, attr, flags, mr);
}

static const struct fi_ops_mr mr_ops = { sizeof(mr_ops), mr_reg, mr_regv, mr_regattr };

static const struct fi_ops fid_ops = { WEFT_FID_OPS(domain_close), .bind = domain_bind,
				       .control = domain_control };

static const struct fi_ops_domain domain_ops = {
	.size = sizeof(struct fi_ops_domain),
	.av_open = open_av,
	.cq_open = open_cq,
	.endpoint = weft_endpoint_open,
	.scalable_ep = weft_scalable_open,
	.cntr_open = open_cntr,
	.poll_open = open_poll,
	.stx_ctx = weft_shared_tx_open,
	.srx_ctx = weft_shared_rx_open,
	.query_atomic = query_atomic,
	WEFT_NOSYS(fi_ops_domain, query_collective, collectives),
};

static struct weft_worker *worker_of(struct fid *fid)
{
	return weft_portal_of(fid) ? &weft_portal_from(fid)->ep->worker : NULL;
}

/* A mode that the provider does not need is still obeyed if the application sets it in @mode. */
static void regions_init(struct weft_domain *domain, int mode)
{
	struct weft_regions *regions = &domain->regions;

	weft_hash_init(&regions->by_key);
	regions->progress = &domain->progress;
	regions->iov_limit = domain->info->domain_attr->mr_iov_limit;
	regions->provider_keys = mode == WEFT_MR_BASIC || mode & FI_MR_PROV_KEY;
	regions->virtual_addresses = mode == WEFT_MR_BASIC || mode & FI_MR_VIRT_ADDR;
	regions->is_pinnable = regions->provider_keys && mode & (WEFT_MR_BASIC | FI_MR_ALLOCATED);
	regions->worker_of = worker_of;
}

static void domain_init(struct weft_domain *domain, struct weft_fabric *fabric,
			const struct fi_info *wanted)
{
	weft_object_init(&domain->object, &fabric->object, FI_LOG_DOMAIN);
	domain->fabric = fabric;
	domain->notation = (struct weft_notation){ fabric->provider->addr_format(domain->info),
						   weft_info_is_text(fabric->provider, wanted) };
	domain->progress.object = &domain->object;
	domain->progress.version = fabric->version;
	/* A layer does not wait for its last connection to close, so its CQ goes on driving it. */
	domain->progress.cqs_are_domain_wide = fabric->object.is_lower;
	weft_triggers_init(&domain->progress.triggers);
	regions_init(domain, wanted->domain_attr ? wanted->domain_attr->mr_mode : 0);
	domain->fid.ops = (struct fi_ops_domain *)&domain_ops;
	domain->fid.mr = (struct fi_ops_mr *)&mr_ops;
}

static int open_device(struct weft_domain *domain)
{
	const struct weft_domain_ops *ops = domain->fabric->provider->domain;
	int ret = ops ? ops->open(domain->info, &domain->regions.device_state) : 0;

	domain->regions.device = ret ? NULL : ops;
	return ret;
}

int weft_domain_open(struct fid_fabric *fabric_fid, struct fi_info *info, struct fid_domain **fid,
		     void *context)
{
	struct weft_fabric *fabric = weft_fabric_of(fabric_fid);
	struct weft_domain *domain;
	int ret;

	if (!info || !fid)
		return weft_refuse_null(&fabric->object.log, "fi_domain", "info or domain");
	domain = calloc(1, sizeof(*domain));
	if (!domain)
		return -FI_ENOMEM;
	ret = weft_fabric_confirm(fabric, NULL, info, &domain->info, &domain->offered);
	if (!ret) {
		domain_init(domain, fabric, info);
		ret = open_device(domain);
	}
	if (ret) {
		domain_free(domain);
		return ret;
	}
	weft_object_publish(&domain->object, &domain->fid.fid, FI_CLASS_DOMAIN, &fid_ops, context);
	*fid = &domain->fid;
	return 0;
}

bool weft_domain_serves(struct fid_domain *fid, const struct weft_provider *provider,
			const struct fi_info *answer, bool as_text)
{
	struct weft_domain *domain = weft_domain_of(fid);

	return fid->fid.ops == &fid_ops && domain->fabric->provider == provider &&
	       domain->info->addr_format == answer->addr_format &&
	       domain->notation.is_text == as_text &&
	       !strcmp(domain->info->domain_attr->name, answer->domain_attr->name);
}
