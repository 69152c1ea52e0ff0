/* SPDX-License-Identifier: BSD-2-Clause */
/* Processes, peers and queue entries in words. */
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "src/tools/top/top.h"

#define RANGES_MAX 6
#define NAMES_MAX 3

const char *const state_names[STATES] = { "moving", "waiting",	   "computing", "stopped",
					  "silent", "unreachable", "gone",	"unknown" };
const char *const peer_state_names[PEER_STATES] = { "idle",	"connecting", "connected",
						    "resuming", "closed",     "failed" };

void group_add(struct group *group, struct process *process)
{
	if (group->count == group->room) {
		struct process **members;

		group->room = 2 * group->room + 4;
		members = scratch(group->room, sizeof(struct process *));
		if (group->count)
			memcpy(members, group->members, group->count * sizeof(struct process *));
		group->members = members;
	}
	group->members[group->count++] = process;
}

const char *process_text(const struct process *process)
{
	if (process->rank >= 0)
		return text_of("rank %d", process->rank);
	if (process->pid > 0 && process->host)
		return text_of("process %d on %s", process->pid, process->host);
	if (process->address)
		return text_of("the peer at %s", process->address);
	return process->pid > 0 ? text_of("process %d", process->pid) : "a peer";
}

const char *ranks_text(const int *ranks, size_t count)
{
	const char *text = count == 1 ? "rank" : "ranks";
	size_t at = 0;

	for (size_t ranges = 0, end; at < count && ranges < RANGES_MAX; ranges++, at = end + 1) {
		for (end = at; end + 1 < count && ranks[end + 1] - 1 == ranks[end];)
			end++;
		text = text_of("%s%s %d%s", text,
			       !ranges		? "" :
			       end + 1 == count ? " and" :
						  ",",
			       ranks[at], end > at ? text_of("-%d", ranks[end]) : "");
	}
	return at < count ? text_of("%s and %zu more", text, count - at) : text;
}

static int by_place(const void *a, const void *b)
{
	const struct process *first = *(struct process *const *)a,
			     *second = *(struct process *const *)b;

	if (first->job != second->job)
		return first->job < second->job ? -1 : 1;
	return (first->index > second->index) - (first->index < second->index);
}

static void tidy(struct group *group)
{
	size_t kept = 0;

	if (group->count)
		qsort(group->members, group->count, sizeof(struct process *), by_place);
	for_each(at, group->members, group->count)
		if (!kept || *at != group->members[kept - 1])
			group->members[kept++] = *at;
	group->count = kept;
}

const char *group_text(struct group *group)
{
	int *ranks = scratch(group->count, sizeof(*ranks));
	size_t rank_count = 0, others = 0;
	const char *text = "";

	tidy(group);
	for_each(at, group->members, group->count)
		if ((*at)->rank >= 0 && (!rank_count || ranks[rank_count - 1] != (*at)->rank))
			ranks[rank_count++] = (*at)->rank;
	if (rank_count)
		text = ranks_text(ranks, rank_count);
	for_each(at, group->members, group->count)
		if ((*at)->rank < 0 && others++ < NAMES_MAX)
			text = text_of("%s%s%s", text, *text ? ", " : "", process_text(*at));
	return others > NAMES_MAX ? text_of("%s and %zu more", text, others - NAMES_MAX) : text;
}

const char *remark_text(const struct remark *remark, const struct job *job)
{
	struct group group = { 0 };

	for_each(at, job->processes.members, job->processes.count)
		if (remark->applies(*at))
			group_add(&group, *at);
	return group.count ? text_of(remark->text, group_text(&group)) : NULL;
}

const char *verb_for(const struct group *group, const char *singular, const char *plural)
{
	for_each(at, group->members, group->count)
		if (*at != *group->members)
			return plural;
	return singular;
}

char *capitalized(const char *text)
{
	char *copy = text_of("%s", text);

	*copy = (char)toupper(*copy);
	return copy;
}

const char *mpi_text(const struct snapshot_mpi *mpi)
{
	return mpi->major ? text_of("%s %u.%u", mpi->name, mpi->major, mpi->minor) : mpi->name;
}

static int by_text(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static const char *hosts_text(const struct job *job)
{
	const char **hosts = scratch(job->processes.count, sizeof(*hosts));
	size_t count = 0, distinct = 0;

	for_each(at, job->processes.members, job->processes.count)
		if ((*at)->host)
			hosts[count++] = (*at)->host;
	qsort(hosts, count, sizeof(*hosts), by_text);
	for (size_t i = 0; i < count; i++)
		distinct += !i || strcmp(hosts[i], hosts[i - 1]) != 0;
	return distinct > 1 ? text_of(" on %zu hosts", distinct) : "";
}

const char *job_text(const struct job *job)
{
	bool has_ranks = job->launch->rank >= 0;
	size_t size = job->launch->size > 0 ? (size_t)job->launch->size : job->processes.count;

	return text_of("%s (%s%s%zu %s%s)", job->program, job->mpi ? mpi_text(job->mpi) : "",
		       job->mpi ? ", " : "", size,
		       has_ranks ? (size == 1 ? "rank" : "ranks") :
				   (size == 1 ? "process" : "processes"),
		       hosts_text(job));
}

const char *error_text(int err)
{
	switch (err) {
	case NO_ANSWER:
		return "no answer in 2 s";
	case NO_HOST:
		return "no host answers at its addresses";
	case NO_KEY:
		return "only a holder of a job key is answered across hosts, and none was found";
	case FI_ENODATA:
		return "weft-top cannot open the job's provider: FI_LOG_LEVEL=warn says why";
	case GONE:
		return "its host refuses the connection";
	case FI_EMFILE:
		return "it is at its hard limit on descriptors (ulimit -n)";
	case FI_EKEYREJECTED:
		return "it has another job key";
	case EPROTONOSUPPORT:
		return "it has another version of Weft than this weft-top";
	case EPROTO:
		return "its answer is malformed";
	default:
		return err > 0 ? weft_strerror(err) : "an unknown error";
	}
}

const char *peer_text(const struct snapshot *snapshot, uint32_t peer)
{
	const struct snapshot_peer *record = peer == NO_PEER ? NULL : &snapshot->peers[peer];

	if (!record)
		return "any source";
	if (snapshot->processes[peer])
		return process_text(snapshot->processes[peer]);
	return process_text(&(struct process){
		.rank = record->rank, .pid = record->pid, .address = socket_text(record->socket) });
}

const char *peer_link(const struct snapshot *snapshot, const struct snapshot_peer *peer)
{
	return peer->link == UINT8_MAX ? NULL : snapshot->links[peer->link].name;
}

static const char *raw_tag_text(const struct snapshot_entry *entry)
{
	if (!entry->is_tagged)
		return "untagged";
	return text_of("tag bits 0x%016" PRIx64 "%s", entry->tag,
		       entry->ignore ? text_of(" ignoring 0x%" PRIx64, entry->ignore) : "");
}

const char *tag_text(const struct snapshot *snapshot, const struct snapshot_entry *entry)
{
	struct mpi_tag tag = tag_decode(snapshot->head, entry);
	const char *communicator = tag.communicator ? text_of("communicator %u", tag.communicator) :
						      "MPI_COMM_WORLD";

	if (!tag.is_known || (tag.is_internal && !tag.is_ack))
		return raw_tag_text(entry);
	if (entry->kind == ENTRY_MESSAGE && tag.source >= 0 &&
	    tag.source != snapshot->peers[entry->peer].rank)
		communicator = text_of("%s as its rank %d", communicator, tag.source);
	if (tag.is_collective)
		return text_of("%s, a collective with tag %d", communicator, tag.tag);
	return text_of("%s, %s", communicator,
		       tag.is_any_tag ? "any tag" : text_of("tag %d", tag.tag));
}

const char *entry_text(const struct snapshot *snapshot, const struct snapshot_entry *entry)
{
	const char *peer = peer_text(snapshot, entry->peer), *tag = tag_text(snapshot, entry);
	const char *len = bytes_text((double)entry->len);

	if (entry->kind == ENTRY_RECEIVE && tag_decode(snapshot->head, entry).is_ack)
		return text_of("waits for %s to receive its synchronous send (%s)", peer, tag);
	switch (entry->kind) {
	case ENTRY_RECEIVE:
		return text_of("waits for a message from %s (%s)", peer, tag);
	case ENTRY_PROBE:
		return text_of("probes for a message from %s (%s)", peer, tag);
	case ENTRY_MESSAGE:
		return text_of("has not received %s that came from %s (%s)", len, peer, tag);
	case ENTRY_UNMATCHED_SEND:
		return text_of("waits for %s to receive its send of %s (%s)", peer, len, tag);
	case ENTRY_SEND:
		return text_of("is sending %s to %s (%s)", len, peer, tag);
	case ENTRY_RMA:
		return text_of("waits for %s to answer an RMA operation on %s", peer, len);
	default:
		return text_of("waits for the rest of %s from %s", len, peer);
	}
}

const char *path_error_text(const struct snapshot_path *path)
{
	if (path->why[0])
		return path->why;
	if (!path->err)
		return "a host takes the connection, and no process answers";
	if (path->err == FI_ETIMEDOUT)
		return "no answer";
	if (path->err == FI_EAGAIN || path->err == FI_EBUSY)
		return "the host answers, but not at that port: a firewall may drop it";
	if (path->err == FI_EMFILE)
		return "this rank is at its hard limit on descriptors (ulimit -n)";
	return path->err > 0 ? weft_strerror(path->err) : error_text(path->err);
}

const char *path_text(const struct snapshot *snapshot, const struct snapshot_path *path)
{
	const char *address = socket_text(path->socket);

	return text_of("%s%s%s: %s", snapshot->links[path->link].name, address ? " " : "",
		       address ? address : "", path_error_text(path));
}
