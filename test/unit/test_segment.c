/* SPDX-License-Identifier: BSD-2-Clause */
/* Processes that open one segment at once, and that are delayed, stopped or killed as they do. */
#include "test/unit/children.h"
#include "util/base/base.h"

#define RACERS 6

static void (*before_call)(void);
static int calls_left, signal_to_raise;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void *__real_shmat(int number, const void *address, int flags);
void *__wrap_shmat(int number, const void *address, int flags);
int __real_shmctl(int number, int command, struct shmid_ds *status);
int __wrap_shmctl(int number, int command, struct shmid_ds *status);

void *__wrap_shmat(int number, const void *address, int flags)
{
	if (before_call)
		before_call();
	return __real_shmat(number, address, flags);
}

int __wrap_shmctl(int number, int command, struct shmid_ds *status)
{
	if (before_call)
		before_call();
	return __real_shmctl(number, command, status);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void dawdle(void)
{
	uint8_t delay;

	weft_random(&delay, sizeof(delay));
	if (delay % 2)
		usleep(delay);
}

static void raise_in_turn(void)
{
	if (!calls_left--)
		raise(signal_to_raise);
}

static void draw_serial(void *segment, void *arg)
{
	weft_random((uint64_t *)segment + 2, sizeof(uint64_t));
}

static const struct weft_segment_attr attr = { { 0x74657374, 1 }, 64, draw_serial, NULL };

/* The child tells the serial number of the segment that it got. */
static struct child start_opener(void (*hook)(void))
{
	struct child child = child_fork();
	void *segment;

	if (child.pid)
		return child;
	before_call = hook;
	child_needs(!weft_segment_open(&attr, &segment));
	before_call = NULL;
	if (hook == raise_in_turn && calls_left >= 0)
		_exit(0);
	child_tell_last(child, ((uint64_t *)segment)[2]);
}

/* Raise a signal in an opener before one of its calls. Return false if it makes no such call. */
static bool interrupt_opener(struct child *child, int call, int signal)
{
	siginfo_t how;

	calls_left = call;
	signal_to_raise = signal;
	*child = start_opener(raise_in_turn);
	assert_ok(waitid(P_PID, (id_t)child->pid, &how, WEXITED | WSTOPPED | WNOWAIT));
	if (how.si_code != CLD_EXITED)
		return true;
	child_kill(*child);
	assert_int_equal(how.si_status, 0);
	assert_true(call > 4);
	return false;
}

static void racing_creators_end_on_one_segment(void **state)
{
	int before = count_segments();

	for (int round = 0; round < 100; round++) {
		struct child racers[RACERS];
		uint64_t serial;

		for (size_t i = 0; i < RACERS; i++)
			racers[i] = start_opener(dawdle);
		serial = child_hear(racers[0]);
		for (size_t i = 1; i < RACERS; i++)
			assert_int_equal(child_hear(racers[i]), serial);
		assert_int_equal(count_segments(), before + 1);
		for (size_t i = 0; i < RACERS; i++)
			child_kill(racers[i]);
	}
	assert_int_equal(count_segments(), before);
}

static void a_stopped_creator_holds_up_nobody(void **state)
{
	struct child stopped;

	for (int call = 0; interrupt_opener(&stopped, call, SIGSTOP); call++) {
		struct child other = start_opener(NULL);
		uint64_t serial = child_hear(other);

		kill(stopped.pid, SIGCONT);
		assert_int_equal(child_hear(stopped), serial);
		child_kill(stopped);
		child_kill(other);
	}
}

static void what_a_killed_creator_leaves_goes_with_the_next_search(void **state)
{
	const struct weft_segment_attr absent = { .id = { 7, 7 } };
	int foreign = shmget(IPC_PRIVATE, 1, 0600), before = count_segments();
	struct child killed;
	void *segment;

	for (int call = 0; interrupt_opener(&killed, call, SIGKILL); call++) {
		child_kill(killed);
		assert_returns(weft_segment_open(&absent, &segment), -FI_ENOENT);
		assert_int_equal(count_segments(), before);
	}
	assert_ok(shmctl(foreign, IPC_RMID, NULL));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(racing_creators_end_on_one_segment),
		cmocka_unit_test(a_stopped_creator_holds_up_nobody),
		cmocka_unit_test(what_a_killed_creator_leaves_goes_with_the_next_search),
	};

	return cmocka_run_group_tests_name("segment", tests, NULL, NULL);
}
