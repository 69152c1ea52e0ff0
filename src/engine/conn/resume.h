/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A connection that outlives its channels. wire/resend.h keeps its bytes; the files here find it
 * another channel:
 *
 *   paths.c    the ways to the peer, and how far each can be trusted
 *   search.c   when to dial which path, and when to give the peer up
 *   resume.c   the handshake that moves the connection to a new channel
 *   park.c     closing idle channels for want of descriptors
 *
 * A *candidate* is a channel that may become the connection's. Each has a nameless peer of its own.
 */
#ifndef WEFT_ENGINE_CONN_RESUME_H
#define WEFT_ENGINE_CONN_RESUME_H

#include <weft/net.h>

#include "src/engine/conn/steps.h"

/* How the last try of a path has ended. */
struct path_outcome {
	int err;	 /* Positive, or 0. */
	const char *why; /* Static text, or NULL. */
};

/* One address of the peer, on one link. */
struct path {
	struct weft_list node;
	struct route *route;
	uint8_t address[WEFT_ADDRESS_SIZE];
	bool is_named;	/* It is in the peer's address, and not only in its last list. */
	bool is_proved; /* The peer has been there: it answered, or its channel came from there. */
	/* In the present search. */
	bool has_failed, is_ruled_out;
	uint64_t due, back_off;
	struct path_outcome outcome;
};

enum search_goal {
	SEARCH_NONE,
	SEARCH_FIRST,  /* First contact, beside the peer's own attempt on its first path. */
	SEARCH_LOST,   /* The channel has ended. */
	SEARCH_SPARE,  /* The channel's host is silent. */
	SEARCH_BETTER, /* The channel works, but another path is preferred. */
};

struct search {
	enum search_goal goal;
	struct weft_timer timer;
	bool is_due;
	bool is_alone; /* SEARCH_FIRST: the peer's own attempt has failed. */
	uint64_t since, next_step;
	uint64_t deadline; /* The peer is then given up. */
	uint64_t verdict;  /* Likewise, after a sign that it has ended; else UINT64_MAX. */
	uint64_t grace;	   /* From such a sign until then. */
	unsigned int reprieves;
	bool was_held; /* A candidate has put the deadline off. */
	int err;       /* What to give the peer up with. */
	const char *why;
};

struct resume {
	struct resend resend;
	struct peer *peer;
	struct weft_hash_node by_token;
	uint64_t token;
	uint32_t serial, peer_serial; /* See struct resume_terms. */
	bool is_initiator;

	/* Until the initiator is welcomed. */
	bool withholds_credit; /* What each of its hellos says. */
	bool is_in_doubt;      /* A channel has broken with a hello in it. */

	struct weft_list paths; /* The preferred one is first. */
	struct path *current;	/* Of the last channel, or NULL if that came from none. */
	/* The host that the last channel led to, or zeros. */
	uint8_t peer_host[WEFT_ADDRESS_SIZE];
	bool is_local;	   /* Both ends of that channel had one address. */
	bool is_tunnelled; /* A channel has ended on this host, though the peer is on another. */

	struct weft_list candidates;
	struct search search;
	struct {
		uint64_t due, wait; /* The first is 0 on the preferred path. */
	} better;

	struct {
		int err; /* Positive once the link has reported the channel's end. */
		const char *why;
	} down;
	uint64_t doubted_until;	  /* A receipt up to here shows that the channel has stayed. */
	uint32_t proposed;	  /* The leader's last generation, whether or not it was taken. */
	uint64_t switch_patience; /* For the answer to that. */
	struct {
		unsigned int count; /* Channels in a row that brought the peer no further. */
		uint64_t since, position;
	} in_vain;
	struct park {
		uint64_t least_idle; /* A new channel must have time to carry something. */
		uint64_t chosen_at;  /* When this side wanted the channel's descriptor, or 0. */
		bool has_asked, was_asked;
		bool needs_channel; /* Once parked. */
	} park;
};

static inline struct path *path_of(struct weft_list *node)
{
	return weft_container_of(node, struct path, node);
}

static inline struct peer *candidate_at(struct weft_list *node)
{
	return weft_container_of(node, struct peer, conn.candidate.node);
}

/* Tell whether the leader, which is the peer, may yet end the present channel for this one. */
static inline bool candidate_may_cause_switch(const struct peer *candidate)
{
	return candidate->conn.candidate.of->is_initiator && !candidate->conn.auth.greeting &&
	       (candidate->conn.candidate.answered ||
		weft_list_empty(&candidate->wire.requests.frames)) &&
	       !(candidate->wire.phase == WIRE_FAILED &&
		 candidate->wire.failure.err == FI_ECONNREFUSED);
}

/* The peer has been given reason to end the present channel, perhaps with input unread. */
static inline void resume_doubt_channel(struct resume *resume)
{
	resume->doubted_until = resume->resend.kept.end + 1;
}

/* Tell whether a link's address is a socket address. */
static inline bool is_socket(const union weft_sockaddr *sa)
{
	return sa->any.sa_family == AF_INET || sa->any.sa_family == AF_INET6;
}

/* Have resume_serve() called, whatever is flushed before. */
static inline void resume_schedule(struct resume *resume)
{
	resume->peer->wire.has_news = true;
	wire_schedule(&resume->peer->wire);
}

/* paths.c. Give a peer this state, with the paths that its address names. NULL without memory. */
struct resume *resume_new(struct peer *peer, uint64_t token, bool is_initiator);
/* Free any such state, which the wire must have let go of, and drop its candidates. */
void resume_end(struct peer *peer);
struct resume *resume_find(struct conn_ep *ep, uint64_t token, bool is_initiator);
void candidate_add(struct resume *resume, struct peer *candidate, struct path *path);
/* Take it off its connection's list, if it is on one. */
void candidate_unlist(struct peer *candidate);
/* The same, and have its channel ended. */
void candidate_drop(struct peer *candidate);
/* Find or add a path that is known without the peer's list. NULL without memory. */
struct path *path_named(struct resume *resume, struct route *route, const union weft_addr *address);
/* The wire has a new channel, from @dialled or with NULL from the peer. Return whether it moved. */
bool paths_note_channel(struct resume *resume, struct path *dialled, const struct route *old_route);
/* Tell the peer where this endpoint listens. */
void paths_announce(struct resume *resume);
/* As route_unpack(), but leave out the addresses that the link avoids, unless those are all. */
size_t paths_unpack(const struct route *route, const union weft_addr *addr,
		    union weft_addr list[WEFT_ADDRESSES_MAX]);
/* Tell whether a refusal on @path comes from the peer's own host. */
bool path_is_trusted(const struct resume *resume, const struct path *path);
/* Tell whether a peer can be dialled where it has been. */
bool paths_can_dial(const struct resume *resume);

/* search.c */
/* @evidence is since when the peer has been out of reach. */
void search_start(struct resume *resume, enum search_goal goal, uint64_t evidence);
/* The peer's own attempt at first contact begins, or begins again, on the current path. */
void search_beside(struct resume *resume);
void search_stop(struct resume *resume);
/* Have the next service look at the candidates and paths again. */
void search_wake(struct resume *resume);
/* Take a step if one is due. It calls @dial for each new candidate, whose channel is connecting. */
void search_serve(struct resume *resume, void (*dial)(struct peer *candidate));
/* A candidate's channel has failed. */
void search_on_failure(struct peer *candidate);
/* The peer's own attempt at first contact has failed. Return whether the search goes on alone. */
bool search_take_over(struct resume *resume, int err, const char *why);
/*
 * Tell whether @path has been tried, and how that stands. The error is FI_ETIMEDOUT while no host
 * answers, and 0 if one has taken our greeting.
 */
bool search_outcome(struct resume *resume, const struct path *path, struct path_outcome *outcome);
/* Plan the next try of the paths that are preferred to the present one, if there are any. */
void search_plan_better(struct resume *resume, bool afresh);

/* resume.c */
/* The connection has just been established, and at the acceptor its welcome is queued. */
void resume_begin(struct peer *peer, struct path *dialled, struct resume_terms theirs);
/* An acceptor whose welcome was lost answers again: that is queued at @accepted. */
void resume_again(struct resume *resume, struct peer *accepted);
/* Take a FRAME_RESUME, its welcome or refusal, or a FRAME_SWITCH. */
void resume_on_greeting(struct peer *peer, const struct frame *frame, const void *payload);
/* The service of a peer that has this state. */
void resume_serve(struct peer *peer);
/* Have the next service end the channel, and look for another. */
void resume_break(struct resume *resume, int err, const char *why);

/* park.c */
/* Return whether the channel is to be ended now, for the sake of either side's descriptors. */
bool park_is_due(struct resume *resume);
/* Its channel has been ended for that. */
void park_begin(struct resume *resume);
/* Return whether a parked connection needs a channel again. */
bool park_is_over(struct resume *resume);

/* connect.c: say the connection's hello on a candidate of first contact. */
void connect_greet(struct peer *candidate);

#endif
