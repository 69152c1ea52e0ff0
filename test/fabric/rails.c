/* SPDX-License-Identifier: BSD-2-Clause */
/* ofi_mrail, on the first two rails that FI_OFI_MRAIL_ADDR names. */
#include <netinet/in.h>
#include <stdio.h>
#include <sys/socket.h>

#include "test/fabric/transfer/transfer.h"

#define RAILS_CASE(function, config, ...)                                                 \
	CHECK_CASE(function, .provider = "ofi_mrail", .weft_only = true, .types = ON_RDM, \
		   .setting = "FI_OFI_MRAIL_CONFIG=" config, __VA_ARGS__)

static void keep_rails(size_t count)
{
	const char *rails = getenv("FI_OFI_MRAIL_ADDR");
	char *list = rails ? strdup(rails) : NULL;
	char *end = list ? strchr(list, ',') : NULL;

	if (!end || !end[1])
		check_skip("FI_OFI_MRAIL_ADDR names fewer than two rails");
	if (count == 2)
		end += 1 + strcspn(end + 1, ",");
	*end = '\0';
	setenv("FI_OFI_MRAIL_ADDR", list, 1);
	free(list);
}

static void two_rails(struct rig *rig)
{
	keep_rails(2);
	setenv("MPI_LOCALRANKID", "3", 1);
}

/* The bytes that this rank has put on a rail, or copied by it. */
static uint64_t carried(struct rig *rig, int rail)
{
	char sent[32], copied[32];

	snprintf(sent, sizeof(sent), "rail%d.sent.bytes", rail);
	snprintf(copied, sizeof(copied), "rail%d.copied.bytes", rail);
	return rig_stat(rig, sent) + rig_stat(rig, copied);
}

/* On a busy host, a lane may join only after the first messages. */
static void connect_both_rails(struct rig *rig)
{
	do
		rig_warm_up(rig);
	while (!holds_for_both(rig, rig_stat(rig, "rail0.peers") && rig_stat(rig, "rail1.peers")));
}

/* Play ping-pong, and return the share of the second rail, in percent. */
static uint64_t share_of_second(struct rig *rig, size_t len, size_t rounds)
{
	uint64_t first, second;

	connect_both_rails(rig);
	first = carried(rig, 0);
	second = carried(rig, 1);
	rig_ping_pong(rig, len, rounds);
	first = carried(rig, 0) - first;
	second = carried(rig, 1) - second;
	require(first + second >= len * rounds);
	return 100 * second / (first + second);
}

static bool is_spread(uint64_t share)
{
	return share >= 10 && share <= 90;
}

RAILS_CASE(fixed_takes_the_rail_of_the_local_rank, "-1:fixed", .adjust = two_rails)
{
	require_equal(share_of_second(rig, 100, 50), 100);
	require_equal(share_of_second(rig, MIB, 4), 100);
}

RAILS_CASE(round_robin_takes_turns, "-1:round-robin", .adjust = two_rails)
{
	require(is_spread(share_of_second(rig, 1000, 100)));
}

RAILS_CASE(each_size_has_its_policy, "1K:Fixed, 8k:round-robin, -1:striping,", .adjust = two_rails)
{
	require_equal(share_of_second(rig, KIB, 20), 100);
	require(is_spread(share_of_second(rig, KIB + 1, 100)));
	/* Stalls make a rail seem slow for a while, and both ranks must agree to try again. */
	for (int tries = 1; !holds_for_both(rig, is_spread(share_of_second(rig, 4 * MIB, 20)));
	     tries++)
		require(tries < 5);
}

/* Short ones would overtake the long. If they alternated, one rail could get all the long ones. */
RAILS_CASE(order_holds_across_rails, "64k:round-robin,-1:striping", .adjust = two_rails)
{
	enum { MESSAGES = 600 };
	struct op *ops = rig_alloc(rig, MESSAGES * sizeof(*ops));
	char *buf = rig_alloc(rig, 100 * KIB);

	connect_both_rails(rig);
	for (size_t i = 0; i < MESSAGES; i++) {
		size_t len = 1 + rig_draw(rig, rig_draw(rig, 2) ? 100 : 100 * KIB);

		if (!rig->rank) {
			char *data = rig_pattern(rig, len, i);

			post(rig, rig_tsendmsg(rig, data, len, 1, &ops[i], FI_COMPLETION));
			continue;
		}
		require_equal(rig_recv(rig, buf, 100 * KIB, 1), len);
		require_pattern(buf, len, i);
	}
	for (size_t i = 0; !rig->rank && i < MESSAGES; i++)
		await(rig, &ops[i], 0);
	require(rig->rank || (carried(rig, 0) > MIB && carried(rig, 1) > MIB));
}

/* End this process's connection on a rail, as a reset from the network would. */
static void break_rail(struct rig *rig, size_t rail)
{
	const struct sockaddr_in *first = (const void *)rig->names[rig->rank];
	size_t broken = 0;

	for (int fd = 0; fd < 256; fd++) {
		struct sockaddr_in own = { 0 }, peer;

		if (!getsockname(fd, (struct sockaddr *)&own, &(socklen_t){ sizeof(own) }) &&
		    own.sin_family == AF_INET &&
		    (own.sin_addr.s_addr != first->sin_addr.s_addr) == rail &&
		    !getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){ sizeof(peer) }))
			broken += !shutdown(fd, SHUT_RDWR);
	}
	if (!broken)
		check_skip("the rails are not TCP connections from IPv4 addresses of their own");
}

RAILS_CASE(a_rail_that_is_reset_is_lost_and_returns, "", .adjust = two_rails, .one_host = true)
{
	static const char *const names[][2] = { { "rail0.lost", "rail0.returned" },
						{ "rail1.lost", "rail1.returned" } };

	for (size_t rail = 2; rail--;) {
		connect_both_rails(rig);
		if (rig->rank)
			break_rail(rig, rail);
		rig_ping_pong(rig, MIB, 1);
		connect_both_rails(rig);
		/* The end that resumes last may not have heard which rail it was. */
		require(rig_stat(rig, names[rail][0]) + trade(rig, rig_stat(rig, names[rail][0])));
		require_equal(rig_stat(rig, names[rail][1]), rig_stat(rig, names[rail][0]));
	}
	require(rig_stat(rig, "connections.resumed") >= 2);
}

static void uneven_rails(struct rig *rig)
{
	keep_rails(1 + (size_t)rig->rank);
}

RAILS_CASE(another_number_of_rails_is_named, "", .adjust = uneven_rails)
{
	struct op op = { 0 };

	post(rig, rig_tsendmsg(rig, "x", 1, 1, &op, FI_COMPLETION));
	await(rig, &op, EPROTONOSUPPORT);
	require(strstr(op.cause, "another number of rails"));
	rig_meet(rig);
}
