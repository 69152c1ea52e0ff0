/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Each segment is a System V one that is marked for removal from the start, so the kernel frees it
 * with its last user, however that ends. Such a segment has no key, but Linux still lists it and
 * lets its user attach, with no help from the process that made it.
 *
 * Creators that race agree with no lock, so a stopped one holds up nobody. A new segment is only a
 * candidate. Any process may commit it, after a search that began later and left no rival standing.
 * Of two candidates, the later one's search meets the earlier, so both are never committed. The
 * lower number wins, so some candidate always is.
 */
#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/shm.h>
#include <unistd.h>

#include <weft/segment.h>

#include "util/base/base.h"

#define PAGE 4096
/* The last bit grants nothing. It tells Weft's segments from those of other programs. */
#define MODE 0601
#define ROUNDS_MAX 1000

enum state { COMMITTED, CANDIDATE, ABORTED };

struct segment {
	int number;
	void *memory;
	_Atomic uint8_t *state; /* The last byte. */
};

/* A segment's size ends in a part of its id, so that few other segments need to be attached. */
static size_t size_mark(const uint64_t *id)
{
	return id[0] % PAGE | 1;
}

/* Return 1; 0 if the segment has gone meanwhile; or an error. */
static int attach(int number, void **memory)
{
	void *attached = shmat(number, NULL, 0);

	if ((intptr_t)attached == -1)
		return errno == EINVAL || errno == EIDRM ? 0 : weft_log_negative(-errno);
	*memory = attached;
	return 1;
}

/*
 * A segment cannot be marked for removal until it is attached, so a creator that is killed just
 * then leaves an empty one. Any search removes that, and a creator that still lives starts again.
 */
int weft_segment_create(size_t size, void **memory)
{
	for (int round = 0; round < ROUNDS_MAX; round++) {
		int number = shmget(IPC_PRIVATE, size, SHM_NORESERVE | MODE), ret;

		if (number < 0)
			return weft_log_negative(-errno);
		ret = attach(number, memory);
		shmctl(number, IPC_RMID, NULL);
		if (ret)
			return ret < 0 ? ret : number;
	}
	return -FI_EBUSY;
}

static struct segment segment_at(int number, char *memory, size_t size)
{
	return (struct segment){ number, memory, (_Atomic uint8_t *)(memory + size - 1) };
}

static void detach(struct segment *segment)
{
	if (segment->memory)
		shmdt(segment->memory);
	segment->memory = NULL;
}

/* End a candidacy, unless another process has. Return how it ended. */
static enum state decide(struct segment *segment, enum state verdict)
{
	uint8_t state = CANDIDATE;

	return atomic_compare_exchange_strong(segment->state, &state, verdict) ? verdict : state;
}

/* Attach the segment at an @index of the kernel's table, if it has the @id. Return as attach(). */
static int attach_match(struct segment *segment, int index, const uint64_t *id)
{
	struct shmid_ds status;
	int number = shmctl(index, SHM_STAT, &status), ret;
	void *memory;

	if (number < 0 || status.shm_perm.cuid != geteuid() || status.shm_perm.mode & 0066)
		return 0;
	if (status.shm_perm.mode == MODE && status.shm_perm.__key == IPC_PRIVATE)
		shmctl(number, IPC_RMID, NULL); /* See weft_segment_create(). */
	if (!(status.shm_perm.mode & SHM_DEST) || status.shm_segsz % PAGE != size_mark(id) ||
	    status.shm_segsz < PAGE)
		return 0;
	ret = attach(number, &memory);
	if (ret <= 0)
		return ret;
	*segment = segment_at(number, memory, status.shm_segsz);
	if (!memcmp(segment->memory, id, 2 * sizeof(*id))) {
		atomic_thread_fence(memory_order_seq_cst); /* The id was written last. */
		return 1;
	}
	detach(segment);
	return 0;
}

/* Abort the rivals of @best, which may be none. Return 1 if one took its place, 0 or an error. */
static int find_better(struct segment *best, const uint64_t *id)
{
	struct shm_info usage;
	int last = shmctl(0, SHM_INFO, (struct shmid_ds *)(void *)&usage);

	for (int index = 0; index <= last; index++) {
		struct segment rival;
		int ret = attach_match(&rival, index, id);
		enum state state;

		if (ret < 0)
			return ret;
		if (!ret)
			continue;
		state = best->memory && rival.number > best->number ? decide(&rival, ABORTED) :
								      *rival.state;
		if (state <= CANDIDATE && (!best->memory || rival.number != best->number)) {
			detach(best);
			*best = rival;
			return 1;
		}
		detach(&rival);
	}
	return 0;
}

static int create(struct segment *segment, const struct weft_segment_attr *attr)
{
	size_t size = (attr->size + PAGE) / PAGE * PAGE + size_mark(attr->id);
	void *memory;
	int number = weft_segment_create(size, &memory);

	if (number < 0)
		return number;
	*segment = segment_at(number, memory, size);
	if (attr->init)
		attr->init(segment->memory, attr->arg);
	*segment->state = CANDIDATE;
	atomic_thread_fence(memory_order_seq_cst);
	memcpy(segment->memory, attr->id, sizeof(attr->id));
	atomic_thread_fence(memory_order_seq_cst); /* Others see the id before we search. */
	return 0;
}

static int elect(struct segment *best, const struct weft_segment_attr *attr)
{
	int ret = 0;

	for (int round = 0; round < ROUNDS_MAX && ret >= 0; round++) {
		ret = find_better(best, attr->id);
		if (ret > 0 && *best->state == COMMITTED)
			return 0;
		if (ret)
			continue;
		if (!best->memory)
			ret = attr->size ? create(best, attr) : -FI_ENOENT;
		else if (decide(best, COMMITTED) == COMMITTED)
			return 0;
		else
			detach(best);
	}
	detach(best);
	return ret < 0 ? ret : -FI_EBUSY;
}

int weft_segment_open(const struct weft_segment_attr *attr, void **segment)
{
	struct segment best = { 0 };
	int ret;

	weft_process_lock(WEFT_LOCK_SEGMENTS); /* Or a forked child would keep what we pass over. */
	ret = elect(&best, attr);
	weft_process_unlock(WEFT_LOCK_SEGMENTS);
	*segment = best.memory;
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
