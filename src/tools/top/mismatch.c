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
	bool is_sure; /* If not, it is only a hint, and comes after the other causes. */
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
	    wanted.is_collective != came.is_collective ||
	    (receive->kind == ENTRY_RECEIVE && !wanted.is_collective &&
	     message->len > receive->len))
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
				*best = (struct mismatch){ difference, snapshot, receive, message,
							   false };
			if (best->difference == IN_TAG)
				return;
		}
	}
}

static bool has_unmatched_send(const struct snapshot *snapshot)
{
	for_each(entry, snapshot->entries, snapshot->head->entry_count)
		if (entry->kind == ENTRY_UNMATCHED_SEND ||
		    (entry->kind == ENTRY_RECEIVE && tag_decode(snapshot->head, entry).is_ack))
			return true;
	return false;
}

/* A sender that computes may yet send the right message, or may think that it has. */
static bool is_worth_a_hint(const struct node *node, const struct mismatch *pair)
{
	const struct process *sender = pair->in->processes[pair->message->peer];

	if (!pair->in->head->mpi.name[0] && node->leads & LEADS_TO(STATE_UNKNOWN))
		return true;
	return node->leads == LEADS_TO(STATE_COMPUTING) && sender &&
	       sender->state == STATE_COMPUTING &&
	       !tag_decode(pair->in->head, pair->message).is_collective;
}

/* Beside a send that waits, a receive from any source is more likely a standing one. */
static struct mismatch find(const struct node *node)
{
	struct mismatch best = { .difference = UNRELATED };

	if (!node->is_waiting)
		return best;
	for_each_fresh(endpoint, node->process)
		search(&endpoint->now, &best);
	if (best.difference == UNRELATED)
		return best;
	best.is_sure = node->knot &&
		       !(best.receive->peer == NO_PEER && has_unmatched_send(best.in));
	if (!node->knot && !is_worth_a_hint(node, &best))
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

static void explain(struct graph *graph, const struct mismatch *pairs, enum difference difference,
		    bool sure)
{
	static const char *const names[] = { "tag", "communicator", "source" };
	struct cause *cause = NULL;

	for (size_t i = 0; i < graph->count; i++) {
		if (pairs[i].difference != difference || pairs[i].is_sure != sure)
			continue;
		if (!cause) {
			cause = cause_add(graph->job, sure ? CAUSE_MISMATCH : CAUSE_COMPUTING, "");
			cause->stalls = false;
			show_pair(cause, graph->nodes[i].process, &pairs[i]);
		}
		cause->stalls |= sure && !graph->nodes[i].is_in_doubt;
		group_add(&cause->culprits, graph->nodes[i].process);
	}
	if (!cause)
		return;
	cause->kind = CAUSE_MISMATCH;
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
