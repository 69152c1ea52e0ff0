/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The mrail link. Each rail is a link of rxm or rxd, and a channel is a bundle of lanes, one on
 * each rail that works. The channel's bytes go in segments that carry their position, so any lane
 * may take the next. Long data is copied in chunks, by all the lanes at once. A lane may join at
 * any time, but none leaves: the bundle ends with it, and the engine resumes on a new bundle.
 */
#ifndef WEFT_MRAIL_MRAIL_H
#define WEFT_MRAIL_MRAIL_H

#include <weft/conn.h>
#include <weft/layer.h>

#define MRAIL_MAGIC 0x6c724d57U
#define MRAIL_VERSION 3
#define MRAIL_RAILS_MAX 8
#define MRAIL_RULES_MAX 8
#define MRAIL_SEGMENT_MAX (16384 + 64)
#define MRAIL_PENDING_MAX 4096 /* Accepted lanes that have yet to greet. */
#define MRAIL_SWEEP (100 * WEFT_MSEC)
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

/* It starts each direction of a lane. The first two members never change. */
struct mrail_greeting {
	uint32_t magic;
	uint16_t version, rail_count;
	uint64_t id; /* The acceptor's, or 0 on the initiator's first lane. */
	union weft_addr names[MRAIL_RAILS_MAX]; /* The sender's. */
};

/* As a length: the sender has lost the lane whose rail is the position, so the bundle is over. */
#define MRAIL_BROKEN UINT32_MAX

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
	bool has_joined; /* The peer has it too, so it carries segments. */
	bool is_foreign; /* The peer's greeting does not suit us, so all that follows is dropped. */
	bool has_said_broken;
	unsigned int silent_sweeps; /* Those in a row at which another lane was not silent. */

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
	double cost; /* Nanoseconds for a byte, as measured, or 0 before the first timing. */
	unsigned int timings;
};

struct mrail_bundle {
	struct weft_conn base;
	union weft_addr peer;			     /* The peer's address, once it has greeted. */
	struct mrail_lane *by_rail[MRAIL_RAILS_MAX]; /* With the lanes that have yet to join. */
	struct mrail_lane *lanes[MRAIL_RAILS_MAX];   /* Those that have joined, in that order. */
	size_t lane_count, turn;
	bool is_broken;	    /* The peer has said that it has lost a lane. */
	size_t failed_rail; /* The rail whose lane ends the bundle, or MRAIL_RAILS_MAX. */

	bool awaits_sweep, is_swept;
	unsigned int
		hold; /* Sweeps for which an acceptor still keeps input back from its engine. */

	/* The lanes that are missing. */
	struct mrail_greeting answer; /* At the initiator: the acceptor's greeting. */
	bool was_heard;		      /* A lane has had input since the last sweep. */
	unsigned int heard_sweeps;    /* The sweeps that found that, since judged_at. */
	uint64_t tried_at, judged_at; /* When lanes were last started, and last given up. */

	uint32_t position, peer_delivered;
	struct mrail_lane *writing; /* Its segment has @unwritten bytes to go. */
	size_t unwritten;
	uint64_t checkpoint;
	size_t expendable; /* What the channel would say, had the engine promised no more bytes. */
	bool blocked;

	uint32_t delivered, reported;
	bool reading; /* A lane is in the middle of the next segment. */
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
	struct weft_conns conns; /* The bundles. */
	struct weft_list losses; /* The peers to which a rail is lost, oldest first. */
	size_t loss_count;
	struct weft_list loose_lanes; /* Accepted lanes that have not greeted, oldest first. */
	size_t loose_count;
	bool pruning_due;   /* The next poll must drop some loose lanes. */
	size_t overdue_max; /* So many loose lanes may outstay the timeout. */
	struct weft_timer sweep;
	uint64_t own_time; /* It moves with each sweep, so this process's absence does not count. */
	uint64_t sent[MRAIL_RAILS_MAX], copied[MRAIL_RAILS_MAX];
	uint64_t lost[MRAIL_RAILS_MAX], returned[MRAIL_RAILS_MAX];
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

static inline struct mrail *mrail_of_lane(const struct mrail_lane *lane)
{
	return mrail_of(lane->channel->link->parent);
}

static inline struct mrail_bundle *mrail_bundle_at(struct weft_list *node)
{
	return weft_container_of(node, struct mrail_bundle, base.node);
}

static inline bool mrail_has_rail(const struct mrail_bundle *bundle, size_t rail)
{
	return bundle->by_rail[rail] && bundle->by_rail[rail]->has_joined;
}

extern const struct weft_link_ops weft_mrail_link;
extern const struct weft_setting *const weft_mrail_settings[];

/* config.c. Read the settings for the query's lower provider. Return as an offer does. */
int mrail_read_config(struct weft_query *query, struct mrail_config *config);
enum mrail_policy mrail_policy_for(const struct mrail_config *config, size_t len);

/* bundle.c: the life of bundles. */
int mrail_connect(struct weft_link *link, const union weft_addr *addr,
		  struct weft_channel **channel);
size_t mrail_addresses(struct weft_link *link, union weft_addr *list);
void mrail_names(struct weft_channel *channel, union weft_addr *own, union weft_addr *peer);
void mrail_disconnect(struct weft_channel *channel);
void mrail_on_feed(struct weft_channel *channel, const void *bytes, size_t len);
void mrail_serve(struct weft_conn *base, uint64_t now);

/* health.c: lanes that are silent or missing. */
/* Start a lane on each rail that the initiator's bundle lacks. */
void mrail_try_missing(struct mrail_bundle *bundle);
void mrail_check_health(struct mrail_bundle *bundle);
/* Return since when all the lanes have been silent, or 0. */
uint64_t mrail_silent_since(const struct mrail_bundle *bundle);
bool mrail_is_needed(struct weft_channel *channel);

/* losses.c: the rails that are lost to each peer. Only a change is logged and counted. */
void mrail_note_loss(struct mrail_bundle *bundle, size_t rail);
void mrail_note_return(struct mrail_bundle *bundle, size_t rail);
/* Tell whether the bundle lacks a rail that is not known to be lost. */
bool mrail_expects_lane(struct mrail_bundle *bundle);
void mrail_forget_losses(struct mrail *mrail);

/* lane.c: the life of lanes, and the sweep that times them. */
/* Start a lane of the bundle's, which greets with the answer's id. Return as a connect does. */
int mrail_lane_connect(struct mrail_bundle *bundle, size_t rail, const union weft_addr *addr);
/* Give an accepted lane to the bundle, and answer its greeting. */
void mrail_lane_answer(struct mrail_lane *lane, struct mrail_bundle *bundle);
void mrail_lane_join(struct mrail_lane *lane);
/* Take a lane that has not joined out of its bundle, for the next poll to free. */
void mrail_lane_drop(struct mrail_lane *lane);
void mrail_lane_free(struct mrail_lane *lane);
int mrail_on_accept(struct weft_channel *channel);
void mrail_on_down(struct weft_channel *channel, int err);
/* Drop the loose lanes that have failed or are too many, or with @all every one. */
void mrail_prune_loose(struct mrail *mrail, bool all);
void mrail_sweep(struct weft_timer *timer);
/* Have the next sweep serve the bundle, with is_swept set. */
void mrail_await_sweep(struct mrail_bundle *bundle);

/* stream.c: segments. */
size_t mrail_write(struct weft_channel *channel, const struct iovec *iov, size_t count);
/* Tell the peer that the bundle has failed, on each lane that can take that now. */
void mrail_say_broken(struct mrail_bundle *bundle);
/* Queue an empty segment on a lane that has nothing else to say. */
void mrail_confirm(struct mrail_lane *lane);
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
