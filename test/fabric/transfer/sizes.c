/* SPDX-License-Identifier: BSD-2-Clause */
/* Hints for longer injects and deeper queues than an endpoint usually has. */
#include <unistd.h>

#include "test/fabric/transfer/transfer.h"

#define DEEP 65536

/* Unlike a case's own hint, which makes it skip, this fails where the hint is refused. */
CHECK_CASE(answers_follow_the_hints, .ranks = 1, .types = ON_RDM, .weft_only = true)
{
	for (size_t size = 4 * KIB; size <= 16 * KIB; size *= 4) {
		struct fi_info *hints = rig_hints(rig), *info;

		hints->tx_attr->inject_size = size;
		hints->tx_attr->size = hints->rx_attr->size = DEEP;
		info = rig_getinfo(rig, hints);
		require(info);
		require_equal(info->tx_attr->inject_size, size);
		require(info->tx_attr->size == DEEP && info->rx_attr->size == DEEP);
		fi_freeinfo(info);
		fi_freeinfo(hints);
	}
	require_equal(rig->info->tx_attr->inject_size, KIB);
}

/* The receiver pauses, so the link fills up inside an inject whose buffer is then overwritten. */
CHECK_CASE(long_injects_survive_a_full_link, .hint = hint_long_injects)
{
	char *buf = rig_alloc(rig, 16 * KIB + 1);

	rig_warm_up(rig);
	for (size_t i = 0; i < 3000; i++) {
		size_t len = i % 3 ? 16 * KIB - i % 1500 * 11 % (16 * KIB) : 4 * KIB;

		if (!rig->rank) {
			tool_pattern_fill(buf, len, i);
			post(rig, fi_tinject(rig->ep, buf, len, rig->peer, 1));
			continue;
		}
		if (i % 1000 == 0)
			usleep(30000);
		require_equal(rig_recv(rig, buf, 16 * KIB, 1), len);
		require_pattern(buf, len, i);
	}
	if (check_on_weft())
		require_equal(fi_tinject(rig->ep, buf, 16 * KIB + 1, rig->peer, 1), -FI_EMSGSIZE);
}

/* The link has room for them all. */
CHECK_CASE(a_few_long_injects_need_no_more_progress, .hint = hint_long_injects, .weft_only = true,
	   .seconds = 10)
{
	char *buf = rig_pattern(rig, 4 * KIB, (uint64_t)rig->rank);

	rig_ping_pong(rig, 4 * KIB, 20);
	rig_idle(rig, QUIET_SECONDS);
	rig_meet_quietly(rig);
	for (size_t len = 4 * KIB; len > KIB; len -= KIB - 1) {
		if (!rig->rank) {
			post(rig, fi_tinject(rig->ep, buf, len, rig->peer, 1));
			continue;
		}
		require_equal(rig_recv(rig, buf, 4 * KIB, 1), len);
		require_pattern(buf, len, 0);
	}
	rig_meet_quietly(rig);
}

/* Rank 1 has left a message that brings its credit at the cap to just under an inject's cost. */
CHECK_CASE(a_wanted_long_inject_passes_the_cap, .hint = hint_long_injects, .ranks = 3,
	   .setting = "FI_WEFT_UNEXPECTED_MAX=256K", .weft_only = true, .seconds = 15)
{
	char *buf = rig_alloc(rig, 16 * KIB);

	if (rig->rank == 1)
		rig_send(rig, buf, 16150, 1);
	rig_meet(rig);
	for (; rig->rank == 2 && !rig_has_news(rig, 0); rig_poll(rig))
		fi_tinject(rig->ep, buf, KIB, rig->peer, 1);
	if (rig->rank == 2)
		require(rig_hear(rig, 0, NULL));
	if (!rig->rank) {
		eventually(rig, rig_stat(rig, "unexpected.peak.bytes") >= 256 * KIB);
		rig_idle(rig, 0.2);
		rig_tell(rig, 2, 0);
	}
	rig_meet(rig);
	for (int i = 0; i < 5 && rig->rank < 2; i++) {
		if (rig->rank)
			post(rig, fi_tinject(rig->ep, buf, 16 * KIB, rig->peer, 2));
		else
			require_equal(rig_recv(rig, buf, 16 * KIB, 2), 16 * KIB);
	}
	rig_meet(rig);
}

/* Nobody posts a receive, and the sender closes, so a rendezvous could not have carried it. */
CHECK_CASE(a_long_inject_waits_for_no_receive, .hint = hint_long_injects, .types = ON_RDM,
	   .weft_only = true)
{
	char *buf = rig_pattern(rig, 16 * KIB, (uint64_t)rig->rank);

	if (!rig->rank) {
		post(rig, fi_tinject(rig->ep, buf, 16 * KIB, rig->peer, 1));
		rig_close_endpoint(rig);
		rig_tell(rig, 1, 0);
		return;
	}
	eventually(rig, rig_has_news(rig, 0));
	require(rig_hear(rig, 0, NULL));
	require_equal(rig_recv(rig, buf, 16 * KIB, 1), 16 * KIB);
	require_pattern(buf, 16 * KIB, 0);
}

HINTED_CASE(long_injected_atomics_apply_once, hint_long_injects, .caps = FI_ATOMIC,
	    .weft_only = true)
{
	const size_t len = least(16 * KIB, verb_limit(rig, ATOMIC, FI_SUM)), rounds = 300;
	struct window window = window_open(rig, len, REMOTE_ACCESS);
	uint64_t *operands = local_alloc(rig, len), *sums = (uint64_t *)window.bytes;

	for (size_t round = 0; round < rounds; round++) {
		struct request *request = request_new(rig, ATOMIC, operands, len, window.peer);

		for (size_t i = 0; i < len / WORD; i++)
			operands[i] = i + 1;
		request->form = INJECT;
		request_post(rig, request);
		memset(operands, 0xff, len);
	}
	for (size_t i = 0; i < len / WORD; i++)
		eventually(rig, sums[i] == rounds * (i + 1));
	rig_meet(rig);
}

static void hint_deep_queue(struct fi_info *hints)
{
	hints->tx_attr->size = DEEP;
}

/* The receiver makes no call, so not even the connection is made. */
CHECK_CASE(a_deep_queue_takes_as_many_sends, .hint = hint_deep_queue, .types = ON_RDM,
	   .weft_only = true, .seconds = 60)
{
	struct op *ops = rig_alloc(rig, DEEP * sizeof(*ops));
	uint32_t *numbers = rig_alloc(rig, DEEP * sizeof(*numbers));

	memset(ops, 0, DEEP * sizeof(*ops));
	for (uint32_t i = 0; !rig->rank && i < DEEP; i++) {
		numbers[i] = i;
		require_ok(fi_tsend(rig->ep, &numbers[i], sizeof(i), NULL, rig->peer, 1, &ops[i]));
	}
	rig_meet_quietly(rig);
	for (uint32_t i = 0; i < DEEP; i++) {
		if (rig->rank)
			rig_recv(rig, &numbers[i], sizeof(i), 1);
		else
			await(rig, &ops[i], 0);
		require_equal(numbers[i], i);
	}
}
