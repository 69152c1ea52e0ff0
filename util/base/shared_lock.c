/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>

#include <rdma/fi_errno.h>

#include "util/base/shared_lock.h"

int weft_shared_lock_init(struct weft_shared_lock *shared)
{
	shared->root = shared->own = calloc(1, sizeof(*shared->own));
	if (!shared->own)
		return -FI_ENOMEM;
	shared->own->users = 1;
	return 0;
}

void weft_shared_lock_fini(struct weft_shared_lock *shared)
{
	for (struct weft_lock_node *node = shared->own, *parent; node && !--node->users;
	     node = parent) {
		parent = node->parent;
		free(node);
	}
}

/* The caller has the mutex of @node. If that is no root, let go of it, and return its parent. */
static struct weft_lock_node *climb(struct weft_shared_lock *shared, struct weft_lock_node *node)
{
	struct weft_lock_node *parent = node->parent;

	if (parent) {
		node->lock.owner = 0;
		weft_unlock(&node->lock);
	} else if (shared->root != node) {
		shared->root = node;
	}
	return parent;
}

void weft_shared_lock_mutex(struct weft_shared_lock *shared)
{
	for (struct weft_lock_node *node = shared->root; node; node = climb(shared, node))
		weft_lock_mutex(&node->lock);
}

bool weft_shared_trylock(struct weft_shared_lock *shared, uint64_t patience)
{
	for (struct weft_lock_node *node = shared->root; node; node = climb(shared, node))
		if (!weft_trylock(&node->lock, patience))
			return false;
	return true;
}

static struct weft_lock_node *find_root(struct weft_shared_lock *shared)
{
	struct weft_lock_node *root;

	weft_shared_lock(shared);
	root = shared->root;
	weft_shared_unlock(shared);
	return root;
}

/* The locks are taken in the order of their addresses. Another merge may have come first. */
static void link_roots(struct weft_lock_node *low, struct weft_lock_node *high)
{
	weft_lock_mutex(&low->lock);
	weft_lock_mutex(&high->lock);
	if (!low->parent && !high->parent) {
		struct weft_lock_node *child = low->rank < high->rank ? low : high;

		child->parent = child == low ? high : low;
		child->parent->rank += child->rank == child->parent->rank;
		child->parent->users++;
	}
	low->lock.owner = 0;
	high->lock.owner = 0;
	weft_unlock(&high->lock);
	weft_unlock(&low->lock);
}

void weft_shared_lock_merge(struct weft_shared_lock *a, struct weft_shared_lock *b)
{
	for (;;) {
		struct weft_lock_node *one = find_root(a), *other = find_root(b);

		if (one == other)
			return;
		if ((uintptr_t)one < (uintptr_t)other)
			link_roots(one, other);
		else
			link_roots(other, one);
	}
}
