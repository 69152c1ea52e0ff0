/* SPDX-License-Identifier: BSD-2-Clause */
/* What all parts do with a connection: find it, fail it, and post its requests to the device. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "prov/verbs/msg.h"

#define SPARE_WORKS 4096

struct verbs_conn **verbs_conn_place(struct verbs_hub *hub, uint32_t qp_num)
{
	struct verbs_conn **place = &hub->buckets[qp_num % VERBS_BUCKETS];

	while (*place && (*place)->qp->qp_num != qp_num)
		place = &(*place)->next;
	return place;
}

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

struct verbs_work *verbs_work_new(struct verbs_hub *hub, struct weft_list *list)
{
	struct verbs_work *work;

	if (weft_likely(hub->spare_count)) {
		hub->spare_count--;
		work = verbs_work_of(hub->spare_works.prev);
		weft_list_unlink(&work->node);
	} else if (!(work = malloc(sizeof(*work)))) {
		return NULL;
	}
	*work = (struct verbs_work){ 0 };
	weft_list_append(list, &work->node);
	return work;
}

void verbs_work_free(struct verbs_hub *hub, struct verbs_work *work)
{
	weft_list_unlink(&work->node);
	if (hub->spare_count == SPARE_WORKS) {
		free(work);
		return;
	}
	hub->spare_count++;
	weft_list_append(&hub->spare_works, &work->node);
}

/* These operations were accepted, so if the device refuses one, the connection must end. */
void verbs_submit(struct verbs_hub *hub)
{
	struct verbs_batch *batch = &hub->batch;
	struct ibv_send_wr *end = batch->wrs + batch->count, *bad = batch->wrs;
	int ret;

	if (!batch->count)
		return;
	batch->count = 0;
	if (batch->conn->state != VERBS_OPEN)
		return;
	for (struct ibv_send_wr *wr = batch->wrs; wr < end; wr++)
		wr->next = wr + 1 < end ? wr + 1 : NULL;
	ret = abs(ibv_post_send(batch->conn->qp, batch->wrs, &bad));
	if (weft_unlikely(ret)) {
		verbs_fail(batch->conn, FI_ECONNABORTED, "the device refuses a request: %s",
			   weft_strerror(ret));
		end = bad ? bad : batch->wrs;
	}
	hub->stats.posts++;
	for (struct ibv_send_wr *wr = batch->wrs; wr < end; wr++) {
		verbs_work_with(wr->wr_id)->posted = true;
		hub->stats.requests++;
		hub->stats.signalled += !!(wr->send_flags & IBV_SEND_SIGNALED);
		hub->stats.inlined += !!(wr->send_flags & IBV_SEND_INLINE);
	}
}

bool verbs_awaits_entry(const struct verbs_conn *conn)
{
	const struct verbs_work *last = verbs_work_of(conn->sends.prev);

	return conn->send_count && last->posted && last->signalled;
}

void verbs_post_marker(struct verbs_conn *conn)
{
	struct ibv_sge sge;
	struct verbs_work *work = verbs_work_new(conn->hub, &conn->sends);
	struct ibv_send_wr *bad, wr = { .wr_id = (uintptr_t)work,
					.sg_list = &sge,
					.num_sge = verbs_empty_list(conn->hub, &sge),
					.opcode = IBV_WR_RDMA_WRITE,
					.send_flags = IBV_SEND_SIGNALED };

	if (!work)
		return;
	work->conn = conn;
	work->signalled = true;
	work->posted = !ibv_post_send(conn->qp, &wr, &bad);
	conn->send_count++;
}

/*
 * A device notices a silent host only when it has something to send. So a quiet connection whose
 * own receives wait gets an empty write, which the peer's device answers alone.
 */
static void probe(struct weft_timer *timer)
{
	struct verbs_hub *hub = weft_container_of(timer, struct verbs_hub, probe);

	verbs_submit(hub);
	weft_list_for_each(node, &hub->conns) {
		struct verbs_conn *conn = weft_container_of(node, struct verbs_conn, node);

		if (conn->state != VERBS_OPEN)
			continue;
		if (conn->own.count && !conn->was_heard && !verbs_awaits_entry(conn) &&
		    !verbs_is_full(conn))
			verbs_post_marker(conn);
		conn->was_heard = false;
		verbs_probe_later(hub);
	}
}

void verbs_probe_later(struct verbs_hub *hub)
{
	hub->probe.fire = probe;
	if (!hub->probe.due)
		weft_timer_start(weft_ep_loop(hub->ep), &hub->probe, weft_host_timeout() / 3);
}
