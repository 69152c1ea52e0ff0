/* SPDX-License-Identifier: BSD-2-Clause */
/* At the cap on unexpected messages: when it grows, what it holds back, and what it says. */
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "test/fabric/hard/hard.h"

#define CAP_CASE(function, ...) \
	CHECK_CASE(function, .weft_only = true, .types = ON_RDM, .seconds = 60, __VA_ARGS__)
#define SMALL_CAP .setting = "FI_WEFT_UNEXPECTED_MAX=1M"
#define DEFAULT_CAP (120 * MIB)
#define PAST_THE_CAP 150000
#define LEN 1000
#define FLOOD_TAG 1
#define WANTED_TAG 2

static ssize_t inject_number(struct rig *rig, struct fid_ep *ep, uint64_t number, uint64_t tag)
{
	uint64_t message[LEN / WORD] = { number };

	return fi_tinject(ep, message, LEN, rig->peer, tag);
}

static void send_flood(struct rig *rig, uint64_t count)
{
	for (uint64_t i = 0; i < count; i++)
		post(rig, inject_number(rig, rig->ep, i, FLOOD_TAG));
}

/* Go on from @count until none has been taken for so long. Return the new count. */
static uint64_t flood_until_held(struct rig *rig, uint64_t count, double seconds)
{
	for (double last = tool_now(); tool_now() < last + seconds * rig->slowness;) {
		if (inject_number(rig, rig->ep, count, FLOOD_TAG)) {
			rig_poll(rig);
			usleep(100);
			continue;
		}
		require(++count < 4 * PAST_THE_CAP);
		last = tool_now();
	}
	return count;
}

static void take_flood(struct rig *rig, int rank, uint64_t from, uint64_t to)
{
	uint64_t message[LEN / WORD];

	for (uint64_t i = from; i < to; i++) {
		struct op op = { 0 };

		post(rig,
		     fi_trecv(rig->ep, message, LEN, NULL, rig->addrs[rank], FLOOD_TAG, 0, &op));
		await(rig, &op, 0);
		require_equal(message[0], i);
	}
}

static uint64_t peak(struct rig *rig)
{
	return rig_stat(rig, "unexpected.peak.bytes");
}

static void bury_the_wanted(struct rig *rig, bool peeks)
{
	if (rig->rank) {
		send_flood(rig, PAST_THE_CAP);
		rig_send(rig, NULL, 0, WANTED_TAG);
		return;
	}
	if (peeks)
		rig_await_arrival(rig, WANTED_TAG);
	rig_recv(rig, NULL, 0, WANTED_TAG);
	require(peak(rig) > DEFAULT_CAP);
	take_flood(rig, 1, 0, PAST_THE_CAP);
}

/* Afterwards it is the old cap that holds, for a receiver that waits for nothing. */
CAP_CASE(it_grows_past_a_flood_and_shrinks_again, .wait_obj = FI_WAIT_UNSPEC)
{
	bury_the_wanted(rig, false);
	rig_meet(rig);
	if (rig->rank)
		flood_until_held(rig, 0, 0.5);
	rig_meet(rig);
	require(rig->rank || rig_stat(rig, "unexpected.messages") < DEFAULT_CAP / LEN);
}

/* The receive that waits would make the cap grow, if its program were waiting too. */
CAP_CASE(it_stays_for_a_receiver_that_computes)
{
	struct op wanted = { 0 };

	if (rig->rank)
		flood_until_held(rig, 0, 0.5);
	else
		require_ok(rig_trecvmsg(rig, NULL, 0, WANTED_TAG, &wanted, 0));
	rig_meet_quietly(rig);
	require(rig->rank || (peak(rig) > DEFAULT_CAP / 2 && peak(rig) < DEFAULT_CAP + 8 * MIB));
}

CAP_CASE(it_grows_past_a_flood_for_a_peek)
{
	bury_the_wanted(rig, true);
}

CAP_CASE(it_grows_beside_a_heartbeat, .ranks = 3, .caps = FI_DIRECTED_RECV)
{
	struct op wanted = { 0 };

	if (rig->rank == 1) {
		send_flood(rig, PAST_THE_CAP);
		rig_send(rig, NULL, 0, WANTED_TAG);
	} else if (rig->rank == 2) {
		for (; !rig_has_news(rig, 0); usleep(10000))
			rig_send(rig, NULL, 0, 3);
		require(rig_hear(rig, 0, NULL));
	} else {
		post(rig, fi_trecv(rig->ep, NULL, 0, NULL, rig->peer, WANTED_TAG, 0, &wanted));
		while (!wanted.done)
			rig_recv(rig, NULL, 0, 3);
		rig_tell(rig, 2, 0);
	}
}

CAP_CASE(two_that_flood_before_they_receive_go_on)
{
	send_flood(rig, PAST_THE_CAP);
	take_flood(rig, !rig->rank, 0, PAST_THE_CAP);
}

CAP_CASE(draining_a_flood_holds_its_sender_back)
{
	struct op wanted = { 0 };
	bool has_paused = false;

	if (rig->rank) {
		send_flood(rig, PAST_THE_CAP);
		return;
	}
	while (peak(rig) < DEFAULT_CAP)
		rig_poll(rig);
	for (uint64_t i = 0; i < PAST_THE_CAP; i++) {
		double start = tool_now();

		take_flood(rig, 1, i, i + 1);
		if (!i)
			require_ok(rig_trecvmsg(rig, NULL, 0, WANTED_TAG, &wanted, 0));
		if (i < 200)
			rig_idle(rig, 0.002);
		has_paused |= tool_now() - start > 0.09;
	}
	/* The cap is meant to grow once a receive has waited for 0.1 s and nothing has matched. */
	if (has_paused && peak(rig) >= DEFAULT_CAP + MIB)
		check_skip("the host held the receiver up for so long that it seemed deadlocked");
	require(peak(rig) < DEFAULT_CAP + MIB);
}

/* Rank 0 waits behind a flood that stops at a limit, which must be named. */
static void stall_at(struct rig *rig, size_t limit, const char *name)
{
	struct op wanted = { 0 };

	rig_watch_log();
	if (rig->rank)
		flood_until_held(rig, 0, 2.5);
	else
		require_ok(rig_trecvmsg(rig, NULL, 0, WANTED_TAG, &wanted, 0));
	while (!rig->rank && !rig_has_news(rig, 1))
		rig_read(rig, rig->cq, 10);
	rig_meet(rig);
	if (rig->rank)
		return;
	require_said(name);
	require(peak(rig) > limit - limit / 16 && peak(rig) < limit + limit / 8);
}

CAP_CASE(a_flood_stops_at_a_cap_that_is_set, SMALL_CAP, .wait_obj = FI_WAIT_UNSPEC)
{
	stall_at(rig, MIB, "FI_WEFT_UNEXPECTED_MAX");
}

static void write_file(const char *name, size_t number)
{
	FILE *file = fopen(name, "w");

	require(file && fprintf(file, "%zu\n", number) > 0 && !fclose(file));
}

/* A mock of either version of cgroups, in which 140 MiB are always free. */
static void mock_cgroup(struct rig *rig)
{
	FILE *groups = fopen("/proc/self/cgroup", "r");
	bool has_group = groups && fgetc(groups) != EOF;

	if (groups)
		fclose(groups);
	if (!has_group)
		check_skip("this process is in no cgroup");
	if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
	    mount("tmpfs", "/sys/fs/cgroup", "tmpfs", 0, NULL))
		check_skip("this user may not make a mount namespace");
	require(!chdir("/sys/fs/cgroup") && !mkdir("memory", 0700));
	write_file("memory.max", 1000 * MIB);
	write_file("memory.current", 860 * MIB);
	write_file("memory/memory.limit_in_bytes", 1000 * MIB);
	write_file("memory/memory.usage_in_bytes", 860 * MIB);
}

CAP_CASE(a_flood_stops_at_the_share_of_a_cgroup, .adjust = mock_cgroup, .wait_obj = FI_WAIT_UNSPEC)
{
	stall_at(rig, 140 * MIB, "half of the memory");
}

CAP_CASE(a_wanted_message_passes_a_full_cap, SMALL_CAP)
{
	uint64_t message[LEN / WORD];

	if (rig->rank)
		flood_until_held(rig, 0, 0.1);
	rig_meet(rig);
	for (uint64_t i = 0; i < 50; i++) {
		if (rig->rank) {
			post(rig, inject_number(rig, rig->ep, i, WANTED_TAG));
			continue;
		}
		if (i % 2)
			rig_await_arrival(rig, WANTED_TAG);
		rig_recv(rig, message, LEN, WANTED_TAG);
		require_equal(message[0], i);
	}
}

/* Rank 2 fills the cap and dies. Rank 1's messages are wanted only once all have come. */
static uint64_t follow_a_dead_flood(struct rig *rig)
{
	uint64_t count = 0;

	if (rig->rank == 2) {
		rig_tell(rig, 0, flood_until_held(rig, 0, 0.3));
		rig_tell(rig, 1, 0);
		check_die();
	}
	while (!rig_has_news(rig, 2))
		rig_poll(rig);
	require(rig_hear(rig, 2, &count) && !rig_hear(rig, 2, NULL));
	rig_watch_log();
	if (rig->rank)
		send_flood(rig, 400);
	rig_meet(rig);
	if (!rig->rank)
		take_flood(rig, 1, 0, 400);
	return count;
}

CAP_CASE(a_dead_flood_holds_back_nobody, .ranks = 3, .caps = FI_DIRECTED_RECV)
{
	uint64_t count = follow_a_dead_flood(rig);

	if (!rig->rank)
		take_flood(rig, 2, 0, count);
}

CAP_CASE(a_dead_flood_gives_way_under_a_cap_that_is_set, .ranks = 3, .caps = FI_DIRECTED_RECV,
	 SMALL_CAP)
{
	follow_a_dead_flood(rig);
	if (rig->rank)
		return;
	require_said("dropping unexpected messages of peers that died");
	require(peak(rig) < MIB + 128 * KIB);
	take_flood(rig, 2, 0, 100);
}

/* Return how many of its messages were taken. */
static uint64_t come_and_go(struct rig *rig, uint64_t most, double patience)
{
	struct end end = end_open(rig);
	uint64_t count = 0;

	for (double last = tool_now();
	     count < most && tool_now() < last + patience * rig->slowness;) {
		if (inject_number(rig, end.ep, count, FLOOD_TAG)) {
			rig_read(rig, end.cq, 0);
			continue;
		}
		count++;
		last = tool_now();
	}
	end_close(&end);
	return count;
}

CAP_CASE(clients_that_leave_messages_stay_within_it, .setting = "FI_WEFT_UNEXPECTED_MAX=256K")
{
	uint64_t count = 0, message[LEN / WORD];

	for (int i = 0; rig->rank && i < 40; i++)
		count += come_and_go(rig, 20, 0.03);
	rig_meet(rig);
	count += trade(rig, count);
	if (rig->rank) {
		post(rig, inject_number(rig, rig->ep, 0, WANTED_TAG));
		return;
	}
	rig_recv(rig, message, LEN, WANTED_TAG);
	require(count && peak(rig) < (256 + 128 + 64) * KIB);
	while (count--)
		rig_recv(rig, message, LEN, FLOOD_TAG);
}

/* A server always has a receive posted. Each client waits long enough for the cap to grow. */
CAP_CASE(clients_that_come_and_go_grow_nobody)
{
	struct op idle = { 0 };

	if (!rig->rank)
		require_ok(rig_trecvmsg(rig, NULL, 0, WANTED_TAG, &idle, 0));
	for (int i = 0; rig->rank && i < 18; i++)
		come_and_go(rig, 10000, 0.2);
	rig_meet(rig);
	require(peak(rig) < DEFAULT_CAP + 48 * MIB);
}

static struct fid_cntr *driver;

static void add_driver(struct rig *rig)
{
	driver = counter_bind(rig, FI_SEND, FI_WAIT_NONE);
}

static uint64_t entries;

static bool count_entry(struct rig *rig, const struct fi_cq_err_entry *entry, fi_addr_t source)
{
	require_equal(entry->data, entries++ % 256);
	return true;
}

/* Rank 0 makes progress through a counter. */
TRANSFER_CASE(cq_data_that_is_not_read_holds_its_writer_back, .caps = FI_RMA, .weft_only = true,
	      .prepare = add_driver, .setting = "FI_WEFT_UNEXPECTED_MAX=256K")
{
	const uint64_t total = 20000;
	struct window window = window_open(rig, WORD, REMOTE_ACCESS);
	uint64_t count = 0;

	rig_warm_up(rig);
	rig_meet_quietly(rig);
	for (int round = 0; rig->rank && round < 2; round++) {
		for (double last = tool_now();
		     count < total && (round || tool_now() < last + 0.3);) {
			if (fi_inject_writedata(rig->ep, &count, WORD, count % 256, rig->peer,
						window.peer.addr, window.peer.key)) {
				rig_poll(rig);
				continue;
			}
			count++;
			last = tool_now();
		}
		if (!round)
			rig_tell(rig, 0, count);
	}
	if (rig->rank)
		return;
	while (!rig_has_news(rig, 1))
		fi_cntr_read(driver);
	require(rig_hear(rig, 1, &count) && count < total / 4);
	rig->intercept = count_entry;
	while (entries < total)
		rig_poll(rig);
}
