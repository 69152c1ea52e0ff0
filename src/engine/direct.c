/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Direct accesses: those that the link's device carries out on a region that the target has lent.
 * They keep no order. If the target is to know of one, a notice follows its end. Whatever a lease
 * does not plainly allow goes in frames, so that it is the target that refuses it.
 *
 * A device's atomics are not atomic against the target's CPU. So the device takes every operation
 * on an aligned element of 4 or 8 bytes: by one command if it has it, else by compare-and-swap.
 */
#include "src/engine/engine.h"
#include "util/mr/atomic.h"

struct direct {
	struct request request;
	struct iovec in_head; /* Its data, if that is short. */
	bool watched;
	bool swaps; /* The device lacks this operation. */
	struct weft_word word;
	uint8_t window[WEFT_RKEY_MAX];
};

static struct request request_of(const struct transfer *transfer)
{
	struct request request;

	memcpy(&request, transfer->head + FRAME_HEAD_SIZE, sizeof(request));
	return request;
}

static size_t request_len(const struct transfer *transfer)
{
	return sizeof(struct request) +
	       (transfer->send.flags & FI_REMOTE_CQ_DATA ? sizeof(uint64_t) : 0);
}

static bool is_in_words(const struct request *request, uint64_t addr)
{
	size_t size = weft_atomic_size(request->datatype);

	return (size == 4 || size == 8) && !(addr % size);
}

/* Return 0 if the device can do it, -FI_ENOSYS if it is for frames, or its error. */
static int check_lease(const struct transfer *transfer, const struct lease *lease)
{
	struct request request = request_of(transfer);
	const struct lease_terms *terms = &lease->terms;
	uint64_t rights = access_rights(request.kind, request.op);
	uint64_t offset = transfer->send.word1 - terms->base;
	bool is_atomic = request.kind >= ACCESS_ATOMIC;

	/* Its CPU must not step in, since other peers may have the region. */
	if (lease->err == FI_ENOMEM && is_atomic)
		return -FI_ENOMEM;
	if (lease->err)
		return -FI_ENOSYS;
	if ((rights | (is_atomic ? FI_ATOMIC : FI_RMA)) & ~terms->caps)
		return -FI_EOPNOTSUPP;
	if (rights & ~terms->rights || transfer->send.word1 < terms->base || offset > terms->len ||
	    request.len > terms->len - offset)
		return -FI_ENOSYS;
	/* Even an atomic read writes, so on a region that nobody may change it is the CPU's. */
	if (is_atomic &&
	    !(terms->rights & FI_REMOTE_WRITE && is_in_words(&request, terms->start + offset)))
		return -FI_ENOSYS;
	return 0;
}

/* What the operation makes of an element that holds @old. */
static uint64_t outcome(const struct transfer *transfer, uint64_t old)
{
	const struct request *request = &transfer->send.direct->request;
	size_t size = weft_atomic_size(request->datatype);
	uint64_t operand = 0, comparand = 0;

	weft_iov_gather(&operand, transfer->data, transfer->data_count, transfer->offset, size);
	weft_iov_gather(&comparand, transfer->data, transfer->data_count,
			request->len + transfer->offset, size);
	weft_atomic_apply(request->datatype, request->op, &(struct iovec){ &old, size }, 1, size,
			  &operand, &comparand, NULL);
	return old;
}

static bool any_swaps(struct weft_list *transfers)
{
	weft_list_for_each(node, transfers)
		if (transfer_of(node)->stage == STAGE_DIRECT &&
		    transfer_of(node)->send.direct->swaps)
			return true;
	return false;
}

/* Have the device try the element at the transfer's offset. Its last result is the best guess. */
static int apply_to_word(struct transfer *transfer)
{
	struct direct *direct = transfer->send.direct;
	size_t size = weft_atomic_size(direct->request.datatype);
	struct weft_word *word = &direct->word;
	struct peer *peer = transfer->peer;
	uint64_t guess = word->result;
	int ret = -FI_EOPNOTSUPP;

	transfer->link_copy.len = size;
	if (!direct->swaps) {
		*word = (struct weft_word){ direct->request.datatype, direct->request.op, 0, 0, 0 };
		weft_iov_gather(&word->operand, transfer->data, transfer->data_count,
				transfer->offset, size);
		weft_iov_gather(&word->comparand, transfer->data, transfer->data_count,
				direct->request.len + transfer->offset, size);
		ret = peer->link->memory->regions->atomic(peer->channel, &transfer->link_copy,
							  word);
	}
	if (ret != -FI_EOPNOTSUPP)
		return ret;
	/* One at a time, or N of them on one word would spoil each other's tries N * N times. */
	if (!direct->swaps && (any_swaps(&peer->waiting) || any_swaps(&peer->copies)))
		return -FI_EAGAIN;
	direct->swaps = true;
	*word = (struct weft_word){ size == 4 ? FI_UINT32 : FI_UINT64, FI_CSWAP,
				    outcome(transfer, guess), guess, 0 };
	return peer->link->memory->regions->atomic(peer->channel, &transfer->link_copy, word);
}

static int hand_to_link(struct transfer *transfer, const struct lease *lease, bool may_wait)
{
	struct direct *direct = transfer->send.direct;
	size_t head_len = request_len(transfer);
	struct weft_copy *copy = &transfer->link_copy;
	struct peer *peer = transfer->peer;

	direct->request = request_of(transfer);
	direct->in_head = (struct iovec){ transfer->head + FRAME_HEAD_SIZE + head_len,
					  transfer->send.body_len - head_len };
	direct->watched = lease->terms.watched || transfer->send.flags & FI_REMOTE_CQ_DATA;
	/* Its notice would wait for a call that may never come. */
	if (!may_wait && direct->watched && direct->request.kind < ACCESS_ATOMIC)
		return -FI_ENOSYS;
	memcpy(direct->window, lease->window, lease->window_len);
	*copy = (struct weft_copy){
		.iov = transfer->len ? transfer->data : &direct->in_head,
		.iov_count = transfer->len ? transfer->data_count : 1,
		.outward = direct->request.kind != ACCESS_READ,
		.more = transfer->send.flags & FI_MORE && transfer->send.flags & FI_COMPLETION,
		.at_once = !may_wait,
		.offset = transfer->send.word1 - lease->terms.base,
		.len = direct->request.len,
		.rkey = direct->window,
		.rkey_len = lease->window_len,
	};
	if (direct->request.kind >= ACCESS_ATOMIC) {
		transfer->data = copy->iov;
		transfer->data_count = copy->iov_count;
		return apply_to_word(transfer);
	}
	if (!copy->outward) {
		copy->iov = transfer->send.iov;
		copy->iov_count = transfer->send.iov_count;
	}
	return peer->link->memory->copy(peer->channel, copy) ? -FI_ENOSYS : 0;
}

int direct_start(struct transfer *transfer, bool may_wait)
{
	struct request request = request_of(transfer);
	const struct lease *lease;
	int ret;

	if (request.range_count != 1 || !request.len ||
	    (request.kind >= ACCESS_ATOMIC && !is_in_words(&request, 0)))
		return -FI_ENOSYS;
	/* Where we choose keys, so most likely does the peer. Only an atomic has to know. */
	if (request.kind < ACCESS_ATOMIC &&
	    !transfer->peer->engine->ep->domain->regions.is_pinnable)
		return -FI_ENOSYS;
	lease = lease_find(transfer->peer, transfer->send.word0);
	if (!lease)
		return may_wait || request.kind >= ACCESS_ATOMIC ? -FI_EAGAIN : -FI_ENOSYS;
	ret = check_lease(transfer, lease);
	if (!ret) {
		transfer->send.direct = calloc(1, sizeof(struct direct));
		ret = transfer->send.direct ? hand_to_link(transfer, lease, may_wait) : -FI_ENOMEM;
	}
	if (ret) {
		free(transfer->send.direct);
		transfer->send.direct = NULL;
	}
	if (lease->err && lease->err != FI_ENOSYS) /* The next answer may be another. */
		lease_forget(transfer->peer, transfer->send.word0);
	return ret;
}

void direct_open(struct transfer *transfer, int ret)
{
	access_open(transfer);
	transfer->stage = STAGE_DIRECT;
	transfer_trace(transfer, NULL);
	if (!ret)
		weft_list_append(&transfer->peer->waiting, &transfer->node);
	else if (ret == -FI_EOPNOTSUPP)
		access_fail(transfer, -ret, "its endpoint's capabilities do not allow that access");
	else
		access_fail(transfer, -ret,
			    "there is no memory, or no registration, for an atomic");
}

void direct_resume(struct transfer *transfer)
{
	int ret;

	transfer->link_copy.at_once = false;
	ret = apply_to_word(transfer);
	if (ret)
		access_fail(transfer, -ret, NULL);
	else
		weft_list_append(&transfer->peer->waiting, &transfer->node);
}

/* Take the result of one try. Return whether the last element is done. */
static bool take_word(struct transfer *transfer)
{
	struct direct *direct = transfer->send.direct;
	const struct weft_word *word = &direct->word;
	size_t size = transfer->link_copy.len;

	if (direct->swaps && word->result != word->comparand &&
	    outcome(transfer, word->result) != word->result)
		return false;
	if (access_has_result(direct->request.kind))
		weft_iov_scatter(transfer->send.iov, transfer->send.iov_count, transfer->offset,
				 &word->result, size);
	transfer->offset += size;
	transfer->link_copy.offset += size;
	return transfer->offset == direct->request.len;
}

static void send_notice(struct transfer *transfer)
{
	size_t len = request_len(transfer);
	uint32_t flags = FRAME_NOTICE | frame_flags_of(transfer->send.flags);

	if (!send_steer(transfer->peer, transfer->send.rx_index)) {
		access_fail(transfer, FI_ENOMEM, "there is no memory to tell it of an access");
		return;
	}
	output_frame(transfer,
		     (struct frame){ frame_control(flags, len), transfer->send.word0,
				     transfer->send.word1 },
		     NULL, len);
}

void direct_on_copied(struct transfer *transfer, int err)
{
	struct peer *peer = transfer->peer;
	bool is_atomic = transfer->send.flags & FI_ATOMIC;

	weft_list_unlink(&transfer->node);
	peer_schedule(peer);
	if (err) {
		lease_forget(peer, transfer->send.word0); /* Its key may have been closed. */
		access_fail(transfer, -err, transfer->link_copy.why);
		return;
	}
	if (is_atomic && !take_word(transfer)) {
		weft_list_append(&peer->copies, &transfer->node);
		return;
	}
	if (!is_atomic)
		tally_add(&peer->route->copied, transfer->send.span);
	if (transfer->send.direct->watched)
		send_notice(transfer);
	else
		transfer_end(transfer, NULL);
}
