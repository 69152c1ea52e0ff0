/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_UTIL_THREAD_H
#define WEFT_UTIL_THREAD_H

#include <pthread.h>
#include <signal.h>

/* Start a thread that the application's signals do not go to. Return 0 or errno. */
static inline int weft_thread_start(pthread_t *thread, const char *name, void *(*run)(void *arg),
				    void *arg)
{
	sigset_t all, own;
	int err;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &own); /* A new thread inherits its maker's mask. */
	err = pthread_create(thread, NULL, run, arg);
	pthread_sigmask(SIG_SETMASK, &own, NULL);
	if (!err)
		pthread_setname_np(*thread, name);
	return err;
}

#endif
