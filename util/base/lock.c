/* SPDX-License-Identifier: BSD-2-Clause */
#include <errno.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "util/base/lock.h"

/* A revocation costs about as much as taking the mutex this often. */
#define CALLS_AFTER_REVOKING 1000
#define SPINS 2000
#define NAP (20 * WEFT_USEC)
#define STORE_DRAIN_TIME (20 * WEFT_MSEC) /* Longer than the slowest timer tick. */

void weft_biased_init(struct weft_biased_lock *lock)
{
	*lock = (struct weft_biased_lock){ .mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP };
}

/* The last owner needs no revoking: it is in no serialised call, since the caller is in one. */
void weft_biased_claim(struct weft_biased_lock *lock)
{
	unsigned int delay = atomic_load_explicit(&lock->delay, memory_order_relaxed);

	if (delay) {
		atomic_store_explicit(&lock->delay, delay - 1, memory_order_relaxed);
		return;
	}
	pthread_mutex_lock(&lock->mutex);
	if (!lock->lacks_membarrier)
		lock->owner = weft_thread_self();
	pthread_mutex_unlock(&lock->mutex);
}

static void sleep_for(uint64_t time)
{
	struct timespec left = { .tv_nsec = (long)time };

	while (nanosleep(&left, &left) && errno == EINTR)
		;
}

/*
 * After the barrier, either the owner's mark is visible here, or the owner will see that it is
 * revoked. Where the kernel refuses the barrier, a sleep takes its place, once: the lock is then an
 * ordinary mutex for good.
 */
static WEFT_COLD void revoke_owner(struct weft_biased_lock *lock)
{
	/* A process's first registration takes milliseconds, in which the owner may go on. */
	syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0);
	lock->delay = CALLS_AFTER_REVOKING;
	lock->owner = 0;
	if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0)) {
		lock->lacks_membarrier = true;
		sleep_for(STORE_DRAIN_TIME);
	}
	for (int spins = 0; lock->inside; spins += spins < SPINS)
		if (spins == SPINS)
			sleep_for(NAP);
}

static void revoke_other_owner(struct weft_biased_lock *biased)
{
	if (biased && biased->owner && biased->owner != weft_thread_self())
		revoke_owner(biased);
}

void weft_lock_mutex(struct weft_lock *lock)
{
	pthread_mutex_lock(lock->biased ? &lock->biased->mutex : &lock->mutex);
	revoke_other_owner(lock->biased);
}

bool weft_trylock(struct weft_lock *lock)
{
	if (pthread_mutex_trylock(lock->biased ? &lock->biased->mutex : &lock->mutex))
		return false;
	revoke_other_owner(lock->biased);
	return true;
}

void weft_unlock_mutex(struct weft_lock *lock)
{
	pthread_mutex_unlock(lock->biased ? &lock->biased->mutex : &lock->mutex);
}
