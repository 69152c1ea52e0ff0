/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_THREAD_SAFE, also beside FI_PROGRESS_AUTO. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include "test/fabric/check.h"

#define THREADS 3
#define SAFE .threaded = true, .untagged = true

struct worker {
	struct rig *rig;
	size_t index;
	void (*work)(struct worker *self);
	void *shared;
	pthread_t thread;
	atomic_int id;
	struct fi_context2 context;
	atomic_bool done;
};

static void *run_worker(void *arg)
{
	struct worker *self = arg;

	self->id = gettid();
	self->work(self);
	return NULL;
}

static struct worker *start_workers(struct rig *rig, void (*work)(struct worker *self),
				    void *shared)
{
	struct worker *workers = rig_alloc(rig, THREADS * sizeof(*workers));

	for (size_t i = 0; i < THREADS; i++) {
		workers[i] =
			(struct worker){ .rig = rig, .index = i, .work = work, .shared = shared };
		require_ok(pthread_create(&workers[i].thread, NULL, run_worker, &workers[i]));
	}
	return workers;
}

static void join_workers(struct worker *workers)
{
	for (size_t i = 0; i < THREADS; i++)
		require_ok(pthread_join(workers[i].thread, NULL));
}

/* One look could catch a thread that is only waiting for a lock on its way in. */
static void await_sleep(const struct worker *workers)
{
	double enough = tool_now() + (check_on_weft() ? 1e6 : 0.05); /* Others may spin. */

	for (int looks = 0; looks < 3 && tool_now() < enough; looks++) {
		usleep(1000);
		for (size_t i = 0; i < THREADS; i++)
			if (!workers[i].id || *rig_thread_status(workers[i].id, "State:") != 'S')
				looks = -1;
	}
}

/* Any thread may read any thread's completion, and then wakes the others to tell them. */
static void await_own(struct worker *self)
{
	struct fid_cq *cq = self->rig->cq;
	bool blocking = self->rig->check->wait_obj;

	while (!atomic_exchange(&self->done, false)) {
		struct fi_cq_tagged_entry entry;
		ssize_t ret = blocking ? fi_cq_sread(cq, &entry, 1, NULL, 20) :
					 fi_cq_read(cq, &entry, 1);
		struct worker *owner;

		if (ret == -FI_EAGAIN) {
			sched_yield();
			continue;
		}
		require_equal(ret, 1);
		owner = (void *)((char *)entry.op_context - offsetof(struct worker, context));
		require(!atomic_exchange(&owner->done, true));
		if (blocking && owner != self)
			require_ok(fi_cq_signal(cq));
	}
}

/* Like post(), but the entries are left for await_own(). */
#define submit(rig, call)                                             \
	do {                                                          \
		ssize_t submitted;                                    \
		while ((submitted = (call)) == -FI_EAGAIN)            \
			fi_cq_read((rig)->cq, NULL, 0);               \
		check_equal(__FILE__, __LINE__, #call, submitted, 0); \
	} while (0)

static void play(struct worker *self)
{
	uint64_t tag = 1000 * (self->index + 1);
	struct rig *rig = self->rig;
	char *buf = malloc(2 * MIB);

	require(buf);
	for (size_t turn = 0; turn < 200; turn++) {
		size_t len = protocol_sizes[turn / 2 % 7];
		bool sending = turn % 2 == (size_t)rig->rank;

		tool_pattern_fill(buf, len, sending ? turn + tag : 0);
		submit(rig,
		       sending ? fi_tsend(rig->ep, buf, len, NULL, rig->peer, tag, &self->context) :
				 fi_trecv(rig->ep, buf, len, NULL, rig->peer, tag, 0,
					  &self->context));
		await_own(self);
		require_pattern(buf, len, turn + tag);
	}
	free(buf);
}

CHECK_CASE(sleeping_threads_share_an_endpoint, .rdm_caps = FI_DIRECTED_RECV,
	   .wait_obj = FI_WAIT_UNSPEC, .threaded = true)
{
	join_workers(start_workers(rig, play, NULL));
}

CHECK_CASE(polling_threads_share_an_endpoint, .threaded = true)
{
	join_workers(start_workers(rig, play, NULL));
}

#define ADDS 300

static void add_remotely(struct worker *self)
{
	struct rig *rig = self->rig;
	uint64_t one = 1, before = 0, last = 0;

	for (int i = 0; i < ADDS; i++, last = before) {
		submit(rig, fi_fetch_atomic(rig->ep, &one, 1, NULL, &before, NULL, rig->peer, 0, 1,
					    FI_UINT64, FI_SUM, &self->context));
		await_own(self);
		require(!i || before > last);
	}
}

CHECK_CASE(threads_lose_no_atomic_update, .caps = FI_ATOMIC, SAFE)
{
	uint64_t *sum = rig_alloc(rig, sizeof(*sum));
	struct fid_mr *mr;

	require_ok(fi_mr_reg(rig->domain, sum, sizeof(*sum), FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1,
			     0, &mr, NULL));
	rig_keep(rig, mr);
	rig_meet(rig);
	join_workers(start_workers(rig, add_remotely, NULL));
	rig_meet(rig);
	require_equal(*sum, THREADS * ADDS);
}

/* A rig for one thread. It shares the domain and the AV, unless it opens all of its own. */
static void live_briefly(struct worker *self, bool apart)
{
	struct rig own = { .check = self->rig->check,
			   .provider = self->rig->provider,
			   .type = FI_EP_RDM,
			   .ranks = 1 };
	struct op op = { 0 };
	struct fid_mr *mr;

	if (apart) {
		rig_open(&own);
	} else {
		rig_find_info(&own);
		own.domain = self->rig->domain;
		own.av = self->rig->av;
		own.cq = rig_new_cq(&own, FI_WAIT_NONE);
		rig_open_endpoint(&own, own.info);
		rig_introduce(&own, &own.ep->fid);
	}
	own.peer = own.addrs[0];
	require_ok(fi_mr_reg(own.domain, &op, sizeof(op), FI_RECV, 0, self->index, 0, &mr, NULL));
	require_ok(rig_trecvmsg(&own, NULL, 0, 0, &op, 0));
	rig_send(&own, NULL, 0, 0);
	await(&own, &op, 0);
	require_closed(mr);
	require_ok(fi_av_remove(own.av, &own.peer, 1, 0));
	if (!apart) {
		own.domain = NULL;
		own.av = NULL;
	}
	rig_close(&own);
}

static void come_and_go(struct worker *self)
{
	for (int i = 0; i < 30; i++)
		live_briefly(self, i % 3 == 0);
}

CHECK_CASE(objects_come_and_go_beside_traffic, SAFE, .types = ON_RDM)
{
	struct worker *workers = start_workers(rig, come_and_go, NULL);

	rig_ping_pong(rig, 5000, 300);
	join_workers(workers);
}

static void churn_addresses(struct worker *self)
{
	struct rig *rig = self->rig;
	char name[ADDR_ROOM];

	for (int i = 0; i < 3000; i++) {
		int rank = i % 2;
		fi_addr_t addr = rig_insert_name(rig, rig->av, rig->names[rank]);

		require_ok(fi_av_lookup(rig->av, addr, name, &(size_t){ sizeof(name) }));
		require(!memcmp(name, rig->names[rank], rig->name_len));
		require_ok(fi_av_remove(rig->av, &addr, 1, 0));
	}
}

/* The peer's address always has one insert left, and the rank's own has not. */
CHECK_CASE(addresses_come_and_go_beside_traffic, SAFE, .caps = FI_SOURCE, .weft_only = true)
{
	struct worker *workers;

	require_ok(fi_av_remove(rig->av, &rig->addrs[rig->rank], 1, 0));
	workers = start_workers(rig, churn_addresses, NULL);
	rig_ping_pong(rig, 100, 300);
	join_workers(workers);
}

static void read_once(struct worker *self)
{
	struct fi_cq_tagged_entry entry;

	require_equal(fi_cq_sread(self->rig->cq, &entry, 1, NULL, -1), *(ssize_t *)self->shared);
}

/* The endpoints are opened only when the readers are asleep on their CQ. */
CHECK_CASE(sleepers_serve_an_endpoint_that_came_later, SAFE, .wait_obj = FI_WAIT_UNSPEC,
	   .no_endpoint = true, .sends_early = true)
{
	struct worker *workers = rig->rank ? start_workers(rig, read_once, &(ssize_t){ 1 }) : NULL;
	struct fi_context2 contexts[THREADS];
	struct fid_ep *ep;

	if (workers)
		await_sleep(workers);
	ep = rig_join(rig, rig->cq, NULL, &rig->peer);
	for (size_t i = 0; i < THREADS; i++) {
		struct op op = { 0 };

		if (workers) {
			submit(rig, fi_recv(ep, NULL, 0, NULL, FI_ADDR_UNSPEC, &contexts[i]));
		} else {
			post(rig, fi_send(ep, NULL, 0, NULL, rig->peer, &op));
			await(rig, &op, 0);
		}
	}
	if (workers)
		join_workers(workers);
}

CHECK_CASE(a_signal_wakes_every_thread, SAFE, .ranks = 1, .wait_obj = FI_WAIT_UNSPEC)
{
	for (int round = 0; round < 20; round++) {
		struct worker *workers = start_workers(rig, read_once, &(ssize_t){ -FI_EAGAIN });

		await_sleep(workers);
		require_ok(fi_cq_signal(rig->cq));
		join_workers(workers);
	}
}

static void count_in_turn(struct worker *self)
{
	for (uint64_t turn = self->index; turn < 3000; turn += THREADS) {
		require_ok(fi_cntr_wait(self->shared, turn, -1));
		require_equal(fi_cntr_read(self->shared), turn);
		require_ok(fi_cntr_add(self->shared, 1));
	}
}

static void wait_in_vain(struct worker *self)
{
	require_equal(fi_cntr_wait(self->shared, UINT32_MAX, -1), -FI_EAVAIL);
}

CHECK_CASE(threads_wait_for_their_own_thresholds, SAFE, .ranks = 1)
{
	struct fid_cntr *counter = rig_keep(rig, rig_new_counter(rig, FI_WAIT_UNSPEC, NULL));
	struct worker *workers;

	join_workers(start_workers(rig, count_in_turn, counter));
	workers = start_workers(rig, wait_in_vain, counter);
	await_sleep(workers);
	require_ok(fi_cntr_adderr(counter, 1));
	join_workers(workers);
}

#define EVENTS 1000

static atomic_int times_read[THREADS * EVENTS];

static void write_and_read(struct worker *self)
{
	for (uint64_t i = 0; i < EVENTS; i++) {
		struct fi_eq_entry entry = { .data = self->index * EVENTS + i };
		ssize_t ret = fi_eq_write(self->shared, FI_NOTIFY, &entry, sizeof(entry), 0);

		require_equal(ret, sizeof(entry));
		do
			ret = fi_eq_sread(self->shared, &(uint32_t){ 0 }, &entry, sizeof(entry), -1,
					  0);
		while (ret == -FI_EAGAIN);
		require(ret == sizeof(entry) && entry.data < COUNT(times_read));
		require_equal(times_read[entry.data]++, 0);
	}
}

CHECK_CASE(each_event_goes_to_one_thread, SAFE, .ranks = 1)
{
	join_workers(start_workers(rig, write_and_read,
				   rig_keep(rig, rig_new_eq(rig, FI_WAIT_UNSPEC, FI_WRITE))));
}

#define CALLS 20

static void call_and_hang_up(struct worker *self)
{
	struct rig own = *(struct rig *)self->shared;

	own.eq = rig_new_eq(&own, FI_WAIT_UNSPEC, 0);
	own.cq = rig_new_cq(&own, FI_WAIT_NONE);
	for (int i = 0; i < CALLS; i++) {
		rig_connect(&own);
		rig_send(&own, NULL, 0, 0);
		rig_expect(&own, FI_SHUTDOWN, &own.ep->fid);
		rig_close_endpoint(&own);
	}
	require_closed(own.cq);
	require_closed(own.eq);
}

/* The entry's context is the endpoint, which this thread closes while another handles events. */
static void hang_up_on_callers(struct worker *self)
{
	for (int i = 0; i < CALLS; i++) {
		struct fi_cq_tagged_entry entry;

		require_equal(fi_cq_sread(self->rig->cq, &entry, 1, NULL, -1), 1);
		require_ok(fi_close(entry.op_context));
	}
}

CHECK_CASE(threads_make_and_end_connections, SAFE, .types = ON_MSG, .no_endpoint = true,
	   .kit_only = true, .sends_early = true)
{
	struct rig pattern = *rig;
	struct worker *workers;
	struct event event;

	if (!rig->rank) {
		join_workers(start_workers(rig, call_and_hang_up, &pattern));
		return;
	}
	require_closed(rig->cq);
	rig->cq = rig_new_cq(rig, FI_WAIT_UNSPEC);
	workers = start_workers(rig, hang_up_on_callers, NULL);
	for (int accepted = 0; accepted < THREADS * CALLS;) {
		struct fid_ep *ep;

		if (!rig_next_event(rig, &event, -1) || event.kind != FI_CONNREQ)
			continue;
		ep = rig_new_endpoint(rig, event.info, rig->cq);
		fi_freeinfo(event.info);
		require_ok(fi_accept(ep, NULL, 0));
		require_ok(fi_recv(ep, NULL, 0, NULL, 0, ep));
		accepted++;
	}
	join_workers(workers);
}

static void hint_automatic(struct fi_info *hints)
{
	hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
}

#define AUTOMATIC .hint = hint_automatic

CHECK_CASE(automatic_progress_wakes_sleeping_threads, AUTOMATIC, .threaded = true,
	   .wait_obj = FI_WAIT_UNSPEC)
{
	join_workers(start_workers(rig, play, NULL));
}

CHECK_CASE(objects_come_and_go_under_automatic_progress, AUTOMATIC, SAFE, .types = ON_RDM)
{
	struct worker *workers = start_workers(rig, come_and_go, NULL);

	rig_ping_pong(rig, 5000, 100);
	join_workers(workers);
}
