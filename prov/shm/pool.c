/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The pool, which holds the records for all peers that have no ring. Each of its extents lies on
 * one NUMA node. The lowest place that fits is taken, so that few pages are ever touched.
 */
#include <stdlib.h>

#include "prov/shm/shm.h"

static struct shm_pool_extent *extent_of(struct weft_list *node)
{
	return weft_container_of(node, struct shm_pool_extent, node);
}

static struct shm_pool_extent *add_extent(struct shm *shm, struct shm_segment *segment,
					  uint32_t numa_node)
{
	struct shm_pool_extent *extent = calloc(1, sizeof(*extent));

	if (!extent || !(extent->index = shm_take_extents(&shm->link.log, segment, 1))) {
		free(extent);
		return NULL;
	}
	extent->numa_node = numa_node;
	extent->free_units = SHM_EXTENT_UNITS;
	weft_list_append(&segment->pool, &extent->node);
	if (numa_node != shm_place_node(shm->place))
		shm_place_memory(segment->mapped[extent->index], SHM_EXTENT, numa_node);
	return extent;
}

int shm_pool_open(struct shm *shm, struct shm_segment *segment)
{
	weft_list_init(&segment->pool);
	weft_list_init(&segment->holders);
	segment->next_extent = 1;
	return add_extent(shm, segment, shm_place_node(shm->place)) ? 0 : -FI_ENOMEM;
}

void shm_pool_close(struct shm_segment *segment)
{
	weft_list_for_each(node, &segment->pool)
		free(extent_of(node));
}

/* Return the first unit from @unit on that is @used, or is not; or any from @end on, if none. */
static uint32_t next_unit(const struct shm_pool_extent *extent, uint32_t unit, uint32_t end,
			  bool used)
{
	for (; unit < end; unit += 64 - unit % 64) {
		uint64_t word = extent->used[unit / 64];

		word = (used ? word : ~word) >> unit % 64;
		if (word)
			return unit + (uint32_t)__builtin_ctzll(word);
	}
	return unit;
}

static uint32_t find_in(const struct shm_pool_extent *extent, uint32_t units)
{
	for (uint32_t end = 0; units <= extent->free_units;) {
		uint32_t start = next_unit(extent, end, SHM_EXTENT_UNITS, false);

		if (start + units > SHM_EXTENT_UNITS)
			break;
		end = next_unit(extent, start, start + units, true);
		if (end >= start + units)
			return extent->index * SHM_EXTENT_UNITS + start;
	}
	return SHM_NO_ROOM;
}

static uint32_t find_among(struct shm_conn *conn, uint32_t units, bool on_any_node)
{
	weft_list_for_each(node, &conn->segment->pool) {
		const struct shm_pool_extent *extent = extent_of(node);
		uint32_t place = on_any_node || extent->numa_node == conn->peer_node ?
					 find_in(extent, units) :
					 SHM_NO_ROOM;

		if (place != SHM_NO_ROOM)
			return place;
	}
	return SHM_NO_ROOM;
}

uint32_t shm_pool_find(struct shm_conn *conn, uint32_t units)
{
	uint32_t place = find_among(conn, units, false);
	struct shm_pool_extent *extent;

	if (weft_likely(place != SHM_NO_ROOM))
		return place;
	extent = add_extent(shm_of(conn->channel.link), conn->segment, conn->peer_node);
	return extent ? extent->index * SHM_EXTENT_UNITS : find_among(conn, units, true);
}

void shm_pool_mark(struct shm_segment *segment, uint32_t place, uint32_t units, bool used)
{
	struct weft_list *node = segment->pool.next;
	uint32_t unit = place % SHM_EXTENT_UNITS;
	struct shm_pool_extent *extent;

	while ((extent = extent_of(node))->index != place / SHM_EXTENT_UNITS)
		node = node->next;
	extent->free_units += used ? -units : units;
	while (units) {
		uint32_t count = (uint32_t)weft_min(units, 64 - unit % 64);

		extent->used[unit / 64] ^= UINT64_MAX >> (64 - count) << unit % 64;
		unit += count;
		units -= count;
	}
}
