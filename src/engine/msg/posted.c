/* SPDX-License-Identifier: BSD-2-Clause */
/* The ways in which a posted receive leaves its queue: by a match, a cancel or a failure. */
#include "src/engine/msg/recv.h"
#include "util/base/list_ends.h"

struct receive *receive_take(const struct envelope *envelope)
{
	struct match_queue *posted =
		&envelope->rx->queues->posted[!!(envelope->control & FRAME_TAGGED)];
	struct receive *receive = NULL;
	struct match_entry *entry;

	while (!receive &&
	       (entry = match_find_receive(posted, envelope->tag, envelope->peer->match_id))) {
		receive = receive_of(entry);
		if (receive->flags & FI_MULTI_RECV)
			receive = multi_take_part(receive, envelope);
		else
			receive_dequeue(posted, receive);
	}
	if (receive)
		WEFT_PROBE(match, envelope->tag, envelope->len, 0);
	return receive;
}

void receive_end(struct receive *receive, const struct envelope *envelope,
		 const struct weft_error *error)
{
	size_t len = error ? 0 : weft_min(receive->len, envelope->len);
	struct weft_error truncated = { .err = FI_ETRUNC, .olen = envelope->len - len };
	struct fi_cq_tagged_entry entry = { receive->context, receive->flags, len, NULL, 0, 0 };

	if (!error && truncated.olen)
		error = &truncated;
	if (receive->flags & FI_MULTI_RECV)
		multi_end_part(receive, envelope, entry, error);
	else
		receive_report(envelope, entry, error);
	receive_free(envelope->rx, receive);
}

/* FI_ECANCELED would say that the receive itself was cancelled. */
void receive_end_cancelled(struct receive *receive, const struct envelope *envelope)
{
	struct wire *wire = &envelope->peer->wire;
	char cause[WEFT_ERR_DATA_MAX];

	peer_explain(wire, FI_ENODATA, "it cancelled the message that this receive matched", cause);
	weft_log_warn(&wire->ep->ep->data_log, "%s", cause);
	receive_end(receive, envelope, &(struct weft_error){ .err = FI_ENODATA, .cause = cause });
}

static void withdraw(struct msg_rx *rx, struct match_queue *posted, struct receive *receive,
		     const struct weft_error *error)
{
	struct envelope envelope = { .peer = receive->source, .rx = rx, .tag = receive->match.tag };

	if (receive->flags & FI_MULTI_RECV) {
		multi_retire(receive, rx, error);
	} else {
		receive_dequeue(posted, receive);
		receive_end(receive, &envelope, error);
	}
	if (envelope.peer)
		wire_schedule(
			&envelope.peer->wire); /* The peer is freed if nothing needs it now. */
}

void receive_fail_posted(struct msg_rx *rx, struct peer *peer, const struct weft_error *error)
{
	for (size_t tagged = 0; tagged < 2; tagged++) {
		struct match_queue *posted = &rx->queues->posted[tagged];

		weft_list_for_each(node, &posted->entries) {
			struct receive *receive = receive_of(match_entry_of(node));

			if (peer && !peer->directed)
				return;
			if (!peer || receive->source == peer)
				withdraw(rx, posted, receive, error);
		}
	}
}

/* Search from both ends at once: programs cancel their oldest receives, or their newest. */
static struct receive *find_by_context(struct match_queue *posted, const void *context)
{
	struct weft_list_ends ends = weft_list_ends_of(&posted->entries);

	for (struct weft_list *node; (node = weft_list_ends_next(&ends));)
		if (receive_of(match_entry_of(node))->context == context)
			return receive_of(match_entry_of(node));
	return NULL;
}

bool receive_cancel(struct msg_rx *rx, const void *context)
{
	for (size_t tagged = 0; tagged < 2; tagged++) {
		struct match_queue *posted = &rx->queues->posted[tagged];
		struct receive *receive = find_by_context(posted, context);

		if (receive) {
			withdraw(rx, posted, receive, &(struct weft_error){ .err = FI_ECANCELED });
			return true;
		}
	}
	return false;
}
