/* SPDX-License-Identifier: BSD-2-Clause */
/* Binding to an endpoint that is enabled, and endpoints that report only to counters. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "test/fabric/transfer/transfer.h"

#define ROUNDS 20
#define THREAD_ROUNDS 2000

/* Sandia OpenSHMEM polls its counters, and asks for CQ entries only to learn of errors. */
static void hint_openshmem(struct fi_info *hints)
{
	hint_mr_modes(hints);
	hints->ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT;
	hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
}

static struct request *post_as(struct rig *rig, struct request *request, enum form form)
{
	request->form = form;
	return request_post(rig, request);
}

/* The window has a long put's bytes, and then a word for each of put, add and compare-and-swap. */
static void put_get_and_add(struct rig *rig, struct fid_cntr *writes, struct fid_cntr *reads)
{
	struct window window = window_open(rig, MIB + 3 * WORD, REMOTE_ACCESS);
	struct place put = beyond(window.peer, MIB), sum = beyond(put, WORD);
	char *back = local_alloc(rig, MIB);

	for (uint64_t i = 0; i < ROUNDS; i++) {
		struct request *get = request_word(rig, READ, 0, put);
		struct request *fetch = request_word(rig, FETCH, 1, sum);
		struct request *swap = request_word(rig, COMPARE, i + 1, beyond(sum, WORD));
		size_t len = MIB >> i;

		post_as(rig, request_word(rig, WRITE, i + 7, put), INJECT);
		post_as(rig, request_word(rig, ATOMIC, 2, sum), INJECT);
		post_as(rig, request_new(rig, WRITE, local_pattern(rig, len, i), len, window.peer),
			PLAIN);
		require_ok(fi_cntr_wait(writes, 3 * (i + 1), -1));
		*words(&swap->compare) = i;
		post_as(rig, get, PLAIN);
		post_as(rig, fetch, PLAIN);
		post_as(rig, swap, PLAIN);
		post_as(rig, request_new(rig, READ, back, len, window.peer), PLAIN);
		require_ok(fi_cntr_wait(reads, 4 * (i + 1), -1));
		require_equal(*words(&get->local), i + 7);
		require_equal(*words(&fetch->result), 3 * i + 2);
		require_equal(*words(&swap->result), i);
		require_pattern(back, len, i);
	}
	settle(rig);
	expect_counts(rig, writes, 3 * (uint64_t)ROUNDS, 0);
	expect_counts(rig, reads, 4 * (uint64_t)ROUNDS, 0);
	require_equal(rig->completions, 0);
}

static void run_openshmem(struct rig *rig)
{
	struct fid_cntr *writes, *reads;
	struct fid_stx *stx;

	require_offered(fi_stx_context(rig->domain, NULL, &stx, NULL));
	require_ok(fi_ep_bind(rig->ep, &stx->fid, 0));
	writes = counter_bind(rig, FI_WRITE, FI_WAIT_NONE);
	reads = counter_bind(rig, FI_READ, FI_WAIT_UNSPEC);
	require_ok(fi_enable(rig->ep));
	put_get_and_add(rig, writes, reads);
	require_closed(stx);
}

#define OPENSHMEM .caps = ONE_SIDED, .bind_flags = FI_SELECTIVE_COMPLETION, PORTABLE

TRANSFER_CASE(openshmem_sequence, OPENSHMEM)
{
	run_openshmem(rig);
}

HINTED_CASE(openshmem_sequence_with_a_shared_context_hinted, hint_openshmem, OPENSHMEM,
	    .threaded = true)
{
	run_openshmem(rig);
}

/* Trade a word by the plain calls, which have a fast path. */
static void trade_words(struct rig *rig)
{
	struct request *receive = post_as(rig, request_word(rig, RECV, 0, NOWHERE), PLAIN);

	rig_meet(rig);
	request_await(rig, post_as(rig, request_word(rig, SEND, 7, NOWHERE), PLAIN));
	request_await(rig, receive);
}

TRANSFER_CASE(a_counter_counts_what_ends_after_it_is_bound, .kit_only = true)
{
	struct request *earlier = request_word(rig, RECV, 0, NOWHERE);
	struct fid_cntr *sent, *received;

	for (int i = 0; i < ROUNDS; i++)
		trade_words(rig);
	post_as(rig, earlier, PLAIN);
	sent = counter_bind(rig, FI_SEND, FI_WAIT_NONE);
	received = counter_bind(rig, FI_RECV, FI_WAIT_NONE);
	rig_meet(rig);
	post_as(rig, request_word(rig, SEND, 7, NOWHERE), INJECT);
	/* The counter drives the endpoint. */
	require_ok(fi_cntr_wait(received, 1, 1000 * PATIENCE));
	request_await(rig, earlier);
	for (int i = 0; i < ROUNDS; i++)
		trade_words(rig);
	expect_counts(rig, sent, ROUNDS + 1, 0);
	expect_counts(rig, received, ROUNDS + 1, 0);
}

TRANSFER_CASE(a_send_under_way_is_counted, .caps = FI_TAGGED, .weft_only = true)
{
	size_t len = 9 * MIB;
	struct request *send = request_post(rig, request_new(rig, TSEND, local_pattern(rig, len, 1),
							     len, NOWHERE));
	struct fid_cntr *sent;

	settle(rig);
	sent = counter_bind(rig, FI_SEND, FI_WAIT_NONE);
	rig_meet(rig);
	request_run(rig, request_new(rig, TRECV, local_alloc(rig, len), len, NOWHERE));
	request_await(rig, send);
	expect_counts(rig, sent, 1, 0);
}

/* Nothing asked for a report of these when they were posted, and no operation follows them. */
TRANSFER_CASE(silent_writes_under_way_are_counted, .caps = FI_RMA,
	      .bind_flags = FI_SELECTIVE_COMPLETION, .kit_only = true, .no_thread = true)
{
	struct window window = window_open(rig, WORD, REMOTE_ACCESS);
	struct fid_cntr *written;

	rig_meet_quietly(rig);
	for (uint64_t i = 0; !rig->rank && i < 3; i++)
		post_as(rig, request_word(rig, WRITE, i, window.peer), PLAIN);
	written = counter_bind(rig, FI_WRITE, FI_WAIT_NONE);
	rig_meet_quietly(rig);
	if (!rig->rank)
		expect_counts(rig, written, 3, 0);
	rig_meet(rig);
}

static void *wait_for_one(void *cntr)
{
	require_ok(fi_cntr_wait(cntr, 1, -1));
	return NULL;
}

/* Only the sleeper makes progress, and it went to sleep with no endpoint to watch. */
TRANSFER_CASE(a_sleeper_in_another_thread_takes_up_the_endpoint, .threaded = true, .kit_only = true,
	      .seconds = 10)
{
	struct fid_cntr *received = counter_open(rig, FI_WAIT_UNSPEC);
	struct request *request = request_word(rig, rig->rank ? RECV : SEND, 7, NOWHERE);
	pthread_t thread;

	rig_warm_up(rig);
	if (!rig->rank) {
		require(rig_hear(rig, 1, NULL));
		request_run(rig, request);
		return;
	}
	request_post(rig, request);
	require_ok(pthread_create(&thread, NULL, wait_for_one, received));
	usleep(50000);
	require_ok(fi_ep_bind(rig->ep, &received->fid, FI_RECV));
	rig_tell(rig, 0, 0);
	require_ok(pthread_join(thread, NULL));
	request_await(rig, request);
}

struct binder {
	struct rig *rig;
	struct fid_cntr *cntr;
	uint64_t flags;
	atomic_int rounds; /* That have ended. */
	atomic_bool done;
};

static void *bind_in_mid_traffic(void *arg)
{
	struct binder *binder = arg;

	while (binder->rounds < ROUNDS)
		usleep(100);
	require_ok(fi_ep_bind(binder->rig->ep, &binder->cntr->fid, binder->flags));
	require_ok(fi_enable(binder->rig->ep));
	binder->done = true;
	return NULL;
}

static void send_to_self(struct rig *rig)
{
	struct op send = { 0 }, receive = { 0 };
	char byte = 0;

	post(rig, fi_recv(rig->ep, &byte, 1, NULL, FI_ADDR_UNSPEC, &receive));
	post(rig, fi_send(rig->ep, "x", 1, NULL, rig->addrs[0], &send));
	await(rig, &send, 0);
	await(rig, &receive, 0);
}

static void bind_beside_traffic(struct rig *rig, uint64_t flags)
{
	uint64_t each_round = (uint64_t)__builtin_popcountll(flags);
	struct binder binder = { rig, counter_open(rig, FI_WAIT_UNSPEC), flags, 0, false };
	pthread_t thread;
	uint64_t count;

	require_ok(pthread_create(&thread, NULL, bind_in_mid_traffic, &binder));
	for (; !binder.done; binder.rounds++)
		send_to_self(rig);
	require_ok(pthread_join(thread, NULL));
	count = fi_cntr_read(binder.cntr);
	require(count <= each_round * (uint64_t)(binder.rounds - ROUNDS));
	for (int i = 0; i < THREAD_ROUNDS; i++)
		send_to_self(rig);
	expect_counts(rig, binder.cntr, count + each_round * THREAD_ROUNDS, 0);
}

#define ALONE .ranks = 1, .types = ON_RDM, .weft_only = true

/* Counting sends replaces fi_send()'s entry, and a sanitizer reports OFI's plain load of it. */
TRANSFER_CASE(another_thread_binds_beside_the_fast_path, ALONE)
{
	bind_beside_traffic(rig, SANITIZED ? FI_RECV : FI_SEND | FI_RECV);
}

TRANSFER_CASE(another_thread_binds_beside_locked_calls, ALONE, .threaded = true)
{
	bind_beside_traffic(rig, FI_SEND | FI_RECV);
}

#define UNBOUND .no_endpoint = true, .types = ON_RDM, .weft_only = true

static void open_with_av(struct rig *rig)
{
	require_ok(fi_endpoint(rig->domain, rig->info, &rig->ep, NULL));
	require_ok(fi_ep_bind(rig->ep, &rig->av->fid, 0));
}

TRANSFER_CASE(a_queue_opens_its_direction, UNBOUND)
{
	struct request *receive = request_word(rig, RECV, 0, NOWHERE);
	struct fid_cq *inbound = rig_add_cq(rig);

	open_with_av(rig);
	require_ok(fi_ep_bind(rig->ep, &rig->cq->fid, FI_TRANSMIT));
	require_ok(fi_enable(rig->ep));
	rig_introduce(rig, &rig->ep->fid);
	request_run(rig, request_word(rig, SEND, 7, NOWHERE));
	require_equal(request_try(rig, receive), -FI_ENOCQ);
	require_ok(fi_ep_bind(rig->ep, &inbound->fid, FI_RECV));
	request_run(rig, receive);
	require(receive->op.cq == inbound && *words(&receive->local) == 7);
	for (int i = 0; i < ROUNDS; i++)
		trade_words(rig);
	require_equal(fi_close(&inbound->fid), -FI_EBUSY);
}

TRANSFER_CASE(a_first_receive_enables_the_endpoint, UNBOUND)
{
	struct request *receive = request_word(rig, RECV, 0, NOWHERE);

	open_with_av(rig);
	require_equal(request_try(rig, receive), -FI_EOPBADSTATE);
	require_ok(fi_cancel(&rig->ep->fid, &receive->op));
	counter_bind(rig, FI_RECV, FI_WAIT_NONE); /* The CQ that is bound next is owed the entry. */
	require_equal(request_try(rig, receive), -FI_EOPBADSTATE);
	require_ok(fi_ep_bind(rig->ep, &rig->cq->fid, FI_RECV));
	request_post(rig, receive);
	require_ok(fi_ep_bind(rig->ep, &rig->cq->fid, FI_TRANSMIT));
	require_ok(fi_enable(rig->ep));
	rig_introduce(rig, &rig->ep->fid);
	request_run(rig, request_word(rig, SEND, 7, NOWHERE));
	request_await(rig, receive);
	require_equal(*words(&receive->local), 7);
}

TRANSFER_CASE(counters_can_stand_in_for_queues, .caps = FI_RMA | FI_TAGGED | FI_MULTI_RECV, UNBOUND)
{
	struct request *receive = request_word(rig, RECV, 0, NOWHERE), *other;
	struct fid_cntr *cntr;
	struct window window;

	open_with_av(rig);
	cntr = counter_bind(rig, FI_SEND | FI_RECV | FI_WRITE, FI_WAIT_UNSPEC);
	require_ok(fi_enable(rig->ep));
	rig_introduce(rig, &rig->ep->fid);
	window = window_open(rig, WORD, REMOTE_ACCESS);
	post_as(rig, receive, PLAIN);
	post_as(rig, request_word(rig, WRITE, 8, window.peer), PLAIN);
	post_as(rig, request_word(rig, SEND, 7, NOWHERE), PLAIN);
	require_ok(fi_cntr_wait(cntr, 3, -1));
	post_as(rig, request_word(rig, WRITE, 9, beyond(window.peer, 1)), PLAIN);
	require_equal(fi_cntr_wait(cntr, 4, -1), -FI_EAVAIL);
	rig_tell(rig, !rig->rank, 0);
	while (!rig_has_news(rig, !rig->rank))
		fi_cntr_read(cntr);
	require(rig_hear(rig, !rig->rank, NULL));
	require(*words(&receive->local) == 7 && *(uint64_t *)window.bytes == 8);
	expect_counts(rig, cntr, 3, 1);

	require_equal(request_try(rig, request_word(rig, READ, 0, window.peer)), -FI_ENOCQ);
	receive->form = MESSAGE;
	receive->flags = FI_MULTI_RECV;
	require_equal(request_try(rig, receive), -FI_ENOCQ);
	other = request_word(rig, TRECV, 0, NOWHERE);
	other->flags = FI_PEEK;
	require_equal(request_try(rig, other), -FI_ENOCQ);
}

static struct fid_cntr *remote;

static void count_remote_access(struct rig *rig)
{
	remote = counter_bind(rig, REMOTE_ACCESS, FI_WAIT_NONE);
}

/* Run each one-sided verb, short and long. Return how many operations that was. */
static uint64_t access_window(struct rig *rig, struct window window)
{
	for (enum verb verb = WRITE; verb < VERBS; verb++)
		request_run(rig, request_word(rig, verb, 1, window.peer));
	for (enum verb verb = WRITE; verb <= READ; verb++)
		request_run(rig, request_new(rig, verb, local_alloc(rig, MIB), MIB, window.peer));
	rig_meet(rig);
	return VERBS - WRITE + 2;
}

TRANSFER_CASE(remote_access_is_counted_without_the_capability, .caps = ONE_SIDED | FI_TAGGED,
	      .prepare = count_remote_access, .weft_only = true)
{
	require(!(rig->info->caps & FI_RMA_EVENT));
	expect_counts(rig, remote, access_window(rig, window_open(rig, MIB, REMOTE_ACCESS)), 0);
}

/* Once a peer's device has cached a remote key, the target sees only what it asked to see. */
static void count_remote_access_late(struct rig *rig)
{
	bool is_unseen = rig_is_direct(rig) && !(rig->info->caps & FI_RMA_EVENT);
	struct fid_cntr *of_endpoint = counter_open(rig, FI_WAIT_NONE);
	struct fid_cntr *of_region = counter_open(rig, FI_WAIT_NONE);
	struct window window = window_open(rig, MIB, REMOTE_ACCESS);
	uint64_t count;

	access_window(rig, window);
	if (is_unseen) {
		require_equal(fi_ep_bind(rig->ep, &of_endpoint->fid, REMOTE_ACCESS),
			      -FI_EOPBADSTATE);
		require_equal(fi_mr_bind(window.mr, &of_region->fid, REMOTE_ACCESS),
			      -FI_EOPBADSTATE);
		region_close(rig, window.mr);
		window = window_open(rig, MIB, REMOTE_ACCESS);
	}
	require_ok(fi_ep_bind(rig->ep, &of_endpoint->fid, REMOTE_ACCESS));
	require_ok(fi_mr_bind(window.mr, &of_region->fid, REMOTE_ACCESS));
	rig_meet(rig);
	count = access_window(rig, window);
	expect_counts(rig, of_endpoint, count, 0);
	expect_counts(rig, of_region, count, 0);
}

TRANSFER_CASE(remote_access_is_counted_from_then_on, .caps = ONE_SIDED | FI_TAGGED,
	      .weft_only = true)
{
	count_remote_access_late(rig);
}

TRANSFER_CASE(remote_access_is_always_countable_with_the_capability,
	      .caps = ONE_SIDED | FI_RMA_EVENT, .weft_only = true)
{
	count_remote_access_late(rig);
}
