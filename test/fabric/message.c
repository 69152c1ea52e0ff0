/* SPDX-License-Identifier: BSD-2-Clause */
/* Messages of every form and size arrive whole, in order, and with the right completion. */
#include <stdio.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "test/fabric/check.h"

#define GUARD 64
#define GUARD_SEED 99

/* Send one message to a receive of @room bytes that is posted before it comes, or after. */
static void carry(struct rig *rig, size_t len, size_t room, bool late)
{
	size_t kept = len < room ? len : room;
	char *buf = malloc(len + room + GUARD);
	struct op op = { 0 };

	require(buf);
	if (!rig->rank) {
		tool_pattern_fill(buf, len, len);
		rig_meet(rig);
		rig_send(rig, buf, len, len);
	} else {
		memset(buf, 0, kept);
		tool_pattern_fill(buf + kept, GUARD, GUARD_SEED);
		if (late) {
			rig_meet(rig);
			rig_await_arrival(rig, len);
		}
		post(rig, fi_trecv(rig->ep, buf, room, NULL, FI_ADDR_UNSPEC, len, 0, &op));
		if (!late)
			rig_meet(rig);
		await(rig, &op, len > room ? FI_ETRUNC : 0);
		require_equal(op.result.len, kept);
		require_equal(op.result.olen, len - kept);
		require_equal(op.result.tag, len);
		require_equal(op.result.flags & (FI_RECV | FI_TAGGED), FI_RECV | FI_TAGGED);
		require_pattern(buf, kept, len);
		require_pattern(buf + kept, GUARD, GUARD_SEED);
	}
	free(buf);
}

static void carry_every_size(struct rig *rig, bool late)
{
	for (size_t len = 0; len < 200; len++)
		carry(rig, len, len + len % 2, late);
	for (size_t power = 256; power <= 8 * MIB; power *= 2)
		for (size_t len = power - 1; len <= power + 1; len++)
			carry(rig, len, len + len % 2, late);
}

CHECK_CASE(every_size_to_a_posted_receive)
{
	carry_every_size(rig, false);
}

CHECK_CASE(every_size_unexpected)
{
	carry_every_size(rig, true);
}

CHECK_CASE(every_size_without_cross_process_copy, .setting = "FI_SHM_DISABLE_CMA=yes")
{
	carry_every_size(rig, false);
	if (check_on_weft() && !strcmp(rig_link(rig), "shm"))
		require_equal(rig_stat(rig, "copied.messages"), 0);
}

/* The API lets the send fail too, and the connection with it. */
CHECK_CASE(a_short_receive_reports_truncation, .untagged = true)
{
	char *buf = rig_pattern(rig, 100, (uint64_t)rig->rank);
	struct op op = { 0 };

	if (rig->rank)
		require_ok(rig_trecvmsg(rig, buf, 60, 0, &op, 0));
	rig_meet(rig);
	if (!rig->rank) {
		require_ok(rig_tsendmsg(rig, buf, 100, 0, &op, 0));
		rig_wait(rig, &op);
		return;
	}
	await(rig, &op, FI_ETRUNC);
	if (!rig_is_bare(rig)) /* A device does not tell how long the message was. */
		require_equal(op.result.olen, 40);
	require(!memcmp(buf + 60, (char *)rig_pattern(rig, 100, 1) + 60, 40));
}

CHECK_CASE(truncation_keeps_what_fits, .weft_only = true)
{
	for (size_t i = 0; i < COUNT(protocol_sizes); i++) {
		size_t len = protocol_sizes[i];

		for (int late = 0; late < 2; late++) {
			carry(rig, len, 0, late);
			carry(rig, len, len / 3, late);
			carry(rig, len, len - 1, late);
			carry(rig, len, len, late);
		}
	}
}

enum form { PLAIN, VECTOR, DESCRIBED, INJECT, WITH_DATA, INJECT_WITH_DATA, FORMS };

static ssize_t send_untagged(struct rig *rig, enum form form, struct iovec *iov, struct op *op)
{
	struct fi_msg msg = { iov, NULL, 1, rig->peer, op, 0xda7a };
	struct fid_ep *ep = rig->ep;

	switch (form) {
	case PLAIN:
		return fi_send(ep, iov->iov_base, iov->iov_len, NULL, rig->peer, op);
	case VECTOR:
		return fi_sendv(ep, iov, NULL, 1, rig->peer, op);
	case DESCRIBED:
		return fi_sendmsg(ep, &msg, FI_REMOTE_CQ_DATA);
	case INJECT:
		return fi_inject(ep, iov->iov_base, iov->iov_len, rig->peer);
	case WITH_DATA:
		return fi_senddata(ep, iov->iov_base, iov->iov_len, NULL, msg.data, rig->peer, op);
	default:
		return fi_injectdata(ep, iov->iov_base, iov->iov_len, msg.data, rig->peer);
	}
}

static ssize_t send_tagged(struct rig *rig, enum form form, struct iovec *iov, struct op *op)
{
	struct fi_msg_tagged msg = { iov, NULL, 1, rig->peer, 5, 0, op, 0xda7a };
	struct fid_ep *ep = rig->ep;

	switch (form) {
	case PLAIN:
		return fi_tsend(ep, iov->iov_base, iov->iov_len, NULL, rig->peer, 5, op);
	case VECTOR:
		return fi_tsendv(ep, iov, NULL, 1, rig->peer, 5, op);
	case DESCRIBED:
		return fi_tsendmsg(ep, &msg, FI_REMOTE_CQ_DATA);
	case INJECT:
		return fi_tinject(ep, iov->iov_base, iov->iov_len, rig->peer, 5);
	case WITH_DATA:
		return fi_tsenddata(ep, iov->iov_base, iov->iov_len, NULL, msg.data, rig->peer, 5,
				    op);
	default:
		return fi_tinjectdata(ep, iov->iov_base, iov->iov_len, msg.data, rig->peer, 5);
	}
}

static ssize_t receive_as(struct rig *rig, uint64_t kind, enum form form, struct iovec *iov,
			  struct op *op)
{
	struct fi_msg_tagged tagged = { iov, NULL, 1, FI_ADDR_UNSPEC, 5, 0, op, 0 };
	struct fi_msg msg = { iov, NULL, 1, FI_ADDR_UNSPEC, op, 0 };
	struct fid_ep *ep = rig->ep;

	if (form == VECTOR)
		return kind == FI_MSG ? fi_recvv(ep, iov, NULL, 1, msg.addr, op) :
					fi_trecvv(ep, iov, NULL, 1, msg.addr, 5, 0, op);
	if (form == DESCRIBED)
		return kind == FI_MSG ? fi_recvmsg(ep, &msg, 0) : fi_trecvmsg(ep, &tagged, 0);
	return kind == FI_MSG ? fi_recv(ep, iov->iov_base, iov->iov_len, NULL, msg.addr, op) :
				fi_trecv(ep, iov->iov_base, iov->iov_len, NULL, msg.addr, 5, 0, op);
}

static void carry_as(struct rig *rig, uint64_t kind, enum form form, size_t len)
{
	bool has_data = form == DESCRIBED || form >= WITH_DATA;
	bool inject = form == INJECT || form == INJECT_WITH_DATA;
	struct iovec iov = { rig_pattern(rig, len, rig->rank ? 0 : form + 1), len };
	struct op op = { 0 };

	if (inject && len > rig->info->tx_attr->inject_size)
		return;
	if (rig->rank)
		post(rig, receive_as(rig, kind, form, &iov, &op));
	rig_meet(rig);
	if (rig->rank) {
		await(rig, &op, 0);
		require_equal(op.result.flags, FI_RECV | kind | (has_data ? FI_REMOTE_CQ_DATA : 0));
		require_equal(op.result.len, len);
		require(!has_data || op.result.data == 0xda7a);
		require_pattern(iov.iov_base, len, form + 1);
		return;
	}
	post(rig, (kind == FI_MSG ? send_untagged : send_tagged)(rig, form, &iov, &op));
	if (inject) {
		memset(iov.iov_base, 0, len);
	} else {
		await(rig, &op, 0);
		require_equal(op.result.flags, FI_SEND | kind);
	}
}

static void carry_every_form(struct rig *rig)
{
	const size_t sizes[] = { 8, rig->info->tx_attr->inject_size, 20 * KIB, MIB };

	for (size_t i = 0; i < COUNT(sizes); i++) {
		for (enum form form = PLAIN; form < FORMS; form++) {
			carry_as(rig, FI_MSG, form, sizes[i]);
			carry_as(rig, FI_TAGGED, form, sizes[i]);
		}
	}
}

CHECK_CASE(every_form_has_exact_flags, .caps = FI_MSG)
{
	carry_every_form(rig);
}

CHECK_CASE(every_form_when_thread_safe, .caps = FI_MSG, .threaded = true)
{
	carry_every_form(rig);
}

/* Cut a buffer into @count uneven parts, of which the second is empty. */
static void split(struct iovec *iov, size_t count, char *buf, size_t len, size_t skew)
{
	for (size_t i = 0; i < count; i++) {
		size_t part = i + 1 == count ? len : i == 1 ? 0 : len / (skew + 2);

		iov[i] = (struct iovec){ buf, part };
		buf += part;
		len -= part;
	}
}

CHECK_CASE(gather_lists_of_different_shapes)
{
	size_t limit = rig->rank ? rig->info->rx_attr->iov_limit : rig->info->tx_attr->iov_limit;
	struct iovec *iov = rig_alloc(rig, limit * sizeof(*iov));

	for (size_t i = 0; i < 2 * COUNT(protocol_sizes); i++) {
		size_t len = protocol_sizes[i / 2];
		char *buf = rig_pattern(rig, len, rig->rank ? 0 : len);
		struct op op = { 0 };

		split(iov, limit, buf, len, (size_t)rig->rank);
		if (rig->rank && i % 2)
			rig_await_arrival(rig, i);
		post(rig, rig->rank ?
				  fi_trecvv(rig->ep, iov, NULL, limit, FI_ADDR_UNSPEC, i, 0, &op) :
				  fi_tsendv(rig->ep, iov, NULL, limit, rig->peer, i, &op));
		memset(iov, 0xff, limit * sizeof(*iov)); /* The list is the caller's again. */
		await(rig, &op, 0);
		require_pattern(buf, len, len);
	}
}

CHECK_CASE(empty_message_needs_no_buffer)
{
	struct op op = { 0 };
	struct fi_msg_tagged msg = { NULL, NULL, 0,   rig->rank ? FI_ADDR_UNSPEC : rig->peer,
				     3,	   0,	 &op, 0 };

	post(rig, rig->rank ? fi_trecvmsg(rig->ep, &msg, 0) : fi_tsendmsg(rig->ep, &msg, 0));
	await(rig, &op, 0);
	require(!rig->rank || (op.result.len == 0 && op.result.tag == 3));
}

CHECK_CASE(tag_and_data_keep_all_64_bits)
{
	const uint64_t tag = UINT64_C(0x8123456789abcdef);
	struct op op = { 0 };

	if (rig->info->domain_attr->cq_data_size < sizeof(tag))
		check_lacks("the provider has less than 8 bytes of CQ data");
	for (size_t i = 0; i < COUNT(protocol_sizes); i++, op = (struct op){ 0 }) {
		void *buf = rig_alloc(rig, protocol_sizes[i]);

		require_ok(rig->rank ? rig_trecvmsg(rig, buf, protocol_sizes[i], tag, &op, 0) :
				       rig_tsendmsg(rig, buf, protocol_sizes[i], tag, &op,
						    FI_REMOTE_CQ_DATA));
		await(rig, &op, 0);
		require(!rig->rank || (op.result.tag == tag && op.result.data == ~tag));
	}
}

/* Both sides send a burst of mixed sizes before either receives, from the very first message. */
static void trade_bursts(struct rig *rig, fi_addr_t addr, size_t count)
{
	struct op *sends = rig_alloc(rig, count * sizeof(*sends));
	char *in = rig_alloc(rig, 2 * MIB);

	for (size_t i = 0; i < count; i++) {
		size_t len = protocol_sizes[i * i % 7];
		void *buf = rig_pattern(rig, len, i);

		post(rig, fi_tsend(rig->ep, buf, len, NULL, addr, 1, &sends[i]));
	}
	for (size_t i = 0; i < count; i++) {
		require_equal(rig_recv(rig, in, 2 * MIB, 1), protocol_sizes[i * i % 7]);
		require_pattern(in, protocol_sizes[i * i % 7], i);
	}
	for (size_t i = 0; i < count; i++)
		await(rig, &sends[i], 0);
}

CHECK_CASE(crossing_bursts_keep_their_order)
{
	trade_bursts(rig, rig->peer, 500);
	if (check_on_weft())
		require_equal(rig_stat(rig, ".connections"), 1);
}

CHECK_CASE(messages_to_self, .ranks = 1)
{
	char *buf = rig_alloc(rig, 9 * MIB + 3);

	trade_bursts(rig, rig->addrs[0], 200);
	if (!check_on_weft())
		return;
	for (size_t i = 0; i < COUNT(protocol_sizes); i++) {
		size_t len = protocol_sizes[i];
		struct op op = { 0 };

		rig->peer = rig->addrs[0];
		require_ok(rig_trecvmsg(rig, buf, len - 1, 2, &op, 0));
		rig_send(rig, rig_pattern(rig, len, len), len, 2);
		await(rig, &op, FI_ETRUNC);
		require_pattern(buf, len - 1, len);
	}
	require_equal(rig_stat(rig, rig_is_gni(rig) ? "gni.connections" : "self.connections"),
		      rig_stat(rig, ".connections"));
}

CHECK_CASE(injects_survive_a_full_link)
{
	size_t len = rig->info->tx_attr->inject_size;
	char *buf = rig_alloc(rig, len);
	const size_t count = 20000;

	rig_warm_up(rig);
	for (size_t i = 0; i < count; i++) {
		if (rig->rank) {
			if (i % 5000 == 0)
				usleep(50000);
			require_equal(rig_recv(rig, buf, len, 1), len - i % 7);
			require_pattern(buf, len - i % 7, i);
		} else {
			tool_pattern_fill(buf, len, i);
			post(rig, fi_tinject(rig->ep, buf, len - i % 7, rig->peer, 1));
		}
	}
}

/* Only a mark in each stretch is written, so the sender's side takes almost no memory. */
CHECK_CASE(message_above_4_gib, .seconds = 120, .types = ON_RDM)
{
	const size_t len = (4 * KIB + 1) * MIB + 11, stretch = 61 * MIB;
	struct sysinfo memory;
	char *buf;

	if (THREAD_SANITIZED)
		check_skip("ThreadSanitizer would take five times the memory");
	if (rig->info->ep_attr->max_msg_size < len)
		check_lacks("max_msg_size is smaller");
	if (sysinfo(&memory) || memory.totalram * memory.mem_unit < 3 * len)
		check_skip("this host has less than 12 GiB of memory");
	buf = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
		   -1, 0);
	require(buf != MAP_FAILED);
	madvise(buf, len, MADV_HUGEPAGE);
	if (rig->rank)
		require_equal(rig_recv(rig, buf, len, 1), len);
	for (size_t end = len; end > stretch; end -= stretch) {
		if (rig->rank)
			require_pattern(buf + end - KIB, KIB, end);
		else
			tool_pattern_fill(buf + end - KIB, KIB, end);
	}
	if (!rig->rank)
		rig_send(rig, buf, len, 1);
	munmap(buf, len);
}

CHECK_CASE(the_best_link_carries_it, .weft_only = true)
{
	char name[128];

	carry(rig, 8, 8, false);
	carry(rig, 16 * MIB, 16 * MIB, false);
	if (!rig->rank)
		return;
	snprintf(name, sizeof(name), "%s.received.eager.bytes", rig_link(rig));
	require_equal(rig_stat(rig, name), 8);
	snprintf(name, sizeof(name), "%s.received.rendezvous.bytes", rig_link(rig));
	require_equal(rig_stat(rig, name), 16 * MIB);
}
