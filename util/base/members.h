/* SPDX-License-Identifier: BSD-2-Clause */
/* The objects that are bound to another, in an array for quick walks, and the lock for it. */
#ifndef WEFT_UTIL_ROSTER_H
#define WEFT_UTIL_ROSTER_H

#include "util/base/lock.h"

struct weft_member_list {
	size_t count;
	void **members;
	size_t *uses;	       /* How often each was added. */
	struct weft_lock lock; /* Held during a walk; taken before any member's lock. */
};

/* Add @member, or count one more use of it. Return 0 or -FI_ENOMEM. */
int weft_member_list_add(struct weft_member_list *list, void *member);
/* Undo one add. Return whether that removed @member, which no walk is then using. */
bool weft_member_list_remove(struct weft_member_list *list, void *member);
/* The caller holds the lock, or one that covers the list. */
bool weft_member_list_has(const struct weft_member_list *list, const void *member);

#endif
