/* SPDX-License-Identifier: BSD-2-Clause */
/* The rules on short messages and datagrams, between the two domains of this process. */
#include "test/aries/rules/bench.h"

struct pair {
	gni_ep_handle_t from, to;
};

static gni_smsg_attr_t mailbox_of(const struct node *node)
{
	return (gni_smsg_attr_t){ .msg_type = GNI_SMSG_TYPE_MBOX_AUTO_RETRANSMIT,
				  .msg_buffer = node->memory,
				  .buff_size = AREA,
				  .mem_hndl = node->handle,
				  .mbox_maxcredit = CREDITS,
				  .msg_maxsize = MESSAGE_MAX };
}

static struct pair pair_open(struct bench *bench)
{
	return (struct pair){ ep_between(&bench->own, &bench->other),
			      ep_between(&bench->other, &bench->own) };
}

static struct pair mailboxes_open(struct bench *bench)
{
	gni_smsg_attr_t own = mailbox_of(&bench->own), other = mailbox_of(&bench->other);
	struct pair pair = pair_open(bench);

	assert_ok(GNI_SmsgInit(pair.from, &own, &other));
	assert_ok(GNI_SmsgInit(pair.to, &other, &own));
	return pair;
}

static void pair_close(struct pair pair)
{
	assert_ok(GNI_EpDestroy(pair.from));
	assert_ok(GNI_EpDestroy(pair.to));
}

static gni_return_t send_number(struct bench *bench, struct pair pair, uint32_t number)
{
	gni_return_t rc = GNI_SmsgSendWTag(pair.from, &number, sizeof(number), NULL, 0, number, 3);
	gni_cq_entry_t event;

	if (rc)
		return rc;
	assert_ok(next_event(bench->own.source, &event));
	assert_int_equal(GNI_CQ_GET_TYPE(event), GNI_CQ_EVENT_TYPE_SMSG);
	assert_int_equal(GNI_CQ_GET_MSG_ID(event), number);
	return rc;
}

/* Take the next event and its message. Return whether the event came first. */
static bool take_number(struct bench *bench, struct pair pair, uint32_t number, void **message)
{
	uint8_t tag = GNI_SMSG_ANY_TAG;
	gni_cq_entry_t event;
	bool early = false;

	assert_ok(next_event(bench->other.arrivals, &event));
	while (GNI_SmsgGetNextWTag(pair.to, message, &tag) == GNI_RC_NOT_DONE)
		early = true;
	assert_int_equal(tag, 3);
	assert_memory_equal(*message, &number, sizeof(number));
	return early;
}

static void rule_8_credit_returns_on_release(void **state)
{
	struct pair pair = mailboxes_open(*state);
	char big[MESSAGE_MAX] = "";
	void *message;

	assert_breaks(8, GNI_SmsgSendWTag(pair.from, big, 1, big, sizeof(big), 0, 0),
		      GNI_RC_ERROR_RESOURCE);
	for (uint32_t i = 0; i < CREDITS; i++)
		assert_ok(send_number(*state, pair, i));
	assert_int_equal(GNI_SmsgRelease(pair.to), GNI_RC_NOT_DONE);
	take_number(*state, pair, 0, &message);
	assert_int_equal(send_number(*state, pair, CREDITS), GNI_RC_NOT_DONE);
	assert_int_equal(GNI_SmsgGetNextWTag(pair.to, &message, &(uint8_t){ 4 }), GNI_RC_NO_MATCH);
	assert_ok(GNI_SmsgRelease(pair.to));
	assert_false(all_are(message, sizeof(uint32_t), 0));
	assert_ok(send_number(*state, pair, CREDITS));
	pair_close(pair);
}

static void rule_8_order_is_kept_and_an_event_may_come_first(void **state)
{
	struct pair pair = mailboxes_open(*state);
	int early = 0;

	for (uint32_t i = 0; i < 100 * CREDITS; i += CREDITS) {
		for (uint32_t k = i; k < i + CREDITS; k++)
			assert_ok(send_number(*state, pair, k));
		for (uint32_t k = i; k < i + CREDITS; k++) {
			void *message;

			early += take_number(*state, pair, k, &message);
			assert_ok(GNI_SmsgRelease(pair.to));
		}
	}
	assert_in_range(early, 1, 100 * CREDITS - 1);
	pair_close(pair);
}

static void rule_8_a_mailbox_is_aligned_and_registered_with_a_queue(void **state)
{
	struct bench *bench = *state;
	gni_smsg_attr_t own = mailbox_of(&bench->own), far = mailbox_of(bench->far);

	own.mbox_offset = 8;
	assert_breaks(8, GNI_SmsgInit(bench->ep, &own, &far), GNI_RC_INVALID_PARAM);
	own.mbox_offset = 0;
	own.mem_hndl = bench->own.read_only;
	assert_breaks(4, GNI_SmsgInit(bench->ep, &own, &far), GNI_RC_INVALID_PARAM);
}

static gni_post_state_t end_of(const struct node *node, gni_ep_handle_t ep, uint32_t *peer)
{
	gni_post_state_t state;
	uint32_t addr;
	uint64_t id;

	assert_ok(GNI_PostdataProbeWaitById(node->nic, 10000, &id));
	assert_ok(GNI_EpPostDataTestById(ep, id, &state, &addr, peer));
	return state;
}

static void swap(struct bench *bench, struct pair pair)
{
	char at_own[4], at_other[4];
	uint32_t peer;

	assert_ok(GNI_EpPostDataWId(pair.to, "two", 4, at_other, 4, 2));
	assert_ok(GNI_EpPostDataWId(pair.from, "one", 4, at_own, 4, 1));
	assert_int_equal(end_of(&bench->own, pair.from, &peer), GNI_POST_COMPLETED);
	assert_int_equal(end_of(&bench->other, pair.to, &peer), GNI_POST_COMPLETED);
	assert_int_equal(peer, bench->own.id);
	assert_string_equal(at_own, "two");
	assert_string_equal(at_other, "one");
	pair_close(pair);
}

static void rule_10_a_datagram_pairs_with_a_wildcard_or_a_crossing_one(void **state)
{
	struct bench *bench = *state;

	swap(bench, (struct pair){ ep_between(&bench->own, &bench->other),
				   ep_between(&bench->other, NULL) });
	swap(bench, pair_open(bench));
}

static void rule_10_a_datagram_is_short_alone_and_may_end_unpaired(void **state)
{
	struct bench *bench = *state;
	struct node nobody = { .id = ~bench->own.id, .addr = bench->own.addr };
	gni_ep_handle_t lonely = ep_between(&bench->own, &nobody);
	char bytes[GNI_DATAGRAM_MAXSIZE + 1] = "";
	uint32_t peer;

	assert_breaks(10, GNI_EpPostDataWId(bench->ep, bytes, sizeof(bytes), NULL, 0, 1),
		      GNI_RC_SIZE_ERROR);
	assert_int_equal(GNI_EpPostDataCancelById(bench->ep, 1), GNI_RC_NO_MATCH);
	assert_ok(GNI_EpPostDataWId(bench->ep, bytes, 1, NULL, 0, 1));
	assert_breaks(10, GNI_EpPostDataWId(bench->ep, bytes, 1, NULL, 0, 2),
		      GNI_RC_ERROR_RESOURCE);
	assert_ok(GNI_EpPostDataCancelById(bench->ep, 1));
	assert_int_equal(end_of(&bench->own, bench->ep, &peer), GNI_POST_TERMINATED);
	assert_ok(GNI_EpPostDataWId(lonely, bytes, 1, NULL, 0, 1));
	assert_int_equal(end_of(&bench->own, lonely, &peer), GNI_POST_TIMEOUT);
	assert_ok(GNI_EpDestroy(lonely));
}

int run_message_tests(void)
{
	const struct CMUnitTest tests[] = {
		bench_test(rule_8_credit_returns_on_release),
		bench_test(rule_8_order_is_kept_and_an_event_may_come_first),
		bench_test(rule_8_a_mailbox_is_aligned_and_registered_with_a_queue),
		bench_test(rule_10_a_datagram_pairs_with_a_wildcard_or_a_crossing_one),
		bench_test(rule_10_a_datagram_is_short_alone_and_may_end_unpaired),
	};

	return cmocka_run_group_tests_name("messages", tests, NULL, NULL);
}
