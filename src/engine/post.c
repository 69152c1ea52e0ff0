/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Taking sends and RMA operations from the application. Most are queued for their peer. An inject
 * may have no completion to wait for, so it is taken only if it may go now, and otherwise gets
 * -FI_EAGAIN. It is queued only if a trigger posts it, or if it has to wait for a match or a result
 * anyway.
 *
 * Where a write is dear, the first operation of a burst goes at once, and the others are held back
 * to share a write. That is made by the next progress call, or else by the progress thread. After a
 * run of long bursts, each with a poll straight after it, a short first operation is held too.
 */
#include "src/engine/engine.h"

/* So much is worth a write. */
#define GATHER_BYTES_MAX ((size_t)512 << 10)
#define GATHER_COUNT_MAX 256
/* With longer operations, too few share a write to pay for the thread's timer. */
#define TIMED_BYTES_MAX 4096
/* After so many bursts in a row of at least that length, the next is expected to be one too. */
#define LONG_BURSTS 16
#define LONG_BURST_LEN 4
/* So many more are needed once that has kept a lone operation waiting. */
#define LONG_BURSTS_AFTER_MISS 4096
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

/* Return how much data goes as an operation starts: none if it only asks the peer. */
static size_t bytes_at_start(const struct wire *wire, const struct weft_op *posted)
{
	bool only_asks = posted->access ? posted->flags & FI_READ :
					  posted->len > wire->credit.our_eager_limit;

	return only_asks ? 0 : posted->len;
}

/* Tell whether an operation is part of a burst. If so, the thread will see to it in time. */
static bool hold_back(struct wire *wire, const struct weft_op *posted, bool expects_more)
{
	struct weft_worker *worker = worker_of(wire);
	bool more_follow = expects_more || posted->flags & FI_MORE,
	     is_inject = posted->flags & FI_INJECT;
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
	if (bytes_at_start(wire, posted) > TIMED_BYTES_MAX &&
	    !weft_watchdog_trusts(&worker->watchdog)) {
		weft_watchdog_note_burst(&worker->watchdog, now);
		return false;
	}
	weft_watchdog_hold(&worker->watchdog, now, is_inject);
	return true;
}

/* Another wire that is due may hold something too. */
static bool nothing_is_held(const struct wire *wire)
{
	const struct weft_list *due = &wire->ep->due;

	return weft_list_empty(due) || (due->next == &wire->due && due->prev == &wire->due &&
					!wire->out.held && !wire->requests.queued_count);
}

/* A post has made a write, which may be the first of a burst. */
static void note_write(struct wire *wire)
{
	if (!wire->link->gather)
		return;
	wire->out.last_post = worker_of(wire)->calls;
	wire->out.last_write = weft_now();
	if (nothing_is_held(wire))
		weft_watchdog_catch_up(&worker_of(wire)->watchdog, wire->out.last_write);
}

/* Write what is queued now, in a post. */
static void write_queued(struct wire *wire)
{
	struct weft_worker *worker = worker_of(wire);

	if (wire->link->gather)
		wire->out.last_post = worker->calls;
	if (worker->watchdog.holds)
		weft_watchdog_note_delay(&worker->watchdog, weft_now());
	wire_flush(wire);
	note_write(wire);
}

/* Return whether all that must go before an inject has gone. */
static bool clear_the_way(struct wire *wire)
{
	wire->out.bulk_must_yield = true;
	if (!weft_list_empty(&wire->requests.queued) || !weft_list_empty(&wire->requests.frames))
		write_queued(wire);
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
	is_held = op->is_held = may_hold_inject(wire, op) && hold_back(wire, posted, false);
	if (!is_held && wire->out.held && !clear_the_way(wire)) {
		request_free(&op->request);
		return -FI_EAGAIN;
	}
	ret = posted->access ? rma_op_inject(op) : msg_send_inject(op);
	if (!is_held)
		note_write(wire);
	return ret;
}

/* Count a queued operation. Return whether a long burst and then a poll are likely to follow. */
static bool expects_burst(struct wire *wire)
{
	struct output *out = &wire->out;
	bool is_trusted;

	if (wire_in_burst(wire)) {
		out->burst_len++;
		return false;
	}
	is_trusted = weft_watchdog_trusts(&worker_of(wire)->watchdog);
	if (out->burst_len >= LONG_BURST_LEN)
		out->long_bursts += out->long_bursts < LONG_BURSTS;
	else if (out->long_bursts == LONG_BURSTS && !is_trusted)
		out->long_bursts = -LONG_BURSTS_AFTER_MISS;
	else if (out->long_bursts > 0)
		out->long_bursts = 0;
	out->burst_len = 1;
	return is_trusted && out->long_bursts == LONG_BURSTS;
}

/* A close drops a queued operation, so only one whose end is reported is held back there. */
static bool may_gather(struct wire *wire, const struct weft_op *posted)
{
	size_t len = bytes_at_start(wire, posted);
	bool has_room = len * wire->requests.queued_count < GATHER_BYTES_MAX;
	bool expects_more;

	if (!wire->link->gather)
		return false;
	/* The receiver of a long message has work to do while the others are posted. */
	expects_more = expects_burst(wire) && posted->len <= INJECT_SHORT;
	return has_room && wire->requests.queued_count < GATHER_COUNT_MAX &&
	       (posted->flags & FI_COMPLETION ||
		weft_portal_is_counted(posted->portal, posted->flags)) &&
	       hold_back(wire, posted, expects_more);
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
		if (conn_is_up(peer))
			write_queued(wire);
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

	WEFT_PROBE(post, posted->flags, posted->len, posted->tag);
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
