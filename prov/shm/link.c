/* SPDX-License-Identifier: BSD-2-Clause */
/* The link's tables, and its opening and closing. */
#include "prov/shm/shm.h"

const struct weft_setting weft_shm_disable_cma = {
	.name = "FI_SHM_DISABLE_CMA",
	.type = WEFT_SETTING_BOOL,
	.help = "Send long messages through shared memory, not by cross-process copy.",
};

static void init(struct shm *shm)
{
	shm->tick.fire = shm_tick;
	shm->check.fire = shm_check;
	weft_list_init(&shm->blocked);
	weft_list_init(&shm->copying);
	weft_list_init(&shm->asking);
	shm_choosers_init(shm);
	shm->place = shm_place_now();
	weft_random(&shm->last_nonce, sizeof(shm->last_nonce));
	shm->last_nonce |= 1; /* They go up by two, so none is 0. */
}

static int open_link(struct weft_link *link, union weft_addr *name)
{
	struct shm *shm = shm_of(link);
	uint64_t disabled;
	int ret = weft_setting_number(&weft_shm_disable_cma, &disabled);

	if (ret)
		return ret;
	shm->copy_disabled = disabled;
	init(shm);
	ret = shm_segment_open(shm, &shm->segments[SHM_BY_SOCKET]);
	if (ret)
		return ret;
	shm->doorbell = &shm->segments[SHM_BY_SOCKET].head->doorbell;
	ret = shm_token_open(shm);
	if (ret)
		goto close_segment;
	ret = shm_wake_open(shm);
	if (ret)
		goto close_token;
	ret = shm_listen(shm, (struct shm_addr *)name);
	if (ret)
		goto close_wake;
	return 0;

close_wake:
	weft_loop_close_watch(link->loop, &shm->wake);
close_token:
	shm_token_close(shm);
close_segment:
	shm_segment_close(&shm->segments[SHM_BY_SOCKET]);
	return ret;
}

/* Peers may still read our rings, so those are left as they are. */
static void close_link(struct weft_link *link)
{
	struct shm *shm = shm_of(link);

	shm_for_each_conn(conn, shm) {
		conn->loan = NULL;
		shm_conn_free(conn);
	}
	weft_timer_stop(link->loop, &shm->first_nap);
	weft_timer_stop(link->loop, &shm->check);
	shm_stop_listening(shm);
	weft_loop_close_watch(link->loop, &shm->wake);
	shm_token_close(shm);
	for (size_t i = 0; i < SHM_SEGMENTS; i++)
		shm_segment_close(&shm->segments[i]);
	weft_ids_close(&shm->conns);
}

static void statistics(struct weft_link *link, weft_stats_visit *visit, void *arg)
{
	const struct shm *shm = shm_of(link);

	visit("queue.records", shm->records_sent, arg);
	visit("rings.lent", shm->rings_lent, arg);
	visit("rings.recalled", shm->rings_recalled, arg);
	visit("rings.borrowed", shm->rings_borrowed, arg);
	visit("segments.asked", shm->segments_asked, arg);
}

static const struct weft_link_memory_ops memory_ops = {
	.expose = shm_expose,
	.conceal = shm_conceal,
	.copy = shm_copy,
	.tickets = shm_tickets,
	.prefers_copy = shm_prefers_copy,
};

const struct weft_link_ops weft_shm_link = {
	.abi = WEFT_LINK_ABI,
	.name = "shm",
	.link_size = sizeof(struct shm),
	.eager_max = 65536,
	.piece_max = 262144,
	.arrives = true,
	.shares_memory = true,
	.open = open_link,
	.close = close_link,
	.connect = shm_connect,
	.disconnect = shm_disconnect,
	.write = shm_write,
	.frames = &(const struct weft_link_frame_ops){ .send_max = SHM_SEND_MAX, .send = shm_send },
	.polling = &(const struct weft_link_poll_ops){ .poll = shm_poll, .arm = shm_arm },
	.memory = &memory_ops,
	.stop_accepting = shm_stop_accepting,
	.statistics = statistics,
};
