/* SPDX-License-Identifier: BSD-2-Clause */
/* The rules on domains, handles, endpoints and limits. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "test/aries/rules/bench.h"

static void fails_for_good(struct bench *bench, gni_post_descriptor_t pd)
{
	uint32_t recoverable = 1;

	assert_int_equal(run_post(bench, &pd, &recoverable), GNI_RC_TRANSACTION_ERROR);
	assert_false(recoverable);
}

static void rule_1_an_id_is_attached_once(void **state)
{
	struct bench *bench = *state;
	gni_cdm_handle_t cdm;
	gni_nic_handle_t nic;
	uint32_t addr;

	assert_ok(GNI_CdmCreate(bench->far->id, 1, COOKIE, 0, &cdm));
	assert_int_equal(GNI_CdmAttach(cdm, 1, &addr, &nic), GNI_RC_NO_MATCH);
	assert_int_equal(GNI_CdmAttach(cdm, 0, &addr, &nic), GNI_RC_INVALID_STATE);
	assert_int_equal(GNI_CdmAttach(bench->own.cdm, 0, &addr, &nic), GNI_RC_INVALID_STATE);
	assert_ok(GNI_CdmDestroy(cdm));
}

static void rule_1_a_peer_needs_its_address_and_credentials(void **state)
{
	struct bench *bench = *state, alien = { .far = bench->far };
	gni_post_descriptor_t pd = post_of(bench, GNI_POST_FMA_PUT, 8);

	assert_ok(run_post(bench, &pd, NULL));
	assert_ok(GNI_EpUnbind(bench->ep));
	assert_ok(GNI_EpBind(bench->ep, bench->far->addr + 1, bench->far->id));
	fails_for_good(bench, pd);

	node_open(&alien.own, COOKIE + 1);
	alien.ep = ep_between(&alien.own, bench->far);
	fails_for_good(&alien, post_of(&alien, GNI_POST_FMA_PUT, 8));
	assert_ok(GNI_EpDestroy(alien.ep));
	node_close(&alien.own);
}

static void rule_2_a_stopped_target_is_reached_and_a_dead_one_fails(void **state)
{
	struct bench *bench = *state;
	gni_post_descriptor_t put = post_of(bench, GNI_POST_RDMA_PUT, AREA);
	gni_post_descriptor_t get = post_of(bench, GNI_POST_FMA_GET, AREA);

	memset(bench->own.memory, 5, AREA);
	assert_ok(run_post(bench, &put, NULL));
	assert_true(all_are(bench->far->memory, AREA, 5));
	memset(bench->far->memory, 6, AREA);
	assert_ok(run_post(bench, &get, NULL));
	assert_true(all_are(bench->own.memory, AREA, 6));

	kill(bench->child, SIGKILL);
	assert_int_equal(waitpid(bench->child, NULL, 0), bench->child);
	bench->child = 0;
	fails_for_good(bench, put);
}

static void rule_4_remote_handles_are_checked(void **state)
{
	struct bench *bench = *state;
	gni_post_descriptor_t pd = post_of(bench, GNI_POST_FMA_GET, PAGE);

	pd.remote_mem_hndl = bench->far->read_only; /* For 8 bytes, and so for their page. */
	assert_ok(run_post(bench, &pd, NULL));
	pd.length += 4;
	fails_for_good(bench, pd);
	pd.type = GNI_POST_FMA_PUT;
	pd.length = 8;
	memset(bench->own.memory, 1, 8);
	fails_for_good(bench, pd);
	pd.remote_mem_hndl = bench->other.handle;
	fails_for_good(bench, pd);
	assert_true(all_are(bench->far->memory, AREA, 0));
}

static void rule_4_local_handles_are_checked(void **state)
{
	struct bench *bench = *state;
	gni_post_descriptor_t pd = post_of(bench, GNI_POST_FMA_GET, 8);
	gni_mem_handle_t *handle = &pd.local_mem_hndl;

	*handle = bench->own.read_only;
	assert_breaks(4, run_post(bench, &pd, NULL), GNI_RC_INVALID_PARAM);
	*handle = bench->other.handle;
	assert_breaks(4, run_post(bench, &pd, NULL), GNI_RC_INVALID_PARAM);
	assert_ok(GNI_MemRegister(bench->own.nic, pd.local_addr, 8, NULL, GNI_MEM_READWRITE,
				  ANY_INDEX, handle));
	assert_ok(run_post(bench, &pd, NULL));
	assert_ok(GNI_MemDeregister(bench->own.nic, handle));
	assert_breaks(4, run_post(bench, &pd, NULL), GNI_RC_INVALID_PARAM);
	assert_breaks(4, GNI_MemDeregister(bench->own.nic, handle), GNI_RC_INVALID_PARAM);
}

static void rule_4_registration_follows_the_pages(void **state)
{
	void *page = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	gni_nic_handle_t nic = ((struct bench *)*state)->own.nic;
	uint64_t addr = (uintptr_t)page;
	gni_mem_handle_t handle;

	assert_int_equal(GNI_MemRegister(nic, addr, 1, NULL, GNI_MEM_READWRITE, ANY_INDEX, &handle),
			 GNI_RC_PERMISSION_ERROR);
	assert_int_equal(GNI_MemRegister(nic, addr, 0, NULL, GNI_MEM_READ_ONLY, ANY_INDEX, &handle),
			 GNI_RC_INVALID_PARAM);
	munmap(page, PAGE);
}

static void rule_5_work_needs_a_bound_endpoint_and_keeps_it(void **state)
{
	struct bench *bench = *state;
	gni_post_descriptor_t pd = post_of(bench, GNI_POST_FMA_PUT, 8);
	gni_ep_handle_t unbound = ep_between(&bench->own, NULL);
	gni_cq_entry_t event;

	assert_breaks(5, GNI_PostFma(unbound, &pd), GNI_RC_INVALID_PARAM);
	assert_ok(GNI_EpDestroy(unbound));
	assert_breaks(5, GNI_SmsgSendWTag(bench->ep, NULL, 0, NULL, 0, 0, 0), GNI_RC_INVALID_STATE);
	assert_ok(GNI_PostFma(bench->ep, &pd));
	assert_breaks(5, GNI_EpUnbind(bench->ep), GNI_RC_NOT_DONE);
	next_done(bench, &event);
	assert_breaks(5, GNI_CqDestroy(bench->own.source), GNI_RC_ERROR_RESOURCE);
	assert_ok(GNI_EpUnbind(bench->ep));
}

static void runs_out_of_regions(struct bench *bench)
{
	gni_mem_handle_t handle;

	assert_int_equal(GNI_MemRegister(bench->own.nic, (uintptr_t)bench->own.memory, 1, NULL,
					 GNI_MEM_READWRITE, ANY_INDEX, &handle),
			 GNI_RC_ERROR_RESOURCE);
}

static void runs_out_of_queues(struct bench *bench)
{
	gni_cq_handle_t cq;

	assert_int_equal(GNI_CqCreate(bench->own.nic, 1, 0, GNI_CQ_NOBLOCK, NULL, NULL, &cq),
			 GNI_RC_ERROR_RESOURCE);
}

static void runs_out_of_posts(struct bench *bench)
{
	gni_post_descriptor_t first = post_of(bench, GNI_POST_FMA_PUT, 8), second = first;
	gni_cq_entry_t event;

	assert_ok(GNI_PostFma(bench->ep, &first));
	assert_int_equal(GNI_PostFma(bench->ep, &second), GNI_RC_ERROR_RESOURCE);
	next_done(bench, &event);
	assert_ok(run_post(bench, &second, NULL));
}

static void rule_12_limits_can_be_set(void **state)
{
	assert_int_equal(bench_in_child("ARIES_MAX_REGIONS", "2", runs_out_of_regions), 0);
	assert_int_equal(bench_in_child("ARIES_MAX_CQS", "2", runs_out_of_queues), 0);
	assert_int_equal(bench_in_child("ARIES_MAX_POSTS", "1", runs_out_of_posts), 0);
}

static void leave_everything(struct bench *bench)
{
	struct node node = { 0 };

	node_open(&node, COOKIE);
	ep_between(&node, bench->far);
	assert_ok(GNI_CdmDestroy(node.cdm));
	munmap(node.memory, AREA);
}

static void rule_14_what_outlives_its_domain_is_reported(void **state)
{
	uint64_t before = counters().violations[14];

	leave_everything(*state);
	assert_int_equal(counters().violations[14], before + 3);
	assert_int_equal(bench_in_child("ARIES_STRICT", "1", leave_everything),
			 ARIES_STRICT_STATUS);
}

int run_object_tests(void)
{
	const struct CMUnitTest tests[] = {
		bench_test(rule_1_an_id_is_attached_once),
		bench_test(rule_1_a_peer_needs_its_address_and_credentials),
		bench_test(rule_2_a_stopped_target_is_reached_and_a_dead_one_fails),
		bench_test(rule_4_remote_handles_are_checked),
		bench_test(rule_4_local_handles_are_checked),
		bench_test(rule_4_registration_follows_the_pages),
		bench_test(rule_5_work_needs_a_bound_endpoint_and_keeps_it),
		cmocka_unit_test(rule_12_limits_can_be_set),
		bench_test(rule_14_what_outlives_its_domain_is_reported),
	};

	return cmocka_run_group_tests_name("objects", tests, NULL, NULL);
}
