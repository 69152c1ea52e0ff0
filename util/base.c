/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdatomic.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "util/hash.h"

uint64_t weft_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * WEFT_SEC + (uint64_t)now.tv_nsec;
}

uint64_t weft_hash_bytes(const void *bytes, size_t len, uint64_t seed)
{
	uint64_t hash = weft_hash_word(seed + len);

	for (size_t at = 0; at < len; at += sizeof(hash)) {
		uint64_t word = 0;

		memcpy(&word, (const char *)bytes + at, weft_min(sizeof(word), len - at));
		hash = weft_hash_word(weft_hash_word(hash ^ word));
	}
	return hash;
}

void weft_random(void *buf, size_t len)
{
	static atomic_uint draws;

	if (getrandom(buf, len, GRND_NONBLOCK) == (ssize_t)len)
		return;
	/* Early in boot, or in a sandbox. These bytes need to be distinct, not secret. */
	for (size_t at = 0; at < len; at++) {
		uint64_t facts[] = { weft_now(), (uint64_t)getpid(), (uintptr_t)buf, draws++ };

		((uint8_t *)buf)[at] = (uint8_t)weft_hash_bytes(facts, sizeof(facts), at);
	}
}
