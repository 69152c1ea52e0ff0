/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>
#include <string.h>

#include "util/av.h"
#include "util/cq.h"
#include "util/ep.h"
#include "util/eq.h"
#include "util/info.h"

static int domain_close(struct fid *fid)
{
	struct weft_domain *domain = weft_container_of(fid, struct weft_domain, fid.fid);
	int ret = weft_object_check_idle(&domain->object, "domain");

	if (ret)
		return ret;
	weft_eq_unbind(domain->eq);
	weft_hash_clear(&domain->regions);
	weft_info_free(domain->info);
	weft_object_fini(&domain->object);
	free(domain);
	return 0;
}

static int domain_bind(struct fid *fid, struct fid *bound, uint64_t flags)
{
	struct weft_domain *domain = weft_container_of(fid, struct weft_domain, fid.fid);
	int ret = weft_check_flags(&domain->object.log, "fi_domain_bind", flags, 0);

	return ret ? ret : weft_eq_bind(&domain->eq, bound, &domain->object.log);
}

static const struct fi_ops fid_ops = { WEFT_FID_OPS(domain_close), .bind = domain_bind,
				       WEFT_NO_CONTROL };

static const struct fi_ops_domain domain_ops = {
	.size = sizeof(struct fi_ops_domain),
	.av_open = weft_av_open,
	.cq_open = weft_cq_open,
	.endpoint = weft_ep_open,
	WEFT_NOSYS(fi_ops_domain, scalable_ep, contexts),
	WEFT_NOSYS(fi_ops_domain, cntr_open, counters),
	WEFT_NOSYS(fi_ops_domain, poll_open, poll_sets),
	WEFT_NOSYS(fi_ops_domain, stx_ctx, contexts),
	WEFT_NOSYS(fi_ops_domain, srx_ctx, contexts),
	WEFT_NOSYS(fi_ops_domain, query_atomic, atomics),
	WEFT_NOSYS(fi_ops_domain, query_collective, collectives),
};

int weft_domain_open(struct fid_fabric *fabric_fid, struct fi_info *info, struct fid_domain **fid,
		     void *context)
{
	struct weft_fabric *fabric = weft_fabric_of(fabric_fid);
	struct weft_domain *domain;
	int ret, mr_mode;

	if (!info || !fid)
		return weft_refuse_null(&fabric->object.log, "fi_domain", "info or domain");
	domain = calloc(1, sizeof(*domain));
	if (!domain)
		return -FI_ENOMEM;
	ret = weft_fabric_confirm(fabric, NULL, info, &domain->info);
	if (ret) {
		free(domain);
		return ret;
	}
	weft_object_init(&domain->object, &fabric->object, FI_LOG_DOMAIN);
	domain->fabric = fabric;
	domain->addr_format = fabric->provider->addr_format(domain->info);
	domain->threaded = domain->info->domain_attr->threading != FI_THREAD_DOMAIN;

	/* A mode that the provider does not need is still obeyed if the application sets it. */
	mr_mode = info->domain_attr ? info->domain_attr->mr_mode : 0;
	domain->mr_provider_keys = mr_mode == WEFT_MR_BASIC || mr_mode & FI_MR_PROV_KEY;
	weft_lock_init(&domain->mr_lock, domain->threaded);
	weft_hash_init(&domain->regions);

	domain->fid.ops = (struct fi_ops_domain *)&domain_ops;
	domain->fid.mr = (struct fi_ops_mr *)&weft_mr_ops;
	weft_object_publish(&domain->object, &domain->fid.fid, FI_CLASS_DOMAIN, &fid_ops, context);
	*fid = &domain->fid;
	return 0;
}

bool weft_domain_serves(struct fid_domain *fid, const struct weft_provider *provider,
			const struct fi_info *answer)
{
	struct weft_domain *domain = weft_domain_of(fid);

	return fid->fid.ops == &fid_ops && domain->fabric->provider == provider &&
	       domain->info->addr_format == answer->addr_format &&
	       !strcmp(domain->info->domain_attr->name, answer->domain_attr->name) &&
	       (domain->threaded || answer->domain_attr->threading == FI_THREAD_DOMAIN);
}
