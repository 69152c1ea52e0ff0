/* SPDX-License-Identifier: BSD-2-Clause */
/* The locks that belong to no object. fork() waits for them, so a child never inherits one held. */
#ifndef WEFT_UTIL_FORK_H
#define WEFT_UTIL_FORK_H

/* No thread holds two. */
enum weft_process_lock { WEFT_LOCK_ODD_ELEMENTS, WEFT_LOCK_AV_TURN, WEFT_PROCESS_LOCKS };

void weft_process_lock(enum weft_process_lock lock);
void weft_process_unlock(enum weft_process_lock lock);

#endif
