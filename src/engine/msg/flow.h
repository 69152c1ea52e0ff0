/* SPDX-License-Identifier: BSD-2-Clause */
/* How much credit peers get, as the files of this folder share it. */
#ifndef WEFT_ENGINE_MSG_FLOW_H
#define WEFT_ENGINE_MSG_FLOW_H

#include "src/engine/msg/recv.h"

static inline struct peer *starved_peer(struct weft_list *node)
{
	return weft_container_of(node, struct peer, wire.credit.starved);
}

/* Each message has paid for one key of the matcher's index. Further keys count as they are made. */
static inline size_t unexpected_memory(const struct msg_ep *ep)
{
	return ep->held + (ep->index_keys - weft_min(ep->index_keys, ep->count)) * MATCH_KEY_COST;
}

/* What counts against the cap. */
size_t flow_used(const struct msg_ep *ep);
/* The two reasons of flow_shuts_out(). */
bool flow_cq_is_backed_up(const struct peer *peer);
bool flow_departed_shut_out(const struct peer *peer);
/* Answer a due refill. Return whether that leaves the peer held back. */
bool flow_refill(struct peer *peer);
/* Give a starved peer what credit it may have now. Return whether it is still held back. */
bool flow_reconsider(struct peer *peer);
/* A message of @len bytes has come by rendezvous. */
void flow_consider_growth(struct peer *peer, size_t len);
/* Memory that counted against the cap for @peer's sake no longer does. */
void flow_relieve(struct peer *peer);
/* A receive or a peek has found no message. Let any through that it would take. */
void flow_on_miss(struct conn_ep *ep, const struct weft_op *op, const struct peer *source);

/* The most that the default cap grows by at once, and stays above what is used as that drains. */
#define CAP_STEP_MAX ((size_t)16 << 20)

#endif
