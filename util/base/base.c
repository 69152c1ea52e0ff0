/* SPDX-License-Identifier: BSD-2-Clause */
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "util/base/base.h"
#include "util/base/hash.h"

uint64_t weft_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * WEFT_SEC + (uint64_t)now.tv_nsec;
}

uint64_t weft_hash_bytes(const void *bytes, size_t len, uint64_t seed)
{
	uint64_t hash = weft_hash_word(seed + len);

	for (size_t at = 0; at < len; at += sizeof(hash)) {
		uint64_t word = 0;

		memcpy(&word, (const char *)bytes + at, weft_min(sizeof(word), len - at));
		hash = weft_hash_word(weft_hash_word(hash ^ word));
	}
	return hash;
}

void weft_random(void *buf, size_t len)
{
	static atomic_uint draws;
	uint64_t key[2];

	if (getrandom(buf, len, GRND_NONBLOCK) == (ssize_t)len)
		return;
	/* Early in boot, or in a sandbox. The kernel gave this program a secret as it started. */
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	memcpy(key, (void *)getauxval(AT_RANDOM), sizeof(key));
	for (size_t at = 0; at < len; at++) {
		uint64_t facts[] = { weft_now(), (uint64_t)getpid(), draws++ };

		((uint8_t *)buf)[at] = (uint8_t)weft_siphash(key, facts, sizeof(facts));
	}
}

void weft_path_beside_library(const char *name, char *path, size_t size)
{
	static const char in_library;
	Dl_info self;
	const char *end = dladdr(&in_library, &self) ? strrchr(self.dli_fname, '/') : NULL;

	if (end)
		snprintf(path, size, "%.*s/%s", (int)(end - self.dli_fname), self.dli_fname, name);
	else /* No file can be found under this path. */
		snprintf(path, size, "/dev/null");
}

int weft_thread_start(pthread_t *thread, const char *name, size_t stack, void *(*run)(void *arg),
		      void *arg)
{
	pthread_attr_t attr;
	sigset_t all, own;
	int err;

	pthread_attr_init(&attr);
	if (stack)
		pthread_attr_setstacksize(&attr, stack);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &own); /* A new thread inherits its creator's mask. */
	err = pthread_create(thread, &attr, run, arg);
	if (err == EINVAL) /* The program's thread-local variables do not fit in that stack. */
		err = pthread_create(thread, NULL, run, arg);
	pthread_attr_destroy(&attr);
	pthread_sigmask(SIG_SETMASK, &own, NULL);
	if (!err)
		pthread_setname_np(*thread, name);
	return err;
}
