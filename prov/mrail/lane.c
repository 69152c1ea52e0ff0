/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The life of lanes, and the sweep that times them. A lane is loose while it has no bundle. An
 * initiator may be computing, and take any time to greet, so loose lanes are limited only in
 * number.
 */
#include <stdlib.h>

#include "prov/mrail/mrail.h"

static void start_sweep(struct mrail *mrail)
{
	if (!mrail->sweep.due)
		weft_timer_start(mrail->link.loop, &mrail->sweep, MRAIL_SWEEP);
}

void mrail_await_sweep(struct mrail_bundle *bundle)
{
	bundle->awaits_sweep = true;
	start_sweep(mrail_of_bundle(bundle));
}

void mrail_sweep(struct weft_timer *timer)
{
	struct mrail *mrail = weft_container_of(timer, struct mrail, sweep);

	mrail->own_time += MRAIL_SWEEP;
	mrail->pruning_due = true;
	weft_list_for_each(node, &mrail->conns.all) {
		struct mrail_bundle *bundle = mrail_bundle_at(node);

		if (!bundle->awaits_sweep)
			continue;
		bundle->awaits_sweep = false;
		bundle->is_swept = true;
		weft_conn_schedule(&bundle->base);
	}
	if (mrail->loose_count > mrail->overdue_max)
		start_sweep(mrail);
}

static struct mrail_lane *lane_new(struct weft_channel *channel, size_t rail)
{
	struct mrail_lane *lane = calloc(1, sizeof(*lane));

	if (!lane)
		return NULL;
	lane->channel = channel;
	lane->rail = rail;
	weft_list_init(&lane->loose);
	weft_list_init(&lane->early);
	channel->owner = lane;
	return lane;
}

static void list_loose(struct mrail_lane *lane)
{
	struct mrail *mrail = mrail_of_lane(lane);

	weft_list_append(&mrail->loose_lanes, &lane->loose);
	lane->came_at = mrail->own_time;
	mrail->pruning_due |= ++mrail->loose_count > MRAIL_PENDING_MAX;
	if (mrail->loose_count > mrail->overdue_max)
		start_sweep(mrail);
}

static void unlist_loose(struct mrail_lane *lane)
{
	mrail_of_lane(lane)->loose_count -= !weft_list_empty(&lane->loose);
	weft_list_remove(&lane->loose);
}

void mrail_lane_free(struct mrail_lane *lane)
{
	unlist_loose(lane);
	mrail_ops_of(lane)->disconnect(lane->channel);
	weft_list_for_each(node, &lane->early)
		free(weft_container_of(node, struct mrail_early, node));
	free(lane);
}

static void greet(struct mrail_lane *lane, struct mrail_bundle *bundle, uint64_t id)
{
	struct mrail *mrail = mrail_of_bundle(bundle);
	struct mrail_greeting greeting = {
		MRAIL_MAGIC, MRAIL_VERSION, (uint16_t)mrail->rail_count, id, { { { 0 } } }
	};

	memcpy(greeting.names, mrail->config.rails, sizeof(greeting.names));
	memcpy(lane->out, &greeting, sizeof(greeting));
	lane->out_len = sizeof(greeting);
	lane->bundle = bundle;
	bundle->by_rail[lane->rail] = lane;
	weft_conn_schedule(&bundle->base);
}

int mrail_lane_connect(struct mrail_bundle *bundle, size_t rail, const union weft_addr *addr)
{
	struct weft_link *link = mrail_of_bundle(bundle)->rails[rail];
	struct weft_channel *channel;
	struct mrail_lane *lane;
	int ret = link->ops->connect(link, addr, &channel);

	if (ret)
		return ret;
	lane = lane_new(channel, rail);
	if (!lane) {
		link->ops->disconnect(channel);
		return -FI_ENOMEM;
	}
	greet(lane, bundle, bundle->answer.id);
	return 0;
}

void mrail_lane_answer(struct mrail_lane *lane, struct mrail_bundle *bundle)
{
	unlist_loose(lane);
	greet(lane, bundle, bundle->base.id);
}

void mrail_lane_join(struct mrail_lane *lane)
{
	lane->has_joined = true;
	lane->bundle->lanes[lane->bundle->lane_count++] = lane;
	weft_conn_schedule(&lane->bundle->base);
}

void mrail_lane_drop(struct mrail_lane *lane)
{
	if (lane->bundle) {
		lane->bundle->by_rail[lane->rail] = NULL;
		weft_conn_schedule(&lane->bundle->base);
		lane->bundle = NULL;
		list_loose(lane);
	}
	lane->error = FI_ECONNABORTED;
	mrail_of_lane(lane)->pruning_due = true;
}

int mrail_on_accept(struct weft_channel *channel)
{
	struct mrail *mrail = mrail_of(channel->link->parent);
	struct mrail_lane *lane;
	size_t rail = 0;

	while (mrail->rails[rail] != channel->link)
		rail++;
	lane = lane_new(channel, rail);
	if (!lane)
		return -FI_ENOMEM;
	list_loose(lane);
	return 0;
}

/* A peer that has found a rail silent resets the other lanes, so any other error says more. */
void mrail_on_down(struct weft_channel *channel, int err)
{
	struct mrail_lane *lane = channel->owner;
	struct mrail_bundle *bundle = lane->bundle;

	if (!lane->has_joined) {
		mrail_lane_drop(lane);
		return;
	}
	lane->error = -err;
	if (bundle->base.state <= WEFT_CONN_OPEN ||
	    (bundle->base.error == FI_ECONNRESET && err != -FI_ECONNRESET &&
	     err != -FI_ECONNREFUSED)) {
		weft_conn_fail(&bundle->base, -err, NULL);
		bundle->base.error = -err;
		bundle->base.channel.why = channel->why;
		bundle->failed_rail = lane->rail;
	}
	weft_conn_schedule(&bundle->base);
}

/* A real initiator that is dropped connects again. */
void mrail_prune_loose(struct mrail *mrail, bool all)
{
	mrail->pruning_due = false;
	weft_list_for_each(node, &mrail->loose_lanes) {
		struct mrail_lane *lane = weft_container_of(node, struct mrail_lane, loose);

		if (all || lane->error || mrail->loose_count > MRAIL_PENDING_MAX ||
		    (mrail->loose_count > mrail->overdue_max &&
		     mrail->own_time - lane->came_at > mrail->link.timeout))
			mrail_lane_free(lane);
	}
}
