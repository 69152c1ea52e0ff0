/* SPDX-License-Identifier: BSD-2-Clause */
/* Adding, finding and removing addresses, under the lock of a private or a shared table. */
#include <inttypes.h>
#include <stdlib.h>

#include "util/av/av.h"

static void lock_table(struct weft_av *av)
{
	if (!av->share) {
		weft_lock(&av->lock);
	} else if (pthread_mutex_lock(av->share_mutex) == EOWNERDEAD) {
		weft_av_table_rebuild(av->table, av->table->size);
		pthread_mutex_consistent(av->share_mutex);
	}
}

static void unlock_table(struct weft_av *av)
{
	if (av->share)
		pthread_mutex_unlock(av->share_mutex);
	else
		weft_unlock(&av->lock);
}

static int make_room(struct weft_av *av, struct weft_query *query)
{
	size_t size = weft_av_table_next_size(av->table);

	if (size == av->table->size)
		return 0;
	size = weft_min(size, av->capacity);
	if (size == av->table->size) {
		weft_query_decline(query, "the vector is full, at %zu addresses", av->capacity);
		return -FI_ENOSPC;
	}
	if (!av->share) {
		void *table =
			reallocarray(av->table, 1, weft_av_table_bytes(av->table->addr_len, size));

		if (!table) {
			weft_query_decline(query, "there is no memory for it");
			return -FI_ENOMEM;
		}
		av->table = table;
	}
	weft_av_table_rebuild(av->table, (uint32_t)size);
	return 0;
}

/* On a read-only vector this only finds what another process has inserted. */
int weft_av_add(struct weft_av *av, const union weft_addr *addr, fi_addr_t *index,
		struct weft_query *query)
{
	int ret = 0;

	lock_table(av);
	*index = weft_av_table_find(av->table, addr);
	if (*index != FI_ADDR_NOTAVAIL) {
		struct weft_av_slot *slot = weft_av_table_at(av->table, *index);

		slot->inserts += !(av->flags & FI_READ) && slot->inserts != UINT32_MAX;
	} else if (av->flags & FI_READ) {
		weft_query_decline(query, "the vector is read-only, and does not have it");
		ret = -FI_EACCES;
	} else if (!(ret = make_room(av, query))) {
		*index = weft_av_table_add(av->table, addr);
	}
	unlock_table(av);
	return ret;
}

static int refuse_index(struct weft_av *av, fi_addr_t index)
{
	return weft_refuse(&av->object.log, FI_EINVAL, "no address is inserted at %" PRIu64, index);
}

/* The index is freed last, so that no insert can take it while endpoints know the old address. */
static int remove_one(struct weft_av *av, fi_addr_t index)
{
	struct weft_av_slot *slot;
	bool valid, last;

	weft_av_split(av, &index);
	lock_table(av);
	slot = weft_av_table_at(av->table, index);
	valid = slot;
	last = valid && slot->inserts == 1;
	if (last)
		weft_av_table_remove(av->table, index);
	else if (valid)
		slot->inserts--;
	unlock_table(av);
	if (!last)
		return valid ? 0 : refuse_index(av, index);

	weft_lock(&av->workers.lock);
	for (size_t i = 0; i < av->workers.count; i++) {
		struct weft_worker *worker = av->workers.members[i];

		weft_lock(worker->lock);
		if (worker->enabled && worker->forget)
			worker->forget(worker->arg, index);
		weft_unlock(worker->lock);
	}
	weft_unlock(&av->workers.lock);

	lock_table(av);
	weft_av_table_free_index(av->table, index);
	unlock_table(av);
	return 0;
}

int weft_av_remove(struct fid_av *fid, fi_addr_t *indices, size_t count, uint64_t flags)
{
	struct weft_av *av = weft_container_of(fid, struct weft_av, fid);
	int ret = weft_check_flags(&av->object.log, "fi_av_remove", flags, 0);

	if (ret)
		return ret;
	if (count && !indices)
		return weft_refuse_null(&av->object.log, "fi_av_remove", "fi_addr");
	if (av->flags & FI_READ)
		return weft_refuse(&av->object.log, FI_EACCES, "the vector is read-only");
	for (size_t i = 0; i < count; i++)
		if (remove_one(av, indices[i]))
			ret = -FI_EINVAL;
	return ret;
}

int weft_av_get(struct weft_av *av, fi_addr_t index, union weft_addr *addr)
{
	struct weft_av_slot *slot;

	*addr = (union weft_addr){ 0 };
	lock_table(av);
	slot = weft_av_table_at(av->table, index);
	if (slot)
		memcpy(addr, slot->addr, av->notation.format->len);
	unlock_table(av);
	return slot ? 0 : -FI_EINVAL;
}

fi_addr_t weft_av_find(struct weft_av *av, const union weft_addr *addr)
{
	fi_addr_t index;

	lock_table(av);
	index = weft_av_table_find(av->table, addr);
	unlock_table(av);
	return index;
}

int weft_av_lookup(struct fid_av *fid, fi_addr_t index, void *buf, size_t *len)
{
	struct weft_av *av = weft_container_of(fid, struct weft_av, fid);
	union weft_addr addr;

	if (!len || (*len && !buf))
		return weft_refuse_null(&av->object.log, "fi_av_lookup", "addr or addrlen");
	weft_av_split(av, &index);
	if (weft_av_get(av, index, &addr))
		return refuse_index(av, index);
	*len = weft_notation_write(av->notation, &addr, buf, *len);
	return 0;
}
