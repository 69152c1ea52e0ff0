/* SPDX-License-Identifier: BSD-2-Clause */
/* shm, with a peer that writes anything anywhere in the memory that the two share. */
#include "test/fuzz/shm.h"

static void write_frame(struct shm_conn *conn, bool as_bytes)
{
	uint8_t bytes[FORGED_MAX];
	size_t len = forge_frame(bytes);
	struct frame frame = frame_unpack(bytes);

	if (as_bytes)
		shm_write(&conn->channel, &(struct iovec){ bytes, len }, 1);
	else
		shm_send(&conn->channel, frame.control, frame.word0, frame.word1,
			 bytes + FRAME_HEAD_SIZE, len - FRAME_HEAD_SIZE);
}

/* Any kind, with any place in the bulk area, and a length that the frame agrees with. */
static void write_slot(struct shm_conn *conn)
{
	struct shm_slot *slot = conn->tx_slot;
	uint8_t kind = take_byte(), head[FORGED_MAX];
	struct frame frame;

	forge_frame(head);
	frame = frame_unpack(head);
	slot->control = frame.control;
	slot->word0 = frame.word0;
	slot->word1 = frame.word1;
	slot->bulk.offset = (uint32_t)take_number();
	slot->bulk.len = (uint32_t)(kind & 0x80 ? take_number() : frame_len(frame.control));
	slot->stamp = shm_stamp(conn->tx_position, kind % 8, (uint8_t)slot->bulk.len);
	conn->tx_position += conn->tx_position != conn->tx_limit;
	conn->tx_slot = shm_slot_at(conn->tx, conn->tx_position);
}

/* Any kind, in the queue. Then its head, or its place in the pair block, may be spoilt. */
static void write_record(struct shm_conn *conn, uint8_t how)
{
	uint8_t kind = take_byte(), head[FORGED_MAX];
	size_t len = forge_frame(head) - FRAME_HEAD_SIZE;
	struct shm_record *record = shm_queue_start(conn, kind % 8, len);
	struct frame frame = frame_unpack(head);

	if (!record)
		return;
	record->control = kind & 0x80 ? take_byte() : frame.control;
	record->word0 = frame.word0;
	record->word1 = frame.word1;
	memcpy(record->payload, head + FRAME_HEAD_SIZE, len);
	if (how % 4 == 1)
		scribble(record, sizeof(*record));
	else if (how % 4 == 2)
		conn->pair->records[conn->queue.written % SHM_QUEUE] = (uint32_t)take_number();
	shm_queue_publish(conn);
}

/* As the lender does, but at any moment. */
static void switch_way(struct shm_conn *conn)
{
	if (!conn->tx) {
		conn->heat = UINT16_MAX;
		shm_lend_if_due(conn, true);
	} else if (shm_has_slot(conn)) {
		shm_publish_slot(conn, conn->tx_slot, SHM_TO_QUEUE, 0);
		shm_stop_writing_ring(conn);
	}
}

static void meddle_with_ring(struct shm_conn *conn, struct shm_ring *ring, uint8_t how)
{
	if (how % 4 == 0 && conn->tx)
		write_slot(conn);
	else if (how % 4 == 1 && conn->tx)
		scribble(shm_slot_at(conn->tx, conn->tx_position - 1 - how / 8 % 4), SHM_LINE);
	else if (how % 4 == 2 && ring)
		scribble((char *)ring + how / 8 % 2 * SHM_APART, 8);
	else if (ring)
		scribble(&ring->jobs[how / 8 % SHM_JOBS], offsetof(struct shm_job, writing));
}

static void meddle(struct side *side)
{
	struct shm_conn *conn = conn_of(side);
	uint8_t how = take_byte();

	if (!conn)
		return;
	for (size_t i = 0; i < SHM_TRAFFICS * SHM_LENGTH_CLASSES; i++)
		conn->choosers->for_copies[i % SHM_TRAFFICS][i / SHM_TRAFFICS].method = how & 0x40;
	if (how % 16 < 2)
		write_frame(conn, how % 2);
	else if (how % 16 < 4)
		write_record(conn, how / 16);
	else if (how % 16 < 6)
		switch_way(conn);
	else if (how % 16 == 6)
		scribble(conn->pair, offsetof(struct shm_pair, contact));
	else if (how % 16 == 7)
		scribble((char *)conn->view.head + how / 16 % 5 * SHM_LINE, 16);
	else if (how % 16 == 8)
		scribble(how & 0x80 ? conn->view.head->tickets : conn->segment->head->tickets, 32);
	else if (how % 16 == 9) /* Its next records then lie in a further extent. */
		conn->peer_node = how / 16;
	else
		meddle_with_ring(conn, how & 0x80 ? conn->rx : conn->tx, take_byte());
	shm_notify(conn);
}

static void finish(void)
{
	for (struct side *side = sides; side < sides + 2; side++) {
		const struct shm_conn *conn = conn_of(side);

		fuzz_goal(0, conn && conn->queue.taken > 4);
		fuzz_goal(1, conn && conn->tasks);
		fuzz_goal(2, conn && conn->pair->rings_returned && conn->rx);
		fuzz_goal(3, conn && conn->view.further);
	}
}

void fuzz_rings(void)
{
	pair_play(&(struct pair_plan){ .provider = "shm",
				       .type = FI_EP_RDM,
				       .starts_connected = true,
				       .meddle = meddle,
				       .finish = finish });
}
