/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_endpoint() and fi_scalable_ep(). */
#include <stdlib.h>

#include "util/ep/portal.h"
#include "util/queue/eq.h"

static int confirm(struct weft_domain *domain, const struct fi_info *info, const void *fid,
		   struct fi_info **confirmed, struct weft_offered *offered)
{
	const struct weft_log *log = &domain->object.log;
	const char *fault = NULL;
	int ret;

	if (!info || !fid)
		return weft_refuse_null(log, "opening an endpoint", "info or ep");
	ret = weft_fabric_confirm(domain->fabric, domain, info, confirmed, offered);
	if (ret)
		return ret;
	if ((*confirmed)->addr_format != domain->info->addr_format ||
	    (info->addr_format && (info->addr_format == FI_ADDR_STR) != domain->notation.is_text))
		fault = "has another address format than the domain";
	else if (!weft_domain_honours(domain, *confirmed))
		fault = "has an endpoint type or a progress model that the domain was not opened for";
	if (!fault)
		return 0;
	weft_info_free(*confirmed);
	return weft_refuse(log, FI_EINVAL, "the fi_info %s", fault);
}

int weft_hub_portal_open(struct weft_domain *domain, enum weft_role role, struct fi_info *info,
			 struct weft_portal **out)
{
	struct weft_portal *portal = calloc(1, sizeof(*portal));
	struct weft_ep *hub;
	int ret = portal ? weft_ep_hub(domain, &hub) : -FI_ENOMEM;

	if (!ret) {
		portal->info = info;
		weft_portal_init(portal, role, hub, &domain->object);
		weft_lock(hub->lock);
		ret = hub->ops.open_portal ? hub->ops.open_portal(hub->impl, portal) : 0;
		weft_unlock(hub->lock);
	}
	if (ret) {
		weft_info_free(info);
		free(portal);
		return ret;
	}
	*out = portal;
	return 0;
}

static int open_connected(struct weft_domain *domain, struct fi_info *info, fid_t handle,
			  struct fid_ep **fid, void *context)
{
	size_t len = domain->notation.format->len;
	struct weft_portal *portal;
	int ret = weft_hub_portal_open(domain, WEFT_ROLE_CONNECTED, info, &portal);

	if (ret)
		return ret;
	weft_copy(&portal->connection.name, info->src_addr, weft_min(info->src_addrlen, len));
	weft_copy(&portal->connection.peer, info->dest_addr, weft_min(info->dest_addrlen, len));
	weft_portal_publish(portal, context);
	if (!(portal->connection.start = weft_eq_room()) ||
	    !(portal->connection.end = weft_eq_room()))
		ret = -FI_ENOMEM;
	else if (handle)
		ret = weft_passive_hand_over(portal, handle);
	if (ret)
		fi_close(&portal->handle.fid.fid);
	else
		*fid = &portal->handle.fid;
	return ret;
}

/* The contexts follow the portal in its block of memory. This takes @info, even if it fails. */
static int open_addressed(struct weft_domain *domain, enum weft_role role, struct fi_info *info,
			  struct weft_offered offered, size_t tx_count, size_t rx_count,
			  struct weft_portal **out)
{
	struct weft_portal *portal = calloc(1 + tx_count + rx_count, sizeof(*portal));
	struct weft_ep shape = { .kind = WEFT_EP_ADDRESSED,
				 .fabric = domain->fabric,
				 .domain = domain,
				 .info = info,
				 .offered = offered,
				 .notation = domain->notation,
				 .receiver_count = weft_max(rx_count, 1) };
	struct weft_ep *ep;
	int ret;

	if (!portal) {
		weft_info_free(info);
		return -FI_ENOMEM;
	}
	shape.receivers = rx_count ? portal + 1 : portal;
	ret = weft_ep_open(&shape, &ep);
	if (ret) {
		free(portal);
		return ret;
	}
	weft_portal_init(portal, role, ep, &domain->object);
	portal->contexts.rx = portal + 1;
	portal->contexts.rx_count = rx_count;
	portal->contexts.tx = portal + 1 + rx_count;
	portal->contexts.tx_count = tx_count;
	for (size_t i = 1; i <= tx_count + rx_count; i++) {
		portal[i].ep = ep;
		portal[i].muted = true;
	}
	*out = portal;
	return 0;
}

int weft_endpoint_open(struct fid_domain *domain_fid, struct fi_info *wish, struct fid_ep **fid,
		       void *context)
{
	struct weft_domain *domain = weft_domain_of(domain_fid);
	struct weft_portal *portal;
	struct weft_offered offered = { 0 };
	struct fi_info *info;
	int ret = confirm(domain, wish, fid, &info, &offered);

	if (ret)
		return ret;
	if (info->ep_attr->type == FI_EP_MSG) {
		weft_domain_fit_queues(domain, info, wish->tx_attr, wish->rx_attr);
		return open_connected(domain, info, wish->handle, fid, context);
	}
	ret = open_addressed(domain, WEFT_ROLE_ENDPOINT, info, offered, 0, 0, &portal);
	if (ret)
		return ret;
	weft_portal_publish(portal, context);
	*fid = &portal->handle.fid;
	return 0;
}

static size_t own_contexts(size_t count)
{
	return count == FI_SHARED_CONTEXT ? 0 : count;
}

/* In a direction whose context is shared, the scalable endpoint is bound and posted to itself. */
int weft_scalable_open(struct fid_domain *domain_fid, struct fi_info *wish, struct fid_ep **fid,
		       void *context)
{
	struct weft_domain *domain = weft_domain_of(domain_fid);
	struct weft_portal *portal;
	struct weft_offered offered = { 0 };
	struct fi_info *info;
	int ret = confirm(domain, wish, fid, &info, &offered);

	if (ret)
		return ret;
	if (info->ep_attr->type == FI_EP_MSG ||
	    weft_max(info->domain_attr->max_ep_tx_ctx, info->domain_attr->max_ep_rx_ctx) <= 1) {
		weft_info_free(info);
		return weft_refuse(&domain->object.log, FI_ENOSYS,
				   "not offered: scalable endpoints of this type");
	}
	ret = open_addressed(domain, WEFT_ROLE_SCALABLE, info, offered,
			     own_contexts(info->ep_attr->tx_ctx_cnt),
			     own_contexts(info->ep_attr->rx_ctx_cnt), &portal);
	if (ret)
		return ret;
	portal->tx.present = !portal->contexts.tx_count;
	portal->rx.present = !portal->contexts.rx_count;
	weft_portal_publish(portal, context);
	*fid = &portal->handle.fid;
	return 0;
}
