/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The fuzzers. All are in one program, which links the library's objects, and WEFT_FUZZER names
 * the one to run. An input is a script, whose bytes each part takes as it needs them.
 */
#ifndef WEFT_TEST_FUZZ_H
#define WEFT_TEST_FUZZ_H

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include <rdma/fi_cm.h>

#include "src/core/core.h"

#define FUZZ_API FI_VERSION(1, 17)

/* Define what the linker calls in the place of a function. __real_NAME is then the function. */
#define WRAP(type, name, parameters)   \
	type __real_##name parameters; \
	type __wrap_##name parameters; \
	type __wrap_##name parameters

/* fuzz.c */

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define require(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char *what, const char *file, int line);

/* How often a fuzzer has come as deep as it is meant to. A corpus that never does is stale. */
extern size_t fuzz_depths_reached;
/* Each of a fuzzer's goals has a bit. A corpus that misses one is stale too. */
extern uint64_t fuzz_goals_set, fuzz_goals_met;
void fuzz_goal(unsigned int number, bool is_met);
/* What weft_now() returns. It moves a little at each reading. */
extern uint64_t fuzz_clock;
/* Make weft_random() depend on the rest of the input. */
void fuzz_randomize(void);

/* Past the input's end, all of these give zeros. */
bool input_is_left(void);
uint8_t take_byte(void);
void take_bytes(void *bytes, size_t len);
/* A number of any size, but most often a small one, or one at an edge. */
uint64_t take_number(void);
/* These two come from malloc, with no room to spare. */
char *take_text(void);
void *take_block(size_t len);

static inline size_t take_below(size_t bound)
{
	return (bound <= 256 ? take_byte() : take_number()) % bound;
}

#define take_one_of(array) ((array)[take_below(WEFT_ARRAY_SIZE(array))])

/* fence.c: nothing that a fuzzer does may reach a socket or a process other than its own. */

/* Forget the sockets of the last input. */
void fence_reset(void);
bool fence_allows(int fd, const void *addr, socklen_t len);
/* shm then has to ask for a peer's segment. */
extern bool fence_hides_proc;

/* The fuzzers. */

void fuzz_addresses(void);
void fuzz_calls(void);
void fuzz_frames(void);
void fuzz_greetings(void);
void fuzz_handshakes(void);
void fuzz_inquiries(void);
void fuzz_layers(void);
void fuzz_rings(void);
void fuzz_rxd(void);
void fuzz_settings(void);

#endif
