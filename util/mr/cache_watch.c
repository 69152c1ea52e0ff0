/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Memory is registered with a userfaultfd for write protection, and no page is ever protected. So
 * no fault waits, but a call that unmaps or discards the memory waits until this file's thread has
 * read the event. That caller may hold any lock, malloc's too. So the thread takes no lock and
 * allocates nothing: it makes bare system calls, and writes to a ring that it never waits for.
 *
 * The descriptor is never closed. A child may hold a copy, and munmap() would then wait for ever.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <weft/descriptor.h>

#include "util/base/base.h"
#include "util/mr/cache.h"

#define RING 1024
#define EVERYTHING ((struct weft_span){ 0, UINTPTR_MAX })
#define EVENTS (UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP)
/* This feature is not used. It marks Linux 5.14, the first to count the changes under way. */
#define FEATURE_OF_5_14 (1 << 10)
/* UFFDIO_CONTINUE, which older headers lack. Its argument is laid out as uffdio_zeropage is. */
#define CONTINUE _IOWR(UFFDIO, 7, struct uffdio_zeropage)
#define USER_MODE_ONLY 1 /* Such a userfaultfd needs no privilege. */

/* A sanitizer's own munmap() may be what waits, with its locks held. */
#define BARE __attribute__((no_sanitize("address", "thread", "undefined")))

/* A child process finds the watcher zeroed, however the child was made, and starts anew. */
struct watcher {
	pthread_once_t once;
	int fd;
	_Atomic uint32_t process, forks;
	const char *_Atomic fault;
	atomic_bool running;
	_Atomic uint64_t sequence; /* Odd from before an event is read until it is in the ring. */
	_Atomic uint64_t count;
	struct {
		_Atomic uintptr_t start, end;
	} ring[RING];
};

static struct watcher *watcher;

static void count_fork(void)
{
	watcher->forks++;
}

static void map_watcher(void)
{
	struct watcher *room = mmap(NULL, sizeof(*room), PROT_READ | PROT_WRITE,
				    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (room == MAP_FAILED)
		return;
	if (madvise(room, sizeof(*room), MADV_WIPEONFORK)) {
		munmap(room, sizeof(*room));
		return;
	}
	watcher = room;
	pthread_atfork(NULL, count_fork, NULL);
}

static bool has_watcher(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, map_watcher);
	return watcher;
}

uint32_t weft_changes_process(void)
{
	static _Atomic uint32_t last; /* A child inherits the count, and goes on from it. */
	uint32_t none = 0;

	if (!has_watcher())
		return (uint32_t)getpid();
	if (!watcher->process)
		atomic_compare_exchange_strong(&watcher->process, &none, ++last);
	return watcher->process;
}

const char *weft_changes_fault(void)
{
	return has_watcher() ? watcher->fault : "no memory could be mapped with MADV_WIPEONFORK";
}

/* Return NULL, or why no userfaultfd can be opened. */
static const char *open_descriptor(int *fd)
{
	static const char too_old[] = "this kernel's userfaultfd lacks what came with Linux 5.14";
	struct uffdio_api api = { .api = UFFD_API, .features = EVENTS };

	if (access("/proc/self/maps", R_OK))
		return "/proc/self/maps cannot be read";
	*fd = weft_lasting_descriptor(
		(int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | USER_MODE_ONLY));
	if (*fd < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
		return "there is no descriptor or memory for a userfaultfd";
	if (*fd < 0)
		return errno == EINVAL ?
			       too_old :
			       "userfaultfd is refused, by the kernel or a seccomp filter";
	if (!ioctl(*fd, UFFDIO_API, &api) && api.features & FEATURE_OF_5_14 &&
	    api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP)
		return NULL;
	close(*fd);
	return too_old;
}

const char *weft_changes_probe(void)
{
	const char *fault = weft_changes_fault();
	int fd = -1;

	if (!fault && !(fault = open_descriptor(&fd)))
		close(fd);
	return fault;
}

static BARE void record(const struct uffd_msg *event)
{
	bool moved = event->event == UFFD_EVENT_REMAP;
	size_t slot = watcher->count % RING;

	watcher->ring[slot].start = moved ? event->arg.remap.from : event->arg.remove.start;
	watcher->ring[slot].end = moved ? event->arg.remap.from + event->arg.remap.len :
					  event->arg.remove.end;
	watcher->count++;
}

static BARE void *run(void *unused)
{
	struct pollfd ready = { .fd = watcher->fd, .events = POLLIN };
	struct uffd_msg event;

	watcher->running = true;
	while (!watcher->fault) {
		syscall(SYS_ppoll, &ready, 1, NULL, NULL, 0);
		watcher->sequence++;
		if (syscall(SYS_read, ready.fd, &event, sizeof(event)) == sizeof(event))
			record(&event);
		else if (errno != EAGAIN && errno != EINTR)
			watcher->fault = "its userfaultfd was closed by other code";
		watcher->sequence++;
	}
	return NULL;
}

static void start(void)
{
	pthread_t thread;

	watcher->fault = open_descriptor(&watcher->fd);
	if (watcher->fault)
		return;
	if (weft_thread_start(&thread, "weft-cache", 0, run, NULL)) {
		watcher->fault = "its thread could not be started";
		close(watcher->fd);
		return;
	}
	pthread_detach(thread);
	while (!watcher->running) /* Until it runs, the thread may allocate. */
		usleep(1);
}

/* A line is "START-END PERMISSIONS OFFSET DEVICE INODE NAME". Return whether it is anonymous. */
static bool read_mapping(char *line, struct weft_span *mapping)
{
	mapping->start = strtoul(line, &line, 16);
	mapping->end = strtoul(line + 1, &line, 16);
	return !strncmp(line + strlen(" rwx"), "p 00000000 00:00 0 ",
			strlen("p 00000000 00:00 0 "));
}

/*
 * Widen a span to its mappings, if they are all private and anonymous. Other memory can lose its
 * pages through a descriptor or in another process. And watching part of a mapping would split it,
 * after which its owner could not mremap() it.
 */
static bool widen(struct weft_span *span)
{
	FILE *maps = weft_with_descriptors(fopen("/proc/self/maps", "re"), NULL);
	uintptr_t covered = span->start;
	struct weft_span mapping;
	char *line = NULL;
	size_t room = 0;

	if (!maps)
		return false;
	while (covered < span->end && getline(&line, &room, maps) > 0) {
		bool anonymous = read_mapping(line, &mapping);

		if (mapping.end <= covered)
			continue;
		if (mapping.start > covered || !anonymous)
			break;
		span->start = weft_min(span->start, mapping.start);
		covered = mapping.end;
	}
	free(line);
	fclose(maps);
	if (covered < span->end)
		return false;
	span->end = covered;
	return true;
}

/*
 * UFFDIO_CONTINUE changes nothing in anonymous memory. It gets EINVAL for a range in one watched
 * mapping, and otherwise ENOENT. A range over several mappings is asked about in halves.
 */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than an address has bits. */
bool weft_changes_cover(struct weft_span span)
{
	uintptr_t page = (uintptr_t)getpagesize(), start = span.start & -page;
	uintptr_t len = ((span.end + page - 1) & -page) - start, middle = start + (len / 2 & -page);

	if (!ioctl(watcher->fd, CONTINUE, &(struct uffdio_zeropage){ .range = { start, len } }))
		return false;
	if (errno != ENOENT || len == page)
		return errno == EINVAL;
	return weft_changes_cover((struct weft_span){ start, middle }) &&
	       weft_changes_cover((struct weft_span){ middle, start + len });
}

bool weft_changes_watch(struct weft_span span, void (*visit)(struct weft_span span, void *arg),
			void *arg)
{
	if (weft_changes_fault() || !widen(&span))
		return false;
	pthread_once(&watcher->once, start);
	if (watcher->fault)
		return false;
	if (!weft_changes_cover(span))
		visit(span, arg);
	return !ioctl(watcher->fd, UFFDIO_REGISTER,
		      &(struct uffdio_register){ .range = { span.start, span.end - span.start },
						 .mode = UFFDIO_REGISTER_MODE_WP });
}

/*
 * An address can be mapped again before its unmapping is even queued. In that time the kernel
 * answers this request with EAGAIN. Otherwise it finds fault with the empty range.
 */
static bool is_settled(void)
{
	return ioctl(watcher->fd, UFFDIO_WRITEPROTECT, &(struct uffdio_writeprotect){ 0 }) &&
	       errno == EINVAL;
}

bool weft_changes_read(struct weft_changes *changes,
		       void (*visit)(struct weft_span span, void *arg), void *arg)
{
	uint64_t first = changes->seen, sequence, count;
	uint32_t forks;
	bool settled;

	if (!has_watcher())
		return true;
	settled = !watcher->running || is_settled();
	sequence = watcher->sequence;
	while (sequence % 2 &&
	       watcher->sequence == sequence) /* An event is read, but not recorded yet. */
		usleep(1);
	count = watcher->count;
	forks = watcher->forks;
	for (uint64_t i = first; i < count && count - first < RING; i++)
		visit((struct weft_span){ watcher->ring[i % RING].start,
					  watcher->ring[i % RING].end },
		      arg);
	if (watcher->count - first >= RING || forks != changes->forks || watcher->fault)
		visit(EVERYTHING, arg);
	*changes = (struct weft_changes){ count, forks };
	return settled;
}
