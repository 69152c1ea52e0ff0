/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Long data. Memory is exposed on every rail, and a copy is cut into chunks. Each goes to the rail
 * that should finish it first, by how fast each has drained so far.
 */
#include <float.h>
#include <stdlib.h>

#include "prov/mrail/mrail.h"

#define CHUNK_MIN ((size_t)32 << 10)
#define CHUNK_MAX ((size_t)512 << 10)
#define CHUNKS_PER_RAIL 2  /* A copy is cut into so many, if their size allows. */
#define CHUNKS_UNDER_WAY 4 /* On one rail. */
#define TIMED_MIN 64
#define FIRST_TIMINGS 3 /* A lane starts with the best of so many. */

struct exposed {
	void *handles[MRAIL_RAILS_MAX];
};

struct job {
	struct weft_list node;
	struct weft_copy *copy;
	struct mrail_lane *lane; /* NULL if it is striped. */
	size_t begun, chunks;
	int err;
};

struct chunk {
	struct weft_list node;
	struct job *job;
	uint64_t begun_at;
	size_t backlog; /* The bytes that its lane had to copy at that time, with its own. */
	struct weft_copy copy;
	struct iovec iov[WEFT_IOV_MAX];
};

void mrail_conceal(struct weft_link *link, void *handle)
{
	struct weft_link **rails = mrail_of(link)->rails;
	struct exposed *exposed = handle;

	for (size_t i = 0; i < MRAIL_RAILS_MAX; i++)
		if (exposed->handles[i])
			rails[i]->ops->memory->conceal(rails[i], exposed->handles[i]);
	free(exposed);
}

/*
 * The remote key is the rails' keys, end to end, with zeros for a rail that has no lane. The rails
 * are alike, and so are the lengths.
 */
int mrail_expose(struct weft_channel *channel, struct weft_exposure *exposure)
{
	struct mrail_bundle *bundle = mrail_bundle_of(channel);
	size_t rail_count = mrail_of(channel->link)->rail_count;
	struct weft_exposure part = *exposure;
	uint8_t rkey[WEFT_RKEY_MAX];
	struct exposed *exposed;
	int len = 0;

	if (bundle->base.state != WEFT_CONN_OPEN)
		return -FI_EOPNOTSUPP;
	exposed = calloc(1, sizeof(*exposed));
	if (!exposed)
		return -FI_ENOMEM;
	part.rkey = rkey;
	part.rkey_max = weft_min(exposure->rkey_max, sizeof(rkey)) / rail_count;
	memset(exposure->rkey, 0, part.rkey_max * rail_count);
	for (size_t i = 0; i < bundle->lane_count; i++) {
		struct mrail_lane *lane = bundle->lanes[i];

		part.handle = NULL;
		len = mrail_ops_of(lane)->memory->expose(lane->channel, &part);
		exposed->handles[lane->rail] = part.handle;
		if (len < 0) {
			mrail_conceal(channel->link, exposed);
			return len;
		}
		memcpy((char *)exposure->rkey + lane->rail * (size_t)len, rkey, (size_t)len);
	}
	exposure->handle = exposed;
	return len * (int)rail_count;
}

static size_t rkey_len_of(const struct weft_copy *copy, const struct mrail_lane *lane)
{
	return copy->rkey_len / mrail_of_lane(lane)->rail_count;
}

static const void *rkey_of(const struct weft_copy *copy, const struct mrail_lane *lane)
{
	return (const char *)copy->rkey + lane->rail * rkey_len_of(copy, lane);
}

/* A lane may have joined since the peer exposed the memory, but the first was there by then. */
static bool can_carry(const struct mrail_lane *lane, const struct weft_copy *copy)
{
	return lane == lane->bundle->lanes[0] ||
	       !weft_is_zero(rkey_of(copy, lane), rkey_len_of(copy, lane));
}

/* A rail that is passed over comes to seem faster, so that it is measured again one day. */
static struct mrail_lane *fastest_lane(struct mrail_bundle *bundle, const struct weft_copy *copy,
				       size_t len)
{
	struct mrail_lane *best = bundle->lanes[0];
	double least = DBL_MAX;

	for (size_t i = 0; i < bundle->lane_count; i++) {
		struct mrail_lane *lane = bundle->lanes[i];
		/* Among lanes that have no timing yet, the shortest backlog wins. */
		double time = (double)(lane->chunk_bytes + len) * (lane->cost + DBL_EPSILON);

		if (!can_carry(lane, copy))
			continue;
		if (!lane->chunks && lane->timings < FIRST_TIMINGS)
			return lane;
		if (!lane->chunks)
			lane->cost -= lane->cost / 64;
		if (time < least) {
			least = time;
			best = lane;
		}
	}
	return best;
}

/* Return whether a chunk was begun. */
static bool begin_chunk(struct mrail_bundle *bundle, struct job *job)
{
	const struct weft_copy *whole = job->copy;
	size_t share = whole->len / CHUNKS_PER_RAIL / bundle->lane_count + 1;
	size_t len =
		weft_min(whole->len - job->begun, weft_min(weft_max(share, CHUNK_MIN), CHUNK_MAX));
	struct mrail_lane *lane = job->lane ? job->lane : fastest_lane(bundle, whole, len);
	struct chunk *chunk;

	len = job->lane ? whole->len : len;
	if (!job->lane && whole->len <= CHUNK_MIN * bundle->lane_count)
		len = weft_min(whole->len - job->begun, whole->len / bundle->lane_count + 1);
	if (lane->chunks >= CHUNKS_UNDER_WAY)
		return false;
	chunk = malloc(sizeof(*chunk));
	if (!chunk) {
		job->err = -FI_ENOMEM;
		return false;
	}
	chunk->job = job;
	chunk->begun_at = weft_now();
	chunk->copy = (struct weft_copy){
		.iov = chunk->iov,
		.iov_count =
			weft_iov_slice(chunk->iov, whole->iov, whole->iov_count, job->begun, len),
		.outward = whole->outward,
		.offset = whole->offset + job->begun,
		.len = len,
		.rkey = rkey_of(whole, lane),
		.rkey_len = rkey_len_of(whole, lane),
	};
	job->err = mrail_ops_of(lane)->memory->copy(lane->channel, &chunk->copy);
	if (job->err) {
		free(chunk);
		return false;
	}
	lane->chunks++;
	lane->chunk_bytes += len;
	chunk->backlog = lane->chunk_bytes;
	job->chunks++;
	job->begun += len;
	weft_list_append(&bundle->chunks, &chunk->node);
	return true;
}

static void begin_chunks(struct mrail_bundle *bundle, struct job *job)
{
	while (!job->err && job->begun < job->copy->len && begin_chunk(bundle, job))
		;
}

int mrail_copy(struct weft_channel *channel, struct weft_copy *copy)
{
	enum mrail_policy policy = mrail_policy_for(&mrail_of(channel->link)->config, copy->len);
	struct mrail_bundle *bundle = mrail_bundle_of(channel);
	bool is_first = weft_list_empty(&bundle->jobs);
	struct job *job;

	if (bundle->base.state != WEFT_CONN_OPEN)
		return -FI_EOPNOTSUPP;
	job = calloc(1, sizeof(*job));
	if (!job)
		return -FI_ENOMEM;
	job->copy = copy;
	job->lane = policy == MRAIL_STRIPING ? NULL : mrail_lane_for(bundle, policy);
	if (job->lane && !can_carry(job->lane, copy))
		job->lane = bundle->lanes[0];
	weft_list_append(&bundle->jobs, &job->node);
	if (is_first)
		begin_chunks(bundle, job);
	if (!job->chunks)
		weft_conn_schedule(&bundle->base);
	return 0;
}

/*
 * A chunk is timed from its own start, since several may end in one poll. A peer that was busy for
 * a while says little of the rail, so no one timing counts for much.
 */
static void add_timing(struct mrail_lane *lane, const struct chunk *chunk)
{
	double cost = (double)(weft_now() - chunk->begun_at + 1) / (double)chunk->backlog;

	if (lane->timings == FIRST_TIMINGS)
		lane->cost = (7 * lane->cost + (cost < 8 * lane->cost ? cost : 8 * lane->cost)) / 8;
	else if (!lane->timings++ || cost < lane->cost)
		lane->cost = cost;
}

void mrail_on_copied(struct weft_channel *channel, struct weft_copy *copy, int err)
{
	struct chunk *chunk = weft_container_of(copy, struct chunk, copy);
	struct mrail_lane *lane = channel->owner;

	if (copy->len >= TIMED_MIN)
		add_timing(lane, chunk);
	lane->chunks--;
	lane->chunk_bytes -= copy->len;
	if (err)
		chunk->job->err = err;
	else
		mrail_of_bundle(lane->bundle)->copied[lane->rail] += copy->len;
	chunk->job->chunks--;
	weft_list_unlink(&chunk->node);
	free(chunk);
	weft_conn_schedule(&lane->bundle->base);
}

/* A job ends only when none of its chunks is under way, and well only if all of them did. */
void mrail_serve_copies(struct mrail_bundle *bundle)
{
	bool has_room = true;

	weft_list_for_each(node, &bundle->jobs) {
		struct job *job = weft_container_of(node, struct job, node);
		bool all_begun;

		if (has_room)
			begin_chunks(bundle, job);
		all_begun = job->err || job->begun == job->copy->len;
		has_room &= all_begun;
		if (job->chunks || !all_begun)
			continue;
		weft_list_unlink(node);
		weft_channel_copied(&bundle->base.channel, job->copy, job->err);
		free(job);
	}
}

void mrail_free_copies(struct mrail_bundle *bundle)
{
	weft_list_for_each(node, &bundle->chunks)
		free(weft_container_of(node, struct chunk, node));
	weft_list_for_each(node, &bundle->jobs)
		free(weft_container_of(node, struct job, node));
}
