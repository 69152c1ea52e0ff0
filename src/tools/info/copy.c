/* SPDX-License-Identifier: BSD-2-Clause */
/* The doctor's check of cross-process copy. Only children try one, since seccomp may kill them. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "src/tools/info/info.h"

#define KILLED (-1)
#define NOT_TRIED 255
#define SLOWER "so long messages on this host are copied twice"

/* Whose memory the trying process copies. */
enum target { ITSELF, CHILD, PARENT, SIBLING, TARGETS };

/* The token is at the same address in every forked process. */
static uint64_t token = UINT64_C(0x5765667420434d41);

static int copy_both_ways(pid_t pid)
{
	uint64_t got = 0;
	struct iovec local = { &got, sizeof(got) }, remote = { &token, sizeof(token) };

	if (process_vm_readv(pid, &local, 1, &remote, 1, 0) < 0 ||
	    process_vm_writev(pid, &local, 1, &remote, 1, 0) < 0)
		return errno;
	return got == token ? 0 : EIO;
}

/* Start a process that waits until the pipe's other ends have all been closed. */
static pid_t start_idler(const int leash[2])
{
	pid_t pid = fork();

	if (pid)
		return pid;
	close(leash[1]);
	_exit((int)read(leash[0], &(char){ 0 }, 1));
}

static _Noreturn void be_copier(enum target target, pid_t sibling, const int leash[2])
{
	pid_t pids[TARGETS] = { [ITSELF] = getpid(), [PARENT] = getppid(), [SIBLING] = sibling };
	int err;

	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	if (target != CHILD)
		_exit(copy_both_ways(pids[target]));
	pids[CHILD] = start_idler(leash);
	if (pids[CHILD] < 0)
		_exit(NOT_TRIED);
	err = copy_both_ways(pids[CHILD]);
	kill(pids[CHILD], SIGKILL);
	waitpid(pids[CHILD], NULL, 0);
	_exit(err);
}

/* Return 0, an errno, KILLED or NOT_TRIED. */
static int try_copy(enum target target)
{
	int leash[2], status, result = NOT_TRIED;
	pid_t sibling, copier;

	if (pipe(leash))
		return NOT_TRIED;
	sibling = start_idler(leash);
	copier = sibling < 0 ? -1 : fork();
	if (!copier)
		be_copier(target, sibling, leash);
	if (copier > 0 && waitpid(copier, &status, 0) == copier)
		result = WIFEXITED(status) ? WEXITSTATUS(status) : KILLED;
	close(leash[0]);
	close(leash[1]);
	if (sibling > 0)
		waitpid(sibling, NULL, 0);
	return result;
}

/* The number that follows @label at the start of a line of a file, or 0. */
static long number_in(const char *path, const char *label)
{
	FILE *file = fopen(path, "re");
	char line[256];
	long number = 0;

	if (!file)
		return 0;
	while (!number && fgets(line, sizeof(line), file))
		if (!strncmp(line, label, strlen(label)))
			number = strtol(line + strlen(label), NULL, 10);
	fclose(file);
	return number;
}

static void explain_refusal(const int results[TARGETS], int err)
{
	long yama = number_in("/proc/sys/kernel/yama/ptrace_scope", "");
	char outcome[256];

	snprintf(outcome, sizeof(outcome),
		 "between siblings: %s; parent to child: %s; child to parent: %s",
		 results[SIBLING] ? strerror(err) : "works", results[CHILD] ? "refused" : "works",
		 results[PARENT] ? "refused" : "works");
	/* No rule of ptrace keeps a process from its own memory. */
	if (results[ITSELF] && number_in("/proc/self/status", "Seccomp:"))
		finding(LEVEL_WARNING,
			"Allow process_vm_readv and process_vm_writev in the seccomp profile. In Docker, --cap-add SYS_PTRACE does.",
			"a seccomp filter refuses it, " SLOWER " (%s)", outcome);
	else if (results[ITSELF])
		finding(LEVEL_WARNING, "Use a kernel that has CONFIG_CROSS_MEMORY_ATTACH.",
			"this kernel lacks it, " SLOWER " (%s)", outcome);
	else if (yama)
		finding(LEVEL_WARNING,
			yama < 3 ?
				"Have root run 'sysctl kernel.yama.ptrace_scope=0'." :
				"Have root set kernel.yama.ptrace_scope=0 in sysctl.conf, and reboot.",
			"Yama refuses it with ptrace_scope %ld, " SLOWER " (%s)", yama, outcome);
	else
		finding(LEVEL_WARNING,
			"Ranks must be allowed to ptrace each other: check SELinux or AppArmor, and that the program is readable and not setuid.",
			"the kernel refuses it, " SLOWER " (%s)", outcome);
}

void check_copy(void)
{
	const struct weft_setting disable = { .name = "FI_SHM_DISABLE_CMA",
					      .type = WEFT_SETTING_BOOL };
	bool killed = false, tried = true;
	int results[TARGETS], err = 0;
	uint64_t disabled;

	signal(SIGCHLD, SIG_DFL); /* If SIGCHLD came ignored, no child would leave a status. */
	for (enum target target = ITSELF; target < TARGETS; target++) {
		results[target] = try_copy(target);
		killed |= results[target] == KILLED;
		tried &= results[target] != NOT_TRIED;
		err = results[target] ? results[target] : err;
	}
	weft_setting_number(&disable, &disabled);
	if (!tried)
		finding(LEVEL_WARNING, "Raise ulimit -u and ulimit -n.",
			"it was not tried, for want of processes or descriptors");
	else if (disabled && err)
		finding(LEVEL_OK, NULL,
			"FI_SHM_DISABLE_CMA turns it off, and it would not work here");
	else if (disabled)
		finding(LEVEL_WARNING, "Unset FI_SHM_DISABLE_CMA.",
			"it works, but FI_SHM_DISABLE_CMA turns it off, " SLOWER);
	else if (killed)
		finding(LEVEL_ERROR,
			"Set FI_SHM_DISABLE_CMA=1, or allow process_vm_readv and process_vm_writev in the seccomp profile.",
			"a seccomp filter kills the process that tries it, as a rank would for a long message");
	else if (err)
		explain_refusal(results, err);
	else
		finding(LEVEL_OK, NULL,
			"it works between siblings, and both ways between parent and child");
}
