/* SPDX-License-Identifier: BSD-2-Clause */
/* Receives, on a connection's own queue or a shared one. */
#include <stdlib.h>

#include "prov/verbs/msg.h"

int verbs_inbox_open(struct verbs_hub *hub, struct verbs_inbox *inbox, size_t depth, bool solicited)
{
	weft_list_init(&inbox->works);
	inbox->depth = (uint32_t)depth;
	inbox->queue = verbs_queue_reserve(hub, inbox->depth, solicited);
	return inbox->queue ? 0 : -FI_ENOMEM;
}

void verbs_shared_close(struct verbs_hub *hub, struct verbs_inbox *inbox)
{
	if (inbox->srq)
		ibv_destroy_srq(inbox->srq);
	if (inbox->queue)
		inbox->queue->reserved -= inbox->depth;
	weft_list_for_each(node, &inbox->works)
		verbs_work_free(hub, verbs_work_of(node));
	free(inbox);
}

int verbs_shared_open(struct verbs_hub *hub, struct weft_portal *portal)
{
	size_t depth = weft_portal_attributes(portal)->rx_attr->size;
	struct ibv_srq_init_attr attr = { .attr = { (uint32_t)depth, hub->device->sges, 0 } };
	struct verbs_inbox *inbox = calloc(1, sizeof(*inbox));
	int ret;

	if (!inbox)
		return -FI_ENOMEM;
	ret = verbs_inbox_open(hub, inbox, depth, false);
	if (!ret && !(inbox->srq = ibv_create_srq(hub->domain->pd, &attr)))
		ret = verbs_refused("a shared receive queue", depth, "entries");
	if (ret)
		verbs_shared_close(hub, inbox);
	else
		*weft_portal_state(portal) = inbox;
	return ret;
}

int verbs_recv(void *impl, const struct weft_op *op)
{
	struct verbs_conn *conn = op->flags & WEFT_OP_SHARED ? NULL : verbs_conn_of(op->portal);
	struct verbs_inbox *inbox = conn ? &conn->own : *weft_portal_state(op->portal);
	struct ibv_sge sges[WEFT_IOV_MAX];
	struct ibv_recv_wr wr = { .sg_list = sges }, *bad;
	struct verbs_hub *hub = impl;
	struct verbs_work *work;
	int ret;

	if (conn && conn->state >= VERBS_FAILED)
		return weft_refuse(&verbs_log, FI_ENOTCONN, "the connection has ended: %s",
				   conn->cause);
	wr.num_sge = verbs_gather(hub->domain, op->iov, op->desc, op->iov_count, true, sges);
	if (wr.num_sge < 0)
		return wr.num_sge;
	if (!wr.num_sge)
		wr.num_sge = verbs_empty_list(hub, sges);
	if (inbox->count == inbox->depth)
		return -FI_EAGAIN;
	work = verbs_work_new(hub, &inbox->works);
	if (!work)
		return -FI_ENOMEM;
	work->conn = conn;
	work->inbox = inbox;
	work->context = op->context;
	work->buf = op->iov_count ? op->iov->iov_base : NULL;
	work->flags = op->flags;
	wr.wr_id = (uintptr_t)work;
	ret = abs(conn ? ibv_post_recv(conn->qp, &wr, &bad) :
			 ibv_post_srq_recv(inbox->srq, &wr, &bad));
	if (weft_unlikely(ret)) {
		verbs_work_free(hub, work);
		return weft_refuse(&verbs_log, ret, "the device refuses a receive: %s",
				   weft_strerror(ret));
	}
	inbox->count++;
	return 0;
}

static struct weft_completion take(struct verbs_hub *hub, struct verbs_work *work)
{
	struct weft_completion done = {
		{ .op_context = work->context, .flags = work->flags, .buf = work->buf },
		FI_ADDR_NOTAVAIL
	};

	work->inbox->count--;
	verbs_work_free(hub, work);
	return done;
}

static void fail(struct verbs_conn *conn, struct verbs_work *work, enum ibv_wc_status status)
{
	struct weft_error error = verbs_blame(conn, status, true);
	struct weft_completion done = take(conn->hub, work);

	weft_portal_complete(conn->portal, &done, &error);
}

void verbs_received(struct verbs_hub *hub, struct verbs_work *work, const struct ibv_wc *wc)
{
	struct verbs_conn *conn = work->conn ? work->conn : verbs_conn_find(hub, wc->qp_num);
	struct weft_completion done;

	if (weft_unlikely(!conn)) {
		weft_log_warn(&verbs_log,
			      "a shared receive is lost: its entry names no connection");
		take(hub, work);
		return;
	}
	if (weft_unlikely(wc->status != IBV_WC_SUCCESS)) {
		fail(conn, work, wc->status);
		return;
	}
	if (weft_unlikely(conn->state < VERBS_OPEN))
		verbs_catch_up(conn);
	if (weft_unlikely(!weft_list_empty(&conn->windows)))
		verbs_window_check(conn, wc);
	conn->was_heard = true;
	hub->stats.received++;
	hub->stats.shared += !work->conn;
	done = take(hub, work);
	done.entry.len = wc->byte_len;
	if (wc->wc_flags & IBV_WC_WITH_IMM) {
		done.entry.flags |= FI_REMOTE_CQ_DATA | FI_COMPLETION;
		done.entry.data = ntohl(wc->imm_data);
	}
	if (wc->opcode == IBV_WC_RECV_RDMA_WITH_IMM) {
		done.entry.flags ^= FI_MSG | FI_RECV | FI_RMA | FI_REMOTE_WRITE;
		done.entry.buf = NULL;
	}
	weft_portal_complete(conn->portal, &done, NULL);
}

void verbs_cancel_receives(struct verbs_conn *conn)
{
	weft_list_for_each(node, &conn->own.works)
		fail(conn, verbs_work_of(node), IBV_WC_WR_FLUSH_ERR);
}
