/* SPDX-License-Identifier: BSD-2-Clause */
/* A weft address: its parts, its text, and how it follows from a node and a service. */
#include <arpa/inet.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "prov/weft/address.h"

#define SCHEME "fi_weft://"
#define FROM_SERVICE "?service"
#define IS_BOUND "?bound"
#define MORE_HOSTS "?also="
#define VERBS_PART "?verbs="

_Static_assert(sizeof(struct address) == WEFT_ADDR_MAX, "an address uses all the room that it has");

/* The socket addresses in an address. The family of verbs is 0 if it has none. */
struct sockets {
	union weft_sockaddr verbs, tcp[WEFT_ADDRESSES_MAX];
	size_t count;
};

const struct weft_setting address_links_setting = {
	.name = "FI_WEFT_LINKS",
	.help = "The links that the weft provider may use (shm, verbs, tcp), or with a leading ^ may not.",
};

bool address_allows(const char *link)
{
	return weft_words_allow(weft_setting_text(&address_links_setting), link);
}

static bool is_six(const union weft_sockaddr *sa)
{
	return sa->any.sa_family == AF_INET6;
}

/* Read the host at offset *@at, and step past it. Return false if it passes the end. */
static bool take_host(const struct address *address, size_t *at, bool six, const uint8_t *port,
		      union weft_sockaddr *sa)
{
	size_t len;
	void *host;

	sa->any.sa_family = six ? AF_INET6 : AF_INET;
	host = (void *)weft_sockaddr_host(sa, &len);
	if (*at + len > sizeof(address->hosts))
		return false;
	memcpy(host, address->hosts + *at, len);
	memcpy(&sa->in.sin_port, port, sizeof(sa->in.sin_port));
	*at += len;
	return true;
}

static bool put_host(struct address *address, size_t *at, const union weft_sockaddr *sa)
{
	size_t len;
	const uint8_t *host = weft_sockaddr_host(sa, &len);

	if (*at + len > sizeof(address->hosts))
		return false;
	memcpy(address->hosts + *at, host, len);
	*at += len;
	return true;
}

/* Return false if the address counts more hosts than it holds. */
static bool decode(const struct address *address, struct sockets *sockets)
{
	size_t at = 0, count = address->flags >> ADDRESS_COUNT_SHIFT;

	memset(sockets, 0, sizeof(*sockets));
	if (address->flags & ADDRESS_HAS_VERBS)
		take_host(address, &at, address->flags & ADDRESS_VERBS_IS_SIX, address->verbs_port,
			  &sockets->verbs);
	while (sockets->count < weft_min(count, WEFT_ADDRESSES_MAX) &&
	       take_host(address, &at, address->sixes >> sockets->count & 1, address->tcp_port,
			 &sockets->tcp[sockets->count]))
		sockets->count++;
	return sockets->count == count;
}

/* All of tcp's hosts get the port of the first. Return how many of them fit. */
static size_t encode(struct address *address, const struct sockets *sockets)
{
	size_t at = 0, count = 0;

	memset(address->tcp_port, 0, sizeof(*address) - offsetof(struct address, tcp_port));
	address->flags &= ADDRESS_FROM_SERVICE | ADDRESS_IS_BOUND;
	address->sixes = 0;
	if (sockets->verbs.any.sa_family) {
		address->flags |= ADDRESS_HAS_VERBS |
				  (is_six(&sockets->verbs) ? ADDRESS_VERBS_IS_SIX : 0);
		memcpy(address->verbs_port, &sockets->verbs.in.sin_port,
		       sizeof(address->verbs_port));
		put_host(address, &at, &sockets->verbs);
	}
	for (size_t i = 0; i < sockets->count; i++)
		if (put_host(address, &at, &sockets->tcp[i]))
			address->sixes |= (uint8_t)(is_six(&sockets->tcp[i]) << count++);
	if (count)
		memcpy(address->tcp_port, &sockets->tcp->in.sin_port, sizeof(address->tcp_port));
	address->flags |= (uint8_t)(count << ADDRESS_COUNT_SHIFT);
	return count;
}

union weft_sockaddr address_tcp(const struct address *address)
{
	struct sockets sockets;

	decode(address, &sockets);
	return sockets.tcp[0];
}

void address_set_tcp(struct address *address, const union weft_sockaddr *sa)
{
	struct sockets sockets;

	decode(address, &sockets);
	if (weft_sockaddr_same_host(sockets.tcp, sa) &&
	    weft_sockaddr_port(sockets.tcp) == weft_sockaddr_port(sa))
		return;
	sockets.tcp[0] = *sa;
	sockets.count = 1;
	encode(address, &sockets);
}

size_t address_unpack_tcp(const union weft_addr *addr, union weft_addr *list)
{
	struct sockets sockets;

	decode((const struct address *)addr, &sockets);
	for (size_t i = 0; i < sockets.count; i++)
		list[i] = sockets.tcp[i].addr;
	return sockets.count;
}

/*
 * An address that had its port before the link opened is one that peers work out or have kept, so
 * it gains no hosts. Those peers learn of the others once they are connected.
 */
void address_pack_tcp(union weft_addr *addr, const union weft_addr *list, size_t count)
{
	struct address *address = (struct address *)addr;
	struct sockets sockets;

	decode(address, &sockets);
	if (weft_sockaddr_port(sockets.tcp))
		count = 1;
	else
		sockets.count = count;
	for (size_t i = 0; i < count; i++)
		sockets.tcp[i].addr = list[i];
	if (address->flags & ADDRESS_FROM_SERVICE)
		address->flags &= (uint8_t)~ADDRESS_IS_BOUND;
	encode(address, &sockets);
}

size_t address_unpack_verbs(const union weft_addr *addr, union weft_addr *list)
{
	struct sockets sockets;

	decode((const struct address *)addr, &sockets);
	*list = sockets.verbs.addr;
	return !!sockets.verbs.any.sa_family;
}

void address_pack_verbs(union weft_addr *addr, const union weft_addr *list, size_t count)
{
	struct sockets sockets;

	decode((struct address *)addr, &sockets);
	sockets.verbs.addr = *list;
	encode((struct address *)addr, &sockets);
}

bool address_is_everywhere(const struct address *address)
{
	union weft_sockaddr sa = address_tcp(address);

	return !(address->flags & ADDRESS_IS_BOUND) &&
	       (!(address->flags & ADDRESS_FROM_SERVICE) || weft_sockaddr_is_wildcard(&sa));
}

static const struct weft_addr_format *shm_format(void)
{
	return weft_provider_find("shm")->addr_format(NULL);
}

void address_draw_secret(struct address *address)
{
	char text[WEFT_ADDR_TEXT_MAX];
	union weft_addr shm = { 0 };
	uint64_t words[2];

	weft_random(words, sizeof(words));
	snprintf(text, sizeof(text), "%016" PRIx64 "%04x", words[0], (uint16_t)words[1]);
	shm_format()->resolve(&(struct weft_query){ .service = text }, &shm);
	memcpy(address->shm, &shm, sizeof(address->shm));
}

static const char *normalize(union weft_addr *addr)
{
	struct address *address = (struct address *)addr;
	struct sockets sockets;
	union weft_addr shm;

	if (address->mark != ADDRESS_MARK)
		return "it is not a weft address";
	if (address->version != ADDRESS_VERSION)
		return "it is from another version of Weft";
	if (!decode(address, &sockets))
		return "it counts more hosts than it holds";
	encode(address, &sockets);
	if (weft_is_zero(address->shm, sizeof(address->shm)))
		return NULL;
	return weft_addr_import(shm_format(), &shm, address->shm, sizeof(address->shm));
}

static void append(char *text, const char *lead, const char *value)
{
	size_t len = strlen(text);

	snprintf(text + len, WEFT_ADDR_TEXT_MAX - len, "%s%s", lead, value);
}

/* Append the text of an address in another format, without its scheme. */
static void append_part(char *text, const char *lead, const struct weft_addr_format *format,
			const union weft_addr *part)
{
	char whole[WEFT_ADDR_TEXT_MAX];

	format->print(part, whole);
	append(text, lead, strstr(whole, "://") + strlen("://"));
}

/* "fi_weft://HOST:PORT/ID", with the part of an absent link left empty, and then what else it has.
 */
static void print(const union weft_addr *addr, char *text)
{
	const struct address *address = (const struct address *)addr;
	struct sockets sockets;
	union weft_addr shm;

	decode(address, &sockets);
	snprintf(text, WEFT_ADDR_TEXT_MAX, SCHEME);
	if (sockets.count)
		append_part(text, "", weft_sockaddr_format_of(sockets.tcp), &sockets.tcp->addr);
	append(text, "/", "");
	if (!weft_addr_import(shm_format(), &shm, address->shm, sizeof(address->shm)))
		append_part(text, "", shm_format(), &shm);
	append(text, address->flags & ADDRESS_FROM_SERVICE ? FROM_SERVICE : "",
	       address->flags & ADDRESS_IS_BOUND ? IS_BOUND : "");
	for (size_t i = 1, len; i < sockets.count; i++) {
		char host[INET6_ADDRSTRLEN] = "";

		inet_ntop(sockets.tcp[i].any.sa_family, weft_sockaddr_host(&sockets.tcp[i], &len),
			  host, sizeof(host));
		append(text, i == 1 ? MORE_HOSTS : ",", host);
	}
	if (sockets.verbs.any.sa_family)
		append_part(text, VERBS_PART, weft_sockaddr_format_of(&sockets.verbs),
			    &sockets.verbs.addr);
}

/* A name that was handed over must be met exactly: its port may have passed to another process. */
static bool may_be_alias(const union weft_addr *addr)
{
	return ((const struct address *)addr)->flags & ADDRESS_FROM_SERVICE;
}

/* Both ends derive the shm part of a known port from its socket address, and so agree on it. */
int address_name_by_service(struct address *address, bool is_bound)
{
	char text[WEFT_ADDR_TEXT_MAX];
	struct weft_query query = { .service = text };
	union weft_sockaddr sa = address_tcp(address);
	struct fi_info *offer = NULL;
	int ret;

	/* With a host and a port, ADDRESS_FROM_SERVICE says as much, and a client can know that. */
	if (is_bound && (!weft_sockaddr_port(&sa) || weft_sockaddr_is_wildcard(&sa)))
		address->flags |= ADDRESS_IS_BOUND;
	if (!weft_sockaddr_port(&sa))
		return 0;
	address->flags |= ADDRESS_FROM_SERVICE;
	/* A wildcard reads the same on every host, so it must not name an endpoint. */
	if (!address_allows("shm") || weft_sockaddr_is_wildcard(&sa))
		return 0;
	weft_sockaddr_format_of(&sa)->print(&sa.addr, text);
	ret = weft_provider_find("shm")->offer(&query, &offer);
	if (!ret)
		memcpy(address->shm, offer->dest_addr, sizeof(address->shm));
	weft_info_free(offer);
	return ret;
}

static int resolve_socket(struct weft_query *query, union weft_sockaddr *sa)
{
	const union weft_sockaddr four = { 0 }, six = { .any.sa_family = AF_INET6 };
	int ret = weft_sockaddr_format_of(&four)->resolve(query, &sa->addr);

	return ret ? weft_sockaddr_format_of(&six)->resolve(query, &sa->addr) : 0;
}

bool address_is_printed(const struct weft_query *query)
{
	return query->node && !strncmp(query->node, SCHEME, strlen(SCHEME));
}

/* @list is at the character before the first host. */
static int parse_more_hosts(struct weft_query *query, const char *list, struct sockets *sockets)
{
	do {
		union weft_sockaddr sa = { 0 };
		char host[WEFT_ADDR_TEXT_MAX];
		size_t len = strcspn(++list, ",?"), host_len;

		snprintf(host, sizeof(host), "%.*s", (int)len, list);
		sa.any.sa_family = strchr(host, ':') ? AF_INET6 : AF_INET;
		if (inet_pton(sa.any.sa_family, host, (void *)weft_sockaddr_host(&sa, &host_len)) !=
		    1)
			return weft_query_decline(query, "\"%s\" is not an IP address", host);
		if (!sockets->count || sockets->count == WEFT_ADDRESSES_MAX)
			return weft_query_decline(query, "a weft address has from 1 to %d hosts",
						  WEFT_ADDRESSES_MAX);
		sockets->tcp[sockets->count++] = sa;
		list += len;
	} while (*list == ',');
	return 0;
}

/* Read what print() wrote. An address with no ID is a node and a service. */
int address_parse(struct weft_query *query, struct address *address)
{
	const char *host = query->node + strlen(SCHEME), *id = host + strcspn(host, "/");
	const char *more = strstr(id, MORE_HOSTS), *verbs = strstr(id, VERBS_PART);
	char text[WEFT_ADDR_TEXT_MAX + sizeof("fi_sockaddr")];
	struct weft_query part = { .node = text, .flags = query->flags };
	struct sockets sockets = { .count = id != host };
	union weft_addr shm = { 0 };
	int ret = 0;

	if (strlen(query->node) >= WEFT_ADDR_TEXT_MAX)
		return weft_query_decline(query, "that is too long for a weft address");
	*address = ADDRESS_EMPTY;
	snprintf(text, sizeof(text), "fi_sockaddr://%.*s", (int)(id - host), host);
	if (sockets.count)
		ret = resolve_socket(&part, sockets.tcp);
	if (!ret && *id && strcspn(id + 1, "?")) {
		snprintf(text, sizeof(text), "fi_shm://%.*s", (int)strcspn(id + 1, "?"), id + 1);
		ret = shm_format()->resolve(&part, &shm);
		memcpy(address->shm, &shm, sizeof(address->shm));
	}
	if (!ret && more)
		ret = parse_more_hosts(&part, strchr(more, '='), &sockets);
	if (!ret && verbs) {
		snprintf(text, sizeof(text), "fi_sockaddr://%s", verbs + strlen(VERBS_PART));
		ret = resolve_socket(&part, &sockets.verbs);
	}
	if (ret)
		return weft_query_decline(query, "%s", part.why);
	address->flags = (strstr(id, FROM_SERVICE) ? ADDRESS_FROM_SERVICE : 0) |
			 (strstr(id, IS_BOUND) ? ADDRESS_IS_BOUND : 0);
	if (encode(address, &sockets) != sockets.count)
		return weft_query_decline(query, "those hosts do not fit in a weft address");
	if (*id)
		return 0;
	return address_name_by_service(address,
				       query->flags & FI_SOURCE && sockets.count && *host != ':');
}

static int resolve(struct weft_query *query, union weft_addr *addr)
{
	struct address *address = (struct address *)addr;
	union weft_sockaddr sa = { 0 };
	int ret;

	if (address_is_printed(query))
		return address_parse(query, address);
	*address = ADDRESS_EMPTY;
	ret = resolve_socket(query, &sa);
	if (ret)
		return ret;
	address_set_tcp(address, &sa);
	return address_name_by_service(address, false);
}

const struct weft_addr_format address_format = {
	.size = sizeof(address_format),
	.len = sizeof(struct address),
	.normalize = normalize,
	.print = print,
	.may_be_alias = may_be_alias,
	.resolve = resolve,
};
