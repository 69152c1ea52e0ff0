/* SPDX-License-Identifier: BSD-2-Clause */
/* Long data moves between the applications' buffers, by the lower provider's reads and writes. */
#include <stdlib.h>

#include "prov/rxm/rxm.h"

const struct weft_setting weft_rxm_segment_size = {
	.name = "FI_OFI_RXM_SEGMENT_SIZE",
	.type = WEFT_SETTING_SIZE,
	.fallback = 16 << 20,
	.min = 4096,
	.max = UINT64_C(1) << 40,
	.help = "The most that ofi_rxm copies by one read or write of the provider under it.",
};

/* A copy goes one step at a time: as much as lies in one buffer at both ends. */
struct job {
	struct rxm_op op;
	struct weft_copy *copy;
	size_t done, step;
	struct fid_mr *local;
	bool must_flush; /* Once all is written, a read must show that it has arrived. */
};

/* The rest of the peer's buffer that holds @offset. Its length is 0 if there is none. */
static struct fi_rma_iov range_at(const struct weft_copy *copy, size_t offset)
{
	struct fi_rma_iov range;

	for (size_t at = 0; at + sizeof(range) <= copy->rkey_len; at += sizeof(range)) {
		memcpy(&range, (const char *)copy->rkey + at, sizeof(range));
		if (offset < range.len)
			return (struct fi_rma_iov){ range.addr + offset, range.len - offset,
						    range.key };
		offset -= range.len;
	}
	return (struct fi_rma_iov){ 0 };
}

/*
 * iWARP completes a write once TCP has it. The lower provider would confirm it by an empty read,
 * on which siw can drop the connection. So the peer's flush byte is read, after the last write.
 */
int rxm_open_flush(struct rxm *rxm)
{
	const struct fi_info *info = rxm->lower.info;

	if (info->ep_attr->protocol != FI_PROTO_IWARP || !(info->caps & FI_RMA) ||
	    !(info->domain_attr->mr_mode & FI_MR_VIRT_ADDR))
		return 0;
	return weft_lower_register(&rxm->lower, &rxm->flush_byte, 1, FI_READ | FI_REMOTE_READ,
				   &rxm->flush_mr);
}

static ssize_t post_flush(struct job *job)
{
	struct rxm_conn *conn = job->op.conn;
	struct rxm *rxm = rxm_of_conn(conn);
	struct fi_rma_iov range = { conn->peer_flush.addr, 1, conn->peer_flush.key };
	struct iovec iov = { &rxm->flush_byte, 1 };
	void *desc = fi_mr_desc(rxm->flush_mr);
	struct fi_msg_rma msg = { &iov, &desc, 1, FI_ADDR_UNSPEC, &range, 1, &job->op, 0 };

	job->step = 0;
	return fi_readmsg(conn->ep, &msg, FI_COMPLETION);
}

static ssize_t post_data(struct job *job)
{
	struct rxm_conn *conn = job->op.conn;
	struct rxm *rxm = rxm_of_conn(conn);
	struct weft_lower *lower = &rxm->lower;
	const struct weft_copy *copy = job->copy;
	struct fi_rma_iov range = range_at(copy, copy->offset + job->done);
	struct iovec iov[WEFT_IOV_MAX];
	void *desc = NULL;
	struct fi_msg_rma msg = { iov, &desc, 1, FI_ADDR_UNSPEC, &range, 1, &job->op, 0 };
	uint64_t level = job->must_flush ? FI_INJECT_COMPLETE : FI_DELIVERY_COMPLETE;
	ssize_t ret;

	if (!weft_iov_slice(iov, copy->iov, copy->iov_count, job->done,
			    weft_min(weft_min(copy->len - job->done, range.len),
				     rxm->segment_size)))
		return -FI_EINVAL;
	job->step = range.len = iov->iov_len;
	if (!job->local && lower->info->domain_attr->mr_mode & FI_MR_LOCAL &&
	    weft_lower_register(lower, iov->iov_base, iov->iov_len,
				copy->outward ? FI_WRITE : FI_READ, &job->local)) {
		job->local = NULL;
		return -FI_ENOMEM;
	}
	if (job->local)
		desc = fi_mr_desc(job->local);
	ret = copy->outward ? fi_writemsg(conn->ep, &msg, FI_COMPLETION | level) :
			      fi_readmsg(conn->ep, &msg, FI_COMPLETION);
	rxm->segments += !ret;
	return ret;
}

/* Post the next step. Return 0 or an error, which may be -FI_EAGAIN. */
static int post(struct job *job)
{
	ssize_t ret = job->done < job->copy->len ? post_data(job) : post_flush(job);

	if (!ret) {
		weft_list_remove(&job->op.node);
		weft_list_append(&job->op.conn->copying, &job->op.node);
	}
	return (int)ret;
}

static void postpone(struct job *job)
{
	weft_list_remove(&job->op.node);
	weft_list_append(&job->op.conn->to_copy, &job->op.node);
	weft_conn_schedule(&job->op.conn->base);
}

static void end_step(struct job *job)
{
	if (job->local)
		fi_close(&job->local->fid);
	job->local = NULL;
}

static void job_free(struct job *job)
{
	end_step(job);
	weft_list_unlink(&job->op.node);
	free(job);
}

static void job_end(struct job *job, int err)
{
	struct weft_channel *channel = &job->op.conn->base.channel;
	struct weft_copy *copy = job->copy;

	job_free(job);
	weft_channel_copied(channel, copy, err);
}

int rxm_copy(struct weft_channel *channel, struct weft_copy *copy)
{
	struct rxm_conn *conn = rxm_conn_of(channel);
	struct job *job;
	int ret;

	if (conn->base.state != WEFT_CONN_OPEN ||
	    !(rxm_of(channel->link)->lower.info->caps & FI_RMA))
		return -FI_EOPNOTSUPP;
	job = malloc(sizeof(*job));
	if (!job)
		return -FI_ENOMEM;
	*job = (struct job){ .op = { .kind = RXM_COPY, .conn = conn }, .copy = copy };
	job->must_flush = copy->outward && rxm_of(channel->link)->flush_mr;
	weft_list_init(&job->op.node);
	ret = weft_list_empty(&conn->to_copy) ? post(job) : -FI_EAGAIN;
	if (ret == -FI_EAGAIN)
		postpone(job);
	else if (ret)
		job_free(job);
	return ret == -FI_EAGAIN ? 0 : ret;
}

void rxm_on_copied(struct rxm_op *op, int err)
{
	struct job *job = weft_container_of(op, struct job, op);

	if (op->conn->base.state > WEFT_CONN_ENDING)
		return;
	end_step(job);
	job->done += job->step;
	if (err || (job->done == job->copy->len && !(job->must_flush && job->step)))
		job_end(job, -err);
	else
		postpone(job);
}

void rxm_serve_copies(struct rxm_conn *conn)
{
	weft_list_for_each(node, &conn->to_copy) {
		struct job *job = weft_container_of(node, struct job, op.node);
		int ret = post(job);

		if (ret == -FI_EAGAIN) {
			weft_conn_schedule(&conn->base);
			return;
		}
		if (ret)
			job_end(job, ret);
	}
}

void rxm_free_copies(struct rxm_conn *conn)
{
	weft_list_for_each(node, &conn->to_copy)
		job_free(weft_container_of(node, struct job, op.node));
	weft_list_for_each(node, &conn->copying)
		job_free(weft_container_of(node, struct job, op.node));
}
