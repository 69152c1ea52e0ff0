/* SPDX-License-Identifier: BSD-2-Clause */
/* The shm link, between endpoints of one process. */
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <weft/descriptor.h>

#include "src/tools/pattern.h"
#include "test/unit/shm.h"
#include "util/base/base.h"

#define CROWD (3 * SHM_HOT_MAX / 2)

/* Endpoint 0 is the one under test. */
static int crowd_setup(void **state)
{
	static struct crowd crowd;

	crowd_open(&crowd, "shm", CROWD);
	take_log(NULL);
	*state = &crowd;
	return 0;
}

/* The endpoint's one connection. A connect that lost a crossing may have left a gap before it. */
static struct shm_conn *conn_of(struct fid_ep *ep)
{
	struct shm_conn *conn = NULL;

	for (size_t i = 0; !conn || !conn->peer_pair || conn->is_disconnected; i++)
		conn = weft_ids_at(&link_of(ep)->conns, i);
	return conn;
}

/* Each of the first @senders sends its number to endpoint 0, which expects it early or late. */
static void hear_from(struct crowd *crowd, size_t senders, bool late)
{
	static size_t numbers[CROWD], heard[CROWD];

	for (size_t i = 1; i <= senders; i++) {
		numbers[i] = i;
		heard[i] = 0;
		assert_ok(fi_tsend(crowd->eps[i], &numbers[i], sizeof(i), NULL, 0, 1, NULL));
	}
	if (late)
		fi_cq_read(crowd->cq, NULL, 0);
	for (size_t i = 1; i <= senders; i++)
		assert_ok(fi_trecv(crowd->eps[0], &heard[i], sizeof(i), NULL, i, 1, 0, NULL));
	crowd_complete(crowd, 2 * senders);
	assert_memory_equal(numbers + 1, heard + 1, senders * sizeof(size_t));
}

/* With few peers, one long message earns a ring. */
static void hear_by_ring(struct crowd *crowd)
{
	static char out[70001], in[sizeof(out)];

	assert_ok(fi_trecv(crowd->eps[0], in, sizeof(in), NULL, 1, 1, 0, NULL));
	assert_ok(fi_tsend(crowd->eps[1], out, sizeof(out), NULL, 0, 1, NULL));
	crowd_complete(crowd, 2);
	assert_non_null(conn_of(crowd->eps[0])->rx);
}

static void senders_beyond_the_hot_few_and_cold_ones_are_heard(void **state)
{
	struct crowd *crowd = *state;
	struct shm *shm = link_of(crowd->eps[0]);

	for (int wave = 0; wave < 3; wave++) {
		uint64_t deadline = weft_now() + 20 * WEFT_SEC;

		for (int round = 0; round < 2 * SHM_SLOTS; round++)
			hear_from(crowd, CROWD - 1, false);
		assert_int_equal(shm->conn_count, CROWD - 1);
		while (shm->hot_count) { /* Idle peers must come to cost a poll nothing. */
			assert_returns(fi_cq_read(crowd->cq, NULL, 0), -FI_EAGAIN);
			assert_true(weft_now() < deadline);
		}
	}
}

static void steady_small_messages_allocate_nothing(void **state)
{
#ifdef __SANITIZE_ADDRESS__
	skip(); /* Pools keep nothing in this build. */
#endif
	for (int round = 0; round < 100000; round++) {
		if (round == 100)
			fail_allocations(0, 1);
		hear_from(*state, 2, round % 2);
	}
	assert_false(allocation_failed());
}

/* Connect to endpoint 0 with a greeting, and make progress until it hangs up. Return its reply. */
static struct shm_greeting greet_and_be_dropped(struct crowd *crowd, struct shm_greeting greeting)
{
	struct shm *shm = link_of(crowd->eps[0]);
	int fd = shm_socket_dial(shm, &shm->name, true);
	uint64_t deadline = weft_now() + 20 * WEFT_SEC;
	struct shm_greeting reply = { 0 };

	assert_ok(shm_socket_send(shm, fd, &greeting, -1));
	while (recv(fd, &reply, sizeof(reply), 0)) {
		assert_returns(fi_cq_read(crowd->cq, NULL, 0), -FI_EAGAIN);
		assert_true(weft_now() < deadline);
	}
	close(fd);
	return reply;
}

static void a_wrong_greeting_is_named_and_harms_nobody(void **state)
{
	struct shm_greeting hello = { .magic = SHM_MAGIC, .version = 99 };
	struct stat status;

	assert_int_equal(greet_and_be_dropped(*state, hello).version, SHM_VERSION);
	assert_contains(take_log(NULL), "version 99 of the shm layout");
	hello.version = SHM_VERSION;
	hello.handle = memfd_create("unsealed", 0);
	assert_ok(ftruncate(hello.handle, SHM_EXTENTS_MAX * SHM_EXTENT));
	assert_ok(fstat(hello.handle, &status));
	hello.inode = status.st_ino;
	greet_and_be_dropped(*state, hello);
	assert_contains(take_log(NULL), "unsealed");
	greet_and_be_dropped(*state, (struct shm_greeting){ .magic = 1 });
	assert_contains(take_log(NULL), "does not speak");
	close(hello.handle);
	hear_from(*state, 1, false);
}

static void a_slot_that_points_outside_fails_its_peer(void **state)
{
	struct crowd *crowd = *state;
	struct fi_cq_err_entry error = { 0 };
	struct shm_conn *conn;
	struct shm_slot *slot;

	hear_by_ring(crowd);
	assert_ok(fi_trecv(crowd->eps[0], NULL, 0, NULL, 1, 1, 0, NULL));
	conn = conn_of(crowd->eps[1]);
	slot = shm_slot_at(conn->tx, conn->tx_position);
	slot->bulk.offset = SHM_BULK_SIZE - 1;
	slot->bulk.len = 2;
	slot->stamp = shm_stamp(conn->tx_position++, SHM_BYTES, 0);
	shm_notify(conn);
	assert_returns(fi_cq_read(crowd->cq, NULL, 0), -FI_EAVAIL);
	assert_returns(fi_cq_readerr(crowd->cq, &error, 0), 1);
	assert_int_equal(error.err, EPROTO);
}

/* Give endpoint 0 a ring from endpoint 1, or skip the test if the host refuses copies across. */
static void prepare_for_jobs(struct crowd *crowd)
{
	hear_by_ring(crowd);
	if (!conn_of(crowd->eps[0])->can_read)
		skip();
}

/* Have an endpoint keep to one method, with no trial. */
static void fix_method(struct fid_ep *ep, bool two_copy)
{
	struct shm_choosers *choosers = conn_of(ep)->choosers;

	for (size_t i = 0; i < SHM_TRAFFICS * SHM_LENGTH_CLASSES; i++)
		choosers->for_copies[i % SHM_TRAFFICS][i / SHM_TRAFFICS] =
			(struct weft_chooser){ .method = two_copy, .interval = 1000 };
}

/* The sender makes so many calls, and then none until the receiver has all of it. */
static void two_copy_with_calls(struct crowd *crowd, size_t calls)
{
	static char out[(3 << 20) + 5], in[sizeof(out)];
	struct iovec halves[] = { { in, 70001 }, { in + 70001, sizeof(in) - 70001 } };
	struct shm_conn *conn = conn_of(crowd->eps[0]);
	struct shm_task *task = &conn->tasks->at[conn->tasks->next];

	for (size_t i = 0; i < sizeof(out); i++)
		out[i] = (char)(i % 251 + calls);
	fix_method(crowd->eps[0], true);
	assert_ok(fi_trecvv(crowd->eps[0], halves, NULL, 2, 1, 1, 0, NULL));
	assert_ok(fi_tsend(crowd->eps[1], out, sizeof(out), NULL, 0, 1, NULL));
	for (int i = 0; i < 100 && !conn->tasks->live; i++)
		drive(crowd->eps[0]);
	assert_true(conn->tasks->live && conn->tasks->batch.two_copy);
	for (size_t i = 0; i < calls && conn->tasks->live; i++) {
		drive(crowd->eps[1]);
		drive(crowd->eps[0]);
	}
	for (uint64_t deadline = weft_now() + 20 * WEFT_SEC; conn->tasks->live;) {
		drive(crowd->eps[0]);
		assert_true(weft_now() < deadline);
	}
	assert_int_equal(!task->chunks_in, !calls);
	assert_memory_equal(in, out, sizeof(out));
	crowd_complete(crowd, 2);
}

static void a_two_copy_job_ends_however_long_its_sender_stays(void **state)
{
	struct crowd *crowd = *state;

	prepare_for_jobs(crowd);
	for (size_t calls = 0; calls < 1000; calls += 1 + 2 * calls)
		two_copy_with_calls(crowd, calls);
}

static void a_two_copy_burst_ends_however_long_its_sender_stays(void **state)
{
	static char out[3 * SHM_JOBS][70001], in[3 * SHM_JOBS][70001];
	const size_t count = sizeof(out) / sizeof(*out);
	struct crowd *crowd = *state;
	struct shm_conn *conn;

	prepare_for_jobs(crowd);
	conn = conn_of(crowd->eps[0]);
	for (size_t calls = 0; calls < 100; calls += 1 + 2 * calls) {
		uint64_t deadline = weft_now() + 20 * WEFT_SEC;
		uint32_t by_two = 0;

		fix_method(crowd->eps[0], true);
		for (size_t i = 0; i < count; i++) {
			tool_pattern_fill(out[i], sizeof(*out), calls * count + i);
			assert_ok(fi_trecv(crowd->eps[0], in[i], sizeof(*in), NULL, 1, 1, 0, NULL));
			assert_ok(fi_tsend(crowd->eps[1], out[i], sizeof(*out), NULL, 0, 1, NULL));
		}
		for (size_t i = 0; i < 3 || conn->tasks->live; i++) {
			assert_true(weft_now() < deadline);
			conn->tasks->chunk_due = i <= calls ? UINT64_MAX : 1;
			drive(crowd->eps[0]);
			if (i && i <= calls)
				drive(crowd->eps[1]);
			for (size_t job = 0; job < SHM_JOBS; job++)
				by_two += conn->tasks->live >> job & 1 ?
						  conn->tasks->at[job].chunks_in :
						  0;
		}
		assert_true(calls ? by_two || calls < 3 : !by_two);
		assert_true(conn->tasks->batch.jobs >= SHM_JOBS);
		assert_memory_equal(in, out, sizeof(out));
		crowd_complete(crowd, 2 * count);
	}
}

/* Start a copy of @len bytes with @tag from endpoint 1, and return endpoint 0's task for it. */
static struct shm_task *start_copy(struct crowd *crowd, size_t len, uint64_t tag)
{
	static char out[8 << 20], in[2][sizeof(out)];
	struct shm_tasks *tasks = conn_of(crowd->eps[0])->tasks;
	uint32_t job = tasks->next;

	assert_ok(fi_trecv(crowd->eps[0], in[tag], len, NULL, 1, tag, 0, NULL));
	assert_ok(fi_tsend(crowd->eps[1], out, len, NULL, 0, tag, NULL));
	for (int i = 0; i < 100 && !(tasks->live >> job & 1); i++) {
		tasks->chunk_due = UINT64_MAX;
		drive(crowd->eps[0]);
	}
	assert_true(tasks->live >> job & 1);
	return &tasks->at[job];
}

/* The sender finds the ring full for as long as the receiver is held up. */
static void a_sender_goes_on_after_its_receiver_has_paused(void **state)
{
	struct crowd *crowd = *state;
	struct shm_tasks *tasks;
	struct shm_task *task;

	prepare_for_jobs(crowd);
	tasks = conn_of(crowd->eps[0])->tasks;
	fix_method(crowd->eps[0], true);
	task = start_copy(crowd, 4 << 20, 0);
	for (uint64_t end = weft_now() + WEFT_MSEC; weft_now() < end;)
		drive(crowd->eps[1]);
	for (int i = 0; i < 1000 && tasks->live; i++) {
		drive(crowd->eps[1]);
		drive(crowd->eps[0]);
	}
	assert_int_equal(task->chunks_in * task->chunk_size, 4 << 20);
	crowd_complete(crowd, 2);
}

static void a_message_does_not_wait_for_a_longer_one(void **state)
{
	struct crowd *crowd = *state;
	struct shm_task *longer, *shorter;
	struct shm_tasks *tasks;

	prepare_for_jobs(crowd);
	tasks = conn_of(crowd->eps[0])->tasks;
	fix_method(crowd->eps[0], true);
	longer = start_copy(crowd, 8 << 20, 0);
	shorter = start_copy(crowd, 100000, 1);
	for (int i = 0; i < 1000 && shorter->chunks_in < shorter->ours_from; i++) {
		drive(crowd->eps[1]);
		drive(crowd->eps[0]);
	}
	assert_int_equal(tasks->live, 1U << (longer - tasks->at));
	crowd_complete(crowd, 4);
}

/* The circle may turn only when it is empty, or a piece would overwrite a frame. */
static void frames_and_pieces_share_the_bulk_area(void **state)
{
	static char out[8][65536], in[8][65536];
	struct crowd *crowd = *state;
	struct shm_conn *conn;
	size_t turns = 0;

	hear_by_ring(crowd);
	conn = conn_of(crowd->eps[1]);
	for (size_t round = 0; round < 400; round++) {
		size_t lens[8];

		for (size_t i = 0; i < 8; i++) {
			bool ran_up = conn->bulk_runs_up;

			lens[i] = (round * 5 + i) % 3 ? 65536 - round : 32768 - 7 * round;
			tool_pattern_fill(out[i], lens[i], round * 8 + i);
			assert_ok(fi_trecv(crowd->eps[0], in[i], lens[i], NULL, 1, 1, 0, NULL));
			conn->in_burst = false; /* As if the peer had sent something. */
			assert_ok(fi_tsend(crowd->eps[1], out[i], lens[i], NULL, 0, 1, NULL));
			turns += ran_up != conn->bulk_runs_up;
		}
		crowd_complete(crowd, 16);
		for (size_t i = 0; i < 8; i++)
			assert_memory_equal(in[i], out[i], lens[i]);
	}
	assert_true(turns > 10);
}

/* The messages are so long that neither copy ends before the other has begun. */
static void exchange(struct crowd *crowd)
{
	static char out[2][2 * SHM_BYTES_PER_POLL], in[2][sizeof(*out)];

	for (size_t i = 0; i < 2; i++) {
		assert_ok(fi_trecv(crowd->eps[i], in[i], sizeof(*in), NULL, !i, 1, 0, NULL));
		assert_ok(fi_tsend(crowd->eps[i], out[i], sizeof(*out), NULL, !i, 1, NULL));
	}
	crowd_complete(crowd, 4);
}

static void both_ends_of_an_exchange_take_the_initiators_method(void **state)
{
	struct crowd *crowd = *state;

	prepare_for_jobs(crowd);
	for (int two_copy = 0; two_copy < 2; two_copy++) {
		for (size_t i = 0; i < 2; i++)
			fix_method(crowd->eps[i],
				   conn_of(crowd->eps[i])->setup.is_initiator == two_copy);
		for (int round = 0; round < 3; round++)
			exchange(crowd);
		for (size_t i = 0; i < 2; i++)
			assert_int_equal(conn_of(crowd->eps[i])->tasks->batch.two_copy, two_copy);
	}
}

static void a_chunk_of_no_job_ends_the_connection(void **state)
{
	struct crowd *crowd = *state;
	struct fi_cq_err_entry error = { 0 };
	struct shm_conn *conn;

	hear_by_ring(crowd);
	assert_ok(fi_trecv(crowd->eps[0], NULL, 0, NULL, 1, 1, 0, NULL));
	conn = conn_of(crowd->eps[1]);
	assert_true(shm_can_send_chunk(conn, sizeof(error)));
	shm_send_chunk(conn, 0, &(struct iovec){ &error, sizeof(error) }, 1, 0, sizeof(error));
	assert_returns(fi_cq_read(crowd->cq, NULL, 0), -FI_EAVAIL);
	assert_returns(fi_cq_readerr(crowd->cq, &error, 0), 1);
	assert_int_equal(error.err, EPROTO);
}

/* The peer is only a mailbox. The first farewell is for an earlier connection. */
static void a_farewell_by_mail_ends_only_its_own_connection(void **state)
{
	const char addr[WEFT_ADDR_MAX] = "fi_shm://0102030405060708090a";
	const struct shm_name name = { { 1, 2, 3, 4, 5, 6, 7, 8, 9, 10 } };
	struct weft_mailbox *peer;
	struct shm_greeting hello;
	struct shm_conn *conn;
	struct crowd crowd;
	uint64_t words[2];
	struct shm *shm;

	setenv("FI_WEFT_PROGRESS_THREAD", "yes", 1);
	crowd_open(&crowd, "shm", 1);
	setenv("FI_WEFT_PROGRESS_THREAD", "no", 1);
	shm = link_of(crowd.eps[0]);
	shm_mailbox_name(&name, words);
	assert_ok(weft_mailbox_open(&shm->link.log, words, &peer));
	assert_int_equal(fi_av_insert(crowd.av, addr, 1, NULL, 0, NULL), 1);
	assert_ok(fi_tsend(crowd.eps[0], NULL, 0, NULL, 1, 1, NULL));
	conn = weft_ids_at(&shm->conns, 0);
	hello = (struct shm_greeting){ .index = shm_index_of(conn), .nonce = conn->nonce - 2 };

	shm_bid_farewell(shm, &hello, shm->contact.mailbox, -EMFILE);
	for (uint64_t end = weft_now() + 100 * WEFT_MSEC; weft_now() < end;)
		assert_returns(fi_cq_read(crowd.cq, NULL, 0), -FI_EAGAIN);
	hello.nonce += 2;
	shm_bid_farewell(shm, &hello, shm->contact.mailbox, -EMFILE);
	eventually(fi_cq_read(crowd.cq, NULL, 0) == -FI_EAVAIL, (void)0);
	weft_mailbox_close(peer);
	crowd_close(&crowd);
}

static const struct weft_refusing_listener *refuses_before_next_write;

ssize_t __real_sendmsg(int fd, const struct msghdr *message, int flags);
ssize_t __wrap_sendmsg(int fd, const struct msghdr *message, int flags);

ssize_t __wrap_sendmsg(int fd, const struct msghdr *message, int flags)
{
	const struct weft_refusing_listener *listener = refuses_before_next_write;

	refuses_before_next_write = NULL;
	if (listener)
		assert_ok(weft_reserve_refuse(listener->base.watch.fd, listener->refusal,
					      listener->refusal_len));
	return __real_sendmsg(fd, message, flags);
}

static void a_refusal_that_comes_before_the_hello_names_the_peers_limit(void **state)
{
	struct crowd *crowd = *state;
	struct fi_cq_err_entry error = { 0 };
	char cause[WEFT_ERR_DATA_MAX];

	refuses_before_next_write = &link_of(crowd->eps[1])->listener;
	assert_ok(fi_tsend(crowd->eps[0], NULL, 0, NULL, 1, 1, NULL));
	eventually(fi_cq_read(crowd->cq, NULL, 0) == -FI_EAVAIL, (void)0);
	assert_int_equal(fi_cq_readerr(crowd->cq, &error, 0), 1);
	assert_int_equal(error.err, FI_EMFILE);
	fi_cq_strerror(crowd->cq, error.prov_errno, error.err_data, cause, sizeof(cause));
	assert_contains(cause, WEFT_PEER_AT_LIMIT);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		crowd_test(senders_beyond_the_hot_few_and_cold_ones_are_heard),
		crowd_test(steady_small_messages_allocate_nothing),
		crowd_test(a_wrong_greeting_is_named_and_harms_nobody),
		crowd_test(a_slot_that_points_outside_fails_its_peer),
		crowd_test(a_two_copy_job_ends_however_long_its_sender_stays),
		crowd_test(a_two_copy_burst_ends_however_long_its_sender_stays),
		crowd_test(a_sender_goes_on_after_its_receiver_has_paused),
		crowd_test(a_message_does_not_wait_for_a_longer_one),
		crowd_test(frames_and_pieces_share_the_bulk_area),
		crowd_test(both_ends_of_an_exchange_take_the_initiators_method),
		crowd_test(a_chunk_of_no_job_ends_the_connection),
		crowd_test(a_refusal_that_comes_before_the_hello_names_the_peers_limit),
		cmocka_unit_test(a_farewell_by_mail_ends_only_its_own_connection),
	};

	return cmocka_run_group_tests_name("shm", tests, NULL, NULL);
}
