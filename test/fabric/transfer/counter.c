/* SPDX-License-Identifier: BSD-2-Clause */
/* Counters: each operation moves one count once, and a wait ends when it should. */
#include <pthread.h>

#include <unistd.h>

#include "test/fabric/transfer/transfer.h"

#define LONGEST MIB
#define DELAY_US 100000

static const uint64_t bindings[] = { FI_SEND, FI_RECV,	       FI_WRITE,
				     FI_READ, FI_REMOTE_WRITE, FI_REMOTE_READ };
static struct fid_cntr *counters[COUNT(bindings)], *common;
static uint64_t successes[COUNT(bindings)], errors[COUNT(bindings)];

static void bind_each(struct rig *rig)
{
	uint64_t caps = rig->check->caps;
	size_t count = caps & FI_RMA_EVENT ? 6 : caps & ONE_SIDED ? 4 : 2;

	for (size_t i = 0; i < count; i++)
		counters[i] = counter_bind(rig, bindings[i], FI_WAIT_NONE);
}

/* The counters with these bindings have moved by one more, and the others have not. */
static void expect_step(struct rig *rig, uint64_t succeeded, uint64_t failed)
{
	rig_meet(rig);
	for (size_t i = 0; i < COUNT(bindings) && counters[i]; i++) {
		successes[i] += !!(succeeded & bindings[i]);
		errors[i] += !!(failed & bindings[i]);
		expect_counts(rig, counters[i], successes[i], errors[i]);
	}
	rig_meet(rig);
}

static void count_once(struct rig *rig, struct request *request, void *inbox)
{
	uint64_t flags = verb_flags(request->verb);
	struct request *receive =
		request_new(rig, request->verb == SEND ? RECV : TRECV, inbox, LONGEST, NOWHERE);

	if (flags & FI_SEND)
		request_post(rig, receive);
	else if (request->form >= WITH_DATA)
		journal_make_room(rig);
	request_post(rig, request);
	expect_step(rig,
		    flags | (flags & FI_SEND ? FI_RECV : 0) |
			    (flags & FI_WRITE ? FI_REMOTE_WRITE : 0) |
			    (flags & FI_READ ? FI_REMOTE_READ : 0),
		    0);
	if (rig->check->bind_flags) { /* CQ data may still have an entry to carry it. */
		expect(!request->op.done && (!receive->op.done || request->form >= WITH_DATA));
		return;
	}
	request_await(rig, request);
	if (flags & FI_SEND)
		request_await(rig, receive);
}

static void count_each_call(struct rig *rig, enum verb first, enum verb last)
{
	static const size_t lengths[] = { WORD, 5000, 100 * KIB, LONGEST };
	char *out = local_alloc(rig, LONGEST), *in = local_alloc(rig, LONGEST);
	struct place place = { 0 };
	size_t with_data = 0;

	if (first >= WRITE)
		place = window_open(rig, LONGEST, REMOTE_ACCESS).peer;
	journal_watch(rig, NULL);
	for (enum verb verb = first; verb <= last; verb++) {
		for (size_t i = 0; i < FORMS * COUNT(lengths); i++) {
			size_t len = lengths[i / FORMS];
			struct request *request = request_new(rig, verb, out, len, place);

			request->form = i % FORMS;
			if (!has_form(verb, request->form) ||
			    len > verb_limit(rig, verb, request->operation) ||
			    (is_inject(request) && len > rig->info->tx_attr->inject_size) ||
			    (request->form >= WITH_DATA && !rig->info->domain_attr->cq_data_size))
				continue;
			with_data += verb == WRITE && request->form >= WITH_DATA;
			count_once(rig, request, in);
		}
	}
	settle(rig);
	expect_step(rig, 0, 0);
	if (!rig->check->bind_flags && (check_on_weft() || !(rig->check->caps & FI_RMA_EVENT)))
		require_equal(journal.count, with_data);
}

#define COUNTING_CASE(function, needs, first, last, ...)                            \
	TRANSFER_CASE(function, .caps = (needs), .prepare = bind_each, __VA_ARGS__) \
	{                                                                           \
		count_each_call(rig, first, last);                                  \
	}
#define SILENT .bind_flags = FI_SELECTIVE_COMPLETION

COUNTING_CASE(messages, FI_TAGGED, SEND, TSEND)
COUNTING_CASE(messages_without_entries, FI_TAGGED, SEND, TSEND, SILENT)
COUNTING_CASE(messages_to_self, FI_TAGGED, SEND, TSEND, .ranks = 1)
COUNTING_CASE(rma, FI_RMA, WRITE, READ)
COUNTING_CASE(rma_without_entries, FI_RMA, WRITE, READ, SILENT)
COUNTING_CASE(rma_at_the_target, FI_RMA | FI_RMA_EVENT, WRITE, READ)
COUNTING_CASE(atomics, FI_ATOMIC, ATOMIC, COMPARE)
COUNTING_CASE(atomics_without_entries, FI_ATOMIC, ATOMIC, COMPARE, SILENT)
COUNTING_CASE(atomics_at_the_target, FI_ATOMIC | FI_RMA_EVENT, ATOMIC, COMPARE)
COUNTING_CASE(one_sided_to_self, ONE_SIDED | FI_RMA_EVENT, WRITE, COMPARE, .ranks = 1)

TRANSFER_CASE(unexpected_messages_count_when_taken, .prepare = bind_each, .sends_early = true)
{
	struct request *send = request_word(rig, SEND, 1, NOWHERE);

	request_post(rig, send);
	settle(rig);
	expect_counts(rig, counters[1], 0, 0);
	request_run(rig, request_word(rig, RECV, 0, NOWHERE));
	request_await(rig, send);
	expect_step(rig, FI_SEND | FI_RECV, 0);
}

TRANSFER_CASE(cancellations_count_as_errors, .prepare = bind_each, .weft_only = true)
{
	struct request *receive = request_post(rig, request_word(rig, RECV, 0, NOWHERE));

	require_ok(fi_cancel(&rig->ep->fid, &receive->op));
	await(rig, &receive->op, FI_ECANCELED);
	expect_step(rig, 0, FI_RECV);
}

TRANSFER_CASE(truncations_count_as_errors, .prepare = bind_each)
{
	char *out = local_alloc(rig, LONGEST), *in = local_alloc(rig, WORD);
	struct request *receive = request_new(rig, RECV, in, WORD, NOWHERE);

	if (rig_is_bare(rig))
		check_skip("a truncation ends the connection");
	for (size_t len = 2 * WORD; len <= rig_fit(rig, LONGEST); len *= 256) {
		struct request *send = request_new(rig, SEND, out, len, NOWHERE);

		receive->op = (struct op){ 0 };
		request_post(rig, receive);
		request_post(rig, send);
		await(rig, &receive->op, FI_ETRUNC);
		if (rig_wait(rig, &send->op)) /* The sender may be told, too. */
			expect_step(rig, 0, FI_SEND | FI_RECV);
		else
			expect_step(rig, FI_SEND, FI_RECV);
	}
}

/* At the target a refusal is no operation, so nothing counts it there. */
TRANSFER_CASE(refusals_count_as_errors, .caps = ONE_SIDED | FI_RMA_EVENT, .prepare = bind_each,
	      SILENT, .weft_only = true)
{
	struct window window = window_open(rig, WORD, REMOTE_ACCESS);

	journal_watch(rig, NULL);
	for (enum verb verb = WRITE; verb < VERBS; verb++) {
		for (enum form form = PLAIN; has_form(verb, form); form++) {
			struct request *request =
				request_word(rig, verb, 1, beyond(window.peer, 1));

			request->form = form;
			request_post(rig, request);
			expect_step(rig, 0, verb_flags(verb));
		}
	}
}

TRANSFER_CASE(a_region_counts_what_reads_it, .caps = ONE_SIDED | FI_RMA_EVENT, .weft_only = true)
{
	struct fid_cntr *cntr = counter_open(rig, FI_WAIT_NONE);
	char *bytes = rig_alloc(rig, WORD);
	struct place place;
	struct fid_mr *mr;

	require_ok(fi_mr_reg(rig->domain, bytes, WORD, REMOTE_ACCESS, 0, fresh_key(), FI_RMA_EVENT,
			     &mr, NULL));
	require_ok(fi_mr_bind(mr, &cntr->fid, FI_REMOTE_READ));
	require_equal(fi_mr_bind(mr, &counter_open(rig, FI_WAIT_NONE)->fid, FI_REMOTE_READ),
		      -FI_EINVAL);
	region_ready(rig, mr, NULL);
	place = region_trade(rig, mr, bytes);
	request_run(rig, request_word(rig, WRITE, 1, place));
	request_run(rig, request_word(rig, READ, 0, place));
	request_run(rig, request_word(rig, FETCH, 1, place));
	rig_meet(rig);
	expect_counts(rig, cntr, 2, 0);
}

TRANSFER_CASE(a_region_counts_what_changes_it, .caps = ONE_SIDED | FI_RMA_EVENT)
{
	struct fid_cntr *cntr = counter_open(rig, FI_WAIT_NONE);
	struct window other = window_open(rig, WORD, REMOTE_ACCESS);
	char *bytes = rig_alloc(rig, LONGEST), *out = local_pattern(rig, LONGEST, 1);
	uint64_t count = 0;
	struct request *look;
	struct place place;
	struct fid_mr *mr;

	require_ok(fi_mr_reg(rig->domain, bytes, LONGEST, REMOTE_ACCESS, 0, fresh_key(),
			     FI_RMA_EVENT, &mr, NULL));
	region_ready(rig, mr, cntr);
	place = region_trade(rig, mr, bytes);
	look = request_word(rig, FETCH, 0, place);
	look->operation = FI_ATOMIC_READ;
	request_run(rig, look);
	for (enum verb verb = WRITE; verb < VERBS; verb++) {
		memset(bytes, 0, WORD);
		rig_meet(rig);
		request_run(rig, request_word(rig, verb, 1, other.peer));
		request_run(rig, request_word(rig, verb, 1, place));
		rig_meet(rig);
		count += verb != READ;
		expect_counts(rig, cntr, count, 0);
	}
	rig_meet(rig);
	request_post(rig, request_new(rig, WRITE, out, LONGEST, place));
	while (fi_cntr_read(cntr) == count) /* The counter alone drives the target. */
		if (!check_on_weft())
			rig_poll(rig);
	require_pattern(bytes, LONGEST, 1);
	settle(rig);
	expect_counts(rig, cntr, count + 1, 0);
	require_equal(fi_close(&cntr->fid), -FI_EBUSY);
}

static void bind_one_to_all(struct rig *rig)
{
	common = counter_bind(
		rig, FI_SEND | FI_RECV | (rig->check->caps & FI_RMA ? FI_READ | FI_WRITE : 0),
		FI_WAIT_UNSPEC);
}

/* No queue is read: the counter's calls make all the progress, the target's too. */
TRANSFER_CASE(waits_drive_every_transfer, .caps = FI_RMA, .prepare = bind_one_to_all, SILENT)
{
	static const enum verb verbs[] = { RECV, WRITE, READ, SEND };
	struct window window = window_open(rig, 9 * MIB + 3, REMOTE_ACCESS);
	char *out = local_pattern(rig, window.len, 1);
	char *buffers[] = { local_alloc(rig, window.len), out, local_alloc(rig, window.len), out };

	for (size_t i = 0; i < COUNT(protocol_sizes); i++) {
		size_t len = rig_fit(rig, protocol_sizes[i]);

		for (size_t k = 0; k < COUNT(verbs); k++)
			request_post(rig, request_new(rig, verbs[k], buffers[k], len, window.peer));
		expect_equal(fi_cntr_wait(common, (i + 1) * COUNT(verbs), -1), 0);
		expect_equal(fi_cntr_read(common), (i + 1) * COUNT(verbs));
		require_pattern(buffers[0], len, 1);
	}
	require_equal(fi_close(&common->fid), -FI_EBUSY);
}

TRANSFER_CASE(set_and_add, .ranks = 1)
{
	struct fid_cntr *cntr = counter_open(rig, FI_WAIT_UNSPEC);
	const uint64_t large = UINT64_C(1) << 40;

	expect_counts(rig, cntr, 0, 0);
	require_ok(fi_cntr_add(cntr, 5));
	require_ok(fi_cntr_adderr(cntr, 2));
	expect_counts(rig, cntr, 5, 2);
	require_ok(fi_cntr_add(cntr, large));
	expect_counts(rig, cntr, large + 5, 2);
	require_ok(fi_cntr_wait(cntr, large, 1000));
	require_ok(fi_cntr_set(cntr, 3));
	eventually(rig, fi_cntr_read(cntr) == 3);
	require_ok(fi_cntr_seterr(cntr, 7));
	expect_counts(rig, cntr, 3, 7);
}

TRANSFER_CASE(waits_time_out, .prepare = bind_one_to_all, .ranks = 1, .seconds = 10)
{
	double start = tool_now();

	require_ok(fi_cntr_wait(common, 0, 0));
	require_equal(fi_cntr_wait(common, 1, 0), -FI_ETIMEDOUT);
	require_equal(fi_cntr_wait(common, 1, 50), -FI_ETIMEDOUT);
	require(tool_now() - start >= 0.048);
	expect_counts(rig, common, 0, 0);
}

TRANSFER_CASE(an_error_ends_a_wait, .prepare = bind_one_to_all, .seconds = 10)
{
	struct request *request = request_new(rig, rig->rank ? RECV : SEND, local_alloc(rig, 2),
					      rig->rank ? 1 : 2, NOWHERE);

	rig_warm_up(rig);
	if (!rig->rank)
		usleep(DELAY_US);
	request_post(rig, request);
	if (rig->rank) {
		require_equal(fi_cntr_wait(common, 100, -1), -FI_EAVAIL);
		require_equal(fi_cntr_readerr(common), 1);
		/* It is a change that ends a wait, not an error from before. */
		require_equal(fi_cntr_wait(common, 100, 10), -FI_ETIMEDOUT);
	}
	rig_wait(rig, &request->op);
}

static void wait_in_vain(struct rig *rig, int milliseconds)
{
	require_equal(fi_cntr_wait(common, 100, milliseconds), -FI_ETIMEDOUT);
}

/* With FI_WAIT_UNSPEC, the API would also allow it to spin. */
TRANSFER_CASE(a_waiter_sleeps, .caps = FI_RMA, .prepare = bind_one_to_all, .weft_only = true)
{
	struct window window = window_open(rig, WORD, REMOTE_ACCESS);

	request_run(rig, request_word(rig, WRITE, 1, window.peer));
	rig_meet(rig);
	rig_require_rest(rig, wait_in_vain);
}

static void *change_later(void *change)
{
	usleep(DELAY_US);
	require_ok((*(int (**)(struct fid_cntr *, uint64_t))change)(common, 10));
	return NULL;
}

TRANSFER_CASE(another_thread_ends_a_wait, .prepare = bind_one_to_all, .threaded = true, .ranks = 1,
	      .seconds = 10)
{
	int (*changes[])(struct fid_cntr *, uint64_t) = { fi_cntr_set, fi_cntr_add, fi_cntr_seterr,
							  fi_cntr_adderr };

	for (size_t i = 0; i < COUNT(changes); i++) {
		pthread_t thread;

		require_ok(pthread_create(&thread, NULL, change_later, &changes[i]));
		require_equal(fi_cntr_wait(common, 10 * (i + 1), -1), i < 2 ? 0 : -FI_EAVAIL);
		require_ok(pthread_join(thread, NULL));
	}
}

static void bind_wrongly(struct rig *rig)
{
	counter_bind(rig, FI_SEND, FI_WAIT_NONE);
	common = counter_open(rig, FI_WAIT_NONE);
	require(fi_ep_bind(rig->ep, &common->fid, FI_SEND | FI_RECV) < 0);
	require(fi_ep_bind(rig->ep, &common->fid, FI_PEEK) < 0);
}

TRANSFER_CASE(wrong_calls, .prepare = bind_wrongly, .weft_only = true)
{
	struct fid_cntr *cntr;

	require(fi_cntr_open(rig->domain, &(struct fi_cntr_attr){ .events = 77 }, &cntr, NULL) < 0);
	require(fi_cntr_open(rig->domain, &(struct fi_cntr_attr){ .flags = FI_PEEK }, &cntr, NULL) <
		0);
	require_equal(fi_ep_bind(rig->ep, &common->fid, FI_SEND), -FI_EINVAL);
	rig_warm_up(rig);
	expect_counts(rig, common, 0, 0);
	rig_drop(rig, common);
}
