/* SPDX-License-Identifier: BSD-2-Clause */
/* The device's asynchronous events. */
#include "prov/verbs/msg.h"

static void fail_all(struct verbs_hub *hub, int err, const char *what)
{
	weft_log_warn(&verbs_log, "port %u of %s: %s", hub->device->port, hub->device->name, what);
	weft_list_for_each(node, &hub->conns) {
		struct verbs_conn *conn = weft_container_of(node, struct verbs_conn, node);

		if (conn->state != VERBS_IDLE)
			verbs_fail(conn, err, "port %u of %s: %s", hub->device->port,
				   hub->device->name, what);
	}
}

static void on_device_event(struct verbs_hub *hub, const struct ibv_async_event *event)
{
	const char *what = ibv_event_type_str(event->event_type);

	switch (event->event_type) {
	case IBV_EVENT_QP_ACCESS_ERR:
		verbs_fail(event->element.qp->qp_context, FI_ECONNABORTED,
			   "the peer used a wrong key, range or right");
		break;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
		verbs_fail(event->element.qp->qp_context, FI_ECONNABORTED, "%s", what);
		break;
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		((struct verbs_conn *)event->element.qp->qp_context)->has_last_receive = true;
		break;
	case IBV_EVENT_COMM_EST:
		verbs_catch_up(event->element.qp->qp_context);
		break;
	case IBV_EVENT_PORT_ERR:
		if (event->element.port_num == hub->device->port)
			fail_all(hub, FI_ENETDOWN, "it is down");
		break;
	case IBV_EVENT_DEVICE_FATAL:
	case IBV_EVENT_CQ_ERR:
	case IBV_EVENT_SRQ_ERR:
		fail_all(hub, FI_EIO, what);
		break;
	default:
		weft_log_info(&verbs_log, "%s: %s", hub->device->name, what);
	}
}

/* The descriptor of a device that was removed stays readable for ever. */
void verbs_read_device_events(struct verbs_hub *hub)
{
	struct ibv_async_event event;

	while (!ibv_get_async_event(hub->domain->context, &event)) {
		on_device_event(hub, &event);
		ibv_ack_async_event(&event);
	}
	if (errno == EIO)
		weft_loop_watch(weft_ep_loop(hub->ep), &hub->device_watch, 0);
}
