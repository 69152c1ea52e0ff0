/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Zero-copy RMA, at the target: giving out remote keys, and taking them back. A key for one
 * operation covers just that operation's memory, until its FIN. A key that may be cached covers a
 * region, until that closes. Either can be revoked at any time, which is how a region that closes
 * stops at once.
 */
#include "src/engine/rma/target.h"

struct exposed_region {
	struct weft_list node;
	const struct weft_mr *region;
	void *handle;
	bool is_counted; /* Peers end each operation on it with a FIN. */
	size_t rkey_len;
	uint8_t rkey[WEFT_RKEY_MAX];
};

static void expose_operation(struct wire *wire, const struct frame *frame, const void *payload)
{
	struct iovec data = { (void *)payload, frame_len(frame->control) };
	const struct weft_link_memory_ops *memory = wire->link->memory;
	struct frame answer = { FRAME_RKEY, wire->generation, 0 };
	struct long_op *long_op = NULL;
	struct request *reply;
	struct target_op op;

	if (!target_admit(&op, wire, frame, &data))
		return;
	if (op.header.opcode >= RMA_ATOMIC || op.len <= RMA_SHORT) {
		wire_violation(wire, "it asked for a remote key that it cannot use");
		return;
	}
	reply = target_reply_new(op.peer, 1);
	if (!reply)
		return;
	reply->len = op.len;
	answer.word1 = (uint64_t)op.err;
	if (!op.err && (long_op = op.peer->rma->arriving = target_long_op_new(&op, 0)))
		long_op->awaits_fin = true;
	if (long_op && memory && memory->can_write) {
		struct weft_exposure exposure = { .iov = long_op->op.memory.iov,
						  .iov_count = op.memory.iov_count,
						  .writable = op.header.opcode == RMA_WRITE,
						  .rkey = request_body(reply),
						  .rkey_max = WEFT_RKEY_MAX };
		int len = memory->expose(wire->channel, &exposure);

		long_op->exposed = exposure.handle;
		if (len >= 0)
			answer.control = frame_control(FRAME_RKEY | FRAME_HAS_RKEY, (size_t)len);
	}
	output_filled(reply, answer);
}

static struct exposed_region *region_at(struct weft_list *node)
{
	return weft_container_of(node, struct exposed_region, node);
}

/* A region is exposed once, for all peers. */
static const struct exposed_region *find_or_expose(struct conn_ep *ep,
						   const struct weft_mr_view *view)
{
	struct weft_exposure exposure = { .iov = &view->memory,
					  .iov_count = 1,
					  .writable = view->rights & FI_REMOTE_WRITE,
					  .rkey_max = WEFT_RKEY_MAX };
	struct weft_link *link = ep->wires.region_link;
	struct exposed_region *exposed;
	int len;

	weft_list_for_each(node, &ep->rma->exposed)
		if (region_at(node)->region == view->region)
			return region_at(node);
	exposed = malloc(sizeof(*exposed));
	if (!exposed)
		return NULL;
	exposure.rkey = exposed->rkey;
	len = link->ops->memory->regions->expose_region(link, &exposure);
	if (len < 0) {
		free(exposed);
		return NULL;
	}
	exposed->region = view->region;
	exposed->handle = exposure.handle;
	exposed->rkey_len = (size_t)len;
	exposed->is_counted = view->is_counted;
	ep->wires.ep->worker.uncounted_regions += !view->is_counted;
	weft_list_append(&ep->rma->exposed, &exposed->node);
	return exposed;
}

static bool counts_rma(const struct weft_ep *ep)
{
	bool counts = ep->info->caps & FI_RMA_EVENT;

	for (size_t i = 0; i < ep->receiver_count; i++)
		counts |= weft_portal_counter(weft_ep_receiver(ep, i), FI_REMOTE_READ) ||
			  weft_portal_counter(weft_ep_receiver(ep, i), FI_REMOTE_WRITE);
	return counts;
}

static void expose_region(struct wire *wire, uint64_t mr_key)
{
	const struct exposed_region *exposed = NULL;
	const struct weft_ep *ep = wire->ep->ep;
	uint64_t caps = ep->info->caps;
	struct region_terms terms = { 0 };
	struct weft_mr_view view;
	struct request *reply;
	uint8_t *room;
	size_t len;
	int ret;

	if (wire->route->link != wire->ep->region_link) {
		wire_violation(wire, "it asked for a remote key that it cannot use");
		return;
	}
	reply = target_reply_new(peer_of(wire), 1);
	if (!reply)
		return;
	ret = weft_mr_view(&ep->domain->regions, mr_key, counts_rma(ep), &view);
	if (!ret) /* The device gets no more than this endpoint allows. */
		view.rights &=
			caps & (FI_RMA | FI_ATOMIC) ? caps & (FI_REMOTE_READ | FI_REMOTE_WRITE) : 0;
	if (!ret && view.rights && !(exposed = find_or_expose(peer_ep(peer_of(wire)), &view)))
		ret = -FI_ENOMEM;
	if (!ret)
		terms = (struct region_terms){ view.base,
					       view.memory.iov_len,
					       (uintptr_t)view.memory.iov_base,
					       view.rights,
					       caps,
					       exposed && exposed->is_counted };
	len = sizeof(terms) + (exposed ? exposed->rkey_len : 0);
	room = output_room(reply, len);
	if (!room) {
		request_end(reply, NULL);
		wire_fail(wire, FI_ENOMEM, "no memory to answer it");
		return;
	}
	memcpy(room, &terms, sizeof(terms));
	if (exposed)
		memcpy(room + sizeof(terms), exposed->rkey, exposed->rkey_len);
	output_filled(reply, (struct frame){ frame_control(FRAME_RKEY | FRAME_CACHED, len), mr_key,
					     (uint64_t)-ret });
}

void expose_on_rkey_request(struct wire *wire, const struct frame *frame, const void *payload)
{
	if (frame->control & FRAME_CACHED)
		expose_region(wire, frame->word0);
	else
		expose_operation(wire, frame, payload);
}

/* The initiator has any result already, so whatever the operation was, it is answered as a write.
 */
static void finish_copied(struct target_op *op)
{
	if (!op->err) {
		target_acknowledge(op);
		return;
	}
	op->header.opcode = RMA_WRITE;
	target_finish(op, NULL);
}

void expose_on_fin(struct wire *wire, const struct frame *frame, const void *payload)
{
	struct iovec data = { (void *)payload, frame_len(frame->control) };
	struct long_op *long_op = peer_of(wire)->rma->arriving;
	bool copied = frame->word0;
	struct target_op op;

	if (frame->control & FRAME_CACHED) {
		if (target_admit(&op, wire, frame, &data))
			finish_copied(&op);
		return;
	}
	if (!long_op || !long_op->awaits_fin || long_op->arrived ||
	    (!copied && long_op->op.header.opcode != RMA_READ)) {
		wire_violation(wire, "it ended an RMA operation that has no remote key");
		return;
	}
	wire_conceal(wire, &long_op->exposed);
	if (copied)
		finish_copied(&long_op->op);
	else
		target_finish(&long_op->op, NULL);
	target_drop_arriving(peer_of(wire));
}

void expose_lose_channel(struct peer *peer)
{
	if (peer->rma->arriving)
		wire_conceal(&peer->wire, &peer->rma->arriving->exposed);
}

void rma_revoke(void *impl, const struct weft_mr *region)
{
	struct conn_ep *ep = impl;
	struct weft_link *link = ep->wires.region_link;

	target_cut_off(ep->rma, region);
	weft_list_for_each(node, &ep->rma->exposed) {
		if (region && region_at(node)->region != region)
			continue;
		link->ops->memory->conceal(link, region_at(node)->handle);
		ep->wires.ep->worker.uncounted_regions -= !region_at(node)->is_counted;
		weft_list_unlink(node);
		free(region_at(node));
	}
}
