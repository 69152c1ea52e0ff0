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
