/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * FI_EP_MSG on reliable-connected queue pairs. A domain's hub holds all its connections, and
 * everything here runs under the hub's lock. Errors are logged.
 *
 * Handlers of completions and events never end a connection: they call verbs_fail(), and the hub
 * ends it afterwards. So nothing re-enters, and no queue is polled from within its own entries.
 */
#ifndef WEFT_PROV_VERBS_MSG_H
#define WEFT_PROV_VERBS_MSG_H

#include <weft/list.h>
#include <weft/verbs.h>

#include "prov/verbs/verbs.h"

#define VERBS_CM_DATA 56 /* What InfiniBand's request has room for. */
#define VERBS_BATCH 32	 /* Requests that are held for one post. */
#define VERBS_BUCKETS 1024

/* A device's completion queue. Overrunning one is fatal, so each user reserves its worst case. */
struct verbs_queue {
	struct verbs_queue *next;
	struct ibv_cq *cq;
	uint32_t size, reserved;
	bool solicited; /* It wakes sleepers only for solicited messages. */
	bool armed;
	bool had_entry; /* Since it was armed, so an event may wait. */
};

/* A request that the device has. Its address is the wr_id. */
struct verbs_work {
	struct weft_list node;
	struct verbs_conn *conn;	  /* NULL for a shared receive. */
	struct verbs_rq *rq;		  /* NULL for all but receives. */
	struct weft_verbs_window *window; /* The one that the request binds or invalidates. */
	void *context, *buf;
	uint64_t flags; /* Those of its operation, or 0 for a request that completes none. */
	size_t len;
	enum ibv_wc_status status; /* Its failure, or that of an earlier part of its operation. */
	bool is_part;		   /* The next request goes on with its operation. */
	bool posted, signalled, reported;
};

/* A receive queue: a connection's own, or a shared one. */
struct verbs_rq {
	struct ibv_srq *srq;
	struct verbs_queue *queue;
	struct weft_list works;
	uint32_t count, depth;
};

enum verbs_state {
	VERBS_IDLE,
	VERBS_REQUESTED,
	VERBS_CONNECTING,
	VERBS_ACCEPTING,
	VERBS_OPEN,
	VERBS_FAILED, /* It waits for the hub to end it. */
	VERBS_ENDED,
};

struct verbs_conn {
	struct verbs_hub *hub;
	struct weft_portal *portal;
	struct ibv_qp *qp; /* From fi_enable() to the end. */
	enum verbs_state state;

	struct weft_list sends; /* In the order posted. */
	struct verbs_queue *send_queue;
	uint32_t send_count, send_depth, unsignalled;
	bool batching, after_atomic;
	struct verbs_rq own, *rq;

	struct verbs_conn *next; /* In its bucket. */
	struct weft_list node, failed;
	struct weft_list windows; /* The memory windows that are bound through it. */
	struct rdma_cm_id *id;
	struct weft_timer deadline;
	uint8_t inbound_reads, outbound_reads;
	uint8_t asked_inbound, asked_outbound; /* The initiator's limits on this end's reads. */
	bool solicited_only, was_open, unanswered, has_last_receive;
	bool was_rejected; /* By a listener, so its error has data and no text. */
	bool was_heard;	   /* A message has come since the last round of probes. */

	/* Private data to send, and later that of a refusal. */
	uint8_t data[UINT8_MAX];
	uint8_t data_len;
	int err; /* Why the connection failed. */
	char cause[160];
};

/* Requests of one connection that wait for one call of ibv_post_send(). */
struct verbs_batch {
	struct verbs_conn *conn;
	size_t count;
	struct ibv_send_wr wrs[VERBS_BATCH + WEFT_IOV_MAX];
	struct ibv_sge sges[VERBS_BATCH + WEFT_IOV_MAX][WEFT_IOV_MAX];
	char *copies; /* Room for each request's inline data. */
};

struct verbs_hub {
	struct weft_ep *ep;
	struct verbs_domain *domain;
	const struct verbs_device *device;
	struct verbs_queue *queues;
	struct weft_list conns, failed, windows;
	struct weft_list spare_works;
	size_t spare_count;
	struct {
		uint64_t posts, requests, signalled, inlined, received, shared;
	} stats;

	struct ibv_comp_channel *channel;
	struct rdma_event_channel *events;
	struct weft_watch channel_watch, events_watch, device_watch;
	struct weft_timer probe;
	uint64_t sink; /* For results that nobody wants. */
	struct ibv_mr *sink_mr;
	struct verbs_conn *buckets[VERBS_BUCKETS]; /* By queue pair number. */
	struct verbs_batch batch;
};

struct weft_verbs_window {
	struct weft_list node, bound;
	struct verbs_hub *hub;
	struct ibv_mw *mw; /* NULL once its key was killed, until the next bind. */
	void *context;
	struct verbs_conn *conn; /* While it is open, or has requests. */
	struct verbs_region *region;
	uint32_t key;
	size_t requests;
	bool closed;
	bool open; /* As of the last request that was queued. */
};

/* What the extension adds to a send, as its weft_op's extra. */
struct verbs_extra {
	enum ibv_wr_opcode opcode;
	bool solicit;
	uint64_t key;
	struct weft_verbs_window *window;
	struct verbs_region *region;
	struct iovec range;
	uint64_t access;
	struct weft_verbs_descriptor *descriptor;
};

/* A connection request, from its arrival until a hub adopts it. */
struct verbs_request {
	struct rdma_cm_id *id;
	uint8_t inbound_reads, outbound_reads;
	bool gone;
};

/* A connection manager's event, copied so that its id may be destroyed or moved at once. */
struct verbs_event {
	struct rdma_cm_event cm;
	uint8_t data[UINT8_MAX];
};

static inline struct verbs_conn *verbs_conn_of(struct weft_portal *portal)
{
	return *weft_portal_state(portal);
}

static inline struct verbs_work *verbs_work_of(struct weft_list *node)
{
	return weft_container_of(node, struct verbs_work, node);
}

static inline struct verbs_work *verbs_work_with(uint64_t wr_id)
{
	return (struct verbs_work *)(uintptr_t)wr_id; /* NOLINT(performance-no-int-to-ptr) */
}

/* Return the length of a list of no bytes: siw needs an empty entry, which others may misread. */
static inline int verbs_empty_list(const struct verbs_hub *hub, struct ibv_sge *sges)
{
	*sges = (struct ibv_sge){ (uintptr_t)&hub->sink, 0, hub->sink_mr->lkey };
	return hub->device->is_iwarp;
}

/* There must be room for the longest operation, and after it for the marker. */
static inline bool verbs_is_full(const struct verbs_conn *conn)
{
	return conn->send_count + WEFT_IOV_MAX + 1 > conn->send_depth;
}

/* conn.c */
/* Return where the connection with that queue pair is in the hub's table, or belongs. */
struct verbs_conn **verbs_conn_place(struct verbs_hub *hub, uint32_t qp_num);
/* Have the hub end a connection. Only the first cause is kept. */
WEFT_PRINTF(3) void verbs_fail(struct verbs_conn *conn, int err, const char *format, ...);
/* Fail a connection if its port is down. */
void verbs_check_port(struct verbs_conn *conn);
/* Return a zeroed request that is last on @list, or NULL. */
struct verbs_work *verbs_work_new(struct verbs_hub *hub, struct weft_list *list);
void verbs_work_free(struct verbs_hub *hub, struct verbs_work *work);
void verbs_submit(struct verbs_hub *hub);
/* Tell whether the device will report on the last request, and so on all. */
bool verbs_awaits_entry(const struct verbs_conn *conn);
/* Post an empty write that completes no operation. Its entry comes after all others. */
void verbs_post_marker(struct verbs_conn *conn);
/* Have the hub look for silent hosts from now on, while it has open connections. */
void verbs_probe_later(struct verbs_hub *hub);

/* connect.c. After a connect or an accept, the caller ends a connection that has failed. */
extern const struct weft_setting verbs_timeout;
void verbs_connect(struct verbs_conn *conn, const union weft_addr *from, const union weft_addr *to,
		   const void *data, size_t len);
void verbs_adopt(void *impl, struct weft_portal *portal, void *connection);
void verbs_accept(struct verbs_conn *conn, const void *data, size_t len);
bool verbs_next_event(struct rdma_event_channel *channel, struct verbs_event *event);
void verbs_read_events(struct verbs_hub *hub);
/* A message has come before the event that says that the connection is made. */
void verbs_catch_up(struct verbs_conn *conn);

/* events.c */
void verbs_read_device_events(struct verbs_hub *hub);

/* complete.c */
void verbs_sent(struct verbs_work *work, enum ibv_wc_status status);
/* End the sends that the device has not reported. With @flushed it has reported all that failed. */
void verbs_cancel_sends(struct verbs_conn *conn, bool flushed);
void verbs_received(struct verbs_hub *hub, struct verbs_work *work, const struct ibv_wc *wc);
void verbs_cancel_receives(struct verbs_conn *conn);

/* queue.c */
struct verbs_queue *verbs_queue_reserve(struct verbs_hub *hub, uint32_t entries, bool solicited);
void verbs_queues_unreserve(struct verbs_conn *conn);
/* Handle some entries of each queue. Return whether there were any. */
bool verbs_poll(struct verbs_hub *hub);
/* Handle every entry that is there now. */
void verbs_poll_all(struct verbs_hub *hub);
int verbs_queues_arm(struct verbs_hub *hub);
void verbs_read_wakeups(struct verbs_hub *hub);
void verbs_queues_close(struct verbs_hub *hub);

/* transmit.c and receive.c */
int verbs_send(void *impl, const struct weft_op *op);
int verbs_recv(void *impl, const struct weft_op *op);
int verbs_rq_open(struct verbs_hub *hub, struct verbs_rq *rq, size_t depth, bool solicited);
int verbs_shared_open(struct verbs_hub *hub, struct weft_portal *portal);
void verbs_shared_close(struct verbs_hub *hub, struct verbs_rq *rq);

/* ending.c: end a connection that has failed, and all its operations; or all such connections. */
void verbs_end(struct verbs_conn *conn);
void verbs_end_failed(struct verbs_hub *hub);

/* cm.c and hub.c */
extern const struct weft_cm_ops verbs_cm_ops;
int verbs_passive_open(struct weft_ep *ep);
void verbs_import(const struct sockaddr *sa, union weft_addr *name);
int verbs_hub_open(struct weft_ep *ep);

/* window.c */
int verbs_window_open(struct verbs_hub *hub, struct weft_verbs_window **window, void *context);
void verbs_window_close(struct weft_verbs_window *window);
/* Check a bind or an invalidation, and fill in its request. Then say that it is queued, or over. */
int verbs_window_prepare(struct verbs_conn *conn, const struct verbs_extra *extra,
			 struct ibv_send_wr *wr);
void verbs_window_queued(struct verbs_conn *conn, const struct verbs_extra *extra);
void verbs_window_done(struct weft_verbs_window *window);
/* Report the window that a message has closed, if it has. */
void verbs_window_check(struct verbs_conn *conn, const struct ibv_wc *wc);
void verbs_windows_revoke(struct verbs_conn *conn);

/* extension.c */
const void *verbs_extension(void *impl, const char *name);

#endif
