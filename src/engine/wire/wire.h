/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The engine's lowest layer. A wire carries frames over one channel at a time: it queues and writes
 * them, keeps count of credit, and cuts the input into frames. It knows no protocol. It reaches the
 * layers above only through struct wire_handlers, and through the kind of each request (request.h).
 */
#ifndef WEFT_ENGINE_WIRE_WIRE_H
#define WEFT_ENGINE_WIRE_WIRE_H

#include <weft/ids.h>

#include "src/engine/wire/frame.h"
#include "src/engine/wire/kept.h"
#include "util/base/probe.h"
#include "util/post/post.h"

/* What is counted apart. Each protocol of messages is followed by the same for tagged ones. */
enum traffic {
	TRAFFIC_EAGER,
	TRAFFIC_RENDEZVOUS = 2,
	TRAFFIC_WRITE = 4,
	TRAFFIC_READ,
	TRAFFIC_ATOMIC,
	TRAFFIC_COUNT
};

struct traffic_counter {
	uint64_t messages, bytes;
};

/* An open link, with its statistics. */
struct route {
	struct weft_link *link;
	struct weft_route place; /* Where the link's part of an address is. */
	struct traffic_counter sent[TRAFFIC_COUNT], received[TRAFFIC_COUNT];
	struct traffic_counter copied; /* What the link has copied from or to peers' memory. */
	uint64_t connections;
};

struct request;
struct resend;
struct wire;

/* Takes a frame and its whole payload, which the peer may still be able to write. */
typedef void frame_handler(struct wire *wire, const struct frame *frame, const void *payload);

struct wire_handlers {
	/* For an open wire, by type. A frame whose handler is NULL fails the wire. */
	frame_handler *on_frame[FRAME_TYPE_MASK + 1];
	/* For frames of data, whose payload is yet to come: call input_set_sink() or fail. */
	void (*on_head[FRAME_TYPE_MASK + 1])(struct wire *wire, const struct frame *frame);
	/* For every frame before the wire is open. The payload is NULL if it is too long. */
	frame_handler *on_handshake;
	/* The peer is running out of credit: call credit_refill() or credit_starve(). */
	void (*refill)(struct wire *wire);
	/* Write "peer ADDRESS (LINK): WHY" in WEFT_ERR_DATA_MAX bytes. @why may be NULL. */
	void (*explain)(const struct wire *wire, int err, const char *why, char *text);
};

#define JOINED_BYTES_MAX 8192

/* What all the wires of an endpoint share. */
struct wire_ep {
	struct weft_ep *ep;
	const struct wire_handlers *handlers;
	struct weft_list due;  /* Wires with work for the next conn_serve_all(). */
	atomic_size_t holding; /* Wires that have held injects. exit() reads it without the lock. */
	struct weft_pool request_pool;
	struct weft_ids request_ids;
	struct kept_pools kept_pools;
	bool traces;
	uint64_t timeout;	       /* FI_WEFT_TIMEOUT_MS, in nanoseconds. */
	struct weft_list starved;      /* Wires whose peers are refused more credit for now. */
	size_t extra_quota;	       /* The sum of the wires' quotas beyond CREDIT_BASE. */
	bool takes_cq_data;	       /* A peer has spent credit on an RMA operation's CQ data. */
	struct weft_link *region_link; /* The only link, if it has weft_link_region_ops. */
	/* It changes when a transfer gets further in a way that the routes' counters do not show.
	 */
	uint64_t steps;
	uint64_t sizes[64]; /* What was sent, by the highest bit of its length. */
	size_t route_count;
	struct route routes[WEFT_ROUTES_MAX + 1]; /* With an address, the first leads to itself. */
	uint8_t joined[JOINED_BYTES_MAX]; /* Copies of short frames, for the length of one write. */
};

/* A send that waits for credit, as FRAME_BLOCKED tells of it. */
struct blocked_send {
	size_t cost; /* 0 if no send waits. */
	uint64_t tag;
	uint32_t flags, rx_index;
};

/* Credit is counted in bytes. Messages spend it, and their receiver gives it back. */
struct credit {
	int64_t ours;	      /* What we may spend. */
	int64_t theirs;	      /* What the peer may spend. */
	int64_t refill_below; /* The peer is due a refill once it has less. */
	size_t quota;	      /* What the last refill brought the peer's credit up to. */
	size_t our_eager_limit, their_eager_limit; /* The longest eager message of each side. */
	uint64_t received; /* All that we were given. If that equals ours, we have sent nothing. */
	struct blocked_send our_blocked, their_blocked;
	struct weft_list starved; /* On the endpoint's list of that name. */
	bool refill_due;
	bool withheld; /* Our hello or welcome has told the peer to start with no credit. */
};

/* Each request is on one of these lists. request.h says what its state is there. */
struct requests {
	struct weft_list queued, frames, bulk, deferred, waiting, unacked, settling, lending;
	size_t queued_count; /* Operations that have not started. */
	size_t under_way;    /* Operations that have started. */
	size_t ordering;     /* Those of the latter that have orders_later_ops. */
};

struct output {
	size_t offset;		   /* How much of the first frame the link has taken. */
	size_t rx_count, rx_index; /* The peer's rx contexts, and the one that we last selected. */
	uint64_t acks_due;	   /* What the next FRAME_ACK is to count. */
	uint64_t last_post;	   /* The endpoint's progress calls when a send was last queued. */
	uint64_t last_write;  /* When a posted operation last went at once, if the link gathers. */
	uint32_t burst_len;   /* Operations queued with no progress call between. */
	int32_t long_bursts;  /* In a row, less any penalty: see expects_burst(). */
	struct request *held; /* The queued frame that is the frames of held injects, or NULL. */
	int unreported; /* An error that no completion could carry: the next send returns it. */
	bool blocked;	/* The link owes weft_channel_ready(). */
	bool short_of_memory; /* A control frame could not be made: try again. */
	bool bulk_must_yield; /* An inject waits for a moment when no frame is queued. */
};

/* Where the rest of a long payload goes. */
struct sink {
	size_t left; /* With any seal. 0 between frames. */
	size_t offset;
	const struct iovec *iov; /* What runs past the list's end is dropped. */
	size_t iov_count;
	uint32_t control; /* Of the frame. */
	bool is_void;	  /* For on_full: the frame's seal has voided it. */
	void *owner;
	void (*on_full)(struct wire *wire, void *owner, size_t len);
};

enum wire_phase {
	WIRE_DEAF, /* Input is dropped. */
	WIRE_HANDSHAKE,
	WIRE_OPEN,
	WIRE_CLOSING, /* Input is counted and dropped, but for the frames of frame_ends_wait(). */
	WIRE_FAILED,  /* Input is dropped, and the next service ends the channel. */
};

struct wire {
	/* What the fast paths touch comes first. */
	size_t fast_limit; /* A shorter payload may go straight to send. 0: all must queue. */
	bool (*send)(struct weft_channel *channel, uint32_t control, uint64_t word0, uint64_t word1,
		     const void *payload, size_t len); /* The link's, or NULL. */
	struct weft_channel *channel;		       /* Or NULL. Its owner is this wire. */
	struct route *route;
	struct wire_ep *ep;
	enum wire_phase phase;
	struct credit credit;
	/* What the fast path has sent, untagged and tagged, until wire_settle_counts() moves it. */
	struct traffic_counter sent_fast[2];

	const struct weft_link_ops *link; /* The table of the route's link. */
	/* Or NULL. With it, an open wire may lack a channel, and is blocked meanwhile. */
	struct resend *resend;
	bool has_news; /* The layer above has work for the next service, even after a flush. */
	uint32_t generation; /* Of the last channel. A remote key dies with its channel. */
	struct requests requests;
	struct output out;
	struct weft_list due;
	struct weft_timer patience; /* Runs while a cancelled operation awaits its outcome. */
	struct {
		int err;
		const char *why;
	} failure;

	struct traffic_counter sent; /* Messages and RMA operations, on all channels so far. */
	uint64_t read_bytes;	     /* Those of the bytes that came from the peer. */

	struct sink sink;
	size_t partial_len; /* The start of a frame, when the rest has not come. */
	uint8_t *partial;   /* Allocated when first needed, which on some links is never. */
};

static inline void traffic_count(struct traffic_counter *counter, size_t len)
{
	counter->messages++;
	/* Or gcc joins the two additions into a vector one, which takes seven instructions. */
	__asm__("" : "+m"(*counter));
	counter->bytes += len;
}

static inline void wire_count_size(struct wire *wire, size_t len)
{
	wire->ep->sizes[63 ^ (size_t)__builtin_clzl(len | 1)]++;
}

/* Each further count would cost the fast path about 1% of its rate. */
static inline void wire_count_fast(struct wire *wire, bool is_tagged, size_t len)
{
	traffic_count(&wire->sent_fast[is_tagged], len);
	wire_count_size(wire, len);
}

static inline void wire_count_sent(struct wire *wire, enum traffic kind, size_t len)
{
	traffic_count(&wire->route->sent[kind], len);
	traffic_count(&wire->sent, len);
	wire_count_size(wire, len);
	if (kind == TRAFFIC_READ)
		wire->read_bytes += len;
}

static inline struct weft_loop *wire_ep_loop(const struct wire_ep *ep)
{
	return &ep->ep->worker.loop;
}

static inline struct weft_loop *wire_loop(const struct wire *wire)
{
	return wire_ep_loop(wire->ep);
}

/* Have the wire served before the current or the next progress call returns. */
static inline void wire_schedule(struct wire *wire)
{
	weft_list_add_once(&wire->ep->due, &wire->due);
}

/* Tell whether a send has been queued since the last progress call. */
static inline bool wire_in_burst(const struct wire *wire)
{
	return wire->out.last_post == wire->ep->ep->worker.calls;
}

static inline void wire_acknowledge(struct wire *wire)
{
	wire->out.acks_due++;
	wire_schedule(wire);
}

/* A message's last frame has been taken in. */
static inline void wire_acknowledge_if_asked(struct wire *wire, uint32_t control)
{
	if (control & FRAME_WANTS_ACK && wire->phase == WIRE_OPEN)
		wire_acknowledge(wire);
}

/* Have the next service end the channel. @err is positive; @why is static text, or NULL. */
WEFT_COLD void wire_fail(struct wire *wire, int err, const char *why);

/* The same, because the peer has broken the protocol. */
static inline void wire_violation(struct wire *wire, const char *why)
{
	wire_fail(wire, EPROTO, why);
}

/* Tell whether a remote key that the peer made on a channel of @generation can be used. */
static inline bool wire_has_channel_of(const struct wire *wire, uint64_t generation)
{
	return wire->generation == generation && wire->channel;
}

/* End the peer's access to exposed memory, if *@handle stands for any. */
static inline void wire_conceal(struct wire *wire, void **handle)
{
	if (*handle)
		wire->link->memory->conceal(wire->route->link, *handle);
	*handle = NULL;
}

/* link.c: list the link's addresses that an endpoint's address holds. Return how many. */
size_t route_unpack(const struct weft_route *route, const union weft_addr *addr,
		    union weft_addr list[WEFT_ADDRESSES_MAX]);
/* As weft_link_refusal(), or with @for_now one that has the peer try again. */
const uint8_t *link_refusal(bool for_now);

/* wire.c: a wire's life. */
void wire_init(struct wire *wire, struct wire_ep *ep);
/* @channel may be NULL. */
void wire_set_channel(struct wire *wire, struct route *route, struct weft_channel *channel);
/* Bring the counts of the wire and of its route up to date. The end of a channel does so too. */
void wire_settle_counts(struct wire *wire);
/* End any channel, and drop the control frames. The other requests stay, to be failed. */
void wire_disconnect(struct wire *wire);
/* End the channel of a wire that resumes. Its requests go on without the link's copies. */
void wire_lose_channel(struct wire *wire);
/* Tell whether the peer's host has what was written on a channel that is in its handshake. */
bool wire_has_reached_host(struct wire *wire);
/* Tell whether anything could be written, if the link took it. */
bool wire_has_output(const struct wire *wire);
/* Give the link what may go now. */
void wire_flush(struct wire *wire);
/* Resume the deferred requests. It calls the link, so it is not for a link's call upwards. */
void wire_resume_deferred(struct wire *wire);

/* output.c: the queue of frames. */
/* Queue a frame that belongs to no operation, with a copy of @body. False without memory. */
bool output_control(struct wire *wire, struct frame frame, const void *body);
/* Have the frames that follow go to that rx context of the peer. False without memory. */
bool output_select_rx(struct wire *wire, size_t rx_index);
/* Write queued frames until none is left or the link is blocked. */
void output_drain(struct wire *wire);
/* Tell whether output_hold() may follow, with nothing written first. */
bool output_can_hold(const struct wire *wire);
/* Keep a frame for the next write, and return the room for its payload. NULL without memory. */
uint8_t *output_hold(struct wire *wire, struct frame frame);
/* The held injects have been written or dropped, if there were any. */
void output_forget_held(struct wire *wire);
/* Try to write the held injects, which there must be, and nothing behind them. */
void output_write_held(struct wire *wire);
/* Tell whether the peer has yet to be sent an inject, or the answer to an operation of its own. */
bool output_is_owed(struct wire *wire);
/* Give @heir a copy of those frames. False without memory. */
bool output_copy_owed(struct wire *wire, struct wire *heir);
/* Take out the queued control frames, as bytes from malloc. NULL without memory. */
struct iovec output_take_bytes(struct wire *wire);
/* Move the queued frames, which must all be control frames, to @heir. */
void output_move(struct wire *wire, struct wire *heir);

/* input.c: feed, sink and sunk are the link's calls upwards of those names. */
void input_feed(struct weft_channel *channel, const void *bytes, size_t len);
/* Pass a whole frame to the handler of its type. */
void input_dispatch(struct weft_channel *channel, uint32_t control, uint64_t word0, uint64_t word1,
		    const void *payload, size_t len);
size_t input_sink(struct weft_channel *channel, struct iovec *iov);
void input_sunk(struct weft_channel *channel, size_t len);
/* Have the payload go to a list from @offset on, and then call @on_full with its length. */
void input_set_sink(struct wire *wire, const struct iovec *iov, size_t count, size_t offset,
		    void (*on_full)(struct wire *wire, void *owner, size_t len), void *owner);
/* Have the rest of any long payload dropped. */
void input_drop_payload(struct wire *wire);
/* The handler of a short frame of data: it goes the way of a long one. */
frame_handler input_through_sink;
/* The head of a FRAME_DATA, which is for a request in REQUEST_AWAITS_DATA. */
void input_on_data(struct wire *wire, const struct frame *frame);

/* credit.c: the counts. How much a peer gets is decided in msg/flow.c. */
/* @greeting is the control word of the peer's hello or welcome. */
void credit_open(struct wire *wire, uint32_t greeting);
void credit_close(struct wire *wire);
void credit_request_refill(struct wire *wire);
WEFT_COLD void credit_run_low(struct wire *wire);
/* Bring the peer's credit up to @amount, this once. False without memory. */
bool credit_give(struct wire *wire, size_t amount, size_t eager_limit);
/* Answer a due refill with a new quota, or with no credit. False without memory. */
bool credit_refill(struct wire *wire, size_t quota, size_t eager_limit);
void credit_starve(struct wire *wire);
WEFT_COLD void credit_tell_blocked(struct wire *wire, struct blocked_send send);
/* The send that the peer was told of waits no more. */
void credit_tell_unblocked(struct wire *wire);
frame_handler credit_on_credit, credit_on_blocked;

static inline size_t credit_beyond_base(size_t quota)
{
	return quota > CREDIT_BASE ? quota - CREDIT_BASE : 0;
}

/* No message may cost more than half a quota, or its sender could wait for a refill in vain. */
static inline size_t credit_eager_limit(size_t quota)
{
	return quota / 2 - FRAME_COST;
}

static inline int64_t credit_cost(size_t payload_len)
{
	return (int64_t)(payload_len + FRAME_COST);
}

/* The peer has spent credit on a frame with this much payload. */
static inline void credit_charge(struct wire *wire, size_t len)
{
	wire->credit.theirs -= credit_cost(len);
	if (weft_unlikely(wire->credit.theirs < wire->credit.refill_below))
		credit_run_low(wire);
}

static inline bool credit_allows(const struct wire *wire, size_t len)
{
	return wire->credit.ours >= credit_cost(len);
}

static inline void credit_spend(struct wire *wire, size_t len)
{
	wire->credit.ours -= credit_cost(len);
}

/* The frame that the credit was spent on has never left. */
static inline void credit_refund(struct wire *wire, size_t len)
{
	wire->credit.ours += credit_cost(len);
}

#endif
