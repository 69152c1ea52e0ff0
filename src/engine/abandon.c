/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Closing one context of a scalable endpoint. Its buffers must be let go at once, but the
 * connection is the other contexts' too. So what it has begun goes on unreported: data that is
 * going out is copied, and data that is coming in is dropped.
 */
#include "src/engine/engine.h"

static bool let_go_of_receive(struct transfer *transfer)
{
	if (transfer->stage == STAGE_COPYING)
		return false;
	recv_end(transfer->recv.receive, &transfer->recv.envelope, &cancelled);
	transfer->recv.receive = NULL;
	return true;
}

/* The receiver's copy then fails, and it asks for the data. */
static bool close_window(struct transfer *transfer)
{
	struct peer *peer = transfer->peer;

	if (!transfer->exposed)
		return frame_len(transfer->frame.control) == sizeof(struct offer);
	peer_conceal(peer, &transfer->exposed, true);
	return true;
}

static bool let_go_of_send(struct transfer *transfer)
{
	enum placing placing = transfer->send.placing;
	enum stage stage = transfer->stage;
	size_t done = transfer->offset;

	if (stage == STAGE_DIRECT || (placing != PLACING_NONE && placing < PLACING_DONE) ||
	    ((stage == STAGE_OFFERING || stage == STAGE_OFFERED) && !close_window(transfer)))
		return false;
	if (stage < STAGE_AWAITING && transfer->data == transfer->send.iov) {
		struct iovec copy = { malloc(transfer->len + 1), transfer->len };

		if (!copy.iov_base)
			return false;
		weft_iov_gather((char *)copy.iov_base + done, transfer->data, transfer->data_count,
				done, copy.iov_len - done);
		transfer->copy = copy;
		transfer->data = &transfer->copy;
		transfer->data_count = 1;
	}
	transfer->send.iov_count = 0;
	transfer->send.portal = NULL;
	return true;
}

/* Return false if it still needs a buffer of the portal's. */
static bool let_go(struct transfer *transfer, const struct weft_portal *portal)
{
	struct peer *peer = transfer->peer;
	bool receives = transfer->stage >= STAGE_TO_COPY;

	if (receives ?
		    !transfer->recv.receive || transfer->recv.envelope.station->portal != portal :
		    !transfer_is_send(transfer) || transfer->send.portal != portal)
		return true;
	if (transfer->stage == STAGE_QUEUED) {
		peer->send_count--;
		weft_list_unlink(&transfer->node);
		transfer_end(transfer, &cancelled);
		return true;
	}
	if (peer->sink.transfer == transfer)
		peer->sink.iov_count = 0;
	return receives ? let_go_of_receive(transfer) : let_go_of_send(transfer);
}

static bool let_go_of_all(struct peer *peer, const struct weft_portal *portal)
{
	struct weft_list *lists[] = TRANSFER_LISTS(peer);
	struct sink *sink = &peer->sink;
	bool all = true;

	if (sink->receive && sink->envelope.station->portal == portal) {
		recv_end(sink->receive, &sink->envelope, &cancelled);
		sink->receive = NULL;
		sink->iov_count = 0;
	}
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(lists); i++)
		weft_list_for_each(node, lists[i])
			all &= let_go(transfer_of(node), portal);
	target_drop_portal(peer, portal);
	peer_schedule(peer);
	return all;
}

/* A copy that a link has begun cannot be stopped. It is waited for, or else ends its connection. */
void abandon_portal(struct engine *engine, const struct weft_portal *portal)
{
	uint64_t since = weft_now();

	for (bool busy = true; busy;) {
		busy = false;
		weft_list_for_each(node, &engine->peers) {
			struct peer *peer = peer_of(node);

			if (let_go_of_all(peer, portal))
				continue;
			busy = true;
			if (linger_may_wait(peer, since))
				continue;
			peer_fail(peer, FI_ECONNABORTED, "a context was closed in mid-copy");
			connect_recover(peer);
		}
		if (busy)
			linger_nap(engine, since);
	}
}
