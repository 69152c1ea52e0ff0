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

static void post_receives(struct session *session, const struct flight *in)
{
	for (size_t i = 0; i < in->count; i++) {
		ssize_t ret;

		while ((ret = fi_trecv(session->ep, in->memory + i * in->stride, in->size,
				       session->desc, FI_ADDR_UNSPEC, TAG, 0, &in->contexts[i])) ==
		       -FI_EAGAIN)
			session_poll(session);
		if (ret)
			session_check(ret, "fi_trecv");
		session->receives++;
	}
}

static void send_all(struct session *session, const struct flight *out, uint64_t round)
{
	while (session->sends)
		session_poll(session);
	for (size_t i = 0; i < out->count; i++) {
		char *buf = out->memory + i * out->stride;
		ssize_t ret;

		if (out->verify)
			tool_pattern_fill(buf, out->size, seed_of(round, i));
		while ((ret = out->inject ?
				      fi_tinject(session->ep, buf, out->size, session->addr, TAG) :
				      fi_tsend(session->ep, buf, out->size, session->desc,
					       session->addr, TAG, &out->contexts[i])) ==
		       -FI_EAGAIN)
			session_poll(session);
		if (ret)
			session_check(ret, "a send");
		session->sends += !out->inject;
	}
}

static void await_all(struct session *session, const struct flight *in, uint64_t round)
{
	while (session->receives)
		session_poll(session);
	for (size_t i = 0; in->verify && i < in->count; i++) {
		size_t good = tool_pattern_check(in->memory + i * in->stride, in->size,
						 seed_of(round, i));

		if (good != in->size)
			tool_die("message %zu of round %" PRIu64 " is wrong at byte %zu of %zu", i,
				 round, good, in->size);
	}
}

static void lead(struct session *session, const struct flight *out, const struct flight *in,
		 uint64_t rounds)
{
	for (uint64_t round = 0; round < rounds; round++) {
		send_all(session, out, round);
		post_receives(session, in);
		await_all(session, in, round);
	}
}

/* A lone message's receive is posted while the reply travels, as the leader's is. */
static void follow(struct session *session, const struct flight *out, const struct flight *in,
		   uint64_t rounds)
{
	for (uint64_t round = 0; round < rounds; round++) {
		bool more = round + 1 < rounds;

		await_all(session, in, round);
		if (more && in->count > 1)
			post_receives(session, in);
		send_all(session, out, round);
		if (more && in->count == 1)
			post_receives(session, in);
	}
}

static struct flight plan(const struct session *session, const struct run *run, bool from_leader)
{
	size_t size = from_leader || run->work == WORK_LATENCY ? run->size : 0;

	return (struct flight){
		.size = size,
		.count = from_leader ? run->window : 1,
		.stride = run->verify ? size : 0,
		.inject = !run->completions && size <= session->info->tx_attr->inject_size,
		.verify = run->verify,
	};
}

static size_t span_of(const struct flight *flight)
{
	return ((flight->count - 1) * flight->stride + flight->size) / PAGE * PAGE + PAGE;
}

double work_do(struct session *session, const struct run *run)
{
	bool leader = session->peer.leader;
	struct flight out = plan(session, run, leader), in = plan(session, run, !leader);
	double seconds;

	session_reserve(session, span_of(&out) + span_of(&in));
	out.memory = session->memory;
	in.memory = session->memory + span_of(&out);
	out.contexts = session->contexts;
	in.contexts = session->contexts + WINDOW_MAX;
	if (!leader)
		post_receives(session, &in);
	session_meet(session);
	seconds = tool_now();
	(leader ? lead : follow)(session, &out, &in, run->rounds);
	seconds = tool_now() - seconds;
	while (session->sends)
		session_poll(session);
	session_meet(session);
	return seconds;
}
