/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_UTIL_IFACE_H
#define WEFT_UTIL_IFACE_H

#include <weft/net.h>

/* How likely another host is to reach an address, best first. */
enum weft_iface_rank {
	WEFT_IFACE_DEFAULT_ROUTE,
	WEFT_IFACE_DEVICE,
	WEFT_IFACE_VIRTUAL,
	WEFT_IFACE_LINK_LOCAL,
	WEFT_IFACE_LOOPBACK,
};

/* One address of an interface that is up. */
struct weft_iface {
	char name[IF_NAMESIZE];
	union weft_sockaddr addr;
	unsigned int prefix_len;
	enum weft_iface_rank rank;
};

/* List them, best first, in an order that is the same on every call. The caller frees the list. */
int weft_iface_list(struct weft_iface **list, size_t *count);

/**
 * weft_iface_check_filter() - Check that a setting such as FI_TCP_IFACE excludes what it seems to.
 *
 * @list is that of weft_iface_list().
 * Return: 0, or a negative error; -FI_EINVAL after weft_setting_reject().
 */
int weft_iface_check_filter(const struct weft_setting *setting, const struct weft_iface *list,
			    size_t count);

#endif
