/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Closing in good order. A send that was reported done, or the answer to what a peer has had done
 * here, may be lost if the link is closed too soon. So a close waits for as long as that peer
 * lives, and then says goodbye, by which the peer tells the close from a death.
 */
#include <stdlib.h>
#include <unistd.h>

#include "src/engine/conn/resume.h"
#include "util/base/base.h"

#define NAP_MIN (200 * WEFT_USEC)
#define NAP_MAX (10 * WEFT_MSEC)
/* A link has sent a goodbye once by then. To wait for more would be to wait for a busy peer. */
#define GOODBYE_WAIT (50 * WEFT_MSEC)
/* Where the peer's host acknowledges by itself, a goodbye is worth two resends. */
#define HOST_GOODBYE_WAIT WEFT_SEC
#define HELP_AFTER (100 * WEFT_MSEC)
#define EXIT_WAIT WEFT_SEC
#define LONG_WAIT (10 * WEFT_SEC)

/* The endpoints that applications have opened. A forked child also finds its parent's here. */
static struct weft_list endpoints = { &endpoints, &endpoints };

/*
 * Nothing is read, since posted buffers may be gone with main(). A receipt spares the peer's close
 * a wait for this process. The kernel would send what it still has, but drops that as soon as the
 * peer writes, as it does for a receipt of its own. Return whether to come back.
 */
static bool leave_peer(struct wire *wire)
{
	if (wire->out.held)
		output_write_held(wire);
	if (!wire->resend || !wire->channel || wire->phase != WIRE_OPEN || !wire->link->host_acks)
		return wire->out.held;
	if (resend_received(wire->resend) > wire->resend->reported)
		resend_write_receipt(wire, FRAME_RECEIPT);
	return wire->out.held || (wire->resend->promised > wire->resend->confirmed &&
				  wire->link->flushed && !wire->link->flushed(wire->channel));
}

static bool leave_peers(struct conn_ep *ep)
{
	struct weft_worker *worker = &ep->wires.ep->worker;
	bool waits = false;

	if (!weft_shared_trylock(&worker->lock, NAP_MAX))
		return ep->wires.holding;
	weft_list_for_each(node, &ep->peers)
		waits |= leave_peer(&peer_in_list(node)->wire);
	weft_worker_unlock(worker);
	return waits;
}

/* exit() may come from a signal handler inside any call, so no lock is waited for without end. */
static void linger_at_exit(void)
{
	uint64_t since = weft_now();
	pid_t pid = getpid();

	if (!weft_process_trylock(WEFT_LOCK_ENGINES, EXIT_WAIT))
		return;
	for (bool waits = true; waits && weft_now() - since < EXIT_WAIT;) {
		waits = false;
		weft_list_for_each(node, &endpoints) {
			struct conn_ep *ep = weft_container_of(node, struct conn_ep, in_process);

			if (ep->pid == pid)
				waits |= leave_peers(ep);
		}
		if (waits)
			nanosleep(&(struct timespec){ .tv_nsec = NAP_MIN }, NULL);
	}
	weft_process_unlock(WEFT_LOCK_ENGINES);
}

/* This precedes the progress thread's own handler, which so runs first and ends all holding. */
static void watch_for_exit(void)
{
	atexit(linger_at_exit);
}

void linger_enlist(struct conn_ep *ep)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, watch_for_exit);
	weft_list_init(&ep->in_process);
	ep->pid = getpid();
	if (ep->wires.ep->fabric->object.is_lower)
		return;
	weft_process_lock(WEFT_LOCK_ENGINES);
	weft_list_append(&endpoints, &ep->in_process);
	weft_process_unlock(WEFT_LOCK_ENGINES);
}

void linger_unlist(struct conn_ep *ep)
{
	if (ep->wires.ep->fabric->object.is_lower)
		return;
	weft_process_lock(WEFT_LOCK_ENGINES);
	weft_list_remove(&ep->in_process);
	weft_process_unlock(WEFT_LOCK_ENGINES);
}

/* Context: under WEFT_LOCK_ENGINES. @except may be NULL. */
static void visit_all(void (*visit)(struct conn_ep *ep), const struct conn_ep *except,
		      uint64_t patience)
{
	pid_t pid = getpid();

	weft_list_for_each(node, &endpoints) {
		struct conn_ep *ep = weft_container_of(node, struct conn_ep, in_process);
		struct weft_worker *worker = &ep->wires.ep->worker;

		if (ep == except || ep->pid != pid || !weft_shared_trylock(&worker->lock, patience))
			continue;
		visit(ep);
		weft_worker_unlock(worker);
	}
}

void linger_visit_endpoints(void (*visit)(struct conn_ep *ep), uint64_t patience)
{
	if (!weft_process_trylock(WEFT_LOCK_ENGINES, patience))
		return;
	visit_all(visit, NULL, patience);
	weft_process_unlock(WEFT_LOCK_ENGINES);
}

static void drive(struct conn_ep *conn)
{
	struct weft_ep *ep = conn->wires.ep;

	if (ep->worker.enabled && ep->impl == conn)
		weft_worker_progress_locked(&ep->worker);
}

/*
 * The peer may be another endpoint of this process, or be waiting in a close of its own for one,
 * and no other thread need be there to drive that endpoint. One whose lock is taken is being
 * driven.
 */
static void drive_other_endpoints(const struct conn_ep *closing)
{
	weft_process_lock(WEFT_LOCK_ENGINES);
	visit_all(drive, closing, 0);
	weft_process_unlock(WEFT_LOCK_ENGINES);
}

static bool is_flushed(struct wire *wire)
{
	if (resend_owes(wire))
		return false;
	return !wire->channel || !wire->link->flushed || wire->link->flushed(wire->channel);
}

bool linger_is_owed(struct peer *peer)
{
	return output_is_owed(&peer->wire) || !is_flushed(&peer->wire);
}

bool linger_may_wait(struct peer *peer, uint64_t since)
{
	struct conn_ep *ep = peer_ep(peer);
	uint64_t waited = weft_now() - since;
	char text[WEFT_ERR_DATA_MAX];

	if (waited >= ep->linger) {
		weft_log_warn(&ep->wires.ep->log,
			      "closing with data that a peer has not taken (FI_WEFT_LINGER_MS)");
		return false;
	}
	if (waited < LONG_WAIT)
		return true;
	peer_explain(&peer->wire, 0, "it makes no progress", text);
	peer_notice(
		ep, &ep->told.lingering,
		"a close waits until its data has been taken by %s (FI_WEFT_LINGER_MS limits the wait)",
		text);
	return true;
}

void linger_nap(struct conn_ep *closing, uint64_t since)
{
	uint64_t waited = weft_now() - since;
	uint64_t nap = weft_min(weft_max(waited / 100, NAP_MIN), NAP_MAX);
	struct weft_ep *ep = closing->wires.ep;

	weft_worker_unlock(&ep->worker); /* Other endpoints may share it. */
	if (waited >= HELP_AFTER && !ep->fabric->object.is_lower)
		drive_other_endpoints(closing);
	nanosleep(&(struct timespec){ .tv_nsec = (long)nap }, NULL);
	weft_worker_lock(&ep->worker);
	weft_loop_expect(&ep->worker.loop);
	weft_worker_progress_locked(&ep->worker);
}

static void start_goodbye_wait(struct peer *peer)
{
	peer->conn.closing.goodbye_since = peer->conn.closing.goodbye_counted_at = weft_now();
	peer->conn.closing.goodbye_waited = 0;
}

/*
 * A link moves the goodbye only while this thread runs. So one round of a close counts as one nap
 * at most, and a crowded CPU cannot use the wait up.
 */
static void count_goodbye_wait(struct peer *peer)
{
	uint64_t now = weft_now(), round = now - peer->conn.closing.goodbye_counted_at;

	peer->conn.closing.goodbye_waited += weft_min(round, NAP_MAX);
	peer->conn.closing.goodbye_counted_at = now;
}

static bool goodbye_may_wait(struct peer *peer, uint64_t wait)
{
	return peer->conn.closing.goodbye_waited < wait &&
	       weft_now() - peer->conn.closing.goodbye_since < peer_ep(peer)->linger;
}

static void say_goodbye(struct peer *peer)
{
	start_goodbye_wait(peer);
	if (output_control(&peer->wire, (struct frame){ .control = FRAME_GOODBYE }, NULL))
		wire_flush(&peer->wire);
}

/* Tell whether the peer may end the channel without reading what its host has acknowledged. */
static bool may_end_unread(struct resume *resume)
{
	weft_list_for_each(node, &resume->candidates)
		if (candidate_may_cause_switch(candidate_at(node)))
			return true;
	return resume->resend.confirmed < resume->doubted_until;
}

/* Take a closing peer's next step. Return whether to wait for it. */
static bool must_wait_for(struct peer *peer, uint64_t since)
{
	uint64_t wait = GOODBYE_WAIT;
	struct wire *wire = &peer->wire;

	if (wire->resend)
		wire->resend->needs_receipt = may_end_unread(peer->conn.resume);
	if (!peer->conn.closing.goodbye_since) {
		if (linger_is_owed(peer) && linger_may_wait(peer, since))
			return true;
		if (wire->ep->ep->kind != WEFT_EP_ADDRESSED)
			return false;
		say_goodbye(peer);
	}
	count_goodbye_wait(peer);
	if (resend_owes(wire))
		return linger_may_wait(peer, since);
	/* Only the goodbye waits for another channel, unless the peer has it. */
	if (wire->resend && (!wire->channel || wire->resend->replays))
		return goodbye_may_wait(peer, HOST_GOODBYE_WAIT) &&
		       (wire_has_output(wire) || wire->resend->confirmed < wire->resend->kept.end);
	if (peer->conn.closing.owes_goodbye) {
		if (!weft_list_empty(&wire->requests.frames)) {
			start_goodbye_wait(peer);
			return linger_may_wait(peer, since);
		}
		wire->channel->expendable = 0;
		wait = wire->link->host_acks ? HOST_GOODBYE_WAIT : wait;
	}
	return goodbye_may_wait(peer, wait) &&
	       !(weft_list_empty(&wire->requests.frames) && is_flushed(wire));
}

static void begin_closing(struct peer *peer)
{
	enum conn_state state = conn_state(peer);
	struct wire *wire = &peer->wire;
	/* A peer that has our whole hello may count itself connected. */
	bool greeted = conn_hello_is_out(peer);

	if (peer->conn.candidate.of)
		return;
	if (peer->conn.resume && !wire->resend) {
		/* Its candidates come later in the list, and get their own goodbye. */
		weft_list_for_each(node, &peer->conn.resume->candidates)
			candidate_unlist(candidate_at(node));
		resume_end(peer);
	}
	if (!greeted && (state != CONN_ESTABLISHED || wire->route == wire->ep->routes)) {
		if (state != CONN_CLOSING && state != CONN_UNAUTHENTICATED)
			conn_drop(peer);
		return;
	}
	conn_stop_timer(peer);
	credit_close(wire);
	peer->conn.closing.owes_goodbye = !greeted && !wire->requests.under_way;
	conn_set_state(peer, CONN_CLOSING);
	input_drop_payload(wire);
	if (wire->channel) {
		wire->channel->closing = true;
		wire->out.blocked = false;
	}
	if (greeted)
		say_goodbye(peer);
	else
		wire_flush(wire);
}

/* The loop accepts the channels that wait in the kernel, whose peers would take a reset for a
 * death. */
static void refuse_newcomers(struct conn_ep *ep)
{
	for (size_t i = 0; i < ep->wires.route_count; i++)
		if (ep->wires.routes[i].link->ops->stop_accepting)
			ep->wires.routes[i].link->ops->stop_accepting(ep->wires.routes[i].link);
	accept_dismiss_all(ep);
	for (int round = 0; round < UNAUTHENTICATED_MAX / 64; round++) {
		weft_loop_run(wire_ep_loop(&ep->wires), 1);
		if (weft_list_empty(&ep->wires.due))
			return;
		conn_serve_all(ep);
	}
}

/* A connection that could resume ends as soon as it is done, which frees its descriptor. */
static bool must_wait_for_any(struct conn_ep *ep, uint64_t since)
{
	bool waits = false;

	weft_list_for_each(node, &ep->peers) {
		struct peer *peer = peer_in_list(node);

		if (conn_state(peer) != CONN_CLOSING)
			continue;
		if (must_wait_for(peer, since))
			waits = true;
		else if (peer->wire.resend)
			conn_drop(peer);
	}
	return waits;
}

/* Input is read and dropped meanwhile, so two endpoints that close at once do not stall. */
void linger_and_say_goodbye(struct conn_ep *ep)
{
	uint64_t since = weft_now();

	weft_list_for_each(node, &ep->peers)
		begin_closing(peer_in_list(node));
	if (!ep->by_token.count) /* Else a peer that is waited for may need to resume. */
		refuse_newcomers(ep);
	while (must_wait_for_any(ep, since))
		linger_nap(ep, since);
	if (!ep->refuses_all)
		refuse_newcomers(ep);
}
