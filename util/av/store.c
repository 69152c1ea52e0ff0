/* SPDX-License-Identifier: BSD-2-Clause */
/* Adding, finding and removing addresses and user ids, under the lock of a private or a shared
 * table. */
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

static fi_addr_t default_user_id(const struct weft_av *av, fi_addr_t index)
{
	return av->flags & FI_AV_USER_ID ? FI_ADDR_NOTAVAIL : index;
}

/* Make room for the user id of any index that the table has now, or gets from one more insert. */
static int reserve_user_ids(struct weft_av *av)
{
	size_t count = weft_av_table_next_size(av->table);
	fi_addr_t *ids;

	if (count <= av->user_id_count)
		return 0;
	ids = reallocarray(av->user_ids, count, sizeof(*ids));
	if (!ids)
		return -FI_ENOMEM;
	av->user_ids = ids;
	for (; av->user_id_count < count; av->user_id_count++)
		ids[av->user_id_count] = default_user_id(av, av->user_id_count);
	return 0;
}

static bool is_firewalled_at(struct weft_av *av, fi_addr_t index)
{
	const struct weft_av_slot *slot = weft_av_table_at(av->table, index);

	return slot && slot->is_firewalled;
}

/* On a read-only vector this only finds what another process has inserted. */
int weft_av_add(struct weft_av *av, const union weft_addr *addr, const fi_addr_t *user_id,
		bool is_firewalled, fi_addr_t *index, struct weft_query *query)
{
	int ret = 0;

	lock_table(av);
	*index = weft_av_table_find(av->table, addr);
	if (user_id && (ret = reserve_user_ids(av))) {
		weft_query_decline(query, "there is no memory for its user id");
		*index = FI_ADDR_NOTAVAIL;
	} else if (av->flags & FI_READ && is_firewalled && !is_firewalled_at(av, *index)) {
		weft_query_decline(
			query,
			"the vector is read-only, and does not have it with FI_FIREWALL_ADDR");
		*index = FI_ADDR_NOTAVAIL;
		ret = -FI_EACCES;
	} else if (*index != FI_ADDR_NOTAVAIL) {
		struct weft_av_slot *slot = weft_av_table_at(av->table, *index);

		slot->inserts += !(av->flags & FI_READ) && slot->inserts != UINT32_MAX;
	} else if (av->flags & FI_READ) {
		weft_query_decline(query, "the vector is read-only, and does not have it");
		ret = -FI_EACCES;
	} else if (!(ret = make_room(av, query))) {
		*index = weft_av_table_add(av->table, addr);
	}
	if (!ret && !(av->flags & FI_READ))
		weft_av_table_at(av->table, *index)->is_firewalled = is_firewalled;
	if (!ret && user_id)
		av->user_ids[*index] = *user_id;
	unlock_table(av);
	return ret;
}

static int refuse_index(struct weft_av *av, fi_addr_t index)
{
	return weft_refuse(&av->object.log, FI_EINVAL, "no address is inserted at %" PRIu64, index);
}

/* Another process could give an index of a named vector to a new address, and leave the old id. */
int weft_av_allow_user_ids(struct weft_av *av)
{
	if (av->share)
		return weft_refuse(&av->object.log, FI_EOPNOTSUPP,
				   "a named vector has no user ids");
	weft_lock(&av->workers.lock);
	for (size_t i = atomic_exchange(&av->has_user_ids, true) ? 0 : av->workers.count; i--;) {
		struct weft_worker *worker = av->workers.members[i];

		weft_worker_lock(worker);
		worker->reconfigure(worker);
		weft_worker_unlock(worker);
	}
	weft_unlock(&av->workers.lock);
	return 0;
}

fi_addr_t weft_av_user_id(struct weft_av *av, fi_addr_t index)
{
	fi_addr_t id;

	lock_table(av);
	id = index < av->user_id_count ? av->user_ids[index] : default_user_id(av, index);
	unlock_table(av);
	return id;
}

int weft_av_set_user_id(struct fid_av *fid, fi_addr_t index, fi_addr_t user_id, uint64_t flags)
{
	struct weft_av *av = weft_container_of(fid, struct weft_av, fid);
	int ret = weft_check_flags(&av->object.log, "fi_av_set_user_id", flags,
				   FI_AV_USER_ID | WEFT_HARMLESS_FLAGS);

	if (ret || (ret = weft_av_allow_user_ids(av)))
		return ret;
	weft_av_split(av, &index);
	lock_table(av);
	ret = weft_av_table_at(av->table, index) ? reserve_user_ids(av) : refuse_index(av, index);
	if (!ret)
		av->user_ids[index] = user_id;
	unlock_table(av);
	return ret;
}

/*
 * The index is freed last, so that no insert can take it while endpoints know the old address. An
 * index that has no address is as removed as it can be.
 */
static void remove_one(struct weft_av *av, fi_addr_t index)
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
	if (!valid)
		weft_log_warn(&av->object.log, "fi_av_remove: no address is inserted at %" PRIu64,
			      index);
	if (!last)
		return;

	weft_lock(&av->workers.lock);
	for (size_t i = 0; i < av->workers.count; i++) {
		struct weft_worker *worker = av->workers.members[i];

		weft_worker_lock(worker);
		if (worker->enabled && worker->forget)
			worker->forget(worker->arg, index);
		weft_worker_unlock(worker);
	}
	weft_unlock(&av->workers.lock);

	lock_table(av);
	if (index < av->user_id_count)
		av->user_ids[index] = default_user_id(av, index);
	weft_av_table_free_index(av->table, index);
	unlock_table(av);
}

int weft_av_remove(struct fid_av *fid, fi_addr_t *indices, size_t count, uint64_t flags)
{
	struct weft_av *av = weft_container_of(fid, struct weft_av, fid);
	int ret = weft_check_flags(&av->object.log, "fi_av_remove", flags,
				   FI_AV_USER_ID | WEFT_HARMLESS_FLAGS);

	if (ret)
		return ret;
	if (count && !indices)
		return weft_refuse_null(&av->object.log, "fi_av_remove", "fi_addr");
	if (av->flags & FI_READ)
		return weft_refuse(&av->object.log, FI_EACCES, "the vector is read-only");
	for (size_t i = 0; i < count; i++)
		remove_one(av, indices[i]);
	return 0;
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

size_t weft_av_end(struct weft_av *av)
{
	size_t end;

	lock_table(av);
	end = av->table->end;
	unlock_table(av);
	return end;
}

fi_addr_t weft_av_find(struct weft_av *av, const union weft_addr *addr)
{
	fi_addr_t index;

	lock_table(av);
	index = weft_av_table_find(av->table, addr);
	unlock_table(av);
	return index;
}

bool weft_av_is_firewalled(struct weft_av *av, const union weft_addr *addr)
{
	bool is_firewalled;

	lock_table(av);
	is_firewalled = is_firewalled_at(av, weft_av_table_find(av->table, addr));
	unlock_table(av);
	return is_firewalled;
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
