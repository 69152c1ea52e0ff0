/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Lanes that are silent or missing. A peer that is stopped, or computes, looks the same as a dead
 * rail. So time counts against a rail only while the peer answers on another.
 */
#include "prov/mrail/mrail.h"

#define SILENT_SWEEPS 20
#define TRY_INTERVAL WEFT_SEC
/* A try has failed once it is this old, and the peer has been heard at so many sweeps since. */
#define TRY_TIME (4 * WEFT_SEC)
#define TRY_SWEEPS 8

static bool is_silent(const struct mrail_lane *lane)
{
	return lane->channel->silent_since;
}

/* A rail asks its peer only while it is needed. When data is stuck on one, the others must ask. */
bool mrail_is_needed(struct weft_channel *channel)
{
	const struct mrail_lane *lane = channel->owner;
	struct mrail_bundle *bundle = lane->bundle;

	for (size_t i = 0; bundle && i < bundle->lane_count; i++)
		if (is_silent(bundle->lanes[i]) &&
		    bundle->lanes[i]->channel->settled != bundle->lanes[i]->channel->taken)
			return true;
	return bundle && weft_channel_is_needed(&bundle->base.channel);
}

uint64_t mrail_silent_since(const struct mrail_bundle *bundle)
{
	uint64_t since = 0;

	for (size_t i = 0; i < bundle->lane_count; i++) {
		if (!is_silent(bundle->lanes[i]))
			return 0;
		since = weft_max(since, bundle->lanes[i]->channel->silent_since);
	}
	return since;
}

/* If every lane is silent, the engine may still find the peer on a rail that the bundle lacks. */
static void check_silence(struct mrail_bundle *bundle)
{
	struct weft_channel *channel = &bundle->base.channel;
	uint64_t since = mrail_silent_since(bundle);

	for (size_t i = 0; i < bundle->lane_count; i++) {
		struct mrail_lane *lane = bundle->lanes[i];

		lane->silent_sweeps =
			is_silent(lane) && !since ? lane->silent_sweeps + bundle->is_swept : 0;
		if (lane->silent_sweeps >= SILENT_SWEEPS)
			mrail_on_down(lane->channel, -FI_ETIMEDOUT);
		else if (is_silent(lane))
			mrail_await_sweep(bundle);
	}
	since = bundle->lane_count < mrail_of_bundle(bundle)->rail_count ? since : 0;
	if (since != channel->silent_since) {
		channel->silent_since = since;
		weft_channel_ready(channel);
	}
}

void mrail_try_missing(struct mrail_bundle *bundle)
{
	for (size_t i = 0; bundle->answer.id && i < mrail_of_bundle(bundle)->rail_count; i++)
		if (!bundle->by_rail[i])
			mrail_lane_connect(bundle, i, &bundle->answer.names[i]);
	bundle->tried_at = weft_now();
}

/* A try that hangs is replaced, since its rail's own repeats soon come very seldom. */
static void check_missing(struct mrail_bundle *bundle)
{
	uint64_t now = weft_now();

	bundle->was_heard = false;
	if (++bundle->heard_sweeps >= TRY_SWEEPS && now - bundle->judged_at >= TRY_TIME) {
		for (size_t i = 0; i < mrail_of_bundle(bundle)->rail_count; i++) {
			if (mrail_has_rail(bundle, i))
				continue;
			mrail_note_loss(bundle, i);
			if (bundle->by_rail[i] && bundle->answer.id)
				mrail_lane_drop(bundle->by_rail[i]);
		}
		bundle->heard_sweeps = 0;
		bundle->judged_at = now;
	}
	if (now - bundle->tried_at >= TRY_INTERVAL)
		mrail_try_missing(bundle);
}

void mrail_check_health(struct mrail_bundle *bundle)
{
	if (bundle->is_swept && bundle->was_heard)
		check_missing(bundle);
	check_silence(bundle);
}
