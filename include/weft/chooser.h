/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Choosing between two methods of copying, where only timing tells which is faster. A chooser keeps
 * to one method, and now and then makes a trial of the other. The first trial follows the third
 * copy. Later ones are so far apart that they cost about 1% of the time, but one comes at once when
 * the usual method's speed changes. A method is named by a bool. Copies that are not alike, in
 * length or otherwise, need a chooser each.
 *
 * Context: the caller locks. Nothing here can fail.
 */
#ifndef WEFT_CHOOSER_H
#define WEFT_CHOOSER_H

#include <weft/base.h>

/* The samples of a trial. The first may pay for moving the buffers between caches. */
#define WEFT_CHOOSER_TRIAL 3

struct weft_chooser_policy {
	/* A trial's cost is multiplied by handicaps[usual method] / 1000 before it is compared. */
	uint32_t handicaps[2];
};

/* Zero it to start, and set the method to begin with. */
struct weft_chooser {
	bool method;	    /* The usual one. */
	uint8_t trial_left; /* Samples. */
	uint16_t samples;   /* Of the usual method, since the last trial. */
	uint16_t interval;  /* A trial is due after so many samples, and WEFT_CHOOSER_TRIAL more. */
	uint16_t holdoff;   /* No early trial comes before so many samples. Each one raises it. */
	uint32_t last_cost, usual_cost, trial_cost; /* Nanoseconds for 16 KiB, or 0 if not known. */
};

/* The time that copies by one method took. */
struct weft_chooser_sample {
	bool method;
	bool is_steady; /* It is of so much that it counts as a whole trial. */
	size_t len;	/* Not 0. */
	uint64_t time;	/* Nanoseconds. */
};

/** weft_chooser_pick() - Return the method for the next copy. */
static inline bool weft_chooser_pick(const struct weft_chooser *chooser)
{
	return chooser->method != (chooser->trial_left > 0);
}

/** weft_chooser_learn() - Take note of a sample. One of a method that is not picked is dropped. */
WEFT_API void weft_chooser_learn(struct weft_chooser *chooser,
				 const struct weft_chooser_policy *policy,
				 struct weft_chooser_sample sample);

/**
 * weft_chooser_skip() - For copies too short to time each: count one, unless a trial needs its
 * time.
 *
 * Return: whether it was counted. It is then to go by the usual method, untimed.
 */
static inline bool weft_chooser_skip(struct weft_chooser *chooser)
{
	if (chooser->samples > chooser->interval)
		return false;
	chooser->samples++;
	chooser->last_cost = 0;
	return true;
}

#endif
