/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An inquiry: weft-top asks an endpoint on another host for a snapshot. It connects as any peer
 * does, by the same links and paths, and proves the job key. In place of a hello it then says
 * FRAME_INQUIRY, the answer comes in frames of that type, and the channel ends. So the endpoint
 * gains no peer, and the job's connections carry nothing for it.
 */
#include "src/engine/conn/resume.h"

#define PIECE_MAX 1024
#define ANSWERS_MAX 8 /* That are being written at once. A further one cuts the oldest short. */

static void count_answers(struct weft_list *list, size_t *count, struct peer **oldest)
{
	weft_list_for_each(node, list) {
		struct peer *peer = weft_container_of(node, struct peer, conn.unauthenticated.node);

		if (peer->conn.is_answering && conn_state(peer) == CONN_REFUSING && !(*count)++)
			*oldest = peer;
	}
}

static void make_room(struct conn_ep *ep)
{
	struct peer *oldest = NULL;
	size_t count = 0;

	count_answers(&ep->overdue, &count, &oldest);
	count_answers(&ep->unauthenticated, &count, &oldest);
	if (count >= ANSWERS_MAX)
		wire_fail(&oldest->wire, FI_ECONNABORTED, "it does not take its snapshot");
}

/* An empty piece is the last. Return false without memory. */
static bool queue_pieces(struct wire *wire, struct iovec answer)
{
	for (size_t at = 0, len = 1; len; at += len) {
		len = weft_min(answer.iov_len - at, PIECE_MAX);
		if (!output_control(wire,
				    (struct frame){ frame_control(FRAME_INQUIRY, len),
						    WIRE_GREETING, at },
				    (char *)answer.iov_base + at))
			return false;
	}
	return true;
}

/* The statistics are of the job's own channels, and the link counts each before it is known. */
static void uncount_channel(const struct wire *wire)
{
	struct weft_encryption *counts = wire->route->link->encryption;
	uint64_t *count = wire->channel->is_encrypted ? &counts->encrypted : &counts->unencrypted;

	if (wire->link->host_acks && *count)
		--*count;
}

static void answer(struct peer *accepted, const struct frame *frame, const void *payload)
{
	struct conn_ep *ep = peer_ep(accepted);
	struct iovec snapshot;
	union weft_addr target;

	if (!auth_has_key(accepted)) { /* Nothing else would tell who asks. */
		conn_refuse(accepted, FI_EACCES, NULL, 0);
		return;
	}
	if (weft_addr_import(ep->format, &target, payload, frame_len(frame->control)) ||
	    !ep_answers_to(ep, &target)) {
		conn_refuse(accepted, FI_ECONNREFUSED, NULL, 0);
		return;
	}
	uncount_channel(&accepted->wire);
	make_room(ep);
	snapshot = ep->handlers->take_snapshot(ep, (uint32_t)frame->word1);
	conn_set_state(accepted, CONN_REFUSING);
	accepted->conn.is_answering = true;
	if (!snapshot.iov_base || !queue_pieces(&accepted->wire, snapshot))
		wire_fail(&accepted->wire, FI_ENOMEM, "no memory for a snapshot");
	free(snapshot.iov_base);
}

static bool append(struct inquiry *inquiry, const void *piece, size_t len)
{
	struct iovec *answer = &inquiry->answer;

	if (answer->iov_len + len > inquiry->room) {
		size_t room = 2 * (answer->iov_len + len);
		void *bytes = realloc(answer->iov_base, room);

		if (!bytes)
			return false;
		answer->iov_base = bytes;
		inquiry->room = room;
	}
	memcpy((char *)answer->iov_base + answer->iov_len, piece, len);
	answer->iov_len += len;
	return true;
}

static void take_piece(struct peer *speaker, const struct frame *frame, const void *payload)
{
	struct peer *peer = speaker->conn.candidate.of ? speaker->conn.candidate.of->peer : speaker;
	struct inquiry *inquiry = peer->conn.inquiry;
	size_t len = frame_len(frame->control);

	if (!inquiry) /* Another path has answered already. */
		return;
	if (!frame->word1 && !inquiry->is_answered) {
		inquiry->speaker = speaker;
		inquiry->answer.iov_len = 0;
	}
	if (inquiry->is_answered || inquiry->speaker != speaker)
		return;
	if (frame->word1 != inquiry->answer.iov_len || frame->word1 + len > ANSWER_MAX) {
		wire_violation(&speaker->wire, "its snapshot is malformed");
	} else if (!len) {
		inquiry->is_answered = true;
		conn_retire(peer);
	} else if (!append(inquiry, payload, len)) {
		wire_fail(&speaker->wire, FI_ENOMEM, NULL);
	}
}

void inquiry_on_frame(struct peer *peer, const struct frame *frame, const void *payload)
{
	if (conn_state(peer) == CONN_CONNECTING)
		take_piece(peer, frame, payload);
	else
		answer(peer, frame, payload);
}

int inquiry_start(struct peer *peer, uint32_t flags)
{
	if (peer->conn.inquiry)
		return 0;
	peer->conn.inquiry = calloc(1, sizeof(struct inquiry));
	if (!peer->conn.inquiry)
		return -FI_ENOMEM;
	peer->conn.inquiry->flags = flags;
	peer->users++;
	conn_start(peer);
	return 0;
}

static bool has_reached_host(struct peer *peer)
{
	struct path_outcome outcome;

	if (!peer->conn.resume)
		return wire_has_reached_host(&peer->wire);
	weft_list_for_each(node, &peer->conn.resume->paths)
		if (search_outcome(peer->conn.resume, path_of(node), &outcome) && !outcome.err)
			return true;
	return false;
}

int inquiry_collect(struct peer *peer, struct iovec *answer)
{
	struct inquiry *inquiry = peer->conn.inquiry;
	int err = peer->conn.last_failure.err ? peer->conn.last_failure.err : FI_ECONNRESET;

	if (!inquiry)
		return -FI_EINVAL;
	if (conn_state(peer) != CONN_IDLE || peer->conn.resume)
		return has_reached_host(peer) ? -FI_EINPROGRESS : -FI_EAGAIN;
	if (inquiry->is_answered) {
		*answer = inquiry->answer;
		inquiry->answer.iov_base = NULL;
		err = 0;
	}
	peer_drop_inquiry(peer);
	peer_release(peer);
	return -err;
}
