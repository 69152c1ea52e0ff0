/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * RMA and atomics, at the initiator. The target carries out each access as it arrives and answers
 * every one, so that a bad key is an error here even for an inject. Long data follows its request
 * in pieces, and nothing else of ours begins until the last has gone, which keeps every order.
 */
#include "src/engine/engine.h"
#include "util/info/info.h"

#define QUICK_ACCESS_MAX ((size_t)256)

static WEFT_INLINE enum access_kind kind_of(const struct weft_op *op)
{
	if (op->flags & FI_RMA)
		return op->flags & FI_READ ? ACCESS_READ : ACCESS_WRITE;
	if (op->flags & FI_WRITE)
		return ACCESS_ATOMIC;
	return op->access->op >= FI_CSWAP && op->access->op <= FI_MSWAP ? ACCESS_COMPARE :
									  ACCESS_FETCH;
}

static void add_to_body(struct transfer *transfer, const void *bytes, size_t len)
{
	weft_copy(transfer->head + FRAME_HEAD_SIZE + transfer->send.body_len, bytes, len);
	transfer->send.body_len += len;
}

static WEFT_INLINE struct request request_for(const struct weft_op *op, enum access_kind kind,
					      uint64_t id)
{
	const struct weft_access *access = op->access;

	return (struct request){
		.len = access->range_count ? access->ranges->len : 0,
		.id = id,
		.kind = kind,
		.range_count = (uint8_t)access->range_count,
		.datatype = kind >= ACCESS_ATOMIC ? (uint8_t)access->datatype : 0,
		.op = kind >= ACCESS_ATOMIC ? (uint8_t)access->op : 0,
	};
}

static void write_request(struct transfer *transfer, const struct weft_op *op,
			  enum access_kind kind)
{
	const struct weft_access *access = op->access;
	struct fi_rma_iov first = access->range_count ? access->ranges[0] :
							(struct fi_rma_iov){ 0 };
	struct request request = request_for(op, kind, transfer->id);

	transfer->send.word0 = first.key;
	transfer->send.word1 = first.addr;
	add_to_body(transfer, &request, sizeof(request));
	if (op->flags & FI_REMOTE_CQ_DATA)
		add_to_body(transfer, &op->data, sizeof(op->data));
	if (access->range_count > 1)
		add_to_body(transfer, access->ranges + 1,
			    (access->range_count - 1) * sizeof(first));
	transfer->len = access_data_len(kind, request.op, op->len);
}

/* Data that fits goes into the head. A fetch needs its list for the results, so it copies its own.
 */
static bool place_data(struct transfer *transfer, const struct weft_op *op, enum access_kind kind)
{
	uint8_t *room = transfer->head + FRAME_HEAD_SIZE + transfer->send.body_len;
	size_t len = transfer->len;

	if (len <= BODY_MAX - transfer->send.body_len) {
		transfer->send.body_len += len;
		transfer->len = 0;
	} else if (!access_has_result(kind)) {
		return true;
	} else if (!(room = transfer_own_data(transfer, len))) {
		return false;
	}
	weft_iov_gather(room, op->iov, op->iov_count, 0, weft_min(len, op->len));
	if (kind == ACCESS_COMPARE)
		weft_iov_gather(room + op->len, op->access->compare, op->access->compare_count, 0,
				op->len);
	return true;
}

bool access_prepare(struct transfer *transfer, const struct weft_op *op)
{
	enum access_kind kind = kind_of(op);

	if (access_has_result(kind) && !transfer_take_id(transfer))
		return false;
	write_request(transfer, op, kind);
	transfer->send.span = op->len;
	transfer->send.load = access_load(kind, op->len);
	transfer->send.iov_count = op->iov_count;
	if (kind >= ACCESS_FETCH) {
		transfer->send.iov_count = op->access->result_count;
		weft_copy(transfer->send.iov, op->access->result,
			  op->access->result_count * sizeof(struct iovec));
	}
	/* The target reads a long range bit by bit, while it goes on with what comes after. */
	transfer->send.holds_back = kind == ACCESS_READ && op->len > ACCESS_SHORT &&
				    weft_portal_info(op->portal)->tx_attr->msg_order &
					    WEFT_ORDERS_AFTER_READ;
	return place_data(transfer, op, kind);
}

static WEFT_INLINE void count_as_begun(const struct transfer *transfer, enum access_kind kind)
{
	struct peer *peer = transfer->peer;

	peer->under_way++;
	peer->access_load += transfer->send.load;
	peer->holding_back += transfer->send.holds_back;
	tally_access(peer->route->sent, kind, transfer->send.span);
}

void access_open(struct transfer *transfer)
{
	if (transfer->send.flags & FI_REMOTE_CQ_DATA)
		flow_spend(transfer->peer, 0);
	transfer->stage = STAGE_ACCESSING;
	transfer->send.placing = place_applies(transfer) ? PLACING_TO_ASK : PLACING_NONE;
	count_as_begun(transfer, transfer->head[FRAME_HEAD_SIZE + offsetof(struct request, kind)]);
}

/* The usual shape, with one buffer on each side. The quick limit says that nothing is ahead. */
static bool is_simple(const struct peer *peer, const struct weft_op *op)
{
	const struct weft_access *access = op->access;

	return op->len <= QUICK_ACCESS_MAX && access->range_count == 1 && op->iov_count == 1 &&
	       (access->result_count | access->compare_count) <= 1 && op->len &&
	       !(op->flags & (FI_FENCE | FI_REMOTE_CQ_DATA)) && !op->rx_index &&
	       peer->quick_limit > sizeof(struct request) + 2 * QUICK_ACCESS_MAX &&
	       peer->access_load + access_load(ACCESS_FETCH, QUICK_ACCESS_MAX) <= ACCESS_WINDOW &&
	       !link_lends(peer->link);
}

/* The request goes first, and the books are kept while it travels. */
bool access_try_at_once(struct peer *peer, const struct weft_op *op)
{
	const struct weft_access *access = op->access;
	enum access_kind kind = kind_of(op);
	struct {
		struct request request;
		uint8_t data[2 * QUICK_ACCESS_MAX];
	} body;
	struct transfer *transfer;
	size_t len = kind == ACCESS_READ ? 0 : op->len;

	if (!is_simple(peer, op) || !(transfer = transfer_new(peer, STAGE_SENT)))
		return false;
	if (access_has_result(kind) && !transfer_take_id(transfer))
		goto free_transfer;
	body.request = request_for(op, kind, transfer->id);
	weft_copy(body.data, op->iov->iov_base, len);
	if (kind == ACCESS_COMPARE) {
		weft_copy(body.data + len, access->compare->iov_base, len);
		len *= 2;
	}
	len += sizeof(body.request);
	if (!peer->link->frames->send(peer->channel, frame_control(FRAME_ACCESS, len),
				      access->ranges->key, access->ranges->addr, &body, len))
		goto free_transfer;
	send_init(transfer, op);
	transfer->send.word0 = access->ranges->key;
	transfer->send.span = op->len;
	transfer->send.load = access_load(kind, op->len);
	transfer->send.iov[0] = kind >= ACCESS_FETCH ? *access->result : *op->iov;
	transfer->send.iov_count = 1;
	count_as_begun(transfer, kind);
	if (transfer->id)
		transfer->stage = STAGE_AWAITING;
	transfer_trace(transfer, NULL);
	weft_list_append(transfer->id ? &peer->waiting : &peer->unacked, &transfer->node);
	return true;

free_transfer:
	transfer_free(transfer);
	return false;
}

bool access_next_frames(struct transfer *transfer)
{
	size_t body_len = transfer->send.body_len, left = transfer->len - transfer->offset;
	bool is_long = transfer->len > ACCESS_SHORT;
	struct peer *peer = transfer->peer;
	size_t len = is_long ? weft_min(left, peer->link->piece_max) : left;
	struct frame request = { frame_control(FRAME_ACCESS | frame_flags_of(transfer->send.flags),
					       body_len + (is_long ? 0 : len)),
				 transfer->send.word0, transfer->send.word1 };

	if (transfer->send.placing && !(transfer->send.placing == PLACING_FAILED && is_long))
		return place_step(transfer, request);
	if (is_long && !transfer->offset && !transfer->send.placing &&
	    !output_control(peer, request, transfer->head + FRAME_HEAD_SIZE))
		return false;
	weft_list_unlink(&transfer->node);
	if (is_long)
		output_frame(transfer, (struct frame){ frame_control(FRAME_PIECE, len), 0, 0 },
			     NULL, 0);
	else
		output_frame(transfer, request, NULL, body_len);
	return len == left;
}

void access_fail(struct transfer *transfer, int err, const char *why)
{
	char cause[WEFT_ERR_DATA_MAX];

	peer_explain(transfer->peer, err, why, cause);
	weft_log_warn(&transfer->peer->engine->ep->data_log, "%s", cause);
	transfer_end(transfer, &(struct weft_error){ .err = err, .cause = cause });
}

static WEFT_COLD void end_refused(struct transfer *transfer, uint64_t err)
{
	static const struct {
		int err;
		const char *why;
	} refusals[] = {
		{ FI_ENOKEY, "it has no region with that key" },
		{ FI_EFAULT, "the range lies outside its region, or its memory" },
		{ FI_EACCES, "its region, or its endpoint, does not allow that access" },
		{ FI_ENOCQ, "it has no receive CQ for the CQ data" },
		{ FI_EREMOTEIO, "it refused the operation" },
	};
	size_t i = 0;

	while (i + 1 < WEFT_ARRAY_SIZE(refusals) && (uint64_t)refusals[i].err != err)
		i++;
	access_fail(transfer, refusals[i].err, refusals[i].why);
}

void access_end(struct transfer *transfer, uint64_t err)
{
	if (weft_unlikely(err))
		end_refused(transfer, err);
	else
		transfer_end(transfer, NULL);
}

void access_on_result(struct peer *peer, struct frame frame, const void *payload)
{
	struct transfer *transfer = transfer_find(peer, frame.word0, STAGE_AWAITING);
	size_t len = frame_len(frame.control);

	if (!transfer || (frame.word1 ? len : len != transfer->len)) {
		peer_violates(peer, "it sent a result that was not asked for");
		return;
	}
	iov_fill(transfer->send.iov, transfer->send.iov_count, payload, len);
	weft_list_unlink(&transfer->node);
	access_end(transfer, frame.word1);
}
