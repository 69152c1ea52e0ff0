/* SPDX-License-Identifier: BSD-2-Clause */
/* A chained hash table whose nodes live inside their items. The caller locks. */
#ifndef WEFT_UTIL_HASH_H
#define WEFT_UTIL_HASH_H

#include <weft/base.h>

struct weft_hash_node {
	struct weft_hash_node *next;
	uint64_t hash;
};

struct weft_hash {
	struct weft_hash_node **buckets;
	size_t mask, count;
	struct weft_hash_node *first_bucket; /* So that an insert can never fail. */
};

static inline uint64_t weft_hash_word(uint64_t word)
{
	word = (word ^ (word >> 32)) * UINT64_C(0x9e3779b97f4a7c15);
	return word ^ (word >> 32);
}

void weft_hash_init(struct weft_hash *table);
/* Free the buckets and forget the nodes, which leaves the table empty and usable. */
void weft_hash_clear(struct weft_hash *table);
/* Without memory to grow, chains only get longer. */
void weft_hash_insert(struct weft_hash *table, struct weft_hash_node *node, uint64_t hash);
void weft_hash_remove(struct weft_hash *table, struct weft_hash_node *node);

/* Visit the nodes that have this hash. */
#define weft_hash_for_each(node, table, wanted)                                                   \
	for (struct weft_hash_node * (node) = (table)->buckets[(wanted) & (table)->mask]; (node); \
	     (node) = (node)->next)                                                               \
		if ((node)->hash == (wanted))

#endif
