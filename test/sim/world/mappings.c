/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Shared memory, and copies between processes. Files and mappings are real, so an access that a
 * mapping does not allow faults. Each mapping is listed with its process, which must unmap it.
 */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <unistd.h>

#include <weft/iov.h>

#include "test/sim/world/world.h"

/* An anonymous file. One also stands for each System V segment. */
struct file {
	struct object object;
	struct weft_list node;
	int real_fd, id;
	size_t size;
	const struct process *creator;
};

struct mapping {
	struct resource resource;
	struct weft_list node;
	char *start, *end;
	struct file *file; /* Or NULL. */
};

static struct weft_list files = { &files, &files };
static int last_id;

int __real_close(int fd);
int __real_memfd_create(const char *name, unsigned int flags);
int __real_munmap(void *start, size_t len);

static void release(struct object *object)
{
	struct file *file = weft_container_of(object, struct file, object);

	__real_close(file->real_fd);
	weft_list_unlink(&file->node);
	sim_free(file);
}

static struct file *file_new(void)
{
	struct file *file = sim_alloc(sizeof(*file));

	file->object = (struct object){ .uses = 1, .release = release };
	file->real_fd = __real_memfd_create("sim", MFD_ALLOW_SEALING);
	require(file->real_fd >= 0, "the simulator cannot make a file");
	file->id = ++last_id;
	file->creator = current;
	weft_list_append(&files, &file->node);
	return file;
}

static struct file *file_at(int fd)
{
	struct object *object = descriptor_object(fd, release);

	return object ? weft_container_of(object, struct file, object) : NULL;
}

static struct file *file_by_id(int id)
{
	weft_list_for_each(node, &files)
		if (weft_container_of(node, struct file, node)->id == id)
			return weft_container_of(node, struct file, node);
	return NULL;
}

WRAP(int, memfd_create, const char *name, unsigned int flags)
{
	struct file *file = file_new();
	int fd = descriptor_open_on(&file->object);

	object_put(&file->object);
	return fd;
}

WRAP(int, ftruncate, int fd, off_t size)
{
	file_at(fd)->size = (size_t)size;
	return __real_ftruncate(file_at(fd)->real_fd, size);
}

WRAP(int, fcntl, int fd, int command, long argument)
{
	return __real_fcntl(current ? file_at(fd)->real_fd : fd, command, argument);
}

static int describe(const struct file *file, struct stat *status)
{
	if (!file)
		return refuse_call(ENOENT);
	*status = (struct stat){ .st_mode = S_IFREG,
				 .st_ino = (ino_t)file->id,
				 .st_size = (off_t)file->size };
	return 0;
}

WRAP(int, fstat, int fd, struct stat *status)
{
	return describe(file_at(fd), status);
}

/* The only paths are those of other processes' descriptors. */
static struct file *file_in_proc(const char *path)
{
	const char *last = strrchr(path, '/');
	struct file *file;

	if (machine.hides_proc || strncmp(path, "/proc/", 6) != 0)
		return NULL;
	process_may_be_preempted();
	file = file_at((int)strtol(last + 1, NULL, 10));
	return file && file->creator == process_by_pid((pid_t)strtol(path + 6, NULL, 10)) ? file :
											    NULL;
}

WRAP(int, stat, const char *path, struct stat *status)
{
	return describe(file_in_proc(path), status);
}

/* Outside any process, this and fcntl() serve the runtime that counts coverage. */
WRAP(int, open, const char *path, int flags, mode_t mode)
{
	struct file *file;

	if (!current)
		return __real_open(path, flags, mode);
	file = file_in_proc(path);
	return file ? descriptor_open_on(&file->object) : refuse_call(ENOENT);
}

WRAP(int, getrlimit, int resource, struct rlimit *limit)
{
	rlim_t most = resource == RLIMIT_FSIZE ? machine.file_size_max : RLIM_INFINITY;

	*limit = (struct rlimit){ most, most };
	return 0;
}

static void forget(struct mapping *mapping)
{
	weft_list_unlink(&mapping->resource.node);
	weft_list_unlink(&mapping->node);
	object_put(mapping->file ? &mapping->file->object : NULL);
	sim_free(mapping);
}

static void reclaim(struct resource *resource)
{
	struct mapping *mapping = weft_container_of(resource, struct mapping, resource);

	__real_munmap(mapping->start, (size_t)(mapping->end - mapping->start));
	forget(mapping);
}

static size_t whole_pages(size_t len)
{
	return len + -len % (size_t)getpagesize();
}

static void *note(char *start, size_t len, struct file *file)
{
	struct mapping *mapping;

	require(start != MAP_FAILED, "the simulator cannot map memory");
	if (!len)
		return start;
	mapping = sim_alloc(sizeof(*mapping));
	*mapping =
		(struct mapping){ .start = start, .end = start + whole_pages(len), .file = file };
	if (file)
		file->object.uses++;
	process_hold(&mapping->resource, "a mapping", reclaim);
	weft_list_append(&current->mappings, &mapping->node);
	return start;
}

static struct mapping *mapping_at(struct process *process, const char *start, size_t len)
{
	weft_list_for_each(node, &process->mappings) {
		struct mapping *mapping = weft_container_of(node, struct mapping, node);

		if (start >= mapping->start && start + len <= mapping->end)
			return mapping;
	}
	return NULL;
}

static struct mapping *own_mapping(const char *start, size_t len)
{
	struct mapping *mapping = mapping_at(current, start, len);

	require(mapping, "host %zu unmaps what it has not mapped", current->host);
	return mapping;
}

WRAP(void *, mmap, void *place, size_t len, int rights, int flags, int fd, off_t offset)
{
	struct file *file = file_at(fd);

	if (!current)
		return __real_mmap(place, len, rights, flags, fd, offset);
	if (!may_allocate())
		return MAP_FAILED;
	return note(__real_mmap(place, len, rights, flags, file ? file->real_fd : -1, offset), len,
		    file);
}

static void cut_out(struct mapping *mapping, char *start, size_t len)
{
	char *end = start + whole_pages(len);

	note(mapping->start, (size_t)(start - mapping->start), mapping->file);
	note(end, (size_t)(mapping->end - end), mapping->file);
	forget(mapping);
}

WRAP(int, munmap, void *start, size_t len)
{
	cut_out(own_mapping(start, len), start, len);
	return __real_munmap(start, len);
}

WRAP(void *, mremap, void *start, size_t len, size_t new_len, int flags)
{
	struct mapping *mapping = own_mapping(start, len);
	void *moved;

	if (!may_allocate())
		return MAP_FAILED;
	moved = note(__real_mremap(start, len, new_len, flags), new_len, mapping->file);
	cut_out(mapping, start, len);
	return moved;
}

WRAP(int, shmget, key_t key, size_t size, int flags)
{
	struct file *file = may_allocate() ? file_new() : NULL;

	if (!file)
		return -1;
	file->size = size;
	return __real_ftruncate(file->real_fd, (off_t)size) ? -1 : file->id;
}

WRAP(void *, shmat, int id, const void *place, int flags)
{
	struct file *file;

	process_may_be_preempted();
	file = file_by_id(id);
	errno = EINVAL;
	if (!file || !may_allocate())
		return MAP_FAILED;
	return note(__real_mmap(NULL, file->size, PROT_READ | PROT_WRITE, MAP_SHARED, file->real_fd,
				0),
		    file->size, file);
}

WRAP(int, shmdt, void *start)
{
	return __wrap_munmap(start, own_mapping(start, 1)->file->size);
}

WRAP(int, shmctl, int id, int command, struct shmid_ds *status)
{
	struct file *file = file_by_id(id);

	if (!file)
		return refuse_call(EINVAL);
	if (command == IPC_RMID)
		object_put(&file->object);
	else
		*status = (struct shmid_ds){ .shm_perm.cuid = geteuid(),
					     .shm_segsz = file->size,
					     .shm_cpid = pid_of(file->creator) };
	return 0;
}

/* A cancelled send's buffer may be read after it is freed. The reader then discards the bytes. */
static __attribute__((no_sanitize_address)) void copy_unchecked(char *to, const volatile char *from,
								size_t len)
{
#ifdef __SANITIZE_ADDRESS__
	while (len--)
		*to++ = *from++;
#else
	memcpy(to, (const char *)from, len);
#endif
}

/* The first remote range must be in a mapping of that process, as a token is. */
static ssize_t copy_across(pid_t pid, const struct iovec *local, size_t count,
			   const struct iovec *remote, size_t remote_count, bool writes)
{
	size_t total = weft_iov_len(local, count), done = 0;
	struct iovec parts[1 + WEFT_IOV_MAX];
	struct process *peer;

	process_may_be_preempted();
	peer = process_by_pid(pid);
	if (!peer || machine.refuses_copies)
		return refuse_call(peer ? EPERM : ESRCH);
	if (!mapping_at(peer, remote->iov_base, remote->iov_len))
		return refuse_call(EFAULT);
	for (const struct iovec *range = remote; range < remote + remote_count; range++) {
		size_t len = weft_min(range->iov_len, total - done);
		size_t part_count = weft_iov_slice(parts, local, count, done, len);
		char *place = range->iov_base;

		if (writes && len && range != remote)
			machine.on_write(peer, (struct iovec){ place, len });
		for (struct iovec *part = parts; part < parts + part_count;
		     place += part++->iov_len)
			if (writes)
				memcpy(place, part->iov_base, part->iov_len);
			else
				copy_unchecked(part->iov_base, place, part->iov_len);
		done += len;
	}
	clock_advance(clock_now + draw(machine.copy_time_max));
	process_may_be_preempted();
	return (ssize_t)done;
}

WRAP(ssize_t, process_vm_readv, pid_t pid, const struct iovec *local, size_t count,
     const struct iovec *remote, size_t remote_count, unsigned long flags)
{
	if (pid == getpid() && remote_count == 1) { /* The engine reads its own process so. */
		copy_unchecked(local->iov_base, remote->iov_base, local->iov_len);
		return (ssize_t)local->iov_len;
	}
	return copy_across(pid, local, count, remote, remote_count, false);
}

WRAP(ssize_t, process_vm_writev, pid_t pid, const struct iovec *local, size_t count,
     const struct iovec *remote, size_t remote_count, unsigned long flags)
{
	return copy_across(pid, local, count, remote, remote_count, true);
}
