/* SPDX-License-Identifier: BSD-2-Clause */
/* Finding the other side: a child process, or a weft-perf on another host. */
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "src/tools/perf/perf.h"

#define CROSSINGS 2000

static _Noreturn void lost(const struct peer *peer)
{
	if (peer->line && !peer->leader) /* The parent has said why, on the same terminal. */
		exit(1);
	tool_die("the other side has gone");
}

void peer_send(struct peer *peer, const void *bytes, size_t len)
{
	if (!tool_send(peer->fd, bytes, len))
		lost(peer);
}

void peer_recv(struct peer *peer, void *bytes, size_t len)
{
	if (!tool_recv(peer->fd, bytes, len))
		lost(peer);
}

bool peer_has_spoken(struct peer *peer)
{
	ssize_t got = recv(peer->fd, &(char){ 0 }, 1, MSG_PEEK | MSG_DONTWAIT);

	if (!got || (got < 0 && errno != EAGAIN && errno != EINTR))
		lost(peer);
	return got > 0;
}

void peer_idle(struct peer *peer)
{
	if (peer->crowded)
		sched_yield();
	if (!(++peer->idle_polls << 12))
		peer_has_spoken(peer);
}

static void pin(int cpu)
{
	cpu_set_t set;

	if (cpu < 0)
		return;
	CPU_ZERO(&set);
	CPU_SET((size_t)cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		tool_die("cannot run on CPU %d: %s", cpu, strerror(errno));
}

/* Give each side that has no CPU the first allowed CPU that the other side does not have. */
static void choose_cpus(int cpus[2])
{
	cpu_set_t allowed;

	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		return;
	for (int side = 0; side < 2; side++)
		for (int cpu = 0; cpu < CPU_SETSIZE && cpus[side] < 0; cpu++)
			if (CPU_ISSET((size_t)cpu, &allowed) && cpu != cpus[!side])
				cpus[side] = cpu;
	if (cpus[1] < 0)
		cpus[1] = cpus[0];
}

void peer_pair(struct peer *peer, bool leader, int fd, void *line)
{
	choose_cpus(peer->cpus);
	peer->crowded = peer->cpus[0] == peer->cpus[1];
	if (peer->crowded && leader)
		fprintf(stderr,
			"weft-perf: both sides share one CPU, so the figures mean little\n");
	peer->leader = leader;
	peer->fd = fd;
	peer->line = line;
	pin(peer->cpus[!leader]);
}

static void start_child(struct peer *peer)
{
	void *line = mmap(NULL, sizeof(*peer->line), PROT_READ | PROT_WRITE,
			  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int fds[2];

	if (line == MAP_FAILED || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) ||
	    (peer->child = fork()) < 0)
		tool_die("cannot start a peer: %s", strerror(errno));
	close(fds[!peer->child]);
	/*
	 * The child may be exiting already. Stock libfabric loads a library whose handler for
	 * SIGTERM calls exit(), and a second exit() can wait for ever on a lock that the first
	 * holds.
	 */
	if (!peer->child)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	peer_pair(peer, peer->child, fds[!!peer->child], line);
}

static int accept_one(const char *place)
{
	int listener = tool_listen(place), fd = tool_accept(listener);

	close(listener);
	return fd;
}

void peer_open(struct peer *peer, const struct options *options)
{
	static const char greeting[32] = "weft-perf " PACKAGE_VERSION;
	char heard[sizeof(greeting)];

	*peer = (struct peer){ .cpus = { options->cpus[0], options->cpus[1] } };
	if (!options->listen && !options->connect) {
		start_child(peer);
		return;
	}
	pin(peer->cpus[0]);
	peer->leader = options->connect;
	peer->fd = peer->leader ? tool_connect(options->connect) : accept_one(options->listen);
	peer_send(peer, greeting, sizeof(greeting));
	peer_recv(peer, heard, sizeof(heard));
	if (memcmp(heard, greeting, sizeof(greeting)) != 0)
		tool_die("the other side is not %s", greeting);
}

void peer_close(struct peer *peer)
{
	int status;

	close(peer->fd);
	if (peer->child && (waitpid(peer->child, &status, 0) < 0 || status))
		tool_die("the other side failed");
}

/* The two sides count upwards in turn. The first tenth of the count only gets them into step. */
double peer_distance(struct peer *peer)
{
	static uint64_t count;
	double start = 0;

	if (!peer->line || peer->crowded)
		return 0;
	for (int i = -CROSSINGS / 10; i < CROSSINGS; i += 2, count += 2) {
		if (!i)
			start = tool_now();
		for (uint32_t spins = 1; atomic_load(peer->line) != count + !peer->leader; spins++)
			if (!(spins << 8))
				peer_has_spoken(peer);
		atomic_store_explicit(peer->line, count + !peer->leader + 1, memory_order_release);
	}
	return (tool_now() - start) * 1e9 / CROSSINGS;
}

void peer_meet(struct peer *peer, void (*poll)(void))
{
	char token = 0;

	peer_send(peer, &token, 1);
	while (!peer_has_spoken(peer))
		poll();
	peer_recv(peer, &token, 1);
}
