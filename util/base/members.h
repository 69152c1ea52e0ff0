/* SPDX-License-Identifier: BSD-2-Clause */
/* The objects that are bound to another, in an array for quick walks, and the lock for it. */
#ifndef WEFT_UTIL_ROSTER_H
#define WEFT_UTIL_ROSTER_H

#include "util/base/lock.h"

struct weft_roster {
	size_t count;
	void **members;
	size_t *uses;	       /* How often each was added. */
	struct weft_lock lock; /* Held during a walk; taken before any member's lock. */
};

/* Add @member, or count one more use of it. Return 0 or -FI_ENOMEM. */
int weft_roster_add(struct weft_roster *roster, void *member);
/* Undo one add. Return whether that removed @member, which no walk is then using. */
bool weft_roster_remove(struct weft_roster *roster, void *member);
/* The caller holds the lock, or one that covers the roster. */
bool weft_roster_has(const struct weft_roster *roster, const void *member);

#endif
