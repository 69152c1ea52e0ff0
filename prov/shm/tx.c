/* SPDX-License-Identifier: BSD-2-Clause */
/* Writing a ring. */
#include "prov/shm/shm.h"

/* The receiver copies one piece out while the sender copies the next one in. */
#define PIECES 2
#define PIECE_MIN 2048
#define PIECE_MAX 16384
#define WRITE_AHEAD 4
#define LAPS_TO_WIDEN 16
#define WIDENED_MAX 4
#define LAST_SLOTS 8 /* Kept for a goodbye, so that a full ring holds up no close. */
#define NO_ROOM UINT32_MAX

void shm_wake(struct shm_conn *conn)
{
	uint32_t sleep;

	if (!shm_peer_may_sleep(conn))
		return;
	/* Pairs with the fence in shm_arm(): the peer sees our store, or we see it sleep. */
	atomic_thread_fence(memory_order_seq_cst);
	sleep = shm_load(&conn->peer_doorbell->asleep);
	if (!sleep || sleep == conn->woken_from)
		return;
	/* If the socket is full, the peer has wake-ups enough. */
	if (send(conn->watch.fd, "", 1, MSG_NOSIGNAL) > 0)
		conn->woken_from = sleep;
}

WEFT_NOINLINE void shm_notify(struct shm_conn *conn)
{
	if (!conn->peer_doorbell)
		return;
	if (shm_load(&conn->tx->notify_mode) != SHM_HOT_MAY_SLEEP) {
		shm_store(&conn->peer_doorbell->from.bytes[conn->peer.doorbell_index], 1);
		shm_store(&conn->peer_doorbell->rung, 1);
	}
	shm_wake(conn);
}

/* What the receiver publishes is read only when the last reading has been used up. */
static uint32_t slot_limit(const struct shm_conn *conn)
{
	uint32_t limit = SHM_FIRST_POSITION + SHM_SLOTS - (conn->channel.closing ? 0 : LAST_SLOTS);

	if (!conn->tx) /* An initiator has yet to pass its memory. */
		return conn->tx_limit;
	limit += shm_load(&conn->tx->slots_taken);
	return limit - conn->tx_position <= SHM_SLOTS ? limit : conn->tx_limit;
}

static uint32_t bulk_tail(const struct shm_conn *conn)
{
	uint32_t tail = shm_load(&conn->tx->bulk_taken);

	return tail <= conn->bulk_span ? tail : conn->bulk_tail;
}

bool shm_room_has_grown(const struct shm_conn *conn)
{
	if (shm_load(&conn->tx->notify_mode) == SHM_GONE)
		return false;
	if (conn->tx_position == conn->tx_limit)
		return slot_limit(conn) != conn->tx_limit;
	return bulk_tail(conn) != conn->bulk_tail;
}

static WEFT_COLD bool block(struct shm_conn *conn)
{
	struct shm *shm = shm_of(conn->channel.link);

	weft_list_add_once(&shm->blocked, &conn->blocked);
	shm->has_deferred = true;
	return false;
}

static WEFT_INLINE bool has_slot(struct shm_conn *conn)
{
	if (weft_unlikely(conn->tx_position == conn->tx_limit))
		conn->tx_limit = slot_limit(conn);
	/* With the receiver gone, the send waits for the socket to say so, and fails then. */
	return conn->tx_position != conn->tx_limit && shm_load(&conn->tx->notify_mode) != SHM_GONE;
}

/* The head never catches up with the tail, so that equal means empty. */
static uint32_t place_in_bulk(const struct shm_conn *conn, uint32_t len)
{
	uint32_t head = conn->bulk_head, tail = conn->bulk_tail;

	if (head < tail)
		return head + len < tail ? head : NO_ROOM;
	if (head + len <= conn->bulk_span)
		return head;
	return len < tail && !conn->bulk_was_tight ? 0 : NO_ROOM;
}

/*
 * Long payloads go faster round a circle so wide that its lines have left the reader's nearest
 * caches. That takes memory, so only the first few connections to carry many of them get it.
 */
static WEFT_COLD void count_lap(struct shm_conn *conn)
{
	struct shm *shm = shm_of(conn->channel.link);

	if (++conn->bulk_laps < LAPS_TO_WIDEN || shm->widened == WIDENED_MAX)
		return;
	shm->widened++;
	conn->was_widened = true;
	conn->bulk_span = SHM_BULK_SIZE;
}

static uint32_t find_bulk(struct shm_conn *conn, uint32_t len)
{
	uint32_t offset = place_in_bulk(conn, len);

	if (offset == NO_ROOM) {
		conn->bulk_tail = bulk_tail(conn);
		offset = place_in_bulk(conn, len);
	}
	if (offset == NO_ROOM && conn->bulk_span < SHM_BULK_SIZE) {
		/* A circle whose contents wrap is tight, and wraps no more until it grows. */
		conn->bulk_was_tight = conn->bulk_head < conn->bulk_tail;
		conn->bulk_span *= conn->bulk_was_tight ? 1 : 2;
		offset = place_in_bulk(conn, len);
	}
	return offset;
}

/*
 * Take whole cache lines for @size bytes, and return their offset or NO_ROOM. The circle runs down
 * from the area's end, so that a reader's prefetcher runs into lines that are done with.
 */
static uint32_t take_bulk(struct shm_conn *conn, size_t size)
{
	uint32_t len = shm_whole_lines((uint32_t)size), offset = find_bulk(conn, len);

	if (offset == NO_ROOM)
		return NO_ROOM;
	if (!offset && len >= SHM_NON_TEMPORAL_MIN && conn->bulk_span < SHM_BULK_SIZE &&
	    !conn->for_stores.method)
		count_lap(conn);
	conn->bulk_head = offset + len;
	return SHM_BULK_SIZE - conn->bulk_head;
}

/* There is no fence between the two steps: see shm_tick() for why a stale reading is safe. */
static WEFT_INLINE void publish(struct shm_conn *conn, struct shm_slot *slot,
				enum shm_slot_kind kind, size_t len)
{
	shm_store(&slot->stamp, shm_stamp(conn->tx_position++, kind, len));
	conn->tx_slot = shm_slot_at(conn->tx, conn->tx_position);
	if (conn->in_burst)
		shm_prefetch_to_write(shm_slot_at(conn->tx, conn->tx_position + WRITE_AHEAD));
	conn->in_burst = true;
	if (weft_unlikely(shm_load(&conn->tx->notify_mode) != SHM_HOT))
		shm_notify(conn);
}

static WEFT_INLINE struct shm_slot *fill_head(struct shm_conn *conn, uint32_t control,
					      uint64_t word0, uint64_t word1)
{
	struct shm_slot *slot = conn->tx_slot;

	slot->control = control;
	slot->word0 = word0;
	slot->word1 = word1;
	return slot;
}

static void publish_bulk(struct shm_conn *conn, struct shm_slot *slot, enum shm_slot_kind kind,
			 size_t offset, size_t len)
{
	shm_store(&slot->bulk.offset, (uint32_t)offset);
	shm_store(&slot->bulk.len, (uint32_t)len);
	publish(conn, slot, kind, 0);
}

static WEFT_NOINLINE bool send_in_bulk(struct shm_conn *conn, uint32_t control, uint64_t word0,
				       uint64_t word1, const void *payload, size_t len)
{
	uint32_t offset = take_bulk(conn, len);

	if (offset == NO_ROOM)
		return block(conn);
	if (len < SHM_NON_TEMPORAL_MIN)
		memcpy(conn->tx->bulk + offset, payload, len);
	else
		shm_copy_in(&conn->for_stores, conn->tx->bulk + offset,
			    &(struct iovec){ (void *)payload, len }, 1, 0, len);
	publish_bulk(conn, fill_head(conn, control, word0, word1), SHM_BULK_FRAME, offset, len);
	/* The next is likely as long, and nobody polls its lines. */
	for (size_t at = 0; len <= SHM_BRIEF && offset > SHM_BRIEF && at < len; at += SHM_LINE)
		shm_prefetch_to_write(conn->tx->bulk + offset - SHM_LINE - at);
	return true;
}

bool shm_send(struct weft_channel *channel, uint32_t control, uint64_t word0, uint64_t word1,
	      const void *payload, size_t len)
{
	struct shm_conn *conn = shm_conn_of(channel);
	struct shm_slot *slot;

	if (!has_slot(conn))
		return block(conn);
	if (len > SHM_INLINE)
		return send_in_bulk(conn, control, word0, word1, payload, len);
	slot = fill_head(conn, control, word0, word1);
	weft_copy(slot->payload, payload, len);
	publish(conn, slot, SHM_FRAME, len);
	return true;
}

size_t shm_write(struct weft_channel *channel, const struct iovec *iov, size_t count)
{
	struct shm_conn *conn = shm_conn_of(channel);
	size_t total = weft_iov_len(iov, count), done = 0;
	/* A short first entry is a header. Put it at the end of a line, to align what follows. */
	size_t header = iov[0].iov_len < SHM_LINE ? iov[0].iov_len : 0;
	size_t share = (total - header + PIECES - 1) / PIECES;
	size_t piece = shm_whole_lines((uint32_t)weft_max(PIECE_MIN, weft_min(share, PIECE_MAX)));

	while (done < total) {
		size_t len = weft_min(total - done, header + piece), pad = -header % SHM_LINE;
		uint32_t offset = has_slot(conn) ? take_bulk(conn, pad + len) : NO_ROOM;

		if (offset == NO_ROOM) {
			block(conn);
			break;
		}
		shm_copy_in(&conn->for_stores, conn->tx->bulk + offset + pad, iov, count, done,
			    len);
		publish_bulk(conn, conn->tx_slot, SHM_BYTES, offset + pad, len);
		done += len;
		header = 0;
	}
	return done;
}

/* Help is optional, so with no room the request is dropped. */
void shm_ask_for_help(struct shm_conn *conn, uint32_t job, uint16_t generation)
{
	if (weft_list_empty(&conn->blocked) && has_slot(conn))
		publish(conn, fill_head(conn, job, generation, 0), SHM_HELP, 0);
}

bool shm_can_send_chunk(struct shm_conn *conn, size_t len)
{
	return weft_list_empty(&conn->blocked) && has_slot(conn) &&
	       find_bulk(conn, shm_whole_lines((uint32_t)len)) != NO_ROOM;
}

void shm_send_chunk(struct shm_conn *conn, uint32_t job, const struct iovec *iov, size_t count,
		    size_t offset, size_t len)
{
	uint32_t place = take_bulk(conn, len);

	shm_copy_in(&conn->for_stores, conn->tx->bulk + place, iov, count, offset, len);
	publish_bulk(conn, fill_head(conn, job, 0, 0), SHM_CHUNK, place, len);
}
