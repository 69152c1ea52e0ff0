/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * all_to_all SIZE COUNT BURST PROVIDER RANKS, on any libfabric.so.1. It forks its ranks, as the
 * user nobody if root starts it. A rank that finds nothing yields, as Open MPI's do in a crowd.
 */
#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "include/weft/stats.h"
#include "test/bench/all_to_all/job.h"
#include "test/bench/ends.h"

#define NOBODY 65534

static struct shared {
	_Atomic uint64_t arrivals, sums[2];
	struct name names[];
} * shared;
static struct job job;
static struct fid_ep *ep;
static struct fid_cq *cq;
static fi_addr_t *addresses;
static struct fi_context2 contexts[JOB_SLOTS];

/* A process that has changed its user must say that the user's other processes may read it. */
static void become_ordinary_user(void)
{
	if (!geteuid() &&
	    (setgroups(0, NULL) || setgid(NOBODY) || setuid(NOBODY) || prctl(PR_SET_DUMPABLE, 1)))
		tool_die("cannot become the user nobody");
}

/* Return in each rank. The parent ends with the first rank that fails, and the others with it. */
static void fork_ranks(void)
{
	int status;

	for (job.rank = 0; job.rank < job.ranks; job.rank++) {
		pid_t child = fork();

		must(child);
		if (!child) {
			must(prctl(PR_SET_PDEATHSIG, SIGKILL));
			return;
		}
	}
	while (wait(&status) > 0)
		if (status)
			tool_die("a rank failed, with wait status %#x", status);
	exit(0);
}

struct job job_start(char **arguments)
{
	if (!arguments[0] || !arguments[1] || (job.ranks = (int)strtol(arguments[1], NULL, 10)) < 2)
		tool_die("a provider and two or more ranks must follow the size, count and burst");
	shared = mmap(NULL, sizeof(*shared) + (size_t)job.ranks * sizeof(struct name),
		      PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	addresses = calloc((size_t)job.ranks, sizeof(*addresses));
	if (shared == MAP_FAILED || !addresses)
		tool_die("there is no memory for the addresses");
	become_ordinary_user();
	fork_ranks();
	open_domain(arguments[0], FI_TAGGED, FI_THREAD_DOMAIN, 0);
	ep = open_endpoint(&cq);
	shared->names[job.rank] = name_of(ep);
	job_sum(0);
	for (int rank = 0; rank < job.ranks; rank++)
		addresses[rank] = insert_name(shared->names[rank]);
	return job;
}

static bool is_posted(ssize_t ret)
{
	if (ret && ret != -FI_EAGAIN)
		tool_die("rank %d cannot post: %s", job.rank, fi_strerror((int)-ret));
	return !ret;
}

bool job_send(size_t slot, const void *buf, size_t len, int rank, int tag)
{
	return is_posted(
		fi_tsend(ep, buf, len, NULL, addresses[rank], (uint64_t)tag, &contexts[slot]));
}

bool job_recv(size_t slot, void *buf, size_t len, int rank, int tag)
{
	return is_posted(
		fi_trecv(ep, buf, len, NULL, FI_ADDR_UNSPEC, (uint64_t)tag, 0, &contexts[slot]));
}

size_t job_poll(size_t slots[JOB_SLOTS])
{
	struct fi_cq_tagged_entry entries[JOB_SLOTS];
	ssize_t count = fi_cq_read(cq, entries, JOB_SLOTS);
	struct fi_cq_err_entry error = { 0 };

	if (count == -FI_EAGAIN) {
		sched_yield();
		return 0;
	}
	if (count < 0) {
		must(fi_cq_readerr(cq, &error, 0));
		tool_die("a transfer of rank %d failed: %s", job.rank,
			 fi_cq_strerror(cq, error.prov_errno, error.err_data, NULL, 0));
	}
	for (ssize_t i = 0; i < count; i++)
		slots[i] = (size_t)((struct fi_context2 *)entries[i].op_context - contexts);
	return (size_t)count;
}

/* The sums only grow. No rank can be two calls ahead of another, so two of them take turns. */
uint64_t job_sum(uint64_t value)
{
	static uint64_t calls, known[2];
	size_t slots[JOB_SLOTS], turn = calls++ % 2;
	uint64_t before = known[turn];

	shared->sums[turn] += value;
	shared->arrivals++;
	while (shared->arrivals < calls * (uint64_t)job.ranks)
		if (job_poll(slots))
			tool_die("rank %d has a completion too many", job.rank);
	known[turn] = shared->sums[turn];
	return known[turn] - before;
}

static void note_sent_by_shm(const char *name, uint64_t value, void *sent)
{
	if (!strcmp(name, "shm.sent.tagged.messages"))
		*(uint64_t *)sent = value;
}

void job_end(uint64_t messages)
{
	struct weft_stats_ops *stats;
	uint64_t by_shm = 0;

	if (tool_library_is_weft()) {
		must(fi_open_ops(&ep->fid, WEFT_STATS_OPS, 0, (void **)&stats, NULL));
		stats->read(ep, note_sent_by_shm, &by_shm);
		if (by_shm != messages)
			tool_die("shm carried %zu of rank %d's %zu messages", (size_t)by_shm,
				 job.rank, (size_t)messages);
	}
	job_sum(0);
	if (!job.rank)
		printf("provider %s\n%slibrary %s\n", provider_name(), by_shm ? "link shm\n" : "",
		       tool_library_path());
	must(fi_close(&ep->fid));
}
