/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The life of bundles and lanes. The caller greets on the first rail, learns the other addresses,
 * and joins a lane on each. Only then does the acceptor hand the bundle to its engine, so nothing
 * but the engine's hello travels before all the lanes are there.
 */
#include <stdlib.h>

#include "prov/mrail/mrail.h"

/* After one lane has failed, the others may still bring input for this long. */
#define STRAGGLE (400 * WEFT_MSEC)

static struct mrail_lane *lane_new(struct weft_channel *channel, size_t rail)
{
	struct mrail_lane *lane = calloc(1, sizeof(*lane));

	if (!lane)
		return NULL;
	lane->channel = channel;
	lane->rail = rail;
	lane->since = weft_now();
	weft_list_init(&lane->stray);
	weft_list_init(&lane->early);
	channel->owner = lane;
	return lane;
}

static void lane_free(struct mrail_lane *lane)
{
	mrail_ops_of(lane)->disconnect(lane->channel);
	weft_list_for_each(node, &lane->early)
		free(weft_container_of(node, struct mrail_early, node));
	weft_list_remove(&lane->stray);
	free(lane);
}

static void join(struct mrail_bundle *bundle, struct mrail_lane *lane)
{
	weft_list_remove(&lane->stray);
	lane->bundle = bundle;
	bundle->lanes[lane->rail] = lane;
	bundle->lane_count++;
	mrail_schedule(bundle);
}

static void greet(struct mrail_lane *lane, uint64_t token)
{
	struct mrail *mrail = lane->channel->link->carrier_state;
	struct mrail_greeting greeting = {
		MRAIL_MAGIC, MRAIL_VERSION, (uint16_t)mrail->rail_count, token, { { { 0 } } }
	};

	memcpy(greeting.names, mrail->plan.rails, sizeof(greeting.names));
	memcpy(lane->out, &greeting, sizeof(greeting));
	lane->out_len = sizeof(greeting);
}

static struct mrail_bundle *bundle_new(struct mrail *mrail, enum mrail_state state)
{
	struct mrail_bundle *bundle = calloc(1, sizeof(*bundle));

	if (!bundle)
		return NULL;
	bundle->channel.link = &mrail->link;
	bundle->state = state;
	bundle->since = weft_now();
	weft_list_init(&bundle->due);
	weft_list_init(&bundle->jobs);
	weft_list_init(&bundle->chunks);
	weft_list_append(&mrail->bundles, &bundle->all);
	return bundle;
}

void mrail_disconnect(struct weft_channel *channel)
{
	struct mrail_bundle *bundle = mrail_bundle_of(channel);

	if (bundle->state == MRAIL_OPEN)
		mrail_say_closing(bundle);
	for (size_t i = 0; i < MRAIL_RAILS_MAX; i++)
		if (bundle->lanes[i])
			lane_free(bundle->lanes[i]);
	mrail_free_copies(bundle);
	weft_tokens_remove(&mrail_of(channel->link)->tokens, bundle->token);
	weft_list_remove(&bundle->due);
	weft_list_remove(&bundle->all);
	free(bundle);
}

static int dial(struct mrail_bundle *bundle, size_t rail, const union weft_addr *addr,
		uint64_t token)
{
	struct weft_link *link = mrail_of(bundle->channel.link)->rails[rail];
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
	lane->greeted = rail;
	greet(lane, token);
	join(bundle, lane);
	return 0;
}

int mrail_connect(struct weft_link *link, const union weft_addr *addr,
		  struct weft_channel **channel)
{
	struct mrail_bundle *bundle = bundle_new(mrail_of(link), MRAIL_CALLING);
	int ret = bundle ? dial(bundle, 0, addr, 0) : -FI_ENOMEM;

	if (!ret) {
		bundle->owned = true;
		*channel = &bundle->channel;
	} else if (bundle) {
		mrail_disconnect(&bundle->channel);
	}
	return ret;
}

int mrail_on_accept(struct weft_channel *channel)
{
	struct mrail *mrail = channel->link->carrier_state;
	struct mrail_lane *lane;
	size_t rail = 0;

	while (mrail->rails[rail] != channel->link)
		rail++;
	lane = lane_new(channel, rail);
	if (!lane)
		return -FI_ENOMEM;
	weft_list_append(&mrail->strays, &lane->stray);
	mrail_start_sweep(mrail);
	return 0;
}

void mrail_fail(struct mrail_bundle *bundle, int err, const char *why)
{
	if (bundle->state > MRAIL_OPEN)
		return;
	bundle->since = bundle->state == MRAIL_OPEN ? weft_now() : 0;
	bundle->state = MRAIL_ENDING;
	bundle->error = err;
	bundle->channel.why = why;
	mrail_schedule(bundle);
	mrail_start_sweep(mrail_of(bundle->channel.link));
}

void mrail_on_down(struct weft_channel *channel, int err)
{
	struct mrail *mrail = channel->link->carrier_state;
	struct mrail_lane *lane = channel->owner;

	lane->down = true;
	if (!lane->bundle) {
		mrail->strays_due = true;
		return;
	}
	mrail_fail(lane->bundle, -err, channel->why);
	mrail_schedule(lane->bundle);
}

/* Return NULL, or what is wrong with the peer. */
static const char *judge(const struct mrail *mrail, const struct mrail_greeting *greeting)
{
	if (greeting->magic != MRAIL_MAGIC || greeting->version != MRAIL_VERSION)
		return "it is not ofi_mrail, or has another version of its protocol";
	return greeting->rail_count == mrail->rail_count ?
		       NULL :
		       "it has another number of rails (FI_OFI_MRAIL_ADDR)";
}

/* A caller that differs is greeted all the same, so that it learns why, and hangs up. */
static void on_caller(struct mrail *mrail, struct mrail_lane *lane)
{
	struct mrail_bundle *bundle = NULL;

	if (lane->in.greeting.magic == MRAIL_MAGIC && !lane->rail) {
		bundle = bundle_new(mrail, MRAIL_GATHERING);
		if (bundle && !judge(mrail, &lane->in.greeting))
			bundle->token = weft_tokens_add(&mrail->tokens, bundle);
		if (bundle)
			greet(lane, bundle->token);
	} else if (!judge(mrail, &lane->in.greeting)) {
		bundle = weft_tokens_find(&mrail->tokens, lane->in.greeting.token);
	}
	if (bundle && bundle->state == MRAIL_GATHERING && !bundle->lanes[lane->rail])
		join(bundle, lane);
	else
		mrail_on_down(lane->channel, -EPROTO);
}

void mrail_on_greeting(struct mrail_lane *lane)
{
	struct mrail *mrail = lane->channel->link->carrier_state;
	const char *fault = judge(mrail, &lane->in.greeting);

	if (!lane->bundle) {
		on_caller(mrail, lane);
	} else if (fault) {
		mrail_fail(lane->bundle, EPROTONOSUPPORT, fault);
	} else {
		lane->bundle->answer = lane->in.greeting;
		mrail_schedule(lane->bundle);
	}
}

static void dial_the_rest(struct mrail_bundle *bundle)
{
	for (size_t i = 1; i < mrail_of(bundle->channel.link)->rail_count; i++) {
		int ret = dial(bundle, i, &bundle->answer.names[i], bundle->answer.token);

		if (ret) {
			mrail_fail(bundle, -ret, "one of its rails cannot be reached");
			return;
		}
	}
	bundle->state = MRAIL_OPEN;
}

/* A peer that has gone ends all the lanes. If only some have ended, the rail is to blame. */
static void end_if_quiet(struct mrail_bundle *bundle)
{
#define BLAME(rail) "the connection on rail " #rail " (from 0) has failed"
	static const char *const blames[MRAIL_RAILS_MAX] = {
		BLAME(0), BLAME(1), BLAME(2), BLAME(3), BLAME(4), BLAME(5), BLAME(6), BLAME(7)
	};
	size_t down = 0, first = 0;

	for (size_t i = MRAIL_RAILS_MAX; i--;) {
		if (bundle->lanes[i] && bundle->lanes[i]->down) {
			down++;
			first = i;
		}
	}
	if (down < bundle->lane_count &&
	    weft_now() <
		    bundle->since + (bundle->closing ? bundle->channel.link->timeout : STRAGGLE))
		return;
	if (down && down < bundle->lane_count && !bundle->channel.why)
		bundle->channel.why = blames[first];
	bundle->state = MRAIL_DOWN;
	weft_channel_down(&bundle->channel, -bundle->error);
}

void mrail_serve(struct mrail_bundle *bundle)
{
	struct mrail *mrail = mrail_of(bundle->channel.link);

	if (bundle->state == MRAIL_CALLING && bundle->answer.magic)
		dial_the_rest(bundle);
	if (bundle->state == MRAIL_GATHERING && bundle->token &&
	    bundle->lane_count == mrail->rail_count) {
		bundle->owned = !weft_channel_accept(&bundle->channel);
		bundle->state = bundle->owned ? MRAIL_OPEN : MRAIL_ENDING;
	}
	if (bundle->state == MRAIL_ENDING && !bundle->owned) {
		mrail_disconnect(&bundle->channel);
		return;
	}
	if (bundle->state == MRAIL_DOWN)
		return;
	mrail_serve_stream(bundle);
	if (bundle->state == MRAIL_OPEN)
		mrail_serve_copies(bundle);
	if (bundle->state == MRAIL_ENDING)
		end_if_quiet(bundle);
}

void mrail_drop_callers(struct mrail *mrail, bool all)
{
	uint64_t now = weft_now(), timeout = mrail->link.timeout;

	mrail->strays_due = false;
	weft_list_for_each(node, &mrail->strays) {
		struct mrail_lane *lane = weft_container_of(node, struct mrail_lane, stray);

		if (all || lane->down || now - lane->since > timeout)
			lane_free(lane);
	}
	weft_list_for_each(node, &mrail->bundles) {
		struct mrail_bundle *bundle = weft_container_of(node, struct mrail_bundle, all);

		if (!bundle->owned && (all || now - bundle->since > timeout))
			mrail_disconnect(&bundle->channel);
	}
}
