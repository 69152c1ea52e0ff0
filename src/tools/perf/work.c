/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The measured loops. In each round the leader sends a window of messages and the follower sends
 * one reply. For latency the window is 1 and the reply is as long as the message; otherwise the
 * reply is empty. Receives are posted before the peer may send.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "src/tools/perf/perf.h"

#define LINE 64

/* One direction of a round. */
struct flight {
	char *memory;
	size_t size, count;
	size_t stride; /* 0 unless payloads are checked: then each message needs a buffer. */
	bool may_inject, verify, cold;
};

static char *memory;
static size_t memory_size;

void work_free(void)
{
	free(memory);
}

static void reserve(size_t size)
{
	char *old = memory;

	if (size <= memory_size)
		return;
	memory_size = size;
	memory = aligned_alloc(PAGE, size);
	if (!memory)
		tool_die("cannot allocate %zu bytes", size);
	tool_pattern_fill(memory, size, 0);
	backend_use(memory, size);
	free(old);
}

static uint64_t seed_of(uint64_t round, size_t index)
{
	return round * WINDOW_MAX + index + 1;
}

static void post_receives(const struct flight *in)
{
	for (size_t i = 0; i < in->count; i++)
		backend_recv(in->memory + i * in->stride, in->size, i);
}

static void send_all(const struct flight *out, uint64_t round)
{
	backend_await_sends();
	for (size_t at = 0; out->cold && at < out->size; at += LINE)
		((volatile char *)out->memory)[at] = (char)round;
	for (size_t i = 0; i < out->count; i++) {
		char *buf = out->memory + i * out->stride;

		if (out->verify)
			tool_pattern_fill(buf, out->size, seed_of(round, i));
		backend_send(buf, out->size, i, out->may_inject);
	}
}

static void await_all(const struct flight *in, uint64_t round)
{
	backend_await_receives();
	for (size_t at = 0; in->cold && at < in->size; at += LINE)
		(void)((volatile char *)in->memory)[at];
	for (size_t i = 0; in->verify && i < in->count; i++) {
		size_t good = tool_pattern_check(in->memory + i * in->stride, in->size,
						 seed_of(round, i));

		if (good != in->size)
			tool_die("message %zu of round %" PRIu64 " is wrong at byte %zu of %zu", i,
				 round, good, in->size);
	}
}

static void lead(const struct flight *out, const struct flight *in, uint64_t rounds)
{
	for (uint64_t round = 0; round < rounds; round++) {
		send_all(out, round);
		post_receives(in);
		await_all(in, round);
	}
}

/* A lone message's receive is posted while the reply travels, as the leader's is. */
static void follow(const struct flight *out, const struct flight *in, uint64_t rounds)
{
	for (uint64_t round = 0; round < rounds; round++) {
		bool more = round + 1 < rounds;

		await_all(in, round);
		if (more && in->count > 1)
			post_receives(in);
		send_all(out, round);
		if (more && in->count == 1)
			post_receives(in);
	}
}

/* The follower makes progress as it waits for an empty message. */
static void operate(const struct run *run, bool leader, char *buf)
{
	for (uint64_t round = 0; (leader || run->work >= WORK_ALLREDUCE) && round < run->rounds;
	     round++)
		backend_operate(run->work, buf, run->size);
	if (leader)
		backend_send(buf, 0, 0, true);
	else
		backend_await_receives();
}

static struct flight plan(const struct run *run, bool from_leader)
{
	size_t size = from_leader || run->work == WORK_LATENCY ? run->size : 0;

	return (struct flight){
		.size = size,
		.count = from_leader ? run->window : 1,
		.stride = run->verify ? size : 0,
		.may_inject = !run->completions,
		.verify = run->verify,
		.cold = run->cold,
	};
}

static size_t span_of(const struct flight *flight)
{
	return ((flight->count - 1) * flight->stride + flight->size) / PAGE * PAGE + PAGE;
}

double work_do(struct peer *peer, const struct run *run)
{
	struct flight out = plan(run, peer->leader), in = plan(run, !peer->leader);
	size_t span = span_of(&out) + span_of(&in);
	double seconds;

	reserve(run->work < WORK_WRITE ? span : 4 * span); /* A collective of two needs more. */
	out.memory = memory;
	in.memory = memory + span_of(&out);
	if (!peer->leader)
		post_receives(&in);
	peer_meet(peer, backend_poll);
	seconds = tool_now();
	if (run->work >= WORK_WRITE)
		operate(run, peer->leader, memory);
	else
		(peer->leader ? lead : follow)(&out, &in, run->rounds);
	seconds = tool_now() - seconds;
	backend_await_sends();
	peer_meet(peer, backend_poll);
	return seconds;
}
