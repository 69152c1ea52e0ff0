/* SPDX-License-Identifier: BSD-2-Clause */
/* The host's interfaces, and socket addresses: what <weft/net.h> does not make public. */
#ifndef WEFT_UTIL_NET_H
#define WEFT_UTIL_NET_H

#include <weft/net.h>

/* iface.c: how likely another host is to reach an address, best first. */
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
	bool is_for_containers; /* Other hosts are likely to have the same address. */
};

/* List the addresses, best first, in the same order on every call. The caller frees the list. */
int weft_iface_list(struct weft_iface **list, size_t *count);

/**
 * weft_iface_check_filter() - Check that a setting such as FI_TCP_IFACE excludes what it seems to.
 *
 * @list is that of weft_iface_list().
 * Return: 0, or a negative error; -FI_EINVAL after weft_setting_reject().
 */
int weft_iface_check_filter(const struct weft_setting *setting, const struct weft_iface *list,
			    size_t count);

/* distance.c: tell whether the internet routes to the address. */
bool weft_sockaddr_is_public(const union weft_sockaddr *sa);

/* sockaddr.c: copy a socket address of either family from @len unaligned bytes, if there is one. */
bool weft_sockaddr_import(union weft_sockaddr *sa, const void *bytes, size_t len);

/* At most one address of each family. An absent address has the family 0. */
struct weft_sockaddr_pair {
	union weft_sockaddr of[2]; /* IPv4, IPv6. */
};

/*
 * Resolve the node and service of a query. A numeric node is never looked up, and it may be in
 * the form of FI_ADDR_STR. Return 0, or -FI_ENODATA with the reason in the query.
 */
int weft_sockaddr_resolve(struct weft_query *query, struct weft_sockaddr_pair *pair);

/* Make @sa an address of its family that stands for @id, and that nobody can listen at. */
void weft_sockaddr_make_stand_in(union weft_sockaddr *sa, uint64_t id);
bool weft_sockaddr_is_stand_in(const union weft_sockaddr *sa);

#endif
