/* SPDX-License-Identifier: BSD-2-Clause */
/* The gni link: opening, polling, sleeping and closing. */
#include "prov/gni/gni.h"

#define DATAGRAM_INTERVAL (200 * WEFT_USEC) /* Asking for them may take a system call. */
#define PROBE_INTERVAL (100 * WEFT_MSEC)

/* Nothing tells of a peer's death but a transfer to it. An idle peer still pins its mailbox. */
static void probe_peers(struct gni *gni)
{
	bool idle_too = gni->now >= gni->idle_probes_due;

	gni->probes_due = gni->now + PROBE_INTERVAL;
	if (idle_too)
		gni->idle_probes_due = gni->now + gni->link.timeout / 2;
	weft_list_for_each(node, &gni->conns.all) {
		struct gni_conn *conn = gni_conn_at(node);

		if (conn->base.state == WEFT_CONN_OPEN &&
		    (idle_too || conn->has_sent || weft_channel_is_needed(&conn->base.channel)))
			gni_probe(conn);
	}
}

/*
 * Each part schedules the connection again if it has more to do. An end is reported after the last
 * input, and after the last copy, so that the disconnect has nothing to wait for.
 */
static void serve(struct weft_conn *base, uint64_t now)
{
	struct gni_conn *conn = gni_conn_of(&base->channel);

	if (conn->has_mailbox)
		gni_serve_stream(conn);
	gni_serve_jobs(conn);
	if (base->state < WEFT_CONN_ENDING) {
		gni_greet(conn);
		return;
	}
	if (!conn->is_draining)
		gni_poll_mailbox(conn);
	conn->is_draining = true;
	if (!conn->polls_left && (!conn->copies_in_flight || conn->cq_failed_at))
		weft_conn_report_end(base);
}

static bool poll_link(struct weft_link *link)
{
	struct gni *gni = gni_of(link);
	bool worked;

	gni->now = weft_now();
	worked = gni_collect(gni) > 0;
	worked |= gni_read_arrivals(gni);
	if (gni->datagrams_posted || gni->now >= gni->datagrams_due) {
		gni->datagrams_due = gni->now + DATAGRAM_INTERVAL;
		worked |= gni_read_datagrams(gni);
	}
	if (gni->now >= gni->probes_due)
		probe_peers(gni);
	weft_conns_serve(&gni->conns, serve, gni->now);
	if (!weft_list_empty(&gni->closed))
		gni_free_closed(gni);
	return worked || gni->worked_at == gni->now;
}

static int arm(struct weft_link *link)
{
	struct gni *gni = gni_of(link);

	gni->datagrams_due = 0;
	weft_timer_start(link->loop, &gni->nap, weft_max(gni_nap_len(gni->worked_at), GNI_NAP_MIN));
	return 0;
}

/* An event may yet name a connection that is left after the timeout, so that is never freed. */
static void await_closed(struct gni *gni)
{
	uint64_t since = weft_now();

	while (!weft_list_empty(&gni->closed)) {
		if (gni_collect(gni) < 0 || weft_now() - since > gni->link.timeout) {
			weft_log_warn(&gni->link.log,
				      "the NIC has not finished its last transfers to a peer");
			return;
		}
		gni_free_closed(gni);
		gni_nap(since);
	}
}

static void close_link(struct weft_link *link)
{
	struct gni *gni = gni_of(link);

	weft_timer_stop(link->loop, &gni->nap);
	await_closed(gni);
	gni_stop_listening(gni);
	gni_mailboxes_close(gni);
	gni_memory_close(gni);
	gni_detach(gni);
	gni_free_posts(gni);
	weft_list_for_each(node, &gni->spare_messages)
		free(weft_container_of(node, struct gni_message, node));
	weft_ids_close(&gni->messages);
	weft_conns_close(&gni->conns);
}

static int open_link(struct weft_link *link, union weft_addr *name)
{
	struct gni *gni = gni_of(link);
	int ret = gni_read_settings(&gni->settings);

	weft_conns_init(&gni->conns, link);
	weft_list_init(&gni->closed);
	weft_list_init(&gni->spare_messages);
	weft_list_init(&gni->spare_posts);
	link->polled = true;
	if (ret || (ret = gni_attach(gni, (struct gni_addr *)name)) ||
	    (ret = gni_memory_open(gni)) || (ret = gni_mailboxes_open(gni)) ||
	    (ret = gni_listen(gni)))
		close_link(link);
	return ret;
}

static void statistics(struct weft_link *link, weft_stats_visit *visit, void *arg)
{
	struct gni *gni = gni_of(link);

	visit("smsg.messages", gni->sent, arg);
	visit("smsg.stalls", gni->stalls, arg);
	visit("smsg.overruns", gni->overruns, arg);
	visit("posts.fma", gni->fma_posts, arg);
	visit("posts.bte", gni->bte_posts, arg);
	visit("posts.atomic", gni->atomic_posts, arg);
	visit("posts.retries", gni->retries, arg);
	visit("posts.waits", gni->waits, arg);
	visit("descriptors.used", gni->posts_used, arg);
	visit("slots.used", gni->slots_used, arg);
}

static const struct weft_link_memory_ops memory_ops = {
	.can_write = true,
	.expose = gni_expose,
	.conceal = gni_conceal,
	.copy = gni_copy,
	.regions = &(const struct weft_link_region_ops){ .expose_region = gni_expose_region,
							 .atomic = gni_atomic },
};

const struct weft_link_ops gni_link = {
	.abi = WEFT_LINK_ABI,
	.name = "gni",
	.link_size = sizeof(struct gni),
	.eager_max = 16384,
	.piece_max = 65536,
	.open = open_link,
	.close = close_link,
	.connect = gni_connect,
	.disconnect = gni_disconnect,
	.write = gni_write,
	.polling = &(const struct weft_link_poll_ops){ .poll = poll_link, .arm = arm },
	.flushed = gni_flushed,
	.memory = &memory_ops,
	.statistics = statistics,
};
