/* SPDX-License-Identifier: BSD-2-Clause */
/* How a connection ends. */
#include <sched.h>

#include "prov/verbs/msg.h"

#define FLUSH_TIME WEFT_SEC /* A device that works takes microseconds. */

/*
 * Only the device knows which silent requests had succeeded, and which shared receives it had
 * begun to fill. It may forget both when the queue pair is destroyed, so wait for its word.
 */
static void drain(struct verbs_conn *conn)
{
	uint64_t deadline = weft_now() + FLUSH_TIME;
	bool shares = conn->rq->srq && conn->was_open;

	if (conn->send_count && !verbs_awaits_entry(conn))
		verbs_post_marker(conn);
	while (verbs_awaits_entry(conn) || (shares && !conn->has_last_receive)) {
		if (weft_now() > deadline) {
			weft_log_warn(&verbs_log, "the device did not flush a queue pair in time");
			break;
		}
		if (shares)
			verbs_read_device_events(conn->hub);
		if (!verbs_poll(conn->hub))
			sched_yield();
	}
}

/* The device may have added entries up to the moment of destruction, and they name the number. */
static void destroy_queue_pair(struct verbs_conn *conn)
{
	struct ibv_qp *qp = conn->qp, ghost = { .qp_num = qp->qp_num };

	conn->qp = &ghost;
	errno = ibv_destroy_qp(qp);
	if (errno)
		weft_log_errno(&verbs_log, "ibv_destroy_qp");
	verbs_poll_all(conn->hub);
	*verbs_conn_place(conn->hub, ghost.qp_num) = conn->next;
	conn->qp = NULL;
	verbs_queues_unreserve(conn);
}

static void stop_queue_pair(struct verbs_conn *conn)
{
	struct verbs_hub *hub = conn->hub;
	bool stopped = !ibv_modify_qp(conn->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
				      IBV_QP_STATE);

	if (stopped && !hub->device->is_siw)
		drain(conn);
	verbs_poll_all(hub);
	verbs_windows_revoke(conn);
	destroy_queue_pair(conn);
	verbs_cancel_sends(conn, stopped && hub->device->is_siw);
	verbs_cancel_receives(conn);
}

void verbs_end(struct verbs_conn *conn)
{
	struct weft_error error = { .err = conn->err };
	struct verbs_hub *hub = conn->hub;

	if (conn->state == VERBS_ENDED)
		return;
	conn->state = VERBS_ENDED;
	weft_list_remove(&conn->failed);
	weft_timer_stop(weft_ep_loop(hub->ep), &conn->deadline);
	verbs_submit(hub); /* What the batch holds for this connection is dropped. */
	if (conn->id && conn->unanswered)
		rdma_reject(conn->id, NULL, 0);
	else if (conn->id)
		rdma_disconnect(conn->id);
	if (conn->qp)
		stop_queue_pair(conn);
	if (conn->id)
		rdma_destroy_id(conn->id);
	conn->id = NULL;
	error.cause = conn->data_len || conn->was_rejected ? NULL : conn->cause;
	error.data = conn->data;
	error.data_size = conn->data_len;
	weft_portal_ended(conn->portal, conn->was_open ? NULL : &error);
}

/* A connection that has yet to accept may have no event queue, so it is ended when it accepts. */
void verbs_end_failed(struct verbs_hub *hub)
{
	while (weft_unlikely(!weft_list_empty(&hub->failed))) {
		struct verbs_conn *conn =
			weft_container_of(weft_list_pop(&hub->failed), struct verbs_conn, failed);

		if (!conn->unanswered)
			verbs_end(conn);
	}
}
