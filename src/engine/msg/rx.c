/* SPDX-License-Identifier: BSD-2-Clause */
/* Rx contexts: the match queues that they own or share, and the directed receives in those. */
#include "src/engine/msg/recv.h"
#include "src/engine/wire/resend.h"

#define RECEIVES_KEPT 4096

void msg_rx_init(struct msg_rx *rx, struct conn_ep *ep, struct weft_portal *portal)
{
	struct match_queues *queues = rx->queues = &rx->own;

	rx->context.ep = ep;
	rx->context.portal = portal;
	weft_list_init(&rx->member);
	weft_list_init(&queues->members);
	for (size_t i = 0; i < 2; i++) {
		match_init(&queues->posted[i]);
		match_init(&queues->unexpected[i]);
		queues->unexpected[i].key_total = &ep->msg->index_keys;
		weft_pool_init(&queues->receive_pools[i],
			       sizeof(struct receive) +
				       (i ? WEFT_IOV_MAX : 1) * sizeof(struct iovec),
			       RECEIVES_KEPT);
	}
	match_init(&queues->claimed);
	queues->claimed.key_total = &ep->msg->index_keys;
}

void msg_rx_share(struct msg_rx *rx, struct msg_rx *shared)
{
	rx->context.is_shared = true;
	rx->queues = shared->queues;
	weft_list_append(&rx->queues->members, &rx->member);
}

/* A directed receive outlives the endpoint that watched its peer. Another takes over, if any. */
static void pass_watch(struct receive *receive, struct conn_ep *heir)
{
	struct peer *old = receive->source;

	old->directed--;
	receive->source = ep_is_addressed(heir) ? peer_named(heir, &old->addr) : NULL;
	if (!receive->source)
		return;
	receive->source->directed++;
	conn_watch(receive->source);
	weft_worker_keep_armed(&heir->wires.ep->worker);
}

/* Pass on the receives that @rx's endpoint watches: those for @peer, or with NULL all. */
static void pass_watches(struct msg_rx *rx, const struct peer *peer, struct conn_ep *heir)
{
	for (size_t tagged = 0; ep_is_addressed(rx->context.ep) && tagged < 2; tagged++) {
		weft_list_for_each(node, &rx->queues->posted[tagged].entries) {
			struct receive *receive = receive_of(match_entry_of(node));

			if (receive->source && peer_ep(receive->source) == rx->context.ep &&
			    (!peer || receive->source == peer))
				pass_watch(receive, heir);
		}
	}
}

/* The peer's last message may lie unread at another endpoint that fills the same queues. */
static void fail_directed(struct msg_rx *rx, struct peer *peer, const struct weft_error *error)
{
	weft_list_for_each(node, &rx->queues->members) {
		struct peer *twin = peer_find(member_of(node)->context.ep, &peer->addr);

		if (twin && conn_is_up(twin)) {
			pass_watches(rx, peer, peer_ep(twin));
			return;
		}
	}
	receive_fail_posted(rx, peer, error);
}

static void fail_all_directed(struct peer *first, const struct weft_error *error)
{
	for (size_t i = 0; i < peer_ep(first)->rx_count; i++)
		fail_directed(&peer_ep(first)->msg->rx[i], first, error);
}

/* One that is looking for a channel does not count: it may have no path that would show a death. */
static bool may_deliver(const struct peer *record)
{
	const struct wire *wire = &record->wire;

	return !peer_ep(record)->closing &&
	       (record->shards_up ||
		(conn_is_up(record) && (wire->channel || wire->resend->is_parked)));
}

/* A message may come on the connection of any of a peer's records, so the last of those decides. */
static void fail_records(struct peer *first, const struct weft_error *error, bool directed)
{
	peer_for_each_record(record, first)
		if (record->said_goodbye || may_deliver(record))
			return;
	peer_for_each_record(record, first)
		if (record == first ? directed :
				      conn_state(record) == CONN_IDLE || conn_is_up(record))
			fail_all_directed(record, error);
}

bool msg_fail_receives(struct peer *peer, const struct weft_error *error, bool directed)
{
	bool any = eager_cut_short(peer, error);

	if (!weft_list_empty(&peer->identity->records) && !peer_ep(peer)->closing)
		fail_records(peer->identity, error, directed);
	else if (directed)
		fail_all_directed(peer->identity, error);
	return any;
}

void msg_cancel_receives(struct rx_context *rx)
{
	receive_fail_posted(msg_rx_of(rx), NULL, &(struct weft_error){ .err = FI_ECANCELED });
}

struct weft_portal *msg_first_member(void *impl, struct weft_portal *portal)
{
	return rx_or_member(portal->state)->context.portal;
}

void msg_rx_stop(struct msg_rx *rx)
{
	if (!rx->context.is_shared) {
		msg_cancel_receives(&rx->context);
		return;
	}
	weft_list_remove(&rx->member);
	pass_watches(rx, NULL,
		     rx_or_member(weft_container_of(rx->queues, struct msg_rx, own))->context.ep);
}

void msg_rx_fini(struct msg_rx *rx)
{
	unexpected_clear(rx);
	for (size_t i = 0; i < 2; i++) {
		match_fini(&rx->own.posted[i]);
		match_fini(&rx->own.unexpected[i]);
		weft_pool_fini(&rx->own.receive_pools[i]);
	}
	match_fini(&rx->own.claimed);
}

void msg_on_rx_context(struct wire *wire, const struct frame *frame, const void *payload)
{
	struct conn_ep *ep = peer_ep(peer_of(wire));

	if (frame->word0 < ep->rx_count)
		peer_of(wire)->rx = &ep->msg->rx[frame->word0].context;
	else
		wire_violation(wire, "it named a receive context that is not there");
}
