/* SPDX-License-Identifier: BSD-2-Clause */
/* Address formats, and the address vector that stores them. */
#ifndef WEFT_AV_H
#define WEFT_AV_H

#include <weft/log.h>

/* The longest address. MPIs have room for no more. */
#define WEFT_ADDR_MAX 64
/* Room for any address as text. */
#define WEFT_ADDR_TEXT_MAX 224

/* Aligned room for an address of any format. Bytes past its length are zero. */
union weft_addr {
	uint8_t bytes[WEFT_ADDR_MAX];
	uint64_t align;
};

struct weft_query;

/* A kind of address, of one length, at most WEFT_ADDR_MAX. Its functions may run in any thread. */
struct weft_addr_format {
	size_t size; /* sizeof(struct weft_addr_format) */
	size_t len;
	/*
	 * Check an address, and clear what does not identify the endpoint, so that equal addresses
	 * have equal bytes. Return NULL, or static text that says what is wrong.
	 */
	const char *(*normalize)(union weft_addr *addr);
	/* Write an address as text, in at most WEFT_ADDR_TEXT_MAX bytes. */
	void (*print)(const union weft_addr *addr, char *text);
	/* Optional: may this address lead to an endpoint that calls itself something else? */
	bool (*may_be_alias)(const union weft_addr *addr);
	/*
	 * Optional: find the address of the query's node and service, into zeroed room. The node
	 * may be what print wrote. Return 0, or a negative error with the reason in the query.
	 */
	int (*resolve)(struct weft_query *query, union weft_addr *addr);
};

/**
 * weft_addr_import() - Copy and normalise an address that came from a caller or a peer.
 *
 * @bytes may be unaligned.
 * Context: any thread.
 * Return: NULL, or static text that says what is wrong with the address.
 */
WEFT_API const char *weft_addr_import(const struct weft_addr_format *format, union weft_addr *addr,
				      const void *bytes, size_t len);

struct weft_av;

/**
 * weft_av_find() - Look up a normalised address.
 *
 * Context: any; takes the vector's own lock, which is a leaf.
 * Return: the address's index, or FI_ADDR_NOTAVAIL.
 */
WEFT_API fi_addr_t weft_av_find(struct weft_av *av, const union weft_addr *addr);

#endif
