/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The loop's timers, in a pairing heap, which needs no allocation. A timer's prev is its elder
 * sibling, or its parent if it is the first child.
 */
#include "util/base/loop.h"

/* Join two heaps, of which @b may be empty, and return the root. */
static struct weft_timer *join(struct weft_timer *a, struct weft_timer *b)
{
	struct weft_timer *root = b && b->due < a->due ? b : a;
	struct weft_timer *under = root == a ? b : a;

	if (under) {
		under->prev = root;
		under->next = root->child;
		if (root->child)
			root->child->prev = under;
		root->child = under;
	}
	root->next = NULL;
	root->prev = NULL;
	return root;
}

/* Join a row of siblings: first in pairs, then the pairs from last to first. */
static struct weft_timer *join_row(struct weft_timer *row)
{
	struct weft_timer *pairs = NULL, *root = NULL;

	while (row) {
		struct weft_timer *pair = row, *second = row->next;

		row = second ? second->next : NULL;
		pair = join(pair, second);
		pair->next = pairs;
		pairs = pair;
	}
	while (pairs) {
		struct weft_timer *pair = pairs;

		pairs = pair->next;
		root = join(pair, root);
	}
	return root;
}

void weft_timer_stop(struct weft_loop *loop, struct weft_timer *timer)
{
	struct weft_timer *children;

	if (!timer->due)
		return;
	children = join_row(timer->child);
	if (timer == loop->timers) {
		loop->timers = children;
	} else {
		*(timer->prev->child == timer ? &timer->prev->child : &timer->prev->next) =
			timer->next;
		if (timer->next)
			timer->next->prev = timer->prev;
		loop->timers = join(loop->timers, children);
	}
	*timer = (struct weft_timer){ .fire = timer->fire };
}

void weft_timer_start(struct weft_loop *loop, struct weft_timer *timer, uint64_t delay)
{
	weft_timer_stop(loop, timer);
	timer->due = weft_now() + delay + 1;
	loop->timers = join(timer, loop->timers);
}
