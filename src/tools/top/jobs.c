/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * From endpoints to processes and jobs. Ranks are of one job if their launcher gives them one name
 * for it, or if it gives none and they have one parent or know each other's addresses. Processes
 * that are no ranks are of one job if they know each other.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "src/tools/top/top.h"

/* Endpoints with equal keys belong together. */
struct keyed {
	struct endpoint *endpoint;
	const char *key;
};

static int by_key(const void *a, const void *b)
{
	return strcmp(((const struct keyed *)a)->key, ((const struct keyed *)b)->key);
}

/* Call @join for each endpoint that has a key, with the first that has the same. */
static void gather(struct survey *survey,
		   const char *(*key_of)(const struct survey *, struct endpoint *),
		   void (*join)(struct endpoint *first, struct endpoint *endpoint))
{
	struct keyed *list = scratch(survey->count, sizeof(*list)), *first = list;
	size_t count = 0;

	for_each(at, survey->endpoints, survey->count) {
		list[count] = (struct keyed){ *at, key_of(survey, *at) };
		count += !!list[count].key;
	}
	qsort(list, count, sizeof(*list), by_key);
	for_each(at, list, count) {
		first = by_key(first, at) ? at : first;
		join(first->endpoint, at->endpoint);
	}
}

static const char *job_key(const struct survey *survey, struct endpoint *endpoint)
{
	const struct weft_rank *rank = endpoint_rank(endpoint);
	const struct snapshot_head *head = endpoint->now.head;

	if (!rank)
		return NULL;
	if (rank->job[0])
		return text_of("%d named %s", rank->size, rank->job);
	if (survey->report_to) /* The process may have ended, or be on another host. */
		return head ? text_of("%d by %d on %s", rank->size, head->parent, head->host) :
			      NULL;
	if (rank->rank < 0)
		return NULL;
	if (endpoint->local.pid > 0 && !endpoint->local.launcher)
		endpoint->local.launcher = proc_find_launcher(
			endpoint->local.pid,
			head && head->pid == endpoint->local.pid ? head->parent : 0, rank);
	return endpoint->local.launcher ?
		       text_of("%d by %d", rank->size, endpoint->local.launcher) :
		       NULL;
}

/* Processes in containers may have one host name and one process id. */
static const char *process_key(const struct survey *survey, struct endpoint *endpoint)
{
	const struct snapshot_head *head = endpoint->now.head;

	if (endpoint->local.pid > 0 && !(head && survey->report_to))
		return text_of("%d", endpoint->local.pid);
	if (head)
		return text_of("%d %d %s", head->pid, head->rank.rank, head->host);
	return endpoint->local.pid ? text_of("%p", (void *)endpoint) : NULL;
}

static void add_to_process(struct process *process, struct endpoint *endpoint)
{
	endpoint->process = process;
	endpoint->sibling = process->endpoints;
	process->endpoints = endpoint;
}

static void join_process(struct endpoint *first, struct endpoint *endpoint)
{
	struct process *process = first->process;

	if (!process) {
		process = scratch(1, sizeof(*process));
		process->rank = endpoint_rank(first)->rank < 0 ? -1 : endpoint_rank(first)->rank;
		process->pid = first->local.pid > 0 ? first->local.pid :
			       first->now.head	    ? first->now.head->pid :
						      0;
	}
	add_to_process(process, endpoint);
	endpoint_join(first, endpoint);
}

static struct job *job_of(struct job ***end, struct endpoint *endpoint)
{
	struct process *first = endpoint_group(endpoint)->process;

	if (!first->job) {
		first->job = **end = scratch(1, sizeof(struct job));
		*end = &first->job->next;
		first->job->launch = endpoint_rank(endpoint);
	}
	return first->job;
}

static void find_missing(struct job *job)
{
	size_t size = job->launch->size > 0 ? (size_t)job->launch->size : 0;
	bool *is_found = scratch(size, sizeof(*is_found));

	job->missing = scratch(size, sizeof(*job->missing));
	job->missing_count = 0;
	for_each(at, job->processes.members, job->processes.count)
		if ((size_t)(*at)->rank < size)
			is_found[(*at)->rank] = true;
	for (size_t rank = 0; rank < size; rank++)
		if (!is_found[rank])
			job->missing[job->missing_count++] = (int)rank;
}

static struct process *add_process(struct job *job, int rank, pid_t pid)
{
	struct process *process = scratch(1, sizeof(*process));

	*process = (struct process){ .job = job, .rank = rank, .pid = pid };
	group_add(&job->processes, process);
	return process;
}

/* An endpoint that has never answered is known only by what its peer was told as they connected. */
static void place_silent(struct endpoint *endpoint)
{
	struct job *job = endpoint->remote.referrer->process->job;
	const struct snapshot_peer *told = &endpoint->remote.told;
	int rank = told->rank < 0 || job->launch->rank < 0 ? -1 : told->rank;

	for_each(at, job->processes.members, job->processes.count) {
		if (rank < 0 || (*at)->rank != rank)
			continue;
		if ((*at)->pid == told->pid ||
		    ((*at)->endpoints->now.head && (*at)->endpoints->now.head->pid == told->pid)) {
			add_to_process(*at, endpoint);
			return;
		}
		rank = -1; /* It is of another job. */
	}
	add_to_process(add_process(job, rank, told->pid), endpoint);
}

/* With one rank missing, the addresses that nothing is known of are that rank's. */
static void place_nameless(struct survey *survey, struct job *job)
{
	struct process *last = NULL;

	find_missing(job);
	for_each(at, survey->endpoints, survey->count) {
		if ((*at)->process || (*at)->remote.referrer->process->job != job)
			continue;
		if (job->missing_count != 1 || !last)
			last = add_process(job, job->missing_count == 1 ? *job->missing : -1, 0);
		add_to_process(last, *at);
	}
	find_missing(job);
}

/* Each rank of a job on one host has a socket here, for as long as it has an endpoint. */
static void add_vanished(struct job *job)
{
	if (job->launch->size != job->launch->local_size)
		return;
	for_each(rank, job->missing, job->missing_count)
		add_process(job, *rank, 0)->state = STATE_GONE;
	job->missing_count = 0;
}

static int by_rank(const void *a, const void *b)
{
	const struct process *first = *(struct process *const *)a,
			     *second = *(struct process *const *)b;

	if (first->rank != second->rank)
		return (unsigned int)first->rank < (unsigned int)second->rank ? -1 : 1;
	return (first->pid > second->pid) - (first->pid < second->pid);
}

static void finish_job(struct job *job)
{
	size_t index = 0;

	qsort(job->processes.members, job->processes.count, sizeof(struct process *), by_rank);
	for_each(at, job->processes.members, job->processes.count) {
		(*at)->index = index++;
		if ((*at)->endpoints)
			process_summarize(*at);
		if (!job->program)
			job->program = (*at)->program;
		if (!job->mpi && (*at)->head && (*at)->head->mpi.name[0])
			job->mpi = &(*at)->head->mpi;
	}
}

static void resolve_peers(struct survey *survey, struct snapshot *snapshot)
{
	snapshot->processes = scratch(snapshot->head->peer_count, sizeof(struct process *));
	for (size_t i = 0; i < snapshot->head->peer_count; i++) {
		const struct snapshot_peer *peer = &snapshot->peers[i];
		struct endpoint *endpoint = survey_find_peer(survey, peer);

		snapshot->processes[i] = endpoint ? endpoint->process : NULL;
		if (endpoint && peer->incarnation &&
		    (peer->state == PEER_CLOSED || peer->state == PEER_FAILED))
			endpoint->process->gone =
				fmax(endpoint->process->gone, (double)peer->since / WEFT_SEC);
	}
}

static bool is_here(const struct job *job)
{
	for_each(at, job->processes.members, job->processes.count)
		for (struct endpoint *each = (*at)->endpoints; each; each = each->sibling)
			if (each->local.pid && each->err != GONE)
				return true;
	return false;
}

/* A job's ranks stay on show when they have gone. Other processes come and go without end. */
static bool can_be_forgotten(const struct endpoint *endpoint)
{
	const struct process *process = endpoint->process;

	if (endpoint->err != GONE)
		return false;
	if (endpoint->remote.referrer)
		return process->rank < 0;
	return process->rank < 0 || process->state != STATE_GONE || !is_here(process->job);
}

static struct job *drop_ended(struct survey *survey, struct job *jobs)
{
	for_each(at, survey->endpoints, survey->count)
		(*at)->is_forgotten = can_be_forgotten(*at);
	for (struct job **at = &jobs; *at;) {
		bool is_gone = true;

		for_each(process, (*at)->processes.members, (*at)->processes.count)
			is_gone &= (*process)->state == STATE_GONE;
		if (is_gone)
			*at = (*at)->next;
		else
			at = &(*at)->next;
	}
	return jobs;
}

static bool can_be_one_job(struct job *job, const struct job *part)
{
	bool *is_missing;

	if (job->launch->job[0] || part->launch->job[0] || job->launch->size != part->launch->size)
		return false;
	if (job->launch->size <= 0)
		return true;
	is_missing = scratch((size_t)job->launch->size, sizeof(*is_missing));
	find_missing(job);
	for_each(rank, job->missing, job->missing_count)
		is_missing[*rank] = true;
	for_each(at, part->processes.members, part->processes.count)
		if ((*at)->rank < 0 || (*at)->rank >= job->launch->size || !is_missing[(*at)->rank])
			return false;
	return true;
}

/* Ranks that wrappers started, and that have not talked through Weft, have nothing in common. */
static void merge_parts(struct job *jobs)
{
	for (struct job *job = jobs; job; job = job->next) {
		while (job->next && can_be_one_job(job, job->next)) {
			for_each(at, job->next->processes.members, job->next->processes.count) {
				(*at)->job = job;
				group_add(&job->processes, *at);
			}
			job->next = job->next->next;
		}
	}
}

struct job *jobs_build(struct survey *survey)
{
	struct job *jobs = NULL, **end = &jobs;

	for_each(at, survey->endpoints, survey->count)
		(*at)->process = NULL;
	survey_join_peers(survey);
	gather(survey, job_key, endpoint_join);
	gather(survey, process_key, join_process);
	for_each(at, survey->endpoints, survey->count) {
		struct process *process = (*at)->process;

		if (!process || process->endpoints != *at)
			continue;
		process->job = job_of(&end, *at);
		group_add(&process->job->processes, process);
	}
	if (survey->report_to)
		merge_parts(jobs);
	for_each(at, survey->endpoints, survey->count)
		if (!(*at)->process && (*at)->remote.told.pid)
			place_silent(*at);
	for (struct job *job = jobs; job; job = job->next) {
		place_nameless(survey, job);
		if (!survey->report_to)
			add_vanished(job);
		finish_job(job);
	}
	for_each(at, survey->endpoints, survey->count)
		if ((*at)->now.head)
			resolve_peers(survey, &(*at)->now);
	return survey->report_to ? jobs : drop_ended(survey, jobs);
}

static bool is_selected(const struct job *job, pid_t pid)
{
	for_each(at, job->processes.members, job->processes.count)
		for (struct endpoint *each = (*at)->endpoints; each; each = each->sibling)
			if (each->local.pid > 0 && proc_descends_from(each->local.pid, pid))
				return true;
	return false;
}

struct job *jobs_select(struct job *jobs, struct selection selection)
{
	for (struct job **at = &jobs; selection.pid && *at;) {
		if (is_selected(*at, selection.pid))
			at = &(*at)->next;
		else
			*at = (*at)->next;
	}
	return jobs;
}

struct process *jobs_find_rank(struct job *jobs, int rank)
{
	for (struct job *job = jobs; job; job = job->next)
		for_each(at, job->processes.members, job->processes.count)
			if ((*at)->rank == rank)
				return *at;
	return NULL;
}
