/* SPDX-License-Identifier: BSD-2-Clause */
/* For unit tests of what processes share: children that report numbers, and end only by a signal.
 */
#ifndef WEFT_TEST_CHILDREN_H
#define WEFT_TEST_CHILDREN_H

#include <signal.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/unit/unit.h"

struct child {
	pid_t pid; /* 0 in the child itself. */
	int pipe;
};

/* A child cannot use cmocka's assertions, which would go on to the next case. */
#define child_needs(condition) ((condition) ? (void)0 : _exit(1))

static inline struct child child_fork(void)
{
	struct child child;
	int ends[2];

	assert_ok(pipe(ends));
	child.pid = fork();
	assert_true(child.pid >= 0);
	if (!child.pid)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	child.pipe = ends[!child.pid];
	close(ends[!!child.pid]);
	return child;
}

static inline void child_tell(struct child child, uint64_t number)
{
	child_needs(write(child.pipe, &number, sizeof(number)) == sizeof(number));
}

static inline _Noreturn void child_tell_last(struct child child, uint64_t number)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL); /* A change of user clears it. */
	child_tell(child, number);
	for (;;)
		pause();
}

static inline uint64_t child_hear(struct child child)
{
	uint64_t number = 0;

	assert_int_equal(read(child.pipe, &number, sizeof(number)), sizeof(number));
	return number;
}

static inline void child_kill(struct child child)
{
	kill(child.pid, SIGKILL);
	assert_int_equal(waitpid(child.pid, NULL, 0), child.pid);
	close(child.pipe);
}

/* How many System V segments this IPC namespace has. */
static inline int count_segments(void)
{
	struct shm_info usage = { 0 };

	assert_true(shmctl(0, SHM_INFO, (struct shmid_ds *)(void *)&usage) >= 0);
	return usage.used_ids;
}

#endif
