/* SPDX-License-Identifier: BSD-2-Clause */
/* How a connection ends, and what each of its operations is told. */
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>

#include "prov/verbs/msg.h"

#define FLUSH_TIME WEFT_SEC /* A device that works takes microseconds. */

void verbs_fail(struct verbs_conn *conn, int err, const char *format, ...)
{
	va_list args;

	if (conn->state >= VERBS_FAILED)
		return;
	va_start(args, format);
	vsnprintf(conn->cause, sizeof(conn->cause), format, args);
	va_end(args);
	conn->state = VERBS_FAILED;
	conn->err = err;
	conn->data_len = 0;
	weft_list_append(&conn->hub->failed, &conn->failed);
}

void verbs_check_port(struct verbs_conn *conn)
{
	const struct verbs_device *device = conn->hub->device;

	if (!verbs_port_is_up(conn->hub->domain->context, device->port))
		verbs_fail(conn, FI_ENETDOWN, "port %u of %s: it is down", device->port,
			   device->name);
}

static struct weft_error explain(enum ibv_wc_status status, bool receive)
{
	if (receive && (status == IBV_WC_LOC_LEN_ERR || status == IBV_WC_LOC_QP_OP_ERR))
		return (struct weft_error){ FI_ETRUNC,
					    .cause = "a message was longer than its receive" };
	switch (status) {
	case IBV_WC_REM_ACCESS_ERR:
		return (struct weft_error){ FI_EACCES,
					    .cause = "the peer refused a key, a range or a right" };
	case IBV_WC_REM_INV_REQ_ERR:
	case IBV_WC_REM_OP_ERR:
		return (struct weft_error){
			FI_EREMOTEIO,
			.cause = "the peer refused a request: its receive may be too short"
		};
	case IBV_WC_RETRY_EXC_ERR:
		return (struct weft_error){ FI_ETIMEDOUT, .cause = "the peer does not answer" };
	case IBV_WC_RNR_RETRY_EXC_ERR:
		return (struct weft_error){ FI_ENORX, .cause = "the peer has no receive posted" };
	case IBV_WC_LOC_PROT_ERR:
	case IBV_WC_LOC_ACCESS_ERR:
	case IBV_WC_MW_BIND_ERR:
		return (struct weft_error){ FI_EACCES, .cause = ibv_wc_status_str(status) };
	default:
		return (struct weft_error){ FI_EIO, .cause = ibv_wc_status_str(status) };
	}
}

struct weft_error verbs_blame(struct verbs_conn *conn, enum ibv_wc_status status, bool receive)
{
	struct weft_error error;

	if (status != IBV_WC_WR_FLUSH_ERR) {
		error = explain(status, receive);
		weft_log_warn(&verbs_log, "a connection ends: %s", error.cause);
		verbs_fail(conn, FI_ECANCELED, "%s", error.cause);
		return error;
	}
	if (conn->state < VERBS_FAILED) { /* The device has failed it, and an event may say why. */
		verbs_read_device_events(conn->hub);
		verbs_read_events(conn->hub);
		verbs_check_port(conn);
		verbs_fail(conn, FI_ECONNRESET,
			   "the connection broke: the peer has gone, the link is down, "
			   "or one end refused a request");
	}
	return (struct weft_error){ receive ? FI_ECANCELED : conn->err, .cause = conn->cause };
}

/*
 * Only the device knows which silent requests had succeeded, and which shared receives it had
 * begun to fill. It may forget both when the queue pair is destroyed, so wait for its word.
 */
static void drain(struct verbs_conn *conn)
{
	uint64_t deadline = weft_now() + FLUSH_TIME;
	bool shares = conn->inbox->srq && conn->was_open;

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

static void stop_queue_pair(struct verbs_conn *conn)
{
	struct verbs_hub *hub = conn->hub;
	bool stopped = !ibv_modify_qp(conn->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
				      IBV_QP_STATE);

	if (stopped && !hub->device->is_siw)
		drain(conn);
	verbs_poll_all(hub);
	verbs_windows_revoke(conn);
	verbs_conn_release(conn);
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
	verbs_submit(hub); /* What it holds for this connection is dropped. */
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

/* One that has yet to accept may have no event queue, and is ended when it does. */
void verbs_end_failed(struct verbs_hub *hub)
{
	while (weft_unlikely(!weft_list_empty(&hub->failed))) {
		struct verbs_conn *conn =
			weft_container_of(weft_list_pop(&hub->failed), struct verbs_conn, failed);

		if (!conn->unanswered)
			verbs_end(conn);
	}
}
