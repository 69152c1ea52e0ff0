/* SPDX-License-Identifier: BSD-2-Clause */
/* The engine's state, and what its files call in each other. docs/architecture.md explains it. */
#ifndef WEFT_ENGINE_ENGINE_H
#define WEFT_ENGINE_ENGINE_H

#include "src/engine/match.h"
#include "src/engine/wire.h"
#include "util/cq.h"
#include "util/ep.h"

/* Sends that may wait for one peer before the next gets -FI_EAGAIN. */
#define BACKLOG_MAX 16384
/* Unexpected messages up to INJECT_MAX come from pools, in steps of this size. */
#define STORE_STEP 32
#define STORE_POOLS (INJECT_MAX / STORE_STEP + 1)

enum protocol { PROTOCOL_EAGER, PROTOCOL_RENDEZVOUS, PROTOCOL_COUNT };

struct tally {
	uint64_t messages, bytes;
};

/* An open link. */
struct route {
	struct weft_link *link;
	size_t offset, len; /* Its part of an address. */
	struct tally sent[PROTOCOL_COUNT], received[PROTOCOL_COUNT];
	struct tally copied; /* The rendezvous that the link copied for us. */
	uint64_t connections;
};

/* What is known of a message that has begun to arrive. */
struct envelope {
	struct peer *peer;
	uint64_t tag, data;
	size_t len;
	uint32_t control;    /* Of the frame that brought it. */
	uint32_t connection; /* The peer's count of them, when it came. 0 if it was cut short. */
};

struct receive {
	struct match_entry match;
	void *context;
	uint64_t flags;
	size_t len, iov_count;
	struct iovec iov[]; /* One entry or WEFT_IOV_MAX, by its pool. */
};

/* A message or an offer that no receive has taken. */
struct stored {
	struct match_entry match;
	struct envelope envelope;
	uint8_t payload[]; /* That of its frame. */
};

/* A transfer is always on one list of its peer, which each stage names. */
enum stage {
	STAGE_CONTROL,	 /* wire: a frame that belongs to no operation */
	STAGE_QUEUED,	 /* sends: not begun */
	STAGE_EAGER,	 /* wire */
	STAGE_OFFERING,	 /* wire */
	STAGE_OFFERED,	 /* waiting: for the receiver to ask for it, or take it */
	STAGE_STREAMING, /* bulk, or wire while a piece goes out */
	STAGE_SENT,	 /* unacked */
	STAGE_TO_COPY,	 /* copies: the first stage of a receive */
	STAGE_COPYING,	 /* waiting: for the link */
	STAGE_ASKING,	 /* wire */
	STAGE_ASKED,	 /* waiting: for the data */
};

/* Work that involves the peer: a send, the rendezvous of a receive, or a control frame. */
struct transfer {
	struct weft_list node;
	struct peer *peer;
	enum stage stage;
	size_t len;    /* The bytes to move. */
	size_t offset; /* How many of them are done. */
	uint64_t id, remote_id;

	/* The frame on its way out: head_len bytes from head, then piece bytes of the message. */
	struct frame frame;
	size_t head_len, piece;
	uint8_t head[FRAME_HEAD_SIZE + sizeof(struct offer) + WEFT_WINDOW_MAX];

	union {
		struct {
			uint64_t flags, tag, data;
			void *context;
			void *bounce; /* A copy of the data, if the caller has its buffer back. */
			size_t iov_count;
			struct iovec iov[WEFT_IOV_MAX];
		} send;
		struct {
			struct receive *receive;
			struct envelope envelope;
			struct weft_copy copy;
		} recv;
	};
};

/* Where the rest of a long frame goes. At most one of the three owners is set. */
struct sink {
	size_t left; /* 0 between frames. */
	size_t offset;
	const struct iovec *iov; /* What runs past its end is dropped. */
	size_t iov_count;
	struct iovec stored_iov;
	struct envelope envelope;
	struct receive *receive;
	struct stored *stored;
	struct transfer *transfer;
};

enum peer_state {
	PEER_IDLE,
	PEER_WATCHED, /* Only directed receives wait for it, so it is dialled after a while. */
	PEER_BACKING_OFF,
	PEER_DIAL_DUE,
	PEER_DIALLING, /* Until its welcome comes. */
	PEER_STRANGER, /* An accepted channel, until its hello comes. */
	PEER_REFUSED,  /* The same, until our refusal has gone. */
	PEER_CONNECTED,
	PEER_FAILING, /* Until the next service tears it down. */
	PEER_CLOSING,
};

struct peer {
	/* What the quick paths touch comes first. */
	size_t quick_limit; /* A shorter message may go straight to link->send. 0: none may. */
	int64_t credit;
	struct weft_channel *channel;
	const struct weft_link_ops *link;
	struct route *route;
	struct engine *engine;
	enum peer_state state;
	struct peer *identity; /* Who it is for matching: itself, unless it came by an alias. */
	int64_t allowance;     /* Its credit with us. */
	int64_t refill_below;
	size_t directed; /* Receives that are posted for it. */
	size_t users;	 /* The address table, stored messages and aliases. */
	fi_addr_t index;

	struct weft_list wire; /* Frames that are made, in the order that they must go. */
	size_t wire_offset;    /* How much of the first has gone. */
	struct weft_list sends, bulk, copies, waiting, unacked;
	size_t send_count;
	size_t eager_limit; /* As the peer last told us. */
	uint64_t acks_due;
	uint64_t burst; /* The engine's count of progress calls, at the last send. */
	bool blocked;	/* The link owes weft_channel_ready(). */
	bool credit_due;
	bool inject_waits;    /* For a connection. */
	bool bulk_must_yield; /* An inject waits for the wire to be empty. */

	size_t held; /* Its share of the engine's. */
	size_t window, granted_limit;
	struct weft_list starved;

	struct weft_timer timer;
	uint64_t waited; /* Back-off so far, in this attempt to connect. */
	uint64_t incarnation;
	uint32_t connections;
	uint64_t credit_given; /* On this connection, so credit shows whether anything was sent. */
	bool came_by_alias;    /* It dialled another of our addresses than our name. */
	bool may_have_lost;    /* Sends that were reported done, when the last one broke. */
	int unreported; /* An error that no completion could carry: the next send returns it. */
	struct {
		enum peer_state state;
		int err;
		const char *why;
	} failure;

	struct weft_list all, todo;
	struct weft_hash_node by_address;
	bool named; /* It is in that table. */
	union weft_addr addr;

	struct sink sink;
	size_t stash_len; /* The start of a frame, when the rest has not come. */
	uint8_t stash[FRAME_HEAD_SIZE + FRAME_WHOLE_MAX];
};

struct id_slot {
	struct transfer *transfer;
	uint32_t generation, next_free;
};

struct engine {
	struct weft_ep *ep;
	struct peer **table; /* By fi_addr_t; NULL until first used. */
	size_t table_len;
	struct weft_list todo; /* Peers that need service. */
	uint64_t progress_calls;
	bool shows_source, directs;
	bool sends_arrive; /* Whatever link->send takes is transmit-complete. */
	bool closing;
	size_t route_count;
	struct weft_link *links[WEFT_ROUTES_MAX + 1];
	struct weft_pool receive_pools[2];	 /* For one buffer, and for a list. */
	struct match_queue posted[2], stored[2]; /* Untagged, tagged. */

	struct match_queue claimed; /* Stored messages, with the claim's context as their tag. */
	struct weft_pool transfer_pool, store_pools[STORE_POOLS];
	struct id_slot *ids;
	uint32_t id_count, first_free_id;

	struct weft_list peers;
	struct weft_hash by_address;
	size_t strangers;
	struct route routes[WEFT_ROUTES_MAX + 1]; /* The first leads to the endpoint itself. */
	const struct weft_addr_format *format;
	union weft_addr name;
	uint64_t incarnation;
	uint64_t timeout, linger;

	size_t held, held_max; /* Bytes of stored messages. */
	size_t lent;	       /* Windows, beyond the base that every peer has. */
	struct weft_list starved;

	size_t stored_count, stored_peak, held_peak;
	uint64_t retries;
	bool prints_stats;
	struct fi_ops_msg msg_ops;
	struct fi_ops_tagged tagged_ops;
};

static inline struct transfer *transfer_of(struct weft_list *node)
{
	return weft_container_of(node, struct transfer, node);
}

static inline struct envelope envelope_of(struct peer *peer, struct frame frame, size_t len)
{
	return (struct envelope){
		.peer = peer,
		.tag = frame.word0,
		.data = frame.word1,
		.len = len,
		.control = frame.control,
		.connection = peer->connections,
	};
}

static inline void tally_add(struct tally *tally, size_t len)
{
	tally->messages++;
	tally->bytes += len;
}

/* engine.c: progress, and the endpoint's life. */
void engine_serve(struct engine *engine);

/* peer.c: finding, keeping and failing peers. */
struct peer *peer_new(struct engine *engine);
/* Find or make the peer with this address. NULL without memory. */
struct peer *peer_named(struct engine *engine, const union weft_addr *addr);
/* Find or make the peer at an index of the address vector. Errors are logged. */
int peer_at(struct engine *engine, fi_addr_t index, struct peer **peer);
fi_addr_t peer_find_index(struct peer *peer);
void peer_forget_index(void *impl, fi_addr_t index);
void peer_release(struct peer *peer);
/* Have the next service end the channel. @err is positive; @why is static text, or NULL. */
WEFT_COLD void peer_fail(struct peer *peer, int err, const char *why);
/* End the channel now, and drop what is only about it. */
void peer_disconnect(struct peer *peer);
/*
 * End with an error the queued sends, or every operation that waits for a peer that has no
 * channel. Return whether any send was among them.
 */
bool peer_fail_operations(struct peer *peer, int err, const char *why, bool receives_too);
void peer_serve(struct peer *peer);
void peer_free(struct peer *peer);
/* Write "peer ADDRESS (LINK): WHY", in at most WEFT_ERR_DATA_MAX bytes. */
void peer_explain(const struct peer *peer, int err, const char *why, char *text);

static inline void peer_schedule(struct peer *peer)
{
	weft_list_add_once(&peer->engine->todo, &peer->todo);
}

static inline void peer_violates(struct peer *peer, const char *why)
{
	peer_fail(peer, EPROTO, why);
}

/* connect.c: dialling, the handshake, and what follows a failure. */
void connect_start(struct peer *peer);
void connect_watch(struct peer *peer);
void connect_dial(struct peer *peer);
void connect_recover(struct peer *peer);
void connect_timer(struct weft_timer *timer);
void connect_on_frame(struct peer *peer, struct frame frame, const void *payload);

/* transfer.c: transfers and their ids. */
struct transfer *transfer_new(struct peer *peer, enum stage stage);
void transfer_free(struct transfer *transfer);
bool transfer_take_id(struct transfer *transfer);
/* Find the transfer of @peer that has this id and stage, or return NULL. */
struct transfer *transfer_find(struct peer *peer, uint64_t id, enum stage stage);
/* Report the operation, if it is one, and free it. It must be on no list. @error may be NULL. */
void transfer_end(struct transfer *transfer, const struct weft_error *error);

/* output.c: from a peer's queues to its channel. */
/* Make a frame in the transfer's head, with a copy of @body, and queue it on the wire. */
void output_frame(struct transfer *transfer, struct frame frame, const void *body, size_t body_len);
bool output_control(struct peer *peer, struct frame frame, const void *body);
void output_flush(struct peer *peer);
void output_on_ack(struct peer *peer, uint64_t count);

/* input.c: from a channel to the protocols. */
void input_begin_sink(struct peer *peer, const struct iovec *iov, size_t count, size_t offset);

/* send.c */
int send_post(void *impl, const struct weft_op *op);
/* Begin a queued send, if there is credit for it. */
bool send_begin(struct transfer *transfer);

static inline bool send_needs_ack(const struct peer *peer, uint64_t flags)
{
	return flags & (FI_DELIVERY_COMPLETE | (peer->link->arrives ? 0 : FI_TRANSMIT_COMPLETE));
}

/* recv.c: posted receives. */
int recv_post(void *impl, const struct weft_op *op);
void recv_cancel(void *impl, void *context);
/* Report and free a receive that is in no queue. @error is NULL if the message is in place. */
void recv_end(struct receive *receive, const struct envelope *envelope,
	      const struct weft_error *error);
/* End the receives that are posted for @peer, or with NULL all that are posted. */
void recv_fail_posted(struct engine *engine, struct peer *peer, const struct weft_error *error);
/* A message has come. With @payload NULL, its payload is to come through the peer's sink. */
void recv_on_message(const struct envelope *envelope, const void *payload);

/* store.c: messages that no receive has taken. */
struct stored *store_add(const struct envelope *envelope, const void *payload);
void store_free(struct stored *stored);
void store_clear(struct engine *engine);
/* Find the oldest stored message that a receive takes, or NULL. */
struct match_entry *store_find(struct engine *engine, bool tagged, const struct weft_op *op,
			       const struct peer *source);
/* What stored messages and their index take, in bytes. */
size_t store_memory(const struct engine *engine);

static inline struct match_queue *store_queue_of(const struct envelope *envelope)
{
	return &envelope->peer->engine->stored[!!(envelope->control & FRAME_TAGGED)];
}

/* rendezvous.c */
void rendezvous_offer(struct transfer *transfer);
/* Fetch an offered message into @receive, or with NULL decline it. False without memory. */
bool rendezvous_accept(const struct envelope *envelope, const void *payload,
		       struct receive *receive);
void rendezvous_start_copies(struct peer *peer);
void rendezvous_next_piece(struct transfer *transfer);
void rendezvous_on_offer(struct peer *peer, struct frame frame, const void *payload);
void rendezvous_on_ask(struct peer *peer, struct frame frame, const void *payload);
void rendezvous_on_taken(struct peer *peer, struct frame frame);
/* Point the peer's sink at the place for a piece, and account for it once it is there. */
void rendezvous_on_data(struct peer *peer, struct frame frame);
void rendezvous_on_piece(struct transfer *transfer, size_t len);

/* flow.c: credit. */
void flow_open(struct peer *peer);
void flow_close(struct peer *peer);
WEFT_COLD void flow_run_low(struct peer *peer);
void flow_grant(struct peer *peer);
void flow_consider_growth(struct peer *peer, size_t len);
void flow_relieve(struct peer *peer);
void flow_on_credit(struct peer *peer, struct frame frame);

/* The peer has used credit on a frame with this much payload. */
static inline void flow_charge(struct peer *peer, size_t len)
{
	peer->allowance -= (int64_t)(len + FRAME_COST);
	if (weft_unlikely(peer->allowance < peer->refill_below))
		flow_run_low(peer);
}

static inline bool flow_allows(const struct peer *peer, size_t len)
{
	return peer->credit >= (int64_t)(len + FRAME_COST);
}

static inline void flow_spend(struct peer *peer, size_t len)
{
	peer->credit -= (int64_t)(len + FRAME_COST);
}

/* quick.c: entry points for the commonest calls. */
void quick_install(void *impl);

/* self.c, settings.c and stats.c */
extern const struct weft_link_ops self_link;
int settings_read(struct engine *engine);
const void *stats_extension(void *impl, const char *name);
void stats_print(struct engine *engine);

#endif
