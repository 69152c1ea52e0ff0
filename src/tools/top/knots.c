/* SPDX-License-Identifier: BSD-2-Clause */
/* Processes that wait only for each other: in a circle, or for a message that nobody is to send. */
#include <stdlib.h>
#include <string.h>

#include "src/tools/top/why.h"

#define STEPS_SHOWN 4
#define STARTS_MAX 64
#define SETS_MAX 5
#define OTHERS "others"

struct step {
	const struct node *from;
	const struct wait *wait;
};

struct circle {
	struct step *steps;
	size_t len;
};

static struct node *next_in_knot(struct graph *graph, const struct node *node,
				 const struct wait *wait)
{
	struct node *next =
		wait->on && wait->on->job == graph->job ? &graph->nodes[wait->on->index] : NULL;

	return next && next->knot == node->knot ? next : NULL;
}

/* @came has, for each node, the step by which it was first reached from @start. */
static struct circle trace_back(const struct graph *graph, const struct step *came,
				const struct node *start)
{
	struct circle circle = { 0 };
	const struct node *at = start;

	do {
		at = came[at - graph->nodes].from;
		circle.len++;
	} while (at != start);
	circle.steps = scratch(circle.len, sizeof(*circle.steps));
	for (size_t i = circle.len; i--; at = circle.steps[i].from)
		circle.steps[i] = came[at - graph->nodes];
	return circle;
}

/* A breadth-first search. @came is all zeros before and after. */
static struct circle shortest_circle(struct graph *graph, struct node *start, struct step *came,
				     struct node **queue)
{
	struct circle circle = { 0 };
	size_t count = 1;

	queue[0] = start;
	for (size_t i = 0; i < count && !came[start - graph->nodes].from; i++) {
		for (const struct wait *wait = queue[i]->waits; wait; wait = wait->next) {
			struct node *next = next_in_knot(graph, queue[i], wait);

			if (!next || came[next - graph->nodes].from)
				continue;
			came[next - graph->nodes] = (struct step){ queue[i], wait };
			queue[count++] = next;
		}
	}
	if (came[start - graph->nodes].from)
		circle = trace_back(graph, came, start);
	while (count)
		came[queue[--count] - graph->nodes].from = NULL;
	return circle;
}

/* A rank that is in a collective has most likely done nothing wrong. */
static bool is_in_collective(const struct node *node)
{
	const struct snapshot_entry *entry =
		node->waits ? graph_entry_for(node->waits->in, node->waits->peer) : NULL;

	return entry && tag_decode(node->waits->in->head, entry).is_collective;
}

/* Return each knot's circle, by the knot's number. A knot may have none. */
static struct circle *find_circles(struct graph *graph)
{
	struct circle *circles = scratch(graph->knot_count + 1, sizeof(*circles));
	size_t *tries = scratch(graph->knot_count + 1, sizeof(*tries));
	struct node **queue = scratch(graph->count + 1, sizeof(struct node *));
	struct step *came = scratch(graph->count, sizeof(*came));

	for (int in_collective = 0; in_collective < 2; in_collective++)
		for_each(node, graph->nodes, graph->count)
			if (node->knot && node->waits && !circles[node->knot].len &&
			    is_in_collective(node) == in_collective &&
			    tries[node->knot]++ < STARTS_MAX)
				circles[node->knot] = shortest_circle(graph, node, came, queue);
	return circles;
}

static void show_circle(struct cause *cause, const struct circle *circle)
{
	for (size_t i = 0; i < circle->len; i++) {
		if (i < STEPS_SHOWN - 1 || i + 1 == circle->len)
			cause_detail(cause,
				     wait_text(circle->steps[i].from, circle->steps[i].wait));
		else if (i == STEPS_SHOWN - 1)
			cause_detail(cause, text_of("and so on, through %zu more",
						    circle->len - STEPS_SHOWN));
	}
}

static void explain_circles(struct graph *graph, const struct circle *circles)
{
	struct group behind = { 0 };
	struct cause *cause = NULL;
	bool *is_in_circle = scratch(graph->count, sizeof(*is_in_circle));
	size_t count = 0;

	for_each(circle, circles, graph->knot_count + 1) {
		if (circle->len && !count++) {
			cause = cause_add(graph->job, CAUSE_CIRCLE, "");
			cause->stalls = false;
			show_circle(cause, circle);
		}
		for_each(step, circle->steps, circle->len) {
			cause->stalls |= !step->from->is_in_doubt;
			group_add(&cause->culprits, step->from->process);
			is_in_circle[step->from->process->index] = true;
		}
	}
	if (!cause)
		return;
	cause->text = text_of("%s %s%s.", capitalized(group_text(&cause->culprits)),
			      verb_for(&cause->culprits, "waits for itself", "wait for each other"),
			      count > 1 ? text_of(" in %zu circles, such as this one", count) :
			      cause->culprits.count > 1 ? " in a circle" :
							  "");
	for_each(node, graph->nodes, graph->count)
		if (node->is_waiting && node->leads == LEADS_TO_KNOT &&
		    !is_in_circle[node->process->index])
			group_add(&behind, node->process);
	if (behind.count)
		cause_detail(cause, text_of("%s %s behind that", group_text(&behind),
					    verb_for(&behind, "waits", "wait")));
}

/* Processes whose waits differ at most in the peer. */
struct alike {
	const char *key, *example; /* The example is NULL for those that have posted nothing. */
	struct group group;
};

static struct alike describe_wait(const struct node *node)
{
	const struct snapshot_entry *entry =
		node->waits ? graph_entry_for(node->waits->in, node->waits->peer) : NULL;

	if (node->waits)
		return (struct alike){ .key = entry ? tag_text(node->waits->in, entry) : "",
				       .example = wait_text(node, node->waits) };
	for_each_fresh(endpoint, node->process)
		if ((entry = graph_entry_for(&endpoint->now, NO_PEER)))
			return (struct alike){ .key = tag_text(&endpoint->now, entry),
					       .example =
						       text_of("%s %s", process_text(node->process),
							       entry_text(&endpoint->now, entry)) };
	return (struct alike){ .key = "nothing" };
}

/* The last of the sets takes all that are left. */
static void sort_into(struct alike sets[SETS_MAX], size_t *count, const struct node *node)
{
	struct alike own = describe_wait(node), *set = sets;

	while (set < sets + *count && strcmp(set->key, own.key) != 0)
		set++;
	if (set == sets + SETS_MAX)
		(--set)->key = OTHERS;
	else if (set == sets + *count)
		sets[(*count)++] = own;
	group_add(&set->group, node->process);
}

/* The few that do something else than the rest are the likeliest to be wrong. */
static int by_size(const void *a, const void *b)
{
	const struct group *first = &((const struct alike *)a)->group,
			   *second = &((const struct alike *)b)->group;

	if (first->count != second->count)
		return first->count < second->count ? -1 : 1;
	return first->members[0]->index < second->members[0]->index ? -1 : 1;
}

static void show_alike(struct cause *cause, struct alike *set)
{
	struct group rest = { set->group.members + 1, set->group.count - 1, 0 };

	if (!strcmp(set->key, OTHERS))
		cause_detail(cause, text_of("%s wait for other things", group_text(&set->group)));
	else if (!set->example)
		cause_detail(
			cause,
			text_of("%s %s with nothing posted, as in MPI_Finalize or for the lock of a window",
				group_text(&set->group), verb_for(&set->group, "polls", "poll")));
	else
		cause_detail(cause,
			     text_of("%s%s", set->example,
				     rest.count ? text_of(", and %s likewise", group_text(&rest)) :
						  ""));
}

static bool has_mismatch(const struct job *job)
{
	for (const struct cause *cause = job->causes; cause; cause = cause->next)
		if (cause->kind == CAUSE_MISMATCH && cause->stalls)
			return true;
	return false;
}

/* Ranks that have posted nothing may all be in a call that does not use Weft, such as for I/O. */
static void explain_no_sender(struct graph *graph, const struct circle *circles)
{
	bool hides_matching = false, has_posted = false, is_sure = false;
	struct alike sets[SETS_MAX];
	struct cause *cause;
	size_t count = 0;

	for_each(node, graph->nodes, graph->count) {
		if (!node->knot || circles[node->knot].len || node->leads != LEADS_TO_KNOT)
			continue;
		sort_into(sets, &count, node);
		is_sure |= !node->is_in_doubt;
		hides_matching |= node->process->hides_matching;
		has_posted |= node->waits || node->takes_any_source;
	}
	if (has_mismatch(graph->job) || !count)
		return;
	qsort(sets, count, sizeof(*sets), by_size);
	cause = cause_add(graph->job, CAUSE_NO_SENDER, "every rank waits, and none is sending.");
	cause->stalls = is_sure && (has_posted || hides_matching);
	for_each(set, sets, count)
		if (set->example || !hides_matching)
			show_alike(cause, set);
	cause->culprits = sets->group;
}

void explain_knots(struct graph *graph)
{
	struct circle *circles = find_circles(graph);

	explain_circles(graph, circles);
	explain_no_sender(graph, circles);
}
