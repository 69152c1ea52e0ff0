/* SPDX-License-Identifier: BSD-2-Clause */
/* The entries of a snapshot: the oldest of what is posted or unexpected, with repeats folded. */
#include "src/engine/inspect/inspect.h"
#include "src/engine/msg/recv.h"

#define VISITS_MAX 8192 /* Of receives, of messages, and of requests. */
#define FOLD_DISTANCE 16
/* A program that probes in a loop makes fewer progress calls between two peeks. */
#define CALLS_PER_PEEK_MAX 256

/* Receives, messages and requests each have their own share, so that no flood hides the others. */
struct share {
	struct draft *draft;
	size_t first, visits;
};

static struct share share_of(struct draft *draft)
{
	return (struct share){ .draft = draft, .first = draft->head->entry_count };
}

static bool may_visit(struct share *share)
{
	if (share->visits++ < VISITS_MAX)
		return true;
	share->draft->head->flags |= SNAPSHOT_IS_PARTIAL;
	return false;
}

static bool is_alike(const struct snapshot_entry *a, const struct snapshot_entry *b)
{
	return a->tag == b->tag && a->peer == b->peer && a->ignore == b->ignore &&
	       a->data == b->data && a->kind == b->kind && a->is_tagged == b->is_tagged;
}

/* @peer is NULL for any source. */
static void add(struct share *share, struct snapshot_entry entry, const struct peer *peer)
{
	struct snapshot_head *head = share->draft->head;
	struct snapshot_entry *entries = share->draft->entries;
	size_t end = head->entry_count;

	entry.peer = peer ? peer->snapshot_index : NO_PEER;
	entry.count = 1;
	/* The CQ data of an MPI is the source's rank. Any other program's is its own affair. */
	entry.has_data = entry.has_data && entry.is_tagged && head->flags & SNAPSHOT_IS_MPIS;
	entry.data = entry.has_data ? entry.data : 0;
	for (size_t i = end; i > share->first && i + FOLD_DISTANCE > end; i--) {
		if (is_alike(&entries[i - 1], &entry)) {
			entries[i - 1].count++;
			return;
		}
	}
	if (end - share->first == SNAPSHOT_ENTRIES_OF_A_KIND || (peer && entry.peer == NO_PEER))
		head->flags |= SNAPSHOT_IS_PARTIAL;
	else
		entries[head->entry_count++] = entry;
}

static void add_receives(struct share *share, const struct conn_ep *ep, struct match_queue *queue,
			 bool is_tagged)
{
	weft_list_for_each(node, &queue->entries) {
		const struct receive *receive = receive_of(match_entry_of(node));

		if (!may_visit(share))
			return;
		share->draft->head->receives += !receive->source;
		/* On a shared receive context, the peer may be another endpoint's. */
		if (!receive->source || peer_ep(receive->source) == ep)
			add(share,
			    (struct snapshot_entry){ .kind = ENTRY_RECEIVE,
						     .is_tagged = is_tagged,
						     .tag = receive->match.tag,
						     .ignore = receive->match.ignore,
						     .len = receive->len },
			    receive->source);
	}
}

static void add_messages(struct share *share, const struct conn_ep *ep, struct match_queue *queue,
			 bool is_tagged)
{
	weft_list_for_each(node, &queue->entries) {
		const struct envelope *envelope = &unexpected_of(match_entry_of(node))->envelope;

		if (!may_visit(share))
			return;
		if (peer_ep(envelope->peer) == ep)
			add(share,
			    (struct snapshot_entry){
				    .kind = ENTRY_MESSAGE,
				    .is_tagged = is_tagged,
				    .tag = envelope->tag,
				    .has_data = !!(envelope->control & FRAME_HAS_CQ_DATA),
				    .data = envelope->data,
				    .len = envelope->len },
			    envelope->peer);
	}
}

/* The tagged queues come first, since their entries say more. */
static void add_queues(struct share *receives, struct share *messages, struct conn_ep *ep,
		       struct match_queues *queues)
{
	for (size_t tagged = 2; tagged--;) {
		if (receives)
			add_receives(receives, ep, &queues->posted[tagged], tagged);
		if (messages)
			add_messages(messages, ep, &queues->unexpected[tagged], tagged);
	}
}

static void add_contexts(struct share *receives, struct share *messages, struct conn_ep *ep)
{
	const struct match_queues *shared = NULL;

	for (size_t i = 0; i < ep->rx_count; i++)
		add_queues(receives, messages, ep, ep->msg->rx[i].queues);
	if (ep_is_addressed(ep))
		return;
	weft_list_for_each(node, &ep->peers) {
		struct rx_context *rx = peer_in_list(node)->rx;

		if (!rx || msg_rx_of(rx)->queues == shared)
			continue;
		shared = rx->is_shared ? msg_rx_of(rx)->queues : shared;
		add_queues(receives, messages, ep, msg_rx_of(rx)->queues);
	}
}

static void add_probe(struct share *share, struct conn_ep *ep)
{
	const struct missed_peek *miss = &ep->msg->last_miss;

	if (miss->call && ep->wires.ep->worker.calls - miss->call < CALLS_PER_PEEK_MAX)
		add(share,
		    (struct snapshot_entry){ .kind = ENTRY_PROBE,
					     .is_tagged = true,
					     .tag = miss->tag,
					     .ignore = miss->ignore },
		    peer_known_at(ep, miss->source));
}

static struct snapshot_entry entry_of(struct request *request)
{
	struct snapshot_entry entry = { .kind = ENTRY_ARRIVING, .len = request->len };
	const struct operation *op = operation_of(request);

	if (request->kind->role == ROLE_RECEIVE)
		return entry;
	if (op->flags & (FI_RMA | FI_ATOMIC)) {
		entry.kind = ENTRY_RMA;
		return entry;
	}
	entry.kind = request->state == REQUEST_AWAITS_MATCH ? ENTRY_UNMATCHED_SEND : ENTRY_SEND;
	entry.is_tagged = !!(op->flags & FI_TAGGED);
	entry.tag = request->tag_or_key;
	entry.has_data = !!(op->flags & FI_REMOTE_CQ_DATA);
	entry.data = op->data_or_addr;
	return entry;
}

static void add_requests(struct share *share, struct peer *peer)
{
	struct weft_list *lists[] = ALL_LISTS(peer->wire.requests);

	if (peer->msg->arriving.receive)
		add(share,
		    (struct snapshot_entry){ .kind = ENTRY_ARRIVING,
					     .len = peer->msg->arriving.envelope.len },
		    peer);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(lists); i++) {
		weft_list_for_each(node, lists[i]) {
			if (!may_visit(share))
				return;
			if (request_of(node)->kind->role != ROLE_ENGINE)
				add(share, entry_of(request_of(node)), peer);
		}
	}
}

void queues_add(struct draft *draft, struct conn_ep *ep)
{
	struct share share = share_of(draft);

	add_probe(&share, ep);
	add_contexts(&share, NULL, ep);
	share = share_of(draft);
	add_contexts(NULL, &share, ep);
	share = share_of(draft);
	weft_list_for_each(node, &ep->peers)
		if (peer_in_list(node)->snapshot_index != NO_PEER)
			add_requests(&share, peer_in_list(node));
}
