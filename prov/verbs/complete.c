/* SPDX-License-Identifier: BSD-2-Clause */
/* Turning the device's completions, and the end of a connection, into the application's. */
#include "prov/verbs/msg.h"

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

/* Return the error of a request that ended with @status. Any but a flush fails the connection. */
static struct weft_error error_of(struct verbs_conn *conn, enum ibv_wc_status status, bool receive)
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

static void retire(struct verbs_conn *conn, struct verbs_work *work)
{
	enum ibv_wc_status status = work->posted ? IBV_WC_SUCCESS : IBV_WC_WR_FLUSH_ERR;
	struct weft_completion done = {
		{ .op_context = work->context, .flags = work->flags, .len = work->len },
		FI_ADDR_NOTAVAIL
	};
	struct weft_error error = { 0 };

	if (weft_unlikely(work->status))
		status = work->status;
	if (weft_unlikely(status))
		error = error_of(conn, status, false);
	if (work->is_part && status)
		verbs_work_of(work->node.next)->status = status;
	if (work->window)
		verbs_window_done(work->window);
	conn->send_count--;
	verbs_work_free(conn->hub, work);
	if (done.entry.flags)
		weft_portal_complete(conn->portal, &done, status ? &error : NULL);
}

/*
 * A request that fails always has an entry, so the earlier ones that owed none have succeeded. siw
 * reports a send or a write before an earlier read, so such an entry waits for its turn.
 */
void verbs_sent(struct verbs_work *work, enum ibv_wc_status status)
{
	struct verbs_conn *conn = work->conn;
	size_t passed = 0;

	work->reported = true;
	work->status = work->status ? work->status : status;
	weft_list_for_each(node, &conn->sends) {
		work = verbs_work_of(node);
		passed++;
		if (!work->reported && work->posted && work->signalled)
			break;
		for (bool ends = work->reported; ends && passed; passed--)
			retire(conn, verbs_work_of(conn->sends.next));
	}
}

void verbs_cancel_sends(struct verbs_conn *conn, bool flushed)
{
	weft_list_for_each(node, &conn->sends) {
		struct verbs_work *work = verbs_work_of(node);

		flushed &= !work->signalled;
		if (!flushed && !work->status)
			work->status = IBV_WC_WR_FLUSH_ERR;
		retire(conn, work);
	}
}

static struct weft_completion take(struct verbs_hub *hub, struct verbs_work *work)
{
	struct weft_completion done = {
		{ .op_context = work->context, .flags = work->flags, .buf = work->buf },
		FI_ADDR_NOTAVAIL
	};

	work->rq->count--;
	verbs_work_free(hub, work);
	return done;
}

static void fail(struct verbs_conn *conn, struct verbs_work *work, enum ibv_wc_status status)
{
	struct weft_error error = error_of(conn, status, true);
	struct weft_completion done = take(conn->hub, work);

	weft_portal_complete(conn->portal, &done, &error);
}

void verbs_received(struct verbs_hub *hub, struct verbs_work *work, const struct ibv_wc *wc)
{
	struct verbs_conn *conn = work->conn ? work->conn : *verbs_conn_place(hub, wc->qp_num);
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
