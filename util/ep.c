/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's life: open, bind, enable, progress, sleep and close. */
#include <stdlib.h>

#include <rdma/fi_cm.h>

#include <weft/iov.h>

#include "util/av.h"
#include "util/cq.h"
#include "util/ep.h"
#include "util/eq.h"
#include "util/info.h"
#include "util/wait.h"

#define TX_DEFAULTS (FI_COMPLETION | FI_INJECT | WEFT_COMPLETION_LEVELS)
#define RX_DEFAULTS FI_COMPLETION

#define for_each_cq(cq, ep)                                                                   \
	for (struct weft_cq * cqs[] = { (ep)->tx.cq, (ep)->rx.cq }, **at = cqs, *(cq) = NULL; \
	     at < cqs + 2; at++)                                                              \
		if (((cq) = *at))

static struct weft_ep *ep_from(struct fid *fid)
{
	return weft_container_of(fid, struct weft_ep, fid.fid);
}

const struct fi_info *weft_ep_info(const struct weft_ep *ep)
{
	return ep->info;
}

const struct weft_log *weft_ep_log(const struct weft_ep *ep)
{
	return &ep->object.log;
}

struct weft_loop *weft_ep_loop(struct weft_ep *ep)
{
	return &ep->loop;
}

struct weft_av *weft_ep_av(const struct weft_ep *ep)
{
	return ep->av;
}

void weft_ep_attach(struct weft_ep *ep, const struct weft_ep_ops *ops, void *impl)
{
	memcpy(&ep->ops, ops, weft_min(ops->size, sizeof(ep->ops)));
	ep->progress = ep->ops.progress;
	ep->impl = impl;
}

void weft_ep_run_loop(struct weft_ep *ep)
{
	weft_loop_run(&ep->loop, 1);
}

void weft_ep_progress(struct weft_ep *ep)
{
	weft_lock(&ep->lock);
	if (ep->enabled)
		weft_ep_progress_locked(ep);
	weft_unlock(&ep->lock);
}

void weft_ep_complete(struct weft_ep *ep, const struct weft_completion *completion,
		      const struct weft_error *error)
{
	uint64_t flags = completion->entry.flags;
	struct weft_cq *cq = flags & FI_RECV ? ep->rx.cq : ep->tx.cq;
	struct weft_completion shown = *completion;

	shown.entry.flags &= flags & FI_RECV ? WEFT_SHOWN_FLAGS :
					       WEFT_SHOWN_FLAGS & ~FI_REMOTE_CQ_DATA;
	if (error)
		weft_cq_push_error(cq, &shown, error);
	else if (flags & FI_COMPLETION)
		weft_cq_push(cq, &shown);
}

bool weft_ep_may_sleep(const struct weft_ep *ep)
{
	for_each_cq(cq, ep)
		if (cq->collector.wait && cq->collector.wait->kind != FI_WAIT_YIELD)
			return true;
	return false;
}

static void wake_sleepers(struct weft_ep *ep)
{
	for_each_cq(cq, ep)
		weft_wait_notify(cq->collector.wait);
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

	weft_lock(&ep->lock);
	ret = ep->enabled ? arm_locked(ep) : 0;
	weft_unlock(&ep->lock);
	return ret;
}

void weft_ep_rearm(struct weft_ep *ep)
{
	ep->armed = false;
	for_each_cq(cq, ep) {
		if (cq->collector.wait && weft_wait_is_watched(cq->collector.wait)) {
			if (arm_locked(ep))
				wake_sleepers(ep);
			return;
		}
	}
}

void weft_ep_forget(struct weft_ep *ep, fi_addr_t index)
{
	weft_lock(&ep->lock);
	if (ep->ops.forget)
		ep->ops.forget(ep->impl, index);
	weft_unlock(&ep->lock);
}

static void bind_side(struct weft_side *side, struct weft_cq *cq, uint64_t flags)
{
	weft_object_hold(&cq->collector.object);
	side->cq = cq;
	side->implied = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
	side->defaults = side->op_flags | side->implied;
}

static int refuse_foreign(struct weft_ep *ep)
{
	return weft_refuse(&ep->object.log, FI_EDOMAIN, "that object belongs to another domain");
}

static int bind_cq(struct weft_ep *ep, struct weft_cq *cq, uint64_t flags)
{
	const struct weft_log *log = &ep->object.log;

	if (weft_check_flags(log, "binding a CQ", flags,
			     FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION))
		return -FI_EBADFLAGS;
	if (!(flags & (FI_TRANSMIT | FI_RECV)))
		return weft_refuse(log, FI_EBADFLAGS, "binding a CQ needs FI_TRANSMIT or FI_RECV");
	if (cq->collector.object.parent != &ep->domain->object)
		return refuse_foreign(ep);
	if ((flags & FI_TRANSMIT && ep->tx.cq) || (flags & FI_RECV && ep->rx.cq))
		return weft_refuse(log, FI_EINVAL, "a CQ is bound for that direction already");
	if (flags & FI_TRANSMIT)
		bind_side(&ep->tx, cq, flags);
	if (flags & FI_RECV)
		bind_side(&ep->rx, cq, flags);
	return 0;
}

static int bind_av(struct weft_ep *ep, struct weft_av *av)
{
	if (av->object.parent != &ep->domain->object)
		return refuse_foreign(ep);
	if (ep->av)
		return weft_refuse(&ep->object.log, FI_EINVAL,
				   "an address vector is bound already");
	weft_object_hold(&av->object);
	ep->av = av;
	return 0;
}

static int ep_bind(struct fid *fid, struct fid *bound, uint64_t flags)
{
	struct weft_ep *ep = ep_from(fid);
	struct weft_cq *cq = weft_cq_of(bound);
	struct weft_av *av = weft_av_of(bound);

	if (ep->enabled)
		return weft_refuse(&ep->object.log, FI_EOPBADSTATE,
				   "fi_ep_bind: the endpoint is enabled already");
	if (cq)
		return bind_cq(ep, cq, flags);
	/* Flags mean nothing for these two, and clients pass all sorts. */
	return av ? bind_av(ep, av) : weft_eq_bind(&ep->eq, bound, &ep->object.log);
}

static void detach(struct weft_ep *ep)
{
	for_each_cq(cq, ep)
		weft_collector_detach(&cq->collector, ep);
	if (ep->av)
		weft_roster_remove(&ep->av->endpoints, ep);
}

static int attach(struct weft_ep *ep)
{
	int ret = weft_ep_may_sleep(ep) ? weft_loop_allow_sleep(&ep->loop) : 0;

	for_each_cq(cq, ep)
		if (!ret)
			ret = weft_collector_attach(&cq->collector, ep);
	if (!ret)
		ret = weft_roster_add(&ep->av->endpoints, ep);
	if (ret)
		detach(ep);
	return ret;
}

/* Programs that use one direction often bind one CQ. The other direction is then refused. */
static int ep_enable(struct weft_ep *ep)
{
	uint64_t caps = ep->info->caps;
	int ret;

	if (ep->enabled)
		return 0;
	if (!ep->tx.cq && !ep->rx.cq)
		return weft_refuse(&ep->object.log, FI_ENOCQ, "fi_enable: no CQ is bound");
	if (!ep->av)
		return weft_refuse(&ep->object.log, FI_ENOAV,
				   "fi_enable: no address vector is bound");
	ret = attach(ep);
	if (ret)
		return ret;
	weft_lock(&ep->lock);
	ep->tx.caps = ep->tx.cq && caps & FI_SEND ? caps & (FI_MSG | FI_TAGGED) : 0;
	ep->rx.caps = ep->rx.cq && caps & FI_RECV ? caps & (FI_MSG | FI_TAGGED) : 0;
	ep->enabled = true;
	if (ep->ops.configure)
		ep->ops.configure(ep->impl);
	wake_sleepers(ep); /* They have not armed this endpoint. */
	weft_unlock(&ep->lock);
	return 0;
}

static int control_op_flags(struct weft_ep *ep, bool set, uint64_t *flags)
{
	uint64_t direction = flags ? *flags & (FI_TRANSMIT | FI_RECV) : 0;
	struct weft_side *side = direction == FI_RECV ? &ep->rx : &ep->tx;

	if (direction != FI_TRANSMIT && direction != FI_RECV)
		return weft_refuse(&ep->object.log, FI_EINVAL,
				   "operation flags need one of FI_TRANSMIT and FI_RECV");
	if (!set) {
		*flags = side->op_flags;
		return 0;
	}
	if (weft_check_flags(&ep->object.log, "FI_SETOPSFLAG", *flags & ~direction,
			     side == &ep->tx ? TX_DEFAULTS : RX_DEFAULTS))
		return -FI_EBADFLAGS;
	side->op_flags = *flags & ~direction;
	side->defaults = side->op_flags | side->implied;
	if (ep->enabled && ep->ops.configure)
		ep->ops.configure(ep->impl);
	return 0;
}

static int ep_control(struct fid *fid, int command, void *arg)
{
	struct weft_ep *ep = ep_from(fid);

	if (command == FI_ENABLE)
		return ep_enable(ep);
	if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
		return control_op_flags(ep, command == FI_SETOPSFLAG, arg);
	return weft_refuse(&ep->object.log, FI_ENOSYS, "no such command: %d", command);
}

static int ep_open_ops(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context)
{
	struct weft_ep *ep = ep_from(fid);
	const void *table;

	if (!name || !ops)
		return weft_refuse_null(&ep->object.log, "fi_open_ops", "name or ops");
	table = ep->ops.extension ? ep->ops.extension(ep->impl, name) : NULL;
	if (!table)
		return weft_refuse(&ep->object.log, FI_ENOSYS, "there is no extension \"%s\"",
				   name);
	*ops = (void *)table;
	return 0;
}

static void ep_free(struct weft_ep *ep)
{
	weft_loop_fini(&ep->loop);
	weft_info_free(ep->info);
	free(ep);
}

static int ep_close(struct fid *fid)
{
	struct weft_ep *ep = ep_from(fid);

	detach(ep);
	ep->armed = false;
	ep->ops.close(ep->impl);
	for_each_cq(cq, ep)
		weft_object_release(&cq->collector.object);
	if (ep->av)
		weft_object_release(&ep->av->object);
	weft_eq_unbind(ep->eq);
	weft_object_fini(&ep->object);
	ep_free(ep);
	return 0;
}

static ssize_t ep_cancel(fid_t fid, void *context)
{
	struct weft_ep *ep = ep_from(fid);

	if (!ep->enabled)
		return weft_refuse(&ep->object.log, FI_EOPBADSTATE,
				   "fi_cancel: the endpoint is not enabled");
	weft_lock(&ep->lock);
	if (context)
		ep->ops.cancel(ep->impl, context);
	weft_unlock(&ep->lock);
	return 0;
}

static int refuse_option(fid_t fid, int level, int name)
{
	return weft_refuse(&ep_from(fid)->object.log, FI_ENOPROTOOPT,
			   "there is no option %d at level %d", name, level);
}

static int ep_getopt(fid_t fid, int level, int name, void *value, size_t *len)
{
	return refuse_option(fid, level, name);
}

static int ep_setopt(fid_t fid, int level, int name, const void *value, size_t len)
{
	return refuse_option(fid, level, name);
}

static int ep_getname(fid_t fid, void *buf, size_t *len)
{
	struct weft_ep *ep = ep_from(fid);
	size_t needed = ep->domain->addr_format->len, room;
	union weft_addr name = { 0 };

	if (!len || (*len && !buf))
		return weft_refuse_null(&ep->object.log, "fi_getname", "addr or addrlen");
	ep->ops.getname(ep->impl, &name);
	room = *len;
	*len = needed;
	weft_copy(buf, &name, weft_min(room, needed));
	return room < needed ? -FI_ETOOSMALL : 0;
}

static const struct fi_ops fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = ep_close,
	.bind = ep_bind,
	.control = ep_control,
	.ops_open = ep_open_ops,
};

static const struct fi_ops_ep ep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = ep_cancel,
	.getopt = ep_getopt,
	.setopt = ep_setopt,
	WEFT_NOSYS(fi_ops_ep, tx_ctx, contexts),
	WEFT_NOSYS(fi_ops_ep, rx_ctx, contexts),
	WEFT_NOSYS(fi_ops_ep, rx_size_left, size_left),
	WEFT_NOSYS(fi_ops_ep, tx_size_left, size_left),
};

static const struct fi_ops_cm cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.getname = ep_getname,
	WEFT_NOSYS(fi_ops_cm, setname, naming),
	WEFT_NOSYS(fi_ops_cm, getpeer, connections),
	WEFT_NOSYS(fi_ops_cm, connect, connections),
	WEFT_NOSYS(fi_ops_cm, listen, connections),
	WEFT_NOSYS(fi_ops_cm, accept, connections),
	WEFT_NOSYS(fi_ops_cm, reject, connections),
	WEFT_NOSYS(fi_ops_cm, shutdown, connections),
	WEFT_NOSYS(fi_ops_cm, join, connections),
};

static int ep_init(struct weft_ep *ep, struct weft_domain *domain, const struct fi_info *info)
{
	int ret = weft_fabric_confirm(domain->fabric, domain, info, &ep->info);

	if (ret)
		return ret;
	if (ep->info->addr_format != domain->info->addr_format)
		return weft_refuse(&ep->object.log, FI_EINVAL,
				   "the fi_info has another address format than the domain");
	ep->domain = domain;
	ep->data_log = (struct weft_log){ ep->object.log.provider, FI_LOG_EP_DATA };
	ep->tx.op_flags = ep->info->tx_attr->op_flags;
	ep->tx.iov_limit = ep->info->tx_attr->iov_limit;
	ep->rx.op_flags = ep->info->rx_attr->op_flags;
	ep->rx.iov_limit = ep->info->rx_attr->iov_limit;
	weft_lock_init(&ep->lock, domain->threaded);
	ep->fid.ops = (struct fi_ops_ep *)&ep_ops;
	ep->fid.cm = (struct fi_ops_cm *)&cm_ops;
	ep->fid.msg = (struct fi_ops_msg *)&weft_ep_msg_ops;
	ep->fid.tagged = (struct fi_ops_tagged *)&weft_ep_tagged_ops;
	weft_ep_set_absent_ops(&ep->fid);
	return domain->fabric->provider->endpoint(ep);
}

int weft_ep_open(struct fid_domain *domain_fid, struct fi_info *info, struct fid_ep **fid,
		 void *context)
{
	struct weft_domain *domain = weft_domain_of(domain_fid);
	struct weft_ep *ep;
	int ret;

	if (!info || !fid)
		return weft_refuse_null(&domain->object.log, "fi_endpoint", "info or ep");
	ep = calloc(1, sizeof(*ep));
	if (!ep)
		return -FI_ENOMEM;
	weft_object_init(&ep->object, &domain->object, FI_LOG_EP_CTRL);
	ret = weft_loop_init(&ep->loop, &ep->object.log);
	if (ret) {
		free(ep);
		return ret;
	}
	ret = ep_init(ep, domain, info);
	if (ret) {
		ep_free(ep);
		return ret;
	}
	weft_object_publish(&ep->object, &ep->fid.fid, FI_CLASS_EP, &fid_ops, context);
	*fid = &ep->fid;
	return 0;
}
