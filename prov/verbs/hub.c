/* SPDX-License-Identifier: BSD-2-Clause */
/* The hub: its descriptors and progress, and the queue pairs of its portals. */
#include <stdlib.h>

#include <weft/descriptor.h>

#include "prov/verbs/msg.h"

static int open_portal(void *impl, struct weft_portal *portal)
{
	struct verbs_hub *hub = impl;
	struct verbs_conn *conn;

	if (weft_portal_receiver(portal) == portal)
		return verbs_shared_open(hub, portal);
	conn = calloc(1, sizeof(*conn));
	if (!conn)
		return -FI_ENOMEM;
	conn->hub = hub;
	conn->portal = portal;
	conn->rq = &conn->own;
	conn->inbound_reads = hub->device->inbound_reads;
	conn->outbound_reads = hub->device->outbound_reads;
	weft_list_init(&conn->sends);
	weft_list_init(&conn->own.works);
	weft_list_init(&conn->windows);
	weft_list_init(&conn->failed);
	weft_list_append(&hub->conns, &conn->node);
	*weft_portal_state(portal) = conn;
	return 0;
}

/* Receives may be posted from INIT on. Connecting sets the partition and the rights. */
static int make_queue_pair(struct verbs_conn *conn)
{
	const struct verbs_device *device = conn->hub->device;
	struct ibv_qp_attr init = { .qp_state = IBV_QPS_INIT, .port_num = device->port };
	struct ibv_qp_init_attr attr = {
		.qp_context = conn,
		.send_cq = conn->send_queue->cq,
		.recv_cq = conn->rq->queue->cq,
		.srq = conn->rq->srq,
		.cap = { conn->send_depth, conn->own.depth, device->sges,
			 conn->rq->srq ? 0 : device->sges, device->inline_size },
		.qp_type = IBV_QPT_RC,
	};
	struct ibv_qp *qp = ibv_create_qp(conn->hub->domain->pd, &attr);
	int ret;

	if (!qp)
		return verbs_refused("a queue pair", conn->send_depth + conn->own.depth, "entries");
	errno = ibv_modify_qp(qp, &init,
			      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	if (errno) {
		ret = weft_log_errno(&verbs_log, "ibv_modify_qp");
		ibv_destroy_qp(qp);
		return ret;
	}
	*verbs_conn_place(conn->hub, qp->qp_num) = conn;
	conn->qp = qp;
	return 0;
}

static int enable_portal(void *impl, struct weft_portal *portal)
{
	const struct fi_info *info = weft_portal_attributes(portal);
	struct weft_portal *shared = weft_portal_receiver(portal);
	struct verbs_conn *conn = shared == portal ? NULL : verbs_conn_of(portal);
	int ret = 0;

	if (!conn || conn->state == VERBS_ENDED)
		return 0;
	if (shared && conn->solicited_only)
		return weft_refuse(&verbs_log, FI_EINVAL,
				   "a shared receive context wakes for every message");
	if (shared)
		conn->rq = *weft_portal_state(shared);
	else
		ret = verbs_rq_open(impl, &conn->own, info->rx_attr->size, conn->solicited_only);
	if (ret)
		return ret;
	conn->send_depth = (uint32_t)info->tx_attr->size + VERBS_SPARE_SLOTS;
	conn->send_queue = verbs_queue_reserve(impl, conn->send_depth, false);
	ret = conn->send_queue ? make_queue_pair(conn) : -FI_ENOMEM;
	if (ret)
		verbs_queues_unreserve(conn);
	return ret;
}

static void close_portal(void *impl, struct weft_portal *portal)
{
	struct verbs_conn *conn;

	if (weft_portal_receiver(portal) == portal) {
		verbs_shared_close(impl, *weft_portal_state(portal));
		return;
	}
	conn = verbs_conn_of(portal);
	verbs_fail(conn, FI_ECANCELED, "the endpoint was closed");
	verbs_end(conn);
	weft_list_unlink(&conn->node);
	free(conn);
}

static void device_ready(struct weft_watch *watch, uint32_t events)
{
	verbs_read_device_events(weft_container_of(watch, struct verbs_hub, device_watch));
}

static void channel_ready(struct weft_watch *watch, uint32_t events)
{
	verbs_read_wakeups(weft_container_of(watch, struct verbs_hub, channel_watch));
}

static void events_ready(struct weft_watch *watch, uint32_t events)
{
	verbs_read_events(weft_container_of(watch, struct verbs_hub, events_watch));
}

static void progress(void *impl)
{
	struct verbs_hub *hub = impl;

	verbs_submit(hub);
	weft_ep_pace_loop(hub->ep, !verbs_poll(hub));
	verbs_end_failed(hub);
}

static int arm(void *impl)
{
	struct verbs_hub *hub = impl;
	int ret;

	verbs_submit(hub);
	ret = verbs_queues_arm(hub);
	return weft_list_empty(&hub->failed) ? ret : -FI_EAGAIN;
}

static void getname(void *impl, union weft_addr *name)
{
	verbs_import(&((struct verbs_hub *)impl)->domain->address.any, name);
}

static void close_hub(void *impl)
{
	struct verbs_hub *hub = impl;
	struct weft_loop *loop = weft_ep_loop(hub->ep);

	weft_list_for_each(node, &hub->windows)
		verbs_window_close(weft_container_of(node, struct weft_verbs_window, node));
	weft_timer_stop(loop, &hub->probe);
	weft_loop_watch(loop, &hub->channel_watch, 0);
	weft_loop_watch(loop, &hub->events_watch, 0);
	weft_loop_watch(loop, &hub->device_watch, 0);
	verbs_queues_close(hub);
	if (hub->sink_mr)
		ibv_dereg_mr(hub->sink_mr);
	if (hub->channel)
		ibv_destroy_comp_channel(hub->channel);
	if (hub->events)
		verbs_events_close(hub->events);
	free(hub->batch.copies);
	free(hub);
}

/* The device says nothing of unsignalled requests until a signalled one follows them. */
static void counter_bound(void *impl, struct weft_portal *portal)
{
	struct verbs_conn *conn = verbs_conn_of(portal);

	verbs_submit(impl);
	if (weft_portal_receiver(portal) != portal && conn->state == VERBS_OPEN &&
	    conn->send_count && !verbs_awaits_entry(conn))
		verbs_post_marker(conn);
}

static const struct weft_ep_ops ops = {
	.size = sizeof(ops),
	.send = verbs_send,
	.recv = verbs_recv,
	.getname = getname,
	.progress = progress,
	.close = close_hub,
	.arm = arm,
	.extension = verbs_extension,
	.open_portal = open_portal,
	.close_portal = close_portal,
	.cm = &verbs_cm_ops,
	.enable_portal = enable_portal,
	.counter_bound = counter_bound,
};

static int watch(struct verbs_hub *hub, struct weft_watch *watch, int fd,
		 void (*ready)(struct weft_watch *watch, uint32_t events))
{
	int ret = verbs_unblock(fd);

	*watch = (struct weft_watch){ .fd = fd, .ready = ready };
	return ret ? ret : weft_loop_watch(weft_ep_loop(hub->ep), watch, EPOLLIN);
}

static int set_up(struct verbs_hub *hub)
{
	struct verbs_domain *domain = hub->domain;
	int ret;

	hub->batch.copies = malloc(VERBS_BATCH * (size_t)hub->device->inline_size + 1);
	if (!hub->batch.copies)
		return -FI_ENOMEM;
	hub->sink_mr = verbs_register(
		domain, &hub->sink, sizeof(hub->sink),
		IBV_ACCESS_LOCAL_WRITE | (hub->device->is_iwarp ? IBV_ACCESS_REMOTE_WRITE : 0));
	if (!hub->sink_mr)
		return weft_log_negative(-errno);
	hub->channel = weft_with_descriptors(ibv_create_comp_channel(domain->context), NULL);
	if (!hub->channel)
		return weft_log_errno(&verbs_log, "ibv_create_comp_channel");
	hub->events = verbs_events_open();
	if (!hub->events)
		return weft_log_errno(&verbs_log, "rdma_create_event_channel");
	ret = watch(hub, &hub->channel_watch, hub->channel->fd, channel_ready);
	ret = ret ? ret : watch(hub, &hub->events_watch, hub->events->fd, events_ready);
	return ret ? ret : watch(hub, &hub->device_watch, domain->context->async_fd, device_ready);
}

int verbs_hub_open(struct weft_ep *ep)
{
	struct verbs_hub *hub = calloc(1, sizeof(*hub));
	int ret;

	if (!hub)
		return -FI_ENOMEM;
	hub->ep = ep;
	hub->domain = weft_ep_domain(ep);
	hub->device = hub->domain->device;
	weft_list_init(&hub->conns);
	weft_list_init(&hub->failed);
	weft_list_init(&hub->windows);
	weft_list_init(&hub->spare_works);
	ret = set_up(hub);
	if (ret)
		close_hub(hub);
	else
		weft_ep_attach(ep, &ops, hub);
	return ret;
}
