/* SPDX-License-Identifier: BSD-2-Clause */
/* Receives, on a connection's own queue or a shared one. */
#include <stdlib.h>

#include "prov/verbs/msg.h"

int verbs_rq_open(struct verbs_hub *hub, struct verbs_rq *rq, size_t depth, bool solicited)
{
	weft_list_init(&rq->works);
	rq->depth = (uint32_t)depth;
	rq->queue = verbs_queue_reserve(hub, rq->depth, solicited);
	return rq->queue ? 0 : -FI_ENOMEM;
}

void verbs_shared_close(struct verbs_hub *hub, struct verbs_rq *rq)
{
	if (rq->srq)
		ibv_destroy_srq(rq->srq);
	if (rq->queue)
		rq->queue->reserved -= rq->depth;
	weft_list_for_each(node, &rq->works)
		verbs_work_free(hub, verbs_work_of(node));
	free(rq);
}

int verbs_shared_open(struct verbs_hub *hub, struct weft_portal *portal)
{
	size_t depth = weft_portal_attributes(portal)->rx_attr->size;
	struct ibv_srq_init_attr attr = { .attr = { (uint32_t)depth, hub->device->sges, 0 } };
	struct verbs_rq *rq = calloc(1, sizeof(*rq));
	int ret;

	if (!rq)
		return -FI_ENOMEM;
	ret = verbs_rq_open(hub, rq, depth, false);
	if (!ret && !(rq->srq = ibv_create_srq(hub->domain->pd, &attr)))
		ret = verbs_refused("a shared receive queue", depth, "entries");
	if (ret)
		verbs_shared_close(hub, rq);
	else
		*weft_portal_state(portal) = rq;
	return ret;
}

int verbs_recv(void *impl, const struct weft_op *op)
{
	struct verbs_conn *conn = op->flags & WEFT_OP_SHARED ? NULL : verbs_conn_of(op->portal);
	struct verbs_rq *rq = conn ? &conn->own : *weft_portal_state(op->portal);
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
	if (rq->count == rq->depth)
		return -FI_EAGAIN;
	work = verbs_work_new(hub, &rq->works);
	if (!work)
		return -FI_ENOMEM;
	work->conn = conn;
	work->rq = rq;
	work->context = op->context;
	work->buf = op->iov_count ? op->iov->iov_base : NULL;
	work->flags = op->flags;
	wr.wr_id = (uintptr_t)work;
	ret = abs(conn ? ibv_post_recv(conn->qp, &wr, &bad) :
			 ibv_post_srq_recv(rq->srq, &wr, &bad));
	if (weft_unlikely(ret)) {
		verbs_work_free(hub, work);
		return weft_refuse(&verbs_log, ret, "the device refuses a receive: %s",
				   weft_strerror(ret));
	}
	rq->count++;
	return 0;
}
