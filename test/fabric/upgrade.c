/* SPDX-License-Identifier: BSD-2-Clause */
/* Which link an endpoint takes under FI_WEFT_UPGRADE, and under FI_OPT_SHARED_MEMORY_PERMITTED. */
#include <stdio.h>

#include "test/fabric/hard/hard.h"

/* FI_OPT_SHARED_MEMORY_PERMITTED, which older headers lack. */
#define SHARED_MEMORY_PERMITTED (FI_OPT_XPU_TRIGGER + 2)
#define HANDSHAKE_STEPS 8

#define UPGRADE_CASE(function, ...) \
	CHECK_CASE(function, .weft_only = true, .types = ON_RDM, .one_host = true, __VA_ARGS__)

/* With verbs left out, weft's next link after shm is tcp on any host. */
static void upgrade_if_it_can(struct rig *rig)
{
	setenv("FI_WEFT_LINKS", "shm,tcp", 1);
	setenv("FI_WEFT_UPGRADE", "1", 1);
}

static void upgrade(struct rig *rig)
{
	upgrade_if_it_can(rig);
	if (strcmp(rig_link(rig), "shm") != 0 || rig->info->addr_format != FI_SOCKADDR_IN)
		check_skip("it has no upgrades");
}

static void require_only(struct rig *rig, const char *link)
{
	char name[64];

	rig_ping_pong(rig, 8, 2);
	rig_ping_pong(rig, MIB, 2);
	snprintf(name, sizeof(name), "%s.connections", link);
	require_equal(rig_stat(rig, name), 1);
	require_equal(rig_stat(rig, ".connections"), 1);
}

UPGRADE_CASE(a_peer_on_the_host_is_reached_by_shm, .adjust = upgrade)
{
	require_only(rig, "shm");
}

static void upgrade_one_rank(struct rig *rig)
{
	upgrade(rig);
	if (rig->rank != rig->check->variant)
		setenv("FI_WEFT_UPGRADE", "0", 1);
}

static void takes_the_named_link(struct rig *rig)
{
	setenv("FI_WEFT_UPGRADE", "0", 1);
	require_only(rig, rig_link(rig));
}

UPGRADE_CASE(an_initiator_with_none_is_served, .adjust = upgrade_one_rank, .variant = 1)
{
	takes_the_named_link(rig);
}

UPGRADE_CASE(an_acceptor_with_none_is_reached, .adjust = upgrade_one_rank, .variant = 0)
{
	takes_the_named_link(rig);
}

static void upgrade_to_one_port(struct rig *rig)
{
	upgrade(rig);
	setenv("FI_WEFT_LINKS", "tcp", 1);
	setenv("FI_TCP_PORT_LOW_RANGE", rig->rank ? "24681" : "24680", 1);
	setenv("FI_TCP_PORT_HIGH_RANGE", rig->rank ? "24681" : "24680", 1);
}

/* Let the two ranks poll in turn, @steps times in all. Rank 0 is first. */
static void take_steps(struct rig *rig, const struct end *end, int steps)
{
	for (int step = 0; step < steps; step++) {
		if (step % 2 == rig->rank)
			rig_read(rig, rig->rank ? end->cq : rig->cq, 0);
		rig_meet_quietly(rig);
	}
}

/* At one of the steps, the endpoint that has sent a redirect hands its port to another. */
UPGRADE_CASE(a_redirect_leads_to_no_other_endpoint, .adjust = upgrade_to_one_port,
	     .provider = "udp;ofi_rxd")
{
	if (rig->rank)
		rig_close_endpoint(rig);
	for (int steps = 1; steps <= HANDSHAKE_STEPS; steps++) {
		struct end end = rig->rank ? end_open(rig) : (struct end){ .ep = rig->ep };
		struct op op = { 0 };

		rig_swap_names(rig, &end.ep->fid);
		if (!rig->rank)
			require_ok(fi_tsend(rig->ep, NULL, 0, NULL,
					    rig_insert_name(rig, rig->av, rig->names[1]), 1, &op));
		take_steps(rig, &end, steps);
		if (rig->rank) {
			end_close(&end);
			end = end_open(rig);
			require_ok(fi_trecv(end.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1, 0, &op));
		}
		rig_meet_quietly(rig);
		for (double until = tool_now() + 0.05; tool_now() < until;)
			rig_read(rig, rig->rank ? end.cq : rig->cq, 0);
		rig_meet_quietly(rig);
		if (rig->rank) {
			require(!op.done);
			end_close(&end);
		} else if (!op.done) {
			require_ok(fi_cancel(&rig->ep->fid, &op));
			rig_wait(rig, &op);
		}
	}
}

static int permit_shared_memory(struct rig *rig, bool permitted)
{
	return fi_setopt(&rig->ep->fid, FI_OPT_ENDPOINT, SHARED_MEMORY_PERMITTED, &permitted,
			 sizeof(permitted));
}

static void forbid_on_one_rank(struct rig *rig)
{
	require_ok(permit_shared_memory(rig, true));
	if (rig->rank == rig->check->variant)
		require_equal(permit_shared_memory(rig, false),
			      rig_is_local(rig) ? -FI_EOPNOTSUPP : 0);
}

static void does_without_shared_memory(struct rig *rig)
{
	const char *link = rig_link(rig);

	if (!strcmp(link, "shm") && !rig_is_local(rig))
		link = strstr(rig->provider, "verbs") ? "rxm" : "tcp";
	require_only(rig, link);
	if (!rig_is_local(rig))
		require_equal(permit_shared_memory(rig, rig->rank == rig->check->variant),
			      -FI_EOPBADSTATE);
}

UPGRADE_CASE(an_initiator_may_forbid_shared_memory, .adjust = upgrade_if_it_can,
	     .prepare = forbid_on_one_rank, .variant = 0)
{
	does_without_shared_memory(rig);
}

UPGRADE_CASE(an_acceptor_may_forbid_shared_memory, .adjust = upgrade_if_it_can,
	     .prepare = forbid_on_one_rank, .variant = 1)
{
	does_without_shared_memory(rig);
}
