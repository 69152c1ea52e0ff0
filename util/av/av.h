/* SPDX-License-Identifier: BSD-2-Clause */
/* util/av: address vectors, private or shared between processes by name. */
#ifndef WEFT_UTIL_AV_H
#define WEFT_UTIL_AV_H

#include "util/av/table.h"
#include "util/info/info.h"
#include "util/queue/worker.h"

/* A map and a table are the same thing: an fi_addr_t is an index in both. */
struct weft_av {
	struct fid_av fid;
	struct weft_object object;
	struct weft_notation notation;
	uint64_t flags;
	uint64_t insert_flags; /* What the provider adds to the flags that any insert may have. */
	unsigned int rx_ctx_bits;
	struct weft_eq *eq;
	struct weft_member_list workers; /* Of the enabled endpoints, which are told of removals. */

	struct weft_lock lock; /* For the table, unless it is shared. */
	struct weft_av_table *table;
	size_t capacity;
	atomic_bool has_user_ids; /* Never cleared, and never set for a named vector. */
	fi_addr_t *user_ids;	  /* By index, under the lock. Indices past user_id_count have the
				     default. */
	size_t user_id_count;
	/* Set for a named vector. A removal by another process is told to no endpoint here. */
	struct weft_av_share *share;
	pthread_mutex_t *share_mutex; /* In the share, and robust. */
};

int weft_av_open(struct weft_progress_domain *domain, const char *domain_name,
		 struct weft_notation notation, uint64_t insert_flags, struct fi_av_attr *attr,
		 struct fid_av **fid, void *context);

/* The vector in @fid, or NULL if @fid is NULL or another kind of object. */
struct weft_av *weft_av_of(struct fid *fid);

/* Strip from *@addr the index of the receive context that fi_rx_addr() added, and return it. */
static inline size_t weft_av_split(const struct weft_av *av, fi_addr_t *addr)
{
	size_t rx_index;

	if (!av || !av->rx_ctx_bits || *addr == FI_ADDR_UNSPEC)
		return 0;
	rx_index = *addr >> (64 - av->rx_ctx_bits);
	*addr &= UINT64_MAX >> av->rx_ctx_bits;
	return rx_index;
}

/* Copy out the address at @index. Return 0, or -FI_EINVAL, not logged, if there is none. */
int weft_av_get(struct weft_av *av, fi_addr_t index, union weft_addr *addr);

/* No index from this one on has an address. */
size_t weft_av_end(struct weft_av *av);

/* Insert one address, with a @user_id or NULL. Return 0, or an error with the reason in @query. */
int weft_av_add(struct weft_av *av, const union weft_addr *addr, const fi_addr_t *user_id,
		bool is_firewalled, fi_addr_t *index, struct weft_query *query);

/* Tell whether @addr is in the vector, and was last inserted with FI_FIREWALL_ADDR. */
bool weft_av_is_firewalled(struct weft_av *av, const union weft_addr *addr);

/* @av may be NULL. */
static inline bool weft_av_has_user_ids(const struct weft_av *av)
{
	return av && av->has_user_ids;
}

/* Call this before the vector is given a user id. Return 0, or -FI_EOPNOTSUPP, logged. */
int weft_av_allow_user_ids(struct weft_av *av);
/* What a completion shows as the source that has @index. */
fi_addr_t weft_av_user_id(struct weft_av *av, fi_addr_t index);
int weft_av_set_user_id(struct fid_av *fid, fi_addr_t index, fi_addr_t user_id, uint64_t flags);

int weft_av_remove(struct fid_av *fid, fi_addr_t *indices, size_t count, uint64_t flags);
int weft_av_lookup(struct fid_av *fid, fi_addr_t index, void *buf, size_t *len);

/* insert.c: the three forms of insert. */
int weft_av_insert(struct fid_av *fid, const void *addrs, size_t count, fi_addr_t *indices,
		   uint64_t flags, void *context);
int weft_av_insertsvc(struct fid_av *fid, const char *node, const char *service, fi_addr_t *index,
		      uint64_t flags, void *context);
int weft_av_insertsym(struct fid_av *fid, const char *node, size_t node_count, const char *service,
		      size_t service_count, fi_addr_t *indices, uint64_t flags, void *context);

/* share.c: set a named vector's share, share_mutex, table and capacity. shmdt() closes a share. */
int weft_av_share_open(struct weft_av *av, const char *domain_name, const struct fi_av_attr *attr);

#endif
