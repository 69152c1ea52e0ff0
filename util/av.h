/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef WEFT_UTIL_AV_H
#define WEFT_UTIL_AV_H

#include "util/domain.h"
#include "util/roster.h"

/* A map and a table are the same thing: an fi_addr_t is an index in both. */
struct weft_av {
	struct fid_av fid;
	struct weft_object object;
	const struct weft_addr_format *format;
	struct weft_roster endpoints; /* Those to tell of a removal. */

	struct weft_lock lock; /* For the rest. */
	struct av_block **blocks;
	size_t block_count;
	size_t first_gap; /* Every block before this one is full. */
	size_t entry_size;
	struct weft_hash by_address;
};

int weft_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **fid,
		 void *context);

/* The vector in @fid, or NULL if that is NULL or anything else. */
struct weft_av *weft_av_of(struct fid *fid);

#endif
