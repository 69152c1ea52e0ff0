/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Single steps, by ptrace. They count work on a host that has no counters, however busy it is, and
 * hold a process between any two of its stores.
 */
#include <sched.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/fabric/hard/hard.h"

#define MARK SIGURG /* A tracer sees it, and without one it is ignored. */
#define VDSO_SIZE 8192

static pid_t own_pid;
static cpu_set_t usual_cpus;

void steps_begin(struct rig *rig)
{
	uint64_t tracer = 0;

	own_pid = getpid();
	require(rig_hear(rig, 0, &tracer));
	prctl(PR_SET_PTRACER, (unsigned long)tracer); /* For Yama, where there is one. */
	rig_tell(rig, 0, (uint64_t)own_pid);
	require(rig_hear(rig, 0, NULL));
	kill(own_pid, MARK);
}

void steps_end(void)
{
	kill(own_pid, MARK);
}

static int await_stop(pid_t pid)
{
	int status;

	require_equal(waitpid(pid, &status, 0), pid);
	require(WIFSTOPPED(status));
	return WSTOPSIG(status);
}

static void put_both_on(pid_t pid, const cpu_set_t *cpus)
{
	sched_setaffinity(0, sizeof(*cpus), cpus);
	sched_setaffinity(pid, sizeof(*cpus), cpus);
}

pid_t steps_attach(struct rig *rig)
{
	uint64_t pid = 0;
	cpu_set_t one;

	rig_tell(rig, 1, (uint64_t)getpid());
	require(rig_hear(rig, 1, &pid));
	if (ptrace(PTRACE_SEIZE, (pid_t)pid, NULL, NULL))
		check_skip("this host does not let one rank trace another");
	rig_tell(rig, 1, 0);
	require_equal(await_stop((pid_t)pid), MARK);
	/* The two only ever take turns, which is far quicker on one CPU. */
	CPU_ZERO(&one);
	CPU_SET((size_t)sched_getcpu(), &one);
	if (!sched_getaffinity(0, sizeof(usual_cpus), &usual_cpus))
		put_both_on((pid_t)pid, &one);
	return (pid_t)pid;
}

bool steps_next(pid_t pid)
{
	int stop;

	if (ptrace(PTRACE_SINGLESTEP, pid, NULL, NULL))
		check_skip("this host has no single steps");
	stop = await_stop(pid);
	require(stop == SIGTRAP || stop == MARK);
	return stop == SIGTRAP;
}

void steps_detach(pid_t pid)
{
	put_both_on(pid, &usual_cpus);
	require_ok(ptrace(PTRACE_DETACH, pid, NULL, NULL));
}

void steps_kill(pid_t pid)
{
	put_both_on(pid, &usual_cpus);
	require_ok(kill(pid, SIGKILL));
	require_equal(waitpid(pid, NULL, 0), pid); /* Its parent is told only after its tracer. */
}

/* A reading of the clock starts again whenever the clock ticks, which between steps it often does.
 */
static bool is_reading_the_clock(pid_t pid)
{
	siginfo_t info;

	require_ok(ptrace(PTRACE_GETSIGINFO, pid, NULL, &info));
	return (uintptr_t)info.si_addr - getauxval(AT_SYSINFO_EHDR) < VDSO_SIZE;
}

size_t steps_count(struct rig *rig, size_t limit)
{
	pid_t pid = steps_attach(rig);
	size_t count = 0;

	while (count < limit && steps_next(pid))
		count += !is_reading_the_clock(pid);
	steps_detach(pid);
	return count;
}
