/* SPDX-License-Identifier: BSD-2-Clause */
/* Shared contexts. Each rank has a few endpoints on one, each joined to its like on the other. */
#include "test/fabric/check.h"

#define ENDS 3
#define SHARED_RX .no_endpoint = true, .hint = hint_shared_rx

struct group {
	struct fid_ep *srx, *eps[ENDS];
	struct fid_cq *cqs[ENDS];
	fi_addr_t peers[ENDS];
};

static void hint_shared_rx(struct fi_info *hints)
{
	hints->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
}

static void hint_shared_tx(struct fi_info *hints)
{
	hints->ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT;
}

static void join_all(struct rig *rig, struct group *group, struct fid *context)
{
	for (size_t i = 0; i < ENDS; i++) {
		group->cqs[i] = rig_add_cq(rig);
		group->eps[i] = rig_join(rig, group->cqs[i], context, &group->peers[i]);
	}
}

static struct group share_receives(struct rig *rig, struct fid_cq *own_cq)
{
	struct group group;

	require_offered(fi_srx_context(rig->domain, rig->info->rx_attr, &group.srx, NULL));
	rig_keep(rig, group.srx);
	if (own_cq)
		require_ok(fi_ep_bind(group.srx, &own_cq->fid, FI_RECV));
	join_all(rig, &group, &group.srx->fid);
	return group;
}

/* The payload's pattern is that of the tag, even where the message has none. */
static struct op *send_from(struct rig *rig, const struct group *group, size_t end, size_t len,
			    uint64_t tag)
{
	struct op *op = rig_alloc(rig, sizeof(*op));
	void *buf = rig_pattern(rig, len, tag);

	post(rig, rig->check->untagged ?
			  fi_send(group->eps[end], buf, len, rig_desc(rig, buf, len, FI_SEND),
				  group->peers[end], op) :
			  fi_tsend(group->eps[end], buf, len, NULL, group->peers[end], tag, op));
	return op;
}

static ssize_t receive_on(struct fid_ep *ep, void *buf, size_t len, uint64_t tag, struct op *op,
			  uint64_t flags)
{
	struct iovec iov = { buf, len };
	struct fi_msg_tagged msg = { &iov, NULL, !!buf, FI_ADDR_UNSPEC, tag, 0, op, 0 };

	*op = (struct op){ 0 };
	return fi_trecvmsg(ep, &msg, flags);
}

CHECK_CASE(receives_serve_any_endpoint_in_turn, SHARED_RX, .untagged = true)
{
	struct group group = share_receives(rig, NULL);
	struct op ops[COUNT(protocol_sizes)] = { 0 };
	char *bufs[COUNT(ops)] = { 0 };

	for (size_t i = 0; rig->rank && i < COUNT(ops); i++) {
		size_t len = protocol_sizes[i];

		bufs[i] = rig_alloc(rig, len);
		post(rig, fi_recv(group.srx, bufs[i], len, rig_desc(rig, bufs[i], len, FI_RECV),
				  FI_ADDR_UNSPEC, &ops[i]));
	}
	for (size_t i = 0; i < COUNT(ops); i++) {
		size_t len = rig_fit(rig, protocol_sizes[i]);

		rig_meet(rig);
		if (!rig->rank) {
			await(rig, send_from(rig, &group, i % ENDS, len, i), 0);
			continue;
		}
		await(rig, &ops[i], 0);
		require(ops[i].cq == group.cqs[i % ENDS]);
		require_pattern(bufs[i], len, i);
	}
}

CHECK_CASE(tags_match_across_endpoints, SHARED_RX)
{
	struct group group = share_receives(rig, NULL);
	struct op *ops[COUNT(protocol_sizes)];
	char *bufs[COUNT(ops)] = { 0 };

	for (size_t i = 0; i < COUNT(ops); i++)
		ops[i] = rig->rank ? rig_alloc(rig, sizeof(struct op)) :
				     send_from(rig, &group, i % ENDS, protocol_sizes[i], i);
	rig_idle(rig, 0.02); /* So that they come unexpected. */
	for (size_t i = COUNT(ops); rig->rank && i--;) {
		bufs[i] = rig_alloc(rig, protocol_sizes[i]);
		post(rig, receive_on(group.srx, bufs[i], protocol_sizes[i], i, ops[i], 0));
	}
	for (size_t i = 0; i < COUNT(ops); i++) {
		await(rig, ops[i], 0);
		require(ops[i]->cq == group.cqs[i % ENDS]);
		if (rig->rank)
			require_pattern(bufs[i], protocol_sizes[i], i);
	}
}

/* What belongs to no endpoint goes to the context's own CQ, or else to the first endpoint's. */
static void peek_claim_and_cancel(struct rig *rig, struct fid_cq *own_cq)
{
	struct group group = share_receives(rig, own_cq);
	struct fid_cq *fallback = own_cq ? own_cq : group.cqs[0];
	char *buf = rig_alloc(rig, MIB);
	struct op op;

	if (!rig->rank) {
		await(rig, send_from(rig, &group, 2, MIB, 1), 0);
		return;
	}
	require_ok(receive_on(group.srx, NULL, 0, 2, &op, FI_PEEK));
	await(rig, &op, FI_ENOMSG);
	require(op.cq == fallback);
	require_ok(receive_on(group.srx, NULL, 0, 2, &op, 0));
	require_ok(fi_cancel(&group.srx->fid, &op));
	await(rig, &op, FI_ECANCELED);
	require(op.cq == fallback);
	do
		require_ok(receive_on(group.srx, NULL, 0, 1, &op, FI_PEEK | FI_CLAIM));
	while (rig_wait(rig, &op) == FI_ENOMSG);
	require(op.result.len == MIB && op.cq == group.cqs[2]);
	require_ok(receive_on(group.srx, buf, MIB, 1, &op, FI_CLAIM));
	await(rig, &op, 0);
	require(op.cq == group.cqs[2]);
	require_pattern(buf, MIB, 1);
}

CHECK_CASE(misses_go_to_the_first_endpoint, SHARED_RX, .weft_only = true)
{
	peek_claim_and_cancel(rig, NULL);
}

CHECK_CASE(misses_go_to_the_contexts_own_cq, SHARED_RX, .weft_only = true)
{
	peek_claim_and_cancel(rig, rig->cq);
}

CHECK_CASE(a_directed_receive_waits_for_its_sender, SHARED_RX, .caps = FI_DIRECTED_RECV | FI_SOURCE)
{
	struct group group = share_receives(rig, NULL);
	struct op ops[ENDS] = { 0 };
	char bufs[ENDS][8];

	for (size_t i = ENDS; rig->rank && i--;)
		post(rig,
		     fi_trecv(group.srx, bufs[i], 8, NULL, group.peers[i], 0, UINT64_MAX, &ops[i]));
	for (size_t i = 0; i < ENDS; i++) {
		rig_meet(rig);
		await(rig, rig->rank ? &ops[i] : send_from(rig, &group, i, 8, i), 0);
		require(!rig->rank || (ops[i].result.tag == i && ops[i].source == group.peers[i]));
	}
}

/* The first endpoint learns that the sender has gone before the second has read its message. */
CHECK_CASE(a_directed_receive_gets_a_last_message_at_any_endpoint, SHARED_RX,
	   .caps = FI_DIRECTED_RECV, .weft_only = true)
{
	struct group group = share_receives(rig, NULL);
	struct op op;
	char buf[8];

	for (size_t i = 0; i < 2; i++) {
		op = (struct op){ 0 };
		post(rig, rig->rank ?
				  receive_on(group.srx, NULL, 0, 0, &op, 0) :
				  fi_tsend(group.eps[0], NULL, 0, NULL, group.peers[i], 0, &op));
		await(rig, &op, 0);
	}
	op = (struct op){ 0 };
	if (rig->rank)
		post(rig, fi_trecv(group.srx, buf, sizeof(buf), NULL, group.peers[0], 1, 0, &op));
	rig_meet(rig);
	rig_meet_quietly(rig);
	if (!rig->rank) {
		group.peers[0] = group.peers[1];
		await(rig, send_from(rig, &group, 0, sizeof(buf), 1), 0);
		rig_drop(rig, group.eps[0]);
	}
	while (rig->rank && rig_needs_acks(rig) && !rig_has_news(rig, 0))
		rig_read(rig, group.cqs[1], 0);
	rig_meet_quietly(rig);
	if (!rig->rank)
		return;
	for (double end = tool_now() + 0.05; tool_now() < end;)
		rig_read(rig, group.cqs[0], 0);
	await(rig, &op, 0);
	require_pattern(buf, sizeof(buf), 1);
}

static size_t pieces, releases;

static bool count_pieces(struct rig *rig, const struct fi_cq_err_entry *entry, fi_addr_t source)
{
	require(!entry->err && !releases);
	if (entry->len)
		require_pattern(entry->buf, entry->len, pieces++);
	releases += !!(entry->flags & FI_MULTI_RECV);
	return true;
}

CHECK_CASE(endpoints_fill_one_multi_receive_buffer, SHARED_RX, .caps = FI_MULTI_RECV,
	   .untagged = true)
{
	const size_t count = 2 * ENDS, len = 100 * KIB;
	struct group group = share_receives(rig, NULL);
	struct iovec iov = { rig_alloc(rig, count * len), count * len };
	struct fi_msg msg = { &iov, NULL, 1, FI_ADDR_UNSPEC, rig_alloc(rig, sizeof(struct op)), 0 };

	if (rig->rank) {
		rig->intercept = count_pieces;
		post(rig, fi_recvmsg(group.srx, &msg, FI_MULTI_RECV));
	}
	for (size_t i = 0; i < count; i++) {
		rig_meet(rig);
		if (!rig->rank)
			await(rig, send_from(rig, &group, i % ENDS, len, i), 0);
		while (rig->rank && (pieces <= i || (pieces == count && !releases)))
			rig_poll(rig);
	}
}

/* The endpoint that goes has a message stored, whose entry would have nowhere to go. */
CHECK_CASE(receives_outlast_one_endpoint, SHARED_RX, .weft_only = true)
{
	struct group group = share_receives(rig, NULL);
	char *buf = rig_alloc(rig, MIB);
	struct op op, peek;

	if (!rig->rank) {
		await(rig, send_from(rig, &group, 0, 100, 2), 0);
		rig_meet(rig);
		await(rig, send_from(rig, &group, 1, MIB, 1), 0);
		return;
	}
	require_ok(receive_on(group.srx, buf, MIB, 1, &op, 0));
	do
		require_ok(receive_on(group.srx, NULL, 0, 2, &peek, FI_PEEK));
	while (rig_wait(rig, &peek));
	rig_drop(rig, group.eps[0]);
	rig_meet(rig);
	await(rig, &op, 0);
	require_pattern(buf, MIB, 1);
	require_ok(receive_on(group.srx, NULL, 0, 2, &peek, FI_PEEK));
	await(rig, &peek, FI_ENOMSG);
	require_equal(fi_close(&group.srx->fid), -FI_EBUSY);
	require(fi_trecv(group.eps[1], NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, NULL) < 0);
}

CHECK_CASE(sends_complete_on_their_own_endpoint, .no_endpoint = true, .untagged = true,
	   .sends_early = true, .hint = hint_shared_tx)
{
	struct group group = { 0 };
	struct fid_stx *stx;

	require_offered(fi_stx_context(rig->domain, rig->info->tx_attr, &stx, NULL));
	join_all(rig, &group, rig_keep(rig, stx));
	for (size_t i = 0; i < COUNT(protocol_sizes); i++) {
		size_t len = protocol_sizes[i], end = i % ENDS;
		struct op receive = { 0 }, *send;
		char *buf = rig_alloc(rig, len);

		post(rig, fi_recv(group.eps[end], buf, len, rig_desc(rig, buf, len, FI_RECV),
				  FI_ADDR_UNSPEC, &receive));
		send = send_from(rig, &group, end, len, i);
		await(rig, send, 0);
		await(rig, &receive, 0);
		require(send->cq == group.cqs[end] && receive.cq == group.cqs[end]);
		require_pattern(buf, len, i);
	}
}
