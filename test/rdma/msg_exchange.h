/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The exchange of msg_ofi and msg_plain. Both take: listen|call ADDRESS PORT [PRIVATE-DATA].
 *
 * The caller and then the listener send where their memory is. Each reads the other's source,
 * writes it back into the other's sink, and sends a last message. Then each finds its own source in
 * its sink, and the caller disconnects. Private data must come back as it was given.
 */
#ifndef WEFT_TEST_MSG_EXCHANGE_H
#define WEFT_TEST_MSG_EXCHANGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXCHANGED 70001

struct note {
	uint64_t addr, key;
};

static struct memory {
	struct note out, in[2];
	uint8_t source[EXCHANGED], sink[EXCHANGED], copy[EXCHANGED];
} memory;

#define need(condition) \
	((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))

static inline bool exchange_start(int argc, char **argv)
{
	need(argc >= 4);
	setvbuf(stdout, NULL, _IOLBF, 0);
	for (size_t i = 0; i < EXCHANGED; i++)
		memory.source[i] = (uint8_t)(i % 251 + (size_t)argv[1][0]);
	return !strcmp(argv[1], "listen");
}

static inline void exchange_check(void)
{
	need(!memcmp(memory.sink, memory.source, EXCHANGED));
	need(memcmp(memory.copy, memory.source, EXCHANGED) != 0);
	puts("exchanged");
}

#endif
