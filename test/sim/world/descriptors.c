/* SPDX-License-Identifier: BSD-2-Clause */
/* Descriptors, as far as the loop and the wait objects need them. All are level-triggered. */
#include <errno.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "test/sim/world/world.h"

#define FIRST_FD 4096
#define FDS_MAX (1 << 20)
/* A mirror holds what every loop and wait object under it watches. */
#define MEMBERS_MAX 32

struct descriptor {
	struct resource resource;
	int fd;
	uint64_t due;
	struct object *object;
	size_t member_count; /* Of an epoll set. */
	struct {
		int fd;
		epoll_data_t data;
		bool is_watched;
	} members[MEMBERS_MAX];
};

static struct descriptor *table[FDS_MAX];
static int lowest_free = FIRST_FD;

static struct descriptor *find(int fd)
{
	require(fd >= FIRST_FD && fd < FDS_MAX && table[fd], "descriptor %d is not open", fd);
	return table[fd];
}

void object_put(struct object *object)
{
	if (object && !--object->uses)
		object->release(object);
}

WRAP(int, close, int fd)
{
	object_put(find(fd)->object);
	weft_list_unlink(&table[fd]->resource.node);
	sim_free(table[fd]);
	table[fd] = NULL;
	lowest_free = fd < lowest_free ? fd : lowest_free;
	return 0;
}

static void reclaim(struct resource *resource)
{
	__wrap_close(weft_container_of(resource, struct descriptor, resource)->fd);
}

int descriptor_open(void)
{
	struct descriptor *descriptor;

	if (!may_allocate())
		return -1;
	while (table[lowest_free])
		require(++lowest_free < FDS_MAX, "too many descriptors");
	descriptor = table[lowest_free] = sim_alloc(sizeof(*descriptor));
	descriptor->fd = lowest_free;
	descriptor->due = NEVER;
	process_hold(&descriptor->resource, "a descriptor", reclaim);
	return descriptor->fd;
}

int descriptor_open_on(struct object *object)
{
	int fd = descriptor_open();

	if (fd >= 0) {
		table[fd]->object = object;
		object->uses++;
	}
	return fd;
}

struct object *descriptor_object(int fd, void (*release)(struct object *object))
{
	struct object *object = fd >= 0 && fd < FDS_MAX && table[fd] ? table[fd]->object : NULL;

	return object && (!release || object->release == release) ? object : NULL;
}

void descriptor_set(int fd, bool readable)
{
	find(fd)->due = readable ? 0 : NEVER;
}

uint64_t descriptor_due(int fd) /* NOLINT(misc-no-recursion): sets nest. */
{
	const struct descriptor *descriptor = find(fd);
	uint64_t due = descriptor->due;

	for (size_t i = 0; i < descriptor->member_count; i++)
		if (descriptor->members[i].is_watched)
			due = weft_min(due, descriptor_due(descriptor->members[i].fd));
	return due;
}

WRAP(int, epoll_create1, int flags)
{
	return descriptor_open();
}

WRAP(int, epoll_ctl, int fd, int command, int member, struct epoll_event *event)
{
	struct descriptor *set = find(fd);
	size_t i = 0;

	while (i < set->member_count && set->members[i].fd != member)
		i++;
	if ((command == EPOLL_CTL_ADD) != (i == set->member_count)) {
		errno = command == EPOLL_CTL_ADD ? EEXIST : ENOENT;
		return -1;
	}
	if (command == EPOLL_CTL_DEL) {
		set->members[i] = set->members[--set->member_count];
		return 0;
	}
	if (command == EPOLL_CTL_ADD && !may_allocate())
		return -1;
	require(i < MEMBERS_MAX, "an epoll set is too large");
	set->member_count += i == set->member_count;
	set->members[i].fd = member;
	set->members[i].data = event->data;
	set->members[i].is_watched = event->events;
	return 0;
}

WRAP(int, epoll_wait, int fd, struct epoll_event *events, int most, int timeout)
{
	const struct descriptor *set = find(fd);
	int count = 0;

	require(!timeout, "the library blocks");
	for (size_t i = 0; i < set->member_count && count < most; i++)
		if (set->members[i].is_watched && descriptor_due(set->members[i].fd) <= clock_now)
			events[count++] = (struct epoll_event){ EPOLLIN, set->members[i].data };
	return count;
}

WRAP(int, timerfd_create, int clock, int flags)
{
	return descriptor_open();
}

WRAP(int, timerfd_settime, int fd, int flags, const struct itimerspec *when, struct itimerspec *old)
{
	uint64_t due = (uint64_t)when->it_value.tv_sec * WEFT_SEC +
		       (uint64_t)when->it_value.tv_nsec;

	find(fd)->due = due ? due : NEVER;
	return 0;
}

WRAP(int, eventfd, unsigned int count, int flags)
{
	return descriptor_open();
}

WRAP(int, eventfd_write, int fd, eventfd_t value)
{
	descriptor_set(fd, true);
	return 0;
}

WRAP(int, eventfd_read, int fd, eventfd_t *value)
{
	descriptor_set(fd, false);
	return 0;
}
