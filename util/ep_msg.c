/* SPDX-License-Identifier: BSD-2-Clause */
/* The eighteen forms of send and receive, each turned into one checked weft_op. */
#include "util/ep.h"
#include "util/names.h"

/* Clients pass the bits that name the call itself, and on a receive the one for CQ data. */
#define SEND_FLAGS \
	(FI_SEND | FI_REMOTE_CQ_DATA | FI_COMPLETION | FI_MORE | FI_INJECT | WEFT_COMPLETION_LEVELS)
#define RECV_FLAGS                                                                      \
	(FI_RECV | FI_REMOTE_CQ_DATA | FI_COMPLETION | FI_MORE | FI_TRANSMIT_COMPLETE | \
	 FI_DELIVERY_COMPLETE)
#define PROBE_FLAGS (FI_PEEK | FI_CLAIM | FI_DISCARD)

static WEFT_COLD int refuse_kind(struct weft_ep *ep, const struct weft_side *side, uint64_t flags)
{
	uint64_t needed = flags & (FI_MSG | FI_TAGGED | FI_SEND | FI_RECV);

	if (!ep->enabled)
		return weft_refuse(&ep->data_log, FI_EOPBADSTATE, "the endpoint is not enabled");
	if (needed & ~ep->info->caps)
		return weft_refuse(&ep->data_log, FI_EOPNOTSUPP,
				   "the endpoint was opened without [%s]",
				   weft_name(FI_TYPE_CAPS, needed & ~ep->info->caps));
	return weft_refuse(&ep->data_log, FI_ENOCQ, "no CQ is bound for %s",
			   side == &ep->tx ? "FI_TRANSMIT" : "FI_RECV");
}

/* Check what both directions have in common, and sum the length. */
static WEFT_INLINE int check(struct weft_ep *ep, const struct weft_side *side, struct weft_op *op)
{
	const struct weft_log *log = &ep->data_log;

	if (weft_unlikely(!(op->flags & side->caps)))
		return weft_log_negative(refuse_kind(ep, side, op->flags));
	if (op->iov_count > side->iov_limit)
		return weft_refuse(log, FI_EINVAL, "%zu buffers are past iov_limit, %zu",
				   op->iov_count, side->iov_limit);
	if (op->iov_count && !op->iov)
		return weft_refuse(log, FI_EINVAL, "the list of buffers is NULL");
	for (size_t i = 0; i < op->iov_count; i++) {
		if (!op->iov[i].iov_base && op->iov[i].iov_len)
			return weft_refuse(log, FI_EINVAL, "a buffer of %zu bytes is NULL",
					   op->iov[i].iov_len);
		if (__builtin_add_overflow(op->len, op->iov[i].iov_len, &op->len))
			return weft_refuse(log, FI_EINVAL,
					   "the buffers add up to more than memory");
	}
	return 0;
}

static ssize_t post_send(struct weft_ep *ep, struct weft_op *op)
{
	bool inject = op->flags & FI_INJECT;
	size_t limit = inject ? ep->info->tx_attr->inject_size : ep->info->ep_attr->max_msg_size;
	int ret;

	op->flags |= FI_SEND;
	ret = check(ep, &ep->tx, op);
	if (ret)
		return ret;
	if (op->len > limit)
		return weft_refuse(&ep->data_log, FI_EMSGSIZE, "%zu bytes are past %s, %zu",
				   op->len, inject ? "inject_size" : "max_msg_size", limit);
	weft_lock(&ep->lock);
	ret = ep->ops.send(ep->impl, op);
	weft_ep_unlock(ep);
	return ret;
}

static ssize_t post_recv(struct weft_ep *ep, struct weft_op *op)
{
	int ret;

	op->flags = (op->flags | FI_RECV) & ~FI_REMOTE_CQ_DATA;
	if (op->flags & (FI_PEEK | FI_DISCARD)) /* These never touch the buffers. */
		op->iov_count = 0;
	if (!(ep->info->caps & FI_DIRECTED_RECV))
		op->addr = FI_ADDR_UNSPEC;
	ret = check(ep, &ep->rx, op);
	if (ret)
		return ret;
	weft_lock(&ep->lock);
	ret = ep->ops.recv(ep->impl, op);
	weft_ep_unlock(ep);
	return ret;
}

static ssize_t send_list(struct fid_ep *fid, uint64_t flags, const struct iovec *iov, size_t count,
			 fi_addr_t addr, uint64_t tag, uint64_t data, void *context)
{
	struct weft_op op = { flags, iov, count, 0, addr, tag, 0, data, context };

	return post_send(weft_ep_of(fid), &op);
}

static ssize_t recv_list(struct fid_ep *fid, uint64_t flags, const struct iovec *iov, size_t count,
			 fi_addr_t addr, uint64_t tag, uint64_t ignore, void *context)
{
	struct weft_op op = { flags, iov, count, 0, addr, tag, ignore, 0, context };

	return post_recv(weft_ep_of(fid), &op);
}

#define ONE(buf, len) &(struct iovec){ (void *)(buf), len }, 1
#define TX(fid) weft_ep_of(fid)->tx.defaults
#define RX(fid) weft_ep_of(fid)->rx.defaults

static ssize_t msg_recv(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t addr,
			void *context)
{
	return recv_list(fid, FI_MSG | RX(fid), ONE(buf, len), addr, 0, 0, context);
}

static ssize_t msg_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t addr, void *context)
{
	return recv_list(fid, FI_MSG | RX(fid), iov, count, addr, 0, 0, context);
}

static ssize_t msg_recvmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	struct weft_ep *ep = weft_ep_of(fid);

	if (!msg)
		return weft_refuse_null(&ep->data_log, "fi_recvmsg", "msg");
	if (weft_check_flags(&ep->data_log, "fi_recvmsg", flags, FI_MSG | RECV_FLAGS))
		return -FI_EBADFLAGS;
	return recv_list(fid, FI_MSG | flags | ep->rx.implied, msg->msg_iov, msg->iov_count,
			 msg->addr, 0, 0, msg->context);
}

static ssize_t msg_send(struct fid_ep *fid, const void *buf, size_t len, void *desc, fi_addr_t addr,
			void *context)
{
	return send_list(fid, FI_MSG | TX(fid), ONE(buf, len), addr, 0, 0, context);
}

static ssize_t msg_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t addr, void *context)
{
	return send_list(fid, FI_MSG | TX(fid), iov, count, addr, 0, 0, context);
}

static ssize_t msg_sendmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	struct weft_ep *ep = weft_ep_of(fid);

	if (!msg)
		return weft_refuse_null(&ep->data_log, "fi_sendmsg", "msg");
	if (weft_check_flags(&ep->data_log, "fi_sendmsg", flags, FI_MSG | SEND_FLAGS))
		return -FI_EBADFLAGS;
	return send_list(fid, FI_MSG | flags | ep->tx.implied, msg->msg_iov, msg->iov_count,
			 msg->addr, 0, flags & FI_REMOTE_CQ_DATA ? msg->data : 0, msg->context);
}

static ssize_t msg_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t addr)
{
	return send_list(fid, FI_MSG | FI_INJECT, ONE(buf, len), addr, 0, 0, NULL);
}

static ssize_t msg_senddata(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			    uint64_t data, fi_addr_t addr, void *context)
{
	return send_list(fid, FI_MSG | FI_REMOTE_CQ_DATA | TX(fid), ONE(buf, len), addr, 0, data,
			 context);
}

static ssize_t msg_injectdata(struct fid_ep *fid, const void *buf, size_t len, uint64_t data,
			      fi_addr_t addr)
{
	return send_list(fid, FI_MSG | FI_REMOTE_CQ_DATA | FI_INJECT, ONE(buf, len), addr, 0, data,
			 NULL);
}

const struct fi_ops_msg weft_ep_msg_ops = {
	.size = sizeof(struct fi_ops_msg),
	.recv = msg_recv,
	.recvv = msg_recvv,
	.recvmsg = msg_recvmsg,
	.send = msg_send,
	.sendv = msg_sendv,
	.sendmsg = msg_sendmsg,
	.inject = msg_inject,
	.senddata = msg_senddata,
	.injectdata = msg_injectdata,
};

static ssize_t tagged_recv(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t addr,
			   uint64_t tag, uint64_t ignore, void *context)
{
	return recv_list(fid, FI_TAGGED | RX(fid), ONE(buf, len), addr, tag, ignore, context);
}

static ssize_t tagged_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t addr, uint64_t tag, uint64_t ignore, void *context)
{
	return recv_list(fid, FI_TAGGED | RX(fid), iov, count, addr, tag, ignore, context);
}

static ssize_t tagged_recvmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	struct weft_ep *ep = weft_ep_of(fid);
	uint64_t probe = flags & PROBE_FLAGS;

	if (!msg)
		return weft_refuse_null(&ep->data_log, "fi_trecvmsg", "msg");
	if (weft_check_flags(&ep->data_log, "fi_trecvmsg", flags,
			     FI_TAGGED | RECV_FLAGS | PROBE_FLAGS))
		return -FI_EBADFLAGS;
	if (probe == FI_DISCARD || probe == PROBE_FLAGS)
		return weft_refuse(&ep->data_log, FI_EBADFLAGS,
				   "FI_DISCARD goes with one of FI_PEEK and FI_CLAIM");
	if (flags & FI_CLAIM && !msg->context)
		return weft_refuse_null(&ep->data_log, "fi_trecvmsg", "the context of an FI_CLAIM");
	/* A peek's entry is its only result, so selective completion does not hold it back. */
	flags |= flags & FI_PEEK ? FI_COMPLETION : ep->rx.implied;
	return recv_list(fid, FI_TAGGED | flags, msg->msg_iov, msg->iov_count, msg->addr, msg->tag,
			 msg->ignore, msg->context);
}

static ssize_t tagged_send(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			   fi_addr_t addr, uint64_t tag, void *context)
{
	return send_list(fid, FI_TAGGED | TX(fid), ONE(buf, len), addr, tag, 0, context);
}

static ssize_t tagged_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t addr, uint64_t tag, void *context)
{
	return send_list(fid, FI_TAGGED | TX(fid), iov, count, addr, tag, 0, context);
}

static ssize_t tagged_sendmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	struct weft_ep *ep = weft_ep_of(fid);

	if (!msg)
		return weft_refuse_null(&ep->data_log, "fi_tsendmsg", "msg");
	if (weft_check_flags(&ep->data_log, "fi_tsendmsg", flags, FI_TAGGED | SEND_FLAGS))
		return -FI_EBADFLAGS;
	return send_list(fid, FI_TAGGED | flags | ep->tx.implied, msg->msg_iov, msg->iov_count,
			 msg->addr, msg->tag, flags & FI_REMOTE_CQ_DATA ? msg->data : 0,
			 msg->context);
}

static ssize_t tagged_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t addr,
			     uint64_t tag)
{
	return send_list(fid, FI_TAGGED | FI_INJECT, ONE(buf, len), addr, tag, 0, NULL);
}

static ssize_t tagged_senddata(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			       uint64_t data, fi_addr_t addr, uint64_t tag, void *context)
{
	return send_list(fid, FI_TAGGED | FI_REMOTE_CQ_DATA | TX(fid), ONE(buf, len), addr, tag,
			 data, context);
}

static ssize_t tagged_injectdata(struct fid_ep *fid, const void *buf, size_t len, uint64_t data,
				 fi_addr_t addr, uint64_t tag)
{
	return send_list(fid, FI_TAGGED | FI_REMOTE_CQ_DATA | FI_INJECT, ONE(buf, len), addr, tag,
			 data, NULL);
}

const struct fi_ops_tagged weft_ep_tagged_ops = {
	.size = sizeof(struct fi_ops_tagged),
	.recv = tagged_recv,
	.recvv = tagged_recvv,
	.recvmsg = tagged_recvmsg,
	.send = tagged_send,
	.sendv = tagged_sendv,
	.sendmsg = tagged_sendmsg,
	.inject = tagged_inject,
	.senddata = tagged_senddata,
	.injectdata = tagged_injectdata,
};
