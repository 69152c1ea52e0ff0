/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Named address vectors. Each is a System V segment that is marked for removal from the start, so
 * the kernel frees it with its last user, however that ends. Such a segment has no key, but Linux
 * still lists it and lets its user attach, with no help from the process that made it.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "util/av.h"
#include "util/fork.h"

/* Raise the version with any change to the layout here or in av_table.h, past the first two. */
#define SHARE_VERSION 2
#define CAPACITY_MIN ((size_t)1 << 20)
#define PAGE 4096
#define TURN_PATIENCE (10 * WEFT_SEC)

struct weft_av_share {
	uint64_t id[2]; /* A hash of the names of the provider, the domain and the vector. */
	uint32_t version;
	uint32_t capacity;
	pthread_mutex_t mutex;
	uint32_t table[];
};

static struct weft_av_table *table_of(struct weft_av_share *share)
{
	return (void *)share->table;
}

size_t weft_av_share_capacity(const struct weft_av_share *share)
{
	return share->capacity;
}

void weft_av_share_lock(struct weft_av_share *share)
{
	if (pthread_mutex_lock(&share->mutex) != EOWNERDEAD)
		return;
	weft_av_table_rebuild(table_of(share), table_of(share)->size);
	pthread_mutex_consistent(&share->mutex);
}

void weft_av_share_unlock(struct weft_av_share *share)
{
	pthread_mutex_unlock(&share->mutex);
}

void weft_av_share_close(struct weft_av_share *share)
{
	shmdt(share);
}

/* Only one process at a time may look and then create. Return a socket that holds the turn. */
static int take_turn(const struct weft_log *log, uint64_t id)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), ret;
	uint64_t deadline = weft_now() + TURN_PATIENCE;

	if (fd < 0)
		return weft_log_errno(log, "socket");
	snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "weft-av-%u-%" PRIx64, geteuid(),
		 id);
	while (bind(fd, (struct sockaddr *)&name, sizeof(name))) {
		if (errno != EADDRINUSE || weft_now() > deadline) {
			ret = weft_log_errno(log, "waiting for another process to open the vector");
			close(fd);
			return ret;
		}
		usleep(1000);
	}
	return fd;
}

/* A segment's size ends in a part of its id, so that few others need to be looked into. */
static size_t size_mark(const uint64_t *id)
{
	return id[0] % PAGE | 1;
}

static struct weft_av_share *attach(int segment)
{
	void *memory = shmat(segment, NULL, 0);

	return (intptr_t)memory == -1 ? NULL : memory;
}

static struct weft_av_share *find(const uint64_t *id)
{
	struct shm_info usage;
	int last = shmctl(0, SHM_INFO, (struct shmid_ds *)(void *)&usage);

	for (int index = 0; index <= last; index++) {
		struct shmid_ds status;
		int segment = shmctl(index, SHM_STAT, &status);
		struct weft_av_share *share;

		if (segment < 0 || status.shm_perm.cuid != geteuid() ||
		    !(status.shm_perm.mode & SHM_DEST) ||
		    status.shm_segsz % PAGE != size_mark(id) || status.shm_segsz < PAGE ||
		    !(share = attach(segment)))
			continue;
		if (share->id[0] == id[0] && share->id[1] == id[1])
			return share;
		shmdt(share);
	}
	return NULL;
}

static int create(struct weft_av *av, const uint64_t *id, size_t count)
{
	size_t capacity = CAPACITY_MIN, addr_len = av->notation.format->len, size;
	struct weft_av_share *share;
	pthread_mutexattr_t robust;
	int segment, ret;

	while (capacity < weft_min(count, WEFT_AV_SLOTS_MAX))
		capacity *= 2;
	size = (sizeof(*share) + weft_av_table_bytes(addr_len, capacity) + PAGE) / PAGE * PAGE;
	segment = shmget(IPC_PRIVATE, size + size_mark(id), SHM_NORESERVE | 0600);
	if (segment < 0)
		return weft_log_errno(&av->object.log, "shmget");
	av->share = share = attach(segment);
	ret = share ? 0 : weft_log_errno(&av->object.log, "shmat");
	shmctl(segment, IPC_RMID, NULL);
	if (!share)
		return ret;
	pthread_mutexattr_init(&robust);
	pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&share->mutex, &robust);
	pthread_mutexattr_destroy(&robust);
	share->version = SHARE_VERSION;
	share->capacity = (uint32_t)capacity;
	table_of(share)->addr_len = (uint32_t)addr_len;
	memcpy(share->id, id, sizeof(share->id));
	return 0;
}

static int join(struct weft_av *av, const uint64_t *id, const struct fi_av_attr *attr)
{
	const struct weft_log *log = &av->object.log;

	av->share = find(id);
	if (!av->share && attr->flags & FI_READ)
		return weft_refuse(log, FI_ENOENT, "no process has a vector \"%s\"", attr->name);
	if (!av->share)
		return create(av, id, attr->count);
	if (av->share->version == SHARE_VERSION &&
	    table_of(av->share)->addr_len == av->notation.format->len)
		return 0;
	shmdt(av->share);
	return weft_refuse(
		log, FI_EINVAL,
		"the vector \"%s\" has another address format, or is from another version of Weft",
		attr->name);
}

int weft_av_share_open(struct weft_av *av, const struct weft_domain *domain,
		       const struct fi_av_attr *attr)
{
	const char *names[] = { domain->fabric->provider->name, domain->info->domain_attr->name,
				attr->name };
	uint64_t id[] = { 1, 2 };
	int turn, ret;

	for (size_t i = 0; i < 2 * WEFT_ARRAY_SIZE(names); i++)
		id[i % 2] = weft_hash_bytes(names[i / 2], strlen(names[i / 2]), id[i % 2]);
	/* A forked child's copy of the socket would keep the turn. */
	weft_process_lock(WEFT_LOCK_SEGMENTS);
	turn = take_turn(&av->object.log, id[0]);
	ret = turn < 0 ? turn : join(av, id, attr);
	if (turn >= 0)
		close(turn);
	weft_process_unlock(WEFT_LOCK_SEGMENTS);
	if (!ret)
		av->table = table_of(av->share);
	return ret;
}
