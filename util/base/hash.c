/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>

#include "util/base/hash.h"

void weft_hash_init(struct weft_hash *table)
{
	*table = (struct weft_hash){ .buckets = &table->first_bucket };
}

void weft_hash_clear(struct weft_hash *table)
{
	if (table->mask)
		free(table->buckets);
	weft_hash_init(table);
}

static void chain(struct weft_hash_node **buckets, size_t mask, struct weft_hash_node *node)
{
	node->next = buckets[node->hash & mask];
	buckets[node->hash & mask] = node;
}

static WEFT_COLD void grow(struct weft_hash *table)
{
	size_t mask = table->mask * 2 + 1;
	struct weft_hash_node **buckets = calloc(mask + 1, sizeof(struct weft_hash_node *));

	if (!buckets)
		return;
	for (size_t i = 0; i <= table->mask; i++) {
		for (struct weft_hash_node *node = table->buckets[i], *next; node; node = next) {
			next = node->next;
			chain(buckets, mask, node);
		}
	}
	if (table->mask)
		free(table->buckets);
	table->buckets = buckets;
	table->mask = mask;
}

void weft_hash_insert(struct weft_hash *table, struct weft_hash_node *node, uint64_t hash)
{
	if (table->count++ > table->mask)
		grow(table);
	node->hash = hash;
	chain(table->buckets, table->mask, node);
}

void weft_hash_remove(struct weft_hash *table, struct weft_hash_node *node)
{
	struct weft_hash_node **place = &table->buckets[node->hash & table->mask];

	while (*place != node)
		place = &(*place)->next;
	*place = node->next;
	table->count--;
}
