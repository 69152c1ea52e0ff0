/* SPDX-License-Identifier: BSD-2-Clause */
/* rxm on verbs: the statistics show which way each message took. */
#include "test/fabric/check.h"

#define VERBS_CASE(function, ...)                                                             \
	CHECK_CASE(function, .provider = "verbs;ofi_rxm", .weft_only = true, .types = ON_RDM, \
		   __VA_ARGS__)

static bool has_immediates(void)
{
	struct fi_info *hints = fi_allocinfo(), *info = NULL;
	bool found;

	require(hints);
	hints->fabric_attr->prov_name = strdup("verbs");
	hints->ep_attr->type = FI_EP_MSG;
	hints->mode = FI_RX_CQ_DATA;
	hints->domain_attr->mr_mode = EVERY_MR_MODE;
	hints->domain_attr->cq_data_size = 4;
	found = !fi_getinfo(TOOL_API_VERSION, NULL, NULL, 0, hints, &info);
	fi_freeinfo(info);
	fi_freeinfo(hints);
	return found;
}

VERBS_CASE(a_busy_peer_gets_a_ring, .setting = "FI_OFI_RXM_RING_SLOTS=8")
{
	uint64_t shared;

	if (!has_immediates())
		check_skip("the device has no writes with immediates");
	rig_ping_pong(rig, 100, 20);
	require_equal(rig_stat(rig, "rxm.arrivals.ring"), 0);
	require(rig_stat(rig, "rxm.arrivals.shared") >= 20);
	rig_ping_pong(rig, 100, 60);
	rig_ping_pong(rig, 2000, 20);
	require(rig_stat(rig, "rxm.arrivals.ring") >= 25);
	shared = rig_stat(rig, "rxm.arrivals.shared");
	rig_ping_pong(rig, 8000, 5); /* Too long for a slot. */
	require(rig_stat(rig, "rxm.arrivals.shared") >= shared + 5);
}

VERBS_CASE(a_long_message_is_read_in_segments, .setting = "FI_OFI_RXM_SEGMENT_SIZE=64K")
{
	char *buf = rig_pattern(rig, 256 * KIB, (uint64_t)rig->rank);

	if (!rig->rank) {
		rig_send(rig, buf, 256 * KIB, 1);
		require_equal(rig_stat(rig, "send.postponed"),
			      1); /* It waited for the connection. */
		return;
	}
	require_equal(rig_recv(rig, buf, 256 * KIB, 1), 256 * KIB);
	require_pattern(buf, 256 * KIB, 0);
	require_equal(rig_stat(rig, "rxm.segments"), 4);
	require_equal(rig_stat(rig, "rxm.copied.bytes"), 256 * KIB);
}

VERBS_CASE(a_short_message_costs_one_post_and_is_seldom_signalled)
{
	uint64_t posts, signalled;

	rig_ping_pong(rig, 8, 80);
	posts = rig_stat(rig, "verbs.posts");
	signalled = rig_stat(rig, "verbs.signalled");
	rig_ping_pong(rig, 8, 160);
	require_equal(rig_stat(rig, "verbs.posts") - posts, 160);
	require(rig_stat(rig, "verbs.signalled") - signalled <= 160 / 16);
}

VERBS_CASE(a_repeated_long_message_is_neither_registered_nor_copied)
{
	char *buf = rig_pattern(rig, 256 * KIB, (uint64_t)rig->rank);
	uint64_t registrations = 0;

	if (!has_immediates())
		check_skip("iWARP registers for each transfer");
	for (int round = 0; round < 6; round++) {
		if (round == 2)
			registrations = rig_stat(rig, "verbs.registrations");
		if (rig->rank)
			require_equal(rig_recv(rig, buf, 256 * KIB, 1), 256 * KIB);
		else
			rig_send(rig, buf, 256 * KIB, 1);
	}
	require_pattern(buf, 256 * KIB, 0);
	require_equal(rig_stat(rig, "verbs.registrations"), registrations);
	require_equal(rig_stat(rig, "rxm.copied.bytes"), rig->rank ? 256 * KIB * 6 : 0);
}
