/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A receive and an unexpected message that differ in one thing. Healthy programs have such pairs
 * all the time, so they are looked for only where nothing else can end the wait.
 */
#include "src/tools/top/why.h"

/* The likelier slips come first. */
enum difference { IN_TAG, IN_COMMUNICATOR, IN_SOURCE, UNRELATED };

struct mismatch {
	enum difference difference;
	const struct snapshot *in;
	const struct snapshot_entry *receive, *message;
};

static enum difference compare(const struct snapshot *snapshot,
			       const struct snapshot_entry *receive,
			       const struct snapshot_entry *message)
{
	struct mpi_tag wanted = tag_decode(snapshot->head, receive),
		       came = tag_decode(snapshot->head, message);
	bool source = receive->peer != NO_PEER && receive->peer != message->peer;
	bool tag = (receive->tag ^ message->tag) & ~receive->ignore, communicator = false;

	if (receive->is_tagged != message->is_tagged || wanted.is_internal || came.is_internal ||
	    wanted.is_collective != came.is_collective)
		return UNRELATED;
	if (wanted.is_known) {
		tag = !wanted.is_any_tag && wanted.tag != came.tag;
		communicator = wanted.communicator != came.communicator;
	}
	/* Within a collective, the messages of later steps come early as a rule. */
	if (tag + communicator + source != 1 || (source && wanted.is_collective))
		return UNRELATED;
	return tag ? IN_TAG : communicator ? IN_COMMUNICATOR : IN_SOURCE;
}

static void search(const struct snapshot *snapshot, struct mismatch *best)
{
	for_each(receive, snapshot->entries, snapshot->head->entry_count) {
		if (!entry_wants_message(snapshot, receive))
			continue;
		for_each(message, snapshot->entries, snapshot->head->entry_count) {
			enum difference difference = message->kind == ENTRY_MESSAGE ?
							     compare(snapshot, receive, message) :
							     UNRELATED;

			if (difference < best->difference)
				*best = (struct mismatch){ difference, snapshot, receive, message };
			if (best->difference == IN_TAG)
				return;
		}
	}
}

/* A sender that computes may yet send the right message, or may think that it has. */
static bool is_sure(const struct node *node)
{
	return node->knot;
}

static struct mismatch find(const struct node *node)
{
	struct mismatch best = { .difference = UNRELATED };
	const struct process *sender;

	if (!node->is_waiting || (!is_sure(node) && node->leads != LEADS_TO(STATE_COMPUTING)))
		return best;
	for_each_fresh(endpoint, node->process)
		search(&endpoint->now, &best);
	if (is_sure(node) || best.difference == UNRELATED)
		return best;
	sender = best.in->processes[best.message->peer];
	if (!sender || sender->state != STATE_COMPUTING ||
	    tag_decode(best.in->head, best.message).is_collective)
		best.difference = UNRELATED;
	return best;
}

static void show_pair(struct cause *cause, const struct process *process,
		      const struct mismatch *pair)
{
	const char *who = process_text(process);

	cause_detail(cause, text_of("%s %s: from %s, %s", who,
				    pair->receive->kind == ENTRY_PROBE ? "seeks" : "wants",
				    peer_text(pair->in, pair->receive->peer),
				    tag_text(pair->in, pair->receive)));
	cause_detail(cause, text_of("%s holds: from %s, %s, %s", who,
				    peer_text(pair->in, pair->message->peer),
				    tag_text(pair->in, pair->message),
				    bytes_text((double)pair->message->len)));
	if (pair->difference == IN_TAG && tag_decode(pair->in->head, pair->message).is_collective)
		cause_detail(cause, "so the two ranks are probably in different collectives");
}

/* An unsure mismatch ranks with the computing that it may be the cause of, and after it. */
static void explain(struct graph *graph, const struct mismatch *pairs, enum difference difference,
		    bool sure)
{
	static const char *const names[] = { "tag", "communicator", "source" };
	struct cause *cause = NULL;

	for (size_t i = 0; i < graph->count; i++) {
		if (pairs[i].difference != difference || is_sure(&graph->nodes[i]) != sure)
			continue;
		if (!cause) {
			cause = cause_add(graph->job, sure ? CAUSE_MISMATCH : CAUSE_COMPUTING, "");
			show_pair(cause, graph->nodes[i].process, &pairs[i]);
		}
		group_add(&cause->culprits, graph->nodes[i].process);
	}
	if (!cause)
		return;
	cause->kind = CAUSE_MISMATCH;
	cause->stalls = sure;
	cause->text = text_of("%s %s for a message, and %s one that differs only in its %s.",
			      capitalized(group_text(&cause->culprits)),
			      verb_for(&cause->culprits, "waits", "each wait"),
			      verb_for(&cause->culprits, "holds", "hold"), names[difference]);
}

void explain_mismatches(struct graph *graph)
{
	struct mismatch *pairs = scratch(graph->count, sizeof(*pairs));

	for (size_t i = 0; i < graph->count; i++)
		pairs[i] = find(&graph->nodes[i]);
	for (int sure = 1; sure >= 0; sure--)
		for (enum difference difference = 0; difference < UNRELATED; difference++)
			explain(graph, pairs, difference, sure);
}
