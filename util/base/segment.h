/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory that one user's processes on a host find by an id, and that leaves no file behind. */
#ifndef WEFT_UTIL_SEGMENT_H
#define WEFT_UTIL_SEGMENT_H

#include <pthread.h>

#include <weft/log.h>

struct weft_segment_attr {
	uint64_t id[2];				/* The segment begins with this. */
	size_t size;				/* If it has to be made. 0: never make it. */
	void (*init)(void *segment, void *arg); /* Fill in a new one, which is zeroed. */
	void *arg;
};

/**
 * weft_segment_open() - Attach the segment that has an id, or make it. shmdt() closes it.
 *
 * Return: 0; -FI_ENOENT, not logged, if there is none and none may be made; or an error, logged.
 */
int weft_segment_open(const struct weft_log *log, const struct weft_segment_attr *wish,
		      void **segment);

/* Make a mutex in a segment. Locking it gives EOWNERDEAD if its holder has died. */
void weft_segment_init_mutex(pthread_mutex_t *mutex);

#endif
