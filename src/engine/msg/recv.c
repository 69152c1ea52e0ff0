/* SPDX-License-Identifier: BSD-2-Clause */
/* What the application does with receives: posting, peeking, claiming and discarding. */
#include "src/engine/msg/flow.h"
#include "util/av/av.h"

static void report_op(const struct weft_op *op, const struct envelope *envelope,
		      const struct weft_error *error)
{
	receive_report(envelope,
		       (struct fi_cq_tagged_entry){ op->context, op->flags, envelope->len, NULL, 0,
						    0 },
		       error);
}

static struct receive *receive_new(struct msg_rx *rx, const struct weft_op *op)
{
	struct receive *receive = weft_pool_get(receive_pool(rx->queues, op->iov_count));

	if (!receive)
		return NULL;
	receive->context = op->context;
	receive->flags = op->flags;
	receive->len = op->len;
	receive->plain_limit = receive_is_plain(op->flags) && op->iov_count <= 1 ? op->len + 1 : 0;
	receive->iov_count = op->iov_count;
	receive->iov[0] = (struct iovec){ 0 };
	weft_copy(receive->iov, op->iov, op->iov_count * sizeof(*op->iov));
	return receive;
}

/* The rest of this message was still with the sender when the connection broke. */
static void take_lost(struct unexpected *unexpected, struct receive *receive)
{
	char cause[WEFT_ERR_DATA_MAX];

	if (!receive)
		return;
	peer_explain(&unexpected->envelope.peer->wire, FI_ECONNRESET, "it went away in mid-message",
		     cause);
	receive_end(receive, &unexpected->envelope,
		    &(struct weft_error){ .err = FI_ECONNRESET, .cause = cause });
}

static void take_cancelled(struct unexpected *unexpected, struct receive *receive)
{
	if (receive)
		receive_end_cancelled(receive, &unexpected->envelope);
}

/* Start @receive on a message, which stays in its queue. False without memory. */
static WEFT_INLINE bool start_receive(struct unexpected *unexpected, struct receive *receive)
{
	struct envelope *envelope = &unexpected->envelope;
	bool is_rts = frame_type(envelope->control) == FRAME_RTS;
	bool connected = conn_is_up(envelope->peer) &&
			 envelope->connection == envelope->peer->connections;

	if (frame_type(envelope->control) == FRAME_CANCEL)
		take_cancelled(unexpected, receive);
	else if (!envelope->connection || (is_rts && !connected))
		take_lost(unexpected, receive);
	else if (!is_rts)
		eager_take(unexpected, receive);
	else
		return rndv_accept(envelope, unexpected->payload, receive);
	return true;
}

void receive_match_unexpected(struct match_queues *queues)
{
	for (size_t tagged = 0; tagged < 2; tagged++) {
		weft_list_for_each(node, &queues->unexpected[tagged].entries) {
			struct unexpected *unexpected = unexpected_of(match_entry_of(node));
			struct receive *receive;

			while ((receive = receive_take(&unexpected->envelope)) &&
			       !start_receive(unexpected, receive))
				receive_end(receive, &unexpected->envelope,
					    &(struct weft_error){ .err = FI_ENOMEM });
			if (receive)
				unexpected_remove(&queues->unexpected[tagged], unexpected);
		}
	}
}

/*
 * Give an unexpected message to @receive, or with NULL discard it and report that for @op. Without
 * memory, return false with nothing changed.
 */
static bool give_unexpected(struct match_queue *queue, struct unexpected *unexpected,
			    struct receive *receive, const struct weft_op *op)
{
	struct envelope *envelope = &unexpected->envelope;
	struct conn_ep *ep = peer_ep(envelope->peer);
	bool serve = frame_type(envelope->control) == FRAME_RTS ||
		     !weft_list_empty(&ep->wires.starved);

	WEFT_PROBE(match, envelope->tag, envelope->len, 1);
	if (!start_receive(unexpected, receive))
		return false;
	if (!receive)
		report_op(op, envelope, NULL);
	unexpected_remove(queue, unexpected);
	if (serve) /* The sender waits, and the application may not call again for a long time. */
		conn_serve_all(ep);
	if (ep->wires.ep != op->portal->ep)
		weft_worker_keep_armed(&ep->wires.ep->worker);
	return true;
}

static int take_unexpected(struct msg_rx *rx, struct match_queue *queue,
			   struct unexpected *unexpected, const struct weft_op *op)
{
	struct receive *receive = op->flags & FI_DISCARD ? NULL : receive_new(rx, op);

	if (!receive && !(op->flags & FI_DISCARD))
		return -FI_ENOMEM;
	if (give_unexpected(queue, unexpected, receive, op))
		return 0;
	if (receive)
		receive_free(rx, receive);
	return -FI_ENOMEM;
}

static void serve_now(struct conn_ep *ep)
{
	conn_serve_all(ep);
	weft_worker_keep_armed(&ep->wires.ep->worker);
}

static void tell_endpoint_of_miss(struct conn_ep *ep, const struct weft_op *op,
				  const struct peer *source)
{
	if (weft_unlikely(!weft_list_empty(&ep->wires.starved))) {
		flow_on_miss(ep, op, source);
		serve_now(ep);
	}
	/* Peeks that miss fill the CQ, and reading a CQ that is not empty makes little progress. */
	if (op->flags & FI_PEEK)
		weft_worker_progress_locked(&ep->wires.ep->worker);
}

/* A receive or a peek has found no message. That concerns each endpoint that fills the queues. */
static void tell_of_miss(struct msg_rx *rx, const struct weft_op *op, const struct peer *source)
{
	tell_endpoint_of_miss(rx->context.ep, op, source);
	weft_list_for_each(node, &rx->own.members)
		if (member_of(node)->context.ep != rx->context.ep)
			tell_endpoint_of_miss(member_of(node)->context.ep, op, source);
}

/*
 * MPICH's collectives probe any source until one has a message, and then receive from any source.
 * A rank's messages to itself bypass OFI, win that receive, and are found by the probe only after a
 * miss has made MPICH poll. So each such loop starts with a miss. A program's own probes have the
 * lowest bit of the context clear.
 */
static bool must_miss(struct msg_rx *rx, const struct weft_op *op, const struct peer *source)
{
	const uint64_t mpich_tag_format = UINT64_C(0xc000007fffffff);
	const uint64_t collective = UINT64_C(1) << 31;

	return !source && op->tag & collective && op->tag != rx->missed_tag &&
	       weft_portal_info(op->portal)->ep_attr->mem_tag_format == mpich_tag_format;
}

/* What a peek has missed may have come from @source under another name. A connection will tell. */
static void identify(struct msg_rx *rx, struct peer *source)
{
	const struct weft_addr_format *format = peer_ep(source)->format;

	if (!source->was_up && !match_empty(&rx->queues->unexpected[true]) &&
	    format->may_be_alias && format->may_be_alias(&source->addr))
		conn_watch(source);
}

/* A peek reports what earlier progress has brought, and what an endpoint has sent to itself. */
static int peek(struct msg_rx *rx, const struct weft_op *op, struct peer *source)
{
	struct match_queue *queue = &rx->queues->unexpected[true];
	struct unexpected *unexpected;

	conn_poll_self(rx->context.ep);
	weft_list_for_each(node, &rx->own.members)
		conn_poll_self(member_of(node)->context.ep);
	unexpected = must_miss(rx, op, source) ? NULL : unexpected_find(rx, op, source);
	if (unexpected &&
	    unexpected->hidden_at == unexpected->envelope.peer->wire.ep->ep->worker.calls)
		unexpected = NULL;
	rx->missed_tag = unexpected ? 0 : op->tag;
	rx->context.ep->msg->last_miss =
		(struct missed_peek){ op->tag, op->ignore,
				      source ? source->index : FI_ADDR_NOTAVAIL,
				      unexpected ? 0 : op->portal->ep->worker.calls + 1 };
	if (!unexpected) {
		report_op(op, &(struct envelope){ .rx = rx, .tag = op->tag },
			  &(struct weft_error){ .err = FI_ENOMSG });
		if (source)
			identify(rx, source);
		tell_of_miss(rx, op, source);
		return 0;
	}
	if (op->flags & FI_DISCARD)
		return take_unexpected(rx, queue, unexpected, op);
	if (op->flags & FI_CLAIM) {
		match_remove(queue, &unexpected->match);
		match_append(&rx->queues->claimed, &unexpected->match, (uintptr_t)op->context, 0,
			     NULL);
	}
	report_op(op, &unexpected->envelope, NULL);
	return 0;
}

/* A claimed message is found by the context alone: Open MPI passes address 0 here, whoever the
 * sender was. */
static int take_claimed(struct msg_rx *rx, const struct weft_op *op)
{
	struct match_queue *claimed = &rx->queues->claimed;
	struct match_entry *entry = match_find_message(claimed, (uintptr_t)op->context, 0, NULL);

	if (!entry)
		return weft_refuse(&op->portal->ep->data_log, FI_EINVAL,
				   "FI_CLAIM: no message was claimed with this context");
	return take_unexpected(rx, claimed, unexpected_of(entry), op);
}

/* A new multi-receive buffer takes the unexpected messages in order, until it is full. */
static void fill_buffer(struct msg_rx *rx, struct receive *buffer, const struct weft_op *op)
{
	struct multi *multi = buffer->multi;
	struct unexpected *unexpected;

	multi_hold(multi);
	while (multi_is_posted(multi) && (unexpected = unexpected_find(rx, op, buffer->source))) {
		struct envelope envelope = unexpected->envelope;
		struct receive *part = multi_take_part(buffer, &envelope);

		if (!part || give_unexpected(&rx->queues->unexpected[false], unexpected, part, op))
			continue;
		/* The message stays, and no later one may get there first. */
		if (multi_is_posted(multi))
			multi_retire(buffer, rx, &(struct weft_error){ .err = FI_ENOMEM });
		receive_free(rx, part);
		multi_put(multi, rx);
	}
	if (rx->context.cm.ended && multi_is_posted(multi))
		multi_retire(buffer, rx, &(struct weft_error){ .err = FI_ECANCELED });
	multi_put(multi, rx);
}

static int enqueue(struct msg_rx *rx, const struct weft_op *op, struct peer *source)
{
	struct receive *receive = receive_new(rx, op);
	bool multi = op->flags & FI_MULTI_RECV;

	if (!receive)
		return -FI_ENOMEM;
	if (multi && !multi_open(receive, op->portal->min_multi_recv)) {
		receive_free(rx, receive);
		return -FI_ENOMEM;
	}
	receive_enqueue(&rx->queues->posted[!!(op->flags & FI_TAGGED)], receive, op->tag,
			op->ignore, source);
	if (source)
		conn_watch(source);
	if (multi)
		fill_buffer(rx, receive, op);
	tell_of_miss(rx, op, source);
	if (source && conn_state(source) == CONN_CONNECT_DUE)
		serve_now(peer_ep(source));
	return 0;
}

/* On a shared context, the first of its endpoints knows the address, and watches over the peer. */
static int find_source(struct msg_rx *rx, fi_addr_t addr, struct peer **source)
{
	struct conn_ep *ep = rx_or_member(rx)->context.ep;

	if (!ep_is_addressed(ep))
		return weft_refuse(
			&ep->wires.ep->data_log, FI_ENOAV,
			"a directed receive needs an enabled endpoint on the shared context");
	weft_av_split(ep->wires.ep->av, &addr);
	return peer_at(ep, addr, source);
}

int msg_post_recv(void *impl, const struct weft_op *op)
{
	struct msg_rx *rx = op->portal->state;
	struct peer *source = NULL;
	struct unexpected *unexpected;
	int ret;

	WEFT_PROBE(post, op->flags, op->len, op->tag);
	if ((op->flags & (FI_CLAIM | FI_PEEK)) == FI_CLAIM)
		return take_claimed(rx, op);
	ret = op->addr == FI_ADDR_UNSPEC ? 0 : find_source(rx, op->addr, &source);
	if (ret)
		return ret;
	if (op->flags & FI_PEEK)
		return peek(rx, op, source);
	unexpected = unexpected_find(rx, op, source);
	if (!unexpected && rx->context.cm.ended)
		return weft_refuse(&op->portal->ep->data_log, FI_ENOTCONN,
				   "the connection has ended");
	if (!unexpected || op->flags & FI_MULTI_RECV)
		return enqueue(rx, op, source);
	return take_unexpected(rx, &rx->queues->unexpected[!!(op->flags & FI_TAGGED)], unexpected,
			       op);
}
