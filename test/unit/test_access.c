/* SPDX-License-Identifier: BSD-2-Clause */
/* RMA and atomics on an awkward link: against a plain array, with faults, and with peers that lie.
 */
#include <rdma/fi_atomic.h>

#include "src/engine/rma/rma.h"
#include "src/tools/pattern.h"
#include "test/unit/pipe_link.h"
#include "test/unit/unit.h"
#include "util/post/post.h"

#define REGION 40000
#define LEN_MAX 16000
#define ACCESSES 300
#define KEY 7
#define PATIENCE (20 * WEFT_SEC)

struct access {
	enum rma_opcode kind;
	bool done, bad_key;
	int err;
	size_t len;
	uint8_t data[LEN_MAX], compare[LEN_MAX], result[LEN_MAX], expected[LEN_MAX];
};

/* On a link that takes whole frames, the region and most accesses are shaped for the fast path. */
enum link_kind { STREAM, LAYER, FRAMES };

/* Node 0 works on the memory of node 1. */
static struct {
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_ep *eps[2];
	struct fid_cq *cqs[2];
	struct fid_mr *mr;
	uint8_t memory[REGION], model[REGION];
	struct access accesses[ACCESSES];
	size_t posted, outstanding;
	uint64_t deadline;
} world;

/* The region has as many buffers as it may, so that ranges and frames run across them. */
static void open_region(void)
{
	struct iovec iov[WEFT_IOV_MAX];
	size_t at = 0, count = pipe_takes_frames ? 1 : WEFT_IOV_MAX;

	for (size_t i = 0; i < count; at += iov[i++].iov_len)
		iov[i] = (struct iovec){ world.memory + at,
					 i + 1 < count ? draw(REGION / 8) : REGION - at };
	assert_ok(fi_mr_regv(world.domain, iov, count, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0,
			     &world.mr, NULL));
}

static void world_open(enum link_kind link)
{
	struct fi_info *info = weft_info_alloc();

	pipe_is_layer = link == LAYER;
	pipe_takes_frames = link == FRAMES;
	setenv("FI_WEFT_LINGER_MS", "0", 1);
	info->domain_attr->threading = draw(2) ? FI_THREAD_DOMAIN : FI_THREAD_SAFE;
	info->tx_attr->msg_order = FI_ORDER_WAR;
	assert_ok(weft_fabric_open(&weft_transfer_ops, &pipe_provider, "pipe", FI_VERSION(1, 17),
				   &world.fabric, NULL));
	assert_ok(fi_domain(world.fabric, info, &world.domain, NULL));
	assert_ok(fi_av_open(world.domain, &(struct fi_av_attr){ 0 }, &world.av, NULL));
	for (uint64_t node = 0; node < 2; node++) {
		assert_ok(fi_cq_open(world.domain, &(struct fi_cq_attr){ 0 }, &world.cqs[node],
				     NULL));
		assert_ok(fi_endpoint(world.domain, info, &world.eps[node], NULL));
		assert_ok(fi_ep_bind(world.eps[node], &world.cqs[node]->fid, FI_SEND | FI_RECV));
		assert_ok(fi_ep_bind(world.eps[node], &world.av->fid, 0));
		assert_ok(fi_enable(world.eps[node]));
		assert_int_equal(fi_av_insert(world.av, &(uint64_t){ node + 1 }, 1, NULL, 0, NULL),
				 1);
	}
	weft_info_free(info);
	tool_pattern_fill(world.memory, REGION, draw(1000));
	memcpy(world.model, world.memory, REGION);
	open_region();
	world.posted = 0;
	world.outstanding = 0;
	world.deadline = weft_now() + PATIENCE;
	take_log(NULL);
}

static void world_close(void)
{
	for (size_t node = 0; node < 2; node++) {
		assert_ok(fi_close(&world.eps[node]->fid));
		assert_ok(fi_close(&world.cqs[node]->fid));
	}
	assert_true(!world.mr || !fi_close(&world.mr->fid));
	assert_ok(fi_close(&world.av->fid));
	assert_ok(fi_close(&world.domain->fid));
	assert_ok(fi_close(&world.fabric->fid));
}

static void poll_node(size_t node)
{
	struct fi_cq_err_entry entry = { 0 };
	ssize_t ret = fi_cq_read(world.cqs[node], &entry, 1);
	struct access *access;

	assert_true(weft_now() < world.deadline);
	if (ret == -FI_EAGAIN)
		return;
	assert_returns(ret == -FI_EAVAIL ? fi_cq_readerr(world.cqs[node], &entry, 0) : ret, 1);
	access = entry.op_context;
	assert_true(!node && access && !access->done);
	access->done = true;
	access->err = entry.err;
	world.outstanding--;
}

static void settle(void)
{
	while (world.outstanding)
		poll_node(draw(2));
}

static bool draw_is_plain(void)
{
	return pipe_takes_frames && draw(8);
}

static size_t draw_ranges(struct access *access, struct fi_rma_iov *ranges)
{
	size_t count = draw_is_plain() ? 1 : 1 + draw(WEFT_RANGES_MAX), left = access->len;

	for (size_t i = 0; i < count; left -= ranges[i++].len) {
		ranges[i].len = i + 1 < count ? draw(left + 1) : left;
		ranges[i].addr = draw(REGION - ranges[i].len + 1);
		ranges[i].key = i + 1 == count && access->bad_key ? KEY + WEFT_RECENT_REGIONS : KEY;
	}
	return count;
}

static void apply_to_model(struct access *access, const struct fi_rma_iov *ranges, size_t count)
{
	for (size_t i = 0, at = 0; i < count && !access->bad_key; i++) {
		for (uint8_t *byte = world.model + ranges[i].addr, *end = byte + ranges[i].len;
		     byte < end; byte++, at++) {
			access->expected[at] = *byte;
			if (access->kind == RMA_ATOMIC || access->kind == RMA_FETCH)
				*byte = (uint8_t)(*byte + access->data[at]);
			else if (access->kind == RMA_WRITE ||
				 (access->kind == RMA_COMPARE && access->compare[at] < *byte))
				*byte = access->data[at];
		}
	}
}

/* With elements of one byte, the lists of an atomic are laid out as those of a write. */
static ssize_t submit(struct access *access, const struct fi_rma_iov *ranges, size_t count,
		      uint64_t flags)
{
	size_t len = access->len, parts = draw_is_plain() ? 1 : 2;
	size_t cut = parts == 1 ? len : draw(len + 1);
	uint8_t *local = access->kind == RMA_READ ? access->result : access->data;
	struct iovec iov[] = { { local, cut }, { local + cut, len - cut } };
	struct fi_msg_rma rma = { iov, NULL, parts, 1, ranges, count, access, 0 };
	struct fi_ioc ioc[] = { { local, cut }, { local + cut, len - cut } };
	struct fi_ioc compare = { access->compare, len }, result = { access->result, len };
	struct fi_rma_ioc targets[WEFT_RANGES_MAX];
	struct fi_msg_atomic atomic = { ioc,   NULL,	 parts,	 1,	 targets,
					count, FI_UINT8, FI_SUM, access, 0 };

	memcpy(targets, ranges, count * sizeof(*ranges));
	switch (access->kind) {
	case RMA_WRITE:
		return fi_writemsg(world.eps[0], &rma, flags);
	case RMA_READ:
		return fi_readmsg(world.eps[0], &rma, flags);
	case RMA_ATOMIC:
		return fi_atomicmsg(world.eps[0], &atomic, flags);
	case RMA_FETCH:
		return fi_fetch_atomicmsg(world.eps[0], &atomic, &result, NULL, 1, flags);
	default:
		atomic.op = FI_CSWAP_LT;
		return fi_compare_atomicmsg(world.eps[0], &atomic, &compare, NULL, 1, &result, NULL,
					    1, flags);
	}
}

static ssize_t post(enum rma_opcode kind, size_t len, bool bad_key)
{
	struct access *access = &world.accesses[world.posted];
	uint64_t flags = (len <= INJECT_SHORT && draw(2) ? FI_INJECT : 0) |
			 (draw(20) ? 0 : FI_FENCE);
	struct fi_rma_iov ranges[WEFT_RANGES_MAX];
	size_t count;
	ssize_t ret;

	access->kind = kind;
	access->len = len;
	access->done = false;
	access->bad_key = bad_key;
	tool_pattern_fill(access->data, len, draw(100000));
	tool_pattern_fill(access->compare, len, draw(100000));
	count = draw_ranges(access, ranges);
	ret = submit(access, ranges, count, flags);
	if (ret)
		return ret;
	apply_to_model(access, ranges, count);
	if (flags & FI_INJECT) {
		memset(access->data, 0, len);
		memset(access->compare, 0, len);
	}
	world.posted++;
	world.outstanding++;
	return 0;
}

/* To the model, a message is an empty write. Nobody receives it. */
static ssize_t post_message(void)
{
	struct access *access = &world.accesses[world.posted];
	ssize_t ret;

	access->kind = RMA_WRITE;
	access->done = false;
	access->bad_key = false;
	ret = fi_send(world.eps[0], access->data, draw(64), NULL, 1, access);
	world.posted += !ret;
	world.outstanding += !ret;
	return ret;
}

static ssize_t step(size_t odds)
{
	static const size_t bounds[] = { 20, 200, RMA_SHORT + 3, LEN_MAX };

	if (!draw(10 * odds) && world.posted < ACCESSES)
		return post_message();
	if (!draw(odds) && world.posted < ACCESSES)
		return post(draw(RMA_COMPARE + 1), draw(bounds[draw(WEFT_ARRAY_SIZE(bounds))]),
			    !draw(10));
	poll_node(draw(2));
	return 0;
}

static void require_result(const struct access *access)
{
	if (!access->err && rma_has_result(access->kind))
		assert_true(!memcmp(access->result, access->expected, access->len));
}

static void accesses_act_as_if_one_at_a_time(void **state)
{
	for_each_seed(90) {
		size_t odds = 2 + draw(30);

		world_open(draw(FRAMES + 1));
		while (world.posted < ACCESSES) {
			ssize_t ret = step(odds);

			assert_true(!ret || ret == -FI_EAGAIN);
		}
		settle();
		for (const struct access *at = world.accesses; at < world.accesses + ACCESSES;
		     at++) {
			assert_int_equal(at->err, at->bad_key ? FI_ENOKEY : 0);
			require_result(at);
		}
		assert_memory_equal(world.memory, world.model, REGION);
		world_close();
	}
	assert_true(pipe_cut_injects > 10);
	assert_true(pipe_copies_done > 100 && pipe_copies_failed > 10);
	assert_true(pipe_answers_taken > 100 && pipe_answers_refused > 10);
}

/* Whatever succeeds has seen only bytes from before the close, and nothing changes them after. */
static void a_region_closes_at_any_moment(void **state)
{
	size_t cut_off = 0;

	for_each_seed(450) {
		world_open(draw(FRAMES + 1));
		while (world.posted < 6)
			post(draw(2) ? RMA_READ : draw(RMA_COMPARE + 1), LEN_MAX, false);
		for (size_t polls = draw(400); polls; polls--)
			poll_node(draw(2));
		assert_ok(fi_close(&world.mr->fid));
		world.mr = NULL;
		memset(world.memory, 0, REGION);
		settle();
		assert_true(weft_is_zero(world.memory, REGION));
		for (const struct access *at = world.accesses; at < world.accesses + 6; at++) {
			assert_true(!at->err || at->err == FI_ENOKEY);
			require_result(at);
			cut_off += at->kind == RMA_READ && at->err &&
				   !memcmp(at->result, at->expected, 100);
		}
		world_close();
	}
	assert_true(cut_off > 10 && pipe_copies_cut > 2);
}

static void every_access_ends_once_despite_faults(void **state)
{
	size_t failed = 0;

	for_each_seed(150) {
		world_open(draw(FRAMES + 1));
		while (world.posted < ACCESSES) {
			struct pipe_end *end = pipe_first_channel(1 + draw(2));

			if (!draw(1000) && end)
				pipe_break(end);
			if (!draw(200))
				fail_allocations((long)draw(5), 1);
			step(15);
		}
		allocation_failed();
		settle();
		for (const struct access *at = world.accesses; at < world.accesses + ACCESSES;
		     at++) {
			assert_true(at->err || !at->bad_key);
			failed += at->err && !at->bad_key;
		}
		world_close();
	}
	assert_true(failed > 100);
}

static void connect_nodes(enum link_kind link)
{
	world_open(link);
	while (post(RMA_READ, 8, false))
		poll_node(draw(2));
	settle();
}

/* If the channel breaks first, the send fails, though its bytes have arrived. */
static void a_send_completes_only_once_it_is_settled(void **state)
{
	for (int breaks = 0; breaks < 2; breaks++) {
		connect_nodes(LAYER);
		pipe_holds_settling = true;
		assert_ok(post_message());
		for (int i = 0; i < 1000; i++)
			poll_node(draw(2));
		pipe_holds_settling = breaks;
		assert_int_equal(world.outstanding, 1);
		if (breaks)
			pipe_break(pipe_first_channel(1));
		settle();
		pipe_holds_settling = false;
		assert_int_equal(world.accesses[1].err, breaks ? FI_ECONNRESET : 0);
		world_close();
	}
}

/* Put a frame before a node, with a payload that starts with @request. */
static void forge(size_t node, struct frame frame, struct rma_header request)
{
	static uint8_t bytes[FRAME_HEAD_SIZE + FRAME_WHOLE_MAX];

	frame_pack(bytes, frame);
	memcpy(bytes + FRAME_HEAD_SIZE, &request, sizeof(request));
	pipe_forge(pipe_first_channel(node + 1), bytes, FRAME_HEAD_SIZE + frame_len(frame.control));
}

static struct frame request_with(size_t data_len)
{
	return (struct frame){ frame_control(FRAME_RMA, sizeof(struct rma_header) + data_len), KEY,
			       0 };
}

static void require_dropped(size_t node, const char *cause)
{
	while (pipe_first_channel(node + 1))
		poll_node(node);
	assert_contains(take_log(NULL), cause);
	assert_memory_equal(world.memory, world.model, REGION);
}

/* Read until the target, if its link allows, has answered within the call that brought the read. */
static void await_fast_path(void)
{
	for (size_t before = pipe_answers_taken;
	     pipe_takes_frames && pipe_answers_taken == before;) {
		assert_true(world.posted + 1 < ACCESSES);
		assert_ok(post(RMA_READ, 8, false));
		settle();
	}
}

static void a_request_that_makes_no_sense_touches_nothing(void **state)
{
	const struct {
		struct frame frame;
		struct rma_header request;
		const char *cause;
	} lies[] = {
		{ { frame_control(FRAME_RMA, 23), KEY, 0 }, { 0 }, "malformed" },
		{ request_with(9), { 8, 0, RMA_WRITE, 1, 0, 0, 0 }, "malformed" },
		{ request_with(7), { 8, 0, RMA_WRITE, 1, 0, 0, 0 }, "malformed" },
		{ request_with(8), { 8, 0, RMA_WRITE, 2, 0, 0, 0 }, "malformed" },
		{ request_with(104), { 8, 0, RMA_WRITE, 5, 0, 0, 0 }, "malformed" },
		{ request_with(8), { 8, 0, RMA_COMPARE + 1, 1, FI_UINT8, FI_SUM, 0 }, "malformed" },
		{ request_with(8), { 8, 0, RMA_ATOMIC, 1, 200, FI_SUM, 0 }, "malformed" },
		{ request_with(8), { 8, 0, RMA_ATOMIC, 1, FI_UINT8, 200, 0 }, "malformed" },
		{ request_with(8), { 8, 0, RMA_FETCH, 1, FI_UINT8, FI_CSWAP, 0 }, "malformed" },
		{ request_with(8), { 8, 0, RMA_COMPARE, 1, FI_UINT64, FI_CSWAP, 0 }, "malformed" },
		{ request_with(8), { 8, 0, RMA_READ, 1, 0, 0, 0 }, "malformed" },
		{ request_with(7), { 7, 0, RMA_ATOMIC, 1, FI_UINT64, FI_SUM, 0 }, "malformed" },
		{ request_with(0), { 20000, 0, RMA_ATOMIC, 1, FI_UINT8, FI_SUM, 0 }, "malformed" },
		{ { frame_control(FRAME_RMA_DATA, 8), 0, 0 },
		  { 0 },
		  "belongs to no RMA operation" },
		{ { FRAME_RESULT, UINT64_C(1) << WEFT_ID_INDEX_BITS, 0 }, { 0 }, "not asked for" },
		{ { FRAME_RMA_FIN, 1, 0 }, { 0 }, "has no remote key" },
		{ { FRAME_RKEY, 0, 0 }, { 0 }, "remote key that was not asked for" },
		{ { frame_control(FRAME_RKEY_REQUEST, sizeof(struct rma_header)), KEY, 0 },
		  { 8, 0, RMA_READ, 1, 0, 0, 0 },
		  "remote key that it cannot use" },
		{ { FRAME_RX_CONTEXT, 1, 0 }, { 0 }, "receive context that is not there" },
	};

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(lies); i++) {
		for (enum link_kind link = LAYER; link <= FRAMES; link++) {
			connect_nodes(link);
			await_fast_path();
			forge(1, lies[i].frame, lies[i].request);
			require_dropped(1, lies[i].cause);
			world_close();
		}
	}
}

static void the_fast_path_refuses_what_a_region_does_not_allow(void **state)
{
	const struct {
		uint64_t addr, rights;
		int err;
	} cases[] = { { REGION - 7, FI_REMOTE_WRITE, FI_EFAULT },
		      { UINT64_MAX - 3, FI_REMOTE_WRITE, FI_EFAULT },
		      { 0, 0, FI_EACCES } };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(cases); i++) {
		struct access *access = &world.accesses[ACCESSES - 1];

		connect_nodes(FRAMES);
		assert_ok(fi_close(&world.mr->fid));
		assert_ok(fi_mr_reg(world.domain, world.memory, REGION,
				    FI_REMOTE_READ | cases[i].rights, 0, KEY, 0, &world.mr, NULL));
		await_fast_path();
		access->done = false;
		assert_ok(
			fi_write(world.eps[0], "12345678", 8, NULL, 1, cases[i].addr, KEY, access));
		world.outstanding++;
		settle();
		assert_int_equal(access->err, cases[i].err);
		assert_memory_equal(world.memory, world.model, REGION);
		world_close();
	}
}

static void a_peer_that_reads_no_replies_is_dropped(void **state)
{
	size_t requests = 0;

	connect_nodes(LAYER);
	for (; pipe_first_channel(2); requests++) {
		forge(1, request_with(0), (struct rma_header){ REGION, 1, RMA_READ, 1, 0, 0, 0 });
		for (int i = 0; i < 5; i++)
			poll_node(1);
		assert_true(requests < (size_t)2 * RMA_LOAD_MAX);
	}
	assert_true(requests >= RMA_LOAD_MAX);
	require_dropped(1, "more RMA operations under way");
	world_close();
}

static void a_result_of_the_wrong_length_fails_its_read(void **state)
{
	const uint64_t second_id = UINT64_C(2) << WEFT_ID_INDEX_BITS;

	for (size_t len = 7; len <= 9; len += 2) {
		connect_nodes(LAYER);
		assert_ok(post(RMA_READ, 8, false));
		for (int i = 0; i < 100; i++)
			poll_node(0);
		forge(0, (struct frame){ frame_control(FRAME_RESULT, len), second_id, 0 },
		      (struct rma_header){ 0 });
		while (world.outstanding)
			poll_node(0);
		assert_int_equal(world.accesses[1].err, EPROTO);
		world_close();
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(accesses_act_as_if_one_at_a_time),
		cmocka_unit_test(a_region_closes_at_any_moment),
		cmocka_unit_test(every_access_ends_once_despite_faults),
		cmocka_unit_test(a_send_completes_only_once_it_is_settled),
		cmocka_unit_test(a_request_that_makes_no_sense_touches_nothing),
		cmocka_unit_test(the_fast_path_refuses_what_a_region_does_not_allow),
		cmocka_unit_test(a_peer_that_reads_no_replies_is_dropped),
		cmocka_unit_test(a_result_of_the_wrong_length_fails_its_read),
	};

	return cmocka_run_group_tests_name("access", tests, NULL, NULL);
}
