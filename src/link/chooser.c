/* SPDX-License-Identifier: BSD-2-Clause */
#include <weft/chooser.h>

#define SAMPLE_BYTES_MAX (4 << 20)
#define BACKOFF_MAX 5

static void take_sample(struct weft_chooser *chooser, const struct weft_chooser_policy *policy,
			size_t len, uint64_t time)
{
	/* The lesser of two costs is judged, so that one disturbed sample changes nothing. */
	uint64_t cost = time * 1024 / len, least = weft_min(cost, chooser->last_cost);
	uint32_t interval = policy->interval << chooser->backoff;
	/* Short copies cost more for each byte, so only those of like lengths are compared. */
	bool is_alike = len <= 2 * chooser->usual_len && chooser->usual_len <= 2 * len;
	bool is_far_worse = is_alike && least > chooser->usual_cost * 3 / 2;

	chooser->last_cost = cost;
	/* The processes may have been moved to other cores, which is reason for a trial at once. */
	if (++chooser->samples < interval && is_far_worse)
		chooser->samples = interval;
	if (chooser->samples == interval) {
		chooser->usual_cost = least;
		chooser->usual_len = len;
	}
	if (chooser->samples < interval + policy->trial_samples)
		return;
	/* A repeating pattern of lengths must not meet every trial in the same, useless phase. */
	chooser->samples = is_alike ? 0 : ++chooser->discards % 2;
	chooser->backoff = (uint32_t)weft_min(chooser->backoff + 1 + is_far_worse, BACKOFF_MAX);
	if (!is_alike || least * policy->handicaps[chooser->method] / 1000 >= chooser->usual_cost)
		return;
	chooser->method = !chooser->method;
	chooser->usual_cost = least;
	if (policy->win_resets)
		chooser->backoff = 0;
}

void weft_chooser_learn(struct weft_chooser *chooser, const struct weft_chooser_policy *policy,
			bool method, size_t len, uint64_t time)
{
	if (method != weft_chooser_pick(chooser, policy)) /* The copy began before a change. */
		return;
	chooser->len += len;
	chooser->time += time;
	if (++chooser->copies < chooser->batch && chooser->len < SAMPLE_BYTES_MAX)
		return;
	take_sample(chooser, policy, chooser->len / chooser->copies,
		    chooser->time / chooser->copies);
	chooser->len = chooser->time = chooser->copies = 0;
}
