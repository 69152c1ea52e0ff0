/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Choosing between two methods of copying, where only timing tells which is faster. A chooser keeps
 * to one method, and now and then makes a trial of the other. Trials become
 * rarer as they go on. A method is named by a bool, and false is used first.
 *
 * Context: the caller locks. Nothing here can fail.
 */
#ifndef WEFT_CHOOSER_H
#define WEFT_CHOOSER_H

#include <weft/base.h>

struct weft_chooser_policy {
	uint32_t interval;	/* Samples between trials. It doubles after each, up to 32 times. */
	uint32_t trial_samples; /* At least 2. Only the last two count. */
	/* A trial's cost is multiplied by handicaps[usual method] / 1000 before it is compared. */
	uint32_t handicaps[2];
	bool win_resets; /* A change of method takes the interval back to the first. */
};

/* Zero it to start, and set batch. */
struct weft_chooser {
	uint32_t batch;	 /* How many copies make one sample. 0 is as 1. */
	uint32_t copies; /* In the present sample, whose sums follow. */
	uint64_t len, time;
	bool method;	   /* The usual one. */
	uint32_t samples;  /* Since the last trial. */
	uint32_t backoff;  /* How often the interval has doubled. */
	uint32_t discards; /* Trials whose length was unlike that of the usual sample. */
	uint64_t last_cost, usual_cost; /* Nanoseconds for each KiB. */
	size_t usual_len;
};

/** weft_chooser_pick() - Return the method for the next copy. */
static inline bool weft_chooser_pick(const struct weft_chooser *chooser,
				     const struct weft_chooser_policy *policy)
{
	return chooser->method != (chooser->samples >= policy->interval << chooser->backoff);
}

/** weft_chooser_learn() - Take note that a copy of @len bytes by @method took @time nanoseconds. */
WEFT_API void weft_chooser_learn(struct weft_chooser *chooser,
				 const struct weft_chooser_policy *policy, bool method, size_t len,
				 uint64_t time);

/**
 * weft_chooser_skip() - For copies too short to time each: count one, unless a trial needs its
 * time.
 *
 * Return: whether it was counted. It is then to go by the usual method, untimed.
 */
static inline bool weft_chooser_skip(struct weft_chooser *chooser,
				     const struct weft_chooser_policy *policy)
{
	if (chooser->samples + 2 >= policy->interval << chooser->backoff)
		return false;
	chooser->samples++;
	chooser->last_cost = 0;
	return true;
}

#endif
