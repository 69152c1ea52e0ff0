/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Each segment is a System V one that is marked for removal from the start, so the kernel frees it
 * with its last user, however that ends. Such a segment has no key, but Linux still lists it and
 * lets its user attach, with no help from the process that made it.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <weft/descriptor.h>

#include "util/base/base.h"

#define PAGE 4096
#define LOCK_TIMEOUT (10 * WEFT_SEC)

/* Only one process at a time may look and then create. Return a socket that is the lock. */
static int lock_creation(const struct weft_log *log, uint64_t id)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	int fd = weft_with_descriptors(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), -1), ret;
	uint64_t deadline = weft_now() + LOCK_TIMEOUT;

	if (fd < 0)
		return weft_log_errno(log, "socket");
	snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "weft-av-%u-%" PRIx64, geteuid(),
		 id);
	while (bind(fd, (struct sockaddr *)&name, sizeof(name))) {
		if (errno != EADDRINUSE || weft_now() > deadline) {
			ret = weft_log_errno(log, "waiting for another process to open a segment");
			close(fd);
			return ret;
		}
		usleep(1000);
	}
	return fd;
}

/* A segment's size ends in a part of its id, so that few other segments need to be attached. */
static size_t size_mark(const uint64_t *id)
{
	return id[0] % PAGE | 1;
}

static void *attach(int segment)
{
	void *memory = shmat(segment, NULL, 0);

	return (intptr_t)memory == -1 ? NULL : memory;
}

static void *find(const uint64_t *id)
{
	struct shm_info usage;
	int last = shmctl(0, SHM_INFO, (struct shmid_ds *)(void *)&usage);

	for (int index = 0; index <= last; index++) {
		struct shmid_ds status;
		int segment = shmctl(index, SHM_STAT, &status);
		void *memory;

		if (segment < 0 || status.shm_perm.cuid != geteuid() ||
		    !(status.shm_perm.mode & SHM_DEST) ||
		    status.shm_segsz % PAGE != size_mark(id) || status.shm_segsz < PAGE ||
		    !(memory = attach(segment)))
			continue;
		if (!memcmp(memory, id, 2 * sizeof(*id)))
			return memory;
		shmdt(memory);
	}
	return NULL;
}

static int create(const struct weft_log *log, const struct weft_segment_attr *attr, void **memory)
{
	size_t size = (attr->size + PAGE) / PAGE * PAGE + size_mark(attr->id);
	int segment = shmget(IPC_PRIVATE, size, SHM_NORESERVE | 0600), ret;

	if (segment < 0)
		return weft_log_errno(log, "shmget");
	*memory = attach(segment);
	ret = *memory ? 0 : weft_log_errno(log, "shmat");
	shmctl(segment, IPC_RMID, NULL);
	if (!*memory)
		return ret;
	attr->init(*memory, attr->arg);
	memcpy(*memory, attr->id, sizeof(attr->id));
	return 0;
}

int weft_segment_open(const struct weft_log *log, const struct weft_segment_attr *attr,
		      void **segment)
{
	int lock, ret;

	weft_process_lock(WEFT_LOCK_SEGMENTS); /* Or a forked child would keep the socket. */
	ret = lock = lock_creation(log, attr->id[0]);
	if (lock >= 0) {
		*segment = find(attr->id);
		ret = *segment ? 0 : attr->size ? create(log, attr, segment) : -FI_ENOENT;
		close(lock);
	}
	weft_process_unlock(WEFT_LOCK_SEGMENTS);
	return ret;
}

void weft_segment_init_mutex(pthread_mutex_t *mutex)
{
	pthread_mutexattr_t robust;

	pthread_mutexattr_init(&robust);
	pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(mutex, &robust);
	pthread_mutexattr_destroy(&robust);
}
