/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Connections. The caller says hello, and nothing else travels until it is welcomed, so an attempt
 * can fail, lose a crossing or move to another link without losing data. With a job key, key.c has
 * each side prove it before the other hears its greeting.
 *
 * A pair has one connection. If both dial at once, the call of the greater name wins. A hello from
 * a peer that is still connected is refused for now: either it is a leftover of such a crossing,
 * or the peer has restarted and the old channel is about to report its end.
 */
#include <inttypes.h>

#include "src/engine/engine.h"
#include "src/engine/process.h"

#define BACKOFF_MIN WEFT_MSEC
#define BACKOFF_MAX WEFT_SEC
/* How long to keep trying a peer that accepts and hangs up, which a crowded one may do. */
#define HANGUP_PATIENCE (250 * WEFT_MSEC)
#define NEEDS_KEY " (give both the same FI_WEFT_AUTH_KEY)"

atomic_bool weft_engine_has_connected;

static void start_timer(struct peer *peer, uint64_t delay)
{
	weft_timer_start(&peer->engine->ep->worker.loop, &peer->timer, delay);
}

static bool same_address(const union weft_addr *a, const union weft_addr *b)
{
	return !memcmp(a->bytes, b->bytes, sizeof(a->bytes));
}

/* A device's atomics and the CPU's must not meet, so the device reaches even this endpoint. */
static bool takes_self_link(const struct peer *peer)
{
	return !peer->engine->lender && same_address(&peer->addr, &peer->engine->name);
}

static bool has_sends(const struct peer *peer)
{
	return peer->inject_waits || !weft_list_empty(&peer->sends);
}

void connect_use_channel(struct peer *peer, struct route *route, struct weft_channel *channel)
{
	peer->route = route;
	peer->link = route->link->ops;
	peer->channel = channel;
	if (channel)
		channel->owner = peer;
}

/* An inject has no completion, so its next try returns the error. True if a sender is told. */
static bool fail_operations(struct peer *peer, int err, const char *why, bool receives_too)
{
	bool told = peer_fail_operations(peer, err, why, receives_too);

	if (peer->inject_waits || (!told && !receives_too))
		peer->unreported = err;
	peer->inject_waits = false;
	return told;
}

void connect_establish(struct peer *peer, struct frame greeting)
{
	bool restarted = greeting.word1 != peer->incarnation;
	bool gap = peer->may_have_lost && !restarted;

	weft_timer_stop(&peer->engine->ep->worker.loop, &peer->timer);
	store_on_return(peer, restarted);
	peer->state = PEER_CONNECTED;
	peer->incarnation = greeting.word1;
	peer->said_goodbye = false;
	peer->connections += peer->connections == UINT32_MAX ? 2 : 1;
	peer->route->connections++;
	weft_engine_has_connected = true;
	peer->may_have_lost = false;
	peer->came_by_alias = false;
	peer->streams_offers = false;
	peer->inject_waits = false;
	peer->unreported = 0;
	peer->waited = 0;
	flow_open(peer, greeting);
	if (gap) /* The same process, so it would see later messages but not those. */
		fail_operations(
			peer, FI_ECONNRESET,
			"the last connection broke, and may have lost messages that were reported sent",
			false);
}

static void back_off(struct peer *peer, enum peer_state state)
{
	uint64_t delay = weft_min(weft_max(peer->waited, BACKOFF_MIN), BACKOFF_MAX);

	peer->state = state;
	peer->waited += delay;
	start_timer(peer, delay);
}

/*
 * Tell whether the receives that are directed at a peer which cannot be reached stay posted. If
 * nothing was ever found at its address, it may as well have closed in good order as have died.
 */
static bool keeps_receives(struct peer *peer, int err)
{
	char text[WEFT_ERR_DATA_MAX];

	if (peer->said_goodbye)
		return true;
	if (peer->connections || peer->presumed_dead || err != FI_ECONNREFUSED)
		return false;
	peer_explain(peer, err, "it has ended, or not started", text);
	if (peer->directed)
		engine_notice(peer->engine, NOTICE_ABSENT, "a receive waits for %s", text);
	return true;
}

static void give_up(struct peer *peer, int err, const char *why)
{
	peer->route = NULL;
	/* A peer that was never up may not have started yet, and receives are in no hurry. */
	if (!has_sends(peer) && !peer->connections && !peer->said_goodbye &&
	    weft_now() - peer->watched_since < peer->engine->timeout) {
		back_off(peer, PEER_WATCHED);
		return;
	}
	peer->state = PEER_IDLE;
	peer->waited = 0;
	peer->presumed_dead |= has_sends(peer);
	if (has_sends(peer) || !keeps_receives(peer, err))
		fail_operations(peer, err, why, true);
	peer_schedule(peer);
}

static int open_channel(struct peer *peer, struct route *route)
{
	struct weft_channel *channel = NULL;
	union weft_addr part = { 0 };
	int ret;

	memcpy(&part, peer->addr.bytes + route->offset, route->len);
	if (weft_is_zero(&part, sizeof(part)))
		return -FI_EADDRNOTAVAIL;
	ret = stranger_check_callee(peer, route->link, &part);
	if (!ret)
		ret = route->link->ops->connect(route->link, &part, &channel);
	connect_use_channel(peer, route, ret ? NULL : channel);
	return ret;
}

void connect_greet(struct peer *peer, struct frame frame, const void *payload)
{
	peer->state = PEER_DIALLING;
	peer->was_blocked = false;
	start_timer(peer, peer->engine->timeout / 2);
	frame.control |= flow_plan_start(peer);
	if (output_control(peer, frame, payload))
		key_hold_greeting(peer);
	else
		peer_fail(peer, FI_ENOMEM, NULL);
	if (peer->state == PEER_DIALLING)
		output_flush(peer);
}

static void say_hello(struct peer *peer)
{
	struct engine *engine = peer->engine;
	uint16_t contexts = (uint16_t)engine->station_count;
	uint8_t payload[2 * WEFT_ADDR_MAX + sizeof(contexts)];
	size_t len = engine->format->len;

	memcpy(payload, &engine->name, len);
	memcpy(payload + len, &peer->addr, len);
	memcpy(payload + 2 * len, &contexts, sizeof(contexts));
	connect_greet(peer,
		      (struct frame){ frame_control(FRAME_HELLO, 2 * len + sizeof(contexts)),
				      WIRE_GREETING, engine->incarnation },
		      payload);
}

/* Try the routes from @route on. If none is left, @err and @why are the failure before. */
static void dial_from(struct peer *peer, struct route *route, int err, const char *why)
{
	struct engine *engine = peer->engine;
	bool self = takes_self_link(peer);

	for (; route < engine->routes + (self ? 1 : engine->route_count); route++) {
		int ret = open_channel(peer, route);

		if (ret == -FI_EAGAIN) {
			back_off(peer, PEER_BACKING_OFF);
			return;
		}
		if (!ret && self) {
			peer->contexts = engine->station_count;
			connect_establish(peer, (struct frame){ .word1 = engine->incarnation });
			return;
		}
		if (!ret) {
			say_hello(peer);
			return;
		}
		if (ret != -FI_EADDRNOTAVAIL || peer->route == route) {
			err = -ret;
			why = err == FI_EACCES ? "it is another user's" NEEDS_KEY : NULL;
		}
	}
	give_up(peer, err, why);
}

void connect_dial(struct peer *peer)
{
	struct engine *engine = peer->engine;
	struct route *first = engine->routes + !takes_self_link(peer);

	if (!peer->route) { /* This is a new attempt. */
		peer->has_hung_up = false;
		peer->dialling_since = weft_now();
	}
	dial_from(peer, peer->route ? peer->route : first, FI_EHOSTUNREACH,
		  "it has none of this endpoint's links");
}

void connect_start(struct peer *peer)
{
	if (peer->state != PEER_IDLE && peer->state != PEER_WATCHED)
		return;
	weft_timer_stop(&peer->engine->ep->worker.loop, &peer->timer);
	peer->route = NULL;
	peer->waited = 0;
	connect_dial(peer);
}

/* Only a connection tells of a peer's death, or of its goodbye. */
void connect_watch(struct peer *peer)
{
	if (peer->said_goodbye)
		return;
	peer->route = NULL;
	peer->waited = 0;
	peer->watched_since = weft_now();
	peer->state = PEER_DIAL_DUE;
	peer_schedule(peer);
}

/*
 * Once its host has the hello, a peer that does not answer is only busy. Until then the timeout
 * runs in two halves, so that the link has its time to ask the host even after a long absence.
 */
static void check_dial(struct peer *peer)
{
	if (peer->blocked && peer->was_blocked)
		peer_fail(peer, FI_ETIMEDOUT, NULL);
	else if (!weft_list_empty(&peer->wire))
		start_timer(peer, peer->engine->timeout / 2);
	peer->was_blocked = peer->blocked;
}

void connect_timer(struct weft_timer *timer)
{
	struct peer *peer = weft_container_of(timer, struct peer, timer);

	if (peer->state == PEER_WATCHED || peer->state == PEER_BACKING_OFF) {
		peer->state = has_sends(peer) || peer->directed || !peer->named ? PEER_DIAL_DUE :
										  PEER_IDLE;
		peer_schedule(peer);
	} else if (peer->state == PEER_STRANGER || peer->state == PEER_REFUSED) {
		stranger_on_timeout(peer);
	} else if (peer->state == PEER_DIALLING) {
		check_dial(peer);
	}
}

/* Tell whether the same link is to be dialled again, after a failed handshake. */
static bool should_redial(struct peer *peer, int err)
{
	char text[WEFT_ERR_DATA_MAX];

	if (err == FI_ECONNRESET && !peer->has_hung_up) /* Patience runs from the first hang-up. */
		peer->waited = 0;
	peer->has_hung_up = err == FI_ECONNRESET || (peer->has_hung_up && err != FI_EAGAIN);
	if (err == FI_EAGAIN && weft_now() - peer->dialling_since >= peer->engine->timeout) {
		peer_explain(peer, err,
			     "it is busy with many callers, or a firewall drops its port", text);
		engine_notice(peer->engine, NOTICE_NOT_ACCEPTING,
			      "its host answers, so still connecting to %s", text);
	}
	return err == FI_EAGAIN || (err == FI_ECONNRESET && peer->waited < HANGUP_PATIENCE) ||
	       (err == FI_EALREADY && peer->waited < 2 * peer->engine->timeout);
}

void connect_recover(struct peer *peer)
{
	enum peer_state was = peer->failure.state;
	const char *why = peer->failure.why;
	int err = peer->failure.err;

	if (was == PEER_STRANGER || was == PEER_REFUSED) {
		stranger_recover(peer);
		return;
	}
	/* An endpoint that closes refuses each call that it can see, and its host resets the rest.
	 */
	peer->presumed_dead |= was == PEER_DIALLING && err == FI_ECONNRESET &&
			       !(peer->channel && peer->channel->never_taken);
	peer_disconnect(peer);
	if (was == PEER_DIALLING && should_redial(peer, err)) {
		back_off(peer, PEER_BACKING_OFF);
	} else if (peer->engine->ep->kind != WEFT_EP_ADDRESSED) {
		call_recover(peer);
	} else if (was != PEER_DIALLING) {
		/* The gap before this connection may not have been told of yet. */
		bool owed = peer->unreported || (uint64_t)peer->credit != peer->credit_given;
		/* One context's error tells the others nothing. */
		bool told = fail_operations(peer, err, why, true) &&
			    peer->engine->stations->portal->role == WEFT_ROLE_ENDPOINT;

		peer->may_have_lost = !told && owed;
		store_on_departure(peer);
	} else {
		peer->has_hung_up = false;
		dial_from(peer, peer->route + 1, err, why);
	}
}

void connect_refuse(struct peer *peer, int err, const void *payload, size_t len)
{
	peer->state = PEER_REFUSED;
	output_control(peer,
		       (struct frame){ frame_control(FRAME_REFUSE, len), WIRE_GREETING,
				       (uint64_t)err },
		       payload);
}

static void refuse(struct peer *stranger, int err)
{
	connect_refuse(stranger, err, NULL, 0);
}

/*
 * Move the stranger's channel to @peer, with any proof that has yet to go. The stranger gets the
 * peer's own call, to end it.
 */
static void adopt(struct peer *peer, struct peer *stranger)
{
	struct weft_channel *channel = stranger->channel;
	struct route *route = stranger->route;

	connect_use_channel(stranger, peer->channel ? peer->route : route, peer->channel);
	peer_fail(stranger, FI_ECONNABORTED, NULL);
	peer->channel = NULL;
	peer_disconnect(peer);
	connect_use_channel(peer, route, channel);
	peer->wire_offset = stranger->wire_offset;
	peer->blocked = stranger->blocked;
	while (!weft_list_empty(&stranger->wire)) {
		weft_list_append(&peer->wire, weft_list_pop(&stranger->wire));
		transfer_of(peer->wire.prev)->peer = peer;
	}
}

void connect_welcome(struct peer *peer, struct frame greeting, const void *payload, size_t len)
{
	struct frame frame = { frame_control(FRAME_WELCOME | flow_plan_start(peer), len),
			       WIRE_GREETING, peer->engine->incarnation };
	bool queued = output_control(peer, frame, payload);

	connect_establish(peer, greeting);
	if (!queued)
		peer_fail(peer, FI_ENOMEM, "no memory to welcome it");
}

static void welcome(struct peer *peer, struct frame hello, uint16_t its_contexts)
{
	uint16_t contexts = (uint16_t)peer->engine->station_count;

	peer->contexts = its_contexts;
	connect_welcome(peer, hello, &contexts, sizeof(contexts));
}

static void admit(struct peer *stranger, struct peer *peer, bool by_alias, struct frame hello,
		  uint16_t contexts)
{
	struct engine *engine = peer->engine;
	bool we_win = memcmp(engine->name.bytes, peer->addr.bytes, engine->format->len) > 0;
	bool has_alias = peer->state == PEER_CONNECTED && peer->came_by_alias &&
			 hello.word1 == peer->incarnation;
	/* To refuse while our own call has just been refused could repeat for ever. */
	bool call_is_over = peer->state == PEER_FAILING && peer->failure.state == PEER_DIALLING;

	if (has_alias ||
	    (by_alias && (peer->channel || same_address(&peer->addr, &engine->name)))) {
		/* The caller cannot know that it has us twice, so this is a second channel. */
		stranger_unlist(stranger);
		stranger->addr = peer->addr;
		stranger->identity = peer;
		stranger->key = peer->key;
		peer->users++;
		welcome(stranger, hello, contexts);
	} else if (!peer->channel || call_is_over || (peer->state == PEER_DIALLING && !we_win)) {
		adopt(peer, stranger);
		welcome(peer, hello, contexts);
		peer->came_by_alias = by_alias;
	} else {
		/* If the old channel has ended unheard, as by a reboot, only a write will show it.
		 */
		if (peer->state == PEER_CONNECTED && !peer->blocked)
			output_control(peer, (struct frame){ FRAME_ACK, 0, 0 }, NULL);
		refuse(stranger, FI_EALREADY);
	}
}

static void on_hello(struct peer *stranger, struct frame frame, const uint8_t *names)
{
	struct engine *engine = stranger->engine;
	const struct weft_addr_format *format = engine->format;
	union weft_addr caller, dialled;
	struct peer *peer;
	uint16_t contexts;
	bool by_alias, is_self;

	if (frame_len(frame.control) != 2 * format->len + sizeof(contexts) ||
	    weft_addr_import(format, &caller, names, format->len) ||
	    weft_addr_import(format, &dialled, names + format->len, format->len)) {
		refuse(stranger, EAFNOSUPPORT);
		return;
	}
	by_alias = !same_address(&dialled, &engine->name);
	is_self = same_address(&caller, &engine->name);
	if (by_alias ? !format->may_be_alias || !format->may_be_alias(&dialled) :
		       is_self && !engine->lender) {
		refuse(stranger, FI_ECONNREFUSED);
		return;
	}
	if (!stranger_may_enter(stranger, &caller, by_alias)) {
		refuse(stranger, FI_EACCES);
		return;
	}
	memcpy(&contexts, names + 2 * format->len, sizeof(contexts));
	peer = peer_named(engine, &caller);
	if (peer)
		admit(stranger, peer, by_alias || is_self, frame, contexts);
	else
		peer_fail(stranger, FI_ENOMEM, NULL);
}

static void on_welcome(struct peer *peer, struct frame frame, const void *payload)
{
	uint16_t contexts;

	if (frame_len(frame.control) != sizeof(contexts)) {
		peer_violates(peer, "its greeting is malformed");
		return;
	}
	memcpy(&contexts, payload, sizeof(contexts));
	peer->contexts = contexts;
	connect_establish(peer, frame);
}

static void on_refusal(struct peer *peer, uint64_t err)
{
	if (err == EPROTOTYPE)
		peer_fail(peer, FI_ECONNREFUSED, "it is a passive endpoint of FI_EP_MSG");
	else if (err == FI_EALREADY)
		peer_fail(peer, FI_EALREADY,
			  "it is connected to another endpoint with this address");
	else if (err == FI_EACCES)
		peer_fail(peer, FI_EACCES,
			  "it takes only its own user, by its whole address" NEEDS_KEY);
	else if (err == EAFNOSUPPORT)
		peer_fail(peer, FI_ECONNREFUSED, "it uses another provider or address family");
	else
		peer_fail(peer, FI_ECONNREFUSED, "another endpoint has that address now");
}

static void on_greeting(struct peer *peer, struct frame frame, const void *payload)
{
	enum frame_kind kind = frame_kind(frame.control);
	bool addressed = peer->engine->ep->kind == WEFT_EP_ADDRESSED;

	if (peer->state == PEER_DIALLING && !weft_list_empty(&peer->wire))
		peer_violates(peer, "it answered before it had heard the greeting");
	else if (kind == (addressed ? FRAME_CALL : FRAME_HELLO))
		refuse(peer, EPROTOTYPE);
	else if (!addressed)
		call_on_frame(peer, frame, payload);
	else if (kind == FRAME_HELLO)
		on_hello(peer, frame, payload);
	else if (kind == FRAME_WELCOME)
		on_welcome(peer, frame, payload);
	else
		on_refusal(peer, frame.word1);
}

void connect_on_frame(struct peer *peer, struct frame frame, const void *payload)
{
	enum frame_kind kind = frame_kind(frame.control);
	bool calling = peer->state == PEER_DIALLING;
	bool expected = kind == FRAME_CHALLENGE || kind == FRAME_PROOF ||
			(calling ? kind == FRAME_WELCOME || kind == FRAME_REFUSE :
				   kind == FRAME_HELLO || kind == FRAME_CALL);

	if (frame.word0 >> 32 != WIRE_MAGIC || !expected) {
		peer_violates(peer, "it does not speak Weft's protocol");
	} else if (frame.word0 != WIRE_GREETING) {
		weft_log_warn(&peer->engine->ep->log,
			      "a peer has version %" PRIu32
			      " of Weft's protocol, and this is version %d",
			      (uint32_t)frame.word0, WIRE_VERSION);
		if (calling)
			peer_fail(peer, EPROTONOSUPPORT,
				  "it has another version of Weft's protocol");
		else
			refuse(peer, EPROTONOSUPPORT);
	} else if (!payload) {
		peer_violates(peer, "its greeting is malformed");
	} else if (kind == FRAME_REFUSE && frame.word1 == FI_EAGAIN) {
		peer_fail(peer, FI_EAGAIN, NULL);
	} else if (kind == FRAME_REFUSE && frame.word1 == ESHUTDOWN) {
		peer->said_goodbye = true;
		peer_fail(peer, FI_ECONNREFUSED, NULL);
	} else if (key_screen(peer, frame, payload)) {
		on_greeting(peer, frame, payload);
	}
}
