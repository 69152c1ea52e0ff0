/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A peer's segment is mapped only where it is used, so that a peer costs little address space and
 * few page tables. No descriptor is kept: a later part is reached by growing the mapping of the
 * head as far as that part, and unmapping what lies between.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <unistd.h>

#include <weft/descriptor.h>

#include "prov/shm/shm.h"

#define HEAD sizeof(struct shm_head)
#define START_END (2 * SHM_EXTENT) /* Most peers need no more than the first two extents. */
#define MAPPING "mapping a peer's memory, within ulimit -v and vm.max_map_count"

static bool is_segment_size(size_t size)
{
	return size % SHM_EXTENT == 0 && size >= SHM_EXTENTS_MIN * SHM_EXTENT &&
	       size <= SHM_EXTENTS_MAX * SHM_EXTENT;
}

/* Make a view of a writable mapping of @mapped bytes, which this owns. */
static int adopt(const struct weft_log *log, struct shm_view *view, uint8_t *memory, size_t mapped,
		 size_t size)
{
	int ret;

	if (mapped > START_END)
		munmap(memory + START_END, mapped - START_END);
	if (mprotect(memory + HEAD, START_END - HEAD, PROT_READ)) {
		ret = weft_log_errno(log, MAPPING);
		munmap(memory, START_END);
		return ret;
	}
	*view = (struct shm_view){ .head = (void *)memory,
				   .start = memory + HEAD,
				   .extents = (uint32_t)(size / SHM_EXTENT) };
	return 0;
}

/* The file is sealed against shrinking, so a peer cannot turn our accesses into SIGBUS. */
int shm_view_open_file(const struct weft_log *log, struct shm_view *view, int fd, uint64_t inode)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat status;
	void *memory;

	if ((seals < 0 && errno != EINVAL) || fstat(fd, &status))
		return weft_log_errno(log, "examining shared memory");
	if (inode && status.st_ino != inode)
		return -FI_ENOENT;
	if (seals < 0 || !(seals & F_SEAL_SHRINK) || !is_segment_size((size_t)status.st_size))
		return weft_refuse(log, EPROTO,
				   "a peer's shared memory is unsealed or the wrong size");
	memory = mmap(NULL, START_END, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED)
		return weft_log_errno(log, MAPPING);
	return adopt(log, view, memory, START_END, (size_t)status.st_size);
}

/* The process id may mean another process by now, or in this /proc, so look before opening. */
int shm_view_open_proc(const struct weft_log *log, struct shm_view *view, pid_t pid,
		       const struct shm_greeting *greeting)
{
	struct stat status;
	char path[48];
	int fd, ret;

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", pid, greeting->handle);
	if (!pid || stat(path, &status) || !S_ISREG(status.st_mode) ||
	    status.st_ino != greeting->inode)
		return -FI_ENOENT;
	fd = weft_with_descriptors(open(path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK), -1);
	if (fd < 0)
		return errno == EMFILE ? weft_log_errno(log, "opening a peer's memory") :
					 -FI_ENOENT;
	ret = shm_view_open_file(log, view, fd, greeting->inode);
	close(fd);
	return ret;
}

int shm_view_open_system_v(const struct weft_log *log, struct shm_view *view, int id, pid_t *pid)
{
	struct shmid_ds status;
	void *memory;

	if (shmctl(id, IPC_STAT, &status))
		return -FI_ECONNRESET;
	if (status.shm_perm.cuid != geteuid() || !is_segment_size(status.shm_segsz))
		return weft_refuse(log, EPROTO,
				   "a peer's shared memory is another user's or the wrong size");
	memory = shmat(id, NULL, 0);
	if ((intptr_t)memory == -1)
		return errno == EINVAL || errno == EIDRM ? -FI_ECONNRESET :
							   weft_log_errno(log, MAPPING);
	*pid = status.shm_cpid;
	return adopt(log, view, memory, status.shm_segsz, status.shm_segsz);
}

static int map_extents(const struct weft_log *log, struct shm_view *view, uint32_t first,
		       uint32_t count, bool writable, void **memory)
{
	size_t start = first * SHM_EXTENT, len = count * SHM_EXTENT;
	uint8_t *grown;
	int ret;

	munlock(view->head, HEAD); /* Under mlockall(), growing would fill all that lies between. */
	grown = mremap(view->head, HEAD, start + len, MREMAP_MAYMOVE);
	if (grown == MAP_FAILED)
		return weft_log_errno(log, MAPPING);
	view->head = (void *)grown;
	/* Only the splitting of a mapping can fail, and this does all of that. */
	if (mprotect(grown + HEAD, start - HEAD + (writable ? 0 : len), PROT_READ)) {
		ret = weft_log_errno(log, MAPPING);
		munmap(grown + HEAD, start + len - HEAD);
		return ret;
	}
	munmap(grown + HEAD, start - HEAD);
	*memory = grown + start;
	return 0;
}

static WEFT_COLD int map_further(const struct weft_log *log, struct shm_view *view, uint32_t extent)
{
	void *memory = NULL;
	int ret;

	if (extent >= view->further_count) {
		uint8_t **further = realloc(view->further, (extent + 1) * sizeof(*further));

		if (!further)
			return weft_refuse(log, FI_ENOMEM, "no memory to map more of a peer's");
		view->further = further;
		while (view->further_count <= extent)
			further[view->further_count++] = NULL;
	}
	ret = map_extents(log, view, extent, 1, false, &memory);
	view->further[extent] = memory;
	return ret;
}

int shm_view_find(const struct weft_log *log, struct shm_view *view, size_t offset, size_t len,
		  const void **memory)
{
	size_t extent = offset / SHM_EXTENT;
	int ret;

	if (offset < HEAD || extent >= view->extents || len > SHM_EXTENT - offset % SHM_EXTENT)
		return -EPROTO;
	if (offset < START_END) {
		*memory = view->start + (offset - HEAD);
		return 0;
	}
	if ((extent >= view->further_count || !view->further[extent]) &&
	    (ret = map_further(log, view, (uint32_t)extent)))
		return ret;
	*memory = view->further[extent] + offset % SHM_EXTENT;
	return 0;
}

int shm_view_map_ring(const struct weft_log *log, struct shm_view *view, uint32_t extent,
		      struct shm_ring **ring)
{
	void *memory = NULL;
	int ret = -EPROTO;

	if (extent >= START_END / SHM_EXTENT && extent <= view->extents - SHM_RING_EXTENTS)
		ret = map_extents(log, view, extent, SHM_RING_EXTENTS, true, &memory);
	*ring = memory;
	return ret;
}

void shm_view_unmap_ring(struct shm_ring *ring)
{
	munmap(ring, SHM_RING_EXTENTS * SHM_EXTENT);
}

void shm_view_close(struct shm_view *view)
{
	if (!view->head)
		return;
	if (view->start == (uint8_t *)view->head + HEAD) {
		munmap(view->head, START_END);
	} else {
		munmap(view->head, HEAD);
		munmap(view->start, START_END - HEAD);
	}
	for (uint32_t i = 0; i < view->further_count; i++)
		if (view->further[i])
			munmap(view->further[i], SHM_EXTENT);
	free(view->further);
	*view = (struct shm_view){ 0 };
}
