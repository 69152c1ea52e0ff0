/* SPDX-License-Identifier: BSD-2-Clause */
/* Every integer is widened to 128 bits, and every other number to a complex long double. */
#include <complex.h>
#include <float.h>
#include <math.h>

#include "test/fabric/transfer/reference.h"

typedef unsigned __int128 integer;
typedef long double complex number;

const struct datatype datatypes[DATATYPES] = {
	{ "int8", 1, SIGNED, 0 },
	{ "uint8", 1, UNSIGNED, 0 },
	{ "int16", 2, SIGNED, 0 },
	{ "uint16", 2, UNSIGNED, 0 },
	{ "int32", 4, SIGNED, 0 },
	{ "uint32", 4, UNSIGNED, 0 },
	{ "int64", 8, SIGNED, 0 },
	{ "uint64", 8, UNSIGNED, 0 },
	{ "float", sizeof(float), REAL, FLT_MANT_DIG - 1 },
	{ "double", sizeof(double), REAL, DBL_MANT_DIG - 1 },
	{ "complex float", 2 * sizeof(float), COMPLEX, FLT_MANT_DIG - 1 },
	{ "complex double", 2 * sizeof(double), COMPLEX, DBL_MANT_DIG - 1 },
	{ "long double", sizeof(long double), REAL, LDBL_MANT_DIG - 1 },
	{ "complex long double", 2 * sizeof(long double), COMPLEX, LDBL_MANT_DIG - 1 },
	{ "int128", 16, SIGNED, 0 },
	{ "uint128", 16, UNSIGNED, 0 },
	{ "float16", 2, REAL, 10 },
	{ "bfloat16", 2, REAL, 7 },
	{ "float8 e4m3", 1, REAL, 3 },
	{ "float8 e5m2", 1, REAL, 2 },
};

bool reference_defines(enum verb verb, const struct datatype *type, enum fi_op operation)
{
	bool compares = operation >= FI_CSWAP && operation <= FI_MSWAP;

	if (compares != (verb == COMPARE) || (operation == FI_ATOMIC_READ && verb != FETCH))
		return false;
	if (operation == FI_BOR || operation == FI_BAND || operation == FI_BXOR ||
	    operation == FI_MSWAP)
		return type->kind < REAL;
	if (operation <= FI_MAX || (operation >= FI_CSWAP_LE && operation <= FI_CSWAP_GT))
		return type->kind != COMPLEX;
	return true;
}

static size_t low_bytes(size_t size)
{
	return __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? sizeof(integer) - size : 0;
}

static integer load_integer(size_t size, const void *from)
{
	integer value = 0;

	memcpy((char *)&value + low_bytes(size), from, size);
	return value;
}

static void store_integer(size_t size, integer value, void *to)
{
	memcpy(to, (char *)&value + low_bytes(size), size);
}

static integer top_bit(size_t size)
{
	return (integer)1 << (8 * size - 1) % 128;
}

static long double power_of_two(int exponent)
{
	long double value = 1;

	for (; exponent > 0; exponent--)
		value *= 2;
	for (; exponent < 0; exponent++)
		value /= 2;
	return value;
}

/* The value of a float of one or two bytes, without its sign. The cases stay clear of infinity. */
static long double tiny_magnitude(const struct datatype *type, unsigned int bits)
{
	int mantissa = type->mantissa_bits, exponent = (int)(bits >> mantissa);
	int bias = (1 << (8 * (int)type->size - 2 - mantissa)) - 1;
	unsigned int fraction = bits & ((1U << mantissa) - 1);

	if (exponent)
		fraction |= 1U << mantissa;
	return fraction * power_of_two((exponent ? exponent : 1) - bias - mantissa);
}

/* Encodings rise with their values, so search for the nearest. A tie goes to the even one. */
static unsigned int tiny_bits(const struct datatype *type, long double magnitude)
{
	unsigned int below = 0;
	long double middle;

	for (unsigned int bit = (unsigned int)top_bit(type->size) >> 1; bit; bit >>= 1)
		if (tiny_magnitude(type, below | bit) <= magnitude)
			below |= bit;
	middle = (tiny_magnitude(type, below) + tiny_magnitude(type, below + 1)) / 2;
	return below + (magnitude > middle || (magnitude == middle && below % 2));
}

union real {
	float single;
	double twice;
	long double extended;
};

static long double load_real(const struct datatype *type, size_t size, const void *from)
{
	union real real;

	if (size < sizeof(float)) {
		integer bits = load_integer(size, from), sign = top_bit(size);

		return tiny_magnitude(type, (unsigned int)(bits & ~sign)) * (bits & sign ? -1 : 1);
	}
	memcpy(&real, from, size);
	if (size == sizeof(float))
		return real.single;
	return size == sizeof(double) ? real.twice : real.extended;
}

static void store_real(const struct datatype *type, size_t size, long double value, void *to)
{
	union real real;

	if (size < sizeof(float)) {
		store_integer(size,
			      value < 0 ? top_bit(size) | tiny_bits(type, -value) :
					  tiny_bits(type, value),
			      to);
		return;
	}
	memset(&real, 0, sizeof(real));
	if (size == sizeof(float))
		real.single = (float)value;
	else if (size == sizeof(double))
		real.twice = (double)value;
	else
		real.extended = value;
	memcpy(to, &real, size);
}

static number load_number(const struct datatype *type, const void *from)
{
	size_t half = type->size / 2;

	if (type->kind == REAL)
		return load_real(type, type->size, from);
	return load_real(type, half, from) + I * load_real(type, half, (const char *)from + half);
}

static void store_number(const struct datatype *type, number value, void *to)
{
	size_t half = type->size / 2;

	store_real(type, type->kind == REAL ? type->size : half, __real__ value, to);
	if (type->kind == COMPLEX)
		store_real(type, half, __imag__ value, (char *)to + half);
}

void reference_sample(const struct datatype *type, size_t index, bool odd, void *to)
{
	integer top = top_bit(type->size), upper_half = top_bit((type->size + 1) / 2) << 1;
	const integer integers[SAMPLES] = { 0,	 1,	  3,	      ~(integer)0,
					    top, top - 1, upper_half, ~(integer)0 / 255 * 0x5a };
	/* One needs the whole mantissa. The complex ones are exact under every operation. */
	const long double reals[SAMPLES] = { 0, 1,  -1, 0.5, 1 + power_of_two(-type->mantissa_bits),
					     7, -3, 12 };
	const number complexes[SAMPLES] = { 0, 1, I, 1 + I, 1 - I, -3 + 0.5 * I, 7 + 2 * I, -12 };

	if (type->kind < REAL)
		store_integer(type->size, integers[index], to);
	else if (type->kind == COMPLEX)
		store_number(type, complexes[index], to);
	else if (odd && type->size >= sizeof(float) && index >= SAMPLES - 2)
		store_number(type, index % 2 ? NAN : -0.0F, to);
	else
		store_number(type, reals[index], to);
}

void reference_number(const struct datatype *type, unsigned int value, void *to)
{
	if (type->kind < REAL)
		store_integer(type->size, value, to);
	else
		store_number(type, value, to);
}

static bool is_less(const struct datatype *type, const void *a, const void *b)
{
	integer sign = type->kind == SIGNED ? top_bit(type->size) : 0;

	if (type->kind >= REAL)
		return __real__ load_number(type, a) < __real__ load_number(type, b);
	return (load_integer(type->size, a) ^ sign) < (load_integer(type->size, b) ^ sign);
}

static bool is_equal(const struct datatype *type, const void *a, const void *b)
{
	if (type->kind >= REAL)
		return load_number(type, a) == load_number(type, b);
	return !memcmp(a, b, type->size);
}

bool reference_same(const struct datatype *type, const void *a, const void *b)
{
	return is_equal(type, a, b) || (!is_equal(type, a, a) && !is_equal(type, b, b));
}

static bool replaces(const struct datatype *type, enum fi_op operation, const void *target,
		     const void *operand, const void *compare)
{
	switch (operation) {
	case FI_MIN:
		return is_less(type, operand, target);
	case FI_MAX:
		return is_less(type, target, operand);
	case FI_CSWAP:
		return is_equal(type, compare, target);
	case FI_CSWAP_NE:
		return !is_equal(type, compare, target);
	case FI_CSWAP_LE:
		return is_less(type, compare, target) || is_equal(type, compare, target);
	case FI_CSWAP_LT:
		return is_less(type, compare, target);
	case FI_CSWAP_GE:
		return is_less(type, target, compare) || is_equal(type, compare, target);
	case FI_CSWAP_GT:
		return is_less(type, target, compare);
	default:
		return operation == FI_ATOMIC_WRITE;
	}
}

static integer combine_integers(enum fi_op operation, integer a, integer b, integer mask)
{
	switch (operation) {
	case FI_SUM:
		return a + b;
	case FI_PROD:
		return a * b;
	case FI_BOR:
		return a | b;
	case FI_BAND:
		return a & b;
	case FI_BXOR:
		return a ^ b;
	case FI_MSWAP:
		return (b & mask) | (a & ~mask);
	default:
		return operation == OPERATION_DIFF ? a - b : a;
	}
}

static number combine_numbers(enum fi_op operation, number a, number b)
{
	if (operation == FI_SUM)
		return a + b;
	if (operation == FI_PROD)
		return a * b;
	return operation == OPERATION_DIFF ? a - b : a;
}

void reference_apply(const struct datatype *type, enum fi_op operation, void *target,
		     const void *operand, const void *compare)
{
	static const char zero[DATUM_MAX];
	unsigned int truths = !is_equal(type, target, zero) + !is_equal(type, operand, zero);
	size_t size = type->size;

	if (operation == FI_LOR)
		reference_number(type, truths > 0, target);
	else if (operation == FI_LAND)
		reference_number(type, truths == 2, target);
	else if (operation == FI_LXOR)
		reference_number(type, truths == 1, target);
	else if (replaces(type, operation, target, operand, compare))
		memcpy(target, operand, size);
	else if (type->kind < REAL)
		store_integer(size,
			      combine_integers(operation, load_integer(size, target),
					       load_integer(size, operand),
					       load_integer(size, compare)),
			      target);
	else
		store_number(type,
			     combine_numbers(operation, load_number(type, target),
					     load_number(type, operand)),
			     target);
}
