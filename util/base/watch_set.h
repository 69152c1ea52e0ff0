/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A watch set is the descriptors that a loop or a wait object watches: its own, and those of its
 * subsets. A mirror is an epoll set that is kept equal to all of them, with no epoll set in
 * between. The kernel nests only five epoll sets, and an application that is given a mirror has
 * four to use.
 *
 * Context: any thread, with any lock held. A set's lock is taken before its subsets' locks.
 */
#ifndef WEFT_UTIL_WATCH_SET_H
#define WEFT_UTIL_WATCH_SET_H

#include <weft/log.h>

#include "util/base/hash.h"
#include "util/base/members.h"

struct weft_mirror {
	int epoll_fd;
	const struct weft_log *log;
};

struct weft_watch_set {
	pthread_mutex_t lock;
	struct weft_hash descriptors;
	struct weft_member_list subsets, mirrors; /* The mirrors include those of its supersets. */
};

void weft_watch_set_init(struct weft_watch_set *set);
/* The set must have no subset or mirror left. */
void weft_watch_set_fini(struct weft_watch_set *set);

/* The calls that return an int give 0 or an error, and after an error nothing has changed. */

/* Watch @fd for @events. With 0, stop watching it, which cannot fail. */
int weft_watch_set_put(struct weft_watch_set *set, int fd, uint32_t events);

/* An add may be repeated, and each needs a remove. */
int weft_watch_set_add_subset(struct weft_watch_set *set, struct weft_watch_set *subset);
void weft_watch_set_remove_subset(struct weft_watch_set *set, struct weft_watch_set *subset);
int weft_watch_set_add_mirror(struct weft_watch_set *set, struct weft_mirror *mirror);
void weft_watch_set_remove_mirror(struct weft_watch_set *set, struct weft_mirror *mirror);

#endif
