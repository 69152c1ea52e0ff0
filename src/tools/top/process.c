/* SPDX-License-Identifier: BSD-2-Clause */
/* A process, as the sum of its endpoints; and whether it moves, waits or computes. */
#include <limits.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "src/tools/top/top.h"

#define AWAY_TIME 1.0 /* A process that has made no call for so long is not waiting in one. */
/* A poll in vain takes less CPU time, even with a yield or a sleep. More is work between tests. */
#define POLL_TIME_MAX 40e-6
#define CPU_TIME_MIN 2e-3 /* Less tells nothing. */
#define ASLEEP_SHARE 0.25
#define OTHER_THREADS_SHARE 0.25
#define DOZE_TIME 2e-3 /* Between two polls, for each rank that shares the CPU. */

static double seconds(uint64_t nanoseconds)
{
	return (double)nanoseconds / WEFT_SEC;
}

static double growth(uint64_t now, uint64_t before)
{
	return now > before ? (double)(now - before) : 0;
}

struct link_traffic *process_traffic_on(struct process *process, const char *link)
{
	for_each(traffic, process->links, process->link_count)
		if (!strcmp(traffic->link, link))
			return traffic;
	if (process->link_count == LINKS_MAX)
		return NULL;
	process->links[process->link_count].link = link;
	return &process->links[process->link_count++];
}

static uint64_t flow_of(const struct snapshot_link *link, size_t flow)
{
	return (uint64_t[]){ link->sent, link->sent_bytes, link->received,
			     link->received_bytes }[flow];
}

static void add_links(struct process *process, const struct endpoint *endpoint)
{
	const struct snapshot *now = &endpoint->now, *before = &endpoint->before;
	bool has_rates = !endpoint->err && before->head &&
			 before->head->link_count == now->head->link_count;

	for (size_t i = 0; i < now->head->link_count; i++) {
		const struct snapshot_link *link = &now->links[i];
		struct link_traffic *traffic = link->sent || link->received ?
						       process_traffic_on(process, link->name) :
						       NULL;

		for (size_t flow = 0; traffic && flow < FLOWS; flow++) {
			traffic->totals[flow] += flow_of(link, flow);
			if (has_rates)
				traffic->rates[flow] += growth(flow_of(link, flow),
							       flow_of(&before->links[i], flow)) /
							seconds(now->head->now - before->head->now);
		}
	}
}

static void add_counts(struct process *process, const struct endpoint *endpoint)
{
	const struct snapshot_head *head = endpoint->now.head;

	add_links(process, endpoint);
	process->resumes += head->resumed;
	for (size_t i = 0; i < SIZE_CLASSES; i++)
		process->sizes[i] += head->sizes[i];
	process->lacks_thread |= !(head->flags & SNAPSHOT_HAS_THREAD);
	if (endpoint->err)
		return;
	process->receives += head->receives;
	for_each(entry, endpoint->now.entries, head->entry_count)
		if (entry_is_mpis_own(&endpoint->now, entry))
			process->receives -= weft_min(entry->count, process->receives);
	process->sends += head->sends;
	process->unexpected += head->unexpected;
	process->unexpected_bytes += head->unexpected_bytes;
	process->is_partial |= !!(head->flags & SNAPSHOT_IS_PARTIAL);
}

static void note_what_is_hidden(struct process *process)
{
	const struct snapshot_head *head = process->head;
	bool has_tags = false;

	for_each_known(endpoint, process)
		has_tags |= endpoint->now.head->flags & SNAPSHOT_IS_MPIS &&
			    endpoint->now.head->caps & FI_TAGGED;
	if (!head->mpi.name[0])
		return;
	process->hides_matching = !has_tags;
	process->hides_traffic = head->mpi.keeps_local && head->rank.local_size != 1 &&
				 !(has_tags && !strcmp(head->mpi.name, "Open MPI"));
}

/* An MPI may poll one endpoint and leave another alone, so the busiest speaks for the process. */
static void judge(struct process *process)
{
	bool is_eager = false;
	double polling = 0;

	process->idle = process->away = INFINITY;
	process->computes = true;
	for_each_fresh(endpoint, process) {
		const struct snapshot_head *head = endpoint->now.head;
		double other = seconds(head->other_cpu_time), period = seconds(head->period);
		double cpu = seconds(head->cpu_time) - other;
		bool sleeps = head->flags & SNAPSHOT_IS_ASLEEP && cpu <= ASLEEP_SHARE * period;
		bool polls = seconds(head->away) < AWAY_TIME &&
			     (cpu <= CPU_TIME_MIN || cpu <= POLL_TIME_MAX * (double)head->calls);

		process->idle = fmin(process->idle, seconds(head->idle));
		process->away = fmin(process->away, seconds(head->away));
		process->seen_at = fmax(process->seen_at, endpoint->answered_at);
		if (!sleeps && !polls)
			continue;
		process->computes = false;
		process->has_other_threads |=
			head->flags & SNAPSHOT_POLLED_ASIDE ||
			other > fmax(OTHER_THREADS_SHARE * (cpu + other), CPU_TIME_MIN);
		is_eager |= sleeps ||
			    period <= DOZE_TIME * (double)head->ranks_per_cpu * (double)head->calls;
		polling = fmax(polling, seconds(head->polling));
	}
	process->dozes = !is_eager;
	process->waited = fmin(process->idle, polling);
	process->state = process->idle < STALL_TIME ? STATE_MOVING :
			 process->computes	    ? STATE_COMPUTING :
						      STATE_WAITING;
}

/* A refusal may be a firewall's, so for a remote endpoint its peer's word counts too. */
static enum state state_after(const struct endpoint *endpoint)
{
	const struct snapshot_peer *told = &endpoint->remote.told;
	bool is_remote = endpoint->remote.referrer && !endpoint->is_final;

	switch (endpoint->err) {
	case STOPPED:
		return STATE_STOPPED;
	case NO_ANSWER:
		return STATE_SILENT;
	case NO_HOST:
	case FI_ETIMEDOUT:
	case FI_EHOSTUNREACH:
	case FI_ENETUNREACH:
		return STATE_UNREACHABLE;
	case GONE:
		return is_remote && !endpoint->now.head && told->state == PEER_CONNECTED ?
			       STATE_UNKNOWN :
			       STATE_GONE;
	default:
		return is_remote && told->incarnation &&
				       (told->state == PEER_CLOSED || told->state == PEER_FAILED) ?
			       STATE_GONE :
			       STATE_UNKNOWN;
	}
}

static void identify(struct process *process, const struct endpoint *endpoint)
{
	static char own_host[HOST_NAME_MAX + 1];
	const struct snapshot_head *head = endpoint->now.head;

	if (head && (!process->head || head->flags & SNAPSHOT_IS_MPIS)) {
		process->head = head;
		process->host = head->host;
		process->program = head->program;
	}
	if (endpoint->local.process && !process->head) {
		gethostname(own_host, sizeof(own_host) - 1);
		make_printable(own_host, sizeof(own_host));
		process->host = own_host;
		process->program = endpoint->local.process->program;
	}
	if (!process->address)
		process->address = socket_text(endpoint->remote.told.socket);
}

void process_summarize(struct process *process)
{
	bool is_fresh = false;

	process->state = STATES;
	for (struct endpoint *endpoint = process->endpoints; endpoint;
	     endpoint = endpoint->sibling) {
		/* A survey that was ended early leaves requests that are not yet overdue. */
		if (!endpoint->err && !endpoint->now.head)
			endpoint->err = NO_ANSWER;
		identify(process, endpoint);
		is_fresh |= !endpoint->err;
		process->has_silent_endpoint |= endpoint->err == NO_ANSWER;
		if (endpoint->err && state_after(endpoint) < process->state) {
			process->state = state_after(endpoint);
			process->err = endpoint->err;
		}
		if (endpoint->now.head)
			add_counts(process, endpoint);
	}
	if (process->head)
		note_what_is_hidden(process);
	if (is_fresh && process->state != STATE_STOPPED)
		judge(process);
}

bool process_hides_traffic(const struct process *process)
{
	return process->hides_traffic;
}
