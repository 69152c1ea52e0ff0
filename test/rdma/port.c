/* SPDX-License-Identifier: BSD-2-Clause */
/* The port of the guest's device goes down under a job, and comes back. */
#include <net/if.h>
#include <stdio.h>
#include <unistd.h>

#include "test/fabric/transfer/transfer.h"

#define PORT_CASE(function, name, ...)                                                          \
	TRANSFER_CASE(function, .provider = name, .caps = ONE_SIDED, .types = ON_RDM,           \
		      .adjust = need_guest, .one_host = true, .weft_only = true, .seconds = 20, \
		      __VA_ARGS__)

/* No case may take down an interface that is somebody's network. */
static void need_guest(struct rig *rig)
{
	if (!getenv("RDMA_VM_DEV") || !getenv("RDMA_VM_PORT_MAY_GO"))
		check_skip("it takes an interface down, so it runs only in the guest's own suite");
}

/*
 * siw does not notice a lost carrier. rxe does, and on Linux 6.12 it never connects again once its
 * interface has been down.
 */
static void set_port(struct rig *rig, bool is_up)
{
	bool is_siw = !access("/sys/class/infiniband/siw0", F_OK);
	FILE *file;

	if (rig->rank)
		return;
	file = fopen(is_siw ? "/sys/class/net/dummy0/flags" : "/sys/class/net/dummy0/carrier",
		     "we");
	require(file && fprintf(file, "%d", is_siw ? IFF_NOARP | is_up * IFF_UP : is_up) > 0 &&
		!fclose(file));
}

/* Run a round, and return how much of its long data this rank has moved by the device. */
static uint64_t copied_in_a_round(struct rig *rig, struct workload *load)
{
	uint64_t before = rig_stat(rig, "rxm.copied.bytes");

	workload_run(rig, load);
	return rig_stat(rig, "rxm.copied.bytes") - before;
}

/* The port goes once the peer's write has begun to land, with atomics before and behind it. */
static void post_and_lose_port(struct rig *rig, struct workload *load)
{
	const uint64_t *first = (uint64_t *)load->window.bytes, before = *first;

	workload_post(rig, load);
	while (!rig->rank && *first == before)
		rig_poll(rig);
	set_port(rig, false);
}

PORT_CASE(weft_moves_to_tcp_and_back, "weft", .setting = "FI_WEFT_LINKS=^shm", .no_thread = true)
{
	struct workload load = workload_open(rig, MIB);
	uint64_t on_tcp;

	require_equal(copied_in_a_round(rig, &load), 3 * load.len);
	require_equal(rig_stat(rig, "tcp.connections"), 0);

	post_and_lose_port(rig, &load);
	workload_check(rig, &load);
	on_tcp = rig_stat(rig, "tcp.sent.write.bytes");
	require_equal(copied_in_a_round(rig, &load), 0);
	require_equal(rig_stat(rig, "tcp.sent.write.bytes") - on_tcp, load.len);
	require_equal(rig_stat(rig, "connections.moved"), 1);

	rig_meet(rig);
	set_port(rig, true);
	while (!holds_for_both(rig, copied_in_a_round(rig, &load) == 3 * load.len))
		;
	require_equal(rig_stat(rig, "connections.moved"), 2);
}

PORT_CASE(rxm_waits_for_it, "verbs;ofi_rxm", .no_thread = true)
{
	struct workload load = workload_open(rig, MIB);

	workload_run(rig, &load);
	post_and_lose_port(rig, &load);
	rig_idle(rig, 1);
	set_port(rig, true);
	workload_check(rig, &load);
	require(rig_stat(rig, "connections.resumed"));
	require_equal(copied_in_a_round(rig, &load), 3 * load.len);
}
