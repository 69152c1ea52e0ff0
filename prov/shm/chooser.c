/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Whether long messages are copied across, or relayed through the bulk area. The kernel's one copy
 * has a cost for each call and each page. The relay's two copies run side by side, and are quicker
 * between cores that share a cache, or for data that was just written. Only timing tells which it
 * is, so the receiver tries the other way now and then.
 */
#include "prov/shm/shm.h"

/* The first of a trial pays for moving the buffers between the caches, and is not counted. */
#define TRIAL_SAMPLES 3
#define SAMPLE_BYTES_MAX (4 << 20)
#define INTERVAL_MIN 8
#define DEFEATS_MAX 5

/* The samples from one trial to the next. */
static uint32_t interval_of(const struct shm_chooser *chooser)
{
	return (uint32_t)INTERVAL_MIN << chooser->defeats;
}

bool shm_choose_relay(const struct shm_chooser *chooser)
{
	return chooser->relays != (chooser->samples >= interval_of(chooser));
}

static bool is_far_worse(uint64_t cost, const struct shm_chooser *chooser)
{
	return cost > chooser->usual_cost * 3 / 2;
}

static void take_sample(struct shm_chooser *chooser, size_t len, uint64_t time)
{
	uint64_t cost = time * 1024 / len, least = weft_min(cost, chooser->last_cost);
	uint32_t interval = interval_of(chooser);
	/* Short messages cost more for each byte, so only like ones are compared. */
	bool is_alike = len <= 2 * chooser->usual_len && chooser->usual_len <= 2 * len;

	chooser->last_cost = cost;
	/* The processes may have been moved, which is reason for a trial at once. */
	if (++chooser->samples < interval && is_alike && is_far_worse(least, chooser))
		chooser->samples = interval;
	if (chooser->samples == interval) {
		chooser->usual_cost = least;
		chooser->usual_len = len;
	}
	if (chooser->samples < interval + TRIAL_SAMPLES)
		return;
	chooser->samples = 0;
	if (is_alike && least + least / 8 < chooser->usual_cost) {
		chooser->relays = !chooser->relays;
		chooser->usual_cost = least;
		chooser->defeats = 0;
	} else {
		chooser->defeats += is_alike && is_far_worse(least, chooser) ? 2 : 1;
		chooser->defeats = (uint32_t)weft_min(chooser->defeats, DEFEATS_MAX);
	}
}

void shm_chooser_learn(struct shm_chooser *chooser, bool relayed, size_t len, uint64_t time)
{
	/* It may have begun before the way was changed. */
	if (relayed != shm_choose_relay(chooser))
		return;
	chooser->len += len;
	chooser->time += time;
	if (++chooser->copies < chooser->batch && chooser->len < SAMPLE_BYTES_MAX)
		return;
	take_sample(chooser, chooser->len / chooser->copies, chooser->time / chooser->copies);
	chooser->len = chooser->time = chooser->copies = 0;
}
