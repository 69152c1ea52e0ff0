/* SPDX-License-Identifier: BSD-2-Clause */
/* Rounds of checked messages, RMA and atomics both ways, for a case to break a path under. */
#include "test/fabric/transfer/transfer.h"

#define SHORT 200

/* The window holds what the peer writes, then what it reads, and then the word that it adds to. */
struct workload workload_open(struct rig *rig, size_t len)
{
	struct workload load = { .len = len,
				 .window = window_open(rig, 2 * len + WORD, REMOTE_ACCESS) };
	struct place place = load.window.peer;

	for (size_t i = 0; i < WORKLOAD_STEPS; i++) {
		size_t size = i == WORKLOAD_STEPS / 2 ? len : SHORT;

		load.receives[i] = request_new(rig, RECV, local_alloc(rig, size), size, NOWHERE);
		load.sends[i] = request_new(rig, SEND, local_alloc(rig, size), size, NOWHERE);
		load.sums[i] = request_word(rig, FETCH, 1, beyond(place, 2 * len));
	}
	load.write = request_new(rig, WRITE, local_alloc(rig, len), len, place);
	load.write->flags = FI_DELIVERY_COMPLETE;
	load.read = request_new(rig, READ, local_alloc(rig, len), len, beyond(place, len));
	return load;
}

/* Each buffer of each round has a pattern of its own. */
static uint64_t seed_of(const struct workload *load, size_t part)
{
	return load->rounds * (WORKLOAD_STEPS + 2) + part;
}

static void post_again(struct rig *rig, struct request *request)
{
	request->op = (struct op){ 0 };
	request_post(rig, request);
}

static void post_filled(struct rig *rig, struct request *request, uint64_t seed)
{
	tool_pattern_fill(words(&request->local), pieces_len(&request->local), seed);
	post_again(rig, request);
}

void workload_post(struct rig *rig, struct workload *load)
{
	tool_pattern_fill(load->window.bytes + load->len, load->len, seed_of(load, WORKLOAD_STEPS));
	for (size_t i = 0; i < WORKLOAD_STEPS; i++)
		post_again(rig, load->receives[i]);
	rig_meet(rig);
	for (size_t i = 0; i < WORKLOAD_STEPS; i++) {
		post_filled(rig, load->sends[i], seed_of(load, i));
		post_again(rig, load->sums[i]);
		if (i == WORKLOAD_STEPS / 2)
			post_filled(rig, load->write, seed_of(load, WORKLOAD_STEPS + 1));
		if (i == WORKLOAD_STEPS - 2)
			post_again(rig, load->read);
	}
}

void workload_check(struct rig *rig, struct workload *load)
{
	for (size_t i = 0; i < WORKLOAD_STEPS; i++) {
		struct pieces *received = &load->receives[i]->local;

		request_await(rig, load->sends[i]);
		request_await(rig, load->receives[i]);
		request_await(rig, load->sums[i]);
		require_equal(load->receives[i]->op.result.len, pieces_len(received));
		require_pattern(words(received), pieces_len(received), seed_of(load, i));
		require_equal(*words(&load->sums[i]->result), load->rounds * WORKLOAD_STEPS + i);
	}
	request_await(rig, load->write);
	request_await(rig, load->read);
	require_pattern(words(&load->read->local), load->len, seed_of(load, WORKLOAD_STEPS));
	rig_meet(rig);
	require_pattern(load->window.bytes, load->len, seed_of(load, WORKLOAD_STEPS + 1));
	load->rounds++;
	require_equal(*(uint64_t *)(load->window.bytes + 2 * load->len),
		      load->rounds * WORKLOAD_STEPS);
}

void workload_run(struct rig *rig, struct workload *load)
{
	workload_post(rig, load);
	workload_check(rig, load);
}

bool holds_for_both(struct rig *rig, bool condition)
{
	return trade(rig, condition) && condition;
}
