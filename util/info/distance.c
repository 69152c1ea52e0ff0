/* SPDX-License-Identifier: BSD-2-Clause */
/* Telling a peer on a private or a local network from one that is reached over the internet. */
#include <ifaddrs.h>
#include <string.h>

#include <weft/descriptor.h>

#include "util/info/net.h"

static const struct {
	sa_family_t family;
	uint8_t bits, start[16];
} private_ranges[] = {
	{ AF_INET, 8, { 0 } },		 { AF_INET, 8, { 10 } },
	{ AF_INET, 10, { 100, 64 } },	 { AF_INET, 8, { 127 } },
	{ AF_INET, 16, { 169, 254 } },	 { AF_INET, 12, { 172, 16 } },
	{ AF_INET, 16, { 192, 168 } },	 { AF_INET, 4, { 240 } },
	{ AF_INET6, 127, { 0 } },	 { AF_INET6, 7, { 0xfc } },
	{ AF_INET6, 9, { 0xfe, 0x80 } }, /* Link-local and site-local. */
};

static bool starts_with(const uint8_t *host, const uint8_t *start, unsigned int bits)
{
	return !memcmp(host, start, bits / 8) &&
	       (!(bits % 8) || !((host[bits / 8] ^ start[bits / 8]) >> (8 - bits % 8)));
}

bool weft_sockaddr_is_public(const union weft_sockaddr *sa)
{
	sa_family_t family = sa->any.sa_family;
	size_t len;
	const uint8_t *host = weft_sockaddr_host(sa, &len);

	if (family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&sa->in6.sin6_addr)) {
		family = AF_INET;
		host += len - sizeof(struct in_addr);
	}
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(private_ranges); i++)
		if (private_ranges[i].family == family &&
		    starts_with(host, private_ranges[i].start, private_ranges[i].bits))
			return false;
	return true;
}

static bool is_in(const struct weft_subnet *subnet, const union weft_sockaddr *sa)
{
	size_t len;

	return subnet->prefix_len && subnet->own.any.sa_family == sa->any.sa_family &&
	       starts_with(weft_sockaddr_host(sa, &len), weft_sockaddr_host(&subnet->own, &len),
			   subnet->prefix_len);
}

static bool read_subnet(const struct ifaddrs *entry, struct weft_subnet *subnet)
{
	union weft_sockaddr mask;
	size_t len;

	if (!(entry->ifa_flags & IFF_UP) || !entry->ifa_addr || !entry->ifa_netmask ||
	    !weft_sockaddr_import(&subnet->own, entry->ifa_addr, SIZE_MAX) ||
	    !weft_sockaddr_import(&mask, entry->ifa_netmask, SIZE_MAX))
		return false;
	subnet->prefix_len = 0;
	for (const uint8_t *bits = weft_sockaddr_host(&mask, &len); len; len--)
		subnet->prefix_len += (unsigned int)__builtin_popcount(bits[len - 1]);
	return true;
}

static bool find_subnet(const union weft_sockaddr *peer, struct weft_subnet *found)
{
	struct weft_subnet subnet;
	struct ifaddrs *all, *entry;

	if (weft_with_descriptors(getifaddrs(&all), -1))
		return false;
	for (entry = all; entry && !(read_subnet(entry, &subnet) && is_in(&subnet, peer));)
		entry = entry->ifa_next;
	if (entry)
		*found = subnet;
	freeifaddrs(all);
	return entry;
}

bool weft_net_is_distant(int fd, const union weft_sockaddr *peer, struct weft_subnet *last)
{
	union weft_sockaddr own = { 0 }, other = { 0 };

	if (!peer && getpeername(fd, &other.any, &(socklen_t){ sizeof(other) }))
		return true;
	peer = peer ? peer : &other;
	if (!weft_sockaddr_is_public(peer))
		return false;
	/* The socket's own address shows that the host is still on the subnet that it was on. */
	if (!getsockname(fd, &own.any, &(socklen_t){ sizeof(own) }) &&
	    (weft_sockaddr_same_host(&own, peer) ||
	     (is_in(last, peer) && weft_sockaddr_same_host(&own, &last->own))))
		return false;
	return !find_subnet(peer, last);
}
