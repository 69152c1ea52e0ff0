/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What MPIs put into OFI's tags. These layouts were found by sending known messages, and the suite
 * "why" holds them. Each MPI puts the sender's rank in the communicator into the CQ data.
 */
#include <string.h>

#include "src/tools/top/top.h"

#define BIT(n) (UINT64_C(1) << (n))
#define FIELD(shift, bits) ((BIT(bits) - 1) << (shift))
#define MPICH_TAG_FORMAT UINT64_C(0xc000007fffffff)

/* Each member but the first three is a mask. */
static const struct layout {
	const char *mpi;
	unsigned int major, minor;
	uint64_t tag, communicator;
	uint64_t collective; /* With 0, collectives have negative tags. */
	uint64_t ack;
	uint64_t harmless; /* Any other bit marks a message of the MPI's own. */
} layouts[] = {
	{ "Open MPI", 4, 1, FIELD(0, 32), FIELD(34, 28), 0, BIT(33), BIT(32) },
	{ "Open MPI", 5, 0, FIELD(0, 32), FIELD(34, 28), 0, BIT(33), BIT(32) },
	{ "MPICH", 5, 0, FIELD(0, 31), FIELD(35, 16), BIT(31), BIT(51),
	  FIELD(32, 3) | FIELD(54, 2) },
};

static const struct layout *layout_of(const struct snapshot_head *head)
{
	if (!(head->flags & SNAPSHOT_IS_MPIS) || head->mpi.has_other_tags)
		return NULL;
	for_each(layout, layouts, WEFT_ARRAY_SIZE(layouts))
		if (!strcmp(head->mpi.name, layout->mpi) && head->mpi.major == layout->major &&
		    head->mpi.minor == layout->minor &&
		    (!layout->collective || head->tag_format == MPICH_TAG_FORMAT))
			return layout;
	return NULL;
}

/* Open MPI may open its byte transport so late that the endpoint is not known to be the MPI's. */
bool entry_is_mpis_own(const struct snapshot *snapshot, const struct snapshot_entry *entry)
{
	return entry->kind == ENTRY_RECEIVE && !entry->is_tagged && entry->peer == NO_PEER &&
	       snapshot->head->mpi.name[0];
}

bool tags_are_raw(const struct snapshot_head *head)
{
	return head->flags & SNAPSHOT_IS_MPIS && head->caps & FI_TAGGED && !layout_of(head);
}

struct mpi_tag tag_decode(const struct snapshot_head *head, const struct snapshot_entry *entry)
{
	const struct layout *layout = entry->is_tagged ? layout_of(head) : NULL;
	uint64_t bits = entry->tag;
	struct mpi_tag tag = { .is_known = layout };

	if (!layout)
		return tag;
	tag.is_any_tag = entry->ignore & 1;
	tag.tag = tag.is_any_tag ? 0 : (int32_t)(uint32_t)(bits & layout->tag);
	tag.communicator =
		(uint32_t)((bits & layout->communicator) >> __builtin_ctzl(layout->communicator));
	tag.is_collective = layout->collective ? bits & layout->collective : tag.tag < 0;
	tag.is_ack = bits & layout->ack;
	tag.is_internal = bits & ~(layout->tag | layout->communicator | layout->collective |
				   layout->harmless);
	tag.source = entry->has_data ? (int32_t)(entry->data & INT32_MAX) : -1;
	return tag;
}
