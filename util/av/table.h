/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The addresses of a vector, by index and by value. A table is one block with no pointers in it,
 * so that processes can share it. The caller locks.
 */
#ifndef WEFT_UTIL_AV_TABLE_H
#define WEFT_UTIL_AV_TABLE_H

#include <weft/av.h>

#define WEFT_AV_SLOTS_MAX (UINT32_C(1) << 31)

/* Links hold an index plus one, so that zeros are an empty table. */
struct weft_av_slot {
	uint32_t bucket;       /* The first slot whose address hashes to this index. */
	uint32_t next;	       /* The next slot with the same hash. */
	uint32_t inserts;      /* An address that was inserted twice must be removed twice. */
	uint8_t taken;	       /* Set until the index is freed, after the last removal. */
	uint8_t is_firewalled; /* Its last insert had FI_FIREWALL_ADDR. */
	uint8_t addr[];
};

struct weft_av_table {
	uint32_t addr_len;
	uint32_t size;	    /* Slots that are hashed over. */
	uint32_t end;	    /* No slot from here on has ever been taken. */
	uint32_t gaps;	    /* How many before the end are free. */
	uint32_t first_gap; /* No slot before this one is free. */
	uint32_t slots[];
};

/* The memory that a table of @size slots needs. */
size_t weft_av_table_bytes(size_t addr_len, size_t size);

/* The size that the table needs for one more address. */
size_t weft_av_table_next_size(const struct weft_av_table *table);
/* Rehash over @size slots, for which there is memory. This also mends a half-made change. */
void weft_av_table_rebuild(struct weft_av_table *table, uint32_t size);

/* The slot at @index, or NULL if it holds no address. */
struct weft_av_slot *weft_av_table_at(struct weft_av_table *table, fi_addr_t index);
fi_addr_t weft_av_table_find(struct weft_av_table *table, const union weft_addr *addr);
/* Put a new address in the lowest free slot, as fi_av(3) demands. There must be a free slot. */
fi_addr_t weft_av_table_add(struct weft_av_table *table, const union weft_addr *addr);
/* Remove an address, and later let its index be used again. */
void weft_av_table_remove(struct weft_av_table *table, fi_addr_t index);
void weft_av_table_free_index(struct weft_av_table *table, fi_addr_t index);

#endif
