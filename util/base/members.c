/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>

#include "util/base/members.h"

static size_t place_of(const struct weft_roster *roster, const void *member)
{
	size_t i = 0;

	while (i < roster->count && roster->members[i] != member)
		i++;
	return i;
}

bool weft_roster_has(const struct weft_roster *roster, const void *member)
{
	return place_of(roster, member) < roster->count;
}

static bool append(struct weft_roster *roster, void *member)
{
	size_t room = roster->count + 1;
	/* One block holds the members, and then their uses. */
	void **members = calloc(room, sizeof(void *) + sizeof(size_t));
	size_t *uses;

	if (!members)
		return false;
	uses = (size_t *)(members + room);
	for (size_t i = 0; i < roster->count; i++) {
		members[i] = roster->members[i];
		uses[i] = roster->uses[i];
	}
	members[roster->count++] = member;
	free(roster->members);
	roster->members = members;
	roster->uses = uses;
	return true;
}

int weft_roster_add(struct weft_roster *roster, void *member)
{
	bool listed;
	size_t i;

	weft_lock(&roster->lock);
	i = place_of(roster, member);
	listed = i < roster->count || append(roster, member);
	if (listed)
		roster->uses[i]++;
	weft_unlock(&roster->lock);
	return listed ? 0 : -FI_ENOMEM;
}

bool weft_roster_remove(struct weft_roster *roster, void *member)
{
	bool last;
	size_t i;

	weft_lock(&roster->lock);
	i = place_of(roster, member);
	last = i < roster->count && !--roster->uses[i];
	if (last) {
		roster->members[i] = roster->members[--roster->count];
		roster->uses[i] = roster->uses[roster->count];
	}
	if (!roster->count) {
		free(roster->members);
		roster->members = NULL;
	}
	weft_unlock(&roster->lock);
	return last;
}
