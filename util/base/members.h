/* SPDX-License-Identifier: BSD-2-Clause */
/* The objects that are bound to another object, in an array that is fast to walk. */
#ifndef WEFT_UTIL_MEMBERS_H
#define WEFT_UTIL_MEMBERS_H

#include "util/base/lock.h"

struct weft_member_list {
	size_t count;
	void **members;
	size_t *uses;	       /* How often each member was added. */
	struct weft_lock lock; /* Held during a walk; taken before any member's lock. */
};

/* Add @member, or count one more use of it. Return 0 or -FI_ENOMEM. */
int weft_member_list_add(struct weft_member_list *list, void *member);
/* Undo one add. Return whether that removed @member, which no walk is then using. */
bool weft_member_list_remove(struct weft_member_list *list, void *member);
/* The caller holds the list's lock, or another lock that covers the list. */
bool weft_member_list_has(const struct weft_member_list *list, const void *member);

#endif
