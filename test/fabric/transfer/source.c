/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_SOURCE_ERR: a message from a stranger comes whole, as an error that holds its address. */
#include "test/fabric/transfer/transfer.h"

#define CAPS (FI_TAGGED | FI_SOURCE | FI_SOURCE_ERR)

/* Rank 0 is the stranger. Rank 1 gets the error, with the address in @room if there is any. */
static struct fi_cq_err_entry hear_stranger(struct rig *rig, enum verb verb, size_t len, bool early,
					    struct iovec room)
{
	char *buf = local_pattern(rig, len, rig->rank ? 0 : len);
	struct request *request = request_new(rig, verb, buf, len, NOWHERE);
	struct fi_cq_err_entry error = { .err_data = room.iov_base, .err_data_size = room.iov_len };
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
	ssize_t ret;

	request->tag = verb == TSEND ? 5 : 0;
	if (!rig->rank) {
		request_post(rig, request);
		if (!early)
			settle(rig);
		request_await(rig, request);
		return error;
	}
	if (!early)
		settle(rig);
	request->verb = verb == TSEND ? TRECV : RECV;
	rig->peer = FI_ADDR_UNSPEC;
	request_post(rig, request);
	do
		ret = fi_cq_readfrom(rig->cq, &entry, 1, &source);
	while (ret == -FI_EAGAIN);
	expect_equal(ret, -FI_EAVAIL);
	require_equal(fi_cq_readerr(rig->cq, &error, 0), 1);
	expect_equal(error.err, FI_EADDRNOTAVAIL);
	expect_equal(error.flags, verb_flags(request->verb));
	expect(error.op_context == &request->op && error.len == len);
	expect(verb == SEND || error.tag == request->tag);
	require_pattern(buf, len, len);
	return error;
}

static void require_address(struct rig *rig, const struct fi_cq_err_entry *error, size_t len)
{
	require_equal(error->err_data_size, len);
	require(!memcmp(error->err_data, rig->names[0], len));
}

TRANSFER_CASE(strangers_message_holds_its_address, .caps = CAPS, .no_insert = true)
{
	char room[ADDR_ROOM];

	if (!rig->rank)
		rig_insert(rig, 1);
	for (size_t i = 0; i < 2 * COUNT(protocol_sizes); i++) {
		struct fi_cq_err_entry error =
			hear_stranger(rig, i / 2 % 2 ? SEND : TSEND, protocol_sizes[i / 2], i % 2,
				      (struct iovec){ room, i % 3 ? sizeof(room) : 0 });

		if (rig->rank) {
			require(!(i % 3) || error.err_data == room);
			require_address(rig, &error, rig->name_len);
		}
		rig_meet(rig);
	}
}

TRANSFER_CASE(address_is_cut_to_its_room, .caps = CAPS, .no_insert = true)
{
	struct fi_cq_err_entry error;
	char room[8] = { 0 };

	if (!rig->rank)
		rig_insert(rig, 1);
	error = hear_stranger(rig, SEND, WORD, true, (struct iovec){ room, 3 });
	if (rig->rank)
		require_address(rig, &error, 3);
	require(all_bytes_are(room + 3, sizeof(room) - 3, 0));
}

TRANSFER_CASE(inserted_stranger_is_known, .caps = CAPS, .no_insert = true)
{
	struct request *receive = request_word(rig, RECV, 0, NOWHERE);
	struct fi_cq_err_entry error;

	if (!rig->rank)
		rig_insert(rig, 1);
	error = hear_stranger(rig, SEND, WORD, true, (struct iovec){ 0 });
	if (rig->rank)
		require_equal(fi_av_insert(rig->av, error.err_data, 1, &rig->peer, 0, NULL), 1);
	rig_meet(rig);
	request_post(rig, receive);
	request_run(rig, request_word(rig, SEND, 7, NOWHERE));
	request_await(rig, receive);
	require_equal(receive->op.source, rig->peer);
	require_equal(*words(&receive->local), 7);
	rig_meet(rig);
	if (rig->rank)
		require_ok(fi_av_remove(rig->av, &rig->peer, 1, 0));
	rig_meet(rig);
	if (check_on_weft()) /* It keeps the connection, and the peer is a stranger again. */
		hear_stranger(rig, SEND, WORD, true, (struct iovec){ 0 });
}

static struct fid_cntr *arrivals;

static void count_arrivals(struct rig *rig)
{
	arrivals = counter_bind(rig, FI_RECV | FI_REMOTE_WRITE, FI_WAIT_NONE);
}

/* The buffer's release is an entry of its own, which no program can take for a failure. */
TRANSFER_CASE(strangers_fill_buffers_and_send_cq_data,
	      .caps = CAPS | FI_MULTI_RECV | FI_RMA | FI_RMA_EVENT, .prepare = count_arrivals,
	      .no_insert = true, .weft_only = true)
{
	struct window window = window_open(rig, WORD, FI_REMOTE_WRITE);
	struct request *message = request_word(rig, rig->rank ? RECV : SEND, 7, NOWHERE);
	struct request *write = request_word(rig, WRITE, 7, window.peer);
	const struct fi_cq_err_entry *entries = journal.entries;

	if (!rig->rank) {
		rig_insert(rig, 1);
		rig_meet(rig); /* The write would pass a message that had no receive yet. */
		request_run(rig, message);
		write->form = WITH_DATA;
		write->data = 9;
		request_run(rig, write);
		return;
	}
	journal_watch(rig, NULL);
	journal_watch(rig, &message->op);
	message->flags = FI_MULTI_RECV;
	rig->peer = FI_ADDR_UNSPEC;
	request_post(rig, message);
	rig_meet(rig);
	eventually(rig, journal.count == 3);
	require(entries[0].err == FI_EADDRNOTAVAIL && entries[0].buf == words(&message->local));
	require(!entries[1].err && entries[1].flags == FI_MULTI_RECV);
	require(entries[2].err == FI_EADDRNOTAVAIL && entries[2].data == 9);
	expect_counts(rig, arrivals, 2, 0);
}
