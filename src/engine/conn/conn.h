/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Peers and connections. A peer is an identity: an address, and what is remembered of it. Its
 * connection is the ordered, reliable conversation with it, from the handshake to the goodbye or
 * the failure. The connection's frames travel on a wire, over one channel at a time.
 *
 * This layer reaches messages and RMA only through struct conn_handlers.
 */
#ifndef WEFT_ENGINE_CONN_CONN_H
#define WEFT_ENGINE_CONN_CONN_H

#include "src/engine/wire/request.h"
#include "util/base/hash.h"
#include "util/base/launcher.h"

struct path;
struct peer;
struct resume;

/* Where a peer's frames go: an endpoint, one of its receive contexts, or a shared one. */
struct rx_context {
	struct weft_portal *portal;
	struct conn_ep *ep;
	bool is_shared; /* Its receives are those of a shared receive context. */
	/* Only for a connected endpoint. */
	struct {
		struct peer *peer;
		struct route route;	 /* A copy of the hub's, for statistics of its own. */
		struct connreq *request; /* What fi_connect() was given. From malloc, or NULL. */
		bool ended, is_encrypted;
	} cm;
};

enum conn_state {
	CONN_IDLE,
	CONN_WATCHED, /* Only directed receives wait for the peer. A timer will try it again. */
	CONN_BACKING_OFF,
	CONN_CONNECT_DUE,     /* The next service connects. */
	CONN_CONNECTING,      /* We are the initiator, and wait for the welcome. */
	CONN_UNAUTHENTICATED, /* We have accepted a channel, and wait for its hello. */
	CONN_REFUSING,	      /* Our refusal, or our answer to an inquiry, has yet to go. */
	CONN_REQUESTED,	      /* FI_EP_MSG: the application has yet to accept or reject. */
	CONN_CANDIDATE,	      /* It has named a connection to resume, and waits for the switch. */
	CONN_RETIRED,	      /* The next service ends its channel, which nobody misses. */
	CONN_ESTABLISHED,     /* If it resumes, it may be between two channels. */
	CONN_CLOSING,
	CONN_FAILING, /* Never stored: conn_state() gives it while the wire has failed. */
};

struct job_key {
	uint64_t words[2];
	bool is_set;
};

/* How far a new channel has come in proving the job key. */
struct auth {
	enum { AUTH_NONE, AUTH_AWAITS_CHALLENGE, AUTH_AWAITS_PROOF, AUTH_PASSED } step;
	uint64_t challenges[2];	  /* The initiator's comes first. */
	struct request *greeting; /* The initiator's hello, on no list, until it is challenged. */
};

/* A nameless peer's channel that may become another peer's: see resume.h. */
struct candidate {
	struct resume *of; /* NULL if the peer is no candidate. */
	struct weft_list node;
	struct path *path;	  /* NULL if the peer has dialled. */
	uint64_t began, answered; /* The second is 0 until the peer has named the connection. */
	uint64_t reached;	  /* When a host was first seen to have our greeting, or 0. */
	bool is_chosen;		  /* The leader's SWITCH has gone, or come. */
	uint32_t generation;	  /* Of that SWITCH; until then, of the dialler's last channel. */
	uint64_t received;	  /* The count in that SWITCH. */
};

/* What weft-top asks of a peer: see inquiry.c. */
struct inquiry {
	uint32_t flags;
	bool is_answered;
	const struct peer
		*speaker;    /* Whose channel the pieces come by: several paths may answer. */
	struct iovec answer; /* From malloc. */
	size_t room;
};

struct conn {
	struct resume *resume; /* From the first hello on a link that resumes, or NULL. */
	struct candidate candidate;
	enum conn_state state;
	struct weft_timer timer;
	struct auth auth;
	bool came_by_alias;	 /* The peer connected to another of our addresses than our name. */
	uint64_t disputed_since; /* Since then, another endpoint has called with its name. */
	bool inject_waits;	 /* An inject was turned away for want of a connection. */
	bool is_answering;	 /* The channel is an inquirer's, and its snapshot is queued. */
	struct inquiry *inquiry; /* Ours, in place of a hello. Or NULL. */
	/* Of a connection or an attempt at one, since the last was established. */
	struct {
		int err;
		const char *why;
		uint64_t at;
	} last_failure;
	/* Our attempt to connect, over all links and retries. */
	struct {
		uint64_t since, watched_since;
		uint64_t waited;  /* The back-off so far. */
		bool was_reset;	  /* The peer has reset a channel of this link. */
		bool was_crossed; /* The peer has refused us for a connection of its own. */
		bool was_blocked; /* The link had not taken our hello half a timeout ago. */
		bool was_redirected;
		struct redirect redirect;
	} attempt;
	struct {
		struct weft_list node; /* On one of the endpoint's two lists of such channels. */
		bool overdue;
	} unauthenticated;
	struct {
		uint64_t goodbye_since; /* 0 until our goodbye is queued. */
		/* When the wait for the goodbye was last counted, and how long it has been. */
		uint64_t goodbye_counted_at, goodbye_waited;
		bool owes_goodbye;  /* No operation was cut off, so the goodbye must arrive. */
		bool owes_shutdown; /* FI_EP_MSG: shut the channel down once it is written. */
	} closing;
};

/* What a peer's first shard has told of the others: see shard.c. */
struct peer_shards {
	size_t count, rx_count;
	struct peer *peers[WEFT_SHARDS_MAX]; /* NULL until first used. */
	union weft_addr names[WEFT_SHARDS_MAX];
};

/* An address that led to an endpoint with another name. */
struct peer_alias {
	struct weft_list node;
	struct peer *peer; /* The record of that address. */
	union weft_addr name;
};

struct peer {
	/* What the fast paths touch comes first. */
	struct rx_context
		*rx;	      /* Where its frames go now. NULL while a hub has no place for them. */
	const void *match_id; /* Who it is for matching. */
	struct peer
		*identity;    /* Itself; or, for a shard or a second record of a peer, the first. */
	size_t directed;      /* Receives that are posted for it. */
	fi_addr_t index;      /* In the address vector, or FI_ADDR_NOTAVAIL. */
	struct rma_peer *rma; /* The protocols' own state, which only their folders look into. */
	struct msg_peer *msg;
	struct wire wire;
	struct conn conn;

	struct peer_shards *shards; /* Only while it is connected, and only if it has any. */
	size_t shards_up;	    /* Its other shards that are connected. */
	union weft_addr addr;
	struct weft_list node;
	struct peer_alias *alias; /* From malloc, if its address is one. */
	struct weft_list
		records; /* A ring of the records that have this incarnation: msg/alias.c. */
	struct weft_hash_node by_address;
	bool named;	      /* It is in that table. */
	size_t users;	      /* The index table, unexpected messages, shards and second records. */
	uint64_t incarnation; /* A random number, which tells a restarted peer from the old one. */
	uint32_t connections; /* How many have been established. It wraps, but never to 0. */
	struct origin origin; /* Zeros until it has connected. */
	uint32_t snapshot_index; /* Its place in the last snapshot. */
	bool was_up;		 /* It, or one of its shards, has had a connection. */
	bool presumed_dead;	 /* It has reset a handshake, or a send to it has failed. */
	bool said_goodbye;	 /* It has closed in good order, and not connected since. */
	bool may_have_lost;	 /* The last connection broke, perhaps with sends reported done. */
};

/* What the layers above do as connections come and go. */
struct conn_handlers {
	/* Allocate a zeroed peer, with its msg and rma set, that free() releases. */
	struct peer *(*alloc_peer)(void);
	/* Tell whether a new connection is to start with no credit for the peer. */
	bool (*withholds_credit)(const struct peer *peer);
	/* A connection is about to be established. */
	void (*on_connect)(struct peer *peer, bool restarted);
	/* It has been, and none of its frames has come yet. */
	void (*on_established)(struct peer *peer, bool restarted);
	/* A record is about to be freed. */
	void (*on_free)(struct peer *peer);
	/* The channel has ended, with its remote keys, and the connection goes on. */
	void (*on_lose_channel)(struct peer *peer);
	/* The connection has ended, or an attempt at one. */
	void (*on_disconnect)(struct peer *peer);
	/*
	 * End the receive that a message of the peer was filling, and with @directed the receives
	 * that are directed at the peer. Return whether there was the former.
	 */
	bool (*fail_receives)(struct peer *peer, const struct weft_error *error, bool directed);
	/* An established connection is gone, and its operations have been failed. */
	void (*on_departure)(struct peer *peer);
	/* A connected endpoint will receive no more. */
	void (*cancel_receives)(struct rx_context *rx);
	/* Return the answer to an inquiry, from malloc; or NULL without memory. */
	struct iovec (*take_snapshot)(struct conn_ep *ep, uint32_t flags);
};

/* The steps that differ between FI_EP_RDM and FI_EP_MSG. */
struct conn_ops {
	enum frame_type hello;
	void (*connect)(struct peer *peer);
	/* Take a hello, a welcome or a refusal that has passed the checks of version and key. */
	void (*on_greeting)(struct peer *peer, const struct frame *frame, const void *payload);
	/* The channel has failed in state @was, and has been disconnected. */
	void (*recover)(struct peer *peer, enum conn_state was);
};

/* The faster links that an endpoint's address does not name: see upgrade.c. */
struct upgrades {
	struct weft_link *local;  /* It reaches only this host. Or NULL. */
	struct weft_link *socket; /* It listens at another port of the address's host. Or NULL. */
	struct redirect redirect;
};

/* The peers that may have missed messages, and whose records are gone: see gap.c. */
struct gaps {
	uint64_t *marks;
	size_t count;
};

/* An endpoint's peers. The util layer's calls get this as their impl. */
struct conn_ep {
	struct wire_ep wires;
	struct peer **table; /* By fi_addr_t; NULL until first used. */
	size_t table_len;
	uint64_t index_mask;   /* The bits of an fi_addr_t below those of the rx context, */
	unsigned int rx_shift; /* and their number, modulo 64. */
	bool shows_source, directs;
	bool trusts_indices;	   /* The endpoint hears of each removal from the address vector. */
	bool closing, refuses_all; /* Between the two, a peer may still resume. */
	bool is_private;	   /* See weft_engine_open_private(). */
	bool is_inquirer;	   /* It is weft-top's own, and says no hello. */
	struct msg_ep *msg;
	struct rma_ep *rma;
	const struct conn_handlers *handlers;
	const struct conn_ops *ops;

	struct rx_context *first_rx; /* NULL in a hub or a passive endpoint. */
	size_t rx_count;
	struct weft_list peers, aliases;
	struct weft_hash by_address;
	const struct weft_addr_format *format;
	union weft_addr name;
	uint64_t incarnation;
	struct upgrades upgrades;
	struct weft_hash by_token; /* The connections that resume. */
	uint32_t resume_serial;
	bool first_path_loses; /* The last first contact was made by a later path. */
	uint64_t resumed, moved, parked;
	/* When the limit on descriptors was last met, and with how many channels: see park.c. */
	struct {
		uint64_t since;
		size_t held;
		struct weft_timer timer;
	} headroom;
	struct gaps gaps;
	struct job_key default_key; /* From the setting. */
	/* Channels that have yet to say hello, oldest first. The count covers both lists. */
	struct weft_list unauthenticated, overdue;
	size_t unauthenticated_count, overdue_count;

	uint64_t linger; /* FI_WEFT_LINGER_MS in nanoseconds, or UINT64_MAX if it is not set. */
	struct weft_list in_process; /* See linger.c. */
	pid_t pid;
	struct weft_rank rank;
	struct {
		bool absent, not_accepting, lingering, at_limit;
	} told;
};

static inline struct peer *peer_of(const struct wire *wire)
{
	return weft_container_of(wire, struct peer, wire);
}

static inline struct peer *peer_in_list(struct weft_list *node)
{
	return weft_container_of(node, struct peer, node);
}

static inline struct conn_ep *peer_ep(const struct peer *peer)
{
	return weft_container_of(peer->wire.ep, struct conn_ep, wires);
}

/* Tell an FI_EP_RDM endpoint from a hub or a passive one. */
static inline bool ep_is_addressed(const struct conn_ep *ep)
{
	return ep->first_rx;
}

static inline enum conn_state conn_state(const struct peer *peer)
{
	return peer->wire.phase == WIRE_FAILED ? CONN_FAILING : peer->conn.state;
}

static inline bool conn_is_up(const struct peer *peer)
{
	return peer->wire.phase == WIRE_OPEN;
}

static inline struct peer *peer_next_record(const struct peer *peer)
{
	return weft_container_of(peer->records.next, struct peer, records);
}

/* Visit @first, and the records of the other addresses that have led to the same endpoint. */
#define peer_for_each_record(record, first)              \
	for (struct peer * (record) = (first); (record); \
	     (record) = peer_next_record(record) == (first) ? NULL : peer_next_record(record))

/* What the peer calls itself. */
static inline const union weft_addr *peer_name(const struct peer *peer)
{
	return peer->alias ? &peer->alias->name : &peer->addr;
}

/* The launcher's number for the peer, or -1. */
static inline int32_t peer_rank(const struct peer *peer)
{
	return peer->origin.pid ? peer->origin.rank : -1;
}

/* peer.c: finding and keeping peers. */
struct peer *peer_new(struct conn_ep *ep);
void peer_free(struct peer *peer);
void peer_drop_inquiry(struct peer *peer);
/* Drop one of its users. */
void peer_release(struct peer *peer);
/* Have a new record count as the same peer as @other. */
void peer_share_identity(struct peer *peer, struct peer *other);
/* Find the peer with this address, or return NULL. */
struct peer *peer_find(struct conn_ep *ep, const union weft_addr *addr);
/* The same, but make it if need be. NULL without memory. */
struct peer *peer_named(struct conn_ep *ep, const union weft_addr *addr);
/* The same for a shard of @identity, which may be NULL for a peer that is no such. */
struct peer *peer_of_identity(struct conn_ep *ep, const union weft_addr *addr,
			      struct peer *identity);
/* Find or make the peer at an index of the address vector. Errors are logged. */
int peer_at(struct conn_ep *ep, fi_addr_t index, struct peer **peer);
fi_addr_t peer_find_index(struct peer *peer);
/* Return the index of any address of the peer that is in the vector, and first of its own. */
fi_addr_t peer_find_source(struct peer *peer);
/* The peer's welcome has given its name. False without memory. */
bool peer_learn_name(struct peer *peer, const union weft_addr *name);
/* The match id of a record that is in no ring. */
const void *peer_own_match_id(const struct peer *peer);
/* Tell whether a receive is directed at the peer, by any of its addresses. */
bool peer_is_awaited(const struct peer *peer);
/* Call this before the counts of what was sent are read. */
void peer_settle_all_counts(struct conn_ep *ep);
void peer_forget_index(void *impl, fi_addr_t index);
/* Tell whether the peer was inserted with FI_FIREWALL_ADDR, so that only it may connect. */
bool peer_is_firewalled(struct peer *peer);
/* The explain of struct wire_handlers. */
void peer_explain(const struct wire *wire, int err, const char *why, char *text);
/* Explain a stall or a loss that nothing else would: at any log level, but only once for @told. */
WEFT_COLD WEFT_PRINTF(3) void peer_notice(struct conn_ep *ep, bool *told, const char *format, ...);

static WEFT_INLINE struct peer *peer_known_at(const struct conn_ep *ep, fi_addr_t index)
{
	return weft_likely(index < ep->table_len) ? ep->table[index] : NULL;
}

/* The same for an address that may name an rx context, if that is the first of a known shard. */
static WEFT_INLINE struct peer *shard_known_at(const struct conn_ep *ep, fi_addr_t addr)
{
	const struct peer *first;
	size_t index;

	if (weft_likely(addr < ep->table_len))
		return ep->table[addr];
	first = peer_known_at(ep, addr & ep->index_mask);
	index = addr >> ep->rx_shift;
	return first && first->shards &&
			       index < weft_min(first->shards->count, first->shards->rx_count) ?
		       first->shards->peers[index] :
		       NULL;
}

/* The source to show in a completion. */
static WEFT_INLINE fi_addr_t peer_source(struct peer *peer)
{
	if (!peer_ep(peer)->shows_source)
		return FI_ADDR_NOTAVAIL;
	peer = peer->identity;
	if (weft_likely(peer->index != FI_ADDR_NOTAVAIL && peer_ep(peer)->trusts_indices))
		return peer->index;
	return peer_find_source(peer);
}

/* serve.c: end the channel and every operation, as the endpoint closes. */
void conn_drop(struct peer *peer);

/* shard.c. Return which shard of @first has an rx context, and make *@rx_index its number there. */
static inline size_t shard_split(const struct peer *first, size_t *rx_index)
{
	size_t whole = *rx_index;

	/* A context that the peer lacks is left to the first shard, to be refused. */
	if (whole >= first->shards->rx_count)
		return 0;
	*rx_index = whole / first->shards->count;
	return whole % first->shards->count;
}

/* Find or make the record of a shard. NULL without memory. */
struct peer *shard_at(struct peer *first, size_t index);
/* Return 0 if an operation with FI_FENCE may be posted now, -FI_EAGAIN, or an error, logged. */
int shard_check_fence(struct peer *first, const struct weft_op *posted);

/* auth.c */
struct job_key auth_digest(const void *bytes, size_t len);
struct job_key auth_key_under(const struct conn_ep *ep, const struct fi_info *info);

/* paths.c, park.c, resume.c */
frame_handler paths_on_list, park_on_frame;
/* The at_limit of struct weft_link. */
const void *park_at_limit(struct weft_link *link);
/* The down of struct weft_upper_ops. */
void conn_on_down(struct weft_channel *channel, int err);

/* handshake.c, accept.c */
frame_handler conn_on_handshake, conn_on_goodbye;
int conn_accept(struct weft_channel *channel);

/* serve.c: do the work that calls upwards have left. */
void conn_serve_all(struct conn_ep *ep);
/* End a channel that has failed, and see to what follows. */
void conn_recover(struct peer *peer);
/* Take in what the endpoint has sent to itself, and no other input. */
void conn_poll_self(struct conn_ep *ep);

/* rdm.c, connect.c: FI_EP_RDM, which connects on first use. */
extern const struct conn_ops rdm_conn_ops;
/* Connect for a send, unless that is under way or done. */
void conn_start(struct peer *peer);
/* Connect for a directed receive: only a connection tells of a peer's death, or of its goodbye. */
void conn_watch(struct peer *peer);

/* inquiry.c: the first two are the ask and collect of struct inquiry_ops. */
int inquiry_start(struct peer *peer, uint32_t flags);
int inquiry_collect(struct peer *peer, struct iovec *answer);

/* cm.c: FI_EP_MSG. */
extern const struct conn_ops cm_conn_ops;
extern const struct weft_cm_ops cm_ops;
void cm_shutdown(struct rx_context *rx);
/* With its last connection closed, nothing drives a hub. So it must write what it owes now. */
void cm_await_orphans(struct conn_ep *ep);

/* linger.c: what a close waits for. */
/* Return once the peers have what they are owed, and a goodbye. */
void linger_and_say_goodbye(struct conn_ep *ep);
/* Tell whether a wait for @peer that began at @since may go on. */
bool linger_may_wait(struct peer *peer, uint64_t since);
/* Let go of the lock for a moment, and make progress. */
void linger_nap(struct conn_ep *ep, uint64_t since);
/* Between these two calls, another endpoint's close that waits for long drives this one too. */
void linger_enlist(struct conn_ep *ep);
void linger_unlist(struct conn_ep *ep);
/* Visit each of those endpoints under its lock, if that comes free within @patience. */
void linger_visit_endpoints(void (*visit)(struct conn_ep *ep), uint64_t patience);

#endif
