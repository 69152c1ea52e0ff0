/* SPDX-License-Identifier: BSD-2-Clause */
/* NetworkDirect's requests and their flags, and the faults that an earlier endpoint had in them. */
#include "test/rdma/msg.h"

#define LEN 5000
#define SILENT .bind_flags = FI_SELECTIVE_COMPLETION

/* Receive, send, write and read back, each with a list of @count buffers. */
static void move_lists(struct rig *rig, const struct window *window, size_t len, size_t count)
{
	struct request *requests[4];
	static const enum verb verbs[] = { RECV, SEND, WRITE, READ };
	char *flat = rig_pattern(rig, len, count);

	for (size_t i = 0; i < COUNT(verbs); i++) {
		requests[i] = request_new(rig, verbs[i], NULL, len, window->peer);
		requests[i]->local = count ? pieces_alloc(rig, len, 1, count) :
					     (struct pieces){ 0 };
		if (verbs[i] == SEND || verbs[i] == WRITE)
			pieces_fill(&requests[i]->local, flat);
		request_post(rig, requests[i]);
	}
	for (size_t i = 0; i < COUNT(verbs); i++) {
		request_await(rig, requests[i]);
		pieces_gather(&requests[i]->local, flat);
		require_pattern(flat, len, count);
	}
	require_equal(requests[0]->op.result.len, len);
	require(requests[1]->op.sequence < requests[2]->op.sequence &&
		requests[2]->op.sequence < requests[3]->op.sequence);
	rig_meet(rig);
}

VERBS_CASE(gather_lists_from_empty_to_the_limit)
{
	struct window window = window_open(rig, LEN, REMOTE_ACCESS);
	size_t limit = rig->info->tx_attr->iov_limit;

	move_lists(rig, &window, 0, 0);
	move_lists(rig, &window, 40, limit);
	move_lists(rig, &window, LEN, limit);
	for (enum verb verb = SEND; verb <= READ; verb++) {
		struct iovec iov[64];
		struct fi_rma_iov range = { window.peer.addr, 0, window.peer.key };
		struct fi_msg_rma rma = { NULL, NULL, 0, 0, &range, 1, op_new(rig), 0 };

		if (verb == WRITE || verb == READ) { /* An empty list need not exist. */
			require_ok((verb == READ ? fi_readmsg : fi_writemsg)(rig->ep, &rma, 0));
			await(rig, rma.context, 0);
		}
		for (size_t i = 0; i < COUNT(iov); i++)
			iov[i] = (struct iovec){ window.bytes, 1 };
		require_equal(fi_sendv(rig->ep, iov, NULL, limit + 1 + verb, 0, NULL), -FI_EINVAL);
		require_equal(fi_recvv(rig->ep, iov, NULL, COUNT(iov), 0, NULL), -FI_EINVAL);
	}
}

VERBS_CASE(a_refused_post_leaves_the_endpoint_usable)
{
	struct window window = window_open(rig, LEN, REMOTE_ACCESS);
	uint64_t addr = window.peer.addr, key = window.peer.key;
	char *buf = local_alloc(rig, LEN);
	void *desc = local_desc(buf), *fixed = fi_mr_desc(region_open(rig, buf, LEN, FI_SEND));
	const size_t wraps = ((size_t)1 << 32) + 1; /* In 32 bits this is one byte. */

	require_equal(fi_send(rig->ep, buf, wraps, desc, 0, NULL), -FI_EMSGSIZE);
	require_equal(fi_write(rig->ep, buf, wraps, desc, 0, addr, key, NULL), -FI_EMSGSIZE);
	require_equal(fi_read(rig->ep, buf, wraps, desc, 0, addr, key, NULL), -FI_EMSGSIZE);
	require_equal(fi_recv(rig->ep, buf, wraps, desc, 0, NULL), -FI_EINVAL);
	rig_watch_log();
	require_equal(fi_send(rig->ep, buf, LEN, NULL, 0, NULL), -FI_EINVAL);
	require_logged("has no descriptor");
	require_equal(fi_send(rig->ep, buf + 1, LEN, desc, 0, NULL), -FI_EINVAL);
	require_logged("not within its descriptor's region");
	require_equal(fi_recv(rig->ep, buf, LEN, fixed, 0, NULL), -FI_EINVAL);
	require_logged("neither FI_RECV nor FI_READ");
	require_equal(fi_read(rig->ep, buf, 1, desc, 0, addr, key | UINT64_C(1) << 32, NULL),
		      -FI_EINVAL);
	require_logged("32 bits");
	require_equal(rig_stat(rig, "verbs.requests"), 0);
	move_lists(rig, &window, LEN, 1);
}

/* It holds both queues from the moment that they are bound. */
VERBS_CASE(each_direction_reports_to_its_own_queue, .no_endpoint = true)
{
	struct fi_info *info = rig_begin_connection(rig);
	struct fid_cq *inbound = rig_add_cq(rig);
	struct request *receive, *send;

	require_ok(fi_endpoint(rig->domain, info, &rig->ep, NULL));
	require_ok(fi_ep_bind(rig->ep, &rig->eq->fid, 0));
	require_equal(fi_enable(rig->ep), -FI_ENOCQ);
	require_ok(fi_ep_bind(rig->ep, &inbound->fid, FI_RECV));
	require_ok(fi_ep_bind(rig->ep, &rig->cq->fid, FI_TRANSMIT));
	require_ok(fi_enable(rig->ep));
	require_equal(fi_close(&inbound->fid), -FI_EBUSY);
	require_equal(fi_close(&rig->cq->fid), -FI_EBUSY);
	receive = expect_word(rig);
	rig_end_connection(rig, rig->ep, info);
	request_run(rig, send = request_word(rig, SEND, 7, NOWHERE));
	request_await(rig, receive);
	require(send->op.cq == rig->cq && receive->op.cq == inbound);
}

VERBS_CASE(inline_data_needs_no_region_and_is_copied)
{
	size_t limit = limits_of(rig->ep).inline_size;
	struct window window = window_open(rig, limit + 1, REMOTE_ACCESS);
	char *known = local_pattern(rig, limit + 1, 1), *unknown = rig_pattern(rig, limit + 1, 1);
	struct request *receive = request_new(rig, RECV, local_alloc(rig, limit), limit, NOWHERE);
	struct request *send = request_new(rig, SEND, NULL, 0, window.peer);
	struct request *read = request_new(rig, READ, unknown, 1, window.peer);

	require(limit >= WORD && limit == rig->info->tx_attr->inject_size);
	request_post(rig, receive);
	/* The whole list decides, whichever of its buffers has a descriptor. */
	send->verb = WRITE;
	send->ranges[0].len = limit + 1;
	send->local = (struct pieces){ 2, { { unknown, 1 }, { known + 1, limit } } };
	require_equal(request_try(rig, send), -FI_EINVAL);
	send->local = (struct pieces){ 2, { { known, 1 }, { unknown + 1, limit } } };
	require_equal(request_try(rig, send), -FI_EINVAL);
	send->verb = SEND;
	send->local.iov[1].iov_len--;
	request_post(rig, send);
	memset(unknown, 0, limit);
	request_await(rig, send);
	request_await(rig, receive);
	require_pattern(words(&receive->local), limit, 1);
	read->flags = FI_INJECT;
	require_equal(request_try(rig, read), -FI_EINVAL);
	read->local = whole(known, 1);
	request_run(rig, read);
	require_equal(rig_stat(rig, "verbs.inlined"), 1);
	require_equal(fi_inject(rig->ep, known, limit + 1, 0), -FI_EMSGSIZE);
}

static void shorten_the_queue(struct rig *rig)
{
	rig->info->tx_attr->size = 16;
}

/* They go round the send queue several times, so slots must come free unseen. */
VERBS_CASE(silent_requests_take_one_post_and_few_signals, SILENT, .adjust = shorten_the_queue)
{
	enum { WRITES = 320 };
	struct window window = window_open(rig, WORD, REMOTE_ACCESS);
	struct request *last = request_word(rig, READ, 0, window.peer), *bad;

	for (uint64_t i = 1; i <= WRITES; i++)
		post(rig,
		     fi_write(rig->ep, &i, WORD, NULL, 0, window.peer.addr, window.peer.key, NULL));
	require_equal(rig_stat(rig, "verbs.posts"), WRITES);
	require(rig_stat(rig, "verbs.signalled") <= WRITES / 16);
	last->flags = FI_COMPLETION;
	request_run(rig, last);
	require_equal(*words(&last->local), WRITES);
	require_equal(rig->completions, 1);
	rig_meet(rig);
	if (rig->rank)
		return;
	bad = request_word(rig, READ, 0, beyond(window.peer, WORD));
	require(rig_wait(rig, &request_post(rig, bad)->op) > 0);
}

/* Without the fence, the write would take the buffer before the read has filled it. */
VERBS_CASE(a_fence_waits_for_reads)
{
	const size_t len = 256 * KIB;
	struct window window = window_over(rig, rig_pattern(rig, len, 1), len, FI_REMOTE_READ);
	struct window copy = window_open(rig, LEN, FI_REMOTE_WRITE);
	char *buf = local_alloc(rig, len);
	struct request *read = request_new(rig, READ, buf, len, window.peer);
	struct request *write = request_new(rig, WRITE, buf + len - LEN, LEN, copy.peer);

	read->flags = FI_MORE;
	write->flags = FI_FENCE;
	request_post(rig, read);
	request_run(rig, write);
	require(read->op.done);
	rig_meet(rig);
	eventually(rig, !memcmp(copy.bytes, window.bytes + len - LEN, LEN));
}

static void wake_only_if_solicited(struct rig *rig)
{
	if (!limits_of(rig->ep).has_solicited_wakeups) {
		require_equal(extension(rig->ep)->wake_only_if_solicited(rig->ep), -FI_EOPNOTSUPP);
		check_skip("the device has no solicited wake-ups");
	}
	require_ok(extension(rig->ep)->wake_only_if_solicited(rig->ep));
}

static void fall_asleep(struct rig *rig)
{
	while (rig_sleep_on(rig, &rig->cq->fid, FI_WAIT_FD, 0))
		rig_poll(rig);
	rig_meet_quietly(rig);
}

VERBS_CASE(only_solicited_messages_and_errors_wake, .wait_obj = FI_WAIT_FD,
	   .prepare = wake_only_if_solicited)
{
	struct request *plain, *solicited, *small;

	require_equal(extension(rig->ep)->wake_only_if_solicited(rig->ep), -FI_EOPBADSTATE);
	if (!rig->rank) {
		rig_meet_quietly(rig);
		require_ok(send_extras(rig, 0, 0));
		rig_meet_quietly(rig);
		rig_meet_quietly(rig);
		require_ok(send_extras(rig, WEFT_VERBS_SOLICIT, 0));
		rig_meet_quietly(rig);
		send_extras(rig, 0, 0);
		return;
	}
	plain = expect_word(rig);
	solicited = expect_word(rig);
	small = request_post(rig, request_new(rig, RECV, local_alloc(rig, 1), 1, NOWHERE));
	fall_asleep(rig);
	rig_meet_quietly(rig);
	require_equal(rig_poll_descriptors(&rig->cq->fid, FI_WAIT_FD, 100), 0);
	rig_meet_quietly(rig);
	require_equal(rig_poll_descriptors(&rig->cq->fid, FI_WAIT_FD, -1), 1);
	request_await(rig, plain);
	request_await(rig, solicited);
	fall_asleep(rig);
	await(rig, &small->op, FI_ETRUNC);
}

VERBS_CASE(a_batch_takes_one_post)
{
	enum { BATCH = 10, LONG_BATCH = 100 };
	struct window window = window_open(rig, LONG_BATCH * WORD, REMOTE_ACCESS);
	struct weft_verbs_ops *verbs = extension(rig->ep);
	static const size_t counts[] = { BATCH, BATCH, LONG_BATCH, 1 };

	for (size_t round = 0; round < COUNT(counts); round++) {
		uint64_t posts = rig_stat(rig, "verbs.posts"), word;
		struct request *write = NULL;

		require(round % 3 == 0 || !verbs->start_batch(rig->ep));
		for (size_t i = 0; i < counts[round]; i++) { /* Each is held with a copy of word. */
			word = round + i;
			write = request_new(rig, WRITE, &word, WORD, beyond(window.peer, i * WORD));
			write->flags = round == 3 || (!round && i + 1 < BATCH) ? FI_MORE : 0;
			request_post(rig, write);
		}
		require(round % 3 == 0 || !verbs->submit_batch(rig->ep));
		if (counts[round] == BATCH)
			require_equal(rig_stat(rig, "verbs.posts"), posts + 1);
		request_await(rig, write); /* Progress sends what is still held. */
		rig_meet(rig);
		for (size_t i = 0; i < counts[round]; i++)
			eventually(rig, ((uint64_t *)window.bytes)[i] == round + i);
		rig_meet(rig);
	}
}

/* The silent write has succeeded, though the device has not said so. The held send never goes. */
VERBS_CASE(flush_cancels_this_endpoints_requests_alone)
{
	struct window window = window_open(rig, WORD, REMOTE_ACCESS);
	struct fid_ep *other = rig_join(rig, rig->cq, NULL, &rig->peer);
	struct op *kept = op_new(rig), *sent = op_new(rig), *ops[4];
	struct fi_msg held = { .context = ops[3] = op_new(rig) };

	require_ok(fi_recv(other, NULL, 0, NULL, 0, kept));
	require_ok(fi_inject_write(rig->ep, "x", 1, 0, window.peer.addr, window.peer.key));
	eventually(rig, window.bytes[0]);
	settle(rig);
	if (!rig->rank) {
		for (size_t i = 0; i < 2; i++)
			require_ok(fi_recv(rig->ep, NULL, 0, NULL, 0, ops[i] = op_new(rig)));
		/* The peer has no receive for it. */
		require_ok(fi_sendmsg(rig->ep, &(struct fi_msg){ .context = ops[2] = op_new(rig) },
				      is_iwarp(rig) ? FI_MORE : 0));
		require_ok(fi_sendmsg(rig->ep, &held, FI_MORE));
		require_ok(extension(rig->ep)->flush(rig->ep));
		for (size_t i = 0; i < COUNT(ops); i++) {
			await(rig, ops[i], FI_ECANCELED);
			require_cause(ops[i], "flushed");
		}
		require(ops[0]->sequence < ops[1]->sequence && ops[2]->sequence < ops[3]->sequence);
		require_equal(fi_inject(rig->ep, NULL, 0, 0), -FI_ENOTCONN);
	}
	rig_expect(rig, FI_SHUTDOWN, &rig->ep->fid);
	require(!kept->done);
	rig_meet(rig);
	require_ok(fi_send(other, NULL, 0, NULL, 0, sent));
	await(rig, sent, 0);
	await(rig, kept, 0);
}

static void connect_with_limits(struct rig *rig, size_t inbound, size_t outbound)
{
	struct fi_info *info = rig_begin_connection(rig);

	rig_open_endpoint(rig, info);
	require_ok(extension(rig->ep)->set_read_limits(rig->ep, inbound, outbound));
	rig_end_connection(rig, rig_keep(rig, rig->ep), info);
	require_equal(extension(rig->ep)->set_read_limits(rig->ep, 1, 1), -FI_EOPBADSTATE);
}

VERBS_CASE(read_limits_are_lowered_to_what_both_allow, .no_endpoint = true)
{
	struct weft_verbs_limits limits;
	struct request *reads[20];
	size_t callers;
	struct window window;

	connect_with_limits(rig, rig->rank ? 2 : 5, rig->rank ? SIZE_MAX : 3);
	limits = limits_of(rig->ep);
	require_equal(trade(rig, limits.inbound_reads), limits.outbound_reads);
	require_equal(rig->rank ? limits.outbound_reads : limits.inbound_reads, 5);
	callers = rig->rank ? limits.inbound_reads : limits.outbound_reads;
	require(callers == 2 || (is_iwarp(rig) && callers == 3)); /* siw grants the caller's. */
	window = window_over(rig, rig_pattern(rig, LEN, 1), LEN, FI_REMOTE_READ);
	for (size_t i = 0; i < COUNT(reads); i++) /* Those past the limit wait their turn. */
		reads[i] = request_post(rig, request_new(rig, READ, local_alloc(rig, LEN), LEN,
							 window.peer));
	for (size_t i = 0; i < COUNT(reads); i++) {
		request_await(rig, reads[i]);
		require_pattern(words(&reads[i]->local), LEN, 1);
	}
	rig_meet(rig);
	connect_with_limits(rig, 4, rig->rank ? 4 : 0);
	require_equal(limits_of(rig->ep).outbound_reads, rig->rank ? 4 : 0);
	if (rig->rank)
		request_run(rig, reads[0]);
	else
		require_equal(request_try(rig, reads[0]), -FI_EOPNOTSUPP);
	rig_meet(rig);
	rig->ep = NULL;
}

VERBS_CASE(a_repeated_registration_is_cached_unless_it_has_a_key)
{
	char *buf = rig_alloc(rig, MIB);
	uint64_t before = rig_stat(rig, "verbs.registrations");

	for (int i = 0; i < 3; i++)
		region_close(rig, region_open(rig, buf, MIB, FI_SEND | FI_RECV));
	if (rig_stat(rig, "verbs.registrations") == before + 3)
		check_skip("the registration cache is off here");
	require_equal(rig_stat(rig, "verbs.registrations"), before + 1);
	for (int i = 0; i < 3; i++)
		region_close(rig, region_open(rig, buf, MIB, FI_REMOTE_READ));
	require_equal(rig_stat(rig, "verbs.registrations"), before + 4);
}

/* siw reports the write first. */
VERBS_CASE(a_read_is_not_done_because_a_later_write_is)
{
	const size_t len = 8 * MIB;
	struct window window = window_open(rig, len + WORD, REMOTE_ACCESS);
	char *buf = local_alloc(rig, len);
	struct request *read = request_new(rig, READ, buf, len, window.peer);
	struct request *write = request_word(rig, WRITE, 1, beyond(window.peer, len));

	memset(window.bytes, 1, len);
	rig_meet(rig);
	if (rig->rank)
		return;
	read->flags = FI_MORE;
	request_post(rig, read);
	request_post(rig, write);
	request_await(rig, read);
	require(buf[len - 1] && all_bytes_are(buf, len, 1));
	request_await(rig, write);
	require(read->op.sequence < write->op.sequence);
}
