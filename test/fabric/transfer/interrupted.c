/* SPDX-License-Identifier: BSD-2-Clause */
/* One-sided transfers that lose their key, their endpoint or their peer while under way. */
#include <unistd.h>

#include "test/fabric/transfer/transfer.h"

#define OLD 1  /* The data. */
#define LATE 2 /* What its owner puts into memory that it has got back. */

/* A device does not say why a transfer has failed. */
static int as_reported(const struct rig *rig, int err)
{
	return rig_is_direct(rig) ? FI_ECANCELED : err;
}

/* siw lends TCP the pages themselves, so a read that fails may show what came into them later. */
static bool may_show_late_bytes(const struct rig *rig, const struct request *request)
{
	return request->op.result.err && !strncmp(rig->info->domain_attr->name, "siw", 3);
}

/* Rank 0 starts a long transfer, of which only the first bytes land. */
static struct request *begin_long_transfer(struct rig *rig, enum verb verb, struct window *window)
{
	char *buf = local_alloc(rig, LONG_TRANSFER);
	struct request *request;
	const char *to;

	*window = window_open(rig, LONG_TRANSFER, REMOTE_ACCESS);
	request = request_new(rig, verb, buf, LONG_TRANSFER, window->peer);
	to = verb == WRITE ? window->bytes : buf;
	if (rig->rank == (verb == READ))
		memset(verb == WRITE ? buf : window->bytes, OLD, LONG_TRANSFER);
	rig_warm_up(rig);
	if (!rig->rank)
		request_post(rig, request);
	await_first_bytes(rig, to);
	return request;
}

static void close_in_mid_transfer(struct rig *rig, enum verb verb)
{
	struct window window;
	struct request *request = begin_long_transfer(rig, verb, &window);

	if (rig->rank) {
		region_close(rig, window.mr);
		memset(window.bytes, LATE, window.len);
	} else {
		await(rig, &request->op, as_reported(rig, FI_ENOKEY));
	}
	rig_warm_up(rig);
	require(rig->rank ? all_bytes_are(window.bytes, window.len, LATE) :
			    may_show_late_bytes(rig, request) ||
				    !memchr(words(&request->local), LATE, window.len));
}

#define MID_TRANSFER_CASE(function, helper, verb)                                     \
	TRANSFER_CASE(function, .caps = FI_RMA, .weft_only = true, .no_thread = true) \
	{                                                                             \
		helper(rig, verb);                                                    \
	}

MID_TRANSFER_CASE(key_closed_in_mid_write, close_in_mid_transfer, WRITE)
MID_TRANSFER_CASE(key_closed_in_mid_read, close_in_mid_transfer, READ)

static struct fid_cntr *served;

static void count_served(struct rig *rig)
{
	served = counter_bind(rig, FI_REMOTE_READ, FI_WAIT_NONE);
}

/* Each reply is one piece, and they are more than a link holds. So one is half sent at the close.
 */
HINTED_CASE(reads_that_outlast_their_key_are_counted, hint_own_keys, .no_thread = true,
	    .caps = FI_RMA | FI_RMA_EVENT, .prepare = count_served, .weft_only = true)
{
	/* On rxm and mrail, a longer read would be a copy, which has no reply. */
	struct window window =
		window_open(rig, rig_needs_credit(rig) ? 16000 : 250000, FI_REMOTE_READ);
	char *buf = local_alloc(rig, window.len);
	struct request *reads[64] = { 0 };
	uint64_t successes = 0;

	rig_warm_up(rig);
	rig_meet_quietly(rig);
	for (size_t i = 0; !rig->rank && i < COUNT(reads); i++)
		reads[i] = request_post(rig, request_new(rig, READ, buf, window.len, window.peer));
	for (int turn = 0; turn < 2; turn++) {
		if (turn == rig->rank)
			rig_idle(rig, QUIET_SECONDS);
		if (turn && rig->rank)
			region_close(rig, window.mr);
		rig_meet_quietly(rig);
	}
	for (size_t i = 0; i < COUNT(reads) && reads[i]; i++) {
		int err = rig_wait(rig, &reads[i]->op);

		require(!err || err == FI_ENOKEY);
		successes += !err;
	}
	require(rig->rank || successes);
	expect_counts(rig, served, trade(rig, successes), 0);
}

/* The target's endpoint goes on, and its region can be closed. */
static void lose_the_initiator(struct rig *rig, enum verb verb)
{
	struct window window;

	begin_long_transfer(rig, verb, &window);
	if (!rig->rank)
		check_die();
	require(!rig_hear(rig, 0, NULL));
	rig_idle(rig, 0.1);
	region_close(rig, window.mr);
	require_equal(rig->completions, 4); /* Those of the warm-up. */
}

static void await_failure(struct rig *rig, struct request *request)
{
	int err = rig_wait(rig, &request->op);

	require(err == FI_ECONNRESET || err == as_reported(rig, FI_ECONNRESET));
	require_equal(request->op.result.flags, verb_flags(request->verb));
}

static void lose_the_target(struct rig *rig, enum verb verb)
{
	struct window window;
	struct request *request = begin_long_transfer(rig, verb, &window);

	if (rig->rank)
		check_die();
	await_failure(rig, request);
}

MID_TRANSFER_CASE(initiator_dies_in_mid_write, lose_the_initiator, WRITE)
MID_TRANSFER_CASE(initiator_dies_in_mid_read, lose_the_initiator, READ)
MID_TRANSFER_CASE(target_dies_in_mid_write, lose_the_target, WRITE)
MID_TRANSFER_CASE(target_dies_in_mid_read, lose_the_target, READ)

/* Whichever end closes has its memory back at once. */
static void close_an_end(struct rig *rig, enum verb verb, int closer)
{
	struct window window;
	struct request *request = begin_long_transfer(rig, verb, &window);
	char *own = rig->rank ? window.bytes : (char *)words(&request->local);

	if (rig->rank == closer) {
		rig_close_endpoint(rig);
		memset(own, LATE, LONG_TRANSFER);
	} else if (!rig->rank) {
		await_failure(rig, request);
	}
	settle(rig);
	require(rig->rank == closer ? all_bytes_are(own, LONG_TRANSFER, LATE) :
				      !memchr(own, LATE, LONG_TRANSFER));
	require(closer || !request->op.done);
}

static void close_the_initiator(struct rig *rig, enum verb verb)
{
	close_an_end(rig, verb, 0);
}

static void close_the_target(struct rig *rig, enum verb verb)
{
	close_an_end(rig, verb, 1);
}

MID_TRANSFER_CASE(initiator_closes_in_mid_write, close_the_initiator, WRITE)
MID_TRANSFER_CASE(initiator_closes_in_mid_read, close_the_initiator, READ)
MID_TRANSFER_CASE(target_closes_in_mid_write, close_the_target, WRITE)
MID_TRANSFER_CASE(target_closes_in_mid_read, close_the_target, READ)

static void hint_automatic(struct fi_info *hints)
{
	hint_mr_modes(hints);
	hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
}

/* The provider's own thread serves a stream of transfers, and the key goes at any point of one. */
HINTED_CASE(key_closed_under_automatic_progress, hint_automatic, .caps = ONE_SIDED,
	    .threaded = true, .weft_only = true)
{
	char *buf = local_alloc(rig, MIB), *bytes = rig_alloc(rig, MIB);

	for (unsigned int round = 0; round < 60; round++) {
		static const enum verb verbs[] = { WRITE, READ, FETCH };
		enum verb verb = verbs[round % 3];
		size_t len = least(MIB, verb_limit(rig, verb, FI_SUM));
		struct window window =
			window_over(rig, memset(bytes, OLD, len), len, REMOTE_ACCESS);
		struct request *request =
			request_new(rig, verb, memset(buf, 0, len), len, window.peer);

		while (!rig->rank && !request->op.result.err) {
			request->op = (struct op){ 0 };
			rig_wait(rig, &request_post(rig, request)->op);
			expect(may_show_late_bytes(rig, request) ||
			       !memchr(verb == FETCH ? (char *)words(&request->result) : buf, LATE,
				       len));
		}
		if (rig->rank) {
			usleep(50 * round);
			region_close(rig, window.mr);
			memset(bytes, LATE, len);
		}
		rig_meet_quietly(rig);
		expect(rig->rank ? all_bytes_are(bytes, len, LATE) :
				   request->op.result.err == FI_ENOKEY ||
					   request->op.result.err == as_reported(rig, FI_ENOKEY));
	}
}

static struct fid_cntr *outcomes;

static void count_outcomes(struct rig *rig)
{
	outcomes = counter_bind(rig, FI_READ | FI_WRITE, FI_WAIT_NONE);
}

TRANSFER_CASE(death_fails_all_that_is_pending, .no_thread = true, .caps = ONE_SIDED | FI_FENCE,
	      .prepare = count_outcomes, .weft_only = true)
{
	struct window window = window_open(rig, 8 * MIB, REMOTE_ACCESS);
	char *buf = local_alloc(rig, window.len);
	struct request *requests[40], *inject = request_word(rig, WRITE, 9, window.peer);

	journal_watch(rig, NULL);
	rig_warm_up(rig);
	if (rig->rank) {
		rig_tell(rig, 0, 0);
		rig_hear(rig, 0, NULL);
		check_die();
	}
	require(rig_hear(rig, 1, NULL));
	inject->form = INJECT;
	request_post(rig, inject);
	for (size_t i = 0; i < COUNT(requests); i++) {
		enum verb verb = WRITE + i % 5;
		size_t len = verb < ATOMIC ? protocol_sizes[i / 5 % 7] : WORD;

		requests[i] = request_new(rig, verb, buf, len, window.peer);
		requests[i]->flags = i == 30 ? FI_FENCE : 0;
		request_post(rig, requests[i]);
	}
	rig_tell(rig, 1, 0);
	for (size_t i = 0; i < COUNT(requests); i++)
		await_failure(rig, requests[i]);
	eventually(rig, journal.count);
	require_equal(journal.entries[0].err, FI_ECONNRESET);
	expect_counts(rig, outcomes, 0, COUNT(requests) + 1);
}
