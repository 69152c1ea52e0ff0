/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Lending rings to the peers that we send most to. The move to a ring is a record in the queue, and
 * the move back is a slot in the ring, so the receiver follows in order. A recalled ring is used
 * again only once its receiver has unmapped it, or has left.
 */
#include <sys/mman.h>

#include "prov/shm/ring.h"

/*
 * Heat counts a connection's records. With few peers a ring comes at once. With many it must be
 * earned, or one all-to-all would take the memory of all rings, for little gain.
 */
#define HEAT_PER_PEER 4
#define HEAT_MIN 8
#define HEAT_MAX 256
#define FEW_PEERS 8
#define IDLE_AFTER (10 * WEFT_MSEC)

static struct shm_ring *ring_of(const struct shm_segment *segment, const struct shm_loan *loan)
{
	return shm_segment_at(segment, loan->extent * SHM_EXTENT);
}

void shm_end_loan(struct shm_conn *conn)
{
	size_t growth = conn->bulk_span - SHM_FIRST_BULK_SPAN;

	if (!conn->loan)
		return;
	if (growth)
		madvise(ring_of(conn->segment, conn->loan), SHM_RING_EXTENTS * SHM_EXTENT,
			MADV_REMOVE);
	conn->segment->bulk_growth -= growth;
	conn->loan->conn = NULL;
	conn->loan = NULL;
}

/* Rings that have been used come first, so that fewer pages are touched. */
static struct shm_loan *find_free(struct shm_segment *segment)
{
	/* Under a low ulimit -f, the pool keeps its share of the segment. */
	size_t count = SHM_RINGS * segment->extents / SHM_EXTENTS_MAX;

	for (struct shm_loan *loan = segment->loans; loan < segment->loans + count; loan++) {
		struct shm_conn *conn = loan->conn;

		if (conn && shm_load(&conn->peer_pair->rings_returned) == conn->rings_lent &&
		    !conn->tx)
			shm_end_loan(conn);
		if (!loan->conn)
			return loan;
	}
	return NULL;
}

/* Ask for one ring back that has carried nothing since an earlier look. Return whether any had. */
static bool recall_idle(struct shm_segment *segment)
{
	uint64_t now = weft_now();

	for (struct shm_loan *loan = segment->loans; loan < segment->loans + SHM_RINGS; loan++) {
		struct shm_conn *conn = loan->conn;

		if (!conn || !conn->tx)
			continue;
		if (loan->position_seen != conn->tx_position) {
			loan->position_seen = conn->tx_position;
			loan->seen_at = now;
		} else if (now - loan->seen_at >= IDLE_AFTER && weft_list_empty(&conn->blocked) &&
			   !conn->help.jobs && shm_has_slot(conn)) {
			shm_publish_slot(conn, conn->tx_slot, SHM_TO_QUEUE, 0);
			shm_stop_writing_ring(conn);
			shm_of(conn->channel.link)->rings_recalled++;
			return true;
		}
	}
	return false;
}

/* Make the ring as new, on the peer's NUMA node. Return NULL if the segment has no room. */
static struct shm_ring *prepare(struct shm_conn *conn, struct shm_loan *loan)
{
	bool is_far = conn->peer_node != shm_place_node(shm_of(conn->channel.link)->place);
	bool is_new = !loan->extent, moves = is_new || loan->numa_node != conn->peer_node;
	struct shm_ring *ring;

	if (is_new && !(loan->extent = shm_take_extents(&conn->channel.link->log, conn->segment,
							SHM_RING_EXTENTS)))
		return NULL;
	ring = ring_of(conn->segment, loan);
	if (moves && !is_new)
		madvise(ring, SHM_RING_EXTENTS * SHM_EXTENT, MADV_REMOVE);
	if (moves && (is_far || loan->is_bound)) {
		shm_place_memory(ring, SHM_RING_EXTENTS * SHM_EXTENT, conn->peer_node);
		loan->is_bound = true;
	}
	if (!is_new)
		memset(ring, 0, offsetof(struct shm_ring, bulk));
	loan->numa_node = conn->peer_node;
	return ring;
}

static bool lend(struct shm_conn *conn, struct shm_loan *loan)
{
	struct shm_record *record;
	struct shm_ring *ring;

	shm_locate_peer(conn);
	ring = prepare(conn, loan);
	record = ring ? shm_queue_start(conn, SHM_TO_RING, 0) : NULL;
	if (!record)
		return false;
	record->control = loan->extent;
	shm_queue_publish(conn);
	loan->conn = conn;
	loan->position_seen = 0;
	conn->loan = loan;
	conn->rings_lent++;
	conn->tx = ring;
	conn->tx_position = conn->tx_limit = SHM_FIRST_POSITION;
	conn->tx_slot = shm_slot_at(ring, SHM_FIRST_POSITION);
	shm_bulk_start(conn);
	shm_of(conn->channel.link)->rings_lent++;
	return true;
}

void shm_heat_for_long_message(struct shm_conn *conn)
{
	conn->heat += conn->tx ? 0 : HEAT_MIN;
}

bool shm_lend_if_due(struct shm_conn *conn, bool queue_has_room)
{
	size_t peers = shm_of(conn->channel.link)->conn_count;
	uint32_t enough = (uint32_t)weft_max(weft_min(HEAT_PER_PEER * peers, HEAT_MAX), HEAT_MIN);
	bool is_cramped = !queue_has_room && (peers <= FEW_PEERS || shm_queue_is_full(conn));
	struct shm_loan *loan;

	conn->heat += queue_has_room;
	if ((conn->heat < enough && !is_cramped) || !conn->setup.is_confirmed)
		return false;
	conn->heat = 0;
	loan = find_free(conn->segment);
	if (conn->loan) /* The peer has yet to return its last ring. */
		return false;
	if (loan)
		return lend(conn, loan);
	if (recall_idle(conn->segment))
		conn->heat = enough / 2;
	return false;
}
