/* SPDX-License-Identifier: BSD-2-Clause */
/* Sending: by the connection's ring if it has one, and otherwise by its queue. */
#include "prov/shm/ring.h"

/* The receiver copies one piece out while the sender copies the next one in. */
#define PIECES 2
#define PIECE_MIN 2048
#define PIECE_MAX 16384
#define STREAM_PIECE_MAX 32768 /* Behind earlier data, so the receiver does not wait for it. */

enum way { BY_RING, BY_QUEUE, NO_WAY };

bool shm_room_has_grown(struct shm_conn *conn)
{
	if (shm_peer_has_left(conn))
		return false;
	if (!conn->tx)
		return shm_queue_has_room(conn, conn->wanted_len);
	return shm_has_slot(conn) &&
	       (conn->wanted_len <= SHM_INLINE || shm_bulk_has_room(conn, conn->wanted_len));
}

static WEFT_COLD bool block(struct shm_conn *conn, size_t len)
{
	struct shm *shm = shm_of(conn->channel.link);

	conn->wanted_len = len;
	conn->is_waiting = true;
	weft_list_add_once(&shm->blocked, &conn->blocked);
	shm->has_deferred = true;
	return false;
}

/* Say how a payload of @len goes now. On a ring, only its slot is sure. */
static WEFT_NOINLINE enum way find_way(struct shm_conn *conn, size_t len)
{
	bool has_room;

	if (conn->liveness.is_unchecked && !shm_probe(conn))
		shm_check_within(shm_of(conn->channel.link), 0);
	if (shm_peer_has_left(conn))
		return NO_WAY;
	if (!conn->tx && !shm_lend_if_due(conn, has_room = shm_queue_has_room(conn, len)))
		return has_room ? BY_QUEUE : NO_WAY;
	return shm_has_slot(conn) ? BY_RING : NO_WAY;
}

static WEFT_INLINE enum way way_for(struct shm_conn *conn, size_t len)
{
	return weft_likely(shm_knows_of_slot(conn)) ? BY_RING : find_way(conn, len);
}

/* Blocked connections get the pool in turn, so one that has had some loses its place. */
static void publish_record(struct shm_conn *conn)
{
	if (!conn->is_waiting)
		weft_list_remove(&conn->blocked);
	shm_queue_publish(conn);
}

static void queue_frame(struct shm_conn *conn, enum shm_kind kind, uint32_t control, uint64_t word0,
			uint64_t word1, const void *payload, size_t len)
{
	struct shm_record *record = shm_queue_start(conn, kind, len);

	record->control = control;
	record->word0 = word0;
	record->word1 = word1;
	weft_copy(record->payload, payload, len);
	publish_record(conn);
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

static void publish_bulk(struct shm_conn *conn, struct shm_slot *slot, enum shm_kind kind,
			 size_t offset, size_t len)
{
	shm_store(&slot->bulk.offset, (uint32_t)offset);
	shm_store(&slot->bulk.len, (uint32_t)len);
	shm_store(&slot->bulk.end, conn->bulk_head);
	shm_publish_slot(conn, slot, kind, 0);
}

static WEFT_NOINLINE bool send_in_bulk(struct shm_conn *conn, uint32_t control, uint64_t word0,
				       uint64_t word1, const void *payload, size_t len)
{
	uint32_t offset = shm_bulk_take(conn, len, false);

	if (offset == SHM_NO_ROOM)
		return block(conn, len);
	if (len < SHM_NON_TEMPORAL_MIN)
		memcpy(conn->tx->bulk + offset, payload, len);
	else
		shm_copy_in(conn, conn->tx->bulk + offset, &(struct iovec){ (void *)payload, len },
			    1, 0, len);
	publish_bulk(conn, fill_head(conn, control, word0, word1), SHM_BULK_FRAME, offset, len);
	/* The next is likely as long, and nobody polls its lines. */
	for (size_t at = 0; len <= SHM_BRIEF && offset > SHM_BRIEF && at < len; at += SHM_LINE)
		shm_prefetch_to_write(conn->tx->bulk + offset - SHM_LINE - at);
	return true;
}

static WEFT_INLINE bool send_by_ring(struct shm_conn *conn, uint32_t control, uint64_t word0,
				     uint64_t word1, const void *payload, size_t len)
{
	struct shm_slot *slot;

	if (len > SHM_INLINE)
		return send_in_bulk(conn, control, word0, word1, payload, len);
	slot = fill_head(conn, control, word0, word1);
	weft_copy(slot->payload, payload, len);
	shm_publish_slot(conn, slot, SHM_FRAME, len);
	return true;
}

static WEFT_NOINLINE bool send_any_way(struct shm_conn *conn, uint32_t control, uint64_t word0,
				       uint64_t word1, const void *payload, size_t len)
{
	enum way way = find_way(conn, len);

	if (way == NO_WAY)
		return block(conn, len);
	if (way == BY_RING)
		return send_by_ring(conn, control, word0, word1, payload, len);
	queue_frame(conn, SHM_FRAME, control, word0, word1, payload, len);
	return true;
}

bool shm_send(struct weft_channel *channel, uint32_t control, uint64_t word0, uint64_t word1,
	      const void *payload, size_t len)
{
	struct shm_conn *conn = shm_conn_of(channel);

	if (weft_unlikely(!shm_knows_of_slot(conn)))
		return send_any_way(conn, control, word0, word1, payload, len);
	return send_by_ring(conn, control, word0, word1, payload, len);
}

/* Write @len bytes from @done on. In a ring, they start @pad bytes into a line. */
static bool write_piece(struct shm_conn *conn, const struct iovec *iov, size_t count, size_t done,
			size_t len, size_t pad)
{
	enum way way = way_for(conn, len);
	uint32_t offset;

	if (way == BY_QUEUE) {
		weft_iov_gather(shm_queue_start(conn, SHM_BYTES, len)->payload, iov, count, done,
				len);
		publish_record(conn);
		return true;
	}
	offset = way == BY_RING ? shm_bulk_take(conn, pad + len, true) : SHM_NO_ROOM;
	if (offset == SHM_NO_ROOM)
		return block(conn, weft_max(pad + len, SHM_LINE));
	shm_copy_in(conn, conn->tx->bulk + offset + pad, iov, count, done, len);
	publish_bulk(conn, conn->tx_slot, SHM_BYTES, offset + pad, len);
	return true;
}

size_t shm_write(struct weft_channel *channel, const struct iovec *iov, size_t count)
{
	struct shm_conn *conn = shm_conn_of(channel);
	size_t total = weft_iov_len(iov, count), done = 0;
	bool is_stream = conn->in_burst && conn->bulk_span == SHM_BULK_SIZE;
	size_t most = is_stream ? STREAM_PIECE_MAX : PIECE_MAX;
	/* A short first entry is a header. Put it at the end of a line, to align what follows. */
	size_t header = iov[0].iov_len < SHM_LINE ? iov[0].iov_len : 0;
	size_t share = (total - header + PIECES - 1) / PIECES;
	size_t piece = shm_whole_lines((uint32_t)weft_max(PIECE_MIN, weft_min(share, most)));

	while (done < total) {
		size_t len = weft_min(total - done, header + piece);

		if (!write_piece(conn, iov, count, done, len, -header % SHM_LINE))
			break;
		done += len;
		header = 0;
	}
	return done;
}

/* Help is optional, so with no room the request is dropped. */
void shm_ask_for_help(struct shm_conn *conn, uint32_t job, uint16_t generation)
{
	enum way way = weft_list_empty(&conn->blocked) ? way_for(conn, 0) : NO_WAY;

	if (way == BY_RING)
		shm_publish_slot(conn, fill_head(conn, job, generation, 0), SHM_HELP, 0);
	else if (way == BY_QUEUE)
		queue_frame(conn, SHM_HELP, job, generation, 0, NULL, 0);
}

bool shm_can_send_chunk(struct shm_conn *conn, size_t len)
{
	return weft_list_empty(&conn->blocked) && shm_has_slot(conn) &&
	       shm_bulk_has_room(conn, len);
}

void shm_send_chunk(struct shm_conn *conn, uint32_t job, const struct iovec *iov, size_t count,
		    size_t offset, size_t len)
{
	uint32_t place = shm_bulk_take(conn, len, true);

	shm_copy_in(conn, conn->tx->bulk + place, iov, count, offset, len);
	publish_bulk(conn, fill_head(conn, job, conn->bulk_is_fresh, 0), SHM_CHUNK, place, len);
}
