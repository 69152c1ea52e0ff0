/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Whether a lone long message is copied across, or relayed through the bulk area. One copy is best
 * for a buffer that has not changed. One that was just written, between cores that share no cache,
 * goes more than twice as fast by relay. Only timing tells which it is, so the receiver tries the
 * other way now and then.
 */
#include "prov/shm/shm.h"

/* The first of a trial pays for moving the buffers between the caches, and is not counted. */
#define TRIAL_COPIES 3
#define INTERVAL_MIN 8
#define INTERVAL_MAX 256

/* The copies from one trial to the next. */
static uint32_t interval_of(const struct shm_chooser *chooser)
{
	return (uint32_t)INTERVAL_MIN << chooser->defeats;
}

bool shm_choose_relay(const struct shm_chooser *chooser)
{
	return chooser->relays != (chooser->copies >= interval_of(chooser));
}

void shm_chooser_learn(struct shm_chooser *chooser, size_t len, uint64_t time)
{
	uint64_t cost = time * 1024 / len, least = weft_min(cost, chooser->last_cost);
	uint32_t interval = interval_of(chooser);

	chooser->last_cost = cost;
	if (++chooser->copies == interval) {
		chooser->usual_cost = least;
		chooser->usual_len = len;
	}
	if (chooser->copies < interval + TRIAL_COPIES)
		return;
	chooser->copies = 0;
	/* Short messages cost more for each byte, so only like ones are compared. */
	if (len <= 2 * chooser->usual_len && chooser->usual_len <= 2 * len &&
	    least + least / 8 < chooser->usual_cost) {
		chooser->relays = !chooser->relays;
		chooser->defeats = 0;
	} else {
		chooser->defeats += interval < INTERVAL_MAX;
	}
}
