/* SPDX-License-Identifier: BSD-2-Clause */
/* The numeric members of fi_info and its attributes, described once for matching and printing. */
#ifndef WEFT_UTIL_FIELDS_H
#define WEFT_UTIL_FIELDS_H

#include "util/info/names.h"

/* What a hint other than 0 demands of an offer. */
enum weft_field_rule {
	WEFT_FIELD_FREE,    /* Nothing, or the matcher has a rule of its own for this member. */
	WEFT_FIELD_CHOSEN,  /* Nothing, and the hint becomes the answer. */
	WEFT_FIELD_EQUAL,   /* The same value. */
	WEFT_FIELD_AT_MOST, /* As much or more. */
	WEFT_FIELD_SUBSET,  /* All these bits. */
};

struct weft_field {
	const char *name; /* NULL ends a table. */
	uint16_t offset, size;
	int type; /* How to name its values. */
	enum weft_field_rule rule;
};

#define WEFT_FIELD(structure, member, type, rule)                                                \
	{                                                                                        \
#member, offsetof(structure, member), sizeof(((structure *)NULL)->member), type, \
			WEFT_FIELD_##rule                                                        \
	}

extern const struct weft_field weft_info_fields[], weft_tx_fields[], weft_rx_fields[],
	weft_ep_fields[], weft_domain_fields[], weft_domain_tail_fields[];

uint64_t weft_field_get(const struct weft_field *field, const void *structure);

#endif
