/* SPDX-License-Identifier: BSD-2-Clause */
/* The address of a weft endpoint, which has a part for each link. */
#ifndef WEFT_WEFT_ADDRESS_H
#define WEFT_WEFT_ADDRESS_H

#include <weft/link.h>
#include <weft/net.h>

#define ADDRESS_MARK 'W'
#define ADDRESS_VERSION 4
#define ADDRESS_EMPTY ((struct address){ .mark = ADDRESS_MARK, .version = ADDRESS_VERSION })

/* The flags of an address. The bits above them count tcp's hosts. */
#define ADDRESS_FROM_SERVICE 1 /* It was worked out from a node and a service, not handed over. */
#define ADDRESS_IS_BOUND 2     /* The application named the host, and tcp uses no other. */
#define ADDRESS_HAS_VERBS 4
#define ADDRESS_VERBS_IS_SIX 8
#define ADDRESS_COUNT_SHIFT 4

/*
 * The shm part is an address of that provider, or zeros. An address that is not from a service
 * always has it, since it is random and so serves as a secret.
 */
struct address {
	uint8_t mark, version, flags;
	uint8_t sixes; /* Bit i says that tcp's host i is IPv6. */
	uint8_t shm[12];
	uint8_t tcp_port[2], verbs_port[2];
	uint8_t hosts[44]; /* That of verbs, if any, and then tcp's, best first: 4 or 16 bytes each.
			    */
};

extern const struct weft_addr_format address_format;
extern const struct weft_setting address_links_setting;

/* Tell whether FI_WEFT_LINKS allows a link. */
bool address_allows(const char *link);

/* Return tcp's best socket address, whose family is 0 if there is none. */
union weft_sockaddr address_tcp(const struct address *address);
/* Make @sa tcp's best socket address. The others stay only if that changes nothing. */
void address_set_tcp(struct address *address, const union weft_sockaddr *sa);

/* These four are the unpack and pack of struct weft_route. */
size_t address_unpack_tcp(const union weft_addr *addr, union weft_addr *list);
void address_pack_tcp(union weft_addr *addr, const union weft_addr *list, size_t count);
size_t address_unpack_verbs(const union weft_addr *addr, union weft_addr *list);
void address_pack_verbs(union weft_addr *addr, const union weft_addr *list, size_t count);

/* Tell whether tcp listens on every interface for an endpoint that is opened with this address. */
bool address_is_everywhere(const struct address *address);
/* Fill in the shm part at random. */
void address_draw_secret(struct address *address);

/* The rest return 0, or a negative error. Those with a query leave the reason there. */

/* Complete an address whose tcp part is from a service, and from a local node if @is_bound. */
int address_name_by_service(struct address *address, bool is_bound);
/* Tell whether the query's node is a weft address as text, and read it. */
bool address_is_printed(const struct weft_query *query);
int address_parse(struct weft_query *query, struct address *address);

#endif
