/* SPDX-License-Identifier: BSD-2-Clause */
#include <errno.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "util/base/lock.h"

/* A revocation costs about as much as taking the mutex this often. */
#define STREAK_MIN 256U
/* Each revocation that a thread waited for makes the streak four times as long, up to a million. */
#define BACKOFF_STEP 2
#define BACKOFF_MAX 12
#define SPINS 2000
#define NAP (20 * WEFT_USEC)
#define STORE_DRAIN_TIME (20 * WEFT_MSEC) /* Longer than the slowest timer tick. */

static atomic_bool lacks_membarrier;

void weft_lock_prepare_for_threads(void)
{
	if (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0))
		lacks_membarrier = true;
}

static void sleep_for(uint64_t time)
{
	struct timespec left = { .tv_nsec = (long)time };

	while (nanosleep(&left, &left) && errno == EINTR)
		;
}

/*
 * After the barrier, either the owner's mark is visible here, or the owner will see that it is
 * revoked. Where the kernel refuses the barrier, a sleep takes its place, and no lock gets a new
 * owner.
 */
static void revoke_owner(struct weft_lock *lock)
{
	weft_lock_prepare_for_threads(); /* This comes first, so the owner may go on meanwhile. */
	lock->owner = 0;
	lock->streak = 0;
	if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0)) {
		lacks_membarrier = true;
		sleep_for(STORE_DRAIN_TIME);
	}
}

static bool is_another_thread(uintptr_t owner)
{
	return owner && (owner ^ weft_thread_self()) >= WEFT_LOCK_OWNERS;
}

static WEFT_COLD void evict_owner(struct weft_lock *lock)
{
	atomic_bool *mark = &lock->marks[lock->owner % WEFT_LOCK_OWNERS];

	revoke_owner(lock);
	lock->backoff += lock->backoff < BACKOFF_MAX ? BACKOFF_STEP : 0;
	for (int spins = 0; *mark; spins += spins < SPINS)
		if (spins == SPINS)
			sleep_for(NAP);
}

static WEFT_COLD void become_owner(struct weft_lock *lock, uintptr_t self)
{
	lock->streak = 0;
	for (size_t i = 0; i < WEFT_LOCK_OWNERS && !lacks_membarrier; i++) {
		if (lock->threads[i] && lock->threads[i] != self)
			continue;
		lock->threads[i] = self;
		lock->owner = self + i;
		return;
	}
}

void weft_lock_mutex(struct weft_lock *lock)
{
	uintptr_t self = weft_thread_self();

	pthread_mutex_lock(&lock->mutex);
	if (is_another_thread(lock->owner))
		evict_owner(lock);
	lock->held = NULL;
	lock->streak = lock->last == self ? lock->streak + 1 : 0;
	lock->last = self;
	if (lock->streak >= STREAK_MIN << lock->backoff)
		become_owner(lock, self);
}

/* An owner that is inside keeps the lock, and the ownership too. */
static bool try_to_evict_owner(struct weft_lock *lock)
{
	uintptr_t owner = lock->owner;
	atomic_bool *mark = &lock->marks[owner % WEFT_LOCK_OWNERS];

	if (*mark)
		return false;
	if (is_another_thread(owner))
		revoke_owner(lock);
	if (!*mark)
		return true;
	lock->owner = owner;
	return false;
}

bool weft_trylock(struct weft_lock *lock)
{
	if (pthread_mutex_trylock(&lock->mutex))
		return false;
	if (lock->owner && !try_to_evict_owner(lock)) {
		pthread_mutex_unlock(&lock->mutex);
		return false;
	}
	lock->held = NULL;
	return true;
}
