/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Binding queues, counters, an address vector and shared contexts to a portal. A binding is never
 * replaced, and repeating one changes nothing. Queues and counters may be added to a portal that
 * is enabled, while other threads use it.
 */
#include "util/av/av.h"
#include "util/ep/portal.h"
#include "util/queue/cntr.h"
#include "util/queue/cq.h"
#include "util/queue/eq.h"

#define REMOTE_DIRECTIONS (FI_REMOTE_READ | FI_REMOTE_WRITE)

/* Programs pass the same flags for all contexts, so a direction that a context lacks is ignored. */
static uint64_t own_directions(const struct weft_portal *portal, uint64_t flags)
{
	return flags &
	       ((portal->tx.present ? WEFT_OUTBOUND : 0) | (portal->rx.present ? WEFT_INBOUND : 0));
}

static bool has_other_cq(const struct weft_side *side, const struct weft_cq *cq, bool selective)
{
	return side->cq && (side->cq != cq || side->selective != selective);
}

static int bind_cq(struct weft_portal *portal, struct weft_cq *cq, uint64_t flags)
{
	uint64_t directions = own_directions(portal, flags);
	bool selective = flags & FI_SELECTIVE_COMPLETION;
	const struct weft_log *log = &portal->object.log;

	if (weft_check_flags(log, "binding a CQ", flags,
			     FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION))
		return -FI_EBADFLAGS;
	if ((directions & FI_TRANSMIT && has_other_cq(&portal->tx, cq, selective)) ||
	    (directions & FI_RECV && has_other_cq(&portal->rx, cq, selective)))
		return weft_refuse(
			log, FI_EINVAL,
			"that direction has another CQ, or has this one with other flags");
	if (directions & FI_TRANSMIT && !portal->tx.cq)
		weft_side_bind(&portal->tx, cq, selective);
	if (directions & FI_RECV && !portal->rx.cq)
		weft_side_bind(&portal->rx, cq, selective);
	return 0;
}

/* A counter must see every operation of a peer, and so cannot be had where a device hides some. */
static int check_remote_counter(const struct weft_ep *ep)
{
	if (ep->offered.caps & (FI_RMA | FI_ATOMIC) && !(ep->offered.caps & FI_RMA_EVENT))
		return weft_refuse(&ep->log, FI_EBADFLAGS,
				   "the device does not count a peer's RMA operations");
	if (ep->worker.uncounted_regions)
		return weft_refuse(&ep->log, FI_EOPBADSTATE, WEFT_TOO_LATE_TO_COUNT);
	return 0;
}

static int bind_counter(struct weft_portal *portal, struct weft_cntr *cntr, uint64_t flags)
{
	uint64_t directions = own_directions(portal, flags);
	const struct weft_log *log = &portal->object.log;
	int ret = weft_check_flags(log, "binding a counter", flags, WEFT_DIRECTIONS);

	if (ret || (directions & REMOTE_DIRECTIONS && (ret = check_remote_counter(portal->ep))))
		return ret;
	if (directions && portal->role == WEFT_ROLE_SHARED_RX)
		return weft_refuse(log, FI_EINVAL,
				   "a shared context's receives are counted by its endpoints");
	for (size_t i = 0; i < WEFT_PORTAL_COUNTERS; i++)
		if (directions & FI_READ << i && portal->counters[i] && portal->counters[i] != cntr)
			return weft_refuse(log, FI_EINVAL, "another counter is bound for that");
	for (size_t i = 0; i < WEFT_PORTAL_COUNTERS; i++)
		if (directions & FI_READ << i && !portal->counters[i])
			weft_cntr_hold(portal->counters[i] = cntr);
	return 0;
}

/*
 * Bind a CQ or a counter. On an enabled portal it must drive the endpoint before anything reports
 * to it, and the order of locks puts that step first. So the step is undone if nothing was added.
 */
static int bind_reporter(struct weft_portal *portal, struct fid *bound, uint64_t flags)
{
	struct weft_progress_set *set = weft_progress_set_of(bound);
	bool attaches = portal->enabled && portal->role != WEFT_ROLE_SHARED_RX &&
			!weft_portal_is_driven_by(portal, set);
	struct weft_ep *ep = portal->ep;
	int ret;

	if (portal->role == WEFT_ROLE_SCALABLE && flags & WEFT_DIRECTIONS &&
	    !own_directions(portal, flags))
		return weft_refuse(
			&ep->log, FI_EBADFLAGS,
			"a scalable endpoint's CQs and counters are bound to its contexts");
	if (weft_cq_of(bound))
		weft_shared_lock_merge(&set->shared, &ep->worker.lock);
	if (attaches && (ret = weft_progress_set_attach(set, &ep->worker)))
		return ret;
	weft_ep_lock(ep);
	ret = weft_cq_of(bound) ? bind_cq(portal, weft_cq_of(bound), flags) :
				  bind_counter(portal, weft_cntr_of(bound), flags);
	if (!ret)
		weft_portal_configure(portal);
	if (!ret && portal->enabled && weft_cntr_of(bound) && ep->ops.counter_bound)
		ep->ops.counter_bound(ep->impl, portal);
	weft_ep_unlock(ep);
	if (attaches && !weft_portal_is_driven_by(portal, set))
		weft_progress_set_detach(set, &ep->worker);
	return ret;
}

/* The fast path reports a source by its index, so it must stop once the vector has user ids. */
static void reconfigure_receivers(struct weft_worker *worker)
{
	struct weft_ep *ep = weft_container_of(worker, struct weft_ep, worker);

	for (size_t i = 0; i < ep->receiver_count; i++)
		weft_portal_configure(weft_ep_receiver(ep, i));
}

/* A connected endpoint has no use for a vector, but programs that serve both types bind one. */
static int bind_av(struct weft_ep *ep, struct weft_av *av)
{
	if (ep->kind != WEFT_EP_ADDRESSED || ep->av == av)
		return 0;
	if (ep->av)
		return weft_refuse(&ep->log, FI_EINVAL, "another address vector is bound");
	weft_object_hold(&av->object);
	ep->av = av;
	ep->worker.reconfigure = reconfigure_receivers;
	return 0;
}

/* A shared transmit context has no state, so the portal need not remember it. */
static int bind_shared_tx(const struct weft_portal *portal)
{
	if (!portal->tx.present || portal->role == WEFT_ROLE_TX_CONTEXT)
		return weft_refuse(&portal->object.log, FI_EINVAL,
				   "the endpoint takes no shared transmit context");
	return 0;
}

static int bind_shared_rx(struct weft_portal *portal, struct weft_portal *shared)
{
	if (portal->shared_rx == shared)
		return 0;
	if (portal->shared_rx || !portal->rx.present || portal->role == WEFT_ROLE_RX_CONTEXT ||
	    portal->role == WEFT_ROLE_SHARED_RX)
		return weft_refuse(&portal->object.log, FI_EINVAL,
				   "the endpoint takes no shared receive context, or has another");
	if (portal->enabled)
		return weft_refuse(&portal->object.log, FI_EOPBADSTATE,
				   "the endpoint is enabled, with a receive queue of its own");
	weft_object_hold(&shared->object);
	portal->shared_rx = shared;
	weft_shared_lock_merge(&portal->ep->worker.lock, &shared->ep->worker.lock);
	return 0;
}

/* An endpoint that can have no events does not hold the queue, which may then be closed first. */
static int bind_eq(struct weft_portal *portal, struct fid *bound)
{
	struct weft_ep *ep = portal->ep;
	int ret;

	if (weft_eq_of(bound) && ep->kind == WEFT_EP_ADDRESSED &&
	    !(ep->offered.caps & FI_MULTICAST))
		return 0;
	weft_ep_lock(ep);
	ret = weft_eq_bind(&portal->eq, bound, &ep->log);
	weft_worker_unlock(&ep->worker);
	return ret;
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

static int bind_in_domain(struct weft_portal *portal, struct fid *bound, uint64_t flags)
{
	if (weft_cq_of(bound) || weft_cntr_of(bound))
		return bind_reporter(portal, bound, flags);
	if (weft_av_of(bound))
		return bind_av(weft_ep_first(portal->ep), weft_av_of(bound));
	if (weft_shared_tx_of(bound))
		return bind_shared_tx(portal);
	return bind_shared_rx(portal, weft_portal_from(bound));
}

/* Flags mean nothing but for queues and counters, and clients pass all sorts. */
int weft_portal_bind(struct fid *fid, struct fid *bound, uint64_t flags)
{
	struct weft_portal *portal = weft_portal_from(fid);
	struct weft_object *parent = parent_of(bound, fid->ops);
	struct weft_domain *domain = portal->ep->domain;
	int ret;

	if (!parent)
		return bind_eq(portal, bound);
	if (!domain || parent != &domain->object)
		return weft_refuse_foreign(&portal->ep->log);
	weft_lock(&domain->binding_lock);
	ret = bind_in_domain(portal, bound, flags);
	weft_unlock(&domain->binding_lock);
	return ret;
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
	if (portal->shared_rx)
		weft_object_release(&portal->shared_rx->object);
	weft_eq_unbind(portal->eq);
	portal->eq = NULL;
}
