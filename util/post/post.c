/* SPDX-License-Identifier: BSD-2-Clause */
#include "util/post/post.h"
#include "util/av/av.h"
#include "util/ep/triggered.h"
#include "util/info/names.h"

int weft_check_buffer_list(const struct weft_log *log, const struct iovec *iov, size_t count,
			   size_t limit, size_t *len)
{
	*len = 0;
	if (count > limit)
		return weft_refuse(log, FI_EINVAL, "%zu buffers are past iov_limit, %zu", count,
				   limit);
	if (count && !iov)
		return weft_refuse(log, FI_EINVAL, "the list of buffers is NULL");
	for (size_t i = 0; i < count; i++) {
		if (!iov[i].iov_base && iov[i].iov_len)
			return weft_refuse(log, FI_EINVAL, "a buffer of %zu bytes is NULL",
					   iov[i].iov_len);
		if (__builtin_add_overflow(*len, iov[i].iov_len, len))
			return weft_refuse(log, FI_EINVAL,
					   "the buffers add up to more than memory");
	}
	return 0;
}

int weft_check_range_list(struct fid_ep *fid, const void *ranges, size_t count)
{
	size_t limit = weft_portal_info(weft_handle_of(fid)->portal)->tx_attr->rma_iov_limit;

	if (count > weft_min(limit, WEFT_RANGES_MAX))
		return weft_refuse(weft_post_log(fid), FI_EINVAL,
				   "%zu remote ranges are past rma_iov_limit, %zu", count, limit);
	if (count && !ranges)
		return weft_refuse(weft_post_log(fid), FI_EINVAL,
				   "the list of remote ranges is NULL");
	return 0;
}

static WEFT_COLD int refuse_kind(const struct weft_portal *portal, const struct weft_side *side,
				 uint64_t needed)
{
	const struct weft_log *log = &portal->ep->data_log;
	uint64_t caps = portal->ep->offered.caps;
	const char *direction = side == &portal->tx ? "FI_TRANSMIT" : "FI_RECV";

	if (!side->present)
		return weft_refuse(log, FI_EOPNOTSUPP, "this fid is no context for %s", direction);
	if (!portal->enabled)
		return weft_refuse(log, FI_EOPBADSTATE, "the endpoint is not enabled");
	if (needed & ~caps)
		return weft_refuse(log, FI_EOPNOTSUPP, "the provider does not offer [%s]",
				   weft_name(FI_TYPE_CAPS, needed & ~caps));
	if (side == &portal->rx && portal->shared_rx)
		return weft_refuse(log, FI_EOPNOTSUPP,
				   "the endpoint's receives are posted to its shared context");
	return weft_refuse(log, FI_ENOCQ, "no CQ is bound for %s, and no counter for [%s]",
			   direction, weft_name(FI_TYPE_CAPS, needed & WEFT_DIRECTIONS));
}

static WEFT_INLINE int check_kind(const struct weft_portal *portal, const struct weft_side *side,
				  uint64_t flags)
{
	return weft_likely(weft_side_allows(side, flags)) ?
		       0 :
		       weft_log_negative(
			       refuse_kind(portal, side, flags & (WEFT_KINDS | WEFT_DIRECTIONS)));
}

static WEFT_COLD int refuse_flags(const struct weft_ep *ep, uint64_t flags)
{
	return weft_refuse(&ep->data_log, FI_EOPNOTSUPP, "the provider does not offer [%s]",
			   weft_name(FI_TYPE_OP_FLAGS, flags));
}

static WEFT_INLINE ssize_t post(struct weft_portal *portal, struct weft_op *op, bool receive)
{
	struct weft_ep *ep = portal->ep;
	uint64_t refused = op->flags & (receive ? ep->offered.rx_refused : ep->offered.tx_refused);
	int ret;

	if (weft_unlikely(refused))
		return refuse_flags(ep, refused);
	op->portal = portal;
	if (weft_unlikely(op->flags & FI_TRIGGER)) {
		ret = weft_triggered_add(&ep->domain->progress.triggers, op);
	} else {
		weft_ep_lock(ep);
		ret = (receive ? ep->ops.recv : ep->ops.send)(ep->impl, op);
		weft_ep_unlock(ep);
	}
	weft_triggers_fire(&ep->domain->progress.triggers);
	return ret;
}

ssize_t weft_post_transmit(struct fid_ep *fid, struct weft_op *op)
{
	struct weft_portal *portal = weft_handle_of(fid)->portal;
	const struct fi_info *info = weft_portal_info(portal);
	bool inject = op->flags & FI_INJECT;
	size_t limit = inject ? info->tx_attr->inject_size : info->ep_attr->max_msg_size;
	int ret = check_kind(portal, &portal->tx, op->flags);

	if (ret)
		return ret;
	if (op->len > limit)
		return weft_refuse(weft_post_log(fid), FI_EMSGSIZE, "%zu bytes are past %s, %zu",
				   op->len, inject ? "inject_size" : "max_msg_size", limit);
	op->flags = weft_settle_tx_flags(fid, op->flags);
	op->rx_index = weft_av_split(portal->ep->av, &op->addr);
	return weft_idle_return(post(portal, op, false), portal->ep->fabric->object.is_lower);
}

/* Programs post their first receives before fi_enable(), and may bind more after that. */
static WEFT_COLD int admit_receive(struct weft_portal *portal, const struct weft_op *op)
{
	if (portal->rx.cq && !portal->shared_rx && !portal->enabled)
		weft_portal_enable(portal);
	return check_kind(portal, &portal->rx, op->flags);
}

ssize_t weft_post_receive(struct fid_ep *fid, struct weft_op *op)
{
	struct weft_portal *portal = weft_handle_of(fid)->portal;
	int ret = weft_likely(weft_side_allows(&portal->rx, op->flags)) ? 0 :
									  admit_receive(portal, op);

	if (ret)
		return ret;
	if (!(weft_portal_info(portal)->caps & FI_DIRECTED_RECV))
		op->addr = FI_ADDR_UNSPEC;
	op->flags |= portal->rx.implied | (weft_handle_of(fid)->rx_flags & FI_TRIGGER);
	return post(portal, op, true);
}
