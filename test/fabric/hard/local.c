/* SPDX-License-Identifier: BSD-2-Clause */
/* The shm link, for ranks that are short of something, or whose peers leave in a crowd. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "test/fabric/hard/hard.h"
#include "test/fabric/rig/resident.h"

#define LEAVERS 120
#define BURST 100
#define NOBODY 65534
#define LOCAL_CASE(function, ...) \
	CHECK_CASE(function, .types = ON_RDM, .one_host = true, .weft_only = true, __VA_ARGS__)

static void need_shm(struct rig *rig)
{
	if (strcmp(rig->provider, "shm") != 0 && strcmp(rig->provider, "weft") != 0)
		check_skip("it is for the shm link alone");
}

static void need_shm_unsanitized(struct rig *rig)
{
	need_shm(rig);
	if (SANITIZED)
		check_skip("a sanitizer needs all the address space");
}

/* Leave the process so many more bytes of address space, or with 0 all that it may have. */
static void leave_address_space(size_t bytes)
{
	FILE *file = fopen("/proc/self/statm", "r");
	struct rlimit limit;
	char text[64];

	require(file && fgets(text, sizeof(text), file) && !fclose(file));
	require_ok(getrlimit(RLIMIT_AS, &limit));
	limit.rlim_cur = bytes ? strtoul(text, NULL, 10) * (size_t)getpagesize() + bytes :
				 limit.rlim_max;
	require_ok(setrlimit(RLIMIT_AS, &limit));
}

LOCAL_CASE(an_endpoint_locks_little_memory, .adjust = need_shm_unsanitized, .ranks = 1)
{
	size_t before = resident_bytes("Rss:");
	struct end end;

	if (mlockall(MCL_FUTURE))
		check_skip("it may not lock memory");
	leave_address_space(4 * MIB);
	end = end_open(rig);
	require(resident_bytes("Rss:") < before + 2 * MIB);
	leave_address_space(0);
	require_ok(munlockall());
	end_close(&end);
}

/* Rank 1 is lent a ring that it has no room to map until its sender has closed. */
LOCAL_CASE(completed_sends_wait_for_address_space, .adjust = need_shm_unsanitized)
{
	struct op ops[BURST] = { 0 };

	rig_ping_pong(rig, 8, 1);
	for (size_t i = 0; rig->rank && i < BURST; i++)
		require_ok(fi_trecv(rig->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, i, 0, &ops[i]));
	if (rig->rank)
		leave_address_space(512 * KIB);
	rig_meet(rig);
	for (size_t i = 0; !rig->rank && i < BURST; i++)
		rig_send(rig, NULL, 0, i);
	if (!rig->rank)
		rig_close_endpoint(rig);
	rig_meet_quietly(rig);
	if (!rig->rank)
		return;
	rig_idle(rig, 0.05);
	require(!ops[BURST - 1].done);
	leave_address_space(0);
	for (size_t i = 0; i < BURST; i++)
		await(rig, &ops[i], 0);
}

static void need_shm_provider(struct rig *rig)
{
	need_shm_unsanitized(rig);
	if (strcmp(rig->provider, "shm") != 0)
		check_skip("weft would go on to its next link");
}

/* Rank 0's first send must fail with @err, while rank 1 makes progress. Return the cause. */
static const char *fail_first_send(struct rig *rig, int err)
{
	struct op *op = rig_alloc(rig, sizeof(*op));

	rig_meet_quietly(rig);
	if (!rig->rank) {
		require_ok(rig_tsendmsg(rig, NULL, 0, 1, op, 0));
		await(rig, op, err);
	}
	rig_meet(rig);
	return op->cause;
}

LOCAL_CASE(a_peer_without_address_space_refuses, .adjust = need_shm_provider)
{
	rig_idle(rig, 0.01);
	if (rig->rank)
		leave_address_space(256 * KIB);
	fail_first_send(rig, FI_ECONNRESET);
	leave_address_space(0);
}

LOCAL_CASE(a_peer_at_its_hard_limit_on_descriptors_says_so, .adjust = need_shm_provider)
{
	int first = rig->rank ? open("/dev/null", O_RDONLY) : -1;
	const char *cause;

	if (rig->rank) {
		require_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 128, 128 }));
		while (dup(first) >= 0)
			;
	}
	cause = fail_first_send(rig, FI_EMFILE);
	require(rig->rank || strstr(cause, "it is at its hard limit on descriptors (ulimit -n)"));
	if (rig->rank)
		_exit(0);
}

static void make_rank_1_nobody(struct rig *rig)
{
	need_shm(rig);
	if (geteuid() || (rig->rank && setuid(NOBODY)))
		check_skip("only root can be another user");
}

LOCAL_CASE(a_caller_may_drop_its_privileges_after_opening, .adjust = make_rank_1_nobody,
	   .finish = end_at_once)
{
	require_ok(setuid(NOBODY));
	rig_meet_quietly(rig);
	rig_ping_pong(rig, 8, 2);
	require_equal(rig_stat(rig, "shm.connections"), 1);
}

/* Rank 1 calls them all while their process is stopped. */
static void watch_leavers(struct rig *rig, struct op *ops, pid_t owner)
{
	fi_addr_t addrs[LEAVERS];
	char name[ADDR_ROOM];

	for (size_t i = 0; i < LEAVERS; i++) {
		require(tool_recv(rig->sides[0], name, ADDR_ROOM));
		addrs[i] = rig_insert_name(rig, rig->av, name);
	}
	require_ok(kill(owner, SIGSTOP));
	for (size_t i = 0; i < LEAVERS; i++)
		require_ok(fi_trecv(rig->ep, NULL, 0, NULL, addrs[i], 1, 0, &ops[i]));
	rig_idle(rig, 0.02);
	require_ok(kill(owner, SIGCONT));
}

/* Rank 1 finds more answers and farewells than one run of its loop takes, or its mailbox holds. */
static void close_in_a_crowd(struct rig *rig)
{
	struct end *ends = rig_alloc(rig, LEAVERS * sizeof(*ends));
	struct op *ops = rig_alloc(rig, LEAVERS * sizeof(*ops));
	pid_t pid = (pid_t)trade(rig, (uint64_t)getpid());

	need_descriptors(8 * (size_t)LEAVERS);
	for (size_t i = 0; !rig->rank && i < LEAVERS; i++) {
		ends[i] = end_open(rig);
		require(tool_send(rig->sides[1], ends[i].name, ADDR_ROOM));
	}
	if (rig->rank)
		watch_leavers(rig, ops, pid);
	pid = stop_rank_1(rig);
	for (size_t i = 0; !rig->rank && i < LEAVERS; i++)
		fi_cq_read(ends[i].cq, NULL, 0);
	for (size_t i = 0; !rig->rank && i < LEAVERS; i++)
		end_close(&ends[i]);
	continue_rank_1(rig, pid);
	for (int i = 0; rig->rank && i < 40; i++) { /* Slowly, so that timers overtake input. */
		rig_poll(rig);
		usleep(25000);
	}
	for (size_t i = 0; rig->rank && i < LEAVERS; i++)
		require(!ops[i].done);
}

#define CROWD_CASE(function, ...)                                          \
	LOCAL_CASE(function, .adjust = need_shm, .caps = FI_DIRECTED_RECV, \
		   .setting = "FI_WEFT_TIMEOUT_MS=100", __VA_ARGS__)       \
	{                                                                  \
		close_in_a_crowd(rig);                                     \
	}

CROWD_CASE(peers_that_close_in_a_crowd_are_not_taken_for_dead, .no_thread = false)
CROWD_CASE(peers_that_close_in_a_crowd_need_no_thread, .no_thread = true)
