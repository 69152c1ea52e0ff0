/* SPDX-License-Identifier: BSD-2-Clause */
/* The eighteen forms of send and receive, each turned into one checked weft_op. */
#include "util/post/post.h"

#define RECV_FLAGS (FI_COMPLETION | FI_MORE | FI_TRIGGER)
#define PROBE_FLAGS (FI_PEEK | FI_CLAIM | FI_DISCARD)
/* FI_MULTI_RECV and FI_PEEK change what a receive takes, so a kind that lacks one refuses it. */
#define RECV_IGNORED ((WEFT_HARMLESS_FLAGS | FI_SOURCE) & ~(FI_MULTI_RECV | FI_PEEK))

static ssize_t send_op(struct fid_ep *fid, struct weft_op *op)
{
	size_t limit = weft_portal_info(weft_handle_of(fid)->portal)->tx_attr->iov_limit;
	int ret = weft_check_buffers(weft_post_log(fid), op->iov, op->iov_count, limit, &op->len);

	return ret ? ret : weft_post_transmit(fid, op);
}

static ssize_t send_list(struct fid_ep *fid, uint64_t flags, const struct iovec *iov, size_t count,
			 void **desc, fi_addr_t addr, uint64_t tag, uint64_t data, void *context)
{
	return send_op(fid, &(struct weft_op){ flags | FI_SEND, iov, count, 0, addr, tag, 0, data,
					       context, NULL, NULL, 0, desc, NULL });
}

static ssize_t recv_list(struct fid_ep *fid, uint64_t flags, const struct iovec *iov, size_t count,
			 void **desc, fi_addr_t addr, uint64_t tag, uint64_t ignore, void *context)
{
	struct weft_portal *portal = weft_handle_of(fid)->portal;
	struct weft_op op = { .flags = flags | FI_RECV,
			      .iov = iov,
			      .iov_count = count,
			      .addr = addr,
			      .tag = tag,
			      .ignore = ignore,
			      .context = context,
			      .desc = desc };
	int ret;

	if (flags & FI_TAGGED) /* FI_MULTI_RECV is a default only for untagged receives. */
		op.flags &= ~FI_MULTI_RECV;
	if (flags & (FI_PEEK | FI_DISCARD)) /* A peek or a discard never touches the buffers. */
		op.iov_count = 0;
	if (op.flags & FI_MULTI_RECV && count > 1)
		return weft_refuse(weft_post_log(fid), FI_EINVAL, "FI_MULTI_RECV takes one buffer");
	if (op.flags & (FI_MULTI_RECV | FI_PEEK) && !portal->rx.cq &&
	    weft_portal_counter(portal, FI_RECV))
		return weft_refuse(weft_post_log(fid), FI_ENOCQ,
				   "a counter cannot give the results of FI_MULTI_RECV or FI_PEEK");
	ret = weft_check_buffers(weft_post_log(fid), iov, op.iov_count,
				 weft_portal_info(portal)->rx_attr->iov_limit, &op.len);
	return ret ? ret : weft_post_receive(fid, &op);
}

#define TX(fid) weft_tx_defaults(fid)
#define RX(fid) weft_handle_of(fid)->rx_flags

static ssize_t msg_recv(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t addr,
			void *context)
{
	return recv_list(fid, FI_MSG | RX(fid), WEFT_ONE(buf, len), &desc, addr, 0, 0, context);
}

static ssize_t msg_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t addr, void *context)
{
	return recv_list(fid, FI_MSG | RX(fid), iov, count, desc, addr, 0, 0, context);
}

static ssize_t msg_recvmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	int ret = weft_check_call(fid, "fi_recvmsg", msg, &flags, FI_MULTI_RECV | RECV_FLAGS,
				  RECV_IGNORED);

	if (ret)
		return ret;
	return recv_list(fid, FI_MSG | flags, msg->msg_iov, msg->iov_count, msg->desc, msg->addr, 0,
			 0, msg->context);
}

static ssize_t msg_send(struct fid_ep *fid, const void *buf, size_t len, void *desc, fi_addr_t addr,
			void *context)
{
	uint64_t flags = TX(fid) & ~weft_handle_of(fid)->portal->ep->offered.send_waived;

	return send_list(fid, FI_MSG | flags, WEFT_ONE(buf, len), &desc, addr, 0, 0, context);
}

static ssize_t msg_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t addr, void *context)
{
	return send_list(fid, FI_MSG | TX(fid), iov, count, desc, addr, 0, 0, context);
}

static ssize_t msg_sendmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	int ret = weft_check_tx_call(fid, "fi_sendmsg", msg, &flags, FI_MULTICAST);

	if (ret)
		return ret;
	return send_list(fid, FI_MSG | flags | WEFT_MAY_REPORT, msg->msg_iov, msg->iov_count,
			 msg->desc, msg->addr, 0, flags & FI_REMOTE_CQ_DATA ? msg->data : 0,
			 msg->context);
}

ssize_t weft_portal_send(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags,
			 const void *extra)
{
	int ret;

	flags |= weft_handle_of(fid)->tx_flags & FI_TRIGGER;
	ret = weft_check_call(fid, "a send", msg, &flags, WEFT_TX_FLAGS & ~FI_TRIGGER,
			      WEFT_HARMLESS_FLAGS);
	if (ret)
		return ret;
	return send_op(fid, &(struct weft_op){ .flags = FI_MSG | FI_SEND | flags | WEFT_MAY_REPORT,
					       .iov = msg->msg_iov,
					       .iov_count = msg->iov_count,
					       .addr = msg->addr,
					       .data = msg->data,
					       .context = msg->context,
					       .desc = msg->desc,
					       .extra = extra });
}

static ssize_t msg_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t addr)
{
	return send_list(fid, FI_MSG | FI_INJECT, WEFT_ONE(buf, len), NULL, addr, 0, 0, NULL);
}

static ssize_t msg_senddata(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			    uint64_t data, fi_addr_t addr, void *context)
{
	return send_list(fid, FI_MSG | FI_REMOTE_CQ_DATA | TX(fid), WEFT_ONE(buf, len), &desc, addr,
			 0, data, context);
}

static ssize_t msg_injectdata(struct fid_ep *fid, const void *buf, size_t len, uint64_t data,
			      fi_addr_t addr)
{
	return send_list(fid, FI_MSG | FI_REMOTE_CQ_DATA | FI_INJECT, WEFT_ONE(buf, len), NULL,
			 addr, 0, data, NULL);
}

const struct fi_ops_msg weft_msg_ops = {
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
	return recv_list(fid, FI_TAGGED | RX(fid), WEFT_ONE(buf, len), &desc, addr, tag, ignore,
			 context);
}

static ssize_t tagged_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t addr, uint64_t tag, uint64_t ignore, void *context)
{
	return recv_list(fid, FI_TAGGED | RX(fid), iov, count, desc, addr, tag, ignore, context);
}

static ssize_t tagged_recvmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	int ret = weft_check_call(fid, "fi_trecvmsg", msg, &flags, RECV_FLAGS | PROBE_FLAGS,
				  RECV_IGNORED);
	uint64_t probe = flags & PROBE_FLAGS;

	if (ret)
		return ret;
	if (probe == FI_DISCARD || probe == PROBE_FLAGS)
		return weft_refuse(weft_post_log(fid), FI_EBADFLAGS,
				   "FI_DISCARD goes with one of FI_PEEK and FI_CLAIM");
	if (flags & FI_CLAIM && !msg->context)
		return weft_refuse_null(weft_post_log(fid), "fi_trecvmsg",
					"the context of an FI_CLAIM");
	/* A peek's entry is its only result, so selective completion does not hold it back. */
	flags |= flags & FI_PEEK ? FI_COMPLETION : 0;
	return recv_list(fid, FI_TAGGED | flags, msg->msg_iov, msg->iov_count, msg->desc, msg->addr,
			 msg->tag, msg->ignore, msg->context);
}

static ssize_t tagged_send(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			   fi_addr_t addr, uint64_t tag, void *context)
{
	return send_list(fid, FI_TAGGED | TX(fid), WEFT_ONE(buf, len), &desc, addr, tag, 0,
			 context);
}

static ssize_t tagged_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t addr, uint64_t tag, void *context)
{
	return send_list(fid, FI_TAGGED | TX(fid), iov, count, desc, addr, tag, 0, context);
}

static ssize_t tagged_sendmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	int ret = weft_check_tx_call(fid, "fi_tsendmsg", msg, &flags, 0);

	if (ret)
		return ret;
	return send_list(fid, FI_TAGGED | flags | WEFT_MAY_REPORT, msg->msg_iov, msg->iov_count,
			 msg->desc, msg->addr, msg->tag, flags & FI_REMOTE_CQ_DATA ? msg->data : 0,
			 msg->context);
}

static ssize_t tagged_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t addr,
			     uint64_t tag)
{
	return send_list(fid, FI_TAGGED | FI_INJECT, WEFT_ONE(buf, len), NULL, addr, tag, 0, NULL);
}

static ssize_t tagged_senddata(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			       uint64_t data, fi_addr_t addr, uint64_t tag, void *context)
{
	return send_list(fid, FI_TAGGED | FI_REMOTE_CQ_DATA | TX(fid), WEFT_ONE(buf, len), &desc,
			 addr, tag, data, context);
}

static ssize_t tagged_injectdata(struct fid_ep *fid, const void *buf, size_t len, uint64_t data,
				 fi_addr_t addr, uint64_t tag)
{
	return send_list(fid, FI_TAGGED | FI_REMOTE_CQ_DATA | FI_INJECT, WEFT_ONE(buf, len), NULL,
			 addr, tag, data, NULL);
}

const struct fi_ops_tagged weft_tagged_ops = {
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
