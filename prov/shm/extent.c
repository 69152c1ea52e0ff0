/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint maps its own segment only as it uses it, since unused address space counts against
 * ulimit -v, and takes real memory under mlockall(). System V memory is attached as a whole.
 */
#include <sys/mman.h>

#include "prov/shm/shm.h"

int shm_map_extents(const struct weft_log *log, struct shm_segment *segment, uint32_t first,
		    uint32_t count)
{
	uint8_t *memory;

	if (segment->mapped[first])
		return 0;
	memory = segment->is_system_v ?
			 (uint8_t *)segment->head + first * SHM_EXTENT :
			 mmap(NULL, count * SHM_EXTENT, PROT_READ | PROT_WRITE, MAP_SHARED,
			      segment->handle, (off_t)(first * SHM_EXTENT));
	if (memory == MAP_FAILED)
		return weft_log_errno(log, "mmap");
	for (uint32_t i = 0; i < count; i++)
		segment->mapped[first + i] = memory + i * SHM_EXTENT;
	return 0;
}

uint32_t shm_take_extents(const struct weft_log *log, struct shm_segment *segment, uint32_t count)
{
	uint32_t first = segment->next_extent;

	if (first + count > shm_pair_extents_start(segment->extents) ||
	    shm_map_extents(log, segment, first, count))
		return 0;
	segment->next_extent += count;
	return first;
}
