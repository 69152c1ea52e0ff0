/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A cache of a device's memory registrations. It is bounded by FI_MR_CACHE_MAX_COUNT and
 * FI_MR_CACHE_MAX_SIZE, and drops the least recently used first.
 *
 * The cache never gives a registration that was made before the pages were unmapped, moved, mapped
 * over or discarded, or before a fork. The kernel reports those changes through a userfaultfd,
 * which one sleeping thread reads from the first cached registration until the process ends. Only
 * private, anonymous memory is cached, and none that another userfaultfd has. Where the address
 * space cannot be watched, nothing is cached, and the log says why. MADV_GUARD_INSTALL is not
 * reported.
 *
 * A peer's key must die when its user is done, and a cached key would live on. So a registration
 * with FI_REMOTE_READ or FI_REMOTE_WRITE is never kept. To expose memory without registering it
 * anew, get it for local access, bind a memory window to it, and invalidate the window before the
 * put.
 *
 * Context: any thread. A cache has a lock of its own, under which it calls the provider. In a child
 * of fork(), the parent's registrations are forgotten and never deregistered.
 */
#ifndef WEFT_CACHE_H
#define WEFT_CACHE_H

#include <weft/log.h>

struct weft_cache;

struct weft_registration {
	void *base; /* Base and len cover the request, and may cover more. */
	size_t len;
	uint64_t access;
	void *handle; /* The provider's. */
};

struct weft_cache_ops {
	size_t size; /* sizeof(struct weft_cache_ops) */
	/*
	 * Pin and register the range, and set the handle. Return 0 or a negative error, not logged:
	 * the cache may drop what is idle, and try again.
	 */
	int (*reg)(void *device, struct weft_registration *registration);
	void (*dereg)(void *device, struct weft_registration *registration);
};

/**
 * weft_cache_open() - Make an empty cache. @ops and @log are copied.
 *
 * Return: 0, -FI_ENOMEM, or -FI_EINVAL, logged, if a setting is not valid or @ops lacks something.
 */
WEFT_API int weft_cache_open(const struct weft_cache_ops *ops, void *device,
			     const struct weft_log *log, struct weft_cache **cache);

/** weft_cache_close() - Deregister all that is kept, after the last put. @cache may be NULL. */
WEFT_API void weft_cache_close(struct weft_cache *cache);

/**
 * weft_cache_get() - Find or make a registration that covers a range, with all of @access.
 *
 * @access is that of fi_mr_reg(). What cannot be cached is registered all the same. A hit costs one
 * system call.
 * Return: 0, -FI_ENOMEM, -FI_EINVAL if the range wraps, or the provider's error. None is logged.
 */
WEFT_API int weft_cache_get(struct weft_cache *cache, const void *base, size_t len, uint64_t access,
			    const struct weft_registration **registration);

/** weft_cache_put() - Give a registration back, once the device is done with it. Cannot fail. */
WEFT_API void weft_cache_put(struct weft_cache *cache,
			     const struct weft_registration *registration);

#endif
