/* SPDX-License-Identifier: BSD-2-Clause */
/* The causes that lie in one peer, or in the way to it. */
#include <math.h>
#include <string.h>

#include "src/tools/top/why.h"

#define EXAMPLES_MAX 2

static void add_paths(struct cause *cause, const struct node *node, const struct wait *wait)
{
	cause_detail(cause, text_of("%s, and has tried:", wait_text(node, wait)));
	for_each(path, wait->in->paths, wait->in->head->path_count)
		if (path->peer == wait->peer)
			cause_detail(cause, text_of("  %s", path_text(wait->in, path)));
}

void explain_paths(struct graph *graph)
{
	struct group seekers = { 0 };
	struct cause *cause = NULL;
	const char *first = NULL;
	size_t examples = 0;
	double since = 0;

	for_each(node, graph->nodes, graph->count) {
		for (const struct wait *wait = node->waits; wait; wait = wait->next) {
			if (!wait->is_broken)
				continue;
			cause = cause ? cause : cause_add(graph->job, CAUSE_UNREACHABLE, "");
			first = first ? first : peer_text(wait->in, wait->peer);
			group_add(&seekers, node->process);
			if (wait->on)
				group_add(&cause->culprits, wait->on);
			since = fmax(since, (double)wait->in->peers[wait->peer].since / WEFT_SEC);
			if (examples++ < EXAMPLES_MAX)
				add_paths(cause, node, wait);
		}
	}
	if (cause)
		cause->text = text_of("%s %s not been able to reach %s for %s.",
				      capitalized(group_text(&seekers)),
				      verb_for(&seekers, "has", "have"),
				      cause->culprits.count ? group_text(&cause->culprits) : first,
				      duration_text(since));
}

static size_t count_in_state(const struct graph *graph, enum state state)
{
	size_t count = 0;

	for_each(node, graph->nodes, graph->count)
		count += node->process->state == state;
	return count;
}

/* While several ranks compute, or one that still makes calls, the job is at work. */
static bool all_wait_for_one_at_work(const struct graph *graph)
{
	for_each(node, graph->nodes, graph->count)
		if (node->leads & LEADS_ON || node->is_in_doubt ||
		    (node->process->state == STATE_COMPUTING && node->process->away < STALL_TIME))
			return false;
	return count_in_state(graph, STATE_COMPUTING) == 1;
}

enum limit { LIMIT_MEMORY, LIMIT_CQ, LIMIT_RMA, LIMITS };

/* Return the snapshot in which @receiver holds @sender back for that reason, or NULL. */
static const struct snapshot *holder_of(const struct process *receiver,
					const struct process *sender, unsigned int flag)
{
	for_each_fresh(endpoint, receiver) {
		const struct snapshot *snapshot = &endpoint->now;

		for (size_t i = 0; i < snapshot->head->peer_count; i++)
			if (snapshot->peers[i].flags & flag && snapshot->processes[i] == sender)
				return snapshot;
	}
	return NULL;
}

static const char *memory_text(const struct process *receiver, const struct snapshot_head *head)
{
	return text_of(
		"%s holds %s unexpected messages in %s, and the limit is %s%s",
		process_text(receiver), count_text((double)head->unexpected),
		bytes_text((double)head->unexpected_bytes),
		bytes_text((double)head->unexpected_cap),
		head->flags & SNAPSHOT_CAP_IS_SET ?
			"" :
			"; unset, it grows only for a receiver that waits, and while memory is free");
}

/* Return how the limit holds the node back in this wait, or NULL if it does not. */
static const char *evidence_of(enum limit limit, const struct node *node, const struct wait *wait)
{
	unsigned int flags = wait->in->peers[wait->peer].flags;
	const struct snapshot *holder;

	if (limit == LIMIT_RMA)
		return flags & PEER_AT_RMA_LIMIT ? "nothing more is sent until some are answered" :
						   NULL;
	if (!(flags & PEER_LACKS_CREDIT) || !wait->on)
		return NULL;
	holder = holder_of(wait->on, node->process,
			   limit == LIMIT_CQ ? PEER_HELD_FOR_CQ : PEER_HELD_FOR_MEMORY);
	if (holder && limit == LIMIT_CQ)
		return text_of("%s does not read its receive CQ", process_text(wait->on));
	return holder ? memory_text(wait->on, holder->head) : NULL;
}

static void explain_limit(struct graph *graph, enum limit limit)
{
	static const char *const names[LIMITS] = {
		"FI_WEFT_UNEXPECTED_MAX, the limit on unexpected messages,",
		"FI_WEFT_UNEXPECTED_MAX, which also limits unread CQ entries,",
		"the limit of 4,096 unanswered RMA operations"
	};
	struct group senders = { 0 };
	struct cause *cause = NULL;

	for_each(node, graph->nodes, graph->count) {
		for (const struct wait *wait = node->waits; wait; wait = wait->next) {
			const char *evidence = evidence_of(limit, node, wait);

			if (!evidence || !wait->on)
				continue;
			if (!cause) {
				cause = cause_add(graph->job, CAUSE_LIMIT, "");
				cause_detail(cause, wait_text(node, wait));
				cause_detail(cause, evidence);
			}
			group_add(&senders, node->process);
			group_add(&cause->culprits, wait->on);
		}
	}
	if (!cause)
		return;
	cause->may_end = true;
	for_each(at, cause->culprits.members, cause->culprits.count)
		cause->may_end &= (*at)->state == STATE_COMPUTING;
	cause->stalls = cause->may_end ? all_wait_for_one_at_work(graph) : !graph->is_moving;
	cause->text = text_of("%s %s held back by %s at %s.", capitalized(group_text(&senders)),
			      verb_for(&senders, "is", "are"), names[limit],
			      group_text(&cause->culprits));
}

void explain_limits(struct graph *graph)
{
	for (enum limit limit = 0; limit < LIMITS; limit++)
		explain_limit(graph, limit);
}

/* Those that wait for the processes in one state, and those processes. */
struct queue {
	struct group waiters, awaited;
	const char *example;
	double waited; /* The longest. */
	bool is_certain;
};

static void add_awaited(struct queue *queue, const struct node *node, enum state state)
{
	for (const struct wait *wait = node->waits; wait; wait = wait->next) {
		if (!wait->on || wait->on->state != state || wait->is_broken)
			continue;
		group_add(&queue->awaited, wait->on);
		queue->example = queue->example ? queue->example : wait_text(node, wait);
		queue->is_certain = true;
	}
}

static struct queue queue_for(struct graph *graph, enum state state)
{
	struct queue queue = { 0 };
	bool takes_any = false;

	for_each(node, graph->nodes, graph->count) {
		if (!node->is_waiting || !(node->leads & LEADS_TO(state)))
			continue;
		group_add(&queue.waiters, node->process);
		queue.waited = fmax(queue.waited, node->process->waited);
		add_awaited(&queue, node, state);
		takes_any |= node->takes_any_source || !node->waits;
		/* One that has posted nothing for a rank that has gone may be at its end too. */
		queue.is_certain |= !(node->leads & LEADS_ON) &&
				    (state != STATE_GONE || node->takes_any_source);
	}
	for_each(node, graph->nodes, graph->count)
		if (node->process->state == state && takes_any && !queue.example)
			group_add(&queue.awaited, node->process);
	return queue;
}

static const char *pid_text(const struct group *group)
{
	const struct process *first = *group->members;

	if (group->count > 1 || first->rank < 0 || first->pid <= 0)
		return "";
	if (first->host)
		return text_of(" (process %d on %s)", first->pid, first->host);
	return text_of(" (process %d%s%s)", first->pid, first->address ? " at " : "",
		       first->address ? first->address : "");
}

static const char *computing_text(const struct group *group)
{
	double away = INFINITY, idle = INFINITY;

	for_each(at, group->members, group->count) {
		away = fmin(away, (*at)->away);
		idle = fmin(idle, (*at)->idle);
	}
	return text_of("%s been computing for %s", verb_for(group, "has", "have"),
		       duration_text(away >= STALL_TIME ? away : idle));
}

static const char *absence_text(const struct graph *graph, const struct group *group,
				enum state state)
{
	const struct process *first = *group->members;
	bool lacks_thread = false;

	for_each(node, graph->nodes, graph->count)
		lacks_thread |= node->process->lacks_thread;
	switch (state) {
	case STATE_STOPPED:
		return text_of("%s stopped, by a signal or a debugger",
			       verb_for(group, "is", "are"));
	case STATE_SILENT:
		return text_of("%s not answer though %s: %s", verb_for(group, "does", "do"),
			       verb_for(group, "its host does", "their hosts do"),
			       lacks_thread ? "stopped, or computing with no progress thread" :
					      "stopped, most likely");
	case STATE_UNREACHABLE:
		return text_of("cannot be reached from this host: %s", error_text(first->err));
	case STATE_GONE:
		return first->gone ? text_of("%s been gone for %s", verb_for(group, "has", "have"),
					     duration_text(first->gone)) :
				     text_of("%s gone, or %s opened no endpoint",
					     verb_for(group, "is", "are"),
					     verb_for(group, "has", "have"));
	default:
		return computing_text(group);
	}
}

static bool has_said(const struct job *job, const char *text)
{
	for (const struct cause *cause = job->causes; cause; cause = cause->next)
		if (cause->detail_count && !strcmp(cause->details[0], text))
			return true;
	return false;
}

static void explain_state(struct graph *graph, enum state state, enum cause_kind kind)
{
	struct queue queue = queue_for(graph, state);
	const char *waiters, *awaited;
	struct cause *cause;

	if (!queue.awaited.count || (!queue.is_certain && state != STATE_STOPPED))
		return;
	waiters = group_text(&queue.waiters);
	awaited = group_text(&queue.awaited);
	cause = cause_add(graph->job, kind,
			  text_of("%s %s waited %s for %s%s, which %s.", waiters,
				  verb_for(&queue.waiters, "has", "have"),
				  duration_text(queue.waited), awaited, pid_text(&queue.awaited),
				  absence_text(graph, &queue.awaited, state)));
	cause->culprits = queue.awaited;
	cause->may_end = state == STATE_COMPUTING;
	cause->stalls = !cause->may_end || all_wait_for_one_at_work(graph);
	if (queue.example && !has_said(graph->job, queue.example))
		cause_detail(cause, queue.example);
	if (state == STATE_COMPUTING)
		cause_detail(
			cause,
			"computing is any time outside the library, so it may also be I/O, a sleep or an endless loop");
}

/* A job that stands still with a stopped process is stalled, though nobody is seen to wait. */
static void explain_stopped(struct graph *graph)
{
	struct group stopped = { 0 };
	struct cause *cause;
	const char *text;

	for (cause = graph->job->causes; cause; cause = cause->next)
		if (cause->kind == CAUSE_STOPPED)
			return;
	for_each(node, graph->nodes, graph->count)
		if (node->process->state == STATE_STOPPED)
			group_add(&stopped, node->process);
	if (!stopped.count)
		return;
	text = group_text(&stopped);
	cause = cause_add(graph->job, CAUSE_STOPPED,
			  text_of("%s%s %s.", text, pid_text(&stopped),
				  absence_text(graph, &stopped, STATE_STOPPED)));
	cause->culprits = stopped;
	cause->stalls = !graph->is_moving && !count_in_state(graph, STATE_COMPUTING);
}

void explain_absent(struct graph *graph)
{
	explain_state(graph, STATE_UNREACHABLE, CAUSE_UNREACHABLE);
	explain_state(graph, STATE_STOPPED, CAUSE_STOPPED);
	explain_stopped(graph);
	explain_state(graph, STATE_SILENT, CAUSE_SILENT);
	explain_state(graph, STATE_GONE, CAUSE_GONE);
	explain_state(graph, STATE_COMPUTING, CAUSE_COMPUTING);
}
