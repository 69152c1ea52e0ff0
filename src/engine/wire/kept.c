/* SPDX-License-Identifier: BSD-2-Clause */
/* Kept bytes are a list of extents, each in a block of copies or in a lender's memory. */
#include <errno.h>
#include <sys/uio.h>
#include <unistd.h>

#include "src/engine/wire/kept.h"

/* A quiet peer takes a small block, and only until its receipt comes. */
#define SMALL_BLOCK 1024
#define LARGE_BLOCK 16384

struct block {
	size_t users, used;
	bool is_large;
	uint8_t bytes[];
};

struct extent {
	struct weft_list node;
	const uint8_t *bytes;
	size_t len;
	struct block *block;   /* Either this, */
	struct lender *lender; /* or this. */
	struct extent *newer;  /* The lender's next extent. Its newest leads to its oldest. */
};

void kept_pools_init(struct kept_pools *pools)
{
	weft_pool_init(&pools->extents, sizeof(struct extent), 1024);
	weft_pool_init(&pools->blocks[0], sizeof(struct block) + SMALL_BLOCK, 64);
	weft_pool_init(&pools->blocks[1], sizeof(struct block) + LARGE_BLOCK, 128);
}

void kept_pools_fini(struct kept_pools *pools)
{
	weft_pool_fini(&pools->extents);
	weft_pool_fini(&pools->blocks[0]);
	weft_pool_fini(&pools->blocks[1]);
}

void kept_pools_trim(struct kept_pools *pools)
{
	weft_pool_fini(&pools->blocks[1]);
}

void kept_init(struct kept *kept, struct kept_pools *pools)
{
	*kept = (struct kept){ .pools = pools };
	weft_list_init(&kept->extents);
}

static struct extent *extent_of(struct weft_list *node)
{
	return weft_container_of(node, struct extent, node);
}

/* NOLINTBEGIN(clang-analyzer-unix.Malloc,clang-analyzer-core.NullDereference): it loses the lists
 */

/* A borrowed extent must be its lender's oldest. */
static void extent_free(struct kept *kept, struct extent *extent)
{
	struct block *block = extent->block;

	if (extent->lender && extent->lender->newest == extent)
		extent->lender->newest = NULL;
	else if (extent->lender)
		extent->lender->newest->newer = extent->newer;
	if (block && !--block->users) {
		if (kept->block == block)
			kept->block = NULL;
		weft_pool_put(&kept->pools->blocks[block->is_large], block);
	}
	weft_list_unlink(&extent->node);
	weft_pool_put(&kept->pools->extents, extent);
}

/* Take @len bytes off an extent's start. */
static void shorten(struct kept *kept, struct extent *extent, size_t len)
{
	extent->bytes += len;
	extent->len -= len;
	if (!extent->len)
		extent_free(kept, extent);
}

void kept_drop(struct kept *kept, uint64_t position)
{
	while (kept->start < position && !weft_list_empty(&kept->extents)) {
		struct extent *first = extent_of(kept->extents.next);
		size_t len = weft_min(first->len, position - kept->start);

		kept->start += len;
		shorten(kept, first, len);
	}
}

static WEFT_COLD void run_out(struct kept *kept)
{
	kept_drop(kept, UINT64_MAX);
	kept->start = kept->end;
}

static size_t room_in(const struct block *block)
{
	return block ? (block->is_large ? LARGE_BLOCK : SMALL_BLOCK) - block->used : 0;
}

/* Put an empty extent before @next, in a block that has room. NULL without memory. */
static struct extent *open_extent(struct kept *kept, struct weft_list *next)
{
	struct extent *extent = weft_pool_get(&kept->pools->extents);
	bool is_large = kept->end - kept->start > SMALL_BLOCK;
	struct block *block = kept->block;

	if (!extent)
		return NULL;
	if (!room_in(block)) {
		block = weft_pool_get(&kept->pools->blocks[is_large]);
		if (!block) {
			weft_pool_put(&kept->pools->extents, extent);
			return NULL;
		}
		*block = (struct block){ .is_large = is_large };
		kept->block = block;
	}
	*extent = (struct extent){ .bytes = block->bytes + block->used, .block = block };
	block->users++;
	weft_list_append(next, &extent->node);
	return extent;
}

/* Tell whether the extent at @node can grow into the room that the present block has. */
static bool ends_block(const struct kept *kept, struct weft_list *node)
{
	const struct extent *extent = extent_of(node);
	const struct block *block = kept->block;

	return node != &kept->extents && room_in(block) && extent->block == block &&
	       extent->bytes + extent->len == block->bytes + block->used;
}

/* The peer has whatever is gone, so no replay will need that. False if the kernel refuses. */
static WEFT_COLD bool copy_what_is_left(void *to, const void *from, size_t len)
{
	memset(to, 0, len);
	return process_vm_readv(getpid(), &(struct iovec){ to, len }, 1,
				&(struct iovec){ (void *)from, len }, 1, 0) >= 0 ||
	       errno == EFAULT;
}

/* Put a copy of the bytes into the list, before @next. Return whether that could be done. */
static bool copy_before(struct kept *kept, struct weft_list *next, const uint8_t *bytes, size_t len,
			bool may_be_gone)
{
	while (len) {
		struct extent *extent = ends_block(kept, next->prev) ? extent_of(next->prev) :
								       open_extent(kept, next);
		struct block *block = kept->block;
		size_t part;

		if (!extent)
			return false;
		part = weft_min(len, room_in(block));
		block->used += part;
		extent->len += part;
		if (!may_be_gone)
			memcpy(block->bytes + block->used - part, bytes, part);
		else if (!copy_what_is_left(block->bytes + block->used - part, bytes, part))
			return false;
		bytes += part;
		len -= part;
	}
	return true;
}

void kept_copy(struct kept *kept, const void *bytes, size_t len)
{
	kept->end += len;
	if (!copy_before(kept, &kept->extents, bytes, len, false))
		run_out(kept);
}

void kept_borrow(struct kept *kept, const void *bytes, size_t len, struct lender *lender)
{
	struct extent *newest = lender->newest, *extent;

	kept->end += len;
	if (newest && &newest->node == kept->extents.prev && newest->bytes + newest->len == bytes) {
		newest->len += len;
		return;
	}
	extent = weft_pool_get(&kept->pools->extents);
	if (!extent) {
		run_out(kept);
		return;
	}
	*extent = (struct extent){ .bytes = bytes, .len = len, .lender = lender };
	extent->newer = newest ? newest->newer : extent;
	if (newest)
		newest->newer = extent;
	lender->newest = extent;
	weft_list_append(&kept->extents, &extent->node);
}

void kept_give_back(struct kept *kept, struct lender *lender, size_t most)
{
	while (most && lender->newest) {
		struct extent *oldest = lender->newest->newer;
		size_t len = weft_min(oldest->len, most);

		if (copy_before(kept, &oldest->node, oldest->bytes, len, lender->may_be_gone))
			shorten(kept, oldest, len);
		else
			run_out(kept);
		most -= len;
	}
}

/* NOLINTEND(clang-analyzer-unix.Malloc,clang-analyzer-core.NullDereference) */

size_t kept_describe(const struct kept *kept, uint64_t position, struct iovec *iov, size_t most)
{
	size_t skip = position - kept->start, count = 0;

	for (struct weft_list *node = kept->extents.next; node != &kept->extents && count < most;
	     node = node->next) {
		const struct extent *extent = extent_of(node);

		if (skip < extent->len)
			iov[count++] = (struct iovec){ (void *)(extent->bytes + skip),
						       extent->len - skip };
		skip -= weft_min(skip, extent->len);
	}
	return count;
}
