/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Objects of one size. A pool keeps a bounded number of freed ones, so steady traffic allocates
 * nothing and a burst gives its memory back. The caller locks.
 */
#ifndef WEFT_UTIL_POOL_H
#define WEFT_UTIL_POOL_H

#include <stdlib.h>

#include <weft/base.h>

struct weft_pool {
	void *kept;  /* Linked through each object's first word. */
	size_t room; /* How many more may be kept. */
	size_t size;
};

static inline void weft_pool_init(struct weft_pool *pool, size_t size, size_t keep)
{
#ifdef __SANITIZE_ADDRESS__
	keep = 0; /* Let the sanitizer see every free. */
#endif
	*pool = (struct weft_pool){ .room = keep, .size = size };
}

/* Take a kept object; pool->kept must not be NULL. */
static inline void *weft_pool_reuse(struct weft_pool *pool)
{
	void *object = pool->kept;

	pool->kept = *(void **)object;
	pool->room++;
	return object;
}

/* Return an uninitialised object, or NULL. */
static inline void *weft_pool_get(struct weft_pool *pool)
{
	return weft_likely(pool->kept) ? weft_pool_reuse(pool) : malloc(pool->size);
}

/* Keep an object; pool->room must not be 0. */
static inline void weft_pool_keep(struct weft_pool *pool, void *object)
{
	*(void **)object = pool->kept;
	pool->kept = object;
	pool->room--;
}

static inline void weft_pool_put(struct weft_pool *pool, void *object)
{
	if (weft_likely(pool->room))
		weft_pool_keep(pool, object);
	else
		free(object);
}

static inline void weft_pool_fini(struct weft_pool *pool)
{
	while (pool->kept)
		free(weft_pool_reuse(pool));
}

#endif
