/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Shared memory is an anonymous file, so nothing is left behind and no file system's size applies.
 * It is sealed against shrinking, so a peer cannot turn our accesses into SIGBUS.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "prov/shm/shm.h"

int shm_memory_map(const struct weft_log *log, int fd, size_t size, void **memory)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat status;
	void *mapped;

	if ((seals < 0 && errno != EINVAL) || fstat(fd, &status))
		return weft_log_errno(log, "examining shared memory");
	if (seals < 0 || !(seals & F_SEAL_SHRINK) || (size_t)status.st_size != size)
		return weft_refuse(log, EPROTO,
				   "a peer's shared memory is unsealed or the wrong size");
	mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (mapped == MAP_FAILED)
		return weft_log_errno(log, "mmap");
	*memory = mapped;
	return 0;
}

int shm_memory_create(const struct weft_log *log, size_t size, void **memory)
{
	struct rlimit limit;
	int fd, ret;

	/* Growing a file past this limit would raise SIGXFSZ. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < size)
		return weft_refuse(log, EFBIG, "shared memory needs ulimit -f to allow %zu bytes",
				   size);
	fd = memfd_create("weft", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd < 0)
		return weft_log_errno(log, "memfd_create");
	if (ftruncate(fd, (off_t)size) ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
		ret = weft_log_errno(log, "sizing shared memory");
	else
		ret = shm_memory_map(log, fd, size, memory);
	if (!ret)
		return fd;
	close(fd);
	return ret;
}
