/* SPDX-License-Identifier: BSD-2-Clause */
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <weft/descriptor.h>
#include <weft/loop.h>

#include "util/base/base.h"
#include "util/base/limit.h"
#include "util/base/lock.h"

static pthread_mutex_t locks[WEFT_PROCESS_LOCKS] = { [0 ... WEFT_PROCESS_LOCKS - 1] =
							     PTHREAD_MUTEX_INITIALIZER };

/*
 * The inode of each descriptor that a child is to lose. No two sockets share an inode, so a number
 * that was closed, or has passed to the application, no longer matches: closing needs no record.
 */
static uint32_t inodes[WEFT_DESCRIPTORS_MAX];
static int descriptors_end;

static void take_all(void)
{
	for (int i = 0; i < WEFT_PROCESS_LOCKS; i++)
		pthread_mutex_lock(&locks[i]);
}

static void release_all(void)
{
	for (int i = WEFT_PROCESS_LOCKS; i--;)
		pthread_mutex_unlock(&locks[i]);
}

static bool is_ours(int fd)
{
	struct stat status;

	return inodes[fd] && !fstat(fd, &status) &&
	       (S_ISSOCK(status.st_mode) || S_ISCHR(status.st_mode)) &&
	       (uint32_t)status.st_ino == inodes[fd];
}

/*
 * A socket that leads nowhere keeps each descriptor number taken. Otherwise a child that closes an
 * inherited endpoint as it exits would close files of its own.
 */
static void drop_sockets(void)
{
	int err = errno;

	for (int fd = 0; fd < descriptors_end; fd++) {
		int dead;

		if (!is_ours(fd))
			continue;
		close(fd);
		dead = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
		if (dead >= 0 && dead != fd) {
			dup3(dead, fd, O_CLOEXEC);
			close(dead);
		}
	}
	release_all();
	errno = err;
}

static void register_handlers(void)
{
	pthread_atfork(take_all, release_all, drop_sockets);
}

void weft_watch_for_fork(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, register_handlers);
}

void weft_process_lock(enum weft_process_lock lock)
{
	weft_watch_for_fork();
	pthread_mutex_lock(&locks[lock]);
}

bool weft_process_trylock(enum weft_process_lock lock, uint64_t patience)
{
	return weft_mutex_lock_within(&locks[lock], patience);
}

void weft_process_unlock(enum weft_process_lock lock)
{
	pthread_mutex_unlock(&locks[lock]);
}

/* Record and return @fd, which may be -1. The lock has kept fork() out since @fd was made. */
static int record_and_unlock(int fd)
{
	struct stat status;

	if (fd >= 0 && fd < WEFT_DESCRIPTORS_MAX && !fstat(fd, &status)) {
		inodes[fd] = (uint32_t)status.st_ino;
		descriptors_end = fd < descriptors_end ? descriptors_end : fd + 1;
	}
	weft_process_unlock(WEFT_LOCK_SOCKETS);
	return fd;
}

int weft_socket(int family, int type)
{
	weft_process_lock(WEFT_LOCK_SOCKETS);
	return record_and_unlock(
		weft_lasting_descriptor(socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)));
}

int weft_accept(int listener)
{
	weft_process_lock(WEFT_LOCK_SOCKETS);
	return record_and_unlock(weft_lasting_descriptor(
		accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)));
}

void weft_drop_at_fork(int fd, bool drops)
{
	weft_process_lock(WEFT_LOCK_SOCKETS);
	if (fd >= 0 && fd < WEFT_DESCRIPTORS_MAX)
		inodes[fd] = 0;
	record_and_unlock(drops ? fd : -1);
}
