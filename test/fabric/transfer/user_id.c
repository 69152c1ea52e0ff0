/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_AV_USER_ID: a completion shows the application's own value as its source. */
#include "test/fabric/transfer/transfer.h"

#define ID UINT64_C(0x1234567800000000)
#define WITH_IDS .types = ON_RDM | ON_DGRAM, .no_insert = true, PORTABLE
#define CAPS (FI_SOURCE | FI_AV_USER_ID)

/* fi_av_set_user_id(), which the headers have from 1.20 on. */
static int set_user_id(struct fid_av *av, fi_addr_t index, fi_addr_t id)
{
	const struct {
		size_t size;
		void (*earlier[9])(void);
		int (*set_user_id)(struct fid_av *av, fi_addr_t index, fi_addr_t id,
				   uint64_t flags);
	} *ops = (const void *)av->ops;

	return ops->size < sizeof(*ops) ? -FI_ENOSYS : ops->set_user_id(av, index, id, 0);
}

static void insert_with_id(struct rig *rig, fi_addr_t id)
{
	rig->peer = id;
	require_equal(fi_av_insert(rig->av, rig->names[!rig->rank], 1, &rig->peer, FI_AV_USER_ID,
				   NULL),
		      1);
}

/* Several short messages, so that some would take the fast path, and then a long one. */
static void expect_source(struct rig *rig, fi_addr_t source)
{
	for (int i = 0; i < 4; i++) {
		size_t len = i < 3 ? WORD :
				     least(rig_fit(rig, MIB), rig->type == FI_EP_DGRAM ? KIB : MIB);
		struct request *receive =
			request_new(rig, RECV, local_alloc(rig, len), len, NOWHERE);

		receive->form = PLAIN;
		request_post(rig, receive);
		rig_meet(rig);
		request_run(rig, request_new(rig, SEND, local_alloc(rig, len), len, NOWHERE));
		request_await(rig, receive);
		expect_equal(receive->op.source, source);
	}
}

TRANSFER_CASE(an_insert_gives_the_id, .caps = CAPS, WITH_IDS)
{
	rig_insert(rig, rig->rank);
	insert_with_id(rig, ID);
	require_equal(rig->peer, 1);
	expect_source(rig, ID);
}

TRANSFER_CASE(the_flag_needs_no_capability, .caps = FI_SOURCE, WITH_IDS)
{
	insert_with_id(rig, 0);
	expect_source(rig, 0);
	insert_with_id(rig, ID);
	expect_source(rig, ID);
}

TRANSFER_CASE(an_id_may_come_late_and_goes_with_its_address, .caps = CAPS, WITH_IDS)
{
	rig_insert(rig, !rig->rank);
	expect_source(rig, rig->peer);
	require_offered(set_user_id(rig->av, rig->peer, ID));
	expect_source(rig, ID);
	require_equal(set_user_id(rig->av, 77, ID), -FI_EINVAL);
	require_ok(fi_av_remove(rig->av, &rig->peer, 1, 0));
	rig_insert(rig, !rig->rank);
	expect_source(rig, rig->peer);
}

/* A sender with no id is still known, so its message is no error. */
TRANSFER_CASE(a_vector_opened_for_ids_shows_no_index, .caps = CAPS | FI_SOURCE_ERR,
	      .no_endpoint = true, WITH_IDS)
{
	rig_replace_av(rig, (struct fi_av_attr){ .flags = FI_AV_USER_ID });
	rig_open_endpoint(rig, rig->info);
	rig_introduce(rig, &rig->ep->fid);
	expect_source(rig, FI_ADDR_NOTAVAIL);
	require_offered(set_user_id(rig->av, rig->peer, ID));
	expect_source(rig, ID);
}

TRANSFER_CASE(peeks_and_cq_data_show_it, .caps = CAPS | FI_TAGGED | FI_RMA, .no_insert = true,
	      PORTABLE)
{
	struct window window = window_open(rig, WORD, REMOTE_ACCESS);
	struct request *write = request_word(rig, WRITE, 1, window.peer);
	struct request *peek = request_word(rig, TRECV, 0, NOWHERE);

	insert_with_id(rig, ID);
	journal_watch(rig, NULL);
	rig_meet(rig);
	write->form = WITH_DATA;
	request_run(rig, write);
	eventually(rig, journal.count == 1);
	require_equal(journal.sources[0], ID);
	request_run(rig, request_word(rig, TSEND, 1, NOWHERE));
	peek->flags = FI_PEEK;
	do
		peek->op = (struct op){ 0 };
	while (rig_wait(rig, &request_post(rig, peek)->op) == FI_ENOMSG);
	require_equal(peek->op.source, ID);
}

TRANSFER_CASE(a_named_vector_has_none, .ranks = 1, .weft_only = true)
{
	struct fi_av_attr attr = { .name = "user ids", .flags = FI_AV_USER_ID };
	fi_addr_t id = ID;
	struct fid_av *av;

	require_equal(fi_av_open(rig->domain, &attr, &av, NULL), -FI_EOPNOTSUPP);
	attr.flags = 0;
	av = rig_keep(rig, rig_new_av(rig, attr));
	require_equal(fi_av_insert(av, rig->names[0], 1, &id, FI_AV_USER_ID, NULL), -FI_EOPNOTSUPP);
}
