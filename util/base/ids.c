/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>

#include <weft/ids.h>

#define FIRST_COUNT 64

static bool grow(struct weft_ids *ids)
{
	uint32_t count = ids->count ? 2 * ids->count : FIRST_COUNT;
	struct weft_id_slot *slots = count <= WEFT_ID_INDEX_MASK ?
					     reallocarray(ids->slots, count, sizeof(*slots)) :
					     NULL;

	if (!slots)
		return false;
	for (uint32_t i = ids->count; i < count; i++)
		slots[i] = (struct weft_id_slot){ .next_free = i + 1 };
	ids->slots = slots;
	ids->count = count;
	return true;
}

static uint64_t add(struct weft_ids *ids, void *object, bool is_random)
{
	uint32_t index = ids->first_free;
	uint64_t id = 0;

	if (index == ids->count && !grow(ids))
		return 0;
	while (id <= WEFT_ID_INDEX_MASK) {
		if (is_random)
			weft_random(&id, sizeof(id));
		else
			id = ++ids->serial << WEFT_ID_INDEX_BITS;
	}
	id = (id & ~(uint64_t)WEFT_ID_INDEX_MASK) | index;
	ids->first_free = ids->slots[index].next_free;
	ids->slots[index] = (struct weft_id_slot){ .id = id, .object = object };
	return id;
}

uint64_t weft_ids_add(struct weft_ids *ids, void *object)
{
	return add(ids, object, false);
}

uint64_t weft_ids_add_random(struct weft_ids *ids, void *object)
{
	return add(ids, object, true);
}

void weft_ids_close(struct weft_ids *ids)
{
	free(ids->slots);
}
