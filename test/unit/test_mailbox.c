/* SPDX-License-Identifier: BSD-2-Clause */
#include <dirent.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/ptrace.h>

#include <weft/mailbox.h>

#include "test/fabric/rig/filter.h"
#include "test/unit/children.h"
#include "util/base/directory.h"
#include "util/base/log.h"

#define PATIENCE_MS 10000
#define NOBODY 65534

static const uint64_t name[2] = { 1, 2 }, other_name[2] = { 1, 3 };
static struct weft_mailbox *own; /* Each case starts with this one, which has other_name. */

struct taken {
	uint64_t count, sum;
};

static void add_word(uint64_t word, void *arg)
{
	struct taken *taken = arg;

	taken->count++;
	taken->sum += word;
}

static struct taken take(struct weft_mailbox *mailbox)
{
	struct taken taken = { 0 };

	weft_mailbox_take(mailbox, add_word, &taken);
	return taken;
}

static bool is_readable(struct weft_mailbox *mailbox, int timeout_ms)
{
	return poll(&(struct pollfd){ weft_mailbox_fd(mailbox), POLLIN, 0 }, 1, timeout_ms) == 1;
}

static struct weft_mailbox *open_named(const uint64_t *as)
{
	struct weft_mailbox *mailbox;

	assert_ok(weft_mailbox_open(&weft_core_log, as, &mailbox));
	return mailbox;
}

static struct weft_mailbox *child_open(void)
{
	struct weft_mailbox *mailbox;

	child_needs(!weft_mailbox_open(&weft_core_log, name, &mailbox));
	return mailbox;
}

static bool closes_soon(uint64_t id)
{
	for (int waited = 0; waited < PATIENCE_MS && weft_mailbox_is_open(own, id); waited++)
		usleep(1000);
	return !weft_mailbox_is_open(own, id);
}

static int count_threads(void)
{
	DIR *tasks = opendir("/proc/self/task");
	int count = -2;

	assert_non_null(tasks);
	while (tasks && readdir(tasks))
		count++;
	if (tasks)
		closedir(tasks);
	return count;
}

/* Skip the case unless a child may enter these new namespaces. Return the flags that it takes. */
static int unshare_flags(int wanted)
{
	int flags = wanted | (geteuid() ? CLONE_NEWUSER : 0), status;
	pid_t child = fork();

	if (!child)
		_exit(!!unshare(flags));
	assert_int_equal(waitpid(child, &status, 0), child);
	if (status) {
		print_message("this user may not make namespaces\n");
		skip();
	}
	return flags;
}

static void a_mailbox_is_found_until_it_closes(void **state)
{
	struct weft_mailbox *first = open_named(name), *second = open_named(name);
	uint64_t id = weft_mailbox_id(first);

	assert_int_equal(weft_mailbox_find(own, name), id);
	assert_int_equal(weft_mailbox_find(own, (uint64_t[]){ 2, 2 }), 0);
	weft_mailbox_close(first);
	assert_int_equal(weft_mailbox_find(own, name), weft_mailbox_id(second));
	weft_mailbox_close(second);
	assert_int_equal(weft_mailbox_find(own, name), 0);

	first = open_named(name);
	assert_false(weft_mailbox_is_open(own, id));
	assert_returns(weft_mailbox_post(own, id, 1), -FI_ECONNREFUSED);
	assert_false(weft_mailbox_is_open(own, 0));
	assert_false(weft_mailbox_is_open(own, UINT64_MAX));
	weft_mailbox_close(first);
}

static void posts_wake_and_fill_it(void **state)
{
	struct weft_mailbox *unnamed = open_named(NULL);
	uint64_t id = weft_mailbox_id(unnamed);

	assert_int_equal(weft_mailbox_find(own, (uint64_t[]){ 0, 0 }), 0);
	assert_false(is_readable(unnamed, 0));
	assert_ok(weft_mailbox_post(own, id, id));
	assert_true(is_readable(unnamed, PATIENCE_MS));
	assert_int_equal(take(unnamed).sum, id);
	assert_false(is_readable(unnamed, 0));
	assert_false(is_readable(own, 0));

	for (int i = 0; i < WEFT_MAILBOX_CELLS; i++)
		assert_ok(weft_mailbox_post(own, id, 5));
	assert_returns(weft_mailbox_post(own, id, 5), -FI_EAGAIN);
	assert_int_equal(take(unnamed).sum, 5 * WEFT_MAILBOX_CELLS);
	assert_ok(weft_mailbox_post(own, id, 5));
	weft_mailbox_close(unnamed);
}

static void a_stopped_mailbox_keeps_its_words_and_wakes(void **state)
{
	uint64_t id = weft_mailbox_id(own);

	assert_ok(weft_mailbox_post(own, id, 7));
	assert_true(is_readable(own, PATIENCE_MS));
	assert_ok(eventfd_read(weft_mailbox_fd(own), &(eventfd_t){ 0 })); /* As if it came late. */
	weft_mailbox_stop(own);
	assert_true(is_readable(own, 0));
	weft_mailbox_stop(own);
	assert_returns(weft_mailbox_post(own, id, 8), -FI_ECONNREFUSED);
	assert_int_equal(weft_mailbox_find(own, other_name), 0);
	assert_true(weft_mailbox_is_open(own, id));
	assert_int_equal(take(own).sum, 7);
	assert_false(is_readable(own, 0));
	weft_mailbox_wake(own, id);
	assert_true(is_readable(own, PATIENCE_MS));
	assert_int_equal(take(own).count, 0);
}

static void each_post_that_succeeds_is_taken_once(void **state)
{
	uint64_t id = weft_mailbox_id(own), posted = 0, taken = 0;
	struct child posters[3];

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(posters); i++) {
		uint64_t sum = 0;
		int ret;

		posters[i] = child_fork();
		if (posters[i].pid)
			continue;
		for (uint64_t word = 1;
		     (ret = weft_mailbox_post(own, id, word)) != -FI_ECONNREFUSED; word++)
			if (ret)
				sched_yield();
			else
				sum += word;
		child_tell_last(posters[i], sum);
	}
	for (int round = 0; round < 300; round++) {
		assert_true(is_readable(own, PATIENCE_MS));
		taken += take(own).sum;
	}
	weft_mailbox_stop(own);
	taken += take(own).sum;
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(posters); i++) {
		posted += child_hear(posters[i]);
		child_kill(posters[i]);
	}
	assert_int_equal(taken, posted);
}

/* The poster halts at each instruction in turn, while its mailbox's entry passes to another. */
static void a_halted_poster_holds_up_nobody_and_strays_nowhere(void **state)
{
	for (int steps = 0, status = 0; !steps || !WIFEXITED(status); steps += 1 + steps / 200) {
		struct weft_mailbox *mailbox = open_named(name);
		uint64_t id = weft_mailbox_id(mailbox);
		pid_t poster = fork();

		if (!poster) {
			child_needs(!ptrace(PTRACE_TRACEME, 0, NULL, NULL));
			syscall(SYS_kill, getpid(), SIGSTOP);
			weft_mailbox_post(own, id, 1);
			syscall(SYS_exit_group, 0);
		}
		waitpid(poster, &status, 0);
		if (WIFEXITED(status)) {
			weft_mailbox_close(mailbox);
			print_message("ptrace is refused\n");
			skip();
		}
		for (int step = 0; step < steps && !WIFEXITED(status); step++) {
			assert_ok(ptrace(PTRACE_SINGLESTEP, poster, NULL, NULL));
			waitpid(poster, &status, 0);
		}
		take(mailbox);
		assert_ok(weft_mailbox_post(own, id, 2));
		assert_true(is_readable(mailbox, PATIENCE_MS));
		assert_int_equal(take(mailbox).sum, 2);
		weft_mailbox_close(mailbox);

		mailbox = open_named(name);
		if (!WIFEXITED(status)) {
			assert_ok(ptrace(PTRACE_CONT, poster, NULL, NULL));
			waitpid(poster, NULL, 0);
		}
		assert_int_equal(take(mailbox).count, 0);
		weft_mailbox_close(mailbox);
	}
}

static void it_is_open_while_stopped_and_closes_at_death(void **state)
{
	struct child child = child_fork();
	struct weft_mailbox *heir;
	uint64_t id;

	if (!child.pid)
		child_tell_last(child, weft_mailbox_id(child_open()));
	id = child_hear(child);
	kill(child.pid, SIGSTOP);
	assert_int_equal(waitpid(child.pid, NULL, WUNTRACED), child.pid);
	assert_int_equal(weft_mailbox_find(own, name), id);
	assert_ok(weft_mailbox_post(own, id, 1));
	assert_int_equal(weft_mailbox_complete_id(own, id % WEFT_DIRECTORY_ENTRIES), id);
	child_kill(child);
	assert_false(weft_mailbox_is_open(own, id));
	assert_false(weft_mailbox_was_stopped(own, id));
	assert_int_equal(weft_mailbox_find(own, name), 0);
	assert_returns(weft_mailbox_post(own, id, 1), -FI_ECONNREFUSED);

	child = child_fork(); /* It takes the slot of the dead one. */
	if (!child.pid)
		child_tell_last(child, !weft_mailbox_open(&weft_core_log, NULL, &heir));
	assert_true(child_hear(child));
	assert_false(weft_mailbox_is_open(own, id));
	heir = open_named(name);
	assert_false(weft_mailbox_is_open(own, id));
	assert_int_equal(take(heir).count, 0);
	id = weft_mailbox_id(heir);
	weft_mailbox_close(heir);
	assert_true(weft_mailbox_was_stopped(own, id));
	child_kill(child);
}

static void it_closes_at_exec_though_a_child_lives(void **state)
{
	struct child child = child_fork();

	if (!child.pid) {
		child_tell(child, weft_mailbox_id(child_open()));
		if (child_fork().pid)
			execlp("sleep", "sleep", "100", NULL);
		pause();
		_exit(1);
	}
	assert_true(closes_soon(child_hear(child)));
	assert_int_equal(waitpid(child.pid, NULL, WNOHANG), 0);
	child_kill(child);
}

static void it_outlives_the_thread_that_opened_it(void **state)
{
	struct child child = child_fork();
	uint64_t id;

	if (!child.pid) {
		child_tell(child, weft_mailbox_id(child_open()));
		syscall(SYS_exit, 0);
	}
	id = child_hear(child);
	usleep(100000);
	assert_true(weft_mailbox_is_open(own, id));
	child_kill(child);
	assert_false(weft_mailbox_is_open(own, id));
}

static void a_child_leaves_its_parents_mailbox_alone(void **state)
{
	uint64_t id = weft_mailbox_id(own);
	struct child child;

	assert_ok(weft_mailbox_post(own, id, 9));
	assert_true(is_readable(own, PATIENCE_MS));
	child = child_fork();
	if (!child.pid) {
		struct weft_mailbox *mailbox = child_open();

		take(own);
		weft_mailbox_stop(own);
		weft_mailbox_close(own);
		child_tell_last(child, weft_mailbox_find(mailbox, other_name));
	}
	assert_int_equal(child_hear(child), id);
	child_kill(child);
	assert_true(is_readable(own, 0));
	assert_int_equal(take(own).sum, 9);
	assert_ok(weft_mailbox_post(own, id, 1));
}

static void it_is_reached_from_other_network_pid_and_mount_namespaces(void **state)
{
	int flags = unshare_flags(CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWNS);
	struct child child = child_fork();
	uint64_t id;

	if (!child.pid) {
		struct weft_mailbox *mailbox;

		child_needs(!unshare(flags));
		if (child_fork().pid)
			pause();
		mailbox = child_open();
		child_needs(!weft_mailbox_post(mailbox, weft_mailbox_find(mailbox, other_name),
					       weft_mailbox_id(mailbox)));
		child_needs(is_readable(mailbox, PATIENCE_MS));
		child_tell_last(child, take(mailbox).sum);
	}
	assert_true(is_readable(own, PATIENCE_MS));
	id = take(own).sum;
	assert_ok(weft_mailbox_post(own, id, 11));
	assert_int_equal(child_hear(child), 11);
	child_kill(child);
	assert_true(closes_soon(id));
}

/* The child has moved. Neither it nor this process finds the other. */
static void assert_apart(struct child child)
{
	if (!child.pid)
		child_tell_last(child, weft_mailbox_find(child_open(), other_name));
	assert_int_equal(child_hear(child), 0);
	assert_int_equal(weft_mailbox_find(own, name), 0);
	child_kill(child);
}

static void another_ipc_namespace_has_its_own_directory(void **state)
{
	int flags = unshare_flags(CLONE_NEWIPC);
	struct child child = child_fork();

	child_needs(child.pid || !unshare(flags));
	assert_apart(child);
}

static void another_user_has_its_own_directory(void **state)
{
	struct child child;

	if (geteuid() || seteuid(NOBODY) || seteuid(0)) {
		print_message("only root can become another user\n");
		skip();
	}
	child = child_fork();
	child_needs(child.pid || !setuid(NOBODY));
	assert_apart(child);
}

/* For cases that count segments, or would ruin a directory that the user's jobs are using. */
static void needs_unused_namespace(void)
{
	if (count_segments()) {
		print_message("other programs have segments in this IPC namespace\n");
		skip();
	}
}

static void the_last_to_close_leaves_no_thread_or_segment(void **state)
{
	int threads = count_threads();
	struct weft_mailbox *first, *second;

	needs_unused_namespace();
	first = open_named(name);
	second = open_named(name);
	assert_int_equal(count_threads(), threads + 1);
	assert_int_equal(count_segments(), 1);
	weft_mailbox_close(first);
	assert_true(weft_mailbox_is_open(second, weft_mailbox_id(second)));
	weft_mailbox_close(second);
	for (int waited = 0; waited < PATIENCE_MS && count_threads() > threads; waited++)
		usleep(1000); /* A thread is listed for a moment after it is joined. */
	assert_int_equal(count_threads(), threads);
	assert_int_equal(count_segments(), 0);
}

static void a_refused_system_call_fails_quietly(void **state)
{
	static const unsigned int calls[] = { SYS_shmat, SYS_set_robust_list, SYS_eventfd2 };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(calls); i++) {
		struct child child = child_fork();
		struct weft_mailbox *mailbox;
		int lines;

		if (!child.pid) {
			take_log(&lines);
			child_needs(filter_calls(calls[i], calls[i], SECCOMP_RET_ERRNO | ENOSYS));
			child_needs(weft_mailbox_open(&weft_core_log, name, &mailbox) ==
				    -FI_ENOSYS);
			take_log(&lines);
			child_tell_last(child, (uint64_t)lines);
		}
		assert_int_equal(child_hear(child), 0);
		child_kill(child);
	}
}

static void the_directory_has_the_room_that_it_states(void **state)
{
	struct weft_directory *directory;
	uint64_t owner = 0, last;
	size_t slots = 0;

	needs_unused_namespace();
	assert_ok(weft_directory_open(&directory));
	while ((last = weft_directory_join(directory))) {
		owner = last;
		slots++;
	}
	assert_int_equal(slots, 8192);
	assert_returns(weft_mailbox_open(&weft_core_log, name, &own), -FI_ENOSPC);
	for (uint64_t i = 0; i < 16384; i++) {
		const uint64_t key[2] = { i, 7 };
		uint64_t id = weft_directory_add(directory, owner, key);

		assert_true(id && weft_directory_find(directory, key) == id);
	}
	shmdt(directory);
}

static void a_damaged_directory_harms_no_process(void **state)
{
	struct weft_directory *directory;
	size_t size = sizeof(*directory) - sizeof(directory->id);

	needs_unused_namespace();
	own = open_named(other_name);
	assert_ok(weft_directory_open(&directory));
	for (int round = 0; round < 3; round++) {
		uint64_t id = weft_mailbox_id(own);
		struct weft_mailbox *late;

		if (round == 1)
			weft_random((void *)directory->buckets, size);
		else
			memset((void *)directory->buckets, round ? 0 : 0xff, size);
		assert_int_equal(weft_mailbox_find(own, other_name), 0);
		assert_returns(weft_mailbox_post(own, id, 1), -FI_ECONNREFUSED);
		weft_mailbox_wake(own, id);
		assert_int_equal(take(own).count, 0);
		if (!weft_mailbox_open(&weft_core_log, name, &late))
			weft_mailbox_close(late);
	}
	weft_mailbox_close(own);
	shmdt(directory);
}

static int open_own(void **state)
{
	return weft_mailbox_open(&weft_core_log, other_name, &own);
}

static int close_own(void **state)
{
	weft_mailbox_close(own);
	return 0;
}

#define mailbox_test(function) cmocka_unit_test_setup_teardown(function, open_own, close_own)

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_last_to_close_leaves_no_thread_or_segment),
		mailbox_test(a_mailbox_is_found_until_it_closes),
		mailbox_test(posts_wake_and_fill_it),
		mailbox_test(a_stopped_mailbox_keeps_its_words_and_wakes),
		mailbox_test(each_post_that_succeeds_is_taken_once),
		mailbox_test(a_halted_poster_holds_up_nobody_and_strays_nowhere),
		mailbox_test(it_is_open_while_stopped_and_closes_at_death),
		mailbox_test(it_closes_at_exec_though_a_child_lives),
		mailbox_test(it_outlives_the_thread_that_opened_it),
		mailbox_test(a_child_leaves_its_parents_mailbox_alone),
		mailbox_test(it_is_reached_from_other_network_pid_and_mount_namespaces),
		mailbox_test(another_ipc_namespace_has_its_own_directory),
		mailbox_test(another_user_has_its_own_directory),
		mailbox_test(a_refused_system_call_fails_quietly),
		cmocka_unit_test(the_directory_has_the_room_that_it_states),
		cmocka_unit_test(a_damaged_directory_harms_no_process),
	};

	return cmocka_run_group_tests_name("mailbox", tests, NULL, NULL);
}
