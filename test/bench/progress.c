/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * progress PROVIDER WORK ROUNDS: what progress without the application gives and costs, between
 * two processes that are pinned to two CPUs. The work is unpolled, compute or idle.
 */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "src/tools/perf/perf.h"
#include "test/bench/ends.h"
#include "test/mpi/fixed_work.h"

#define MIB (1 << 20)
#define NEGLECT_SECONDS 0.3
#define TRAFFIC_ROUNDS 200
#define BURST 4
#define COMPUTE_UNITS 100
#define SETTLE_SECONDS 5
#define IDLE_SECONDS 2

/* The leader sends from its polled endpoint to both of the follower's. */
static struct end {
	struct fid_ep *ep;
	struct fid_cq *cq;
	fi_addr_t peer_addr;
} ends[2], *const polled = ends, *const unpolled = ends + 1;

static struct peer peer;
static struct fi_rma_iov target;
static struct fi_context2 contexts[2][BURST];
static char out[MIB], in[MIB];
static size_t outstanding;
static double neglect_until;

/* Give the other process @bytes, and take its own in their place. */
static void swap(void *bytes, size_t len)
{
	peer_send(&peer, bytes, len);
	peer_recv(&peer, bytes, len);
}

static void open_ends(const char *provider, size_t count)
{
	open_domain(provider, FI_TAGGED | FI_RMA, FI_THREAD_DOMAIN, 0);
	for (struct end *end = ends; end < ends + count; end++) {
		struct name name;

		end->ep = open_endpoint(&end->cq);
		name = name_of(end->ep);
		swap(&name, sizeof(name));
		end->peer_addr = insert_name(name);
	}
	target = expose(in, sizeof(in));
	swap(&target, sizeof(target));
}

/* The second endpoint is polled in the end, so that a library that needs it gives a figure too. */
static void poll_ends(void)
{
	outstanding -= poll_cq(polled->cq);
	if (unpolled->cq && tool_now() > neglect_until)
		poll_cq(unpolled->cq);
	peer_idle(&peer);
}

static void await_completions(void)
{
	while (outstanding)
		poll_ends();
}

#define post(call)                                      \
	do {                                            \
		ssize_t posted;                         \
                                                        \
		while ((posted = (call)) == -FI_EAGAIN) \
			poll_ends();                    \
		must(posted);                           \
		outstanding++;                          \
	} while (0)

/* Bursts of short messages both ways, and then of long ones. */
static void make_traffic(void)
{
	for (int round = 1; round <= TRAFFIC_ROUNDS; round++) {
		size_t len = round < TRAFFIC_ROUNDS ? 8 : MIB / BURST;

		for (size_t i = 0; i < BURST; i++)
			post(fi_trecv(polled->ep, in + i * len, len, NULL, FI_ADDR_UNSPEC, TAG, 0,
				      &contexts[0][i]));
		for (size_t i = 0; i < BURST; i++)
			post(fi_tsend(polled->ep, out, len, NULL, polled->peer_addr, TAG,
				      &contexts[1][i]));
		await_completions();
	}
	peer_meet(&peer, poll_ends);
}

static void time_write(const char *name, const struct end *to, size_t len)
{
	static uint64_t seed;
	struct iovec iov = { out, len };
	struct fi_msg_rma msg = { &iov, NULL, 1, to->peer_addr, &target, 1, contexts, 0 };

	target.len = len;
	tool_pattern_fill(out, len, ++seed);
	neglect_until = tool_now() + NEGLECT_SECONDS;
	peer_meet(&peer, poll_ends);
	if (peer.leader) {
		double start = tool_now();

		post(fi_writemsg(polled->ep, &msg, FI_DELIVERY_COMPLETE | FI_COMPLETION));
		await_completions();
		printf("figure %s%s %g\n", name, to == polled ? ".own" : "",
		       1000 * (tool_now() - start));
	}
	peer_meet(&peer, poll_ends);
	if (!peer.leader && tool_pattern_check(in, len, seed) != len)
		tool_die("the write left wrong data");
}

/* In milliseconds, to the polled endpoint and to the other. The first must also connect. */
static void time_writes(long rounds)
{
	time_write("first", polled, 8);
	time_write("first", unpolled, 8);
	while (rounds--) {
		for (const struct end *to = polled; to <= unpolled; to++)
			time_write("short", to, 8);
		for (const struct end *to = polled; to <= unpolled; to++)
			time_write("long", to, MIB);
	}
}

/* In microseconds, as the mean of the two processes. */
static void time_computing(long rounds)
{
	while (rounds--) {
		double own, other;

		make_traffic();
		own = tool_now();
		fixed_work(COMPUTE_UNITS);
		other = own = tool_now() - own;
		swap(&other, sizeof(other));
		if (peer.leader)
			printf("figure compute %g\n", 1e6 * (own + other) / 2);
	}
}

/* Return: the context switches of all the follower's threads so far. */
static long count_switches(size_t *threads)
{
	char line[4096];
	long sum = 0;
	glob_t found;

	snprintf(line, sizeof(line), "/proc/%d/task/*/status", peer.child);
	if (glob(line, 0, NULL, &found))
		tool_die("there is no %s", line);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		FILE *status = fopen(found.gl_pathv[i], "r");

		if (!status)
			tool_die("cannot read %s", found.gl_pathv[i]);
		while (fgets(line, sizeof(line), status))
			if (strstr(line, "voluntary_ctxt_switches:"))
				sum += strtol(strchr(line, ':') + 1, NULL, 10);
		fclose(status);
	}
	if (!sum)
		tool_die("the kernel does not count context switches");
	*threads = found.gl_pathc;
	globfree(&found);
	return sum;
}

/* The follower blocks outside the library meanwhile. */
static void count_wake_ups(void)
{
	make_traffic();
	if (peer.leader) {
		size_t threads;
		long before;

		sleep(SETTLE_SECONDS);
		before = count_switches(&threads);
		sleep(IDLE_SECONDS);
		printf("figure wake-ups %ld\n", count_switches(&threads) - before);
		printf("figure threads %zu\n", threads);
	}
	swap(&(char){ 0 }, 1);
}

int main(int argc, char **argv)
{
	long rounds = argc == 4 ? strtol(argv[3], NULL, 10) : 0;

	if (rounds < 1)
		tool_die("it takes a provider, a work and a number of rounds");
	peer_open(&peer, &(struct options){ .cpus = { -1, -1 } });
	open_ends(argv[1], strcmp(argv[2], "unpolled") ? 1 : 2);
	if (!strcmp(argv[2], "unpolled"))
		time_writes(rounds);
	else if (!strcmp(argv[2], "compute"))
		time_computing(rounds);
	else if (!strcmp(argv[2], "idle"))
		count_wake_ups();
	else
		tool_die("%s is not a work", argv[2]);
	for (size_t i = 0; i < 2 && ends[i].ep; i++)
		must(fi_close(&ends[i].ep->fid));
	if (peer.leader)
		printf("library %s\n", tool_library_path());
	peer_close(&peer);
	return 0;
}
