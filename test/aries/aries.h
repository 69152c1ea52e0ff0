/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a test can ask of the Aries model beyond uGNI. It is all about the calling process.
 * docs/aries-model.md numbers the rules, and lists the settings.
 */
#ifndef ARIES_H
#define ARIES_H

#include <stdbool.h>
#include <stdint.h>

#define ARIES_RULES 14
#define ARIES_FAULTS_MAX 4
#define ARIES_STRICT_STATUS 86 /* Of a process that breaks a rule under ARIES_STRICT. */

enum aries_engine { ARIES_FMA, ARIES_BTE, ARIES_AMO, ARIES_SMSG, ARIES_ENGINES };

enum aries_mishap {
	ARIES_DELAY, /* Nothing but the delay. */
	ARIES_REFUSE,
	ARIES_FAIL_BEFORE, /* The transfer has no effect, */
	ARIES_FAIL_DURING, /* part of it, */
	ARIES_FAIL_AFTER,  /* or all of it. A failed GET leaves garbage in any case. */
};

/* It spares the next @skip posts to an engine, and then strikes @count. */
struct aries_fault {
	enum aries_engine engine;
	enum aries_mishap mishap;
	unsigned int skip, count;
	bool recoverable;
	unsigned int delay; /* Steps of the NIC. A post takes a few dozen at most without it. */
};

struct aries_counters {
	/* These count only what is in focus. A chain is one post. */
	uint64_t posts[ARIES_ENGINES], refusals;
	uint64_t ends;	/* The events that posts have raised. */
	uint64_t links; /* The elements of chains, behind their heads. */

	uint64_t registrations, overruns;
	uint64_t live_regions, live_posts, live_objects;
	uint64_t violations[ARIES_RULES + 1];
};

struct aries_control {
	void (*read)(struct aries_counters *counters);
	/* Zero the counters of posts, drop the faults, and from now on count and strike only the
	 * posts whose remote address lies in this range. At first that is all of memory. */
	void (*focus)(uint64_t start, uint64_t len);
	/* Return false if there are ARIES_FAULTS_MAX already. */
	bool (*inject)(struct aries_fault fault);
};

__attribute__((visibility("default"))) extern const struct aries_control aries_control;

#endif
