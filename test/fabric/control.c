/* SPDX-License-Identifier: BSD-2-Clause */
/* Under FI_THREAD_DOMAIN, fi_domain(3) still lets any thread make control calls at any time. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include <rdma/fi_rma.h>

#include "test/fabric/check.h"

#define SECONDS 0.3
#define BATCH 300
#define KEY 1

struct controller {
	struct rig *rig;
	void (*control)(struct rig *rig);
	atomic_bool stops;
	atomic_size_t rounds;
};

static void *keep_controlling(void *arg)
{
	struct controller *controller = arg;

	for (; !controller->stops; controller->rounds++)
		controller->control(controller->rig);
	return NULL;
}

/* Rank 0 says when both have had enough. */
static void run_beside(struct rig *rig, void (*data)(struct rig *rig),
		       void (*control)(struct rig *rig))
{
	struct controller controller = { .rig = rig, .control = control };
	double end = tool_now() + SECONDS;
	uint64_t goes_on = true;
	pthread_t thread;

	require_equal(rig->info->domain_attr->threading, FI_THREAD_DOMAIN);
	data(rig);
	require_ok(pthread_create(&thread, NULL, keep_controlling, &controller));
	while (goes_on) {
		data(rig);
		goes_on = tool_now() < end || controller.rounds < 2;
		if (rig->ranks == 1)
			continue;
		rig_meet(rig);
		rig_tell(rig, 1, goes_on);
		require(!rig->rank || rig_hear(rig, 0, &goes_on));
	}
	controller.stops = true;
	require_ok(pthread_join(thread, NULL));
}

static void trade_messages(struct rig *rig)
{
	rig_ping_pong(rig, 8, 20);
}

static void send_to_self(struct rig *rig)
{
	static _Thread_local uint64_t sent, got;

	for (int i = 0; i < BATCH; i++) {
		struct op receive = { 0 };

		sent++;
		post(rig, fi_recv(rig->ep, &got, sizeof(got), NULL, FI_ADDR_UNSPEC, &receive));
		post(rig, fi_inject(rig->ep, &sent, sizeof(sent), rig->addrs[0]));
		await(rig, &receive, 0);
		require_equal(got, sent);
	}
}

/* An endpoint reads the vector for an index that it has not yet sent to. */
static void send_to_new_index(struct rig *rig)
{
	for (int i = 0; i < BATCH; i++) {
		struct op receive = { 0 };

		require_ok(fi_av_remove(rig->av, &rig->addrs[0], 1, 0));
		rig_insert(rig, 0);
		post(rig, fi_recv(rig->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, &receive));
		post(rig, fi_inject(rig->ep, NULL, 0, rig->addrs[0]));
		await(rig, &receive, 0);
		require_equal(receive.source, rig->addrs[0]);
	}
}

static char other_names[2][ADDR_ROOM];

static void name_other_endpoints(struct rig *rig)
{
	for (size_t i = 0; i < COUNT(other_names); i++) {
		struct fid_ep *ep = rig_keep(rig, rig_new_endpoint(rig, rig->info, rig->cq));

		require_ok(fi_enable(ep));
		require_ok(fi_getname(&ep->fid, other_names[i], &(size_t){ ADDR_ROOM }));
	}
}

/* The table moves as it grows. Where addresses cannot be made from numbers, it stays small. */
static void change_addresses(struct rig *rig)
{
	static size_t made;
	char name[ADDR_ROOM], node[32];

	for (size_t i = 0; i < BATCH; i++) {
		fi_addr_t addr = rig_insert_name(rig, rig->av, other_names[i % 2]);

		require_ok(fi_av_lookup(rig->av, addr, name, &(size_t){ sizeof(name) }));
		require(!memcmp(name, other_names[i % 2], rig->name_len));
		require_ok(fi_av_remove(rig->av, &addr, 1, 0));
		made++;
		snprintf(node, sizeof(node), "127.%zu.%zu.%zu", 1 + (made >> 16 & 127),
			 made >> 8 & 255, made & 255);
		fi_av_insertsvc(rig->av, node, "9", &addr, 0, NULL);
	}
}

CHECK_CASE(addresses_change_in_another_thread, .ranks = 1, .untagged = true, .caps = FI_SOURCE,
	   .types = ON_RDM | ON_DGRAM, .weft_only = true)
{
	name_other_endpoints(rig);
	run_beside(rig, send_to_new_index, change_addresses);
}

static void write_to_peer(struct rig *rig)
{
	static struct op writes[BATCH];
	static const uint64_t word;

	for (size_t i = 0; i < BATCH; i++) {
		writes[i] = (struct op){ 0 };
		post(rig, fi_write(rig->ep, &word, sizeof(word), NULL, rig->addrs[rig->ranks - 1],
				   0, KEY, &writes[i]));
	}
	for (size_t i = 0; i < BATCH; i++)
		await(rig, &writes[i], 0);
}

/* Two threads do so, one of them beside its own writes. */
static void change_regions(struct rig *rig)
{
	static _Atomic uint64_t last_key = KEY;
	struct fid_mr *regions[BATCH];

	for (size_t i = 0; i < BATCH; i++)
		require_ok(fi_mr_reg(rig->domain, regions, sizeof(regions), FI_REMOTE_READ, 0,
				     ++last_key, 0, &regions[i], NULL));
	for (size_t i = 0; i < BATCH; i++)
		require_closed(regions[i]);
}

static void write_and_change_regions(struct rig *rig)
{
	write_to_peer(rig);
	change_regions(rig);
}

static void write_beside_regions(struct rig *rig)
{
	struct fid_mr *mr;

	require_ok(fi_mr_reg(rig->domain, rig_alloc(rig, 8), 8, FI_REMOTE_WRITE, 0, KEY, 0, &mr,
			     NULL));
	rig_keep(rig, mr);
	run_beside(rig, write_and_change_regions, change_regions);
}

CHECK_CASE(regions_change_in_another_thread, .ranks = 1, .untagged = true, .caps = FI_RMA,
	   .types = ON_RDM, .weft_only = true)
{
	write_beside_regions(rig);
}

CHECK_CASE(regions_change_in_another_thread_without_membarrier, .ranks = 1, .untagged = true,
	   .caps = FI_RMA, .types = ON_RDM, .adjust = refuse_membarrier, .weft_only = true)
{
	write_beside_regions(rig);
}

/* The endpoint shares the vector and the CQ that the other thread is using. */
static void open_and_close_objects(struct rig *rig)
{
	struct fid_cntr *counter = rig_new_counter(rig, FI_WAIT_NONE, NULL);
	struct fid_cq *cq = rig_new_cq(rig, FI_WAIT_UNSPEC);
	struct fid_ep *ep = rig_new_endpoint(rig, rig->info, rig->cq);

	require_ok(fi_ep_bind(ep, &counter->fid, FI_SEND));
	require_ok(fi_enable(ep));
	require_ok(fi_getname(&ep->fid, (char[ADDR_ROOM]){ 0 }, &(size_t){ ADDR_ROOM }));
	require_closed(ep);
	require_closed(cq);
	require_closed(counter);
}

CHECK_CASE(objects_come_and_go_in_another_thread, .untagged = true, .types = ON_RDM | ON_DGRAM,
	   .weft_only = true)
{
	run_beside(rig, trade_messages, open_and_close_objects);
}

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

static void send_in_turn(struct rig *rig)
{
	pthread_mutex_lock(&turn);
	send_to_self(rig);
	pthread_mutex_unlock(&turn);
	open_and_close_objects(rig);
}

CHECK_CASE(data_calls_pass_to_another_thread_and_back, .ranks = 1, .untagged = true,
	   .types = ON_RDM | ON_DGRAM, .weft_only = true)
{
	run_beside(rig, send_in_turn, send_in_turn);
}
