/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Zero-copy RMA, at the initiator: get a remote key (RKEY_REQUEST, RKEY), have the link copy, and
 * tell the target (RMA_FIN), whose ACK ends the operation under framed_kind. Links differ only in
 * how long a remote key lasts.
 *
 * A remote key for one operation adds two round trips, so only long reads and writes get one. The
 * target has checked the operation, and waits for its FIN. Meanwhile the operation holds the queue,
 * which keeps every order. If there is no remote key, or the copy fails, the data goes in frames.
 *
 * A cached remote key is for a whole region, and serves any length and atomics too. Such operations
 * keep no order, and a FIN follows only if the target is to know of one. An operation that the
 * region's rights or bounds do not allow goes in frames, so that it is the target that refuses it.
 */
#include "src/engine/rma/initiator.h"

/* With a cached key there is one range, so this much of the body is not data. */
static size_t header_len(const struct rma_op *rma)
{
	return sizeof(struct rma_header) +
	       (rma->op.flags & FI_REMOTE_CQ_DATA ? sizeof(uint64_t) : 0);
}

static void describe_copy(struct rma_op *rma, const void *rkey, size_t rkey_len)
{
	struct request *request = &rma->op.request;
	bool reads = rma->opcode == RMA_READ;

	rma->zcopy.copy = (struct request_copy){
		{ .iov = reads ? rma->op.iov : request->data,
		  .iov_count = reads ? rma->op.iov_count : request->data_count,
		  .outward = !reads,
		  .len = rma->span,
		  .rkey = rkey,
		  .rkey_len = rkey_len },
		request,
	};
}

static int start_copy(struct rma_op *rma)
{
	struct wire *wire = rma->op.request.wire;

	rma->zcopy.step = ZCOPY_COPYING;
	if (rma->opcode >= RMA_ATOMIC)
		return device_atomic_try(rma);
	return wire->link->memory->copy(wire->channel, &rma->zcopy.copy.copy) ? -FI_ENOSYS : 0;
}

/* The link no longer has the operation's copy. */
static void release(struct rma_op *rma)
{
	rkey_release(rma->zcopy.rkey);
	rma->zcopy.rkey = NULL;
	if (rma_peer_of(rma)->swapping == rma)
		rma_peer_of(rma)->swapping = NULL;
}

/* The FIN counts as the last frame of a framed operation. The request must be on no list. */
static void send_rma_fin(struct rma_op *rma, bool copied)
{
	struct request *request = &rma->op.request;
	size_t len = rma->zcopy.is_cached ? header_len(rma) : 0;

	if (rma->zcopy.is_cached && !output_select_rx(request->wire, rma->op.rx_index)) {
		request_fail(request, FI_ENOMEM,
			     "there is no memory to tell it of an RMA operation");
		return;
	}
	release(rma);
	request->kind = &framed_kind;
	request->offset = request->len;
	rma->awaits_result = !copied;
	output_frame(request,
		     len ? operation_frame(&rma->op, FRAME_RMA_FIN | FRAME_CACHED, len) :
			   (struct frame){ FRAME_RMA_FIN, copied, 0 },
		     len);
}

/* An operation that holds the queue cannot be copied. Return whether it has made its last frame. */
static bool fall_back(struct rma_op *rma)
{
	if (rma->opcode == RMA_READ) {
		weft_list_unlink(&rma->op.request.node);
		send_rma_fin(rma, false);
		return true;
	}
	rma->op.request.kind = &framed_kind;
	return false;
}

bool zcopy_is_worth_rkey(const struct rma_op *rma)
{
	const struct weft_link_ops *link = rma->op.request.wire->link;

	return link->memory && link->memory->can_write && rma->opcode < RMA_ATOMIC &&
	       rma->span > weft_max(link->eager_max, RMA_SHORT);
}

/* The steps under a key for one operation, which holds the queue. */
static bool zcopy_advance(struct request *request)
{
	struct rma_op *rma = rma_op_of(request);

	if (!rma->header_sent)
		rma_send_header(rma, FRAME_RKEY_REQUEST);
	if (rma->zcopy.step != ZCOPY_HAS_RKEY || !start_copy(rma))
		return false;
	return fall_back(rma) || request->kind->advance(request);
}

/* Take the answer for the operation that holds the queue. Return false if that wants none. */
static bool take_own_rkey(struct wire *wire, const struct frame *frame, const void *payload)
{
	struct request *request = request_of(wire->requests.queued.next);
	size_t len = frame_len(frame->control);

	if (weft_list_empty(&wire->requests.queued) || request->kind != &zcopy_kind ||
	    !rma_op_of(request)->header_sent ||
	    rma_op_of(request)->zcopy.step != ZCOPY_AWAITS_RKEY || len > WEFT_RKEY_MAX)
		return false;
	if (frame->word1) {
		weft_list_unlink(&request->node);
		operation_answered(request, frame->word1);
	} else if (frame->control & FRAME_HAS_RKEY && wire->link->memory &&
		   wire_has_channel_of(wire, frame->word0)) {
		weft_copy(request_body(request), payload, len); /* The header has been sent. */
		describe_copy(rma_op_of(request), request_body(request), len);
		rma_op_of(request)->zcopy.step = ZCOPY_HAS_RKEY;
	} else {
		fall_back(rma_op_of(request));
	}
	return true;
}

void zcopy_on_rkey(struct wire *wire, const struct frame *frame, const void *payload)
{
	wire_schedule(wire);
	if (!(frame->control & FRAME_CACHED ? rkey_learn(peer_of(wire), frame, payload) :
					      take_own_rkey(wire, frame, payload)))
		wire_violation(wire, "it sent a remote key that was not asked for");
}

/* Return 0 if the device can do the operation, -FI_ENOSYS if it is for frames, or its error. */
static int check_terms(const struct rma_op *rma, const struct cached_rkey *rkey)
{
	struct rma_header header = rma_header_of(rma);
	const struct region_terms *terms = &rkey->terms;
	uint64_t rights = rma_rights(rma->opcode, header.op);
	uint64_t addr = rma->op.data_or_addr, offset = addr - terms->base;
	bool is_atomic = rma->opcode >= RMA_ATOMIC;

	/* The target's CPU must not step in for an atomic, since other peers may have the key. */
	if (rkey->err)
		return rkey->err == FI_ENOMEM && is_atomic ? -FI_ENOMEM : -FI_ENOSYS;
	if ((rights | (is_atomic ? FI_ATOMIC : FI_RMA)) & ~terms->caps)
		return -FI_EOPNOTSUPP;
	if (rights & ~terms->rights || addr < terms->base || offset > terms->len ||
	    rma->span > terms->len - offset)
		return -FI_ENOSYS;
	/* Even an atomic read writes, so on a region that nobody may change it is the CPU's. */
	if (is_atomic && !(terms->rights & FI_REMOTE_WRITE &&
			   device_atomic_fits(&header, terms->start + offset)))
		return -FI_ENOSYS;
	return 0;
}

static int copy_under(struct rma_op *rma, struct cached_rkey *rkey, bool may_wait)
{
	bool owes_fin = rkey->terms.wants_fin || rma->op.flags & FI_REMOTE_CQ_DATA;
	struct weft_copy *copy = &rma->zcopy.copy.copy;
	struct request *request = &rma->op.request;
	int ret;

	/* An inject's FIN would wait for a call that may never come. */
	if (!may_wait && owes_fin && rma->opcode < RMA_ATOMIC)
		return -FI_ENOSYS;
	if (!request->len) {
		rma->zcopy.in_body = (struct iovec){ request_body(request) + header_len(rma),
						     rma->body_len - header_len(rma) };
		request->data = &rma->zcopy.in_body;
		request->data_count = 1;
	}
	describe_copy(rma, rkey->bytes, rkey->len);
	copy->offset = rma->op.data_or_addr - rkey->terms.base;
	copy->more = rma->op.flags & FI_MORE && rma->op.flags & FI_COMPLETION;
	copy->at_once = !may_wait;
	rma->zcopy.rkey = rkey;
	rkey->users++;
	ret = start_copy(rma);
	if (ret) {
		release(rma);
		rma->zcopy.step = ZCOPY_AWAITS_RKEY;
	} else {
		rma->zcopy.owes_fin = owes_fin;
	}
	return ret;
}

int zcopy_try_cached(struct rma_op *rma, bool may_wait)
{
	struct peer *peer = peer_of(rma->op.request.wire);
	struct rma_header header = rma_header_of(rma);
	bool is_atomic = rma->opcode >= RMA_ATOMIC;
	struct cached_rkey *rkey;
	int ret;

	if (!peer->wire.ep->region_link || header.range_count != 1 || !rma->span ||
	    (is_atomic && !device_atomic_fits(&header, 0)))
		return -FI_ENOSYS;
	/*
	 * Only a domain that chooses its regions' keys exposes them, and the peer's is most likely
	 * like ours. An atomic asks in any case, since it must not meet another peer's device.
	 */
	if (!is_atomic && !peer->wire.ep->ep->domain->regions.is_pinnable)
		return -FI_ENOSYS;
	rkey = rkey_find(peer, rma->op.request.tag_or_key);
	if (!rkey)
		return may_wait || is_atomic ? -FI_EAGAIN : -FI_ENOSYS;
	ret = check_terms(rma, rkey);
	if (rkey->err && rkey->err != FI_ENOSYS) /* The next answer may be another. */
		rkey_forget(peer, rkey->mr_key);
	return ret ? ret : copy_under(rma, rkey, may_wait);
}

void zcopy_started(struct rma_op *rma, int ret)
{
	rma->zcopy.is_cached = true;
	rma_start(rma, &zcopy_kind);
	if (!ret)
		request_move(&rma->op.request, REQUEST_COPYING);
	else
		request_fail(&rma->op.request, -ret,
			     ret == -FI_EOPNOTSUPP ?
				     "its endpoint's capabilities do not allow that access" :
				     "there is no memory, or no registration, for an atomic");
}

/* An atomic has more elements to do, or another try at one. */
static void zcopy_resume(struct request *request)
{
	int ret;

	rma_op_of(request)->zcopy.copy.copy.at_once = false;
	ret = start_copy(rma_op_of(request));
	if (ret)
		request_fail(request, -ret, NULL);
	else
		request_move(request, REQUEST_COPYING);
}

static void zcopy_copied(struct request *request, int err)
{
	struct rma_op *rma = rma_op_of(request);

	if (err && !rma->zcopy.is_cached) {
		fall_back(rma);
		return;
	}
	weft_list_unlink(&request->node);
	if (!err && rma->opcode < RMA_ATOMIC)
		traffic_count(&request->wire->route->copied, rma->span);
	if (err) {
		rkey_forget(peer_of(request->wire), request->tag_or_key); /* It may have closed. */
		request_fail(request, -err, rma->zcopy.copy.copy.why);
	} else if (rma->opcode >= RMA_ATOMIC && !device_atomic_take(rma)) {
		request_move(request, REQUEST_DEFERRED);
	} else if (rma->zcopy.owes_fin) {
		send_rma_fin(rma, true);
	} else {
		request_end(request, NULL);
	}
}

/* No link that resumes has cached keys, so the operation holds the queue. */
static void zcopy_lose_channel(struct request *request)
{
	if (rma_op_of(request)->zcopy.step != ZCOPY_AWAITS_RKEY)
		fall_back(rma_op_of(request));
}

static void zcopy_complete(struct request *request, const struct weft_error *error)
{
	struct rma_op *rma = rma_op_of(request);

	/* The target has not heard of the operation, and so will not give its credit back. */
	if (error && rma->zcopy.is_cached && rma->op.flags & FI_REMOTE_CQ_DATA)
		request->wire->credit.ours += FRAME_COST;
	release(rma);
	framed_kind.complete(request, error);
}

/* It has no detach: a context that closes waits until the link has let go of the buffers. */
const struct request_kind zcopy_kind = {
	.role = ROLE_OPERATION,
	.advance = zcopy_advance,
	.resume = zcopy_resume,
	.copied = zcopy_copied,
	.lose_channel = zcopy_lose_channel,
	.complete = zcopy_complete,
};
