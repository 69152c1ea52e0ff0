/* SPDX-License-Identifier: BSD-2-Clause */
/* Binding queues, counters, an address vector and shared contexts to a portal. */
#include "util/av/av.h"
#include "util/ep/portal.h"
#include "util/queue/cntr.h"
#include "util/queue/cq.h"
#include "util/queue/eq.h"

/* Programs pass the same flags for all contexts, so a direction that a context lacks is ignored. */
static uint64_t own_directions(const struct weft_portal *portal, uint64_t flags)
{
	return flags &
	       ((portal->tx.present ? WEFT_OUTBOUND : 0) | (portal->rx.present ? WEFT_INBOUND : 0));
}

static int bind_cq(struct weft_portal *portal, struct weft_cq *cq, uint64_t flags)
{
	uint64_t directions = own_directions(portal, flags);
	const struct weft_log *log = &portal->object.log;

	if (weft_check_flags(log, "binding a CQ", flags,
			     FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION))
		return -FI_EBADFLAGS;
	if (!directions)
		return weft_refuse(
			log, FI_EBADFLAGS,
			"binding a CQ needs FI_TRANSMIT or FI_RECV, as far as the endpoint has them");
	if ((directions & FI_TRANSMIT && portal->tx.cq) || (directions & FI_RECV && portal->rx.cq))
		return weft_refuse(log, FI_EINVAL, "a CQ is bound for that direction already");
	if (directions & FI_TRANSMIT)
		weft_side_bind(&portal->tx, cq, flags & FI_SELECTIVE_COMPLETION);
	if (directions & FI_RECV)
		weft_side_bind(&portal->rx, cq, flags & FI_SELECTIVE_COMPLETION);
	return 0;
}

static int bind_counter(struct weft_portal *portal, struct weft_cntr *cntr, uint64_t flags)
{
	uint64_t directions = own_directions(portal, flags);
	const struct weft_log *log = &portal->object.log;

	if (weft_check_flags(log, "binding a counter", flags, WEFT_DIRECTIONS))
		return -FI_EBADFLAGS;
	if (!directions)
		return weft_refuse(log, FI_EBADFLAGS,
				   "binding a counter needs a direction that the endpoint has");
	if (directions & (FI_REMOTE_READ | FI_REMOTE_WRITE) &&
	    !(weft_portal_info(portal)->caps & FI_RMA_EVENT))
		return weft_refuse(log, FI_EBADFLAGS,
				   "counting a peer's RMA operations needs FI_RMA_EVENT");
	for (size_t i = 0; i < WEFT_PORTAL_COUNTERS; i++)
		if (directions & FI_READ << i && portal->counters[i])
			return weft_refuse(log, FI_EINVAL, "a counter is bound for that already");
	for (size_t i = 0; i < WEFT_PORTAL_COUNTERS; i++)
		if (directions & FI_READ << i)
			weft_cntr_hold(portal->counters[i] = cntr);
	return 0;
}

/* A connected endpoint has no use for a vector, but programs that serve both types bind one. */
static int bind_av(struct weft_ep *ep, struct weft_av *av)
{
	if (ep->kind != WEFT_EP_ADDRESSED)
		return 0;
	if (ep->av)
		return weft_refuse(&ep->log, FI_EINVAL, "an address vector is bound already");
	weft_object_hold(&av->object);
	ep->av = av;
	return 0;
}

static int bind_shared_tx(struct weft_portal *portal, struct weft_object *shared)
{
	if (portal->shared_tx || !portal->tx.present || portal->role == WEFT_ROLE_TX_CONTEXT)
		return weft_refuse(&portal->object.log, FI_EINVAL,
				   "the endpoint takes no shared transmit context, or has one");
	weft_object_hold(shared);
	portal->shared_tx = shared;
	return 0;
}

static int bind_shared_rx(struct weft_portal *portal, struct weft_portal *shared)
{
	if (portal->shared_rx || !portal->rx.present || portal->role == WEFT_ROLE_RX_CONTEXT ||
	    portal->role == WEFT_ROLE_SHARED_RX)
		return weft_refuse(&portal->object.log, FI_EINVAL,
				   "the endpoint takes no shared receive context, or has one");
	weft_object_hold(&shared->object);
	portal->shared_rx = shared;
	if (portal->ep != shared->ep)
		portal->ep->worker.lock = shared->ep->worker.lock;
	return 0;
}

/* The parent of an object that lives in a domain and can be bound, or NULL. */
static struct weft_object *parent_of(struct fid *fid, const struct fi_ops *portal_ops)
{
	struct weft_portal *portal = fid && fid->ops == portal_ops ? weft_portal_from(fid) : NULL;

	if (weft_cq_of(fid) || weft_cntr_of(fid))
		return weft_progress_set_of(fid)->object.parent;
	if (weft_av_of(fid))
		return weft_av_of(fid)->object.parent;
	if (weft_shared_tx_of(fid))
		return weft_shared_tx_of(fid)->parent;
	return portal && portal->role == WEFT_ROLE_SHARED_RX ? portal->object.parent : NULL;
}

/* A shared receive context is enabled from the start, and reports through its endpoints. */
static int bind_late(struct weft_portal *portal, struct fid *bound, uint64_t flags)
{
	struct weft_cq *cq = weft_cq_of(bound);
	int ret;

	if (weft_av_of(bound) && portal->ep->kind == WEFT_EP_HUB)
		return 0;
	if (portal->role != WEFT_ROLE_SHARED_RX || !cq)
		return weft_refuse(&portal->object.log, FI_EOPBADSTATE,
				   "fi_ep_bind: the endpoint is enabled already");
	weft_ep_lock(portal->ep);
	ret = bind_cq(portal, cq, flags);
	weft_unlock(portal->ep->worker.lock);
	return ret;
}

/* Flags mean nothing but for queues and counters, and clients pass all sorts. */
int weft_portal_bind(struct fid *fid, struct fid *bound, uint64_t flags)
{
	struct weft_portal *portal = weft_portal_from(fid);
	struct weft_object *parent = parent_of(bound, fid->ops);
	struct weft_ep *ep = portal->ep;

	if (parent && (!ep->domain || parent != &ep->domain->object))
		return weft_refuse_foreign(&ep->log);
	/* A context has its endpoint's vector. */
	if (ep->av && ep->av == weft_av_of(bound) && portal->object.parent != parent)
		return 0;
	if (portal->enabled)
		return bind_late(portal, bound, flags);
	if (!parent)
		return weft_eq_bind(&portal->eq, bound, &ep->log);
	if (weft_cq_of(bound))
		return bind_cq(portal, weft_cq_of(bound), flags);
	if (weft_cntr_of(bound))
		return bind_counter(portal, weft_cntr_of(bound), flags);
	if (weft_av_of(bound))
		return bind_av(ep, weft_av_of(bound));
	if (weft_shared_tx_of(bound))
		return bind_shared_tx(portal, weft_shared_tx_of(bound));
	return bind_shared_rx(portal, weft_portal_from(bound));
}

/* The portal is muted, so no other thread looks at its bindings. */
void weft_portal_unbind(struct weft_portal *portal)
{
	if (portal->tx.cq)
		weft_object_release(&portal->tx.cq->set.object);
	if (portal->rx.cq)
		weft_object_release(&portal->rx.cq->set.object);
	portal->tx.cq = NULL;
	portal->rx.cq = NULL;
	for (size_t i = 0; i < WEFT_PORTAL_COUNTERS; i++) {
		weft_cntr_release(portal->counters[i]);
		portal->counters[i] = NULL;
	}
	if (portal->shared_tx)
		weft_object_release(portal->shared_tx);
	if (portal->shared_rx)
		weft_object_release(&portal->shared_rx->object);
	weft_eq_unbind(portal->eq);
	portal->eq = NULL;
}
