/* SPDX-License-Identifier: BSD-2-Clause */
/* The verdict on a job, and what it was reached without. */
#include <math.h>

#include "src/tools/top/why.h"

const char *const verdict_names[] = { "moving", "unknown", "stalled" };

/* @text may be NULL. */
static void add_note(struct job *job, const char *text)
{
	if (text && job->unseen_count < NOTES_MAX)
		job->unseen[job->unseen_count++] = text;
}

static bool hides_matching(const struct process *process)
{
	return process->hides_matching;
}

static bool has_raw_tags(const struct process *process)
{
	for_each_fresh(endpoint, process)
		if (tags_are_raw(endpoint->now.head) && endpoint->now.head->entry_count)
			return true;
	return false;
}

static bool has_other_threads(const struct process *process)
{
	return process->state == STATE_WAITING && process->has_other_threads;
}

static bool dozes(const struct process *process)
{
	return process->state == STATE_WAITING && process->dozes;
}

static bool is_partial(const struct process *process)
{
	return process->is_partial;
}

static bool has_silent_endpoint(const struct process *process)
{
	return has_answered(process) && process->has_silent_endpoint;
}

static const struct remark blind_spots[] = {
	{ process_hides_traffic,
	  "messages within a host, at %s: the MPI's own shared memory has them, unless weft-run has --all-traffic." },
	{ hides_matching,
	  "receives and tags, at %s: the MPI matches messages by itself, as Open MPI's pml ob1 does." },
	{ has_raw_tags, "the meaning of the tags, at %s: the layout of this MPI is not known." },
	{ has_other_threads, "what the other threads of %s do, which may yet end the wait." },
	{ dozes, "whether the pauses between the polls of %s are sleeps or I/O." },
	{ is_partial, "all but the oldest entries of the long queues of %s." },
	{ has_silent_endpoint, "an endpoint of %s, which nothing makes progress on." },
};

/* One note for each way of not answering. A stopped process has a cause of its own. */
static void note_unanswered(struct job *job)
{
	bool *is_noted = scratch(job->processes.count, sizeof(*is_noted));

	for_each(first, job->processes.members, job->processes.count) {
		struct group alike = { 0 };

		if (has_answered(*first) || (*first)->state == STATE_STOPPED ||
		    (*first)->state == STATE_GONE || is_noted[(*first)->index])
			continue;
		for_each(at, job->processes.members, job->processes.count) {
			if ((*at)->state != (*first)->state || (*at)->err != (*first)->err)
				continue;
			is_noted[(*at)->index] = true;
			group_add(&alike, *at);
		}
		add_note(job, text_of("%s: %s.", group_text(&alike), error_text((*first)->err)));
	}
}

static void note_unseen(struct job *job)
{
	note_unanswered(job);
	if (job->missing_count)
		add_note(job, text_of("%s: no rank that answered knows an address that is theirs.",
				      ranks_text(job->missing, job->missing_count)));
	for_each(spot, blind_spots, WEFT_ARRAY_SIZE(blind_spots))
		add_note(job, remark_text(spot, job));
}

/* Return how long nothing has moved at any process that waits, or -1 if none does. */
static double stall_time(const struct graph *graph)
{
	double least = INFINITY;

	for_each(node, graph->nodes, graph->count)
		if (node->is_waiting && !(node->leads & LEADS_TO(STATE_MOVING)))
			least = fmin(least, node->process->waited);
	return isinf(least) ? -1 : least;
}

static void summarize_stall(struct graph *graph)
{
	const struct cause *root = graph->job->causes;
	double time = stall_time(graph);

	graph->job->verdict = VERDICT_STALLED;
	graph->job->summary = text_of("%s stalled%s%s%s", time < 0 ? "is" : "has been",
				      graph->is_moving ? " in part" : "",
				      time < 0 ? "" : text_of(" for %s", duration_text(time)),
				      root->may_end ? ", but may go on by itself" : "");
}

static void summarize_other(struct graph *graph)
{
	struct group computing = { 0 }, polling = { 0 };
	struct job *job = graph->job;

	for_each(node, graph->nodes, graph->count) {
		if (node->process->state == STATE_COMPUTING)
			group_add(&computing, node->process);
		else if (node->is_waiting &&
			 node->leads & (LEADS_ON | LEADS_TO_KNOT | LEADS_TO(STATE_GONE)))
			group_add(&polling, node->process);
	}
	job->verdict = graph->is_moving || (computing.count && !polling.count) ? VERDICT_MOVING :
										 VERDICT_UNKNOWN;
	if (graph->is_moving)
		job->summary = "is moving";
	else if (job->verdict == VERDICT_MOVING)
		job->summary = text_of("is at work: %s %s computing", group_text(&computing),
				       verb_for(&computing, "is", "are"));
	else if (!polling.count)
		job->summary = "may be moving or not";
	else
		job->summary = text_of(
			"may be moving or not: %s %s for something that Weft does not see%s",
			group_text(&polling), verb_for(&polling, "waits", "wait"),
			computing.count ? text_of(", and %s %s computing", group_text(&computing),
						  verb_for(&computing, "is", "are")) :
					  "");
}

void why_explain(struct job *job)
{
	struct graph *graph = graph_build(job);
	bool stalls = false;

	explain_paths(graph);
	explain_limits(graph);
	explain_absent(graph);
	explain_mismatches(graph);
	explain_knots(graph);
	note_unseen(job);
	for (const struct cause *cause = job->causes; cause; cause = cause->next)
		stalls |= cause->stalls;
	if (stalls)
		summarize_stall(graph);
	else
		summarize_other(graph);
}

bool why_needs_time(const struct job *job, double since)
{
	bool is_young = false;

	for_each(at, job->processes.members, job->processes.count) {
		if (!has_answered(*at))
			continue;
		if ((*at)->idle < (*at)->seen_at - since)
			return false;
		is_young |= (*at)->idle < STALL_TIME ||
			    ((*at)->computes && (*at)->away < STALL_TIME &&
			     (*at)->away > (*at)->seen_at - since) ||
			    (!(*at)->computes && (*at)->waited < STALL_TIME);
	}
	return is_young;
}
