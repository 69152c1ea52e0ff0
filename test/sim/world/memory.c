/* SPDX-License-Identifier: BSD-2-Clause */
/* A process's memory, which may run out, and is listed so that its death can free it. */
#include <errno.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>

#include "test/sim/world/world.h"

#ifdef __SANITIZE_ADDRESS__
#define KEEPS_BLOCKS false
#else
#define KEEPS_BLOCKS true /* libc's allocator would take a third of the time. */
#endif

struct block {
	struct resource resource;
	struct block *next;
	struct process *owner;
	void **tree; /* If it is a key in one. */
	__compar_fn_t compare;
	size_t size, order; /* The second is 0 if it goes back to libc. */
	_Alignas(16) char bytes[];
};

static struct block *kept[64];

void *__real_malloc(size_t size);
void __real_free(void *bytes);

static struct block *block_of(const void *bytes)
{
	return weft_container_of(bytes, struct block, bytes);
}

void *sim_alloc_raw(size_t size)
{
	bool keeps = KEEPS_BLOCKS && !(current && current->is_untracked);
	size_t order = keeps ? 64 - (size_t)__builtin_clzll(size | 16) : 0;
	struct block *block = kept[order];

	if (block)
		kept[order] = block->next;
	else
		block = __real_malloc(sizeof(*block) + (keeps ? (size_t)1 << order : size));
	require(block, "the simulator has no memory");
	block->owner = NULL;
	block->tree = NULL;
	block->size = size;
	block->order = order;
	return block->bytes;
}

void *sim_alloc(size_t size)
{
	return memset(sim_alloc_raw(size), 0, size);
}

void sim_free(void *bytes)
{
	struct block *block = bytes ? block_of(bytes) : NULL;

	if (block && block->owner) {
		block->owner->bytes -= block->size;
		weft_list_unlink(&block->resource.node);
	}
	if (block && block->order) {
		block->next = kept[block->order];
		kept[block->order] = block;
	} else {
		__real_free(block);
	}
}

static void reclaim(struct resource *resource)
{
	struct block *block = weft_container_of(resource, struct block, resource);

	if (block->tree)
		tdelete(block->bytes, block->tree, block->compare);
	sim_free(block->bytes);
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
	void *bytes = may_allocate() ? sim_alloc_raw(size) : NULL;

	if (bytes && current) {
		block_of(bytes)->owner = current;
		current->bytes += size;
		if (current->is_untracked)
			weft_list_init(&block_of(bytes)->resource.node);
		else
			process_hold(&block_of(bytes)->resource, "memory", reclaim);
	}
	return bytes;
}

WRAP(void, free, void *bytes)
{
	sim_free(bytes);
}

WRAP(void *, calloc, size_t count, size_t size)
{
	void *bytes = __wrap_malloc(count * size);

	return bytes ? memset(bytes, 0, count * size) : NULL;
}

WRAP(void *, reallocarray, void *old, size_t count, size_t size)
{
	void *bytes = __wrap_malloc(count * size);

	if (bytes && old) {
		memcpy(bytes, old, weft_min(block_of(old)->size, count * size));
		sim_free(old);
	}
	return bytes;
}

WRAP(void *, realloc, void *old, size_t size)
{
	return __wrap_reallocarray(old, 1, size);
}

WRAP(char *, strdup, const char *text)
{
	char *copy = __wrap_malloc(strlen(text) + 1);

	return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

WRAP(int, asprintf, char **text, const char *format, ...)
{
	char buf[256];
	va_list args;
	int len;

	va_start(args, format);
	len = vsnprintf(buf, sizeof(buf), format, args);
	va_end(args);
	require((size_t)len < sizeof(buf), "a text is too long");
	*text = __wrap_strdup(buf);
	return *text ? len : -1;
}

/* libc allocates the tree's node where the linker cannot see. Each key starts a block. */
WRAP(void *, tsearch, const void *key, void **tree, __compar_fn_t compare)
{
	if (!may_allocate())
		return NULL;
	block_of(key)->tree = tree;
	block_of(key)->compare = compare;
	return __real_tsearch(key, tree, compare);
}
