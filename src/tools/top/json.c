/* SPDX-License-Identifier: BSD-2-Clause */
/* All of a view as JSON, by the schema in docs/weft-top.md. */
#include <inttypes.h>

#include "src/tools/json.h"
#include "src/tools/top/top.h"

#define SCHEMA 1 /* Raise it if a member goes, or changes its meaning. */

static void optional_number(const char *key, int64_t value, int64_t least)
{
	if (value >= least)
		json_integer(key, value);
	else
		json_string(key, NULL);
}

static void optional_time(const char *key, double seconds, bool is_known)
{
	if (is_known)
		json_real(key, seconds);
	else
		json_string(key, NULL);
}

static void texts(const char *key, const char *const *list, size_t count)
{
	json_open(key, '[');
	for_each(text, list, count)
		json_string(NULL, *text);
	json_close(']');
}

static void show_links(const struct process *process)
{
	static const char *const names[FLOWS] = { "sent", "sent_bytes", "received",
						  "received_bytes" };

	json_open("links", '[');
	for_each(traffic, process->links, process->link_count) {
		json_open(NULL, '{');
		json_string("name", traffic->link);
		for (size_t flow = 0; flow < FLOWS; flow++) {
			json_number(names[flow], traffic->totals[flow]);
			json_real(text_of("%s_per_second", names[flow]), traffic->rates[flow]);
		}
		json_close('}');
	}
	json_close(']');
}

static void show_sizes(const struct process *process)
{
	json_open("sizes", '[');
	for (size_t i = 0; i < SIZE_CLASSES; i++) {
		if (!process->sizes[i])
			continue;
		json_open(NULL, '{');
		json_number("from_bytes", i ? UINT64_C(1) << i : 0);
		json_number("count", process->sizes[i]);
		json_close('}');
	}
	json_close(']');
}

static void show_paths(const struct snapshot *snapshot, uint32_t peer)
{
	json_open("paths", '[');
	for_each(path, snapshot->paths, snapshot->head->path_count) {
		if (path->peer != peer)
			continue;
		json_open(NULL, '{');
		json_string("link", snapshot->links[path->link].name);
		json_string("address", socket_text(path->socket));
		json_string("error", path_error_text(path));
		json_close('}');
	}
	json_close(']');
}

static int rank_of(const struct snapshot *snapshot, uint32_t peer)
{
	if (peer == NO_PEER)
		return -1;
	return snapshot->processes[peer] ? snapshot->processes[peer]->rank :
					   snapshot->peers[peer].rank;
}

static void show_peer(const struct snapshot *snapshot, uint32_t index)
{
	const struct snapshot_peer *peer = &snapshot->peers[index];
	const struct process *process = snapshot->processes[index];

	json_open(NULL, '{');
	optional_number("rank", rank_of(snapshot, index), 0);
	optional_number("pid", process ? process->pid : peer->pid, 1);
	json_string("address", socket_text(peer->socket));
	json_string("link", peer_link(snapshot, peer));
	json_string("state", peer_state_names[peer->state]);
	json_bool("lacks_credit", peer->flags & PEER_LACKS_CREDIT);
	json_number("sent", peer->sent);
	json_number("sent_bytes", peer->sent_bytes);
	json_number("read_bytes", peer->read_bytes);
	json_number("receives", peer->receives);
	json_number("sends", peer->sends);
	json_number("unexpected_bytes", peer->unexpected_bytes);
	show_paths(snapshot, index);
	json_close('}');
}

static void show_mpi_tag(struct mpi_tag tag)
{
	if (!tag.is_known || (tag.is_internal && !tag.is_ack)) {
		json_string("mpi", NULL);
		return;
	}
	json_open("mpi", '{');
	json_number("communicator", tag.communicator);
	optional_number("source", tag.source, 0);
	optional_number("tag", tag.tag, tag.is_any_tag ? INT64_MAX : INT64_MIN);
	json_bool("collective", tag.is_collective);
	json_bool("acknowledgement", tag.is_ack);
	json_close('}');
}

static void show_entry(const struct snapshot *snapshot, const struct snapshot_entry *entry)
{
	static const char *const kinds[ENTRY_KINDS] = { "receive",	  "probe", "unexpected",
							"unmatched_send", "send",  "rma",
							"arriving" };

	json_open(NULL, '{');
	json_string("kind", kinds[entry->kind]);
	json_number("count", entry->count);
	optional_number("peer", entry->peer == NO_PEER ? -1 : (int64_t)entry->peer, 0);
	optional_number("rank", rank_of(snapshot, entry->peer), 0);
	json_number("bytes", entry->len);
	json_string("tag", entry->is_tagged ? text_of("0x%016" PRIx64, entry->tag) : NULL);
	json_string("ignore", entry->is_tagged ? text_of("0x%016" PRIx64, entry->ignore) : NULL);
	show_mpi_tag(tag_decode(snapshot->head, entry));
	json_close('}');
}

static void show_endpoint(const struct snapshot *snapshot)
{
	json_open(NULL, '{');
	json_string("provider", snapshot->head->provider);
	json_number("unexpected_limit_bytes", snapshot->head->unexpected_cap);
	json_bool("partial", snapshot->head->flags & SNAPSHOT_IS_PARTIAL);
	json_open("peers", '[');
	for (uint32_t i = 0; i < snapshot->head->peer_count; i++)
		show_peer(snapshot, i);
	json_close(']');
	json_open("queue", '[');
	for_each(entry, snapshot->entries, snapshot->head->entry_count)
		show_entry(snapshot, entry);
	json_close(']');
	json_close('}');
}

static void show_one_process(const struct process *process)
{
	bool is_known = has_answered(process);

	json_open(NULL, '{');
	optional_number("rank", process->rank, 0);
	optional_number("pid", process->pid, 1);
	json_string("host", process->host);
	json_string("program", process->program);
	json_string("state", state_names[process->state]);
	json_string("error",
		    is_known || process->state == STATE_STOPPED || process->state == STATE_GONE ?
			    NULL :
			    error_text(process->err));
	optional_time("idle_seconds", process->idle, is_known);
	optional_time("away_seconds", process->away, is_known);
	json_number("receives", process->receives);
	json_number("sends", process->sends);
	json_number("unexpected", process->unexpected);
	json_number("unexpected_bytes", process->unexpected_bytes);
	json_number("resumes", process->resumes);
	show_links(process);
	show_sizes(process);
	json_open("endpoints", '[');
	for_each_fresh(endpoint, process)
		show_endpoint(&endpoint->now);
	json_close(']');
	json_close('}');
}

static void show_cause(const struct cause *cause)
{
	json_open(NULL, '{');
	json_string("kind", cause_names[cause->kind]);
	json_bool("stalls", cause->stalls);
	json_string("text", cause->text);
	texts("details", cause->details, cause->detail_count);
	json_open("ranks", '[');
	for_each(at, cause->culprits.members, cause->culprits.count)
		if ((*at)->rank >= 0)
			json_integer(NULL, (*at)->rank);
	json_close(']');
	json_close('}');
}

static void show_one_job(const struct job *job, const struct process *only)
{
	json_open(NULL, '{');
	json_string("name", job->launch->job[0] ? job->launch->job : NULL);
	json_string("program", job->program);
	json_string("mpi", job->mpi ? mpi_text(job->mpi) : NULL);
	optional_number("size", job->launch->size, 0);
	json_string("verdict", verdict_names[job->verdict]);
	json_string("summary", text_of("%s %s.", job_text(job), job->summary));
	json_open("causes", '[');
	for (const struct cause *cause = job->causes; cause; cause = cause->next)
		show_cause(cause);
	json_close(']');
	texts("unseen", job->unseen, job->unseen_count);
	json_open("processes", '[');
	for_each(at, job->processes.members, job->processes.count)
		if (!only || *at == only)
			show_one_process(*at);
	json_close(']');
	json_close('}');
}

void show_json(struct job *jobs, const struct process *only)
{
	json_open(NULL, '{');
	json_number("schema", SCHEMA);
	json_open("jobs", '[');
	for (const struct job *job = jobs; job; job = job->next)
		if (!only || only->job == job)
			show_one_job(job, only);
	json_close(']');
	json_close('}');
}
