/* SPDX-License-Identifier: BSD-2-Clause */
/* The completion queue itself: its formats, its errors, and its attributes. */
#include "test/fabric/check.h"

#define FILLER 0x55

static void use_format(struct rig *rig, enum fi_cq_format format, size_t entry_size)
{
	struct fi_cq_attr attr = { .format = format };
	struct fi_context2 receives[3];
	char entries[4 * sizeof(struct fi_cq_tagged_entry)], bufs[COUNT(receives)][8];
	struct fid_ep *ep;
	struct fid_cq *cq;
	fi_addr_t addr;

	require_offered(fi_cq_open(rig->domain, &attr, &cq, NULL));
	ep = rig_join(rig, rig->rank ? rig_keep(rig, cq) : rig->cq, NULL, &addr);
	if (!rig->rank) {
		for (size_t i = 0; i < COUNT(receives); i++) {
			struct op op = { 0 };

			post(rig,
			     fi_tsenddata(ep, "12345678", i + 1, NULL, 70 + i, addr, 80 + i, &op));
			await(rig, &op, 0);
		}
		require_closed(cq);
		return;
	}
	memset(entries, FILLER, sizeof(entries));
	for (size_t i = 0; i < COUNT(receives); i++)
		post(rig, fi_trecv(ep, bufs[i], 8, NULL, FI_ADDR_UNSPEC, 80 + i, 0, &receives[i]));
	for (size_t got = 0; got < COUNT(receives);) {
		ssize_t ret = fi_cq_read(cq, entries + got * entry_size, COUNT(receives) - got);

		require(ret > 0 || ret == -FI_EAGAIN);
		got += ret > 0 ? (size_t)ret : 0;
	}
	require_equal(entries[COUNT(receives) * entry_size], FILLER);
	for (size_t i = 0; i < COUNT(receives); i++) {
		struct fi_cq_tagged_entry entry = { NULL, FI_RECV, i + 1, NULL, 70 + i, 80 + i };

		memcpy(&entry, entries + i * entry_size,
		       entry_size); /* Each begins like the next. */
		require(entry.op_context == &receives[i] && (entry.flags & FI_RECV));
		require(entry.len == i + 1 && entry.data == 70 + i && entry.tag == 80 + i);
	}
	while (!rig_has_news(rig, 0))
		require_equal(fi_cq_read(cq, entries, 1), -FI_EAGAIN);
}

#define FORMAT_CASE(name, format, type)                                \
	CHECK_CASE(name##_format_has_its_members, .no_endpoint = true) \
	{                                                              \
		use_format(rig, format, sizeof(type));                 \
	}

FORMAT_CASE(context, FI_CQ_FORMAT_CONTEXT, struct fi_cq_entry)
FORMAT_CASE(msg, FI_CQ_FORMAT_MSG, struct fi_cq_msg_entry)
FORMAT_CASE(data, FI_CQ_FORMAT_DATA, struct fi_cq_data_entry)
FORMAT_CASE(tagged, FI_CQ_FORMAT_TAGGED, struct fi_cq_tagged_entry)

/* Every seventh receive is cancelled, and all have ended before the first read. */
CHECK_CASE(a_read_stops_before_an_error, .ranks = 1, .cq_size = 4, .weft_only = true)
{
	struct fi_cq_tagged_entry entries[16];
	struct fi_cq_err_entry error = { 0 };
	char contexts[7 * 60];

	for (size_t i = 0; i < COUNT(contexts); i++) {
		ssize_t ret;

		require_ok(fi_trecv(rig->ep, NULL, 0, NULL, 0, 1, 0, &contexts[i]));
		do
			ret = i % 7 == 6 ? fi_cancel(&rig->ep->fid, &contexts[i]) :
					   fi_tinject(rig->ep, NULL, 0, rig->addrs[0], 1);
		while (ret == -FI_EAGAIN);
		require_ok(ret);
		for (int polls = 0; polls < 8; polls++) /* On gni, even this takes the NIC. */
			fi_cq_read(rig->cq, NULL, 0);
	}
	for (size_t first = 0; first < COUNT(contexts); first += 7) {
		require_equal(fi_cq_readerr(rig->cq, &error, 0), -FI_EAGAIN);
		require_equal(fi_cq_read(rig->cq, entries, COUNT(entries)), 6);
		for (size_t i = 0; i < 6; i++)
			require(entries[i].op_context == &contexts[first + i]);
		require_equal(fi_cq_read(rig->cq, entries, COUNT(entries)), -FI_EAVAIL);
		require_equal(fi_cq_readerr(rig->cq, &error, 0), 1);
		require(error.op_context == &contexts[first + 6] && error.err == FI_ECANCELED);
	}
	require_equal(fi_cq_read(rig->cq, entries, 1), -FI_EAGAIN);
}

CHECK_CASE(an_empty_queue_says_to_try_again, .ranks = 1, .untagged = true, .no_endpoint = true,
	   .types = ON_RDM | ON_DGRAM)
{
	struct fi_cq_err_entry entry = { 0 };

	require_equal(fi_cq_read(rig->cq, &entry, 1), -FI_EAGAIN);
	require_equal(fi_cq_readfrom(rig->cq, &entry, 1, &(fi_addr_t){ 0 }), -FI_EAGAIN);
	require_equal(fi_cq_readerr(rig->cq, &entry, 0), -FI_EAGAIN);
}

CHECK_CASE(each_direction_has_its_queue, .untagged = true, .no_endpoint = true, .types = ON_RDM)
{
	struct fid_cq *sends = rig_add_cq(rig);
	struct op send = { 0 }, receive = { 0 };

	require_ok(fi_endpoint(rig->domain, rig->info, &rig->ep, NULL));
	require_ok(fi_ep_bind(rig->ep, &rig->av->fid, 0));
	require_ok(fi_ep_bind(rig->ep, &rig->cq->fid, FI_RECV));
	require_ok(fi_ep_bind(rig->ep, &sends->fid, FI_TRANSMIT));
	require_ok(fi_enable(rig->ep));
	rig_introduce(rig, &rig->ep->fid);
	require_ok(rig_trecvmsg(rig, rig_alloc(rig, MIB), MIB, 0, &receive, 0));
	require_ok(rig_tsendmsg(rig, rig_alloc(rig, MIB), MIB, 0, &send, 0));
	await(rig, &send, 0);
	await(rig, &receive, 0);
	require(send.cq == sends && receive.cq == rig->cq);
}

CHECK_CASE(bad_attributes_are_refused, .ranks = 1, .weft_only = true)
{
	struct fi_cq_attr bad[] = {
		{ .format = (enum fi_cq_format)5 },
		{ .flags = FI_PEER },
		{ .wait_obj = FI_WAIT_MUTEX_COND },
		{ .wait_obj = FI_WAIT_SET },
		{ .wait_obj = (enum fi_wait_obj)9 },
		{ .wait_obj = FI_WAIT_FD, .wait_cond = (enum fi_cq_wait_cond)2 },
	};
	struct fi_cq_attr good = { .size = SIZE_MAX,
				   .flags = FI_AFFINITY,
				   .wait_cond = bad[5].wait_cond };
	struct fid_cq *cq;

	rig_watch_log();
	for (size_t i = 0; i < COUNT(bad); i++) {
		require_equal(fi_cq_open(rig->domain, &bad[i], &cq, NULL), -FI_EINVAL);
		require_logged("");
	}
	require_equal(fi_cq_open(rig->domain, &good, NULL, NULL), -FI_EINVAL);
	require_ok(fi_cq_open(rig->domain, &good, &cq, NULL));
	require_equal(fi_cq_read(cq, NULL, 1), -FI_EINVAL);
	require_equal(fi_cq_readerr(cq, NULL, 0), -FI_EINVAL);
	require_closed(cq);
}

CHECK_CASE(strerror_fills_the_buffer_for_either_sign, .ranks = 1, .weft_only = true)
{
	char buf[64];

	for (int sign = -1; sign <= 1; sign += 2) {
		memset(buf, 0, sizeof(buf));
		require(fi_cq_strerror(rig->cq, sign * FI_ETRUNC, NULL, buf, sizeof(buf)) == buf);
		require(strstr(buf, "truncated"));
	}
	require(strstr(fi_cq_strerror(rig->cq, -FI_ECONNRESET, NULL, NULL, 0), "reset"));
	require_equal(strlen(fi_cq_strerror(rig->cq, FI_ETRUNC, NULL, buf, 4)), 3);
}
