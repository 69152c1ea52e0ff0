/* SPDX-License-Identifier: BSD-2-Clause */
/* One-sided transfers that must fail: refused by the target, or wrongly called. */
#include "test/fabric/transfer/transfer.h"

#define UNKNOWN_KEY 0x5eed
#define OLD 1 /* What a window holds. */

enum flaw { KEY, CLOSED, RANGE, RIGHTS };

/* The window is the middle third of its memory, so that a stray access lands where it shows. */
static struct window guarded_window(struct rig *rig, size_t len, uint64_t access)
{
	char *bytes = memset(rig_alloc(rig, 3 * len), OLD, 3 * len);

	return window_over(rig, bytes + len, len, access);
}

static bool is_untouched(const struct window *window)
{
	return all_bytes_are(window->bytes - window->len, 3 * window->len, OLD);
}

/* A request that would change an untouched window, or learn its bytes. */
static struct request *intruder(struct rig *rig, enum verb verb, void *buf, size_t len,
				struct place place)
{
	struct request *request = request_new(rig, verb, memset(buf, 9, len), len, place);

	verb_limit(rig, verb, request->operation);
	if (verb == COMPARE)
		memset(words(&request->compare), OLD, len);
	request->flags = verb == WRITE || verb == ATOMIC ? FI_DELIVERY_COMPLETE : 0;
	return request;
}

static void await_refusal(struct rig *rig, struct request *request, int code)
{
	struct fi_cq_err_entry *entry = &request->op.result;

	if (is_inject(request)) {
		eventually(rig, journal.count);
		expect_equal(journal.count--, 1);
		entry = journal.entries;
	} else {
		rig_wait(rig, &request->op);
	}
	expect(entry->err);
	expect(entry->flags & verb_flags(request->verb) & ONE_SIDED);
	if (check_on_weft()) {
		expect_equal(entry->err, code);
		expect_equal(entry->flags, verb_flags(request->verb));
	}
	expect(!memchr(words(&request->local), OLD, request->local.iov[0].iov_len));
	expect(!request->result.count ||
	       all_bytes_are(words(&request->result), pieces_len(&request->result), 0));
}

/* The API lets an endpoint be disabled by such an error, so each has a case of its own. */
static void refuse_once(struct rig *rig, enum verb verb, enum flaw flaw)
{
	static const int codes[] = { FI_ENOKEY, FI_ENOKEY, FI_EFAULT, FI_EACCES };
	uint64_t needed = verb == READ ? FI_REMOTE_READ : FI_REMOTE_WRITE;
	struct window window =
		guarded_window(rig, 64, REMOTE_ACCESS & ~(flaw == RIGHTS ? needed : 0));
	size_t len = least(2 * WORD, verb_limit(rig, verb, verb == COMPARE ? FI_CSWAP : FI_SUM));
	struct request *request = intruder(rig, verb, local_alloc(rig, len), len, window.peer);

	if (flaw == KEY)
		request->ranges[0].key ^= UNKNOWN_KEY;
	if (flaw == CLOSED)
		region_close(rig, window.mr);
	if (flaw == RANGE)
		request->ranges[0].addr += window.len - len + WORD;
	rig_warm_up(rig);
	if (!rig->rank)
		await_refusal(rig, request_post(rig, request), codes[flaw]);
	settle(rig);
	require(is_untouched(&window));
}

#define REFUSAL_CASE(function, needs, verb, flaw)                                                 \
	TRANSFER_CASE(function, .caps = (needs), .op_flags = FI_DELIVERY_COMPLETE, .seconds = 10) \
	{                                                                                         \
		refuse_once(rig, verb, flaw);                                                     \
	}

REFUSAL_CASE(write_with_a_wrong_key, FI_RMA, WRITE, KEY)
REFUSAL_CASE(write_with_a_closed_key, FI_RMA, WRITE, CLOSED)
REFUSAL_CASE(write_past_the_end, FI_RMA, WRITE, RANGE)
REFUSAL_CASE(write_without_the_right, FI_RMA, WRITE, RIGHTS)
REFUSAL_CASE(read_with_a_wrong_key, FI_RMA, READ, KEY)
REFUSAL_CASE(read_with_a_closed_key, FI_RMA, READ, CLOSED)
REFUSAL_CASE(read_past_the_end, FI_RMA, READ, RANGE)
REFUSAL_CASE(read_without_the_right, FI_RMA, READ, RIGHTS)
REFUSAL_CASE(atomic_with_a_wrong_key, FI_ATOMIC, ATOMIC, KEY)
REFUSAL_CASE(atomic_past_the_end, FI_ATOMIC, FETCH, RANGE)
REFUSAL_CASE(atomic_without_the_right, FI_ATOMIC, COMPARE, RIGHTS)

struct targets {
	struct window open, closed, readable, writable;
	uint64_t refusals;
};

static void refuse(struct rig *rig, struct targets *targets, const struct request *model,
		   struct place place, int code)
{
	struct request request = *model;
	struct fi_rma_iov *last = &request.ranges[request.range_count - 1];

	last->addr = place.addr;
	last->key = place.key;
	await_refusal(rig, request_post(rig, &request), code);
	targets->refusals++;
}

/* Spoil the request's last range in each way. */
static void refuse_each_flaw(struct rig *rig, struct targets *targets, const struct request *model)
{
	size_t len = model->ranges[model->range_count - 1].len, size = targets->open.len;
	const uint64_t offsets[] = { size - len + 1,	size,
				     size + 1,		UINT64_C(1) << 32,
				     UINT64_C(1) << 63, -(uint64_t)len,
				     UINT64_MAX };
	uint64_t key = targets->open.peer.key;

	refuse(rig, targets, model, (struct place){ 0, UNKNOWN_KEY }, FI_ENOKEY);
	refuse(rig, targets, model, (struct place){ 0, key ^ UINT64_C(1) << 40 }, FI_ENOKEY);
	refuse(rig, targets, model, targets->closed.peer, FI_ENOKEY);
	for (size_t i = 0; i < COUNT(offsets); i++)
		refuse(rig, targets, model, beyond(targets->open.peer, offsets[i]), FI_EFAULT);
	if (model->verb != READ)
		refuse(rig, targets, model, targets->readable.peer, FI_EACCES);
	if (verb_flags(model->verb) & FI_READ)
		refuse(rig, targets, model, targets->writable.peer, FI_EACCES);
}

static void refuse_each_form(struct rig *rig, struct targets *targets, struct request *request)
{
	size_t len = request->ranges[0].len;

	for (request->form = 0; has_form(request->verb, request->form); request->form++)
		if (!is_inject(request) || len <= rig->info->tx_attr->inject_size)
			refuse_each_flaw(rig, targets, request);
	if (rig->info->tx_attr->rma_iov_limit < 2)
		return;
	request->form = MESSAGE;
	request->range_count = 2;
	request->ranges[0].len = len - WORD;
	request->ranges[1].len = WORD;
	refuse_each_flaw(rig, targets, request);
}

static void refuse_everything(struct rig *rig)
{
	static const size_t lengths[] = { 2 * WORD, 5000, 300 * KIB };
	const size_t size = 512 * KIB;
	char *buf = local_alloc(rig, size);
	struct targets targets = { 0 };
	struct request *fetch;

	targets.open = guarded_window(rig, size, REMOTE_ACCESS);
	targets.closed = guarded_window(rig, size, REMOTE_ACCESS);
	targets.readable = guarded_window(rig, size, FI_REMOTE_READ | FI_READ | FI_WRITE);
	targets.writable = guarded_window(rig, size, FI_REMOTE_WRITE | FI_READ | FI_WRITE);
	region_close(rig, targets.closed.mr);
	journal_watch(rig, NULL);
	rig_meet(rig);
	for (enum verb verb = WRITE; verb < VERBS; verb++)
		for (size_t i = 0; i < COUNT(lengths) - (verb >= ATOMIC); i++)
			refuse_each_form(rig, &targets,
					 intruder(rig, verb, buf, lengths[i], targets.open.peer));
	settle(rig);
	require_equal(journal.count, 0);
	require(is_untouched(&targets.open) && is_untouched(&targets.closed));
	require(is_untouched(&targets.readable) && is_untouched(&targets.writable));
	require_equal(rig_stat(rig, "access.refused"), targets.refusals);
	rig_meet(rig);

	/* The last byte is within reach, and reading atomically needs no right to write. */
	request_run(rig, request_new(rig, WRITE, buf, 1, beyond(targets.writable.peer, size - 1)));
	fetch = request_word(rig, FETCH, 0, beyond(targets.readable.peer, size - WORD));
	fetch->operation = FI_ATOMIC_READ;
	request_run(rig, fetch);
	require(all_bytes_are(words(&fetch->result), WORD, OLD));
	rig_meet(rig);
	require_equal(targets.writable.bytes[size - 1], 9);
	require(rig_stat(rig, ".connections") <= 2);
}

TRANSFER_CASE(each_refusal_leaves_all_as_it_was, .caps = ONE_SIDED, .weft_only = true)
{
	refuse_everything(rig);
}

TRANSFER_CASE(each_refusal_by_self, .caps = ONE_SIDED, .ranks = 1, .weft_only = true)
{
	refuse_everything(rig);
}

TRANSFER_CASE(refusals_among_successes, .caps = FI_RMA, .bind_flags = FI_SELECTIVE_COMPLETION,
	      .weft_only = true)
{
	struct request *requests[300];
	struct window window = window_open(rig, COUNT(requests) * WORD, REMOTE_ACCESS);

	for (size_t i = 0; i < COUNT(requests); i++) {
		requests[i] = request_word(rig, WRITE, i, beyond(window.peer, i * WORD));
		requests[i]->ranges[0].key ^= i % 3 == 1 ? UNKNOWN_KEY : 0;
		requests[i]->flags = i % 3 == 2 ? FI_COMPLETION : 0;
		request_post(rig, requests[i]);
	}
	request_await(rig, requests[COUNT(requests) - 1]);
	settle(rig);
	for (size_t i = 0; i < COUNT(requests); i++) {
		require_equal(requests[i]->op.done, i % 3 != 0);
		require_equal(requests[i]->op.result.err, i % 3 == 1 ? FI_ENOKEY : 0);
		require_equal(((uint64_t *)window.bytes)[i], i % 3 == 1 ? 0 : i);
	}
}

TRANSFER_CASE(endpoint_that_is_no_target,
	      .caps = ONE_SIDED | FI_READ | FI_WRITE | FI_SEND | FI_RECV, .weft_only = true)
{
	struct window window = guarded_window(rig, WORD, REMOTE_ACCESS);

	for (enum verb verb = WRITE; verb < VERBS; verb++) {
		struct request *request =
			intruder(rig, verb, local_alloc(rig, WORD), WORD, window.peer);

		await_refusal(rig, request_post(rig, request),
			      rig_is_direct(rig) ? FI_EOPNOTSUPP : FI_EACCES);
	}
	rig_warm_up(rig);
	require(is_untouched(&window));
}

static struct fid_cntr *outcomes;

static void count_outcomes(struct rig *rig)
{
	outcomes = counter_bind(rig, FI_READ | FI_WRITE, FI_WAIT_NONE);
}

static void call_wrongly(struct rig *rig, const struct request *model)
{
	const struct fi_tx_attr *tx = rig->info->tx_attr;
	struct request request = *model;
	fi_addr_t peer = rig->peer;

	request.flags = FI_COMMIT_COMPLETE;
	expect_equal(request_try(rig, &request), -FI_EBADFLAGS);
	request.flags = FI_TRIGGER; /* Its context names no counter. */
	expect(request_try(rig, &request) < 0);
	request = *model;
	request.local = pieces_alloc(rig, pieces_len(&model->local), WORD, tx->iov_limit + 1);
	expect_equal(request_try(rig, &request), -FI_EINVAL);
	request.local = whole(NULL, pieces_len(&model->local));
	expect_equal(request_try(rig, &request), -FI_EINVAL);
	request = *model;
	request.range_count = tx->rma_iov_limit + 1;
	expect_equal(request_try(rig, &request), -FI_EINVAL);
	request.range_count = 0;
	expect_equal(request_try(rig, &request), -FI_EINVAL);
	request = *model;
	request.ranges[0].len -= WORD;
	expect_equal(request_try(rig, &request), -FI_EINVAL);
	request = *model;
	request.form = INJECT;
	if (has_form(request.verb, INJECT))
		expect_equal(request_try(rig, &request), -FI_EMSGSIZE);
	request.form = PLAIN;
	rig->peer = 77;
	if (rig->info->ep_attr->type == FI_EP_RDM)
		expect_equal(request_try(rig, &request), -FI_EINVAL);
	rig->peer = peer;
}

TRANSFER_CASE(wrong_calls, .caps = ONE_SIDED, .prepare = count_outcomes, .weft_only = true)
{
	size_t len = rig->info->tx_attr->inject_size + WORD;
	struct window window = guarded_window(rig, len, REMOTE_ACCESS);
	char *buf = local_alloc(rig, len);

	rig_warm_up(rig);
	for (enum verb verb = WRITE; verb < VERBS; verb++)
		call_wrongly(rig, intruder(rig, verb, buf, len, window.peer));
	require_equal(fi_writemsg(rig->ep, NULL, 0), -FI_EINVAL);
	require_equal(fi_readmsg(rig->ep, NULL, 0), -FI_EINVAL);
	require_equal(fi_atomicmsg(rig->ep, NULL, 0), -FI_EINVAL);
	require_equal(fi_write(rig->ep, buf, SIZE_MAX, NULL, rig->peer, 0, 0, NULL), -FI_EMSGSIZE);
	settle(rig);
	require(is_untouched(&window));
	expect_counts(rig, outcomes, 0, 0);
	request_run(rig, request_word(rig, READ, 0, window.peer));
}

TRANSFER_CASE(a_target_allows_only_its_capabilities,
	      .caps = FI_RMA | FI_READ | FI_REMOTE_READ | FI_SEND | FI_RECV, .weft_only = true)
{
	struct window window = guarded_window(rig, WORD, REMOTE_ACCESS);
	char *buf = local_alloc(rig, WORD);

	for (enum verb verb = WRITE; verb < VERBS; verb++) {
		struct request *request = intruder(rig, verb, buf, WORD, window.peer);

		if (verb == READ)
			request_run(rig, request);
		else
			await_refusal(rig, request_post(rig, request),
				      rig_is_direct(rig) ? FI_EOPNOTSUPP : FI_EACCES);
	}
	settle(rig);
	require(is_untouched(&window));
}
