/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Rings, for the busiest peers of a provider that has writes with immediates. A message is written
 * to the slot of its number, and the immediate says which. The peer's credit is no larger than its
 * ring, so credit for a message is also the right to its slot.
 */
#include <stdlib.h>

#include "prov/rxm/rxm.h"

const struct weft_setting weft_rxm_ring_slots = {
	.name = "FI_OFI_RXM_RING_SLOTS",
	.type = WEFT_SETTING_INT,
	.fallback = 32,
	.max = RXM_CREDIT_MAX,
	.help = "The slots of a busy peer's ring, on verbs. Below 8 there are no rings.",
};

const struct weft_setting weft_rxm_ring_slot_size = {
	.name = "FI_OFI_RXM_RING_SLOT_SIZE",
	.type = WEFT_SETTING_SIZE,
	.fallback = 4096,
	.min = 64,
	.max = 16384,
	.help = "The bytes in each. Longer messages go by the shared queue.",
};

void rxm_ring_consider(struct rxm_conn *conn)
{
	struct rxm *rxm = rxm_of_conn(conn);
	size_t len = rxm->ring_slots * rxm->ring_slot_size, id = 0;
	struct rxm_ring *ring;

	if (conn->next_in != RXM_BUSY_AFTER || conn->ring || conn->credit_limit > rxm->ring_slots)
		return;
	while (id < RXM_RINGS_MAX && rxm->rings[id])
		id++;
	ring = id < RXM_RINGS_MAX ? calloc(1, sizeof(*ring) + len) : NULL;
	if (!ring ||
	    weft_lower_register(&rxm->lower, ring->slots, len, FI_REMOTE_WRITE, &ring->mr)) {
		free(ring);
		return;
	}
	ring->place = (struct rxm_ring_place){
		.addr = rxm->lower.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ?
				(uintptr_t)ring->slots :
				0,
		.key = fi_mr_key(ring->mr),
		.slots = (uint16_t)rxm->ring_slots,
		.slot_size = (uint16_t)rxm->ring_slot_size,
		.id = (uint32_t)id,
	};
	rxm->rings[id] = conn;
	conn->ring = ring;
	weft_conn_schedule(&conn->base);
}

void rxm_ring_free(struct rxm_conn *conn)
{
	if (!conn->ring)
		return;
	rxm_of_conn(conn)->rings[conn->ring->place.id] = NULL;
	fi_close(&conn->ring->mr->fid);
	free(conn->ring);
}

ssize_t rxm_ring_write(struct rxm_conn *conn, struct rxm_buffer *buffer, size_t len, bool inject)
{
	const struct rxm_ring_place *place = &conn->peer_ring;
	uint8_t slot = (uint8_t)(buffer->head.number % place->slots);
	uint64_t addr = place->addr + (uint64_t)slot * place->slot_size;
	uint64_t data = (uint64_t)(uint8_t)place->id << 24 | (uint32_t)slot << 16 | len;

	if (inject)
		return fi_inject_writedata(conn->ep, &buffer->head, len, data, FI_ADDR_UNSPEC, addr,
					   place->key);
	return fi_writedata(conn->ep, &buffer->head, len, buffer->desc, data, FI_ADDR_UNSPEC, addr,
			    place->key, &buffer->op);
}

size_t rxm_ring_read(struct rxm *rxm, struct rxm_buffer *buffer, uint32_t data)
{
	struct rxm_conn *conn = data >> 24 < RXM_RINGS_MAX ? rxm->rings[data >> 24] : NULL;
	size_t slot = data >> 16 & UINT8_MAX, len = data & UINT16_MAX;
	const uint8_t *bytes;

	if (!conn || slot >= rxm->ring_slots || len > rxm->ring_slot_size)
		return 0;
	bytes = conn->ring->slots + slot * rxm->ring_slot_size;
	memcpy(&buffer->head, bytes, sizeof(buffer->head));
	buffer->bytes = bytes + sizeof(buffer->head);
	rxm->ring_messages++;
	/* The slot lasts only as long as its own connection. */
	return buffer->head.id == conn->base.id && (!buffer->op.conn || buffer->op.conn == conn) ?
		       len :
		       0;
}
