/* SPDX-License-Identifier: BSD-2-Clause */
/* A process's memory, which may run out, and is listed so that its death can free it. */
#include <errno.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>

#include "test/sim/world/world.h"

#define BUCKETS 16384

struct block {
	struct resource resource;
	struct block *next;
	struct process *owner;
	void *bytes;
	size_t size;
	void **tree; /* If it is a key in one. */
	__compar_fn_t compare;
};

static struct block *buckets[BUCKETS];

static struct block **place_of(const void *bytes)
{
	struct block **place = &buckets[weft_hash_word((uintptr_t)bytes) % BUCKETS];

	while (*place && (*place)->bytes != bytes)
		place = &(*place)->next;
	return place;
}

WRAP(void, free, void *bytes)
{
	struct block **place = place_of(bytes), *block = *place;

	if (block) {
		*place = block->next;
		block->owner->blocks--;
		weft_list_unlink(&block->resource.node);
		__real_free(block);
	}
	__real_free(bytes);
}

static void reclaim(struct resource *resource)
{
	struct block *block = weft_container_of(resource, struct block, resource);

	if (block->tree)
		tdelete(block->bytes, block->tree, block->compare);
	__wrap_free(block->bytes);
}

static void *list(void *bytes, size_t size)
{
	struct block *block;

	if (!bytes || !current || current->is_untracked)
		return bytes;
	block = sim_alloc(sizeof(*block));
	*block = (struct block){ .owner = current, .bytes = bytes, .size = size };
	*place_of(bytes) = block;
	process_hold(&block->resource, "memory", reclaim);
	current->blocks++;
	return bytes;
}

bool may_allocate(void)
{
	if (!current || !current->failures_left)
		return true;
	if (current->passes_left) {
		current->passes_left--;
		return true;
	}
	trace("host %zu: an allocation fails", current->host);
	current->failures_left--;
	current->has_run_out = true;
	errno = ENOMEM;
	return false;
}

WRAP(void *, malloc, size_t size)
{
	return may_allocate() ? list(__real_malloc(size), size) : NULL;
}

WRAP(void *, calloc, size_t count, size_t size)
{
	return may_allocate() ? list(__real_calloc(count, size), count * size) : NULL;
}

WRAP(void *, reallocarray, void *old, size_t count, size_t size)
{
	struct block *block = *place_of(old);
	void *bytes;

	if (old && !block)
		return __real_reallocarray(old, count, size);
	bytes = __wrap_malloc(count * size);
	if (bytes && old) {
		memcpy(bytes, old, weft_min(block->size, count * size));
		__wrap_free(old);
	}
	return bytes;
}

WRAP(char *, strdup, const char *text)
{
	return may_allocate() ? list(__real_strdup(text), strlen(text) + 1) : NULL;
}

WRAP(int, asprintf, char **text, const char *format, ...)
{
	va_list args;
	int len;

	if (!may_allocate())
		return -1;
	va_start(args, format);
	len = vasprintf(text, format, args);
	va_end(args);
	list(len < 0 ? NULL : *text, (size_t)len + 1);
	return len;
}

/* libc allocates the tree's node where the linker cannot see. */
WRAP(void *, tsearch, const void *key, void **tree, __compar_fn_t compare)
{
	struct block *block = *place_of(key);

	if (!may_allocate())
		return NULL;
	if (block) {
		block->tree = tree;
		block->compare = compare;
	}
	return __real_tsearch(key, tree, compare);
}

void *sim_alloc(size_t size)
{
	void *bytes = __real_calloc(1, size);

	require(bytes, "the simulator has no memory");
	return bytes;
}

void sim_free(void *block)
{
	__real_free(block);
}
