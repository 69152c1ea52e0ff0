/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Unreliable datagrams: one may be lost or doubled, but what arrives is whole. Past the first, the
 * cases count on an idle path to lose none of the few for which receives are posted.
 */
#include <unistd.h>

#include <rdma/fi_atomic.h>

#include <weft/options.h>

#include "test/fabric/check.h"

#define DATAGRAMS .types = ON_DGRAM, .untagged = true

CHECK_CASE(datagrams_arrive_whole, DATAGRAMS)
{
	size_t most = rig->info->ep_attr->max_msg_size < KIB ? rig->info->ep_attr->max_msg_size :
							       KIB;
	char *buf = rig_alloc(rig, most);

	for (size_t len = 1; len <= most; len *= 4) {
		if (rig->rank) {
			size_t got;

			do { /* A shorter one is a repeat of an earlier round. */
				got = rig_recv(rig, buf, most, 0);
				require_pattern(buf, got, got);
			} while (got < len);
			require_equal(got, len);
		}
		for (tool_pattern_fill(buf, len, len); !rig->rank && !rig_has_news(rig, 1);) {
			struct op *op = rig_alloc(rig, sizeof(*op));

			require_ok(rig_tsendmsg(rig, buf, len, 0, op, 0));
			await(rig, op, 0);
			rig_idle(rig, 0.02);
		}
		rig_meet(rig);
	}
}

static struct op *expect(struct rig *rig, void *buf, size_t len)
{
	struct op *op = rig_alloc(rig, sizeof(*op));

	require_ok(rig_trecvmsg(rig, buf, len, 0, op, FI_COMPLETION));
	return op;
}

/* Send @len bytes to rank 1, where this returns the ended receive of @room bytes. Else NULL. */
static struct op *carry(struct rig *rig, size_t len, size_t room)
{
	char *buf = rig_pattern(rig, rig->rank ? room + 1 : len, rig->rank ? 0 : len);
	struct op *op = rig->rank ? expect(rig, buf, room) : NULL;

	if (op)
		buf[room] = '!';
	rig_meet(rig);
	if (!op) {
		rig_send(rig, buf, len, 0);
		return NULL;
	}
	rig_wait(rig, op);
	require_pattern(buf, len < room ? len : room, len);
	require_equal(buf[room], '!');
	return op;
}

CHECK_CASE(the_shortest_and_the_longest_arrive, DATAGRAMS)
{
	size_t most = rig->info->ep_attr->max_msg_size, sizes[] = { 0, 1, most - 1, most };

	for (size_t i = 0; i < COUNT(sizes); i++) {
		struct op *op = carry(rig, sizes[i], most);

		require(!op || (!op->result.err && op->result.len == sizes[i]));
		require(!op || (op->result.flags & FI_RECV));
	}
}

CHECK_CASE(one_byte_more_is_refused, DATAGRAMS, .weft_only = true)
{
	size_t most = rig->info->ep_attr->max_msg_size, injected = rig->info->tx_attr->inject_size;
	char *buf = rig_alloc(rig, most + 1);

	require_equal(fi_send(rig->ep, buf, most + 1, NULL, rig->peer, NULL), -FI_EMSGSIZE);
	require_equal(fi_inject(rig->ep, buf, injected + 1, rig->peer), -FI_EMSGSIZE);
	require_equal(fi_inject(rig->ep, buf, 1, 77), -FI_EINVAL);
	require_equal(fi_inject(rig->ep, buf, 1, FI_ADDR_UNSPEC), -FI_EINVAL);
	carry(rig, 8, 8);
}

CHECK_CASE(a_short_buffer_takes_one_datagram, DATAGRAMS)
{
	struct op *op = carry(rig, 100, 40);

	if (op) {
		require_equal(op->result.err, FI_ETRUNC);
		require_equal(op->result.len, 40);
		require_equal(op->result.olen, 60);
	}
	op = carry(rig, 30, 40);
	require(!op || (!op->result.err && op->result.len == 30));
}

CHECK_CASE(lists_of_different_shapes_meet, DATAGRAMS)
{
	size_t count = rig->rank ? rig->info->rx_attr->iov_limit : rig->info->tx_attr->iov_limit;
	struct iovec *iov = rig_alloc(rig, count * sizeof(*iov));
	const size_t len = 500, step = rig->rank ? 7 : 11;
	char *buf = rig_pattern(rig, len, rig->rank ? 0 : 1);
	struct op op = { 0 };

	count = count < len / step ? count : len / step;
	for (size_t i = 0; i < count; i++)
		iov[i] = (struct iovec){ buf + i * step, i + 1 < count ? step : len - i * step };
	if (rig->rank)
		post(rig, fi_recvv(rig->ep, iov, NULL, count, FI_ADDR_UNSPEC, &op));
	memset(iov, 0, rig->rank ? count * sizeof(*iov) : 0); /* The list was only borrowed. */
	rig_meet(rig);
	if (!rig->rank)
		post(rig, fi_sendv(rig->ep, iov, NULL, count, rig->peer, &op));
	await(rig, &op, 0);
	require_pattern(buf, len, 1);
}

/* The first and every third after it are cancelled. Each datagram says which it is by its length.
 */
CHECK_CASE(receives_fill_in_order_past_the_cancelled, DATAGRAMS, .weft_only = true)
{
	enum { POSTED = 90, ROOM = 100 };
	char *bufs = rig_alloc(rig, (size_t)POSTED * ROOM);
	struct op *ops = rig_alloc(rig, POSTED * sizeof(*ops));

	for (size_t i = 0; rig->rank && i < POSTED; i++)
		require_ok(rig_trecvmsg(rig, bufs + i * ROOM, ROOM, 0, &ops[i], 0));
	for (size_t i = 0; rig->rank && i < POSTED; i += 3) {
		require_ok(fi_cancel(&rig->ep->fid, &ops[i]));
		await(rig, &ops[i], FI_ECANCELED);
		require_ok(fi_cancel(&rig->ep->fid, &ops[i]));
	}
	rig_meet(rig);
	for (size_t i = 0; i < POSTED; i++) {
		if (i % 3 && rig->rank) {
			await(rig, &ops[i], 0);
			require_equal(ops[i].result.len, i);
			require_pattern(bufs + i * ROOM, i, i);
		} else if (i % 3) {
			tool_pattern_fill(bufs, i, i);
			post(rig, fi_inject(rig->ep, bufs, i, rig->peer));
		}
	}
}

/* In step with the sender, so that no socket's buffer overflows. Every seventh is too long. */
CHECK_CASE(a_small_queue_is_no_limit, .types = ON_DGRAM, .untagged = true, .caps = FI_SOURCE,
	   .cq_size = 4, .kit_only = true)
{
	const size_t count = 400;
	struct op *ops = rig_alloc(rig, count * sizeof(*ops));
	char *bytes = rig_alloc(rig, count), *source = memset(rig_alloc(rig, 2), 1, 2);

	for (size_t i = 0; i < count; i++) {
		if (rig->rank)
			require_ok(rig_trecvmsg(rig, &bytes[i], 1, 0, &ops[i], 0));
		rig_meet_quietly(rig);
		if (!rig->rank)
			rig_send(rig, source, 1 + (i % 7 == 6), 0);
		while (rig->rank && !bytes[i])
			fi_cq_read(rig->cq, NULL, 0);
	}
	for (size_t i = 0; rig->rank && i < count; i++) {
		await(rig, &ops[i], i % 7 == 6 ? FI_ETRUNC : 0);
		require_equal(ops[i].sequence, i + 1);
		require(ops[i].result.err || ops[i].source == rig->peer);
	}
}

CHECK_CASE(a_known_sender_is_named, DATAGRAMS, .caps = FI_SOURCE)
{
	struct op *op = carry(rig, 8, 8);

	require(!op || (!op->result.err && op->source == rig->peer));
	if (rig->rank)
		require_ok(fi_av_remove(rig->av, &rig->peer, 1, 0));
	op = carry(rig, 8, 8);
	require(!op || (!op->result.err && op->source == FI_ADDR_NOTAVAIL));
}

CHECK_CASE(a_datagram_to_nobody_disturbs_no_other, DATAGRAMS)
{
	struct fid_ep *gone = rig_new_endpoint(rig, rig->info, rig->cq);
	char name[ADDR_ROOM] = { 0 };
	fi_addr_t nobody;

	require_ok(fi_enable(gone));
	require_ok(fi_getname(&gone->fid, name, &(size_t){ sizeof(name) }));
	nobody = rig_insert_name(rig, rig->av, name);
	rig_meet(rig);
	require_closed(gone);
	for (int i = 0; i < 3; i++) {
		post(rig, fi_inject(rig->ep, "lost", 4, nobody));
		require(!carry(rig, 8, 8) == !rig->rank);
	}
}

/* Open an endpoint at @name, or at any if @addr is not yet set. Send to it until it has heard. */
static struct fid_ep *reach_new_endpoint(struct rig *rig, char *name, fi_addr_t *addr)
{
	struct fid_ep *ep = rig_new_endpoint(rig, rig->info, rig->cq);
	struct op *op = rig_alloc(rig, sizeof(*op));

	if (*addr != FI_ADDR_NOTAVAIL)
		require_ok(fi_setname(&ep->fid, name, rig->name_len));
	require_ok(fi_enable(ep));
	require_ok(fi_getname(&ep->fid, name, &(size_t){ ADDR_ROOM }));
	if (*addr == FI_ADDR_NOTAVAIL)
		*addr = rig_insert_name(rig, rig->av, name);
	require_ok(fi_recv(ep, rig_alloc(rig, 1), 1, NULL, FI_ADDR_UNSPEC, op));
	while (!op->done) {
		post(rig, fi_inject(rig->ep, "x", 1, *addr));
		rig_idle(rig, 0.05);
	}
	return ep;
}

CHECK_CASE(an_address_can_pass_to_another_endpoint, DATAGRAMS, .ranks = 1, .weft_only = true)
{
	fi_addr_t addr = FI_ADDR_NOTAVAIL;
	char name[ADDR_ROOM] = { 0 };

	for (int i = 0; i < 2; i++) {
		struct fid_ep *ep = reach_new_endpoint(rig, name, &addr);

		require_closed(ep);
	}
}

CHECK_CASE(an_endpoint_that_has_closed_is_reported, DATAGRAMS, .ranks = 1, .weft_only = true)
{
	char name[ADDR_ROOM] = { 0 }, told[ADDR_ROOM] = { 0 };
	struct fi_cq_err_entry entry = { .err_data = told, .err_data_size = sizeof(told) };
	fi_addr_t addr = FI_ADDR_NOTAVAIL;
	struct fid_ep *ep = reach_new_endpoint(rig, name, &addr);

	require_closed(ep);
	if (fi_setopt(&rig->ep->fid, FI_OPT_ENDPOINT, WEFT_OPT_REPORT_UNREACHABLE, &(bool){ true },
		      sizeof(bool)))
		check_skip("it lacks WEFT_OPT_REPORT_UNREACHABLE");
	while (fi_cq_read(rig->cq, &(struct fi_cq_tagged_entry){ 0 }, 1) != -FI_EAVAIL) {
		int ret = (int)fi_inject(rig->ep, "x", 1, addr);

		require(!ret || ret == -FI_EAGAIN);
		usleep(20000);
	}
	require_equal(fi_cq_readerr(rig->cq, &entry, 0), 1);
	require_equal(entry.err, FI_ECONNREFUSED);
	require(!memcmp(told, name, rig->name_len));
}

static void rest(struct rig *rig, int milliseconds)
{
	require_equal(rig_read(rig, rig->cq, milliseconds), -FI_EAGAIN);
}

CHECK_CASE(a_datagram_waits_for_a_receive_and_wakes_nobody, DATAGRAMS, .wait_obj = FI_WAIT_UNSPEC,
	   .weft_only = true)
{
	carry(rig, 8, 8);
	if (!rig->rank)
		rig_send(rig, "early", 5, 0);
	rig_meet_quietly(rig);
	if (rig->rank) {
		rig_require_rest(rig, rest);
		require_equal(rig_recv(rig, rig_alloc(rig, 8), 8, 0), 5);
	}
	rig_meet_quietly(rig);
}

CHECK_CASE(calls_that_are_not_offered_are_refused, DATAGRAMS, .weft_only = true)
{
	size_t count = 0, len = sizeof(count);
	struct fid_ep *ep = rig->ep, *other;
	struct fid_stx *shared;
	char buf[8] = "";

	require_equal(fi_tinject(ep, buf, 8, rig->peer, 0), -FI_EOPNOTSUPP);
	require_equal(fi_trecv(ep, buf, 8, NULL, rig->peer, 0, 0, NULL), -FI_EOPNOTSUPP);
	require(fi_write(ep, buf, 8, NULL, rig->peer, 0, 0, NULL) < 0);
	require(fi_read(ep, buf, 8, NULL, rig->peer, 0, 0, NULL) < 0);
	require(fi_inject_atomic(ep, buf, 1, rig->peer, 0, 0, FI_UINT8, FI_SUM) < 0);
	require_equal(fi_atomicvalid(ep, FI_UINT8, FI_SUM, &count), -FI_EOPNOTSUPP);
	require_equal(fi_query_atomic(rig->domain, FI_UINT8, FI_SUM, &(struct fi_atomic_attr){ 0 },
				      0),
		      -FI_EOPNOTSUPP);
	require_equal(fi_scalable_ep(rig->domain, rig->info, &other, NULL), -FI_ENOSYS);
	require_equal(fi_stx_context(rig->domain, NULL, &shared, NULL), -FI_ENOSYS);
	require_equal(fi_srx_context(rig->domain, NULL, &other, NULL), -FI_ENOSYS);
	require_equal(fi_connect(ep, rig->names[0], NULL, 0), -FI_ENOSYS);
	require_equal(fi_getopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &count, &len),
		      -FI_ENOPROTOOPT);
	carry(rig, 8, 8);
}

CHECK_CASE(flags_that_are_not_offered_are_refused, DATAGRAMS, .weft_only = true)
{
	const uint64_t flags[] = { FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE, FI_REMOTE_CQ_DATA,
				   FI_FENCE };
	char buf[8] = "";

	for (size_t i = 0; i < COUNT(flags); i++) {
		require_equal(rig_tsendmsg(rig, buf, 8, 0, NULL, flags[i]), -FI_EOPNOTSUPP);
		require_equal(fi_control(&rig->ep->fid, FI_SETOPSFLAG,
					 &(uint64_t){ FI_TRANSMIT | flags[i] }),
			      -FI_EBADFLAGS);
	}
	require_equal(rig_trecvmsg(rig, buf, 8, 0, NULL, FI_MULTI_RECV), -FI_EOPNOTSUPP);
	require_equal(fi_control(&rig->ep->fid, FI_SETOPSFLAG,
				 &(uint64_t){ FI_RECV | FI_MULTI_RECV }),
		      -FI_EBADFLAGS);
	require(rig_tsendmsg(rig, buf, 8, 0, &(struct op){ 0 }, FI_TRIGGER) < 0);
	carry(rig, 8, 8);
}

static void require_no_answer(struct rig *rig, struct fi_info *hints)
{
	require(!rig_getinfo(rig, hints));
	fi_freeinfo(hints);
}

CHECK_CASE(hints_for_more_than_is_offered_find_nothing, DATAGRAMS, .ranks = 1)
{
	struct fi_info *hints = rig_hints(rig);

	hints->caps |= FI_ATOMIC;
	require_no_answer(rig, hints);
	hints = rig_hints(rig);
	hints->ep_attr->max_msg_size = SIZE_MAX / 2;
	require_no_answer(rig, hints);
	hints = rig_hints(rig);
	hints->tx_attr->iov_limit = rig->info->tx_attr->iov_limit + 1;
	require_no_answer(rig, hints);
	hints = rig_hints(rig);
	hints->domain_attr->name = strdup("no such domain");
	require_no_answer(rig, hints);
}

static struct fid_cntr *counters[2];

static void count_both_ways(struct rig *rig)
{
	for (size_t i = 0; i < COUNT(counters); i++) {
		counters[i] = rig_keep(rig, rig_new_counter(rig, FI_WAIT_UNSPEC, NULL));
		require_ok(fi_ep_bind(rig->ep, &counters[i]->fid, i ? FI_RECV : FI_SEND));
	}
}

CHECK_CASE(counters_count_each_end, DATAGRAMS, .prepare = count_both_ways)
{
	struct op *op = rig->rank ? expect(rig, rig_alloc(rig, 8), 8) : NULL;

	rig_meet(rig);
	if (!op)
		post(rig, fi_inject(rig->ep, "counted", 8, rig->peer));
	require_ok(fi_cntr_wait(counters[rig->rank], 1, -1));
	carry(rig, 8, 8);
	carry(rig, 9, 8);
	require_equal(fi_cntr_read(counters[rig->rank]), rig->rank ? 2 : 3);
	require_equal(fi_cntr_readerr(counters[rig->rank]), rig->rank);
	require_equal(fi_cntr_read(counters[!rig->rank]), 0);
}

CHECK_CASE(a_registered_buffer_carries_a_datagram, DATAGRAMS)
{
	char *buf = rig_pattern(rig, 100, rig->rank ? 0 : 1);
	struct op op = { 0 };
	struct fid_mr *mr;

	require_ok(fi_mr_reg(rig->domain, buf, 100, FI_SEND | FI_RECV, 0, 1, 0, &mr, NULL));
	if (rig->rank)
		post(rig, fi_recv(rig->ep, buf, 100, fi_mr_desc(mr), FI_ADDR_UNSPEC, &op));
	rig_meet(rig);
	if (!rig->rank)
		post(rig, fi_send(rig->ep, buf, 100, fi_mr_desc(mr), rig->peer, &op));
	await(rig, &op, 0);
	require_pattern(buf, 100, 1);
	require_closed(mr);
}

static void hint_automatic(struct fi_info *hints)
{
	hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
}

/* The receive is posted while the provider's thread sleeps, and then no call is made. */
CHECK_CASE(automatic_progress_fills_a_receive, DATAGRAMS, .hint = hint_automatic, .weft_only = true)
{
	volatile char *buf = rig_alloc(rig, 1);
	struct op *op;

	usleep(10000);
	op = rig->rank ? expect(rig, (char *)buf, 1) : NULL;
	rig_meet_quietly(rig);
	if (!op) {
		rig_send(rig, "x", 1, 0);
		return;
	}
	while (racy(*buf != 'x'))
		usleep(1000);
	await(rig, op, 0);
}
