/* SPDX-License-Identifier: BSD-2-Clause */
/* The control calls on an endpoint's fid: default flags, aliases, cancelling and closing. */
#include <stdlib.h>

#include "util/ep/triggered.h"
#include "util/queue/background.h"
#include "util/queue/eq.h"

static const struct fi_ops fid_ops;

struct weft_portal *weft_portal_of(struct fid *fid)
{
	return fid && fid->ops == &fid_ops ? weft_portal_from(fid) : NULL;
}

struct weft_portal *weft_portal_enter(struct fid_ep *fid, const char *provider, void **impl)
{
	struct weft_portal *portal = fid ? weft_portal_of(&fid->fid) : NULL;

	if (!portal || strcmp(portal->ep->log.provider, provider) != 0)
		return NULL;
	weft_ep_lock(portal->ep);
	*impl = portal->ep->impl;
	return portal;
}

/* The default flags that a direction can have. */
static uint64_t settable_flags(const struct weft_offered *offered, uint64_t direction)
{
	return (offered->caps & FI_TRIGGER) |
	       (direction == FI_RECV ?
			WEFT_RX_DEFAULTS & ~offered->rx_refused :
			(WEFT_TX_DEFAULTS | FI_MULTICAST | FI_FENCE) & ~offered->tx_refused);
}

/* The flags that would change the operations of a direction, and so cannot just be left out. */
static uint64_t telling_flags(uint64_t direction)
{
	return direction == FI_RECV ? WEFT_RX_DEFAULTS | FI_PEEK | FI_CLAIM :
				      WEFT_TX_DEFAULTS | FI_FENCE | FI_REMOTE_CQ_DATA;
}

static int access_flags(struct weft_handle *handle, bool set, uint64_t *flags)
{
	uint64_t direction = flags ? *flags & (FI_TRANSMIT | FI_RECV) : 0;
	uint64_t *defaults = direction == FI_RECV ? &handle->rx_flags : &handle->tx_flags;
	uint64_t settable = settable_flags(&handle->portal->ep->offered, direction);
	const struct weft_log *log = &handle->portal->object.log;

	if (direction != FI_TRANSMIT && direction != FI_RECV)
		return weft_refuse(log, FI_EINVAL,
				   "operation flags need one of FI_TRANSMIT and FI_RECV");
	if (!set) {
		*flags = *defaults;
		return 0;
	}
	if (weft_check_flags(log, "an endpoint's default", *flags,
			     settable | (WEFT_HARMLESS_FLAGS & ~telling_flags(direction))))
		return -FI_EBADFLAGS;
	*defaults = *flags & settable;
	return 0;
}

static int set_flags(struct weft_handle *handle, uint64_t *flags)
{
	struct weft_portal *portal = handle->portal;
	int ret;

	weft_ep_lock(portal->ep);
	ret = access_flags(handle, true, flags);
	if (!ret)
		weft_portal_configure(portal);
	weft_worker_unlock(&portal->ep->worker);
	return ret;
}

static int open_alias(struct weft_handle *original, struct fi_alias *request)
{
	struct weft_handle alias = *original, *copy;
	int ret;

	if (!request || !request->fid)
		return weft_refuse_null(&alias.portal->object.log, "fi_ep_alias", "alias_ep");
	ret = access_flags(&alias, true, &request->flags);
	if (ret)
		return ret;
	copy = malloc(sizeof(*copy));
	if (!copy)
		return -FI_ENOMEM;
	*copy = alias;
	/* The provider's fast path, if it has one, is for the portal's own handle alone. */
	copy->fid = alias.portal->ep->fabric->ep_ops;
	copy->fid.fid = alias.fid.fid;
	weft_object_hold(&alias.portal->object);
	*request->fid = &copy->fid.fid;
	return 0;
}

static int set_backlog(struct weft_portal *portal, const int *backlog)
{
	if (!backlog || *backlog < 1)
		return weft_refuse(&portal->object.log, FI_EINVAL, "a backlog must be 1 or more");
	weft_ep_lock(portal->ep);
	portal->passive.backlog = (size_t)*backlog;
	weft_worker_unlock(&portal->ep->worker);
	return 0;
}

static int portal_control(struct fid *fid, int command, void *arg)
{
	struct weft_handle *handle = weft_handle_of((struct fid_ep *)fid);
	bool passive = handle->portal->role == WEFT_ROLE_PASSIVE;

	if (passive && command == FI_BACKLOG)
		return set_backlog(handle->portal, arg);
	if (!passive && command == FI_ENABLE)
		return weft_portal_enable(handle->portal);
	if (!passive && command == FI_GETOPSFLAG)
		return access_flags(handle, false, arg);
	if (!passive && command == FI_SETOPSFLAG)
		return set_flags(handle, arg);
	if (!passive && command == FI_ALIAS)
		return open_alias(handle, arg);
	return weft_refuse(&handle->portal->object.log, FI_ENOSYS, "no such command: %d", command);
}

static int portal_open_ops(struct fid *fid, const char *name, uint64_t flags, void **ops,
			   void *context)
{
	struct weft_ep *ep = weft_portal_from(fid)->ep;
	const void *table;

	if (!name || !ops)
		return weft_refuse_null(&ep->log, "fi_open_ops", "name or ops");
	table = ep->ops.extension ? ep->ops.extension(ep->impl, name) : NULL;
	if (!table)
		return weft_refuse(&ep->log, FI_ENOSYS, "there is no extension \"%s\"", name);
	*ops = (void *)table;
	return 0;
}

/* Stop all that the provider does for a portal. Close the weft_ep too, if the portal owns it. */
static void stop_portal(struct weft_portal *portal)
{
	struct weft_ep *ep = portal->ep;
	bool owns_ep = ep->kind != WEFT_EP_HUB && !weft_portal_is_context(portal);
	struct weft_domain *domain = ep->domain;

	if (portal->has_thread)
		weft_progress_thread_remove(&ep->worker);
	portal->has_thread = false;
	if (portal->enabled)
		weft_portal_detach(portal);
	if (domain)
		weft_triggered_drop(&domain->progress.triggers, portal, false);
	weft_ep_lock(ep);
	portal->muted = true;
	weft_posted_drop(ep, portal);
	if (!owns_ep && ep->ops.close_portal)
		ep->ops.close_portal(ep->impl, portal);
	weft_ep_unlock(ep);
	if (portal->role == WEFT_ROLE_PASSIVE)
		weft_passive_fini(portal);
	if (portal->role == WEFT_ROLE_SCALABLE)
		weft_info_free(portal->contexts.wish);
	if (owns_ep && ep->shards)
		weft_shards_close(ep);
	else if (owns_ep)
		weft_ep_close(ep);
	if (!domain)
		return;
	weft_triggered_drop(&domain->progress.triggers, portal, true);
	weft_triggers_fire(&domain->progress.triggers); /* Other contexts may have had errors. */
}

static int portal_close(struct fid *fid)
{
	struct weft_handle *handle = weft_handle_of((struct fid_ep *)fid);
	struct weft_portal *portal = handle->portal;
	int ret;

	if (handle != &portal->handle) {
		weft_object_release(&portal->object);
		free(handle);
		return 0;
	}
	ret = weft_object_check_idle(&portal->object, "endpoint");
	if (ret)
		return ret;
	stop_portal(portal);
	weft_eq_forget(portal->eq, fid);
	if (portal->role == WEFT_ROLE_CONNECTED) {
		free(portal->connection.start);
		free(portal->connection.end);
	}
	weft_portal_unbind(portal);
	weft_object_fini(&portal->object);
	weft_info_free(portal->info);
	if (!weft_portal_is_context(portal)) /* A context is freed with its scalable endpoint. */
		free(portal);
	return 0;
}

static ssize_t portal_cancel(fid_t fid, void *context)
{
	struct weft_portal *portal = weft_portal_from(fid);
	struct weft_ep *ep = portal->ep;

	if (!portal->enabled || !ep->domain) /* Nothing can have been posted. */
		return 0;
	if (context && !weft_triggered_cancel(&ep->domain->progress.triggers, portal, context)) {
		if (!ep->ops.cancel)
			return weft_refuse(&ep->log, FI_ENOSYS,
					   "fi_cancel: the provider cannot take an operation back");
		weft_ep_lock(ep);
		ep->ops.cancel(ep->impl, portal, context);
		weft_ep_unlock(ep);
	}
	weft_triggers_fire(&ep->domain->progress.triggers);
	return 0;
}

static const struct fi_ops fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = portal_close,
	.bind = weft_portal_bind,
	.control = portal_control,
	.ops_open = portal_open_ops,
};

static const struct fi_ops_ep ep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = portal_cancel,
	.getopt = weft_getopt,
	.setopt = weft_setopt,
	.tx_ctx = weft_tx_context_open,
	.rx_ctx = weft_rx_context_open,
	WEFT_NOSYS(fi_ops_ep, rx_size_left, size_left),
	WEFT_NOSYS(fi_ops_ep, tx_size_left, size_left),
};

struct fid_ep weft_handle_ops(const struct fid_ep *transfer_ops)
{
	struct fid_ep ops = *transfer_ops;

	ops.fid.ops = (struct fi_ops *)&fid_ops;
	ops.ops = (struct fi_ops_ep *)&ep_ops;
	ops.cm = (struct fi_ops_cm *)&weft_cm_ops;
	return ops;
}
