/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_endpoint(), fi_scalable_ep() and fi_passive_ep(). */
#include <stdlib.h>

#include "util/ep/portal.h"
#include "util/queue/eq.h"

#define BACKLOG 65536

static int confirm(struct weft_domain *domain, const struct fi_info *info, const void *fid,
		   struct fi_info **confirmed, struct weft_offered *offered)
{
	const struct weft_log *log = &domain->object.log;
	int ret;

	if (!info || !fid)
		return weft_refuse_null(log, "opening an endpoint", "info or ep");
	ret = weft_fabric_confirm(domain->fabric, domain, info, confirmed, offered);
	if (ret)
		return ret;
	if ((*confirmed)->addr_format == domain->info->addr_format &&
	    (!info->addr_format || (info->addr_format == FI_ADDR_STR) == domain->notation.is_text))
		return 0;
	weft_info_free(*confirmed);
	return weft_refuse(log, FI_EINVAL,
			   "the fi_info has another address format than the domain");
}

int weft_hub_portal_open(struct weft_domain *domain, enum weft_role role, struct fi_info *info,
			 struct weft_offered offered, struct weft_portal **out)
{
	struct weft_portal *portal = calloc(1, sizeof(*portal));
	struct weft_ep *hub;
	int ret = portal ? weft_ep_hub(domain, offered, &hub) : -FI_ENOMEM;

	if (!ret) {
		portal->info = info;
		weft_portal_init(portal, role, hub, &domain->object);
		weft_ep_lock(hub);
		ret = hub->ops.open_portal ? hub->ops.open_portal(hub->impl, portal) : 0;
		weft_worker_unlock(&hub->worker);
	}
	if (ret) {
		weft_info_free(info);
		free(portal);
		return ret;
	}
	*out = portal;
	return 0;
}

static int open_connected(struct weft_domain *domain, struct fi_info *info,
			  struct weft_offered offered, fid_t handle, struct fid_ep **fid,
			  void *context)
{
	size_t len = domain->notation.format->len;
	struct weft_portal *portal;
	int ret = weft_hub_portal_open(domain, WEFT_ROLE_CONNECTED, info, offered, &portal);

	if (ret)
		return ret;
	weft_copy(&portal->connection.name, info->src_addr, weft_min(info->src_addrlen, len));
	weft_copy(&portal->connection.peer, info->dest_addr, weft_min(info->dest_addrlen, len));
	weft_portal_publish(portal, context);
	if (!(portal->connection.start = weft_eq_reserve()) ||
	    !(portal->connection.end = weft_eq_reserve()))
		ret = -FI_ENOMEM;
	else if (handle)
		ret = weft_passive_hand_over(portal, handle);
	if (ret)
		fi_close(&portal->handle.fid.fid);
	else
		*fid = &portal->handle.fid;
	return ret;
}

/* The contexts follow the portal in its block of memory. This owns @info, even if it fails. */
static int open_addressed(struct weft_domain *domain, enum weft_role role, struct fi_info *info,
			  struct weft_offered offered, size_t tx_count, size_t rx_count,
			  struct fid_ep **fid, void *context)
{
	size_t shards = weft_shards_wanted(tx_count, rx_count);
	size_t rx_room = rx_count ? weft_max(rx_count, shards) : 0;
	struct weft_portal *portal = calloc(1 + tx_count + rx_room, sizeof(*portal));
	struct weft_ep proto = { .kind = WEFT_EP_ADDRESSED,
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
	proto.receivers = rx_count ? portal + 1 : portal;
	/* The provider may write its choices into the fi_info. Without memory there is one shard.
	 */
	if (shards > 1 && domain->info->domain_attr->threading != FI_THREAD_DOMAIN)
		portal->contexts.wish = weft_core_info_copy(info, WEFT_ABI_NEWEST);
	ret = weft_ep_open(&proto, &ep);
	if (ret) {
		weft_info_free(portal->contexts.wish);
		free(portal);
		return ret;
	}
	weft_portal_init(portal, role, ep, &domain->object);
	portal->contexts.rx = portal + 1;
	portal->contexts.rx_count = rx_count;
	portal->contexts.tx = portal + 1 + rx_room;
	portal->contexts.tx_count = tx_count;
	for (size_t i = 1; i <= tx_count + rx_room; i++) {
		portal[i].ep = ep;
		portal[i].role = i <= rx_room ? WEFT_ROLE_RX_CONTEXT : WEFT_ROLE_TX_CONTEXT;
		portal[i].muted = true;
	}
	portal->tx.present = !tx_count;
	portal->rx.present = !rx_count;
	weft_portal_publish(portal, context);
	*fid = &portal->handle.fid;
	return 0;
}

int weft_endpoint_open(struct fid_domain *domain_fid, struct fi_info *wanted, struct fid_ep **fid,
		       void *context)
{
	struct weft_domain *domain = weft_domain_of(domain_fid);
	struct weft_offered offered = { 0 };
	struct fi_info *info;
	int ret = confirm(domain, wanted, fid, &info, &offered);

	if (ret)
		return ret;
	if (info->ep_attr->type == FI_EP_MSG) {
		weft_domain_fit_queues(domain, info, wanted->tx_attr, wanted->rx_attr);
		return open_connected(domain, info, offered, wanted->handle, fid, context);
	}
	return open_addressed(domain, WEFT_ROLE_ENDPOINT, info, offered, 0, 0, fid, context);
}

static size_t own_contexts(size_t count)
{
	return count == FI_SHARED_CONTEXT ? 0 : count;
}

/* In a direction whose context is shared, the scalable endpoint is bound and posted to itself. */
int weft_scalable_open(struct fid_domain *domain_fid, struct fi_info *wanted, struct fid_ep **fid,
		       void *context)
{
	struct weft_domain *domain = weft_domain_of(domain_fid);
	struct weft_offered offered = { 0 };
	struct fi_info *info;
	int ret = confirm(domain, wanted, fid, &info, &offered);

	if (ret)
		return ret;
	if (info->ep_attr->type == FI_EP_MSG ||
	    weft_max(info->domain_attr->max_ep_tx_ctx, info->domain_attr->max_ep_rx_ctx) <= 1) {
		weft_info_free(info);
		return weft_refuse(&domain->object.log, FI_ENOSYS,
				   "not offered: scalable endpoints of this type");
	}
	return open_addressed(domain, WEFT_ROLE_SCALABLE, info, offered,
			      own_contexts(info->ep_attr->tx_ctx_cnt),
			      own_contexts(info->ep_attr->rx_ctx_cnt), fid, context);
}

/* A request's fi_info must open a domain and an endpoint, just as the passive endpoint's would. */
static struct fi_info *make_request_info(const struct weft_ep *ep, const struct fi_info *wanted)
{
	struct fi_info *answer = weft_core_info_copy(ep->info, WEFT_ABI_NEWEST);

	if (!answer)
		return NULL;
	if (wanted->domain_attr)
		answer->domain_attr->mr_mode = wanted->domain_attr->mr_mode;
	answer->fabric_attr->prov_name = strdup(ep->fabric->provider->name);
	if (answer->fabric_attr->prov_name)
		return answer;
	weft_info_free(answer);
	return NULL;
}

static int open_passive_ep(struct weft_portal *portal, struct weft_fabric *fabric,
			   const struct fi_info *wanted)
{
	struct weft_ep proto = { .kind = WEFT_EP_PASSIVE, .fabric = fabric, .receivers = portal };
	int ret = weft_fabric_confirm(fabric, NULL, wanted, &proto.info, &proto.offered);

	if (ret)
		return ret;
	if (proto.info->ep_attr->type != FI_EP_MSG) {
		weft_info_free(proto.info);
		return weft_refuse(&fabric->object.log, FI_EINVAL,
				   "a passive endpoint needs an fi_info of FI_EP_MSG");
	}
	proto.notation = (struct weft_notation){ fabric->provider->addr_format(proto.info),
						 weft_info_is_text(fabric->provider, wanted) };
	return weft_ep_open(&proto, &portal->ep);
}

int weft_passive_open(struct fid_fabric *fabric_fid, struct fi_info *info, struct fid_pep **fid,
		      void *context)
{
	struct weft_fabric *fabric = weft_fabric_of(fabric_fid);
	struct weft_portal *portal;
	int ret;

	if (!info || !fid)
		return weft_refuse_null(&fabric->object.log, "fi_passive_ep", "info or pep");
	portal = calloc(1, sizeof(*portal));
	ret = portal ? open_passive_ep(portal, fabric, info) : -FI_ENOMEM;
	if (ret) {
		free(portal);
		return ret;
	}
	weft_portal_init(portal, WEFT_ROLE_PASSIVE, portal->ep, &fabric->object);
	weft_portal_publish(portal, context);
	weft_list_init(&portal->passive.waiting);
	portal->passive.backlog = BACKLOG;
	portal->passive.answer = make_request_info(portal->ep, info);
	if (!portal->passive.answer ||
	    weft_member_list_add(&fabric->handles, &portal->handle.fid.fid)) {
		fi_close(&portal->handle.fid.fid);
		return -FI_ENOMEM;
	}
	*fid = (struct fid_pep *)&portal->handle.fid; /* A fid_pep is the start of a fid_ep. */
	return 0;
}
