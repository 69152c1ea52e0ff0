/* SPDX-License-Identifier: BSD-2-Clause */
/* Sending, receiving, and taking completions into their operations. */
#include <sched.h>

#include "test/fabric/check.h"

#define WARM_UP_TAG 0x7fff0000

const size_t protocol_sizes[8] = { 8, 100, 1500, 5000, 40 * KIB, 200 * KIB, MIB + 1, 9 * MIB + 3 };

static struct op *record(struct rig *rig, struct fid_cq *cq, void *context)
{
	struct op *op = context;

	if (!op)
		check_fail(__FILE__, __LINE__, "a completion came that nothing was owed");
	if (op->done)
		check_fail(__FILE__, __LINE__, "an operation completed twice");
	op->done = true;
	op->cq = cq;
	op->sequence = ++rig->completions;
	return op;
}

static void take_error(struct rig *rig, struct fid_cq *cq)
{
	struct fi_cq_err_entry error = { 0 };
	struct op *op;

	require_equal(fi_cq_readerr(cq, &error, 0), 1);
	require(error.err > 0);
	if (rig->intercept && rig->intercept(rig, &error, FI_ADDR_NOTAVAIL))
		return;
	op = record(rig, cq, error.op_context);
	op->result = error;
	fi_cq_strerror(cq, error.prov_errno, error.err_data, op->cause, sizeof(op->cause));
}

ssize_t rig_read(struct rig *rig, struct fid_cq *cq, int timeout)
{
	struct fi_cq_tagged_entry entries[16];
	fi_addr_t sources[COUNT(entries)] = { 0 };
	ssize_t count;

	if (timeout)
		count = fi_cq_sreadfrom(cq, entries, COUNT(entries), sources, NULL, timeout);
	else if (rig->info->caps & FI_SOURCE)
		count = fi_cq_readfrom(cq, entries, COUNT(entries), sources);
	else
		count = fi_cq_read(cq, entries, COUNT(entries));
	for (ssize_t i = 0; i < count; i++) {
		struct fi_cq_err_entry entry = { 0 };
		struct op *op;

		memcpy(&entry, &entries[i], sizeof(entries[i]));
		if (rig->intercept && rig->intercept(rig, &entry, sources[i]))
			continue;
		op = record(rig, cq, entry.op_context);
		op->result = entry;
		op->source = sources[i];
	}
	if (count == -FI_EAVAIL)
		take_error(rig, cq);
	else if (count != -FI_EAGAIN)
		require(count > 0);
	else if (rig->ranks > 1 || rig->check->threaded) /* They may outnumber the CPUs. */
		sched_yield();
	return count;
}

void rig_poll(struct rig *rig)
{
	rig_read(rig, rig->cq, 0);
	for (size_t i = 0; i < rig->more_cqs.count; i++)
		rig_read(rig, rig->more_cqs.items[i], 0);
}

int rig_wait(struct rig *rig, struct op *op)
{
	enum fi_wait_obj wait_obj = rig->check->wait_obj;

	while (!op->done) {
		if (wait_obj == FI_WAIT_NONE || wait_obj == FI_WAIT_SET)
			rig_poll(rig);
		else
			rig_read(rig, rig->cq, -1);
	}
	return op->result.err;
}

void rig_idle(struct rig *rig, double seconds)
{
	for (double end = tool_now() + seconds; tool_now() < end;)
		rig_poll(rig);
	for (int i = 0; i < 4; i++) /* The process may have been off its CPU for all that time. */
		rig_poll(rig);
}

void rig_send(struct rig *rig, const void *buf, size_t len, uint64_t tag)
{
	struct op op = { 0 };

	require_ok(rig_tsendmsg(rig, buf, len, tag, &op, FI_COMPLETION));
	await(rig, &op, 0);
}

size_t rig_recv(struct rig *rig, void *buf, size_t len, uint64_t tag)
{
	struct op op = { 0 };

	require_ok(rig_trecvmsg(rig, buf, len, tag, &op, FI_COMPLETION));
	await(rig, &op, 0);
	return op.result.len;
}

ssize_t rig_tsendmsg(struct rig *rig, const void *buf, size_t len, uint64_t tag, struct op *op,
		     uint64_t flags)
{
	struct iovec iov = { (void *)buf, len };
	struct fi_msg_tagged msg = { &iov, NULL, 1, rig->peer, tag, 0, op, ~tag };
	void *desc = rig_desc(rig, buf, len, FI_SEND);
	struct fi_msg plain = { &iov, desc ? &desc : NULL, 1, rig->peer, op, ~tag };

	rig_await_receive(rig);
	return retry(rig, rig->check->untagged ? fi_sendmsg(rig->ep, &plain, flags) :
						 fi_tsendmsg(rig->ep, &msg, flags));
}

ssize_t rig_trecvmsg(struct rig *rig, void *buf, size_t len, uint64_t tag, struct op *op,
		     uint64_t flags)
{
	struct iovec iov = { buf, len };
	struct fi_msg_tagged msg = {
		buf ? &iov : NULL, NULL, !!buf, FI_ADDR_UNSPEC, tag, 0, op, 0
	};
	void *desc = buf ? rig_desc(rig, buf, len, FI_RECV) : NULL;
	struct fi_msg plain = { msg.msg_iov, desc ? &desc : NULL, msg.iov_count, msg.addr, op, 0 };
	ssize_t ret = retry(rig, rig->check->untagged ? fi_recvmsg(rig->ep, &plain, flags) :
							fi_trecvmsg(rig->ep, &msg, flags));

	if (!ret)
		rig_announce_receive(rig);
	return ret;
}

void rig_warm_up(struct rig *rig)
{
	for (int turn = 0; turn < 4 && rig->rank < 2; turn++) {
		if (turn % 2 == rig->rank)
			rig_send(rig, NULL, 0, WARM_UP_TAG);
		else
			rig_recv(rig, NULL, 0, WARM_UP_TAG);
	}
	rig_meet(rig);
}

void rig_await_arrival(struct rig *rig, uint64_t tag)
{
	for (int err = FI_ENOMSG; err; rig_poll(rig)) {
		struct op op = { 0 };

		require_ok(rig_trecvmsg(rig, NULL, 0, tag, &op, FI_PEEK | FI_COMPLETION));
		err = rig_wait(rig, &op);
		require(!err || err == FI_ENOMSG);
	}
}

size_t rig_fit(const struct rig *rig, size_t len)
{
	return len < rig->info->ep_attr->max_msg_size ? len : rig->info->ep_attr->max_msg_size;
}

void rig_ping_pong(struct rig *rig, size_t len, size_t rounds)
{
	char *buf = rig_alloc(rig, len);

	for (size_t turn = 0; turn < 2 * rounds; turn++) {
		if (turn % 2 == (size_t)rig->rank) {
			tool_pattern_fill(buf, len, turn);
			rig_send(rig, buf, len, 1);
		} else {
			require_equal(rig_recv(rig, buf, len, 1), len);
			require_pattern(buf, len, turn);
		}
	}
}
