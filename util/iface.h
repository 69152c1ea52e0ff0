/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_UTIL_IFACE_H
#define WEFT_UTIL_IFACE_H

#include <weft/net.h>

/* One address of an interface that is up. */
struct weft_iface {
	char name[IF_NAMESIZE];
	union weft_sockaddr addr;
	unsigned int prefix_len;
	unsigned int rank; /* Lower is better. */
};

/* List them, best first, in an order that is the same on every call. The caller frees the list. */
int weft_iface_list(struct weft_iface **list, size_t *count);

#endif
