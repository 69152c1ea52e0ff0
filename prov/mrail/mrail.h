/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The mrail link. Each rail is a link of rxm or rxd, and a channel is a bundle of lanes, one on
 * each rail. The channel's bytes go in segments that carry their position, so any lane may take the
 * next. Long data is copied in chunks, by all the rails at once. A bundle ends with any of its
 * lanes.
 */
#ifndef WEFT_MRAIL_MRAIL_H
#define WEFT_MRAIL_MRAIL_H

#include <weft/conn.h>
#include <weft/layer.h>

#define MRAIL_MAGIC 0x6c724d57U
#define MRAIL_VERSION 2
#define MRAIL_RAILS_MAX 8
#define MRAIL_RULES_MAX 8
#define MRAIL_SEGMENT_MAX (16384 + 64)
/* The limit on accepted lanes that have yet to greet, and on accepted bundles that lack a lane. */
#define MRAIL_PENDING_MAX 4096
/* A sender may be this far ahead of what was delivered, which bounds what waits for a slow lane. */
#define MRAIL_IN_FLIGHT_MAX (UINT32_C(4) << 20)
#define MRAIL_SEGMENT_COST 64 /* What a segment adds to the position, beyond its length. */

enum mrail_policy { MRAIL_FIXED, MRAIL_ROUND_ROBIN, MRAIL_STRIPING };

/* What the settings say. */
struct mrail_config {
	const struct weft_link_ops *link;
	enum fi_ep_type type;
	char lower[64];
	size_t rail_count, own_rail, rule_count;
	union weft_addr rails[MRAIL_RAILS_MAX];
	struct {
		size_t most;
		enum mrail_policy policy;
	} rules[MRAIL_RULES_MAX];
};

/* It starts each lane, but the acceptor sends only one. The first two members never change. */
struct mrail_greeting {
	uint32_t magic;
	uint16_t version, rail_count;
	uint64_t id; /* The acceptor's, or 0 on the initiator's first lane. */
	union weft_addr names[MRAIL_RAILS_MAX]; /* The acceptor's. */
};

/* As a length: the sender has lost the lane whose rail is the position, so the bundle is over. */
#define MRAIL_BROKEN UINT32_MAX
/* As a length: an initiator closes in good order before it has all its lanes. */
#define MRAIL_LEAVING (UINT32_MAX - 1)

struct mrail_segment {
	uint32_t len, position;
	uint32_t delivered; /* How far the sender has read the other direction. */
};

/* A segment that has come before its turn. */
struct mrail_early {
	struct weft_list node;
	uint32_t position, len, filled;
	uint8_t bytes[];
};

struct mrail_lane {
	struct weft_channel *channel;
	struct mrail_bundle *bundle; /* NULL until the initiator's greeting names one. */
	struct weft_list loose;
	uint64_t came_at; /* In the link's own time. */
	size_t rail;
	int error; /* Positive once it is down. */
	bool blocked;
	bool has_said_end;

	/* Input: the greeting, and then the segment, that is being put together. */
	bool greeted;
	union {
		struct mrail_greeting greeting;
		struct mrail_segment segment;
	} in;
	size_t in_len, left;
	struct mrail_early *filling; /* NULL if the segment is delivered as it comes. */
	struct weft_list early;

	/* Output that the rail has yet to take: the rest of a greeting, or of a segment's head. */
	uint8_t out[sizeof(struct mrail_greeting)];
	size_t out_len;
	uint64_t mark; /* Its channel's count of taken, at the bundle's last checkpoint. */

	/* Copies. */
	size_t chunks, chunk_bytes;
	uint64_t busy_since;
	uint64_t cost; /* Picoseconds for a byte, as measured. */
};

struct mrail_bundle {
	struct weft_conn base;
	bool is_broken;	   /* The peer has said that it has lost a lane. */
	bool is_leaving;   /* The peer has said MRAIL_LEAVING. */
	bool owned;	   /* The engine has the channel. Until then the bundle is pending. */
	bool awaits_sweep; /* It waits for a time: to end, or to try a lane again. */
	struct mrail_lane *failed_lane; /* The lane whose error ends the bundle, if any. */
	uint64_t came_at;		/* In the link's own time. */
	struct mrail_lane *lanes[MRAIL_RAILS_MAX];
	size_t lane_count, turn;
	struct mrail_greeting answer; /* The acceptor's greeting, once it has come. */

	uint32_t position, peer_delivered;
	struct mrail_lane *writing; /* Its segment has @unwritten bytes to go. */
	size_t unwritten;
	uint64_t checkpoint;
	size_t expendable; /* What the channel would say, had the engine promised no more bytes. */
	bool blocked;

	uint32_t delivered, reported;
	bool was_heard; /* A segment has been delivered. */
	bool reading;	/* A lane is in the middle of the next segment. */
	size_t early_bytes;
	struct weft_list jobs, chunks;
};

struct mrail {
	struct weft_link link;
	struct weft_link_ops ops;
	struct weft_link_memory_ops memory_ops;
	struct mrail_config config;
	struct weft_link *rails[MRAIL_RAILS_MAX];
	size_t rail_count;
	struct weft_conns conns;      /* The bundles. */
	struct weft_list loose_lanes; /* Accepted lanes that have not greeted, oldest first. */
	size_t loose_count;
	bool pruning_due;   /* The next poll must drop some pending lanes or bundles. */
	size_t overdue_max; /* So many of each kind may outstay the timeout. */
	struct weft_timer sweep;
	uint64_t own_time; /* It moves with each sweep, so this process's absence does not count. */
	uint64_t sent[MRAIL_RAILS_MAX], copied[MRAIL_RAILS_MAX];
};

static inline struct mrail *mrail_of(struct weft_link *link)
{
	return weft_container_of(link, struct mrail, link);
}

static inline struct mrail_bundle *mrail_bundle_of(struct weft_channel *channel)
{
	return weft_container_of(channel, struct mrail_bundle, base.channel);
}

static inline const struct weft_link_ops *mrail_ops_of(const struct mrail_lane *lane)
{
	return lane->channel->link->ops;
}

static inline struct mrail *mrail_of_bundle(const struct mrail_bundle *bundle)
{
	return mrail_of(bundle->base.channel.link);
}

extern const struct weft_link_ops weft_mrail_link;
extern const struct weft_setting *const weft_mrail_settings[];

/* config.c. Read the settings for the query's lower provider. Return as an offer does. */
int mrail_read_config(struct weft_query *query, struct mrail_config *config);
enum mrail_policy mrail_policy_for(const struct mrail_config *config, size_t len);

/* bundle.c: the life of bundles and lanes. */
int mrail_connect(struct weft_link *link, const union weft_addr *addr,
		  struct weft_channel **channel);
void mrail_disconnect(struct weft_channel *channel);
int mrail_on_accept(struct weft_channel *channel);
void mrail_on_down(struct weft_channel *channel, int err);
void mrail_on_feed(struct weft_channel *channel, const void *bytes, size_t len);
void mrail_sweep(struct weft_timer *timer);
void mrail_serve(struct weft_conn *base, uint64_t now);
/* Drop the pending lanes and bundles that have failed or are too many, or with @all every one. */
void mrail_prune_pending(struct mrail *mrail, bool all);

/* stream.c: segments. */
size_t mrail_write(struct weft_channel *channel, const struct iovec *iov, size_t count);
/* Tell the peer that the bundle has failed, on each lane that can take that now. */
void mrail_say_broken(struct mrail_bundle *bundle);
void mrail_say_leaving(struct mrail_bundle *bundle);
bool mrail_flushed(struct weft_channel *channel);
void mrail_on_ready(struct weft_channel *channel);
/* Take bytes up to the end of a greeting, a head or a segment. Return how many. */
size_t mrail_take_input(struct mrail_lane *lane, const uint8_t *bytes, size_t len);
void mrail_serve_stream(struct mrail_bundle *bundle);
/* The lane for the next message, unless that is striped. */
struct mrail_lane *mrail_lane_for(struct mrail_bundle *bundle, enum mrail_policy policy);

/* copy.c: long data. */
int mrail_expose(struct weft_channel *channel, struct weft_exposure *exposure);
void mrail_conceal(struct weft_link *link, void *handle);
int mrail_copy(struct weft_channel *channel, struct weft_copy *copy);
void mrail_on_copied(struct weft_channel *channel, struct weft_copy *copy, int err);
void mrail_serve_copies(struct mrail_bundle *bundle);
void mrail_free_copies(struct mrail_bundle *bundle);

#endif
