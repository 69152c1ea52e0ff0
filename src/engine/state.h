/* SPDX-License-Identifier: BSD-2-Clause */
/* The engine's state. docs/architecture.md explains it. */
#ifndef WEFT_ENGINE_STATE_H
#define WEFT_ENGINE_STATE_H

#include "src/engine/match.h"
#include "src/engine/wire.h"
#include "util/post/post.h"
#include "util/queue/cq.h"

/* Sends that may wait for one peer before the next gets -FI_EAGAIN. */
#define BACKLOG_MAX 16384
/* Unexpected messages up to INJECT_MAX come from pools, in steps of this size. */
#define STORE_STEP 32
#define STORE_POOLS (INJECT_MAX / STORE_STEP + 1)

/* The room in a transfer for a frame's payload. */
#define BODY_MAX (sizeof(struct offer) + WEFT_RKEY_MAX)

/* What is counted apart. Each protocol of messages is followed by the same for tagged ones. */
enum traffic {
	TRAFFIC_EAGER,
	TRAFFIC_RENDEZVOUS = 2,
	TRAFFIC_WRITE = 4,
	TRAFFIC_READ,
	TRAFFIC_ATOMIC,
	TRAFFIC_COUNT
};

struct tally {
	uint64_t messages, bytes;
};

/* An open link. */
struct route {
	struct weft_link *link;
	size_t offset, len; /* Its part of an address. */
	struct tally sent[TRAFFIC_COUNT], received[TRAFFIC_COUNT];
	struct tally copied; /* The rendezvous that the link copied for us. */
	uint64_t connections;
};

/* Receives and the messages that wait for them. Each queue is there for untagged, then tagged. */
struct inbox {
	struct weft_pool receive_pools[2]; /* For one buffer, and for a list. */
	struct match_queue posted[2], stored[2];
	struct match_queue claimed; /* Stored messages, with the claim's context as their tag. */
	struct weft_list members;   /* Of a shared receive context: the stations that fill it. */
};

/* What fi_connect() was given, kept so that the connection can be tried again. */
struct connect_request {
	union weft_addr from;
	size_t len;
	uint8_t data[];
};

/* The engine's side of a portal that receives. */
struct station {
	struct inbox *inbox; /* Its own, or that of its shared receive context. */
	struct engine *engine;
	struct weft_portal *portal;
	uint64_t quick_flags; /* Of a receive on the quick path. */
	struct inbox own;
	uint64_t missed_tag; /* Of the last peek, or 0 if that found a message. */
	struct weft_list member;

	/* A connected endpoint's. It has a copy of the hub's route, for figures of its own. */
	struct peer *peer;
	struct route route;
	struct connect_request *request; /* From malloc, or NULL. */
	bool ended;
};

/* What is known of a message that has begun to arrive. */
struct envelope {
	struct peer *peer;
	struct station *station;
	uint64_t tag, data;
	size_t len;
	uint32_t control;    /* Of the frame that brought it. */
	uint32_t connection; /* The peer's count of them, when it came. 0 if it was cut short. */
};

struct receive {
	struct match_entry match;
	void *context;
	uint64_t flags;
	struct peer *source; /* If it is directed: the peer whose failure ends it. */
	struct multi *multi; /* Only with FI_MULTI_RECV: the buffer that it is, or is a part of. */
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
	STAGE_REPLY,	 /* wire: the answer to a peer's access */
	STAGE_REPLYING,	 /* bulk, or wire while a piece goes out: the same, with a long result */
	STAGE_QUEUED,	 /* sends: not begun. The first stage of a send or an access */
	STAGE_EAGER,	 /* wire */
	STAGE_OFFERING,	 /* wire */
	STAGE_OFFERED,	 /* waiting: for the receiver to ask for it, or take it */
	STAGE_STREAMING, /* bulk, or wire while a piece goes out */
	STAGE_ACCESSING, /* wire, or first in sends between its pieces */
	STAGE_AWAITING,	 /* waiting: for its result */
	STAGE_DIRECT,	 /* waiting: for the device; copies: between words; wire: its notice */
	STAGE_SENT,	 /* unacked */
	STAGE_SETTLING,	 /* settling: the link may still need this process for it */
	STAGE_TO_COPY,	 /* copies: the first stage of a receive */
	STAGE_COPYING,	 /* waiting: for the link */
	STAGE_ASKING,	 /* wire */
	STAGE_ASKED,	 /* waiting: for the data */
};

/* How far a long access has come that is to go through a window on the target's memory. */
enum placing {
	PLACING_NONE,
	PLACING_TO_ASK,
	PLACING_ASKED,
	PLACING_TO_COPY,
	PLACING_COPYING,
	PLACING_DONE,
	PLACING_FAILED, /* It is streamed instead. */
};

/* Work that involves the peer: a send, an access, a reply, or the rendezvous of a receive. */
struct transfer {
	struct weft_list node;
	struct peer *peer;
	enum stage stage;
	size_t len;    /* The bytes to move. */
	size_t offset; /* How many of them are done. */
	uint64_t id, remote_id;

	/* The frame on its way out: head_len bytes from head, then piece bytes of the data. */
	struct frame frame;
	size_t head_len, piece;
	uint8_t head[FRAME_HEAD_SIZE + BODY_MAX];
	const struct iovec *data;
	size_t data_count;
	struct iovec copy; /* Data of its own, from malloc, or NULL. */
	void *exposed;	   /* The link's handle, while the peer may copy that data. */
	struct weft_copy link_copy;

	union {
		struct {
			uint64_t flags, word0, word1;
			void *context;
			struct weft_portal *portal; /* NULL if that has closed. */
			size_t rx_index;
			/* Of an access, else 0: its request in the head, and the bytes it covers.
			 */
			size_t body_len, span, load;
			bool must_offer; /* However short it is. */
			bool holds_back; /* Until it ends, only its like may follow it. */
			enum placing placing;
			struct direct *direct; /* From malloc, or NULL. */
			uint64_t mark;	       /* The link's count at which it is settled. */
			size_t iov_count;
			struct iovec iov[WEFT_IOV_MAX]; /* The data, or where a result goes. */
		} send;
		struct {
			size_t load;
			struct access *access; /* A long read's. */
		} reply;
		struct {
			struct receive *receive; /* NULL if its context has closed. */
			struct envelope envelope;
		} recv;
	};
};

/* Where the rest of a long frame goes. At most one of the four owners is set. */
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
	struct access *access;
};

/* What a peer has said of one of its keys. */
struct lease {
	struct weft_list node;
	uint64_t key;
	int err; /* FI_ENOSYS: it never lends that. */
	struct lease_terms terms;
	size_t window_len;
	uint8_t window[WEFT_RKEY_MAX];
};

struct job_key {
	uint64_t words[2];
	bool is_set;
};

/* How far a new channel has come in proving the job key. */
struct trial {
	enum { TRIAL_NONE, TRIAL_AWAITS_CHALLENGE, TRIAL_AWAITS_PROOF, TRIAL_PASSED } step;
	uint64_t challenges[2];	   /* The caller's first. */
	struct transfer *greeting; /* A caller's, on no list, until it is challenged. */
};

/* A send that waits for credit, as FRAME_BLOCKED tells of it. */
struct blocked_send {
	size_t cost; /* 0 if there is none. */
	uint64_t tag;
	uint32_t flags, rx_index;
};

enum peer_state {
	PEER_IDLE,
	PEER_WATCHED, /* Only directed receives wait for it, and it is dialled again after a while.
		       */
	PEER_BACKING_OFF,
	PEER_DIAL_DUE,
	PEER_DIALLING, /* Until its welcome comes. */
	PEER_STRANGER, /* An accepted channel, until its hello comes. */
	PEER_REFUSED,  /* The same, until our refusal has gone. */
	PEER_CALLER,   /* A connection request, until the application answers. */
	PEER_CONNECTED,
	PEER_FAILING, /* Until the next service tears it down. */
	PEER_CLOSING,
};

struct peer {
	/* What the quick paths touch comes first. */
	size_t quick_limit; /* A shorter frame may go straight to link->frames. 0: it must queue. */
	int64_t credit;
	struct weft_channel *channel;
	const struct weft_link_ops *link;
	struct route *route;
	struct engine *engine;
	enum peer_state state;
	struct station *station; /* Where its frames go now. NULL unless it is an endpoint's. */
	const void *key;	 /* Who it is for matching. */
	struct peer *identity;	 /* Itself, unless it came by an alias. */
	int64_t allowance;	 /* Its credit with us. */
	int64_t refill_below;
	size_t directed; /* Receives that are posted for it. */
	size_t users;	 /* The address table, stored messages and aliases. */
	fi_addr_t index;

	struct weft_list wire; /* Frames that are made, in the order that they must go. */
	size_t wire_offset;    /* How much of the first has gone. */
	struct weft_list sends, bulk, copies, waiting, unacked, settling;
	size_t send_count;
	size_t under_way, holding_back; /* Sends and accesses that have begun; those that do so. */
	size_t access_load, reply_load; /* Ours that it has not answered, and the reverse. */
	struct access *inflow;		/* Its access whose data is arriving. */
	size_t contexts, steered;	/* Its receive contexts, and the one that we send to. */
	size_t eager_limit;		/* As the peer last told us. */
	uint64_t acks_due;
	uint64_t burst; /* The engine's count of progress calls, at the last send. */
	bool blocked;	/* The link owes weft_channel_ready(). */
	bool credit_due;
	bool hangs_up;	      /* It lingers for a connected endpoint, and has yet to say so. */
	bool short_of_memory; /* A control frame could not be made: try again. */
	bool inject_waits;    /* For a connection. */
	bool bulk_must_yield; /* An inject waits for the wire to be empty. */

	struct weft_list leases; /* The last used comes first. */
	size_t lease_count;
	struct lease *asked;

	size_t held; /* Its share of the engine's. */
	size_t window, granted_limit;
	struct weft_list starved;
	struct blocked_send blocked_here,
		blocked_there; /* Our send, as last told, and the peer's. */
	size_t held_at_pass;   /* When it last got credit for one wanted message at the cap. */
	bool departed;	       /* Its messages have outlived their connection. */
	bool may_live;	       /* That connection ended for silence, or for a want of ours. */
	bool gets_no_credit;   /* Our greeting or welcome has said so. */

	struct weft_timer timer;
	uint64_t waited; /* Back-off so far, in this attempt to connect. */
	struct trial trial;
	uint64_t watched_since, dialling_since;
	uint64_t goodbye_since; /* While we close: 0 until the goodbye is queued. */
	uint64_t incarnation;
	uint32_t connections;
	uint64_t credit_given; /* On this connection, so credit shows whether anything was sent. */
	bool came_by_alias;    /* It dialled another of our addresses than our name. */
	bool has_hung_up;      /* On this link, in this attempt to connect. */
	bool was_blocked;      /* Half a timeout ago, in this attempt. */
	bool presumed_dead;    /* It has hung up on a handshake, or a send to it has failed. */
	bool said_goodbye;     /* It has closed in good order, and not connected since. */
	bool owed_goodbye;     /* We are closing, and nothing with it was under way. */
	bool overdue;	       /* An unauthenticated channel that is older than the timeout. */
	bool streams_offers;   /* It has asked for one, so offers save it no copy. */
	bool may_have_lost;    /* Sends that were reported done, when the last one broke. */
	int unreported; /* An error that no completion could carry: the next send returns it. */
	struct {
		enum peer_state state;
		int err;
		const char *why;
	} failure;

	struct weft_list all, todo, stranger;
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

/* What cap.c knows of senders that are held back. */
struct stall {
	struct weft_timer timer;
	uint64_t matches;	 /* Messages matched, at the last check. */
	uint64_t since;		 /* Since then, no message of a starved peer has been taken. */
	bool drained;		 /* One has, since the last check. */
	uint64_t departed_since; /* Since then, no message of a departed peer has been taken. */
	bool departed_changed;
	bool made_room; /* And the stall has gone on since. */
	bool peek_waits;
};

/* Each is written at any log level, so only once for an endpoint. */
enum notice {
	NOTICE_ABSENT,
	NOTICE_NOT_ACCEPTING,
	NOTICE_LINGERING,
	NOTICE_CAP,
	NOTICE_CQ_DATA,
	NOTICE_DROPPED,
};

struct engine {
	struct weft_ep *ep;
	struct peer **table; /* By fi_addr_t; NULL until first used. */
	size_t table_len;
	struct weft_list todo; /* Peers that need service. */
	uint64_t progress_calls;
	bool shows_source, directs;
	bool trusts_indices; /* It hears of each removal from the address vector. */
	bool sends_arrive;   /* Whatever link->frames takes is transmit-complete. */
	bool closing;
	size_t route_count;
	struct weft_link *links[WEFT_ROUTES_MAX + 1];
	struct station *stations; /* One for each receive context. A hub's come and go. */
	size_t station_count;

	struct weft_list accesses; /* Peers' long ones. */
	struct weft_link *lender;  /* The link, if its device reaches memory by itself. */
	struct weft_list loans;
	struct weft_pool transfer_pool, store_pools[STORE_POOLS];
	struct id_slot *ids;
	uint32_t id_count, first_free_id;

	struct weft_list peers;
	struct weft_hash by_address;
	struct weft_list strangers, overdue;  /* Unauthenticated channels, oldest first. */
	size_t stranger_count, overdue_count; /* The first counts both lists. */
	struct route
		routes[WEFT_ROUTES_MAX + 1]; /* If it has an address, the first leads to itself. */
	const struct weft_addr_format *format;
	union weft_addr name;
	uint64_t incarnation;
	uint64_t timeout, linger;    /* The second is UINT64_MAX unless it is set. */
	struct weft_list in_process; /* See linger.c. */
	pid_t pid;
	bool is_private;	    /* See weft_engine_open_private(). */
	struct job_key default_key; /* From the setting. */

	size_t held, held_max; /* Bytes of stored messages. */
	size_t held_base;      /* The cap as it is set, from which the default grows. */
	bool cap_is_set;
	size_t departed_held;
	struct peer *exempt; /* The departed peer whose messages the default cap leaves out. */
	bool takes_cq_data;
	struct stall stall;
	size_t lent; /* Windows, beyond the base that every peer has. */
	struct weft_list starved;

	size_t stored_count, stored_keys, stored_peak, held_peak;
	size_t overflow_peak;
	uint64_t retries, refusals, postponed;
	unsigned int noticed; /* A bit for each notice. */
	bool traces, prints_stats, was_configured;
};

#endif
