/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>

#include "util/roster.h"

static size_t place_of(const struct weft_roster *roster, const void *member)
{
	size_t i = 0;

	while (i < roster->count && roster->members[i] != member)
		i++;
	return i;
}

int weft_roster_add(struct weft_roster *roster, void *member)
{
	int ret = 0;

	weft_lock(&roster->lock);
	if (place_of(roster, member) == roster->count) {
		void **members = reallocarray(roster->members, roster->count + 1, sizeof(void *));

		if (members) {
			members[roster->count++] = member;
			roster->members = members;
		} else {
			ret = -FI_ENOMEM;
		}
	}
	weft_unlock(&roster->lock);
	return ret;
}

void weft_roster_remove(struct weft_roster *roster, void *member)
{
	size_t i;

	weft_lock(&roster->lock);
	i = place_of(roster, member);
	if (i < roster->count)
		roster->members[i] = roster->members[--roster->count];
	if (!roster->count) {
		free(roster->members);
		roster->members = NULL;
	}
	weft_unlock(&roster->lock);
}
