/* SPDX-License-Identifier: BSD-2-Clause */
/* Rank 1 posts a burst, whose operations may be held back to share a write. None may stay held. */
#include "test/fabric/hard/hard.h"

#define BURST 100
#define BURST_CASE(function, ...) \
	CHECK_CASE(function, .weft_only = true, .setting = "FI_WEFT_LINKS=tcp", __VA_ARGS__)

static void skip_but_on_tcp(const struct rig *rig)
{
	if (strcmp(rig->provider, "weft") != 0 && strcmp(rig->provider, "tcp") != 0)
		check_skip("only tcp's link holds injects");
}

static void start(struct rig *rig)
{
	rig_warm_up(rig);
	rig_meet_quietly(rig);
}

/* The one buffer is reused at once, as an inject allows. */
static void inject_all(struct rig *rig)
{
	for (uint64_t i = 0; rig->rank && i < BURST; i++)
		require_ok(fi_tinject(rig->ep, &i, sizeof(i), rig->peer, 1));
}

static void take_all(struct rig *rig)
{
	for (uint64_t i = 0, got; !rig->rank && i < BURST; i++) {
		require_equal(rig_recv(rig, &got, sizeof(got), 1), sizeof(got));
		require_equal(got, i);
	}
}

BURST_CASE(injects_need_no_further_call)
{
	skip_but_on_tcp(rig);
	start(rig);
	inject_all(rig);
	take_all(rig);
	rig_meet_quietly(rig);
}

BURST_CASE(sends_need_no_further_call)
{
	uint64_t *numbers = rig_alloc(rig, BURST * sizeof(*numbers));
	struct op ops[BURST] = { 0 };

	start(rig);
	for (size_t i = 0; rig->rank && i < BURST; i++) {
		numbers[i] = i;
		require_ok(fi_tsend(rig->ep, &numbers[i], WORD, NULL, rig->peer, 1, &ops[i]));
	}
	take_all(rig);
	rig_meet_quietly(rig);
	for (size_t i = 0; rig->rank && i < BURST; i++)
		await(rig, &ops[i], 0);
}

/* After so many bursts that were polled for at once, even a lone send may be held. */
BURST_CASE(a_lone_send_after_many_bursts_needs_no_further_call)
{
	const uint64_t number = 7;
	struct op ops[8];
	uint64_t got;

	start(rig);
	for (int round = 0; round < 100; round++) {
		memset(ops, 0, sizeof(ops));
		for (size_t i = 0; rig->rank && i < COUNT(ops); i++)
			require_ok(fi_tsend(rig->ep, &number, WORD, NULL, rig->peer, 1, &ops[i]));
		for (size_t i = 0; i < COUNT(ops); i++) {
			if (rig->rank)
				await(rig, &ops[i], 0);
			else
				rig_recv(rig, &got, WORD, 1);
		}
	}
	memset(ops, 0, sizeof(ops));
	if (rig->rank)
		require_ok(fi_tsend(rig->ep, &number, WORD, NULL, rig->peer, 2, ops));
	else
		require_equal(rig_recv(rig, &got, WORD, 2), WORD);
	rig_meet_quietly(rig);
	if (rig->rank)
		await(rig, ops, 0);
}

BURST_CASE(injected_writes_need_no_further_call, .caps = FI_RMA, .hint = hint_mr_modes)
{
	struct window window = window_open(rig, BURST * WORD, FI_REMOTE_WRITE);
	struct op last = { 0 };

	skip_but_on_tcp(rig);
	start(rig);
	for (uint64_t i = 0; rig->rank && i < BURST; i++)
		require_ok(fi_inject_write(rig->ep, &i, WORD, rig->peer,
					   window.peer.addr + i * WORD, window.peer.key));
	if (rig->rank) {
		require_ok(fi_tinject(rig->ep, NULL, 0, rig->peer, 1));
	} else {
		require_ok(rig_trecvmsg(rig, NULL, 0, 1, &last, 0));
		await(rig, &last, 0);
	}
	for (uint64_t i = 0; !rig->rank && i < BURST; i++)
		require(!memcmp(window.bytes + i * WORD, &i, WORD));
	rig_meet_quietly(rig);
}

/* Rank 1 does @end straight after its burst. */
static void end_after_burst(struct rig *rig, void (*end)(struct rig *rig))
{
	skip_but_on_tcp(rig);
	start(rig);
	inject_all(rig);
	if (rig->rank)
		end(rig);
	take_all(rig);
}

BURST_CASE(a_close_sends_what_is_held)
{
	end_after_burst(rig, rig_close_endpoint);
}

static void leave(struct rig *rig)
{
	exit(0);
}

BURST_CASE(exit_sends_what_is_held)
{
	if (SANITIZED)
		check_skip("a sanitizer would report the objects that are left open");
	end_after_burst(rig, leave);
}

static void die(struct rig *rig)
{
	check_die();
}

BURST_CASE(without_the_thread_nothing_is_held, .no_thread = true)
{
	end_after_burst(rig, die);
}

static void complete_and_die(struct rig *rig)
{
	struct op op = { 0 };

	require_ok(rig_tsendmsg(rig, NULL, 0, 2, &op, FI_INJECT));
	await(rig, &op, 0);
	check_die();
}

BURST_CASE(a_later_completion_sends_what_is_held)
{
	end_after_burst(rig, complete_and_die);
}

static void prepare_to_sleep_and_die(struct rig *rig)
{
	while (fi_trywait(rig->fabric, &(struct fid *){ &rig->cq->fid }, 1))
		rig_poll(rig);
	check_die();
}

BURST_CASE(a_sleep_sends_what_is_held, .wait_obj = FI_WAIT_FD)
{
	end_after_burst(rig, prepare_to_sleep_and_die);
}

/* A wait that finds its count makes no progress, so only an inject that has gone may count. */
BURST_CASE(a_counter_counts_no_inject_that_is_held)
{
	struct fid_cntr *counter = rig_keep(rig, rig_new_counter(rig, FI_WAIT_NONE, NULL));

	skip_but_on_tcp(rig);
	start(rig);
	require_ok(fi_ep_bind(rig->ep, &counter->fid, FI_SEND));
	inject_all(rig);
	if (rig->rank) {
		require_ok(fi_cntr_wait(counter, BURST, -1));
		check_die();
	}
	take_all(rig);
}
