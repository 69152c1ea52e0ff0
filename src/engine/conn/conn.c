/* SPDX-License-Identifier: BSD-2-Clause */
/* A connection's changes of state: establishing, refusing, backing off and ending it. */
#include "src/engine/conn/steps.h"

#define BACKOFF_MIN WEFT_MSEC
#define BACKOFF_MAX WEFT_SEC
/* Resets get little time, so a run of them must still leave many tries. */
#define BACKOFF_AFTER_RESET (8 * WEFT_MSEC)

static const char *const state_names[] = {
	[CONN_IDLE] = "idle",
	[CONN_WATCHED] = "watched",
	[CONN_BACKING_OFF] = "backing off",
	[CONN_CONNECT_DUE] = "about to connect",
	[CONN_CONNECTING] = "connecting",
	[CONN_UNAUTHENTICATED] = "accepted",
	[CONN_REFUSING] = "refusing",
	[CONN_REQUESTED] = "requested",
	[CONN_CANDIDATE] = "about to resume",
	[CONN_RETIRED] = "retired",
	[CONN_ESTABLISHED] = "established",
	[CONN_CLOSING] = "closing",
};

WEFT_NOINLINE void conn_probe(const struct peer *peer, const char *change)
{
	WEFT_PROBE(connection, peer_rank(peer), peer->wire.link ? peer->wire.link->name : "",
		   change);
}

void conn_note_failure(struct peer *peer, int err, const char *why)
{
	peer->conn.last_failure.err = err;
	peer->conn.last_failure.why = why;
	peer->conn.last_failure.at = weft_now();
}

void conn_set_state(struct peer *peer, enum conn_state state)
{
	bool shakes_hands = state == CONN_CONNECTING || state == CONN_UNAUTHENTICATED ||
			    state == CONN_CANDIDATE;

	if (state != peer->conn.state)
		conn_probe(peer, state_names[state]);
	if (peer->named && peer->identity != peer) {
		peer->identity->shards_up -= peer->conn.state == CONN_ESTABLISHED;
		peer->identity->shards_up += state == CONN_ESTABLISHED;
	}
	peer->conn.state = state;
	peer->wire.phase = state == CONN_ESTABLISHED		      ? WIRE_OPEN :
			   shakes_hands				      ? WIRE_HANDSHAKE :
			   state == CONN_CLOSING && peer->wire.resend ? WIRE_CLOSING :
									WIRE_DEAF;
}

void conn_retire(struct peer *peer)
{
	conn_set_state(peer, CONN_RETIRED);
	wire_fail(&peer->wire, FI_ECONNABORTED, NULL);
}

static void end_back_off(struct weft_timer *timer)
{
	struct peer *peer = peer_of_timer(timer);
	/* After a reset, the peer may count itself connected. */
	bool is_wanted = conn_has_sends(peer) || peer->directed || !peer->named ||
			 (peer->conn.resume && peer->conn.attempt.was_reset);

	if (conn_state(peer) != CONN_WATCHED && conn_state(peer) != CONN_BACKING_OFF)
		return;
	conn_set_state(peer, is_wanted ? CONN_CONNECT_DUE : CONN_IDLE);
	wire_schedule(&peer->wire);
}

void conn_back_off(struct peer *peer, enum conn_state state)
{
	uint64_t most = peer->conn.attempt.was_reset ? BACKOFF_AFTER_RESET : BACKOFF_MAX;
	uint64_t delay = weft_min(weft_max(peer->conn.attempt.waited, BACKOFF_MIN), most);

	conn_set_state(peer, state);
	peer->conn.attempt.waited += delay;
	conn_start_timer(peer, delay, end_back_off);
}

void conn_unlist(struct peer *peer)
{
	struct conn_ep *ep = peer_ep(peer);

	ep->unauthenticated_count -= !weft_list_empty(&peer->conn.unauthenticated.node);
	ep->overdue_count -= peer->conn.unauthenticated.overdue;
	peer->conn.unauthenticated.overdue = false;
	weft_list_remove(&peer->conn.unauthenticated.node);
}

static void forget_shards(struct peer *first)
{
	for (size_t i = 1; first->shards && i < first->shards->count; i++)
		if (first->shards->peers[i])
			peer_release(first->shards->peers[i]);
	free(first->shards);
	first->shards = NULL;
}

void conn_disconnect(struct peer *peer)
{
	struct conn_ep *ep = peer_ep(peer);

	wire_disconnect(&peer->wire);
	conn_stop_timer(peer);
	conn_unlist(peer);
	forget_shards(peer);
	if (peer->conn.auth.greeting)
		request_free(peer->conn.auth.greeting);
	peer->conn.auth = (struct auth){ 0 };
	ep->handlers->on_disconnect(peer);
	if (ep_is_addressed(ep))
		peer->rx = ep->first_rx;
	conn_set_state(peer, CONN_IDLE);
}

/*
 * After a goodbye, directed receives stay posted: the program may mean to cancel them. A peer's
 * last message may lie unread in the connection of any of its shards, so the last of those decides.
 */
static bool fails_directed(const struct peer *peer)
{
	const struct peer *first = peer->identity;

	return first->directed && !first->said_goodbye && !first->shards_up &&
	       (peer == first || (peer->named && peer->connections && !conn_is_up(first)));
}

bool conn_fail_operations(struct peer *peer, int err, const char *why, bool all)
{
	char cause[WEFT_ERR_DATA_MAX];
	struct weft_error error = { .err = err, .cause = cause };
	bool directed = fails_directed(peer), any, told;
	unsigned int roles;

	peer_explain(&peer->wire, err, why, cause);
	roles = request_fail_all(&peer->wire, &error, all);
	told = roles & 1U << ROLE_OPERATION;
	any = all && peer_ep(peer)->handlers->fail_receives(peer, &error, directed);
	any |= directed || peer->conn.inject_waits || roles & ~(1U << ROLE_ENGINE);
	/* A peer that leaves with nothing under way is no fault. */
	if (err != FI_ECANCELED)
		weft_log_write(&peer->wire.ep->ep->log, any || why ? FI_LOG_WARN : FI_LOG_INFO,
			       __func__, __LINE__, "%s", cause);
	/* An inject has no completion, so its next try returns the error. */
	if (peer->conn.inject_waits || (!told && !all))
		peer->wire.out.unreported = err;
	peer->conn.inject_waits = false;
	return told;
}

uint32_t conn_plan_credit(struct peer *peer)
{
	peer->wire.credit.withheld = peer_ep(peer)->handlers->withholds_credit(peer);
	return peer->wire.credit.withheld ? FRAME_NO_CREDIT : 0;
}

void conn_establish(struct peer *peer, const struct frame *greeting)
{
	bool restarted = greeting->word1 != peer->incarnation;
	bool gap = peer->may_have_lost && !restarted;

	conn_stop_timer(peer);
	peer_ep(peer)->handlers->on_connect(peer, restarted);
	conn_set_state(peer, CONN_ESTABLISHED);
	peer->incarnation = greeting->word1;
	gap |= peer->named && gap_take(peer);
	peer->connections += peer->connections == UINT32_MAX ? 2 : 1;
	peer->was_up = true;
	peer->identity->was_up = true;
	peer->said_goodbye = false;
	peer->may_have_lost = false;
	peer->conn.came_by_alias = false;
	peer->conn.disputed_since = 0;
	peer->conn.last_failure.err = 0;
	peer->conn.inject_waits = false;
	peer->conn.attempt.waited = 0;
	peer->wire.out.unreported = 0;
	peer->wire.route->connections++;
	credit_open(&peer->wire, greeting->control);
	peer_ep(peer)->handlers->on_established(peer, restarted);
	if (gap) /* The peer is the same process, so it would see later messages but not those. */
		conn_fail_operations(
			peer, FI_ECONNRESET,
			"the last connection broke, and may have lost messages that were reported sent",
			false);
}

void conn_welcome(struct peer *peer, const struct frame *hello, uint32_t flags, const void *payload,
		  size_t len)
{
	struct frame frame = { frame_control(FRAME_WELCOME | flags | conn_plan_credit(peer), len),
			       WIRE_GREETING, peer_ep(peer)->incarnation };
	bool queued = output_control(&peer->wire, frame, payload);

	conn_establish(peer, hello);
	if (!queued)
		wire_fail(&peer->wire, FI_ENOMEM, "no memory to welcome it");
}

void conn_refuse(struct peer *peer, int err, const void *payload, size_t len)
{
	struct frame frame = { frame_control(FRAME_REFUSE, len), WIRE_GREETING, (uint64_t)err };

	conn_set_state(peer, CONN_REFUSING);
	output_control(&peer->wire, frame, payload);
}
