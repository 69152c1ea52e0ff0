/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * RMA and atomics, at the target. Every range of an access is checked before a byte moves. A short
 * one is over within the call that brings it. A long one is kept on a list, so that closing a
 * region can cut it off.
 */
#include "src/engine/recv.h"
#include "util/mr/atomic.h"
#include "util/mr/mr.h"

struct job {
	struct peer *peer;
	struct station *station;
	struct request request;
	bool has_cq_data;
	uint64_t cq_data;
	size_t len, data_len; /* Of all its ranges, and of what comes with it. */
	uint64_t rights;
	int err; /* Why it is refused. The reach is then empty. */
	struct weft_mr_target reach;
};

struct access {
	struct weft_list node;
	struct transfer *reply; /* A read's. */
	size_t arrived;
	bool placing;  /* It has asked for a window. */
	void *exposed; /* The link's handle for that. */
	struct job job;
	struct iovec operands; /* An atomic waits for all of them. */
	uint8_t bytes[];
};

/* Copy the next @len bytes out of a payload, which the peer may still be able to write. */
static bool take(struct iovec *payload, void *to, size_t len)
{
	if (len > payload->iov_len)
		return false;
	weft_copy(to, payload->iov_base, len);
	*payload = (struct iovec){ (char *)payload->iov_base + len, payload->iov_len - len };
	return true;
}

static bool is_valid_atomic(const struct job *job)
{
	const struct request *request = &job->request;

	return request->kind <= ACCESS_COMPARE && job->len <= WEFT_ATOMIC_MAX &&
	       weft_atomic_is_valid(request->datatype, request->op,
				    (enum weft_atomic_form)(request->kind - ACCESS_ATOMIC)) &&
	       !(job->len & (weft_atomic_size(request->datatype) - 1));
}

/* Leave in @payload only the data. Return false if the request makes no sense. */
static bool parse(struct job *job, struct frame frame, struct iovec *payload,
		  struct fi_rma_iov *ranges)
{
	struct request *request = &job->request;

	job->has_cq_data = frame.control & FRAME_HAS_DATA;
	if (!take(payload, request, sizeof(*request)) || request->range_count > WEFT_RANGES_MAX ||
	    (job->has_cq_data && !take(payload, &job->cq_data, sizeof(job->cq_data))) ||
	    (request->range_count > 1 &&
	     !take(payload, ranges + 1, (request->range_count - 1U) * sizeof(*ranges))))
		return false;
	ranges[0] = (struct fi_rma_iov){ frame.word1, request->len, frame.word0 };
	job->len = 0;
	for (size_t i = 0; i < request->range_count; i++)
		if (__builtin_add_overflow(job->len, ranges[i].len, &job->len))
			return false;
	if (request->kind >= ACCESS_ATOMIC && !is_valid_atomic(job))
		return false;
	job->data_len = frame_kind(frame.control) == FRAME_NOTICE ?
				0 :
				access_data_len(request->kind, request->op, job->len);
	return payload->iov_len == (job->data_len <= ACCESS_SHORT ? job->data_len : 0);
}

static uint64_t kind_flag(const struct job *job)
{
	return job->request.kind >= ACCESS_ATOMIC ? FI_ATOMIC : FI_RMA;
}

static bool is_open(const struct weft_portal *portal)
{
	return portal->enabled && !portal->muted;
}

static void refuse(struct job *job, int err)
{
	job->err = err;
	job->reach.region_count = 0;
	job->reach.iov_count = 0;
	job->peer->engine->refusals++;
}

static void admit(struct job *job, const struct fi_rma_iov *ranges)
{
	const struct weft_portal *portal = job->station->portal;
	int ret;

	job->err = 0;
	job->rights = access_rights(job->request.kind, job->request.op);
	if ((kind_flag(job) | job->rights) & ~weft_portal_info(portal)->caps)
		ret = -FI_EACCES;
	else if (job->has_cq_data && !(is_open(portal) && portal->rx.cq))
		ret = -FI_ENOCQ;
	else
		ret = weft_mr_target_find(&portal->ep->domain->regions, ranges,
					  job->request.range_count, job->rights, &job->reach);
	if (weft_unlikely(ret))
		refuse(job, -ret);
}

/* Tell the application of an access that is done, as far as it has asked to know. */
static void announce(const struct job *job)
{
	uint64_t direction = job->rights & FI_REMOTE_READ ? FI_REMOTE_READ : FI_REMOTE_WRITE;
	struct weft_completion completion = {
		{ .flags = kind_flag(job) | direction, .len = job->len }, FI_ADDR_NOTAVAIL
	};
	struct weft_portal *portal = job->station->portal;

	weft_mr_target_count(&job->reach, job->rights);
	if (job->err || !is_open(portal))
		return;
	if (job->has_cq_data) {
		completion.entry.flags |= FI_REMOTE_CQ_DATA | FI_COMPLETION;
		completion.entry.data = job->cq_data;
		completion.source = recv_source(job->peer);
		weft_portal_complete_from(portal, &completion, &job->peer->addr);
	} else if (weft_portal_counter(portal, direction)) {
		weft_portal_complete(portal, &completion, NULL);
	}
}

static void fail_for_memory(struct peer *peer)
{
	peer_fail(peer, FI_ENOMEM, "no memory to serve its RMA or atomic operation");
}

struct transfer *target_reply_new(struct peer *peer, size_t load)
{
	struct transfer *reply;

	if (peer->reply_load + load > ACCESS_WINDOW) {
		peer_violates(peer, "it has more accesses under way than it may");
		return NULL;
	}
	reply = transfer_new(peer, STAGE_REPLY);
	if (!reply) {
		fail_for_memory(peer);
		return NULL;
	}
	reply->len = 0;
	reply->reply.load = load;
	reply->reply.access = NULL;
	peer->reply_load += load;
	peer_schedule(peer);
	return reply;
}

static struct transfer *reply_new(const struct job *job)
{
	struct transfer *reply =
		target_reply_new(job->peer, access_load(job->request.kind, job->len));

	if (reply) {
		reply->len = job->len;
		reply->remote_id = job->request.id;
	}
	return reply;
}

static struct access *access_new(const struct job *job, size_t operand_len)
{
	struct access *access = malloc(sizeof(*access) + operand_len);

	if (!access) {
		fail_for_memory(job->peer);
		return NULL;
	}
	*access = (struct access){ .job = *job, .operands = { access->bytes, operand_len } };
	weft_list_append(&job->peer->engine->accesses, &access->node);
	return access;
}

static void access_free(struct access *access)
{
	peer_conceal(access->job.peer, &access->exposed, false);
	weft_list_unlink(&access->node);
	free(access);
}

static void send_error(struct transfer *reply, const struct job *job)
{
	struct frame frame = { FRAME_RESULT, job->request.id, (uint64_t)job->err };

	if (!access_has_result(job->request.kind)) { /* It must not overtake those before it. */
		frame.control = FRAME_ACK;
		frame.word0 = job->peer->acks_due + 1;
		job->peer->acks_due = 0;
	}
	reply->stage = STAGE_REPLY;
	output_frame(reply, frame, NULL, 0);
}

static void stream(struct transfer *reply)
{
	reply->stage = STAGE_REPLYING;
	weft_list_append(&reply->peer->bulk, &reply->node);
}

static bool begin_long_read(struct transfer *reply, const struct job *job)
{
	struct access *access = access_new(job, 0);

	if (!access)
		return false;
	access->reply = reply;
	reply->reply.access = access;
	reply->data = access->job.reach.iov;
	reply->data_count = job->reach.iov_count;
	stream(reply);
	return true;
}

static void apply(const struct job *job, const uint8_t *data, void *results)
{
	const struct request *request = &job->request;

	weft_atomic_apply(request->datatype, request->op, job->reach.iov, job->reach.iov_count,
			  job->len, job->data_len ? data : NULL,
			  request->kind == ACCESS_COMPARE ? data + job->len : NULL, results);
}

/* The room is found first, so that nothing is changed whose old value cannot be returned. */
static bool send_result(struct transfer *reply, const struct job *job, const uint8_t *data)
{
	void *room = output_room(reply, job->len);

	if (!room)
		return false;
	if (job->request.kind == ACCESS_READ)
		weft_iov_gather(room, job->reach.iov, job->reach.iov_count, 0, job->len);
	else
		apply(job, data, room);
	if (job->len > ACCESS_SHORT)
		stream(reply);
	else
		output_filled(reply, (struct frame){ frame_control(FRAME_RESULT, job->len),
						     job->request.id, 0 });
	announce(job);
	return true;
}

static void acknowledge(const struct job *job)
{
	announce(job);
	job->peer->acks_due++;
	peer_schedule(job->peer);
}

/* Carry out and answer an access whose data is at hand. That of a write is in place already. */
static void finish(const struct job *job, const uint8_t *data)
{
	enum access_kind kind = job->request.kind;
	struct transfer *reply;

	if (!job->err && !access_has_result(kind)) {
		if (kind == ACCESS_ATOMIC)
			apply(job, data, NULL);
		acknowledge(job);
		return;
	}
	reply = reply_new(job);
	if (!reply)
		return;
	if (job->err) {
		send_error(reply, job);
	} else if (!(kind == ACCESS_READ && job->len > ACCESS_SHORT ?
			     begin_long_read(reply, job) :
			     send_result(reply, job, data))) {
		transfer_end(reply, &(struct weft_error){ .err = FI_ENOMEM });
		fail_for_memory(job->peer);
	}
}

/* Return the window's length, or an error if there is none. */
static int expose(struct access *access, void *window)
{
	struct peer *peer = access->job.peer;
	struct weft_exposure exposure = { .iov = access->job.reach.iov,
					  .iov_count = access->job.reach.iov_count,
					  .writable = access->job.request.kind == ACCESS_WRITE,
					  .rkey = window,
					  .rkey_max = WEFT_RKEY_MAX };
	int len = link_writes(peer->link) ? peer->link->memory->expose(peer->channel, &exposure) :
					    -1;

	access->placing = true;
	access->exposed = exposure.handle;
	return len;
}

static void open_window(const struct job *job)
{
	struct frame frame = { FRAME_WINDOW, 0, (uint64_t)job->err };
	struct peer *peer = job->peer;
	struct transfer *reply = NULL;
	int len = -1;

	if (job->request.kind >= ACCESS_ATOMIC || job->len <= ACCESS_SHORT)
		peer_violates(peer, "it asked for a window that it cannot use");
	else
		reply = reply_new(job);
	if (!reply)
		return;
	if (!job->err && (peer->inflow = access_new(job, 0)))
		len = expose(peer->inflow, output_room(reply, WEFT_RKEY_MAX));
	if (len >= 0)
		frame.control = frame_control(FRAME_WINDOW | FRAME_HAS_WINDOW, (size_t)len);
	output_filled(reply, frame);
}

void target_on_placed(struct peer *peer, bool copied)
{
	struct access *access = peer->inflow;

	if (!access || !access->placing || access->arrived ||
	    (!copied && access->job.request.kind != ACCESS_READ)) {
		peer_violates(peer, "it ended an access that has no window");
		return;
	}
	peer_conceal(peer, &access->exposed, false);
	if (copied) /* No result is left to send, so a read is answered as a write is. */
		access->job.request.kind = ACCESS_WRITE;
	finish(&access->job, NULL);
	target_drop_inflow(peer);
}

WEFT_FLATTEN void target_on_request(struct peer *peer, struct frame frame, const uint8_t *payload,
				    size_t len)
{
	struct iovec data = { (void *)payload, len };
	struct fi_rma_iov ranges[WEFT_RANGES_MAX];
	bool is_notice = frame_kind(frame.control) == FRAME_NOTICE;
	struct job job;

	job.peer = peer;
	job.station = peer->station;
	if ((peer->inflow && !is_notice) || !parse(&job, frame, &data, ranges)) {
		peer_violates(peer, "an RMA or atomic request is malformed");
		return;
	}
	if (job.has_cq_data) {
		peer->engine->takes_cq_data = true;
		flow_charge(peer, 0);
	}
	admit(&job, ranges);
	tally_access(peer->route->received, job.request.kind, job.len);
	if (is_notice && !job.err) {
		acknowledge(&job);
		return;
	}
	if (is_notice) { /* Its initiator waits for no result. */
		job.request.kind = ACCESS_WRITE;
	} else if (frame.control & FRAME_HAS_WINDOW) {
		open_window(&job);
		return;
	}
	if (job.data_len > ACCESS_SHORT) {
		peer->inflow =
			access_new(&job, job.request.kind == ACCESS_WRITE ? 0 : job.data_len);
		return;
	}
	if (job.request.kind == ACCESS_WRITE)
		iov_fill(job.reach.iov, job.reach.iov_count, data.iov_base, data.iov_len);
	finish(&job, data.iov_base);
}

void target_begin_piece(struct peer *peer, size_t len)
{
	struct access *access = peer->inflow;

	if (!access || !len || len > access->job.data_len - access->arrived) {
		peer_violates(peer, "it sent data that belongs to no access");
		return;
	}
	peer->sink.access = access;
	if (access->job.request.kind == ACCESS_WRITE)
		input_begin_sink(peer, access->job.reach.iov, access->job.reach.iov_count,
				 access->arrived);
	else
		input_begin_sink(peer, &access->operands, 1, access->arrived);
}

void target_drop_inflow(struct peer *peer)
{
	if (peer->inflow)
		access_free(peer->inflow);
	peer->inflow = NULL;
	peer->sink.access = NULL;
}

void target_end_piece(struct access *access, size_t len)
{
	access->arrived += len;
	if (access->arrived < access->job.data_len)
		return;
	finish(&access->job, access->bytes);
	target_drop_inflow(access->job.peer);
}

void target_next_piece(struct transfer *transfer)
{
	struct access *access = transfer->reply.access;
	struct iovec slice[WEFT_IOV_MAX];
	size_t count, len;

	if (access && access->job.err) {
		send_error(transfer, &access->job);
		return;
	}
	/* A frame takes no more buffers than a slice has. */
	len = weft_min(transfer->len - transfer->offset, transfer->peer->link->piece_max);
	count = weft_iov_slice(slice, transfer->data, transfer->data_count, transfer->offset, len);
	output_frame(transfer,
		     (struct frame){ frame_control(FRAME_DATA, weft_iov_len(slice, count)),
				     transfer->remote_id, transfer->offset },
		     NULL, 0);
}

void target_end_reply(struct transfer *transfer, bool delivered)
{
	struct access *access = transfer->reply.access;

	transfer->peer->reply_load -= transfer->reply.load;
	if (!access)
		return;
	if (delivered)
		announce(&access->job);
	access_free(access);
}

/* A frame that is made must be finished, so it gets a copy of its piece, at the same offset. */
static void detach_piece(struct transfer *reply, struct iovec *list)
{
	size_t count = reply->data_count;
	void *copy = transfer_own_data(reply, reply->piece);

	if (!copy) {
		fail_for_memory(reply->peer);
		return;
	}
	weft_iov_gather(copy, list, count, reply->offset, reply->piece);
	list[0] = (struct iovec){ NULL, reply->offset };
	list[1] = reply->copy;
	reply->data = list;
	reply->data_count = 2;
}

static bool reaches(const struct job *job, const struct weft_mr *region)
{
	for (size_t i = 0; i < job->reach.region_count; i++)
		if (!region || job->reach.regions[i] == region)
			return true;
	return false;
}

static void cut_off(struct access *access, int err)
{
	struct transfer *reply = access->reply;
	struct job *job = &access->job;

	peer_conceal(job->peer, &access->exposed, false);
	if (job->peer->sink.access == access)
		job->peer->sink.iov_count = 0;
	if (reply && reply->piece) {
		detach_piece(reply, job->reach.iov);
		if (reply->offset + reply->piece == reply->len) { /* All of it has been read. */
			weft_mr_target_count(&job->reach, job->rights);
			job->reach.region_count = 0;
			return;
		}
	}
	refuse(job, err);
}

void target_drop_portal(struct peer *peer, const struct weft_portal *portal)
{
	struct job *job = peer->inflow ? &peer->inflow->job : NULL;

	if (job && !job->err && job->has_cq_data && job->station->portal == portal)
		cut_off(peer->inflow, FI_ENOCQ);
}

void target_revoke(void *impl, const struct weft_mr *region)
{
	weft_list_for_each(node, &((struct engine *)impl)->accesses) {
		struct access *access = weft_container_of(node, struct access, node);

		if (reaches(&access->job, region))
			cut_off(access, FI_ENOKEY);
	}
	lease_revoke(impl, region);
}
