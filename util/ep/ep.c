/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>

#include "util/av/av.h"
#include "util/ep/ep.h"
#include "util/queue/progress_set.h"

enum weft_ep_kind weft_ep_kind(const struct weft_ep *ep)
{
	return ep->kind;
}

const struct fi_info *weft_ep_info(const struct weft_ep *ep)
{
	return ep->info;
}

const struct weft_log *weft_ep_log(const struct weft_ep *ep)
{
	return &ep->log;
}

struct weft_loop *weft_ep_loop(struct weft_ep *ep)
{
	return &ep->worker.loop;
}

void *weft_ep_domain(const struct weft_ep *ep)
{
	return ep->domain ? ep->domain->regions.device_state : NULL;
}

struct weft_av *weft_ep_av(const struct weft_ep *ep)
{
	return ep->av;
}

void weft_ep_wish(const struct weft_ep *ep, union weft_addr *name)
{
	const struct fi_info *info = ep->info;

	if (!info->src_addr ||
	    weft_addr_import(ep->notation.format, name, info->src_addr, info->src_addrlen))
		*name = (union weft_addr){ 0 };
}

int weft_ep_read_name(struct weft_ep *ep, const char *call, const void *bytes, size_t len,
		      union weft_addr *name)
{
	struct weft_query query = { 0 };

	if (weft_notation_read(ep->notation, bytes, len, &query, name))
		return weft_refuse(&ep->log, FI_EINVAL, "%s cannot use that address: %s", call,
				   query.why);
	return 0;
}

/* A provider need not run its loop, so each call tells the progress thread of the application. */
static void make_progress(void *arg)
{
	struct weft_ep *ep = arg;

	ep->ops.progress(ep->impl);
	if (ep->worker.watchdog.set)
		weft_watchdog_feed(&ep->worker.watchdog, weft_now());
}

static int arm(void *arg)
{
	struct weft_ep *ep = arg;

	return ep->ops.arm(ep->impl);
}

void weft_ep_attach(struct weft_ep *ep, const struct weft_ep_ops *ops, void *impl)
{
	ep->ops = (struct weft_ep_ops){ 0 };
	memcpy(&ep->ops, ops, weft_min(ops->size, sizeof(ep->ops)));
	if (!ep->ops.recv) {
		ep->ops.recv = weft_posted_add;
		ep->ops.cancel = weft_posted_cancel;
	}
	ep->impl = impl;
	ep->worker.progress = make_progress;
	ep->worker.arm = ep->ops.arm ? arm : NULL;
	ep->worker.arg = ep;
}

void weft_ep_run_loop(struct weft_ep *ep)
{
	weft_loop_run(&ep->worker.loop, 1);
}

void weft_ep_pace_loop(struct weft_ep *ep, bool idle)
{
	if (weft_loop_due(&ep->worker.loop, idle))
		weft_loop_run(&ep->worker.loop, UINT32_MAX - 1);
}

size_t weft_ep_cm_data_size(const struct weft_ep *ep)
{
	const struct weft_cm_ops *cm = ep->ops.cm;

	if (!cm || cm->size < WEFT_SIZE_THROUGH(struct weft_cm_ops, data_size) || !cm->data_size)
		return WEFT_CM_DATA_MAX;
	return weft_min(cm->data_size, WEFT_CM_DATA_MAX);
}

int weft_ep_enable(struct weft_ep *ep)
{
	int ret;

	if (ep->worker.enabled)
		return 0;
	if (ep->forbids_shared_memory && ep->drop_shared_memory) {
		weft_ep_lock(ep);
		ep->drop_shared_memory(ep->impl);
		weft_worker_unlock(&ep->worker);
	}
	ret = ep->av ? weft_member_list_add(&ep->av->workers, &ep->worker) : 0;
	if (ret)
		return ret;
	/* The first user id may have come since the portal was enabled. */
	if (weft_av_has_user_ids(ep->av)) {
		weft_ep_lock(ep);
		ep->worker.reconfigure(&ep->worker);
		weft_worker_unlock(&ep->worker);
	}
	ret = ep->domain ? weft_domain_add_worker(ep->worker.domain, &ep->worker) : 0;
	if (!ret)
		weft_worker_enable(&ep->worker);
	else if (ep->av)
		weft_member_list_remove(&ep->av->workers, &ep->worker);
	return ret;
}

static void ep_free(struct weft_ep *ep)
{
	weft_loop_fini(&ep->worker.loop);
	weft_shared_lock_fini(&ep->worker.lock);
	weft_pool_fini(&ep->posted_pool);
	weft_info_free(ep->info);
	free(ep);
}

/* Closing may linger, so the domain's other endpoints must be able to go on without this one. */
void weft_ep_close(struct weft_ep *ep)
{
	bool listed = ep->worker.enabled && ep->domain;

	if (listed)
		weft_domain_retire_worker(ep->worker.domain, &ep->worker);
	if (listed && ep->av)
		weft_member_list_remove(&ep->av->workers, &ep->worker);
	weft_ep_lock(ep);
	ep->worker.enabled = false;
	ep->worker.armed = false;
	ep->ops.close(ep->impl);
	weft_worker_unlock(&ep->worker);
	if (listed)
		weft_domain_remove_worker(ep->worker.domain, &ep->worker);
	if (ep->av)
		weft_object_release(&ep->av->object);
	ep_free(ep);
}

static bool is_whole(const struct weft_cm_ops *cm)
{
	return cm && cm->size >= WEFT_SIZE_THROUGH(struct weft_cm_ops, getname) && cm->listen &&
	       cm->reject && cm->release && cm->adopt && cm->connect && cm->accept &&
	       cm->shutdown && cm->getname;
}

/* What the provider's table lacks for the endpoint that it has offered, or NULL. */
static const char *missing_operation(const struct weft_ep *ep)
{
	const struct fi_domain_attr *attr = ep->info->domain_attr;
	const struct weft_ep_ops *ops = &ep->ops;
	bool has_contexts = ep->kind == WEFT_EP_HUB ||
			    weft_max(attr->max_ep_tx_ctx, attr->max_ep_rx_ctx) > 1;

	if ((!ops->send && ep->domain) || !ops->getname || !ops->progress || !ops->close)
		return "its size, send, getname, progress or close";
	if (ep->info->ep_attr->type == FI_EP_MSG && !is_whole(ops->cm))
		return "a whole cm";
	if (ep->kind == WEFT_EP_PASSIVE)
		return NULL;
	if (ops->recv == weft_posted_add &&
	    (ep->kind == WEFT_EP_HUB || attr->max_ep_rx_ctx > 1 ||
	     ep->offered.caps & (FI_TAGGED | FI_MULTI_RECV | FI_DIRECTED_RECV)))
		return "recv";
	if (ep->offered.caps & FI_MULTICAST && (!ops->join || !ops->leave))
		return "join or leave";
	if (has_contexts && !ops->close_portal)
		return "close_portal";
	return NULL;
}

static int open_in_provider(struct weft_ep *ep)
{
	int ret = ep->fabric->provider->endpoint(ep);
	const char *missing = ret ? NULL : missing_operation(ep);

	if (!missing)
		return ret;
	if (ep->ops.close)
		ep->ops.close(ep->impl);
	return weft_refuse(&ep->log, FI_ENOSYS,
			   "for what it offers, the provider's weft_ep_ops lacks %s", missing);
}

int weft_ep_open(const struct weft_ep *proto, struct weft_ep **out)
{
	const struct weft_provider *provider = proto->fabric->provider;
	struct weft_ep *ep = malloc(sizeof(*ep));
	int ret = -FI_ENOMEM;

	if (ep) {
		*ep = *proto;
		ep->log = (struct weft_log){ provider->name, FI_LOG_EP_CTRL };
		ep->data_log = (struct weft_log){ provider->name, FI_LOG_EP_DATA };
		ep->worker.domain = ep->domain ? &ep->domain->progress : NULL;
		weft_posted_init(ep);
		weft_list_init(&ep->groups);
		ret = weft_shared_lock_init(&ep->worker.lock);
	}
	if (!ret && (ret = weft_loop_init(&ep->worker.loop, &ep->log)))
		weft_shared_lock_fini(&ep->worker.lock);
	if (ret) {
		weft_info_free(proto->info);
		free(ep);
		return ret;
	}
	ret = open_in_provider(ep);
	if (ret)
		ep_free(ep);
	else
		*out = ep;
	return ret;
}

static int confirm_at(struct weft_ep *ep, const union weft_addr *name, struct fi_info **info)
{
	struct fi_info wanted = *ep->info;

	wanted.src_addr = (void *)name;
	wanted.src_addrlen = ep->notation.format->len;
	return weft_fabric_reconfirm(ep->fabric, ep->domain, wanted, info);
}

/* The provider opens the new endpoint before the old one closes, so a failure loses nothing. */
int weft_ep_rename(struct weft_ep *ep, const union weft_addr *name)
{
	struct weft_ep_ops old_ops = ep->ops;
	struct fi_info *old_info = ep->info;
	union weft_addr current = { 0 };
	void *old_impl = ep->impl;
	int ret;

	ep->ops.getname(ep->impl, &current);
	if (!memcmp(current.bytes, name->bytes, sizeof(current.bytes)))
		return 0;
	ret = confirm_at(ep, name, &ep->info);
	if (ret)
		ret = ret == -FI_EINVAL ? -FI_EADDRNOTAVAIL : ret;
	else if ((ret = ep->fabric->provider->endpoint(ep)))
		weft_info_free(ep->info);
	if (ret) {
		ep->info = old_info;
		return ret;
	}
	old_ops.close(old_impl);
	weft_info_free(old_info);
	if (ep->reports_unreachable)
		ep->reports_unreachable = !ep->ops.report_unreachable(ep->impl, true);
	return 0;
}

static int open_hub(struct weft_domain *domain, struct weft_offered offered)
{
	struct weft_ep proto = { .kind = WEFT_EP_HUB,
				 .fabric = domain->fabric,
				 .domain = domain,
				 .notation = domain->notation,
				 .offered = offered,
				 .info = weft_core_info_copy(domain->info, WEFT_ABI_NEWEST) };
	struct weft_ep *hub;
	int ret = proto.info ? weft_ep_open(&proto, &hub) : -FI_ENOMEM;

	if (ret)
		return ret;
	ret = weft_ep_enable(hub);
	if (ret)
		weft_ep_close(hub);
	else
		domain->hub = hub;
	return ret;
}

int weft_ep_hub(struct weft_domain *domain, struct weft_offered offered, struct weft_ep **hub)
{
	int ret;

	weft_lock(&domain->hub_lock);
	ret = domain->hub ? 0 : open_hub(domain, offered);
	*hub = domain->hub;
	weft_unlock(&domain->hub_lock);
	return ret;
}
