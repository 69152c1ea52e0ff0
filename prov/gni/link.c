/* SPDX-License-Identifier: BSD-2-Clause */
/* The gni link: opening, polling, sleeping and closing. */
#include "prov/gni/gni.h"

#define EVENTS_PER_POLL 64
#define DATAGRAM_INTERVAL (200 * WEFT_USEC) /* Asking for them may take a system call. */
#define PROBE_INTERVAL (100 * WEFT_MSEC)
/* uGNI has no descriptor to wait on, so a sleeper naps: for an eighth of its idle time so far. */
#define NAP_MIN (50 * WEFT_USEC)
#define NAP_MAX (20 * WEFT_MSEC)

static WEFT_COLD void fail_all(struct gni *gni)
{
	for (size_t i = 0; i < gni->conn_room; i++)
		if (gni->conns[i])
			gni_fail(gni->conns[i], FI_EIO, "the NIC's completion queue has failed");
}

int gni_collect(struct gni *gni)
{
	int count;

	for (count = 0; count < EVENTS_PER_POLL; count++) {
		gni_cq_entry_t event;
		gni_return_t rc = GNI_CqGetEvent(gni->tx_cq, &event);
		bool failed = rc == GNI_RC_TRANSACTION_ERROR;

		if (rc == GNI_RC_NOT_DONE)
			break;
		if (rc != GNI_RC_SUCCESS && !failed) {
			fail_all(gni);
			return -1;
		}
		if (GNI_CQ_GET_TYPE(event) == GNI_CQ_EVENT_TYPE_SMSG)
			gni_on_sent(gni, (uint32_t)GNI_CQ_GET_MSG_ID(event), failed);
		else
			gni_on_post_event(gni, event, failed);
	}
	return count;
}

/* Nothing tells of a peer's death but a transfer to it. An idle one still pins its mailbox. */
static void probe_peers(struct gni *gni)
{
	bool idle_too = gni->now >= gni->idle_probes_due;

	gni->probes_due = gni->now + PROBE_INTERVAL;
	if (idle_too)
		gni->idle_probes_due = gni->now + gni->link.timeout / 2;
	for (size_t i = 0; i < gni->conn_room; i++) {
		struct gni_conn *conn = gni->conns[i];

		if (conn && conn->state == GNI_OPEN &&
		    (idle_too || conn->has_sent || weft_channel_is_needed(&conn->channel)))
			gni_probe(conn);
	}
}

/* Each part schedules the connection again if it has more to do. */
static bool serve(struct gni_conn *conn)
{
	bool worked = conn->has_mailbox && gni_serve_stream(conn);

	worked |= gni_serve_jobs(conn);
	if (conn->state < GNI_ENDING) {
		gni_greet(conn);
	} else if (!conn->looks) {
		conn->state = GNI_DOWN;
		weft_list_remove(&conn->due);
		weft_channel_down(&conn->channel, -conn->error);
	}
	return worked;
}

static bool poll_link(struct weft_link *link)
{
	struct gni *gni = gni_of(link);
	struct weft_list due;
	bool worked;

	gni->now = weft_now();
	worked = gni_collect(gni) > 0;
	worked |= gni_read_arrivals(gni);
	if (gni->swapping || gni->now >= gni->datagrams_due) {
		gni->datagrams_due = gni->now + DATAGRAM_INTERVAL;
		worked |= gni_read_datagrams(gni);
	}
	if (gni->now >= gni->probes_due)
		probe_peers(gni);
	weft_list_take(&due, &gni->due);
	while (!weft_list_empty(&due))
		worked |= serve(weft_container_of(weft_list_pop(&due), struct gni_conn, due));
	return worked;
}

static int arm(struct weft_link *link)
{
	struct gni *gni = gni_of(link);
	uint64_t nap = weft_min((weft_now() - gni->worked_at) / 8, NAP_MAX);

	gni->datagrams_due = 0;
	weft_timer_start(link->loop, &gni->nap, weft_max(nap, NAP_MIN));
	return 0;
}

static void close_link(struct weft_link *link)
{
	struct gni *gni = gni_of(link);

	weft_timer_stop(link->loop, &gni->nap);
	gni_stop_listening(gni);
	gni_mailboxes_close(gni);
	gni_memory_close(gni);
	gni_detach(gni);
	gni_free_posts(gni);
	for (uint32_t id = 0; id < gni->message_count; id++)
		free(gni->messages[id]);
	free(gni->messages);
	free(gni->conns);
}

static int open_link(struct weft_link *link, union weft_addr *name)
{
	struct gni *gni = gni_of(link);
	int ret = gni_read_settings(&gni->settings);

	weft_list_init(&gni->due);
	weft_list_init(&gni->spare_messages);
	weft_list_init(&gni->spare_posts);
	link->polled = true;
	if (!ret && !(gni->messages = calloc(gni->settings.tx_cq_size, sizeof(void *))))
		ret = -FI_ENOMEM;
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
	.regions = &(const struct weft_link_region_ops){ .expose_region = gni_lend,
							 .atomic = gni_apply },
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
