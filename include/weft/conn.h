/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The connections of a polled link that makes its own, as rxm, rxd, mrail and gni do: their states,
 * their ids, the list of those that have work, and a periodic check of each.
 *
 * Anything may fail a connection, even from within a call of the engine's, since that only changes
 * its state and schedules it. The link's poll reads its last input, and then reports the end once.
 *
 * Context: under the endpoint's lock. Only the calls that say so can fail.
 */
#ifndef WEFT_CONN_H
#define WEFT_CONN_H

#include <weft/ids.h>
#include <weft/link.h>

/* A connection passes through these in order, and may skip any. */
enum weft_conn_state {
	WEFT_CONN_CONNECTING, /* This side is the initiator, and waits for the peer's answer. */
	WEFT_CONN_ACCEPTING,  /* The peer is the initiator, and has yet to finish. */
	WEFT_CONN_OPEN,
	WEFT_CONN_ENDING, /* It has failed, and its last input is being read. */
	WEFT_CONN_DOWN,	  /* Its end has been reported, or it has been removed. */
};

/* The start of a link's state for one connection. */
struct weft_conn {
	struct weft_channel channel;
	struct weft_conns *conns;
	struct weft_list node, due;
	uint64_t id; /* 0 until weft_conn_add_id(). */
	enum weft_conn_state state;

	/* Once it has failed: the positive error, and the state and the time at the failure. */
	int error;
	enum weft_conn_state failed_in;
	uint64_t failed_at;
};

/* All the connections of one link. */
struct weft_conns {
	struct weft_link *link;
	struct weft_list all; /* The oldest is first. */
	struct weft_list due; /* The connections that the next poll must serve. */
	struct weft_ids ids;
	size_t count, in_state[WEFT_CONN_DOWN + 1];

	/* Optional: the loop calls check for each connection, every so many nanoseconds. */
	void (*check)(struct weft_conn *conn, uint64_t now);
	uint64_t check_interval;
	/*
	 * Optional: while the application computes and nothing waits for a peer, the checks stop,
	 * so that the process does not wake. The poll must then call weft_conns_start_checks().
	 */
	bool checks_rest;
	struct weft_timer timer;
};

/** weft_conns_init() - Make an empty set in zeroed memory. */
WEFT_API void weft_conns_init(struct weft_conns *conns, struct weft_link *link);

/** weft_conns_close() - Release a set whose connections have all been removed. */
WEFT_API void weft_conns_close(struct weft_conns *conns);

/** weft_conns_start_checks() - Start the periodic check, if the set needs it and it is stopped. */
WEFT_API void weft_conns_start_checks(struct weft_conns *conns);

/** weft_conn_add() - Put a zeroed connection into the set, in its first state. */
WEFT_API void weft_conn_add(struct weft_conns *conns, struct weft_conn *conn,
			    enum weft_conn_state state);

/** weft_conn_add_id() - Give a connection an id that is hard to guess. Return: 0 or -FI_ENOMEM. */
WEFT_API int weft_conn_add_id(struct weft_conn *conn);

/** weft_conn_remove() - Take a connection and its id out of the set. It can fail no more. */
WEFT_API void weft_conn_remove(struct weft_conn *conn);

/** weft_conn_set_state() - Move a connection that is in a set on to a later state. */
WEFT_API void weft_conn_set_state(struct weft_conn *conn, enum weft_conn_state state);

/**
 * weft_conn_fail() - Begin a connection's end, and schedule it. Only the first failure counts.
 *
 * @err is positive, and @why is static text or NULL.
 */
WEFT_API void weft_conn_fail(struct weft_conn *conn, int err, const char *why);

/** weft_conns_fail() - Fail every connection, as when a queue that they share has failed. */
WEFT_API void weft_conns_fail(struct weft_conns *conns, int err, const char *why);

/** weft_conn_report_end() - From the poll: tell the engine that an ending connection is down. */
WEFT_API void weft_conn_report_end(struct weft_conn *conn);

/** weft_conn_at() - Return the connection that has this node on its set's list of all. */
static inline struct weft_conn *weft_conn_at(struct weft_list *node)
{
	return weft_container_of(node, struct weft_conn, node);
}

/** weft_conn_schedule() - Have the next poll serve a connection, unless that is down. */
static inline void weft_conn_schedule(struct weft_conn *conn)
{
	if (conn->state != WEFT_CONN_DOWN)
		weft_list_add_once(&conn->conns->due, &conn->due);
}

/**
 * weft_conns_serve() - From the poll: call @serve for each connection that is scheduled.
 *
 * @serve may remove the connection, or schedule it again, which is for the next poll.
 */
static inline void weft_conns_serve(struct weft_conns *conns,
				    void (*serve)(struct weft_conn *conn, uint64_t now),
				    uint64_t now)
{
	struct weft_list due;

	if (weft_list_empty(&conns->due))
		return;
	weft_list_take(&due, &conns->due);
	while (!weft_list_empty(&due))
		serve(weft_container_of(weft_list_pop(&due), struct weft_conn, due), now);
}

#endif
