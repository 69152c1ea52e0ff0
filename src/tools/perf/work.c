/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The measured loops. In each round the leader sends a window of messages and the follower sends
 * one reply. For latency the window is 1 and the reply is as long as the message; otherwise the
 * reply is empty. Receives are posted before the peer may send.
 */
#include <inttypes.h>

#include "src/tools/perf/perf.h"

#define TAG 1

/* One direction of a round. */
struct flight {
	char *memory;
	size_t size, count;
	size_t stride; /* 0 unless payloads are checked: then each message needs a buffer. */
	struct fi_context2 *contexts;
	bool inject, verify;
};

static uint64_t seed_of(uint64_t round, size_t index)
{
	return round * WINDOW_MAX + index + 1;
}

static void post_receives(struct station *station, const struct flight *in)
{
	for (size_t i = 0; i < in->count; i++) {
		ssize_t ret;

		while ((ret = fi_trecv(station->ep, in->memory + i * in->stride, in->size,
				       station->desc, FI_ADDR_UNSPEC, TAG, 0, &in->contexts[i])) ==
		       -FI_EAGAIN)
			station_poll(station);
		if (ret)
			station_check(ret, "fi_trecv");
		station->receives++;
	}
}

static void send_all(struct station *station, const struct flight *out, uint64_t round)
{
	while (station->sends)
		station_poll(station);
	for (size_t i = 0; i < out->count; i++) {
		char *buf = out->memory + i * out->stride;
		ssize_t ret;

		if (out->verify)
			tool_pattern_fill(buf, out->size, seed_of(round, i));
		while ((ret = out->inject ?
				      fi_tinject(station->ep, buf, out->size, station->addr, TAG) :
				      fi_tsend(station->ep, buf, out->size, station->desc,
					       station->addr, TAG, &out->contexts[i])) ==
		       -FI_EAGAIN)
			station_poll(station);
		if (ret)
			station_check(ret, "a send");
		station->sends += !out->inject;
	}
}

static void await_all(struct station *station, const struct flight *in, uint64_t round)
{
	while (station->receives)
		station_poll(station);
	for (size_t i = 0; in->verify && i < in->count; i++) {
		size_t good = tool_pattern_check(in->memory + i * in->stride, in->size,
						 seed_of(round, i));

		if (good != in->size)
			tool_die("message %zu of round %" PRIu64 " is wrong at byte %zu of %zu", i,
				 round, good, in->size);
	}
}

static void lead(struct station *station, const struct flight *out, const struct flight *in,
		 uint64_t rounds)
{
	for (uint64_t round = 0; round < rounds; round++) {
		send_all(station, out, round);
		post_receives(station, in);
		await_all(station, in, round);
	}
}

/* A lone message's receive is posted while the reply travels, as the leader's is. */
static void follow(struct station *station, const struct flight *out, const struct flight *in,
		   uint64_t rounds)
{
	for (uint64_t round = 0; round < rounds; round++) {
		bool more = round + 1 < rounds;

		await_all(station, in, round);
		if (more && in->count > 1)
			post_receives(station, in);
		send_all(station, out, round);
		if (more && in->count == 1)
			post_receives(station, in);
	}
}

static struct flight plan(const struct station *station, const struct run *run, bool from_leader)
{
	size_t size = from_leader || run->work == WORK_LATENCY ? run->size : 0;

	return (struct flight){
		.size = size,
		.count = from_leader ? run->window : 1,
		.stride = run->verify ? size : 0,
		.inject = !run->completions && size <= station->info->tx_attr->inject_size,
		.verify = run->verify,
	};
}

static size_t span_of(const struct flight *flight)
{
	return ((flight->count - 1) * flight->stride + flight->size) / PAGE * PAGE + PAGE;
}

double work_do(struct station *station, const struct run *run)
{
	bool leader = station->peer.leader;
	struct flight out = plan(station, run, leader), in = plan(station, run, !leader);
	double seconds;

	station_reserve(station, span_of(&out) + span_of(&in));
	out.memory = station->memory;
	in.memory = station->memory + span_of(&out);
	out.contexts = station->contexts;
	in.contexts = station->contexts + WINDOW_MAX;
	if (!leader)
		post_receives(station, &in);
	station_meet(station);
	seconds = tool_now();
	(leader ? lead : follow)(station, &out, &in, run->rounds);
	seconds = tool_now() - seconds;
	while (station->sends)
		station_poll(station);
	station_meet(station);
	return seconds;
}
