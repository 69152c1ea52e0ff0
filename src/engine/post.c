/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Taking sends and RMA operations from the application. Most are queued for their peer. An inject
 * may have no completion to wait for, so it is taken only if it may go now, and otherwise gets
 * -FI_EAGAIN. It is queued only if a trigger posts it, or if it has to wait for a match or a result
 * anyway.
 *
 * Where a write is dear, the first operation of a burst goes at once, and the others are held back
 * to share a write. That is made by the next progress call, or else by the progress thread.
 */
#include "src/engine/engine.h"

/* So much is worth a write. */
#define GATHER_BYTES_MAX 65536
#define GATHER_COUNT_MAX 64
/* So many operations may wait for one peer, even if the endpoint's queue is said to be shorter. */
#define BACKLOG_MIN 16384

static struct operation *operation_new(struct peer *peer, const struct weft_op *posted)
{
	return posted->access ? rma_op_new(peer, posted) : msg_send_new(peer, posted);
}

static int take_unreported(struct wire *wire)
{
	int err = wire->out.unreported;

	wire->out.unreported = 0;
	wire_schedule(wire);
	return -err;
}

static struct weft_worker *worker_of(const struct wire *wire)
{
	return &wire->ep->ep->worker;
}

/* Tell whether an operation is part of a burst. If so, the thread will see to it in time. */
static bool hold_back(struct wire *wire, const struct weft_op *posted)
{
	struct weft_worker *worker = worker_of(wire);
	bool more_follow = posted->flags & FI_MORE, is_inject = posted->flags & FI_INJECT;
	uint64_t now;

	if (!worker->wants_thread || !weft_watchdog_may_hold(&worker->watchdog) ||
	    !(more_follow || wire_in_burst(wire)))
		return false;
	if ((is_inject ? worker->watchdog.is_timed : worker->watchdog.holds) &&
	    !weft_list_empty(&wire->due))
		return true;
	now = weft_now();
	if (!more_follow && now - wire->out.last_write > WEFT_HOLD_TIME)
		return false;
	weft_watchdog_hold(&worker->watchdog, now, is_inject);
	return true;
}

/* A post has made a write, which may be the first of a burst. */
static void note_write(struct wire *wire)
{
	if (!wire->link->gather)
		return;
	wire->out.last_post = worker_of(wire)->calls;
	wire->out.last_write = weft_now();
	if (weft_list_empty(&wire->ep->due))
		weft_watchdog_release(&worker_of(wire)->watchdog);
}

/* Return whether all that must go before an inject has gone. */
static bool clear_the_way(struct wire *wire)
{
	wire->out.bulk_must_yield = true;
	if (!weft_list_empty(&wire->requests.queued) || !weft_list_empty(&wire->requests.frames)) {
		wire_flush(wire);
		note_write(wire);
	}
	return !wire->out.blocked && weft_list_empty(&wire->requests.queued);
}

/* Only a kernel's stream needs nothing more of this process once a last write at exit is made. */
static bool may_hold_inject(const struct wire *wire, const struct operation *op)
{
	return wire->link->gather && wire->link->host_acks && !wire->send &&
	       op->request.len <= INJECT_SHORT;
}

static int try_inject(struct peer *peer, const struct weft_op *posted)
{
	struct wire *wire = &peer->wire;
	struct operation *op;
	bool is_held;
	int ret;

	if (!conn_is_up(peer) && !wire->out.unreported) {
		peer->conn.inject_waits = true;
		conn_start(peer);
		/* The peer is this endpoint, whose shards have only now become known. */
		if (peer->shards)
			return -FI_EAGAIN;
	}
	if (wire->out.unreported)
		return take_unreported(wire);
	if (!conn_is_up(peer))
		return -FI_EAGAIN;
	if (weft_unlikely(!wire->channel)) { /* A parked connection resumes for it. */
		peer->conn.inject_waits = true;
		wire_schedule(wire);
		return -FI_EAGAIN;
	}
	if (posted->rx_index >= wire->out.rx_count)
		return weft_refuse(&wire->ep->ep->data_log, FI_EINVAL,
				   "the peer has no receive context %zu", posted->rx_index);
	if (!(wire->out.held && output_can_hold(wire) && wire->out.rx_index == posted->rx_index) &&
	    !(clear_the_way(wire) && output_select_rx(wire, posted->rx_index) &&
	      clear_the_way(wire)))
		return -FI_EAGAIN;
	op = operation_new(peer, posted);
	if (!op)
		return -FI_ENOMEM;
	is_held = op->is_held = may_hold_inject(wire, op) && hold_back(wire, posted);
	if (!is_held && wire->out.held && !clear_the_way(wire)) {
		request_free(&op->request);
		return -FI_EAGAIN;
	}
	ret = posted->access ? rma_op_inject(op) : msg_send_inject(op);
	if (!is_held)
		note_write(wire);
	return ret;
}

/* A close drops a queued operation, so only one whose end is reported is held back there. */
static bool may_gather(struct wire *wire, const struct weft_op *posted)
{
	bool only_asks = posted->access ? posted->flags & FI_READ :
					  posted->len > wire->credit.our_eager_limit;
	bool has_room = only_asks || posted->len * wire->requests.queued_count < GATHER_BYTES_MAX;

	return wire->link->gather && has_room && wire->requests.queued_count < GATHER_COUNT_MAX &&
	       (posted->flags & FI_COMPLETION ||
		weft_portal_is_counted(posted->portal, posted->flags)) &&
	       hold_back(wire, posted);
}

static bool has_backlog(const struct wire *wire, const struct weft_op *posted)
{
	size_t count = wire->requests.queued_count;

	return count >= BACKLOG_MIN && count >= weft_portal_info(posted->portal)->tx_attr->size;
}

static int try_queue(struct peer *peer, const struct weft_op *posted)
{
	struct wire *wire = &peer->wire;
	struct operation *op;

	if (wire->out.unreported && conn_is_up(peer))
		return take_unreported(wire);
	if (has_backlog(wire, posted) && !(posted->flags & WEFT_OP_FIRED))
		return -FI_EAGAIN;
	op = operation_new(peer, posted);
	if (!op)
		return -FI_ENOMEM;
	if (posted->flags & FI_INJECT && !operation_keep_copy(op)) {
		request_free(&op->request);
		return -FI_ENOMEM;
	}
	request_move(&op->request, REQUEST_QUEUED);
	wire->requests.queued_count++;
	wire->fast_limit = 0;
	wire->out.unreported = 0;
	if (!conn_is_up(peer))
		conn_start(peer);
	if (conn_is_up(peer) && may_gather(wire, posted)) {
		wire_schedule(wire);
	} else {
		if (conn_is_up(peer)) {
			wire_flush(wire);
			note_write(wire);
		}
		engine_of(peer_ep(peer))->postponed += wire->requests.queued_count ||
						       wire->out.blocked;
	}
	wire->out.last_post = worker_of(wire)->calls;
	return 0;
}

static int post_to(struct peer *peer, const struct weft_op *posted)
{
	const uint64_t must_wait = FI_MATCH_COMPLETE | FI_READ | WEFT_OP_FIRED;

	return (posted->flags & (FI_INJECT | must_wait)) == FI_INJECT ? try_inject(peer, posted) :
									try_queue(peer, posted);
}

static WEFT_NOINLINE int post_to_shard(struct peer *first, const struct weft_op *posted)
{
	struct weft_op local = *posted;
	struct peer *shard;
	int ret;

	if (posted->flags & FI_FENCE && (ret = shard_check_fence(first, posted)))
		return ret;
	if (!first->shards)
		return post_to(first, posted);
	if (first->wire.out.unreported)
		return take_unreported(&first->wire);
	shard = shard_at(first, shard_split(first, &local.rx_index));
	return shard ? post_to(shard, &local) : -FI_ENOMEM;
}

static int try_post(struct peer *peer, const struct weft_op *posted)
{
	/* A connected endpoint's peer has no name, and a send never connects to it. */
	if (!peer || (!peer->named && !conn_is_up(peer)))
		return weft_refuse(&posted->portal->ep->data_log, FI_ENOTCONN,
				   "the endpoint is not connected");
	/* Until a peer is connected, it is not known whether it has shards. */
	return peer->shards || !conn_is_up(peer) ? post_to_shard(peer, posted) :
						   post_to(peer, posted);
}

int engine_post(void *impl, const struct weft_op *posted)
{
	struct conn_ep *ep = impl;
	struct peer *peer;
	int ret = 0;

	if (ep_is_addressed(ep))
		ret = peer_at(ep, posted->addr, &peer);
	else
		peer = ((struct rx_context *)posted->portal->state)->cm.peer;
	if (ret || (ret = try_post(peer, posted)) != -FI_EAGAIN)
		return ret;
	/* Callers spin on -FI_EAGAIN, and not all of them make progress in between. */
	peer->users++;
	weft_worker_progress_locked(&ep->wires.ep->worker);
	ret = try_post(peer, posted);
	peer_release(peer);
	engine_of(ep)->retries += ret == -FI_EAGAIN;
	return ret;
}
