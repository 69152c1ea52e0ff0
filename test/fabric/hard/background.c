/* SPDX-License-Identifier: BSD-2-Clause */
/* The progress thread: what moves while a rank makes no call, and the thread's own life. */
#include <dirent.h>
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/fabric/hard/hard.h"

#define AUTOMATIC .hint = hint_automatic
/* The engine has the thread without being asked. */
#define BY_DEFAULT .weft_only = true

static void hint_automatic(struct fi_info *hints)
{
	hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
}

static void refuse_threads(struct rig *rig)
{
	if (SANITIZED || rig_is_gni(rig))
		check_skip("a sanitizer, or the model of a NIC, needs threads");
	refuse_calls(SYS_clone3, SYS_clone, EAGAIN);
}

/* The idle rank posts its half of each transfer, and makes no call until the other is through. */
static void carry_past_an_idle_rank(struct rig *rig, int idle)
{
	struct op ops[COUNT(protocol_sizes)] = { 0 };
	char *bufs[COUNT(ops)];

	require(rig->rank == idle || rig_hear(rig, idle, NULL));
	for (size_t i = 0; i < COUNT(ops); i++) {
		size_t len = rig_fit(rig, protocol_sizes[i]);

		bufs[i] = rig_pattern(rig, len, rig->rank ? 0 : len);
		require_ok((rig->rank ? rig_trecvmsg(rig, bufs[i], len, 0, &ops[i], 0) :
					rig_tsendmsg(rig, bufs[i], len, 0, &ops[i],
						     FI_DELIVERY_COMPLETE)));
	}
	if (rig->rank == idle) {
		rig_tell(rig, !idle, 0);
		require(rig_hear(rig, !idle, NULL));
	}
	for (size_t i = 0; i < COUNT(ops); i++) {
		size_t len = rig_fit(rig, protocol_sizes[i]);

		await(rig, &ops[i], 0);
		require_pattern(bufs[i], len, len);
	}
	if (rig->rank != idle)
		rig_tell(rig, idle, 0);
}

#define IDLE_RECEIVER(function, ...)                                                               \
	CHECK_CASE(function, .untagged = true, .reliable = true, .op_flags = FI_DELIVERY_COMPLETE, \
		   __VA_ARGS__)                                                                    \
	{                                                                                          \
		carry_past_an_idle_rank(rig, 1);                                                   \
	}

IDLE_RECEIVER(an_idle_receiver_gets_its_messages, AUTOMATIC)
IDLE_RECEIVER(an_idle_receiver_gets_them_by_default, BY_DEFAULT)
IDLE_RECEIVER(automatic_progress_overrules_the_setting, AUTOMATIC, .no_thread = true,
	      .kit_only = true)

#define IDLE_SENDER(function, ...)                                                    \
	CHECK_CASE(function, .untagged = true, .reliable = true, .sends_early = true, \
		   .setting = "FI_SHM_DISABLE_CMA=1", __VA_ARGS__)                    \
	{                                                                             \
		carry_past_an_idle_rank(rig, 0);                                      \
	}

IDLE_SENDER(an_idle_sender_gets_its_messages_out, AUTOMATIC)
IDLE_SENDER(an_idle_sender_gets_them_out_by_default, BY_DEFAULT)

/* Each round of calls is long enough to make a rank its lock's owner again. */
static void compute_in_turns(struct rig *rig)
{
	for (int round = 0; round < 6; round++) {
		rig_ping_pong(rig, 8, 300);
		carry_past_an_idle_rank(rig, round % 2);
	}
}

CHECK_CASE(calls_and_computing_alternate, BY_DEFAULT)
{
	compute_in_turns(rig);
}

CHECK_CASE(they_alternate_without_membarrier, BY_DEFAULT, .adjust = refuse_membarrier)
{
	compute_in_turns(rig);
}

/* Rank 1 reads only @polled meanwhile, or with NULL nothing. */
static void write_and_read_rank_1(struct rig *rig, struct fid_cq *polled)
{
	const size_t len = 3 * MIB;
	char *buf = rig_pattern(rig, len, rig->rank ? 0 : 1), *back = rig_alloc(rig, len);
	struct op write = { 0 }, read = { 0 };
	struct fi_msg_rma msg = { &(struct iovec){ buf, len },	     NULL, 1,	   rig->peer,
				  &(struct fi_rma_iov){ 0, len, 1 }, 1,	   &write, 0 };
	struct fid_mr *mr;

	require_ok(fi_mr_reg(rig->domain, buf, len, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1, 0, &mr,
			     NULL));
	rig_meet_quietly(rig);
	if (!rig->rank) {
		post(rig, fi_writemsg(rig->ep, &msg, FI_DELIVERY_COMPLETE));
		await(rig, &write, 0);
		post(rig, fi_read(rig->ep, back, len, NULL, rig->peer, 0, 1, &read));
		await(rig, &read, 0);
		require_pattern(back, len, 1);
	}
	while (rig->rank && polled && !rig_has_news(rig, 0))
		rig_read(rig, polled, 0);
	rig_meet_quietly(rig);
	require_closed(mr);
	require_pattern(buf, len, 1);
}

CHECK_CASE(an_idle_target_is_written_and_read, AUTOMATIC, .caps = FI_RMA, .untagged = true)
{
	write_and_read_rank_1(rig, NULL);
}

CHECK_CASE(an_idle_target_is_served_by_default, BY_DEFAULT, .caps = FI_RMA)
{
	write_and_read_rank_1(rig, NULL);
}

CHECK_CASE(an_endpoint_is_served_while_another_is_polled, BY_DEFAULT, .caps = FI_RMA,
	   .types = ON_RDM)
{
	struct end other = end_open(rig);

	write_and_read_rank_1(rig, other.cq);
	end_close(&other);
}

/* A shared CQ makes their locks one, which the polling thread holds nearly all the time. */
CHECK_CASE(so_is_one_that_shares_its_lock_with_the_polled_one, BY_DEFAULT, .caps = FI_RMA,
	   .types = ON_RDM)
{
	struct fid_cq *polled = rig_keep(rig, rig_new_cq(rig, FI_WAIT_NONE));
	struct fid_ep *ep;

	require_ok(fi_endpoint(rig->domain, rig->info, &ep, NULL));
	require_ok(fi_ep_bind(ep, &rig->av->fid, 0));
	require_ok(fi_ep_bind(ep, &rig->cq->fid, FI_TRANSMIT));
	require_ok(fi_ep_bind(ep, &polled->fid, FI_RECV));
	require_ok(fi_enable(ep));
	write_and_read_rank_1(rig, polled);
	require_closed(ep);
}

/* The sleep that the program has announced never comes. */
CHECK_CASE(a_target_is_served_after_fi_trywait, BY_DEFAULT, .caps = FI_RMA, .wait_obj = FI_WAIT_FD)
{
	rig_warm_up(rig);
	while (fi_trywait(rig->fabric, &(struct fid *){ &rig->cq->fid }, 1))
		rig_poll(rig);
	write_and_read_rank_1(rig, NULL);
}

static int peek_once(struct rig *rig)
{
	struct op op = { 0 };

	require_ok(rig_trecvmsg(rig, NULL, 0, 1, &op, FI_PEEK));
	return rig_wait(rig, &op);
}

/* Rank 1 makes no call while its thread stores a message, as the send's completion shows. */
static bool store_in_background(struct rig *rig)
{
	struct op op = { 0 };

	rig_warm_up(rig);
	rig_meet_quietly(rig);
	if (!rig->rank) {
		require_ok(rig_tsendmsg(rig, NULL, 0, 1, &op, FI_DELIVERY_COMPLETE));
		await(rig, &op, 0);
	}
	rig_meet_quietly(rig);
	return rig->rank;
}

CHECK_CASE(a_peek_sees_a_stored_message_only_after_progress, BY_DEFAULT)
{
	if (!store_in_background(rig))
		return;
	require_equal(peek_once(rig), FI_ENOMSG);
	require_equal(peek_once(rig), 0);
}

CHECK_CASE(under_automatic_progress_a_peek_sees_it_at_once, AUTOMATIC, .weft_only = true)
{
	if (store_in_background(rig))
		require_equal(peek_once(rig), 0);
}

/* List the progress threads of this process, and return their number. */
static size_t find_threads(int *last)
{
	DIR *dir = opendir("/proc/self/task");
	size_t count = 0;

	require(dir);
	for (struct dirent *entry; (entry = readdir(dir));) {
		int id = (int)strtol(entry->d_name, NULL, 10);

		if (id && !strcmp(rig_thread_status(id, "Name:"), "weft-progress\n")) {
			*last = id;
			count++;
		}
	}
	closedir(dir);
	return count;
}

static int the_thread(void)
{
	int id = 0;

	require_equal(find_threads(&id), 1);
	return id;
}

static bool has_thread(void)
{
	return find_threads(&(int){ 0 });
}

static uint64_t count_sleeps(int id)
{
	return strtoull(rig_thread_status(id, "voluntary_ctxt_switches:"), NULL, 10);
}

/* An entry that nobody reads must not wake it either. Timers from the traffic run out first. */
static void require_no_wake_up(struct rig *rig)
{
	struct op op = { 0 };
	uint64_t sleeps = 0;

	if (rig_is_gni(rig))
		check_skip("Aries has no descriptor to sleep on");
	rig_warm_up(rig);
	require_ok(rig_tsendmsg(rig, NULL, 0, 1, &op, 0));
	for (int tries = 0; sleeps != count_sleeps(the_thread()); tries++) {
		require(tries < 10);
		sleeps = count_sleeps(the_thread());
		usleep(600000);
	}
	await(rig, &op, 0);
	rig_meet(rig);
}

CHECK_CASE(an_idle_process_does_not_wake, BY_DEFAULT)
{
	require_no_wake_up(rig);
}

static void do_nothing(struct rig *rig, int milliseconds)
{
	usleep(1000 * (useconds_t)milliseconds);
}

CHECK_CASE(automatic_progress_sleeps, AUTOMATIC, .weft_only = true)
{
	struct op op = { 0 };

	rig_warm_up(rig);
	require_ok(rig_tsendmsg(rig, NULL, 0, 1, &op, 0));
	rig_require_rest(rig, do_nothing);
	await(rig, &op, 0);
}

/* It may wake when a rank loses its CPU, but not for each message. */
CHECK_CASE(it_leaves_messages_to_a_rank_that_polls, BY_DEFAULT)
{
	const size_t rounds = 2000;
	uint64_t before = count_sleeps(the_thread());
	double start = tool_now();

	rig_ping_pong(rig, 8, rounds);
	require(count_sleeps(the_thread()) - before <
		rounds / 20 + (uint64_t)(2000 * (tool_now() - start)));
}

CHECK_CASE(the_setting_turns_it_off, .no_thread = true, .kit_only = true)
{
	rig_warm_up(rig);
	require(!has_thread());
}

CHECK_CASE(one_thread_serves_every_domain_and_takes_no_signal, AUTOMATIC, .kit_only = true,
	   .untagged = true, .types = ON_RDM | ON_DGRAM)
{
	static const int signals[] = { SIGHUP,	SIGINT,	 SIGUSR1, SIGPIPE,
				       SIGALRM, SIGTERM, SIGCHLD, SIGPROF };
	struct rig second = *rig;
	uint64_t blocked;
	struct end end;
	sigset_t own;

	require_ok(fi_domain(rig->fabric, rig->info, &second.domain, NULL));
	second.av = rig_new_av(&second, (struct fi_av_attr){ 0 });
	end = end_open(&second);
	/* A thread's mask is whole until it has started, so let it run. */
	while (!count_sleeps(the_thread()))
		usleep(1000);
	blocked = strtoull(rig_thread_status(the_thread(), "SigBlk:"), NULL, 16);
	require_ok(pthread_sigmask(SIG_BLOCK, NULL, &own));
	for (size_t i = 0; i < COUNT(signals); i++)
		require(blocked >> (signals[i] - 1) & 1 && !sigismember(&own, signals[i]));
	end_close(&end);
	require_closed(second.av);
	require_closed(second.domain);
}

CHECK_CASE(it_ends_with_the_last_endpoint, BY_DEFAULT, .ranks = 1, .no_endpoint = true,
	   .types = ON_RDM)
{
	for (int life = 0; life < 2; life++) {
		struct end ends[2];

		while (has_thread()) /* A thread that was joined stays listed for a moment. */
			usleep(1000);
		ends[0] = end_open(rig);
		ends[1] = end_open(rig);
		end_close(&ends[0]);
		require(the_thread());
		end_close(&ends[1]);
	}
}

CHECK_CASE(the_parent_keeps_it_after_a_fork, BY_DEFAULT)
{
	for (int round = 0; round < 4; round++) {
		pid_t child = fork();
		int status;

		require(child >= 0);
		if (!child)
			SANITIZED ? _exit(0) : exit(0);
		require(waitpid(child, &status, 0) == child && !status);
		carry_past_an_idle_rank(rig, round % 2);
	}
}

CHECK_CASE(a_forked_child_starts_its_own, BY_DEFAULT, .ranks = 1, .types = ON_RDM)
{
	pid_t child;
	int status;

	if (SANITIZED || rig_is_gni(rig) || rig_copies_by_device(rig))
		check_skip(
			"under a sanitizer or on a device, a child cannot go on with the domain");
	child = fork();
	require(child >= 0);
	if (!child) {
		struct end end;

		require(!has_thread());
		end = end_open(rig);
		require(the_thread());
		end_close(&end);
		exit(0);
	}
	require(waitpid(child, &status, 0) == child && !status);
}

static struct rig *exiting_rig;
static uint64_t still_posted;

/* The case registers this before the library does its own, so it runs later. */
static void wait_at_exit(void)
{
	if (!exiting_rig)
		return;
	rig_meet_quietly(exiting_rig);
	rig_meet_quietly(exiting_rig);
	usleep(50000);
	rig_tell(exiting_rig, 0, still_posted);
}

static void register_at_exit(struct rig *rig)
{
	require_ok(atexit(wait_at_exit));
}

CHECK_CASE(it_fills_no_buffer_once_the_program_exits, BY_DEFAULT, .adjust = register_at_exit)
{
	struct op op = { 0 };
	uint64_t value = 7;

	if (SANITIZED || rig_is_gni(rig))
		check_skip("objects are left open, and a device may fill a buffer by itself");
	rig_warm_up(rig);
	if (rig->rank) {
		require_ok(rig_trecvmsg(rig, &still_posted, sizeof(still_posted), 1, &op, 0));
		exiting_rig = rig;
		exit(0);
	}
	rig_meet_quietly(rig);
	post(rig, fi_tinject(rig->ep, &value, sizeof(value), rig->peer, 1));
	rig_meet_quietly(rig);
	require(rig_hear(rig, 1, &value));
	require_equal(value, 0);
}

CHECK_CASE(transfers_work_where_it_cannot_start, BY_DEFAULT, .adjust = refuse_threads)
{
	rig_ping_pong(rig, 8, 100);
	rig_ping_pong(rig, MIB, 2);
	require(!has_thread());
}

CHECK_CASE(automatic_progress_is_refused_where_it_cannot_start, AUTOMATIC, .kit_only = true,
	   .adjust = refuse_threads, .no_endpoint = true, .ranks = 1, .untagged = true,
	   .types = ON_RDM | ON_DGRAM)
{
	struct fid_ep *ep = rig_keep(rig, rig_new_endpoint(rig, rig->info, rig->cq));

	rig_watch_log();
	require_equal(fi_enable(ep), -FI_ENOMEM);
	require_logged("cannot start the progress thread");
	require_equal(fi_inject(ep, NULL, 0, 0), -FI_EOPBADSTATE);
}

/* The thread would make an endpoint's connections in its own namespace. */
CHECK_CASE(so_it_is_in_another_network_namespace, AUTOMATIC, .weft_only = true, .ranks = 1,
	   .types = ON_RDM)
{
	struct fid_ep *ep;

	if (!rig_is_local(rig))
		check_skip("a new namespace has no network");
	if (unshare(CLONE_NEWNET))
		check_skip("this user may not make a network namespace");
	ep = rig_keep(rig, rig_new_endpoint(rig, rig->info, rig->cq));
	rig_watch_log();
	require_equal(fi_enable(ep), -FI_ENOSYS);
	require_logged("in another network namespace");
}
