/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A circular, doubly linked list whose nodes live inside their items.
 *
 * Context: the caller locks. Nothing here allocates, or can fail.
 */
#ifndef WEFT_LIST_H
#define WEFT_LIST_H

#include <weft/base.h>

struct weft_list {
	struct weft_list *next, *prev;
};

/** weft_list_init() - Make an empty list, or a node that is on no list. */
static inline void weft_list_init(struct weft_list *list)
{
	list->next = list;
	list->prev = list;
}

/** weft_list_empty() - Tell whether a list is empty, or an initialised node is on no list. */
static inline bool weft_list_empty(const struct weft_list *list)
{
	return list->next == list;
}

/** weft_list_append() - Put @node last on @list. */
static inline void weft_list_append(struct weft_list *list, struct weft_list *node)
{
	struct weft_list *last = list->prev;

	node->next = list;
	node->prev = last;
	last->next = node;
	list->prev = node;
}

/** weft_list_unlink() - Take @node off its list, and leave its own pointers stale. */
static inline void weft_list_unlink(struct weft_list *node)
{
	node->prev->next = node->next;
	node->next->prev = node->prev;
}

/** weft_list_remove() - Take @node off its list, if it is on one. */
static inline void weft_list_remove(struct weft_list *node)
{
	weft_list_unlink(node);
	weft_list_init(node);
}

/** weft_list_take() - Make @to, which need not be initialised, the list of all that @from had. */
static inline void weft_list_take(struct weft_list *to, struct weft_list *from)
{
	weft_list_append(from, to);
	weft_list_remove(from);
}

/** weft_list_add_once() - Append an initialised @node unless it is on a list already. */
static inline void weft_list_add_once(struct weft_list *list, struct weft_list *node)
{
	if (weft_list_empty(node))
		weft_list_append(list, node);
}

/** weft_list_pop() - Remove and return the first node of a list that is not empty. */
static inline struct weft_list *weft_list_pop(struct weft_list *list)
{
	struct weft_list *node = list->next;

	list->next = node->next;
	node->next->prev = list;
	weft_list_init(node);
	return node;
}

/* Visit each node in order. The body may remove the current node, and no other. */
#define weft_list_for_each(node, list)                                              \
	for (struct weft_list * (node) = (list)->next, *node##_next = (node)->next; \
	     (node) != (list); (node) = node##_next, node##_next = (node)->next)

#endif
