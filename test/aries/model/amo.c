/* SPDX-License-Identifier: BSD-2-Clause */
/* The arithmetic of atomic memory operations. A command's low two bits give its form. */
#include "test/aries/model/model.h"

#define FORM_BITS 3U

size_t amo_size(gni_fma_cmd_type_t command)
{
	if (command < GNI_FMA_ATOMIC2_AND || command > GNI_FMA_ATOMIC2_FFPMAX_S)
		return 0;
	return command & 1 ? 4 : 8;
}

bool amo_fetches(gni_fma_cmd_type_t command)
{
	return command & 2;
}

static int64_t as_signed(uint64_t bits, size_t size)
{
	return size == 4 ? (int32_t)bits : (int64_t)bits;
}

static double as_real(uint64_t bits, size_t size)
{
	union {
		uint64_t bits;
		double wide;
		float narrow;
	} value = { bits };

	return size == 4 ? value.narrow : value.wide;
}

/* The sum of doubles is known to be faulty, so here it loses its last bit. */
static uint64_t real_sum(uint64_t a, uint64_t b, size_t size)
{
	double wide = as_real(a, size) + as_real(b, size);
	float narrow = (float)wide;
	uint64_t bits = 0;

	memcpy(&bits, size == 4 ? (void *)&narrow : (void *)&wide, size);
	return size == 4 ? bits : bits ^ 1;
}

uint64_t amo_apply(const gni_post_descriptor_t *pd, uint64_t old)
{
	size_t size = amo_size(pd->amo_cmd);
	uint64_t first = size == 4 ? (uint32_t)pd->first_operand : pd->first_operand;

	switch (pd->amo_cmd & ~FORM_BITS) {
	case GNI_FMA_ATOMIC2_AND:
		return old & first;
	case GNI_FMA_ATOMIC2_OR:
		return old | first;
	case GNI_FMA_ATOMIC2_XOR:
		return old ^ first;
	case GNI_FMA_ATOMIC2_SWAP:
		return first;
	case GNI_FMA_ATOMIC2_AX:
		return (old & first) ^ pd->second_operand;
	case GNI_FMA_ATOMIC2_CSWAP:
		return old == first ? pd->second_operand : old;
	case GNI_FMA_ATOMIC2_IADD:
		return old + first;
	case GNI_FMA_ATOMIC2_IMIN:
		return as_signed(first, size) < as_signed(old, size) ? first : old;
	case GNI_FMA_ATOMIC2_IMAX:
		return as_signed(first, size) > as_signed(old, size) ? first : old;
	case GNI_FMA_ATOMIC2_FPADD:
		return real_sum(old, first, size);
	case GNI_FMA_ATOMIC2_FPMIN:
		return as_real(first, size) < as_real(old, size) ? first : old;
	default:
		return as_real(first, size) > as_real(old, size) ? first : old;
	}
}
