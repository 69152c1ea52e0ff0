/* SPDX-License-Identifier: BSD-2-Clause */
/* What a forked child must not inherit: a lock that is held, and the endpoints' sockets. */
#ifndef WEFT_UTIL_FORK_H
#define WEFT_UTIL_FORK_H

/* The locks that belong to no object, in the order of taking them. fork() waits for them. */
enum weft_process_lock {
	WEFT_LOCK_ENGINES,
	WEFT_LOCK_ODD_ELEMENTS,
	WEFT_LOCK_SEGMENTS,
	WEFT_LOCK_SOCKETS,
	WEFT_PROCESS_LOCKS
};

void weft_process_lock(enum weft_process_lock lock);
void weft_process_unlock(enum weft_process_lock lock);

/* accept4(), with a result like that of weft_socket(). */
int weft_accept(int listener);

#endif
