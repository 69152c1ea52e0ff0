/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A worker. It first greets each life of a peer, with an atomic that only that life can answer.
 * From then on nothing between the two may fail, be lost, come twice or change, unless one dies.
 */
#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <sys/mman.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include "test/fabric/rig/resident.h"
#include "test/soak/soak.h"

#define SENDS 4 /* Under way to each peer. */
#define RECEIVES 12
#define AHEAD 64 /* How far a sender may run beyond the first message that has not come. */
#define MESSAGE_MAX (MIB + 1)
#define ACCESS_MAX (600 * KIB)
#define CPU_SHARE (0.5 / WORKERS)
#define TICK_MS 10

#define fail(...) check_fail(__FILE__, __LINE__, __VA_ARGS__)

/* A tag, which also gives its message's length and bytes. */
union label {
	struct {
		uint64_t number : 32, from_life : 13, to_life : 13, from : 3, to : 3;
	};
	uint64_t tag;
};

struct job {
	struct op op;
	bool busy, reads;
	unsigned int life; /* The peer's. */
	double began;
	uint64_t seed; /* Of a receive: its place in the order of posting. */
	size_t len;
	char *buf;
};

struct peer {
	int index;
	unsigned int life;
	bool greeted;
	double moved; /* When it was first seen, or last known to keep up. */
	char name[ADDR_ROOM];
	fi_addr_t addr;
	union label next, awaited;
	uint64_t count, operand, fetched;
	struct job sends[SENDS], access, atomic;

	union label wanted;
	uint64_t taken_by[AHEAD], last_taker; /* The receives that its messages came to, or 0. */
};

/* A dead peer's writes may still be on their way, so its successor has other memory. */
struct region {
	struct {
		uint64_t count;
		char bytes[ACCESS_MAX];
	} of[WORKERS][2];
};

static struct rig own_rig, *const rig = &own_rig;
static struct board *board;
static struct place *own;
static int own_index;
static unsigned int own_life;
static struct peer peers[WORKERS];
static struct job receives[RECEIVES];

/* Outside the heap and the private pages, so that only the library's memory moves. */
static void *new_buffer(size_t size)
{
	void *buf = mmap(NULL, size, PROT_READ | PROT_WRITE,
			 MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	require(buf != MAP_FAILED);
	return buf;
}

static size_t length_for(uint64_t seed, size_t limit)
{
	uint64_t draw;
	size_t size;

	tool_pattern_fill(&draw, sizeof(draw), seed);
	size = protocol_sizes[draw % (COUNT(protocol_sizes) - 1)];
	return 1 + (draw >> 8) % (size < limit ? size : limit);
}

static bool has_ended(unsigned int index, unsigned int life)
{
	return board->places[index].life != life;
}

static void allow_failure(unsigned int index, unsigned int life, const char *cause)
{
	if (!has_ended(index, life) && !has_ended((unsigned int)own_index, own_life))
		fail("worker %d had an error with %u, which lives: %s", own_index, index, cause);
	own->tallies[FAILURES]++;
}

static bool accepted(struct peer *peer, ssize_t ret)
{
	if (ret && ret != -FI_EAGAIN && peer->greeted)
		allow_failure((unsigned int)peer->index, peer->life, fi_strerror((int)-ret));
	return !ret;
}

static void *context_of(struct job *job)
{
	job->op = (struct op){ 0 };
	return &job->op;
}

static bool begin(struct peer *peer, struct job *job, ssize_t ret)
{
	job->life = peer->life;
	job->began = tool_now();
	return job->busy = accepted(peer, ret);
}

/* Tell whether the job has just succeeded, with the peer's present life. */
static bool succeeded(struct peer *peer, struct job *job)
{
	if (job->busy && !job->op.done && tool_now() > job->began + DEADLINE)
		fail("an operation of worker %d towards %d never ended", own_index, peer->index);
	if (!job->busy || !job->op.done)
		return false;
	job->busy = false;
	if (job->op.result.err && (peer->greeted || job->life != peer->life))
		allow_failure((unsigned int)peer->index, job->life, job->op.cause);
	return !job->op.result.err && job->life == peer->life;
}

static void send_message(struct peer *peer, struct job *job)
{
	static const uint64_t levels[] = { FI_INJECT_COMPLETE, FI_INJECT_COMPLETE,
					   FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE };
	uint64_t tag = peer->next.tag;
	struct iovec iov = { job->buf, length_for(tag, MESSAGE_MAX) };
	struct fi_msg_tagged msg = { &iov, NULL, 1, peer->addr, tag, 0, context_of(job), ~tag };
	uint64_t flags = FI_COMPLETION | FI_REMOTE_CQ_DATA | levels[rig_draw(rig, COUNT(levels))];

	tool_pattern_fill(iov.iov_base, iov.iov_len, tag);
	if (iov.iov_len <= rig->info->tx_attr->inject_size && rig_draw(rig, 2))
		peer->next.number += accepted(peer, fi_tinjectdata(rig->ep, job->buf, iov.iov_len,
								   ~tag, peer->addr, tag));
	else
		peer->next.number += begin(peer, job, fi_tsendmsg(rig->ep, &msg, flags));
}

static uint64_t offset_in_region(void)
{
	return (2 * (size_t)own_index + own_life % 2) * sizeof(((struct region *)0)->of[0][0]);
}

/* Write a pattern, and next time read it back. */
static void access_memory(struct peer *peer, struct job *job)
{
	uint64_t offset = offset_in_region() + sizeof(uint64_t);

	if (job->reads) {
		memset(job->buf, 0, job->len);
		begin(peer, job,
		      fi_read(rig->ep, job->buf, job->len, NULL, peer->addr, offset, peer->life,
			      context_of(job)));
		return;
	}
	job->seed = rig_draw(rig, UINT32_MAX);
	job->len = length_for(job->seed, ACCESS_MAX);
	tool_pattern_fill(job->buf, job->len, job->seed);
	begin(peer, job,
	      fi_write(rig->ep, job->buf, job->len, NULL, peer->addr, offset, peer->life,
		       context_of(job)));
}

static void add(struct peer *peer, uint64_t operand)
{
	peer->operand = operand;
	begin(peer, &peer->atomic,
	      fi_fetch_atomic(rig->ep, &peer->operand, 1, NULL, &peer->fetched, NULL, peer->addr,
			      offset_in_region(), peer->life, FI_UINT64, FI_SUM,
			      context_of(&peer->atomic)));
}

static void start_work(struct peer *peer)
{
	for (struct job *job = peer->sends; job < peer->sends + SENDS; job++)
		if (!job->busy && peer->next.number < peer->awaited.number + (uint64_t)AHEAD)
			send_message(peer, job);
	if (!peer->access.busy)
		access_memory(peer, &peer->access);
	if (!peer->atomic.busy)
		add(peer, 1 + rig_draw(rig, 1000));
}

/* Return whether any of it is still under way. */
static bool end_work(struct peer *peer)
{
	bool busy = false;

	for (struct job *job = peer->sends; job < peer->sends + SENDS; job++) {
		succeeded(peer, job);
		busy |= job->busy;
	}
	if (succeeded(peer, &peer->access)) {
		require_pattern(peer->access.buf, peer->access.len, peer->access.seed);
		peer->access.reads = !peer->access.reads;
		own->tallies[ACCESSES]++;
		own->tallies[BYTES] += peer->access.len;
	}
	if (succeeded(peer, &peer->atomic)) {
		if (peer->greeted)
			require_equal(peer->fetched, peer->count);
		peer->count = peer->fetched + peer->operand;
		peer->greeted = true;
		own->tallies[ATOMICS]++;
	}
	return busy || peer->access.busy || peer->atomic.busy;
}

static void notice_restart(struct peer *peer)
{
	struct place *place = &board->places[peer->index];
	unsigned int life = place->named;
	char name[ADDR_ROOM];

	if (life == peer->life)
		return;
	memcpy(name, place->name, sizeof(name));
	if (place->life != life)
		return;
	if (memcmp(name, peer->name, sizeof(name)) != 0) {
		if (peer->life)
			require_ok(fi_av_remove(rig->av, &peer->addr, 1, 0));
		peer->addr = rig_insert_name(rig, rig->av, memcpy(peer->name, name, sizeof(name)));
	}
	peer->life = life;
	peer->greeted = peer->access.reads = false;
	peer->moved = tool_now();
	peer->next = peer->awaited = (union label){ .from_life = own_life & 0x1fff,
						    .to_life = life & 0x1fff,
						    .from = (unsigned int)own_index & 7,
						    .to = (unsigned int)peer->index & 7 };
}

/* Return whether the peer has answered, and has every message. */
static bool keeps_up(struct peer *peer)
{
	union label awaited = { .tag = board->places[peer->index].awaits[own_index] };
	bool moved = awaited.from_life == own_life && awaited.to_life == peer->life &&
		     awaited.number > peer->awaited.number;
	bool has_all;

	if (moved)
		peer->awaited = awaited;
	has_all = peer->greeted && peer->awaited.tag == peer->next.tag;
	if (moved || has_all || has_ended((unsigned int)peer->index, peer->life))
		peer->moved = tool_now();
	if (tool_now() > peer->moved + DEADLINE)
		fail("worker %d %s %d", own_index,
		     peer->greeted ? "lost a message to" : "cannot reach", peer->index);
	return has_all && !has_ended((unsigned int)peer->index, peer->life);
}

/* Messages may end in any order, but must take the receives in the order of both. */
static void count_message(union label label, uint64_t taker)
{
	struct peer *peer = &peers[label.from];
	uint64_t *slot = &peer->taken_by[label.number % AHEAD];

	if (label.to_life != own_life || label.from_life < peer->wanted.from_life)
		return;
	if (label.from_life > peer->wanted.from_life) {
		memset(peer->taken_by, 0, sizeof(peer->taken_by));
		peer->last_taker = 0;
		peer->wanted = label;
		peer->wanted.number = 0;
	}
	if (label.number < peer->wanted.number || *slot)
		fail("worker %d got message %#" PRIx64 " twice", own_index, label.tag);
	*slot = taker;
	while (*(slot = &peer->taken_by[peer->wanted.number % AHEAD])) {
		require(*slot > peer->last_taker);
		peer->last_taker = *slot;
		peer->wanted.number++;
		*slot = 0;
	}
	own->awaits[label.from] = peer->wanted.tag;
}

static void end_receive(struct job *job)
{
	const struct fi_cq_err_entry *result = &job->op.result;
	union label label = { .tag = result->tag };

	job->busy = false;
	require_equal(label.to, own_index);
	if (result->err) {
		allow_failure(label.from, label.from_life, job->op.cause);
		return;
	}
	require_equal(result->len, length_for(label.tag, MESSAGE_MAX));
	require_equal(result->data, ~label.tag);
	require_pattern(job->buf, result->len, label.tag);
	count_message(label, job->seed);
	own->tallies[MESSAGES]++;
	own->tallies[BYTES] += result->len;
}

/* Receives are posted again at leisure, so that some messages are unexpected. */
static void serve_receives(void)
{
	static uint64_t posted;

	for (struct job *job = receives; job < receives + RECEIVES; job++) {
		if (job->busy && job->op.done)
			end_receive(job);
		if (job->busy || rig_draw(rig, 4))
			continue;
		require_ok(fi_trecv(rig->ep, job->buf, MESSAGE_MAX, NULL, FI_ADDR_UNSPEC, 0,
				    UINT64_MAX, context_of(job)));
		job->seed = ++posted;
		job->busy = true;
	}
}

/* A line has the range, rights, offset, device and inode. One inode is one segment. */
static void count_shared_memory(void)
{
	FILE *file = fopen("/proc/self/maps", "r");
	size_t segments = 0, mappings = 0;
	char inodes[8 * WORKERS][24];

	require(file);
	for (char line[512]; fgets(line, sizeof(line), file);) {
		size_t first = 0;

		if (!strstr(line, "memfd:"))
			continue;
		require(segments < COUNT(inodes));
		require_equal(sscanf(line, "%*s %*s %*s %*s %23s", inodes[segments]), 1);
		while (strcmp(inodes[first], inodes[segments]) != 0)
			first++;
		segments += first == segments;
		mappings++;
	}
	fclose(file);
	own->usage[SEGMENTS] = segments;
	own->usage[MAPPINGS] = mappings;
}

static void report_usage(unsigned int pause)
{
	malloc_trim(0);
	own->usage[DESCRIPTORS] = rig_count_entries("/proc/self/fd");
	count_shared_memory();
	own->usage[HEAP] = rig_heap_bytes();
	own->usage[RESIDENT] = resident_bytes("Anonymous:");
	own->settled = pause;
}

/* Work comes in bursts, as the worker's share of the CPU allows. */
static bool may_work(void)
{
	static double budget, then, used;
	double now = tool_now(), cpu = rig_cpu_seconds();

	budget += (now - then) * CPU_SHARE - (cpu - used);
	budget = budget < 0.005 ? budget : 0.005;
	then = now;
	used = cpu;
	return budget > 0;
}

static void take_turn(void)
{
	unsigned int pause = board->pause;
	bool settled = true, works = may_work();
	int victim = board->victim;

	serve_receives();
	for (struct peer *peer = peers; peer < peers + WORKERS; peer++) {
		notice_restart(peer);
		settled &= !end_work(peer);
		settled &= keeps_up(peer);
		if (peer->life && !peer->greeted && !peer->atomic.busy &&
		    !has_ended((unsigned int)peer->index, peer->life))
			add(peer, 0);
		if (peer->greeted && !pause && !has_ended((unsigned int)peer->index, peer->life) &&
		    ((works && !rig_draw(rig, 4)) || victim == peer->index || victim == own_index))
			start_work(peer);
	}
	if (pause && settled)
		report_usage(pause);
	for (int timeout = TICK_MS; rig_read(rig, rig->cq, timeout) != -FI_EAGAIN && timeout;)
		timeout = 0;
}

/* With the weft provider, every fourth worker has only tcp. Each has ports of its own. */
static bool has_shm(void)
{
	return own_index % 4 != 3;
}

static void open_endpoint(void)
{
	char port[16];
	struct fid_mr *mr;

	if (!has_shm())
		setenv("FI_WEFT_LINKS", "tcp", 1);
	snprintf(port, sizeof(port), "%d", 20000 + 1000 * own_index);
	setenv("FI_TCP_PORT_LOW_RANGE", port, 1);
	snprintf(port, sizeof(port), "%d", 20999 + 1000 * own_index);
	setenv("FI_TCP_PORT_HIGH_RANGE", port, 1);
	rig_open(rig);
	require_ok(fi_mr_reg(rig->domain, new_buffer(sizeof(struct region)), sizeof(struct region),
			     FI_REMOTE_READ | FI_REMOTE_WRITE, 0, own_life, 0, &mr, NULL));
	rig_keep(rig, mr);
	if (own->keeps_name) {
		memcpy(rig->names[0], own->name, ADDR_ROOM);
		rig->name_len = own->name_len;
		rig_reopen_endpoint(rig);
	} else {
		rig_open_endpoint(rig, rig->info);
		rig_swap_names(rig, &rig->ep->fid);
		memcpy(own->name, rig->names[0], ADDR_ROOM);
		own->name_len = rig->name_len;
	}
	own->named = own_life;
}

void soak_work(const struct rig *model, struct board *shared, int index)
{
	board = shared;
	own_index = index;
	own = &board->places[index];
	own_life = own->life;
	*rig = (struct rig){ .check = model->check,
			     .provider = model->provider,
			     .type = model->type,
			     .ranks = 1,
			     .draws = (uint64_t)own_life * WORKERS + (uint64_t)index };
	for (int i = 0; i < WORKERS; i++) {
		peers[i].index = i;
		peers[i].access.buf = new_buffer(ACCESS_MAX);
		for (int k = 0; k < SENDS; k++)
			peers[i].sends[k].buf = new_buffer(MESSAGE_MAX);
	}
	for (int i = 0; i < RECEIVES; i++)
		receives[i].buf = new_buffer(MESSAGE_MAX);
	open_endpoint();
	while (!board->over)
		take_turn();
	if (own_life == 1 && !strcmp(rig->provider, "weft")) {
		require(rig_stat(rig, "tcp.sent.rendezvous.messages"));
		require(!has_shm() || rig_stat(rig, "shm.sent.rendezvous.messages"));
	}
	rig_close(rig);
	exit(0);
}
