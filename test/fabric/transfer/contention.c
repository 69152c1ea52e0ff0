/* SPDX-License-Identifier: BSD-2-Clause */
/* Atomics that race for the same memory. None may be lost. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "test/fabric/transfer/reference.h"

#define ROUNDS 400

/* Three ranks draw tickets from one word, and count on another by compare-and-swap. */
TRANSFER_CASE(initiators_share_a_word, .caps = FI_ATOMIC, .ranks = 4)
{
	struct window window = window_open(rig, 2 * WORD, REMOTE_ACCESS);
	struct request *draw = request_word(rig, FETCH, 1, window.peer);
	struct request *swap = request_word(rig, COMPARE, 1, beyond(window.peer, WORD));
	const uint64_t each = 200, total = 3 * each;
	bool *drawn = rig_alloc(rig, total);
	uint64_t *tickets = rig_alloc(rig, each * WORD), ticket;

	for (size_t i = 0; rig->rank && i < each; i++) {
		request_run(rig, draw);
		tickets[i] = *words(&draw->result);
		do {
			*words(&swap->compare) = *words(&swap->result);
			*words(&swap->local) = *words(&swap->result) + 1;
			request_run(rig, swap);
		} while (*words(&swap->result) != *words(&swap->compare));
	}
	rig_meet(rig);
	for (size_t i = 0; rig->rank && i < each; i++)
		rig_tell(rig, 0, tickets[i]);
	for (size_t i = 0; !rig->rank && i < total; i++) {
		require(rig_hear(rig, 1 + (int)(i / each), &ticket));
		require(ticket < total && !drawn[ticket]);
		drawn[ticket] = true;
	}
	require_equal(((uint64_t *)window.bytes)[1], rig->rank ? 0 : total);
}

static void fill_with_ones(const struct datatype *type, char *ones, size_t count)
{
	for (size_t i = 0; i < count; i++)
		reference_number(type, 1, ones + i * type->size);
}

static void require_sums(const struct datatype *type, const char *sums, size_t count)
{
	char wanted[DATUM_MAX];

	reference_number(type, 2 * ROUNDS, wanted);
	for (size_t i = 0; i < count; i++)
		if (!reference_same(type, sums + i * type->size, wanted))
			check_fail(__FILE__, __LINE__, "a sum of %s was lost", type->name);
}

static void *map_shared(struct rig *rig, size_t len)
{
	uint64_t ids[2];
	char name[64];
	void *bytes;
	int fd = -1;

	require_equal(getrandom(ids, WORD, 0), WORD);
	ids[1] = trade(rig, ids[0]);
	snprintf(name, sizeof(name), "/weft-check-%llx", (unsigned long long)ids[rig->rank]);
	for (int turn = 0; turn < 2; turn++) {
		if (turn == rig->rank)
			fd = shm_open(name, O_RDWR | (turn ? 0 : O_CREAT | O_EXCL), 0600);
		rig_meet(rig);
	}
	if (fd >= 0)
		shm_unlink(name);
	require(fd >= 0);
	require_ok(ftruncate(fd, (off_t)len));
	bytes = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	require(bytes != MAP_FAILED);
	close(fd);
	return bytes;
}

/* Both ranks expose the same memory, and add to it through each other, at the same time. */
static void add_through_both(struct rig *rig, size_t smallest, size_t widest, size_t skew)
{
	struct window window =
		window_over(rig, (char *)map_shared(rig, 8 * KIB) + skew, 4 * KIB, REMOTE_ACCESS);
	char *ones = local_alloc(rig, window.len);
	static struct request adds[ROUNDS];
	size_t tried = 0;

	for (size_t datatype = 0; datatype <= FI_UINT128; datatype++) {
		const struct datatype *type = &datatypes[datatype];
		size_t count = 0;
		struct request *add;

		if (verb_valid(rig, FETCH, (enum fi_datatype)datatype, FI_SUM, &count) ||
		    type->kind == SIGNED || type->size < smallest || type->size > widest)
			continue;
		/* A device takes the elements one by one. */
		count = least(count, rig_is_direct(rig) ? 4 : window.len / type->size);
		add = request_new(rig, FETCH, ones, count * type->size, window.peer);
		add->datatype = (enum fi_datatype)datatype;
		add->unit = type->size;
		fill_with_ones(type, ones, count);
		memset(window.bytes, 0, window.len);
		rig_meet(rig);
		for (size_t round = 0; round < ROUNDS;
		     round++) { /* All at once, to keep both busy. */
			adds[round] = *add;
			request_post(rig, &adds[round]);
		}
		for (size_t round = 0; round < ROUNDS; round++)
			request_await(rig, &adds[round]);
		rig_meet(rig);
		require_sums(type, window.bytes, count);
		rig_meet(rig);
		tried++;
	}
	if (!tried)
		check_lacks("the provider allows no such atomics");
}

/* To fi_atomic(3), every instance of one domain is the same actor. */
TRANSFER_CASE(processes_share_memory, .caps = FI_ATOMIC, .one_host = true)
{
	add_through_both(rig, 1, WORD, 0);
}

TRANSFER_CASE(processes_share_wide_values, .caps = FI_ATOMIC, .one_host = true)
{
	if (THREAD_SANITIZED)
		check_skip("ThreadSanitizer makes a wide atomic instruction a lock of one process");
	add_through_both(rig, 2 * WORD, 4 * WORD, 0);
}

TRANSFER_CASE(processes_share_unaligned_values, .caps = FI_ATOMIC, .one_host = true,
	      .weft_only = true)
{
	add_through_both(rig, WORD, WORD, 4);
}

/* A thread with a domain of its own, whose endpoint adds to the memory through itself. */
struct adder {
	struct rig rig;
	pthread_t thread;
	pthread_barrier_t *start;
	struct fi_ioc ones;
	enum fi_datatype datatype;
	struct place place;
};

static void adder_open(struct rig *rig, struct adder *adder, void *bytes, size_t len)
{
	struct rig *own = &adder->rig;
	size_t name_len = ADDR_ROOM;
	struct fid_mr *mr;

	*own = (struct rig){ .check = rig->check, .info = rig->info };
	require_ok(fi_domain(rig->fabric, rig->info, &own->domain, NULL));
	rig_keep(rig, own->domain);
	own->cq = rig_keep(rig, rig_new_cq(own, FI_WAIT_NONE));
	own->av = rig_keep(rig, rig_new_av(own, (struct fi_av_attr){ 0 }));
	own->ep = rig_keep(rig, rig_new_endpoint(own, rig->info, own->cq));
	require_ok(fi_enable(own->ep));
	require_ok(fi_getname(&own->ep->fid, own->names[0], &name_len));
	own->peer = rig_insert_name(own, own->av, own->names[0]);
	require_ok(fi_mr_reg(own->domain, bytes, len, REMOTE_ACCESS, 0, 1, 0, &mr, NULL));
	adder->place.key = fi_mr_key(rig_keep(rig, mr));
}

static void *add_rounds(void *arg)
{
	struct adder *adder = arg;
	struct rig *rig = &adder->rig;
	struct op ops[ROUNDS] = { 0 };

	pthread_barrier_wait(adder->start);
	for (size_t round = 0; round < ROUNDS; round++)
		post(rig, fi_atomicv(rig->ep, &adder->ones, NULL, 1, rig->peer, adder->place.addr,
				     adder->place.key, adder->datatype, FI_SUM, &ops[round]));
	for (size_t round = 0; round < ROUNDS; round++)
		await(rig, &ops[round], 0);
	return NULL;
}

/* What no instruction can update, Weft orders within a process, but not between processes. */
TRANSFER_CASE(domains_share_the_widest_and_unaligned_values, .caps = FI_ATOMIC, .ranks = 1,
	      .threaded = true, .weft_only = true)
{
	static const enum fi_datatype types[] = { FI_LONG_DOUBLE_COMPLEX, FI_UINT64 };
	const size_t len = 16 * KIB;
	char *bytes = rig_alloc(rig, len + 1), *ones = rig_alloc(rig, len);
	struct adder *adders = rig_alloc(rig, 2 * sizeof(*adders));
	pthread_barrier_t start;

	require_ok(pthread_barrier_init(&start, NULL, 2));
	for (size_t i = 0; i < 2; i++)
		adder_open(rig, &adders[i], bytes, len + 1);
	for (size_t shift = 0; shift < COUNT(types); shift++) {
		const struct datatype *type = &datatypes[types[shift]];

		memset(bytes, 0, len + 1);
		fill_with_ones(type, ones, len / type->size);
		for (struct adder *adder = adders; adder < adders + 2; adder++) {
			adder->start = &start;
			adder->ones = (struct fi_ioc){ ones, len / type->size };
			adder->datatype = types[shift];
			adder->place.addr = shift;
			require_ok(pthread_create(&adder->thread, NULL, add_rounds, adder));
		}
		for (size_t i = 0; i < 2; i++)
			require_ok(pthread_join(adders[i].thread, NULL));
		require_sums(type, bytes + shift, len / type->size);
	}
	pthread_barrier_destroy(&start);
}
