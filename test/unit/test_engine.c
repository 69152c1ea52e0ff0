/* SPDX-License-Identifier: BSD-2-Clause */
/* The engine on an awkward link: random traffic, broken connections, and peers that lie. */
#include <weft/ids.h>

#include "src/engine/wire/frame.h"
#include "src/tools/pattern.h"
#include "test/unit/pipe_link.h"
#include "test/unit/unit.h"
#include "util/post/post.h"

#define NODES 3
#define MESSAGES 150
#define LEN_MAX 20000
#define PATIENCE (20 * WEFT_SEC)

struct operation {
	bool posted, done;
	struct fi_cq_err_entry result;
	size_t len;
	char buf[LEN_MAX];
};

/* Message i of a flow has i as its CQ data, and a payload made from i. */
struct flow {
	size_t sent, posted;
	struct operation sends[MESSAGES], receives[MESSAGES];
};

static struct {
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_ep *eps[NODES];
	struct fid_cq *cqs[NODES];
	struct flow flows[NODES][NODES];
	size_t outstanding;
	uint64_t deadline;
} world;

static void world_open(void)
{
	struct fi_info *info = weft_info_alloc();
	struct fi_cq_attr attr = { .size = 4, .format = FI_CQ_FORMAT_TAGGED };

	setenv("FI_WEFT_LINGER_MS", "0", 1);
	info->domain_attr->threading = draw(2) ? FI_THREAD_DOMAIN : FI_THREAD_SAFE;
	assert_ok(weft_fabric_open(&weft_transfer_ops, &pipe_provider, "pipe", FI_VERSION(1, 17),
				   &world.fabric, NULL));
	assert_ok(fi_domain(world.fabric, info, &world.domain, NULL));
	assert_ok(fi_av_open(world.domain, &(struct fi_av_attr){ 0 }, &world.av, NULL));
	for (uint64_t node = 0; node < NODES; node++) {
		assert_ok(fi_cq_open(world.domain, &attr, &world.cqs[node], NULL));
		assert_ok(fi_endpoint(world.domain, info, &world.eps[node], NULL));
		assert_ok(fi_ep_bind(world.eps[node], &world.cqs[node]->fid, FI_SEND | FI_RECV));
		assert_ok(fi_ep_bind(world.eps[node], &world.av->fid, 0));
		assert_ok(fi_enable(world.eps[node]));
		assert_int_equal(fi_av_insert(world.av, &(uint64_t){ node + 1 }, 1, NULL, 0, NULL),
				 1);
		for (size_t to = 0; to < NODES; to++) {
			world.flows[node][to].sent = 0;
			world.flows[node][to].posted = 0;
		}
	}
	weft_info_free(info);
	world.outstanding = 0;
	world.deadline = weft_now() + PATIENCE;
	take_log(NULL);
}

static void world_close(void)
{
	for (size_t node = 0; node < NODES; node++) {
		assert_ok(fi_close(&world.eps[node]->fid));
		assert_ok(fi_close(&world.cqs[node]->fid));
	}
	assert_ok(fi_close(&world.av->fid));
	assert_ok(fi_close(&world.domain->fid));
	assert_ok(fi_close(&world.fabric->fid));
}

static void poll_node(size_t node)
{
	struct fi_cq_err_entry entry = { 0 };
	ssize_t ret = fi_cq_read(world.cqs[node], &entry, 1);
	struct operation *op;

	assert_true(weft_now() < world.deadline);
	if (ret == -FI_EAGAIN)
		return;
	assert_returns(ret == -FI_EAVAIL ? fi_cq_readerr(world.cqs[node], &entry, 0) : ret, 1);
	op = entry.op_context;
	assert_true(op && op->posted && !op->done);
	op->done = true;
	op->result = entry;
	world.outstanding--;
}

static void settle(void)
{
	for (int quiet = 0; world.outstanding || quiet < 300; quiet++)
		poll_node(draw(NODES));
}

static struct fi_msg_tagged describe(struct operation *op, struct iovec *iov, fi_addr_t addr)
{
	size_t cut = draw(op->len + 1);

	iov[0] = (struct iovec){ op->buf, cut };
	iov[1] = (struct iovec){ op->buf + cut, op->len - cut };
	op->done = false;
	return (struct fi_msg_tagged){ iov, NULL, 2, addr, 0, 0, op, 0 };
}

static ssize_t send_next(size_t from, size_t to, size_t len, uint64_t flags)
{
	struct flow *flow = &world.flows[from][to];
	struct operation *op = &flow->sends[flow->sent];
	struct fi_msg_tagged msg;
	struct iovec iov[2];
	ssize_t ret;

	op->len = len;
	msg = describe(op, iov, to);
	msg.data = flow->sent;
	tool_pattern_fill(op->buf, len, flow->sent);
	ret = fi_tsendmsg(world.eps[from], &msg, flags | FI_REMOTE_CQ_DATA);
	if (flags & FI_INJECT)
		memset(op->buf, 0, len);
	op->posted = !ret;
	flow->sent += op->posted;
	world.outstanding += op->posted;
	return ret;
}

static struct operation *receive_next(size_t from, size_t to, size_t room)
{
	struct flow *flow = &world.flows[from][to];
	struct operation *op = &flow->receives[flow->posted];
	struct fi_msg_tagged msg;
	struct iovec iov[2];
	ssize_t ret;

	op->len = room;
	msg = describe(op, iov, from);
	ret = fi_trecvmsg(world.eps[to], &msg, 0);
	assert_true(!ret || ret == -FI_ENOMEM);
	op->posted = !ret;
	flow->posted += op->posted;
	world.outstanding += op->posted;
	return op;
}

static ssize_t send_at_random(size_t from, size_t to)
{
	static const uint64_t levels[] = {
		0, 0, 0, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE
	};
	static const size_t bounds[] = { 50, 300, INJECT_SHORT + 3, PIPE_EAGER_MAX + 3, LEN_MAX };
	size_t len = draw(bounds[draw(WEFT_ARRAY_SIZE(bounds))]);

	return send_next(from, to, len,
			 levels[draw(WEFT_ARRAY_SIZE(levels))] |
				 (len <= INJECT_SHORT && draw(2) ? FI_INJECT : 0));
}

static void require_delivered(const struct flow *flow, const struct operation *receive)
{
	size_t len = flow->sends[receive->result.data].len, kept = weft_min(len, receive->len);

	assert_int_equal(receive->result.err, len > kept ? FI_ETRUNC : 0);
	assert_int_equal(receive->result.len, kept);
	assert_int_equal(tool_pattern_check(receive->buf, kept, receive->result.data), kept);
}

static bool all_posted(void)
{
	for (size_t i = 0; i < (size_t)NODES * NODES; i++)
		if (world.flows[i / NODES][i % NODES].sent < MESSAGES ||
		    world.flows[i / NODES][i % NODES].posted < MESSAGES)
			return false;
	return true;
}

/* Post some operation, or make some progress. Return the result of a send, or 0. */
static ssize_t step(size_t send_odds, size_t receive_odds)
{
	size_t from = draw(NODES), to = draw(NODES);
	struct flow *flow = &world.flows[from][to];

	if (!draw(send_odds) && flow->sent < MESSAGES)
		return send_at_random(from, to);
	if (!draw(receive_odds) && flow->posted < MESSAGES)
		receive_next(from, to, draw(10) ? LEN_MAX : draw(LEN_MAX));
	else
		poll_node(from);
	return 0;
}

static void every_message_arrives_once_and_in_order(void **state)
{
	for_each_seed(60) {
		size_t send_odds = 1 + draw(20), receive_odds = 2 + draw(60);

		setenv("FI_WEFT_UNEXPECTED_MAX", draw(2) ? "64K" : "", 1);
		world_open();
		while (!all_posted()) {
			ssize_t ret = step(send_odds, receive_odds);

			assert_true(!ret || ret == -FI_EAGAIN);
		}
		settle();
		for (size_t i = 0; i < (size_t)NODES * NODES * MESSAGES; i++) {
			const struct flow *flow =
				&world.flows[i / MESSAGES / NODES][i / MESSAGES % NODES];

			assert_int_equal(flow->sends[i % MESSAGES].result.err, 0);
			assert_int_equal(flow->receives[i % MESSAGES].result.data, i % MESSAGES);
			require_delivered(flow, &flow->receives[i % MESSAGES]);
		}
		world_close();
	}
	unsetenv("FI_WEFT_UNEXPECTED_MAX");
	assert_true(pipe_cut_injects > 100);
}

/* With faults a message may be lost, but what arrives is right, and in order. */
static void require_no_disorder(const struct flow *flow)
{
	size_t next = 0;

	for (size_t i = 0; i < flow->posted; i++) {
		const struct operation *receive = &flow->receives[i];

		if (receive->result.err && receive->result.err != FI_ETRUNC)
			continue;
		assert_true(receive->result.data >= next);
		next = receive->result.data + 1;
		require_delivered(flow, receive);
	}
}

/* Lost messages leave receives that nothing will match, and failed receives leave messages. */
static void clear_leftovers(void)
{
	static struct operation sweeper;

	for (size_t i = 0; i < (size_t)NODES * NODES * MESSAGES; i++)
		fi_cancel(&world.eps[i / MESSAGES % NODES]->fid,
			  &world.flows[i / MESSAGES / NODES][i / MESSAGES % NODES]
				   .receives[i % MESSAGES]);
	while (world.outstanding) {
		size_t node = draw(NODES);
		struct fi_msg_tagged msg = { .addr = FI_ADDR_UNSPEC, .context = &sweeper };

		sweeper.posted = true;
		sweeper.done = false;
		world.outstanding++;
		assert_ok(fi_trecvmsg(world.eps[node], &msg, FI_PEEK | FI_DISCARD));
		while (!sweeper.done)
			poll_node(node);
		fi_cq_read(world.cqs[node], NULL, 0);
	}
}

static void every_operation_ends_once_despite_faults(void **state)
{
	size_t failed_sends = 0;

	for_each_seed(60) {
		world_open();
		for (int i = 0; i < 12000; i++) {
			struct pipe_end *end = pipe_first_channel(1 + draw(NODES));

			if (!draw(2000) && end)
				pipe_break(end);
			if (!draw(500))
				fail_allocations((long)draw(5), 1);
			step(10, 10);
		}
		allocation_failed();
		clear_leftovers();
		for (size_t i = 0; i < (size_t)NODES * NODES; i++) {
			const struct flow *flow = &world.flows[i / NODES][i % NODES];

			require_no_disorder(flow);
			for (size_t k = 0; k < flow->sent; k++)
				failed_sends += flow->sends[k].result.err != 0;
		}
		world_close();
	}
	assert_true(failed_sends > 100);
}

static void connect_0_and_1(void)
{
	world_open();
	assert_ok(send_next(0, 1, 8, 0));
	receive_next(0, 1, 8);
	settle();
}

static void a_gap_is_never_bridged_in_silence(void **state)
{
	struct flow *flow = &world.flows[0][1];

	for_each_seed(20) {
		connect_0_and_1();
		assert_ok(send_next(0, 1, 8, 0));
		while (world.outstanding)
			poll_node(0);
		assert_int_equal(flow->sends[1].result.err, 0);
		pipe_break(pipe_first_channel(1));
		settle();

		assert_ok(send_next(0, 1, 8, 0));
		settle();
		assert_int_equal(flow->sends[2].result.err, FI_ECONNRESET);
		assert_contains(take_log(NULL), "may have lost");
		assert_ok(send_next(0, 1, 8, 0));
		receive_next(0, 1, 8);
		settle();
		assert_int_equal(flow->receives[1].result.data, 3);
		world_close();
	}
}

static void forge(uint64_t address, struct frame frame)
{
	static uint8_t bytes[FRAME_HEAD_SIZE + FRAME_WHOLE_MAX];

	frame_pack(bytes, frame);
	pipe_forge(pipe_first_channel(address), bytes,
		   FRAME_HEAD_SIZE + weft_min(frame_len(frame.control), FRAME_WHOLE_MAX));
}

static void a_frame_that_makes_no_sense_fails_only_its_peer(void **state)
{
	const uint64_t first_id = UINT64_C(1) << WEFT_ID_INDEX_BITS;
	const struct {
		struct frame frame;
		const char *cause;
	} lies[] = {
		{ { 0, 0, 0 }, "no known kind" },
		{ { FRAME_HELLO, WIRE_GREETING, 0 }, "no known kind" },
		{ { frame_control(FRAME_MESSAGE, FRAME_LEN_MAX), 0, 0 }, "more than its credit" },
		{ { frame_control(FRAME_RTS, 15), 0, 0 }, "RTS has a wrong length" },
		{ { frame_control(FRAME_RTS, 1000), 0, 0 }, "RTS has a wrong length" },
		{ { frame_control(FRAME_ACK, 5000), 0, 0 }, "too long" },
		{ { frame_control(FRAME_CTS, 8), first_id, LEN_MAX + 1 }, "answers no RTS" },
		{ { frame_control(FRAME_CTS, 8), 2 * first_id, 1 }, "answers no RTS" },
		{ { frame_control(FRAME_CTS, 7), first_id, 1 }, "answers no RTS" },
		{ { FRAME_FIN, first_id + 1000000, 0 }, "answers no RTS" },
		{ { frame_control(FRAME_DATA, 8), first_id, 0 }, "not asked for" },
		{ { FRAME_ACK, 1, 0 }, "acknowledged more" },
		{ { FRAME_CREDIT, UINT64_MAX, 0 }, "more credit" },
	};

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(lies); i++) {
		struct operation *bystander;

		connect_0_and_1();
		assert_ok(send_next(0, 1, LEN_MAX, 0));
		for (int polls = 0; polls < 300; polls++)
			poll_node(draw(NODES));
		forge(1, lies[i].frame);
		assert_ok(send_next(2, 0, 100, 0));
		bystander = receive_next(2, 0, 100);
		settle();
		assert_int_equal(world.flows[0][1].sends[1].result.err, EPROTO);
		assert_contains(take_log(NULL), lies[i].cause);
		require_delivered(&world.flows[2][0], bystander);
		world_close();
	}
}

static void another_version_of_the_protocol_is_named(void **state)
{
	world_open();
	assert_ok(send_next(0, 1, 8, 0));
	forge(1, (struct frame){ FRAME_REFUSE, WIRE_MAGIC << 32 | 100, 0 });
	while (world.outstanding)
		poll_node(0);
	assert_int_equal(world.flows[0][1].sends[0].result.err, EPROTONOSUPPORT);
	assert_contains(take_log(NULL), "version 100 of Weft's protocol, and this is version ");
	world_close();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_message_arrives_once_and_in_order),
		cmocka_unit_test(every_operation_ends_once_despite_faults),
		cmocka_unit_test(a_gap_is_never_bridged_in_silence),
		cmocka_unit_test(a_frame_that_makes_no_sense_fails_only_its_peer),
		cmocka_unit_test(another_version_of_the_protocol_is_named),
	};

	return cmocka_run_group_tests_name("engine", tests, NULL, NULL);
}
