/* SPDX-License-Identifier: BSD-2-Clause */
/* A job's list of causes. */
#include "src/tools/top/why.h"

const char *const cause_names[CAUSE_KINDS] = { "unreachable", "stopped",   "silent",
					       "limit",	      "mismatch",  "gone",
					       "circle",      "no_sender", "computing" };

struct cause *cause_add(struct job *job, enum cause_kind kind, const char *text)
{
	struct cause *cause = scratch(1, sizeof(*cause)), **at = &job->causes;

	while (*at && (*at)->place <= kind)
		at = &(*at)->next;
	*cause = (struct cause){
		.next = *at, .kind = kind, .place = kind, .stalls = true, .text = capitalized(text)
	};
	return *at = cause;
}

void cause_detail(struct cause *cause, const char *text)
{
	if (cause->detail_count < DETAILS_MAX)
		cause->details[cause->detail_count++] = text;
}

const char *wait_text(const struct node *node, const struct wait *wait)
{
	const struct snapshot_entry *entry = graph_entry_for(wait->in, wait->peer);
	const char *who = process_text(node->process), *peer = peer_text(wait->in, wait->peer);
	const struct snapshot_peer *record = &wait->in->peers[wait->peer];

	if (record->flags & PEER_DELAYS_CLOSE)
		return text_of("%s is closing, and waits for %s to take its data", who, peer);
	if (entry)
		return text_of("%s %s", who, entry_text(wait->in, entry));
	return text_of("%s waits %s %s", who,
		       record->receives ? "for a message from" : "to send to", peer);
}
