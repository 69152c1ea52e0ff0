/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Every object has a lock. Where threads may make data calls at once, each lock is a mutex of its
 * own. Under FI_THREAD_DOMAIN, all the locks of a domain stand for one biased lock.
 */
#ifndef WEFT_UTIL_LOCK_H
#define WEFT_UTIL_LOCK_H

#include <pthread.h>
#include <stdatomic.h>

#include <weft/base.h>

/*
 * A recursive lock that one thread, its owner, takes with plain stores. Only calls that the
 * application serialises (transfers, and reads of queues and counters) take it that way, and the
 * thread that makes them becomes the owner. Any call from any thread may take it by its mutex,
 * which first revokes another thread's ownership with membarrier(2).
 */
struct weft_biased_lock {
	_Atomic uintptr_t owner;  /* A thread, or 0. Written under the mutex. */
	_Atomic uintptr_t inside; /* The thread that holds the lock as its owner, or tries to. */
	atomic_uint delay;	  /* Data calls to go until there may be an owner again. */
	bool lacks_membarrier;
	pthread_mutex_t mutex;
};

/* Zeros are a free mutex. */
struct weft_lock {
	struct weft_biased_lock *biased; /* If set, this takes the place of the mutex. */
	pthread_mutex_t mutex;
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

void weft_biased_init(struct weft_biased_lock *lock);
/* Make the caller the owner for its later calls, unless an owner was revoked a short while ago. */
void weft_biased_claim(struct weft_biased_lock *lock);

static WEFT_INLINE void weft_biased_leave(struct weft_biased_lock *lock)
{
	atomic_store_explicit(&lock->inside, 0, memory_order_release);
}

/* Take the lock if the caller owns it. Only for the outermost level of a serialised call. */
static WEFT_INLINE bool weft_biased_try(struct weft_biased_lock *lock)
{
	uintptr_t self = weft_thread_self();

	atomic_store_explicit(&lock->inside, self, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst); /* A revoker's membarrier completes it. */
	if (weft_likely(atomic_load_explicit(&lock->owner, memory_order_acquire) == self))
		return true;
	weft_biased_leave(lock);
	return false;
}

/*
 * Bracket a serialised call, so that the weft_lock() calls within it cost nothing. If this returns
 * false, as it does for NULL, those calls take their mutexes, and there is nothing to leave.
 */
static WEFT_INLINE bool weft_biased_enter(struct weft_biased_lock *lock)
{
	if (weft_unlikely(!lock))
		return false;
	if (weft_likely(weft_biased_try(lock)))
		return true;
	weft_biased_claim(lock);
	return false;
}

/* With a NULL @biased, the lock uses its own mutex. */
static inline void weft_lock_init(struct weft_lock *lock, struct weft_biased_lock *biased)
{
	*lock = (struct weft_lock){ .biased = biased, .mutex = PTHREAD_MUTEX_INITIALIZER };
}

void weft_lock_mutex(struct weft_lock *lock);
void weft_unlock_mutex(struct weft_lock *lock);
/* As weft_lock(), unless another thread has the mutex. Not within a serialised call. */
bool weft_trylock(struct weft_lock *lock);

static WEFT_INLINE bool weft_lock_is_entered(const struct weft_lock *lock)
{
	return lock->biased && atomic_load_explicit(&lock->biased->inside, memory_order_relaxed) ==
				       weft_thread_self();
}

static WEFT_INLINE void weft_lock(struct weft_lock *lock)
{
	if (weft_unlikely(!weft_lock_is_entered(lock)))
		weft_lock_mutex(lock);
}

static WEFT_INLINE void weft_unlock(struct weft_lock *lock)
{
	if (weft_unlikely(!weft_lock_is_entered(lock)))
		weft_unlock_mutex(lock);
}

#endif
