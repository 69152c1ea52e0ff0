/* SPDX-License-Identifier: BSD-2-Clause */
/* A mutex that costs one predicted branch where the application serialises its calls. */
#ifndef WEFT_UTIL_LOCK_H
#define WEFT_UTIL_LOCK_H

#include <pthread.h>

#include <weft/base.h>

struct weft_lock {
	bool needed;
	pthread_mutex_t mutex;
};

static inline void weft_lock_init(struct weft_lock *lock, bool needed)
{
	*lock = (struct weft_lock){ .needed = needed, .mutex = PTHREAD_MUTEX_INITIALIZER };
}

static inline void weft_lock(struct weft_lock *lock)
{
	if (weft_unlikely(lock->needed))
		pthread_mutex_lock(&lock->mutex);
}

static inline void weft_unlock(struct weft_lock *lock)
{
	if (weft_unlikely(lock->needed))
		pthread_mutex_unlock(&lock->mutex);
}

#endif
