/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * RMA and atomics at the target. Every range of an operation is checked before a byte moves. A
 * short operation is over within the call that brings it.
 */
#include "src/engine/rma/target.h"

struct reply {
	struct request request;
	size_t load;
	struct long_op *read; /* If it streams a long read. */
};

_Static_assert(sizeof(struct reply) <= REQUEST_SIZE, "a reply must fit in a request");

static struct reply *reply_of(struct request *request)
{
	return weft_container_of(request, struct reply, request);
}

/* Copy the next @len bytes out of a payload, which the peer may still be able to write. */
static bool take(struct iovec *payload, void *to, size_t len)
{
	if (len > payload->iov_len)
		return false;
	weft_copy(to, payload->iov_base, len);
	*payload = (struct iovec){ (char *)payload->iov_base + len, payload->iov_len - len };
	return true;
}

static bool parse(struct target_op *op, const struct frame *frame, struct iovec *payload,
		  struct fi_rma_iov *ranges)
{
	struct rma_header *header = &op->header;

	op->has_cq_data = frame->control & FRAME_HAS_CQ_DATA;
	if (!take(payload, header, sizeof(*header)) || header->range_count > WEFT_RANGES_MAX ||
	    (op->has_cq_data && !take(payload, &op->cq_data, sizeof(op->cq_data))) ||
	    (header->range_count > 1 &&
	     !take(payload, ranges + 1, (header->range_count - 1U) * sizeof(*ranges))))
		return false;
	ranges[0] = (struct fi_rma_iov){ frame->word1, header->len, frame->word0 };
	op->len = 0;
	for (size_t i = 0; i < header->range_count; i++)
		if (__builtin_add_overflow(op->len, ranges[i].len, &op->len))
			return false;
	if (header->opcode >= RMA_ATOMIC && !target_atomic_is_valid(header, op->len))
		return false;
	/* A FIN may pass between the pieces of another operation, since it brings no data. */
	if (frame_type(frame->control) == FRAME_RMA_FIN)
		op->data_len = 0;
	else if (op->peer->rma->arriving)
		return false;
	else
		op->data_len = rma_data_len(header->opcode, header->op, op->len);
	return payload->iov_len == (op->data_len <= RMA_SHORT ? op->data_len : 0);
}

static uint64_t class_flag(const struct target_op *op)
{
	return op->header.opcode >= RMA_ATOMIC ? FI_ATOMIC : FI_RMA;
}

static bool is_open(const struct weft_portal *portal)
{
	return portal->enabled && !portal->muted;
}

static void refuse(struct target_op *op, int err)
{
	op->err = err;
	op->memory.region_count = 0;
	op->memory.iov_count = 0;
	peer_ep(op->peer)->rma->refusals++;
}

bool target_admit(struct target_op *op, struct wire *wire, const struct frame *frame,
		  struct iovec *payload)
{
	struct weft_portal *portal = op->portal = peer_of(wire)->rx->portal;
	struct fi_rma_iov ranges[WEFT_RANGES_MAX];
	int ret;

	op->peer = peer_of(wire);
	if (!parse(op, frame, payload, ranges)) {
		wire_violation(wire, "an RMA or atomic request is malformed");
		return false;
	}
	if (op->has_cq_data) {
		wire->ep->takes_cq_data = true;
		credit_charge(wire, 0);
	}
	op->err = 0;
	op->rights = rma_rights(op->header.opcode, op->header.op);
	if ((class_flag(op) | op->rights) & ~weft_portal_info(portal)->caps)
		ret = -FI_EACCES;
	else if (op->has_cq_data && !(is_open(portal) && portal->rx.cq))
		ret = -FI_ENOCQ;
	else
		ret = weft_mr_target_find(&portal->ep->domain->regions, &portal->ep->worker, ranges,
					  op->header.range_count, op->rights, &op->memory);
	if (weft_unlikely(ret))
		refuse(op, -ret);
	traffic_count(&wire->route->received[rma_traffic(op->header.opcode)], op->len);
	return true;
}

/* Tell the application of an operation that is done, as far as it has asked to know. */
static void announce(const struct target_op *op)
{
	uint64_t direction = op->rights & FI_REMOTE_READ ? FI_REMOTE_READ : FI_REMOTE_WRITE;
	struct weft_completion completion = {
		{ .flags = class_flag(op) | direction, .len = op->len }, FI_ADDR_NOTAVAIL
	};

	weft_mr_target_count(&op->memory, op->rights);
	if (op->err || !is_open(op->portal))
		return;
	if (op->has_cq_data) {
		completion.entry.flags |= FI_REMOTE_CQ_DATA | FI_COMPLETION;
		completion.entry.data = op->cq_data;
		completion.source = peer_source(op->peer);
		weft_portal_complete_from(op->portal, &completion, &op->peer->identity->addr);
	} else if (weft_portal_counter(op->portal, direction)) {
		weft_portal_complete(op->portal, &completion, NULL);
	}
}

void target_acknowledge(const struct target_op *op)
{
	announce(op);
	wire_acknowledge(&op->peer->wire);
}

static void fail_for_memory(struct wire *wire)
{
	wire_fail(wire, FI_ENOMEM, "no memory to serve its RMA or atomic operation");
}

struct long_op *target_long_op_new(const struct target_op *op, size_t operand_len)
{
	struct long_op *long_op = malloc(sizeof(*long_op) + operand_len);

	if (!long_op) {
		fail_for_memory(&op->peer->wire);
		return NULL;
	}
	*long_op = (struct long_op){ .op = *op, .operands = { long_op->bytes, operand_len } };
	weft_list_append(&peer_ep(op->peer)->rma->long_ops, &long_op->node);
	return long_op;
}

static void long_op_free(struct long_op *long_op)
{
	wire_conceal(&long_op->op.peer->wire, &long_op->exposed);
	weft_list_unlink(&long_op->node);
	free(long_op);
}

static void send_error(struct request *reply, const struct target_op *op)
{
	struct frame frame = { FRAME_RESULT, op->header.id, (uint64_t)op->err };

	/* An acknowledgement must not overtake those that are due, so it takes them along. */
	if (!rma_has_result(op->header.opcode)) {
		frame.control = FRAME_ACK;
		frame.word0 = reply->wire->out.acks_due + 1;
		reply->wire->out.acks_due = 0;
	}
	output_frame(reply, frame, 0);
}

/* A count tells the application that it may change the memory, so it must wait for the receipt. */
static bool is_counted(const struct target_op *read)
{
	return weft_portal_counter(read->portal, FI_REMOTE_READ) ||
	       weft_mr_target_counts_reads(&read->memory);
}

/* A counter that is bound while a reply only awaits its receipt has come after the read. */
static bool may_count(const struct request *reply)
{
	return reply->state != REQUEST_LENDING || reply->frame.control & FRAME_WANTS_RECEIPT;
}

static void send_result_piece(struct request *reply)
{
	size_t len = weft_min(reply->len - reply->offset, reply->wire->link->piece_max), count;
	struct long_op *read = reply_of(reply)->read;
	struct iovec slice[WEFT_IOV_MAX];
	uint32_t flags = FRAME_DATA;

	if (read && read->op.err) {
		send_error(reply, &read->op);
		return;
	}
	/* A frame takes no more buffers than a slice has. */
	count = weft_iov_slice(slice, reply->data, reply->data_count, reply->offset, len);
	len = weft_iov_len(slice, count);
	if (read && reply->wire->resend && reply->offset + len == reply->len &&
	    is_counted(&read->op))
		flags |= FRAME_WANTS_RECEIPT;
	output_frame(reply,
		     (struct frame){ frame_control(flags, len), reply->remote_id, reply->offset },
		     0);
}

static void drop_load(struct request *reply)
{
	peer_of(reply->wire)->rma->replies_queued -= reply_of(reply)->load;
	reply_of(reply)->load = 0;
}

static void reply_written(struct request *reply)
{
	if (frame_type(reply->frame.control) == FRAME_DATA && reply->offset < reply->len) {
		request_move(reply, REQUEST_STREAMING);
		return;
	}
	output_promise(reply->wire);
	if (!reply->lender.newest) {
		request_end(reply, NULL);
		return;
	}
	drop_load(reply); /* The peer may start another operation before its receipt goes. */
	request_move(reply, REQUEST_LENDING);
}

static void complete_reply(struct request *reply, const struct weft_error *error)
{
	struct long_op *read = reply_of(reply)->read;

	drop_load(reply);
	if (read && !error && may_count(reply))
		announce(&read->op);
	if (read)
		long_op_free(read);
}

static const struct request_kind reply_kind = {
	.role = ROLE_ENGINE,
	.shows_len = true,
	.next_piece = send_result_piece,
	.written = reply_written,
	.complete = complete_reply,
};

struct request *target_reply_new(struct peer *peer, size_t load)
{
	struct reply *reply;

	if (peer->rma->replies_queued + load > RMA_LOAD_MAX) {
		wire_violation(&peer->wire, "it has more RMA operations under way than it may");
		return NULL;
	}
	reply = request_new(&peer->wire, &reply_kind);
	if (!reply) {
		fail_for_memory(&peer->wire);
		return NULL;
	}
	reply->request.len = 0;
	reply->load = load;
	reply->read = NULL;
	peer->rma->replies_queued += load;
	wire_schedule(&peer->wire);
	return &reply->request;
}

static bool begin_long_read(struct request *reply, const struct target_op *op)
{
	struct long_op *read = reply_of(reply)->read = target_long_op_new(op, 0);

	if (!read)
		return false;
	read->reply = reply;
	reply->lender.may_be_gone = true;
	reply->data = read->op.memory.iov;
	reply->data_count = op->memory.iov_count;
	request_move(reply, REQUEST_STREAMING);
	return true;
}

static void apply(const struct target_op *op, const uint8_t *data, void *results)
{
	weft_atomic_apply(op->header.datatype, op->header.op, op->memory.iov, op->memory.iov_count,
			  op->len, op->data_len ? data : NULL,
			  op->header.opcode == RMA_COMPARE ? data + op->len : NULL, results);
}

static void queue_result(struct request *reply, uint64_t id)
{
	output_filled(reply, (struct frame){ frame_control(FRAME_RESULT, reply->len), id, 0 });
}

static void give_up(struct request *reply)
{
	struct wire *wire = reply->wire;

	request_end(reply, &(struct weft_error){ .err = FI_ENOMEM });
	fail_for_memory(wire);
}

/* The room is found first, so that nothing is changed whose old value cannot be returned. */
static bool send_result(struct request *reply, const struct target_op *op, const uint8_t *data)
{
	void *room = output_room(reply, op->len);

	if (!room)
		return false;
	if (op->header.opcode == RMA_READ)
		copy_from_user(room, op->memory.iov, op->memory.iov_count, 0, op->len);
	else
		apply(op, data, room);
	if (op->len > RMA_SHORT)
		request_move(reply, REQUEST_STREAMING);
	else
		queue_result(reply, op->header.id);
	announce(op);
	return true;
}

void target_queue_result(struct peer *peer, const struct rma_header *header, const void *bytes)
{
	struct request *reply = target_reply_new(peer, rma_load(header->opcode, header->len));
	void *room = reply ? output_room(reply, header->len) : NULL;

	if (room) {
		copy_from_user(room, &(struct iovec){ (void *)bytes, header->len }, 1, 0,
			       header->len);
		reply->len = header->len;
		queue_result(reply, header->id);
	} else if (reply) {
		give_up(reply);
	}
}

void target_finish(const struct target_op *op, const uint8_t *data)
{
	enum rma_opcode opcode = op->header.opcode;
	struct request *reply;

	if (!op->err && !rma_has_result(opcode)) {
		if (opcode == RMA_ATOMIC)
			apply(op, data, NULL);
		target_acknowledge(op);
		return;
	}
	reply = target_reply_new(op->peer, rma_load(opcode, op->len));
	if (!reply)
		return;
	reply->len = op->len;
	reply->remote_id = op->header.id;
	if (op->err) {
		send_error(reply, op);
	} else if (!(opcode == RMA_READ && op->len > RMA_SHORT ? begin_long_read(reply, op) :
								 send_result(reply, op, data))) {
		give_up(reply);
	}
}

WEFT_FLATTEN void target_on_rma(struct wire *wire, const struct frame *frame, const void *payload)
{
	struct iovec data = { (void *)payload, frame_len(frame->control) };
	struct target_op op;

	if (!frame_unseal(frame->control, payload, &data.iov_len) ||
	    !target_admit(&op, wire, frame, &data))
		return;
	if (op.data_len > RMA_SHORT) {
		op.peer->rma->arriving =
			target_long_op_new(&op, op.header.opcode == RMA_WRITE ? 0 : op.data_len);
		return;
	}
	if (op.header.opcode == RMA_WRITE)
		copy_to_user(op.memory.iov, op.memory.iov_count, 0, data.iov_base, data.iov_len);
	target_finish(&op, data.iov_base);
}

void target_drop_arriving(struct peer *peer)
{
	if (peer->rma->arriving)
		long_op_free(peer->rma->arriving);
	peer->rma->arriving = NULL;
}

static void on_rma_data(struct wire *wire, void *owner, size_t len)
{
	struct long_op *long_op = owner;

	long_op->arrived += len;
	if (long_op->arrived < long_op->op.data_len)
		return;
	target_finish(&long_op->op, long_op->bytes);
	target_drop_arriving(peer_of(wire));
}

void target_on_data(struct wire *wire, const struct frame *frame)
{
	struct long_op *long_op = peer_of(wire)->rma->arriving;
	size_t len = frame_len(frame->control);

	if (!long_op || !len || len > long_op->op.data_len - long_op->arrived)
		wire_violation(wire, "it sent data that belongs to no RMA operation");
	else if (long_op->op.header.opcode == RMA_WRITE)
		input_set_sink(wire, long_op->op.memory.iov, long_op->op.memory.iov_count,
			       long_op->arrived, on_rma_data, long_op);
	else
		input_set_sink(wire, &long_op->operands, 1, long_op->arrived, on_rma_data, long_op);
}

/* A frame that is made must be finished, so it gets a copy of its piece, at the same offset. */
static void detach_piece(struct request *reply, struct iovec *list)
{
	size_t count = reply->data_count;
	void *copy = request_own_data(reply, reply->piece);

	if (!copy) {
		fail_for_memory(reply->wire);
		return;
	}
	copy_from_user(copy, list, count, reply->offset, reply->piece);
	list[0] = (struct iovec){ NULL, reply->offset };
	list[1] = reply->own_data;
	reply->data = list;
	reply->data_count = 2;
}

static void cut_off(struct long_op *long_op, int err)
{
	struct request *reply = long_op->reply;
	struct target_op *op = &long_op->op;
	struct wire *wire = &op->peer->wire;

	wire_conceal(wire, &long_op->exposed);
	if (wire->sink.owner == long_op)
		wire->sink.iov_count = 0;
	if (reply)
		request_reclaim(reply);
	if (reply && reply->piece)
		detach_piece(reply, op->memory.iov);
	if (reply && reply->offset + reply->piece == reply->len) { /* All of it has been read. */
		if (may_count(reply))
			weft_mr_target_count(&op->memory, op->rights);
		op->memory.region_count = 0;
		return;
	}
	refuse(op, err);
}

void target_detach(struct peer *peer, const struct weft_portal *portal)
{
	struct long_op *long_op = peer->rma->arriving;

	if (long_op && !long_op->op.err && long_op->op.has_cq_data && long_op->op.portal == portal)
		cut_off(long_op, FI_ENOCQ);
}

static bool reaches(const struct target_op *op, const struct weft_mr *region)
{
	for (size_t i = 0; i < op->memory.region_count; i++)
		if (!region || op->memory.regions[i] == region)
			return true;
	return false;
}

void target_cut_off(struct rma_ep *ep, const struct weft_mr *region)
{
	weft_list_for_each(node, &ep->long_ops) {
		struct long_op *long_op = weft_container_of(node, struct long_op, node);

		if (reaches(&long_op->op, region))
			cut_off(long_op, FI_ENOKEY);
	}
}
