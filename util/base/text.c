/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdarg.h>
#include <stdio.h>

#include "util/base/text.h"

void weft_text_add(struct weft_text *text, const char *format, ...)
{
	size_t room = text->size - text->used;
	va_list args;
	int len;

	va_start(args, format);
	len = vsnprintf(text->buf + text->used, room, format, args);
	va_end(args);
	if (len > 0)
		text->used += weft_min((size_t)len, room - 1);
}

void weft_text_item(struct weft_text *text, size_t start, const char *item)
{
	weft_text_add(text, "%s%s", text->used > start ? ", " : "", item);
}
