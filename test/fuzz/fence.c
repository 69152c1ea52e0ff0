/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An input may name any host, port or socket. So no name is looked up, and the library reaches only
 * what it has itself bound during this input. It writes to no address that a peer names.
 */
#include <ifaddrs.h>
#include <netdb.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <weft/iov.h>

#include "test/fuzz/fuzz.h"
#include "util/info/net.h"

static struct place {
	int type;
	socklen_t len;
	union {
		union weft_sockaddr ip;
		struct sockaddr_storage any;
	};
} places[64];
static size_t place_count;
bool fence_hides_proc;

void fence_reset(void)
{
	place_count = 0;
}

static int type_of(int fd)
{
	int type = 0;

	getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) });
	return type;
}

static bool is_loopback(const union weft_sockaddr *sa)
{
	return sa->any.sa_family == AF_INET ?
		       ntohl(sa->in.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET :
		       IN6_IS_ADDR_LOOPBACK(&sa->in6.sin6_addr);
}

bool fence_allows(int fd, const void *addr, socklen_t len)
{
	union weft_sockaddr to;
	bool is_ip = weft_sockaddr_import(&to, addr, len);
	int type = type_of(fd);

	for (const struct place *at = places; at < places + place_count; at++)
		if (at->type == type &&
		    (is_ip ? is_loopback(&to) && weft_sockaddr_same_host(&to, &at->ip) &&
				     weft_sockaddr_port(&to) == weft_sockaddr_port(&at->ip) :
			     at->len == len && !memcmp(&at->any, addr, len)))
			return true;
	return false;
}

/* NOLINTBEGIN */
WRAP(int, bind, (int fd, const struct sockaddr *addr, socklen_t len))
{
	struct place place = { .type = type_of(fd), .len = sizeof(place.any) };
	int ret = __real_bind(fd, addr, len);

	/* So that closed connections do not use up the ports. */
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
	if (!ret && !getsockname(fd, (struct sockaddr *)&place.any, &place.len) &&
	    place_count < WEFT_ARRAY_SIZE(places) &&
	    (addr->sa_family == AF_UNIX || weft_sockaddr_port(&place.ip)))
		places[place_count++] = place;
	return ret;
}

WRAP(int, connect, (int fd, const struct sockaddr *addr, socklen_t len))
{
	if (fence_allows(fd, addr, len))
		return __real_connect(fd, addr, len);
	errno = ECONNREFUSED;
	return -1;
}

/* A greeting names a descriptor, which shm looks at before it opens it. Only segments are shown. */
WRAP(int, stat, (const char *path, struct stat *status))
{
	static const char segment[] = "/memfd:weft ";
	char target[sizeof(segment)] = { 0 };

	if (strncmp(path, "/proc/", 6) != 0 || !strstr(path, "/fd/") ||
	    (!fence_hides_proc && readlink(path, target, sizeof(target) - 1) > 0 &&
	     !strcmp(target, segment)))
		return __real_stat(path, status);
	errno = ENOENT;
	return -1;
}

WRAP(int, getaddrinfo,
     (const char *node, const char *service, const struct addrinfo *wish, struct addrinfo **found))
{
	struct addrinfo numeric = *wish;

	numeric.ai_flags |= AI_NUMERICHOST | AI_NUMERICSERV;
	return __real_getaddrinfo(node, service, &numeric, found);
}

/* The peer's addresses are its own affair. Ours are touched, for the sanitizer to check. */
WRAP(ssize_t, process_vm_readv,
     (pid_t pid, const struct iovec *local, unsigned long count, const struct iovec *remote,
      unsigned long remote_count, unsigned long flags))
{
	require(pid == getpid());
	for (size_t i = 0; i < count; i++)
		memset(local[i].iov_base, 0, local[i].iov_len);
	return __real_process_vm_readv(pid, local, count, remote, remote_count, flags);
}

WRAP(ssize_t, process_vm_writev,
     (pid_t pid, const struct iovec *local, unsigned long count, const struct iovec *remote,
      unsigned long remote_count, unsigned long flags))
{
	static uint8_t nowhere[1 << 20];
	size_t len = weft_min(weft_iov_len(local, count), weft_iov_len(remote, remote_count));

	require(len <= sizeof(nowhere));
	weft_iov_gather(nowhere, local, count, 0, len);
	return (ssize_t)len;
}

/* These are only for speed: nothing waits, and the interfaces are read once. */
WRAP(int, poll, (struct pollfd * fds, nfds_t count, int timeout))
{
	return __real_poll(fds, count, 0);
}

WRAP(int, getifaddrs, (struct ifaddrs * *list))
{
	static struct ifaddrs *all;
	int ret = all ? 0 : __real_getifaddrs(&all);

	*list = all;
	return ret;
}

WRAP(void, freeifaddrs, (struct ifaddrs * list))
{
}
/* NOLINTEND */
