/* SPDX-License-Identifier: BSD-2-Clause */
/* Things go away while they are in use: a connection that owes answers, and a region's memory. */
#include <sys/mman.h>
#include <unistd.h>

#include "test/fabric/hard/hard.h"

#define ANSWERED 4

/* Rank 1 fills the link while rank 0 makes no call, so its answers have to wait behind that. */
static void leave_with_answers_owed(struct rig *rig, bool shuts_down)
{
	struct window window = window_open(rig, WORD, REMOTE_ACCESS);
	struct window bulk = window_open(rig, LONG_TRANSFER, REMOTE_ACCESS);
	struct request *requests[ANSWERED] = { 0 }, *receive;

	rig_warm_up(rig);
	rig_meet_quietly(rig);
	if (rig->rank) {
		request_post(rig, request_new(rig, WRITE, bulk.bytes, bulk.len, bulk.peer));
		receive = request_post(rig, request_word(rig, RECV, 0, NOWHERE));
		rig_idle(rig, QUIET_SECONDS);
		rig_meet_quietly(rig);
		rig_wait(rig, &receive->op);
		eventually(rig, *(uint64_t *)window.bytes == 7);
		rig_meet_quietly(rig);
		if (shuts_down)
			require_ok(fi_shutdown(rig->ep, 0));
		rig_tell(rig, 0, 0);
		if (!shuts_down)
			rig_close_endpoint(rig);
		while (!rig_has_news(rig, 0))
			rig_poll(rig);
		require(rig_hear(rig, 0, NULL));
		return;
	}
	rig_meet_quietly(rig);
	requests[0] = request_word(rig, SEND, 0, NOWHERE);
	requests[1] = request_word(rig, WRITE, 1, window.peer);
	requests[2] = request_word(rig, FETCH, 2, window.peer);
	requests[3] = request_word(rig, ATOMIC, 4, window.peer);
	for (size_t i = 0; i < ANSWERED; i++) { /* An inject goes at once, with no progress. */
		requests[i]->flags = FI_DELIVERY_COMPLETE | FI_INJECT;
		request_post(rig, requests[i]);
	}
	rig_meet_quietly(rig);
	require(rig_hear(rig, 1, NULL));
	for (size_t i = 0; i < ANSWERED; i++)
		request_await(rig, requests[i]);
	require_equal(*words(&requests[2]->result), 1);
	rig_tell(rig, 1, 0);
}

TRANSFER_CASE(a_blocked_shutdown_still_answers, .caps = ONE_SIDED, .types = ON_MSG,
	      .weft_only = true)
{
	leave_with_answers_owed(rig, true);
}

/* Under keys of its own the target answers each access, and in order, even on gni. */
HINTED_CASE(a_blocked_close_still_answers, hint_own_keys, .caps = ONE_SIDED, .weft_only = true)
{
	leave_with_answers_owed(rig, false);
}

/* The peer makes no call, so the answer cannot go. It must still learn of the end. */
TRANSFER_CASE(an_answer_that_cannot_go_ends_in_an_error, .caps = FI_RMA, .weft_only = true,
	      .setting = "FI_WEFT_LINGER_MS=20", .seconds = 10)
{
	struct window window = window_open(rig, WORD, REMOTE_ACCESS);
	struct window bulk = window_open(rig, LONG_TRANSFER, REMOTE_ACCESS);
	struct request *write = request_word(rig, WRITE, 1, window.peer);
	struct request *unmatched = request_new(rig, SEND, bulk.bytes, MIB, NOWHERE);

	rig_warm_up(rig);
	rig_meet_quietly(rig);
	if (rig->rank) {
		request_post(rig, request_new(rig, WRITE, bulk.bytes, bulk.len, bulk.peer));
		rig_idle(rig, QUIET_SECONDS);
	}
	rig_meet_quietly(rig);
	if (!rig->rank) {
		write->flags = FI_INJECT;
		request_post(rig, write);
		request_post(rig, unmatched);
	}
	rig_meet_quietly(rig);
	if (rig->rank) {
		eventually(rig, window.bytes[0]);
		rig_close_endpoint(rig);
	}
	rig_meet_quietly(rig);
	if (!rig->rank) {
		rig_wait(rig, &write->op);
		require(rig_wait(rig, &unmatched->op));
	}
	rig_meet_quietly(rig);
}

static void hint_no_modes(struct fi_info *hints)
{
	hints->domain_attr->mr_mode = 0;
}

/* Four pages: writable, read-only, with no access, and not mapped. */
HINTED_CASE(a_hole_in_the_whole_address_space_is_refused, hint_no_modes, .caps = ONE_SIDED,
	    .weft_only = true)
{
	size_t page = (size_t)getpagesize();
	char *pages =
		mmap(NULL, 5 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct place start =
		region_trade(rig, region_open(rig, NULL, SIZE_MAX, REMOTE_ACCESS), NULL);
	char *buf = local_alloc(rig, 2 * page);

	require(pages != MAP_FAILED);
	require_ok(mprotect(pages + page, page, PROT_READ));
	require_ok(mprotect(pages + 2 * page, page, PROT_NONE));
	rig_warm_up(rig);
	require_ok(munmap(pages + 3 * page, page));
	start = beyond(start, trade(rig, (uintptr_t)pages));
	for (size_t i = 0; i < 5 * 5; i++) {
		enum verb verb = WRITE + i % 5;
		size_t at = i / 5, len = verb < ATOMIC ? page : WORD;
		/* The last ones are at address 8. */
		struct place place = at < 4 ? beyond(start, at * page) :
					      (struct place){ 8, start.key };
		struct request *request =
			request_post(rig, request_new(rig, verb, buf, len, place));

		expect_equal(rig_wait(rig, &request->op),
			     !at || (at == 1 && verb == READ) ? 0 : FI_EFAULT);
	}
	memset(buf, 1, 2 * page);
	await(rig, &request_post(rig, request_new(rig, WRITE, buf, 2 * page, start))->op,
	      FI_EFAULT);
	rig_meet(rig);
	require(all_bytes_are(pages, page, 0));
}
