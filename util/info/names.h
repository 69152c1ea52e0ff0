/* SPDX-License-Identifier: BSD-2-Clause */
/* The names of the API's constants. */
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

/* The same as a string, which lasts until the end of the enclosing block. */
#define weft_name(type, value) weft_name_format((char[512]){ 0 }, 512, type, value)
const char *weft_name_format(char *buf, size_t size, int type, uint64_t value);

#endif
