/* SPDX-License-Identifier: BSD-2-Clause */
/* A portal's life: its fid, enabling, default flags, aliases and closing. */
#include <stdlib.h>

#include <rdma/fi_collective.h>

#include "util/ep/portal.h"
#include "util/queue/eq.h"

#define MIN_MULTI_RECV 64

static const struct fi_ops fid_ops;

static struct weft_handle *handle_from(struct fid *fid)
{
	return weft_container_of(fid, struct weft_handle, fid.fid);
}

struct weft_portal *weft_portal_of(struct fid *fid)
{
	return fid && fid->ops == &fid_ops ? handle_from(fid)->portal : NULL;
}

static struct weft_portal *scalable_of(struct weft_portal *context)
{
	return weft_container_of(context->object.parent, struct weft_portal, object);
}

static bool is_context(const struct weft_portal *portal)
{
	return portal->role == WEFT_ROLE_TX_CONTEXT || portal->role == WEFT_ROLE_RX_CONTEXT;
}

/* Programs that use one direction often bind one CQ. The other direction is then refused. */
static int check_bindings(struct weft_portal *portal)
{
	const struct fi_ep_attr *attr = weft_portal_info(portal)->ep_attr;
	const struct weft_log *log = &portal->object.log;
	enum weft_role role = portal->role;

	if ((role == WEFT_ROLE_ENDPOINT || role == WEFT_ROLE_CONNECTED) && !portal->tx.cq &&
	    !portal->rx.cq)
		return weft_refuse(log, FI_ENOCQ, "the endpoint has no CQ bound");
	if (portal->ep->kind == WEFT_EP_ADDRESSED && !portal->ep->av)
		return weft_refuse(log, FI_ENOAV, "the endpoint has no address vector bound");
	if (portal->shared_rx && !portal->rx.cq)
		return weft_refuse(log, FI_ENOCQ,
				   "no CQ is bound for the shared context's receives");
	if ((role == WEFT_ROLE_CONNECTED || role == WEFT_ROLE_PASSIVE) && !portal->eq)
		return weft_refuse(log, FI_ENOEQ, "the endpoint has no event queue bound");
	if (portal->tx.present && attr->tx_ctx_cnt == FI_SHARED_CONTEXT && !portal->shared_tx)
		return weft_refuse(log, FI_EOPBADSTATE, "no shared transmit context is bound");
	if (portal->rx.present && attr->rx_ctx_cnt == FI_SHARED_CONTEXT && !portal->shared_rx &&
	    role != WEFT_ROLE_SHARED_RX)
		return weft_refuse(log, FI_EOPBADSTATE, "no shared receive context is bound");
	return 0;
}

static void configure(struct weft_portal *portal)
{
	if (portal->ep->hooks)
		portal->ep->hooks->configure(portal->ep->impl, portal);
}

static void open_sides(struct weft_portal *portal)
{
	uint64_t caps = weft_portal_info(portal)->caps;

	portal->tx.implied = portal->tx.selective ? 0 : FI_COMPLETION;
	portal->rx.implied = portal->rx.selective ? 0 : FI_COMPLETION;
	portal->tx.caps = portal->tx.cq ? caps & (WEFT_KINDS | WEFT_OUTBOUND) : 0;
	if (portal->role == WEFT_ROLE_SHARED_RX || (portal->rx.cq && !portal->shared_rx))
		portal->rx.caps = caps & (WEFT_KINDS | FI_RECV);
	if (caps & FI_SOURCE_ERR || weft_portal_counter(portal, FI_RECV))
		portal->rx.implied |= WEFT_OP_WATCHED;
	if (portal->role == WEFT_ROLE_SHARED_RX) /* The rest is up to the endpoint that fills it. */
		portal->rx.implied = WEFT_OP_SHARED;
}

static int enable(struct weft_portal *portal)
{
	struct weft_ep *ep = portal->ep;
	int ret;

	if (portal->enabled)
		return 0;
	weft_portal_inherit(portal);
	ret = check_bindings(portal);
	if (ret || (ret = weft_portal_attach(portal)))
		return ret;
	/* A message may come as soon as the endpoint is enabled, so the portal is ready first. */
	weft_lock(ep->lock);
	ret = ep->ops.enable_portal ? ep->ops.enable_portal(ep->impl, portal) : 0;
	if (!ret) {
		open_sides(portal);
		portal->impl = ep->impl;
		portal->enabled = true;
		configure(portal);
	}
	weft_ep_unlock(ep);
	if (ret)
		weft_portal_detach(portal);
	return ret;
}

int weft_portal_enable(struct weft_portal *portal)
{
	int ret;

	weft_domain_exclude(portal->ep->domain); /* Or a CQ would drive it half enabled. */
	ret = is_context(portal) ? enable(scalable_of(portal)) : 0;
	if (!ret)
		ret = enable(portal);
	if (!ret)
		ret = weft_ep_enable(portal->ep);
	weft_domain_admit(portal->ep->domain);
	return ret;
}

static int access_flags(struct weft_handle *handle, bool set, uint64_t *flags)
{
	uint64_t direction = flags ? *flags & (FI_TRANSMIT | FI_RECV) : 0;
	uint64_t *defaults = direction == FI_RECV ? &handle->rx_flags : &handle->tx_flags;
	const struct weft_offered *offered = &handle->portal->ep->offered;
	const struct weft_log *log = &handle->portal->object.log;

	if (direction != FI_TRANSMIT && direction != FI_RECV)
		return weft_refuse(log, FI_EINVAL,
				   "operation flags need one of FI_TRANSMIT and FI_RECV");
	if (!set) {
		*flags = *defaults;
		return 0;
	}
	if (weft_check_flags(log, "an endpoint's default", *flags & ~direction,
			     direction == FI_RECV ?
				     WEFT_RX_DEFAULTS & ~offered->rx_refused :
				     (WEFT_TX_DEFAULTS | FI_MULTICAST) & ~offered->tx_refused))
		return -FI_EBADFLAGS;
	*defaults = *flags & ~direction;
	return 0;
}

static int set_flags(struct weft_handle *handle, uint64_t *flags)
{
	struct weft_portal *portal = handle->portal;
	int ret = access_flags(handle, true, flags);

	weft_lock(portal->ep->lock);
	if (!ret && portal->enabled)
		configure(portal);
	weft_unlock(portal->ep->lock);
	return ret;
}

static void set_transfer_ops(struct fid_ep *fid)
{
#define NO(member) WEFT_NOSYS(fi_ops_collective, member, collectives)
	/* The API calls through this table unchecked, so even what is not offered needs one. */
	static const struct fi_ops_collective collective_ops = {
		.size = sizeof(collective_ops),
		NO(barrier),
		NO(broadcast),
		NO(alltoall),
		NO(allreduce),
		NO(allgather),
		NO(reduce_scatter),
		NO(reduce),
		NO(scatter),
		NO(gather),
		NO(msg),
	};

	fid->msg = (struct fi_ops_msg *)&weft_msg_ops;
	fid->tagged = (struct fi_ops_tagged *)&weft_tagged_ops;
	fid->rma = (struct fi_ops_rma *)&weft_rma_ops;
	fid->atomic = (struct fi_ops_atomic *)&weft_atomic_ops;
	fid->collective = (struct fi_ops_collective *)&collective_ops;
}

static int open_alias(struct weft_handle *original, struct fi_alias *wish)
{
	struct weft_handle alias = *original, *copy;
	int ret;

	if (!wish || !wish->fid)
		return weft_refuse_null(&alias.portal->object.log, "fi_ep_alias", "alias_ep");
	ret = access_flags(&alias, true, &wish->flags);
	if (ret)
		return ret;
	copy = malloc(sizeof(*copy));
	if (!copy)
		return -FI_ENOMEM;
	*copy = alias;
	set_transfer_ops(&copy->fid); /* A provider's own are for the portal's handle alone. */
	weft_object_hold(&alias.portal->object);
	*wish->fid = &copy->fid.fid;
	return 0;
}

static int set_backlog(struct weft_portal *portal, const int *backlog)
{
	if (!backlog || *backlog < 1)
		return weft_refuse(&portal->object.log, FI_EINVAL, "a backlog must be 1 or more");
	weft_lock(portal->ep->lock);
	portal->passive.backlog = (size_t)*backlog;
	weft_unlock(portal->ep->lock);
	return 0;
}

static int portal_control(struct fid *fid, int command, void *arg)
{
	struct weft_handle *handle = handle_from(fid);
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
	struct weft_ep *ep = handle_from(fid)->portal->ep;
	const void *table;

	if (!name || !ops)
		return weft_refuse_null(&ep->log, "fi_open_ops", "name or ops");
	table = ep->ops.extension ? ep->ops.extension(ep->impl, name) : NULL;
	if (!table)
		return weft_refuse(&ep->log, FI_ENOSYS, "there is no extension \"%s\"", name);
	*ops = (void *)table;
	return 0;
}

/* Stop all that the provider does for a portal, and close the endpoint if it is the portal's own.
 */
static void silence(struct weft_portal *portal)
{
	struct weft_ep *ep = portal->ep;
	bool owns_ep = ep->kind != WEFT_EP_HUB && !is_context(portal);
	struct weft_domain *domain = ep->domain;

	if (portal->enabled)
		weft_portal_detach(portal);
	if (domain)
		weft_triggers_drop(&domain->triggers, portal, false);
	weft_lock(ep->lock);
	portal->muted = true;
	weft_posted_drop(ep, portal);
	if (!owns_ep && ep->ops.close_portal)
		ep->ops.close_portal(ep->impl, portal);
	weft_ep_unlock(ep);
	if (portal->role == WEFT_ROLE_PASSIVE)
		weft_passive_fini(portal);
	if (owns_ep)
		weft_ep_close(ep);
	if (!domain)
		return;
	weft_triggers_drop(&domain->triggers, portal, true);
	weft_triggers_fire(&domain->triggers); /* Other contexts' operations may have failed. */
}

static int portal_close(struct fid *fid)
{
	struct weft_handle *handle = handle_from(fid);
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
	silence(portal);
	weft_eq_forget(portal->eq, fid);
	if (portal->role == WEFT_ROLE_CONNECTED) {
		free(portal->connection.start);
		free(portal->connection.end);
	}
	weft_portal_unbind(portal);
	weft_object_fini(&portal->object);
	weft_info_free(portal->info);
	if (!is_context(portal)) /* Those are part of their scalable endpoint. */
		free(portal);
	return 0;
}

static ssize_t portal_cancel(fid_t fid, void *context)
{
	struct weft_portal *portal = handle_from(fid)->portal;
	struct weft_ep *ep = portal->ep;

	if (!portal->enabled || !ep->domain)
		return weft_refuse(&ep->log, FI_EOPBADSTATE,
				   "fi_cancel: the endpoint is not enabled");
	if (context && !weft_triggers_cancel(&ep->domain->triggers, portal, context)) {
		if (!ep->ops.cancel)
			return weft_refuse(&ep->log, FI_ENOSYS,
					   "fi_cancel: the provider cannot take an operation back");
		weft_lock(ep->lock);
		ep->ops.cancel(ep->impl, portal, context);
		weft_ep_unlock(ep);
	}
	weft_triggers_fire(&ep->domain->triggers);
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

static const struct {
	size_t fclass;
	bool has_tx, has_rx;
} roles[] = {
	[WEFT_ROLE_ENDPOINT] = { FI_CLASS_EP, true, true },
	[WEFT_ROLE_CONNECTED] = { FI_CLASS_EP, true, true },
	[WEFT_ROLE_PASSIVE] = { FI_CLASS_PEP, false, false },
	[WEFT_ROLE_SCALABLE] = { FI_CLASS_SEP, false, false },
	[WEFT_ROLE_TX_CONTEXT] = { FI_CLASS_TX_CTX, true, false },
	[WEFT_ROLE_RX_CONTEXT] = { FI_CLASS_RX_CTX, false, true },
	[WEFT_ROLE_SHARED_RX] = { FI_CLASS_SRX_CTX, false, true },
};

void weft_portal_init(struct weft_portal *portal, enum weft_role role, struct weft_ep *ep,
		      struct weft_object *parent)
{
	const struct fi_info *info;

	portal->role = role;
	portal->ep = ep;
	portal->biased = ep->lock->biased;
	portal->tx = (struct weft_side){ .present = roles[role].has_tx };
	portal->rx = (struct weft_side){ .present = roles[role].has_rx };
	portal->min_multi_recv = MIN_MULTI_RECV;
	weft_object_init(&portal->object, parent, FI_LOG_EP_CTRL);
	info = weft_portal_info(portal);
	portal->handle = (struct weft_handle){
		.fid = { .ops = (struct fi_ops_ep *)&ep_ops,
			 .cm = (struct fi_ops_cm *)&weft_cm_ops },
		.portal = portal,
		.tx_flags = info->tx_attr->op_flags,
		.rx_flags = info->rx_attr->op_flags,
	};
	set_transfer_ops(&portal->handle.fid);
}

void weft_portal_publish(struct weft_portal *portal, void *context)
{
	weft_object_publish(&portal->object, &portal->handle.fid.fid, roles[portal->role].fclass,
			    &fid_ops, context);
}
