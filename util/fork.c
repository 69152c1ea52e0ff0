/* SPDX-License-Identifier: BSD-2-Clause */
#include <pthread.h>

#include "util/fork.h"

static pthread_mutex_t locks[WEFT_PROCESS_LOCKS] = { PTHREAD_MUTEX_INITIALIZER,
						     PTHREAD_MUTEX_INITIALIZER };

static void take_all(void)
{
	for (int i = WEFT_PROCESS_LOCKS; i--;)
		pthread_mutex_lock(&locks[i]);
}

static void release_all(void)
{
	for (int i = 0; i < WEFT_PROCESS_LOCKS; i++)
		pthread_mutex_unlock(&locks[i]);
}

static void watch_for_fork(void)
{
	pthread_atfork(take_all, release_all, release_all);
}

void weft_process_lock(enum weft_process_lock lock)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, watch_for_fork);
	pthread_mutex_lock(&locks[lock]);
}

void weft_process_unlock(enum weft_process_lock lock)
{
	pthread_mutex_unlock(&locks[lock]);
}
