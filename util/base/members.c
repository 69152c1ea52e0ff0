/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>

#include "util/base/members.h"

static size_t place_of(const struct weft_member_list *list, const void *member)
{
	size_t i = 0;

	while (i < list->count && list->members[i] != member)
		i++;
	return i;
}

bool weft_member_list_has(const struct weft_member_list *list, const void *member)
{
	return place_of(list, member) < list->count;
}

static bool append(struct weft_member_list *list, void *member)
{
	size_t room = list->count + 1;
	/* One block holds the members, and then their uses. */
	void **members = calloc(room, sizeof(void *) + sizeof(size_t));
	size_t *uses;

	if (!members)
		return false;
	uses = (size_t *)(members + room);
	for (size_t i = 0; i < list->count; i++) {
		members[i] = list->members[i];
		uses[i] = list->uses[i];
	}
	members[list->count++] = member;
	free(list->members);
	list->members = members;
	list->uses = uses;
	return true;
}

int weft_member_list_add(struct weft_member_list *list, void *member)
{
	bool listed;
	size_t i;

	weft_lock(&list->lock);
	i = place_of(list, member);
	listed = i < list->count || append(list, member);
	if (listed)
		list->uses[i]++;
	weft_unlock(&list->lock);
	return listed ? 0 : -FI_ENOMEM;
}

bool weft_member_list_remove(struct weft_member_list *list, void *member)
{
	bool last;
	size_t i;

	weft_lock(&list->lock);
	i = place_of(list, member);
	last = i < list->count && !--list->uses[i];
	if (last) {
		list->members[i] = list->members[--list->count];
		list->uses[i] = list->uses[list->count];
	}
	if (!list->count) {
		free(list->members);
		list->members = NULL;
	}
	weft_unlock(&list->lock);
	return last;
}
