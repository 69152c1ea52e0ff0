/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The bytes that a connection has written and may have to write again. Short runs are copied. A
 * long run is only borrowed from its request, since the peer's receipt mostly comes before the
 * request has to let go of its data.
 *
 * Nothing here fails. Without memory all that is kept is dropped, which matters only if the channel
 * breaks before the peer has those bytes.
 */
#ifndef WEFT_ENGINE_WIRE_KEPT_H
#define WEFT_ENGINE_WIRE_KEPT_H

#include <weft/iov.h>
#include <weft/list.h>

#include "util/base/pool.h"

struct extent;
struct block;

/* What all the connections of an endpoint share. */
struct kept_pools {
	struct weft_pool extents, blocks[2]; /* Small blocks, and large ones. */
};

struct kept {
	uint64_t start, end; /* Positions in the connection's stream. */
	struct weft_list extents;
	struct block *block; /* Where the next copy goes, or NULL. */
	struct kept_pools *pools;
};

/* Part of whatever lends its memory. While @newest is not NULL, that memory must stay as it is. */
struct lender {
	struct extent *newest;
	/*
	 * The memory is a region's, and the application may free it as soon as the peer has its
	 * bytes. So all of it is borrowed, and a copy of it must not fault.
	 */
	bool may_be_gone;
};

void kept_pools_init(struct kept_pools *pools);
void kept_pools_fini(struct kept_pools *pools);
/* Free the spare blocks that only heavy traffic needs. */
void kept_pools_trim(struct kept_pools *pools);

static inline bool kept_pools_need_trim(const struct kept_pools *pools)
{
	return pools->blocks[1].kept;
}

void kept_init(struct kept *kept, struct kept_pools *pools);
void kept_copy(struct kept *kept, const void *bytes, size_t len);
void kept_borrow(struct kept *kept, const void *bytes, size_t len, struct lender *lender);
/* Copy up to @most of the bytes that are borrowed from @lender, oldest first. */
void kept_give_back(struct kept *kept, struct lender *lender, size_t most);
/* Drop the bytes before @position. */
void kept_drop(struct kept *kept, uint64_t position);
/* Describe bytes from @position on, which must be kept. Return the number of entries. */
size_t kept_describe(const struct kept *kept, uint64_t position, struct iovec *iov, size_t most);

#endif
