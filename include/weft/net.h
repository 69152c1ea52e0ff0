/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * IP addresses and interfaces, for providers that use socket addresses.
 *
 * Context: any thread. Only the calls that say what they return can fail.
 */
#ifndef WEFT_NET_H
#define WEFT_NET_H

#include <net/if.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <weft/provider.h>

union weft_sockaddr {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
	union weft_addr addr;
};

/** weft_sockaddr_len() - Return the length of an address, by its family. */
static inline socklen_t weft_sockaddr_len(const union weft_sockaddr *sa)
{
	return sa->any.sa_family == AF_INET6 ? sizeof(sa->in6) : sizeof(sa->in);
}

/** weft_sockaddr_port() - Return the port, in host order. Both families have it at one place. */
static inline uint16_t weft_sockaddr_port(const union weft_sockaddr *sa)
{
	return ntohs(sa->in.sin_port);
}

/** weft_sockaddr_set_port() - Set the port, which is given in host order. */
static inline void weft_sockaddr_set_port(union weft_sockaddr *sa, uint16_t port)
{
	sa->in.sin_port = htons(port);
}

/** weft_sockaddr_host() - Return the bytes of the host's address, in network order. */
WEFT_API const uint8_t *weft_sockaddr_host(const union weft_sockaddr *sa, size_t *len);

/** weft_sockaddr_same_host() - Tell whether two addresses differ at most in port and scope. */
WEFT_API bool weft_sockaddr_same_host(const union weft_sockaddr *a, const union weft_sockaddr *b);

/** weft_sockaddr_source() - Find the address that this host would send to @dest from, if any. */
WEFT_API bool weft_sockaddr_source(const union weft_sockaddr *dest, union weft_sockaddr *source);

/** weft_sockaddr_is_wildcard() - Tell whether the address is 0.0.0.0 or ::. */
WEFT_API bool weft_sockaddr_is_wildcard(const union weft_sockaddr *sa);

/** weft_sockaddr_is_remote() - Return 1 for another host's address, 0, or a negative errno. */
WEFT_API int weft_sockaddr_is_remote(const union weft_sockaddr *sa);

/** weft_sockaddr_format() - Return the format of an offer from weft_net_offer(). */
WEFT_API const struct weft_addr_format *weft_sockaddr_format(const struct fi_info *info);

/** weft_sockaddr_format_of() - Return the format of an address, by its family. */
WEFT_API const struct weft_addr_format *weft_sockaddr_format_of(const union weft_sockaddr *sa);

/**
 * weft_net_offer() - Make one offer for each local address that suits a query, best first.
 *
 * The interface with the default route comes first, then other devices, then bridges and tunnels,
 * and loopback last. The setting @iface may name the interfaces to use. The domain is named after
 * the interface and the fabric after its network; @describe fills in the attributes.
 * Return: as a provider's offer operation, with the reason in the query. It is -FI_EINVAL if @iface
 * is wrong, and -FI_EADDRNOTAVAIL if only an interface that @iface excludes would suit.
 */
WEFT_API int weft_net_offer(struct weft_query *query, const struct weft_setting *iface,
			    void (*describe)(struct fi_info *info), struct fi_info **offers);

/**
 * weft_net_find_local() - Find the interface address that stands for @sa.
 *
 * That is @sa itself, with this host's scope if it is link-local; for a wildcard, it is the best
 * address of the family that @iface allows. The port is kept.
 * Return: 0, or a negative error that is not logged.
 */
WEFT_API int weft_net_find_local(const union weft_sockaddr *sa, const struct weft_setting *iface,
				 union weft_sockaddr *local);

/**
 * weft_net_list_hosts() - List the addresses by which other hosts may reach this one, best first.
 * @list: has room for @room addresses. The first is the caller's own, and stays as it is.
 *
 * The others are those that @iface allows, of the first's family unless @both_families. Each
 * device has its turn before any has a second, and container bridges come last. Loopback is left
 * out, and so are IPv6 link-local addresses, for which a peer could not tell the interface.
 * Return: how many the list holds, or a negative error that is not logged and changes nothing.
 */
WEFT_API int weft_net_list_hosts(const struct weft_setting *iface, bool both_families,
				 union weft_sockaddr *list, size_t room);

/* A directly connected subnet. */
struct weft_subnet {
	union weft_sockaddr own; /* This host's address in it. */
	unsigned int prefix_len;
};

/**
 * weft_net_is_distant() - Tell whether a socket's peer has a public address beyond this host's
 * subnets.
 *
 * @peer is where the socket connects to, or NULL if it was accepted. @last starts zeroed, and
 * spares later calls a search. A peer that cannot be placed counts as distant.
 */
WEFT_API bool weft_net_is_distant(int fd, const union weft_sockaddr *peer,
				  struct weft_subnet *last);

#endif
