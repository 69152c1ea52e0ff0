/* SPDX-License-Identifier: BSD-2-Clause */
/* The mrail link: opening, polling and closing the rails. */
#include <stdio.h>
#include <sys/resource.h>

#include "prov/mrail/mrail.h"

#define EAGER_MAX 65536
/* Overdue lanes may hold one in so many of the process's descriptors. */
#define OVERDUE_SHARE 16

/* A rail's bytes are always fed. Rails take no whole frames, and copy only by remote key. */
static size_t sink(struct weft_channel *channel, struct iovec *iov)
{
	return 0;
}

static void sunk(struct weft_channel *channel, size_t len)
{
}

static void deliver(struct weft_channel *channel, uint32_t control, uint64_t word0, uint64_t word1,
		    const void *payload, size_t len)
{
	mrail_on_down(channel, -EPROTO);
}

static const struct iovec *exposed(struct weft_channel *channel, uint64_t id, size_t *count)
{
	return NULL;
}

static const struct weft_upper_ops upper_ops = {
	.accept = mrail_on_accept,
	.feed = mrail_on_feed,
	.deliver = deliver,
	.sink = sink,
	.sunk = sunk,
	.ready = mrail_on_ready,
	.down = mrail_on_down,
	.is_needed = mrail_is_needed,
	.copied = mrail_on_copied,
	.exposed = exposed,
};

/* A rail may not be called from within its own calls upwards, so such work waits for the poll. */
static bool poll_link(struct weft_link *link)
{
	struct mrail *mrail = mrail_of(link);
	bool worked = false;

	for (size_t i = 0; i < mrail->rail_count; i++)
		worked |= mrail->rails[i]->ops->polling->poll(mrail->rails[i]);
	weft_conns_serve(&mrail->conns, mrail_serve, 0);
	if (mrail->pruning_due)
		mrail_prune_loose(mrail, false);
	return worked;
}

static int arm(struct weft_link *link)
{
	struct mrail *mrail = mrail_of(link);

	if (mrail->pruning_due || !weft_list_empty(&mrail->conns.due))
		return -FI_EAGAIN;
	for (size_t i = 0; i < mrail->rail_count; i++)
		if (mrail->rails[i]->ops->polling->arm(mrail->rails[i]))
			return -FI_EAGAIN;
	return 0;
}

static void close_link(struct weft_link *link)
{
	struct mrail *mrail = mrail_of(link);

	mrail_prune_loose(mrail, true);
	mrail_forget_losses(mrail);
	weft_timer_stop(link->loop, &mrail->sweep);
	for (size_t i = 0; i < mrail->rail_count; i++)
		weft_link_close(mrail->rails[i]);
	weft_conns_close(&mrail->conns);
}

static int open_rail(struct mrail *mrail)
{
	struct mrail_config *config = &mrail->config;
	struct weft_link shape = mrail->link;
	size_t index = mrail->rail_count;
	int ret;

	shape.ops = config->link;
	shape.lower = config->lower;
	shape.upper = &upper_ops;
	shape.parent = &mrail->link;
	ret = weft_link_open(&shape, &config->rails[index], &mrail->rails[index]);
	if (ret)
		return weft_refuse(&mrail->link.log, -ret, "cannot open rail %zu", index);
	mrail->rail_count++;
	return 0;
}

static const struct weft_link_memory_ops memory_ops = {
	.can_write = true,
	.expose = mrail_expose,
	.conceal = mrail_conceal,
	.copy = mrail_copy,
};

/* A message that is to be striped goes by rendezvous. Sends share a write only on one rail. */
static void follow_rules(struct mrail *mrail)
{
	const struct mrail_config *config = &mrail->config;
	const struct weft_link_memory_ops *rail_memory = mrail->rails[0]->ops->memory;
	size_t i = 0;

	mrail->ops = *mrail->link.ops;
	mrail->ops.resumes = weft_layer_has_sockaddrs(weft_ep_info(mrail->link.ep));
	for (; i < config->rule_count && config->rules[i].policy != MRAIL_STRIPING; i++)
		mrail->ops.gather &= config->rules[i].policy == MRAIL_FIXED;
	if (i < config->rule_count)
		mrail->ops.eager_max = weft_min(
			i ? weft_max(config->rules[i - 1].most, WEFT_SEND_MIN) : WEFT_SEND_MIN,
			EAGER_MAX);
	mrail->memory_ops = memory_ops;
	mrail->memory_ops.is_fragile = rail_memory && rail_memory->is_fragile;
	mrail->ops.memory = rail_memory ? &mrail->memory_ops : NULL;
	mrail->link.ops = &mrail->ops;
}

static int open_link(struct weft_link *link, union weft_addr *name)
{
	struct mrail *mrail = mrail_of(link);
	struct weft_query query = { .lower = link->lower };
	struct rlimit descriptors = { 0 };
	int ret = mrail_read_config(&query, &mrail->config);

	if (ret)
		return weft_refuse(&link->log, -ret, "%s", query.why);
	weft_conns_init(&mrail->conns, link);
	weft_list_init(&mrail->loose_lanes);
	weft_list_init(&mrail->losses);
	getrlimit(RLIMIT_NOFILE, &descriptors);
	mrail->overdue_max = weft_min(descriptors.rlim_max, MRAIL_PENDING_MAX) / OVERDUE_SHARE;
	mrail->sweep.fire = mrail_sweep;
	mrail->config.rails[0] = *name;
	while (!ret && mrail->rail_count < mrail->config.rail_count)
		ret = open_rail(mrail);
	if (ret) {
		close_link(link);
		return ret;
	}
	follow_rules(mrail);
	link->polled = true;
	link->patience = mrail->rails[0]->patience;
	*name = mrail->config.rails[0];
	return 0;
}

static uint64_t count_peers(struct mrail *mrail, size_t rail)
{
	uint64_t count = 0;

	weft_list_for_each(node, &mrail->conns.all)
		count += mrail_bundle_at(node)->base.state == WEFT_CONN_OPEN &&
			 mrail_has_rail(mrail_bundle_at(node), rail);
	return count;
}

static void statistics(struct weft_link *link, weft_stats_visit *visit, void *arg)
{
	static const char *const names[] = { "sent.bytes", "copied.bytes", "lost", "returned",
					     "peers" };
	struct mrail *mrail = mrail_of(link);
	char name[48];

	for (size_t i = 0; i < mrail->rail_count; i++) {
		uint64_t values[] = { mrail->sent[i], mrail->copied[i], mrail->lost[i],
				      mrail->returned[i], count_peers(mrail, i) };

		for (size_t k = 0; k < WEFT_ARRAY_SIZE(names); k++) {
			snprintf(name, sizeof(name), "rail%zu.%s", i, names[k]);
			visit(name, values[k], arg);
		}
	}
}

const struct weft_link_ops weft_mrail_link = {
	.abi = WEFT_LINK_ABI,
	.name = "mrail",
	.link_size = sizeof(struct mrail),
	.eager_max = EAGER_MAX,
	.piece_max = 262144,
	.gather = true,
	.resumes = true,
	.open = open_link,
	.close = close_link,
	.connect = mrail_connect,
	.disconnect = mrail_disconnect,
	.write = mrail_write,
	.polling = &(const struct weft_link_poll_ops){ .poll = poll_link, .arm = arm },
	.flushed = mrail_flushed,
	.names = mrail_names,
	.addresses = mrail_addresses,
	.statistics = statistics,
};
