/* SPDX-License-Identifier: BSD-2-Clause */
/* Ways to see what has happened: counters, entries that belong to no operation, and statistics. */
#include <stdio.h>

#include "test/fabric/transfer/transfer.h"

struct journal journal;
static const void *watched[64];
static size_t watched_count;

static bool take_if_watched(struct rig *rig, const struct fi_cq_err_entry *entry, fi_addr_t source)
{
	for (size_t i = 0; i < watched_count; i++) {
		if (watched[i] != entry->op_context)
			continue;
		require(journal.count < COUNT(journal.entries));
		journal.sources[journal.count] = source;
		journal.entries[journal.count++] = *entry;
		return true;
	}
	return false;
}

void journal_watch(struct rig *rig, const void *context)
{
	require(watched_count < COUNT(watched));
	watched[watched_count++] = context;
	rig->intercept = take_if_watched;
}

void journal_make_room(struct rig *rig)
{
	static struct op room;
	static bool is_watched;

	if (!(rig->info->mode & FI_RX_CQ_DATA))
		return;
	if (!is_watched)
		journal_watch(rig, &room);
	is_watched = true;
	require_ok(rig_trecvmsg(rig, NULL, 0, 0, &room, 0));
}

struct fid_cntr *counter_open(struct rig *rig, enum fi_wait_obj wait_obj)
{
	return rig_keep(rig, rig_new_counter(rig, wait_obj, NULL));
}

struct fid_cntr *counter_bind(struct rig *rig, uint64_t flags, enum fi_wait_obj wait_obj)
{
	struct fid_cntr *cntr = counter_open(rig, wait_obj);

	require_ok(fi_ep_bind(rig->ep, &cntr->fid, flags));
	return cntr;
}

void check_counts(const char *file, int line, struct rig *rig, struct fid_cntr *cntr,
		  uint64_t successes, uint64_t errors)
{
	double give_up = tool_now() + PATIENCE;

	while (fi_cntr_read(cntr) + fi_cntr_readerr(cntr) < successes + errors &&
	       tool_now() < give_up)
		rig_poll(rig);
	check_request(file, line, "the count", (int64_t)fi_cntr_read(cntr), (int64_t)successes);
	check_request(file, line, "the count of errors", (int64_t)fi_cntr_readerr(cntr),
		      (int64_t)errors);
}

void settle(struct rig *rig)
{
	rig_meet(rig);
	rig_idle(rig, QUIET_SECONDS);
	rig_meet(rig);
}

void await_first_bytes(struct rig *rig, const char *to)
{
	for (uint64_t turn = 0, begun = 0; !begun; turn++) {
		if (turn % 2 != (uint64_t)rig->rank) {
			require(rig_hear(rig, peer_rank(rig), &begun));
			continue;
		}
		rig_poll(rig);
		begun = racy(to[0] || to[LONG_TRANSFER - 1]);
		rig_tell(rig, peer_rank(rig), begun);
	}
}

uint64_t link_stat(struct rig *rig, const char *what)
{
	char name[64];

	snprintf(name, sizeof(name), "%s.%s",
		 rig->ranks == 1 && !rig_is_gni(rig) ? "self" : rig_link(rig), what);
	return rig_stat(rig, name);
}
