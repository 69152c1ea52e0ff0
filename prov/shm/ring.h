/* SPDX-License-Identifier: BSD-2-Clause */
/* A ring's slots, as each end steps through them. */
#ifndef WEFT_SHM_RING_H
#define WEFT_SHM_RING_H

#include "prov/shm/shm.h"

#define SHM_WRITE_AHEAD 4
#define SHM_LAST_SLOTS 8 /* Kept for a goodbye, so that a full ring holds up no close. */

/* What the receiver publishes is read only when the last reading has been used up. */
static inline uint32_t shm_slot_limit(const struct shm_conn *conn)
{
	uint32_t limit = SHM_FIRST_POSITION + SHM_SLOTS + shm_load(&conn->tx->slots_taken) -
			 (conn->channel.closing ? 0 : SHM_LAST_SLOTS);

	return limit - conn->tx_position <= SHM_SLOTS ? limit : conn->tx_limit;
}

/* With the receiver gone, a send waits until the connection's end is noticed, and fails then. */
static WEFT_INLINE bool shm_knows_of_slot(const struct shm_conn *conn)
{
	return conn->tx_position != conn->tx_limit && shm_load(&conn->tx->notify_mode) != SHM_GONE;
}

static inline bool shm_has_slot(struct shm_conn *conn)
{
	if (conn->tx_position == conn->tx_limit)
		conn->tx_limit = shm_slot_limit(conn);
	return shm_knows_of_slot(conn);
}

/* There is no fence between the two steps: see shm_tick() for why a stale reading is safe. */
static WEFT_INLINE void shm_publish_slot(struct shm_conn *conn, struct shm_slot *slot,
					 enum shm_kind kind, size_t len)
{
	uint32_t position = conn->tx_position;
	struct shm_ring *ring = conn->tx;

	shm_store(&slot->stamp, shm_stamp(position, kind, len));
	conn->tx_position = ++position;
	conn->tx_slot = shm_slot_at(ring, position);
	if (conn->in_burst)
		shm_prefetch_to_write(shm_slot_at(ring, position + SHM_WRITE_AHEAD));
	conn->in_burst = true;
	if (weft_unlikely(shm_load(&ring->notify_mode) != SHM_HOT))
		shm_notify(conn);
}

/* Write our ring no more. */
static inline void shm_stop_writing_ring(struct shm_conn *conn)
{
	conn->tx = NULL;
	conn->tx_limit = conn->tx_position;
	conn->in_burst = false;
	conn->help.jobs = 0;
}

static WEFT_INLINE bool shm_ring_has_input(const struct shm_conn *conn)
{
	return shm_stamp_is_at(shm_load(&conn->rx_slot->stamp), conn->rx_position);
}

#endif
