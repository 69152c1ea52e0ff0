/* SPDX-License-Identifier: BSD-2-Clause */
/* A peer is stopped, as by a debugger. It is not dead, and it holds up nobody else. */
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "test/fabric/hard/hard.h"

#define STEPS_MAX 3000
#define SENDS 64
#define RUN 10

/* A progress thread goes on for a moment after the signal. */
static bool has_stopped(uint64_t pid)
{
	bool has = true;
	char text[512];
	glob_t threads;

	snprintf(text, sizeof(text), "/proc/%d/task/*/stat", (int)pid);
	require_ok(glob(text, 0, NULL, &threads));
	for (size_t i = 0; i < threads.gl_pathc; i++) {
		FILE *file = fopen(threads.gl_pathv[i], "r");

		has &= file && fgets(text, sizeof(text), file) && strstr(text, ") T ");
		if (file)
			fclose(file);
	}
	globfree(&threads);
	return has;
}

pid_t stop_rank_1(struct rig *rig)
{
	uint64_t pid = (uint64_t)getpid();

	rig_meet_quietly(rig);
	if (rig->rank == 1) {
		rig_tell(rig, 0, pid);
		while (!rig_has_news(rig, 0))
			raise(SIGSTOP);
		require(rig_hear(rig, 0, NULL));
	} else if (!rig->rank) {
		require(rig_hear(rig, 1, &pid));
		while (!has_stopped(pid))
			usleep(100);
	}
	return (pid_t)pid;
}

/* The signal may overtake the stop, so it is repeated until the rank speaks. */
void continue_rank_1(struct rig *rig, pid_t pid)
{
	rig_tell(rig, 1, 0);
	if (rig->rank == 1)
		rig_tell(rig, 0, 0);
	for (; !rig->rank && !rig_has_news(rig, 1); usleep(1000))
		require_ok(kill(pid, SIGCONT));
	require(rig->rank || rig_hear(rig, 1, NULL));
}

/* Rank 1 has asked for more than a link holds, and is stopped before it takes any. */
static pid_t stop_in_mid_transfer(struct rig *rig, struct op *ops, char **bufs)
{
	const size_t len = 256 * KIB;
	char *source = rig_pattern(rig, len, 1);
	pid_t pid;

	rig_warm_up(rig);
	for (size_t i = 0; rig->rank == 1 && i < SENDS; i++)
		require_ok(rig_trecvmsg(rig, bufs[i] = rig_alloc(rig, len), len, 1, &ops[i], 0));
	for (size_t i = 0; i < 8 && rig->rank < 2; i++) { /* So that flow control allows much. */
		if (rig->rank)
			rig_recv(rig, source, len, 2);
		else
			rig_send(rig, source, len, 2);
	}
	rig_meet(rig);
	pid = stop_rank_1(rig);
	for (size_t i = 0; !rig->rank && i < SENDS; i++) {
		ssize_t ret = fi_tsend(rig->ep, source, len, NULL, rig->peer, 1, &ops[i]);

		require(!ret || (ret == -FI_EAGAIN && !check_on_weft()));
		bufs[i] = ret ? source : NULL; /* It is yet to be sent. */
	}
	return pid;
}

static void finish_transfers(struct rig *rig, struct op *ops, char **bufs)
{
	for (size_t i = 0; i < SENDS && rig->rank < 2; i++) {
		if (!rig->rank && bufs[i])
			require_ok(rig_tsendmsg(rig, bufs[i], 256 * KIB, 1, &ops[i], 0));
		await(rig, &ops[i], 0);
		if (rig->rank)
			require_pattern(bufs[i], 256 * KIB, 1);
	}
}

CHECK_CASE(it_is_not_given_up, .setting = "FI_WEFT_TIMEOUT_MS=100", .one_host = true, PORTABLE)
{
	struct op ops[SENDS] = { 0 };
	char *bufs[SENDS] = { 0 };
	pid_t pid;

	if (rig_needs_acks(rig))
		check_skip("on datagrams, nothing tells a stopped peer from a silent host");
	pid = stop_in_mid_transfer(rig, ops, bufs);
	for (int i = 0; !rig->rank && i < 50; i++) { /* Five deadlines, and time for resends. */
		rig_poll(rig);
		usleep(10000);
	}
	continue_rank_1(rig, pid);
	finish_transfers(rig, ops, bufs);
}

CHECK_CASE(it_holds_up_no_other_peer, .ranks = 3, .one_host = true, .seconds = 15, PORTABLE)
{
	struct op ops[SENDS] = { 0 };
	char *bufs[SENDS] = { 0 }, *buf = rig_alloc(rig, MIB + 1);
	pid_t pid = stop_in_mid_transfer(rig, ops, bufs);

	if (!rig->rank)
		rig->peer = rig->addrs[2];
	for (size_t turn = 0; turn < 14 && rig->rank != 1; turn++) {
		size_t len = protocol_sizes[turn / 2];

		if (turn % 2 == !rig->rank) {
			tool_pattern_fill(buf, len, turn);
			rig_send(rig, buf, len, 3);
		} else {
			require_equal(rig_recv(rig, buf, len, 3), len);
			require_pattern(buf, len, turn);
		}
	}
	rig->peer = rig->addrs[!rig->rank];
	if (rig->rank < 2)
		continue_rank_1(rig, pid);
	finish_transfers(rig, ops, bufs);
}

CHECK_CASE(it_holds_up_no_close, .setting = "FI_WEFT_LINGER_MS=50", .one_host = true,
	   .types = ON_RDM, .seconds = 8, PORTABLE)
{
	struct op *ops = rig_alloc(rig, SENDS * sizeof(*ops));
	char *bufs[SENDS] = { 0 };
	pid_t pid = stop_in_mid_transfer(rig, ops, bufs);

	if (!rig->rank)
		rig_close_endpoint(rig);
	continue_rank_1(rig, pid);
}

static struct end other;
static fi_addr_t own;
static bool was_whole;
static size_t injects;

static uint64_t rings_borrowed(struct rig *rig)
{
	return check_on_weft() && !strcmp(rig_link(rig), "shm") ? rig_stat(rig, "rings.borrowed") :
								  0;
}

/* Those that arrive are the first ones, and whole. */
static void require_first_ones(struct rig *rig, struct op *ops, char **bufs, size_t len)
{
	bool has_gap = false;

	for (size_t i = 0; i < injects; i++) {
		if (!ops[i].done)
			fi_cancel(&rig->ep->fid, &ops[i]);
		if (rig_wait(rig, &ops[i])) {
			has_gap = true;
			continue;
		}
		require(!has_gap);
		require_pattern(bufs[i], len, i + 1);
	}
}

/*
 * Rank 1 is held after each instruction of its injects, and each time another peer's message must
 * get through. After @steps it is killed. On shm, a lone inject goes by a ring. A run of them
 * starts in the queue, and earns its ring on the way.
 */
static void halt_injects(struct rig *rig, size_t steps)
{
	size_t len = least((size_t)rig->check->variant, rig->info->tx_attr->inject_size), step = 0;
	struct op ops[RUN] = { 0 };
	/* An inject may be found only with its sender's death, and must not match in a later life.
	 */
	const uint64_t tag = 100 + steps;
	uint64_t borrowed;
	char *bufs[RUN] = { 0 };
	pid_t pid;

	for (size_t i = 0; i < injects; i++)
		bufs[i] = rig_pattern(rig, len, rig->rank ? i + 1 : 0);
	life_join(rig);
	rig_ping_pong(rig, len, injects == RUN ? 2 : 20);
	rig_meet(rig);
	if (rig->rank) {
		steps_begin(rig);
		for (size_t i = 0; i < injects; i++)
			fi_tinject(rig->ep, bufs[i], len, rig->peer, tag);
		steps_end();
		return;
	}
	if (!other.ep) {
		other = end_open(rig);
		rig_insert_name(rig, rig->av, other.name);
		own = rig_insert_name(rig, rig->av, rig->names[0]);
	}
	for (int i = 0; i < 20; i++) /* The other peer gets its ring now. */
		end_calls(rig, &other, own);
	borrowed = rings_borrowed(rig);
	for (size_t i = 0; i < injects; i++)
		require_ok(rig_trecvmsg(rig, bufs[i], len, tag, &ops[i], 0));
	for (pid = steps_attach(rig); step < steps && steps_next(pid); step++)
		if (steps == STEPS_MAX * injects)
			end_calls(rig, &other, own);
	was_whole = step < steps;
	steps_kill(pid);
	life_await_end(rig);
	end_calls(rig, &other, own);
	require_first_ones(rig, ops, bufs, len);
	if (was_whole && borrowed)
		require_equal(rings_borrowed(rig) - borrowed, injects == RUN);
}

static void halt_at(struct rig *rig, size_t count, bool at_each)
{
	injects = count;
	if (SANITIZED && at_each)
		check_skip("a sanitizer adds too many instructions");
	if (rig_is_gni(rig))
		check_skip("in the model of Aries, the sender's NIC would be halted with it");
	if (count == RUN && strcmp(rig->provider, "weft") != 0 && strcmp(rig->provider, "shm") != 0)
		check_skip("it is for the shm link alone");
	for (uint64_t steps = at_each ? STEPS_MAX * count : 0, over = false; !over;
	     steps += 16 + steps / 8) {
		life_run(rig, halt_injects, steps);
		over = was_whole || steps >= STEPS_MAX * count;
		rig_tell(rig, 1, over);
		require(rig_hear(rig, 0, &over));
	}
	if (!rig->rank)
		end_close(&other);
}

#define HALFWAY_CASE(function, len, count, at_each)                                  \
	CHECK_CASE(function, .variant = (len), .types = ON_RDM, .no_endpoint = true, \
		   .one_host = true, PORTABLE)                                       \
	{                                                                            \
		halt_at(rig, count, at_each);                                        \
	}

HALFWAY_CASE(at_each_instruction_of_a_short_inject, 8, 1, true)
HALFWAY_CASE(at_each_instruction_of_a_longer_inject, 200, 1, true)
HALFWAY_CASE(at_each_instruction_of_the_first_injects, 200, RUN, true)
HALFWAY_CASE(and_killed_halfway_through_an_inject, 200, 1, false)
HALFWAY_CASE(and_killed_halfway_through_the_first_injects, 200, RUN, false)
