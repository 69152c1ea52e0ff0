/* SPDX-License-Identifier: BSD-2-Clause */
/* The nine forms of read and write, each turned into one checked weft_op. */
#include "util/post/post.h"

/* Cut the ranges down to the @len bytes of the local buffers. The ranges must hold that many. */
static int fit_ranges(struct fid_ep *fid, struct weft_access *access, size_t len)
{
	size_t left = len;

	for (size_t i = 0; i < access->range_count; i++) {
		access->ranges[i].len = weft_min(access->ranges[i].len, left);
		left -= access->ranges[i].len;
	}
	if (left)
		return weft_refuse(weft_post_log(fid), FI_EINVAL,
				   "the buffers have %zu bytes, and the remote ranges only %zu",
				   len, len - left);
	return 0;
}

static ssize_t post_msg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	size_t limit = weft_portal_info(weft_handle_of(fid)->portal)->tx_attr->iov_limit;
	struct weft_access access;
	struct weft_op op = { .flags = flags | FI_RMA,
			      .iov = msg->msg_iov,
			      .iov_count = msg->iov_count,
			      .addr = msg->addr,
			      .data = msg->data,
			      .context = msg->context,
			      .access = &access,
			      .desc = msg->desc };
	int ret = weft_check_buffers(weft_post_log(fid), op.iov, op.iov_count, limit, &op.len);

	if (ret || (ret = weft_check_range_count(fid, msg->rma_iov, msg->rma_iov_count)))
		return ret;
	if (flags & FI_READ) /* Programs pass these flags of writes on reads too. */
		op.flags &= ~(FI_INJECT | FI_REMOTE_CQ_DATA);
	access.range_count = msg->rma_iov_count;
	access.compare_count = 0;
	access.result_count = 0;
	access.result_desc = NULL;
	for (size_t i = 0; i < access.range_count; i++)
		access.ranges[i] = msg->rma_iov[i];
	ret = fit_ranges(fid, &access, op.len);
	return ret ? ret : weft_post_transmit(fid, &op);
}

static ssize_t post_list(struct fid_ep *fid, uint64_t flags, const struct iovec *iov, size_t count,
			 void **desc, fi_addr_t peer, uint64_t addr, uint64_t key, uint64_t data,
			 void *context)
{
	struct fi_rma_iov range = { addr, SIZE_MAX, key };

	return post_msg(fid,
			&(struct fi_msg_rma){ iov, desc, count, peer, &range, 1, context, data },
			flags);
}

static ssize_t rma_readv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t peer, uint64_t addr, uint64_t key, void *context)
{
	return post_list(fid, FI_READ | weft_tx_defaults(fid), iov, count, desc, peer, addr, key, 0,
			 context);
}

static WEFT_FLATTEN ssize_t rma_read(struct fid_ep *fid, void *buf, size_t len, void *desc,
				     fi_addr_t peer, uint64_t addr, uint64_t key, void *context)
{
	return post_list(fid, FI_READ | weft_tx_defaults(fid), WEFT_ONE(buf, len), &desc, peer,
			 addr, key, 0, context);
}

static ssize_t rma_readmsg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	int ret = weft_check_tx_call(fid, "fi_readmsg", msg, &flags, 0);

	return ret ? ret : post_msg(fid, msg, FI_READ | flags | WEFT_MAY_REPORT);
}

static ssize_t rma_writev(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			  fi_addr_t peer, uint64_t addr, uint64_t key, void *context)
{
	return post_list(fid, FI_WRITE | weft_tx_defaults(fid), iov, count, desc, peer, addr, key,
			 0, context);
}

static WEFT_FLATTEN ssize_t rma_write(struct fid_ep *fid, const void *buf, size_t len, void *desc,
				      fi_addr_t peer, uint64_t addr, uint64_t key, void *context)
{
	return post_list(fid, FI_WRITE | weft_tx_defaults(fid), WEFT_ONE(buf, len), &desc, peer,
			 addr, key, 0, context);
}

static WEFT_FLATTEN ssize_t rma_writemsg(struct fid_ep *fid, const struct fi_msg_rma *msg,
					 uint64_t flags)
{
	int ret = weft_check_tx_call(fid, "fi_writemsg", msg, &flags, 0);

	return ret ? ret : post_msg(fid, msg, FI_WRITE | flags | WEFT_MAY_REPORT);
}

static ssize_t rma_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t peer,
			  uint64_t addr, uint64_t key)
{
	return post_list(fid, FI_WRITE | FI_INJECT, WEFT_ONE(buf, len), NULL, peer, addr, key, 0,
			 NULL);
}

static ssize_t rma_writedata(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			     uint64_t data, fi_addr_t peer, uint64_t addr, uint64_t key,
			     void *context)
{
	return post_list(fid, FI_WRITE | FI_REMOTE_CQ_DATA | weft_tx_defaults(fid),
			 WEFT_ONE(buf, len), &desc, peer, addr, key, data, context);
}

static ssize_t rma_injectdata(struct fid_ep *fid, const void *buf, size_t len, uint64_t data,
			      fi_addr_t peer, uint64_t addr, uint64_t key)
{
	return post_list(fid, FI_WRITE | FI_REMOTE_CQ_DATA | FI_INJECT, WEFT_ONE(buf, len), NULL,
			 peer, addr, key, data, NULL);
}

const struct fi_ops_rma weft_rma_ops = {
	.size = sizeof(struct fi_ops_rma),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
