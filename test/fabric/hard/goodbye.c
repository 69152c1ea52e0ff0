/* SPDX-License-Identifier: BSD-2-Clause */
/* Rank 1 ends in good order. That is no failure, and nothing that it had sent is lost. */
#include <unistd.h>

#include "test/fabric/hard/hard.h"

#define GOODBYE_CASE(function, ...) \
	CHECK_CASE(function, .caps = FI_DIRECTED_RECV, .weft_only = true, __VA_ARGS__)
#define SHORT_TIMEOUT .setting = "FI_WEFT_TIMEOUT_MS=100"
#define UNSENT_TAG 9
#define RACES 400

static void post_directed(struct rig *rig, struct op *op)
{
	post(rig, fi_trecv(rig->ep, NULL, 0, NULL, rig->peer, UNSENT_TAG, 0, op));
}

static void require_still_posted(struct rig *rig, struct op *op)
{
	rig_idle(rig, 0.35);
	require(!op->done);
	require_ok(fi_cancel(&rig->ep->fid, op));
	await(rig, op, FI_ECANCELED);
}

/* Return true on rank 0, once rank 1 has closed. */
static bool outlive_rank_1(struct rig *rig)
{
	rig_meet_quietly(rig);
	if (rig->rank)
		rig_close_endpoint(rig);
	rig_meet_quietly(rig);
	return !rig->rank;
}

GOODBYE_CASE(directed_receives_stay_posted, SHORT_TIMEOUT)
{
	struct op before = { 0 }, after = { 0 }, send = { 0 };

	rig_warm_up(rig);
	if (!rig->rank)
		post_directed(rig, &before);
	if (!outlive_rank_1(rig))
		return;
	/* For half a second, datagrams on verbs still go to the old queue pair, unrefused. */
	rig_idle(rig, strstr(rig->provider, "verbs") ? 0.6 : 0.1);
	post_directed(rig, &after);
	require_ok(rig_tsendmsg(rig, NULL, 0, 1, &send, 0));
	await(rig, &send, FI_ECONNREFUSED);
	require_still_posted(rig, &before);
	require_still_posted(rig, &after);
}

GOODBYE_CASE(from_a_peer_that_never_polled, SHORT_TIMEOUT)
{
	struct op op = { 0 };

	rig_watch_log();
	if (!rig->rank) {
		post_directed(rig, &op);
		rig_idle(rig, QUIET_SECONDS);
	}
	if (!outlive_rank_1(rig))
		return;
	rig_idle(rig, 1);
	require_still_posted(rig, &op);
}

GOODBYE_CASE(from_a_peer_whose_call_was_not_answered, SHORT_TIMEOUT)
{
	struct op op = { 0 }, its = { 0 };

	rig_watch_log();
	if (rig->rank)
		post_directed(rig, &its);
	rig_meet_quietly(rig);
	if (!rig->rank) {
		rig_idle(rig, QUIET_SECONDS);
		post_directed(rig, &op);
	}
	if (!outlive_rank_1(rig))
		return;
	rig_idle(rig, 1);
	require_still_posted(rig, &op);
}

GOODBYE_CASE(a_peer_that_went_unseen_is_named_and_not_failed, SHORT_TIMEOUT)
{
	struct op op = { 0 };

	if (!outlive_rank_1(rig))
		return;
	rig_watch_log();
	post_directed(rig, &op);
	require_still_posted(rig, &op);
	require_said("it has ended, or not started");
}

GOODBYE_CASE(a_death_before_any_poll_still_fails_them, SHORT_TIMEOUT, .seconds = 10)
{
	struct op op = { 0 };

	if (strstr(rig->provider, "ofi_") || rig_is_gni(rig))
		check_skip("on this link, only the peer's own progress takes a connection");
	if (!rig->rank) {
		post_directed(rig, &op);
		rig_idle(rig, QUIET_SECONDS);
	}
	rig_meet_quietly(rig);
	if (rig->rank)
		check_die();
	require(rig_wait(rig, &op));
}

/* Each receive is the first contact with an endpoint that closes at about that moment. */
GOODBYE_CASE(from_peers_that_close_as_they_are_called, SHORT_TIMEOUT)
{
	struct op *ops = rig_alloc(rig, RACES * sizeof(*ops));

	rig_watch_log();
	for (size_t i = 0; i < RACES; i++) {
		struct end end = rig->rank ? end_open(rig) : (struct end){ .ep = rig->ep };

		rig_swap_names(rig, &end.ep->fid);
		ops[i] = (struct op){ 0 };
		rig_meet_quietly(rig);
		for (double at = tool_now() + 1e-6 * (double)rig_draw(rig, 200); tool_now() < at;)
			;
		if (rig->rank) {
			end_close(&end);
		} else {
			rig->peer = rig_insert_name(rig, rig->av, rig->names[1]);
			post_directed(rig, &ops[i]);
			rig_poll(rig);
		}
	}
	if (!rig->rank)
		rig_idle(rig, 1.5);
	for (size_t i = 0; !rig->rank && i < RACES; i++) {
		require(!ops[i].done);
		require_ok(fi_cancel(&rig->ep->fid, &ops[i]));
		await(rig, &ops[i], FI_ECANCELED);
	}
}

static void collect(struct rig *rig, size_t count, size_t len)
{
	char *source = rig_pattern(rig, len + count, 1), *buf = rig_alloc(rig, len);
	struct op receive = { 0 };

	for (size_t i = 0; i < count; i++, receive = (struct op){ 0 }) {
		post(rig, fi_trecv(rig->ep, buf, len, NULL, rig->peer, 1, 0, &receive));
		await(rig, &receive, 0);
		require(!memcmp(buf, source + i, len));
	}
}

/* Have rank 1 earn the largest credit. Rank 0 makes no call after this. */
static void earn_credit(struct rig *rig)
{
	char *buf = rig_alloc(rig, 8 * KIB);

	for (int i = 0; i < 200; i++) {
		if (rig->rank)
			rig_send(rig, buf, 8 * KIB, 2);
		else
			rig_recv(rig, buf, 8 * KIB, 2);
		rig_meet(rig);
	}
	rig_warm_up(rig);
	rig_meet_quietly(rig);
}

/* Rank 1 injects until the link is full. */
GOODBYE_CASE(a_full_link_holds_up_no_close, .one_host = true)
{
	char *source = rig_pattern(rig, MIB, 1);
	struct op op = { 0 };
	uint64_t count = 0;

	if (rig_needs_acks(rig) || rig_is_gni(rig))
		check_skip("on this link, only the peer's own progress takes an inject");
	earn_credit(rig);
	while (rig->rank && !fi_tinject(rig->ep, source + count, 8, rig->peer, 1))
		count++;
	count += trade(rig, count);
	require(count > (rig_needs_credit(rig) ? 2 : 400));
	if (!outlive_rank_1(rig))
		return;
	post_directed(rig, &op);
	collect(rig, count, 8);
	require_still_posted(rig, &op);
}

/* Rank 0 makes no call until rank 1 has closed, or for @seconds. Its first call then writes. */
static void look_late(struct rig *rig, size_t count, int seconds)
{
	const size_t len = 16 * KIB;
	char *source = rig_pattern(rig, len + count, 1);

	if (strcmp(rig->provider, "weft") != 0 && strcmp(rig->provider, "tcp") != 0)
		check_skip("only on tcp's link are so many sends done with an idle peer");
	earn_credit(rig);
	if (rig->rank) {
		for (size_t i = 0; i < count; i++)
			rig_send(rig, source + i, len, 1);
		rig_watch_log();
		rig_close_endpoint(rig);
		if (seconds)
			require_said("a close waits until its data has been taken by peer");
		rig_tell(rig, 0, 0);
		return;
	}
	sleep((unsigned int)seconds);
	require(seconds ? !rig_has_news(rig, 1) : rig_hear(rig, 1, NULL));
	require_ok(fi_tinject(rig->ep, NULL, 0, rig->peer, 1));
	collect(rig, count, len);
	require(!seconds || rig_hear(rig, 1, NULL));
}

GOODBYE_CASE(done_sends_outlive_the_close, .no_thread = true, .setting = "FI_WEFT_LINKS=tcp",
	     .one_host = true)
{
	look_late(rig, 100, 0);
}

GOODBYE_CASE(done_sends_wait_for_a_late_receiver, .no_thread = true, .setting = "FI_WEFT_LINKS=tcp",
	     .one_host = true)
{
	if (!rig->rank)
		narrow_listeners();
	rig_meet_quietly(rig);
	if (rig->rank) /* It is to be rank 0 that accepts. */
		rig_send(rig, NULL, 0, 3);
	rig_meet(rig);
	look_late(rig, 10, 11);
}

/* Each rank closes an endpoint whose sends wait for the other's rig->ep, which nobody drives. */
GOODBYE_CASE(closes_that_wait_for_each_other_end, .no_thread = true, .setting = "FI_WEFT_LINKS=tcp",
	     .one_host = true)
{
	char *source = rig_pattern(rig, 2 * KIB, 1), *buf = rig_alloc(rig, KIB);
	struct op hello = { 0 };
	uint64_t count = 0;
	struct end end;

	if (!rig_needs_acks(rig) && !rig_is_gni(rig) && !rig_copies_by_device(rig))
		narrow_listeners();
	rig_meet_quietly(rig);
	end = end_open(rig);
	require_ok(fi_tsend(end.ep, NULL, 0, NULL, rig->peer, 2, &hello));
	for (; !hello.done; rig_poll(rig))
		rig_read(rig, end.cq, 0);
	rig_meet(rig);
	rig_meet_quietly(rig);
	while (count < 20 && !fi_tinject(end.ep, source + count, KIB, rig->peer, 1))
		count++;
	count = trade(rig, count);
	end_close(&end);
	for (uint64_t i = 0; i < count; i++) {
		rig_recv(rig, buf, KIB, 1);
		require(!memcmp(buf, source + i, KIB));
	}
}

/* Rank 0 drops the first packet that could hold the goodbye, and then writes. */
GOODBYE_CASE(a_lost_goodbye_is_sent_again, .setting = "FI_WEFT_LINKS=tcp", .one_host = true)
{
	struct op op = { 0 };

	if (strcmp(rig->provider, "weft") != 0 && strcmp(rig->provider, "tcp") != 0)
		check_skip("it is about tcp's link");
	rig_warm_up(rig);
	rig_idle(rig, 0.1);
	if (!rig->rank) {
		post_directed(rig, &op);
		drop_input(true);
	}
	rig_meet_quietly(rig);
	if (rig->rank) {
		rig_close_endpoint(rig);
		return;
	}
	usleep(100000);
	drop_input(false);
	require_ok(fi_tinject(rig->ep, NULL, 0, rig->peer, 1));
	rig_idle(rig, 0.5);
	require_still_posted(rig, &op);
}
