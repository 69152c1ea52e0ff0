/* SPDX-License-Identifier: BSD-2-Clause */
/* Setting up a portal, what a provider may know of it, and enabling it. */
#include "util/ep/portal.h"
#include "util/av/av.h"
#include "util/queue/background.h"
#include "util/queue/cntr.h"
#include "util/queue/cq.h"
#include "util/queue/eq.h"

#define MIN_MULTI_RECV 64
#define SETS_MAX (WEFT_PORTAL_COUNTERS + 3) /* The counters, two CQs and an EQ. */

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
	portal->tx = (struct weft_side){ .present = roles[role].has_tx };
	portal->rx = (struct weft_side){ .present = roles[role].has_rx };
	portal->fast_rx_cq = &weft_no_cq;
	portal->fast_calls = 0;
	portal->min_multi_recv = MIN_MULTI_RECV;
	weft_object_init(&portal->object, parent, FI_LOG_EP_CTRL);
	info = weft_portal_info(portal);
	portal->handle = (struct weft_handle){
		.fid = ep->fabric->ep_ops,
		.portal = portal,
		.tx_flags = info->tx_attr->op_flags,
		.rx_flags = info->rx_attr->op_flags,
	};
}

void weft_portal_publish(struct weft_portal *portal, void *context)
{
	weft_object_publish(&portal->object, &portal->handle.fid.fid, roles[portal->role].fclass,
			    portal->handle.fid.fid.ops, context);
}

void **weft_portal_state(struct weft_portal *portal)
{
	return &portal->state;
}

const struct fi_info *weft_portal_attributes(const struct weft_portal *portal)
{
	return weft_portal_info(portal);
}

struct weft_portal *weft_portal_receiver(struct weft_portal *portal)
{
	return portal->role == WEFT_ROLE_SHARED_RX ? portal : portal->shared_rx;
}

bool weft_portal_is_counted(const struct weft_portal *portal, uint64_t flags)
{
	return flags & WEFT_OP_WORK || weft_portal_counter(portal, flags);
}

void weft_portal_leave(struct weft_portal *portal)
{
	struct weft_domain *domain = portal->ep->domain;

	weft_ep_unlock(portal->ep);
	if (domain)
		weft_triggers_fire(&domain->progress.triggers);
}

void weft_side_bind(struct weft_side *side, struct weft_cq *cq, bool selective)
{
	weft_object_hold(&cq->set.object);
	side->cq = cq;
	side->selective = selective;
}

/* Bind what an endpoint takes from its domain and its shared context, unless it has its own. */
static void inherit_bindings(struct weft_portal *portal)
{
	const struct weft_side *shared = portal->shared_rx ? &portal->shared_rx->rx : NULL;
	struct weft_domain *domain = portal->ep->domain;

	if (portal->role == WEFT_ROLE_CONNECTED && !portal->eq && domain && domain->eq)
		weft_eq_bind(&portal->eq, &domain->eq->fid.fid, &portal->object.log);
	if (shared && shared->cq && !portal->rx.cq)
		weft_side_bind(&portal->rx, shared->cq, shared->selective);
}

static size_t add_set(struct weft_progress_set **list, size_t count, struct weft_progress_set *set)
{
	for (size_t i = 0; i < count; i++)
		if (list[i] == set)
			return count;
	list[count] = set;
	return count + 1;
}

/* An EQ drives only endpoints that have events, since no threading model covers its reader. */
static size_t list_sets(const struct weft_portal *portal, struct weft_progress_set **list)
{
	size_t count = 0;

	if (portal->role == WEFT_ROLE_SHARED_RX)
		return 0;
	if (portal->tx.cq)
		count = add_set(list, count, &portal->tx.cq->set);
	if (portal->rx.cq)
		count = add_set(list, count, &portal->rx.cq->set);
	for (size_t i = 0; i < WEFT_PORTAL_COUNTERS; i++)
		if (portal->counters[i])
			count = add_set(list, count, &portal->counters[i]->set);
	if (portal->ep->kind != WEFT_EP_ADDRESSED)
		count = add_set(list, count, &portal->eq->set);
	return count;
}

bool weft_portal_is_driven_by(const struct weft_portal *portal, const struct weft_progress_set *set)
{
	struct weft_progress_set *sets[SETS_MAX];

	for (size_t count = list_sets(portal, sets); count;)
		if (sets[--count] == set)
			return true;
	return false;
}

static int attach(struct weft_portal *portal)
{
	struct weft_progress_set *sets[SETS_MAX];
	size_t count = list_sets(portal, sets), done = 0;
	int ret = 0;

	while (done < count && !(ret = weft_progress_set_attach(sets[done], &portal->ep->worker)))
		done++;
	while (ret && done)
		weft_progress_set_detach(sets[--done], &portal->ep->worker);
	return ret;
}

void weft_portal_detach(struct weft_portal *portal)
{
	struct weft_progress_set *sets[SETS_MAX];

	for (size_t count = list_sets(portal, sets); count;)
		weft_progress_set_detach(sets[--count], &portal->ep->worker);
}

/* The directions whose operations have a CQ or a counter to end in. */
static uint64_t reported_directions(const struct weft_portal *portal)
{
	uint64_t directions = (portal->tx.cq ? WEFT_OUTBOUND : 0) | (portal->rx.cq ? FI_RECV : 0);

	for (size_t i = 0; i < WEFT_PORTAL_COUNTERS; i++)
		directions |= portal->counters[i] ? FI_READ << i : 0;
	return directions;
}

/* Programs often bind only for the directions that they use. The others are then refused. */
static int check_bindings(struct weft_portal *portal)
{
	const struct fi_ep_attr *attr = weft_portal_info(portal)->ep_attr;
	const struct weft_log *log = &portal->object.log;
	enum weft_role role = portal->role;

	if ((role == WEFT_ROLE_ENDPOINT || role == WEFT_ROLE_CONNECTED) &&
	    !reported_directions(portal))
		return weft_refuse(log, FI_ENOCQ, "the endpoint has no CQ or counter bound");
	if (portal->ep->kind == WEFT_EP_ADDRESSED && !portal->ep->av)
		return weft_refuse(log, FI_ENOAV, "the endpoint has no address vector bound");
	if (portal->shared_rx && !portal->rx.cq)
		return weft_refuse(log, FI_ENOCQ,
				   "no CQ is bound for the shared context's receives");
	if ((role == WEFT_ROLE_CONNECTED || role == WEFT_ROLE_PASSIVE) && !portal->eq)
		return weft_refuse(log, FI_ENOEQ, "the endpoint has no event queue bound");
	if (portal->rx.present && attr->rx_ctx_cnt == FI_SHARED_CONTEXT && !portal->shared_rx &&
	    role != WEFT_ROLE_SHARED_RX)
		return weft_refuse(log, FI_EOPBADSTATE, "no shared receive context is bound");
	return 0;
}

static uint64_t implied_by(const struct weft_side *side)
{
	return side->cq && !side->selective ? FI_COMPLETION : 0;
}

/* Tell whether a receive's end is more than a CQ entry with the sender's index. */
static bool watches_receives(const struct weft_portal *portal)
{
	uint64_t caps = weft_portal_info(portal)->caps;

	return !portal->rx.cq || weft_portal_counter(portal, FI_RECV) || caps & FI_SOURCE_ERR ||
	       (caps & FI_SOURCE && weft_av_has_user_ids(portal->ep->av));
}

/*
 * A call may be of any kind that the provider offers, whatever the hints asked for. Each side's
 * caps are stored last, so that a post which they admit has the flags that go with them.
 */
static void open_sides(struct weft_portal *portal)
{
	/* A shared context's endpoints add their own flags. */
	bool is_shared = portal->role == WEFT_ROLE_SHARED_RX;
	uint64_t directions = is_shared ? FI_RECV : reported_directions(portal);
	uint64_t caps = portal->ep->offered.caps;

	portal->tx.implied = implied_by(&portal->tx);
	portal->rx.implied = is_shared ? WEFT_OP_SHARED : implied_by(&portal->rx);
	portal->fast_rx_cq = watches_receives(portal) ? &weft_no_cq : portal->rx.cq;
	portal->tx.caps = caps & (WEFT_KINDS | (directions & WEFT_OUTBOUND));
	portal->rx.caps = caps & (WEFT_KINDS | (portal->shared_rx ? 0 : directions & FI_RECV));
}

void weft_portal_configure(struct weft_portal *portal)
{
	if (!portal->enabled || portal->muted)
		return;
	open_sides(portal);
	if (portal->ep->configure)
		portal->ep->configure(portal->ep->impl, portal);
}

static int enable(struct weft_portal *portal)
{
	struct weft_ep *ep = portal->ep;
	int ret;

	if (portal->enabled)
		return 0;
	ret = attach(portal);
	if (ret)
		return ret;
	/* A message may come as soon as the endpoint is enabled, so the portal is ready first. */
	weft_ep_lock(ep);
	ret = ep->ops.enable_portal ? ep->ops.enable_portal(ep->impl, portal) : 0;
	if (!ret) {
		portal->impl = ep->impl;
		portal->enabled = true;
		weft_portal_configure(portal);
	}
	weft_ep_unlock(ep);
	if (ret)
		weft_portal_detach(portal);
	return ret;
}

/* Only connections leave control work that outlasts a call. */
static bool is_automatic(const struct fi_info *info)
{
	return info->domain_attr->data_progress == FI_PROGRESS_AUTO ||
	       (info->ep_attr->type == FI_EP_MSG &&
		info->domain_attr->control_progress == FI_PROGRESS_AUTO);
}

/* Manual progress does without a thread that cannot be had. */
static int add_to_thread(struct weft_portal *portal)
{
	struct weft_ep *ep = portal->ep;
	bool is_needed = is_automatic(weft_portal_info(portal)) ||
			 (ep->domain && is_automatic(ep->domain->info));
	int ret;

	if (portal->has_thread || portal->role == WEFT_ROLE_SHARED_RX ||
	    !(is_needed || ep->worker.wants_thread))
		return 0;
	if (is_needed) {
		weft_ep_lock(ep);
		ep->worker.is_automatic = true;
		weft_worker_unlock(&ep->worker);
	}
	ret = weft_progress_thread_add(&ep->worker);
	portal->has_thread = !ret;
	return is_needed ? ret : 0;
}

/* The portal is no context. The thread comes first, so that nothing is enabled if it is refused. */
static int enable_endpoint(struct weft_portal *portal)
{
	int ret;

	if (portal->role == WEFT_ROLE_SCALABLE)
		weft_shards_settle(portal);
	if (!portal->enabled) {
		inherit_bindings(portal);
		if ((ret = check_bindings(portal)) || (ret = add_to_thread(portal)))
			return ret;
	}
	if ((ret = enable(portal)) || (ret = weft_shards_enable(portal->ep)))
		return ret;
	return weft_ep_enable(portal->ep);
}

int weft_portal_enable(struct weft_portal *portal)
{
	struct weft_object *parent = portal->object.parent;
	struct weft_domain *domain = portal->ep->domain;
	int ret;

	if (domain)
		weft_lock(&domain->binding_lock);
	if (!weft_portal_is_context(portal))
		ret = enable_endpoint(portal);
	else if (!(ret = enable_endpoint(weft_container_of(parent, struct weft_portal, object))))
		ret = enable(portal);
	if (domain)
		weft_unlock(&domain->binding_lock);
	return ret;
}
