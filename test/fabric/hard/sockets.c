/* SPDX-License-Identifier: BSD-2-Clause */
/* Reaching the provider's sockets behind its back. */
#include <linux/filter.h>
#include <sys/socket.h>

#include "test/fabric/hard/hard.h"

void for_each_listener(void (*change)(int fd))
{
	size_t found = 0;

	for (int fd = 0; fd < 256; fd++) {
		int listens = 0;

		if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens,
			       &(socklen_t){ sizeof(listens) }) ||
		    !listens)
			continue;
		change(fd);
		found++;
	}
	if (!found)
		check_skip("it has no listening socket");
}

static void narrow(int fd)
{
	require_ok(setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){ 4096 }, sizeof(int)));
}

void narrow_listeners(void)
{
	for_each_listener(narrow);
}

int connect_plainly(struct rig *rig)
{
	struct sockaddr_storage server;
	int fd;

	memcpy(&server, rig->names[1], sizeof(server));
	fd = socket(server.ss_family, SOCK_STREAM, 0);
	require(fd >= 0);
	if (connect(fd, (struct sockaddr *)&server, sizeof(server)))
		check_skip("it does not listen on TCP");
	return fd;
}

void drop_input(bool drops)
{
	struct sock_filter verdict = BPF_STMT(BPF_RET | BPF_K, drops ? 0 : UINT32_MAX);
	struct sock_fprog program = { 1, &verdict };
	size_t found = 0;

	for (int fd = 3; fd < 256; fd++) {
		int family = 0;

		getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){ sizeof(family) });
		if (family != AF_INET && family != AF_INET6)
			continue;
		if (setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program)))
			check_skip("this host does not let a socket drop its packets");
		/* Or its own kernel would give up first, and say so. */
		require_ok(setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 0 }, sizeof(int)));
		found++;
	}
	if (!found)
		check_skip("it has no network sockets");
}

void need_tcp(struct rig *rig)
{
	if (strncmp(rig->provider, "tcp", 3) != 0 && strcmp(rig->provider, "weft") != 0 &&
	    strcmp(rig->provider, "ofi_mrail") != 0)
		check_skip("it does not run on tcp");
}

/* To connect a TCP socket to no address resets it, and drops what it holds. */
size_t reset_connections(void)
{
	size_t count = 0;

	for (int fd = 3; fd < 256; fd++) {
		struct sockaddr_storage peer = { 0 };

		if (!getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){ sizeof(peer) }) &&
		    (peer.ss_family == AF_INET || peer.ss_family == AF_INET6))
			count += !connect(fd, &(struct sockaddr){ .sa_family = AF_UNSPEC },
					  sizeof(struct sockaddr));
	}
	return count;
}
