/* SPDX-License-Identifier: BSD-2-Clause */
/* The rxd link: opening, polling and closing. */
#include <stdlib.h>

#include <weft/options.h>

#include "prov/rxd/rxd.h"

#define BATCH 32
#define BATCHES_PER_POLL 4
/* A poll that comes this long after the last one reads all that waits. */
#define PAUSE (10 * WEFT_MSEC)
/* More datagrams than a socket holds. This only keeps a flood from holding a poll for ever. */
#define BACKLOG_MAX 32768
#define POSTED_BYTES ((size_t)1 << 20)
#define POSTED_MAX 256

static void complete(struct rxd *rxd, struct rxd_packet *packet, size_t len, uint64_t now)
{
	packet->busy = false;
	if (packet->is_receive) {
		rxd->posted--;
		packet->len = len - sizeof(packet->head);
		if (len >= sizeof(packet->head) && len <= rxd->datagram_max &&
		    rxd_packet_is_sound(packet))
			rxd_on_packet(rxd, packet, now);
		else
			rxd->dropped++;
	}
	if (packet->is_receive || !packet->wanted)
		rxd_packet_put(packet);
}

/* An entry with no operation is what WEFT_OPT_REPORT_UNREACHABLE asked for. */
static bool read_error(struct rxd *rxd, uint64_t now)
{
	uint8_t data[WEFT_ERR_DATA_MAX];
	struct fi_cq_err_entry entry = { .err_data = data, .err_data_size = sizeof(data) };
	union weft_addr name;

	if (fi_cq_readerr(rxd->lower.cq, &entry, 0) != 1)
		return false;
	if (entry.op_context)
		complete(rxd, entry.op_context, 0, now);
	else if (rxd->hears_of_loss &&
		 weft_lower_import(&rxd->lower, data, entry.err_data_size, &name))
		rxd_on_unreachable(rxd, &name, entry.err);
	return true;
}

/*
 * Return whether there were any. Sends' completions come at once, and must not hide input. With
 * @drains it goes on until the lower provider has nothing more.
 */
static bool read_completions(struct rxd *rxd, uint64_t now, bool drains)
{
	struct fi_cq_msg_entry entries[BATCH];
	bool any = false, more = true;

	for (int i = 0; i < (drains ? BACKLOG_MAX : BATCHES_PER_POLL) && more; i++) {
		ssize_t count = fi_cq_read(rxd->lower.cq, entries, BATCH);
		size_t posted = rxd->posted;

		for (ssize_t k = 0; k < count; k++)
			if (entries[k].op_context)
				complete(rxd, entries[k].op_context, entries[k].len, now);
		if (weft_lower_cq_has_failed(count))
			weft_conns_fail(&rxd->conns, (int)-count,
					"a queue of the lower provider has failed");
		more = count > 0 || (count == -FI_EAVAIL && read_error(rxd, now));
		any |= more;
		more &= drains || count == BATCH || posted == rxd->posted;
		rxd_post_receives(rxd);
	}
	return any;
}

static void serve(struct weft_conn *base, uint64_t now)
{
	struct rxd_conn *conn = rxd_conn_of(&base->channel);

	if (conn->is_drained) {
		weft_conn_report_end(base);
		return;
	}
	rxd_resume(conn, now);
	if (conn->ack_due && conn->ack_due <= now)
		rxd_send_ack(conn);
	if (conn->ack_due || base->state == WEFT_CONN_ENDING)
		weft_conn_schedule(base);
}

/*
 * News of a peer's end can pass its last datagrams, so the next poll reads all that waits before it
 * reports that end. So does a process that polls seldom, or it would fall behind its peers' probes.
 */
static bool poll_link(struct weft_link *link)
{
	struct rxd *rxd = rxd_of(link);
	uint64_t now = weft_now();
	bool any_ends = rxd->conns.in_state[WEFT_CONN_ENDING], worked;

	for (struct weft_list *node = rxd->conns.due.next; any_ends && node != &rxd->conns.due;
	     node = node->next) {
		struct rxd_conn *conn = weft_container_of(node, struct rxd_conn, base.due);

		conn->is_drained = conn->base.state == WEFT_CONN_ENDING;
	}
	worked = read_completions(rxd, now, any_ends || now - rxd->polled_at > PAUSE);
	rxd->polled_at = now;
	weft_conns_serve(&rxd->conns, serve, now);
	if (!rxd->conns.timer.due)
		weft_conns_start_checks(&rxd->conns);
	if (!worked && !rxd->conns.count && rxd->posted >= rxd->post_target)
		weft_lower_rest(&rxd->lower);
	return worked;
}

static int arm(struct weft_link *link)
{
	struct rxd *rxd = rxd_of(link);
	bool pending = rxd->posted < rxd->post_target;

	weft_list_for_each(node, &rxd->conns.due) {
		struct rxd_conn *conn = weft_container_of(node, struct rxd_conn, base.due);

		if (conn->ack_due && conn->base.state == WEFT_CONN_OPEN)
			rxd_send_ack(conn);
		pending |= conn->ack_due || conn->due_count || conn->blocked ||
			   conn->base.state != WEFT_CONN_OPEN;
	}
	if (pending)
		weft_loop_nap(link->loop);
	return weft_lower_arm(&rxd->lower);
}

static void close_link(struct weft_link *link)
{
	struct rxd *rxd = rxd_of(link);

	if (rxd->ep)
		fi_close(&rxd->ep->fid);
	if (rxd->av)
		fi_close(&rxd->av->fid);
	weft_buffers_close(&rxd->small);
	weft_buffers_close(&rxd->large);
	weft_conns_close(&rxd->conns);
	weft_lower_close(&rxd->lower);
}

static int open_endpoint(struct rxd *rxd)
{
	struct weft_lower *lower = &rxd->lower;
	struct fi_av_attr attr = { .type = lower->info->domain_attr->av_type };
	int ret = weft_lower_check(lower, "fi_av_open",
				   fi_av_open(lower->domain, &attr, &rxd->av, NULL));

	if (!ret)
		ret = weft_lower_check(lower, "fi_endpoint",
				       fi_endpoint(lower->domain, lower->info, &rxd->ep, NULL));
	if (ret)
		return ret;
	rxd->hears_of_loss = !fi_setopt(&rxd->ep->fid, FI_OPT_ENDPOINT, WEFT_OPT_REPORT_UNREACHABLE,
					&(bool){ true }, sizeof(bool));
	ret = fi_ep_bind(rxd->ep, &rxd->av->fid, 0);
	if (!ret)
		ret = fi_ep_bind(rxd->ep, &lower->cq->fid, FI_TRANSMIT | FI_RECV);
	ret = weft_lower_check(lower, "enabling an endpoint", ret ? ret : fi_enable(rxd->ep));
	return ret ? ret : weft_lower_name(lower, &rxd->ep->fid, &rxd->name);
}

static int size_buffers(struct rxd *rxd)
{
	const struct fi_info *info = rxd->lower.info;
	size_t before = offsetof(struct rxd_packet, head);

	rxd->datagram_max = weft_min(info->ep_attr->max_msg_size, RXD_DATAGRAM_MAX);
	if (rxd->datagram_max < RXD_DATAGRAM_MIN)
		return weft_refuse(&rxd->link.log, FI_EINVAL,
				   "%s must carry %d bytes in a datagram", rxd->link.lower,
				   RXD_DATAGRAM_MIN);
	rxd->small = (struct weft_buffers){ .lower = &rxd->lower, .size = before + RXD_SMALL };
	rxd->large =
		(struct weft_buffers){ .lower = &rxd->lower, .size = before + rxd->datagram_max };
	rxd->post_target = weft_min(weft_min(POSTED_BYTES / rxd->datagram_max, POSTED_MAX),
				    info->rx_attr->size);
	return 0;
}

static int open_link(struct weft_link *link, union weft_addr *name)
{
	struct rxd *rxd = rxd_of(link);
	int ret = weft_lower_open(&rxd->lower, link, FI_EP_DGRAM, name);

	weft_conns_init(&rxd->conns, link);
	rxd->conns.check = rxd_check_peer;
	rxd->conns.check_interval = RXD_CHECK_INTERVAL;
	rxd->conns.checks_rest = true;
	if (ret || (ret = size_buffers(rxd)) || (ret = open_endpoint(rxd))) {
		close_link(link);
		return ret;
	}
	rxd_post_receives(rxd);
	*name = rxd->name;
	return 0;
}

static void names(struct weft_channel *channel, union weft_addr *own, union weft_addr *peer)
{
	*own = rxd_of(channel->link)->name;
	*peer = rxd_conn_of(channel)->route->name;
}

static void statistics(struct weft_link *link, weft_stats_visit *visit, void *arg)
{
	struct rxd *rxd = rxd_of(link);

	visit("datagrams.sent", rxd->sent, arg);
	visit("datagrams.resent", rxd->resent, arg);
	visit("datagrams.early", rxd->early, arg);
	visit("datagrams.doubled", rxd->doubled, arg);
	visit("datagrams.dropped", rxd->dropped, arg);
	visit("acks", rxd->acks, arg);
	visit("probes", rxd->probes, arg);
}

const struct weft_link_ops weft_rxd_link = {
	.abi = WEFT_LINK_ABI,
	.name = "rxd",
	.link_size = sizeof(struct rxd),
	.eager_max = 131072,
	.piece_max = 524288,
	.gather = true,
	.open = open_link,
	.close = close_link,
	.connect = rxd_connect,
	.disconnect = rxd_disconnect,
	.write = rxd_write,
	.polling = &(const struct weft_link_poll_ops){ .poll = poll_link, .arm = arm },
	.flushed = rxd_flushed,
	.names = names,
	.statistics = statistics,
};
