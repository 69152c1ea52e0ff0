/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Finding a domain in another process, with no help from it, and no file to leave behind. An
 * abstract socket holds its inst_id, and tells its pid. Its board is among that process's
 * descriptors. A lock on the process's directory in /proc covers all its boards and its memory, and
 * ends with its holder.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

#include "test/aries/model/model.h"

/* The number is that of the board's layout. */
#define NAME "aries-1-%u-%u"

static socklen_t socket_name(uint32_t id, struct sockaddr_un *name)
{
	*name = (struct sockaddr_un){ .sun_family = AF_UNIX };
	snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1, NAME, geteuid(), id);
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name->sun_path + 1));
}

static bool open_host(struct host *host, pid_t pid, int board_fd)
{
	struct stat status;
	char path[32];
	void *board;

	if (fstat(board_fd, &status) || status.st_size != sizeof(struct board))
		return false;
	board = mmap(NULL, sizeof(struct board), PROT_READ | PROT_WRITE, MAP_SHARED, board_fd, 0);
	if (board == MAP_FAILED)
		return false;
	snprintf(path, sizeof(path), "/proc/%d", pid);
	*host = (struct host){ board, ((struct board *)board)->token, pid,
			       open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) };
	if (host->lock < 0)
		host_forget(host);
	return host->board;
}

void host_forget(struct host *host)
{
	if (!host->board)
		return;
	munmap(host->board, sizeof(struct board));
	if (host->lock >= 0)
		close(host->lock);
	host->board = NULL;
}

static gni_return_t take_name(struct aries_nic *nic)
{
	struct sockaddr_un name;
	socklen_t len = socket_name(nic->cdm->id, &name);

	nic->name_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (nic->name_fd < 0)
		return GNI_RC_ERROR_RESOURCE;
	if (bind(nic->name_fd, (struct sockaddr *)&name, len))
		return GNI_RC_INVALID_STATE;
	nic->board_fd = memfd_create(name.sun_path + 1, MFD_CLOEXEC);
	nic->node_fd = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	if (nic->board_fd < 0 || nic->node_fd < 0 ||
	    ftruncate(nic->board_fd, sizeof(struct board)) ||
	    !open_host(&nic->own, getpid(), nic->board_fd))
		return GNI_RC_ERROR_RESOURCE;
	return GNI_RC_SUCCESS;
}

gni_return_t host_publish(struct aries_nic *nic)
{
	gni_return_t ret;

	nic->board_fd = nic->node_fd = -1;
	ret = take_name(nic);
	if (!ret && getrandom(&nic->token, sizeof(nic->token), 0) < 0)
		ret = GNI_RC_ERROR_RESOURCE;
	if (!ret) {
		nic->own.board->ptag = nic->cdm->ptag;
		nic->own.board->cookie = nic->cdm->cookie;
		nic->own.board->token_addr = (uintptr_t)&nic->token;
		nic->own.board->token = nic->own.token = nic->token |= 1;
		prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* For Yama, where there is one. */
		ret = listen(nic->name_fd, SOMAXCONN) ? GNI_RC_ERROR_RESOURCE : GNI_RC_SUCCESS;
	}
	if (ret)
		host_withdraw(nic);
	return ret;
}

void host_withdraw(struct aries_nic *nic)
{
	if (nic->own.board) {
		host_lock(&nic->own);
		nic->own.board->token = 0;
		host_unlock(&nic->own);
	}
	host_forget(&nic->own);
	if (nic->board_fd >= 0)
		close(nic->board_fd);
	if (nic->node_fd >= 0)
		close(nic->node_fd);
	if (nic->name_fd >= 0)
		close(nic->name_fd);
}

void host_turn_away_seekers(struct aries_nic *nic)
{
	for (int fd; (fd = accept4(nic->name_fd, NULL, NULL, SOCK_CLOEXEC)) >= 0;)
		close(fd);
}

static pid_t pid_of(const struct sockaddr_un *name, socklen_t len)
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct ucred owner = { 0 };

	if (fd < 0)
		return 0;
	if (!connect(fd, (const struct sockaddr *)name, len))
		getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &owner, &(socklen_t){ sizeof(owner) });
	close(fd);
	return owner.uid == geteuid() ? owner.pid : 0;
}

static void find(struct host *host, uint32_t id)
{
	struct sockaddr_un name;
	socklen_t len = socket_name(id, &name);
	pid_t pid = pid_of(&name, len);
	char path[160], wanted[160];
	const struct dirent *file;
	DIR *dir;

	snprintf(wanted, sizeof(wanted), "/memfd:%s (deleted)", name.sun_path + 1);
	snprintf(path, sizeof(path), "/proc/%d/fd", pid);
	dir = pid ? opendir(path) : NULL;
	while (dir && !host->board && (file = readdir(dir))) {
		ssize_t got = readlinkat(dirfd(dir), file->d_name, path, sizeof(path));
		int fd;

		if (got != (ssize_t)strlen(wanted) || memcmp(path, wanted, (size_t)got) != 0)
			continue;
		fd = openat(dirfd(dir), file->d_name, O_RDWR | O_CLOEXEC);
		if (fd < 0)
			continue;
		if (open_host(host, pid, fd) && !host->token)
			host_forget(host);
		close(fd);
	}
	if (dir)
		closedir(dir);
}

/* The token in its own memory shows that the pid is still that process's. */
bool host_reach(struct aries_ep *ep)
{
	const struct aries_cdm *cdm = ep->nic->cdm;
	struct host *host = &ep->peer;
	uint64_t token = 0;

	if (!host->board && ep->peer_addr == NIC_ADDRESS)
		find(host, ep->peer_id);
	return host->board && host->board->token && host->board->ptag == cdm->ptag &&
	       host->board->cookie == cdm->cookie &&
	       host_read(host, &token, host->board->token_addr, sizeof(token)) &&
	       token == host->token;
}

static void lock(int fd)
{
	while (flock(fd, LOCK_EX) && errno == EINTR)
		continue;
}

/* Processes may share memory. The node is all that the sockets reach: a network namespace. */
void node_lock(const struct aries_nic *nic)
{
	lock(nic->node_fd);
}

void node_unlock(const struct aries_nic *nic)
{
	flock(nic->node_fd, LOCK_UN);
}

void host_lock(const struct host *host)
{
	lock(host->lock);
}

void host_unlock(const struct host *host)
{
	flock(host->lock, LOCK_UN);
}

typedef ssize_t copier(pid_t, const struct iovec *, unsigned long, const struct iovec *,
		       unsigned long, unsigned long);

static bool copy(copier *call, pid_t pid, char *local, uint64_t remote, size_t len)
{
	while (len) {
		ssize_t done = call(pid, &(struct iovec){ local, len }, 1,
				    &(struct iovec){ pointer_to(remote), len }, 1, 0);

		if (done <= 0)
			return false;
		local += done;
		remote += (size_t)done;
		len -= (size_t)done;
	}
	return true;
}

bool host_read(const struct host *host, void *to, uint64_t from, size_t len)
{
	return copy(process_vm_readv, host->pid, to, from, len);
}

bool host_write(const struct host *host, uint64_t to, const void *from, size_t len)
{
	return copy(process_vm_writev, host->pid, (char *)from, to, len);
}
