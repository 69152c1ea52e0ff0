/* SPDX-License-Identifier: BSD-2-Clause */
/* Text built up in a caller's buffer. It is always terminated, and cut where the buffer ends. */
#ifndef WEFT_UTIL_TEXT_H
#define WEFT_UTIL_TEXT_H

#include <weft/base.h>

struct weft_text {
	char *buf;
	size_t size, used;
};

/* A text with no room, for a caller that does not want what is added. */
#define WEFT_TEXT_DISCARD ((struct weft_text){ .buf = (char[1]){ 0 }, .size = 1 })

/* @size is at least 1. */
static inline struct weft_text weft_text_start(char *buf, size_t size)
{
	buf[0] = '\0';
	return (struct weft_text){ .buf = buf, .size = size };
}

WEFT_PRINTF(2) void weft_text_add(struct weft_text *text, const char *format, ...);

/* Add @item, after a comma unless it is the first since @start. */
void weft_text_item(struct weft_text *text, size_t start, const char *item);

#endif
