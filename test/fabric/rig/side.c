/* SPDX-License-Identifier: BSD-2-Clause */
/* The side channels between ranks, which do not go through the provider. */
#include <poll.h>

#include "test/fabric/check.h"

#define A_RECEIVE UINT64_C(0x9d3c5e7a11c0ffee) /* No case tells this. */

/* Make a call that changes nothing. A context may have a lock that fi_getname does not take. */
static void pass_through_lock(struct fid *fid)
{
	static char never_posted;

	if (fid && fid->fclass == FI_CLASS_EP)
		fi_getname(fid, NULL, &(size_t){ 0 });
	else if (fid && (fid->fclass == FI_CLASS_TX_CTX || fid->fclass == FI_CLASS_RX_CTX))
		fi_cancel(fid, &never_posted);
}

/* The sanitizer sees no order that goes through another process. Any call under the lock makes one.
 */
void rig_order_turns(struct rig *rig)
{
	if (!THREAD_SANITIZED || rig->check->no_thread)
		return;
	pass_through_lock(rig->ep ? &rig->ep->fid : NULL);
	for (size_t i = 0; i < rig->kept.count; i++)
		pass_through_lock(rig->kept.items[i]);
}

void rig_tell(struct rig *rig, int rank, uint64_t value)
{
	rig_order_turns(rig);
	if (rank != rig->rank)
		tool_send(rig->sides[rank], &value, sizeof(value));
}

static bool is_readable(struct rig *rig, int rank)
{
	return poll(&(struct pollfd){ rig->sides[rank], POLLIN, 0 }, 1, 0) > 0;
}

/* Take the peer's next word: count it if it announces a receive, and else keep it. */
static bool sort_word(struct rig *rig)
{
	uint64_t word;

	if (!tool_recv(rig->sides[!rig->rank], &word, sizeof(word)))
		return false;
	if (word == A_RECEIVE)
		rig->peer_receives++;
	else
		pile_add(&rig->words, memcpy(rig_alloc(rig, sizeof(word)), &word, sizeof(word)));
	return true;
}

static bool take_word(struct rig *rig, int rank, uint64_t *value)
{
	if (rank == rig->rank || !rig->counts_receives)
		return rank == rig->rank || tool_recv(rig->sides[rank], value, sizeof(*value));
	while (rig->heard == rig->words.count)
		if (!sort_word(rig))
			return false;
	*value = *(uint64_t *)rig->words.items[rig->heard++];
	return true;
}

bool rig_hear(struct rig *rig, int rank, uint64_t *value)
{
	bool heard = take_word(rig, rank, value ? value : &(uint64_t){ 0 });

	rig_order_turns(rig);
	return heard;
}

bool rig_has_news(struct rig *rig, int rank)
{
	if (rank == rig->rank || !rig->counts_receives)
		return rank == rig->rank || is_readable(rig, rank);
	while (rig->heard == rig->words.count && is_readable(rig, rank))
		if (!sort_word(rig))
			return true;
	return rig->heard < rig->words.count;
}

void rig_announce_receive(struct rig *rig)
{
	if (rig->counts_receives)
		rig_tell(rig, !rig->rank, A_RECEIVE);
}

void rig_await_receive(struct rig *rig)
{
	while (rig->counts_receives && !rig->peer_receives)
		if (!sort_word(rig))
			return;
	rig->peer_receives -= rig->counts_receives;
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
	for (int rank = 0; rank < rig->ranks; rank++) {
		for (size_t at = 0; rank != rig->rank && at < ADDR_ROOM; at += sizeof(uint64_t)) {
			uint64_t word = 0;

			require(rig_hear(rig, rank, &word));
			memcpy(rig->names[rank] + at, &word, sizeof(word));
		}
	}
}
