/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Long reads and writes that the link copies. The target checks the access as any other, and opens
 * a window on just that memory, which it can close at any time. The initiator has its link copy,
 * and says so. Meanwhile the access stays first in its peer's queue, which keeps every order. If
 * there is no window, or the copy fails, the data is streamed.
 */
#include "src/engine/engine.h"

bool place_applies(const struct transfer *transfer)
{
	const struct weft_link_ops *link = transfer->peer->link;

	return link_writes(link) && transfer->send.flags & FI_RMA &&
	       transfer->send.span > weft_max(link->eager_max, ACCESS_SHORT);
}

bool place_step(struct transfer *transfer, struct frame request)
{
	enum placing *placing = &transfer->send.placing;
	struct peer *peer = transfer->peer;

	request.control |= FRAME_HAS_WINDOW;
	if (*placing == PLACING_TO_ASK &&
	    output_control(peer, request, transfer->head + FRAME_HEAD_SIZE))
		*placing = PLACING_ASKED;
	if (*placing == PLACING_TO_COPY)
		*placing = peer->link->memory->copy(peer->channel, &transfer->link_copy) ?
				   PLACING_FAILED :
				   PLACING_COPYING;
	if (*placing == PLACING_FAILED && transfer->len) /* A write. */
		return access_next_frames(transfer);
	if (*placing < PLACING_DONE)
		return false;
	transfer->offset = transfer->len;
	weft_list_unlink(&transfer->node);
	output_frame(transfer, (struct frame){ FRAME_PLACED, *placing == PLACING_DONE, 0 }, NULL,
		     0);
	return true;
}

void place_on_window(struct peer *peer, struct frame frame, const void *payload)
{
	struct transfer *transfer = weft_list_empty(&peer->sends) ? NULL :
								    transfer_of(peer->sends.next);
	size_t len = frame_len(frame.control);

	if (!transfer || transfer->send.placing != PLACING_ASKED || len > WEFT_RKEY_MAX) {
		peer_violates(peer, "it sent a window that was not asked for");
		return;
	}
	peer_schedule(peer);
	if (frame.word1) {
		weft_list_unlink(&transfer->node);
		access_end(transfer, frame.word1);
		return;
	}
	weft_copy(transfer->head, payload, len);
	transfer->link_copy = (struct weft_copy){ .iov = transfer->send.iov,
						  .iov_count = transfer->send.iov_count,
						  .outward = transfer->send.flags & FI_WRITE,
						  .len = transfer->send.span,
						  .rkey = transfer->head,
						  .rkey_len = len };
	transfer->send.placing = frame.control & FRAME_HAS_WINDOW ? PLACING_TO_COPY :
								    PLACING_FAILED;
}

void place_on_copied(struct transfer *transfer, int err)
{
	transfer->send.placing = err ? PLACING_FAILED : PLACING_DONE;
	if (!err)
		tally_add(&transfer->peer->route->copied, transfer->send.span);
	peer_schedule(transfer->peer);
}
