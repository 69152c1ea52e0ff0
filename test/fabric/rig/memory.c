/* SPDX-License-Identifier: BSD-2-Clause */
/* Buffers that last as long as a case, and what to fill them with. */
#include "test/fabric/check.h"

void pile_add(struct pile *pile, void *item)
{
	void **items = reallocarray(pile->items, pile->count + 1, sizeof(void *));

	require(items && item);
	pile->items = items;
	items[pile->count++] = item;
}

void *rig_alloc(struct rig *rig, size_t size)
{
	void *buf = calloc(1, size ? size : 1);

	pile_add(&rig->buffers, buf);
	return buf;
}

void *rig_pattern(struct rig *rig, size_t size, uint64_t seed)
{
	void *buf = rig_alloc(rig, size);

	tool_pattern_fill(buf, size, seed);
	return buf;
}

size_t rig_draw(struct rig *rig, size_t bound)
{
	rig->draws = rig->draws * UINT64_C(6364136223846793005) + 1;
	return (rig->draws >> 32) % bound;
}
