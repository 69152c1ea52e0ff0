/* SPDX-License-Identifier: BSD-2-Clause */
/* Socket addresses: as an address format, as text, and from a node and a service. */
#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <weft/descriptor.h>

#include "util/info/net.h"

const uint8_t *weft_sockaddr_host(const union weft_sockaddr *sa, size_t *len)
{
	bool six = sa->any.sa_family == AF_INET6;

	*len = six ? sizeof(sa->in6.sin6_addr) : sizeof(sa->in.sin_addr);
	return six ? sa->in6.sin6_addr.s6_addr : (const uint8_t *)&sa->in.sin_addr;
}

bool weft_sockaddr_same_host(const union weft_sockaddr *a, const union weft_sockaddr *b)
{
	size_t len;
	const uint8_t *host = weft_sockaddr_host(a, &len);

	return a->any.sa_family == b->any.sa_family &&
	       !memcmp(host, weft_sockaddr_host(b, &len), len);
}

bool weft_sockaddr_is_wildcard(const union weft_sockaddr *sa)
{
	size_t len;
	const uint8_t *host = weft_sockaddr_host(sa, &len);

	return weft_is_zero(host, len);
}

void weft_sockaddr_make_stand_in(union weft_sockaddr *sa, uint64_t id)
{
	weft_sockaddr_set_port(sa, 0);
	if (sa->any.sa_family == AF_INET6) {
		sa->in6.sin6_addr = (struct in6_addr){ .s6_addr = { 0xff, 0x01 } };
		memcpy(&sa->in6.sin6_addr.s6_addr[8], &id, sizeof(id));
	} else {
		sa->in.sin_addr.s_addr = htonl(INADDR_UNSPEC_GROUP | ((uint32_t)id & 0xfffffff));
	}
}

bool weft_sockaddr_is_stand_in(const union weft_sockaddr *sa)
{
	return !weft_sockaddr_port(sa) &&
	       (sa->any.sa_family == AF_INET6 ? IN6_IS_ADDR_MULTICAST(&sa->in6.sin6_addr) :
						IN_MULTICAST(ntohl(sa->in.sin_addr.s_addr)));
}

bool weft_sockaddr_import(union weft_sockaddr *sa, const void *bytes, size_t len)
{
	memset(sa, 0, sizeof(*sa));
	memcpy(sa, bytes, weft_min(len, sizeof(sa->any.sa_family)));
	if ((sa->any.sa_family != AF_INET && sa->any.sa_family != AF_INET6) ||
	    len < weft_sockaddr_len(sa))
		return false;
	memcpy(sa, bytes, weft_sockaddr_len(sa));
	return true;
}

static const char *normalize_in(union weft_addr *addr)
{
	struct sockaddr_in *in = &((union weft_sockaddr *)addr)->in;

	memset(in->sin_zero, 0, sizeof(in->sin_zero));
	return in->sin_family == AF_INET ? NULL : "it is not an IPv4 socket address";
}

/* A scope is an interface's number on the host that made the address, and means nothing here. */
static const char *normalize_in6(union weft_addr *addr)
{
	struct sockaddr_in6 *in6 = &((union weft_sockaddr *)addr)->in6;

	in6->sin6_flowinfo = 0;
	in6->sin6_scope_id = 0;
	return in6->sin6_family == AF_INET6 ? NULL : "it is not an IPv6 socket address";
}

static void print(const union weft_addr *addr, char *text)
{
	const union weft_sockaddr *sa = (const union weft_sockaddr *)addr;
	char host[INET6_ADDRSTRLEN] = "";
	size_t len;

	inet_ntop(sa->any.sa_family, weft_sockaddr_host(sa, &len), host, sizeof(host));
	snprintf(text, WEFT_ADDR_TEXT_MAX,
		 sa->any.sa_family == AF_INET6 ? "fi_sockaddr_in6://[%s]:%u" :
						 "fi_sockaddr_in://%s:%u",
		 host, weft_sockaddr_port(sa));
}

/*
 * Connecting a datagram socket sends nothing. To one of its own IPv6 addresses, a host sends from
 * that address. On IPv4 it may pick another, but there bind() refuses an address of another host.
 */
int weft_sockaddr_is_remote(const union weft_sockaddr *sa)
{
	int fd = weft_with_descriptors(socket(sa->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0), -1);
	union weft_sockaddr source = *sa;
	socklen_t len = weft_sockaddr_len(sa);
	int ret;

	if (fd < 0)
		return -errno;
	weft_sockaddr_set_port(&source, 0);
	if ((sa->any.sa_family == AF_INET && bind(fd, &source.any, len)) ||
	    connect(fd, &sa->any, len) || getsockname(fd, &source.any, &len))
		ret = errno == EADDRINUSE || errno == EAGAIN || errno == ENOMEM ? -errno : 1;
	else
		ret = !weft_sockaddr_same_host(sa, &source);
	close(fd);
	return ret;
}

bool weft_sockaddr_source(const union weft_sockaddr *dest, union weft_sockaddr *source)
{
	int fd = weft_with_descriptors(socket(dest->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0),
				       -1);
	bool found;

	if (fd < 0)
		return false;
	memset(source, 0, sizeof(*source));
	found = !connect(fd, &dest->any, weft_sockaddr_len(dest)) &&
		!getsockname(fd, &source->any, &(socklen_t){ sizeof(*source) });
	close(fd);
	return found;
}

/* A host has many addresses. */
static bool may_be_alias(const union weft_addr *addr)
{
	return true;
}

static int resolve(struct weft_query *query, union weft_addr *addr, bool six)
{
	struct weft_sockaddr_pair pair = { 0 };
	int ret = weft_sockaddr_resolve(query, &pair);

	if (!ret && !pair.of[six].any.sa_family)
		return weft_query_decline(query, "that node has no IPv%d address", six ? 6 : 4);
	*addr = pair.of[six].addr;
	return ret;
}

static int resolve_in(struct weft_query *query, union weft_addr *addr)
{
	return resolve(query, addr, false);
}

static int resolve_in6(struct weft_query *query, union weft_addr *addr)
{
	return resolve(query, addr, true);
}

static const struct weft_addr_format formats[] = {
	{ sizeof(formats[0]), sizeof(struct sockaddr_in), normalize_in, print, may_be_alias,
	  resolve_in },
	{ sizeof(formats[0]), sizeof(struct sockaddr_in6), normalize_in6, print, may_be_alias,
	  resolve_in6 },
};

const struct weft_addr_format *weft_sockaddr_format(const struct fi_info *info)
{
	return &formats[info->addr_format == FI_SOCKADDR_IN6];
}

const struct weft_addr_format *weft_sockaddr_format_of(const union weft_sockaddr *sa)
{
	return &formats[sa->any.sa_family == AF_INET6];
}

/* Split "host:port", "[host]:port" or a part of that in place, and drop any further fields. */
static void split_uri(char *rest, const char **node, const char **service)
{
	bool bracketed = *rest == '[';
	char *end;

	rest[strcspn(rest, "/?")] = '\0';
	rest += bracketed;
	end = rest + strcspn(rest, bracketed ? "]" : ":");
	if (*end == ']')
		*end++ = '\0';
	*service = *end == ':' && end[1] ? end + 1 : NULL;
	*end = '\0';
	*node = *rest ? rest : NULL;
}

int weft_sockaddr_resolve(struct weft_query *query, struct weft_sockaddr_pair *pair)
{
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *found;
	const char *node = query->node, *service = query->service;
	const char *rest = node ? strstr(node, "://") : NULL;
	char uri[NI_MAXHOST];
	uint64_t port;
	int ret;

	if (rest && strncmp(node, "fi_sockaddr", strlen("fi_sockaddr")) != 0)
		return weft_query_decline(query, "\"%s\" is not a socket address", node);
	if (rest) {
		snprintf(uri, sizeof(uri), "%s", rest + strlen("://"));
		split_uri(uri, &node, &service);
	}
	/* The resolver would cut a larger number down to 16 bits without a word. */
	if (service && weft_setting_parse(WEFT_SETTING_INT, service, &port) && port > UINT16_MAX)
		return weft_query_decline(query, "%s is not a port", service);
	hints.ai_flags = (query->flags & FI_SOURCE ? AI_PASSIVE : 0) |
			 (query->flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0);
	if (!weft_with_descriptors(
		    !(ret = getaddrinfo(node, service ? service : "0", &hints, &found)), false))
		return weft_query_decline(query, "cannot resolve node \"%s\", service \"%s\": %s",
					  node ? node : "", service ? service : "",
					  gai_strerror(ret));
	for (struct addrinfo *at = found; at; at = at->ai_next) {
		union weft_sockaddr *sa = &pair->of[at->ai_family == AF_INET6];

		if (!sa->any.sa_family)
			weft_sockaddr_import(sa, at->ai_addr, at->ai_addrlen);
	}
	freeaddrinfo(found);
	return 0;
}
