/* SPDX-License-Identifier: BSD-2-Clause */
/* weft-check's cases for gni, which look into the model of Aries. Rank 0 acts on rank 1's memory.
 */
#ifndef ARIES_CASES_H
#define ARIES_CASES_H

#include "test/aries/aries.h"
#include "test/fabric/transfer/transfer.h"

#define THRESHOLD ((size_t)8192)
#define ATTEMPTS 5

#define GNI_CASE(function, ...) \
	CHECK_CASE(function, .provider = "gni", .hint = hint_nic, .untagged = true, __VA_ARGS__)

/* A window of rank 1's, full of a pattern, whose key rank 0 has already looked up. */
struct target {
	struct window window;
	uint64_t start; /* Its real address. */
};

/* Ask for RMA by the NIC, and for a model without noise. */
void hint_nic(struct fi_info *hints);
/* The case is skipped if gni is not on the model. */
const struct aries_control *aries(void);
struct aries_counters aries_counters(void);
struct target target_open(struct rig *rig, size_t len);
/* Count and strike only the posts to a target, from now on. */
void focus_on(const struct target *target);
void expect_posts(uint64_t fma, uint64_t bte, uint64_t atomic);
/* The provider and the model hold no descriptor or slot, and no rule was broken. */
void expect_nothing_held(struct rig *rig);

#endif
