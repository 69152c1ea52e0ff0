/* SPDX-License-Identifier: BSD-2-Clause */
#include <inttypes.h>
#include <stdlib.h>

#include "util/av/av.h"
#include "util/ep/ep.h"
#include "util/info/info.h"
#include "util/queue/wait.h"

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
	return &ep->loop;
}

void *weft_ep_domain(const struct weft_ep *ep)
{
	return ep->domain ? ep->domain->state : NULL;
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

int weft_ep_peer(struct weft_ep *ep, fi_addr_t index, union weft_addr *addr)
{
	if (weft_likely(!weft_av_get(ep->av, index, addr)) || weft_group_get(ep, index, addr))
		return 0;
	return weft_refuse(&ep->data_log, FI_EINVAL,
			   "%" PRIu64
			   " is not in the address vector, nor a group joined for sending",
			   index);
}

void weft_ep_attach(struct weft_ep *ep, const struct weft_ep_ops *ops, void *impl)
{
	ep->ops = (struct weft_ep_ops){ 0 };
	memcpy(&ep->ops, ops, weft_min(ops->size, sizeof(ep->ops)));
	if (!ep->ops.recv) {
		ep->ops.recv = weft_posted_add;
		ep->ops.cancel = weft_posted_cancel;
	}
	ep->progress = ep->ops.progress;
	ep->impl = impl;
}

void weft_ep_run_loop(struct weft_ep *ep)
{
	weft_loop_run(&ep->loop, 1);
}

void weft_ep_pace_loop(struct weft_ep *ep, bool idle)
{
	if (weft_loop_due(&ep->loop, idle))
		weft_loop_run(&ep->loop, UINT32_MAX - 1);
}

size_t weft_ep_cm_data_size(const struct weft_ep *ep)
{
	const struct weft_cm_ops *cm = ep->ops.cm;

	if (!cm || cm->size < WEFT_SIZE_THROUGH(struct weft_cm_ops, data_size) || !cm->data_size)
		return WEFT_CM_DATA_MAX;
	return weft_min(cm->data_size, WEFT_CM_DATA_MAX);
}

void weft_ep_progress(struct weft_ep *ep)
{
	weft_lock(ep->lock);
	if (ep->enabled)
		weft_ep_progress_locked(ep);
	weft_unlock(ep->lock);
}

static void wake_sleepers(struct weft_ep *ep)
{
	for (size_t i = 0; i < ep->waits.count; i++)
		weft_wait_notify(ep->waits.members[i]);
}

static int arm_locked(struct weft_ep *ep)
{
	int ret = ep->ops.arm ? ep->ops.arm(ep->impl) : 0;

	ep->armed = true;
	return ret ? ret : weft_loop_arm(&ep->loop);
}

int weft_ep_arm(struct weft_ep *ep)
{
	int ret;

	weft_lock(ep->lock);
	ret = ep->enabled ? arm_locked(ep) : 0;
	weft_unlock(ep->lock);
	return ret;
}

void weft_ep_rearm(struct weft_ep *ep)
{
	ep->armed = false;
	for (size_t i = 0; i < ep->waits.count; i++) {
		if (weft_wait_is_watched(ep->waits.members[i])) {
			if (arm_locked(ep))
				wake_sleepers(ep);
			return;
		}
	}
}

int weft_ep_add_wait(struct weft_ep *ep, struct weft_wait *wait)
{
	int ret;

	weft_lock(ep->lock);
	ret = weft_loop_allow_sleep(&ep->loop);
	if (!ret)
		ret = weft_roster_add(&ep->waits, wait);
	if (!ret && (ret = weft_wait_watch(wait, &ep->loop)))
		weft_roster_remove(&ep->waits, wait);
	if (!ret && ep->enabled) /* Whoever sleeps there has not armed this endpoint. */
		weft_wait_notify(wait);
	weft_unlock(ep->lock);
	return ret;
}

void weft_ep_remove_wait(struct weft_ep *ep, struct weft_wait *wait)
{
	weft_lock(ep->lock);
	weft_roster_remove(&ep->waits, wait);
	weft_wait_unwatch(wait, &ep->loop);
	weft_unlock(ep->lock);
}

void weft_ep_forget(struct weft_ep *ep, fi_addr_t index)
{
	weft_lock(ep->lock);
	if (ep->enabled && ep->hooks)
		ep->hooks->forget(ep->impl, index);
	weft_unlock(ep->lock);
}

void weft_ep_revoke(struct weft_ep *ep, const struct weft_mr *region)
{
	weft_lock(ep->lock);
	if (ep->enabled && ep->hooks)
		ep->hooks->revoke(ep->impl, region);
	weft_ep_unlock(ep);
}

int weft_ep_enable(struct weft_ep *ep)
{
	int ret;

	if (ep->enabled)
		return 0;
	ret = ep->av ? weft_roster_add(&ep->av->endpoints, ep) : 0;
	if (ret)
		return ret;
	ret = ep->domain ? weft_domain_add_endpoint(ep->domain, ep) : 0;
	if (ret) {
		if (ep->av)
			weft_roster_remove(&ep->av->endpoints, ep);
		return ret;
	}
	weft_lock(ep->lock);
	ep->enabled = true;
	wake_sleepers(ep); /* They have not armed it. */
	weft_unlock(ep->lock);
	return 0;
}

static void ep_free(struct weft_ep *ep)
{
	weft_loop_fini(&ep->loop);
	weft_pool_fini(&ep->posted_pool);
	weft_info_free(ep->info);
	free(ep);
}

/* Closing may linger, so the domain's other endpoints must be able to go on without this one. */
void weft_ep_close(struct weft_ep *ep)
{
	bool listed = ep->enabled && ep->domain;

	if (listed)
		weft_domain_retire_endpoint(ep->domain, ep);
	if (listed && ep->av)
		weft_roster_remove(&ep->av->endpoints, ep);
	weft_lock(ep->lock);
	ep->enabled = false;
	ep->armed = false;
	ep->ops.close(ep->impl);
	weft_unlock(ep->lock);
	if (listed)
		weft_domain_remove_endpoint(ep->domain, ep);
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

static int bring_to_life(struct weft_ep *ep)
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

int weft_ep_open(const struct weft_ep *shape, struct weft_ep **out)
{
	const struct weft_provider *provider = shape->fabric->provider;
	struct weft_ep *ep = malloc(sizeof(*ep));
	int ret = -FI_ENOMEM;

	if (ep) {
		*ep = *shape;
		ep->log = (struct weft_log){ provider->name, FI_LOG_EP_CTRL };
		ep->data_log = (struct weft_log){ provider->name, FI_LOG_EP_DATA };
		ep->lock = &ep->own_lock;
		weft_posted_init(ep);
		weft_list_init(&ep->groups);
		weft_lock_init(ep->lock, ep->domain ? ep->domain->biased : NULL);
		ret = weft_loop_init(&ep->loop, &ep->log);
	}
	if (ret) {
		weft_info_free(shape->info);
		free(ep);
		return ret;
	}
	ret = bring_to_life(ep);
	if (ret)
		ep_free(ep);
	else
		*out = ep;
	return ret;
}

static int confirm_at(struct weft_ep *ep, const union weft_addr *name, struct fi_info **info)
{
	struct fi_info wish = *ep->info;
	struct weft_domain *domain = ep->domain;

	wish.src_addr = (void *)name;
	wish.src_addrlen = ep->notation.format->len;
	wish.dest_addr = NULL;
	return weft_fabric_confirm(ep->fabric, domain, &wish, info, NULL);
}

/* The new life begins before the old one ends, so that a failure loses nothing. */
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

static int open_hub(struct weft_domain *domain)
{
	struct weft_ep shape = { .kind = WEFT_EP_HUB,
				 .fabric = domain->fabric,
				 .domain = domain,
				 .notation = domain->notation,
				 .offered = domain->offered,
				 .info = weft_core_info_copy(domain->info, WEFT_ABI_NEWEST) };
	struct weft_ep *hub;
	int ret = shape.info ? weft_ep_open(&shape, &hub) : -FI_ENOMEM;

	if (ret)
		return ret;
	ret = weft_ep_enable(hub);
	if (ret)
		weft_ep_close(hub);
	else
		domain->hub = hub;
	return ret;
}

int weft_ep_hub(struct weft_domain *domain, struct weft_ep **hub)
{
	int ret;

	weft_lock(&domain->hub_lock);
	ret = domain->hub ? 0 : open_hub(domain);
	*hub = domain->hub;
	weft_unlock(&domain->hub_lock);
	return ret;
}
