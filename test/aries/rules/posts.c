/* SPDX-License-Identifier: BSD-2-Clause */
/* The rules on posts. */
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/aries/rules/bench.h"

#define ROUNDS 500

static gni_ct_get_post_descriptor_t element_of(const struct bench *bench, size_t offset, size_t len)
{
	return (gni_ct_get_post_descriptor_t){
		.ep_hndl = bench->ep,
		.length = len,
		.remote_addr = (uintptr_t)bench->far->memory + offset,
		.remote_mem_hndl = bench->far->handle,
		.local_addr = (uintptr_t)bench->own.memory + offset,
		.local_mem_hndl = bench->own.handle,
	};
}

static void rule_3_a_get_is_of_whole_words(void **state)
{
	const gni_post_type_t types[] = { GNI_POST_FMA_GET, GNI_POST_RDMA_GET };
	struct bench *bench = *state;

	for (size_t i = 0; i < 2; i++) {
		gni_post_descriptor_t pd = post_of(bench, types[i], 6);

		assert_breaks(3, run_post(bench, &pd, NULL), GNI_RC_ALIGNMENT_ERROR);
		pd.length = 0;
		assert_breaks(3, run_post(bench, &pd, NULL), GNI_RC_INVALID_PARAM);
		pd.length = 8;
		pd.local_addr++;
		assert_ok(run_post(bench, &pd, NULL));
		pd.remote_addr += 2;
		assert_breaks(3, run_post(bench, &pd, NULL), GNI_RC_ALIGNMENT_ERROR);
	}
}

static void rule_3_the_elements_of_a_chain_too(void **state)
{
	struct bench *bench = *state;
	gni_post_descriptor_t pd = post_of(bench, GNI_POST_FMA_GET, 8);
	gni_ct_get_post_descriptor_t element = element_of(bench, 16, 3);

	memset(bench->far->memory, 9, 32);
	pd.next_descr = &element;
	assert_breaks(3, run_post(bench, &pd, NULL), GNI_RC_ALIGNMENT_ERROR);
	element.length = 4;
	assert_ok(run_post(bench, &pd, NULL));
	assert_true(all_are(bench->own.memory + 16, 4, 9) && !bench->own.memory[20]);
	assert_int_equal(counters().links, 1);
}

static void rule_3_a_type_suits_its_call_and_only_fma_puts_unregistered(void **state)
{
	struct bench *bench = *state;
	gni_post_descriptor_t pd = post_of(bench, GNI_POST_RDMA_PUT, 3);

	assert_breaks(3, GNI_PostFma(bench->ep, &pd), GNI_RC_INVALID_PARAM);
	pd.local_addr = (uintptr_t) "abc";
	assert_breaks(4, GNI_PostRdma(bench->ep, &pd), GNI_RC_INVALID_PARAM);
	pd.type = GNI_POST_FMA_PUT;
	assert_breaks(3, GNI_PostRdma(bench->ep, &pd), GNI_RC_INVALID_PARAM);
	assert_ok(run_post(bench, &pd, NULL));
	assert_string_equal((char *)bench->far->memory, "abc");
	pd.cq_mode |= GNI_CQMODE_LOCAL_EVENT;
	assert_breaks(3, run_post(bench, &pd, NULL), GNI_RC_INVALID_PARAM);
}

static void refuses_an_odd_local_address(struct bench *bench)
{
	gni_post_descriptor_t pd = post_of(bench, GNI_POST_FMA_GET, 8);

	pd.local_addr++;
	assert_breaks(3, run_post(bench, &pd, NULL), GNI_RC_ALIGNMENT_ERROR);
}

static void rule_3_gemini_adds_local_alignment(void **state)
{
	assert_int_equal(bench_in_child("ARIES_GEMINI", "1", refuses_an_odd_local_address), 0);
}

static void rule_6_the_nic_owns_what_is_posted(void **state)
{
	struct bench *bench = *state;
	gni_post_descriptor_t pd = post_of(bench, GNI_POST_RDMA_PUT, 8);
	uint64_t breaches = counters().violations[6];
	gni_cq_entry_t event;

	assert_ok(GNI_MemRegister(bench->own.nic, pd.local_addr, 8, NULL, GNI_MEM_READ_ONLY,
				  ANY_INDEX, &pd.local_mem_hndl));
	assert_ok(GNI_PostRdma(bench->ep, &pd));
	assert_breaks(6, GNI_PostRdma(bench->ep, &pd), GNI_RC_INVALID_PARAM);
	assert_breaks(6, GNI_MemDeregister(bench->own.nic, &pd.local_mem_hndl), GNI_RC_SUCCESS);
	pd.post_id++;
	bench->own.memory[0]++;
	next_done(bench, &event);
	assert_int_equal(counters().violations[6], breaches + 4);
}

static void rule_6_data_moves_after_the_post(void **state)
{
	struct bench *bench = *state;
	gni_post_descriptor_t pd = post_of(bench, GNI_POST_RDMA_PUT, 8);
	volatile uint8_t *far = bench->far->memory;
	gni_cq_entry_t event;
	int late = 0;

	for (uint8_t round = 1; round < 20; round++) {
		bench->own.memory[0] = round;
		assert_ok(GNI_PostRdma(bench->ep, &pd));
		late += *far != round;
		while (*far != round) /* It needs no call at this end either. */
			usleep(100);
		next_done(bench, &event);
	}
	assert_true(late > 0);
}

/* Post a row of puts, and return the order of their events as a number. */
static uint64_t order_of_events(struct bench *bench, uint16_t mode)
{
	gni_post_descriptor_t pds[DEPTH - 1];
	uint64_t order = 0;

	memset(bench->far->memory, 0, AREA);
	memset(bench->own.memory, 1, AREA);
	for (size_t i = 0; i < DEPTH - 1; i++) {
		pds[i] = post_of(bench, GNI_POST_FMA_PUT, 512);
		pds[i].remote_addr += i * 512;
		pds[i].dlvr_mode = mode;
		assert_ok(GNI_PostFma(bench->ep, &pds[i]));
	}
	for (size_t i = 0; i < DEPTH - 1; i++) {
		gni_cq_entry_t event;
		size_t index = (size_t)(next_done(bench, &event) - pds);

		assert_true(all_are(bench->far->memory + index * 512, 512, 1));
		order = order << 4 | index;
	}
	return order;
}

static void rule_7_only_adaptive_modes_reorder(void **state)
{
	int reordered = 0;

	for (int round = 0; round < 8; round++) {
		assert_int_equal(order_of_events(*state, GNI_DLVMODE_IN_ORDER), 0x0123456789abcde);
		reordered += order_of_events(*state, GNI_DLVMODE_PERFORMANCE) != 0x0123456789abcde;
	}
	assert_true(reordered > 0);
}

static uint64_t *last_order;

static void note_order(struct bench *bench)
{
	*last_order = order_of_events(bench, GNI_DLVMODE_PERFORMANCE);
}

/* A process that is kept off its CPU for milliseconds has its NIC step by itself. */
static bool ever_repeats(const char *seed, const char *other_seed)
{
	for (int tries = 0; tries < 10; tries++) {
		uint64_t first;

		assert_int_equal(bench_in_child("ARIES_SEED", seed, note_order), 0);
		first = *last_order;
		assert_int_equal(bench_in_child("ARIES_SEED", other_seed, note_order), 0);
		if (*last_order == first)
			return true;
	}
	return false;
}

static void rule_7_a_seed_repeats_its_order(void **state)
{
	last_order = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	assert_true(ever_repeats("5", "5"));
	assert_false(ever_repeats("5", "6"));
	munmap(last_order, PAGE);
}

static void rule_9_a_full_source_queue_refuses_posts(void **state)
{
	struct bench *bench = *state;
	gni_post_descriptor_t pds[DEPTH + 1];
	gni_cq_entry_t event;
	gni_ep_handle_t ep;

	for (size_t i = 0; i <= DEPTH; i++) {
		pds[i] = post_of(bench, GNI_POST_FMA_PUT, 8);
		assert_int_equal(GNI_PostFma(bench->ep, &pds[i]),
				 i < DEPTH ? GNI_RC_SUCCESS : GNI_RC_ERROR_RESOURCE);
	}
	for (size_t i = 0; i < DEPTH; i++)
		next_done(bench, &event);
	assert_breaks(9, GNI_EpCreate(bench->own.nic, bench->own.arrivals, &ep),
		      GNI_RC_INVALID_PARAM);
}

static void rule_9_a_full_destination_queue_overruns(void **state)
{
	struct bench *bench = *state, near = { .own = bench->own, .far = &bench->other };
	gni_post_descriptor_t pd = post_of(&near, GNI_POST_FMA_PUT, 8);
	gni_cq_entry_t event;
	size_t count = 0;

	near.ep = ep_between(&near.own, near.far);
	assert_ok(GNI_EpSetEventData(near.ep, 0, 0x12345678));
	pd.cq_mode |= GNI_CQMODE_REMOTE_EVENT;
	for (size_t i = 0; i < DEPTH + 3; i++)
		assert_ok(run_post(&near, &pd, NULL));
	assert_int_equal(GNI_CqGetEvent(near.far->arrivals, &event), GNI_RC_ERROR_RESOURCE);
	assert_true(GNI_CQ_OVERRUN(event));
	for (; GNI_CqGetEvent(near.far->arrivals, &event) == GNI_RC_SUCCESS; count++)
		assert_int_equal(GNI_CQ_GET_INST_ID(event), 0x345678);
	assert_int_equal(count, DEPTH);
	assert_ok(GNI_EpDestroy(near.ep));
}

static uint64_t run_atomic(struct bench *bench, gni_fma_cmd_type_t command, size_t size,
			   uint64_t first, uint64_t second)
{
	gni_post_descriptor_t pd = post_of(bench, GNI_POST_AMO, size);
	uint64_t old = 0;

	pd.amo_cmd = command;
	pd.first_operand = first;
	pd.second_operand = second;
	assert_ok(run_post(bench, &pd, NULL));
	memcpy(&old, bench->own.memory, size);
	return old;
}

static void rule_11_only_the_listed_commands_exist(void **state)
{
	struct bench *bench = *state;
	gni_post_descriptor_t pd = post_of(bench, GNI_POST_AMO, 8);

	assert_breaks(11, run_post(bench, &pd, NULL), GNI_RC_INVALID_PARAM);
	pd.amo_cmd = GNI_FMA_ATOMIC2_FIADD_S;
	assert_breaks(3, run_post(bench, &pd, NULL), GNI_RC_ALIGNMENT_ERROR);
	assert_int_equal(run_atomic(bench, GNI_FMA_ATOMIC2_FCSWAP, 8, 0, 0xff), 0);
	assert_int_equal(run_atomic(bench, GNI_FMA_ATOMIC2_FCSWAP, 8, 0, 1), 0xff);
	assert_int_equal(run_atomic(bench, GNI_FMA_ATOMIC2_FAX, 8, 0x0f, 0x101), 0xff);
	assert_int_equal(run_atomic(bench, GNI_FMA_ATOMIC2_FIMIN_S, 4, UINT32_MAX, 0), 0x10e);
	assert_int_equal(run_atomic(bench, GNI_FMA_ATOMIC2_FAND, 8, UINT64_MAX, 0), UINT32_MAX);
}

static void count_up(struct bench *bench)
{
	for (int i = 0; i < ROUNDS; i++)
		run_atomic(bench, GNI_FMA_ATOMIC2_FIADD, 8, 1, 0);
}

static void rule_11_atomics_are_atomic_across_processes(void **state)
{
	struct bench *bench = *state, rival = { .far = bench->far };
	pid_t child = fork();
	int status;

	if (!child) {
		node_open(&rival.own, COOKIE);
		rival.ep = ep_between(&rival.own, rival.far);
		count_up(&rival);
		_exit(0);
	}
	count_up(bench);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(run_atomic(bench, GNI_FMA_ATOMIC2_FIADD, 8, 0, 0), 2 * ROUNDS);
}

static void rule_13_the_nth_post_can_be_refused(void **state)
{
	gni_post_descriptor_t pd = post_of(*state, GNI_POST_FMA_PUT, 8);

	assert_true(aries_control.inject(
		(struct aries_fault){ ARIES_FMA, ARIES_REFUSE, .skip = 1, .count = 1 }));
	for (int i = 0; i < 3; i++)
		assert_int_equal(run_post(*state, &pd, NULL),
				 i == 1 ? GNI_RC_ERROR_RESOURCE : GNI_RC_SUCCESS);
	assert_int_equal(counters().refusals, 1);
}

static void rule_13_a_transfer_can_fail_at_any_point(void **state)
{
	struct bench *bench = *state;
	gni_post_descriptor_t put = post_of(bench, GNI_POST_RDMA_PUT, AREA);
	gni_post_descriptor_t get = post_of(bench, GNI_POST_RDMA_GET, AREA);

	for (enum aries_mishap when = ARIES_FAIL_BEFORE; when <= ARIES_FAIL_AFTER; when++) {
		uint32_t recoverable = 2;

		memset(bench->own.memory, 1, AREA);
		memset(bench->far->memory, 0, AREA);
		aries_control.inject((struct aries_fault){ ARIES_BTE, when, .count = 2,
							   .recoverable = when & 1 });
		assert_int_equal(run_post(bench, &put, &recoverable), GNI_RC_TRANSACTION_ERROR);
		assert_int_equal(recoverable, when & 1);
		assert_int_equal(all_are(bench->far->memory, AREA, 0), when == ARIES_FAIL_BEFORE);
		assert_int_equal(all_are(bench->far->memory, AREA, 1), when == ARIES_FAIL_AFTER);
		assert_int_equal(run_post(bench, &get, NULL), GNI_RC_TRANSACTION_ERROR);
		assert_true(bench->own.memory[0] > 1);
	}
}

int run_post_tests(void)
{
	const struct CMUnitTest tests[] = {
		bench_test(rule_3_a_get_is_of_whole_words),
		bench_test(rule_3_the_elements_of_a_chain_too),
		bench_test(rule_3_a_type_suits_its_call_and_only_fma_puts_unregistered),
		cmocka_unit_test(rule_3_gemini_adds_local_alignment),
		bench_test(rule_6_the_nic_owns_what_is_posted),
		bench_test(rule_6_data_moves_after_the_post),
		bench_test(rule_7_only_adaptive_modes_reorder),
		cmocka_unit_test(rule_7_a_seed_repeats_its_order),
		bench_test(rule_9_a_full_source_queue_refuses_posts),
		bench_test(rule_9_a_full_destination_queue_overruns),
		bench_test(rule_11_only_the_listed_commands_exist),
		bench_test(rule_11_atomics_are_atomic_across_processes),
		bench_test(rule_13_the_nth_post_can_be_refused),
		bench_test(rule_13_a_transfer_can_fail_at_any_point),
	};

	return cmocka_run_group_tests_name("posts", tests, NULL, NULL);
}
