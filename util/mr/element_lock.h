/* SPDX-License-Identifier: BSD-2-Clause */
/* Locks for the elements of atomic operations that no instruction can change. Any thread may call.
 */
#ifndef WEFT_UTIL_ELEMENT_LOCK_H
#define WEFT_UTIL_ELEMENT_LOCK_H

#include <pthread.h>

/* Lock the element at @address against every process of this user that maps it. */
pthread_mutex_t *weft_element_lock(const void *address);
/* @lock is what that returned, which may be NULL. */
void weft_element_unlock(pthread_mutex_t *lock);

/* Say that peers can now reach memory that may have been mapped since the last lock. */
void weft_element_forget_mappings(void);

#endif
