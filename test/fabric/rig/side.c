/* SPDX-License-Identifier: BSD-2-Clause */
/* The side channels between ranks, which do not go through the provider. */
#include <poll.h>

#include "test/fabric/check.h"

void rig_tell(struct rig *rig, int rank, uint64_t value)
{
	if (rank != rig->rank)
		tool_send(rig->sides[rank], &value, sizeof(value));
}

bool rig_hear(struct rig *rig, int rank, uint64_t *value)
{
	return rank == rig->rank ||
	       tool_recv(rig->sides[rank], value ? value : &(uint64_t){ 0 }, sizeof(*value));
}

bool rig_has_news(struct rig *rig, int rank)
{
	return rank == rig->rank || poll(&(struct pollfd){ rig->sides[rank], POLLIN, 0 }, 1, 0) > 0;
}

void rig_meet(struct rig *rig)
{
	for (int rank = 0; rank < rig->ranks; rank++)
		rig_tell(rig, rank, 0);
	for (int rank = 0; rank < rig->ranks; rank++) {
		while ((rig->ep || rig->kept.count) && !rig_has_news(rig, rank))
			rig_poll(rig);
		rig_hear(rig, rank, NULL);
	}
}

void rig_meet_quietly(struct rig *rig)
{
	for (int rank = 0; rank < rig->ranks; rank++)
		rig_tell(rig, rank, 0);
	for (int rank = 0; rank < rig->ranks; rank++)
		rig_hear(rig, rank, NULL);
}

void rig_swap_names(struct rig *rig, struct fid *own)
{
	rig->name_len = ADDR_ROOM;
	memset(rig->names[rig->rank], 0, ADDR_ROOM);
	if (own)
		require_ok(fi_getname(own, rig->names[rig->rank], &rig->name_len));
	for (int rank = 0; rank < rig->ranks; rank++)
		require(rank == rig->rank ||
			tool_send(rig->sides[rank], rig->names[rig->rank], ADDR_ROOM));
	for (int rank = 0; rank < rig->ranks; rank++)
		require(rank == rig->rank ||
			tool_recv(rig->sides[rank], rig->names[rank], ADDR_ROOM));
}
