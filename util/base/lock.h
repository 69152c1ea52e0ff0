/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A biased lock: a mutex that costs its usual owner nothing. A thread that has taken the mutex many
 * times in a row becomes the owner, and from then on takes the lock with plain stores. Any other
 * thread takes the mutex, and revokes the ownership with membarrier(2). Where threads contend, or
 * the kernel refuses that call, it is an ordinary mutex. It is not recursive.
 */
#ifndef WEFT_UTIL_LOCK_H
#define WEFT_UTIL_LOCK_H

#include <pthread.h>
#include <stdatomic.h>

#include <weft/base.h>

/* So many different threads can become a lock's owner. A thread's id is a multiple of this. */
#define WEFT_LOCK_OWNERS 8

/* Zeros are a free lock. */
struct weft_lock {
	/* The owner's id plus the index of its mark, or 0. Written under the mutex. */
	_Atomic uintptr_t owner;
	/*
	 * An owner sets its mark while it is inside. A thread may set its mark long after it was
	 * revoked, so a mark is never given to another thread.
	 */
	atomic_bool marks[WEFT_LOCK_OWNERS];
	atomic_bool *held;   /* The mark of weft_lock()'s caller, or NULL if that has the mutex. */
	atomic_uint waiters; /* Threads that sleep in weft_lock(). */
	atomic_bool was_tried; /* weft_trylock() took the mutex last. */
	/* The rest is under the mutex. */
	uintptr_t last;		  /* The thread that took the mutex last. */
	uint32_t streak, backoff; /* How often it did in a row; the shift of how often it must. */
	pthread_mutex_t mutex;
	uintptr_t threads[WEFT_LOCK_OWNERS]; /* Whose the marks are. */
};

static WEFT_INLINE uintptr_t weft_thread_self(void)
{
#ifdef __x86_64__ /* Older compilers have no built-in for the thread pointer here. */
	uintptr_t self;

	__asm__("mov %%fs:0, %0" : "=r"(self));
	return self;
#elif defined(__aarch64__)
	return (uintptr_t)__builtin_thread_pointer();
#else
	return (uintptr_t)pthread_self();
#endif
}

static WEFT_INLINE void weft_lock_leave(atomic_bool *mark)
{
	atomic_store_explicit(mark, false, memory_order_release);
}

/* Take the lock if the caller is its owner, and give the @mark for weft_lock_leave(). */
static WEFT_INLINE bool weft_lock_enter(struct weft_lock *lock, atomic_bool **mark)
{
	uintptr_t owner = atomic_load_explicit(&lock->owner, memory_order_relaxed);
	uintptr_t index = owner ^ weft_thread_self();

	if (weft_unlikely(index >= WEFT_LOCK_OWNERS))
		return false;
	*mark = &lock->marks[index];
	atomic_store_explicit(*mark, true, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst); /* A revoker's membarrier completes it. */
	if (weft_likely(atomic_load_explicit(&lock->owner, memory_order_acquire) == owner))
		return true;
	weft_lock_leave(*mark);
	return false;
}

void weft_lock_mutex(struct weft_lock *lock);

static inline void weft_lock(struct weft_lock *lock)
{
	atomic_bool *mark;

	if (weft_likely(weft_lock_enter(lock, &mark)))
		lock->held = mark;
	else
		weft_lock_mutex(lock);
}

/*
 * As weft_lock(), but give up after about @patience nanoseconds. It does not count towards owning,
 * and does not succeed twice in a row while a thread waits in weft_lock().
 */
bool weft_trylock(struct weft_lock *lock, uint64_t patience);

static inline void weft_unlock(struct weft_lock *lock)
{
	if (weft_likely(lock->held))
		weft_lock_leave(lock->held);
	else
		pthread_mutex_unlock(&lock->mutex);
}

/* Take a plain mutex, or return false after @patience nanoseconds. */
bool weft_mutex_lock_within(pthread_mutex_t *mutex, uint64_t patience);

/* Register for membarrier(2). That takes milliseconds once the process has a second thread. */
void weft_lock_prepare_for_threads(void);

#endif
