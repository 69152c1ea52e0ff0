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

static WEFT_INLINE uint64_t flags_for(uint64_t flags)
{
	/* Programs pass these flags of writes on reads too. */
	return FI_RMA | (flags & FI_READ ? flags & ~(FI_INJECT | FI_REMOTE_CQ_DATA) : flags);
}

static WEFT_NOINLINE ssize_t post_in_full(struct fid_ep *fid, const struct fi_msg_rma *msg,
					  uint64_t flags)
{
	size_t limit = weft_portal_info(weft_handle_of(fid)->portal)->tx_attr->iov_limit;
	struct weft_access access;
	struct weft_op op = { .flags = flags_for(flags),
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
	access.range_count = msg->rma_iov_count;
	access.compare_count = 0;
	access.result_count = 0;
	access.result_desc = NULL;
	for (size_t i = 0; i < access.range_count; i++)
		access.ranges[i] = msg->rma_iov[i];
	ret = fit_ranges(fid, &access, op.len);
	return ret ? ret : weft_post_transmit(fid, &op);
}

static WEFT_INLINE bool try_short(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	const struct fi_rma_iov *range = msg->rma_iov;
	const struct iovec *iov = msg->msg_iov;

	return msg->iov_count == 1 && msg->rma_iov_count == 1 && iov && range && iov->iov_base &&
	       iov->iov_len <= range->len &&
	       weft_post_short(fid, &(struct weft_short_access){
					    .flags = flags_for(flags),
					    .len = iov->iov_len,
					    .peer = msg->addr,
					    .addr = range->addr,
					    .key = range->key,
					    .data = flags & FI_READ ? NULL : iov->iov_base,
					    .result = flags & FI_READ ? iov->iov_base : NULL,
					    .context = msg->context });
}

/* As a macro this gives each of the two its own lists, so the fast path never builds them. */
#define POST(fid, msg, flags) (try_short(fid, msg, flags) ? 0 : post_in_full(fid, msg, flags))

/* The message of a call that names its one range by peer, addr and key. */
#define MSG(iov, count, descs, data, context)           \
	(&(struct fi_msg_rma){ iov, descs, count, peer, \
			       &(struct fi_rma_iov){ addr, SIZE_MAX, key }, 1, context, data })
#define IOV(buf, len) (&(struct iovec){ (void *)(buf), len })

static ssize_t rma_readv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t peer, uint64_t addr, uint64_t key, void *context)
{
	return POST(fid, MSG(iov, count, desc, 0, context), FI_READ | weft_tx_defaults(fid));
}

static ssize_t rma_read(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t peer,
			uint64_t addr, uint64_t key, void *context)
{
	return POST(fid, MSG(IOV(buf, len), 1, &desc, 0, context), FI_READ | weft_tx_defaults(fid));
}

static ssize_t rma_readmsg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	int ret = weft_check_tx_call(fid, "fi_readmsg", msg, &flags, 0);

	return ret ? ret : POST(fid, msg, FI_READ | flags | WEFT_MAY_REPORT);
}

static ssize_t rma_writev(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			  fi_addr_t peer, uint64_t addr, uint64_t key, void *context)
{
	return POST(fid, MSG(iov, count, desc, 0, context), FI_WRITE | weft_tx_defaults(fid));
}

static ssize_t rma_write(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			 fi_addr_t peer, uint64_t addr, uint64_t key, void *context)
{
	return POST(fid, MSG(IOV(buf, len), 1, &desc, 0, context),
		    FI_WRITE | weft_tx_defaults(fid));
}

static ssize_t rma_writemsg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	int ret = weft_check_tx_call(fid, "fi_writemsg", msg, &flags, 0);

	return ret ? ret : POST(fid, msg, FI_WRITE | flags | WEFT_MAY_REPORT);
}

static ssize_t rma_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t peer,
			  uint64_t addr, uint64_t key)
{
	return POST(fid, MSG(IOV(buf, len), 1, NULL, 0, NULL), FI_WRITE | FI_INJECT);
}

static ssize_t rma_writedata(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			     uint64_t data, fi_addr_t peer, uint64_t addr, uint64_t key,
			     void *context)
{
	return POST(fid, MSG(IOV(buf, len), 1, &desc, data, context),
		    FI_WRITE | FI_REMOTE_CQ_DATA | weft_tx_defaults(fid));
}

static ssize_t rma_injectdata(struct fid_ep *fid, const void *buf, size_t len, uint64_t data,
			      fi_addr_t peer, uint64_t addr, uint64_t key)
{
	return POST(fid, MSG(IOV(buf, len), 1, NULL, data, NULL),
		    FI_WRITE | FI_REMOTE_CQ_DATA | FI_INJECT);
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
