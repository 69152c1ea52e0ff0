/* SPDX-License-Identifier: BSD-2-Clause */
#include <errno.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "util/base/lock.h"
#include "util/base/loop.h"

/* A revocation costs about as much as taking the mutex this often. */
#define STREAK_MIN 256U
/* Each revocation that a thread waited for makes the streak four times as long, up to a million. */
#define BACKOFF_STEP 2
#define BACKOFF_MAX 12
#define SPINS 2000
#define NAP_MIN (10 * WEFT_USEC)
#define NAP_MAX (160 * WEFT_USEC)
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

/* Return false if the owner is still inside at @deadline. It then keeps the ownership too. */
static WEFT_COLD bool evict_owner(struct weft_lock *lock, uint64_t deadline)
{
	uintptr_t owner = lock->owner;
	atomic_bool *mark = &lock->marks[owner % WEFT_LOCK_OWNERS];

	revoke_owner(lock);
	for (int spins = 0; *mark && spins < SPINS; spins++)
		;
	for (uint64_t nap = NAP_MIN; *mark; nap = weft_min(2 * nap, NAP_MAX)) {
		if (weft_now() >= deadline) {
			lock->owner = owner;
			return false;
		}
		sleep_for(nap);
	}
	return true;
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

	if (pthread_mutex_trylock(&lock->mutex)) {
		lock->waiters++;
		pthread_mutex_lock(&lock->mutex);
		lock->waiters--;
	}
	atomic_store_explicit(&lock->was_tried, false, memory_order_relaxed);
	if (is_another_thread(lock->owner)) {
		evict_owner(lock, WEFT_NEVER);
		lock->backoff += lock->backoff < BACKOFF_MAX ? BACKOFF_STEP : 0;
	}
	lock->held = NULL;
	lock->streak = lock->last == self ? lock->streak + 1 : 0;
	lock->last = self;
	if (lock->streak >= STREAK_MIN << lock->backoff)
		become_owner(lock, self);
}

/* The caller may itself be inside, in a signal handler. */
bool weft_trylock(struct weft_lock *lock, uint64_t patience)
{
	uint64_t deadline = weft_now() + patience;
	bool is_free;

	/* A mutex is not fair: a thread that takes it again at once beats one that has to wake. */
	while (lock->was_tried && lock->waiters) {
		if (weft_now() >= deadline)
			return false;
		sleep_for(NAP_MIN);
	}
	if (pthread_mutex_trylock(&lock->mutex) &&
	    (!patience || !weft_mutex_lock_within(&lock->mutex, patience)))
		return false;
	lock->was_tried = true;
	is_free = is_another_thread(lock->owner) ?
			  evict_owner(lock, deadline) :
			  !lock->owner || !lock->marks[lock->owner % WEFT_LOCK_OWNERS];
	if (is_free)
		lock->held = NULL;
	else
		pthread_mutex_unlock(&lock->mutex);
	return is_free;
}

/* ThreadSanitizer does not know the call that takes the monotonic clock. */
bool weft_mutex_lock_within(pthread_mutex_t *mutex, uint64_t patience)
{
	struct timespec end;

	clock_gettime(CLOCK_REALTIME, &end);
	end = weft_timespec((uint64_t)end.tv_sec * WEFT_SEC + (uint64_t)end.tv_nsec + patience);
	return !pthread_mutex_timedlock(mutex, &end);
}
