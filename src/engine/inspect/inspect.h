/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Inspection: an endpoint answers weft-top with a snapshot of itself. The work is done in the
 * endpoint's loop, by the application while it polls and otherwise by the progress thread, so
 * nobody takes the lock from a busy owner. Nothing here changes what it looks at.
 *
 *   activity.c   since when nothing has moved, and since when the application polls
 *   snapshot.c   the snapshot, with peers.c and queues.c for two of its parts
 *   socket.c     answering this user on this host
 *   final.c      the last snapshots of a process, for weft-run --report
 *
 * conn/inquiry.c carries snapshots between hosts.
 */
#ifndef WEFT_ENGINE_INSPECT_INSPECT_H
#define WEFT_ENGINE_INSPECT_INSPECT_H

#include "src/engine/conn/conn.h"
#include "src/engine/inspect/snapshot.h"

#define CLIENTS_MAX 8

/* The process's CPU time and the endpoint's progress calls, at one moment. */
struct effort {
	uint64_t at, cpu_time, calls;
	pid_t poller;
	uint64_t poller_cpu_time;
};

/* Times are on the monotonic clock. */
struct activity {
	uint64_t next_sample;
	uint64_t steps, calls; /* At the last sample. */
	uint64_t enabled_at, moved_at, called_at, polling_since;
	pid_t poller; /* The thread of the application that was last seen to call, or 0. */
	clockid_t poller_clock;
	struct effort marks[2]; /* The older comes first. */
};

struct inspect_ep {
	struct conn_ep *conn;
	struct activity activity;
	struct weft_refusing_listener listener;
	struct client *clients[CLIENTS_MAX]; /* The oldest comes first. NULL ends them. */
	/* Peers whose records were freed. Once the array is full, each replaces the oldest. */
	struct {
		struct snapshot_peer *peers;
		size_t count, room;
	} departed;
	struct snapshot_link closed; /* In a hub: the traffic of the endpoints that have closed. */
	bool is_unlisted;	     /* See UNLISTED_OPS. */
	bool is_reported;	     /* FI_WEFT_REPORT_TO is set. */
};

/* The parts of a snapshot as it is made. Each has room for all that can come. */
struct draft {
	struct snapshot_head *head;
	struct snapshot_peer *peers;
	struct snapshot_path *paths;
	struct snapshot_entry *entries;
};

/* activity.c */
struct effort activity_effort(const struct inspect_ep *ep, uint64_t now);
void activity_start(struct inspect_ep *ep);
void activity_sample(struct inspect_ep *ep, uint64_t now);

/* Call this as the loop runs. Before any sleep, call activity_sample() itself. */
static inline void activity_tick(struct inspect_ep *ep, uint64_t now)
{
	if (weft_unlikely(now >= ep->activity.next_sample))
		activity_sample(ep, now);
}

/* snapshot.c. The bytes are from malloc, and NULL without memory. @flags are INQUIRE_*. */
struct iovec snapshot_take(struct inspect_ep *ep, uint32_t flags);
void snapshot_add_traffic(struct snapshot_link *link, const struct route *route);

/* peers.c: add the peers, and give each its snapshot_index. */
void peers_add(struct draft *draft, struct inspect_ep *ep, bool all);
/* The record of @peer is about to be freed. */
void peers_keep_departed(struct inspect_ep *ep, struct peer *peer);

/* queues.c: add the entries, after the peers. */
void queues_add(struct draft *draft, struct conn_ep *ep);

/* socket.c. An endpoint that cannot listen works all the same, and weft-top does not find it. */
void inspect_listen(struct inspect_ep *ep);
void inspect_stop_listening(struct inspect_ep *ep);

/* final.c: keep a snapshot of an endpoint that closes, or that is open as the process exits. */
void final_keep(struct inspect_ep *ep);
/* Visit and free what was kept. */
void final_take_all(void (*visit)(struct iovec snapshot, void *arg), void *arg);

#endif
