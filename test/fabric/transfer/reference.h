/* SPDX-License-Identifier: BSD-2-Clause */
/* The atomic datatypes and operations as fi_atomic(3) defines them, to hold a provider against. */
#ifndef WEFT_CHECK_REFERENCE_H
#define WEFT_CHECK_REFERENCE_H

#include "test/fabric/transfer/transfer.h"

/* By number, since older headers lack the last few. */
#define DATATYPES 20
#define OPERATIONS 20
#define OPERATION_DIFF ((enum fi_op)19)
#define SAMPLES 8
#define DATUM_MAX 32

struct datatype {
	const char *name;
	size_t size;
	enum { SIGNED, UNSIGNED, REAL, COMPLEX } kind;
	int mantissa_bits;
};

extern const struct datatype datatypes[DATATYPES];

bool reference_defines(enum verb verb, const struct datatype *type, enum fi_op operation);
/* Store one of SAMPLES telling values. With @odd, a real type's include -0 and NaN. */
void reference_sample(const struct datatype *type, size_t index, bool odd, void *to);
void reference_number(const struct datatype *type, unsigned int number, void *to);
void reference_apply(const struct datatype *type, enum fi_op operation, void *target,
		     const void *operand, const void *compare);
/* By value, since a long double has padding. */
bool reference_same(const struct datatype *type, const void *a, const void *b);

#endif
