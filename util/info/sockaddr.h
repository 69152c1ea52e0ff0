/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_UTIL_SOCKADDR_H
#define WEFT_UTIL_SOCKADDR_H

#include <weft/net.h>

/* The bytes of the host's address, in network order. */
const uint8_t *weft_sockaddr_host(const union weft_sockaddr *sa, size_t *len);
bool weft_sockaddr_same_host(const union weft_sockaddr *a, const union weft_sockaddr *b);

/* Copy a socket address of either family from @len unaligned bytes. False if they are none. */
bool weft_sockaddr_import(union weft_sockaddr *sa, const void *bytes, size_t len);

/* At most one address of each family. The family of an absent one is 0. */
struct weft_sockaddr_pair {
	union weft_sockaddr of[2]; /* IPv4, IPv6. */
};

/*
 * Resolve the node and service of a query. A numeric node is never looked up, and it may be in
 * the form of FI_ADDR_STR. Return 0, or -FI_ENODATA with the reason in the query.
 */
int weft_sockaddr_resolve(struct weft_query *query, struct weft_sockaddr_pair *pair);

#endif
