/* SPDX-License-Identifier: BSD-2-Clause */
/* The floating-point formats of 8 and 16 bits, at every value. */
#include "test/unit/unit.h"
#include "util/mr/atomic.h"

static const struct {
	struct weft_minifloat format;
	unsigned int one, largest; /* As bits. */
	double least_value, largest_value;
} formats[] = {
	{ { 5, 10, true }, 0x3c00, 0x7bff, 0x1p-24, 65504 },
	{ { 8, 7, true }, 0x3f80, 0x7f7f, 0x1p-133, 0x1.fep127 },
	{ { 4, 3, false }, 0x38, 0x7e, 0x1p-9, 448 },
	{ { 5, 2, true }, 0x3c, 0x7b, 0x1p-16, 57344 },
};

static bool is_wide(size_t f)
{
	return formats[f].one > UINT8_MAX;
}

static double load(size_t f, unsigned int bits)
{
	return weft_minifloat_load(formats[f].format,
				   is_wide(f) ? (void *)&(uint16_t){ (uint16_t)bits } :
						&(uint8_t){ (uint8_t)bits });
}

static unsigned int store(size_t f, double value)
{
	uint16_t wide = 0;
	uint8_t narrow = 0;

	weft_minifloat_store(formats[f].format, is_wide(f) ? (void *)&wide : &narrow, value);
	return wide | narrow;
}

static void landmarks_have_their_values(void **state)
{
	for (size_t f = 0; f < WEFT_ARRAY_SIZE(formats); f++) {
		double beyond = load(f, formats[f].largest + 1);

		assert_true(load(f, 0) == 0 && load(f, 1) == formats[f].least_value);
		assert_true(load(f, formats[f].one) == 1);
		assert_true(load(f, formats[f].largest) == formats[f].largest_value);
		assert_true(formats[f].format.has_infinity ? beyond == __builtin_inf() :
							     __builtin_isnan(beyond));
		assert_int_equal(store(f, 2 * formats[f].largest_value), formats[f].largest + 1);
		assert_int_equal(store(f, __builtin_inf()), formats[f].largest + 1);
		assert_true(__builtin_isnan(load(f, store(f, __builtin_nan("")))));
	}
}

static void values_round_to_nearest_and_ties_to_even(void **state)
{
	for (size_t f = 0; f < WEFT_ARRAY_SIZE(formats); f++) {
		for (unsigned int bits = 0; bits < formats[f].largest; bits++) {
			double low = load(f, bits), gap = load(f, bits + 1) - low;

			assert_true(gap > 0);
			assert_int_equal(store(f, low), bits);
			assert_int_equal(store(f, low + 0.49 * gap), bits);
			assert_int_equal(store(f, low + 0.5 * gap), bits + bits % 2);
			assert_int_equal(store(f, low + 0.51 * gap), bits + 1);
			assert_int_equal(store(f, -low), bits | (is_wide(f) ? 0x8000 : 0x80));
			assert_true(load(f, store(f, -low)) == -low);
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(landmarks_have_their_values),
		cmocka_unit_test(values_round_to_nearest_and_ties_to_even),
	};

	return cmocka_run_group_tests_name("minifloat", tests, NULL, NULL);
}
