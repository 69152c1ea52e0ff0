/* SPDX-License-Identifier: BSD-2-Clause */
/* Walking a list from both ends in turn, to find quickly what is either very old or very new. */
#ifndef WEFT_UTIL_LIST_ENDS_H
#define WEFT_UTIL_LIST_ENDS_H

#include <weft/list.h>

/* The part of a list that has yet to be visited. */
struct weft_list_ends {
	struct weft_list *front, *back; /* front is NULL once nothing is left. */
	bool takes_back;
};

static inline struct weft_list_ends weft_list_ends_of(struct weft_list *list)
{
	return (struct weft_list_ends){ weft_list_empty(list) ? NULL : list->next, list->prev,
					false };
}

/* Return the first node, the last, the second and so on, and then NULL. The list must not change.
 */
static inline struct weft_list *weft_list_ends_next(struct weft_list_ends *ends)
{
	struct weft_list *node = ends->takes_back ? ends->back : ends->front;

	if (!ends->front)
		return NULL;
	if (ends->front == ends->back)
		ends->front = NULL;
	else if (ends->takes_back)
		ends->back = node->prev;
	else
		ends->front = node->next;
	ends->takes_back = !ends->takes_back;
	return node;
}

#endif
