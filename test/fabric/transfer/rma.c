/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads and writes: each call, at each size and in each shape. */
#include "test/fabric/transfer/transfer.h"

#define LONGEST (24 * MIB + 3)
#define MARGIN 67 /* Bytes on both sides of a transfer, which must stay as they are. */
#define FILLER 0x55
#define CQ_DATA UINT64_C(0xfedcba9876543210)
#define IN_FLIGHT 5000

static const size_t sizes[] = { 0,
				1,
				7,
				8,
				9,
				40,
				41,
				64,
				65,
				255,
				1023,
				1024,
				1025,
				4096,
				4097,
				8 * KIB,
				8 * KIB + 1,
				16 * KIB,
				16 * KIB + 1,
				32 * KIB + 1,
				64 * KIB - 1,
				64 * KIB,
				64 * KIB + 1,
				128 * KIB + 1,
				256 * KIB - 1,
				256 * KIB,
				256 * KIB + 1,
				MIB + 1,
				LONGEST };

static uint64_t cq_data(const struct rig *rig, uint64_t value)
{
	size_t size = rig->info->domain_attr->cq_data_size;

	if (!size)
		check_lacks("the provider has no remote CQ data");
	return size < WORD ? value & ((UINT64_C(1) << 8 * size) - 1) : value;
}

static bool margins_are_intact(const char *start, size_t len)
{
	return all_bytes_are(start - MARGIN, MARGIN, FILLER) &&
	       all_bytes_are(start + len, MARGIN, FILLER);
}

/* The entry is taken as soon as it comes, and the data must be there already. */
static void await_cq_data(struct rig *rig, const char *bytes, size_t len, uint64_t seed)
{
	eventually(rig, journal.count);
	expect_equal(tool_pattern_check(bytes, len, seed), len);
	expect_equal(journal.count, 1);
	expect_equal(journal.entries[0].err, 0);
	expect_equal(journal.entries[0].flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	expect_equal(journal.entries[0].data, cq_data(rig, CQ_DATA + len));
	if (fi_version() >= FI_VERSION(2, 0)) /* Older pages give a length to receives alone. */
		expect_equal(journal.entries[0].len, len);
	journal.count = 0;
}

static void move_once(struct rig *rig, const struct window *window, struct request *request)
{
	size_t len = pieces_len(&request->local);
	char *local = request->local.iov[0].iov_base, *exposed = window->bytes + MARGIN;
	char *from = request->verb == WRITE ? local : exposed;
	char *to = request->verb == WRITE ? exposed : local;
	uint64_t seed = 2 * len + (size_t)peer_rank(rig);
	bool has_data = request->form >= WITH_DATA || request->flags & FI_REMOTE_CQ_DATA;

	tool_pattern_fill(from, len, 2 * len + (size_t)rig->rank);
	memset(to - MARGIN, FILLER, len + 2 * MARGIN);
	request->data = has_data ? cq_data(rig, CQ_DATA + len) : 0;
	if (has_data)
		journal_make_room(rig);
	rig_meet(rig);
	request_post(rig, request);
	if (is_inject(request) || request->flags & FI_INJECT)
		memset(from, 0, len);
	if (has_data)
		await_cq_data(rig, to, len, seed);
	request_await(rig, request);
	request_check_flags(request);
	if (request->verb == READ)
		expect_equal(tool_pattern_check(to, len, seed), len);
	else
		memset(from, 0, len);
	rig_meet(rig);
	eventually(rig, tool_pattern_check(to, len, seed) == len);
	expect(margins_are_intact(to, len));
}

static void move_each_size(struct rig *rig, enum verb verb, enum form form, uint64_t flags)
{
	struct window window = window_open(rig, LONGEST + 2 * MARGIN, REMOTE_ACCESS);
	char *local = (char *)local_alloc(rig, window.len) + MARGIN;
	size_t limit = verb_limit(rig, verb, 0), count = 0, bytes = 0;

	journal_watch(rig, NULL);
	if (form == INJECT || form == INJECT_WITH_DATA || flags & FI_INJECT)
		limit = rig->info->tx_attr->inject_size;
	for (; count < COUNT(sizes) && sizes[count] <= limit; bytes += sizes[count++]) {
		struct request *request =
			request_new(rig, verb, local, sizes[count], beyond(window.peer, MARGIN));

		request->form = form;
		request->flags = flags;
		move_once(rig, &window, request);
	}
	settle(rig);
	expect_equal(journal.count, 0);
	if (!check_on_weft())
		return;
	require_equal(link_stat(rig, verb == WRITE ? "sent.write.messages" : "sent.read.messages"),
		      count);
	require_equal(link_stat(rig, verb == WRITE ? "sent.write.bytes" : "sent.read.bytes"),
		      bytes);
	if (!rig_is_direct(rig))
		require_equal(link_stat(rig, verb == WRITE ? "received.write.bytes" :
							     "received.read.bytes"),
			      bytes);
	require_equal(rig_stat(rig, "access.refused"), 0);
}

#define SIZES_CASE(function, verb, form, flags, ...)         \
	TRANSFER_CASE(function, .caps = FI_RMA, __VA_ARGS__) \
	{                                                    \
		move_each_size(rig, verb, form, flags);      \
	}

HINTED_CASE(write_long_injects, hint_long_injects, .caps = FI_RMA)
{
	move_each_size(rig, WRITE, INJECT_WITH_DATA, 0);
}

SIZES_CASE(write_plain, WRITE, PLAIN, 0)
SIZES_CASE(write_vector, WRITE, VECTOR, 0)
SIZES_CASE(write_message, WRITE, MESSAGE, 0)
SIZES_CASE(write_inject, WRITE, INJECT, 0)
SIZES_CASE(write_inject_flag, WRITE, MESSAGE, FI_INJECT)
SIZES_CASE(write_with_data, WRITE, WITH_DATA, 0)
SIZES_CASE(write_inject_with_data, WRITE, INJECT_WITH_DATA, 0)
SIZES_CASE(write_data_flag, WRITE, MESSAGE, FI_REMOTE_CQ_DATA)
SIZES_CASE(write_to_self, WRITE, WITH_DATA, 0, .ranks = 1)
SIZES_CASE(write_inject_to_self, WRITE, INJECT, 0, .ranks = 1)
SIZES_CASE(read_plain, READ, PLAIN, 0)
SIZES_CASE(read_vector, READ, VECTOR, 0)
SIZES_CASE(read_message, READ, MESSAGE, 0)
SIZES_CASE(read_from_self, READ, PLAIN, 0, .ranks = 1)

/* Write from one shape of buffers into ranges of separate regions, and read back into another. */
static void move_in_shape(struct rig *rig, size_t len, size_t buffers, size_t ranges)
{
	struct request *request = request_new(rig, WRITE, NULL, len, NOWHERE);
	struct pieces exposed = pieces_alloc(rig, len, 1, ranges);
	char *flat = rig_pattern(rig, len, (uint64_t)rig->rank);

	request->form = ranges > 1 ? MESSAGE : VECTOR;
	request->range_count = exposed.count;
	for (size_t i = 0; i < exposed.count; i++) {
		struct iovec *iov = &exposed.iov[i];
		struct place at = window_over(rig, iov->iov_base, iov->iov_len, REMOTE_ACCESS).peer;

		request->ranges[i] = (struct fi_rma_iov){ at.addr, iov->iov_len, at.key };
	}
	request->local = pieces_alloc(rig, len, 1, buffers);
	pieces_fill(&request->local, flat);
	request_run(rig, request);
	rig_meet(rig);
	eventually(rig, (pieces_gather(&exposed, flat),
			 tool_pattern_check(flat, len, (uint64_t)peer_rank(rig)) == len));
	rig_meet(rig);
	request->verb = READ;
	request->local = pieces_alloc(rig, len, 1, buffers);
	request_run(rig, request);
	pieces_gather(&request->local, flat);
	expect_equal(tool_pattern_check(flat, len, (uint64_t)rig->rank), len);
}

static void move_each_shape(struct rig *rig)
{
	const struct fi_tx_attr *tx = rig->info->tx_attr;
	const size_t lengths[] = { 9, 1000, 40 * KIB, MIB + 1 };
	const size_t buffers[] = { 1, least(3, tx->iov_limit), tx->iov_limit };
	const size_t ranges[] = { 1, least(2, tx->rma_iov_limit), tx->rma_iov_limit };

	for (size_t i = 0; i < COUNT(lengths); i++)
		for (size_t shape = 1; shape < 9; shape++)
			move_in_shape(rig, lengths[i], buffers[shape % 3], ranges[shape / 3]);
}

TRANSFER_CASE(shapes_differ, .caps = FI_RMA)
{
	move_each_shape(rig);
}

TRANSFER_CASE(shapes_differ_to_self, .caps = FI_RMA, .ranks = 1)
{
	move_each_shape(rig);
}

static void register_local_buffers(struct rig *rig)
{
	rig->info->domain_attr->mr_mode |= FI_MR_LOCAL;
}

/* A program may pass descriptors whether or not they are needed. */
TRANSFER_CASE(shapes_with_descriptors, .caps = FI_RMA, .prepare = register_local_buffers)
{
	move_each_shape(rig);
}

TRANSFER_CASE(empty_pieces_are_passed_over, .caps = FI_RMA, .weft_only = true)
{
	struct window window = window_open(rig, 16, REMOTE_ACCESS);
	char *out = local_pattern(rig, 16, 1), *in = local_alloc(rig, 16);
	struct request *request = request_new(rig, WRITE, NULL, 0, window.peer);

	request->local = (struct pieces){ 4, { { 0 }, { out, 5 }, { out, 0 }, { out + 5, 11 } } };
	request->range_count = 4;
	request->ranges[1] = (struct fi_rma_iov){ 0, 9, window.peer.key };
	request->ranges[2] = (struct fi_rma_iov){ 9, 7, window.peer.key };
	request->ranges[3] = (struct fi_rma_iov){ 16, 0, window.peer.key };
	if (rig->info->tx_attr->rma_iov_limit < request->range_count) {
		request->range_count = 1;
		request->ranges[0].len = 16;
	}
	request_run(rig, request);
	request->verb = READ;
	request->local = (struct pieces){ 3, { { in, 15 }, { in + 15, 1 }, { 0 } } };
	request_run(rig, request);
	rig_meet(rig);
	require_pattern(window.bytes, 16, 1);
	require_pattern(in, 16, 1);
}

/* The target makes no progress between hearing of the completion and looking. */
TRANSFER_CASE(delivery_needs_no_more_progress, .caps = FI_RMA, .op_flags = FI_DELIVERY_COMPLETE)
{
	struct window window = window_open(rig, 9 * MIB + 3, FI_REMOTE_WRITE);
	char *buf = local_alloc(rig, window.len);

	rig_warm_up(rig);
	for (size_t i = 0; i < COUNT(protocol_sizes); i++) {
		size_t len = rig_fit(rig, protocol_sizes[i]);
		struct request *write = request_new(rig, WRITE, buf, len, window.peer);
		uint64_t done = 0;

		write->form = i % 2 ? PLAIN : MESSAGE;
		write->flags = FI_DELIVERY_COMPLETE;
		tool_pattern_fill(buf, len, i);
		rig_meet(rig);
		if (!rig->rank)
			request_post(rig, write);
		while (!done) { /* In turns, so that a completion that is early shows. */
			if (rig->rank)
				require(rig_hear(rig, 0, &done));
			if (!done)
				rig_poll(rig);
			done = done || write->op.done;
			rig_tell(rig, peer_rank(rig), done);
			require(rig->rank || rig_hear(rig, 1, NULL));
		}
		if (rig->rank)
			require_pattern(window.bytes, len, i);
		else
			request_await(rig, write);
	}
}

TRANSFER_CASE(thousands_in_flight, .caps = FI_RMA)
{
	static const size_t lengths[] = { 8, 1, 100, 700, 3000 };
	static struct request *requests[IN_FLIGHT];
	const size_t len = IN_FLIGHT * KIB + MIB;
	struct window sink = window_open(rig, len, FI_REMOTE_WRITE);
	struct window source = window_over(rig, rig_pattern(rig, len, 1), len, FI_REMOTE_READ);
	char *out = local_pattern(rig, len, 2), *in = local_alloc(rig, len);
	size_t at[2] = { 0 };

	for (size_t i = 0; i < IN_FLIGHT; i++) {
		size_t size = i % 999 ? lengths[i / 2 % COUNT(lengths)] : 300 * KIB;
		size_t offset = at[i % 2];

		requests[i] = i % 2 ? request_new(rig, READ, in + offset, size,
						  beyond(source.peer, offset)) :
				      request_new(rig, WRITE, out + offset, size,
						  beyond(sink.peer, offset));
		if (!(i % 4) && size <= rig->info->tx_attr->inject_size)
			requests[i]->form = INJECT;
		request_post(rig, requests[i]);
		at[i % 2] += size;
	}
	for (size_t i = 0; i < IN_FLIGHT; i++)
		request_await(rig, requests[i]);
	require_pattern(in, at[1], 1);
	rig_meet(rig);
	eventually(rig, tool_pattern_check(sink.bytes, at[0], 2) == at[0]);
}

TRANSFER_CASE(selective_completion, .caps = FI_RMA, .bind_flags = FI_SELECTIVE_COMPLETION)
{
	struct window window = window_open(rig, 2 * WORD, REMOTE_ACCESS);
	uint64_t *exposed = (uint64_t *)window.bytes;
	struct request *write = request_word(rig, WRITE, 7, window.peer);
	struct request *read = request_word(rig, READ, 0, beyond(window.peer, WORD));

	exposed[1] = 9;
	rig_meet(rig);
	request_post(rig, write);
	request_post(rig, read);
	eventually(rig, exposed[0] == 7 && *words(&read->local) == 9);
	settle(rig);
	require(!write->op.done && !read->op.done);
	write = request_word(rig, WRITE, 8, window.peer);
	read = request_word(rig, READ, 0, window.peer);
	write->flags = read->flags = FI_COMPLETION;
	request_run(rig, write);
	request_run(rig, read);
}

TRANSFER_CASE(cq_data_names_its_source_and_takes_no_receive, .caps = FI_RMA, .rdm_caps = FI_SOURCE)
{
	struct window window = window_open(rig, WORD, FI_REMOTE_WRITE);
	struct request *receive = request_post(rig, request_word(rig, RECV, 0, window.peer));
	struct request *write = request_word(rig, WRITE, 1, window.peer);

	if (rig->info->mode & FI_RX_CQ_DATA)
		check_lacks("the provider's CQ data takes a receive");
	journal_watch(rig, NULL);
	write->form = WITH_DATA;
	write->data = cq_data(rig, CQ_DATA);
	rig_meet(rig);
	request_run(rig, write);
	eventually(rig, journal.count);
	if (rig->type == FI_EP_RDM && check_on_weft()) /* The API promises it to receives. */
		require(journal.sources[0] == rig->peer);
	settle(rig);
	require(!receive->op.done);
	rig_meet(rig);
	request_run(rig, request_word(rig, SEND, 5, window.peer));
	request_await(rig, receive);
	require_equal(*words(&receive->local), 5);
}

/* Weft's choice: it could also be held until the message has been taken. */
TRANSFER_CASE(passes_an_unmatched_long_send, .caps = ONE_SIDED, .weft_only = true)
{
	const size_t len = 9 * MIB;
	struct window window = window_open(rig, len, REMOTE_ACCESS);
	char *out = local_pattern(rig, len, 1), *in = local_alloc(rig, len);
	struct request *send = request_post(rig, request_new(rig, SEND, out, len, window.peer));

	request_run(rig, request_word(rig, FETCH, 1, window.peer));
	request_run(rig, request_new(rig, WRITE, out, len, window.peer));
	request_run(rig, request_new(rig, READ, in, len, window.peer));
	require_pattern(in, len, 1);
	require(!send->op.done);
	rig_meet(rig);
	memset(in, 0, len);
	request_run(rig, request_new(rig, RECV, in, len, window.peer));
	require_pattern(in, len, 1);
	request_await(rig, send);
}

TRANSFER_CASE(blocking_reads_serve_a_target, .caps = FI_RMA, .wait_obj = FI_WAIT_UNSPEC)
{
	struct window window = window_open(rig, 9 * MIB + 3, REMOTE_ACCESS);
	char *buf = local_alloc(rig, window.len);

	tool_pattern_fill(window.bytes, window.len, 1);
	rig_warm_up(rig);
	for (size_t i = 0; !rig->rank && i < COUNT(protocol_sizes); i++) {
		size_t len = rig_fit(rig, protocol_sizes[i]);

		request_run(rig, request_new(rig, READ, buf, len, window.peer));
		require_pattern(buf, len, 1);
		request_run(rig, request_new(rig, WRITE, buf, len, window.peer));
	}
	request_run(rig, request_word(rig, rig->rank ? RECV : SEND, 0, window.peer));
}
