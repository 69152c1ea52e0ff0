/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sending to a peer that has no ring. A record goes into the pool, and its place into the queue of
 * the pair block. All peers share one budget of the pool, and that keeps an endpoint's memory from
 * growing with their number. The more of the budget is in use, the less one peer may hold.
 *
 * Peers that have stopped reading could keep the whole budget. So a peer that holds nothing may go
 * past it, with one record, unless the peers that do read will soon make room.
 */
#include "prov/shm/shm.h"

#define BUDGET (SHM_EXTENT_UNITS * 7 / 8) /* Short records may use the rest of an extent too. */
#define SHORT_UNITS 2
#define LAST_RECORDS 4 /* Kept for the move to a ring, and for a goodbye. */
#define STOPPED_AFTER (10 * WEFT_MSEC)
#define UNITS_BITS 10 /* Of an entry in shm_queue's records. The rest is the place. */

static uint32_t units_for(size_t len)
{
	return (uint32_t)((sizeof(struct shm_record) + len + SHM_UNIT - 1) / SHM_UNIT);
}

static void free_up_to(struct shm_conn *conn, uint32_t end)
{
	struct shm_segment *segment = conn->segment;
	struct shm_queue *queue = &conn->queue;

	for (; queue->freed != end; queue->freed++) {
		uint32_t entry = queue->records[queue->freed % SHM_QUEUE];
		uint32_t units = entry % (1U << UNITS_BITS);

		shm_pool_mark(segment, entry >> UNITS_BITS, units, false);
		queue->held -= units;
		queue->unread_since = 0;
		segment->held -= units;
		segment->held_fresh -= (uint32_t)weft_min(units, segment->held_fresh);
	}
	if (!queue->held)
		weft_list_remove(&queue->holding);
}

/* Free what the peer has read. */
static void reclaim(struct shm_conn *conn)
{
	const struct shm_queue *queue = &conn->queue;
	uint32_t taken = conn->peer_pair ? shm_load(&conn->peer_pair->taken) : queue->freed;

	if (taken - queue->freed <= queue->written - queue->freed)
		free_up_to(conn, taken);
}

/* Do so for all peers, and find out which have stopped. */
static WEFT_NOINLINE void sweep(struct shm *shm, struct shm_segment *segment)
{
	uint64_t now = weft_now();
	uint32_t fresh = 0;

	weft_list_for_each(node, &segment->holders) {
		struct shm_conn *conn = weft_container_of(node, struct shm_conn, queue.holding);

		reclaim(conn);
		if (conn->queue.held && !conn->queue.unread_since)
			conn->queue.unread_since = now;
		if (now - conn->queue.unread_since < STOPPED_AFTER)
			fresh += conn->queue.held;
	}
	segment->held_fresh = fresh;
	segment->was_swept = true;
	shm->has_deferred = true;
}

bool shm_queue_is_full(const struct shm_conn *conn)
{
	return conn->queue.written - conn->queue.freed >=
	       SHM_QUEUE - (conn->channel.closing ? 0 : LAST_RECORDS);
}

static bool is_within_budget(const struct shm_conn *conn, uint32_t units)
{
	const struct shm_segment *segment = conn->segment;
	uint32_t held = conn->queue.held;
	uint32_t spare = BUDGET - (uint32_t)weft_min(segment->held, BUDGET);

	if (!conn->setup.is_confirmed) /* Only the few frames of a handshake go now. */
		return true;
	if (units <= SHORT_UNITS)
		return !held || conn->channel.closing || segment->held + units <= SHM_EXTENT_UNITS;
	if (held)
		return 2 * (held + units) <= spare;
	return units <= spare || (segment->was_swept && segment->held_fresh < BUDGET / 2);
}

bool shm_queue_has_room(struct shm_conn *conn, size_t len)
{
	uint32_t units = units_for(len);

	if (conn->queue.held)
		reclaim(conn);
	if (shm_queue_is_full(conn))
		return false;
	if (conn->segment->held + units > BUDGET / 2 && !conn->segment->was_swept)
		sweep(shm_of(conn->channel.link), conn->segment);
	return is_within_budget(conn, units) && shm_pool_find(conn, units) != SHM_NO_ROOM;
}

struct shm_record *shm_queue_start(struct shm_conn *conn, enum shm_kind kind, size_t len)
{
	uint32_t units = units_for(len), place = shm_pool_find(conn, units);
	struct shm_segment *segment = conn->segment;
	struct shm_queue *queue = &conn->queue;
	struct shm_record *record;

	if (place == SHM_NO_ROOM || queue->written - queue->freed == SHM_QUEUE)
		return NULL;
	shm_pool_mark(segment, place, units, true);
	weft_list_add_once(&segment->holders, &queue->holding);
	queue->held += units;
	segment->held += units;
	segment->held_fresh += units;
	queue->records[queue->written % SHM_QUEUE] = place << UNITS_BITS | units;
	shm_store(&conn->pair->records[queue->written % SHM_QUEUE], place);
	record = shm_segment_at(segment, (size_t)place * SHM_UNIT);
	shm_store(&record->kind, kind);
	shm_store(&record->len, (uint32_t)len);
	return record;
}

void shm_queue_publish(struct shm_conn *conn)
{
	shm_of(conn->channel.link)->records_sent++;
	shm_store(&conn->pair->written, ++conn->queue.written);
	shm_notify(conn);
}

void shm_queue_forget(struct shm_conn *conn)
{
	free_up_to(conn, conn->queue.written);
}
