/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <weft/iov.h>

#include "util/info/info.h"

const char *weft_addr_import(const struct weft_addr_format *format, union weft_addr *addr,
			     const void *bytes, size_t len)
{
	*addr = (union weft_addr){ 0 };
	if (len < format->len)
		return "it is too short";
	memcpy(addr, bytes, format->len);
	return format->normalize(addr);
}

int weft_query_decline(struct weft_query *query, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(query->why, sizeof(query->why), format, args);
	va_end(args);
	return -FI_ENODATA;
}

int weft_query_check_addresses(struct weft_query *query, const struct weft_addr_format *format)
{
	union weft_addr addr;
	const char *fault =
		query->src ? weft_addr_import(format, &addr, query->src, query->src_len) : NULL;

	if (fault)
		return weft_query_decline(query, "src_addr: %s", fault);
	fault = query->dest ? weft_addr_import(format, &addr, query->dest, query->dest_len) : NULL;
	return fault ? weft_query_decline(query, "dest_addr: %s", fault) : 0;
}

static int import(struct weft_notation notation, const void *bytes, size_t len,
		  struct weft_query *query, union weft_addr *addr)
{
	const char *fault = weft_addr_import(notation.format, addr, bytes, len);

	return fault ? weft_query_decline(query, "%s", fault) : 0;
}

int weft_notation_resolve(struct weft_notation notation, struct weft_query *query,
			  union weft_addr *addr)
{
	union weft_addr found = { 0 };
	int ret;

	if (!notation.format->resolve)
		return weft_query_decline(query, "this provider's addresses have no names");
	ret = notation.format->resolve(query, &found);
	return ret ? ret : import(notation, &found, sizeof(found), query, addr);
}

int weft_notation_read(struct weft_notation notation, const void *bytes, size_t len,
		       struct weft_query *query, union weft_addr *addr)
{
	if (!bytes)
		return weft_query_decline(query, "it is NULL");
	if (!notation.is_text)
		return import(notation, bytes, len, query, addr);
	if (strnlen(bytes, len) == len || !strstr(bytes, "://"))
		return weft_query_decline(query, "it is not in the form of FI_ADDR_STR");
	query->node = bytes;
	return weft_notation_resolve(notation, query, addr);
}

size_t weft_notation_write(struct weft_notation notation, const union weft_addr *addr, void *buf,
			   size_t room)
{
	char text[WEFT_ADDR_TEXT_MAX];
	size_t len = notation.format->len;

	if (notation.is_text) {
		notation.format->print(addr, text);
		len = strlen(text) + 1;
	}
	weft_copy(buf, notation.is_text ? (const void *)text : addr, weft_min(len, room));
	return len;
}

static int place(struct weft_notation notation, const void *bytes, void **field, size_t *len)
{
	char written[WEFT_ADDR_TEXT_MAX];
	union weft_addr addr = { 0 };
	void *copy = NULL;

	*len = 0;
	if (bytes) {
		memcpy(&addr, bytes, notation.format->len);
		*len = weft_notation_write(notation, &addr, written, sizeof(written));
		copy = malloc(*len);
		if (!copy)
			return -FI_ENOMEM;
		memcpy(copy, written, *len);
	}
	free(*field);
	*field = copy;
	return 0;
}

int weft_notation_locate(struct weft_notation notation, struct fi_info *info, const void *src,
			 const void *dest)
{
	int ret = place(notation, src, &info->src_addr, &info->src_addrlen);

	if (notation.is_text)
		info->addr_format = FI_ADDR_STR;
	return ret ? ret : place(notation, dest, &info->dest_addr, &info->dest_addrlen);
}
