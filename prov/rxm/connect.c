/* SPDX-License-Identifier: BSD-2-Clause */
/* A connection's life. The engine settles crossing connects, so here each one is accepted. */
#include <stdlib.h>

#include <weft/descriptor.h>
#include <weft/net.h>

#include "prov/rxm/rxm.h"

#define EVENTS_PER_POLL 64
/* If one try of a connect took longer, this end may have been the busy one. */
#define TRY_TIME_MAX (60 * WEFT_SEC)
#define RETRY_DELAY (500 * WEFT_MSEC)

static const char foreign[] = "it is not ofi_rxm, or has another version of its protocol";

/*
 * A device notices a silent host only when it has something to send. An empty write takes no credit
 * and no progress at the peer, and if it goes unanswered the connection ends.
 */
void rxm_probe(struct weft_conn *base, uint64_t now)
{
	struct rxm_conn *conn = rxm_conn_of(&base->channel);

	if (base->state == WEFT_CONN_OPEN && rxm_of_conn(conn)->verbs &&
	    weft_channel_is_needed(&base->channel))
		fi_inject_write(conn->ep, NULL, 0, FI_ADDR_UNSPEC, 0, 0);
}

static void close_endpoint(struct rxm *rxm, struct fid_ep *ep)
{
	fi_close(&ep->fid);
	rxm->has_stale_events = true;
}

/* The CQ may still name the connection's buffers, so it is freed only later. */
void rxm_disconnect(struct weft_channel *channel)
{
	struct rxm_conn *conn = rxm_conn_of(channel);
	struct rxm *rxm = rxm_of(channel->link);

	if (conn->ep && conn->base.state == WEFT_CONN_OPEN)
		fi_shutdown(conn->ep, 0);
	weft_timer_stop(rxm->link.loop, &conn->retry);
	rxm_close_windows(conn);
	if (conn->ep)
		close_endpoint(rxm, conn->ep);
	conn->closed_at = weft_now();
	weft_conn_remove(&conn->base);
	weft_list_append(&rxm->closed, &conn->base.node);
	rxm->closed_count++;
}

void rxm_free(struct rxm_conn *conn)
{
	struct rxm *rxm = rxm_of_conn(conn);

	conn->queue->reserved -= conn->credit_limit;
	conn->queue->users--;
	rxm->closed_count--;
	rxm_ring_free(conn);
	rxm->buffers_posted -= conn->own_queue.posted;
	rxm_release(rxm, &conn->own_queue.buffers);
	rxm_release(rxm, &conn->early);
	rxm_release(rxm, &conn->sending);
	if (conn->held)
		weft_buffers_put(&rxm->buffers, conn->held, conn->held->desc);
	rxm_free_copies(conn);
	rxm_free_binds(conn);
	weft_list_unlink(&conn->base.node);
	free(conn);
}

static int open_endpoint(struct rxm_conn *conn, const struct fi_info *info)
{
	struct rxm *rxm = rxm_of_conn(conn);
	struct weft_lower *lower = &rxm->lower;
	struct fi_ep_attr attr = *info->ep_attr;
	struct fi_tx_attr tx = *info->tx_attr;
	struct fi_rx_attr rx = *info->rx_attr;
	struct fi_info wish = *info;
	int ret;

	/* A device takes memory for its queues, even of an idle peer. */
	tx.size = weft_min(tx.size, RXM_CREDIT_MAX);
	rx.size = weft_min(rx.size, RXM_CREDIT_MAX);
	wish.ep_attr = &attr;
	wish.tx_attr = &tx;
	wish.rx_attr = &rx;
	if (conn->queue == &rxm->shared)
		attr.rx_ctx_cnt = FI_SHARED_CONTEXT;
	ret = fi_endpoint(lower->domain, &wish, &conn->ep, NULL);
	if (ret) {
		conn->ep = NULL;
		/* The offer was good as the link opened. It is gone while its port or address is.
		 */
		return ret == -FI_EINVAL ? -FI_ENETDOWN :
					   weft_lower_check(lower, "fi_endpoint", ret);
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

/* If this fails and *@out is not NULL, the caller disconnects that. */
static int conn_open(struct rxm *rxm, const struct fi_info *info, enum weft_conn_state state,
		     struct rxm_conn **out)
{
	struct rxm_conn *conn = *out = calloc(1, sizeof(*conn));
	bool shares = rxm->shared.ep && rxm_receives_needed(rxm, &rxm->shared, RXM_CREDIT_MIN) <=
						rxm->lower.info->rx_attr->size;
	int ret;

	if (!conn)
		return -FI_ENOMEM;
	weft_conn_add(&rxm->conns, &conn->base, state);
	conn->queue = shares ? &rxm->shared : &conn->own_queue;
	conn->queue->reserved += conn->credit_limit = conn->credit = RXM_CREDIT_MIN;
	conn->queue->users++;
	rxm->link.polled = true;
	weft_list_init(&conn->own_queue.buffers);
	weft_list_init(&conn->early);
	weft_list_init(&conn->sending);
	weft_list_init(&conn->to_copy);
	weft_list_init(&conn->copying);
	weft_list_init(&conn->exposed);
	weft_list_init(&conn->binding);
	ret = weft_conn_add_id(&conn->base) ? -FI_ENOMEM : open_endpoint(conn, info);
	return ret || rxm_post_receives(rxm, conn->queue, conn) ? ret : -FI_ENOMEM;
}

/*
 * An event names its endpoint only by the fid's address. Some providers keep the events of a closed
 * endpoint, whose address a new one may get. So a new endpoint connects or accepts, and events are
 * taken for its own, only once the queue has been empty since the last close.
 */
static int start(struct rxm_conn *conn)
{
	struct rxm_greeting greeting = { RXM_MAGIC, RXM_VERSION, conn->base.id, { 0 } };
	struct rxm *rxm = rxm_of_conn(conn);

	if (rxm->flush_mr)
		greeting.flush = (struct rxm_flush_place){ (uintptr_t)&rxm->flush_byte,
							   fi_mr_key(rxm->flush_mr) };
	conn->is_started = !rxm->has_stale_events;
	if (!conn->is_started) {
		rxm->events_due = 0;
		weft_conn_schedule(&conn->base);
		return 0;
	}
	conn->started_at = weft_now();
	if (conn->base.state == WEFT_CONN_ACCEPTING)
		return fi_accept(conn->ep, &greeting, sizeof(greeting));
	return fi_connect(conn->ep, &conn->peer_addr, &greeting, sizeof(greeting));
}

void rxm_serve_start(struct rxm_conn *conn)
{
	int ret = conn->is_started ? 0 : start(conn);

	if (ret)
		weft_conn_fail(&conn->base, -ret, NULL);
}

/*
 * On verbs only the peer's own progress answers a connect, and the kernel may give up sooner
 * than the timeout. Where another link follows, that one can tell a silent host.
 */
static bool must_keep_trying(const struct rxm *rxm)
{
	return rxm->verbs && (rxm->link.is_last || rxm->link.parent);
}

/* Connect again, on a new endpoint. Return whether that has begun. */
static bool try_again(struct rxm_conn *conn)
{
	struct rxm *rxm = rxm_of_conn(conn);
	struct fid_ep *old = conn->ep;
	int ret;

	conn->unanswered_for += weft_min(weft_now() - conn->started_at, TRY_TIME_MAX);
	if (!must_keep_trying(rxm) || conn->unanswered_for >= rxm->link.timeout)
		return false;
	ret = open_endpoint(conn, rxm->lower.info);
	if (conn->ep)
		close_endpoint(rxm, old);
	else
		conn->ep = old;
	return !ret && !start(conn);
}

/* On iWARP the kernel of a busy peer rejects connects, with no data, once its backlog is full. */
static void retry_rejected(struct weft_timer *timer)
{
	struct rxm_conn *conn = weft_container_of(timer, struct rxm_conn, retry);

	if (conn->base.state == WEFT_CONN_CONNECTING && !try_again(conn))
		weft_conn_fail(&conn->base, FI_ECONNREFUSED,
			       "it rejects connects, or has too many waiting");
}

int rxm_connect(struct weft_link *link, const union weft_addr *addr, struct weft_channel **channel)
{
	struct rxm *rxm = rxm_of(link);
	struct rxm_conn *conn;
	int ret = conn_open(rxm, rxm->lower.info, WEFT_CONN_CONNECTING, &conn);

	if (!ret) {
		conn->peer_addr = *addr;
		conn->retry.fire = retry_rejected;
		ret = start(conn);
	}
	if (!ret)
		*channel = &conn->base.channel;
	else if (conn)
		rxm_disconnect(&conn->base.channel);
	return ret;
}

/* Nothing tells which user owns a queue pair, so a peer on this host must come by another link. */
int rxm_check_user(struct weft_link *link, struct weft_channel *channel,
		   const union weft_addr *addr)
{
	union weft_sockaddr peer = { .addr = channel ? rxm_conn_of(channel)->peer_addr : *addr };

	if (weft_sockaddr_is_remote(&peer) > 0)
		return 0;
	weft_log_info(&link->log, "refused a peer on this host: this endpoint has no job key");
	return -FI_EACCES;
}

void rxm_names(struct weft_channel *channel, union weft_addr *own, union weft_addr *peer)
{
	struct rxm_conn *conn = rxm_conn_of(channel);
	union weft_addr name;
	size_t len = sizeof(name);

	if (conn->ep && !fi_getname(&conn->ep->fid, &name, &len))
		weft_lower_import(&rxm_of(channel->link)->lower, &name, len, own);
	*peer = conn->peer_addr;
}

/* The id is 0 if this is no greeting of ours. */
static struct rxm_greeting read_greeting(const void *data, size_t len)
{
	struct rxm_greeting greeting = { 0 };

	memcpy(&greeting, data, weft_min(len, sizeof(greeting)));
	if (greeting.magic != RXM_MAGIC || greeting.version != RXM_VERSION)
		greeting.id = 0;
	return greeting;
}

static void on_request(struct rxm *rxm, struct fi_info *info, const struct rxm_greeting *its)
{
	struct rxm_conn *conn = NULL;
	int ret = its->id ? conn_open(rxm, info, WEFT_CONN_ACCEPTING, &conn) : -FI_ECONNREFUSED;
	struct rxm_greeting greeting = { RXM_MAGIC, RXM_VERSION, (uint64_t)-ret, { 0 } };

	if (ret)
		weft_log_warn(&rxm->link.log, "refused a connect: %s%s",
			      its->id ? weft_strerror(ret) : foreign, weft_error_advice(ret));
	if (!conn || !conn->ep)
		fi_reject(rxm->pep, info->handle, &greeting, sizeof(greeting));
	if (conn && info->dest_addr)
		weft_lower_import(&rxm->lower, info->dest_addr, info->dest_addrlen,
				  &conn->peer_addr);
	weft_info_free(info);
	if (!conn)
		return;
	conn->peer_id = its->id;
	conn->peer_flush = its->flush;
	if (ret || !conn->ep || start(conn) || weft_channel_accept(&conn->base.channel))
		rxm_disconnect(&conn->base.channel);
}

/* An event may outlive its endpoint, so its fid is only compared. New connections are likeliest. */
static struct rxm_conn *conn_with(struct rxm *rxm, const struct fid *fid)
{
	for (struct weft_list *node = rxm->conns.all.prev; node != &rxm->conns.all;
	     node = node->prev) {
		struct rxm_conn *conn = weft_container_of(node, struct rxm_conn, base.node);

		if (conn->is_started && &conn->ep->fid == fid)
			return conn;
	}
	return NULL;
}

static void on_event(struct rxm *rxm, uint32_t type, struct fi_eq_cm_entry *entry, size_t len)
{
	struct rxm_greeting its = read_greeting(entry->data, len);
	struct rxm_conn *conn;

	if (type == FI_CONNREQ) {
		on_request(rxm, entry->info, &its);
		return;
	}
	conn = conn_with(rxm, entry->fid);
	if (conn && type == FI_SHUTDOWN)
		weft_conn_fail(&conn->base, FI_ECONNRESET, NULL);
	if (!conn || type != FI_CONNECTED)
		return;
	if (conn->base.state == WEFT_CONN_CONNECTING) {
		conn->peer_id = its.id;
		conn->peer_flush = its.flush;
		if (!its.id)
			weft_conn_fail(&conn->base, EPROTONOSUPPORT, foreign);
	}
	if (conn->base.state < WEFT_CONN_OPEN) {
		weft_conn_set_state(&conn->base, WEFT_CONN_OPEN);
		weft_conn_schedule(&conn->base);
	}
}

/* The peer's rxm says so in a reject. If its listener refuses first, the lower error's text does.
 */
static bool is_peer_at_limit(int err, const void *data, size_t len)
{
	if (err == FI_ECONNREFUSED)
		return read_greeting(data, len).id == FI_EMFILE;
	return err == FI_EMFILE &&
	       memmem(data, len, WEFT_PEER_AT_LIMIT, strlen(WEFT_PEER_AT_LIMIT));
}

/* Return the static form of the lower error's text, if that tells why encryption was refused. */
static const char *encryption_failure(const struct rxm *rxm, const void *data, size_t len)
{
	const char *why = rxm->link.encryption->failure;

	return why && memmem(data, len, why, strlen(why)) ? why : NULL;
}

/* To the engine, a refusal means that the peer has gone. A listener that rejects has not. */
static bool is_rejection(const struct rxm *rxm, const struct fi_eq_err_entry *entry,
			 const void *data, size_t len)
{
	return entry->err == FI_ECONNREFUSED &&
	       (read_greeting(data, len).id || (rxm->verbs && !entry->err_data_size));
}

static void fail_rejected(struct rxm_conn *conn)
{
	conn->base.channel.never_taken = true;
	weft_conn_fail(&conn->base, FI_ECONNRESET, "it cannot take a connection now");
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
		weft_conns_fail(&rxm->conns, FI_EOVERRUN, RXM_QUEUE_FAILED);
		return false;
	}
	conn = conn_with(rxm, entry.fid);
	if (!conn || (conn->base.state == WEFT_CONN_CONNECTING && entry.err == FI_ETIMEDOUT &&
		      try_again(conn)))
		return true;
	if (data[0] == RXM_MAGIC && data[1] != RXM_VERSION)
		weft_conn_fail(&conn->base, EPROTONOSUPPORT, foreign);
	else if (is_peer_at_limit(entry.err, data, sizeof(data)))
		weft_conn_fail(&conn->base, FI_EMFILE, WEFT_PEER_AT_LIMIT);
	else if (entry.err == FI_ECONNREFUSED && !entry.err_data_size && must_keep_trying(rxm))
		weft_timer_start(rxm->link.loop, &conn->retry, RETRY_DELAY);
	else if (is_rejection(rxm, &entry, data, sizeof(data)))
		fail_rejected(conn);
	else
		weft_conn_fail(&conn->base, entry.err ? abs(entry.err) : FI_EOTHER,
			       encryption_failure(rxm, data, sizeof(data)));
	return true;
}

void rxm_read_events(struct rxm *rxm)
{
	_Alignas(struct fi_eq_cm_entry) uint8_t buf[sizeof(struct fi_eq_cm_entry) + 1024];

	for (int i = 0; i < EVENTS_PER_POLL; i++) {
		uint32_t type;
		ssize_t len = fi_eq_read(rxm->lower.eq, &type, buf, sizeof(buf), 0);

		if (len >= (ssize_t)sizeof(struct fi_eq_cm_entry)) {
			on_event(rxm, type, (void *)buf,
				 (size_t)len - sizeof(struct fi_eq_cm_entry));
		} else if (len != -FI_EAVAIL || !read_error(rxm)) {
			rxm->has_stale_events = false;
			return;
		}
	}
	rxm->events_due = 0;
}
