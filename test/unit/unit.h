/* SPDX-License-Identifier: BSD-2-Clause */
/* What the unit tests share. They link the library's objects, so no other library can answer. */
#ifndef WEFT_TEST_UNIT_H
#define WEFT_TEST_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include "src/core/core.h"

#define assert_ok(call) assert_int_equal(call, 0)
#define assert_returns(call, code) assert_int_equal((long)(call), (long)(code))
#define assert_contains(text, part) unit_assert_contains(text, part, __FILE__, __LINE__)
void unit_assert_contains(const char *text, const char *part, const char *file, int line);

/* Seeds run from 1, or from WEFT_TEST_SEED. A failure prints the one to give there. */
#define for_each_seed(count)                                                                      \
	for (uint64_t seed = unit_first_seed(), last = seed + (count); unit_use_seed(seed, last); \
	     seed++)
uint64_t unit_first_seed(void);
bool unit_use_seed(uint64_t seed, uint64_t last);
/* A number below @bound. */
size_t draw(size_t bound);

/* Let @skip allocations pass, then fail @count. */
void fail_allocations(long skip, long count);
/* Stop failing. Return whether any allocation did fail. */
bool allocation_failed(void);

/* All that was logged at warn since the last call, and how many lines that is. */
const char *take_log(int *lines);

struct fixture {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
};

/* Hints for one provider. Free them with weft_info_free(). */
struct fi_info *hints_for(const char *provider);
int getinfo(uint32_t version, const struct fi_info *hints, struct fi_info **info);
struct fixture fixture_open(const char *provider, uint32_t version, enum fi_threading threading);
void fixture_close(struct fixture *fixture);

#define CROWD_MAX 48

/* Endpoints that share a CQ. Each has its number as its address. */
struct crowd {
	struct fixture fixture;
	struct fid_av *av;
	struct fid_cq *cq;
	size_t count;
	struct fid_ep *eps[CROWD_MAX];
	union weft_addr name; /* That of the first. */
};

void crowd_open(struct crowd *crowd, const char *provider, size_t count);
void crowd_close(struct crowd *crowd);
/* Read so many entries, of which none may be an error. */
void crowd_complete(struct crowd *crowd, size_t count);

/* Set-up and teardown that put a thread-safe fixture on shm in *state. */
int fixture_setup(void **state);
int fixture_teardown(void **state);
#define fixture_test(function) \
	cmocka_unit_test_setup_teardown(function, fixture_setup, fixture_teardown)

#endif
