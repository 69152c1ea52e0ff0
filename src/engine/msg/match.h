/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The matcher. A queue holds either receives or messages, and a search finds the oldest entry
 * that matches, exactly as a walk of one list would.
 *
 * It is such a list, and shallow searches only walk it. When a search walks far, the entries that
 * it has to pass are indexed. A class is the shape of a receive: its ignore mask, and whether it
 * takes any source. Within a class, matching is equality of the masked tag and the source, so it
 * can be hashed. A receive is indexed under its own class, and a message under each class that
 * has been searched for.
 */
#ifndef WEFT_ENGINE_MSG_MATCH_H
#define WEFT_ENGINE_MSG_MATCH_H

#include <weft/list.h>

#include "util/base/hash.h"
#include "util/base/pool.h"

#define MATCH_CLASSES 8
#define MATCH_WALK_MAX 8  /* How many entries a search may pass before they are worth indexing. */
#define MATCH_KEY_COST 80 /* Bytes, with the allocator's and the table's share. */

struct match_entry {
	struct weft_list node;
	uint64_t tag;
	uint64_t ignore;	/* 0 for a message. */
	const void *source;	/* NULL for a receive that takes any. */
	struct match_key *keys; /* Its places in the index. */
};

struct match_class {
	uint64_t ignore;
	bool any_source;
	/* Messages only: every entry up to this one has a key of this class. */
	struct weft_list *indexed;
	size_t keys;
};

struct match_queue {
	struct weft_list entries;
	/* Receives only: every entry up to this one has a key. */
	struct weft_list *indexed;
	/* Receives only: no entry with a key takes this message. The source is NULL if unknown. */
	uint64_t passed_tag;
	const void *passed_source;
	size_t key_count, key_limit; /* Past the limit, searches walk. */
	size_t *key_total;	     /* Optional: a count that several queues share. */
	struct match_class classes[MATCH_CLASSES];
	size_t class_count;	    /* Classes past this have no keys. */
	struct weft_list unclassed; /* Keys of receives for whose class there was no room. */
	uint64_t next_order;
	struct weft_hash table;
	/* Keys are made in blocks, which go when the last key does. */
	struct match_block *blocks;
	size_t block_count;
	struct match_key *spare;
};

void match_init(struct match_queue *queue);
/* Free the index, which must have no keys. */
void match_fini(struct match_queue *queue);

static inline bool match_empty(const struct match_queue *queue)
{
	return weft_list_empty(&queue->entries);
}

static inline struct match_entry *match_entry_of(struct weft_list *node)
{
	return weft_container_of(node, struct match_entry, node);
}

static inline void match_append(struct match_queue *queue, struct match_entry *entry, uint64_t tag,
				uint64_t ignore, const void *source)
{
	entry->tag = tag;
	entry->ignore = ignore;
	entry->source = source;
	entry->keys = NULL;
	weft_list_append(&queue->entries, &entry->node);
}

void match_unindex(struct match_queue *queue, struct match_entry *entry);

/* Forget the index, so that entries may be changed. Searches make it again. */
void match_drop_index(struct match_queue *queue);

static inline void match_remove(struct match_queue *queue, struct match_entry *entry)
{
	if (weft_unlikely(entry->keys))
		match_unindex(queue, entry);
	weft_list_unlink(&entry->node);
}

/* Tell whether a receive takes a message. */
static inline bool match_takes(uint64_t wanted_tag, uint64_t ignore, const void *wanted_source,
			       uint64_t tag, const void *source)
{
	return !((wanted_tag ^ tag) & ~ignore) && (!wanted_source || wanted_source == source);
}

struct match_entry *match_search_receives(struct match_queue *queue, uint64_t tag,
					  const void *source);
struct match_entry *match_search_messages(struct match_queue *queue, uint64_t tag, uint64_t ignore,
					  const void *source);

/* Find the oldest receive that takes a message, if that has no key and needs no long search. */
static WEFT_INLINE struct match_entry *match_walk_receives(struct match_queue *queue, uint64_t tag,
							   const void *source)
{
	struct weft_list *node = queue->indexed->next;

	if (weft_unlikely(queue->key_count) &&
	    (tag != queue->passed_tag || source != queue->passed_source))
		return NULL;
	for (int passed = 0; node != &queue->entries; node = node->next) {
		struct match_entry *entry = match_entry_of(node);

		if (weft_likely(match_takes(entry->tag, entry->ignore, entry->source, tag, source)))
			return entry;
		if (++passed > MATCH_WALK_MAX)
			break;
	}
	return NULL;
}

/* Find the oldest receive that takes a message, or NULL. It stays in the queue. */
static WEFT_INLINE struct match_entry *match_find_receive(struct match_queue *queue, uint64_t tag,
							  const void *source)
{
	struct match_entry *head = match_entry_of(queue->entries.next);

	if (match_empty(queue))
		return NULL;
	if (match_takes(head->tag, head->ignore, head->source, tag, source))
		return head;
	return match_search_receives(queue, tag, source);
}

/* Find the oldest message that a receive takes, or NULL. It stays in the queue. */
static WEFT_INLINE struct match_entry *match_find_message(struct match_queue *queue, uint64_t tag,
							  uint64_t ignore, const void *source)
{
	struct match_entry *head = match_entry_of(queue->entries.next);

	if (match_empty(queue))
		return NULL;
	if (match_takes(tag, ignore, source, head->tag, head->source))
		return head;
	return match_search_messages(queue, tag, ignore, source);
}

#endif
