/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * util/base: containers, locks, timers, the event loop, logging and settings. Nothing in this
 * folder knows an OFI object. This header has what concerns the whole process.
 */
#ifndef WEFT_UTIL_BASE_BASE_H
#define WEFT_UTIL_BASE_BASE_H

#include <pthread.h>

#include <weft/log.h>

/* The locks that belong to no object, in locking order. fork() waits until all are free. */
enum weft_process_lock {
	WEFT_LOCK_ENGINES,
	WEFT_LOCK_ODD_ELEMENTS,
	WEFT_LOCK_MAILBOXES,
	WEFT_LOCK_SEGMENTS,
	WEFT_LOCK_SOCKETS,
	WEFT_LOCK_LOADED_OBJECTS,
	WEFT_PROCESS_LOCKS
};

/* Register the handlers by which fork() does so, if they are not yet. */
void weft_watch_for_fork(void);
void weft_process_lock(enum weft_process_lock lock);
bool weft_process_trylock(enum weft_process_lock lock, uint64_t patience);
void weft_process_unlock(enum weft_process_lock lock);

/* accept4(). As with weft_socket(), the socket does not block, and no child process keeps it. */
int weft_accept(int listener);

/* Have the process keep a descriptor in reserve, until each holder lets go. Return 0 or -errno. */
int weft_reserve_hold(void);
void weft_reserve_release(void);
/* Get the reserve back, if another thread took its number while it was free. */
void weft_reserve_refill(void);
/* Accept a connection in the reserve's place, write @refusal and close it. Return 0 or -errno. */
int weft_reserve_refuse(int listener, const void *refusal, size_t len);

/* Start a thread with all signals blocked. A @stack of 0 is the default size. Return 0 or errno. */
int weft_thread_start(pthread_t *thread, const char *name, size_t stack, void *(*run)(void *arg),
		      void *arg);

/* How many more bytes this process can have now, from its host, its cgroups and its own limits. */
size_t weft_memory_available(void);

/* A segment is memory that one user's processes in an IPC namespace find by an id. It is no file.
 */
struct weft_segment_attr {
	uint64_t id[2];				/* The first bytes of the segment. */
	size_t size;				/* Of a new segment. With 0, none is created. */
	void (*init)(void *segment, void *arg); /* Fill in a new, zeroed segment. May be NULL. */
	void *arg;
};

/**
 * weft_segment_open() - Attach the segment that has an id, or make it. shmdt() closes it.
 *
 * Return: 0; -FI_ENOENT if there is none and none may be made; or another error. None is logged.
 */
int weft_segment_open(const struct weft_segment_attr *attr, void **segment);

/* Make a mutex in a segment. Locking it gives EOWNERDEAD if its holder has died. */
void weft_segment_init_mutex(pthread_mutex_t *mutex);

#endif
