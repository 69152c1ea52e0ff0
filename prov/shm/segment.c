/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint's own segment. It is an anonymous file, or System V memory that is marked for
 * removal, so nothing is left behind and no file system's size applies. Pages take memory only
 * once they are used.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <unistd.h>

#include <weft/descriptor.h>
#include <weft/segment.h>

#include "prov/shm/shm.h"

static int open_file(const struct weft_log *log, struct shm_segment *segment)
{
	struct rlimit limit;
	struct stat status;
	int fd, ret;

	/* Growing a file past this limit would raise SIGXFSZ. */
	if (!getrlimit(RLIMIT_FSIZE, &limit))
		segment->extents = (uint32_t)weft_min(limit.rlim_cur / SHM_EXTENT, SHM_EXTENTS_MAX);
	if (segment->extents < SHM_EXTENTS_MIN)
		return weft_refuse(log, EFBIG, "shared memory needs ulimit -f to allow %zu bytes",
				   SHM_EXTENTS_MIN * SHM_EXTENT);
	fd = weft_lasting_descriptor(memfd_create("weft", MFD_CLOEXEC | MFD_ALLOW_SEALING));
	if (fd < 0)
		return weft_log_errno(log, "memfd_create");
	segment->handle = fd;
	if (ftruncate(fd, (off_t)(segment->extents * SHM_EXTENT)) || fstat(fd, &status) ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
		ret = weft_log_errno(log, "sizing shared memory");
	else if (!(ret = shm_map_extents(log, segment, 0, 2)))
		segment->inode = status.st_ino;
	if (ret)
		close(fd);
	segment->head = (void *)segment->mapped[0];
	return ret;
}

static int open_system_v(const struct weft_log *log, struct shm_segment *segment)
{
	void *memory;
	int id = weft_segment_create(segment->extents * SHM_EXTENT, &memory);

	if (id < 0)
		return weft_refuse(log, -id, "no System V memory, within the limits of ipcs -l: %s",
				   weft_strerror(id));
	segment->head = memory;
	segment->handle = id;
	/* A huge page, or a dump of the process, would fill the holes. */
	madvise(memory, segment->extents * SHM_EXTENT, MADV_NOHUGEPAGE);
	madvise(memory, segment->extents * SHM_EXTENT, MADV_DONTDUMP);
	return shm_map_extents(log, segment, 0, 2);
}

int shm_segment_open(struct shm *shm, struct shm_segment *segment)
{
	const struct weft_log *log = &shm->link.log;
	int ret;

	if (segment->head)
		return 0;
	segment->is_system_v = segment == &shm->segments[SHM_BY_MAILBOX];
	segment->extents = SHM_EXTENTS_MAX;
	ret = segment->is_system_v ? open_system_v(log, segment) : open_file(log, segment);
	if (ret)
		return ret;
	if (shm_pool_open(shm, segment)) {
		shm_segment_close(segment);
		return weft_refuse(log, FI_ENOMEM, "no memory to keep track of shared memory");
	}
	shm_store(&segment->head->doorbell.place, shm->place);
	shm_store(&segment->head->doorbell.may_sleep, !!shm->polls_left);
	shm->has_deferred = true;
	return 0;
}

void shm_segment_close(struct shm_segment *segment)
{
	if (!segment->head)
		return;
	shm_pool_close(segment);
	if (segment->is_system_v) {
		shmdt(segment->head);
	} else {
		for (size_t i = 0; i < segment->extents; i++)
			if (segment->mapped[i])
				munmap(segment->mapped[i], SHM_EXTENT);
		close(segment->handle);
	}
	*segment = (struct shm_segment){ 0 };
}
