/* SPDX-License-Identifier: BSD-2-Clause */
#include <string.h>

#include "util/mr/atomic.h"

#define DOUBLE_FRACTION_BITS 52
#define DOUBLE_BIAS 1023

static unsigned int sign_bit(struct weft_minifloat format)
{
	return 1U << (format.exponent_bits + format.fraction_bits);
}

/* The lowest magnitude that is not a finite number. */
static unsigned int first_special(struct weft_minifloat format)
{
	return sign_bit(format) - (format.has_infinity ? 1U << format.fraction_bits : 1);
}

/* The exponent of the last place, for the two lowest values of the exponent's field. */
static int least_exponent(struct weft_minifloat format)
{
	return 2 - (1 << (format.exponent_bits - 1)) - format.fraction_bits;
}

static double power_of_two(int exponent)
{
	uint64_t bits = (uint64_t)(exponent + DOUBLE_BIAS) << DOUBLE_FRACTION_BITS;
	double value;

	memcpy(&value, &bits, sizeof(value));
	return value;
}

double weft_minifloat_load(struct weft_minifloat format, const void *bytes)
{
	uint16_t bits = *(const uint8_t *)bytes;
	unsigned int magnitude, scale;
	double value;

	if (sign_bit(format) > UINT8_MAX)
		memcpy(&bits, bytes, sizeof(bits));
	magnitude = bits & (sign_bit(format) - 1);
	scale = magnitude >> format.fraction_bits;
	scale -= !!scale;
	if (magnitude < first_special(format))
		value = (magnitude - (scale << format.fraction_bits)) *
			power_of_two(least_exponent(format) + (int)scale);
	else if (magnitude == first_special(format) && format.has_infinity)
		value = __builtin_inf();
	else
		value = __builtin_nan("");
	return bits & sign_bit(format) ? -value : value;
}

/* Magnitudes count up through the exponents, so a carry out of the fraction needs no care. */
static unsigned int round_magnitude(struct weft_minifloat format, double value)
{
	unsigned int scale = 0, whole;
	double units = value / power_of_two(least_exponent(format)), rest;

	while (units >= 2U << format.fraction_bits) {
		if (++scale >> format.exponent_bits)
			return first_special(format);
		units /= 2;
	}
	whole = (unsigned int)units;
	rest = units - whole;
	whole += rest > 0.5 || (rest == 0.5 && whole % 2);
	return (unsigned int)weft_min((scale << format.fraction_bits) + whole,
				      first_special(format));
}

void weft_minifloat_store(struct weft_minifloat format, void *bytes, double value)
{
	unsigned int magnitude = __builtin_isnan(value) ?
					 sign_bit(format) - 1 :
					 round_magnitude(format, __builtin_fabs(value));
	uint16_t bits = (uint16_t)(magnitude | (__builtin_signbit(value) ? sign_bit(format) : 0));

	if (sign_bit(format) > UINT8_MAX)
		memcpy(bytes, &bits, sizeof(bits));
	else
		*(uint8_t *)bytes = (uint8_t)bits;
}
