/* SPDX-License-Identifier: BSD-2-Clause */
/* The offers of a provider that uses socket addresses: which local address suits a query. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/base/text.h"
#include "util/info/net.h"

/* The two ends that a query names. An end that is not given has no address in either family. */
struct ends {
	struct weft_sockaddr_pair src, dest;
};

static bool is_given(const struct weft_sockaddr_pair *pair)
{
	return pair->of[0].any.sa_family || pair->of[1].any.sa_family;
}

static int import_hint(struct weft_query *query, struct weft_sockaddr_pair *pair, const void *bytes,
		       size_t len)
{
	union weft_sockaddr sa;

	if (!bytes)
		return 0;
	if (!weft_sockaddr_import(&sa, bytes, len))
		return weft_query_decline(query, "a hinted address is not a socket address");
	pair->of[sa.any.sa_family == AF_INET6] = sa;
	return 0;
}

static int find_ends(struct weft_query *query, struct ends *ends)
{
	int ret = import_hint(query, &ends->src, query->src, query->src_len);

	if (!ret)
		ret = import_hint(query, &ends->dest, query->dest, query->dest_len);
	if (!ret && (query->node || query->service))
		ret = weft_sockaddr_resolve(query,
					    query->flags & FI_SOURCE ? &ends->src : &ends->dest);
	return ret;
}

/* The network's address: that of the interface, with the host's bits cleared. */
static union weft_sockaddr network_of(const union weft_sockaddr *sa, unsigned int prefix_len)
{
	union weft_sockaddr network = *sa;
	size_t len;
	uint8_t *host = (uint8_t *)weft_sockaddr_host(&network, &len);

	for (size_t bit = prefix_len; bit < 8 * len; bit++)
		host[bit / 8] &= (uint8_t) ~(0x80 >> bit % 8);
	return network;
}

/* Loopback answers to its whole network. */
static bool iface_has(const struct weft_iface *iface, const union weft_sockaddr *sa)
{
	if (sa->any.sa_family == AF_INET && iface->addr.any.sa_family == AF_INET &&
	    ntohl(iface->addr.in.sin_addr.s_addr) == INADDR_LOOPBACK)
		return ntohl(sa->in.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
	return weft_sockaddr_same_host(&iface->addr, sa);
}

static bool routes_from(const struct weft_iface *iface, const union weft_sockaddr *dest)
{
	union weft_sockaddr target = *dest, source;

	if (target.any.sa_family == AF_INET6 && !target.in6.sin6_scope_id)
		target.in6.sin6_scope_id = iface->addr.in6.sin6_scope_id;
	return weft_sockaddr_source(&target, &source) && iface_has(iface, &source);
}

static bool suits(const struct weft_iface *iface, const struct ends *ends, const char *filter)
{
	bool six = iface->addr.any.sa_family == AF_INET6;
	const union weft_sockaddr *src = &ends->src.of[six], *dest = &ends->dest.of[six];

	if ((is_given(&ends->src) && !src->any.sa_family) ||
	    (is_given(&ends->dest) && !dest->any.sa_family))
		return false;
	/* An address that the application names counts for more than the setting. */
	if (src->any.sa_family && !weft_sockaddr_is_wildcard(src))
		return iface_has(iface, src);
	if (filter)
		return weft_words_allow(filter, iface->name);
	return !dest->any.sa_family || routes_from(iface, dest);
}

static int make_offer(const struct weft_iface *iface, const struct ends *ends,
		      void (*describe)(struct fi_info *info), struct fi_info **offer)
{
	bool six = iface->addr.any.sa_family == AF_INET6;
	const union weft_sockaddr *src = &ends->src.of[six], *dest = &ends->dest.of[six];
	union weft_sockaddr network = network_of(&iface->addr, iface->prefix_len);
	char host[INET6_ADDRSTRLEN], fabric[INET6_ADDRSTRLEN + 16];
	size_t len;

	*offer = weft_info_alloc();
	if (!*offer)
		return -FI_ENOMEM;
	inet_ntop(network.any.sa_family, weft_sockaddr_host(&network, &len), host, sizeof(host));
	snprintf(fabric, sizeof(fabric), "%s/%u", host, iface->prefix_len);
	(*offer)->addr_format = six ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;
	describe(*offer);
	return weft_info_locate(*offer, fabric, iface->name,
				src->any.sa_family ? src : &iface->addr,
				dest->any.sa_family ? dest : NULL, weft_sockaddr_len(&iface->addr));
}

static const char *host_text(const struct weft_sockaddr_pair *pair, char text[INET6_ADDRSTRLEN])
{
	const union weft_sockaddr *sa = &pair->of[!pair->of[0].any.sa_family];
	size_t len;

	return inet_ntop(sa->any.sa_family, weft_sockaddr_host(sa, &len), text, INET6_ADDRSTRLEN);
}

static int explain_none(struct weft_query *query, const struct ends *ends,
			const struct weft_setting *setting, const struct weft_iface *ifaces,
			size_t count)
{
	const char *filter = weft_setting_text(setting);
	char buf[200], src[INET6_ADDRSTRLEN], dest[INET6_ADDRSTRLEN];
	struct weft_text names = weft_text_start(buf, sizeof(buf));
	bool allowed = false, is_excluded = false;

	for (size_t i = 0; i < count; i++) {
		allowed |= weft_words_allow(filter, ifaces[i].name);
		is_excluded |= filter && suits(&ifaces[i], ends, NULL);
		if (!i || !weft_words_allow(buf, ifaces[i].name))
			weft_text_item(&names, 0, ifaces[i].name);
	}
	if (filter && !allowed) {
		weft_query_decline(query, "%s names no usable interface", setting->name);
		return weft_setting_reject(setting,
					   "interfaces that are up and have an address: %s",
					   count ? buf : "there are none");
	}
	if (is_excluded) {
		weft_query_decline(
			query, "%s leaves no address of the same family as %s", setting->name,
			host_text(is_given(&ends->dest) ? &ends->dest : &ends->src, dest));
		return -FI_EADDRNOTAVAIL;
	}
	if (!count)
		return weft_query_decline(query, "no interface is up and has an address");
	if (is_given(&ends->src) && is_given(&ends->dest))
		return weft_query_decline(query, "none of %s has the address %s and can reach %s",
					  buf, host_text(&ends->src, src),
					  host_text(&ends->dest, dest));
	if (is_given(&ends->src))
		return weft_query_decline(query, "none of %s has the address %s", buf,
					  host_text(&ends->src, src));
	return weft_query_decline(query, "no route to %s from %s", host_text(&ends->dest, dest),
				  buf);
}

int weft_net_offer(struct weft_query *query, const struct weft_setting *iface,
		   void (*describe)(struct fi_info *info), struct fi_info **offers)
{
	struct fi_info **end = offers;
	struct weft_iface *ifaces;
	struct ends ends = { 0 };
	size_t count;
	int ret = find_ends(query, &ends);

	if (!ret)
		ret = weft_iface_list(&ifaces, &count);
	if (ret)
		return ret;
	ret = weft_iface_check_filter(iface, ifaces, count);
	if (ret == -FI_EINVAL)
		weft_query_decline(query, "%s is not valid", iface->name);
	for (size_t i = 0; i < count && !ret; i++) {
		if (!suits(&ifaces[i], &ends, weft_setting_text(iface)))
			continue;
		ret = make_offer(&ifaces[i], &ends, describe, end);
		end = *end ? &(*end)->next : end;
	}
	if (!ret && !*offers)
		ret = explain_none(query, &ends, iface, ifaces, count);
	free(ifaces);
	return ret;
}

int weft_net_find_local(const union weft_sockaddr *sa, const struct weft_setting *iface,
			union weft_sockaddr *local)
{
	struct weft_iface *ifaces;
	struct ends ends = { 0 };
	size_t count, i = 0;
	int ret = weft_iface_list(&ifaces, &count);

	if (ret)
		return ret;
	ends.src.of[sa->any.sa_family == AF_INET6] = *sa;
	while (i < count && !suits(&ifaces[i], &ends, weft_setting_text(iface)))
		i++;
	if (i < count) {
		bool complete = sa->any.sa_family == AF_INET && !weft_sockaddr_is_wildcard(sa);

		*local = complete ? *sa : ifaces[i].addr;
		weft_sockaddr_set_port(local, weft_sockaddr_port(sa));
	}
	free(ifaces);
	return i < count ? 0 : -FI_EADDRNOTAVAIL;
}

/* When an address has its turn in weft_net_list_hosts(). */
enum turn { DEVICE, DEVICE_IN_OTHER_FAMILY, TUNNEL, FURTHER_ADDRESS, SAME_ON_ALL_HOSTS, NEVER };

static enum turn turn_of(const struct weft_iface *iface, const struct weft_iface *all)
{
	bool is_first = true, is_first_in_family = true;

	if (iface->rank == WEFT_IFACE_LOOPBACK ||
	    (iface->rank == WEFT_IFACE_LINK_LOCAL && iface->addr.any.sa_family == AF_INET6))
		return NEVER;
	if (iface->rank == WEFT_IFACE_LINK_LOCAL || iface->is_for_containers)
		return SAME_ON_ALL_HOSTS;
	for (const struct weft_iface *other = all; other < iface; other++) {
		if (strcmp(other->name, iface->name) != 0)
			continue;
		is_first = false;
		is_first_in_family &= other->addr.any.sa_family != iface->addr.any.sa_family;
	}
	if (iface->rank == WEFT_IFACE_VIRTUAL)
		return is_first ? TUNNEL : FURTHER_ADDRESS;
	return is_first ? DEVICE : is_first_in_family ? DEVICE_IN_OTHER_FAMILY : FURTHER_ADDRESS;
}

static bool is_listed(const union weft_sockaddr *sa, const union weft_sockaddr *list, size_t count)
{
	while (count && !weft_sockaddr_same_host(sa, &list[count - 1]))
		count--;
	return count;
}

int weft_net_list_hosts(const struct weft_setting *iface, bool both_families,
			union weft_sockaddr *list, size_t room)
{
	struct weft_iface *all;
	size_t count, listed = 1;
	int ret = weft_iface_list(&all, &count);

	if (ret)
		return ret;
	for (enum turn turn = DEVICE; turn < NEVER; turn++)
		for (const struct weft_iface *at = all; at < all + count && listed < room; at++)
			if (turn_of(at, all) == turn &&
			    (both_families || at->addr.any.sa_family == list->any.sa_family) &&
			    weft_words_allow(weft_setting_text(iface), at->name) &&
			    !is_listed(&at->addr, list, listed))
				list[listed++] = at->addr;
	free(all);
	return (int)listed;
}
