/* SPDX-License-Identifier: BSD-2-Clause */
/* Cutting a channel's bytes into segments for the lanes, and putting them in order again. */
#include <stdlib.h>

#include "prov/mrail/mrail.h"

/* The engine says only afterwards that a write was promised, and not which lanes that concerns. */
static void note_promises(struct mrail_bundle *bundle)
{
	if (bundle->expendable == bundle->base.channel.expendable)
		return;
	bundle->expendable = bundle->base.channel.expendable;
	for (size_t i = 0; i < bundle->lane_count; i++)
		bundle->lanes[i]->channel->expendable = 0;
}

static size_t rail_write(struct mrail_lane *lane, const struct iovec *iov, size_t count)
{
	size_t taken = mrail_ops_of(lane)->write(lane->channel, iov, count);

	lane->channel->expendable += taken;
	return taken;
}

/* Return whether the rail has taken all of the lane's own output. */
static bool flush_lane(struct mrail_lane *lane)
{
	struct iovec iov = { lane->out, lane->out_len };
	size_t taken;

	if (!lane->out_len || lane->blocked)
		return !lane->out_len;
	taken = rail_write(lane, &iov, 1);
	lane->out_len -= taken;
	memmove(lane->out, lane->out + taken, lane->out_len);
	lane->blocked = lane->out_len;
	return !lane->out_len;
}

static bool is_free(struct mrail_lane *lane)
{
	return !lane->blocked && flush_lane(lane);
}

/* Describe as much of @len bytes from @offset on as fits behind a head. Return the entries. */
static size_t slice(struct iovec *out, const struct iovec *iov, size_t count, size_t offset,
		    size_t len)
{
	size_t used = 0;

	for (size_t i = 0; i < count && len && used < WEFT_WRITE_IOV_MAX - 1; i++) {
		size_t skip = weft_min(offset, iov[i].iov_len);
		size_t part = weft_min(iov[i].iov_len - skip, len);

		if (part)
			out[used++] = (struct iovec){ (char *)iov[i].iov_base + skip, part };
		offset -= skip;
		len -= part;
	}
	return used;
}

static size_t lane_write(struct mrail_lane *lane, const struct iovec *iov, size_t count)
{
	struct mrail_bundle *bundle = lane->bundle;
	size_t taken;

	lane->channel->awaited = bundle->base.channel.awaited;
	lane->channel->has_long_inject = bundle->base.channel.has_long_inject;
	taken = rail_write(lane, iov, count);
	lane->channel->awaited = false;
	lane->channel->has_long_inject = false;
	lane->blocked = taken < weft_iov_len(iov, count);
	mrail_of_bundle(bundle)->sent[lane->rail] += taken;
	return taken;
}

/*
 * The data is in @parts from the second entry on. A segment of which nothing is taken was never
 * begun, and may go by another lane. Return how much of the data was taken.
 */
static size_t begin_segment(struct mrail_lane *lane, struct iovec *parts, size_t count)
{
	struct mrail_bundle *bundle = lane->bundle;
	struct mrail_segment head = { (uint32_t)weft_iov_len(parts + 1, count), bundle->position,
				      bundle->delivered };
	size_t taken;

	parts[0] = (struct iovec){ &head, sizeof(head) };
	taken = lane_write(lane, parts, count + 1);
	parts[0].iov_base = NULL;
	if (!taken)
		return 0;
	lane->out_len = sizeof(head) - weft_min(taken, sizeof(head));
	memcpy(lane->out, (char *)&head + sizeof(head) - lane->out_len, lane->out_len);
	taken -= sizeof(head) - lane->out_len;
	bundle->reported = bundle->delivered;
	bundle->position += head.len ? head.len + MRAIL_SEGMENT_COST : 0;
	bundle->unwritten = head.len - taken;
	bundle->writing = lane;
	return taken;
}

struct mrail_lane *mrail_lane_for(struct mrail_bundle *bundle, enum mrail_policy policy)
{
	size_t own_rail = mrail_of_bundle(bundle)->config.own_rail;

	if (policy == MRAIL_FIXED && mrail_has_rail(bundle, own_rail))
		return bundle->by_rail[own_rail];
	return bundle
		->lanes[(policy == MRAIL_FIXED ? own_rail : bundle->turn++) % bundle->lane_count];
}

static uint64_t backlog_of(const struct mrail_lane *lane)
{
	return lane->channel->taken - lane->channel->settled;
}

/*
 * With the backlogs kept level, each rail takes as much as it drains. Filling whichever has room
 * would let a slow one hoard data in its buffers.
 */
static struct mrail_lane *emptiest_lane(struct mrail_bundle *bundle)
{
	struct mrail_lane *best = mrail_lane_for(bundle, MRAIL_STRIPING);

	for (size_t i = 0; i < bundle->lane_count; i++) {
		struct mrail_lane *lane = bundle->lanes[i];

		if (2 * backlog_of(lane) + lane->blocked < 2 * backlog_of(best) + best->blocked)
			best = lane;
	}
	return best;
}

/* The bundle's count is settled up to a checkpoint once each lane's is. */
static void settle(struct mrail_bundle *bundle)
{
	for (int round = 0; round < 2 && bundle->base.channel.settled != bundle->base.channel.taken;
	     round++) {
		for (size_t i = 0; i < bundle->lane_count; i++)
			if (bundle->lanes[i]->channel->settled < bundle->lanes[i]->mark)
				return;
		bundle->base.channel.settled = bundle->checkpoint;
		bundle->checkpoint = bundle->base.channel.taken;
		for (size_t i = 0; i < bundle->lane_count; i++)
			bundle->lanes[i]->mark = bundle->lanes[i]->channel->taken;
	}
}

static bool has_room(const struct mrail_bundle *bundle)
{
	return bundle->position - bundle->peer_delivered <=
	       MRAIL_IN_FLIGHT_MAX - MRAIL_SEGMENT_MAX - MRAIL_SEGMENT_COST;
}

/* A rail may have kept room for the last frames, so a blocked lane is tried again. */
static void pass_on_closing(struct mrail_bundle *bundle)
{
	for (size_t i = 0; i < bundle->lane_count; i++) {
		struct mrail_lane *lane = bundle->lanes[i];

		lane->blocked &= lane->channel->closing;
		lane->channel->closing = true;
	}
}

size_t mrail_write(struct weft_channel *channel, const struct iovec *iov, size_t count)
{
	struct mrail_bundle *bundle = mrail_bundle_of(channel);
	enum mrail_policy policy =
		mrail_policy_for(&mrail_of(channel->link)->config, channel->message_len);
	struct mrail_lane *chosen = policy == MRAIL_STRIPING ? NULL :
							       mrail_lane_for(bundle, policy);
	size_t total = weft_iov_len(iov, count), done = 0;
	struct iovec parts[WEFT_WRITE_IOV_MAX];

	note_promises(bundle);
	if (channel->closing)
		pass_on_closing(bundle);
	/* A bundle that ends still finishes its segment, so that the lane can say why. */
	while (done < total && (bundle->base.state <= WEFT_CONN_OPEN || bundle->unwritten)) {
		bool resumes = bundle->unwritten;
		struct mrail_lane *lane = resumes ? bundle->writing :
					  chosen  ? chosen :
						    emptiest_lane(bundle);
		size_t used = slice(parts + 1, iov, count, done,
				    resumes ? bundle->unwritten : MRAIL_SEGMENT_MAX);
		size_t taken;

		if (!is_free(lane) || (!resumes && !has_room(bundle)))
			break;
		taken = resumes ? lane_write(lane, parts + 1, used) :
				  begin_segment(lane, parts, used);
		bundle->unwritten -= resumes ? taken : 0;
		done += taken;
	}
	bundle->blocked |= done < total;
	bundle->expendable += done;
	channel->taken += done;
	settle(bundle);
	return done;
}

static void queue_head(struct mrail_lane *lane, uint32_t len, uint32_t position)
{
	struct mrail_segment head = { len, position, lane->bundle->delivered };

	lane->out_len = sizeof(head);
	memcpy(lane->out, &head, sizeof(head));
}

void mrail_confirm(struct mrail_lane *lane)
{
	queue_head(lane, 0, lane->bundle->position);
}

void mrail_say_broken(struct mrail_bundle *bundle)
{
	for (size_t i = 0; i < MRAIL_RAILS_MAX; i++) {
		struct mrail_lane *lane = bundle->by_rail[i];

		if (!lane || !lane->greeted || lane->error || lane->has_said_broken ||
		    (bundle->unwritten && lane == bundle->writing) || !flush_lane(lane))
			continue;
		lane->has_said_broken = true;
		queue_head(lane, MRAIL_BROKEN, (uint32_t)bundle->failed_rail);
		flush_lane(lane);
	}
}

bool mrail_flushed(struct weft_channel *channel)
{
	struct mrail_bundle *bundle = mrail_bundle_of(channel);
	bool flushed = true;

	note_promises(bundle);
	for (size_t i = 0; i < bundle->lane_count && bundle->base.state <= WEFT_CONN_OPEN; i++)
		flushed &= mrail_ops_of(bundle->lanes[i])->flushed(bundle->lanes[i]->channel);
	return flushed;
}

void mrail_on_ready(struct weft_channel *channel)
{
	struct mrail_lane *lane = channel->owner;

	lane->blocked = false;
	if (lane->bundle)
		weft_conn_schedule(&lane->bundle->base);
}

static bool owes_report(const struct mrail_bundle *bundle)
{
	return bundle->delivered - bundle->reported >= MRAIL_IN_FLIGHT_MAX / 4;
}

static void end_delivery(struct mrail_bundle *bundle, uint32_t len)
{
	bundle->delivered += len + MRAIL_SEGMENT_COST;
	if (owes_report(bundle))
		weft_conn_schedule(&bundle->base);
}

/* Return whether the lane's first early segment was the next, and is now done with. */
static bool deliver_early(struct mrail_lane *lane)
{
	struct mrail_early *early = weft_container_of(lane->early.next, struct mrail_early, node);
	struct mrail_bundle *bundle = lane->bundle;
	bool whole;

	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): one that was freed has left the list. */
	if (weft_list_empty(&lane->early) || early->position != bundle->delivered ||
	    bundle->reading)
		return false;
	whole = early != lane->filling;
	weft_channel_feed(&bundle->base.channel, early->bytes, early->filled);
	if (whole) {
		end_delivery(bundle, early->len);
	} else {
		lane->filling = NULL;
		bundle->reading = true;
	}
	bundle->early_bytes -= early->len + MRAIL_SEGMENT_COST;
	weft_list_unlink(&early->node);
	free(early);
	return whole;
}

static void deliver_in_order(struct mrail_bundle *bundle)
{
	for (bool any = !bundle->hold; any;) {
		any = false;
		for (size_t i = 0; i < bundle->lane_count; i++)
			while (deliver_early(bundle->lanes[i]))
				any = true;
	}
}

/* The peer has lost its lane on @rail. A reset of another lane here may only follow from that. */
static void on_broken(struct mrail_bundle *bundle, size_t rail)
{
	weft_conn_fail(&bundle->base, FI_ECONNRESET, NULL);
	bundle->is_broken = true;
	if (rail < mrail_of_bundle(bundle)->rail_count && bundle->base.error == FI_ECONNRESET)
		bundle->failed_rail = rail;
	weft_conn_schedule(&bundle->base);
}

static void begin_input(struct mrail_lane *lane)
{
	struct mrail_segment head = lane->in.segment;
	struct mrail_bundle *bundle = lane->bundle;
	uint32_t lead = head.position - bundle->delivered;

	if (head.delivered - bundle->peer_delivered <= bundle->position - bundle->peer_delivered) {
		bundle->peer_delivered = head.delivered;
		if (bundle->blocked)
			weft_conn_schedule(&bundle->base);
	}
	if (head.len == MRAIL_BROKEN)
		on_broken(bundle, head.position);
	if (!head.len || head.len == MRAIL_BROKEN)
		return;
	if (head.len > MRAIL_SEGMENT_MAX || lead > MRAIL_IN_FLIGHT_MAX ||
	    (!lead && bundle->reading) || bundle->early_bytes > MRAIL_IN_FLIGHT_MAX) {
		weft_conn_fail(&bundle->base, lane->error = EPROTO,
			       "it sent a segment out of its place");
		return;
	}
	lane->left = head.len;
	if (!lead && !bundle->hold) {
		bundle->reading = true;
	} else if ((lane->filling = malloc(sizeof(*lane->filling) + head.len))) {
		*lane->filling = (struct mrail_early){ .position = head.position, .len = head.len };
		bundle->early_bytes += head.len + MRAIL_SEGMENT_COST;
		weft_list_append(&lane->early, &lane->filling->node);
	} else {
		weft_conn_fail(&bundle->base, lane->error = FI_ENOMEM, NULL);
	}
}

static size_t take_data(struct mrail_lane *lane, const uint8_t *bytes, size_t len)
{
	struct mrail_bundle *bundle = lane->bundle;
	struct mrail_early *early = lane->filling;

	len = weft_min(len, lane->left);
	lane->left -= len;
	if (early) {
		memcpy(early->bytes + early->filled, bytes, len);
		early->filled += (uint32_t)len;
		lane->filling = lane->left ? early : NULL;
		return len;
	}
	weft_channel_feed(&bundle->base.channel, bytes, len);
	if (!lane->left) {
		bundle->reading = false;
		end_delivery(bundle, lane->in.segment.len);
		deliver_in_order(bundle);
	}
	return len;
}

static size_t take_head(struct mrail_lane *lane, const uint8_t *bytes, size_t len)
{
	size_t wanted = lane->greeted ? sizeof(lane->in.segment) : sizeof(lane->in.greeting);
	bool is_foreign;

	len = weft_min(len, wanted - lane->in_len);
	memcpy((char *)&lane->in + lane->in_len, bytes, len);
	lane->in_len += len;
	is_foreign = !lane->greeted && lane->in_len >= offsetof(struct mrail_greeting, id) &&
		     (lane->in.greeting.magic != MRAIL_MAGIC ||
		      lane->in.greeting.version != MRAIL_VERSION);
	if (lane->in_len < wanted && !is_foreign)
		return len;
	lane->in_len = 0;
	if (lane->greeted)
		begin_input(lane);
	lane->greeted = true;
	return len;
}

size_t mrail_take_input(struct mrail_lane *lane, const uint8_t *bytes, size_t len)
{
	return lane->left ? take_data(lane, bytes, len) : take_head(lane, bytes, len);
}

/* Send an empty segment, if there has been no other to say how far we have read. */
static void report(struct mrail_bundle *bundle)
{
	struct mrail_lane *writing = bundle->writing;
	size_t unwritten = bundle->unwritten;
	struct iovec parts[1];

	for (size_t i = 0; i <= bundle->lane_count && owes_report(bundle); i++) {
		struct mrail_lane *lane = i ? bundle->lanes[i - 1] :
					      mrail_lane_for(bundle, MRAIL_FIXED);

		if (!(unwritten && lane == writing) && is_free(lane))
			begin_segment(lane, parts, 0);
	}
	bundle->writing = writing;
	bundle->unwritten = unwritten;
}

void mrail_serve_stream(struct mrail_bundle *bundle)
{
	uint64_t settled = bundle->base.channel.settled;

	note_promises(bundle);
	for (size_t i = 0; i < MRAIL_RAILS_MAX; i++)
		if (bundle->by_rail[i])
			flush_lane(bundle->by_rail[i]);
	deliver_in_order(bundle);
	if (bundle->base.state == WEFT_CONN_OPEN)
		report(bundle);
	settle(bundle);
	if (bundle->blocked || settled != bundle->base.channel.settled) {
		bundle->blocked = false;
		weft_channel_ready(&bundle->base.channel);
	}
}
