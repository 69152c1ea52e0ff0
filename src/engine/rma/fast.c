/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The fast path of short RMA operations and atomics, on a link that takes whole frames. Each end
 * sends its frame first, and keeps its books while that travels. Each handles only the case in
 * which all is well and nothing has to wait. For anything else, errors included, it has changed
 * nothing, and the general form follows. The frames are the same either way.
 */
#include "src/engine/rma/initiator.h"
#include "src/engine/rma/target.h"

/* Count an operation whose frame has gone as started. @rma is fresh from the pool. */
static WEFT_INLINE void await_answer(struct wire *wire, struct rma_op *rma,
				     const struct weft_short_access *access, enum rma_opcode opcode)
{
	struct request *request = &rma->op.request;

	request_init(request, wire, &framed_kind);
	rma_init(rma,
		 &(struct weft_op){ .flags = access->flags,
				    .iov_count = 1,
				    .len = access->len,
				    .context = access->context,
				    .portal = access->portal },
		 opcode);
	request->tag_or_key = access->key;
	rma_start(rma, &framed_kind);
	if (!rma_has_result(opcode)) {
		request_move(request, REQUEST_AWAITS_ACK);
		return;
	}
	request_take_id(request);
	rma->op.iov[0] = (struct iovec){ access->result, access->len };
	request_move(request, REQUEST_AWAITS_DATA);
}

static WEFT_INLINE bool start(struct conn_ep *ep, const struct weft_short_access *access,
			      enum rma_opcode opcode)
{
	struct peer *peer = shard_known_at(ep, access->peer);
	size_t len = access->len, data_len = rma_data_len(opcode, access->op, len);
	uint64_t id = rma_has_result(opcode) ? weft_ids_next(&ep->wires.request_ids) : 0;
	struct {
		struct rma_header header;
		uint8_t data[RMA_SHORT];
	} body;
	struct rma_op *rma;

	/* The fast limit says that nothing is ahead. */
	if (weft_unlikely(!peer || data_len > RMA_SHORT ||
			  sizeof(body.header) + data_len >= peer->wire.fast_limit ||
			  peer->rma->unanswered + rma_load(opcode, len) > RMA_LOAD_MAX ||
			  (rma_has_result(opcode) && !id) ||
			  !(rma = weft_pool_get(&ep->wires.request_pool))))
		return false;
	WEFT_PROBE(post, access->flags, len, 0);
	body.header = (struct rma_header){ len, id, opcode, 1, access->datatype, access->op, 0 };
	if (data_len)
		copy_from_user(body.data, WEFT_ONE(access->data, len), 0, len);
	if (opcode == RMA_COMPARE)
		copy_from_user(body.data + len, WEFT_ONE(access->compare, len), 0, len);
	len = sizeof(body.header) + data_len;
	if (weft_unlikely(!peer->wire.send(peer->wire.channel, frame_control(FRAME_RMA, len),
					   access->key, access->addr, &body, len))) {
		weft_pool_put(&ep->wires.request_pool, rma);
		return false;
	}
	await_answer(&peer->wire, rma, access, opcode);
	return true;
}

static bool try_short(void *impl, const struct weft_short_access *access)
{
	if (access->flags & FI_RMA)
		return access->result ? start(impl, access, RMA_READ) :
					start(impl, access, RMA_WRITE);
	if (access->compare)
		return start(impl, access, RMA_COMPARE);
	return access->result ? start(impl, access, RMA_FETCH) : start(impl, access, RMA_ATOMIC);
}

void rma_fast_install(struct conn_ep *ep, struct weft_portal *portal)
{
	const struct fi_info *info = weft_portal_info(portal);

	if (portal->try_short || !ep->trusts_indices || ep->wires.region_link ||
	    portal->ep->domain->regions.device || !info->tx_attr->iov_limit ||
	    !info->tx_attr->rma_iov_limit)
		return;
	portal->try_short = try_short;
	portal->short_max = weft_min(RMA_SHORT, info->ep_attr->max_msg_size);
}

/* Only the first of a progress call goes at once, so that a burst still shares one frame. */
static WEFT_INLINE void acknowledge(struct peer *peer)
{
	struct wire *wire = &peer->wire;
	uint64_t call = wire->ep->ep->worker.calls;

	if (peer->rma->acked_in_call == call || wire->out.acks_due ||
	    !wire->send(wire->channel, FRAME_ACK, 1, 0, NULL, 0)) {
		wire_acknowledge(wire);
		return;
	}
	peer->rma->acked_in_call = call;
	output_promise(wire);
}

static WEFT_INLINE void send_result(struct peer *peer, struct rma_header header, const void *bytes)
{
	struct wire *wire = &peer->wire;

	if (weft_likely(wire->send(wire->channel, frame_control(FRAME_RESULT, header.len),
				   header.id, 0, bytes, header.len)))
		output_promise(wire);
	else
		target_queue_result(peer,
				    &(struct rma_header){ header.len, header.id,
							  .opcode = header.opcode },
				    bytes);
}

/* Carry out and answer an operation that the application is not to be told of. */
static WEFT_INLINE bool serve(struct peer *peer, const struct frame *frame,
			      struct rma_header header, const uint8_t *data, enum rma_opcode opcode)
{
	const struct weft_portal *portal = peer->rx->portal;
	uint64_t rights = rma_rights(opcode, header.op);
	size_t len = header.len, data_len = rma_data_len(opcode, header.op, len);
	uint8_t results[RMA_SHORT];
	void *memory;

	if (weft_unlikely(frame->control != frame_control(FRAME_RMA, sizeof(header) + data_len) ||
			  data_len > RMA_SHORT ||
			  (opcode >= RMA_ATOMIC && !target_atomic_is_valid(&header, len)) ||
			  (rights | (opcode >= RMA_ATOMIC ? FI_ATOMIC : FI_RMA)) &
				  ~weft_portal_info(portal)->caps ||
			  weft_portal_counter(portal, rma_has_result(opcode) ? FI_REMOTE_READ :
									       FI_REMOTE_WRITE)))
		return false;
	memory = weft_mr_find_plain(&portal->ep->worker, frame->word0, frame->word1, len, rights);
	if (weft_unlikely(!memory))
		return false;
	if (opcode == RMA_WRITE)
		copy_to_user(WEFT_ONE(memory, len), 0, data, len);
	else if (opcode != RMA_READ)
		weft_atomic_apply_to(header.datatype, header.op, memory, len,
				     data_len ? data : NULL,
				     opcode == RMA_COMPARE ? data + len : NULL,
				     rma_has_result(opcode) ? results : NULL);
	if (rma_has_result(opcode))
		send_result(peer, header, opcode == RMA_READ ? memory : results);
	else
		acknowledge(peer);
	traffic_count(&peer->wire.route->received[rma_traffic(opcode)], len);
	return true;
}

static WEFT_INLINE bool try_serve(struct peer *peer, const struct frame *frame,
				  const uint8_t *payload)
{
	const uint8_t *data = payload + sizeof(struct rma_header);
	struct rma_header header;

	if (weft_unlikely(frame_len(frame->control) < sizeof(header)))
		return false;
	memcpy(&header, payload, sizeof(header));
	/* The payload may be in memory that the peer can write: use this copy, never it again. */
	__asm__("" : : : "memory");
	if (weft_unlikely(header.range_count != 1 || header.len - 1 >= RMA_SHORT ||
			  header.len >= peer->wire.fast_limit || peer->rma->arriving))
		return false;
	switch (header.opcode) {
	case RMA_WRITE:
		return serve(peer, frame, header, data, RMA_WRITE);
	case RMA_READ:
		return serve(peer, frame, header, data, RMA_READ);
	case RMA_ATOMIC:
		return serve(peer, frame, header, data, RMA_ATOMIC);
	case RMA_FETCH:
		return serve(peer, frame, header, data, RMA_FETCH);
	case RMA_COMPARE:
		return serve(peer, frame, header, data, RMA_COMPARE);
	default:
		return false;
	}
}

void rma_fast_on_rma(struct wire *wire, const struct frame *frame, const void *payload)
{
	if (!try_serve(peer_of(wire), frame, payload))
		target_on_rma(wire, frame, payload);
}
