/* SPDX-License-Identifier: BSD-2-Clause */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/av/av.h"
#include "util/ep/ep.h"
#include "util/info/compat.h"
#include "util/queue/eq.h"

#define RX_CTX_BITS_MAX 32

static void lock_table(struct weft_av *av)
{
	if (av->share)
		weft_av_share_lock(av->share);
	else
		weft_lock(&av->lock);
}

static void unlock_table(struct weft_av *av)
{
	if (av->share)
		weft_av_share_unlock(av->share);
	else
		weft_unlock(&av->lock);
}

static int make_room(struct weft_av *av, struct weft_query *query)
{
	size_t size = weft_av_table_next_size(av->table);
	size_t limit = av->share ? weft_av_share_capacity(av->share) : WEFT_AV_SLOTS_MAX;

	if (size == av->table->size)
		return 0;
	size = weft_min(size, limit);
	if (size == av->table->size) {
		weft_query_decline(query, "the vector is full, at %zu addresses", limit);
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

/* The index is freed last, so that no insert can take it while endpoints still know the old. */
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

	weft_lock(&av->endpoints.lock);
	for (size_t i = 0; i < av->endpoints.count; i++)
		weft_ep_forget(av->endpoints.members[i], index);
	weft_unlock(&av->endpoints.lock);

	lock_table(av);
	weft_av_table_free_index(av->table, index);
	unlock_table(av);
	return 0;
}

static int av_remove(struct fid_av *fid, fi_addr_t *indices, size_t count, uint64_t flags)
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

static int av_lookup(struct fid_av *fid, fi_addr_t index, void *buf, size_t *len)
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

static const char *av_straddr(struct fid_av *fid, const void *bytes, char *buf, size_t *len)
{
	struct weft_av *av = weft_container_of(fid, struct weft_av, fid);
	char text[WEFT_ADDR_TEXT_MAX] = "(not an address)";
	struct weft_query query = { .flags = FI_NUMERICHOST };
	union weft_addr addr;

	if (!bytes || !len || (*len && !buf)) {
		weft_log_warn(&av->object.log, "fi_av_straddr: addr, buf or len is NULL");
		return NULL;
	}
	if (!weft_notation_read(av->notation, bytes, WEFT_NAME_MAX, &query, &addr))
		av->notation.format->print(&addr, text);
	*len = (size_t)snprintf(buf, *len, "%s", text) + 1;
	return buf;
}

static int av_close(struct fid *fid)
{
	struct weft_av *av = weft_container_of(fid, struct weft_av, fid.fid);
	int ret = weft_object_check_idle(&av->object, "address vector");

	if (ret)
		return ret;
	weft_eq_forget(av->eq, fid);
	weft_eq_unbind(av->eq);
	if (av->share)
		weft_av_share_close(av->share);
	else
		free(av->table);
	weft_object_fini(&av->object);
	free(av);
	return 0;
}

static int av_bind(struct fid *fid, struct fid *bound, uint64_t flags)
{
	struct weft_av *av = weft_container_of(fid, struct weft_av, fid.fid);
	int ret = weft_check_flags(&av->object.log, "fi_av_bind", flags, 0);

	return ret ? ret : weft_eq_bind(&av->eq, bound, &av->object.log);
}

static const struct fi_ops fid_ops = { WEFT_FID_OPS(av_close), .bind = av_bind, WEFT_NO_CONTROL };

static const struct fi_ops_av av_ops = {
	.size = WEFT_SIZE_THROUGH(struct fi_ops_av, straddr),
	.insert = weft_av_insert,
	.insertsvc = weft_av_insertsvc,
	.insertsym = weft_av_insertsym,
	.remove = av_remove,
	.lookup = av_lookup,
	.straddr = av_straddr,
};

struct weft_av *weft_av_of(struct fid *fid)
{
	return fid && fid->ops == &fid_ops ? weft_container_of(fid, struct weft_av, fid.fid) : NULL;
}

static int check_attr(const struct weft_log *log, const struct fi_av_attr *attr)
{
	if (weft_check_flags(log, "fi_av_open", attr->flags, FI_SYMMETRIC | FI_EVENT | FI_READ))
		return -FI_EBADFLAGS;
	if ((unsigned int)attr->type > FI_AV_TABLE)
		return weft_refuse(log, FI_EINVAL, "%d is not a type of address vector",
				   attr->type);
	if ((unsigned int)attr->rx_ctx_bits > RX_CTX_BITS_MAX)
		return weft_refuse(log, FI_EINVAL, "rx_ctx_bits must be from 0 to %d",
				   RX_CTX_BITS_MAX);
	if (attr->flags & FI_READ && !attr->name)
		return weft_refuse(log, FI_EINVAL, "a read-only vector needs a name");
	return 0;
}

static int open_private_table(struct weft_av *av)
{
	av->table = calloc(1, sizeof(*av->table));
	if (!av->table)
		return -FI_ENOMEM;
	av->table->addr_len = (uint32_t)av->notation.format->len;
	return 0;
}

int weft_av_open(struct fid_domain *domain_fid, struct fi_av_attr *attr, struct fid_av **fid,
		 void *context)
{
	struct weft_domain *domain = weft_domain_of(domain_fid);
	struct weft_av *av;
	int ret;

	if (!attr || !fid)
		return weft_refuse_null(&domain->object.log, "fi_av_open", "attr or av");
	ret = check_attr(&domain->object.log, attr);
	if (ret)
		return ret;
	av = calloc(1, sizeof(*av));
	if (!av)
		return -FI_ENOMEM;
	weft_object_init(&av->object, &domain->object, FI_LOG_AV);
	av->notation = domain->notation;
	av->flags = attr->flags;
	av->rx_ctx_bits = (unsigned int)attr->rx_ctx_bits;
	weft_lock_init(&av->lock, domain->biased);
	weft_lock_init(&av->endpoints.lock, domain->biased);
	ret = attr->name ? weft_av_share_open(av, domain, attr) : open_private_table(av);
	if (ret) {
		free(av);
		return ret;
	}
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	if (attr->name && !attr->map_addr) /* Any will do: indices do not depend on it. */
		attr->map_addr = av->share;
	av->fid.ops = (struct fi_ops_av *)&av_ops;
	weft_object_publish(&av->object, &av->fid.fid, FI_CLASS_AV, &fid_ops, context);
	*fid = &av->fid;
	return 0;
}
