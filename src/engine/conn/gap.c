/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A connection that fails may lose messages that were reported sent. The peer's record remembers
 * that until the next connection. A record that is freed, because the application has removed the
 * address, leaves the news here.
 */
#include "src/engine/conn/steps.h"

#define GAPS_MAX 65536

static uint64_t mark_of(const struct peer *peer)
{
	return weft_hash_bytes(&peer->addr, peer_ep(peer)->format->len, peer->incarnation) | 1;
}

bool gap_remember(const struct peer *peer)
{
	struct gaps *gaps = &peer_ep(peer)->gaps;

	if (gaps->count < GAPS_MAX && !(gaps->count & (gaps->count - 1))) {
		uint64_t *marks =
			realloc(gaps->marks, weft_max(2 * gaps->count, 1) * sizeof(*marks));

		if (!marks)
			return false;
		gaps->marks = marks;
	}
	gaps->marks[gaps->count++ % GAPS_MAX] = mark_of(peer);
	return true;
}

bool gap_take(const struct peer *peer)
{
	struct gaps *gaps = &peer_ep(peer)->gaps;
	uint64_t mark = gaps->count ? mark_of(peer) : 0;

	for (size_t i = 0; i < weft_min(gaps->count, GAPS_MAX); i++) {
		if (gaps->marks[i] == mark) {
			gaps->marks[i] = 0;
			return true;
		}
	}
	return false;
}
