/* SPDX-License-Identifier: BSD-2-Clause */
/* Every write to a socket comes here, to be edited. */
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "prov/rxd/wire.h"
#include "prov/shm/layout.h"
#include "test/fuzz/pair.h"

ssize_t __real_sendmsg(int fd, const struct msghdr *message, int flags); /* NOLINT */

static struct {
	int fd;
	struct sockaddr_storage to;
	socklen_t to_len;
	struct iovec bytes;
} delayed;

void sockets_reset(void)
{
	free(delayed.bytes.iov_base);
	delayed.bytes.iov_base = NULL;
}

/* A peer that means harm gets the check right. */
static void mend_check(struct iovec datagram)
{
	struct rxd_head *head = datagram.iov_base;

	if (datagram.iov_len >= sizeof(*head))
		head->check = rxd_check_head(head, rxd_check(head + 1,
							     datagram.iov_len - sizeof(*head), 0));
}

static void send_delayed(void)
{
	struct msghdr message = { &delayed.to, delayed.to_len, &delayed.bytes, 1, NULL, 0, 0 };

	if (delayed.bytes.iov_base && fence_allows(delayed.fd, &delayed.to, delayed.to_len))
		__real_sendmsg(delayed.fd, &message, MSG_NOSIGNAL);
	sockets_reset();
}

/* Only the second size and the second seals are a segment's. */
static int wrong_file(size_t choice)
{
	static const int seals[] = { 0, F_SEAL_SHRINK, F_SEAL_SHRINK | F_SEAL_WRITE };
	static const size_t sizes[] = { 0, SHM_EXTENTS_MIN * SHM_EXTENT,
					SHM_EXTENTS_MIN * SHM_EXTENT + 1,
					(SHM_EXTENTS_MAX + 1) * SHM_EXTENT };
	int fd;

	if (choice / 4 % 4 == 3)
		return eventfd(0, 0);
	fd = memfd_create("wrong", MFD_ALLOW_SEALING);
	require(!ftruncate(fd, (off_t)sizes[choice % 4]));
	require(!fcntl(fd, F_ADD_SEALS, seals[choice / 4 % 4]));
	return fd;
}

/* Pass up to three, of which each is a wrong one, or the right one if the message has that. */
static ssize_t send_other_files(int fd, struct msghdr message, size_t choice)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(3 * sizeof(int))] = { 0 };
	struct cmsghdr *rights = (void *)control;
	int wrong = wrong_file(choice >> 3), fds[] = { wrong, wrong, wrong };
	size_t count = choice % 4;
	ssize_t ret;

	if (message.msg_controllen)
		memcpy(&fds[choice / 4 % 2], CMSG_DATA((struct cmsghdr *)message.msg_control),
		       sizeof(int));
	*rights = (struct cmsghdr){ CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS };
	memcpy(CMSG_DATA(rights), fds, count * sizeof(int));
	message.msg_control = control;
	message.msg_controllen = count ? CMSG_SPACE(count * sizeof(int)) : 0;
	ret = __real_sendmsg(fd, &message, MSG_NOSIGNAL);
	close(wrong);
	return ret;
}

static bool is_unix(int fd)
{
	int family = 0;

	getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){ sizeof(family) });
	return family == AF_UNIX;
}

/* A wake-up of shm's has no bytes to edit. Its sender learns from a refusal that a peer is gone. */
static ssize_t send_wake(int fd, const struct msghdr *message, int flags)
{
	if (fence_allows(fd, message->msg_name, message->msg_namelen))
		return __real_sendmsg(fd, message, flags);
	errno = ECONNREFUSED;
	return -1;
}

/* Only rxd sends datagrams here. */
static ssize_t send_edited(int fd, struct msghdr message, const struct edit *edit)
{
	size_t len = weft_iov_len(message.msg_iov, message.msg_iovlen);
	bool is_datagram = message.msg_name;
	struct iovec bytes = meddle_apply(edit, message.msg_iov, message.msg_iovlen,
					  is_datagram ? sizeof(struct rxd_head) : 0);

	if (is_datagram && edit->offset)
		mend_check(bytes);
	if (is_datagram && edit->kind == EDIT_DELAY) {
		send_delayed();
		delayed.fd = fd;
		delayed.bytes = bytes;
		memcpy(&delayed.to, message.msg_name, delayed.to_len = message.msg_namelen);
		return (ssize_t)len;
	}
	if (edit->kind == EDIT_DELAY && len && !message.msg_controllen)
		len = bytes.iov_len = edit->offset % len;
	message.msg_iov = &bytes;
	message.msg_iovlen = 1;
	for (int i = 0; i <= (edit->kind == EDIT_DOUBLE); i++)
		__real_sendmsg(fd, &message, MSG_NOSIGNAL);
	free(bytes.iov_base);
	return (ssize_t)len;
}

/* NOLINTBEGIN */
WRAP(ssize_t, sendmsg, (int fd, const struct msghdr *message, int flags))
{
	const struct edit *edit;
	ssize_t ret;

	if (message->msg_name && *(const sa_family_t *)message->msg_name == AF_UNIX)
		return send_wake(fd, message, flags);
	edit = meddle_next();
	if (message->msg_name && !fence_allows(fd, message->msg_name, message->msg_namelen))
		return (ssize_t)weft_iov_len(message->msg_iov, message->msg_iovlen);
	if (edit && edit->kind == EDIT_FILES && is_unix(fd))
		return send_other_files(fd, *message, edit->offset);
	if (edit)
		return send_edited(fd, *message, edit);
	ret = __real_sendmsg(fd, message, flags);
	if (ret >= 0)
		send_delayed();
	return ret;
}

WRAP(ssize_t, sendto,
     (int fd, const void *bytes, size_t len, int flags, const struct sockaddr *to,
      socklen_t to_len))
{
	struct iovec iov = { (void *)bytes, len };

	return __wrap_sendmsg(fd, &(struct msghdr){ (void *)to, to_len, &iov, 1, NULL, 0, 0 },
			      flags);
}

WRAP(ssize_t, send, (int fd, const void *bytes, size_t len, int flags))
{
	return __wrap_sendto(fd, bytes, len, flags, NULL, 0);
}

WRAP(int, sendmmsg, (int fd, struct mmsghdr *messages, unsigned int count, int flags))
{
	unsigned int sent = 0;

	while (sent < count && __wrap_sendmsg(fd, &messages[sent].msg_hdr, flags) >= 0)
		sent++;
	return sent ? (int)sent : -1;
}
/* NOLINTEND */
