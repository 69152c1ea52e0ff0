/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A request is work that involves a peer: a control frame, a send, an RMA operation, the reply to
 * a peer's, or the receiving end of a rendezvous. A protocol puts struct request first in a struct
 * of its own, and gives it a kind, through which the wire calls the protocol back. A request
 * changes its kind as it moves from one step of its protocol to another.
 */
#ifndef WEFT_ENGINE_WIRE_REQUEST_H
#define WEFT_ENGINE_WIRE_REQUEST_H

#include "src/engine/wire/resend.h"
#include "src/engine/wire/user_copy.h"
#include "util/ep/complete.h"

/* A request's body is the room that it has for the start of a frame's payload. */
#define BODY_MAX (sizeof(struct rts) + WEFT_RKEY_MAX)
/* All requests come from one pool, so each protocol's struct must fit in this. */
#define REQUEST_SIZE 752

/* Each comment begins with the list, in struct requests, that holds a request in that state. */
enum request_state {
	REQUEST_QUEUED,	      /* queued: an operation that has not started */
	REQUEST_HOLDS_QUEUE,  /* queued, first: no later operation may start */
	REQUEST_SENDING,      /* frames: the link has yet to take all of its frame */
	REQUEST_STREAMING,    /* bulk: between two pieces of its data */
	REQUEST_DEFERRED,     /* deferred: it is to call the link, at the next service */
	REQUEST_COPYING,      /* waiting: for the link's copy */
	REQUEST_AWAITS_MATCH, /* waiting: for a CTS or a FIN */
	REQUEST_AWAITS_DATA,  /* waiting: for FRAME_DATA or FRAME_RESULT */
	REQUEST_AWAITS_ACK,   /* unacked */
	REQUEST_SETTLING, /* settling: the link may still need this process, or a replay its data */
	REQUEST_LENDING,  /* lending: a reply that only the receipt for its data ends */
};

/* Oldest first, as far as the lists can tell. */
#define ALL_LISTS(requests)                                                          \
	{                                                                            \
		&(requests).lending, &(requests).settling, &(requests).unacked,      \
			&(requests).waiting, &(requests).deferred, &(requests).bulk, \
			&(requests).frames, &(requests).queued                       \
	}

/* On whose behalf a request works. Those of ROLE_OPERATION are in a struct operation. */
enum request_role { ROLE_ENGINE, ROLE_RECEIVE, ROLE_OPERATION };

struct request;

/* A kind leaves out the functions of the states that it is never in. */
struct request_kind {
	enum request_role role;
	bool shows_len;		/* Its length counts for the channel's message_len. */
	bool ends_when_written; /* Its completion waits only until the link has settled it. */
	/* It is first in the queue. Make its next frames, and return whether others may follow. */
	bool (*advance)(struct request *request);
	/* It has been taken off the bulk list. Queue a frame with its next piece. */
	void (*next_piece)(struct request *request);
	/* The link has its whole frame. It is on no list: put it on one, or end it. */
	void (*written)(struct request *request);
	/* It has been taken off the deferred list. */
	void (*resume)(struct request *request);
	/* Its link's copy has ended. It is still on its list. */
	void (*copied)(struct request *request, int err);
	/* Optional: its channel has ended, with all copies and remote keys. Another may follow. */
	void (*lose_channel)(struct request *request);
	/* Its context closes. Let go of the application's buffers, or return false if it cannot. */
	bool (*detach)(struct request *request);
	/* It is an operation that fi_cancel() has named. Optional. See cancel.c. */
	void (*cancel)(struct request *request);
	/* It ends, and is about to be freed: report it, and release what it holds. Optional. */
	void (*complete)(struct request *request, const struct weft_error *error);
};

struct request {
	struct weft_list node;
	struct wire *wire;
	const struct request_kind *kind;
	enum request_state state;
	size_t len, offset;	/* The bytes to move, and how many of them are done. */
	uint64_t id, remote_id; /* What frames call it here, and what they call its counterpart. */
	const struct iovec *data; /* The data to send; in REQUEST_AWAITS_DATA, where data goes. */
	size_t data_count;
	struct iovec own_data;	    /* From malloc, or NULL. */
	struct weft_portal *portal; /* Not for ROLE_ENGINE. NULL once detached or reported. */
	uint64_t tag_or_key;	    /* Not for ROLE_ENGINE. */
	struct lender lender;	    /* Of its data, for a replay. */
	uint64_t settled_at;	    /* In REQUEST_SETTLING: the channel's count that ends it. */

	/* The frame on its way out: packed_len bytes of packed, then piece bytes of the data. */
	struct frame frame;
	size_t packed_len, piece;
	uint8_t packed[FRAME_HEAD_SIZE + BODY_MAX]; /* The frame's head, and then the body. */
	bool is_owed; /* A close waits until the frame has been written. */
	uint8_t seal; /* With FRAME_SEALED, this takes the place of the piece's last byte. */
};

/* A copy by the link, which weft_channel_copied() ends through the request's kind. */
struct request_copy {
	struct weft_copy copy;
	struct request *request;
};

/* A send or an RMA operation that the application has posted. Operations start in that order. */
struct operation {
	struct request request;
	uint64_t flags;
	uint64_t data_or_addr; /* A message's CQ data, or an RMA operation's first address. */
	void *context;
	size_t rx_index;
	bool orders_later_ops; /* Until it ends, only operations that also have this may start. */
	bool is_cancelled;
	bool is_held;	     /* An inject whose frame is to wait for those that follow it. */
	uint64_t give_up_at; /* If so: when it stops waiting for the peer's word. */
	size_t iov_count;
	struct iovec iov[WEFT_IOV_MAX]; /* The application's data, or the place for a result. */
};

static inline struct request *request_of(struct weft_list *node)
{
	return weft_container_of(node, struct request, node);
}

static inline struct operation *operation_of(struct request *request)
{
	return weft_container_of(request, struct operation, request);
}

static inline uint8_t *request_body(struct request *request)
{
	return request->packed + FRAME_HEAD_SIZE;
}

/* @request is fresh from the endpoint's pool. */
static inline void request_init(struct request *request, struct wire *wire,
				const struct request_kind *kind)
{
	request->wire = wire;
	request->kind = kind;
	request->offset = 0;
	request->piece = 0;
	request->id = 0;
	request->own_data.iov_base = NULL;
	request->lender = (struct lender){ 0 };
}

/* Return a request that is on no list, at the start of REQUEST_SIZE bytes; NULL without memory. */
static inline void *request_new(struct wire *wire, const struct request_kind *kind)
{
	struct request *request = weft_pool_get(&wire->ep->request_pool);

	if (request)
		request_init(request, wire, kind);
	return request;
}

/* Call this before a request's data may change or go: what a replay would need of it is copied. */
static inline void request_reclaim(struct request *request)
{
	if (weft_unlikely(request->lender.newest))
		kept_give_back(&request->wire->resend->kept, &request->lender, SIZE_MAX);
}

/* Give a request an id. False without memory. */
static inline bool request_take_id(struct request *request)
{
	return (request->id = weft_ids_add(&request->wire->ep->request_ids, request));
}

/* Find the request of this wire that has @id and is in @state, or return NULL. */
static inline struct request *request_find(struct wire *wire, uint64_t id, enum request_state state)
{
	struct request *request = weft_ids_find(&wire->ep->request_ids, id);

	return request && request->wire == wire && request->state == state ? request : NULL;
}

WEFT_COLD void request_log(const struct request *request, const char *end);

/* At FI_LOG_LEVEL=debug, say what state a request has come to, or with @end how it has ended. */
static inline void request_trace(const struct request *request, const char *end)
{
	if (weft_unlikely(request->wire->ep->traces))
		request_log(request, end);
}

/* Put a request that is on no list into @state, and on that state's list. */
static WEFT_INLINE void request_move(struct request *request, enum request_state state)
{
	struct requests *lists = &request->wire->requests;

	request->state = state;
	request_trace(request, NULL);
	/* A stream goes on first: its receiver can use one whole message, but not two halves. */
	weft_list_append(state == REQUEST_QUEUED      ? &lists->queued :
			 state == REQUEST_HOLDS_QUEUE ? lists->queued.next :
			 state == REQUEST_SENDING     ? &lists->frames :
			 state == REQUEST_STREAMING   ? (request->offset ? lists->bulk.next :
									   &lists->bulk) :
			 state == REQUEST_DEFERRED    ? &lists->deferred :
			 state == REQUEST_AWAITS_ACK  ? &lists->unacked :
			 state == REQUEST_SETTLING    ? &lists->settling :
			 state == REQUEST_LENDING     ? &lists->lending :
							&lists->waiting,
			 &request->node);
}

static WEFT_INLINE void request_release(struct request *request)
{
	struct wire_ep *ep = request->wire->ep;

	weft_ids_remove(&ep->request_ids, request->id);
	if (weft_unlikely(request->own_data.iov_base))
		free(request->own_data.iov_base);
	weft_pool_put(&ep->request_pool, request);
}

/* request_end() for a fast path, which may know the request's @kind and so call nothing. */
static WEFT_INLINE void request_end_as(struct request *request, const struct request_kind *kind,
				       const struct weft_error *error)
{
	request_trace(request, error ? "failed" : "done");
	request_reclaim(request);
	if (kind->complete)
		kind->complete(request, error);
	request_release(request);
}

/* request.c */
/* Free a request that is on no list, without completing it. */
void request_free(struct request *request);
/* Complete and free a request that is on no list. @error is NULL on success. */
void request_end(struct request *request, const struct weft_error *error);
/* The same with a positive error, which is logged. @why may be NULL. */
WEFT_COLD void request_fail(struct request *request, int err, const char *why);
/* Give a request @len bytes of its own as its data, and return them; NULL without memory. */
void *request_own_data(struct request *request, size_t len);
/* End the queued operations, or with @all every request. Return a bit for each role reported. */
unsigned int request_fail_all(struct wire *wire, const struct weft_error *error, bool all);
/* Detach the requests of a context that closes. Return false if any still needs its buffers. */
bool request_detach_all(struct wire *wire, const struct weft_portal *portal);

/* output.c */
extern const struct request_kind control_kind;
/* Queue a request's frame: @body_len bytes that are in its body already, and then its data. */
void output_frame(struct request *request, struct frame frame, size_t body_len);
/* Return room for a frame's whole payload: the body, or data of its own. NULL without memory. */
void *output_room(struct request *request, size_t len);
/* Queue a frame whose payload is in that room. */
void output_filled(struct request *request, struct frame frame);
/* Give the frame just queued a seal, unless the link is sure to take the frame whole. */
void output_seal(struct request *request);
/* Take a request's frame out of the queue, or return false if the link has some of it. */
bool output_withdraw(struct request *request);
/*
 * Have a frame that the link has begun end in zeros, and in a void seal if it has one. Without
 * memory, fail the wire and return false.
 */
bool output_void(struct request *request);

/* Tell whether the link takes a frame with @len bytes of the request's data whole or not at all. */
static inline bool output_goes_whole(const struct request *request, size_t len)
{
	const struct wire *wire = request->wire;

	return wire->send && request->data_count == 1 && len <= wire->link->frames->send_max;
}

/* Somebody counts on the bytes of the frame just written, so a close must wait for them. */
static inline void output_promise(struct wire *wire)
{
	wire->channel->expendable = wire->out.offset;
	if (wire->resend)
		wire->resend->promised = wire->resend->kept.end - wire->out.offset;
}

/* operation.c: what sends and RMA operations share. */
/* Tell whether there is credit for a payload of @len. If not, the peer is told what waits. */
bool operation_has_credit(const struct operation *op, size_t len);
/* Give the operation a copy of the application's data. False without memory. */
bool operation_keep_copy(struct operation *op);
/*
 * Hold an inject's frame or hand it to the link whole, with @body_len bytes of its body and then
 * its data. If the link cannot take that, dispose of the operation and return false. Data longer
 * than INJECT_SHORT needs one buffer, no body, and a link that takes such a frame whole.
 */
bool operation_inject(struct operation *op, uint32_t type_and_flags, size_t body_len);
/*
 * Write the queued frames, which are those of an inject that is too long to go whole. What the link
 * does not take now is copied, and is owed to the peer.
 */
void operation_inject_frames(struct wire *wire);
/* The link has the last frame. End the operation once that is settled, or if @acked answered. */
void operation_finish(struct operation *op, bool acked);
/* End the requests that the link has settled, and whose data no replay needs. */
void operation_end_settled(struct wire *wire);
/* End an operation that is on no list with the peer's error code, or 0. */
void operation_answered(struct request *request, uint64_t err);
frame_handler operation_on_ack;
void operation_write_entry(struct operation *op, const struct weft_error *error);
/* Write the operation's entry now. Its request goes on, and must not touch the buffers. */
void operation_report(struct operation *op, const struct weft_error *error);
/* These two serve as a kind's detach and complete. */
bool operation_detach(struct request *request);
void operation_complete(struct request *request, const struct weft_error *error);

/* cancel.c */
/* Cancel an operation of @portal that has @context. Return whether there was one. */
bool operation_cancel(struct wire *wire, const struct weft_portal *portal, const void *context);
/* The peer may have received a cancelled operation. Wait a little for its usual end. */
void operation_await_outcome(struct operation *op);

/* The list is left for the caller to fill. */
static WEFT_INLINE void operation_init(struct operation *op, const struct weft_op *posted)
{
	op->request.state = REQUEST_QUEUED;
	op->request.len = posted->len;
	op->request.data = op->iov;
	op->request.data_count = posted->iov_count;
	op->request.portal = posted->portal;
	op->flags = posted->flags;
	op->context = posted->context;
	op->rx_index = posted->rx_index;
	op->orders_later_ops = false;
	op->is_cancelled = false;
	op->is_held = false;
}

/* The first frame of an operation, with @len bytes of payload. */
static inline struct frame operation_frame(const struct operation *op, uint32_t type_and_flags,
					   size_t len)
{
	return (struct frame){ frame_control(type_and_flags | frame_flags_of(op->flags), len),
			       op->request.tag_or_key, op->data_or_addr };
}

/* Tell whether fences and earlier operations let this one start. */
static inline bool operation_is_in_order(const struct operation *op)
{
	const struct requests *requests = &op->request.wire->requests;

	return !(op->flags & FI_FENCE && requests->under_way) &&
	       (!requests->ordering || op->orders_later_ops);
}

static inline void operation_dequeue(struct operation *op)
{
	op->request.wire->requests.queued_count--;
	weft_list_unlink(&op->request.node);
}

/* Count an operation that is on no list as started, under its next kind. */
static WEFT_INLINE void operation_start(struct operation *op, const struct request_kind *kind)
{
	op->request.kind = kind;
	op->request.state = REQUEST_SENDING;
	op->request.wire->requests.under_way++;
	op->request.wire->requests.ordering += op->orders_later_ops;
}

#define OPERATION_ENTRY(op)                                                     \
	(&(struct weft_completion){                                             \
		.entry = { .op_context = (op)->context, .flags = (op)->flags }, \
		.source = FI_ADDR_NOTAVAIL })

/* What operation_complete() does, for a kind that has more to do. */
static WEFT_INLINE void operation_end(struct operation *op, const struct weft_error *error)
{
	struct wire *wire = op->request.wire;

	if (error || !op->request.portal ||
	    !weft_portal_try_complete(op->request.portal, OPERATION_ENTRY(op)))
		operation_write_entry(op, error);
	if (op->request.state == REQUEST_QUEUED)
		return;
	wire->requests.under_way--;
	wire->requests.ordering -= op->orders_later_ops;
	/* A queued operation may have been waiting for this one to end. */
	if (op->orders_later_ops || !weft_list_empty(&wire->requests.queued))
		wire_schedule(wire);
}

#endif
