/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The rxd link: a channel's bytes travel in numbered datagrams of a lower provider, which may drop,
 * double, delay and damage them.
 *
 * Each side of a connection has a random id, and a datagram finds its connection by that id alone.
 * So no datagram of an earlier connection is taken for a later one's.
 */
#ifndef WEFT_RXD_RXD_H
#define WEFT_RXD_RXD_H

#include <weft/conn.h>
#include <weft/layer.h>

#include "prov/rxd/wire.h"

#define RXD_SEND_WINDOW 512 /* Datagrams that may be unacknowledged. */
#define RXD_SEND_WINDOW_BYTES ((size_t)4 << 20)
#define RXD_EARLY_BYTES ((size_t)32 << 20) /* What an endpoint keeps that came before its turn. */
#define RXD_DATAGRAM_MIN 256
#define RXD_DATAGRAM_MAX 65536
/* A peer that is waited for is probed this often, so that its host can say when it has gone. */
#define RXD_CHECK_INTERVAL (250 * WEFT_MSEC)
#define RXD_SMALL 2048 /* A datagram up to this size takes a buffer of this size. */

/* A buffer, and what the lower provider needs to send or fill it. */
struct rxd_packet {
	struct fi_context2 context;
	struct weft_buffers *home;
	void *desc;
	struct weft_list node;
	bool is_receive;
	bool busy;	 /* It is posted to the lower provider. */
	bool wanted;	 /* Its connection still needs it. */
	bool due;	 /* It is to be sent, or sent again. */
	size_t len;	 /* Of the payload. */
	uint64_t offset; /* Of data, in its stream. */
	uint64_t payload_check;
	struct rxd_head head;
	uint8_t payload[];
};

/* A datagram that has come before its turn. */
struct rxd_early {
	size_t len;
	uint8_t payload[];
};

struct rxd_conn {
	struct weft_conn base;
	bool is_drained;  /* It was ending as this poll began, so all its input has been read. */
	bool is_proven;	  /* The peer has used our id, so it is at the address that it named. */
	uint64_t silence; /* Checks at which the peer was waited for, since it last did its part. */
	uint64_t idle_checks; /* Checks at which it was not, since it was last heard or probed. */
	unsigned int idle_backoff;
	uint64_t opened_at, peer_id;
	struct rxd_route *route;
	struct weft_list on_route;
	size_t payload_max;

	/* Sending. Times are in nanoseconds. */
	struct weft_list unacked; /* Packets that are not known to have come, in order. */
	size_t due_count;
	uint64_t written;	  /* Bytes. */
	size_t queued, in_flight; /* Bytes on that list, and those of them that are not due. */
	size_t cwnd, ssthresh;	  /* The congestion window, and where it stops doubling. */
	uint64_t round_trip, deviation, tolerance;
	uint64_t last_stamp, last_echo, last_cut, probe_due;
	unsigned int backoff;
	struct weft_timer timer;
	bool blocked; /* weft_channel_ready() is owed. */

	/* Receiving. */
	uint32_t next_in;
	struct rxd_early **early; /* By number, modulo the send window. NULL at first. */
	size_t early_count;
	uint64_t echo;	  /* The latest stamp that has come. */
	uint64_t ack_due; /* 0 if no acknowledgement is owed. */
	size_t unacked_in;
	bool doubled;
};

/* An entry of the lower address vector. The connections to one address share it. */
struct rxd_route {
	union weft_addr name; /* First, since it is the key. */
	fi_addr_t addr;
	struct weft_list conns;
};

struct rxd {
	struct weft_link link;
	struct weft_lower lower;
	struct fid_av *av;
	struct fid_ep *ep;
	union weft_addr name;
	size_t datagram_max;
	size_t posted, post_target;
	size_t early_bytes;
	struct weft_buffers small, large;
	struct weft_conns conns;
	void *routes; /* A tree, of tsearch(3). */
	uint64_t polled_at;
	bool hears_of_loss; /* The lower provider reports hosts and ports that cannot be reached. */
	uint64_t sent, resent, probes, acks, dropped, doubled, early;
};

static inline struct rxd *rxd_of(struct weft_link *link)
{
	return weft_container_of(link, struct rxd, link);
}

static inline struct rxd_conn *rxd_conn_of(struct weft_channel *channel)
{
	return weft_container_of(channel, struct rxd_conn, base.channel);
}

static inline struct rxd_packet *rxd_packet_of(struct weft_list *node)
{
	return weft_container_of(node, struct rxd_packet, node);
}

static inline struct rxd *rxd_of_conn(const struct rxd_conn *conn)
{
	return rxd_of(conn->base.channel.link);
}

static inline void rxd_end_silence(struct rxd_conn *conn)
{
	conn->silence = 0;
	conn->base.channel.silent_since = 0;
}

extern const struct weft_link_ops weft_rxd_link;

/* packet.c: buffers, checks, and the lower endpoint. */
/* Take a buffer for a payload of @len bytes, or return NULL. */
struct rxd_packet *rxd_packet_get(struct rxd *rxd, size_t len);
/* Give a buffer back. It is reused once the lower provider is done with it too. */
void rxd_packet_put(struct rxd_packet *packet);
bool rxd_packet_is_sound(const struct rxd_packet *packet);
/* Finish the head and send it. Return false if it is worth trying again soon. */
bool rxd_packet_send(struct rxd *rxd, struct rxd_packet *packet, fi_addr_t addr, bool more);
/* The same for a datagram that is never sent again. */
bool rxd_send_once(struct rxd *rxd, fi_addr_t addr, struct rxd_head head, const void *payload,
		   size_t len);
void rxd_post_receives(struct rxd *rxd);

/* connect.c: a connection's life. */
int rxd_connect(struct weft_link *link, const union weft_addr *addr, struct weft_channel **channel);
void rxd_disconnect(struct weft_channel *channel);
void rxd_on_packet(struct rxd *rxd, const struct rxd_packet *packet, uint64_t now);
void rxd_on_unreachable(struct rxd *rxd, const union weft_addr *name, int err);
void rxd_check_peer(struct weft_conn *base, uint64_t now);

/* send.c: the send window, loss and congestion. */
void rxd_send_init(struct rxd_conn *conn);
/* This also resets the congestion window. */
void rxd_set_datagram_max(struct rxd_conn *conn, size_t len);
size_t rxd_write(struct weft_channel *channel, const struct iovec *iov, size_t count);
bool rxd_awaits_reply(const struct rxd_conn *conn);
bool rxd_flushed(struct weft_channel *channel);
/* Send all that is not acknowledged once more, whatever the congestion window says. */
void rxd_repeat(struct rxd_conn *conn);
/* Send what is due, and ask for more if there is room. */
void rxd_resume(struct rxd_conn *conn, uint64_t now);
void rxd_on_ack(struct rxd_conn *conn, const struct rxd_packet *packet, uint64_t now);
void rxd_await_reply(struct rxd_conn *conn, uint64_t now);
void rxd_greet(struct rxd_conn *conn, enum rxd_type type, uint64_t stamp);
void rxd_probe(struct rxd_conn *conn, uint64_t now);

/* receive.c: order and acknowledgements. */
void rxd_on_data(struct rxd_conn *conn, const struct rxd_packet *packet, uint64_t now);
/* Owe an acknowledgement, by this time at the latest. */
void rxd_owe_ack(struct rxd_conn *conn, uint64_t due);
void rxd_send_ack(struct rxd_conn *conn);
void rxd_drop_early(struct rxd_conn *conn);

#endif
