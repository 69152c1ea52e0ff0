/* SPDX-License-Identifier: BSD-2-Clause */
/* Payloads in which a byte that is out of place, or from another message, shows. */
#ifndef WEFT_TOOLS_PATTERN_H
#define WEFT_TOOLS_PATTERN_H

#include <stddef.h>
#include <stdint.h>

void tool_pattern_fill(void *buf, size_t len, uint64_t seed);
/* Return the offset of the first wrong byte, or @len. */
size_t tool_pattern_check(const void *buf, size_t len, uint64_t seed);

#endif
