/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Making connections, by the RDMA connection manager. The queue pairs live in the domain's own
 * context, so we take them through their states, with the attributes that the manager gives.
 */
#include <signal.h>
#include <stdlib.h>

#include "prov/verbs/msg.h"

#define RESOLVE_MS 4000
#define RETRIES 6     /* rxe takes 7 to mean for ever. */
#define RNR_RETRIES 7 /* For ever: a peer that posts no receive is only slow. */
#define RNR_DELAY 12  /* 0.64 ms. The manager's default is 655 ms. */
#define REJECTED_BY_CONSUMER 28

const struct weft_setting verbs_timeout = {
	.name = "FI_VERBS_CONNECT_TIMEOUT_MS",
	.type = WEFT_SETTING_INT,
	.fallback = 30000,
	.min = 1,
	.max = INT32_MAX,
	.help = "How long fi_connect waits for the listener to answer.",
};

bool verbs_next_event(struct rdma_event_channel *channel, struct verbs_event *event)
{
	struct rdma_conn_param *param = &event->cm.param.conn;
	struct rdma_cm_event *taken;

	if (rdma_get_cm_event(channel, &taken))
		return false;
	event->cm = *taken;
	if (!param->private_data)
		param->private_data_len = 0;
	weft_copy(event->data, param->private_data, param->private_data_len);
	param->private_data = event->data;
	rdma_ack_cm_event(taken);
	return true;
}

/* Fail the connection if a call did, with its errno. Return whether all is well. */
static bool check(struct verbs_conn *conn, const char *call, int ret)
{
	int err = ret > 0 ? ret : errno;

	if (ret && err == ECONNREFUSED)
		verbs_fail(conn, err, "nobody listens there");
	else if (ret)
		verbs_fail(conn, err, "%s: %s", call, weft_strerror(err));
	return !ret;
}

/* The manager refuses to go on with a connection that the peer has given up meanwhile. */
static bool check_step(struct verbs_conn *conn, const char *call, int ret)
{
	if (ret && errno == EINVAL)
		verbs_fail(conn, FI_ECONNRESET, "the peer has given up the connection (%s)", call);
	return check(conn, call, ret);
}

static bool move_to(struct verbs_conn *conn, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int mask;

	if (!check_step(conn, "rdma_init_qp_attr", rdma_init_qp_attr(conn->id, &attr, &mask)))
		return false;
	attr.min_rnr_timer = RNR_DELAY;
	attr.max_dest_rd_atomic = conn->inbound_reads;
	attr.max_rd_atomic = conn->outbound_reads;
	if (!conn->inbound_reads)
		attr.qp_access_flags &=
			~(unsigned int)(IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC);
	return check(conn, "ibv_modify_qp", ibv_modify_qp(conn->qp, &attr, mask));
}

/* On iWARP the kernel does this itself. */
static bool make_ready(struct verbs_conn *conn)
{
	return move_to(conn, IBV_QPS_INIT) &&
	       (conn->hub->device->is_iwarp ||
		(move_to(conn, IBV_QPS_RTR) && move_to(conn, IBV_QPS_RTS)));
}

static void lower_reads(struct verbs_conn *conn, uint8_t inbound, uint8_t outbound)
{
	conn->inbound_reads = (uint8_t)weft_min(conn->inbound_reads, inbound);
	conn->outbound_reads = (uint8_t)weft_min(conn->outbound_reads, outbound);
}

static struct rdma_conn_param parameters(const struct verbs_conn *conn)
{
	return (struct rdma_conn_param){ .private_data = conn->data_len ? conn->data : NULL,
					 .private_data_len = conn->data_len,
					 .responder_resources = conn->inbound_reads,
					 .initiator_depth = conn->outbound_reads,
					 .flow_control = 1,
					 .retry_count = RETRIES,
					 .rnr_retry_count = RNR_RETRIES,
					 .srq = conn->rq->srq != NULL,
					 .qp_num = conn->qp->qp_num };
}

static void establish(struct verbs_conn *conn, const void *data, size_t len)
{
	weft_timer_stop(weft_ep_loop(conn->hub->ep), &conn->deadline);
	conn->state = VERBS_OPEN;
	conn->was_open = true;
	verbs_probe_later(conn->hub);
	weft_portal_connected(conn->portal, data, len);
}

static bool is_ours(struct verbs_conn *conn)
{
	const struct verbs_device *device = conn->hub->device;

	if (verbs_device_has(device, conn->id))
		return true;
	verbs_fail(conn, FI_ENETUNREACH, "the peer is not reached by the domain's device, %s",
		   device->name);
	return false;
}

static void time_out(struct weft_timer *timer)
{
	verbs_fail(weft_container_of(timer, struct verbs_conn, deadline), FI_ETIMEDOUT,
		   "the peer did not answer in time (%s)", verbs_timeout.name);
}

/*
 * The deadline runs only while the listener has the request. The other steps wait for this process
 * or for the initiator, which may be computing, and the manager has its own deadlines for them.
 */
static void await_answer(struct verbs_conn *conn)
{
	uint64_t milliseconds;

	conn->deadline.fire = time_out;
	weft_setting_number(&verbs_timeout, &milliseconds);
	weft_timer_start(weft_ep_loop(conn->hub->ep), &conn->deadline, milliseconds * WEFT_MSEC);
}

/* siw makes its TCP connection within the call, and a signal would end that. */
static void send_request(struct verbs_conn *conn)
{
	struct rdma_conn_param param = parameters(conn);
	sigset_t all, own;

	if (!move_to(conn, IBV_QPS_INIT))
		return;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &own);
	check(conn, "rdma_connect", rdma_connect(conn->id, &param));
	pthread_sigmask(SIG_SETMASK, &own, NULL);
	await_answer(conn);
}

static void on_answer(struct verbs_conn *conn, const struct rdma_cm_event *event)
{
	const struct rdma_conn_param *param = &event->param.conn;

	if (conn->hub->device->is_siw) /* siw gives the limits as the listener sees them. */
		lower_reads(conn, param->initiator_depth, param->responder_resources);
	else
		lower_reads(conn, param->responder_resources, param->initiator_depth);
	if (event->event == RDMA_CM_EVENT_ESTABLISHED ||
	    (make_ready(conn) && check_step(conn, "rdma_establish", rdma_establish(conn->id))))
		establish(conn, param->private_data, param->private_data_len);
}

/* InfiniBand pads private data with zeros, so those alone are taken for none. */
static void on_refusal(struct verbs_conn *conn, const struct rdma_cm_event *event)
{
	const struct rdma_conn_param *param = &event->param.conn;
	bool is_iwarp = conn->hub->device->is_iwarp;
	bool by_listener = event->status == (is_iwarp ? -ECONNRESET : REJECTED_BY_CONSUMER);

	if (conn->state != VERBS_CONNECTING) {
		verbs_fail(conn, FI_ECONNRESET, "the peer has given up the connection");
		return;
	}
	verbs_fail(conn, FI_ECONNREFUSED, "%s (status %d)",
		   by_listener ? "the listener rejected the request" :
		   is_iwarp    ? "nobody listens there, or the request was rejected" :
				 "nobody listens there",
		   event->status);
	conn->was_rejected = by_listener;
	if (!weft_is_zero(param->private_data, param->private_data_len)) {
		conn->data_len = param->private_data_len;
		memcpy(conn->data, param->private_data, conn->data_len);
	}
}

static void on_event(struct verbs_conn *conn, const struct rdma_cm_event *event)
{
	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		if (is_ours(conn))
			check(conn, "rdma_resolve_route", rdma_resolve_route(conn->id, RESOLVE_MS));
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		send_request(conn);
		break;
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
	case RDMA_CM_EVENT_ESTABLISHED:
		if (conn->state == VERBS_CONNECTING)
			on_answer(conn, event);
		else if (conn->state == VERBS_ACCEPTING)
			establish(conn, NULL, 0);
		break;
	case RDMA_CM_EVENT_REJECTED:
		on_refusal(conn, event);
		break;
	case RDMA_CM_EVENT_DISCONNECTED:
		verbs_fail(conn, FI_ECONNRESET, "the peer has ended the connection%s or has died",
			   conn->hub->device->is_iwarp ? ", has refused a request," : ",");
		break;
	case RDMA_CM_EVENT_ADDR_ERROR:
	case RDMA_CM_EVENT_ROUTE_ERROR:
	case RDMA_CM_EVENT_UNREACHABLE:
		if (event->event == RDMA_CM_EVENT_UNREACHABLE && event->status == -ETIMEDOUT)
			verbs_fail(conn, FI_ETIMEDOUT,
				   "the peer did not answer in the connection manager's time");
		verbs_fail(conn, FI_EHOSTUNREACH, "the peer cannot be reached (%s, status %d)",
			   rdma_event_str(event->event), event->status);
		break;
	case RDMA_CM_EVENT_CONNECT_ERROR:
	case RDMA_CM_EVENT_DEVICE_REMOVAL:
		verbs_fail(conn, FI_ECONNABORTED, "%s, status %d", rdma_event_str(event->event),
			   event->status);
		break;
	default:
		break;
	}
}

void verbs_read_events(struct verbs_hub *hub)
{
	struct verbs_event event;

	while (verbs_next_event(hub->events, &event)) {
		struct verbs_conn *conn = event.cm.id->context;

		if (conn->state < VERBS_FAILED)
			on_event(conn, &event.cm);
		if (conn->state < VERBS_OPEN)
			weft_loop_expect(weft_ep_loop(hub->ep));
	}
}

/*
 * The manager repeats its reply until the initiator's last word comes. rdma_notify() would spare
 * that, but a disconnect soon after it leaves the reply repeating, and rdma_destroy_id() waits a
 * minute.
 */
void verbs_catch_up(struct verbs_conn *conn)
{
	verbs_read_events(conn->hub);
	if (conn->state == VERBS_ACCEPTING)
		establish(conn, NULL, 0);
}

static bool begin(struct verbs_conn *conn, enum verbs_state state, const void *data, size_t len)
{
	verbs_check_port(conn);
	if (conn->state >= VERBS_FAILED)
		return false;
	conn->state = state;
	conn->data_len = (uint8_t)len;
	weft_copy(conn->data, data, len);
	weft_loop_expect(weft_ep_loop(conn->hub->ep));
	return true;
}

static void resolve(struct verbs_conn *conn, const union weft_addr *from, const union weft_addr *to)
{
	union weft_sockaddr own = conn->hub->domain->address;
	union weft_sockaddr source = { .addr = *from }, peer = { .addr = *to };

	if (weft_sockaddr_is_wildcard(&source)) {
		weft_sockaddr_set_port(&own, weft_sockaddr_port(&source));
		source = own;
	}
	if (own.any.sa_family == AF_INET6)
		source.in6.sin6_scope_id = peer.in6.sin6_scope_id = own.in6.sin6_scope_id;
	if (check(conn, "rdma_create_id",
		  rdma_create_id(conn->hub->events, &conn->id, conn, RDMA_PS_TCP)))
		check(conn, "rdma_resolve_addr",
		      rdma_resolve_addr(conn->id, &source.any, &peer.any, RESOLVE_MS));
}

void verbs_connect(struct verbs_conn *conn, const union weft_addr *from, const union weft_addr *to,
		   const void *data, size_t len)
{
	if (begin(conn, VERBS_CONNECTING, data, len))
		resolve(conn, from, to);
}

void verbs_adopt(void *impl, struct weft_portal *portal, void *connection)
{
	struct verbs_conn *conn = verbs_conn_of(portal);
	struct verbs_request *request = connection;

	conn->state = VERBS_REQUESTED;
	conn->unanswered = true;
	conn->id = request->id;
	conn->asked_inbound = request->inbound_reads;
	conn->asked_outbound = request->outbound_reads;
	free(request);
	if (check(conn, "rdma_migrate_id", rdma_migrate_id(conn->id, conn->hub->events))) {
		conn->id->context = conn;
		return;
	}
	rdma_reject(conn->id, NULL, 0);
	rdma_destroy_id(conn->id);
	conn->id = NULL;
}

void verbs_accept(struct verbs_conn *conn, const void *data, size_t len)
{
	struct rdma_conn_param param;

	if (!conn->id)
		verbs_fail(conn, FI_ECONNRESET, "the initiator has given up");
	lower_reads(conn, conn->asked_inbound, conn->asked_outbound);
	if (conn->hub->device->is_siw) /* siw grants what the initiator asks, regardless. */
		conn->inbound_reads = conn->asked_inbound;
	if (begin(conn, VERBS_ACCEPTING, data, len) && is_ours(conn) && make_ready(conn)) {
		param = parameters(conn);
		conn->unanswered = !check(conn, "rdma_accept", rdma_accept(conn->id, &param));
	}
}
