/* SPDX-License-Identifier: BSD-2-Clause */
#include "src/engine/msg/match.h"

#define KEYS_KEPT 1024
#define KEYS_PER_BLOCK 32
#define UNCLASSED MATCH_CLASSES

/*
 * Entries with equal keys form a ring, oldest first, and only the oldest is in the table. So
 * chains stay short however many are alike.
 */
struct match_key {
	struct weft_hash_node node;
	struct weft_list ring;
	struct match_entry *entry;
	struct match_key *next; /* Of the same entry. */
	uint64_t order : 59;
	uint64_t class : 4;
	uint64_t in_table : 1;
};

struct match_block {
	struct match_block *next;
	struct match_key keys[KEYS_PER_BLOCK];
};

_Static_assert(sizeof(struct match_key) + 3 * sizeof(void *) <= MATCH_KEY_COST, "a key costs more");

void match_init(struct match_queue *queue)
{
	*queue = (struct match_queue){ .indexed = &queue->entries, .key_limit = SIZE_MAX };
	weft_list_init(&queue->entries);
	weft_list_init(&queue->unclassed);
	weft_hash_init(&queue->table);
}

void match_fini(struct match_queue *queue)
{
	weft_hash_clear(&queue->table);
	for (struct match_block *block; (block = queue->blocks); free(block))
		queue->blocks = block->next;
	queue->spare = NULL;
	queue->block_count = 0;
}

static void put_key(struct match_queue *queue, struct match_key *key)
{
	key->next = queue->spare;
	queue->spare = key;
}

static struct match_key *get_key(struct match_queue *queue)
{
	struct match_block *block = queue->spare ? NULL : malloc(sizeof(*block));
	struct match_key *key;

	if (block) {
		block->next = queue->blocks;
		queue->blocks = block;
		queue->block_count++;
		for (size_t i = KEYS_PER_BLOCK; i--;)
			put_key(queue, &block->keys[i]);
	}
	key = queue->spare;
	if (key)
		queue->spare = key->next;
	return key;
}

static struct match_key *key_in_ring(struct weft_list *node)
{
	return weft_container_of(node, struct match_key, ring);
}

static uint64_t hash_in(const struct match_queue *queue, size_t class, uint64_t tag,
			const void *source)
{
	const struct match_class *shape = &queue->classes[class];
	uint64_t salt = (shape->any_source ? 0 : (uintptr_t)source) + class;

	return weft_hash_word((tag & ~shape->ignore) + salt * UINT64_C(0xff51afd7ed558ccd));
}

static struct match_key *look_up(struct match_queue *queue, size_t class, uint64_t hash,
				 uint64_t tag, const void *source)
{
	const struct match_class *shape = &queue->classes[class];

	weft_hash_for_each(node, &queue->table, hash) {
		struct match_key *key = weft_container_of(node, struct match_key, node);

		if (key->class == class &&
		    match_takes(tag, shape->ignore, shape->any_source ? NULL : source,
				key->entry->tag, key->entry->source))
			return key;
	}
	return NULL;
}

static struct match_key *oldest_in(struct match_queue *queue, size_t class, uint64_t tag,
				   const void *source)
{
	return look_up(queue, class, hash_in(queue, class, tag, source), tag, source);
}

/* Return the class of this shape that is in use, or else UNCLASSED. */
static size_t find_class(const struct match_queue *queue, uint64_t ignore, bool any_source)
{
	for (size_t i = 0; i < queue->class_count; i++)
		if (queue->classes[i].keys && queue->classes[i].ignore == ignore &&
		    queue->classes[i].any_source == any_source)
			return i;
	return UNCLASSED;
}

/* The same, taking a free class if need be. It stays free until it gets a key. */
static size_t take_class(struct match_queue *queue, uint64_t ignore, bool any_source)
{
	size_t class = find_class(queue, ignore, any_source);

	for (size_t i = 0; i < MATCH_CLASSES && class == UNCLASSED; i++) {
		if (queue->classes[i].keys)
			continue;
		queue->classes[i] = (struct match_class){ ignore, any_source, &queue->entries, 0 };
		queue->class_count = weft_max(queue->class_count, i + 1);
		class = i;
	}
	return class;
}

/* Without memory this fails, and the entry is still found by walking. */
static bool add_key(struct match_queue *queue, struct match_entry *entry, size_t class)
{
	struct match_key *key, *oldest;
	uint64_t hash;

	key = queue->key_count < queue->key_limit ? get_key(queue) : NULL;
	if (!key)
		return false;
	*key = (struct match_key){ .entry = entry, .next = entry->keys };
	key->order = queue->next_order++ & (UINT64_MAX >> 5);
	key->class = class & 0xf;
	entry->keys = key;
	queue->passed_source = NULL;
	queue->key_count++;
	if (queue->key_total)
		++*queue->key_total;
	if (class == UNCLASSED) {
		weft_list_append(&queue->unclassed, &key->ring);
		return true;
	}
	queue->classes[class].keys++;
	hash = hash_in(queue, class, entry->tag, entry->source);
	oldest = look_up(queue, class, hash, entry->tag, entry->source);
	if (oldest) {
		weft_list_append(&oldest->ring, &key->ring);
	} else {
		weft_list_init(&key->ring);
		weft_hash_insert(&queue->table, &key->node, hash);
		key->in_table = true;
	}
	return true;
}

static void drop_key(struct match_queue *queue, struct match_key *key)
{
	if (key->in_table) {
		weft_hash_remove(&queue->table, &key->node);
		if (!weft_list_empty(&key->ring)) {
			struct match_key *heir = key_in_ring(key->ring.next);

			weft_hash_insert(&queue->table, &heir->node, key->node.hash);
			heir->in_table = true;
		}
	}
	weft_list_unlink(&key->ring);
	if (key->class != UNCLASSED) {
		struct match_class *class = &queue->classes[key->class];

		class->keys--;
		if (class->indexed == &key->entry->node)
			class->indexed = class->indexed->prev;
	}
	put_key(queue, key);
	queue->key_count--;
	if (queue->key_total)
		--*queue->key_total;
}

void match_unindex(struct match_queue *queue, struct match_entry *entry)
{
	if (queue->indexed == &entry->node)
		queue->indexed = entry->node.prev;
	for (struct match_key *key = entry->keys, *next; key; key = next) {
		next = key->next;
		drop_key(queue, key);
	}
	if (queue->key_count)
		return;
	queue->class_count = 0;
	if (queue->block_count > KEYS_KEPT / KEYS_PER_BLOCK)
		match_fini(queue);
}

/* From the tail, so that each mark of how far the index goes moves back to the head. */
void match_drop_index(struct match_queue *queue)
{
	for (struct weft_list *node = queue->entries.prev; queue->key_count; node = node->prev) {
		match_unindex(queue, match_entry_of(node));
		match_entry_of(node)->keys = NULL;
	}
}

static struct match_entry *search_indexed_receives(struct match_queue *queue, uint64_t tag,
						   const void *source)
{
	struct match_key *best = NULL;

	for (size_t i = 0; i < queue->class_count; i++) {
		struct match_key *key = oldest_in(queue, i, tag, source);

		if (key && (!best || key->order < best->order))
			best = key;
	}
	weft_list_for_each(node, &queue->unclassed) {
		struct match_key *key = key_in_ring(node);
		struct match_entry *entry = key->entry;

		if (best && best->order < key->order)
			break;
		if (match_takes(entry->tag, entry->ignore, entry->source, tag, source))
			return entry;
	}
	return best ? best->entry : NULL;
}

struct match_entry *match_search_receives(struct match_queue *queue, uint64_t tag,
					  const void *source)
{
	struct match_entry *found = search_indexed_receives(queue, tag, source);
	struct weft_list *stop = queue->indexed->next;
	size_t passed = 0;

	if (found)
		return found;
	for (; stop != &queue->entries; stop = stop->next, passed++) {
		struct match_entry *entry = match_entry_of(stop);

		if (match_takes(entry->tag, entry->ignore, entry->source, tag, source)) {
			found = entry;
			break;
		}
	}
	while (passed > MATCH_WALK_MAX && queue->indexed->next != stop) {
		struct match_entry *entry = match_entry_of(queue->indexed->next);

		if (!add_key(queue, entry, take_class(queue, entry->ignore, !entry->source)))
			break;
		queue->indexed = &entry->node;
	}
	queue->passed_tag = tag;
	queue->passed_source = source;
	return found;
}

struct match_entry *match_search_messages(struct match_queue *queue, uint64_t tag, uint64_t ignore,
					  const void *source)
{
	size_t class = find_class(queue, ignore, !source), passed = 0;
	struct match_key *key = class == UNCLASSED ? NULL : oldest_in(queue, class, tag, source);
	struct weft_list *stop = class == UNCLASSED ? &queue->entries :
						      queue->classes[class].indexed;

	if (key)
		return key->entry;
	for (stop = stop->next; stop != &queue->entries; stop = stop->next, passed++)
		if (match_takes(tag, ignore, source, match_entry_of(stop)->tag,
				match_entry_of(stop)->source))
			break;
	class = passed > MATCH_WALK_MAX ? take_class(queue, ignore, !source) : UNCLASSED;
	while (class != UNCLASSED && queue->classes[class].indexed->next != stop) {
		struct weft_list *next = queue->classes[class].indexed->next;

		if (!add_key(queue, match_entry_of(next), class))
			break;
		queue->classes[class].indexed = next;
	}
	return stop == &queue->entries ? NULL : match_entry_of(stop);
}
