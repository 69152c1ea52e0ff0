/* SPDX-License-Identifier: BSD-2-Clause */
#include <fcntl.h>
#include <string.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <unistd.h>

#include <weft/descriptor.h>

#include "util/base/limit.h"

/* Weft takes numbers below this as they come, so a small job's limit is never touched. */
#define FEW (FD_SETSIZE / 4)
#define PACKET_FDS_MAX 253 /* The kernel's SCM_MAX_FD. */

/* Children inherit the limit, and some visit every number below it. So it grows only with need. */
bool weft_descriptor_limit_grow(void)
{
	struct rlimit limit;
	int err = errno;
	bool has_grown = !getrlimit(RLIMIT_NOFILE, &limit) &&
			 weft_limit_raise(2 * weft_max(limit.rlim_cur, FD_SETSIZE));

	errno = err;
	return has_grown;
}

/* The kernel says EINVAL if the limit leaves no such number at all. */
static int copy_above_select(int fd)
{
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, FD_SETSIZE);

	if (copy < 0 && errno == EINVAL)
		errno = EMFILE;
	return copy;
}

int weft_descriptor_move_up(int fd)
{
	int err = errno, moved = -1;

	if (fd >= FEW && fd < FD_SETSIZE)
		moved = weft_with_descriptors(copy_above_select(fd), -1);
	if (moved >= 0)
		close(fd);
	errno = err;
	return moved >= 0 ? moved : fd;
}

/* Peeking makes copies of the descriptors. There is room for all, so only the limit cuts them. */
static ssize_t peek(int socket, void *buf, size_t len, int *fds, size_t *count)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct ucred)) +
					      CMSG_SPACE(PACKET_FDS_MAX * sizeof(int))];
	struct msghdr message = { .msg_iov = &(struct iovec){ buf, len },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	ssize_t got = recvmsg(socket, &message, MSG_PEEK | MSG_TRUNC | MSG_CMSG_CLOEXEC);
	int copies[PACKET_FDS_MAX];
	size_t copied = 0;

	if (got < 0)
		return got;
	for (struct cmsghdr *at = CMSG_FIRSTHDR(&message); at; at = CMSG_NXTHDR(&message, at)) {
		if (at->cmsg_level != SOL_SOCKET || at->cmsg_type != SCM_RIGHTS)
			continue;
		copied = (at->cmsg_len - CMSG_LEN(0)) / sizeof(int);
		memcpy(copies, CMSG_DATA(at), copied * sizeof(int));
	}
	if (copied > *count || message.msg_flags & MSG_CTRUNC) {
		for (size_t i = 0; i < copied; i++)
			close(copies[i]);
		errno = copied > *count ? EMSGSIZE : EMFILE;
		return -1;
	}
	for (*count = 0; *count < copied; ++*count)
		fds[*count] = copies[*count];
	return got;
}

ssize_t weft_descriptors_receive(int socket, void *buf, size_t len, int *fds, size_t *count)
{
	ssize_t got = weft_with_descriptors(peek(socket, buf, len, fds, count), -1);

	if (got < 0)
		*count = 0;
	/* A peer's close may be reported once, ahead of the packets that it left. */
	else if (recv(socket, NULL, 0, MSG_DONTWAIT) < 0 && errno == ECONNRESET)
		recv(socket, NULL, 0, MSG_DONTWAIT);
	return got;
}
