/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The send queue. An operation becomes one request, or a few: a read is split to suit the device,
 * and on iWARP an empty read follows what must be known to have arrived. They are built in the
 * hub's batch, which is posted at once unless more is promised.
 */
#include <inttypes.h>

#include "prov/verbs/msg.h"

#define WORD sizeof(uint64_t)

static struct ibv_send_wr *start_request(struct verbs_batch *batch, size_t index,
					 enum ibv_wr_opcode opcode)
{
	struct ibv_send_wr *wr = &batch->wrs[batch->count + index];

	*wr = (struct ibv_send_wr){ .sg_list = batch->sges[batch->count + index],
				    .opcode = opcode };
	return wr;
}

/* The device copies inline data as it is posted, so a request that is held needs a copy of ours. */
static int set_payload(struct verbs_hub *hub, const struct weft_op *op, struct ibv_send_wr *wr,
		       bool held)
{
	char *copy = hub->batch.copies + hub->batch.count * hub->device->inline_size;

	if (op->len > hub->device->inline_size) {
		wr->num_sge = verbs_gather(hub->domain, op->iov, op->desc, op->iov_count, false,
					   wr->sg_list);
		return wr->num_sge < 0 ? wr->num_sge : 0;
	}
	if (!op->len) {
		wr->num_sge = verbs_empty_list(hub, wr->sg_list);
		return 0;
	}
	wr->send_flags = IBV_SEND_INLINE;
	wr->num_sge = 1;
	if (held || op->iov_count > 1)
		weft_iov_gather(copy, op->iov, op->iov_count, 0, op->len);
	else
		copy = op->iov->iov_base;
	wr->sg_list[0] = (struct ibv_sge){ (uintptr_t)copy, (uint32_t)op->len, 0 };
	return 0;
}

static int check_key(uint64_t key)
{
	if (weft_likely(key <= UINT32_MAX))
		return 0;
	return weft_refuse(&verbs_log, FI_EINVAL, "0x%" PRIx64 " is no key: they have 32 bits",
			   key);
}

/* The device does not look at the key of an empty access, which may have no range at all. */
static int set_target(const struct weft_op *op, struct ibv_send_wr *wr, size_t offset)
{
	const struct fi_rma_iov *range = op->access->ranges;

	if (!op->access->range_count)
		return 0;
	wr->wr.rdma.remote_addr = range->addr + offset;
	wr->wr.rdma.rkey = (uint32_t)range->key;
	return op->len ? check_key(range->key) : 0;
}

static int check_reads(const struct verbs_conn *conn)
{
	if (weft_likely(conn->outbound_reads))
		return 0;
	return weft_refuse(&verbs_log, FI_EOPNOTSUPP,
			   "that takes a read, and the connection's limit on them is 0");
}

/* The build functions return the number of requests that they have built, or an error. */

static int build_read(struct verbs_conn *conn, const struct weft_op *op)
{
	struct verbs_hub *hub = conn->hub;
	struct ibv_sge sges[WEFT_IOV_MAX];
	int count = verbs_gather(hub->domain, op->iov, op->desc, op->iov_count, true, sges);
	int ret = count < 0 ? count : check_reads(conn), built = 0, used = 0;
	size_t offset = 0;

	while (!ret && (!built || used < count)) {
		struct ibv_send_wr *wr =
			start_request(&hub->batch, (size_t)built++, IBV_WR_RDMA_READ);

		ret = set_target(op, wr, offset);
		while (used < count && wr->num_sge < (int)hub->device->read_sges) {
			offset += sges[used].length;
			wr->sg_list[wr->num_sge++] = sges[used++];
		}
		if (!count)
			wr->num_sge = verbs_empty_list(hub, wr->sg_list);
		if (!count && hub->device->is_siw) /* See needs_confirming_read(). */
			wr->opcode = IBV_WR_RDMA_WRITE;
	}
	return ret ? ret : built;
}

static int build_atomic(struct verbs_conn *conn, const struct weft_op *op)
{
	const struct weft_access *access = op->access;
	struct verbs_hub *hub = conn->hub;
	bool swaps = access->op == FI_CSWAP;
	struct ibv_send_wr *wr = start_request(
		&hub->batch, 0, swaps ? IBV_WR_ATOMIC_CMP_AND_SWP : IBV_WR_ATOMIC_FETCH_AND_ADD);
	int ret = check_reads(conn);

	if (ret)
		return ret;
	if (op->flags & FI_REMOTE_CQ_DATA)
		return weft_refuse(&verbs_log, FI_EOPNOTSUPP, "an atomic cannot carry CQ data");
	if (op->len != WORD || access->ranges->addr % WORD)
		return weft_refuse(&verbs_log, FI_EINVAL,
				   "an atomic takes one word, at an address that 8 divides");
	wr->wr.atomic.remote_addr = access->ranges->addr;
	wr->wr.atomic.rkey = (uint32_t)access->ranges->key;
	weft_iov_gather(swaps ? &wr->wr.atomic.swap : &wr->wr.atomic.compare_add, op->iov,
			op->iov_count, 0, WORD);
	if (swaps)
		weft_iov_gather(&wr->wr.atomic.compare_add, access->compare, access->compare_count,
				0, WORD);
	wr->sg_list[0] = (struct ibv_sge){ (uintptr_t)&hub->sink, WORD, hub->sink_mr->lkey };
	wr->num_sge = 1;
	ret = verbs_gather(hub->domain, access->result, access->result_desc, access->result_count,
			   true, wr->sg_list);
	wr->sg_list->length = WORD;
	ret = ret < 0 ? ret : check_key(access->ranges->key);
	return ret ? ret : 1;
}

/*
 * iWARP completes a request once TCP has it. A write that reports its success is confirmed even
 * unasked, or a wrong key would pass for a right one. But a siw that is busy sending fails on an
 * empty read, so it gets one only if asked.
 */
static bool needs_confirming_read(const struct verbs_conn *conn, uint64_t flags)
{
	if (flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE))
		return true;
	return flags & FI_RMA && flags & FI_COMPLETION && !(flags & FI_INJECT_COMPLETE) &&
	       conn->outbound_reads && !conn->hub->device->is_siw;
}

static int add_extra(const struct weft_op *op, struct ibv_send_wr *wr)
{
	const struct verbs_extra *extra = op->extra;

	wr->send_flags |= extra->solicit ? IBV_SEND_SOLICITED : 0;
	if (extra->opcode != IBV_WR_SEND_WITH_INV)
		return 0;
	if (op->flags & FI_REMOTE_CQ_DATA)
		return weft_refuse(&verbs_log, FI_EBADFLAGS,
				   "a send that invalidates cannot carry CQ data");
	wr->opcode = IBV_WR_SEND_WITH_INV;
	wr->invalidate_rkey = (uint32_t)extra->key;
	return check_key(extra->key);
}

static int build_send_or_write(struct verbs_conn *conn, const struct weft_op *op, bool held)
{
	struct verbs_hub *hub = conn->hub;
	struct ibv_send_wr *wr =
		start_request(&hub->batch, 0, op->access ? IBV_WR_RDMA_WRITE : IBV_WR_SEND);
	struct ibv_send_wr *confirm;
	int ret = set_payload(hub, op, wr, held);

	if (op->flags & FI_REMOTE_CQ_DATA) {
		wr->opcode = op->access ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND_WITH_IMM;
		wr->imm_data = htonl((uint32_t)op->data);
	}
	if (!ret && op->access)
		ret = set_target(op, wr, 0);
	if (!ret && op->extra)
		ret = add_extra(op, wr);
	if (ret || !hub->device->is_iwarp || !needs_confirming_read(conn, op->flags))
		return ret ? ret : 1;
	confirm = start_request(&hub->batch, 1, IBV_WR_RDMA_READ);
	confirm->wr.rdma = wr->wr.rdma;
	confirm->num_sge = verbs_empty_list(hub, confirm->sg_list);
	ret = check_reads(conn);
	return ret ? ret : 2;
}

static struct weft_verbs_window *window_of(const struct weft_op *op)
{
	return op->extra ? ((const struct verbs_extra *)op->extra)->window : NULL;
}

static int build(struct verbs_conn *conn, const struct weft_op *op, bool held)
{
	int ret;

	if (op->flags & FI_ATOMIC)
		return build_atomic(conn, op);
	if (op->flags & FI_READ)
		return build_read(conn, op);
	if (weft_likely(!window_of(op)))
		return build_send_or_write(conn, op, held);
	if (window_of(op)->requests) /* The device reads the window's key as a bind is posted. */
		verbs_submit(conn->hub);
	ret = verbs_window_prepare(conn, op->extra, start_request(&conn->hub->batch, 0, 0));
	return ret ? ret : 1;
}

static void take_back(struct verbs_conn *conn, size_t count)
{
	while (count--)
		verbs_work_free(conn->hub, verbs_work_of(conn->sends.prev));
}

/* Give the requests that were built their records, and add them to the batch. */
static int enqueue(struct verbs_conn *conn, const struct weft_op *op, size_t count)
{
	struct verbs_batch *batch = &conn->hub->batch;
	struct ibv_send_wr *wrs = &batch->wrs[batch->count];
	bool is_atomic = op->flags & FI_ATOMIC;
	struct verbs_work *work = NULL;

	for (size_t i = 0; i < count; i++) {
		work = verbs_work_new(conn->hub, &conn->sends);
		if (!work) {
			take_back(conn, i);
			return -FI_ENOMEM;
		}
		work->conn = conn;
		work->is_part = i + 1 < count;
		wrs[i].wr_id = (uintptr_t)work;
		/* On siw a later entry says nothing of a read: see verbs_sent(). */
		work->signalled = conn->hub->device->is_siw && wrs[i].opcode == IBV_WR_RDMA_READ;
		wrs[i].send_flags |= work->signalled ? IBV_SEND_SIGNALED : 0;
	}
	if (!work)
		return -FI_EINVAL;
	work->context = op->context;
	work->window = window_of(op);
	work->flags = work->window ? op->flags & ~FI_MSG : op->flags;
	work->len = op->len;
	conn->unsignalled += (uint32_t)count;
	work->signalled |= op->flags & FI_COMPLETION ||
			   conn->unsignalled >= VERBS_SIGNAL_INTERVAL || work->window ||
			   weft_portal_is_counted(conn->portal, op->flags);
	if (work->signalled) {
		wrs[count - 1].send_flags |= IBV_SEND_SIGNALED;
		conn->unsignalled = 0;
	}
	/* The API orders an atomic as a write, and the device as a read. */
	if (op->flags & FI_FENCE || (conn->after_atomic && !is_atomic))
		wrs->send_flags |= IBV_SEND_FENCE;
	/* siw ends the connection on a fenced read, but never lets a read overtake. */
	if (conn->hub->device->is_siw && wrs->opcode == IBV_WR_RDMA_READ)
		wrs->send_flags &= ~(unsigned int)IBV_SEND_FENCE;
	conn->after_atomic = is_atomic;
	conn->send_count += (uint32_t)count;
	batch->count += count;
	batch->conn = conn;
	if (work->window)
		verbs_window_queued(conn, op->extra);
	return 0;
}

int verbs_send(void *impl, const struct weft_op *op)
{
	struct verbs_conn *conn = verbs_conn_of(op->portal);
	struct verbs_hub *hub = impl;
	bool held = op->flags & FI_MORE || conn->batching;
	int ret;

	if (hub->batch.conn != conn || verbs_is_full(conn))
		verbs_submit(hub);
	if (weft_unlikely(
		    verbs_is_full(conn))) /* A program that only injects may never read its CQ. */
		verbs_poll(hub);
	if (weft_unlikely(conn->state != VERBS_OPEN))
		return weft_refuse(&verbs_log, FI_ENOTCONN, "the endpoint is not connected%s%s",
				   conn->err ? ": " : "", conn->cause);
	ret = verbs_is_full(conn) ? -FI_EAGAIN : build(conn, op, held);
	if (ret > 0)
		ret = enqueue(conn, op, (size_t)ret);
	if (!held || hub->batch.count >= VERBS_BATCH)
		verbs_submit(hub);
	return ret;
}
