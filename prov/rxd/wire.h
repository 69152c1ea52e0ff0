/* SPDX-License-Identifier: BSD-2-Clause */
/* rxd's datagrams: a head, and then a payload. Numbers are in the host's byte order. */
#ifndef WEFT_RXD_WIRE_H
#define WEFT_RXD_WIRE_H

#include <weft/av.h>
#include <weft/iov.h>

#define RXD_MAGIC 0x6478
#define RXD_VERSION 1

/* The head, its check, the greeting and the numbers of the first two types never change. */
enum rxd_type {
	RXD_PROBE,  /* A greeting. With no id it asks to connect, and with one for an RXD_ACK. */
	RXD_RESET,  /* There is no such connection, or the versions differ. */
	RXD_ACCEPT, /* A greeting, in reply to a connect request. */
	RXD_DATA,
	RXD_ACK, /* A bit for each datagram past the acknowledged ones, set if that has come. */
	RXD_CLOSE,
};

#define RXD_URGENT 1  /* On data: acknowledge it at once. */
#define RXD_DOUBLED 2 /* On an acknowledgement: a datagram has come twice. */

struct rxd_head {
	uint64_t check; /* Of all the rest. */
	uint64_t id;	/* The receiver's, for the connection. */
	uint64_t stamp; /* The sender's clock. In a reply: the latest that has come. */
	uint32_t number, ack;
	uint16_t magic;
	uint8_t version, type;
	uint32_t flags;
};

/* The sender's id, and its address: not every lower provider tells where a datagram came from. */
struct rxd_greeting {
	uint64_t id, datagram_max;
	union weft_addr name;
};

/* Folding the whole product makes each bit count everywhere, so that no two flips cancel. */
static inline uint64_t rxd_mix(uint64_t state, uint64_t word)
{
	__uint128_t product = (__uint128_t)(state ^ word) * UINT64_C(0x9e3779b97f4a7c15);

	return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* Not every lower provider has a check of its own. Four lanes let the multiplications overlap. */
static inline uint64_t rxd_check(const void *bytes, size_t len, uint64_t seed)
{
	uint64_t a = seed, b = rxd_mix(len, 1), c = rxd_mix(b, 2), d = rxd_mix(b, 3), words[4];
	const char *at = bytes;

	for (; len >= sizeof(words); at += sizeof(words), len -= sizeof(words)) {
		memcpy(words, at, sizeof(words));
		a = rxd_mix(a, words[0]);
		b = rxd_mix(b, words[1]);
		c = rxd_mix(c, words[2]);
		d = rxd_mix(d, words[3]);
	}
	memset(words, 0, sizeof(words));
	weft_copy(words, at, len);
	return rxd_mix(rxd_mix(rxd_mix(a, words[0]), rxd_mix(b, words[1])),
		       rxd_mix(rxd_mix(c, words[2]), rxd_mix(d, words[3])));
}

/* The payload's check has the seed 0. It is made apart, so a resend need not repeat it. */
static inline uint64_t rxd_check_head(const struct rxd_head *head, uint64_t payload_check)
{
	return rxd_check((const char *)head + sizeof(head->check),
			 sizeof(*head) - sizeof(head->check), payload_check);
}

#endif
