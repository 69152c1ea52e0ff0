/* SPDX-License-Identifier: BSD-2-Clause */
/* Floating-point formats of 8 and 16 bits, to and from double, which holds them all exactly. */
#ifndef WEFT_UTIL_MINIFLOAT_H
#define WEFT_UTIL_MINIFLOAT_H

#include <weft/base.h>

struct weft_minifloat {
	uint8_t exponent_bits, fraction_bits;
	/* Without, the top exponent has numbers too, and only all ones is not a number. */
	bool has_infinity;
};

/* @bytes may be unaligned. */
double weft_minifloat_load(struct weft_minifloat format, const void *bytes);
/* Round to nearest, ties to even. What is too large becomes infinity, or else not a number. */
void weft_minifloat_store(struct weft_minifloat format, void *bytes, double value);

#endif
