/* SPDX-License-Identifier: BSD-2-Clause */
#include <string.h>

#include "util/av/table.h"

#define SIZE_MIN 16

static size_t slot_bytes(size_t addr_len)
{
	return (offsetof(struct weft_av_slot, addr) + addr_len + 3) & ~(size_t)3;
}

size_t weft_av_table_bytes(size_t addr_len, size_t size)
{
	return sizeof(struct weft_av_table) + size * slot_bytes(addr_len);
}

static struct weft_av_slot *slot_at(struct weft_av_table *table, size_t index)
{
	return (void *)((char *)table->slots + index * slot_bytes(table->addr_len));
}

static uint32_t *bucket_of(struct weft_av_table *table, const void *addr)
{
	return &slot_at(table, weft_hash_bytes(addr, table->addr_len, 0) % table->size)->bucket;
}

static void chain(struct weft_av_table *table, uint32_t index)
{
	struct weft_av_slot *slot = slot_at(table, index);
	uint32_t *bucket = bucket_of(table, slot->addr);

	slot->next = *bucket;
	*bucket = index + 1;
}

size_t weft_av_table_next_size(const struct weft_av_table *table)
{
	if (table->gaps || table->end < table->size)
		return table->size;
	/* Every slot is resident, so doubling would cost the longest addresses 160 bytes each. */
	return weft_max((size_t)table->size + table->size / 2, SIZE_MIN);
}

void weft_av_table_rebuild(struct weft_av_table *table, uint32_t size)
{
	memset(slot_at(table, table->end), 0, (size - table->end) * slot_bytes(table->addr_len));
	table->size = size;
	table->gaps = 0;
	table->first_gap = 0;
	for (uint32_t i = 0; i < table->end; i++)
		slot_at(table, i)->bucket = 0;
	for (uint32_t i = 0; i < table->end; i++) {
		table->gaps += !slot_at(table, i)->taken;
		if (slot_at(table, i)->inserts)
			chain(table, i);
	}
}

struct weft_av_slot *weft_av_table_at(struct weft_av_table *table, fi_addr_t index)
{
	return index < table->end && slot_at(table, index)->inserts ? slot_at(table, index) : NULL;
}

fi_addr_t weft_av_table_find(struct weft_av_table *table, const union weft_addr *addr)
{
	uint32_t link = table->size ? *bucket_of(table, addr) : 0;

	while (link && memcmp(slot_at(table, link - 1)->addr, addr->bytes, table->addr_len) != 0)
		link = slot_at(table, link - 1)->next;
	return link ? link - 1 : FI_ADDR_NOTAVAIL;
}

fi_addr_t weft_av_table_add(struct weft_av_table *table, const union weft_addr *addr)
{
	uint32_t index = table->gaps ? table->first_gap : table->end++;
	struct weft_av_slot *slot;

	if (table->gaps) {
		while (slot_at(table, index)->taken)
			index++;
		table->gaps--;
	}
	table->first_gap = index + 1;
	slot = slot_at(table, index);
	memcpy(slot->addr, addr, table->addr_len);
	slot->taken = true;
	slot->inserts = 1;
	chain(table, index);
	return index;
}

void weft_av_table_remove(struct weft_av_table *table, fi_addr_t index)
{
	struct weft_av_slot *slot = slot_at(table, index);
	uint32_t *link = bucket_of(table, slot->addr);

	slot->inserts = 0;
	while (*link != index + 1)
		link = &slot_at(table, *link - 1)->next;
	*link = slot->next;
}

void weft_av_table_free_index(struct weft_av_table *table, fi_addr_t index)
{
	slot_at(table, index)->taken = false;
	table->gaps++;
	table->first_gap = (uint32_t)weft_min(table->first_gap, index);
}
