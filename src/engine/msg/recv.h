/* SPDX-License-Identifier: BSD-2-Clause */
/* Receives and unexpected messages, as the files of this folder share them. */
#ifndef WEFT_ENGINE_MSG_RECV_H
#define WEFT_ENGINE_MSG_RECV_H

#include "src/engine/msg/msg.h"

struct receive {
	struct match_entry match;
	void *context;
	uint64_t flags;
	struct peer *source; /* If it is directed: the peer whose failure ends it. */
	struct multi *multi; /* Only with FI_MULTI_RECV: the buffer that it is, or is a part of. */
	size_t plain_limit;  /* A shorter message may take the fast path. */
	size_t len, iov_count;
	struct iovec iov[]; /* One entry or WEFT_IOV_MAX, by its pool. */
};

/* An eager message or an RTS that no receive has taken. */
struct unexpected {
	struct match_entry match;
	struct envelope envelope;
	uint64_t hidden_at; /* Peeks miss it while the count of progress calls is this. */
	uint8_t payload[];  /* That of its frame. */
};

static inline struct receive *receive_of(struct match_entry *entry)
{
	return weft_container_of(entry, struct receive, match);
}

static inline struct unexpected *unexpected_of(struct match_entry *entry)
{
	return weft_container_of(entry, struct unexpected, match);
}

static inline struct msg_rx *member_of(struct weft_list *node)
{
	return weft_container_of(node, struct msg_rx, member);
}

/* The first endpoint that fills a shared receive context, or else @rx itself. */
static inline struct msg_rx *rx_or_member(struct msg_rx *rx)
{
	return weft_list_empty(&rx->own.members) ? rx : member_of(rx->own.members.next);
}

static inline struct envelope envelope_of(struct peer *peer, const struct frame *frame, size_t len)
{
	return (struct envelope){
		.peer = peer,
		.rx = msg_rx_of(peer->rx),
		.tag = frame->word0,
		.data = frame->word1,
		.len = len,
		.control = frame->control,
		.connection = peer->connections,
	};
}

static inline void count_sent(struct wire *wire, enum traffic protocol, uint32_t control,
			      size_t len)
{
	wire_count_sent(wire, protocol + !!(control & FRAME_TAGGED), len);
}

static inline void count_received(struct wire *wire, enum traffic protocol, uint32_t control,
				  size_t len)
{
	traffic_count(&wire->route->received[protocol + !!(control & FRAME_TAGGED)], len);
}

static inline struct weft_pool *receive_pool(struct match_queues *queues, size_t iov_count)
{
	return &queues->receive_pools[iov_count > 1];
}

/* Tell whether a receive with these flags ends in an entry in the CQ, and nothing more. */
static inline bool receive_is_plain(uint64_t flags)
{
	return (flags & (FI_COMPLETION | FI_MULTI_RECV | WEFT_OP_WORK)) == FI_COMPLETION;
}

static inline void receive_free(struct msg_rx *rx, struct receive *receive)
{
	weft_pool_put(receive_pool(rx->queues, receive->iov_count), receive);
}

static WEFT_INLINE void receive_enqueue(struct match_queue *posted, struct receive *receive,
					uint64_t tag, uint64_t ignore, struct peer *source)
{
	match_append(posted, &receive->match, tag, ignore, source ? source->match_id : NULL);
	receive->source = source;
	if (source)
		source->directed++;
}

static WEFT_INLINE void receive_dequeue(struct match_queue *posted, struct receive *receive)
{
	match_remove(posted, &receive->match);
	if (receive->source)
		receive->source->directed--;
}

static inline uint64_t cq_data_flag(uint32_t control)
{
	return control & FRAME_HAS_CQ_DATA ? FI_REMOTE_CQ_DATA : 0;
}

/* Write a receive's entry. The envelope's peer is NULL if no message is involved. */
static inline void receive_report(const struct envelope *envelope, struct fi_cq_tagged_entry entry,
				  const struct weft_error *error)
{
	struct peer *peer = envelope->peer;
	struct weft_completion completion = { entry, peer ? peer_source(peer) : FI_ADDR_NOTAVAIL };
	struct weft_portal *portal = envelope->rx->context.portal;

	if (portal->role == WEFT_ROLE_SHARED_RX && portal->muted)
		return;
	if (!portal->rx.cq) /* A shared context, and no message has named an endpoint. */
		portal = rx_or_member(envelope->rx)->context.portal;
	completion.entry.flags |= cq_data_flag(envelope->control);
	completion.entry.data = envelope->data;
	completion.entry.tag = envelope->tag;
	if (error || !peer || entry.flags & FI_PEEK)
		weft_portal_complete(portal, &completion, error);
	else
		weft_portal_complete_from(portal, &completion, &peer->identity->addr);
}

/* multi.c: multi-receive buffers. Each message gets a receive of its own, for a part of one. */
/* Make a receive that is about to be posted such a buffer. False without memory. */
bool multi_open(struct receive *buffer, size_t minimum);
/* Keep a buffer from being released, as a part does; and let go of it again. */
void multi_hold(struct multi *multi);
void multi_put(struct multi *multi, struct msg_rx *rx);
bool multi_is_posted(const struct multi *multi);
/* Take a part for a message. Return NULL if the buffer was retired in place of that. */
struct receive *multi_take_part(struct receive *buffer, const struct envelope *envelope);
/* Take a buffer out of its queue. It is released, with @error if there is one, after its parts. */
void multi_retire(struct receive *buffer, struct msg_rx *rx, const struct weft_error *error);
/* Report the message in a part. */
void multi_end_part(struct receive *part, const struct envelope *envelope,
		    struct fi_cq_tagged_entry entry, const struct weft_error *error);

/* posted.c: take the oldest posted receive for a message out of its queue, or return NULL. */
struct receive *receive_take(const struct envelope *envelope);
/* Report and free a receive that is in no queue. @error is NULL if the message is in place. */
void receive_end(struct receive *receive, const struct envelope *envelope,
		 const struct weft_error *error);
/* The same for a receive whose message the sender has cancelled. */
void receive_end_cancelled(struct receive *receive, const struct envelope *envelope);
/* Cancel a posted receive that has @context. Return whether there was one. */
bool receive_cancel(struct msg_rx *rx, const void *context);
/* End the posted receives that are directed at @peer, or with NULL all. */
void receive_fail_posted(struct msg_rx *rx, struct peer *peer, const struct weft_error *error);

/* recv.c: offer each unexpected message to the posted receives, as if it had just come. */
void receive_match_unexpected(struct match_queues *queues);

/* unexpected.c: keep a message. With @payload NULL it is yet to come. NULL has failed the peer. */
struct unexpected *unexpected_add(const struct envelope *envelope, const void *payload);
void unexpected_remove(struct match_queue *queue, struct unexpected *unexpected);
/* Find the RTS that has the sender's @id, claimed or not, or return NULL. */
struct unexpected *unexpected_find_rts(struct msg_rx *rx, const struct peer *peer, bool tagged,
				       uint64_t id);
/* Drop a message that its sender has cancelled. A claimed one stays, to fail its receive. */
void unexpected_cancel(struct unexpected *unexpected);
/* Drop the messages that came for an rx context. */
void unexpected_clear(struct msg_rx *rx);
/* Find the oldest unexpected message that a receive takes, or NULL. */
struct unexpected *unexpected_find(struct msg_rx *rx, const struct weft_op *op,
				   const struct peer *source);
/* Drop about @len bytes of the newest messages that dead peers left, if those hold over @keep. */
bool unexpected_drop_dead(struct msg_ep *ep, size_t keep, size_t len);

/* eager.c: give an unexpected eager message to @receive, or with NULL discard it. */
void eager_take(struct unexpected *unexpected, struct receive *receive);
/* The connection is gone: end what was arriving. Return whether a receive had it. */
bool eager_cut_short(struct peer *peer, const struct weft_error *error);

/* rndv_recv.c: fetch the message of an RTS into @receive, or with NULL decline it. False without
 * memory.
 */
bool rndv_accept(const struct envelope *envelope, const void *payload, struct receive *receive);

#endif
