/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening and closing an address vector. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/shm.h>

#include "util/av/av.h"
#include "util/base/log.h"
#include "util/queue/eq.h"

#define RX_CTX_BITS_MAX 32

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
		shmdt(av->share);
	else
		free(av->table);
	free(av->user_ids);
	weft_object_fini(&av->object);
	free(av);
	return 0;
}

static int av_bind(struct fid *fid, struct fid *bound, uint64_t flags)
{
	struct weft_av *av = weft_container_of(fid, struct weft_av, fid.fid);
	int ret = weft_check_flags(&av->object.log, "fi_av_bind", flags, WEFT_HARMLESS_FLAGS);

	return ret ? ret : weft_eq_bind(&av->eq, bound, &av->object.log);
}

static const struct fi_ops fid_ops = { WEFT_FID_OPS(av_close), .bind = av_bind, WEFT_NO_CONTROL };

static ssize_t no_auth_keys(void)
{
	return weft_refuse(&weft_core_log, FI_ENOSYS,
			   "not offered: authorization keys in a vector");
}

/* The layout of struct fi_ops_av from API 1.20 on, whichever headers this is built on. */
static const struct {
	size_t size;
	__typeof__(weft_av_insert) *insert;
	__typeof__(weft_av_insertsvc) *insertsvc;
	__typeof__(weft_av_insertsym) *insertsym;
	__typeof__(weft_av_remove) *remove;
	__typeof__(weft_av_lookup) *lookup;
	__typeof__(av_straddr) *straddr;
	ssize_t (*av_set)(void), (*insert_auth_key)(void), (*lookup_auth_key)(void);
	__typeof__(weft_av_set_user_id) *set_user_id;
} av_ops = {
	.size = sizeof(av_ops),
	.insert = weft_av_insert,
	.insertsvc = weft_av_insertsvc,
	.insertsym = weft_av_insertsym,
	.remove = weft_av_remove,
	.lookup = weft_av_lookup,
	.straddr = av_straddr,
	.av_set = weft_no_collectives,
	.insert_auth_key = no_auth_keys,
	.lookup_auth_key = no_auth_keys,
	.set_user_id = weft_av_set_user_id,
};

struct weft_av *weft_av_of(struct fid *fid)
{
	return fid && fid->ops == &fid_ops ? weft_container_of(fid, struct weft_av, fid.fid) : NULL;
}

static int check_attr(const struct weft_log *log, const struct fi_av_attr *attr)
{
	if (weft_check_flags(log, "fi_av_open", attr->flags,
			     FI_SYMMETRIC | FI_EVENT | FI_READ | FI_AV_USER_ID))
		return -FI_EBADFLAGS;
	if ((unsigned int)attr->type > FI_AV_TABLE)
		return weft_refuse(log, FI_EINVAL, "%d is not a type of address vector",
				   attr->type);
	if ((unsigned int)attr->rx_ctx_bits > RX_CTX_BITS_MAX)
		return weft_refuse(log, FI_EINVAL, "rx_ctx_bits must be from 0 to %d",
				   RX_CTX_BITS_MAX);
	if (attr->flags & FI_AV_USER_ID && attr->name)
		return weft_refuse(log, FI_EOPNOTSUPP, "a named vector has no user ids");
	return 0;
}

static int open_private_table(struct weft_av *av)
{
	av->table = calloc(1, sizeof(*av->table));
	if (!av->table)
		return -FI_ENOMEM;
	av->table->addr_len = (uint32_t)av->notation.format->len;
	av->capacity = WEFT_AV_SLOTS_MAX;
	return 0;
}

int weft_av_open(struct weft_progress_domain *domain, const char *domain_name,
		 struct weft_notation notation, uint64_t insert_flags, struct fi_av_attr *attr,
		 struct fid_av **fid, void *context)
{
	struct weft_av *av;
	int ret;

	if (!attr || !fid)
		return weft_refuse_null(&domain->object->log, "fi_av_open", "attr or av");
	ret = check_attr(&domain->object->log, attr);
	if (ret)
		return ret;
	av = calloc(1, sizeof(*av));
	if (!av)
		return -FI_ENOMEM;
	weft_object_init(&av->object, domain->object, FI_LOG_AV);
	av->notation = notation;
	av->insert_flags = insert_flags;
	av->flags = attr->flags & ~(attr->name ? 0 : FI_READ); /* Nobody else could fill it. */
	av->has_user_ids = attr->flags & FI_AV_USER_ID;
	av->rx_ctx_bits = (unsigned int)attr->rx_ctx_bits;
	ret = attr->name ? weft_av_share_open(av, domain_name, attr) : open_private_table(av);
	if (ret) {
		free(av);
		return ret;
	}
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	if (attr->name && !attr->map_addr) /* Any map_addr will do: no index depends on it. */
		attr->map_addr = av->share;
	av->fid.ops = (struct fi_ops_av *)&av_ops;
	weft_object_publish(&av->object, &av->fid.fid, FI_CLASS_AV, &fid_ops, context);
	*fid = &av->fid;
	return 0;
}
