/* SPDX-License-Identifier: BSD-2-Clause */
#include <string.h>

#include "src/tools/pattern.h"

static uint64_t pattern_word(size_t index, uint64_t seed)
{
	uint64_t word = (index + 1) * UINT64_C(0x9e3779b97f4a7c15) +
			seed * UINT64_C(0xff51afd7ed558ccd);

	return word ^ word >> 29;
}

void tool_pattern_fill(void *buf, size_t len, uint64_t seed)
{
	size_t words = len / sizeof(uint64_t);
	uint64_t word;

	for (size_t i = 0; i < words; i++) {
		word = pattern_word(i, seed);
		memcpy((char *)buf + i * sizeof(word), &word, sizeof(word));
	}
	word = pattern_word(words, seed);
	if (len % sizeof(word))
		memcpy((char *)buf + words * sizeof(word), &word, len % sizeof(word));
}

size_t tool_pattern_check(const void *buf, size_t len, uint64_t seed)
{
	size_t at = 0;
	uint64_t word;

	for (; at + sizeof(word) <= len; at += sizeof(word)) {
		memcpy(&word, (const char *)buf + at, sizeof(word));
		if (word != pattern_word(at / sizeof(word), seed))
			break;
	}
	word = pattern_word(at / sizeof(word), seed);
	for (const char *byte = (char *)&word; at < len && ((const char *)buf)[at] == *byte; byte++)
		at++;
	return at;
}
