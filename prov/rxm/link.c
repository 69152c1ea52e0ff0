/* SPDX-License-Identifier: BSD-2-Clause */
/* The rxm link: opening, polling and closing. */
#include <stdlib.h>

#include <weft/net.h>

#include "prov/rxm/rxm.h"

#define BATCH 32
#define BATCHES_PER_POLL 8
/* Reading the event queue may take system calls. */
#define EVENT_INTERVAL (200 * WEFT_USEC)
/* How long after a connection's end the lower provider may still queue completions for it. */
#define STRAGGLE WEFT_MSEC
/* The most completions that can wait for one connection: receives, sends and copies. */
#define ENTRIES_PER_CONN ((size_t)3 * RXM_CREDIT_MAX)

static void complete(struct rxm *rxm, struct rxm_op *op, size_t len, int err)
{
	if (op->kind == RXM_RECEIVE)
		rxm_on_received(rxm, rxm_buffer_of(&op->node), len, err);
	else if (op->kind == RXM_SEND)
		rxm_on_sent(rxm_buffer_of(&op->node), err);
	else if (op->kind == RXM_BIND)
		rxm_on_bound(op);
	else
		rxm_on_copied(op, err);
}

/* An inject has no context. If one has failed, its connection's end follows. */
static bool read_error(struct rxm *rxm)
{
	struct fi_cq_err_entry entry = { 0 };

	if (fi_cq_readerr(rxm->lower.cq, &entry, 0) != 1)
		return false;
	if (entry.op_context)
		complete(rxm, entry.op_context, 0, entry.err ? abs(entry.err) : FI_EOTHER);
	return true;
}

/* An entry has its data only if the provider has immediates. */
static void take_entry(struct rxm *rxm, const struct fi_cq_data_entry *entry)
{
	struct rxm_op *op = entry->op_context;
	size_t len = entry->len;

	if (!op)
		return;
	if (op->kind == RXM_RECEIVE && rxm->lower.has_immediates &&
	    entry->flags & FI_REMOTE_CQ_DATA)
		len = rxm_ring_read(rxm, rxm_buffer_of(&op->node), (uint32_t)entry->data);
	complete(rxm, op, len, 0);
}

/*
 * Return whether there were any. While a connection ends, this reads all completions that wait,
 * whoever they belong to. Only a peer that ignores its credit can reach the bound on them.
 */
static bool read_completions(struct rxm *rxm)
{
	size_t size = rxm->lower.has_immediates ? sizeof(struct fi_cq_data_entry) :
						  sizeof(struct fi_cq_msg_entry);
	size_t batches = BATCHES_PER_POLL;
	struct fi_cq_data_entry entries[BATCH];
	ssize_t count = BATCH, least = BATCH;
	bool any = false;

	if (rxm->conns.in_state[WEFT_CONN_ENDING] || rxm->conns.in_state[WEFT_CONN_DOWN] ||
	    rxm->closed_count) {
		batches += (rxm->conns.count + rxm->closed_count) * ENTRIES_PER_CONN;
		least = 1;
	}
	for (; batches && (count >= least || count == -FI_EAVAIL); batches--) {
		count = fi_cq_read(rxm->lower.cq, entries, BATCH);
		for (ssize_t k = 0; k < count; k++)
			take_entry(rxm, (void *)((char *)entries + (size_t)k * size));
		if (count == -FI_EAVAIL && !read_error(rxm))
			break;
		any |= count > 0 || count == -FI_EAVAIL;
	}
	if (weft_lower_cq_has_failed(count))
		weft_conns_fail(&rxm->conns, (int)-count, RXM_QUEUE_FAILED);
	return any;
}

/* The poll that began at @now has read every completion that was queued before then. */
static void serve(struct weft_conn *base, uint64_t now)
{
	struct rxm_conn *conn = rxm_conn_of(&base->channel);

	if (base->state == WEFT_CONN_OPEN) {
		rxm_serve_copies(conn);
		rxm_serve_stream(conn);
	} else if (base->state < WEFT_CONN_OPEN) {
		rxm_serve_start(conn);
	} else if (base->failed_in != WEFT_CONN_CONNECTING && now < base->failed_at + STRAGGLE) {
		weft_conn_schedule(base);
	} else {
		if (base->error == FI_ECANCELED || base->error == FI_ENOTCONN)
			base->error = FI_ECONNRESET;
		weft_conn_report_end(base);
	}
}

static struct rxm_conn *first_of(struct weft_list *conns)
{
	return weft_container_of(conns->next, struct rxm_conn, base.node);
}

static bool poll_link(struct weft_link *link)
{
	struct rxm *rxm = rxm_of(link);
	uint64_t now = weft_now();
	bool worked = read_completions(rxm);
	bool is_opening = rxm->conns.in_state[WEFT_CONN_CONNECTING] ||
			  rxm->conns.in_state[WEFT_CONN_ACCEPTING];

	if (!worked ? now >= rxm->events_due || is_opening :
		      now >= rxm->events_due + EVENT_INTERVAL) {
		rxm->events_due = now + EVENT_INTERVAL;
		rxm_read_events(rxm);
	}
	weft_conns_serve(&rxm->conns, serve, now);
	while (rxm->closed_count && now >= first_of(&rxm->closed)->closed_at + STRAGGLE)
		rxm_free(first_of(&rxm->closed));
	if (!worked && !rxm->conns.count && !rxm->closed_count) {
		rxm->events_due = 0;
		weft_lower_rest(&rxm->lower);
	}
	return worked;
}

static int arm(struct weft_link *link)
{
	struct rxm *rxm = rxm_of(link);

	rxm->events_due = 0;
	if (!weft_list_empty(&rxm->conns.due) || rxm->closed_count)
		weft_loop_nap(link->loop);
	return weft_lower_arm(&rxm->lower);
}

static void close_link(struct weft_link *link)
{
	struct rxm *rxm = rxm_of(link);

	if (rxm->pep)
		fi_close(&rxm->pep->fid);
	if (rxm->shared.ep)
		fi_close(&rxm->shared.ep->fid);
	while (rxm->closed_count)
		rxm_free(first_of(&rxm->closed));
	if (rxm->flush_mr)
		fi_close(&rxm->flush_mr->fid);
	weft_buffers_close(&rxm->buffers);
	weft_conns_close(&rxm->conns);
	weft_lower_close(&rxm->lower);
}

static int start_listening(struct rxm *rxm, union weft_addr *name)
{
	struct weft_lower *lower = &rxm->lower;
	int ret = weft_lower_check(lower, "fi_passive_ep",
				   fi_passive_ep(lower->fabric, lower->info, &rxm->pep, NULL));

	if (!ret)
		ret = weft_lower_check(lower, "fi_pep_bind",
				       fi_pep_bind(rxm->pep, &lower->eq->fid, 0));
	if (!ret)
		ret = weft_lower_check(lower, "fi_listen", fi_listen(rxm->pep));
	return ret ? ret : weft_lower_name(lower, &rxm->pep->fid, name);
}

/* Connects come from the endpoint's own address, but not from its port. */
static void forget_port(struct fi_info *info)
{
	if (info->src_addr && weft_layer_has_sockaddrs(info)) {
		((struct sockaddr_in *)info->src_addr)->sin_port = 0;
		return;
	}
	free(info->src_addr);
	info->src_addr = NULL;
	info->src_addrlen = 0;
}

static int read_settings(struct rxm *rxm)
{
	if (weft_setting_number(&weft_rxm_ring_slots, &rxm->ring_slots) ||
	    weft_setting_number(&weft_rxm_ring_slot_size, &rxm->ring_slot_size) ||
	    weft_setting_number(&weft_rxm_segment_size, &rxm->segment_size))
		return -FI_EINVAL;
	if (!rxm->lower.has_immediates || rxm->ring_slots < RXM_CREDIT_MIN)
		rxm->ring_slots = 0;
	/* A message's number picks its slot, and wraps around. */
	while (rxm->ring_slots & (rxm->ring_slots - 1))
		rxm->ring_slots &= rxm->ring_slots - 1;
	rxm->segment_size = weft_min(rxm->segment_size, rxm->lower.info->ep_attr->max_msg_size);
	return 0;
}

static void describe_abilities(struct rxm *rxm, bool on_verbs)
{
	const struct fi_info *info = rxm->lower.info;

	rxm->ops = *rxm->link.ops;
	rxm->ops.resumes = weft_layer_has_sockaddrs(info);
	rxm->memory_ops = *rxm->ops.memory;
	rxm->memory_ops.is_fragile = on_verbs; /* A dead key ends a queue pair. */
	rxm->memory_ops.keeps_order = info->tx_attr->msg_order &
					      (FI_ORDER_RAW | FI_ORDER_RMA_RAW) &&
				      info->ep_attr->max_order_raw_size >= sizeof(uint64_t);
	rxm->ops.memory = &rxm->memory_ops;
	rxm->link.ops = &rxm->ops;
}

static int open_link(struct weft_link *link, union weft_addr *name)
{
	struct rxm *rxm = rxm_of(link);
	struct weft_lower *lower = &rxm->lower;
	int ret = weft_lower_open(lower, link, FI_EP_MSG, name);
	bool names_port = weft_sockaddr_port((union weft_sockaddr *)name), on_verbs;

	rxm->buffers = (struct weft_buffers){ .lower = lower, .size = sizeof(struct rxm_buffer) };
	weft_list_init(&rxm->shared.buffers);
	weft_list_init(&rxm->closed);
	weft_conns_init(&rxm->conns, link);
	if (!ret &&
	    (lower->info->ep_attr->max_msg_size < sizeof(struct rxm_head) + RXM_PAYLOAD_MAX ||
	     lower->info->rx_attr->size < RXM_CREDIT_MIN))
		ret = weft_refuse(&link->log, FI_EINVAL,
				  "%s must carry %zu bytes in a message, and take %d receives",
				  link->lower, sizeof(struct rxm_head) + RXM_PAYLOAD_MAX,
				  RXM_CREDIT_MIN);
	if (ret || (ret = read_settings(rxm)) || (ret = rxm_open_flush(rxm)) ||
	    (ret = start_listening(rxm, name))) {
		close_link(link);
		return ret;
	}
	on_verbs = !strcmp(lower->info->fabric_attr->prov_name, "verbs");
	describe_abilities(rxm, on_verbs);
	link->is_repeatable = on_verbs && !names_port;
	if (on_verbs)
		rxm->conns.check = rxm_probe;
	rxm->conns.check_interval = link->timeout / 2;
	forget_port(lower->info);
	if (lower->info->domain_attr->max_ep_srx_ctx &&
	    fi_srx_context(lower->domain, lower->info->rx_attr, &rxm->shared.ep, NULL))
		rxm->shared.ep = NULL;
	return 0;
}

/* The statistics of verbs are for its whole domain, which is this link's alone. */
static void statistics_of_verbs(struct rxm *rxm, weft_stats_visit *visit, void *arg)
{
	struct fid_ep *ep = rxm->conns.count ? first_of(&rxm->conns.all)->ep : rxm->shared.ep;
	struct weft_stats_ops *stats;

	if (ep && !fi_open_ops(&ep->fid, WEFT_STATS_OPS, 0, (void **)&stats, NULL))
		stats->read(ep, visit, arg);
}

static void statistics(struct weft_link *link, weft_stats_visit *visit, void *arg)
{
	struct rxm *rxm = rxm_of(link);

	visit("messages", rxm->messages, arg);
	visit("arrivals.ring", rxm->ring_messages, arg);
	visit("arrivals.shared", rxm->shared_messages, arg);
	visit("segments", rxm->segments, arg);
	visit("receives.posted", rxm->buffers_posted, arg);
	visit("receives.shared", rxm->shared.posted, arg);
	visit("credit.messages", rxm->credit_messages, arg);
	visit("credit.stalls", rxm->stalls, arg);
	if (rxm->verbs)
		statistics_of_verbs(rxm, visit, arg);
}

static const struct weft_link_memory_ops memory_ops = {
	.can_write = true,
	.expose = rxm_expose,
	.conceal = rxm_conceal,
	.copy = rxm_copy,
};

const struct weft_link_ops weft_rxm_link = {
	.abi = WEFT_LINK_ABI,
	.name = "rxm",
	.link_size = sizeof(struct rxm),
	.eager_max = RXM_EAGER_MAX,
	.piece_max = 262144,
	.gather = true,
	.resumes = true,
	.open = open_link,
	.close = close_link,
	.connect = rxm_connect,
	.check_user = rxm_check_user,
	.names = rxm_names,
	.disconnect = rxm_disconnect,
	.write = rxm_write,
	.polling = &(const struct weft_link_poll_ops){ .poll = poll_link, .arm = arm },
	.flushed = rxm_flushed,
	.memory = &memory_ops,
	.statistics = statistics,
};
