/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One descriptor that the process keeps back, so that a listener at the hard limit can still take a
 * connection and say why it cannot keep it. WEFT_LOCK_SOCKETS guards it. That also keeps fork() and
 * Weft's other sockets out while its number is free.
 */
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <weft/descriptor.h>

#include "util/base/base.h"

#define GREETING_MAX 4096

static int reserve = -1;
static size_t users;
static pid_t owner;

/* A forked child may have closed what it inherited, so it starts anew. */
static void lock(void)
{
	weft_process_lock(WEFT_LOCK_SOCKETS);
	if (owner != getpid())
		reserve = -1;
	owner = getpid();
}

static bool fill(void)
{
	if (reserve < 0)
		reserve = weft_lasting_descriptor(eventfd(0, EFD_CLOEXEC));
	return reserve >= 0;
}

static void empty(void)
{
	if (reserve >= 0)
		close(reserve);
	reserve = -1;
}

int weft_reserve_hold(void)
{
	int ret;

	lock();
	ret = fill() ? 0 : -errno;
	users += !ret;
	weft_process_unlock(WEFT_LOCK_SOCKETS);
	return ret;
}

void weft_reserve_release(void)
{
	lock();
	if (!--users)
		empty();
	weft_process_unlock(WEFT_LOCK_SOCKETS);
}

void weft_reserve_refill(void)
{
	lock();
	fill();
	weft_process_unlock(WEFT_LOCK_SOCKETS);
}

int weft_reserve_refuse(int listener, const void *refusal, size_t len)
{
	char greeting[GREETING_MAX];
	int fd, ret = 0;

	lock();
	empty();
	fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	if (fd < 0) {
		ret = -errno;
	} else {
		/* With input unread, closing would reset, and never resend a lost refusal. */
		recv(fd, greeting, sizeof(greeting), 0);
		send(fd, refusal, len, MSG_NOSIGNAL);
		close(fd);
	}
	fill();
	weft_process_unlock(WEFT_LOCK_SOCKETS);
	return ret;
}
