/* SPDX-License-Identifier: BSD-2-Clause */
/* --unshare: each rank has namespaces of its own, as it would in a container. */
#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/fabric/runner/runner.h"

int namespaces_read(char *list)
{
	static const struct {
		const char *name;
		int flag;
	} kinds[] = { { "net", CLONE_NEWNET }, { "ipc", CLONE_NEWIPC }, { "pid", CLONE_NEWPID } };
	int flags = 0;

	for (const char *name; (name = strsep(&list, ", "));) {
		size_t i = 0;

		while (i < COUNT(kinds) && strcasecmp(name, kinds[i].name) != 0)
			i++;
		if (i < COUNT(kinds))
			flags |= kinds[i].flag;
		else if (*name)
			tool_die("--unshare takes net, ipc and pid, not \"%s\"", name);
	}
	return flags;
}

static bool enter_as_ordinary_user(int flags)
{
	unsigned int user = geteuid();
	bool mapped;
	int fd;

	if (unshare(flags | CLONE_NEWUSER))
		return false;
	fd = open("/proc/self/uid_map", O_WRONLY);
	if (fd < 0)
		return false;
	mapped = dprintf(fd, "%u %u 1", user, user) > 0;
	close(fd);
	return mapped;
}

static void bring_loopback_up(void)
{
	struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	require_ok(ioctl(fd, SIOCSIFFLAGS, &request));
	close(fd);
}

/* A child goes on as the rank. This process ends as the child does. */
static void pass_to_child(const struct rig *rig)
{
	pid_t child = fork();
	int status;

	require(child >= 0);
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		return;
	}
	for (int rank = 0; rank < rig->ranks; rank++)
		if (rank != rig->rank)
			close(rig->sides[rank]);
	_exit(waitpid(child, &status, 0) != child || status);
}

void namespaces_enter(const struct rig *rig, int flags)
{
	if (unshare(flags) && !enter_as_ordinary_user(flags))
		check_skip("this user may not make the namespaces: %s", strerror(errno));
	if (flags & CLONE_NEWNET)
		bring_loopback_up();
	if (flags & CLONE_NEWPID) {
		pass_to_child(rig);
		pass_to_child(rig); /* Process 1 could not kill itself, as some ranks do. */
	}
}
