/* SPDX-License-Identifier: BSD-2-Clause */
/* Addresses as the application writes them: in the provider's format, or as FI_ADDR_STR. */
#ifndef WEFT_UTIL_NOTATION_H
#define WEFT_UTIL_NOTATION_H

#include <weft/provider.h>

/* Room for an address as text, or a node or a service, from a caller. */
#define WEFT_NAME_MAX 1024

struct weft_notation {
	const struct weft_addr_format *format;
	bool is_text;
};

/* Find the address of a node and a service. Return 0, or an error with the reason in @query. */
int weft_notation_resolve(struct weft_notation notation, struct weft_query *query,
			  union weft_addr *addr);

/* Read an address from at most @len bytes. Return 0, or an error and its reason in @query. */
int weft_notation_read(struct weft_notation notation, const void *bytes, size_t len,
		       struct weft_query *query, union weft_addr *addr);

/* Write as much of an address as fits in @room, and return its whole length. */
size_t weft_notation_write(struct weft_notation notation, const union weft_addr *addr, void *buf,
			   size_t room);

/* Give @info copies of @src and @dest, each in the provider's format or NULL. 0 or -FI_ENOMEM. */
int weft_notation_locate(struct weft_notation notation, struct fi_info *info, const void *src,
			 const void *dest);

#endif
