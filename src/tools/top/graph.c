/* SPDX-License-Identifier: BSD-2-Clause */
/* Who waits for whom, and where those waits lead. */
#include "src/tools/top/why.h"

#define CONNECT_TIME WEFT_SEC /* A connection that takes longer to make is in trouble. */

bool entry_wants_message(const struct snapshot *snapshot, const struct snapshot_entry *entry)
{
	return entry->kind <= ENTRY_PROBE && !entry_is_mpis_own(snapshot, entry);
}

static int telling_order(const struct snapshot *snapshot, const struct snapshot_entry *entry)
{
	if (entry->kind == ENTRY_MESSAGE ||
	    (entry->kind <= ENTRY_PROBE && !entry_wants_message(snapshot, entry)))
		return 0;
	if (entry->kind == ENTRY_UNMATCHED_SEND)
		return 3;
	return entry->kind <= ENTRY_PROBE ? 2 : 1;
}

const struct snapshot_entry *graph_entry_for(const struct snapshot *snapshot, uint32_t peer)
{
	const struct snapshot_entry *best = NULL;

	for_each(entry, snapshot->entries, snapshot->head->entry_count)
		if (entry->peer == peer &&
		    telling_order(snapshot, entry) > (best ? telling_order(snapshot, best) : 0))
			best = entry;
	return best;
}

/* A peer that is known to be stopped or to have gone is not for want of a path. */
static bool is_broken(const struct snapshot *snapshot, uint32_t index)
{
	const struct snapshot_peer *peer = &snapshot->peers[index];
	const struct process *process = snapshot->processes[index];
	bool has_path = false;

	if (process && (process->state == STATE_STOPPED ||
			(process->state == STATE_GONE && peer->incarnation)))
		return false;
	for_each(path, snapshot->paths, snapshot->head->path_count) {
		if (path->peer == index && !path->err)
			return false;
		has_path |= path->peer == index;
	}
	return has_path && (peer->since >= CONNECT_TIME || peer->state != PEER_CONNECTING);
}

static void add_waits(struct node *node, struct snapshot *snapshot)
{
	bool *is_awaited = scratch(snapshot->head->peer_count, sizeof(*is_awaited));

	for_each(entry, snapshot->entries, snapshot->head->entry_count) {
		if (!telling_order(snapshot, entry))
			continue;
		if (entry->peer == NO_PEER)
			node->takes_any_source = true;
		else
			is_awaited[entry->peer] = true;
	}
	for (uint32_t i = snapshot->head->peer_count; i--;) {
		const struct snapshot_peer *peer = &snapshot->peers[i];
		struct wait *wait;

		if (!is_awaited[i] && !peer->receives && !peer->sends &&
		    !(peer->flags & (PEER_LACKS_CREDIT | PEER_LINK_IS_FULL | PEER_DELAYS_CLOSE)))
			continue;
		wait = scratch(1, sizeof(*wait));
		*wait = (struct wait){ node->waits, snapshot, i, snapshot->processes[i],
				       is_broken(snapshot, i) };
		node->waits = wait;
	}
}

static unsigned int leads_of(const struct process *process)
{
	return process && process->state != STATE_WAITING ? LEADS_TO(process->state) :
							    LEADS_TO(STATE_UNKNOWN);
}

static bool waits_for_anyone(const struct node *node)
{
	return node->is_waiting && (node->takes_any_source || !node->waits);
}

static void prepare(struct node *node, struct process *process)
{
	node->process = process;
	node->is_waiting = process->state == STATE_WAITING && process->waited >= STALL_TIME;
	if (!node->is_waiting) {
		node->leads = process->state == STATE_WAITING ? LEADS_TO(STATE_MOVING) :
								LEADS_TO(process->state);
		return;
	}
	for_each_fresh(endpoint, process)
		add_waits(node, &endpoint->now);
	/* A server waits for clients that it has yet to meet. */
	if (waits_for_anyone(node) && (!process->head->mpi.name[0] || process->hides_traffic))
		node->leads = LEADS_TO(STATE_UNKNOWN);
}

struct search {
	struct graph *graph;
	struct node *stack;
	size_t visits;
};

static void visit(struct search *search, struct node *node);

/* NOLINTBEGIN(misc-no-recursion): the depth is at most the number of processes. */
static void follow(struct search *search, struct node *node, struct node *to)
{
	if (!to->order)
		visit(search, to);
	if (to->is_on_stack)
		node->low = weft_min(node->low, to->low);
	else
		node->leads |= to->leads;
}

/* Those that have gone will send nothing, so a set that waits also for them is a knot too. */
static void close_component(struct search *search, struct node *root)
{
	struct node *top = search->stack;
	unsigned int leads = 0;
	bool is_knot, is_in_doubt = false;

	search->stack = root->below;
	for (struct node *node = top; node != root->below; node = node->below) {
		leads |= node->leads;
		is_in_doubt |= node->is_waiting &&
			       (node->process->dozes || node->process->has_other_threads);
	}
	is_knot = !(leads & ~LEADS_TO(STATE_GONE)) && (top != root || root->is_waiting);
	search->graph->knot_count += is_knot;
	for (struct node *node = top; node != root->below; node = node->below) {
		node->is_on_stack = false;
		node->leads = leads | (is_knot && !leads ? LEADS_TO_KNOT : 0);
		node->is_in_doubt = is_in_doubt;
		node->knot = is_knot ? search->graph->knot_count : 0;
	}
}

static void visit(struct search *search, struct node *node)
{
	struct graph *graph = search->graph;
	struct node *anyone = &graph->nodes[graph->count];

	node->order = node->low = ++search->visits;
	node->below = search->stack;
	node->is_on_stack = true;
	search->stack = node;
	for (const struct wait *wait = node->waits; wait; wait = wait->next) {
		if (wait->is_broken)
			node->leads |= LEADS_TO_BROKEN_PATH;
		else if (wait->on && wait->on->job == graph->job)
			follow(search, node, &graph->nodes[wait->on->index]);
		else
			node->leads |= leads_of(wait->on);
	}
	if (waits_for_anyone(node))
		follow(search, node, anyone);
	for (size_t i = 0; node == anyone && i < graph->count; i++)
		follow(search, node, &graph->nodes[i]);
	if (node->low == node->order)
		close_component(search, node);
}
/* NOLINTEND(misc-no-recursion) */

struct graph *graph_build(struct job *job)
{
	struct graph *graph = scratch(1, sizeof(*graph));
	struct search search = { .graph = graph };

	graph->job = job;
	graph->count = job->processes.count;
	graph->nodes = scratch(graph->count + 1, sizeof(*graph->nodes));
	for (size_t i = 0; i < graph->count; i++) {
		prepare(&graph->nodes[i], job->processes.members[i]);
		graph->is_moving |= graph->nodes[i].leads == LEADS_TO(STATE_MOVING);
	}
	graph->nodes[graph->count].leads = job->missing_count ? LEADS_TO(STATE_UNKNOWN) : 0;
	for_each(node, graph->nodes, graph->count)
		if (!node->order)
			visit(&search, node);
	return graph;
}
