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

struct registered {
	const void *buf;
	size_t len;
	uint64_t access;
	struct fid_mr *mr;
};

void *rig_desc(struct rig *rig, const void *buf, size_t len, uint64_t access)
{
	int mode = rig->info->domain_attr->mr_mode;
	struct registered *known;

	if (!len || !(mode & FI_MR_LOCAL))
		return NULL;
	for (size_t i = rig->regions.count; i--;) {
		known = rig->regions.items[i];
		if (known->buf == buf && known->len >= len && known->access == access)
			return fi_mr_desc(known->mr);
	}
	known = rig_alloc(rig, sizeof(*known));
	*known = (struct registered){ buf, len, access, NULL };
	require_ok(fi_mr_reg(rig->domain, buf, len, access, 0, (uint32_t)~rig->regions.count, 0,
			     &known->mr, NULL));
	pile_add(&rig->regions, known);
	if (mode & FI_MR_ENDPOINT) {
		require_ok(fi_mr_bind(known->mr, &rig->ep->fid, 0));
		require_ok(fi_mr_enable(known->mr));
	}
	return fi_mr_desc(known->mr);
}

void rig_close_regions(struct rig *rig)
{
	while (rig->regions.count)
		require_closed(((struct registered *)rig->regions.items[--rig->regions.count])->mr);
	free(rig->regions.items);
}

size_t rig_draw(struct rig *rig, size_t bound)
{
	rig->draws = rig->draws * UINT64_C(6364136223846793005) + 1;
	return (rig->draws >> 32) % bound;
}
