/* SPDX-License-Identifier: BSD-2-Clause */
/* The objects that are bound to another, in an array for quick walks, and the lock for it. */
#ifndef WEFT_UTIL_ROSTER_H
#define WEFT_UTIL_ROSTER_H

#include "util/lock.h"

struct weft_roster {
	size_t count;
	void **members;
	struct weft_lock lock; /* Held during a walk; taken before any member's lock. */
};

/* Add @member unless it is there. Return 0 or -FI_ENOMEM. */
int weft_roster_add(struct weft_roster *roster, void *member);
/* Remove @member if it is there. Once this returns, no walk is using it. */
void weft_roster_remove(struct weft_roster *roster, void *member);

#endif
