/* SPDX-License-Identifier: BSD-2-Clause */
/* Buffers that take many messages. Lengths are multiples of 64, in case a provider aligns them. */
#include "test/fabric/transfer/transfer.h"

#define MINIMUM 256
#define NO_COPIES "FI_SHM_DISABLE_CMA=1"
#define LENGTHS(...) ((const size_t[]){ __VA_ARGS__, SIZE_MAX })
#define NO_MESSAGES ((const size_t[]){ SIZE_MAX })

enum fate { KEPT, RELEASED };

/* The patterns of the messages are numbered, as sent and as they are expected. */
static struct request *sends[512];
static size_t sent, awaited, checked;
static struct fid_cntr *received;

static size_t minimum_of(struct rig *rig)
{
	size_t minimum = SIZE_MAX, size = sizeof(minimum);

	require_ok(
		fi_getopt(&rig->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, &size));
	require_equal(size, sizeof(minimum));
	return minimum;
}

static void set_minimum(struct rig *rig, size_t minimum)
{
	require_ok(fi_setopt(&rig->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum,
			     sizeof(minimum)));
}

static void usual_minimum(struct rig *rig)
{
	set_minimum(rig, MINIMUM);
}

#define MULTI_CASE(function, ...) \
	TRANSFER_CASE(function, .caps = FI_MULTI_RECV, .prepare = usual_minimum, __VA_ARGS__)

static struct request *buffer_new(struct rig *rig, size_t len)
{
	struct request *buffer = request_new(rig, RECV, local_alloc(rig, len), len, NOWHERE);

	buffer->flags = FI_MULTI_RECV;
	journal_watch(rig, &buffer->op);
	return buffer;
}

static struct request *buffer_post(struct rig *rig, size_t len)
{
	return request_post(rig, buffer_new(rig, len));
}

static void send_all(struct rig *rig, const size_t *lengths)
{
	rig_meet(rig);
	for (; *lengths != SIZE_MAX; lengths++, sent++) {
		require(sent < COUNT(sends));
		sends[sent] = request_new(rig, SEND, local_pattern(rig, *lengths, sent), *lengths,
					  NOWHERE);
		sends[sent]->flags = FI_COMPLETION;
		request_post(rig, sends[sent]);
	}
}

static void await_sends(struct rig *rig)
{
	while (awaited < sent)
		request_await(rig, sends[awaited++]);
}

/* How many of the buffer's entries have one of these flags. */
static size_t entries_with(const struct request *buffer, uint64_t flags)
{
	size_t count = 0;

	for (size_t i = 0; i < journal.count; i++)
		count += journal.entries[i].op_context == &buffer->op &&
			 journal.entries[i].flags & flags;
	return count;
}

static const struct fi_cq_err_entry *last_entry(const struct request *buffer)
{
	size_t i = journal.count;

	while (i && journal.entries[i - 1].op_context != &buffer->op)
		i--;
	require(i);
	return &journal.entries[i - 1];
}

/* Completions may come in any order, but places follow the order of sending. */
static const struct fi_cq_err_entry *message_from(const struct request *buffer, const char *at,
						  size_t len)
{
	const struct fi_cq_err_entry *found = NULL;

	for (size_t i = 0; i < journal.count; i++) {
		const struct fi_cq_err_entry *entry = &journal.entries[i];

		if (entry->op_context == &buffer->op && entry->flags & FI_RECV &&
		    !entry->len == !len && (!len || (char *)entry->buf >= at) &&
		    (!found || entry->buf < found->buf))
			found = entry;
	}
	require(found);
	return found;
}

/* The buffer's whole story: these messages, and if it was released, one last entry that says so. */
static void expect_buffer(struct rig *rig, const struct request *buffer, const size_t *lengths,
			  enum fate fate)
{
	const char *at = (char *)words(&buffer->local), *end = at + pieces_len(&buffer->local);
	size_t count = 0;

	while (lengths[count] != SIZE_MAX)
		count++;
	eventually(rig, entries_with(buffer, FI_RECV) >= count &&
				entries_with(buffer, FI_MULTI_RECV) >= fate);
	settle(rig);
	require_equal(entries_with(buffer, FI_RECV), count);
	require_equal(entries_with(buffer, FI_MULTI_RECV), fate);
	require(fate == KEPT || last_entry(buffer)->flags & FI_MULTI_RECV);
	for (size_t i = 0; i < count; i++) {
		const struct fi_cq_err_entry *entry = message_from(buffer, at, lengths[i]);

		require_equal(entry->err, 0);
		require_equal(entry->flags & ~FI_MULTI_RECV, FI_MSG | FI_RECV);
		require_equal(entry->len, lengths[i]);
		require(!check_on_weft() || entry->buf == at);
		if (entry->len) /* An empty message need have no place. */
			at = (char *)entry->buf + entry->len;
		require(at <= end);
		require_pattern(entry->buf, entry->len, checked++);
	}
	require(all_bytes_are(at, (size_t)(end - at), 0));
}

static void read_the_minimum_back(struct rig *rig)
{
	usual_minimum(rig);
	require_equal(minimum_of(rig), MINIMUM);
}

TRANSFER_CASE(minimum_is_kept_from_before_enabling, .caps = FI_MULTI_RECV,
	      .prepare = read_the_minimum_back)
{
	require_equal(minimum_of(rig), MINIMUM);
}

/* The minimum was set before the endpoint was enabled. Exactly that much space is enough. */
MULTI_CASE(released_below_the_minimum)
{
	struct request *first = buffer_post(rig, 1024), *second = buffer_post(rig, 1024);

	send_all(rig, LENGTHS(512, 256));
	expect_buffer(rig, first, LENGTHS(512, 256), KEPT);
	checked = 0;
	send_all(rig, LENGTHS(64, 128));
	expect_buffer(rig, first, LENGTHS(512, 256, 64), RELEASED);
	expect_buffer(rig, second, LENGTHS(128), KEPT);
	await_sends(rig);
}

static void no_minimum(struct rig *rig)
{
	set_minimum(rig, 0);
}

/* No space is below zero, so the API would let a full buffer stay posted. */
TRANSFER_CASE(released_when_full_with_no_minimum, .caps = FI_MULTI_RECV, .prepare = no_minimum,
	      .weft_only = true)
{
	struct request *first = buffer_post(rig, 256), *second = buffer_post(rig, 256);

	send_all(rig, LENGTHS(192, 64));
	expect_buffer(rig, first, LENGTHS(192, 64), RELEASED);
	send_all(rig, LENGTHS(64));
	expect_buffer(rig, second, LENGTHS(64), KEPT);
	await_sends(rig);
}

MULTI_CASE(new_minimum_applies_to_later_buffers)
{
	struct request *buffer;

	set_minimum(rig, 1024);
	buffer = buffer_post(rig, 2048);
	send_all(rig, LENGTHS(1024, 64));
	expect_buffer(rig, buffer, LENGTHS(1024, 64), RELEASED);
	await_sends(rig);
}

static void take_each_size(struct rig *rig, bool early)
{
	const size_t *lengths = LENGTHS(64, 0, 1536, 8 * MIB, 40 * KIB, 200 * KIB, MIB, 128);
	size_t len = 64;
	struct request *buffer;

	for (size_t i = 0; lengths[i] != SIZE_MAX; i++)
		len += lengths[i];
	len += MINIMUM - 128; /* Only the last message leaves too little. */
	buffer = buffer_new(rig, len);
	if (early)
		request_post(rig, buffer);
	send_all(rig, lengths);
	if (!early) {
		settle(rig);
		request_post(rig, buffer);
	}
	/* The program may take the buffer back as soon as it reads this. */
	eventually(rig, entries_with(buffer, FI_MULTI_RECV));
	require_equal(entries_with(buffer, FI_RECV), 8);
	expect_buffer(rig, buffer, lengths, RELEASED);
	await_sends(rig);
	if (check_on_weft()) {
		require(link_stat(rig, "received.rendezvous.messages") >= 2);
		require_equal(link_stat(rig, "received.untagged.messages"), 8);
	}
}

MULTI_CASE(release_waits_for_a_long_message)
{
	take_each_size(rig, true);
}

MULTI_CASE(release_waits_for_a_long_queued_message)
{
	take_each_size(rig, false);
}

MULTI_CASE(release_waits_for_a_streamed_message, .setting = NO_COPIES, .weft_only = true)
{
	take_each_size(rig, true);
}

MULTI_CASE(messages_from_self, .ranks = 1)
{
	take_each_size(rig, true);
}

MULTI_CASE(queued_messages_fill_the_next_buffers)
{
	const size_t *lengths = LENGTHS(256, 64, 128, 192, 256);

	for (size_t i = 0; i < 4; i++)
		send_all(rig, lengths);
	send_all(rig, LENGTHS(64));
	settle(rig);
	for (size_t i = 0; i < 4; i++)
		expect_buffer(rig, buffer_post(rig, 1024), lengths, RELEASED);
	expect_buffer(rig, buffer_post(rig, 1024), LENGTHS(64), KEPT);
	await_sends(rig);
}

MULTI_CASE(plain_receives_keep_their_turn)
{
	struct request *before = request_new(rig, RECV, local_alloc(rig, 64), 64, NOWHERE);
	struct request *after = request_new(rig, RECV, local_alloc(rig, 64), 64, NOWHERE);
	struct request *buffer;

	request_post(rig, before);
	buffer = buffer_post(rig, 512);
	request_post(rig, after);
	send_all(rig, LENGTHS(64, 128, 192, 64));
	request_await(rig, before);
	require_pattern(words(&before->local), 64, checked++);
	expect_buffer(rig, buffer, LENGTHS(128, 192), RELEASED);
	request_await(rig, after);
	require_pattern(words(&after->local), 64, checked);
	await_sends(rig);
}

static void count_receives(struct rig *rig)
{
	usual_minimum(rig);
	received = counter_bind(rig, FI_RECV, FI_WAIT_NONE);
}

TRANSFER_CASE(each_message_is_counted, .caps = FI_MULTI_RECV, .prepare = count_receives)
{
	struct request *buffer = buffer_post(rig, 512);

	send_all(rig, LENGTHS(64, 64, 64, 128));
	expect_buffer(rig, buffer, LENGTHS(64, 64, 64, 128), RELEASED);
	expect_counts(rig, received, 4, 0);
	await_sends(rig);
}

TRANSFER_CASE(release_is_reported_under_selective_completion, .caps = FI_MULTI_RECV,
	      .prepare = count_receives, .bind_flags = FI_SELECTIVE_COMPLETION)
{
	struct request *silent = buffer_post(rig, 512), *loud = buffer_new(rig, 512);

	loud->flags |= FI_COMPLETION;
	request_post(rig, loud);
	send_all(rig, LENGTHS(128, 64, 128, 128, 192));
	checked = 3;
	expect_buffer(rig, loud, LENGTHS(128, 192), RELEASED);
	require_equal(entries_with(silent, UINT64_MAX), 1);
	require_equal(entries_with(silent, FI_MULTI_RECV), 1);
	require_pattern(words(&silent->local), 128, 0);
	expect_counts(rig, received, 5, 0); /* A release is no message. */
	await_sends(rig);
}

static void hint_default_flag(struct fi_info *hints)
{
	hint_mr_modes(hints);
	hints->rx_attr->op_flags = FI_MULTI_RECV;
}

HINTED_CASE(as_a_default_flag, hint_default_flag, .caps = FI_MULTI_RECV, .prepare = usual_minimum)
{
	struct request *single = request_new(rig, RECV, local_alloc(rig, 512), 512, NOWHERE);

	for (enum form form = PLAIN; form <= VECTOR; form++) {
		struct request *buffer = buffer_new(rig, 512);

		buffer->form = form;
		request_post(rig, buffer);
		send_all(rig, LENGTHS(128, 192));
		expect_buffer(rig, buffer, LENGTHS(128, 192), RELEASED);
	}
	request_post(rig, single); /* Its own flags take the place of the defaults. */
	send_all(rig, LENGTHS(64));
	request_await(rig, single);
	await_sends(rig);
}

MULTI_CASE(cancelled_buffer_takes_no_more)
{
	for (size_t used = 0; used < 2; used++) {
		struct request *buffer = buffer_post(rig, 1024), *next = buffer_post(rig, 256);
		const size_t *lengths = used ? LENGTHS(128) : NO_MESSAGES;

		send_all(rig, lengths);
		expect_buffer(rig, buffer, lengths, KEPT);
		require_ok(fi_cancel(&rig->ep->fid, &buffer->op));
		eventually(rig, entries_with(buffer, UINT64_MAX) > used);
		require_equal(last_entry(buffer)->err, FI_ECANCELED);
		require(!check_on_weft() || last_entry(buffer)->flags & FI_MULTI_RECV);
		send_all(rig, LENGTHS(64));
		expect_buffer(rig, next, LENGTHS(64), RELEASED);
		require_equal(entries_with(buffer, UINT64_MAX), used + 1);
	}
	await_sends(rig);
}

/* The sender makes no progress until the buffer has been cancelled. */
TRANSFER_CASE(cancelling_waits_for_a_message_under_way, .no_thread = true,
	      .caps = FI_MULTI_RECV | FI_TAGGED, .setting = NO_COPIES, .weft_only = true)
{
	const size_t len = 32 * MIB;
	struct request *buffer = buffer_new(rig, 2 * len), *send;
	const char *bytes = (char *)words(&buffer->local);

	rig_warm_up(rig);
	request_post(rig, buffer);
	if (!rig->rank) {
		send = request_post(rig, request_new(rig, SEND, local_pattern(rig, len, 1), len,
						     NOWHERE));
		request_run(rig, request_word(rig, TSEND, 0, NOWHERE));
		require(rig_hear(rig, 1, NULL));
		request_await(rig, send);
		return;
	}
	request_run(rig, request_word(rig, TRECV, 0, NOWHERE));
	require_ok(fi_cancel(&rig->ep->fid, &buffer->op));
	rig_idle(rig, QUIET_SECONDS);
	require_equal(journal.count, 0);
	rig_tell(rig, 0, 0);
	eventually(rig, entries_with(buffer, FI_MULTI_RECV));
	require_pattern(bytes, len, 1);
	require(!journal.entries[0].err && journal.entries[0].len == len);
	rig_idle(rig, QUIET_SECONDS);
	require_equal(entries_with(buffer, FI_MULTI_RECV), 1);
}

TRANSFER_CASE(directed_buffers, .caps = FI_MULTI_RECV | FI_DIRECTED_RECV | FI_SOURCE,
	      .prepare = usual_minimum, .ranks = 3)
{
	struct request *buffers[3] = { 0 };

	for (int rank = 2; !rig->rank && rank; rank--) {
		rig->peer = rig->addrs[rank];
		buffers[rank] = buffer_post(rig, 512);
	}
	sent = awaited = 2 * (size_t)rig->rank;
	send_all(rig, rig->rank ? LENGTHS(128, 192) : NO_MESSAGES);
	await_sends(rig);
	checked = 2;
	for (int rank = 1; rank < 3; rank++) {
		if (rig->rank)
			settle(rig);
		else
			expect_buffer(rig, buffers[rank], LENGTHS(128, 192), RELEASED);
	}
	for (size_t i = 0; !rig->rank && i < journal.count; i++)
		if (journal.entries[i].flags & FI_RECV)
			require_equal(
				journal.sources[i],
				rig->addrs[journal.entries[i].op_context == buffers[1] ? 1 : 2]);
}

TRANSFER_CASE(death_releases_a_directed_buffer, .caps = FI_MULTI_RECV | FI_DIRECTED_RECV,
	      .weft_only = true)
{
	struct request *buffer = buffer_post(rig, 1024);

	send_all(rig, LENGTHS(128));
	expect_buffer(rig, buffer, LENGTHS(128), KEPT);
	rig_meet(rig);
	if (rig->rank)
		check_die();
	eventually(rig, entries_with(buffer, FI_MULTI_RECV));
	require_equal(last_entry(buffer)->err, FI_ECONNRESET);
	require_equal(journal.count, 2);
}

TRANSFER_CASE(packed_tight_with_a_default_minimum, .caps = FI_MULTI_RECV, .weft_only = true)
{
	struct request *buffer = buffer_post(rig, 100);

	require_equal(minimum_of(rig), 64);
	send_all(rig, LENGTHS(1, 7, 28, 1));
	expect_buffer(rig, buffer, LENGTHS(1, 7, 28, 1), RELEASED);
	await_sends(rig);
}

static void overflow_buffers(struct rig *rig, bool early)
{
	struct request *buffers[] = { buffer_new(rig, 1024), buffer_new(rig, 1024),
				      buffer_new(rig, 1024), buffer_new(rig, 1024) };
	const struct fi_cq_err_entry *cut;

	if (!early) {
		send_all(rig, LENGTHS(512, 640, MIB, 64));
		settle(rig);
	}
	for (size_t i = 0; i < COUNT(buffers); i++)
		request_post(rig, buffers[i]);
	if (early)
		send_all(rig, LENGTHS(512, 640, MIB, 64));
	expect_buffer(rig, buffers[0], LENGTHS(512), RELEASED);
	expect_buffer(rig, buffers[1], LENGTHS(640), RELEASED);
	eventually(rig, entries_with(buffers[2], FI_MULTI_RECV));
	cut = message_from(buffers[2], (char *)words(&buffers[2]->local), 1024);
	require(cut->err == FI_ETRUNC && cut->len == 1024 && cut->olen == MIB - 1024);
	require_pattern(cut->buf, 1024, checked++);
	expect_buffer(rig, buffers[3], LENGTHS(64), KEPT);
	require_equal(entries_with(buffers[2], FI_MULTI_RECV), 1);
	await_sends(rig);
}

MULTI_CASE(message_that_does_not_fit, .weft_only = true)
{
	overflow_buffers(rig, true);
}

MULTI_CASE(queued_message_that_does_not_fit, .weft_only = true)
{
	overflow_buffers(rig, false);
}

TRANSFER_CASE(wrong_calls, .caps = FI_MULTI_RECV | FI_TAGGED, .prepare = usual_minimum, .ranks = 1,
	      .weft_only = true)
{
	struct request *buffer = buffer_new(rig, 1024);
	char small = 0;

	require(fi_setopt(&rig->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &small, 1) < 0);
	require_equal(minimum_of(rig), MINIMUM);
	buffer->verb = TRECV;
	require_equal(request_try(rig, buffer), -FI_EBADFLAGS);
	buffer->verb = RECV;
	buffer->local = pieces_alloc(rig, 1024, 1, 2);
	require_equal(request_try(rig, buffer), -FI_EINVAL);
	settle(rig);
	require_equal(journal.count, 0);
}
