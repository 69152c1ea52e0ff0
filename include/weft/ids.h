/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An id table: numbers that name objects on the wire. An id is a slot's index under 40 bits that
 * differ from one use of the slot to the next, so a stale or made-up id finds nothing. 0 is no id.
 * An index is always below the greatest number of ids that the table has held at once.
 *
 * Context: the caller locks. Nothing is logged.
 */
#ifndef WEFT_IDS_H
#define WEFT_IDS_H

#include <weft/base.h>

#define WEFT_ID_INDEX_BITS 24
#define WEFT_ID_INDEX_MASK ((UINT32_C(1) << WEFT_ID_INDEX_BITS) - 1)

/* Zero it to start. The members are Weft's. */
struct weft_ids {
	struct weft_id_slot {
		uint64_t id; /* 0 if the slot is free. */
		union {
			void *object;
			uint32_t next_free;
		};
	} * slots;
	uint32_t count, first_free;
	uint64_t serial;
};

/** weft_ids_add() - Return a new id for @object, or 0 without memory. */
WEFT_API uint64_t weft_ids_add(struct weft_ids *ids, void *object);

/** weft_ids_add_random() - The same, but the id is hard to guess, which costs a system call. */
WEFT_API uint64_t weft_ids_add_random(struct weft_ids *ids, void *object);

/** weft_ids_next() - Return what weft_ids_add() will return next, or 0 if that is not sure. */
static inline uint64_t weft_ids_next(const struct weft_ids *ids)
{
	uint64_t upper = (ids->serial + 1) << WEFT_ID_INDEX_BITS;

	return upper && ids->first_free != ids->count ? upper | ids->first_free : 0;
}

/** weft_ids_find() - Return the object that has @id, which may be any number, or NULL. */
static inline void *weft_ids_find(const struct weft_ids *ids, uint64_t id)
{
	uint32_t index = id & WEFT_ID_INDEX_MASK;

	return id && index < ids->count && ids->slots[index].id == id ? ids->slots[index].object :
									NULL;
}

/** weft_ids_at() - Return the object in slot @index, or NULL: for a wire too narrow for an id. */
static inline void *weft_ids_at(const struct weft_ids *ids, size_t index)
{
	return index < ids->count && ids->slots[index].id ? ids->slots[index].object : NULL;
}

/** weft_ids_remove() - Forget an id that is in the table, or do nothing for 0. */
static inline void weft_ids_remove(struct weft_ids *ids, uint64_t id)
{
	uint32_t index = id & WEFT_ID_INDEX_MASK;

	if (!id)
		return;
	ids->slots[index].id = 0;
	ids->slots[index].next_free = ids->first_free;
	ids->first_free = index;
}

/** weft_ids_close() - Free the table. */
WEFT_API void weft_ids_close(struct weft_ids *ids);

#endif
