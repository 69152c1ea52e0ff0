/* SPDX-License-Identifier: BSD-2-Clause */
/* Transmit and receive contexts: those of a scalable endpoint, and shared ones. */
#include <stdlib.h>

#include "util/ep/portal.h"

struct shared_tx {
	struct fid_stx fid;
	struct weft_object object;
};

/*
 * Put a context's attributes, of which either may be NULL, to the provider along with the rest of
 * @whole. Return 0 and a new fi_info, or an error, logged.
 */
static int confirm(struct weft_domain *domain, const struct fi_info *whole,
		   const struct fi_tx_attr *tx, const struct fi_rx_attr *rx, struct fi_info **info)
{
	struct fi_info wanted = *whole;

	wanted.tx_attr = tx ? (struct fi_tx_attr *)tx : wanted.tx_attr;
	wanted.rx_attr = rx ? (struct fi_rx_attr *)rx : wanted.rx_attr;
	return weft_fabric_reconfirm(domain->fabric, domain, wanted, info);
}

/* A context has all that its endpoint has, so it may ask for no more. */
static int check_attributes(struct weft_ep *ep, const struct fi_tx_attr *tx,
			    const struct fi_rx_attr *rx)
{
	struct fi_info *info;
	int ret = tx || rx ? confirm(ep->domain, ep->info, tx, rx, &info) : 0;

	if (ret || (!tx && !rx))
		return ret;
	if (info->caps & ~ep->info->caps ||
	    info->tx_attr->msg_order & ~ep->info->tx_attr->msg_order)
		ret = weft_refuse(
			&ep->log, FI_EINVAL,
			"a context asks for capabilities or orders that its endpoint lacks");
	weft_info_free(info);
	return ret;
}

static int open_context(struct fid_ep *scalable_fid, int index, enum weft_role role,
			struct fi_tx_attr *tx, struct fi_rx_attr *rx, struct fid_ep **fid,
			void *context)
{
	struct weft_portal *scalable = weft_handle_of(scalable_fid)->portal, *portal;
	bool sends = role == WEFT_ROLE_TX_CONTEXT, is_free;
	struct weft_ep *ep = scalable->ep;
	size_t count;
	int ret;

	if (scalable->role != WEFT_ROLE_SCALABLE || !fid)
		return weft_refuse(&ep->log, FI_EINVAL,
				   "a context needs a scalable endpoint, and a place for its fid");
	count = sends ? scalable->contexts.tx_count : scalable->contexts.rx_count;
	if (index < 0 || (size_t)index >= count)
		return weft_refuse(&ep->log, FI_EINVAL,
				   "there are %zu such contexts, so none at %d", count, index);
	ret = check_attributes(ep, tx, rx);
	if (ret)
		return ret;
	weft_lock(&ep->domain->binding_lock);
	weft_shards_settle(scalable);
	weft_unlock(&ep->domain->binding_lock);
	portal = (sends ? scalable->contexts.tx : scalable->contexts.rx) + index;
	ep = portal->ep;
	weft_ep_lock(ep);
	is_free = portal->muted;
	if (is_free) {
		weft_portal_init(portal, role, ep, &scalable->object);
		portal->min_multi_recv = scalable->min_multi_recv;
		portal->enabled = false;
		portal->muted = false;
	}
	weft_worker_unlock(&ep->worker);
	if (!is_free)
		return weft_refuse(&ep->log, FI_EBUSY, "the context at %d is open already", index);
	if (tx) {
		portal->handle.tx_flags = tx->op_flags ? tx->op_flags : portal->handle.tx_flags;
		/* Nothing tells whether the caller's structure has the last member. */
		memcpy(tx, ep->info->tx_attr, offsetof(struct fi_tx_attr, tclass));
		tx->op_flags = portal->handle.tx_flags;
	} else if (rx) {
		if (rx->op_flags)
			portal->handle.rx_flags = rx->op_flags & WEFT_RX_DEFAULTS;
		*rx = *ep->info->rx_attr;
		rx->op_flags = portal->handle.rx_flags;
	}
	weft_portal_publish(portal, context);
	*fid = &portal->handle.fid;
	return 0;
}

int weft_tx_context_open(struct fid_ep *scalable, int index, struct fi_tx_attr *attr,
			 struct fid_ep **fid, void *context)
{
	return open_context(scalable, index, WEFT_ROLE_TX_CONTEXT, attr, NULL, fid, context);
}

int weft_rx_context_open(struct fid_ep *scalable, int index, struct fi_rx_attr *attr,
			 struct fid_ep **fid, void *context)
{
	return open_context(scalable, index, WEFT_ROLE_RX_CONTEXT, NULL, attr, fid, context);
}

static int confirm_shared(struct weft_domain *domain, size_t most, const struct fi_tx_attr *tx,
			  const struct fi_rx_attr *rx, const void *fid, struct fi_info **info)
{
	if (!fid)
		return weft_refuse_null(&domain->object.log, "opening a shared context",
					"its place");
	if (!most)
		return weft_refuse(&domain->object.log, FI_ENOSYS, "not offered: shared contexts");
	return confirm(domain, domain->info, tx, rx, info);
}

static int shared_tx_close(struct fid *fid)
{
	return weft_object_free(weft_shared_tx_of(fid), "shared transmit context", fid);
}

static const struct fi_ops shared_tx_ops = { WEFT_FID_OPS(shared_tx_close), WEFT_NO_BIND,
					     WEFT_NO_CONTROL };

struct weft_object *weft_shared_tx_of(struct fid *fid)
{
	if (!fid || fid->ops != &shared_tx_ops)
		return NULL;
	return &weft_container_of(fid, struct shared_tx, fid.fid)->object;
}

/* An endpoint's sends take only memory, and only while they wait, so there is nothing to share. */
int weft_shared_tx_open(struct fid_domain *domain_fid, struct fi_tx_attr *attr,
			struct fid_stx **fid, void *context)
{
	static const struct fi_ops_ep no_ops = { .size = sizeof(no_ops),
						 WEFT_NOSYS(fi_ops_ep, cancel, control),
						 WEFT_NOSYS(fi_ops_ep, getopt, control),
						 WEFT_NOSYS(fi_ops_ep, setopt, control) };
	struct weft_domain *domain = weft_domain_of(domain_fid);
	struct shared_tx *shared;
	struct fi_info *info;
	int ret = confirm_shared(domain, domain->info->domain_attr->max_ep_stx_ctx, attr, NULL, fid,
				 &info);

	if (ret)
		return ret;
	weft_info_free(info);
	shared = calloc(1, sizeof(*shared));
	if (!shared)
		return -FI_ENOMEM;
	shared->fid.ops = (struct fi_ops_ep *)&no_ops;
	weft_object_init(&shared->object, &domain->object, FI_LOG_EP_CTRL);
	weft_object_publish(&shared->object, &shared->fid.fid, FI_CLASS_STX_CTX, &shared_tx_ops,
			    context);
	*fid = &shared->fid;
	return 0;
}

int weft_shared_rx_open(struct fid_domain *domain_fid, struct fi_rx_attr *attr, struct fid_ep **fid,
			void *context)
{
	struct weft_domain *domain = weft_domain_of(domain_fid);
	struct weft_portal *portal;
	struct fi_info *info;
	int ret = confirm_shared(domain, domain->info->domain_attr->max_ep_srx_ctx, NULL, attr, fid,
				 &info);

	if (ret)
		return ret;
	weft_domain_fit_queues(domain, info, NULL, attr);
	ret = weft_hub_portal_open(domain, WEFT_ROLE_SHARED_RX, info, domain->offered, &portal);
	if (ret)
		return ret;
	weft_portal_publish(portal, context);
	*fid = &portal->handle.fid;
	return weft_portal_enable(portal); /* This cannot fail: it needs no bindings. */
}
