/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads of every alignment and length, under each thing that can befall their descriptors. */
#include <stdio.h>

#include "test/aries/cases/cases.h"

#define OFFSETS 8
#define GUARD 16
#define UNTOUCHED 0x5a
#define LONGEST (MIB + 1)
#define LATE 100 /* Steps of the NIC, which put one half's event after the other's. */
#define ALWAYS 1000

/* Reads of two descriptors are called pairs. What a story says of one kind holds for no other. */
struct ending {
	unsigned int fma, bte; /* The posts that the NIC takes. */
	int err;
};

struct story {
	struct aries_fault faults[2];
	struct ending by_fma, by_bte, pair;
};

enum {
	CALM,
	NO_REMOTE_READ,
	BTE_REFUSED,
	FMA_REFUSED,
	FMA_ALWAYS_REFUSED,
	BTE_FAILS_FIRST,
	BTE_FAILS_LAST,
	FMA_FAILS_FIRST,
	FMA_FAILS_LAST,
	BOTH_FAIL_TO_THE_LIMIT,
	BTE_IS_LOST,
	FMA_IS_LOST,
	INJECTED_TO_THE_LIMIT,
};

#define FAILS(engine, when, times, ...)                                  \
	{                                                                \
		engine, ARIES_FAIL_##when, .count = (times), __VA_ARGS__ \
	}
#define IS_LATE(engine)                                             \
	{                                                           \
		engine, ARIES_DELAY, .count = ALWAYS, .delay = LATE \
	}

static const struct story stories[] = {
	[CALM] = { { { 0 } }, { 1, 0, 0 }, { 0, 1, 0 }, { 1, 1, 0 } },
	[NO_REMOTE_READ] = { { { 0 } },
			     { 0, 0, FI_EOPNOTSUPP },
			     { 0, 0, FI_EOPNOTSUPP },
			     { 0, 0, FI_EOPNOTSUPP } },
	[BTE_REFUSED] = { { { ARIES_BTE, ARIES_REFUSE, .count = 2 * ATTEMPTS } },
			  { 1, 0, 0 },
			  { 0, 1, 0 },
			  { 1, 1, 0 } },
	[FMA_REFUSED] = { { { ARIES_FMA, ARIES_REFUSE, .count = ATTEMPTS - 1 } },
			  { 1, 0, 0 },
			  { 0, 1, 0 },
			  { 1, ATTEMPTS, 0 } },
	[FMA_ALWAYS_REFUSED] = { { { ARIES_FMA, ARIES_REFUSE, .count = ATTEMPTS } },
				 { 1, 0, 0 },
				 { 0, 1, 0 },
				 { 0, ATTEMPTS, FI_ECANCELED } },
	[BTE_FAILS_FIRST] = { { FAILS(ARIES_BTE, BEFORE, 1, .recoverable = true),
				IS_LATE(ARIES_FMA) },
			      { 1, 0, 0 },
			      { 0, 2, 0 },
			      { 2, 2, 0 } },
	[BTE_FAILS_LAST] = { { FAILS(ARIES_BTE, DURING, ATTEMPTS - 1, .recoverable = true,
				     .delay = LATE) },
			     { 1, 0, 0 },
			     { 0, ATTEMPTS, 0 },
			     { ATTEMPTS, ATTEMPTS, 0 } },
	[FMA_FAILS_FIRST] = { { FAILS(ARIES_FMA, AFTER, 1, .recoverable = true),
				IS_LATE(ARIES_BTE) },
			      { 2, 0, 0 },
			      { 0, 1, 0 },
			      { 2, 2, 0 } },
	[FMA_FAILS_LAST] = { { FAILS(ARIES_FMA, DURING, ATTEMPTS - 1, .recoverable = true,
				     .delay = LATE) },
			     { ATTEMPTS, 0, 0 },
			     { 0, 1, 0 },
			     { ATTEMPTS, ATTEMPTS, 0 } },
	[BOTH_FAIL_TO_THE_LIMIT] = { { FAILS(ARIES_FMA, AFTER, ATTEMPTS, .recoverable = true),
				       FAILS(ARIES_BTE, BEFORE, ATTEMPTS, .recoverable = true) },
				     { ATTEMPTS, 0, FI_ECANCELED },
				     { 0, ATTEMPTS, FI_ECANCELED },
				     { ATTEMPTS, ATTEMPTS, FI_ECANCELED } },
	/* A recoverable failure of the other half, before or after, must not hide it. */
	[BTE_IS_LOST] = { { FAILS(ARIES_BTE, DURING, 1, .recoverable = false),
			    FAILS(ARIES_FMA, BEFORE, 1, .recoverable = true, .delay = LATE) },
			  { 2, 0, 0 },
			  { 0, 1, FI_ECANCELED },
			  { 1, 1, FI_ECANCELED } },
	[FMA_IS_LOST] = { { FAILS(ARIES_FMA, AFTER, 1, .delay = LATE),
			    FAILS(ARIES_BTE, BEFORE, 1, .recoverable = true) },
			  { 1, 0, FI_ECANCELED },
			  { 0, 2, 0 },
			  { 1, 1, FI_ECANCELED } },
	[INJECTED_TO_THE_LIMIT] = { { { 0 } },
				    { 0, 0, FI_ECANCELED },
				    { 0, 0, FI_ECANCELED },
				    { 0, 0, FI_ECANCELED } },
};

static const size_t lengths[] = {
	0,
	1,
	2,
	3,
	4,
	5,
	6,
	7,
	8,
	9,
	56,
	57,
	58,
	59,
	60,
	61,
	62,
	63,
	64,
	65,
	THRESHOLD - 4,
	THRESHOLD - 1,
	THRESHOLD,
	THRESHOLD + 1,
	THRESHOLD + 2,
	THRESHOLD + 3,
	MIB - 1,
	MIB,
	LONGEST,
};

struct read {
	struct op op;
	size_t remote, len;
	char *local;
};

static struct fid_cntr *counter;
static size_t threshold = THRESHOLD;

static void count_reads(struct rig *rig)
{
	counter = counter_bind(rig, FI_READ, FI_WAIT_NONE);
}

static void start_read(struct rig *rig, const struct target *target, struct read *read)
{
	snprintf(request_last, sizeof(request_last), "reading %zu bytes from offset %zu to %zu",
		 read->len, read->remote, (size_t)((uintptr_t)read->local % OFFSETS));
	memset(read->local - GUARD, UNTOUCHED, read->len + 2 * (size_t)GUARD);
	post(rig,
	     fi_read(rig->ep, read->local, read->len, NULL, rig->peer,
		     target->window.peer.addr + read->remote, target->window.peer.key, &read->op));
}

static bool is_unaligned(const struct read *read)
{
	return (read->remote | read->len) % 4;
}

/* A failed GET leaves garbage in its target, which must never be copied out of a slot. */
static void check_bytes(const struct target *target, const struct read *read, int err)
{
	size_t head = -read->remote % 4, tail = (read->remote + read->len) % 4;

	if (is_unaligned(read) && read->len < 60)
		head = tail = read->len;
	expect(all_bytes_are(read->local - GUARD, GUARD, UNTOUCHED));
	expect(all_bytes_are(read->local + read->len, GUARD, UNTOUCHED));
	if (!err) /* Both ranks have the same pattern. */
		expect(!memcmp(read->local, target->window.bytes + read->remote, read->len));
	else
		expect(all_bytes_are(read->local, head, UNTOUCHED) &&
		       all_bytes_are(read->local + read->len - tail, tail, UNTOUCHED));
}

/* How many ranges each FMA post has. */
static size_t links_of(const struct read *read, bool by_bte)
{
	size_t edges = (size_t)(read->remote % 4 != 0) + ((read->remote + read->len) % 4 != 0);

	return by_bte ? edges : read->len < 60 ? 1 : 1 + edges;
}

static void tell_story(struct rig *rig, const struct target *target, struct read *read)
{
	const struct story *story = &stories[rig->check->variant];
	bool by_bte = read->len >= threshold && !(is_unaligned(read) && read->len < 60);
	struct ending ending = !by_bte		  ? story->by_fma :
			       is_unaligned(read) ? story->pair :
						    story->by_bte;
	uint64_t successes = fi_cntr_read(counter), errors = fi_cntr_readerr(counter);
	uint64_t completions = rig->completions;

	if (!read->len) /* The NIC has no such GET, so the target answers. */
		ending =
			(struct ending){ .err = story == &stories[NO_REMOTE_READ] ? FI_EACCES : 0 };
	focus_on(target);
	for (size_t i = 0; i < COUNT(story->faults); i++)
		require(aries()->inject(story->faults[i]));
	start_read(rig, target, read);
	expect_equal(rig_wait(rig, &read->op), ending.err);
	expect_posts(ending.fma, ending.bte, 0);
	expect_equal(aries_counters().links, ending.fma * (links_of(read, by_bte) - 1));
	rig_poll(rig);
	check_bytes(target, read, ending.err);
	expect_equal(rig->completions, completions + 1);
	expect_counts(rig, counter, successes + !ending.err, errors + !!ending.err);
}

static void sweep(struct rig *rig)
{
	struct target target = target_open(rig, LONGEST + OFFSETS);
	char *room = rig_alloc(rig, LONGEST + OFFSETS + 2 * (size_t)GUARD);
	uint64_t regions = aries_counters().live_regions;

	for (size_t i = 0; rig->rank == 0 && i < COUNT(lengths) * OFFSETS * OFFSETS; i++)
		tell_story(rig, &target,
			   &(struct read){ .remote = i % OFFSETS,
					   .local = room + GUARD + i / OFFSETS % OFFSETS,
					   .len = lengths[i / OFFSETS / OFFSETS] });
	rig_meet(rig);
	expect_nothing_held(rig);
	/* The cache may keep one for each start, since none lies within another. */
	expect(aries_counters().live_regions <= regions + OFFSETS);
}

#define SWEEP(function, story, ...)                                                    \
	GNI_CASE(function, .caps = FI_RMA, .prepare = count_reads, .variant = (story), \
		 .seconds = 120, __VA_ARGS__)                                          \
	{                                                                              \
		sweep(rig);                                                            \
	}

static void forbid_remote_reads(struct rig *rig)
{
	rig->info->caps &= ~FI_REMOTE_READ;
	rig->info->rx_attr->caps &= ~FI_REMOTE_READ;
}

static void lower_threshold(struct rig *rig)
{
	threshold = 1;
}

SWEEP(every_alignment_and_length, CALM)
SWEEP(under_a_low_threshold, CALM, .setting = "FI_GNI_BTE_THRESHOLD=1", .adjust = lower_threshold)
SWEEP(the_peer_forbids_it, NO_REMOTE_READ, .adjust = forbid_remote_reads)
SWEEP(the_bte_post_is_refused, BTE_REFUSED)
SWEEP(the_fma_post_is_refused, FMA_REFUSED)
SWEEP(the_fma_post_is_refused_to_the_limit, FMA_ALWAYS_REFUSED)
SWEEP(the_bte_half_fails_first, BTE_FAILS_FIRST)
SWEEP(the_bte_half_fails_last, BTE_FAILS_LAST)
SWEEP(the_fma_half_fails_first, FMA_FAILS_FIRST)
SWEEP(the_fma_half_fails_last, FMA_FAILS_LAST)
SWEEP(both_halves_fail_to_the_limit, BOTH_FAIL_TO_THE_LIMIT)
SWEEP(the_bte_half_fails_for_good, BTE_IS_LOST)
SWEEP(the_fma_half_fails_for_good, FMA_IS_LOST)
SWEEP(injection_at_the_limit, INJECTED_TO_THE_LIMIT, .setting = "FI_GNI_ERR_INJECT_COUNT=5")

GNI_CASE(injection_below_the_limit, .caps = FI_RMA, .prepare = count_reads, .seconds = 120,
	 .setting = "FI_GNI_ERR_INJECT_COUNT=4")
{
	uint64_t reads = (COUNT(lengths) - 1) * OFFSETS * OFFSETS + 1;

	sweep(rig);
	require_equal(rig_stat(rig, "gni.posts.retries"), rig->rank ? 0 : 4 * reads);
}

GNI_CASE(injection_at_random, .caps = FI_RMA, .prepare = count_reads, .seconds = 120,
	 .setting = "FI_GNI_ERR_INJECT_COUNT=-5")
{
	uint64_t reads = COUNT(lengths) * OFFSETS * OFFSETS;

	sweep(rig);
	require(rig->rank || (rig_stat(rig, "gni.posts.retries") > reads &&
			      rig_stat(rig, "gni.posts.retries") < 3 * reads));
}

/* Each length's reads are posted at once. With one attempt, a wait that was charged would show. */
static void crowd(struct rig *rig)
{
	size_t stride = LONGEST + 7 + OFFSETS + 2 * (size_t)GUARD;
	struct target target = target_open(rig, LONGEST + OFFSETS);
	struct read reads[OFFSETS * OFFSETS];
	char *room = rig_alloc(rig, stride * COUNT(reads));

	for (size_t i = 0; rig->rank == 0 && i < COUNT(lengths); i++) {
		uint64_t successes = fi_cntr_read(counter);

		for (size_t k = 0; k < COUNT(reads); k++) {
			reads[k] = (struct read){ .remote = k % OFFSETS,
						  .local = room + k * stride + GUARD + k / OFFSETS,
						  .len = lengths[i] };
			start_read(rig, &target, &reads[k]);
		}
		for (size_t k = 0; k < COUNT(reads); k++) {
			await(rig, &reads[k].op, 0);
			check_bytes(&target, &reads[k], 0);
			/* One that needs the slot or both descriptors has waited for its elder. */
			if (k && lengths[i] > THRESHOLD && is_unaligned(&reads[k]) &&
			    is_unaligned(&reads[k - 1]))
				expect(reads[k].op.sequence > reads[k - 1].op.sequence);
		}
		expect_counts(rig, counter, successes + COUNT(reads), 0);
	}
	require(rig->rank || rig_stat(rig, "gni.posts.waits"));
	rig_meet(rig);
	expect_nothing_held(rig);
}

static void allow_one_attempt(struct rig *rig)
{
	setenv("FI_GNI_MAX_ATTEMPTS", "1", 1);
}

GNI_CASE(slots_run_out, .caps = FI_RMA, .prepare = count_reads, .adjust = allow_one_attempt,
	 .setting = "FI_GNI_BOUNCE_SLOTS=1")
{
	crowd(rig);
}

GNI_CASE(descriptors_run_out, .caps = FI_RMA, .prepare = count_reads, .adjust = allow_one_attempt,
	 .setting = "FI_GNI_DESCRIPTORS=3")
{
	crowd(rig);
}
