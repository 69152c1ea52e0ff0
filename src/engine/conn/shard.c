/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The shards of scalable endpoints (util/ep/shard.c). Each is a peer of its own, with its own
 * address and connection, but has the identity of the first: that is the one which applications
 * know. A shard's hello or welcome ends in a struct shard_list, which tells the first's address or,
 * from the first, those of all the others.
 */
#include "src/engine/conn/steps.h"

struct shard_list {
	uint16_t rx_count; /* Of the whole endpoint. */
	uint16_t count;	   /* Of the shards. 0 if the sender is not the first. */
			   /* The addresses follow. */
};

_Static_assert(sizeof(struct shard_list) + (size_t)(WEFT_SHARDS_MAX - 1) * WEFT_ADDR_MAX ==
		       SHARD_LIST_MAX,
	       "a greeting must have room for the list");

static size_t address_count(struct shard_list list)
{
	return list.count ? list.count - 1U : 1;
}

size_t shard_list_write(const struct conn_ep *ep, uint8_t *room)
{
	const struct weft_shards *shards = ep->wires.ep->shards;
	size_t len = sizeof(struct shard_list);
	struct shard_list list;
	bool is_first;

	if (!shards)
		return 0;
	is_first = shards->eps[0] == ep->wires.ep;
	list = (struct shard_list){ (uint16_t)shards->rx_count,
				    is_first ? (uint16_t)shards->count : 0 };
	memcpy(room, &list, sizeof(list));
	for (size_t i = 0; i < address_count(list); i++, len += ep->format->len)
		memcpy(room + len, &shards->names[is_first + i], ep->format->len);
	return len;
}

bool shard_list_read(const struct conn_ep *ep, const uint8_t *bytes, size_t len,
		     struct peer_shards *shards)
{
	struct shard_list list;

	shards->count = 1;
	if (len < sizeof(list))
		return !len;
	memcpy(&list, bytes, sizeof(list));
	if (list.count == 1 || list.count > WEFT_SHARDS_MAX || list.rx_count > RX_CONTEXTS_MAX ||
	    len != sizeof(list) + address_count(list) * ep->format->len)
		return false;
	*shards = (struct peer_shards){ .count = list.count, .rx_count = list.rx_count };
	for (size_t i = 0; i < address_count(list); i++)
		if (weft_addr_import(ep->format, &shards->names[!!list.count + i],
				     bytes + sizeof(list) + i * ep->format->len, ep->format->len))
			return false;
	return true;
}

struct peer *shard_at(struct peer *first, size_t index)
{
	struct peer **shard = &first->shards->peers[index];

	if (!*shard &&
	    (*shard = peer_of_identity(peer_ep(first), &first->shards->names[index], first)))
		(*shard)->users++;
	return *shard;
}

/* This is within a link's call upwards, so the next service makes the shard's connection. */
static void pass_to_shard(struct operation *op, struct peer *shard)
{
	op->request.wire = &shard->wire;
	request_move(&op->request, REQUEST_QUEUED);
	shard->wire.requests.queued_count++;
	shard->wire.fast_limit = 0;
	if (conn_state(shard) == CONN_IDLE) {
		shard->wire.route = NULL;
		conn_set_state(shard, CONN_CONNECT_DUE);
	}
	wire_schedule(&shard->wire);
}

/* What was posted before the list came is queued at the first shard. */
static void pass_on_queued(struct peer *first)
{
	weft_list_for_each(node, &first->wire.requests.queued) {
		struct operation *op = operation_of(request_of(node));
		size_t index = shard_split(first, &op->rx_index);
		struct peer *shard;

		if (!index)
			continue;
		operation_dequeue(op);
		shard = shard_at(first, index);
		if (shard)
			pass_to_shard(op, shard);
		else
			request_fail(&op->request, FI_ENOMEM, NULL);
	}
}

void shard_learn(struct peer *first, const struct peer_shards *shards)
{
	if (shards->count < 2 || first->identity != first)
		return;
	first->shards = malloc(sizeof(*shards));
	if (!first->shards) {
		wire_fail(&first->wire, FI_ENOMEM, "no memory for its contexts");
		return;
	}
	*first->shards = *shards;
	first->shards->peers[0] = first;
	pass_on_queued(first);
}

void shard_learn_own(struct peer *self)
{
	uint8_t bytes[SHARD_LIST_MAX];
	struct peer_shards shards;

	if (shard_list_read(peer_ep(self), bytes, shard_list_write(peer_ep(self), bytes), &shards))
		shard_learn(self, &shards);
}

bool shard_must_stay(struct peer *shard)
{
	struct peer *first = shard->identity;

	if (!shard->may_have_lost)
		return false;
	for (size_t i = 1; first->shards && i < first->shards->count; i++)
		if (same_address(&first->shards->names[i], &shard->addr))
			return shard_at(first, i);
	first->may_have_lost |= !conn_is_up(first);
	return false;
}

/*
 * A connection keeps a fence only among its own operations. So a fenced operation is taken only
 * once all before it have ended. A triggered one cannot be tried again, and needs only the others
 * idle.
 */
int shard_check_fence(struct peer *first, const struct weft_op *posted)
{
	bool is_fired = posted->flags & WEFT_OP_FIRED, has_contexts = peer_ep(first)->rx_shift;
	size_t own = first->shards ? shard_split(first, &(size_t){ posted->rx_index }) : 0;
	bool must_wait = false;

	for (size_t i = 0; first->shards && i < first->shards->count; i++) {
		const struct peer *shard = first->shards->peers[i];

		must_wait |= shard && !(is_fired && i == own) &&
			     (shard->wire.requests.queued_count || shard->wire.requests.under_way);
	}
	if (!first->shards && has_contexts)
		weft_list_for_each(node, &first->wire.requests.queued)
			must_wait |= !is_fired ||
				     operation_of(request_of(node))->rx_index != posted->rx_index;
	if (must_wait && is_fired)
		return weft_refuse(
			&first->wire.ep->ep->data_log, FI_EOPNOTSUPP,
			"a triggered fence cannot wait for operations towards another receive context");
	return must_wait ? -FI_EAGAIN : 0;
}
