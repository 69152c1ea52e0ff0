/* SPDX-License-Identifier: BSD-2-Clause */
/* The steps of a connection's life, which the files of this folder share. */
#ifndef WEFT_ENGINE_CONN_STEPS_H
#define WEFT_ENGINE_CONN_STEPS_H

#include "src/engine/conn/conn.h"
#include "util/info/net.h"

#define NEEDS_KEY " (give both the same FI_WEFT_AUTH_KEY)"
#define UNAUTHENTICATED_MAX 4096

static inline bool same_address(const union weft_addr *a, const union weft_addr *b)
{
	return !memcmp(a->bytes, b->bytes, sizeof(a->bytes));
}

/* Tell whether an initiator that asks for @target may mean this endpoint. */
static inline bool ep_answers_to(const struct conn_ep *ep, const union weft_addr *target)
{
	return same_address(target, &ep->name) ||
	       (ep->format->may_be_alias && ep->format->may_be_alias(target));
}

static inline bool ep_has_socket_names(const struct conn_ep *ep)
{
	return ep->format == weft_sockaddr_format_of(&(union weft_sockaddr){ .addr = ep->name });
}

static inline struct peer *peer_of_timer(struct weft_timer *timer)
{
	return weft_container_of(timer, struct peer, conn.timer);
}

static inline void conn_start_timer(struct peer *peer, uint64_t delay,
				    void (*fire)(struct weft_timer *timer))
{
	peer->conn.timer.fire = fire;
	weft_timer_start(wire_loop(&peer->wire), &peer->conn.timer, delay);
}

static inline void conn_stop_timer(struct peer *peer)
{
	weft_timer_stop(wire_loop(&peer->wire), &peer->conn.timer);
}

static inline bool conn_has_sends(const struct peer *peer)
{
	return peer->conn.inject_waits || peer->conn.inquiry ||
	       !weft_list_empty(&peer->wire.requests.queued);
}

/* Tell whether the peer may have heard our hello, and has not answered it. */
static inline bool conn_hello_is_out(const struct peer *peer)
{
	return conn_state(peer) == CONN_CONNECTING && peer->wire.channel &&
	       !peer->conn.auth.greeting && weft_list_empty(&peer->wire.requests.frames);
}

/* conn.c */
/* This also clears any failure of the wire. */
void conn_set_state(struct peer *peer, enum conn_state state);
/* Go to CONN_BACKING_OFF or CONN_WATCHED, and after a growing delay to CONN_CONNECT_DUE. */
void conn_back_off(struct peer *peer, enum conn_state state);
/* Tell a tracer of a change, which conn_set_state() does for each new state. */
void conn_probe(const struct peer *peer, const char *change);
/* Remember why a connection has ended, or an attempt at one. */
void conn_note_failure(struct peer *peer, int err, const char *why);
/* Take an accepted channel off the lists of unauthenticated ones. */
void conn_unlist(struct peer *peer);
/* Have the next service end a nameless peer's channel, with no more ado. */
void conn_retire(struct peer *peer);
/* End the channel now, and drop what is only about that channel. */
void conn_disconnect(struct peer *peer);
/*
 * End with an error the queued operations, or with @all everything that waits for a peer that has
 * no channel. Return whether a completion tells a sender of it.
 */
bool conn_fail_operations(struct peer *peer, int err, const char *why, bool all);
/* Decide whether the peer starts with credit. Return the flag for our hello or welcome. */
uint32_t conn_plan_credit(struct peer *peer);
/* @greeting is the peer's hello or welcome. */
void conn_establish(struct peer *peer, const struct frame *greeting);
/* Answer a hello, by a welcome with @flags. */
void conn_welcome(struct peer *peer, const struct frame *hello, uint32_t flags, const void *payload,
		  size_t len);
void conn_refuse(struct peer *peer, int err, const void *payload, size_t len);

/* auth.c */
/* If there is a job key, put a challenge in the place of the hello, which is alone in the queue. */
void auth_hold_hello(struct peer *peer);
bool auth_has_key(const struct peer *peer);
/* Take a frame of the handshake. Return true if it is a greeting that is now to be heard. */
bool auth_screen(struct peer *peer, const struct frame *frame, const void *payload);
/* Return 0 if a private endpoint takes this hello, or else the code to refuse it with, logged. */
int auth_check_caller(struct peer *peer, const union weft_addr *initiator, bool by_alias);
/* Return 0 if a private endpoint may connect to @part of the peer's address, or an error, logged.
 */
int auth_check_target(struct peer *peer, struct weft_link *link, const union weft_addr *part);

/* shard.c */
#define SHARD_LIST_MAX (4 + (size_t)(WEFT_SHARDS_MAX - 1) * WEFT_ADDR_MAX)
#define HELLO_MAX                                                                     \
	(sizeof(struct resume_terms) + (size_t)2 * WEFT_ADDR_MAX + sizeof(uint16_t) + \
	 sizeof(struct origin) + SHARD_LIST_MAX)
_Static_assert(HELLO_MAX <= FRAME_WHOLE_MAX, "a greeting must come whole");
/* Write what our greeting says of shards, which may be nothing. Return its length. */
size_t shard_list_write(const struct conn_ep *ep, uint8_t *room);
/*
 * Read that part of a peer's greeting, or return false if it is malformed. The count is 1 if the
 * peer has no shards. It is 0 if the peer is a later shard, and the first name is then its
 * identity.
 */
bool shard_list_read(const struct conn_ep *ep, const uint8_t *bytes, size_t len,
		     struct peer_shards *shards);
/* A connection has been established: with a peer that has sent @shards, or with this endpoint. */
void shard_learn(struct peer *first, const struct peer_shards *shards);
void shard_learn_own(struct peer *self);
/* A shard's record is idle. Tell whether it must stay, or pass on its news of a gap in messages. */
bool shard_must_stay(struct peer *shard);

/* namesake.c: check a caller's @name, and perhaps replace it. Return 0, or a refusal's code. */
int namesake_resolve(struct conn_ep *ep, union weft_addr *name, uint64_t incarnation,
		     bool has_shards);

/* upgrade.c */
/* Tell whether @link is an upgrade, and so has no part of the peer's address. */
bool upgrade_is_on(const struct peer *peer, const struct weft_link *link);
/* Put into @part, which is zeroed, where the peer's redirect says that @link is to connect. */
void upgrade_address(const struct peer *peer, const struct weft_link *link, union weft_addr *part);
uint32_t upgrade_hello_flags(const struct peer *peer);
/* Refuse a hello with a redirect, if the initiator could gain by that. Return whether it was. */
bool upgrade_redirect(struct peer *accepted, const union weft_addr *initiator,
		      const union weft_addr *target);
void upgrade_on_redirect(struct peer *peer, const void *payload, size_t len);
/* Tell whether @welcome is from another endpoint than the one that sent the redirect. */
bool upgrade_has_strayed(const struct peer *peer, const struct frame *welcome);

/* handshake.c: say hello on a new channel. */
void conn_greet(struct peer *peer, struct frame hello, const void *payload);

/* Write what a hello and a welcome of FI_EP_RDM both end with, and return the end. */
uint8_t *conn_write_greeting_tail(const struct conn_ep *ep, uint8_t *room);

/* The peer that we are connecting to has turned out to be closing in good order. */
void conn_on_closing_acceptor(struct wire *wire);

/* gap.c. Note that a peer which is to be freed may have missed messages. False without memory. */
bool gap_remember(const struct peer *peer);
/* Tell, once, whether that was so of a peer that has just connected. */
bool gap_take(const struct peer *peer);

/* park.c: have any idle channel closed soon. Tell whether a descriptor may come free. */
bool park_make_room(const struct peer *asker);

/* accept.c */
/* End the channel of an unauthenticated peer that has failed. */
void accept_recover(struct peer *peer);
/* Send away the unauthenticated channels, and all that come later. */
void accept_dismiss_all(struct conn_ep *ep);

/* serve.c */
void conn_serve(struct peer *peer);
/* Shut down a closing channel of FI_EP_MSG, if all that it owes has been written. */
void conn_try_shutdown(struct peer *peer);

/* connect.c: the connect and recover of FI_EP_RDM. */
void connect_next(struct peer *peer);
void connect_recover(struct peer *peer, enum conn_state was);

/* inquiry.c: answer an inquiry, or take a piece of the answer to ours. */
void inquiry_on_frame(struct peer *peer, const struct frame *frame, const void *payload);

/* linger.c: tell whether a peer would miss an answer, or a send that was reported done. */
bool linger_is_owed(struct peer *peer);

#endif
