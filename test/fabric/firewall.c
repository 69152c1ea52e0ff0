/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_FIREWALL_ADDR and FI_OPT_FIREWALL_ADDR, by the values that libfabric 2.6 has for them. */
#include <rdma/fi_rma.h>

#include "test/fabric/check.h"

#define FIREWALL_ADDR (1ULL << 42)
#define OPT_FIREWALL_ADDR (FI_OPT_XPU_TRIGGER + 11)
#define EFIREWALLADDR 271

static int insert(struct rig *rig, uint64_t flags)
{
	const char *name = rig->names[!rig->rank];

	return fi_av_insert(rig->av, rig->info->addr_format == FI_ADDR_STR ? (void *)&name : name,
			    1, &rig->peer, flags, NULL);
}

static int get_option(struct rig *rig, void *value, size_t len)
{
	size_t given = len;
	int ret = fi_getopt(&rig->ep->fid, FI_OPT_ENDPOINT, OPT_FIREWALL_ADDR, value, &given);

	require_equal(given, len);
	return ret;
}

CHECK_CASE(the_option_is_there_if_the_flag_is, .weft_only = true, .no_insert = true,
	   .untagged = true, .types = ON_RDM | ON_DGRAM)
{
	bool is_set = true;
	int wide = 0;

	if (get_option(rig, &is_set, sizeof(is_set)) == -FI_ENOPROTOOPT) {
		require(strcmp(rig->provider, "weft") != 0 && strcmp(rig->provider, "tcp") != 0 &&
			strcmp(rig->provider, "tcp;ofi_rxm") != 0);
		require_equal(insert(rig, FIREWALL_ADDR), -FI_EBADFLAGS);
		return;
	}
	require(!is_set);
	require_equal(insert(rig, FIREWALL_ADDR), 1);
	setenv("FI_TCP_FIREWALL_ADDR", "Yes", 1);
	require_ok(get_option(rig, &wide, sizeof(wide)));
	require_equal(wide, 1);
}

static void insert_at_rank_1(struct rig *rig)
{
	int ret = insert(rig, FIREWALL_ADDR);

	if (ret == -FI_EBADFLAGS)
		check_skip("it has no FI_FIREWALL_ADDR");
	require_equal(ret, 1);
	if (rig->rank == 0) /* The last insert decides. */
		require_equal(insert(rig, 0), 1);
}

CHECK_CASE(only_the_peer_connects, .caps = FI_DIRECTED_RECV | FI_RMA, .weft_only = true,
	   .no_insert = true)
{
	struct op recv = { 0 }, send = { 0 }, read = { 0 };
	char byte = 0;

	insert_at_rank_1(rig);
	if (rig->rank == 1) {
		post(rig, fi_trecv(rig->ep, &byte, 1, NULL, rig->peer, 1, 0, &recv));
		post(rig, fi_tsend(rig->ep, "a", 1, NULL, rig->peer, 2, &send));
		await(rig, &send, EFIREWALLADDR);
		require(strstr(send.cause, "firewall"));
		post(rig, fi_read(rig->ep, &byte, 1, NULL, rig->peer, 0, 0, &read));
		await(rig, &read, EFIREWALLADDR);
		require_equal(retry(rig, fi_tinject(rig->ep, "b", 1, rig->peer, 2)),
			      -EFIREWALLADDR);
		require(!recv.done);
	}
	rig_meet(rig);
	require_equal(rig_stat(rig, ".connections"), 0);
	rig_meet(rig);
	if (rig->rank == 0) {
		rig_send(rig, "c", 1, 1);
		rig_recv(rig, &byte, 1, 2);
		require_equal(byte, 'd');
	} else {
		await(rig, &recv, 0);
		require_equal(byte, 'c');
		rig_send(rig, "d", 1, 2);
	}
}
