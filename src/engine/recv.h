/* SPDX-License-Identifier: BSD-2-Clause */
/* The steps of a receive that the quick paths share with the general ones. */
#ifndef WEFT_ENGINE_RECV_H
#define WEFT_ENGINE_RECV_H

#include "src/engine/engine.h"

static inline struct receive *receive_of(struct match_entry *entry)
{
	return weft_container_of(entry, struct receive, match);
}

static inline struct weft_pool *recv_pool(struct engine *engine, size_t iov_count)
{
	return &engine->receive_pools[iov_count > 1];
}

static WEFT_INLINE void recv_enqueue(struct match_queue *posted, struct receive *receive,
				     uint64_t tag, uint64_t ignore, struct peer *source)
{
	match_append(posted, &receive->match, tag, ignore, source);
	if (source)
		source->directed++;
}

static WEFT_INLINE void recv_dequeue(struct match_queue *posted, struct receive *receive)
{
	struct peer *source = (struct peer *)receive->match.source;

	match_remove(posted, &receive->match);
	if (source)
		source->directed--;
}

/* Take the oldest posted receive that matches a frame out of its queue, or return NULL. */
static WEFT_INLINE struct receive *recv_take(struct peer *peer, uint32_t control, uint64_t tag)
{
	struct match_queue *posted = &peer->engine->posted[!!(control & FRAME_TAGGED)];
	struct match_entry *entry = match_find_receive(posted, tag, peer->identity);

	if (!entry)
		return NULL;
	recv_dequeue(posted, receive_of(entry));
	return receive_of(entry);
}

/* The source to show in a completion. */
static WEFT_INLINE fi_addr_t recv_source(struct peer *peer)
{
	if (!peer->engine->shows_source)
		return FI_ADDR_NOTAVAIL;
	peer = peer->identity;
	return weft_likely(peer->index != FI_ADDR_NOTAVAIL) ? peer->index : peer_find_index(peer);
}

static inline uint64_t recv_data_flag(uint32_t control)
{
	return control & FRAME_HAS_DATA ? FI_REMOTE_CQ_DATA : 0;
}

#endif
