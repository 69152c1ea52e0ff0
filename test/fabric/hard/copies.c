/* SPDX-License-Identifier: BSD-2-Clause */
/* A layer's TCP connection ends in the middle of a zero-copy transfer. */
#include <netinet/in.h>
#include <sys/socket.h>

#include "test/fabric/hard/hard.h"

#define ROUNDS 12

static void end_a_connection(struct rig *rig)
{
	int fds[16];
	size_t count = 0;

	for (int fd = 3; fd < 256 && count < COUNT(fds); fd++) {
		struct sockaddr_in6 peer = { 0 };

		if (!getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){ sizeof(peer) }) &&
		    (peer.sin6_family == AF_INET || peer.sin6_family == AF_INET6))
			fds[count++] = fd;
	}
	require(count);
	shutdown(fds[rig_draw(rig, count)], SHUT_RDWR);
}

static void need_layer_on_tcp(struct rig *rig)
{
	if (!rig_needs_credit(rig) || strstr(rig->provider, "udp") ||
	    (strchr(rig->provider, ';') && strncmp(rig->provider, "tcp;", 4) != 0))
		check_skip("it is for rxm and mrail on tcp");
}

TRANSFER_CASE(a_reset_in_mid_copy_is_invisible, .caps = ONE_SIDED, .adjust = need_layer_on_tcp,
	      .types = ON_RDM, .one_host = true, .weft_only = true, .no_thread = true)
{
	struct workload load = workload_open(rig, 4 * MIB);
	uint64_t *targets[] = { words(&load.receives[WORKLOAD_STEPS / 2]->local),
				(uint64_t *)load.window.bytes, words(&load.read->local) };
	uint64_t copied;

	workload_run(rig, &load);
	for (size_t round = 0; round < ROUNDS; round++) {
		uint64_t *first = targets[round % COUNT(targets)], before = *first;

		workload_post(rig, &load);
		if (round % 2 == (size_t)rig->rank) {
			while (*first == before)
				rig_poll(rig);
			end_a_connection(rig);
		}
		workload_check(rig, &load);
	}
	require(rig_stat(rig, "connections.resumed") >= ROUNDS / 2);
	/* The last new channel copies as the first did. */
	workload_run(rig, &load);
	copied = link_stat(rig, "copied.bytes");
	workload_run(rig, &load);
	require_equal(link_stat(rig, "copied.bytes") - copied, 3 * load.len);
}
