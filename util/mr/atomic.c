/* SPDX-License-Identifier: BSD-2-Clause */

#include "util/mr/atomic.h"

#define ELEMENT_MAX sizeof(long double _Complex)

#define BIT(op) (1U << (op))
#define ANY_TYPE_OPS                                                                               \
	(BIT(FI_SUM) | BIT(WEFT_DIFF) | BIT(FI_PROD) | BIT(FI_LOR) | BIT(FI_LAND) | BIT(FI_LXOR) | \
	 BIT(FI_ATOMIC_READ) | BIT(FI_ATOMIC_WRITE) | BIT(FI_CSWAP) | BIT(FI_CSWAP_NE))
#define REAL_OPS                                                                          \
	(ANY_TYPE_OPS | BIT(FI_MIN) | BIT(FI_MAX) | BIT(FI_CSWAP_LE) | BIT(FI_CSWAP_LT) | \
	 BIT(FI_CSWAP_GE) | BIT(FI_CSWAP_GT))
#define INTEGER_OPS (REAL_OPS | BIT(FI_BOR) | BIT(FI_BAND) | BIT(FI_BXOR) | BIT(FI_MSWAP))

/* What becomes of the target. Taking the operand is a copy of its bits, whatever they are. */
enum outcome { KEEP, TAKE, COMPUTED };

/* Decide an operation on one element. If that gives COMPUTED, @value has been replaced. */
typedef enum outcome decide_function(unsigned int op, void *value, const void *operand,
				     const void *comparand);

/* clang-format off */
/* The cases for the target t, the operand b and the comparand c, as fi_atomic(3) defines them. */
#define TAKE_IF(op, condition) case op: return (condition) ? TAKE : KEEP;
#define COMPUTE(op, result) case op: t = (__typeof__(t))(result); break;
#define COMMON_CASES \
	COMPUTE(FI_LOR, t != 0 || b != 0) COMPUTE(FI_LAND, t != 0 && b != 0) \
	COMPUTE(FI_LXOR, (t != 0) != (b != 0)) TAKE_IF(FI_CSWAP, c == t) TAKE_IF(FI_CSWAP_NE, c != t)
#define ORDERED_CASES \
	TAKE_IF(FI_MIN, b < t) TAKE_IF(FI_MAX, b > t) TAKE_IF(FI_CSWAP_LE, c <= t) \
	TAKE_IF(FI_CSWAP_LT, c < t) TAKE_IF(FI_CSWAP_GE, c >= t) TAKE_IF(FI_CSWAP_GT, c > t)
#define COMPLEX_CASES \
	COMMON_CASES COMPUTE(FI_SUM, t + b) COMPUTE(WEFT_DIFF, t - b) COMPUTE(FI_PROD, t * b)
#define REAL_CASES COMPLEX_CASES ORDERED_CASES
/* Signed arithmetic wraps around, like unsigned. */
#define WRAP(op, builtin) case op: (void)builtin(t, b, &t); break;
#define INTEGER_CASES \
	COMMON_CASES ORDERED_CASES WRAP(FI_SUM, __builtin_add_overflow) \
	WRAP(WEFT_DIFF, __builtin_sub_overflow) case FI_PROD: t = (__typeof__(t))((wide)t * (wide)b); break; \
	COMPUTE(FI_BOR, t | b) COMPUTE(FI_BAND, t & b) COMPUTE(FI_BXOR, t ^ b) \
	COMPUTE(FI_MSWAP, (b & c) | (t & ~c))

#define DECIDE(name, type, cases) \
	static enum outcome decide_##name(unsigned int op, void *value, const void *operand, \
					  const void *comparand) \
	{ \
		type t, b, c; \
		\
		memcpy(&t, value, sizeof(t)); \
		memcpy(&b, operand, sizeof(b)); \
		memcpy(&c, comparand, sizeof(c)); \
		/* NOLINTNEXTLINE(bugprone-macro-parentheses) */ \
		switch (op) { cases default: return TAKE; } \
		memcpy(value, &t, sizeof(t)); \
		return COMPUTED; \
	}

typedef __uint128_t wide;

/* NOLINTBEGIN(bugprone-*,cert-str34-c): one text serves types of every width and sign. */
DECIDE(int8, int8_t, INTEGER_CASES)
DECIDE(uint8, uint8_t, INTEGER_CASES)
DECIDE(int16, int16_t, INTEGER_CASES)
DECIDE(uint16, uint16_t, INTEGER_CASES)
DECIDE(int32, int32_t, INTEGER_CASES)
DECIDE(uint32, uint32_t, INTEGER_CASES)
DECIDE(int64, int64_t, INTEGER_CASES)
DECIDE(uint64, uint64_t, INTEGER_CASES)
DECIDE(int128, __int128_t, INTEGER_CASES)
DECIDE(uint128, __uint128_t, INTEGER_CASES)
DECIDE(float, float, REAL_CASES)
DECIDE(double, double, REAL_CASES)
DECIDE(long_double, long double, REAL_CASES)
DECIDE(float_complex, float _Complex, COMPLEX_CASES)
DECIDE(double_complex, double _Complex, COMPLEX_CASES)
DECIDE(long_double_complex, long double _Complex, COMPLEX_CASES)
/* NOLINTEND(bugprone-*,cert-str34-c) */

const struct weft_datatype weft_datatypes[WEFT_DATATYPES] = {
	[FI_INT8] = { 1, INTEGER_OPS },
	[FI_UINT8] = { 1, INTEGER_OPS },
	[FI_INT16] = { 2, INTEGER_OPS },
	[FI_UINT16] = { 2, INTEGER_OPS },
	[FI_INT32] = { 4, INTEGER_OPS },
	[FI_UINT32] = { 4, INTEGER_OPS },
	[FI_INT64] = { 8, INTEGER_OPS },
	[FI_UINT64] = { 8, INTEGER_OPS },
	[FI_INT128] = { 16, INTEGER_OPS },
	[FI_UINT128] = { 16, INTEGER_OPS },
	[FI_FLOAT] = { 4, REAL_OPS },
	[FI_DOUBLE] = { 8, REAL_OPS },
	[FI_LONG_DOUBLE] = { sizeof(long double), REAL_OPS },
	[FI_FLOAT_COMPLEX] = { 8, ANY_TYPE_OPS },
	[FI_DOUBLE_COMPLEX] = { 16, ANY_TYPE_OPS },
	[FI_LONG_DOUBLE_COMPLEX] = { ELEMENT_MAX, ANY_TYPE_OPS },
	[WEFT_FLOAT16] = { 2, REAL_OPS },
	[WEFT_BFLOAT16] = { 2, REAL_OPS },
	[WEFT_FLOAT8_E4M3] = { 1, REAL_OPS },
	[WEFT_FLOAT8_E5M2] = { 1, REAL_OPS },
};

static const struct arithmetic {
	decide_function *decide;
	struct weft_minifloat mini; /* For a type that is worked on as a double. */
} arithmetics[WEFT_DATATYPES] = {
	[FI_INT8] = { decide_int8, { 0 } },
	[FI_UINT8] = { decide_uint8, { 0 } },
	[FI_INT16] = { decide_int16, { 0 } },
	[FI_UINT16] = { decide_uint16, { 0 } },
	[FI_INT32] = { decide_int32, { 0 } },
	[FI_UINT32] = { decide_uint32, { 0 } },
	[FI_INT64] = { decide_int64, { 0 } },
	[FI_UINT64] = { decide_uint64, { 0 } },
	[FI_INT128] = { decide_int128, { 0 } },
	[FI_UINT128] = { decide_uint128, { 0 } },
	[FI_FLOAT] = { decide_float, { 0 } },
	[FI_DOUBLE] = { decide_double, { 0 } },
	[FI_LONG_DOUBLE] = { decide_long_double, { 0 } },
	[FI_FLOAT_COMPLEX] = { decide_float_complex, { 0 } },
	[FI_DOUBLE_COMPLEX] = { decide_double_complex, { 0 } },
	[FI_LONG_DOUBLE_COMPLEX] = { decide_long_double_complex, { 0 } },
	[WEFT_FLOAT16] = { NULL, { 5, 10, true } },
	[WEFT_BFLOAT16] = { NULL, { 8, 7, true } },
	[WEFT_FLOAT8_E4M3] = { NULL, { 4, 3, false } },
	[WEFT_FLOAT8_E5M2] = { NULL, { 5, 2, true } },
};
/* clang-format on */

static enum outcome decide_minifloat(struct weft_minifloat format, unsigned int op, void *value,
				     const void *operand, const void *comparand)
{
	double t = weft_minifloat_load(format, value), b = weft_minifloat_load(format, operand);
	double c = weft_minifloat_load(format, comparand);
	enum outcome outcome = decide_double(op, &t, &b, &c);

	if (outcome == COMPUTED)
		weft_minifloat_store(format, value, t);
	return outcome;
}

/* One element's part of an operation. */
struct step {
	const struct arithmetic *type;
	size_t size;
	unsigned int op;
	const char *operand, *comparand;
};

/* Turn the old value into the new one. Return false if the target is not to be written. */
static bool advance(const struct step *step, void *value)
{
	const struct arithmetic *type = step->type;
	enum outcome outcome;

	if (!step->operand) /* FI_ATOMIC_READ */
		return false;
	outcome = type->decide ? type->decide(step->op, value, step->operand, step->comparand) :
				 decide_minifloat(type->mini, step->op, value, step->operand,
						  step->comparand);
	if (outcome == TAKE)
		memcpy(value, step->operand, step->size);
	return outcome != KEEP;
}

#define UPDATE(bits)                                                                              \
	static void update_##bits(const struct step *step, uint##bits##_t *target, void *before)  \
	{                                                                                         \
		uint##bits##_t old = __atomic_load_n(target, __ATOMIC_SEQ_CST), value = old;      \
                                                                                                  \
		while (advance(step, &value) &&                                                   \
		       !__atomic_compare_exchange_n(target, &old, value, false, __ATOMIC_SEQ_CST, \
						    __ATOMIC_SEQ_CST))                            \
			value = old;                                                              \
		memcpy(before, &old, sizeof(old));                                                \
	}

UPDATE(8)
UPDATE(16)
UPDATE(32)
UPDATE(64)

#ifdef __x86_64__
#define WORD_MAX 16

/*
 * The target may be read-only, so it is first read by one aligned vector load. If clang inlined
 * this, it would lose the instruction.
 */
__attribute__((target("cx16"), noinline)) static void update_128(const struct step *step,
								 wide *target, void *before)
{
	typedef uint64_t vector __attribute__((vector_size(16), may_alias));
	wide old, value;

	do {
		vector both = *(volatile vector *)target;

		memcpy(&old, &both, sizeof(old));
		value = old;
	} while (advance(step, &value) && !__sync_bool_compare_and_swap(target, old, value));
	memcpy(before, &old, sizeof(old));
}
#else
#define WORD_MAX 8
#define update_128 update_64 /* Never reached. */
#endif

static void update_word(const struct step *step, void *target, void *before)
{
	if (step->size == 16)
		update_128(step, target, before);
	else if (step->size == 8)
		update_64(step, target, before);
	else if (step->size == 4)
		update_32(step, target, before);
	else if (step->size == 2)
		update_16(step, target, before);
	else
		update_8(step, target, before);
}

/* The element may run on into the next buffers. */
static void update_locked(const struct step *step, const struct iovec *iov, size_t count,
			  size_t offset, void *before)
{
	pthread_mutex_t *lock = weft_element_lock((char *)iov->iov_base + offset);
	char value[ELEMENT_MAX];

	weft_iov_gather(before, iov, count, offset, step->size);
	memcpy(value, before, step->size);
	if (advance(step, value))
		weft_iov_scatter(iov, count, offset, value, step->size);
	weft_element_unlock(lock);
}

WEFT_FLATTEN void weft_atomic_apply(unsigned int datatype, unsigned int op,
				    const struct iovec *target, size_t target_count, size_t len,
				    const void *operands, const void *comparands, void *results)
{
	struct step step = { &arithmetics[datatype], weft_atomic_size(datatype), op, NULL, NULL };
	size_t size = step.size, offset = 0;
	char unwanted[ELEMENT_MAX];

	for (size_t done = 0; done < len; done += size, offset += size) {
		void *before = results ? (char *)results + done : unwanted;
		char *element;

		for (; offset >= target->iov_len; target++, target_count--)
			offset -= target->iov_len;
		element = (char *)target->iov_base + offset;
		step.operand = operands ? (const char *)operands + done : NULL;
		step.comparand = comparands ? (const char *)comparands + done : step.operand;
		if (size <= WORD_MAX && !((uintptr_t)element & (size - 1)) &&
		    offset + size <= target->iov_len)
			update_word(&step, element, before);
		else
			update_locked(&step, target, target_count, offset, before);
	}
}
