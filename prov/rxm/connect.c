/* SPDX-License-Identifier: BSD-2-Clause */
/* A connection's life. The engine settles crossing connects, so here every call is accepted. */
#include <stdlib.h>

#include <weft/net.h>

#include "prov/rxm/rxm.h"

#define EVENTS_PER_POLL 64
/* If a call took longer, this end may have been the busy one. */
#define CALL_TIME_MAX (60 * WEFT_SEC)
#define RECALL_DELAY (500 * WEFT_MSEC)

const struct weft_setting weft_rxm_call_timeout = {
	.name = "FI_OFI_RXM_CALL_TIMEOUT_MS",
	.type = WEFT_SETTING_INT,
	.fallback = 600000,
	.max = INT32_MAX,
	.help = "How long verbs;ofi_rxm goes on calling a peer that does not answer.",
};

static const char foreign[] = "it is not ofi_rxm, or has another version of its protocol";

static void probe_later(struct rxm *rxm)
{
	if (rxm->verbs && !rxm->probe.due)
		weft_timer_start(rxm->link.loop, &rxm->probe, rxm->link.timeout / 2);
}

/*
 * A device notices a silent host only when it has something to send. An empty write takes no credit
 * and no call at the peer, and if it goes unanswered the connection ends.
 */
void rxm_probe(struct weft_timer *timer)
{
	struct rxm *rxm = weft_container_of(timer, struct rxm, probe);

	weft_list_for_each(node, &rxm->conns) {
		struct rxm_conn *conn = weft_container_of(node, struct rxm_conn, all);

		if (conn->state == RXM_OPEN && weft_channel_is_needed(&conn->channel))
			fi_inject_write(conn->ep, NULL, 0, FI_ADDR_UNSPEC, 0, 0);
		probe_later(rxm);
	}
}

static void leave_state(struct rxm_conn *conn, enum rxm_state next)
{
	struct rxm *rxm = rxm_of(conn->channel.link);

	rxm->opening -= conn->state < RXM_OPEN;
	rxm->ending += conn->state <= RXM_OPEN && next > RXM_OPEN;
	conn->state = next;
	if (next == RXM_OPEN)
		probe_later(rxm);
}

void rxm_fail(struct rxm_conn *conn, int err, const char *why)
{
	if (conn->state > RXM_OPEN)
		return;
	if (err == FI_ENOMEM) /* The peer may report the end before we do. */
		weft_log_warn(&conn->channel.link->log, "no memory to go on with a connection");
	/* One that was never made has no input to wait for. */
	conn->ended_at = conn->state == RXM_CALLING ? 0 : weft_now();
	conn->error = err == FI_ECANCELED || err == FI_ENOTCONN ? FI_ECONNRESET : err;
	conn->channel.why = why;
	leave_state(conn, RXM_ENDING);
	rxm_schedule(conn);
}

/* The CQ may still name its buffers, so they are kept for a while. */
void rxm_disconnect(struct weft_channel *channel)
{
	struct rxm_conn *conn = rxm_conn_of(channel);
	struct rxm *rxm = rxm_of(channel->link);

	if (conn->ep && conn->state == RXM_OPEN)
		fi_shutdown(conn->ep, 0);
	weft_timer_stop(rxm->link.loop, &conn->recall);
	rxm_close_windows(conn);
	if (conn->ep)
		fi_close(&conn->ep->fid);
	leave_state(conn, RXM_CLOSED);
	conn->ended_at = weft_now();
	weft_ids_remove(&rxm->ids, conn->token);
	weft_list_remove(&conn->due);
	weft_list_remove(&conn->all);
	weft_list_append(&rxm->closed, &conn->all);
}

void rxm_free(struct rxm_conn *conn)
{
	struct rxm *rxm = rxm_of(conn->channel.link);

	conn->queue->promised -= conn->window;
	conn->queue->users--;
	rxm->conn_count--;
	rxm->ending--;
	rxm_ring_free(conn);
	rxm->buffers_posted -= conn->own_queue.posted;
	rxm_release(rxm, &conn->own_queue.buffers);
	rxm_release(rxm, &conn->early);
	rxm_release(rxm, &conn->sending);
	if (conn->first)
		weft_buffers_put(&rxm->buffers, conn->first, conn->first->desc);
	rxm_free_copies(conn);
	weft_list_unlink(&conn->all);
	free(conn);
}

static int open_endpoint(struct rxm_conn *conn, const struct fi_info *info)
{
	struct rxm *rxm = rxm_of(conn->channel.link);
	struct weft_lower *lower = &rxm->lower;
	struct fi_ep_attr attr = *info->ep_attr;
	struct fi_tx_attr tx = *info->tx_attr;
	struct fi_rx_attr rx = *info->rx_attr;
	struct fi_info wish = *info;
	int ret;

	/* A device takes memory for its queues, even of an idle peer. */
	tx.size = weft_min(tx.size, RXM_WINDOW_MAX);
	rx.size = weft_min(rx.size, RXM_WINDOW_MAX);
	wish.ep_attr = &attr;
	wish.tx_attr = &tx;
	wish.rx_attr = &rx;
	if (conn->queue == &rxm->shared)
		attr.rx_ctx_cnt = FI_SHARED_CONTEXT;
	ret = fi_endpoint(lower->domain, &wish, &conn->ep, NULL);
	if (ret) {
		conn->ep = NULL;
		return weft_lower_check(lower, "fi_endpoint", ret);
	}
	conn->own_queue.ep = conn->ep;
	if (!rxm->verbs && !strcmp(lower->info->fabric_attr->prov_name, "verbs"))
		fi_open_ops(&conn->ep->fid, WEFT_VERBS_OPS, 0, (void **)&rxm->verbs, NULL);
	ret = fi_ep_bind(conn->ep, &lower->eq->fid, 0);
	if (!ret)
		ret = fi_ep_bind(conn->ep, &lower->cq->fid, FI_TRANSMIT | FI_RECV);
	if (!ret && conn->queue == &rxm->shared)
		ret = fi_ep_bind(conn->ep, &rxm->shared.ep->fid, 0);
	return weft_lower_check(lower, "enabling an endpoint", ret ? ret : fi_enable(conn->ep));
}

/* With a result other than NULL, the caller disconnects it after an error. */
static int conn_open(struct rxm *rxm, const struct fi_info *info, enum rxm_state state,
		     struct rxm_conn **out)
{
	struct rxm_conn *conn = *out = calloc(1, sizeof(*conn));
	bool shares = rxm->shared.ep && rxm_receives_needed(rxm, &rxm->shared, RXM_WINDOW_MIN) <=
						rxm->lower.info->rx_attr->size;
	int ret;

	if (!conn)
		return -FI_ENOMEM;
	conn->channel.link = &rxm->link;
	conn->state = state;
	conn->queue = shares ? &rxm->shared : &conn->own_queue;
	conn->queue->promised += conn->window = conn->credit = RXM_WINDOW_MIN;
	conn->queue->users++;
	rxm->link.polled = true;
	weft_list_init(&conn->own_queue.buffers);
	weft_list_init(&conn->early);
	weft_list_init(&conn->sending);
	weft_list_init(&conn->to_copy);
	weft_list_init(&conn->copying);
	weft_list_init(&conn->exposed);
	weft_list_init(&conn->due);
	weft_list_append(&rxm->conns, &conn->all);
	rxm->conn_count++;
	rxm->opening++;
	conn->token = weft_ids_add_random(&rxm->ids, conn);
	ret = conn->token ? open_endpoint(conn, info) : -FI_ENOMEM;
	return ret || rxm_keep_promise(rxm, conn->queue, conn) ? ret : -FI_ENOMEM;
}

static struct rxm_greeting greeting_of(uint64_t token)
{
	return (struct rxm_greeting){ RXM_MAGIC, RXM_VERSION, token };
}

static int call(struct rxm_conn *conn)
{
	struct rxm_greeting greeting = greeting_of(conn->token);

	conn->called_at = weft_now();
	return fi_connect(conn->ep, &conn->peer_addr, &greeting, sizeof(greeting));
}

/*
 * On verbs only the peer's own progress answers a call, so silence may mean that it is busy. Where
 * there is another link, that can tell.
 */
static bool must_keep_calling(const struct rxm *rxm)
{
	return rxm->verbs && (rxm->link.is_alone || rxm->link.parent);
}

/* Return whether the call was made again. */
static bool call_again(struct rxm_conn *conn)
{
	struct rxm *rxm = rxm_of(conn->channel.link);
	struct fid_ep *old = conn->ep;
	int ret;

	conn->unanswered_for += weft_min(weft_now() - conn->called_at, CALL_TIME_MAX);
	if (!must_keep_calling(rxm) || conn->unanswered_for >= rxm->call_timeout * WEFT_MSEC)
		return false;
	ret = open_endpoint(conn, rxm->lower.info);
	if (conn->ep)
		fi_close(&old->fid);
	else
		conn->ep = old;
	return !ret && !call(conn);
}

static void recall(struct weft_timer *timer)
{
	struct rxm_conn *conn = weft_container_of(timer, struct rxm_conn, recall);

	if (conn->state == RXM_CALLING && !call_again(conn))
		rxm_fail(conn, FI_ECONNREFUSED, "it rejects calls, or has too many waiting");
}

/* On iWARP the kernel of a busy peer rejects calls, with no data, once its backlog is full. */
static void recall_later(struct rxm_conn *conn)
{
	conn->recall.fire = recall;
	weft_timer_start(conn->channel.link->loop, &conn->recall, RECALL_DELAY);
}

int rxm_connect(struct weft_link *link, const union weft_addr *addr, struct weft_channel **channel)
{
	struct rxm *rxm = rxm_of(link);
	struct rxm_conn *conn;
	int ret = conn_open(rxm, rxm->lower.info, RXM_CALLING, &conn);

	if (!ret) {
		conn->peer_addr = *addr;
		ret = call(conn);
	}
	if (!ret)
		*channel = &conn->channel;
	else if (conn)
		rxm_disconnect(&conn->channel);
	return ret;
}

/* Nothing tells whose a queue pair is, so a peer on this host has to come by another link. */
int rxm_check_user(struct weft_link *link, struct weft_channel *channel,
		   const union weft_addr *addr)
{
	union weft_sockaddr peer = { .addr = channel ? rxm_conn_of(channel)->peer_addr : *addr };

	if (weft_sockaddr_is_remote(&peer) > 0)
		return 0;
	weft_log_info(&link->log, "refused a peer on this host: this endpoint has no job key");
	return -FI_EACCES;
}

/* Return the peer's token, or 0 if this is no greeting of ours. */
static uint64_t read_greeting(const void *data, size_t len)
{
	struct rxm_greeting greeting = { 0 };

	memcpy(&greeting, data, weft_min(len, sizeof(greeting)));
	return greeting.magic == RXM_MAGIC && greeting.version == RXM_VERSION ? greeting.token : 0;
}

static void on_request(struct rxm *rxm, struct fi_info *info, uint64_t peer_token)
{
	struct rxm_greeting greeting = greeting_of(0);
	struct rxm_conn *conn = NULL;
	int ret = peer_token ? conn_open(rxm, info, RXM_ACCEPTING, &conn) : -FI_ECONNREFUSED;

	if (ret)
		weft_log_warn(&rxm->link.log, "refused a caller: %s",
			      peer_token ? weft_strerror(ret) : foreign);
	if (!conn || !conn->ep)
		fi_reject(rxm->pep, info->handle, &greeting, sizeof(greeting));
	if (conn && info->dest_addr)
		memcpy(&conn->peer_addr, info->dest_addr,
		       weft_min(info->dest_addrlen, WEFT_ADDR_MAX));
	weft_info_free(info);
	if (!conn)
		return;
	conn->peer_token = peer_token;
	greeting.token = conn->token;
	if (ret || !conn->ep || fi_accept(conn->ep, &greeting, sizeof(greeting)) ||
	    weft_channel_accept(&conn->channel))
		rxm_disconnect(&conn->channel);
}

/* An event may outlive its endpoint, so its fid is only compared. The newest are the likeliest. */
static struct rxm_conn *conn_with(struct rxm *rxm, const struct fid *fid)
{
	for (struct weft_list *node = rxm->conns.prev; node != &rxm->conns; node = node->prev) {
		struct rxm_conn *conn = weft_container_of(node, struct rxm_conn, all);

		if (&conn->ep->fid == fid)
			return conn;
	}
	return NULL;
}

static void on_event(struct rxm *rxm, uint32_t type, struct fi_eq_cm_entry *entry, size_t len)
{
	uint64_t peer_token = read_greeting(entry->data, len);
	struct rxm_conn *conn;

	if (type == FI_CONNREQ) {
		on_request(rxm, entry->info, peer_token);
		return;
	}
	conn = conn_with(rxm, entry->fid);
	if (conn && type == FI_SHUTDOWN)
		rxm_fail(conn, FI_ECONNRESET, NULL);
	if (!conn || type != FI_CONNECTED)
		return;
	if (conn->state == RXM_CALLING && !(conn->peer_token = peer_token))
		rxm_fail(conn, EPROTONOSUPPORT, foreign);
	if (conn->state < RXM_OPEN) {
		leave_state(conn, RXM_OPEN);
		rxm_schedule(conn);
	}
}

/* Return whether more may follow. A queue that has overrun says so for ever. */
static bool read_error(struct rxm *rxm)
{
	uint32_t data[64] = { 0 };
	struct fi_eq_err_entry entry = { .err_data = data, .err_data_size = sizeof(data) };
	struct rxm_conn *conn;

	if (fi_eq_readerr(rxm->lower.eq, &entry, 0) <= 0)
		return false;
	if (entry.err == FI_EOVERRUN) {
		rxm_fail_all(rxm, FI_EOVERRUN);
		return false;
	}
	conn = conn_with(rxm, entry.fid);
	if (!conn || (conn->state == RXM_CALLING && entry.err == FI_ETIMEDOUT && call_again(conn)))
		return true;
	if (data[0] == RXM_MAGIC && data[1] != RXM_VERSION)
		rxm_fail(conn, EPROTONOSUPPORT, foreign);
	else if (entry.err == FI_ECONNREFUSED && !entry.err_data_size && must_keep_calling(rxm))
		recall_later(conn);
	else
		rxm_fail(conn, entry.err ? abs(entry.err) : FI_EOTHER, NULL);
	return true;
}

void rxm_read_events(struct rxm *rxm)
{
	_Alignas(struct fi_eq_cm_entry) uint8_t buf[sizeof(struct fi_eq_cm_entry) + 1024];

	for (int i = 0; i < EVENTS_PER_POLL; i++) {
		uint32_t type;
		ssize_t len = fi_eq_read(rxm->lower.eq, &type, buf, sizeof(buf), 0);

		if (len >= (ssize_t)sizeof(struct fi_eq_cm_entry))
			on_event(rxm, type, (void *)buf,
				 (size_t)len - sizeof(struct fi_eq_cm_entry));
		else if (len != -FI_EAVAIL || !read_error(rxm))
			return;
	}
	rxm->events_due = 0;
}
