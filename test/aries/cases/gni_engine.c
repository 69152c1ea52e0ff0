/* SPDX-License-Identifier: BSD-2-Clause */
/* Which of the NIC's engines carries what, by the model's own count. */
#include "test/aries/cases/cases.h"

#define BATCH 8

static struct request *run(struct rig *rig, const struct target *target, enum verb verb, size_t len)
{
	struct request *request =
		request_new(rig, verb, rig_pattern(rig, len, 1), len, target->window.peer);

	focus_on(target);
	request_run(rig, request);
	return request;
}

static void switches_at(struct rig *rig, size_t threshold)
{
	const size_t sizes[] = { 4, 64, threshold - 4, threshold, threshold + 4, MIB };
	struct target target = target_open(rig, MIB);

	for (size_t i = 0; rig->rank == 0 && i < 2 * COUNT(sizes); i++) {
		run(rig, &target, i % 2 ? READ : WRITE, sizes[i / 2]);
		expect_posts(sizes[i / 2] < threshold, sizes[i / 2] >= threshold, 0);
	}
	rig_meet_quietly(rig); /* So the target has made no call. */
	require_pattern(target.window.bytes, MIB, 1);
}

GNI_CASE(fma_carries_short_transfers_and_the_bte_long_ones, .caps = FI_RMA)
{
	switches_at(rig, THRESHOLD);
}

GNI_CASE(the_threshold_is_a_setting, .caps = FI_RMA, .setting = "FI_GNI_BTE_THRESHOLD=256")
{
	switches_at(rig, 256);
}

GNI_CASE(a_list_is_one_chain, .caps = FI_RMA)
{
	struct target target = target_open(rig, KIB);
	char *pattern = rig_pattern(rig, KIB, 2), *back = rig_alloc(rig, KIB);

	for (enum verb verb = WRITE; rig->rank == 0 && verb <= READ; verb++) {
		struct request *request = request_new(rig, verb, NULL, KIB, target.window.peer);

		request->local = pieces_alloc(rig, KIB, 4, BATCH);
		if (verb == WRITE)
			pieces_fill(&request->local, pattern);
		focus_on(&target);
		request_run(rig, request);
		expect_posts(1, 0, 0);
		expect_equal(aries_counters().links, BATCH - 1);
		pieces_gather(&request->local, back);
		require_pattern(back, KIB, 2);
	}
	rig_meet_quietly(rig);
}

static void post_batch(struct rig *rig, enum verb verb, const struct place *places,
		       struct request **requests)
{
	for (size_t i = 0; i < BATCH; i++) {
		requests[i] =
			request_word(rig, verb, verb == WRITE ? i : 0, beyond(places[i], i * WORD));
		requests[i]->flags = i + 1 < BATCH ? FI_MORE : 0;
		request_post(rig, requests[i]);
	}
}

/* The progress thread would post half a batch, if the rank lost its CPU in the middle of it. */
GNI_CASE(a_batch_is_one_chain, .caps = FI_RMA, .no_thread = true)
{
	struct target target = target_open(rig, KIB);
	struct request *requests[BATCH];
	struct place places[BATCH];

	for (size_t i = 0; i < BATCH; i++)
		places[i] = target.window.peer;
	for (enum verb verb = WRITE; rig->rank == 0 && verb <= READ; verb++) {
		focus_on(&target);
		post_batch(rig, verb, places, requests);
		for (size_t i = 0; i < BATCH; i++) {
			request_await(rig, requests[i]);
			expect_equal(*words(&requests[i]->local), i);
		}
		expect_posts(1, 0, 0);
		expect_equal(aries_counters().links, BATCH - 1);
	}
	rig_meet_quietly(rig);
}

GNI_CASE(a_closed_key_fails_only_its_own_part_of_a_batch, .caps = FI_RMA)
{
	struct target closed = target_open(rig, KIB), target = target_open(rig, KIB);
	struct request *requests[BATCH];
	struct place places[BATCH];

	region_close(rig, closed.window.mr);
	rig_meet(rig);
	for (size_t i = 0; i < BATCH; i++)
		places[i] = i == 3 ? closed.window.peer : target.window.peer;
	if (rig->rank == 0)
		post_batch(rig, WRITE, places, requests);
	for (size_t i = 0; rig->rank == 0 && i < BATCH; i++)
		await(rig, &requests[i]->op, i == 3 ? FI_ECANCELED : 0);
	rig_meet(rig);
	require_pattern(closed.window.bytes, KIB, 1);
	for (size_t i = 0; rig->rank && i < BATCH; i++)
		require(i == 3 || ((uint64_t *)target.window.bytes)[i] == i);
}

GNI_CASE(an_inject_goes_by_fma_and_needs_no_further_call, .caps = FI_RMA)
{
	struct target target = target_open(rig, KIB);
	volatile uint64_t *word = (uint64_t *)target.window.bytes;
	uint64_t value = 7;

	if (rig->rank == 0) {
		require_ok(fi_inject_write(rig->ep, &value, WORD, rig->peer,
					   target.window.peer.addr, target.window.peer.key));
		value = 0;
		require_equal(aries_counters().posts[ARIES_FMA], 1);
	}
	for (double give_up = tool_now() + PATIENCE; rig->rank && *word != 7;)
		require(tool_now() < give_up);
	rig_meet_quietly(rig);
}

GNI_CASE(a_rendezvous_is_a_get, .reliable = true)
{
	char *bytes = rig_pattern(rig, MIB + 2, (uint64_t)rig->rank), *odd = bytes + 1;
	uint64_t source = trade(rig, (uintptr_t)bytes);

	aries()->focus(source, MIB + 2);
	if (rig->rank == 1) {
		rig_send(rig, odd, MIB + 1, 0);
	} else {
		require_equal(rig_recv(rig, odd, MIB + 1, 0), MIB + 1);
		expect_posts(1, 1, 0);
		require(!memcmp(odd, (char *)rig_pattern(rig, MIB + 2, 1) + 1, MIB + 1));
	}
	rig_meet(rig);
}

/* The device has each aligned word, by a command or by swaps. The engine has all the rest. */
GNI_CASE(atomics_on_words_are_the_nics_alone, .caps = ONE_SIDED)
{
	static const struct {
		enum fi_datatype datatype;
		enum fi_op operation;
		size_t size, offset;
		unsigned int posts;
	} kinds[] = {
		{ FI_UINT64, FI_SUM, 8, 0, 1 },	 { FI_INT32, FI_MIN, 4, 4, 1 },
		{ FI_UINT32, FI_BXOR, 4, 8, 1 }, { FI_DOUBLE, FI_ATOMIC_WRITE, 8, 16, 1 },
		{ FI_UINT64, FI_MIN, 8, 24, 2 }, { FI_DOUBLE, FI_PROD, 8, 32, 2 },
		{ FI_UINT16, FI_SUM, 2, 40, 0 }, { FI_UINT64, FI_SUM, 8, 52, 0 },
	};
	struct target target = target_open(rig, KIB);

	for (size_t i = 0; rig->rank == 0 && i < COUNT(kinds); i++) {
		struct request *request = request_new(rig, FETCH, rig_alloc(rig, WORD),
						      kinds[i].size,
						      beyond(target.window.peer, kinds[i].offset));

		request->datatype = kinds[i].datatype;
		request->operation = kinds[i].operation;
		request->unit = kinds[i].size;
		focus_on(&target);
		request_run(rig, request);
		expect_posts(0, 0, kinds[i].posts);
		expect(!memcmp(words(&request->result), target.window.bytes + kinds[i].offset,
			       kinds[i].size));
	}
	rig_meet(rig);
}

CHECK_CASE(under_the_applications_keys_the_engine_has_all_atomics, .provider = "gni",
	   .untagged = true, .hint = hint_own_keys, .caps = ONE_SIDED)
{
	struct target target = target_open(rig, KIB);
	uint64_t before = *(uint64_t *)target.window.bytes;

	rig_meet(rig);
	request_run(rig, request_word(rig, ATOMIC, 2, target.window.peer));
	expect_posts(0, 0, 0);
	rig_meet(rig);
	require_equal(*(uint64_t *)target.window.bytes, before + 2);
}

GNI_CASE(a_buffer_is_registered_once, .caps = FI_RMA)
{
	struct target target = target_open(rig, MIB);
	struct request *request = rig->rank ? NULL : run(rig, &target, READ, MIB);
	struct aries_counters first = aries_counters();

	for (int i = 0; request && i < 10; i++)
		request_run(rig, request_new(rig, i % 2 ? READ : WRITE, words(&request->local),
					     MIB - (size_t)i, target.window.peer));
	rig_meet(rig);
	if (request && first.live_regions == 2) /* The slots and the mailbox. */
		check_skip("the registration cache is off here");
	require_equal(aries_counters().registrations, first.registrations);
}

/* The slots and the mailbox take both. */
GNI_CASE(without_registrations_the_engine_streams, .caps = FI_RMA, .setting = "ARIES_MAX_REGIONS=2")
{
	struct target target = target_open(rig, MIB);

	for (enum verb verb = WRITE; rig->rank == 0 && verb <= READ; verb++) {
		require_pattern(words(&run(rig, &target, verb, MIB)->local), MIB, 1);
		expect_posts(0, 0, 0);
	}
	rig_meet(rig);
}

GNI_CASE(an_endpoint_that_is_no_target_lends_nothing, .caps = FI_RMA | FI_WRITE | FI_SEND | FI_RECV)
{
	struct window window = window_open(rig, WORD, REMOTE_ACCESS);
	uint64_t before;

	rig_warm_up(rig);
	before = aries_counters().registrations;
	rig_meet(rig);
	await(rig, &request_post(rig, request_word(rig, WRITE, 1, window.peer))->op, FI_EOPNOTSUPP);
	rig_meet(rig);
	require_equal(aries_counters().registrations, before);
}
