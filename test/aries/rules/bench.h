/* SPDX-License-Identifier: BSD-2-Clause */
/* A bench for the model's own tests: this process, and a child that makes no call once it is up. */
#ifndef ARIES_BENCH_H
#define ARIES_BENCH_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#include <cmocka.h>
#include <gni_pub.h>

#include "test/aries/aries.h"

#define PAGE ((size_t)4096)
#define AREA (4 * PAGE)
#define DEPTH 16
#define COOKIE 7
#define ANY_INDEX UINT32_MAX
#define CREDITS 4
#define MESSAGE_MAX 128

/* A domain, with its two queues and some registered memory, which a child shares with its parent.
 */
struct node {
	uint32_t id, addr;
	gni_cdm_handle_t cdm;
	gni_nic_handle_t nic;
	gni_cq_handle_t source, arrivals;
	uint8_t *memory;
	gni_mem_handle_t handle, read_only;
};

struct bench {
	struct node own, other; /* The other is in this process too, for what needs two callers. */
	struct node *far;	/* The child's. */
	pid_t child;
	gni_ep_handle_t ep; /* From own to far. */
};

int bench_open(void **state);
int bench_close(void **state);
#define bench_test(function) cmocka_unit_test_setup_teardown(function, bench_open, bench_close)

/* Run @test in a child, on a bench of its own and with a setting. Return its exit status. */
int bench_in_child(const char *name, const char *value, void (*test)(struct bench *bench));

void node_open(struct node *node, uint32_t cookie);
void node_close(struct node *node);
gni_ep_handle_t ep_between(struct node *from, const struct node *to);
/* A post on the first @len bytes of the bench's own memory and the child's. */
gni_post_descriptor_t post_of(const struct bench *bench, gni_post_type_t type, size_t len);
gni_return_t next_event(gni_cq_handle_t cq, gni_cq_entry_t *event);
/* Wait for the next post to end, and return its descriptor. */
gni_post_descriptor_t *next_done(struct bench *bench, gni_cq_entry_t *event);
/* Post by the call that suits it, and return how it ended. */
gni_return_t run_post(struct bench *bench, gni_post_descriptor_t *pd, uint32_t *recoverable);
struct aries_counters counters(void);
bool all_are(const uint8_t *bytes, size_t len, uint8_t value);

#define assert_ok(call) assert_int_equal(call, GNI_RC_SUCCESS)
/* The call returns @code, and counts one breach of @rule. */
#define assert_breaks(rule, call, code)                                    \
	do {                                                               \
		uint64_t before = counters().violations[rule];             \
                                                                           \
		assert_int_equal(call, code);                              \
		assert_int_equal(counters().violations[rule], before + 1); \
	} while (0)

int run_object_tests(void);
int run_post_tests(void);
int run_message_tests(void);

#endif
