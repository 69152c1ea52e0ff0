/* SPDX-License-Identifier: BSD-2-Clause */
/* shm, with a peer that writes anything anywhere in the memory that the two share. */
#include "prov/shm/shm.h"
#include "src/engine/conn/conn.h"
#include "test/fuzz/pair.h"

static struct shm_conn *conn_of(struct side *side)
{
	struct shm *shm = shm_of(
		((struct conn_ep *)weft_handle_of(side->ep)->portal->impl)->wires.routes[1].link);

	for (size_t i = 0; i < shm->conns.count; i++) {
		struct shm_conn *conn = weft_ids_at(&shm->conns, i);

		if (conn && conn->peer_doorbell)
			return conn;
	}
	return NULL;
}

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

static void scribble(void *start, size_t size)
{
	uint8_t how = take_byte();
	size_t len = how % 2 ? 8 : 4, offset = how / 2 * len % size;
	uint64_t number = take_number();

	memcpy((char *)start + offset, &number, len);
}

static void meddle(struct side *side)
{
	struct shm_conn *conn = conn_of(side);
	uint8_t how = take_byte();
	struct shm_ring *ring;

	if (!conn)
		return;
	ring = how & 0x80 ? conn->rx : conn->tx;
	conn->for_lone.method = conn->for_bursts.method = how & 0x40;
	if (how % 8 < 2)
		write_frame(conn, how % 2);
	else if (how % 8 == 2)
		write_slot(conn);
	else if (how % 8 == 3)
		scribble(shm_slot_at(conn->tx, conn->tx_position - 1 - how / 8 % 4), SHM_LINE);
	else if (how % 8 == 4)
		scribble((char *)ring + how / 8 % 3 * SHM_APART, 8);
	else if (how % 8 == 5)
		scribble((char *)conn->peer_doorbell + how / 8 % 4 * SHM_APART, 8);
	else
		scribble(&ring->jobs[how / 8 % SHM_JOBS], offsetof(struct shm_job, writing));
	shm_notify(conn);
}

void fuzz_rings(void)
{
	pair_play(&(struct pair_plan){
		.provider = "shm", .type = FI_EP_RDM, .starts_connected = true, .meddle = meddle });
}
