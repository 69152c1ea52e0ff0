/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The rxm link: a channel is a connection of a lower FI_EP_MSG provider, and its bytes travel in
 * numbered messages, each against a credit that stands for a posted receive. Nothing is assumed of
 * the order of the lower provider's events and completions.
 */
#ifndef WEFT_RXM_RXM_H
#define WEFT_RXM_RXM_H

#include <weft/conn.h>
#include <weft/layer.h>
#include <weft/verbs.h>

#define RXM_MAGIC 0x6d787257U
#define RXM_VERSION 2
#define RXM_PAYLOAD_MAX (16384 + 128) /* So that a frame of 16 KiB takes one message. */
#define RXM_EAGER_MAX 65536
/* A peer's credit starts here, and doubles whenever it runs out. */
#define RXM_CREDIT_MIN 8
#define RXM_CREDIT_MAX 128
#define RXM_RINGS_MAX 16
#define RXM_QUEUE_FAILED "a queue of the lower provider has failed"
#define RXM_BUSY_AFTER 64 /* The messages that earn a peer a ring. */
/* Where a message can wait for a receive, all peers' first credit shares this many receives. */
#define RXM_IDLE_RECEIVES 256

/* On iWARP: a byte that the peer may read, to learn that its earlier writes have arrived. */
struct rxm_flush_place {
	uint64_t addr, key;
};

/* The private data of a connect, an accept or a reject. Its first two members never change. */
struct rxm_greeting {
	uint32_t magic, version;
	uint64_t id; /* The sender's, for this connection. In a reject, the error code or 0. */
	struct rxm_flush_place flush;
};

struct rxm_head {
	uint64_t id; /* The receiver's, since a shared context's entries name no connection. */
	uint32_t number;
	uint16_t credit;
	uint16_t flags;
};

#define RXM_STARVED 1 /* The sender has used its last credit for data. */
#define RXM_RING 2    /* The payload is an rxm_ring_place, for the receiver to write to. */

struct rxm_ring_place {
	uint64_t addr, key;
	uint16_t slots, slot_size;
	uint32_t id;
};

struct rxm_ring {
	struct rxm_ring_place place;
	struct fid_mr *mr;
	bool announced;
	_Alignas(16) uint8_t slots[];
};

enum rxm_kind { RXM_SEND, RXM_RECEIVE, RXM_COPY, RXM_BIND };

/* An operation that is posted to the lower provider. */
struct rxm_op {
	struct fi_context2 context;
	enum rxm_kind kind;
	struct weft_list node;
	struct rxm_conn *conn; /* NULL for a receive on the shared context. */
};

struct rxm_buffer {
	struct rxm_op op;
	void *desc;
	const uint8_t *bytes; /* Where a received payload is: here, or in a ring. */
	size_t len;	      /* Of the payload. */
	uint64_t mark;	      /* A send's place in the channel's count. */
	struct rxm_head head;
	uint8_t payload[RXM_PAYLOAD_MAX];
};

/* Where receives are posted: one for each reserved credit, unless a message can wait for one. */
struct rxm_queue {
	struct fid_ep *ep;
	struct weft_list buffers;
	size_t posted, reserved, users;
};

struct rxm_conn {
	struct weft_conn base;
	struct fid_ep *ep;
	uint64_t peer_id;
	union weft_addr peer_addr;
	struct rxm_flush_place peer_flush;
	bool is_started; /* fi_connect() or fi_accept() has been called on this endpoint. */
	uint64_t started_at, unanswered_for, closed_at;
	struct weft_timer retry; /* Of a connect that was rejected. */

	struct rxm_queue *queue, own_queue;
	size_t credit_limit; /* The receives that are reserved for the peer. */
	size_t owed;	     /* The part of that credit that the peer has yet to be given. */
	uint32_t next_in;
	struct weft_list early; /* Messages that completed before their turn, in order. */

	size_t credit;
	uint32_t next_out;
	struct weft_list sending;
	struct rxm_buffer *held; /* What was written before the connection was open. */
	bool blocked;		 /* weft_channel_ready() is owed. */
	bool unconfirmed;	 /* The last message was an inject, which has no completion. */
	bool lost_send;		 /* A send has failed, so no later one can be settled. */
	struct weft_list to_copy, copying, exposed, binding;

	struct rxm_ring *ring; /* The ring that the peer writes to, if it has been busy. */
	struct rxm_ring_place peer_ring;
};

struct rxm {
	struct weft_link link;
	struct weft_link_ops ops; /* The link's tables, as they are over this lower provider. */
	struct weft_link_memory_ops memory_ops;
	struct weft_lower lower;
	const struct weft_verbs_ops *verbs; /* If the lower provider has them. */
	struct fid_pep *pep;
	struct fid_mr *flush_mr; /* Of flush_byte, or NULL if writes need no such read. */
	uint8_t flush_byte;
	struct rxm_queue shared; /* Its endpoint is NULL if the provider has none. */
	struct weft_buffers buffers;
	struct weft_conns conns;
	struct weft_list closed; /* Disconnected ones, which the CQ may still name. */
	size_t closed_count;
	uint64_t events_due;
	bool has_stale_events; /* An endpoint has closed since the event queue was last empty. */
	struct rxm_conn *rings[RXM_RINGS_MAX];
	uint64_t ring_slots, ring_slot_size, segment_size;
	uint64_t ring_messages, shared_messages, segments;
	uint64_t messages, credit_messages, stalls, buffers_posted;
};

static inline struct rxm *rxm_of(struct weft_link *link)
{
	return weft_container_of(link, struct rxm, link);
}

static inline struct rxm_conn *rxm_conn_of(struct weft_channel *channel)
{
	return weft_container_of(channel, struct rxm_conn, base.channel);
}

static inline struct rxm_buffer *rxm_buffer_of(struct weft_list *node)
{
	return weft_container_of(node, struct rxm_buffer, op.node);
}

static inline struct rxm *rxm_of_conn(const struct rxm_conn *conn)
{
	return rxm_of(conn->base.channel.link);
}

extern const struct weft_link_ops weft_rxm_link;
extern const struct weft_setting weft_rxm_ring_slots, weft_rxm_ring_slot_size,
	weft_rxm_segment_size;

/* connect.c: a connection's life. */
int rxm_check_user(struct weft_link *link, struct weft_channel *channel,
		   const union weft_addr *addr);
int rxm_connect(struct weft_link *link, const union weft_addr *addr, struct weft_channel **channel);
void rxm_names(struct weft_channel *channel, union weft_addr *own, union weft_addr *peer);
void rxm_disconnect(struct weft_channel *channel);
void rxm_read_events(struct rxm *rxm);
/* Go on with a connect or an accept that waits for the event queue to be read. */
void rxm_serve_start(struct rxm_conn *conn);
void rxm_probe(struct weft_conn *base, uint64_t now);
void rxm_free(struct rxm_conn *conn);

/* stream.c: messages and credit. */
/* Post the receives that the queue lacks. Return whether it then has them all. */
bool rxm_post_receives(struct rxm *rxm, struct rxm_queue *queue, struct rxm_conn *conn);
/* Return how many receives the queue would need with @more credit reserved. */
size_t rxm_receives_needed(const struct rxm *rxm, const struct rxm_queue *queue, size_t more);
void rxm_release(struct rxm *rxm, struct weft_list *buffers);
size_t rxm_write(struct weft_channel *channel, const struct iovec *iov, size_t count);
bool rxm_flushed(struct weft_channel *channel);
void rxm_on_sent(struct rxm_buffer *buffer, int err);
void rxm_on_received(struct rxm *rxm, struct rxm_buffer *buffer, size_t len, int err);
/* Send what waits, and give credit that is due. */
void rxm_serve_stream(struct rxm_conn *conn);

/* ring.c */
/* Give a peer a ring, if its last message has made it a busy peer. */
void rxm_ring_consider(struct rxm_conn *conn);
void rxm_ring_free(struct rxm_conn *conn);
ssize_t rxm_ring_write(struct rxm_conn *conn, struct rxm_buffer *buffer, size_t len, bool inject);
/* Point a receive's buffer at the slot that its immediate names. Return the length, or 0. */
size_t rxm_ring_read(struct rxm *rxm, struct rxm_buffer *buffer, uint32_t data);

/* expose.c */
int rxm_expose(struct weft_channel *channel, struct weft_exposure *exposure);
void rxm_conceal(struct weft_link *link, void *handle);
/* Close a connection's memory windows, before its endpoint closes. */
void rxm_close_windows(struct rxm_conn *conn);
/* A bind has ended. If it has failed, the connection's end follows. */
void rxm_on_bound(struct rxm_op *op);
void rxm_free_binds(struct rxm_conn *conn);

/* copy.c: the lower provider's reads and writes. */
/* Prepare what confirms writes, where they need it. Return 0 or an error, logged. */
int rxm_open_flush(struct rxm *rxm);
int rxm_copy(struct weft_channel *channel, struct weft_copy *copy);
void rxm_on_copied(struct rxm_op *op, int err);
void rxm_serve_copies(struct rxm_conn *conn);
void rxm_free_copies(struct rxm_conn *conn);

#endif
