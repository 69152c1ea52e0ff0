/* SPDX-License-Identifier: BSD-2-Clause */
/* The steps of a receive that the quick paths share with the general ones. */
#ifndef WEFT_ENGINE_RECV_H
#define WEFT_ENGINE_RECV_H

#include "src/engine/engine.h"

static inline struct receive *receive_of(struct match_entry *entry)
{
	return weft_container_of(entry, struct receive, match);
}

static inline struct weft_pool *recv_pool(struct inbox *inbox, size_t iov_count)
{
	return &inbox->receive_pools[iov_count > 1];
}

static WEFT_INLINE void recv_enqueue(struct match_queue *posted, struct receive *receive,
				     uint64_t tag, uint64_t ignore, struct peer *source)
{
	match_append(posted, &receive->match, tag, ignore, source ? source->key : NULL);
	receive->source = source;
	if (source)
		source->directed++;
}

static WEFT_INLINE void recv_dequeue(struct match_queue *posted, struct receive *receive)
{
	match_remove(posted, &receive->match);
	if (receive->source)
		receive->source->directed--;
}

static WEFT_INLINE bool peer_has_index(const struct peer *peer)
{
	return peer->index != FI_ADDR_NOTAVAIL && peer->engine->trusts_indices;
}

/* The source to show in a completion. */
static WEFT_INLINE fi_addr_t recv_source(struct peer *peer)
{
	if (!peer->engine->shows_source)
		return FI_ADDR_NOTAVAIL;
	peer = peer->identity;
	return weft_likely(peer_has_index(peer)) ? peer->index : peer_find_index(peer);
}

static inline uint64_t recv_data_flag(uint32_t control)
{
	return control & FRAME_HAS_DATA ? FI_REMOTE_CQ_DATA : 0;
}

/* Tell whether the index, the allocator, the address vector or flow control has work to do. */
static WEFT_INLINE bool recv_would_call(const struct peer *peer, struct inbox *inbox,
					const struct receive *receive, size_t len)
{
	return receive->match.keys || receive->iov_count > 1 || !recv_pool(inbox, 1)->room ||
	       peer->allowance - (int64_t)(len + FRAME_COST) < peer->refill_below ||
	       (peer->engine->shows_source && !peer_has_index(peer->identity));
}

/*
 * The common case: a plain message for a posted buffer that holds it. With @calls_nothing it takes
 * only what needs no call before the copy, which spares it a stack frame.
 */
static WEFT_INLINE bool recv_plain(struct peer *peer, struct frame frame, const void *payload,
				   size_t len, bool calls_nothing)
{
	const uint64_t special = FI_MULTI_RECV | WEFT_OP_WORK | WEFT_OP_WATCHED;
	/* The inbox of a station that shares another is empty: this saves following a pointer. */
	struct inbox *inbox = &peer->station->own;
	struct match_queue *posted = &inbox->posted[!!(frame.control & FRAME_TAGGED)];
	struct match_entry *entry = calls_nothing ?
					    match_first_receive(posted, frame.word0, peer->key) :
					    match_find_receive(posted, frame.word0, peer->key);
	struct weft_completion *completion;
	struct receive *receive;
	void *buf;

	if (weft_unlikely(!entry))
		return false;
	receive = receive_of(entry);
	if (weft_unlikely(len > receive->iov[0].iov_len ||
			  (receive->flags & (FI_COMPLETION | special)) != FI_COMPLETION ||
			  (calls_nothing && recv_would_call(peer, inbox, receive, len))))
		return false;
	completion = weft_cq_append(peer->station->portal->rx.cq);
	if (weft_unlikely(!completion))
		return false;
	/* Given a whole structure, gcc may clear it first with a slow string instruction. */
	completion->entry.op_context = receive->context;
	completion->entry.flags = (receive->flags & WEFT_SHOWN_FLAGS) |
				  recv_data_flag(frame.control);
	completion->entry.len = len;
	completion->entry.buf = NULL;
	completion->entry.data = frame.word1;
	completion->entry.tag = frame.word0;
	buf = receive->iov[0].iov_base;
	if (calls_nothing) {
		completion->source = peer->engine->shows_source ? peer->identity->index :
								  FI_ADDR_NOTAVAIL;
		weft_list_unlink(&entry->node);
		if (receive->source)
			receive->source->directed--;
		weft_pool_keep(recv_pool(inbox, 1), receive);
		peer->allowance -= (int64_t)(len + FRAME_COST);
	} else {
		completion->source = recv_source(peer);
		recv_dequeue(posted, receive);
		weft_pool_put(recv_pool(inbox, receive->iov_count), receive);
		flow_charge(peer, len);
	}
	tally_message(peer->route->received, TRAFFIC_EAGER, frame.control, len);
	weft_copy(buf, payload, len);
	return true;
}

/* recv.c: take the oldest posted receive for a message out of its queue, or return NULL. */
struct receive *recv_take(const struct envelope *envelope);
/* Write a receive's entry. The envelope's peer is NULL if it has none. */
void recv_report(const struct envelope *envelope, struct fi_cq_tagged_entry entry,
		 const struct weft_error *error);

/* multi.c: multi-receive buffers. Each message gets a receive of its own, for a part of one. */
/* Make a receive that is about to be posted a buffer. False without memory. */
bool multi_open(struct receive *buffer, size_t minimum);
/* Keep a buffer from being released, as a part does, and let go. */
void multi_hold(struct multi *multi);
void multi_put(struct multi *multi, struct station *station);
bool multi_is_posted(const struct multi *multi);
/* Take a part for a message. Return NULL if the buffer was retired in place of that. */
struct receive *multi_take_part(struct receive *buffer, const struct envelope *envelope);
/* Take a buffer out of its queue. It is released, with @error if there is one, after its parts. */
void multi_retire(struct receive *buffer, struct station *station, const struct weft_error *error);
/* Report the message in a part. */
void multi_end_part(struct receive *part, const struct envelope *envelope,
		    struct fi_cq_tagged_entry entry, const struct weft_error *error);

#endif
