/* SPDX-License-Identifier: BSD-2-Clause */
/* Rank 0 connects plain sockets to rank 1's listener, as a port scanner or a wrong client would. */
#include <netinet/in.h>
#include <unistd.h>

#include "test/fabric/hard/hard.h"

#define CROWD 4500 /* More than Weft lets wait. */

static void open_listener(struct rig *rig)
{
	if (rig->info->addr_format != FI_SOCKADDR_IN && rig->info->addr_format != FI_SOCKADDR_IN6)
		check_skip("its addresses are not socket addresses");
	if (rig_needs_acks(rig))
		check_skip("on datagrams, there is no listener to connect to");
	if (rig->av)
		life_join(rig);
}

/* Rank 1 drives its listener until rank 0 is here, and the application sees nothing. */
static void meet_unaware(struct rig *rig)
{
	size_t heap = rig_heap_bytes();
	struct event event;

	while (rig->rank && !rig_has_news(rig, 0)) {
		rig_poll(rig);
		require(!rig->eq || !rig_next_event(rig, &event, 0));
	}
	rig_meet_quietly(rig);
	require(rig_heap_bytes() < heap + 32 * MIB);
}

static void serve_a_real_peer(struct rig *rig)
{
	if (!rig->av)
		rig_connect(rig);
	rig_ping_pong(rig, RENDEZVOUS_SIZE, 1);
	rig_meet(rig);
}

/* Each byte of a head in turn is the first of a huge length, whatever the protocol's layout. */
CHECK_CASE(junk_and_huge_lengths_harm_nobody, .no_endpoint = true, .untagged = true,
	   .reliable = true, PORTABLE)
{
	int fds[48] = { 0 };

	open_listener(rig);
	for (size_t i = 0; !rig->rank && i < COUNT(fds); i++) {
		unsigned char junk[256] = { 1 };

		memset(junk + i / 2, 0xff, sizeof(junk) - i / 2);
		fds[i] = connect_plainly(rig);
		tool_send(fds[i], junk, i % 2 ? sizeof(junk) : i / 2);
	}
	if (!rig->rank)
		usleep(20000);
	meet_unaware(rig);
	serve_a_real_peer(rig);
	for (size_t i = 0; !rig->rank && i < COUNT(fds); i++)
		close(fds[i]);
	rig_ping_pong(rig, 8, 10);
}

CHECK_CASE(a_silent_crowd_delays_no_real_peer, .no_endpoint = true, .untagged = true,
	   .reliable = true, .seconds = 60, PORTABLE)
{
	int *fds = rig_alloc(rig, CROWD * sizeof(*fds));
	double start;

	need_descriptors(CROWD + 100);
	open_listener(rig);
	for (size_t i = 0; i < CROWD; i++) {
		if (!rig->rank)
			fds[i] = connect_plainly(rig);
		if (i % 50 == 49) /* The kernel's own queue is not to overflow. */
			meet_unaware(rig);
	}
	start = tool_now();
	serve_a_real_peer(rig);
	require(tool_now() < start + PATIENCE * rig->slowness);
	for (size_t i = 0; !rig->rank && i < CROWD; i++)
		close(fds[i]);
}
