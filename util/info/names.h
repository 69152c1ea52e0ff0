/* SPDX-License-Identifier: BSD-2-Clause */
/* The names of the API's constants, and of the members of its structures. */
#ifndef WEFT_UTIL_NAMES_H
#define WEFT_UTIL_NAMES_H

#include "util/base/text.h"

/* The values of enum fi_type that came after 1.17, then kinds that the API has no type for. */
enum {
	WEFT_TYPE_AV_ATTR = FI_TYPE_LOG_SUBSYS + 1,
	WEFT_TYPE_CQ_ATTR,
	WEFT_TYPE_MR_ATTR,
	WEFT_TYPE_CNTR_ATTR,
	WEFT_TYPE_CQ_ERR_ENTRY,
	WEFT_TYPE_CQ_WAIT_COND,
	WEFT_TYPE_WAIT_OBJ,
	WEFT_TYPE_RESOURCE_MGMT = 64,
	WEFT_TYPE_COMP_ORDER,
	WEFT_TYPE_CLASS,
	WEFT_TYPE_CNTR_EVENTS,
	WEFT_TYPE_LINK_STATE,
	WEFT_TYPE_DECIMAL,
	WEFT_TYPE_HEX,
	WEFT_TYPE_COUNT
};

/* Tell whether values of @type are sets of flags. */
bool weft_name_is_flags(int type);

/* Name a value of an enumeration, or return NULL. */
const char *weft_name_of(int type, uint64_t value);

/* Add the name of @value, or for flags the names of its bits. What has no name is a number. */
void weft_name_add(struct weft_text *text, int type, uint64_t value);

/* weft_name_add() as a string, which lasts until the end of the enclosing block. */
#define weft_name(type, value) weft_name_format((char[512]){ 0 }, 512, type, value)
const char *weft_name_format(char *buf, size_t size, int type, uint64_t value);

/* fields.c: the numeric members of fi_info and its attributes, for matching and printing. */

/* What a hint other than 0 demands of an offer. */
enum weft_field_rule {
	WEFT_FIELD_FREE,    /* Nothing, or the matcher has a special rule for this member. */
	WEFT_FIELD_CHOSEN,  /* Nothing, and the hint becomes the answer. */
	WEFT_FIELD_EQUAL,   /* The same value. */
	WEFT_FIELD_AT_MOST, /* As much or more. */
	WEFT_FIELD_SUBSET,  /* All these bits. */
};

struct weft_field {
	const char *name; /* NULL ends a table. */
	uint16_t offset, size;
	int type; /* The type by which weft_name() names the values. */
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
