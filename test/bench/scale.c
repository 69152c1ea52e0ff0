/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What one endpoint pays as peers, addresses and messages multiply. Rank 0 is measured, and rank 1
 * holds all the other endpoints. SCALE_COUNT gives the size, and scale.py judges the figures.
 */
#include <limits.h>
#include <malloc.h>
#include <stdio.h>
#include <sys/resource.h>

#include "test/fabric/rig/resident.h"

#define GROUP 25
#define POLLS 200000
#define WARM_CLIENTS 50

#define SCALE_CASE(name, ...) \
	CHECK_CASE(name, .seconds = 600, .wait_obj = FI_WAIT_UNSPEC, .weft_only = true, __VA_ARGS__)

struct cost {
	double seconds, bytes;
};

static size_t count_wanted(void)
{
	const char *text = getenv("SCALE_COUNT");
	size_t count = text ? strtoul(text, NULL, 10) : 0;
	struct rlimit limit;

	require(count && !getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = limit.rlim_max;
	require_ok(setrlimit(RLIMIT_NOFILE, &limit));
	return count;
}

static struct cost cost_now(void)
{
	double seconds = rig_cpu_seconds();

	return (struct cost){ seconds, (double)resident_bytes("Rss:") };
}

/* Reading the memory takes time, which is left out at both ends. */
static struct cost begin(void)
{
	struct cost cost = cost_now();

	cost.seconds = rig_cpu_seconds();
	return cost;
}

static void report(struct cost before, size_t count)
{
	struct cost after = cost_now();

	printf("figure ns %.1f\nfigure bytes %.1f\n",
	       1e9 * (after.seconds - before.seconds) / (double)count,
	       (after.bytes - before.bytes) / (double)count);
}

/* The test's own memory is resident before anything is measured. */
static void *resident_array(struct rig *rig, size_t count, size_t size)
{
	volatile char *bytes = rig_alloc(rig, count * size);

	for (size_t at = 0; at < count * size; at += KIB)
		bytes[at] = 0;
	return (void *)bytes;
}

static void need_descriptors(size_t count)
{
	struct rlimit limit;

	require_ok(getrlimit(RLIMIT_NOFILE, &limit));
	if (limit.rlim_cur < count)
		check_skip("it needs ulimit -n to allow %zu", count);
}

/* Clients that share a CQ and a vector, and call at the same time. */
struct group {
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *eps[GROUP];
	size_t count;
	fi_addr_t server;
};

static void open_group(struct rig *rig, struct group *group, size_t count)
{
	group->av = rig_new_av(rig, (struct fi_av_attr){ 0 });
	group->cq = rig_new_cq(rig, FI_WAIT_UNSPEC);
	group->count = count < GROUP ? count : GROUP;
	for (struct fid_ep **ep = group->eps; ep < group->eps + group->count; ep++) {
		require_ok(fi_endpoint(rig->domain, rig->info, ep, NULL));
		require_ok(fi_ep_bind(*ep, &group->av->fid, 0));
		require_ok(fi_ep_bind(*ep, &group->cq->fid, FI_TRANSMIT | FI_RECV));
		require_ok(fi_enable(*ep));
	}
	group->server = rig_insert_name(rig, group->av, rig->names[0]);
}

static void close_group(struct group *group)
{
	for (size_t i = 0; i < group->count; i++)
		require_closed(group->eps[i]);
	require_closed(group->cq);
	require_closed(group->av);
}

/* Each client sends its name, and the server sends it back. */
static void ask(struct rig *rig, struct group *group)
{
	char names[GROUP][2][ADDR_ROOM] = { 0 };
	struct op ops[GROUP][2] = { 0 };

	for (size_t i = 0; i < group->count; i++) {
		struct fid_ep *ep = group->eps[i];
		size_t len = ADDR_ROOM;

		require_ok(fi_getname(&ep->fid, names[i][0], &len));
		require_ok(fi_trecv(ep, names[i][1], len, NULL, FI_ADDR_UNSPEC, 0, 0, &ops[i][1]));
		require_ok(fi_tsend(ep, names[i][0], len, NULL, group->server, 0, &ops[i][0]));
	}
	for (size_t i = 0; i < group->count; i++) {
		while (!ops[i][0].done || !ops[i][1].done)
			rig_read(rig, group->cq, -1);
		require(!ops[i][0].result.err && !ops[i][1].result.err);
		require(!memcmp(names[i][0], names[i][1], ADDR_ROOM));
	}
}

static void serve(struct rig *rig)
{
	char name[ADDR_ROOM];
	size_t len = rig_recv(rig, name, sizeof(name), 0);

	rig->peer = rig_insert_name(rig, rig->av, name);
	rig_send(rig, name, len, 0);
}

static void rest(struct rig *rig, int milliseconds)
{
	for (double end = tool_now() + milliseconds / 1e3; tool_now() < end;)
		rig_read(rig, rig->cq, milliseconds);
}

/* The first few bring in the code and the buffers that all share. */
static void serve_the_first(struct rig *rig)
{
	for (int i = 0; i < WARM_CLIENTS; i++) {
		serve(rig);
		require_ok(fi_av_remove(rig->av, &rig->peer, 1, 0));
	}
	rest(rig, 100);
	rig_tell(rig, 1, 0);
}

static void come_and_go(struct rig *rig, size_t count)
{
	for (struct group group; count; count -= group.count) {
		open_group(rig, &group, count);
		ask(rig, &group);
		close_group(&group);
	}
}

static bool has_shm(const struct rig *rig)
{
	const char *links = getenv("FI_WEFT_LINKS");

	return strcmp(rig->provider, "tcp") != 0 && !(links && !strcmp(links, "tcp"));
}

SCALE_CASE(peers, .types = ON_RDM)
{
	size_t count = count_wanted();
	struct group *groups = rig_alloc(rig, (count / GROUP + 1) * sizeof(*groups));
	struct cost before;

	need_descriptors(7 * count);
	if (rig->rank) {
		come_and_go(rig, WARM_CLIENTS);
		rig_hear(rig, 0, NULL);
		for (size_t i = 0; i < count; i += GROUP) {
			open_group(rig, &groups[i / GROUP], count - i);
			ask(rig, &groups[i / GROUP]);
		}
		rig_hear(rig, 0, NULL);
		for (size_t i = 0; i < count; i += GROUP)
			close_group(&groups[i / GROUP]);
		return;
	}
	serve_the_first(rig);
	before = begin();
	for (size_t i = 0; i < count; i++)
		serve(rig);
	report(before, count);
	require_equal(rig_stat(rig, has_shm(rig) ? "shm.connections" : "tcp.connections"),
		      WARM_CLIENTS + count);
	rest(rig, 100);
	before = begin();
	for (int i = 0; i < POLLS; i++)
		require(fi_cq_read(rig->cq, &(struct fi_cq_tagged_entry){ 0 }, 1) == -FI_EAGAIN);
	printf("figure poll %.1f\n", 1e9 * (rig_cpu_seconds() - before.seconds) / POLLS);
	rig_tell(rig, 1, 0);
}

SCALE_CASE(clients, .types = ON_RDM)
{
	size_t count = count_wanted(), descriptors;
	struct cost before;

	if (rig->rank) {
		come_and_go(rig, WARM_CLIENTS);
		rig_hear(rig, 0, NULL);
		come_and_go(rig, count);
		return;
	}
	serve_the_first(rig);
	descriptors = rig_count_entries("/proc/self/fd");
	malloc_trim(0);
	before = begin();
	for (size_t i = 0; i < count; i++) {
		serve(rig);
		require_ok(fi_av_remove(rig->av, &rig->peer, 1, 0));
	}
	while (rig_count_entries("/proc/self/fd") > descriptors)
		rest(rig, 10);
	malloc_trim(0);
	report(before, count);
}

SCALE_CASE(endpoints, .types = ON_RDM, .ranks = 1)
{
	size_t count = count_wanted();
	struct group *groups = resident_array(rig, count, sizeof(*groups));
	struct cost before = begin();

	need_descriptors(10 * count);
	for (size_t i = 0; i < count; i++) {
		open_group(rig, &groups[i], 1);
		require_equal(rig_read(rig, groups[i].cq, 0), -FI_EAGAIN);
	}
	report(before, count);
	for (size_t i = 0; i < count; i++)
		close_group(&groups[i]);
}

/* No message goes to these. Each is another name on this host, or another address of loopback. */
SCALE_CASE(addresses, .types = ON_RDM, .ranks = 1)
{
	size_t count = count_wanted(), descriptors = rig_count_entries("/proc/self/fd");
	struct cost before = { 0 };

	for (size_t i = 1; i <= count + 1; i++) {
		char node[32], service[32];
		fi_addr_t addr;

		if (i == 2) /* The first has brought in the code. */
			before = begin();
		snprintf(node, sizeof(node), "127.1.%zu.%zu", i >> 8 & 255, i & 255);
		snprintf(service, sizeof(service), "%zu", rig_is_local(rig) ? i : 1000 + (i >> 16));
		require_equal(fi_av_insertsvc(rig->av, rig_is_local(rig) ? NULL : node, service,
					      &addr, 0, NULL),
			      1);
		require_equal(addr, i);
	}
	report(before, count);
	require_equal(rig_count_entries("/proc/self/fd"), descriptors);
}

static void send_all(struct rig *rig, size_t count, bool backwards)
{
	for (uint64_t i = 0; i < count; i++) {
		uint64_t tag = backwards ? count - 1 - i : i;

		post(rig, fi_tinject(rig->ep, &tag, sizeof(tag), rig->peer, tag));
	}
	rig_send(rig, NULL, 0, count);
}

static void post_receive(struct rig *rig, uint64_t *words, struct op *ops, size_t tag)
{
	require_ok(fi_trecv(rig->ep, &words[tag], sizeof(*words), NULL, FI_ADDR_UNSPEC, tag, 0,
			    &ops[tag]));
}

/* Each match is with the last in the queue. The heap keeps its pages, so its peak shows. */
static void match_in_reverse(struct rig *rig)
{
	size_t count = count_wanted();
	uint64_t *words = resident_array(rig, count + 1, sizeof(*words));
	struct op *ops = resident_array(rig, count + 1, sizeof(*ops));
	bool posted = rig->check->variant;
	struct cost before;

	mallopt(M_TRIM_THRESHOLD, INT_MAX);
	rig_warm_up(rig);
	if (rig->rank) {
		rig_hear(rig, 0, NULL);
		send_all(rig, count, posted);
		return;
	}
	before = begin();
	for (size_t tag = 0; posted && tag < count; tag++)
		post_receive(rig, words, ops, tag);
	rig_tell(rig, 1, 0);
	rig_recv(rig, NULL, 0, count);
	for (size_t tag = count; tag--;) {
		if (!posted)
			post_receive(rig, words, ops, tag);
		await(rig, &ops[tag], 0);
		require_equal(words[tag], tag);
	}
	report(before, count);
}

SCALE_CASE(posted, .types = ON_RDM, .variant = true)
{
	match_in_reverse(rig);
}

SCALE_CASE(unexpected, .types = ON_RDM)
{
	match_in_reverse(rig);
}
