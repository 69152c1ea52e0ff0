/* SPDX-License-Identifier: BSD-2-Clause */
/* Living in someone else's process: its signals, its children and its descriptors. */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/fabric/check.h"

#define FDS_WATCHED 256
#define UNDER_WAY 3

static struct sigaction first_actions[NSIG];
static sigset_t first_mask;
static volatile sig_atomic_t signals_taken;

static void count_signal(int number)
{
	signals_taken++;
}

/* Without SA_RESTART, so that any system call may fail for it. */
static void handle(int number, void (*handler)(int))
{
	require_ok(sigaction(number, &(struct sigaction){ .sa_handler = handler }, NULL));
}

static void use_every_protocol(struct rig *rig)
{
	for (size_t i = 0; i < COUNT(protocol_sizes); i++)
		rig_ping_pong(rig, rig_fit(rig, protocol_sizes[i]), 1);
}

static void note_signals(struct rig *rig)
{
	sigemptyset(&first_mask);
	sigaddset(&first_mask, SIGUSR2);
	require_ok(pthread_sigmask(SIG_SETMASK, &first_mask, NULL));
	for (int number = 1; number < NSIG; number++)
		sigaction(number, NULL, &first_actions[number]);
}

static void require_signals_unchanged(struct rig *rig)
{
	struct sigaction now;
	sigset_t mask;

	require_ok(pthread_sigmask(SIG_BLOCK, NULL, &mask));
	for (int number = 1; number < NSIG; number++) {
		if (sigaction(number, NULL, &now))
			continue;
		require(now.sa_handler == first_actions[number].sa_handler);
		require_equal(now.sa_flags, first_actions[number].sa_flags);
		require_equal(sigismember(&mask, number), sigismember(&first_mask, number));
	}
}

CHECK_CASE(signals_stay_as_they_were, .adjust = note_signals, .wait_obj = FI_WAIT_UNSPEC,
	   .finish = require_signals_unchanged, .untagged = true, PORTABLE)
{
	use_every_protocol(rig);
	require_signals_unchanged(rig);
}

/* It makes no progress, so that the writes are what find the peer dead. */
CHECK_CASE(writing_to_the_dead_raises_no_signal, .wait_obj = FI_WAIT_UNSPEC, .weft_only = true)
{
	handle(SIGPIPE, count_signal);
	rig_warm_up(rig);
	if (rig->rank) {
		rig_read(rig, rig->cq, 5); /* A sleeper is woken through its socket. */
		check_die();
	}
	require(!rig_hear(rig, 1, NULL));
	for (int i = 0; i < 20; i++) {
		fi_tinject(rig->ep, "x", 1, rig->peer, 1);
		usleep(1000);
	}
	require_equal(signals_taken, 0);
	require(retry(rig, fi_tinject(rig->ep, "x", 1, rig->peer, 1)) <= 0);
}

static char *guarded_page;

static void open_guarded_page(int number)
{
	signals_taken++;
	mprotect(guarded_page, 1, PROT_READ | PROT_WRITE);
}

static void handle_fatal_signals(struct rig *rig)
{
	handle(SIGSEGV, open_guarded_page);
	handle(SIGTERM, count_signal);
	handle(SIGINT, count_signal);
}

/* The first contact comes afterwards, as a handler of the provider's might remove its name. */
CHECK_CASE(handled_signals_leave_endpoints_working, .adjust = handle_fatal_signals,
	   .untagged = true)
{
	guarded_page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	require(guarded_page != MAP_FAILED);
	*(volatile char *)guarded_page = 1;
	require_ok(raise(SIGTERM));
	require_ok(raise(SIGINT));
	require_equal(signals_taken, 3);
	rig_meet_quietly(rig);
	use_every_protocol(rig);
}

static void start_ticking(struct rig *rig)
{
	struct itimerval each_millisecond = { { 0, 1000 }, { 0, 1000 } };

	handle(SIGALRM, count_signal);
	require_ok(setitimer(ITIMER_REAL, &each_millisecond, NULL));
}

CHECK_CASE(a_timer_signal_loses_nothing, .adjust = start_ticking, .wait_obj = FI_WAIT_UNSPEC,
	   .untagged = true, .weft_only = true)
{
	while (signals_taken < 20) /* One rank sleeps in its queue meanwhile. */
		if (rig->rank)
			usleep(1000);
		else
			rig_read(rig, rig->cq, 5);
	use_every_protocol(rig);
	rig_ping_pong(rig, 8, 300);
}

/* Fork while messages of three kinds are under way in both directions. They must all arrive. */
static void fork_during_traffic(struct rig *rig, void (*child)(struct rig *rig))
{
	const size_t sizes[UNDER_WAY] = { 8, rig_fit(rig, 40 * KIB), rig_fit(rig, 4 * MIB) };
	struct op sends[UNDER_WAY] = { 0 }, receives[UNDER_WAY] = { 0 };
	char *bufs[UNDER_WAY];
	int status;
	pid_t pid;

	rig_warm_up(rig);
	for (size_t i = 0; i < UNDER_WAY; i++) {
		bufs[i] = rig_alloc(rig, sizes[i]);
		require_ok(rig_trecvmsg(rig, bufs[i], sizes[i], i, &receives[i], 0));
		require_ok(rig_tsendmsg(rig, rig_pattern(rig, sizes[i], i), sizes[i], i, &sends[i],
					0));
	}
	rig_poll(rig);
	pid = fork();
	require(pid >= 0);
	if (!pid) {
		alarm(20);
		child(rig);
		exit(0);
	}
	while (!waitpid(pid, &status, WNOHANG))
		rig_poll(rig);
	require_equal(status, 0);
	for (size_t i = 0; i < UNDER_WAY; i++) {
		await(rig, &sends[i], 0);
		await(rig, &receives[i], 0);
		require_pattern(bufs[i], sizes[i], i);
	}
	rig_ping_pong(rig, rig_fit(rig, MIB), 2);
}

static void do_nothing(struct rig *rig)
{
}

CHECK_CASE(a_child_exits, .untagged = true, PORTABLE)
{
	fork_during_traffic(rig, do_nothing);
}

static bool was_open[FDS_WATCHED];

static void note_descriptors(struct rig *rig)
{
	for (int fd = 0; fd < FDS_WATCHED; fd++)
		was_open[fd] = fcntl(fd, F_GETFD) >= 0;
}

static void exec_and_look_for_descriptors(struct rig *rig)
{
	char script[FDS_WATCHED * 32] = "";
	int used = 0;

	for (int fd = 0; fd < FDS_WATCHED; fd++)
		if (!was_open[fd] && fcntl(fd, F_GETFD) >= 0)
			used += sprintf(script + used, "! [ -e /proc/self/fd/%d ] && ", fd);
	require(used);
	sprintf(script + used, "true");
	unsetenv("LD_PRELOAD");
	require_ok(execl("/bin/sh", "sh", "-c", script, (char *)NULL));
}

CHECK_CASE(no_descriptor_survives_exec, .adjust = note_descriptors, .wait_obj = FI_WAIT_FD,
	   .untagged = true, PORTABLE)
{
	fork_during_traffic(rig, exec_and_look_for_descriptors);
}

/* Two endpoints, so that a link carries the message. */
static void use_a_fabric_of_its_own(struct rig *parent)
{
	static const struct check_case plain;
	struct rig pair[2];
	struct op send = { 0 }, receive = { 0 };
	char *buf;

	for (int i = 0; i < 2; i++) {
		pair[i] = (struct rig){
			.check = &plain, .provider = parent->provider, .type = FI_EP_RDM, .ranks = 1
		};
		rig_open(&pair[i]);
		require(memcmp(pair[i].names[0], parent->names[parent->rank], ADDR_ROOM) != 0);
	}
	pair[0].peer = rig_insert_name(&pair[0], pair[0].av, pair[1].names[0]);
	buf = rig_alloc(&pair[1], MIB);
	require_ok(rig_trecvmsg(&pair[1], buf, MIB, 0, &receive, 0));
	require_ok(rig_tsendmsg(&pair[0], rig_pattern(&pair[0], MIB, 9), MIB, 0, &send, 0));
	while (!send.done || !receive.done) {
		rig_poll(&pair[0]);
		rig_poll(&pair[1]);
	}
	require_pattern(buf, MIB, 9);
	rig_close(&pair[0]);
	rig_close(&pair[1]);
}

/* ThreadSanitizer lets no child of a process with threads start one. */
CHECK_CASE(a_child_opens_its_own_fabric, .types = ON_RDM, .weft_only = true,
	   .no_thread = THREAD_SANITIZED)
{
	fork_during_traffic(rig, use_a_fabric_of_its_own);
}

static atomic_bool forks_are_over;

static void open_and_close_a_fabric(const struct rig *parent)
{
	static const struct check_case plain = { .untagged = true };
	struct rig own = {
		.check = &plain, .provider = parent->provider, .type = parent->type, .ranks = 1
	};

	rig_open(&own);
	rig_close(&own);
}

static void *keep_opening(void *rig)
{
	while (!forks_are_over)
		open_and_close_a_fabric(rig);
	return NULL;
}

/* A lock that the other thread held at the fork would stop the child. */
CHECK_CASE(a_fork_beside_a_busy_thread_inherits_no_lock, .ranks = 1, .untagged = true,
	   .types = ON_RDM | ON_DGRAM, .threaded = true, .weft_only = true)
{
	pthread_t thread;

	if (SANITIZED)
		check_skip("a sanitizer's own locks are inherited");
	if (!tool_library_is_weft())
		check_skip("the locks of this libfabric are inherited");
	require_ok(pthread_create(&thread, NULL, keep_opening, rig));
	for (int i = 0; i < 40; i++) {
		pid_t pid = fork();
		int status;

		require(pid >= 0);
		if (!pid) {
			alarm(10);
			open_and_close_a_fabric(rig);
			_exit(0);
		}
		require_equal(waitpid(pid, &status, 0), pid);
		require_equal(status, 0);
	}
	forks_are_over = true;
	require_ok(pthread_join(thread, NULL));
}

/* Return a child that has started. It does nothing until @side is hung up, or for 20 s. */
static pid_t fork_idler(int side)
{
	int started[2];
	pid_t pid;

	require_ok(pipe(started));
	pid = fork();
	require(pid >= 0);
	close(started[1]);
	if (!pid) {
		poll(&(struct pollfd){ .fd = side, .events = POLLRDHUP }, 1, 20000);
		_exit(0);
	}
	require_equal(read(started[0], &(char){ 0 }, 1), 0);
	close(started[0]);
	return pid;
}

CHECK_CASE(a_child_hides_no_death, .types = ON_RDM | ON_MSG, .weft_only = true, .seconds = 8)
{
	struct op send = { 0 };

	rig_warm_up(rig);
	rig_meet_quietly(rig);
	if (rig->rank) {
		fork_idler(rig->sides[0]);
		require(rig_hear(rig, 0, NULL));
		check_die();
	}
	require_ok(rig_tsendmsg(rig, rig_alloc(rig, MIB), MIB, 1, &send, FI_DELIVERY_COMPLETE));
	rig_tell(rig, 1, 0);
	require(rig_wait(rig, &send));
	require_ok(shutdown(rig->sides[1], SHUT_RDWR)); /* The child has the other end. */
}

CHECK_CASE(a_child_keeps_no_name_taken, .ranks = 1, .untagged = true, .types = ON_RDM | ON_DGRAM,
	   .weft_only = true)
{
	pid_t pid = fork_idler(-1);

	rig_close_endpoint(rig);
	rig_reopen_endpoint(rig);
	require_ok(kill(pid, SIGKILL));
	require_equal(waitpid(pid, NULL, 0), pid);
}

static void look_for_own_socket(struct rig *rig)
{
	for (int fd = 0; fd < FDS_WATCHED; fd++)
		require(!was_open[fd] || send(fd, "", 1, MSG_NOSIGNAL) == 1);
}

/* The application's sockets take the numbers that an endpoint has just given up. */
CHECK_CASE(a_child_keeps_the_applications_sockets, .ranks = 1, .untagged = true,
	   .types = ON_RDM | ON_DGRAM, .weft_only = true)
{
	int pair[2], status;
	pid_t pid;

	rig_close_endpoint(rig);
	for (int i = 0; i < 16; i++) {
		require_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
		require(pair[1] < FDS_WATCHED);
		was_open[pair[0]] = was_open[pair[1]] = true;
	}
	pid = fork();
	require(pid >= 0);
	if (!pid) {
		look_for_own_socket(rig);
		_exit(0);
	}
	require_equal(waitpid(pid, &status, 0), pid);
	require_equal(status, 0);
}

CHECK_CASE(a_child_keeps_no_closed_endpoint_alive, .types = ON_RDM, .weft_only = true,
	   .seconds = 10)
{
	struct op send = { 0 };
	pid_t pid = rig->rank ? fork() : -1;

	if (!pid) {
		sleep(10);
		_exit(0);
	}
	if (rig->rank)
		rig_close_endpoint(rig);
	rig_meet_quietly(rig);
	if (!rig->rank) {
		require_ok(rig_tsendmsg(rig, "x", 1, 1, &send, 0));
		await(rig, &send, FI_ECONNREFUSED);
	}
	rig_meet_quietly(rig);
	if (pid > 0) {
		require_ok(kill(pid, SIGKILL));
		require_equal(waitpid(pid, NULL, 0), pid);
	}
}
