/* SPDX-License-Identifier: BSD-2-Clause */
/* Disturbances only add time, so of several samples the least counts. */
#include <weft/chooser.h>

#define COST_BYTES 16384
#define COST_MAX (UINT32_MAX / 4)
#define INTERVAL_MIN (64 * WEFT_CHOOSER_TRIAL) /* Between trials of a method that is as fast. */
#define INTERVAL_MAX 1024

static void raise_holdoff(struct weft_chooser *chooser)
{
	chooser->holdoff = (uint16_t)weft_min(2U * chooser->holdoff + 8, INTERVAL_MAX);
}

/* A win may be chance, so the next trial comes early. */
static void end_trial(struct weft_chooser *chooser, const struct weft_chooser_policy *policy)
{
	uint64_t usual = chooser->usual_cost, trial = chooser->trial_cost;

	chooser->samples = 0;
	chooser->last_cost = 0;
	if (trial * policy->handicaps[chooser->method] / 1000 >= usual) {
		chooser->interval = (uint16_t)weft_min(
			INTERVAL_MIN * weft_max(trial, usual) / usual, INTERVAL_MAX);
		return;
	}
	chooser->method = !chooser->method;
	chooser->usual_cost = chooser->trial_cost;
	chooser->interval = chooser->holdoff;
	raise_holdoff(chooser);
}

/* The processes may have been moved to other cores, or the application has begun another phase. */
static bool has_changed(const struct weft_chooser *chooser, uint32_t cost)
{
	uint32_t usual = chooser->usual_cost, last = chooser->last_cost;

	return usual && last && chooser->samples >= chooser->holdoff &&
	       (2 * weft_min(cost, last) > 3 * usual || 3 * weft_max(cost, last) < 2 * usual);
}

static void learn_usual(struct weft_chooser *chooser, uint32_t cost)
{
	uint32_t due = chooser->interval + WEFT_CHOOSER_TRIAL, last = chooser->last_cost;
	bool is_early = chooser->samples < due && has_changed(chooser, cost);

	chooser->last_cost = cost;
	if (chooser->samples < due && !is_early)
		return;
	if (is_early)
		raise_holdoff(chooser);
	else if (chooser->interval >= INTERVAL_MIN)
		chooser->holdoff = 0;
	chooser->samples = (uint16_t)due;
	chooser->usual_cost = last ? (uint32_t)weft_min(cost, last) : cost;
	chooser->trial_cost = COST_MAX;
	chooser->trial_left = WEFT_CHOOSER_TRIAL;
}

void weft_chooser_learn(struct weft_chooser *chooser, const struct weft_chooser_policy *policy,
			struct weft_chooser_sample sample)
{
	uint32_t cost = (uint32_t)weft_min(sample.time * COST_BYTES / sample.len + 1, COST_MAX);
	uint8_t weight = sample.is_steady ? WEFT_CHOOSER_TRIAL : 1;

	if (sample.method != weft_chooser_pick(chooser)) /* The copy began before a change. */
		return;
	if (!chooser->trial_left) {
		chooser->samples += weight;
		learn_usual(chooser, cost);
		return;
	}
	chooser->trial_cost = (uint32_t)weft_min(cost, chooser->trial_cost);
	chooser->trial_left -= (uint8_t)weft_min(weight, chooser->trial_left);
	if (!chooser->trial_left)
		end_trial(chooser, policy);
}
