/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The atomic operations that the NIC does exactly. Its minimum and maximum are signed. Its floating
 * point is left unused: the sum of doubles is faulty, and its rounding and NaNs are not known.
 */
#include "prov/gni/gni.h"

#define COMMAND(operation) \
	(size == 4 ? GNI_FMA_ATOMIC2_F##operation##_S : GNI_FMA_ATOMIC2_F##operation)

bool gni_describe_atomic(const struct weft_word *word, size_t size, gni_post_descriptor_t *head)
{
	bool is_signed = word->datatype == FI_INT32 || word->datatype == FI_INT64;
	bool is_integer = is_signed || word->datatype == FI_UINT32 || word->datatype == FI_UINT64;
	uint64_t first = word->operand, second = 0;
	bool is_exact = is_integer;
	gni_fma_cmd_type_t command;

	switch (word->op) {
	case FI_ATOMIC_READ:
		command = COMMAND(AND);
		first = UINT64_MAX;
		is_exact = true;
		break;
	case FI_ATOMIC_WRITE:
		command = COMMAND(SWAP);
		is_exact = true;
		break;
	case FI_SUM:
		command = COMMAND(IADD);
		break;
	case FI_BAND:
		command = COMMAND(AND);
		break;
	case FI_BOR:
		command = COMMAND(OR);
		break;
	case FI_BXOR:
		command = COMMAND(XOR);
		break;
	case FI_MIN:
		command = COMMAND(IMIN);
		is_exact = is_signed;
		break;
	case FI_MAX:
		command = COMMAND(IMAX);
		is_exact = is_signed;
		break;
	case FI_CSWAP:
		command = COMMAND(CSWAP);
		first = word->comparand;
		second = word->operand;
		break;
	case FI_MSWAP:
		command = COMMAND(AX);
		first = ~word->comparand;
		second = word->operand & word->comparand;
		break;
	default:
		return false;
	}
	if (head) {
		head->amo_cmd = command;
		head->first_operand = size == 4 ? (uint32_t)first : first;
		head->second_operand = second;
	}
	return is_exact;
}
