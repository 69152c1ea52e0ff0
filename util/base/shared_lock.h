/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A lock that objects come to share. Each object starts with a lock of its own, and a merge makes
 * two objects' locks one for good, even while other threads use them. The objects may then be freed
 * in any order. A thread holds at most one of the locks that could be merged with each other.
 */
#ifndef WEFT_UTIL_SHARED_LOCK_H
#define WEFT_UTIL_SHARED_LOCK_H

#include "util/base/lock.h"

/* A node of a union-find tree, whose root has the lock. No other node's lock has an owner. */
struct weft_lock_node {
	struct weft_lock lock;
	struct weft_lock_node *parent; /* Under the lock, like rank. */
	unsigned int rank;
	atomic_size_t users; /* The object that made the node, and the node's children. */
};

struct weft_shared_lock {
	struct weft_lock_node *_Atomic root; /* As this object last saw it. */
	struct weft_lock_node *own;
};

/* Return 0 or -FI_ENOMEM. A lock that is all zeros may be given to fini too. */
int weft_shared_lock_init(struct weft_shared_lock *shared);
void weft_shared_lock_fini(struct weft_shared_lock *shared);

/* The caller holds neither lock. */
void weft_shared_lock_merge(struct weft_shared_lock *a, struct weft_shared_lock *b);

static WEFT_INLINE struct weft_lock *weft_shared_lock_root(const struct weft_shared_lock *shared)
{
	return &atomic_load_explicit(&shared->root, memory_order_acquire)->lock;
}

/* The calls of lock.h. */
void weft_shared_lock_mutex(struct weft_shared_lock *shared);
bool weft_shared_trylock(struct weft_shared_lock *shared, uint64_t patience);

static WEFT_INLINE bool weft_shared_lock_enter(struct weft_shared_lock *shared, atomic_bool **mark)
{
	return weft_lock_enter(weft_shared_lock_root(shared), mark);
}

static WEFT_INLINE void weft_shared_lock(struct weft_shared_lock *shared)
{
	struct weft_lock *lock = weft_shared_lock_root(shared);
	atomic_bool *mark;

	if (weft_likely(weft_lock_enter(lock, &mark)))
		lock->held = mark;
	else
		weft_shared_lock_mutex(shared);
}

static WEFT_INLINE void weft_shared_unlock(struct weft_shared_lock *shared)
{
	weft_unlock(weft_shared_lock_root(shared));
}

#endif
