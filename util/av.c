/* SPDX-License-Identifier: BSD-2-Clause */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <weft/iov.h>

#include "util/av.h"
#include "util/compat.h"
#include "util/ep.h"

#define BLOCK_ENTRIES 64
#define BLOCKS_MAX (UINT32_MAX / BLOCK_ENTRIES)

struct av_entry {
	struct weft_hash_node node;
	uint32_t index;
	uint32_t inserts; /* An address that was inserted twice must be removed twice. */
	uint8_t addr[];
};

/* Entries live in blocks so that they do not move when the vector grows. */
struct av_block {
	uint64_t used; /* A bit for each entry. */
	uint64_t entries[];
};

const char *weft_addr_import(const struct weft_addr_format *format, union weft_addr *addr,
			     const void *bytes, size_t len)
{
	*addr = (union weft_addr){ 0 };
	if (len < format->len)
		return "it is too short";
	memcpy(addr, bytes, format->len);
	return format->normalize(addr);
}

static struct av_entry *entry_at(struct weft_av *av, fi_addr_t index)
{
	char *entries = (char *)av->blocks[index / BLOCK_ENTRIES]->entries;

	return (void *)(entries + index % BLOCK_ENTRIES * av->entry_size);
}

static uint64_t bit_of(fi_addr_t index)
{
	return UINT64_C(1) << index % BLOCK_ENTRIES;
}

static struct av_entry *used_entry_at(struct weft_av *av, fi_addr_t index)
{
	if (index / BLOCK_ENTRIES >= av->block_count ||
	    !(av->blocks[index / BLOCK_ENTRIES]->used & bit_of(index)))
		return NULL;
	return entry_at(av, index);
}

static uint64_t hash_of(const struct weft_av *av, const union weft_addr *addr)
{
	return weft_hash_bytes(addr, av->format->len, 0);
}

static struct av_entry *find_entry(struct weft_av *av, const union weft_addr *addr)
{
	uint64_t hash = hash_of(av, addr);

	weft_hash_for_each(node, &av->by_address, hash) {
		struct av_entry *entry = weft_container_of(node, struct av_entry, node);

		if (!memcmp(entry->addr, addr->bytes, av->format->len))
			return entry;
	}
	return NULL;
}

static bool add_block(struct weft_av *av)
{
	size_t count = av->block_count;
	struct av_block *block;

	if (count == BLOCKS_MAX)
		return false;
	if (!(count & (count - 1))) { /* The directory doubles. */
		struct av_block **blocks =
			reallocarray(av->blocks, count ? 2 * count : 1, sizeof(struct av_block *));

		if (!blocks)
			return false;
		av->blocks = blocks;
	}
	block = malloc(sizeof(*block) + BLOCK_ENTRIES * av->entry_size);
	if (!block)
		return false;
	block->used = 0;
	av->blocks[av->block_count++] = block;
	return true;
}

/* Take the lowest index that is free, as fi_av(3) demands of a table. */
static struct av_entry *add_entry(struct weft_av *av, const union weft_addr *addr)
{
	struct av_entry *entry;
	struct av_block *block;
	fi_addr_t index;

	while (av->first_gap < av->block_count && av->blocks[av->first_gap]->used == UINT64_MAX)
		av->first_gap++;
	if (av->first_gap == av->block_count && !add_block(av))
		return NULL;
	block = av->blocks[av->first_gap];
	index = av->first_gap * BLOCK_ENTRIES + (size_t)__builtin_ctzll(~block->used);
	block->used |= bit_of(index);
	entry = entry_at(av, index);
	entry->index = (uint32_t)index;
	entry->inserts = 0;
	memcpy(entry->addr, addr, av->format->len);
	weft_hash_insert(&av->by_address, &entry->node, hash_of(av, addr));
	return entry;
}

static int insert_one(struct weft_av *av, const void *bytes, fi_addr_t *index)
{
	union weft_addr addr;
	const char *fault = weft_addr_import(av->format, &addr, bytes, av->format->len);
	struct av_entry *entry;

	*index = FI_ADDR_NOTAVAIL;
	if (fault)
		return weft_refuse(&av->object.log, FI_EINVAL, "cannot insert an address: %s",
				   fault);
	weft_lock(&av->lock);
	entry = find_entry(av, &addr);
	if (!entry)
		entry = add_entry(av, &addr);
	if (entry) {
		entry->inserts++;
		*index = entry->index;
	}
	weft_unlock(&av->lock);
	return entry ? 0 : weft_refuse(&av->object.log, FI_ENOMEM, "no memory for an address");
}

static int av_insert(struct fid_av *fid, const void *addr, size_t count, fi_addr_t *indices,
		     uint64_t flags, void *context)
{
	struct weft_av *av = weft_container_of(fid, struct weft_av, fid);
	int ret = weft_check_flags(&av->object.log, "fi_av_insert", flags, FI_MORE | FI_SYNC_ERR);
	int *errors = flags & FI_SYNC_ERR ? context : NULL;
	int inserted = 0;

	if (ret)
		return ret;
	if (count && (!addr || (flags & FI_SYNC_ERR && !errors)))
		return weft_refuse_null(&av->object.log, "fi_av_insert",
					addr ? "context, with FI_SYNC_ERR," : "addr");
	if (count > INT32_MAX)
		return weft_refuse(&av->object.log, FI_EINVAL, "too many addresses for one call");
	for (size_t i = 0; i < count; i++) {
		fi_addr_t index;

		ret = insert_one(av, (const char *)addr + i * av->format->len, &index);
		inserted += !ret;
		if (indices)
			indices[i] = index;
		if (errors)
			errors[i] = -ret;
	}
	return inserted;
}

static int refuse_index(struct weft_av *av, fi_addr_t index)
{
	return weft_refuse(&av->object.log, FI_EINVAL, "no address is inserted at %" PRIu64, index);
}

/* The index is freed last, so that no insert can take it while endpoints still know the old. */
static int remove_one(struct weft_av *av, fi_addr_t index)
{
	struct av_entry *entry;
	bool valid, last;

	weft_lock(&av->lock);
	entry = used_entry_at(av, index);
	valid = entry && entry->inserts;
	last = valid && !--entry->inserts;
	if (last)
		weft_hash_remove(&av->by_address, &entry->node);
	weft_unlock(&av->lock);
	if (!last)
		return valid ? 0 : refuse_index(av, index);

	weft_lock(&av->endpoints.lock);
	for (size_t i = 0; i < av->endpoints.count; i++)
		weft_ep_forget(av->endpoints.members[i], index);
	weft_unlock(&av->endpoints.lock);

	weft_lock(&av->lock);
	av->blocks[index / BLOCK_ENTRIES]->used &= ~bit_of(index);
	av->first_gap = weft_min(av->first_gap, index / BLOCK_ENTRIES);
	weft_unlock(&av->lock);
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
	for (size_t i = 0; i < count; i++)
		if (remove_one(av, indices[i]))
			ret = -FI_EINVAL;
	return ret;
}

int weft_av_get(struct weft_av *av, fi_addr_t index, union weft_addr *addr)
{
	struct av_entry *entry;
	bool valid;

	*addr = (union weft_addr){ 0 };
	weft_lock(&av->lock);
	entry = used_entry_at(av, index);
	valid = entry && entry->inserts;
	if (valid)
		memcpy(addr, entry->addr, av->format->len);
	weft_unlock(&av->lock);
	return valid ? 0 : -FI_EINVAL;
}

fi_addr_t weft_av_find(struct weft_av *av, const union weft_addr *addr)
{
	struct av_entry *entry;
	fi_addr_t index;

	weft_lock(&av->lock);
	entry = find_entry(av, addr);
	index = entry ? entry->index : FI_ADDR_NOTAVAIL;
	weft_unlock(&av->lock);
	return index;
}

static int av_lookup(struct fid_av *fid, fi_addr_t index, void *buf, size_t *len)
{
	struct weft_av *av = weft_container_of(fid, struct weft_av, fid);
	union weft_addr addr;

	if (!len || (*len && !buf))
		return weft_refuse_null(&av->object.log, "fi_av_lookup", "addr or addrlen");
	if (weft_av_get(av, index, &addr))
		return refuse_index(av, index);
	weft_copy(buf, &addr, weft_min(*len, av->format->len));
	*len = av->format->len;
	return 0;
}

static const char *av_straddr(struct fid_av *fid, const void *bytes, char *buf, size_t *len)
{
	struct weft_av *av = weft_container_of(fid, struct weft_av, fid);
	char text[WEFT_ADDR_TEXT_MAX] = "(not an address)";
	union weft_addr addr;

	if (!bytes || !len || (*len && !buf)) {
		weft_log_warn(&av->object.log, "fi_av_straddr: addr, buf or len is NULL");
		return NULL;
	}
	if (!weft_addr_import(av->format, &addr, bytes, av->format->len))
		av->format->print(&addr, text);
	*len = (size_t)snprintf(buf, *len, "%s", text) + 1;
	return buf;
}

static int av_close(struct fid *fid)
{
	struct weft_av *av = weft_container_of(fid, struct weft_av, fid.fid);
	int ret = weft_object_check_idle(&av->object, "address vector");

	if (ret)
		return ret;
	for (size_t i = 0; i < av->block_count; i++)
		free(av->blocks[i]);
	free(av->blocks);
	weft_hash_clear(&av->by_address);
	weft_object_fini(&av->object);
	free(av);
	return 0;
}

static const struct fi_ops fid_ops = { WEFT_FID_OPS(av_close), WEFT_NO_BIND, WEFT_NO_CONTROL };

static const struct fi_ops_av av_ops = {
	.size = WEFT_SIZE_THROUGH(struct fi_ops_av, straddr),
	.insert = av_insert,
	.remove = av_remove,
	.lookup = av_lookup,
	.straddr = av_straddr,
	WEFT_NOSYS(fi_ops_av, insertsvc, naming),
	WEFT_NOSYS(fi_ops_av, insertsym, naming),
};

struct weft_av *weft_av_of(struct fid *fid)
{
	return fid && fid->ops == &fid_ops ? weft_container_of(fid, struct weft_av, fid.fid) : NULL;
}

int weft_av_open(struct fid_domain *domain_fid, struct fi_av_attr *attr, struct fid_av **fid,
		 void *context)
{
	struct weft_domain *domain = weft_domain_of(domain_fid);
	const struct weft_log *log = &domain->object.log;
	struct weft_av *av;

	if (!attr || !fid)
		return weft_refuse_null(log, "fi_av_open", "attr or av");
	if (attr->name || attr->flags & (FI_EVENT | FI_READ))
		return weft_refuse(log, FI_ENOSYS,
				   "named and asynchronous vectors are not offered");
	if (weft_check_flags(log, "fi_av_open", attr->flags, FI_SYMMETRIC))
		return -FI_EBADFLAGS;
	if ((unsigned int)attr->type > FI_AV_TABLE)
		return weft_refuse(log, FI_EINVAL, "%d is not a type of address vector",
				   attr->type);
	av = calloc(1, sizeof(*av));
	if (!av)
		return -FI_ENOMEM;
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	weft_object_init(&av->object, &domain->object, FI_LOG_AV);
	av->format = domain->addr_format;
	av->entry_size = (sizeof(struct av_entry) + av->format->len + 7) & ~(size_t)7;
	weft_lock_init(&av->lock, domain->threaded);
	weft_lock_init(&av->endpoints.lock, domain->threaded);
	weft_hash_init(&av->by_address);
	av->fid.ops = (struct fi_ops_av *)&av_ops;
	weft_object_publish(&av->object, &av->fid.fid, FI_CLASS_AV, &fid_ops, context);
	*fid = &av->fid;
	return 0;
}
