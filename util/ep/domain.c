/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>
#include <string.h>

#include "util/av/av.h"
#include "util/ep/portal.h"
#include "util/info/info.h"
#include "util/mr/atomic.h"
#include "util/queue/cntr.h"
#include "util/queue/cq.h"
#include "util/queue/eq.h"
#include "util/queue/poll.h"

static struct weft_domain *domain_from(struct fid *fid)
{
	return weft_container_of(fid, struct weft_domain, fid.fid);
}

static void domain_free(struct weft_domain *domain)
{
	if (domain->device)
		domain->device->close(domain->state);
	weft_hash_clear(&domain->regions);
	weft_info_free(domain->info);
	free(domain);
}

static int domain_close(struct fid *fid)
{
	struct weft_domain *domain = domain_from(fid);
	int ret = weft_object_check_idle(&domain->object, "domain");

	if (ret)
		return ret;
	weft_progress_stop(domain);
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
	int ret = weft_check_flags(&domain->object.log, "fi_domain_bind", flags, WEFT_REG_MR);

	if (!ret)
		ret = weft_eq_bind(&domain->eq, bound, &domain->object.log);
	if (!ret)
		domain->announces_regions = flags;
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
		return weft_mr_map_raw(domain, arg);
	case FI_UNMAP_KEY: /* Mapping takes nothing. */
		return 0;
	default:
		return weft_refuse(&domain->object.log, FI_ENOSYS, "no such command: %d", command);
	}
}

static const struct fi_ops fid_ops = { WEFT_FID_OPS(domain_close), .bind = domain_bind,
				       .control = domain_control };

static const struct fi_ops_domain domain_ops = {
	.size = sizeof(struct fi_ops_domain),
	.av_open = weft_av_open,
	.cq_open = weft_cq_open,
	.endpoint = weft_endpoint_open,
	.scalable_ep = weft_scalable_open,
	.cntr_open = weft_cntr_open,
	.poll_open = weft_poll_open,
	.stx_ctx = weft_shared_tx_open,
	.srx_ctx = weft_shared_rx_open,
	.query_atomic = weft_atomic_query,
	WEFT_NOSYS(fi_ops_domain, query_collective, collectives),
};

/* Only connections leave control work that outlasts a call. */
static bool needs_thread(const struct fi_info *info)
{
	return info->domain_attr->data_progress == FI_PROGRESS_AUTO ||
	       (info->ep_attr->type == FI_EP_MSG &&
		info->domain_attr->control_progress == FI_PROGRESS_AUTO);
}

/* Connections are also driven through an event queue, which no threading model covers. */
static bool data_calls_overlap(const struct fi_info *info)
{
	return info->domain_attr->threading != FI_THREAD_DOMAIN ||
	       info->ep_attr->type == FI_EP_MSG || needs_thread(info);
}

static void domain_init(struct weft_domain *domain, struct weft_fabric *fabric,
			const struct fi_info *wish)
{
	/* A mode that the provider does not need is still obeyed if the application sets it. */
	int mr_mode = wish->domain_attr ? wish->domain_attr->mr_mode : 0;

	weft_object_init(&domain->object, &fabric->object, FI_LOG_DOMAIN);
	domain->fabric = fabric;
	domain->notation = (struct weft_notation){ fabric->provider->addr_format(domain->info),
						   wish->addr_format == FI_ADDR_STR };
	weft_biased_init(&domain->biased_lock);
	domain->biased = data_calls_overlap(domain->info) ? NULL : &domain->biased_lock;
	domain->mr_provider_keys = mr_mode == WEFT_MR_BASIC || mr_mode & FI_MR_PROV_KEY;
	domain->mr_is_pinnable = domain->mr_provider_keys &&
				 mr_mode & (WEFT_MR_BASIC | FI_MR_ALLOCATED);
	domain->mr_virtual_addresses = mr_mode == WEFT_MR_BASIC || mr_mode & FI_MR_VIRT_ADDR;
	weft_lock_init(&domain->mr_lock, domain->biased);
	weft_lock_init(&domain->roster_lock, domain->biased);
	weft_lock_init(&domain->hub_lock, domain->biased);
	weft_hash_init(&domain->regions);
	weft_triggers_init(&domain->triggers, domain->biased);
	domain->fid.ops = (struct fi_ops_domain *)&domain_ops;
	domain->fid.mr = (struct fi_ops_mr *)&weft_mr_ops;
}

static int open_device(struct weft_domain *domain)
{
	const struct weft_domain_ops *ops = domain->fabric->provider->domain;
	int ret = ops ? ops->open(domain->info, &domain->state) : 0;

	domain->device = ret ? NULL : ops;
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
	if (!ret && needs_thread(domain->info))
		ret = weft_progress_start(domain);
	if (ret) {
		domain_free(domain);
		return ret;
	}
	weft_object_publish(&domain->object, &domain->fid.fid, FI_CLASS_DOMAIN, &fid_ops, context);
	*fid = &domain->fid;
	return 0;
}

bool weft_domain_honours(const struct weft_domain *domain, const struct fi_info *info)
{
	return (!domain->biased || info->ep_attr->type != FI_EP_MSG) &&
	       (domain->progress || !needs_thread(info));
}

void weft_domain_fit_queues(const struct weft_domain *domain, struct fi_info *confirmed,
			    const struct fi_tx_attr *tx, const struct fi_rx_attr *rx)
{
	if (domain->device && tx && tx->size)
		confirmed->tx_attr->size = tx->size;
	if (domain->device && rx && rx->size)
		confirmed->rx_attr->size = rx->size;
}

bool weft_domain_serves(struct fid_domain *fid, const struct weft_provider *provider,
			const struct fi_info *answer, bool as_text)
{
	struct weft_domain *domain = weft_domain_of(fid);

	return fid->fid.ops == &fid_ops && domain->fabric->provider == provider &&
	       domain->info->addr_format == answer->addr_format &&
	       domain->notation.is_text == as_text &&
	       !strcmp(domain->info->domain_attr->name, answer->domain_attr->name) &&
	       (!domain->biased || !data_calls_overlap(answer)) &&
	       weft_domain_honours(domain, answer);
}
